"""What is left of a compound statement when a part of it has changed."""

import re
from collections.abc import Mapping, Sequence

from langmem_nodes._analysis.clashes import PARTS, Clash
from langmem_nodes._analysis.readings import PRACTICES, Reading, Value

_COMPANY = re.compile(r"^(?P<lives>.*?\bliv(?:es?|ing))\b.*?(?P<company> with .+?)(?: in [^,]+)?$", re.IGNORECASE)
_TOGETHER = re.compile(r"(?P<company>my \w+(?: \w+)?) and I live\b", re.IGNORECASE)
_PLACE = re.compile(r"\b(?:in|near) .+?(?= with |$)")
_JOB = re.compile(r"(?:\bas|\bam|'m|’m|\bim|\bis) (?P<job>an? .+?)(?: (?:at|for|with|in) .*)?$", re.IGNORECASE)
_AFTER_ITEM = re.compile(r"\s*(?:,\s*(?:and |or )?|and |or |& )")
_BEFORE_ITEM = re.compile(r"(?:,? (?:and|or|&)|,) (?:(?:an?|the|my|some|\d+|two|three) )?$")
_ARTICLE = re.compile(r"\b(?:an?|the|my|some|\d+|two|three) $")
_END = " .!,;"


def remainder(earlier: Sequence[Reading], ended: Mapping[Reading, Clash], later: Sequence[Reading]) -> tuple[str, ...]:
    """The statements that still hold, in the earlier one's words, once these of its clauses have ended."""
    kept = []
    for clause in earlier:
        if clause in ended:
            kept.append(_rest_of_clause(clause, ended[clause], later))
        elif clause.stands_alone and not _goes_with(clause, ended):
            kept.append(clause.text)
    return tuple(f"{text[0].upper()}{text[1:].rstrip(_END)}." for text in kept if text)


def _goes_with(clause: Reading, ended: Mapping[Reading, Clash]) -> bool:
    """Whether it only says more about a value that has ended."""
    return any(value.terms <= clause.terms for gone in ended for value in gone.values)


def _rest_of_clause(clause: Reading, clash: Clash, later: Sequence[Reading]) -> str | None:
    text = clause.text.rstrip(_END)
    if clause.attribute in PRACTICES and clash.values and set(clause.values) - set(clash.values):
        return _without(text, clash.values)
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


def _without(text: str, values: Sequence[Value]) -> str | None:
    """The clause without these items of its list. `None` if they are not in a list."""
    for value in sorted(set(values), key=lambda value: -value.start):
        before, after = text[: value.start], text[value.end :]
        if joiner := _BEFORE_ITEM.search(before):
            text = before[: joiner.start()] + after
        elif joiner := _AFTER_ITEM.match(after):
            rest = after[joiner.end() :]
            has_article = _ARTICLE.match(rest.partition(" ")[0] + " ")
            text = (_ARTICLE.sub("", before) if has_article else before) + rest
        else:
            return None
    return text
