"""The `extract_candidates` node."""

import logging
from collections.abc import Sequence
from typing import Any

from langmem_nodes.errors import RunError
from langmem_nodes.llm import Usage
from langmem_nodes.memory import Memory
from langmem_nodes.nodes.node import Node, Update
from langmem_nodes.records import Action, Receipt
from langmem_nodes.saving import custom
from langmem_nodes.saving.candidates import Candidate
from langmem_nodes.saving.conversation import Batch, clean, unsaved
from langmem_nodes.saving.extraction import Extraction, extract
from langmem_nodes.saving.health import StoreHangsError, in_time
from langmem_nodes.steps import Steps
from langmem_nodes.text.messages import tool_calls_open
from langmem_nodes.turns import scratch
from langmem_nodes.turns.identity import field
from langmem_nodes.turns.turn import Turn

logger = logging.getLogger(__name__)

KEY = "memory_candidates"
WAITING = "A tool call has no result yet."
LISTED = 20
"""The most candidates or receipts in a report, which is checkpointed every turn."""

_LONGEST_REPORT = 8000


def extract_candidates(
    memory: Memory, *, name: str | None = None, agent: str | None = None, messages_key: str = "messages"
) -> Node:
    """A node that finds what is worth remembering in the messages that are not saved yet. It saves nothing."""
    return Node(memory, _extract, name=name or "extract_candidates", key=KEY, agent=agent, messages_key=messages_key)


def extracted(turn: Turn, batch: Batch) -> Extraction | None:
    """What the node found in this batch: in this run, or by its report before a resume."""
    found: Extraction | None = scratch.kept(turn, ("candidates", batch.key))
    report, settings = field(field(turn.state, KEY), turn.agent or "default"), turn.services.settings
    if found or field(report, "batch") != batch.key:
        return found
    try:
        # A client can set the state, so a report is checked like any extractor's output.
        candidates = [custom.valid(Candidate.from_json(data), settings) for data in report["candidates"]]
        skipped = [(clean(s["reason"], settings), clean(s["text"], settings)) for s in report.get("skipped", ())]
        return Extraction(
            candidates=candidates,
            by=str(report["by"]),
            skipped=[Receipt(Action.SKIPPED, None, *entry) for entry in skipped],
            note=clean(report.get("note", ""), settings),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _extract(turn: Turn) -> Steps[Update]:
    if tool_calls_open(turn.messages):
        return {KEY: {"candidates": [], "waiting": WAITING}}
    if turn.services.settings.save == "background":
        return {KEY: {"candidates": [], "waiting": "Extraction happens in the background."}}
    try:
        return {KEY: (yield from in_time(turn.services, _read(turn)))}
    except RunError as error:
        if turn.services.settings.strict:
            raise
        why = clean(str(error), turn.services.settings)[:400]
        logger.warning("Nothing was extracted, and the turn goes on: %s", why)
        if isinstance(error, StoreHangsError):
            scratch.keep(turn, StoreHangsError, why)
        return {KEY: {"candidates": [], "error": why}}


def _read(turn: Turn) -> Steps[dict[str, Any]]:
    batches, found = unsaved(turn.view, turn.own_messages, turn.thread_id, whole_thread=True), []
    for batch in batches:
        found.append((yield from extract(turn.view, batch)))
        scratch.keep(turn, ("candidates", batch.key), found[-1])
    return _report(batches, found)


def _report(batches: Sequence[Batch], found: Sequence[Extraction]) -> dict[str, Any]:
    candidates = [candidate.to_json() for each in found for candidate in each.candidates]
    listed = candidates[:LISTED]
    while len(str(listed)) > _LONGEST_REPORT:
        listed.pop()
    usage, note = sum((each.usage for each in found), Usage()), next((e.note for e in found if e.note), "")
    down = any(each.down for each in found)
    extra = {
        "by": found[-1].by if found else None,
        "more": len(candidates) - len(listed),
        "skipped": [{"text": r.text, "reason": r.reason} for each in found for r in each.skipped][:LISTED],
        "error" if down else "note": note,
        "usage": usage.calls and usage.to_json(),
        # Only a report that holds the whole result can stand in for it.
        "batch": len(batches) == 1 and len(listed) == len(candidates) and not down and batches[0].key,
    }
    return {"candidates": listed} | {name: value for name, value in extra.items() if value}
