"""The nodes that stand before the agent: `advisory_inject` and `context_assemble`."""

from functools import partial

from langmem_nodes._api.memory import Memory
from langmem_nodes._graph.node import Node, Update
from langmem_nodes._recall import outages
from langmem_nodes._turn import ahead
from langmem_nodes._turn.prompts import Query, check_query, lessons_for, prompt_sizes, query_of, recall
from langmem_nodes._turn.turn import Turn


def advisory_inject(
    memory: Memory,
    *,
    name: str | None = None,
    agent: str | None = None,
    messages_key: str = "messages",
    query: Query | None = None,
) -> Node:
    """A node that chooses the lessons for this turn. `memory.prompt` shows them as advice, apart from the facts.

    Args:
        memory: The `Memory`.
        name: The node's name in the graph, if not this function's.
        agent: Also use this agent's private records.
        messages_key: The state key that holds the conversation.
        query: A function of the state that says what the turn is about, for graphs with no chat.

    Returns:
        A node for `add_node` or `add_sequence`. It reports the lessons' ids under `memory_lessons`.

    Raises:
        SetupError: `memory` is not a `Memory`.
    """
    check_query(query)
    body, name = partial(_advise, query=query), name or "advisory_inject"
    node = Node(memory, body, name=name, key="memory_lessons", agent=agent, messages_key=messages_key, recalls=True)
    memory._turns.advised_agents.add(node.agent)
    return node


def _advise(turn: Turn, query: Query | None) -> Update:
    asked = query_of(turn, query, turn.messages)
    ahead.embed_query(turn, asked)
    found, down = outages.call_tiers(turn.offline_scope(None), {"lessons": lambda: lessons_for(turn, asked.text)})
    chosen = found.get("lessons", [])
    turn.keep("lessons", chosen)
    # The report is checkpointed, so it holds no text that would outlive `forget`.
    report: Update = {"lessons": [{"id": lesson.id, "confidence": lesson.confidence} for lesson in chosen]}
    return {"memory_lessons": report | ({"error": down["lessons"]} if down else {})}


def context_assemble(
    memory: Memory,
    *,
    name: str | None = None,
    agent: str | None = None,
    messages_key: str = "messages",
    query: Query | None = None,
) -> Node:
    """A node that recalls for this turn and packs the memory block, which `memory.prompt` then shows.

    Args:
        memory: The `Memory`.
        name: The node's name in the graph, if not this function's.
        agent: Also use this agent's private records.
        messages_key: The state key that holds the conversation.
        query: A function of the state that says what the turn is about, for graphs with no chat.

    Returns:
        A node for `add_node` or `add_sequence`. It reports the tokens used under `memory_context`.

    Raises:
        SetupError: `memory` is not a `Memory`.

    Example:
        >>> from langgraph.graph import START, StateGraph
        >>> from langmem_nodes import MemoryState, context_assemble
        >>> _ = ada.remember("I live in Oslo")
        >>> def agent(state):
        ...     print("Oslo" in memory.prompt(state)[0].text)
        >>> builder = StateGraph(MemoryState).add_sequence([context_assemble(memory), agent])
        >>> graph = builder.add_edge(START, "context_assemble").compile()
        >>> _ = graph.invoke({"messages": "Where do I live?"}, context={"user_id": "ada"})
        True
    """
    check_query(query)
    body, name = partial(assemble, query=query), name or "context_assemble"
    node = Node(memory, body, name=name, key="memory_context", agent=agent, messages_key=messages_key, recalls=True)
    memory._recall_nodes.setdefault(node.agent, {})[messages_key] = query
    return node


def assemble(turn: Turn, query: Query | None, *, trim: bool = True) -> Update:
    """The node's work. Without `trim`, the prompt will keep all of its history."""
    context, owner, block, _ = recalled = recall(turn, query, trim=trim)
    sizes, report = prompt_sizes(turn, recalled, trim), context.report
    summary = {
        "user": owner and owner.user,
        "tenant": owner and owner.tenant,
        "tiers": report["tiers"],
        "tokens": {part: tokens for part, tokens in sizes["tokens"].items() if part != "system"},
        "over_budget": sizes["over_budget"],
        "shown": len(context.items),
        "dropped_for_budget": {
            "items": report["dropped"]["count"],
            "critical": report["dropped"]["critical"],
            "messages": sizes["messages_left_out"],
        },
        "fingerprint": block.fingerprint and block.fingerprint.model_dump(),
    }
    items = [entry | {"text": item.record.text} for entry, item in zip(report["items"], context.items, strict=True)]
    # The summary is checkpointed, so it is small and holds no text that would outlive `forget`.
    return {"memory_context": summary, "memory_recalled": {"items": items, "dropped": report["dropped"]["best"]}}
