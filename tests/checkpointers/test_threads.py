"""Ids, listing, recent messages and moving threads."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from uuid import UUID

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from tests.checkpointers.helpers import (
    STATES,
    chat,
    config,
    copies,
    each_channel_and_database,
    echo,
    numbered,
    said,
    say,
)

IDS = ["a", "A", "a ", "á", "%", "_", "?", "%s", "'; --", "a\x00b", "😀", "😁", "x" * 5000, "x" * 5001, 7, UUID(int=1)]


def test_any_thread_id_is_its_own_thread(database, open_saver):
    saver = open_saver(database)
    graph = chat(saver)
    for number, thread in enumerate(IDS):
        say(graph, f"{number}\x00", thread=thread)
    saver.delete_thread("a")
    cold = chat(open_saver(database))
    assert [said(cold, thread) for thread in IDS] == [[], *([f"{number}\x00"] for number in range(1, len(IDS)))]
    assert [info.thread_id for info in saver.list_threads()] == [str(thread) for thread in IDS[:0:-1]]


def test_ids_need_not_be_uuids(database, open_saver):
    saver = open_saver(database)
    namespace = "deep:é|" * 200
    for checkpoint_id in ["b", "B", "a"]:
        address = saver.put(
            config("\ud800", checkpoint_ns=namespace), empty_checkpoint() | {"id": checkpoint_id}, {}, {}
        )
    for task, path in [("Task", "2"), ("task", "1")]:
        saver.put_writes(address, [("channel", task)], task, path)
    listed = list(open_saver(database).list(None))
    assert [found.checkpoint["id"] for found in listed] == ["b", "a", "B"]
    assert listed[1].config == address
    assert listed[1].pending_writes == [("task", "channel", "task"), ("Task", "channel", "Task")]
    assert saver.get(config("\ud800", checkpoint_ns=namespace))["id"] == "b"


def test_threads_are_listed_with_size_and_activity(database, open_saver):
    saver = open_saver(database)
    start = datetime.now(UTC)
    say(chat(saver), "a", thread="short")
    say(chat(saver), *numbered(3), thread="long")
    long, short = saver.list_threads()
    assert (long.thread_id, long.checkpoints, short.checkpoints) == ("long", 9, 3)
    assert long.size_bytes > short.size_bytes > 0
    assert start < short.last_activity < long.last_activity <= datetime.now(UTC)
    assert saver.list_threads(limit=1) == [long]


def test_listing_filters_across_pages_and_allows_writes_meanwhile(database, open_saver):
    saver = open_saver(database)
    graph = chat(saver)
    say(graph, *numbered(8))
    steps = []
    for found in saver.list(config(), filter={"source": "input"}, limit=7):
        steps.append(found.metadata["step"])
        say(graph, "more")
    assert steps == [20, 17, 14, 11, 8, 5, 2]


@pytest.mark.parametrize("kind", STATES)
async def test_recent_messages(tmp_path, open_saver, kind):
    saver = open_saver(tmp_path)
    say(chat(saver, kind), *numbered(5))
    assert [message.text for message in await saver.arecent_messages("t", limit=3)] == ["re: m3", "m4", "re: m4"]
    assert len(saver.recent_messages("t", limit=None)) == len(saver.recent_messages("t")) == 10
    assert saver.recent_messages("t", limit=0) == saver.recent_messages("nobody") == []


def test_a_copy_names_itself_in_its_metadata(tmp_path, open_saver):
    saver = open_saver(tmp_path)
    saver.put(config(checkpoint_ns=""), empty_checkpoint(), {"thread_id": "t"}, {})
    saver.copy_thread("t", "copy")
    assert saver.get_tuple(config("copy")).metadata == {"thread_id": "copy"}


@each_channel_and_database
def test_imported_threads_are_the_same_and_go_on(database, open_saver, kind):
    source = InMemorySaver()
    old = chat(source, kind)
    text = "said once, long ago, before the move"
    say(old, text, *numbered(5))
    say(old, "fork", checkpoint_id=list(source.list(config()))[6].checkpoint["id"])
    say(old, "other", thread="u")
    saver = open_saver(database)
    for _ in range(2):
        assert saver.import_threads(source) == ["t", "u"]
    assert list(saver.list(config())) == list(source.list(config()))
    assert copies(saver, text) == 1
    new = chat(saver, kind)
    assert [state.values for state in new.get_state_history(config())] == [
        state.values for state in old.get_state_history(config())
    ]
    say(new, "after")
    assert said(new) == [*said(old), "after"]


def test_an_interrupted_subgraph_resumes_after_the_move(tmp_path, open_saver):
    def ask(state):
        return {"messages": [HumanMessage(interrupt("sure?"))]}

    inner = StateGraph(MessagesState).add_sequence([echo, ask]).add_edge(START, "echo").compile()
    builder = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")
    saver = open_saver(tmp_path)
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        source = SqliteSaver(connection)
        say(builder.compile(checkpointer=source), "hi")
        say(builder.compile(checkpointer=source), "left behind", thread="u")
        assert saver.import_threads(source, ["t", "absent"]) == ["t"]
    messages = builder.compile(checkpointer=saver).invoke(Command(resume="yes"), config())["messages"]
    assert [message.text for message in messages] == ["hi", "re: hi", "yes"]


def test_a_pruned_delta_thread_moves_whole(tmp_path, open_saver):
    source, target = open_saver(tmp_path / "a"), open_saver(tmp_path / "b")
    say(chat(source, "delta"), *numbered(5))
    source.prune(["t"])
    target.import_threads(source)
    assert said(chat(target, "delta")) == numbered(5)


@pytest.mark.parametrize("only_async", [False, True])
async def test_importing_from_an_async_saver(tmp_path, open_saver, only_async):
    class OnlyAsync(AsyncSqliteSaver):
        get_tuple, list = BaseCheckpointSaver.get_tuple, BaseCheckpointSaver.list

    saver = open_saver(tmp_path)
    async with (OnlyAsync if only_async else AsyncSqliteSaver).from_conn_string(":memory:") as source:
        await chat(source).ainvoke({"messages": "hi"}, config())
        assert await saver.aimport_threads(source) == ["t"]
    assert said(chat(saver)) == ["hi"]
