"""What a running turn tells the turn log. Nothing here reads or writes a store."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from langmem_nodes._recall.results import ANSWERED, OFF, Context
from langmem_nodes._repo import erasure, turn_log
from langmem_nodes._text.messages import turn_start
from langmem_nodes._turn.saves import will_be_saved
from langmem_nodes._turn.turn import Turn
from langmem_nodes.records import Action

_STEPS = {
    "memory_lessons": "lessons",
    "memory_candidates": "extract",
    "memory_saved": turn_log.SAVE,
    "memory_learned": "learn",
}
"""The nodes that are timed, by the key of their report. Recall times itself, since `Memory.prompt` may do it."""
_MOST_ITEMS = 100


def recalled(turn: Turn, context: Context, began: float) -> None:
    """Note a recall that began at that `time.monotonic()`."""
    report = context.report
    items = report["items"][:_MOST_ITEMS]
    signals = list(dict.fromkeys(chain.from_iterable([item["why"] for item in items])))
    recall = {
        "budget": report["budget"],
        "tokens": report["tokens"],
        # An error's text may quote anything.
        "tiers": {tier: state if state in (ANSWERED, OFF) else "failed" for tier, state in report["tiers"].items()},
        "signals": signals,
        "items": [_row(item, signals) for item in items],
        "dropped": [[item["id"], item["score"]] for item in report["dropped"]["best"]],
        "dropped_count": report["dropped"]["count"],
    }
    expects_write = will_be_saved(turn)
    with _part(turn) as part:
        if part:
            part.data, part.expects_write = part.data | {"recall": recall}, expects_write
            part.add_time("recall", time.monotonic() - began)


def step_begins(turn: Turn, key: str) -> float:
    """Call it before a node's work, and give its result to `step_ended`. `key` is that of the node's report."""
    began = time.monotonic()
    if _STEPS.get(key) == turn_log.SAVE:
        with _part(turn) as part:
            if part:
                part.saving_since = began
    return began


def step_ended(turn: Turn, key: str, began: float, update: Mapping[str, Any]) -> None:
    if key not in _STEPS:
        return
    step, report = _STEPS[key], update.get(key, {})
    with _part(turn) as part:
        if not part:
            return
        # A save that was written has taken its part along, with its time.
        if step != turn_log.SAVE or part.saving_since:
            part.add_time(step, time.monotonic() - began)
        part.saving_since = None
        if "error" in report:
            part.data = part.data | {"failed": [*part.data.get("failed", ()), step]}
        if step == "learn" and report.get("receipts"):
            part.data = part.data | {"receipts": [*part.data.get("receipts", ()), *map(_lesson, report["receipts"])]}


def _row(item: Mapping[str, Any], signals: Sequence[str]) -> list[Any]:
    """The id, the score, and each signal in thousandths, which takes half the room."""
    why = item["why"]
    return [item["id"], item["score"], *[round(1000 * why[name]) if name in why else 0 for name in signals]]


def _lesson(receipt: Mapping[str, Any]) -> dict[str, Any]:
    entry = {name: receipt[name] for name in ("action", "id") if name in receipt}
    is_skipped = receipt["action"] == Action.SKIPPED
    return entry | ({"reason": turn_log.without_quotes(receipt["reason"])} if is_skipped else {})


@contextmanager
def _part(turn: Turn) -> Iterator[turn_log.Part | None]:
    """The turn's waiting part; `None` if the log is off, or it is not certain whose turn this is."""
    owner = turn.verified_owner
    if owner is None or owner == erasure.NOBODY or turn.mode == "off" or not turn.components.settings.tiers.max_turns:
        yield None
        return
    began = turn.run.input.started if turn.run else time.time()
    start = turn_start(turn.all_messages)
    message_id = None if start is None else turn.all_messages[start].id
    key = turn_log.turn_key(turn.thread_id, message_id or (began if turn.run else turn.key))
    blank = turn_log.new_data(key, turn.thread_id, turn.components.now().isoformat()) | {"has_id": bool(message_id)}
    with turn.components.turn_log.part(turn.offline_scope(owner), began, blank) as part:
        yield part
