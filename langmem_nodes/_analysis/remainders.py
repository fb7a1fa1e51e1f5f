"""What is left of a compound statement when a part of it has changed."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from langmem_nodes._analysis.clashes import PARTS, Clash
from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.readings import PRACTICES, Reading, Value
from langmem_nodes._analysis.word_lists import listed_terms

_COMPANY = re.compile(
    r"^(?P<lives>.*?\bliv(?:es?|ing))\b.*?(?P<company> (?:with|w/?) .+?)(?: in [^,]+)?$", re.IGNORECASE
)
_TOGETHER = re.compile(r"(?P<company>my \w+(?: \w+)?) and I live\b", re.IGNORECASE)
_PLACE = re.compile(r"\b(?:in|near) .+?(?= with |$)")
_JOB = re.compile(r"(?:\bas|\bam|'m|’m|\bim|\bis) (?P<job>an? .+?)(?: (?:at|for|with|in) .*)?$", re.IGNORECASE)
_JOINER = re.compile(r",? (?P<word>and|or|&|plus|n|\+) |, ?|/", re.IGNORECASE)
_BEFORE_FIRST = re.compile(r"\b(?:an?|the|my|some|two|three|\d\S*(?: ?(?:mg|mcg|units))?(?: of)?) $", re.IGNORECASE)
_END = " .!,;"


def remainder(
    earlier: Sequence[Reading], ended: Mapping[Reading, Clash], later: Sequence[Reading]
) -> tuple[str, ...] | None:
    """The statements that still hold, in the earlier one's words, once these of its clauses have ended.

    `None` if something that matters still holds, and cannot be parted from what has ended.
    """
    kept = []
    for clause in earlier:
        if clause in ended:
            rest = _rest_of_clause(clause, ended[clause], later)
            if _loses_more(clause, ended[clause], rest, later):
                return None
            kept += [rest, _condition_treated(clause, rest, later)]
        elif clause.stands_alone and not _goes_with(clause, ended):
            kept.append(clause.text)
    return tuple(f"{text[0].upper()}{text[1:].rstrip(_END)}." for text in kept if text)


def _loses_more(clause: Reading, clash: Clash, rest: str | None, later: Sequence[Reading]) -> bool:
    """Whether the clause has another item of a list, or another matter of health, that its rest has not."""
    if rest is None and clause.attribute in PRACTICES and clash.values and set(clause.values) - set(clash.values):
        return True
    named = listed_terms("light").union(listed_terms("of_doses"), *(reading.terms for reading in later))
    for value in clash.values if clause.attribute in ("medication", "allergy") else ():
        # With no commas, "nuts eggs" is one value just as "tree nuts" is.
        if value.terms & named and any(term.isalpha() for term in value.terms - named):
            return True
    gone = clash.values or clause.values
    for found in grammar("en").cue("other_health_matter").finditer(clause.text):
        is_ended = any(value.start < found.end() and found.start("matter") < value.end for value in gone)
        if gone and not is_ended and found["matter"] not in (rest or ""):
            return True
    return False


def _condition_treated(clause: Reading, rest: str | None, later: Sequence[Reading]) -> str | None:
    """Whoever stops the drug "for my asthma" still has asthma, unless they speak of that too."""
    found = grammar("en").cue("treats").search(clause.text) if clause.attribute == "medication" else None
    if not found or clause.subject or found[0] in (rest or "") or any(found["condition"] in new.text for new in later):
        return None
    return f"I have {found['condition']}"


def _goes_with(clause: Reading, ended: Mapping[Reading, Clash]) -> bool:
    """Whether it only says more about a value that has ended."""
    return any(value.terms <= clause.terms for gone in ended for value in gone.values)


def _rest_of_clause(clause: Reading, clash: Clash, later: Sequence[Reading]) -> str | None:
    text = clause.text.rstrip(_END)
    if clause.attribute in PRACTICES and clash.values and set(clause.values) - set(clash.values):
        return _without(clause, clash.values)
    if clash.why == PARTS and clause.attribute != "partner":
        place = _PLACE.search(text)
        return f"I live {place[0]}" if place else None
    if clause.attribute == "home" and (match := _TOGETHER.match(text)):
        return f"I live with {match['company'].lower()}"
    if clause.attribute == "home" and (match := _COMPANY.match(text)):
        says_with_whom = any(word.plain in ("with", "alone") for reading in later for word in reading.words)
        return None if says_with_whom else match["lives"] + match["company"]
    if clause.attribute == "employer" and (match := _JOB.search(text)):
        if any(new.attribute == "job" or (new.attribute == "employer" and new.key) for new in later):
            return None
        named = [word for word in clause.words if word.plain in ("is", "works")]
        return f"{text[: named[0].start]}is {match['job']}" if clause.subject and named else f"I am {match['job']}"
    return None


def _without(clause: Reading, ended: Sequence[Value]) -> str | None:
    """The clause without these items of its list, each with its dose or its purpose. `None` if it has no list."""
    text, values = clause.text.rstrip(_END), clause.values
    joiners = [list(_JOINER.finditer(text, a.end, b.start))[-1:] for a, b in pairwise(values)]
    if not all(joiners):
        return None
    lead = _BEFORE_FIRST.search(text, 0, values[0].start)
    starts = [lead.start() if lead else values[0].start, *(joiner.end() for (joiner,) in joiners)]
    ends = [*(joiner.start() for (joiner,) in joiners), len(text)]
    # "I like jazz and blues at night" says when of both. A dose belongs to one drug.
    is_shared = clause.attribute != "medication" and [value.end for value in values[:-1]] == ends[:-1]
    ends[-1] = min(values[-1].end, len(text)) if is_shared else len(text)
    *others, last = (text[a:b] for value, a, b in zip(values, starts, ends, strict=True) if value not in ended)
    listed = f"{', '.join(others)} {joiners[-1][0]['word'] or 'and'} {last}" if others else last
    return text[: starts[0]] + listed + text[ends[-1] :]
