"""The `auto_save` node."""

from functools import partial
from typing import Any

from langmem_nodes.errors import RunError
from langmem_nodes.memory import Memory
from langmem_nodes.nodes.extract_candidates import LISTED, WAITING, extracted
from langmem_nodes.nodes.node import Node, Update
from langmem_nodes.records import Action
from langmem_nodes.saving import routing
from langmem_nodes.saving.conversation import unsaved
from langmem_nodes.saving.health import StoreHangsError, in_time
from langmem_nodes.saving.pipeline import Saved
from langmem_nodes.steps import Steps
from langmem_nodes.text.messages import tool_calls_open
from langmem_nodes.turns import scratch
from langmem_nodes.turns.turn import Turn
from langmem_nodes.upkeep import notes

_KEY = "memory_saved"
_LONGEST_TEXT = 600


def auto_save(
    memory: Memory, *, name: str | None = None, agent: str | None = None, messages_key: str = "messages"
) -> Node:
    """A node that logs every message of the thread that is not saved yet, and saves what was extracted from them."""
    return Node(memory, _save, name=name or "auto_save", key=_KEY, agent=agent, messages_key=messages_key)


def _save(turn: Turn) -> Steps[Update]:
    if tool_calls_open(turn.messages):
        return {_KEY: {"receipts": [], "waiting": WAITING}}
    try:
        # The turn has already waited for this store once.
        if hang := scratch.kept(turn, StoreHangsError):
            raise StoreHangsError(hang)
        saved = yield from in_time(turn.services, _write(turn))
    except RunError as error:
        if turn.services.settings.strict:
            raise
        saved = Saved([routing.failure(error, turn.services.settings)])
    return {_KEY: _report(saved)}


def _write(turn: Turn) -> Steps[Saved]:
    view = turn.view
    batches = unsaved(view, turn.own_messages, turn.thread_id, whole_thread=True)
    saved = yield from routing.save_all(view, batches, partial(extracted, turn), forgiving=not view.settings.strict)
    return saved + Saved((yield from notes.after_turn(view)))


def _report(saved: Saved) -> dict[str, Any]:
    failed = [receipt for receipt in saved.receipts if receipt.action is Action.FAILED]
    receipts = list(saved.receipts)
    listed = receipts if len(receipts) <= LISTED else [*failed, *(r for r in receipts if r not in failed)][:LISTED]
    extra = {
        "more": len(receipts) - len(listed),
        "error": failed and failed[0].reason,
        "usage": saved.usage.calls and saved.usage.to_json(),
    }
    short = [{name: _shortened(value) for name, value in receipt.to_json().items()} for receipt in listed]
    return {"logged": saved.logged, "receipts": short} | {name: value for name, value in extra.items() if value}


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"
