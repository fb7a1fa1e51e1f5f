"""The four nodes around an agent. It needs no key: the agent here only prints its prompt."""

import tempfile

from langgraph.graph import START, StateGraph

from langmem_checkpointers import CompactSaver
from langmem_nodes import Memory, MemoryContext, MemoryState
from langmem_nodes import advisory_inject, auto_save, context_assemble, extract_candidates

with tempfile.TemporaryDirectory() as folder, Memory(folder) as memory, CompactSaver(folder) as saver:

    def agent(state: MemoryState):
        prompt = memory.prompt(state, system="You are helpful.")  # Give this to your chat model.
        print(*(f"[{message.type}] {message.text}" for message in prompt), sep="\n", end="\n\n")
        return {"messages": [("ai", "Noted.")]}

    builder = StateGraph(MemoryState, context_schema=MemoryContext)
    builder.add_sequence(
        [advisory_inject(memory), context_assemble(memory), agent, extract_candidates(memory), auto_save(memory)]
    )
    builder.add_edge(START, "advisory_inject")
    graph = builder.compile(store=memory.store, checkpointer=saver)

    for thread, text in [("1", "I'm allergic to peanuts"), ("2", "Suggest a snack")]:
        graph.invoke({"messages": text}, {"configurable": {"thread_id": thread}}, context={"user_id": "ada"})
