"""A chatbot with a tool loop and long-term memory."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from graphs.model import NoModel, configured_model
from langmem_nodes import (
    Memory,
    MemoryContext,
    MemoryState,
    advisory_inject,
    auto_save,
    context_assemble,
    extract_candidates,
)

SYSTEM = "You are a helpful assistant. Answer briefly."


@tool
def local_time(time_zone: str) -> str:
    """The date and time in an IANA time zone, such as Europe/Oslo."""
    try:
        return f"{datetime.now(ZoneInfo(time_zone)):%A %Y-%m-%d %H:%M}"
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return f"{time_zone!r} is not an IANA time zone."


def build(memory: Memory, model: BaseChatModel | None) -> StateGraph:
    with_tools = (model or NoModel()).bind_tools([local_time])

    def agent(state: MemoryState):
        return {"messages": [with_tools.invoke(memory.prompt(state, system=SYSTEM))]}

    builder = StateGraph(MemoryState, context_schema=MemoryContext)
    builder.add_sequence([advisory_inject(memory), context_assemble(memory), agent])
    builder.add_node("tools", ToolNode([local_time]))
    builder.add_sequence([extract_candidates(memory), auto_save(memory)])
    builder.add_edge(START, "advisory_inject")
    builder.add_conditional_edges("agent", tools_condition, {"tools": "tools", END: "extract_candidates"})
    builder.add_edge("tools", "agent")
    return builder


# The server supplies the store and the checkpointer, and refuses a graph that brings its own.
_model = configured_model()
graph = build(Memory(model=_model), _model).compile()
