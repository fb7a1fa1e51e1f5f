"""From a turn to its prompt: recall once, then fit what was recalled to each call of the model.

A turn's block stays the same when it has to be recalled again, as it is after an interrupt.

Recalling again is what keeps out anything that was forgotten or replaced meanwhile, in any process. The fingerprint
then picks the lines that the model saw before. It has only digests, so it may be checkpointed.
"""

import logging
import time
import traceback
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, trim_messages
from langchain_core.messages.utils import count_tokens_approximately
from pydantic import BaseModel, NonNegativeInt, ValidationError

from langmem_nodes._analysis.redaction import clean_error
from langmem_nodes._core import arguments, deadlines
from langmem_nodes._core.settings import Settings
from langmem_nodes._lessons.selection import choose, notes_and_lessons
from langmem_nodes._lifecycle.prompt_mask import MASK, mask
from langmem_nodes._recall import outages, pipeline, prompt
from langmem_nodes._recall import query as queries
from langmem_nodes._recall.history import (
    is_system,
    last_blocks,
    shows,
    system_messages,
    without_tagged_reasoning,
    without_thinking,
)
from langmem_nodes._recall.prompt import Layout, Prompt, build, system_prompt
from langmem_nodes._recall.renderer import Line
from langmem_nodes._recall.results import LONG_TERM, OFF, SESSION, WORKING, Context
from langmem_nodes._repo import Owner, Scope, usual_reads
from langmem_nodes._repo.forgotten import Entry, last_known
from langmem_nodes._repo.forgotten import load as load_forgotten
from langmem_nodes._text.content import plain_text
from langmem_nodes._text.messages import role_of, turn_start
from langmem_nodes._text.tokens import Counter, counter
from langmem_nodes._turn import ahead, branch, log_notes
from langmem_nodes._turn.lessons import reminded, tools_at_hand
from langmem_nodes._turn.ownership import field
from langmem_nodes._turn.saves import keep_shown, will_be_saved
from langmem_nodes._turn.turn import Turn
from langmem_nodes.errors import InputError, RunError, SetupError
from langmem_nodes.records import Record, digest

logger = logging.getLogger(__name__)

_DIGITS = 8
_LEFT_OUT = HumanMessage(MASK)


class Fingerprint(BaseModel, frozen=True):
    """What the start of a turn's prompts was made from."""

    turn: str
    query: str
    lines: str
    """A digest of each line, with spaces between."""
    forgotten: str
    stale: NonNegativeInt = 0
    """How many of the messages after the question were written under another start. Their thinking is left out."""


def _steady_block(
    turn: Turn, context: Context, query: str, forgotten: object, *, by_node: bool
) -> tuple[Context, Fingerprint | None]:
    """The turn's earlier block if all of it still holds, else the new one; and the fingerprint of that block.

    `by_node` says that a node recalls, not `Memory.prompt`.
    """
    start = turn_start(turn.messages)
    if start is None:
        return context, None
    # Not the message's id: a client that sends its history again with each tool result may get new ids each time.
    who = None if turn.run and turn.run.resumable else repr(turn.enter())
    key = _short(who, turn.thread_id, turn.agent, start, plain_text(turn.messages[start]))
    steps = turn.messages[start + 1 :]
    before = _earlier(turn, key) if steps else None
    if before and before.query == _short(query) and any(step.type == "tool" for step in steps):
        context = _narrowed(context, before.lines.split())
    lines = " ".join(map(_line_digest, context._lines))
    now = Fingerprint(turn=key, query=_short(query), lines=lines, forgotten=_short(repr(forgotten)))
    if before:
        same = (before.lines, before.forgotten) == (now.lines, now.forgotten)
        now = now.model_copy(update={"stale": min(before.stale, len(steps)) if same else len(steps)})
    elif not by_node and turn.run and turn.run.resumable:
        # Another process began the turn, and the state does not say with which block.
        now = now.model_copy(update={"stale": len(steps)})
    turn.shared.fingerprints.put((key, _parents(turn)), now)
    return context, now


def _earlier(turn: Turn, key: str) -> Fingerprint | None:
    """The latest that the state or this process knows of."""
    known = []
    report = field(field(turn.state, "memory_context"), turn.agent or "default")
    with suppress(ValidationError):
        known.append(Fingerprint.model_validate(field(report, "fingerprint")))
    recent, parents = turn.shared.fingerprints, _parents(turn)
    for depth in range(len(parents), -1, -1):
        if found := recent.get((key, parents[:depth])):
            known.append(found)
            break
    return max((found for found in known if found.turn == key), key=lambda found: found.stale, default=None)


def _narrowed(context: Context, wanted: Sequence[str]) -> Context:
    """Only those lines, unless one of them is gone or a critical record would be missing."""
    by_digest = {_line_digest(line): line for line in context._lines}
    if not by_digest.keys() >= set(wanted):
        return context
    lines = [by_digest[line] for line in wanted]
    ids = {id for line in lines for id in line.ids}
    if any(item.record.critical and item.record.id not in ids for item in context.items):
        return context
    report = context.report | {"items": [entry for entry in context.report["items"] if entry["id"] in ids]}
    items = [item for item in context.items if item.record.id in ids]
    return replace(context, items=items, report=report, _lines=lines)


def _line_digest(line: Line) -> str:
    """A checksum is enough to tell a block's lines apart, and a turn needs a hundred."""
    shown = f"{line.section} {line.group} {line.order} {line.bold} {line.text}"
    return f"{zlib.crc32(shown.encode(errors='surrogatepass')):08x}"


def _parents(turn: Turn) -> tuple[str, ...]:
    return turn.run.parents if turn.run else ()


def _short(*parts: object) -> str:
    return digest(*parts)[:_DIGITS]


Query = Callable[[Any], str]
"""A function of the state that says what to recall, for graphs with no chat."""


class Block(NamedTuple):
    """What each of a turn's prompts is made from."""

    lines: list[Line]
    forgotten: list[Entry] | None
    """`None` when the list could not be read."""
    fingerprint: Fingerprint | None


class Recall(NamedTuple):
    context: Context
    owner: Owner | None
    """`None` when the store could not say."""
    block: Block
    layout: Layout | None
    """That of the conversation with no system prompt, if recall has needed it."""


def check_query(query: object) -> None:
    if query is not None and not callable(query):
        raise SetupError(
            f'query is {arguments.show(query)}. Pass a function of the state: lambda state: state["task"].'
        )


def lessons_for(turn: Turn, question: str) -> list[Record]:
    """The lessons for a turn. An unexpected error costs the turn only these."""
    if turn.mode == "off":
        return []
    scope = turn.scope
    with guarded(scope.settings, "Choosing lessons", let_through=RunError):
        return choose(scope, question, tools_at_hand(turn))
    return []


def recall(
    turn: Turn, query: Query | None, *, trim: bool = True, advised: bool = False, by_node: bool = True
) -> Recall:
    """The turn's block, which is also kept for `prompt`. With `advised`, lessons are chosen if none were yet."""
    owner, began = turn.enter(), time.monotonic()
    scope = turn.offline_scope(owner)
    try:
        with scope.backend.gathering(usual_reads.to_recall(scope, turn.thread_id)):
            recalled = _recall(turn, query, trim, advised, by_node)
    finally:
        if will_be_saved(turn) or turn.mode != "on":
            ahead.embed_last_message(turn)
            keep_shown(turn)
        if turn.admission:
            turn.admission.store_waiting()
    turn.keep("block", recalled.block)
    log_notes.recalled(turn, recalled.context, began)
    return recalled


def _recall(turn: Turn, query: Query | None, trim: bool, advised: bool, by_node: bool) -> Recall:
    components, settings = turn.components, turn.components.settings
    nobody = turn.offline_scope(None)
    forgotten: list[Entry] | None = None
    try:
        scope, seconds = turn.scope, settings.recall.deadline_seconds
        with guarded(settings, "Reading what was forgotten", let_through=RunError):
            load = partial(_forgotten, turn, scope)
            forgotten = components.deadlines.call(LONG_TERM, load, seconds, who=deadlines.DATABASE)
    except RunError as error:
        scope, down = None, {LONG_TERM: outages.reported(nobody, LONG_TERM, error)}
        with guarded(settings, "Reading what was forgotten"):
            forgotten = last_known(turn.offline_scope(turn.enter()))
    messages = _shown(turn, forgotten, trim)
    asked, layout = query_of(turn, query, messages), None
    if turn.mode == "off":
        context = replace(pipeline.outage_context(dict.fromkeys((WORKING, SESSION, LONG_TERM), OFF)), _lines=[])
    elif scope:
        with guarded(settings, "Recall") as failures:
            layout = Layout(messages, None, settings, counter(components.model_name), trim)
            context = _block(turn, scope, asked, layout, advised)
        if failures:
            context = pipeline.outage_context(dict.fromkeys((WORKING, SESSION, LONG_TERM), failures[0]))
    else:
        context = pipeline.outage_context(down)
    context, fingerprint = _steady_block(turn, context, asked.text, forgotten, by_node=by_node)
    return Recall(context, turn.verified_owner, Block(context._lines, forgotten, fingerprint), layout)


def _forgotten(turn: Turn, scope: Scope) -> list[Entry]:
    """What to hide. An edited message or a discarded reply is first taken out of memory."""
    with guarded(scope.settings, "Following the thread's branch", let_through=RunError):
        branch.follow(turn)
    return load_forgotten(scope)


def prompt_sizes(turn: Turn, recalled: Recall, trim: bool) -> dict[str, Any]:
    """The report of the turn's prompt, as far as it is known without the system prompt."""
    block = recalled.block
    if recalled.layout and not (block.fingerprint and block.fingerprint.stale):
        with guarded(turn.components.settings, "Building the prompt"):
            return _built(turn, recalled.layout, block).report
    return fitted(turn, block, None, trim).report


def fitted(turn: Turn, block: Block, system: str | SystemMessage | None, trim: bool) -> Prompt:
    settings, given = turn.components.settings, system_prompt(system)
    messages = _shown(turn, block.forgotten, trim)
    with guarded(settings, "Building the prompt"):
        count, stale = counter(turn.components.model_name), block.fingerprint.stale if block.fingerprint else 0
        return _built(turn, Layout(messages, system, settings, count, trim, stale), block)
    return plain_prompt(messages, given, settings, trim)


def _built(turn: Turn, layout: Layout, block: Block) -> Prompt:
    built = build(layout, block.lines)
    with guarded(turn.components.settings, "Choosing lessons"):
        return built if turn.mode == "off" else reminded(turn, built, block.lines)
    return built


def block_for(turn: Turn, query: Query | None, *, trim: bool) -> Block:
    """It reads no store when this run has recalled for the turn already."""
    if turn.run:
        turn.run.input.prompted_nodes.add(turn.run.node)
    if isinstance(kept := turn.kept("block"), Block):
        return kept
    if query and turn.key:
        try:
            query(turn.state)
        except (KeyError, AttributeError):
            query = None  # It is another graph's, and this one has a chat.
    advised = turn.agent in turn.shared.advised_agents or bool(field(turn.state, "memory_lessons"))
    return recall(turn, query, trim=trim, advised=advised, by_node=False).block


def _shown(turn: Turn, forgotten: list[Entry] | None, trim: bool) -> list[BaseMessage]:
    """With the list unknown, any message that has been saved may have been forgotten, so those are left out."""
    if forgotten is None:
        return turn.recent_messages
    messages, settings = turn.messages, turn.components.settings
    if trim:
        with guarded(settings, "Finding the end of the thread"):
            return _masked_end(messages, forgotten, settings, counter(turn.components.model_name))
    return masked(without_tagged_reasoning(messages), forgotten, settings)


def _masked_end(
    messages: Sequence[BaseMessage], forgotten: Sequence[Entry], settings: Settings, count: Counter
) -> list[BaseMessage]:
    """Read only as much of a long thread as a prompt has room for. Stand-ins keep the places of the rest."""
    room = int(settings.max_tokens * settings.recall.history_share)
    cut = len(last_blocks(messages, count, room)[0])
    while True:
        system = system_messages(messages[:cut])
        end = masked(without_tagged_reasoning([*system, *messages[cut:]]), forgotten, settings, is_end=cut > 0)
        shown = [*end[: len(system)], *[_LEFT_OUT] * (cut - len(system)), *end[len(system) :]]
        if not cut or shown[cut:] == messages[cut:] or len(last_blocks(shown, count, room)[0]) >= cut:
            return shown
        cut = len(last_blocks(messages[: cut + 1], count, room)[0])  # Masking has made room for more.


def _block(turn: Turn, scope: Scope, asked: queries.Query, layout: Layout, advised: bool) -> Context:
    """The block for the current turn, in the room that the conversation leaves."""
    lessons: list[Record] | None = turn.kept("lessons")
    question = asked.text if lessons is None and advised else None
    notes, chosen, down = notes_and_lessons(scope, question, tools_at_hand(turn))
    shown = layout.conversation(layout.floor)
    budget = layout.memory_room(shown)
    return pipeline.context_for_query(scope, asked, budget, lessons or chosen, notes, down, visible=shows(shown))


def query_of(turn: Turn, query: Query | None, messages: Sequence[BaseMessage]) -> queries.Query:
    if query is None:
        turn.check_chat()
        with guarded(turn.components.settings, "Reading the question"):
            return queries.from_messages(messages)
        return queries.Query("")
    try:
        text = query(turn.state)
    except (KeyError, AttributeError) as error:
        raise InputError(
            f"query= failed on this node's state ({type(error).__name__}: {error}). "
            "Give the node a state type that has the keys which query= reads."
        ) from error
    if not isinstance(text, str):
        raise InputError(f"query= returned {arguments.show(text)}. Return a string.")
    return queries.from_text(text)


@contextmanager
def guarded(settings: Settings, what: str, *, let_through: type[Exception] = SetupError) -> Iterator[list[str]]:
    """Logs an error and goes on after the `with` block, unless the set-up is wrong or `strict` is set.

    The list then holds a sentence for a report. It names only the error's type, since its text may quote a memory.
    An error of the type `let_through` is the caller's to handle.
    """
    failures: list[str] = []
    try:
        yield failures
    except Exception as error:
        if settings.strict or isinstance(error, (SetupError, let_through)):
            raise
        name, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
        # Not `exc_info`, which would log the error's text with any secret in it.
        logger.error("%s failed, and the turn goes on. %s: %s\n%s", what, name, clean_error(error, settings), frames)
        failures.append(f"{what} failed with {name}. The log has the details.")


def masked(
    messages: Sequence[BaseMessage], forgotten: Sequence[Entry], settings: Settings, *, is_end: bool = False
) -> list[BaseMessage]:
    """`mask`, without the earlier turns that it fails on."""
    with guarded(settings, "Hiding what was forgotten"):
        return mask(messages, forgotten, is_end=is_end)
    start = turn_start(messages) or 0
    current, kept = list(messages[start:]), []
    openings = [index for index in range(1, start) if role_of(messages[index]) == "user"]
    for first, end in pairwise([0, *openings, start]):
        earlier = messages[first:end]
        safe = [message for message in earlier if is_system(message)]
        with suppress(Exception):  # It is logged above.
            safe = mask([*earlier, *current[:1]], forgotten)[: len(earlier)]
        kept += safe
    with suppress(Exception):
        return kept + mask(current, forgotten)
    listed = {message for entry in forgotten for message in entry.messages}
    return kept + [m.model_copy(update={"content": MASK}) if digest(m.id) in listed else m for m in current]


def plain_prompt(messages: Sequence[BaseMessage], system: list[BaseMessage], settings: Settings, trim: bool) -> Prompt:
    """The system prompt and the conversation with no memory, cut and counted by LangChain's estimate."""
    system = prompt.system_message([*system, *filter(is_system, messages)], "")
    spoken = without_thinking([message for message in messages if not is_system(message)], len(messages))
    if settings.recall.placement == "turn":
        spoken = [prompt.escaped(message) for message in spoken]
    start, weigh = turn_start(spoken) or 0, count_tokens_approximately
    history, current = spoken[:start], spoken[start:]
    if trim:
        room = int(settings.max_tokens * settings.recall.history_share)
        history = trim_messages(history, max_tokens=room, token_counter=weigh, start_on="human")
    tokens = {"system": weigh(system), "memory": 0, "history": weigh(history), "turn": weigh(current)}
    total = sum(tokens.values())
    report: dict[str, Any] = {
        "tokens": tokens | {"total": total},
        "over_budget": total > settings.max_tokens,
        "messages_left_out": start - len(history),
    }
    return Prompt([*system, *history, *current], "", False, report)
