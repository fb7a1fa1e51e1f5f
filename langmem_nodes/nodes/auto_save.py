"""The `auto_save` node."""

from langmem_nodes.memory import Memory
from langmem_nodes.nodes.node import Node, Update
from langmem_nodes.saving import pipeline
from langmem_nodes.saving.conversation import unsaved
from langmem_nodes.steps import Steps
from langmem_nodes.text.messages import tool_calls_open
from langmem_nodes.turns import scratch
from langmem_nodes.turns.turn import Turn


def auto_save(
    memory: Memory, *, name: str | None = None, agent: str | None = None, messages_key: str = "messages"
) -> Node:
    """A node that logs every message of the thread that is not saved yet, and saves what was extracted from them."""
    return Node(memory, _save, name=name or "auto_save", key="memory_saved", agent=agent, messages_key=messages_key)


def _save(turn: Turn) -> Steps[Update]:
    if tool_calls_open(turn.messages):
        return {"memory_saved": {"receipts": [], "waiting": "A tool call has no result yet."}}
    receipts, logged = [], 0
    for batch in unsaved(turn.view, turn.own_messages, turn.thread_id, whole_thread=True):
        candidates = scratch.kept(turn, ("candidates", *(said.id for said in batch.said)))
        receipts += yield from pipeline.save(turn.view, batch, candidates)
        logged += len(batch.said)
    return {"memory_saved": {"logged": logged, "receipts": [receipt.to_json() for receipt in receipts]}}
