"""What to recall for."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from langchain_core.messages import BaseMessage

from langmem_nodes import inputs
from langmem_nodes.recall.cues import CONTINUES, POINTS_BACK
from langmem_nodes.text.dates import find_dates
from langmem_nodes.text.messages import role_of, turn_start
from langmem_nodes.text.terms import terms

_LONGEST = 1000
_BORROWED = 240
_BORROWED_WEIGHT = 0.5
_LOOK_BACK = 20
_TOLD_WITHIN = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class Query:
    """The words that were asked, and those that a follow-up borrows from the turns before it."""

    asked: str
    borrowed: str = ""

    @property
    def text(self) -> str:
        return f"{self.asked} {self.borrowed}".strip()

    def terms(self) -> dict[str, float]:
        """Each search term, and how much it counts."""
        return dict.fromkeys(terms(self.borrowed), _BORROWED_WEIGHT) | dict.fromkeys(terms(self.asked), 1.0)

    def periods(self, now: datetime) -> list[tuple[datetime, datetime]]:
        """When the things asked about may have been said: people tell of a day during the days after it."""
        return [
            (date.start, date.end + min(_TOLD_WITHIN, (now - date.start) / 4))
            for date in find_dates(self.asked, now)[:3]
            if date.start <= now
        ]


def from_text(text: str) -> Query:
    """Of a long text both ends are kept, since the question comes before or after what was pasted."""
    text = text.strip()
    return Query(
        inputs.storable(text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} {text[-_LONGEST // 2 :]}")
    )


def from_messages(messages: Sequence[BaseMessage]) -> Query:
    """The last user message. If it cannot stand alone, it borrows back to a user message that can."""
    start = turn_start(messages)
    if start is None:
        return Query("")
    asked = from_text(str(messages[start].text)).asked
    if not _follows_up(asked):
        return Query(asked)
    questions: list[str] = []
    reply = ""
    for message in reversed(messages[max(0, start - _LOOK_BACK) : start]):
        role, text = role_of(message), str(message.text)[:_BORROWED].strip()
        if role == "assistant" and not questions:
            reply = reply or text
        elif role == "user":
            questions.append(text)
            if len(questions) == 3 or not _follows_up(text):
                break
    return Query(asked, inputs.storable(" ".join([*questions, reply]).strip()))


def _follows_up(text: str) -> bool:
    # Chinese and Korean have about two terms to a word.
    words = len(set(terms(text))) / (2 if any(sign >= "\u3040" and sign.isalpha() for sign in text) else 1)
    return words == 0 or (words <= 5 and bool(CONTINUES.match(text))) or (words <= 3 and bool(POINTS_BACK.search(text)))
