"""Words that only mend those before them: "sorry, I meant Mark", "*pecans", "35, not 34"."""

import re
from difflib import SequenceMatcher

from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.places import is_place
from langmem_nodes._text.terms import terms

_VALUE = r"[\w@$€£][\w@.'’:-]{0,60}?(?: (?!not\b)[\w'’-]{1,30}){0,2}?"
_CORRECTION = re.compile(
    r"(?P<apology>(?:(?:sorry|w?h?oops|typo|no|wait|my bad|correction|actually)[ ,.!:-]{1,4}){0,3})"
    r"(?P<mark>(?:i )?meant(?: to (?:say|type|write))? |make that |(?:that |it )?should (?:be|say|read) |\* ?)?"
    rf"(?P<right>{_VALUE})(?:(?P<star>\*)|,? not (?P<wrong>{_VALUE}))?(?:,? (?:sorry|lol))?[.!]{{0,3}}",
    re.IGNORECASE,
)
_WORD = re.compile(r"[\w@$€£](?:[\w@.,'’:-]*\w)?")
_NAME = re.compile(r"(?<=\w )[A-Z][a-z]+(?: [A-Z][a-z]+)*")
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_LONGEST = 80
_ALIKE = 0.6
_FEWEST_BEFORE, _LONGEST_MENDED = 3, 3


def is_correction(message: str) -> bool:
    return _parsed(message) is not None


def corrected(statement: str, message: str) -> str | None:
    """The statement as the message mends it. `None` unless it is plain which words were wrong."""
    if not (found := _parsed(message)):
        return None
    right, wrong = found["right"], found["wrong"]
    if wrong:
        spans = [match.span() for match in re.finditer(rf"(?<!\w){re.escape(wrong)}(?!\w)", statement, re.IGNORECASE)]
        # "Tea, not coffee" may only answer a question.
        if not (found["apology"] or found["mark"] or _likeness(right, wrong) >= _ALIKE or _NUMBER.match(wrong)):
            return None
    elif _NUMBER.fullmatch(right):
        spans = [match.span() for match in _NUMBER.finditer(statement)]
    elif (relative := grammar("en").cue("relative")).fullmatch(right):
        spans = [match.span() for match in relative.finditer(statement)]
    else:
        spans = _misspelt(statement, right)
        if not spans and found["apology"] and right.istitle():
            spans = [match.span() for match in _NAME.finditer(statement)]
    if len(spans) != 1:
        return None
    mended = statement[: spans[0][0]] + right + statement[spans[0][1] :]
    return mended if mended.casefold() != statement.casefold() else None


def without_false_start(statement: str) -> str:
    """ "My son is six, no sorry, seven" as "My son is seven". Unchanged unless it is plain which words were wrong."""
    if not (mark := grammar("en").cue("mends").search(statement)):
        return statement
    before, after = statement[: mark.start()], statement[mark.end() :]
    said, meant = list(_WORD.finditer(before)), _WORD.findall(after)
    if len(said) < _FEWEST_BEFORE or not meant or grammar("en").cue("makes_clause").search(after):
        return statement
    # People go back to the start of the phrase: to the same word, or to one of the same sort.
    sort = _sort(meant[0])
    alike = [index for index, word in enumerate(said) if index > 1 and _sort(word[0]) == sort]
    if sort == "0":
        # Of several numbers, the one with the same unit.
        alike = [at for at in alike if not meant[1:] or [word[0] for word in said[at + 1 : at + 2]] == meant[1:2]]
        if len(alike) != 1:
            return statement
        rest = before[said[min(alike[0] + len(meant), len(said)) - 1].end() :]
        return before[: said[alike[0]].start()] + after.rstrip(".!" if rest else "") + rest
    is_restart = sort in ("Name", "place") or (sort in ("a", "in", "at") and not mark["weak"])
    if not (is_restart and alike and len(said) - alike[-1] <= _LONGEST_MENDED >= len(meant)):
        return statement
    first = alike[-1]
    while sort == "Name" and first - 1 in alike:
        first -= 1
    is_one_of_several = sort == "Name" and first != alike[0]
    return statement if is_one_of_several else before[: said[first].start()] + after


def _sort(word: str) -> str:
    if word[0].isdigit() or word.casefold() in grammar("en").numbers:
        return "0"
    if word.istitle() and word != "I":
        return "Name"
    return "place" if terms(word) and is_place(word) else {"an": "a"}.get(word, word)


def _parsed(message: str) -> re.Match[str] | None:
    found = _CORRECTION.fullmatch(message.strip()) if len(message) <= _LONGEST else None
    return found if found and (found["mark"] or found["star"] or found["wrong"]) else None


def _misspelt(statement: str, right: str) -> list[tuple[int, int]]:
    """The runs of the statement's words that are spelled most like these, if any is close."""
    words, count = list(_WORD.finditer(statement)), len(right.split())
    runs = [(first.start(), last.end()) for first, last in zip(words, words[count - 1 :], strict=False)]
    scores = {(start, end): _likeness(right, statement[start:end]) for start, end in runs if end - start > 2}
    best = max(scores.values(), default=0)
    return [run for run, score in scores.items() if score == best >= _ALIKE]


def _likeness(a: str, b: str) -> float:
    return SequenceMatcher(None, a.casefold(), b.casefold()).ratio()
