"""Whether a message gives an open task another date. Pure; English only."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from langmem_nodes._analysis.deeds import Deed, content, deed_of, named
from langmem_nodes._analysis.task_requests import CLOCK, without_times
from langmem_nodes._analysis.task_talk import YES, Clause, Focus, clauses_of
from langmem_nodes._text.dates import date_spans, find_dates

_SHIFTS = (
    r"mov(?:e|ed|ing)|push(?:ed|ing)?|postpon\w+|re-?schedul\w+|bump(?:ed|ing)?|shift(?:ed|ing)?|delay(?:ed|ing)?"
    r"|exten(?:d|ded|sion)|chang(?:e|ed|ing)|switch(?:ed)?|snooze|defer(?:red)?|put|bring|brought|leave"
)
_SHIFTED = re.compile(
    rf"\b(?:{_SHIFTS})\b.*\b(?:to|for|until|till?)\b|\b(?:wait|gave|have|due)\b.*\b(?:until|till?)\b", re.IGNORECASE
)
_MENDED = re.compile(
    r"\b(?:instead|actually|rather|sorry|oops|meant?|make (?:it|that)|better|no wait|now|again|new (?:date|deadline)"
    r"|extension)\b|\bnot\b|\*",
    re.IGNORECASE,
)
_RESTATED = re.compile(r"\b(?:instead|actually|rather|sorry|i meant)\b", re.IGNORECASE)
_OF_MOVING = re.compile(
    rf"\b(?:{_SHIFTS}|deadline|due|date|forward|till?|oops|meant?|make|better"
    r"|works|rather|say|give|need|gonna|pickup|appointment|appt)\b",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"\b(?:not|never|no need|too|also|as well)\b|n't\b", re.IGNORECASE)
_NOT_THEN = re.compile(r"\bnot(?: on)?  ", re.IGNORECASE)
"""Before the gap that a date has left."""
_ONLY_UNTIL = re.compile(r"\b(?:need|have to|due|can't|won't)\b.*\b(?:until|till?)\b", re.IGNORECASE)
_LEFT = re.compile(r"\b(?:from|not|instead of|than)(?: on)? $", re.IGNORECASE)
"""Before the date that it no longer has."""
_SHORT_DATE = re.compile(r"\b(?:the \d\d?(?:st|nd|rd|th)|mon|tues?|weds?|thu(?:rs?)?|fri|sat|sun)\b", re.IGNORECASE)
_BY = re.compile(r"\b(?:by|back|for) (?P<count>an?|another|one|two|three|\d\d?) (?P<unit>day|week)s?\b", re.IGNORECASE)
_LATER = re.compile(r"\b(?:push|postpone|delay|extend|snooze|defer|put|back)", re.IGNORECASE)
_DUE = re.compile(r"\b(?:due|deadline)\b", re.IGNORECASE)
_COUNTS = {"two": 2, "three": 3}
_OBSTACLE = re.compile(r"\b(?:shut|closed|busy|no answer)\b", re.IGNORECASE)
_BEFORE_DATE = r"(?: (?:on|by|before|for|in))?(?: the)? *$"


class Move(NamedTuple):
    task: int
    """The index of the task."""
    sentence: str
    due: datetime
    text: str
    """The task with its new date."""


def moves(
    message: str, at: datetime, tasks: Sequence[tuple[str, datetime | None]], focus: Focus | None = None
) -> Iterator[Move]:
    """Those of the tasks, each with its due date, that it moves. With a `focus`, "make it Friday" may move one."""
    deeds = [deed_of(text) for text, _ in tasks]
    clauses = clauses_of(message)
    for clause in clauses:
        is_put_off = _ONLY_UNTIL.search(clause.words)
        is_refused = _REFUSED.search(_NOT_THEN.sub("", without_times(clause.words))) and not is_put_off
        if not clause.is_meant or is_refused:
            continue
        due, shift = _new_date(clause.words, at), _BY.search(clause.words)
        index = _task_meant(clause, clauses, deeds, focus) if due or shift else None
        if index is None or any(deeds[index].past_forms(clause.words)):
            continue
        text, old = tasks[index]
        if shift and not due:
            due = old + _length(shift) if old and _LATER.search(clause.words) else None
        elif not (is_put_off or _SHIFTED.search(clause.words) or _MENDED.search(clause.sentence)):
            # A date by itself is only the one that a new task was missing.
            is_missing = not old and ((focus and focus.is_new) or _DUE.search(clause.words))
            due = due if is_missing else None
        if due and (not old or due.date() != old.date()):
            yield Move(index, clause.sentence, due, _redated(text, due, clause.words))


def restates(task: str, later: str, message: str, *, is_dated: bool) -> bool:
    """Whether the later task, from this message, is the same one for another time, or at last with a time."""
    one, other = deed_of(task), deed_of(later)
    is_meant = _RESTATED.search(message) or (not is_dated and date_spans(later))
    return bool(is_meant) and (one.sort, one.things) == (other.sort, other.things)


def _task_meant(clause: Clause, clauses: Sequence[Clause], deeds: Sequence[Deed], focus: Focus | None) -> int | None:
    """The task that the clause names, or another clause of its sentence, or else the talk before."""
    others = [each for each in clauses if each.sentence == clause.sentence and each is not clause]
    for each in (clause, *others):
        if found := named(each.words, deeds):
            is_clear = len(found) == 1 and content(each.words) & deeds[found[0]].object
            return found[0] if is_clear and not _foreign(f"{each.words}, {clause.words}", deeds[found[0]]) else None
    if not focus or focus.question == "else" or (focus.question == "done" and YES.match(clauses[0].words)):
        return None
    before = clauses[: clauses.index(clause) + 1]
    return None if any(_foreign(each.words, deeds[focus.task]) for each in before) else focus.task


def _foreign(words: str, deed: Deed) -> set[str]:
    words = _SHORT_DATE.sub(" ", without_times(_BY.sub(" ", words)))
    return deed.foreign(_OBSTACLE.sub(" ", _OF_MOVING.sub(" ", words)))


def _new_date(clause: str, at: datetime) -> datetime | None:
    dates = [(date.span[0], date) for date in find_dates(clause, at, ahead=True)]
    # "To the 5th" and "to weds" are dates only where one is expected.
    for short in _SHORT_DATE.finditer(without_times(clause)):
        dates += [(short.start(), date) for date in find_dates(f"on {short[0]}", at, ahead=True)]
    wanted = [
        date
        for start, date in sorted(dates, key=lambda each: each[0])
        if not _LEFT.search(clause, 0, start) and date.end > at
    ]
    return wanted[-1].start if wanted else None


def _length(shift: re.Match[str]) -> timedelta:
    count = int(shift["count"]) if shift["count"].isdigit() else _COUNTS.get(shift["count"].lower(), 1)
    return timedelta(days=count * (7 if shift["unit"].lower() == "week" else 1))


def _redated(task: str, due: datetime, clause: str) -> str:
    """The date is written out, since "tomorrow" would be read from the day of the first request."""
    clock = re.search(CLOCK, clause, re.IGNORECASE)
    task = re.sub(rf" ?{CLOCK}", "", task, flags=re.IGNORECASE) if clock else task
    word = "on"
    for date in reversed(find_dates(task, due, ahead=True)):
        before = task[: date.span[0]]
        word = "by" if before.lower().rstrip().endswith((" by", " by the", " before")) else word
        task = re.sub(_BEFORE_DATE, "", before, count=1, flags=re.IGNORECASE) + task[date.span[1] :]
    return f"{task.strip(' .!?,')} {word} {due.day} {due:%B %Y}{f' {clock[0]}' if clock else ''}"
