from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, StateGraph

from langmem_nodes import MemoryContext, MemoryState, learn_lesson

NAMES = "In a large repository, search file names before reading files"
CODE_QUESTION = "Where is the login handler in this big repo?"


def learn(scope, lesson=NAMES, **fields):
    episode = {
        "situation": "Looking for a function in a large repository",
        "action": "Read forty files, then searched by name",
        "outcome": "The search found it at once",
    }
    return scope.learn(**episode | {"lesson": lesson} | fields)


def call(tool, result, *, error=False, **arguments):
    """A tool call and its result."""
    id = uuid4().hex
    return [
        AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": id}]),
        ToolMessage(result, tool_call_id=id, status="error" if error else "success"),
    ]


def turn(request, *calls, reply="Done."):
    return [HumanMessage(request, id=uuid4().hex), *(message for pair in calls for message in pair), AIMessage(reply)]


def fixed_date(request="Book a flight to Lima on 14/03/2031"):
    return turn(
        request,
        call("book_flight", "Error: invalid date", error=True, to="Lima", date="14/03/2031"),
        call("book_flight", "Booked.", to="Lima", date="2031-03-14"),
    )


def learner(memory, state=MemoryState, **options):
    builder = StateGraph(state, context_schema=MemoryContext)
    builder.add_node(learn_lesson(memory, **options))
    builder.add_edge(START, "learn_lesson")
    return builder.compile()


def review(memory, messages, thread="1"):
    """The receipts of a graph that holds only `learn_lesson`."""
    config = {"configurable": {"thread_id": thread}}
    state = learner(memory).invoke({"messages": messages}, config, context={"user_id": "ada"})
    return state["memory_learned"]["default"]["receipts"]
