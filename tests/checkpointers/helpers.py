"""Small graphs, and ways to look children the saver."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages

from langmem_checkpointers._codec import decode_body


def add_batches(messages, batches):
    for batch in batches:
        messages = add_messages(messages, batch)
    return messages


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(add_batches, snapshot_frequency=7)]


class TranscriptState(TypedDict):
    messages: Annotated[list, TranscriptChannel(list)]


STATES = {"plain": MessagesState, "delta": DeltaState, "transcript": TranscriptState}

# A plain channel sends a server no statement that a DeltaChannel does not.
each_channel_and_database = pytest.mark.parametrize(
    ("database", "kind"),
    [
        ("folder", "plain"),
        *((name, kind) for name in ("folder", "postgres", "mysql") for kind in ("delta", "transcript")),
    ],
    indirect=["database"],
)


def echo(state):
    return {"messages": [AIMessage(f"re: {state['messages'][-1].text[:10]}")]}


def chat(saver, kind="plain", node=echo):
    return StateGraph(STATES[kind]).add_node("agent", node).add_edge(START, "agent").compile(checkpointer=saver)


def config(thread="t", **more):
    return {"configurable": {"thread_id": thread, **more}}


def say(graph, *texts, thread="t", **more):
    for text in texts:
        state = graph.invoke({"messages": [HumanMessage(text)]}, config(thread, **more), durability="sync")
    return state["messages"]


def said(graph, thread="t"):
    """What the user said in a thread, as the graph reads it back."""
    messages = graph.get_state(config(thread)).values.get("messages", [])
    return [message.text for message in messages if message.type == "human"]


def numbered(count, prefix="m"):
    return [f"{prefix}{number}" for number in range(count)]


def sql(saver, statement, *parameters):
    """Run a statement, once every recent row is in its table."""
    with saver._storage.connect("statements") as connection:
        names = connection.rows("SELECT name FROM langmem_threads WHERE LENGTH(recent) > 0")
    for (name,) in names:
        saver._storage.change(name.decode(), lambda thread: None)
    with saver._storage.connect("write") as connection:
        if statement.startswith("SELECT"):
            return list(connection.rows(statement, *parameters))
        return connection.run(statement, *parameters)


def copies(saver, text):
    """How often a text is in the stored values, once they are decompressed."""
    rows = sql(saver, "SELECT id, body FROM langmem_checkpoint_items")
    return sum(decode_body(body, (item % 2**32).to_bytes(4)).count(text.encode()) for item, body in rows)


def folder_bytes(folder):
    return b"".join(path.read_bytes() for path in Path(folder).iterdir())


def file_size(folder):
    path = Path(folder, "checkpoints.sqlite")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path.stat().st_size
