"""Whether a message gives an open task another date. Pure; English only.

A clause has to be an order to move it and nothing more, since most dates in a chat are about something else.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from langmem_nodes._analysis.deeds import Deed, content, deed_of, named, plain
from langmem_nodes._analysis.task_requests import CLOCK, SHORT_DATE, without_times
from langmem_nodes._analysis.task_talk import Focus, clauses_of
from langmem_nodes._text.dates import date_spans, find_dates

_LEAD_IN = r"(?:(?:actually|sorry|oops|no|wait|oh|ok|so|please|let's|(?:can|could) (?:you|we)) )*"
_SHIFT = r"(?:(?:i|i'm|im) )?(?:mov(?:e|ed|ing)|push(?:ed|ing)?|postpon\w+|reschedul\w+|bump|shift|snooze)"
_TO = r"(?: back| forward)?(?: from)? (?:to|until|till?)"
_END = r"(?: (?:on|by|the|instead|please|then|not|morning|afternoon|evening))*"
_ORDERS = [
    re.compile(_LEAD_IN + source + _END)
    for source in (
        rf"{_SHIFT} (?P<task>.+?){_TO}",
        r"reschedule (?P<task>.+?) for",
        r"(?P<task>.+?) can wait (?:until|till?)",
        r"i'll (?P<task>.+?)(?: on)? instead",
        rf"(?P<task>.+?) (?:deadline|due date) (?:(?:got|was|is|has|been) )*(?:moved|pushed|extended){_TO}",
    )
]
_OF_IT = re.compile(rf"{_LEAD_IN}(?:make (?:it|that)|i meant?|(?:{_SHIFT}|change) (?:it|that){_TO}){_END}")
_MENDS = re.compile(rf"(?:(?:no|wait|sorry) )*(?:actually|(?:on )?instead){_END}")
_ONLY_DATE = re.compile(_END)
_SECOND_THOUGHT = re.compile(r"\b(?:no|not|never ?mind|nvm|wait|actually|jk|kidding|keep)\b|n't\b", re.IGNORECASE)
_RESTATED = re.compile(r"\b(?:instead|actually|rather|sorry|i meant)\b", re.IGNORECASE)
_LEFT = re.compile(r"\b(?:from|not)(?: on)? $", re.IGNORECASE)
"""Before the date that it no longer has."""
_BEFORE_DATE = r"(?: (?:on|by|before|for|in))?(?: the)? *$"


class Move(NamedTuple):
    task: int
    """The index of the task."""
    sentence: str
    due: datetime
    text: str
    """The task without its old date."""


def moves(
    message: str, at: datetime, tasks: Sequence[tuple[str, datetime | None]], focus: Focus | None = None
) -> Iterator[Move]:
    """Those of the tasks, each with its due date, that it moves. With a `focus`, "make it Friday" may move one."""
    deeds, clauses = [deed_of(text) for text, _ in tasks], clauses_of(message)
    found: list[tuple[int | None, str, str]] = []
    for place, clause in enumerate(clauses):
        if clause.is_meant and not any(_SECOND_THOUGHT.search(later.words) for later in clauses[place + 1 :]):
            bare = _bare(clause.words)
            words = next((order["task"] for regex in _ORDERS if (order := regex.fullmatch(bare))), "")
            if place and _OF_IT.fullmatch(bare):  # "Can't do the vet on Tuesday, make it Thursday"
                words = _bare(clauses[place - 1].words)
            found.append((_only_task(words, deeds), clause.words, clause.sentence))
    if focus and focus.question != "else" and clauses and all(clause.is_meant for clause in clauses):
        bare = _bare(whole := plain(message))
        # A date by itself is only the one that a new task was missing.
        is_missing = focus.is_new and not tasks[focus.task][1] and _ONLY_DATE.fullmatch(f" {bare}".rstrip())
        if is_missing or _OF_IT.fullmatch(bare) or _MENDS.fullmatch(bare):
            found.append((focus.task, whole, message))
    for index, words, sentence in found:
        if index is not None and not deeds[index].recurs and (due := _new_date(words, at)):
            text, old = tasks[index]
            if not old or due.date() != old.date():
                yield Move(index, sentence, due, _undated(text, due, words))


def restates(task: str, later: str, message: str, *, is_dated: bool) -> bool:
    """Whether the later task, from this message, is the same one for another time, or at last with a time."""
    one, other = deed_of(task), deed_of(later)
    is_meant = _RESTATED.search(message) or (not is_dated and date_spans(later))
    return bool(is_meant) and (one.sort, one.things) == (other.sort, other.things)


def _bare(words: str) -> str:
    """The words without dates and punctuation."""
    return " ".join(re.findall(r"[\w']+", SHORT_DATE.sub(" ", without_times(words)).lower()))


def _only_task(words: str, deeds: Sequence[Deed]) -> int | None:
    """The task that the words name, if they say nothing else."""
    found = named(words, deeds)
    is_clear = len(found) == 1 and content(words) & deeds[found[0]].object and not deeds[found[0]].foreign(words)
    return found[0] if is_clear else None


def _new_date(words: str, at: datetime) -> datetime | None:
    dates = [(date.span[0], date) for date in find_dates(words, at, ahead=True)]
    # "To the 5th" and "to weds" are dates only where one is expected.
    for short in SHORT_DATE.finditer(without_times(words)):
        dates += [(short.start(), date) for date in find_dates(f"on {short[0]}", at, ahead=True)]
    wanted = sorted((start, date.start) for start, date in dates if not _LEFT.search(words, 0, start) and date.end > at)
    return wanted[-1][1] if wanted else None


def _undated(task: str, due: datetime, words: str) -> str:
    if re.search(CLOCK, words, re.IGNORECASE):
        task = re.sub(rf" ?{CLOCK}", "", task, flags=re.IGNORECASE)
    for date in reversed(find_dates(task, due, ahead=True)):
        task = re.sub(_BEFORE_DATE, "", task[: date.span[0]], count=1, flags=re.IGNORECASE) + task[date.span[1] :]
    return task.strip(" ,")
