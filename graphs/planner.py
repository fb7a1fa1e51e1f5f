"""A planner that books meetings with tools, and learns from the calls that go wrong."""

import re
from datetime import date
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from graphs.model import NO_MODEL, configured_model
from langmem_nodes import (
    Memory,
    MemoryContext,
    MemoryState,
    advisory_inject,
    auto_save,
    context_assemble,
    extract_candidates,
    learn_lesson,
)

SYSTEM = "You plan meetings. Work out the steps, carry them out with the tools, and say briefly what you did."


@tool
def free_rooms(day: str) -> str:
    """The meeting rooms that are free on a day."""
    return "Aurora, Birch" if date.fromisoformat(day).day % 2 else "Birch"


@tool
def book_room(room: str, day: str) -> str:
    """Book a meeting room for a day."""
    if room not in free_rooms.invoke(day).split(", "):
        raise ValueError("That room is not free.")
    return f"{room} is booked for {day}."


TOOLS = [free_rooms, book_room]


class StandIn(BaseChatModel):
    """With no model set, this follows one plan. It writes the day as the user did, unless advised otherwise."""

    @property
    def _llm_type(self) -> str:
        return "none"

    def bind_tools(self, tools: Any, **kwargs: Any) -> "StandIn":
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._next(messages))])

    def _next(self, messages: list[BaseMessage]) -> AIMessage:
        request = next((message.text for message in reversed(messages) if message.type == "human"), "")
        if not (day := re.search(r"(\d\d)/(\d\d)/(\d{4})", request)):
            return _say('Try "Book a meeting room for 14/03/2031", then another day in a new thread.')
        last, iso = messages[-1], day.expand(r"\3-\2-\1")
        if last.type != "tool":
            advised = any("YYYY-MM-DD" in message.text for message in messages if message.type == "system")
            return _call("free_rooms", day=iso if advised else day[0])
        if last.status == "error":
            tried = messages[-2].tool_calls[0]["args"]["day"]
            return _say(f"{day[0]} is not a date.") if tried == iso else _call("free_rooms", day=iso)
        if last.name == "free_rooms":
            return _call("book_room", room=last.text.split(", ")[0], day=iso)
        return _say(last.text)


def _call(name: str, **arguments: str) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid4().hex}])


def _say(text: str) -> AIMessage:
    # `lc_source` marks a message as written by the program, so that it is not remembered as the assistant's.
    return AIMessage(f"{text} {NO_MODEL}", additional_kwargs={"lc_source": "no_model"})


def build(memory: Memory, model: BaseChatModel | None) -> StateGraph:
    with_tools = (model or StandIn()).bind_tools(TOOLS)

    def planner(state: MemoryState):
        return {"messages": [with_tools.invoke(memory.prompt(state, system=SYSTEM))]}

    builder = StateGraph(MemoryState, context_schema=MemoryContext)
    builder.add_sequence([advisory_inject(memory), context_assemble(memory), planner])
    # The error goes back to the planner, which can then correct the call.
    builder.add_node("tools", ToolNode(TOOLS, handle_tool_errors=ValueError))
    builder.add_sequence([extract_candidates(memory), auto_save(memory), learn_lesson(memory)])
    builder.add_edge(START, "advisory_inject")
    builder.add_conditional_edges("planner", tools_condition, {"tools": "tools", END: "extract_candidates"})
    builder.add_edge("tools", "planner")
    return builder


# The server supplies the store and the checkpointer, and refuses a graph that brings its own.
_model = configured_model()
graph = build(Memory(model=_model), _model).compile()
