"""A chatbot that also takes requests about its memory: search, save, forget, restore and aggregate."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph

from graphs.model import NoModel, configured_model
from langmem_nodes import Memory, MemoryContext, MemoryState, auto_save, context_assemble, manage_memory

SYSTEM = "You are a helpful assistant. Answer briefly."


def build(memory: Memory, model: BaseChatModel | None) -> StateGraph:
    def route(state: MemoryState) -> str:
        return "context_assemble" if state["memory_managed"]["default"]["action"] == "none" else "reply"

    def reply(state: MemoryState):
        text = state["memory_managed"]["default"]["reply"]
        # `lc_source` marks a message as written by the program, so that it is not remembered as the assistant's.
        return {"messages": [AIMessage(text, additional_kwargs={"lc_source": "manage_memory"})]}

    def agent(state: MemoryState):
        return {"messages": [(model or NoModel()).invoke(memory.prompt(state, system=SYSTEM))]}

    builder = StateGraph(MemoryState, context_schema=MemoryContext)
    builder.add_node(manage_memory(memory))
    builder.add_node(reply)
    builder.add_sequence([context_assemble(memory), agent, auto_save(memory)])
    builder.add_edge(START, "manage_memory")
    builder.add_conditional_edges("manage_memory", route, ["context_assemble", "reply"])
    builder.add_edge("reply", "auto_save")
    return builder


# The server supplies the store and the checkpointer, and refuses a graph that brings its own.
_model = configured_model()
graph = build(Memory(model=_model), _model).compile()
