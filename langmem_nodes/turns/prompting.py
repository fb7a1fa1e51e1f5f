"""From a turn to its prompt: recall once, then fit what was recalled to each call of the model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, SystemMessage

from langmem_nodes import inputs
from langmem_nodes.errors import InputError, RunError, SetupError
from langmem_nodes.lessons.choose import Advised
from langmem_nodes.recall import assemble, deadline
from langmem_nodes.recall import query as queries
from langmem_nodes.recall.deadline import Stages
from langmem_nodes.recall.prompt import Layout, Prompt, build
from langmem_nodes.recall.results import Context
from langmem_nodes.recall.wanted import LONG_TERM
from langmem_nodes.records import Record
from langmem_nodes.scope.reading import notes_and_lessons
from langmem_nodes.text.tokens import counter
from langmem_nodes.tiers.forgotten import Entry
from langmem_nodes.tiers.forgotten import load as load_forgotten
from langmem_nodes.tiers.owner import Owner
from langmem_nodes.tiers.view import View
from langmem_nodes.turns import scratch
from langmem_nodes.turns.identity import field
from langmem_nodes.turns.turn import Turn
from langmem_nodes.upkeep.masking import mask

Query = Callable[[Any], str]
"""A function of the state that says what to recall, for graphs with no chat."""


class Recall(NamedTuple):
    context: Context
    owner: Owner | None
    """`None` when the store could not say."""
    forgotten: list[Entry]


def check_query(query: object) -> None:
    if query is not None and not callable(query):
        raise SetupError(f'query is {inputs.show(query)}. Pass a function of the state: lambda state: state["task"].')


def question(turn: Turn, query: Query | None) -> str:
    """What to recall for."""
    return _query(turn, query, turn.messages).text


def recall(turn: Turn, query: Query | None, *, trim: bool = True, advised: bool = False) -> Recall:
    """The turn's block, which is also kept for `prompt`. With `advised`, lessons are chosen if none were yet."""
    services = turn.services
    nobody = View(services, turn.backend(), Owner())
    deadline.prepare(nobody)
    try:
        view, seconds = turn.view, services.settings.recall.deadline_seconds
        forgotten = deadline.limited(services, LONG_TERM, partial(load_forgotten, view), seconds, who=deadline.DATABASE)
    except RunError as error:
        view, forgotten, down = None, [], {LONG_TERM: deadline.failed(nobody, LONG_TERM, error)}
    messages = mask(turn.messages, forgotten)
    layout = Layout(messages, None, services.settings, counter(services.model_name), trim)
    if view:
        asked, lessons = _query(turn, query, messages), scratch.kept(turn, "lessons")
        context = deadline.in_stages(view, _block(view, asked, layout, lessons, advised))
    else:
        context = assemble.unreached(nobody, layout.floor, down)
    scratch.keep(turn, "block", (context._lines, forgotten))
    return Recall(context, view.owner if view else None, forgotten)


def fitted(
    turn: Turn, lines: list[dict[str, Any]], forgotten: list[Entry], system: str | SystemMessage | None, trim: bool
) -> Prompt:
    settings, count = turn.services.settings, counter(turn.services.model_name)
    return build(mask(turn.messages, forgotten), system=system, lines=lines, settings=settings, count=count, trim=trim)


def prompt(turn: Turn, query: Query | None, *, system: str | SystemMessage | None, trim: bool) -> list[BaseMessage]:
    """It reads no store when this run has recalled for the turn already."""
    if kept := scratch.kept(turn, "block"):
        lines, forgotten = kept
    else:
        if query and turn.key:
            try:
                query(turn.state)
            except (KeyError, AttributeError):
                query = None  # It is another graph's, and this one has a chat.
        advised = turn.agent in turn.services.part(Advised).agents or bool(field(turn.state, "memory_lessons"))
        context, _, forgotten = recall(turn, query, trim=trim, advised=advised)
        lines = context._lines
    return fitted(turn, lines, forgotten, system, trim).messages


def _block(
    view: View, asked: queries.Query, layout: Layout, lessons: list[Record] | None, advised: bool
) -> Stages[Context]:
    notes, chosen, down = yield from notes_and_lessons(view, asked.text if lessons is None and advised else None)
    return (yield from assemble.for_turn(view, asked, layout, lessons=lessons or chosen, notes=notes, down=down))


def _query(turn: Turn, query: Query | None, messages: Sequence[BaseMessage]) -> queries.Query:
    if query is None:
        turn.check_chat()
        return queries.from_messages(messages)
    try:
        text = query(turn.state)
    except (KeyError, AttributeError) as error:
        raise InputError(
            f"query= failed on this node's state ({type(error).__name__}: {error}). "
            "Give the node a state type that has the keys which query= reads."
        ) from error
    if not isinstance(text, str):
        raise InputError(f"query= returned {inputs.show(text)}. Return a string.")
    return queries.from_text(text)
