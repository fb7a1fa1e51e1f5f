"""From a turn to its prompt: recall once, then pack for each call of the model."""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage

from langmem_nodes.text.messages import turn_start
from langmem_nodes.turns.turn import Turn

Query = Callable[[Any], str]
"""A function of the state that says what to recall, for graphs with no chat."""


def question(turn: Turn, query: Query | None) -> str:
    """What to recall for."""
    if query:
        return query(turn.state)
    start = turn_start(turn.messages)
    return "" if start is None else str(turn.messages[start].text)


def prompt(turn: Turn, query: Query | None, *, system: str | SystemMessage | None, trim: bool) -> list[BaseMessage]:
    raise NotImplementedError
