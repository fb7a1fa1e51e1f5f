"""The `extract_candidates` node."""

from langmem_nodes.memory import Memory
from langmem_nodes.nodes.node import Node, Update
from langmem_nodes.saving import pipeline
from langmem_nodes.saving.conversation import unsaved
from langmem_nodes.steps import Steps
from langmem_nodes.text.messages import tool_calls_open
from langmem_nodes.turns import scratch
from langmem_nodes.turns.turn import Turn


def extract_candidates(
    memory: Memory, *, name: str | None = None, agent: str | None = None, messages_key: str = "messages"
) -> Node:
    """A node that finds what is worth remembering in the messages that are not saved yet. It writes nothing."""
    name = name or "extract_candidates"
    return Node(memory, _extract, name=name, key="memory_candidates", agent=agent, messages_key=messages_key)


def _extract(turn: Turn) -> Steps[Update]:
    if tool_calls_open(turn.messages):
        return {"memory_candidates": {"candidates": [], "waiting": "A tool call has no result yet."}}
    found = []
    for batch in unsaved(turn.view, turn.own_messages, turn.thread_id, whole_thread=True):
        candidates = yield from pipeline.extract(turn.view, batch)
        scratch.keep(turn, ("candidates", *(said.id for said in batch.said)), candidates)
        found += candidates
    return {"memory_candidates": {"candidates": [candidate.to_json() for candidate in found]}}
