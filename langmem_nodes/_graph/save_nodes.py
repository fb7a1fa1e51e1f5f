"""The nodes that follow the agent: `extract_candidates`, `auto_save` and `learn_lesson`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langmem_nodes._analysis.redaction import clean
from langmem_nodes._api.memory import Memory
from langmem_nodes._core import arguments
from langmem_nodes._core.candidates import dump_candidate, load_candidate
from langmem_nodes._core.steps import Steps
from langmem_nodes._graph.node import WAITING, Node, Update, present
from langmem_nodes._lessons import pipeline as lesson_pipeline
from langmem_nodes._lessons import triggers
from langmem_nodes._lessons.episode import Episode, episode_from_fields
from langmem_nodes._lifecycle import notes
from langmem_nodes._llm import Usage
from langmem_nodes._save import app_extractor, extractors, pipeline, unfinished
from langmem_nodes._save.batch import Batch
from langmem_nodes._save.receipts import Saved, failure
from langmem_nodes._text.messages import tool_calls_open
from langmem_nodes._text.strings import shortened
from langmem_nodes._turn import ahead
from langmem_nodes._turn.lessons import episodes, vote
from langmem_nodes._turn.ownership import field
from langmem_nodes._turn.saves import (
    confirm_shown,
    hold,
    said_in_turn,
    save_earlier_answers,
    to_save,
    why_not_saved,
    withdraw_shown,
)
from langmem_nodes._turn.turn import Turn
from langmem_nodes.errors import RunError, SetupError
from langmem_nodes.records import Action, Receipt, digest

_CANDIDATES = "memory_candidates"
_LISTED = 20
"""The most candidates or receipts in a report, which is checkpointed every turn."""

_LONGEST_REPORT = 8000


def extract_candidates(
    memory: Memory, *, name: str | None = None, agent: str | None = None, messages_key: str = "messages"
) -> Node:
    """A node that finds what is worth remembering in the messages that are not saved yet. It saves nothing.

    Args:
        memory: The `Memory`.
        name: The node's name in the graph, if not this function's.
        agent: Save privately to this agent.
        messages_key: The state key that holds the conversation.

    Returns:
        A node for `add_node` or `add_sequence`. It reports what it found under `memory_candidates`.

    Raises:
        SetupError: `memory` is not a `Memory`.
    """
    name = name or "extract_candidates"
    return Node(
        memory, _extract, name=name, key=_CANDIDATES, agent=agent, messages_key=messages_key, failed=_no_candidates
    )


def _extracted(turn: Turn, batch: Batch) -> extractors.Extraction | None:
    """What the node found in this batch: in this run, or by its report before a resume."""
    found: extractors.Extraction | None = turn.kept(("candidates", batch.key))
    report, settings = field(field(turn.state, _CANDIDATES), turn.agent or "default"), turn.components.settings
    if found or field(report, "batch") != batch.key:
        return found
    try:
        # A client can set the state, so a report is checked like any extractor's output.
        candidates = [app_extractor.valid(load_candidate(data), settings) for data in report["candidates"]]
        skipped = [(clean(s["reason"], settings), clean(s["text"], settings)) for s in report.get("skipped", ())]
        return extractors.Extraction(
            candidates=candidates,
            by=str(report["by"]),
            skipped=[Receipt(Action.SKIPPED, None, *entry) for entry in skipped],
            note=clean(report.get("note", ""), settings),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _extract(turn: Turn) -> Steps[Update]:
    if tool_calls_open(turn.messages):
        return {_CANDIDATES: {"candidates": [], "waiting": WAITING}}
    ahead.embed_last_message(turn)
    if _is_reviewed(turn):
        withdraw_shown(turn)
    if turn.components.settings.save == "background":
        return {_CANDIDATES: {"candidates": [], "waiting": "Extraction happens in the background."}}
    return {_CANDIDATES: (yield from _read_batches(turn))}


def _is_reviewed(turn: Turn) -> bool:
    """Whether the app has a step of its own between this node and the saving one, which may pause or say no."""
    run = turn.run
    names = run.saving_nodes(turn.agent) if run else []
    return bool(names) and not any(run and run.node in run.leads_to(name) for name in names)


def _no_candidates(_turn: Turn, _why: str) -> dict[str, Any]:
    return {"candidates": []}


def _read_batches(turn: Turn) -> Steps[dict[str, Any]]:
    batches, found = to_save(turn), []
    for batch in batches:
        found.append((yield from pipeline.read(turn.scope, batch)))
        turn.keep(("candidates", batch.key), found[-1])
    ahead.embed_statements(turn, found[0].candidates if found else ())
    return _candidates_report(batches, found)


def _candidates_report(batches: Sequence[Batch], found: Sequence[extractors.Extraction]) -> dict[str, Any]:
    candidates, skipped, usage, note = [], [], Usage(), ""
    for each in found:
        candidates += [dump_candidate(candidate) for candidate in each.candidates]
        skipped += [{"text": receipt.text, "reason": receipt.reason} for receipt in each.skipped]
        usage += each.usage
        note = note or each.note
    listed = candidates[:_LISTED]
    while len(str(listed)) > _LONGEST_REPORT:
        listed.pop()
    is_down = any(each.down for each in found)
    # Only a report that holds the whole result can stand in for it after a resume.
    is_whole = len(batches) == 1 and len(listed) == len(candidates) and not is_down
    return {"candidates": listed} | present(
        by=found[-1].by if found else None,
        more=len(candidates) - len(listed),
        skipped=skipped[:_LISTED],
        error=is_down and note,
        note=not is_down and note,
        usage=usage.calls and usage.to_json(),
        batch=is_whole and batches[0].key,
    )


_SAVED = "memory_saved"
_LONGEST_TEXT = 600


def auto_save(
    memory: Memory, *, name: str | None = None, agent: str | None = None, messages_key: str = "messages"
) -> Node:
    """A node that logs the user's messages and their replies, and saves what was extracted from them.

    Args:
        memory: The `Memory`.
        name: The node's name in the graph, if not this function's.
        agent: Save privately to this agent.
        messages_key: The state key that holds the conversation.

    Returns:
        A node for `add_node` or `add_sequence`. It reports its receipts under `memory_saved`.

    Raises:
        SetupError: `memory` is not a `Memory`.

    Example:
        >>> from langgraph.graph import START, StateGraph
        >>> from langmem_nodes import MemoryState, auto_save
        >>> graph = StateGraph(MemoryState).add_node(auto_save(memory)).add_edge(START, "auto_save").compile()
        >>> state = graph.invoke({"messages": "I'm allergic to peanuts"}, context={"user_id": "ada"})
        >>> state["memory_saved"]["default"]["receipts"][0]["action"]
        'saved'
    """
    name = name or "auto_save"
    node = Node(
        memory, _save, name=name, key=_SAVED, agent=agent, messages_key=messages_key, saves=True, failed=_not_saved
    )
    memory._turns.saving_agents.add(node.agent)
    return node


def _save(turn: Turn) -> Steps[Update]:
    confirm_shown(turn)
    if tool_calls_open(turn.messages):
        return {_SAVED: {"receipts": [], "waiting": WAITING}}
    ahead.embed_last_message(turn)
    saved = yield from _write(turn)
    if not saved.queued and any(receipt.action is Action.FAILED for receipt in saved.receipts):
        hold(turn)
    return {_SAVED: _saved_report(saved)}


def _not_saved(turn: Turn, why: str) -> dict[str, Any]:
    confirm_shown(turn)
    hold(turn)
    return _saved_report(Saved([failure(RunError(why), turn.components.settings)]))


def _write(turn: Turn) -> Steps[Saved]:
    scope = turn.scope
    saved = yield from save_earlier_answers(turn)
    batches = to_save(turn)
    saved += yield from pipeline.save_all(
        scope, batches, partial(_extracted, turn), forgiving=not scope.settings.strict
    )
    for speaker in turn.other_speakers:
        yield from unfinished.save(turn.scope_for(speaker), said_in_turn(turn, speaker))
    return saved + Saved((yield from notes.after_turn(scope)))


def _saved_report(saved: Saved) -> dict[str, Any]:
    receipts = list(saved.receipts)
    failed = [receipt for receipt in receipts if receipt.action is Action.FAILED]
    if len(receipts) > _LISTED:
        receipts.sort(key=lambda receipt: receipt.action is not Action.FAILED)
    listed = []
    for receipt in receipts[:_LISTED]:
        listed.append({name: shortened(value, _LONGEST_TEXT) for name, value in receipt.to_json().items()})
    return {"logged": saved.logged, "receipts": listed} | present(
        more=len(receipts) - len(listed),
        error=failed and failed[0].reason,
        usage=saved.usage.calls and saved.usage.to_json(),
    )


Handed = Callable[[Any], Mapping[str, Any] | Sequence[Mapping[str, Any]] | None]

_LEARNED = "memory_learned"
_NO_TRIGGER = "Nothing to learn: no mistake was corrected, and no detour, repeated strategy or feedback showed a rule."


def learn_lesson(
    memory: Memory,
    *,
    name: str | None = None,
    agent: str | None = None,
    messages_key: str = "messages",
    episode: Handed | None = None,
) -> Node:
    """A node that draws lessons from the finished turn's tool calls, errors and feedback. Most turns give none.

    Args:
        memory: The `Memory`.
        name: The node's name in the graph, if not this function's.
        agent: Save privately to this agent.
        messages_key: The state key that holds the conversation.
        episode: A function of the state, by which the graph says what happened instead. It gives a dict of the
            arguments of `MemoryScope.learn`, a list of such dicts, or `None`.

    Returns:
        A node for `add_node` or `add_sequence`. Under `memory_learned` it reports its receipts, and its votes on
        the lessons that the turn was shown and followed.

    Raises:
        SetupError: `memory` is not a `Memory`.
    """
    if episode is not None and not callable(episode):
        raise SetupError(f'episode is {arguments.show(episode)}. Pass a function: lambda state: state.get("episode").')
    body, name = partial(learn, episode=episode), name or "learn_lesson"
    return Node(memory, body, name=name, key=_LEARNED, agent=agent, messages_key=messages_key, failed=_no_lessons)


def _no_lessons(_turn: Turn, _why: str) -> Update:
    return {"receipts": []}


def learn(
    turn: Turn, *, raised: tuple[Mapping[str, Any], BaseException] | None = None, episode: Handed | None = None
) -> Steps[Update]:
    """The node's work. `raised` is a tool call and the error with which it ended the run."""
    if why := why_not_saved(turn):
        return {_LEARNED: {"receipts": [], "reason": why}}
    if raised:
        triggers.note_raised(turn.scope, turn.thread_id, *raised)
    elif not episode and tool_calls_open(turn.messages):
        return {_LEARNED: {"receipts": [], "waiting": WAITING}}
    found = _handed(turn, episode) if episode else episodes(turn)
    receipts = []
    for one in found:
        receipt = yield from lesson_pipeline.learn(turn.scope, one)
        receipts.append(receipt.to_json() | ({"trigger": str(one.trigger)} if one.trigger else {}))
    votes = [] if raised else vote(turn, {receipt["id"] for receipt in receipts if "id" in receipt})
    return {_LEARNED: {"receipts": receipts} | present(reason=not receipts and _NO_TRIGGER, votes=votes)}


def _handed(turn: Turn, episode: Handed) -> list[Episode]:
    handed = episode(turn.state) or []
    found = [
        episode_from_fields(one, turn.components.settings)
        for one in (handed if isinstance(handed, list | tuple) else [handed])
    ]
    # State outlives a turn, so an episode that is still there on the next one is not new.
    return [
        replace(one, thread_id=turn.thread_id, key=digest(turn.thread_id, one.situation, one.action, one.outcome))
        for one in found
    ]
