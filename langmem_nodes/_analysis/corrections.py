"""Words that only mend those before them: "sorry, I meant Mark", "*pecans", "35, not 34"."""

import re
from difflib import SequenceMatcher

from langmem_nodes._analysis.grammar import grammar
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
_FEWEST_BEFORE, _FURTHEST_BACK = 3, 4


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
    if len(said) < _FEWEST_BEFORE or not meant or grammar("en").cue("own_subject").match(after):
        return statement
    # People go back to the start of the phrase: to the same word, or to one of the same sort.
    alike = [word for word in said[2:][-_FURTHEST_BACK:] if _sort(word[0]) == _sort(meant[0])]
    if alike and (_sort(meant[0]) in ("0", "Name") or not mark["weak"] or meant[0] in ("in", "at")):
        first = alike[-1]
        while _sort(first[0]) == "Name" and (earlier := said[said.index(first) - 1]) in alike:
            first = earlier
        # One word stands for one word, so "I have two, no wait, three" keeps what follows "two".
        kept = before[first.end() :] if len(meant) == 1 and _sort(meant[0]) == "0" else ""
        return before[: first.start()] + after.rstrip(".!" if kept else "") + kept
    is_one_word = len(meant) == 1 and not grammar("en").cue("empty_word").fullmatch(meant[0]) and bool(terms(meant[0]))
    return before[: said[-1].start()] + after if is_one_word else statement


def _sort(word: str) -> str:
    if word[0].isdigit() or word.casefold() in grammar("en").numbers:
        return "0"
    return "Name" if word.istitle() and word != "I" else {"an": "a"}.get(word, word)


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
