"""The `advisory_inject` node."""

from functools import partial

from langmem_nodes.lessons.choose import Advised, choose
from langmem_nodes.memory import Memory
from langmem_nodes.nodes.node import Node, Update
from langmem_nodes.recall import deadline
from langmem_nodes.tiers.owner import Owner
from langmem_nodes.tiers.view import View
from langmem_nodes.turns import scratch
from langmem_nodes.turns.prompting import Query, check_query, question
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
    check_query(query)
    body, name = partial(_advise, query=query), name or "advisory_inject"
    node = Node(memory, body, name=name, key="memory_lessons", agent=agent, messages_key=messages_key, starts=True)
    memory._services.part(Advised).agents.add(node.agent)
    return node


def _advise(turn: Turn, query: Query | None) -> Update:
    asked = question(turn, query)
    # This records who began the turn, even if the store never answers.
    turn.line_up()
    # The owner is read from the store too, so the deadline has to start before there is one.
    nobody = View(turn.services, turn.backend(), Owner())
    deadline.prepare(nobody)
    # Reading `turn.view` fixes the turn's owner, even when lessons are off.
    found, down = deadline.within(nobody, {"lessons": lambda: choose(turn.view, asked)})
    chosen = found.get("lessons", [])
    scratch.keep(turn, "lessons", chosen)
    # The report is checkpointed, so it holds no text that would outlive `forget`.
    report: Update = {"lessons": [{"id": lesson.id, "confidence": lesson.confidence} for lesson in chosen]}
    return {"memory_lessons": report | ({"error": down["lessons"]} if down else {})}
