"""A mistake in one thread becomes advice in the next. Needs no key: `python examples/lessons.py`."""

import tempfile

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from langmem_nodes import Memory, MemoryContext, MemoryState, advisory_inject, context_assemble, learn_lesson


@tool
def book_table(day: str) -> str:
    """Book a restaurant table."""
    return "Error: the day is not an ISO date." if "/" in day else f"Booked for {day}."


def pretend_model(prompt):
    """Stands in for a chat model: it copies the user's date, unless an error or a lesson says otherwise."""
    last = prompt[-1]
    if last.text.startswith("Booked"):
        return AIMessage(last.text)
    day = next(message for message in prompt if message.type == "human").text.split()[-1]
    if last.type == "tool" or "YYYY-MM-DD" in prompt[0].text:
        day = "-".join(reversed(day.split("/")))
    print(f"  calls book_table(day={day!r})")
    return AIMessage("", tool_calls=[{"name": "book_table", "args": {"day": day}, "id": f"call-{len(prompt)}"}])


with tempfile.TemporaryDirectory() as folder, Memory(folder) as memory:

    def agent(state: MemoryState):
        return {"messages": [pretend_model(memory.prompt(state, system="You book tables."))]}

    builder = StateGraph(MemoryState, context_schema=MemoryContext)
    builder.add_sequence([advisory_inject(memory), context_assemble(memory), agent])
    builder.add_node("tools", ToolNode([book_table]))
    builder.add_node(learn_lesson(memory))
    builder.add_edge(START, "advisory_inject")
    builder.add_conditional_edges("agent", tools_condition, {"tools": "tools", END: "learn_lesson"})
    builder.add_edge("tools", "agent")
    graph = builder.compile(store=memory.store)

    for thread, request in [("1", "Book a table for 14/03/2031"), ("2", "Reserve us dinner on 02/05/2031")]:
        print(f"Thread {thread}: {request}")
        state = graph.invoke({"messages": request}, {"configurable": {"thread_id": thread}}, context={"user_id": "ada"})
        for receipt in state["memory_learned"]["default"]["receipts"]:
            print(f"  {receipt['action']} a lesson: {receipt['text']}")

    print(f"\nThe advice that thread 2 was given:\n{memory.user('ada').context(request).text}")
