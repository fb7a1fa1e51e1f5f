"""Writes `crossed/`, a folder with threads that changed hands, as release 0.1.0 allowed. Run it with that release."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph

from langmem_checkpointers import CompactSaver
from langmem_nodes import Memory, MemoryState, auto_save, context_assemble

ADA, BO, CY = ({"user_id": user, "tenant_id": tenant} for user, tenant in (("ada", "a"), ("bo", "a"), ("cy", "b")))
THREADS = {
    "back": [(ADA, "I like tea"), (BO, "I live in Lima"), (BO, "I like fado!"), (ADA, "I like jazz")],
    "left": [(ADA, "I like tea"), (ADA, "I like jazz"), (BO, "I live in Lima")],
    "rival": [(ADA, "I like tea"), (CY, "I live in Lima"), (CY, "I like fado!"), (ADA, "I like jazz")],
}
"""The model fails on a message that ends in "!", which is therefore in nobody's log."""


def agent(state):
    if (text := state["messages"][-1].text).endswith("!"):
        raise ConnectionError
    return {"messages": [AIMessage(f"You said: {text}")]}


def write(folder):
    with CompactSaver(folder) as saver, Memory(folder) as memory:
        builder = StateGraph(MemoryState).add_sequence([context_assemble(memory), agent, auto_save(memory)])
        graph = builder.add_edge(START, "context_assemble").compile(checkpointer=saver)
        for thread, turns in THREADS.items():
            for who, text in turns:
                with suppress(ConnectionError):
                    graph.invoke({"messages": text}, {"configurable": {"thread_id": thread}}, context=who)
    for derived in filter(Path.is_dir, list(folder.iterdir())):
        shutil.rmtree(derived)


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute())
