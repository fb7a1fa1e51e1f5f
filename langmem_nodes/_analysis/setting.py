"""The setting of an English clause: what sort of message it stands in, and what form it has.

"I'm using Flask" is worth a record by itself, and seldom on the way to a question about a stack trace. So a small model
adds to a clause's score, or takes from it, by these features.
"""

import re

from langmem_nodes._analysis.clauses import Clause
from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.prose import mask_quotes
from langmem_nodes._text.dates import has_time_words
from langmem_nodes._text.sentences import sentences
from langmem_nodes.records import Kind

QUESTION = re.compile(r"[?？؟][^\w?？؟]*$")

_SHORT_MESSAGE = 160
_BRIEF_MESSAGE = 90
_BRIEF_SENTENCES = 2
_VITAL_IMPORTANCE = 0.7
_DETAIL = re.compile(r"\d|(?<=\w )(?!I\b)[\"“]?[A-Z]")
"""A number or a name."""


class Setting:
    """One message, as far as it bears on each of its clauses."""

    def __init__(self, message: str, *, answers_advice: bool = False) -> None:
        self.sentences = len(sentences(message))
        self.is_short = len(message) <= _SHORT_MESSAGE
        self.is_brief = len(message) <= _BRIEF_MESSAGE or (self.is_short and self.sentences <= _BRIEF_SENTENCES)
        self.is_hasty = self.is_short and message.islower()
        self.asks = bool(QUESTION.search(message))
        self.requests = bool(grammar("en").cue("sets_task").search(message))
        # Most of what a long request for work says of its writer is about that work, and ends with it. So is most of a
        # long answer to the assistant's advice.
        is_work = self.requests or answers_advice
        self.sets_task = bool(grammar("en").cue("sets_sum").search(message)) if self.is_short else is_work
        self._answers_advice = answers_advice

    def features(self, text: str, clause: Clause) -> list[str]:
        """Each trait of the clause and its message, by itself and with the sort of message."""
        holds = {
            "asks": self.asks,
            "requests": self.requests,
            "answers advice": self._answers_advice,
            "own": is_own(text),
            "leans": leans(text),
            "detail": has_time_words(text) or bool(_DETAIL.search(text)),
            "recognised": clause.kind is not None,
            "vital": is_vital(clause),
        }
        traits = ["any", *(name for name, is_so in holds.items() if is_so), *sorted(clause.features)]
        return [*traits, *(f"{self.sort}:{trait}" for trait in traits)]

    @property
    def sort(self) -> str:
        """`"work"`, `"hasty"`, `"single"` for one short sentence, `"brief"` or `"long"`."""
        if self.sets_task:
            return "work"
        if self.is_hasty:
            return "hasty"
        return "long" if not self.is_brief else "single" if self.sentences == 1 else "brief"


def is_own(text: str) -> bool:
    """Whether the writer speaks of themselves in it."""
    return bool(grammar("en").cue("first_person").search(mask_quotes(text)))


def leans(text: str) -> bool:
    """Whether it has a word such as "it" or "there", whose meaning lies elsewhere."""
    return bool(grammar("en").cue("points_away").search(mask_quotes(text)))


def is_vital(clause: Clause) -> bool:
    """Whether the grammar found a name, a home, a job, a health matter, a choice, an instruction or a task."""
    if not (clause.kind and clause.frame):
        return False
    is_important = clause.frame.importance >= _VITAL_IMPORTANCE
    return is_important or clause.kind is Kind.TASK or not clause.features.isdisjoint({"one", "choice"})
