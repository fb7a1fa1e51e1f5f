"""Making an English statement stand by itself, since a record is read without its conversation.

Each step goes by the statement's form and not by its topic. A repair is tried before a refusal.
"""

import re
from collections.abc import Sequence

from langmem_nodes._analysis import pronouns
from langmem_nodes._analysis.corrections import without_false_start
from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.prose import mask_quotes
from langmem_nodes._analysis.reader import Reader, without_lead_in
from langmem_nodes._text.terms import terms

_LONGEST_CONTEXT = 200
_WORD = re.compile(r"\w+(?:'\w+)?")
_OF_OWN = re.compile(r" (?:of|from) .*\b(?:i|we|my|our)\b", re.IGNORECASE)
_LISTENER = re.compile(r"\b(?:you|your|u)\b", re.IGNORECASE)


def context(message: str, spans: Sequence[tuple[int, int]], at: int, reader: Reader) -> tuple[int, str]:
    """Where the writer's last words before `at` begin, and those words. Empty unless they assert something."""
    earlier = [(start, end) for start, end in spans if start < at][-2:]
    # "Yes, " before it in its own sentence does not count.
    start, end = max((span for span in earlier if len(without_lead_in(message, span[0], at + 1)) > 1), default=(at, at))
    readings = reader.read(message[start:end]) if start < at else []
    parts = [reading.clause for reading in readings if start + reading.clause.end <= at]
    if not parts or not all(clause.asserted for clause in parts) or "\n" in message[start:at]:
        return at, ""
    words = without_lead_in(message, start, at)
    return (at - len(words), " ".join(words.split())) if len(words) <= _LONGEST_CONTEXT else (at, "")


def repaired(statement: str, before: str, *, must_keep: bool) -> str | None:
    """The statement in words that need no context, or `None` if there are none.

    Args:
        statement: The words that the extractor chose.
        before: The words that lead up to them.
        must_keep: Whether a loose pronoun or a lack of detail is a smaller loss than the statement would be.
    """
    rules = grammar("en")
    text = _as_sentence(_trimmed(without_false_start(statement)))
    plain = _plain(text)
    if rules.cue("about_the_chat").match(plain) or rules.cue("phrase").match(plain):
        return None
    if picture := rules.cue("shows_picture").match(plain):
        # What it shows may be news, as in "Here's a photo of the shed I built".
        rest = text[picture.end() :]
        if _OF_OWN.match(rest):
            return f"I have a picture{rest}"
        return text if must_keep and not plain.casefold().startswith("here") else None
    if rules.cue("dangling").match(plain):
        if named := pronouns.resolved(text, mask_quotes(before)):
            return named
        if _can_lend_noun(before):
            return f"{before} {statement}"
        return text if must_keep else None
    return text if must_keep or not _is_vague(plain) else None


def later_clause(statement: str) -> str:
    """What is left from the next clause about the writer, for when the first cannot stand alone."""
    found = grammar("en").cue("own_clause").search(_plain(statement))
    return statement[found.end() :] if found else ""


def _plain(text: str) -> str:
    """For matching. Every character stays in its place."""
    return mask_quotes(text).replace("’", "'")


def _trimmed(text: str) -> str:
    rules = grammar("en")
    if opening := rules.cue("connective").match(_plain(text)):
        text = text[opening.end() :]
    closer = rules.cue("closer").search(_plain(text))
    return text[: closer.start()] if closer else text


def _as_sentence(text: str) -> str:
    """With a subject and a verb, if the cut left it a phrase or without one of its words."""
    rules, plain = grammar("en"), _plain(text)
    if found := rules.cue("phrase_with_clause").match(plain):
        phrase, rest = text[slice(*found.span("phrase"))].rstrip(", "), text[found.start("rest") :]
        if found["doer"]:
            return f"{found['doer']} {phrase}{rest}"
        verb = (" has" if rules.cue("after_has").match(rest) else " is") if found["short"] else ""
        return phrase.replace(",", "") + verb + rest
    if found := rules.cue("phrase_of_having").match(plain):
        return f"I have {'a ' if found['counted'] else ''}{text[found.end() :]}"
    if found := rules.cue("shows").match(plain):
        return f"{found['doer']} {text[slice(*found.span('phrase'))].rstrip()}{text[found.end() :]}"
    if found := rules.cue("no_auxiliary").match(plain):
        return f"{found[0]} {'am' if len(found[0]) == 1 else 'are'}{text[found.end() :]}"
    if found := rules.cue("stray_comma").match(plain):
        return text[: found.start("comma")] + text[found.end("comma") :]
    return text


def _can_lend_noun(before: str) -> bool:
    """Whether the words stand by themselves, are the writer's own news, and name something."""
    rules, plain = grammar("en"), _plain(before)
    if _LISTENER.search(plain) or any(rules.cue(name).match(plain) for name in ("dangling", "about_the_chat")):
        return False
    return bool(rules.cue("first_person").search(plain)) and not _is_vague(plain)


def _is_vague(text: str) -> bool:
    rules = grammar("en")
    words = (word.partition("'")[0] if not word.endswith("n't") else "not" for word in _WORD.findall(text))
    return all(rules.cue("empty_word").fullmatch(word) or not terms(word) for word in words) and '"' not in text
