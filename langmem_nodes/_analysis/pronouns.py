"""Putting a person in place of "he" or "she", when the message leaves no doubt who it is."""

import re
from collections.abc import Callable

from langmem_nodes._analysis.grammar import grammar

_PRONOUN = re.compile(
    r"(?:(?:and|but|so|now),? )?(?P<pronoun>he|she|his|her)(?P<short>['’]s|(?<=he)s)?(?= \S)", re.IGNORECASE
)
_INTRODUCTION = re.compile(r"\b([A-Z][a-z]+) is (my \w+(?: \w+)??)(?=[,.!]| and |$)")
# A name after "in" or "at" is that of a place or a firm.
_OTHER_NAME = re.compile(r"(?<=[^.!?] )(?<! in )(?<! at )(?!I\b)[A-Z]|\b[Ww]ho\b")
_CONTEXT = 300
_MOST_GUESSES = 3


def opens_with_pronoun(statement: str) -> bool:
    return _PRONOUN.match(statement) is not None


def keeps_person(text: str) -> bool:
    """Whether it goes on about a "he" or "she", and brings in nobody else."""
    rules = grammar("en")
    has_other = _OTHER_NAME.search(text) or rules.cue("relative").search(text) or rules.cue("stranger").search(text)
    return opens_with_pronoun(text) and not has_other


def with_names(text: str, is_name: Callable[[str], bool]) -> str:
    """A text that was typed in lower case, with a capital for each given name that a pronoun might stand for."""
    if not text.islower():
        return text
    guesses = [found["name"].lower() for found in grammar("en").cue("named_person").finditer(text.title())]
    for name in filter(is_name, {guess.partition(" ")[0] for guess in guesses[-_MOST_GUESSES:]}):
        text = re.sub(rf"\b{name}\b", name.title(), text)
    return text


def resolved(statement: str, before: str) -> str | None:
    """The statement with its opening pronoun replaced, if the text `before` it names just one person who fits.

    After "I rang my sister.", "She's moving to Cork" becomes "My sister is moving to Cork".
    """
    if not (opening := _PRONOUN.match(statement)):
        return None
    pronoun, rest = opening["pronoun"].casefold(), statement[opening.end() :]
    if not (person := only_person(before, "female" if pronoun in ("he", "his") else "male")):
        return None
    if pronoun in ("his", "her"):
        return f"{person}'s{rest}"
    if opening["short"]:
        return f"{person} {'has' if grammar('en').cue('after_has').match(rest) else 'is'}{rest}"
    return person + rest


def carried_over(message: str) -> str:
    """The message, if a pronoun in the next one may be read by it. The reply to it may be about any name in it."""
    rest = grammar("en").cue("relative").sub("", _INTRODUCTION.sub(r"\2 \1", message[-_CONTEXT:]))
    return "" if _OTHER_NAME.search(rest) else message[-_CONTEXT:]


def only_person(text: str, ruled_out: str | None = None) -> str | None:
    """The one person whom the end of the text names, leaving out those who are `"female"` or `"male"`."""
    rules = grammar("en")
    text = _INTRODUCTION.sub(r"\2 \1", text[-_CONTEXT:])  # "Sofia is my daughter" names one person.
    mentions = list(rules.cue("relative").finditer(text))
    people = {
        mention["relative"].casefold(): f"My {mention['relative']}{mention['name'] or ''}"
        for mention in mentions
        if not (ruled_out and rules.cue(ruled_out).search(mention["relative"]))
    }
    rest = rules.cue("relative").sub("", text)
    people |= {match["name"]: match["name"] for match in rules.cue("named_person").finditer(rest)}
    # A stranger, as in "my son saw a nurse", is a second candidate, though never the answer.
    if len(people) != 1 or rules.cue("stranger").search(rest):
        return None
    return next(iter(people.values()))
