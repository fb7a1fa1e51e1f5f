"""The `advisory_inject` node."""

from functools import partial

from langmem_nodes.lessons.choose import choose
from langmem_nodes.memory import Memory
from langmem_nodes.nodes.node import Node, Update
from langmem_nodes.turns import scratch
from langmem_nodes.turns.prompting import Query, question
from langmem_nodes.turns.turn import Turn


def advisory_inject(
    memory: Memory,
    *,
    name: str | None = None,
    agent: str | None = None,
    messages_key: str = "messages",
    query: Query | None = None,
) -> Node:
    """A node that chooses the lessons for this turn. `memory.prompt` shows them as advice, apart from the facts.

    `query` is a function of the state that says what the turn is about, for graphs with no chat.
    """
    body, name = partial(_advise, query=query), name or "advisory_inject"
    return Node(memory, body, name=name, key="memory_lessons", agent=agent, messages_key=messages_key, starts=True)


def _advise(turn: Turn, query: Query | None) -> Update:
    view = turn.view  # This fixes the turn's owner, so it comes first even when lessons are off.
    chosen = choose(view, question(turn, query))
    scratch.keep(turn, "lessons", chosen)
    # The report is checkpointed, so it holds no text that would outlive `forget`.
    return {"memory_lessons": {"lessons": [{"id": one.id, "confidence": one.confidence} for one in chosen]}}
