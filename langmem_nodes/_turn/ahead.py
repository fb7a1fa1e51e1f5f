"""Embeds a turn's texts as soon as they are known, while the turn does other work.

Each text is a guess at what recall or saving will ask for. A wrong one costs only its time: the model runs in this
process, and its result is stored nowhere.
"""

from collections.abc import Iterable, Sequence

from langchain_core.messages import BaseMessage

from langmem_nodes._core.candidates import Candidate
from langmem_nodes._recall.query import Query
from langmem_nodes._text.content import words_of
from langmem_nodes._text.messages import role_of
from langmem_nodes._text.passages import TARGET, split
from langmem_nodes._turn.turn import Turn

_MOST_TEXTS = 8


def embed_query(turn: Turn, query: Query) -> None:
    if query.text and turn.mode != "off":
        _start(turn, [query.keywords])


def embed_last_message(turn: Turn) -> None:
    """For the log: the user's message while the model answers it, and the reply while it is read for statements."""
    if turn.mode == "on" and turn.components.settings.tiers.session and turn.all_messages:
        _start(turn, _passages(turn.all_messages[-1]))


def embed_statements(turn: Turn, candidates: Sequence[Candidate]) -> None:
    _start(turn, [candidate.text for candidate in candidates[:_MOST_TEXTS]])


def _passages(message: BaseMessage) -> list[str]:
    if not role_of(message) or getattr(message, "tool_calls", None):
        return []
    text = words_of(message).strip()[: (_MOST_TEXTS + 2) * TARGET]
    return [text[start:end] for start, end in split(text)[:_MOST_TEXTS] if text]


def _start(turn: Turn, texts: Iterable[str]) -> None:
    if turn.run:
        started = turn.run.input.embeddings
        started |= turn.backend().start_encoding([text for text in texts if text not in started])
