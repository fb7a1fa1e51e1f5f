"""Other writers, crashes, outages and damage."""

import asyncio
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from blockbuster import blockbuster_ctx
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph

from langmem_checkpointers._commits import Committer
from langmem_nodes import QdrantStore
from langmem_nodes.errors import DamagedDataError, UnavailableError
from tests.checkpointers.helpers import STATES, chat, config, each_channel_and_database, numbered, said, say, sql
from tests.store.helpers import eventually


@each_channel_and_database
def test_two_savers_take_turns_on_one_thread(database, open_saver, kind):
    graphs = [chat(open_saver(database), kind) for _ in range(2)]
    for number in range(6):
        assert len(say(graphs[number % 2], f"m{number}")) == 2 * (number + 1)
    graphs[0].checkpointer.delete_thread("t")
    say(graphs[0], *numbered(7, "new"))
    assert said(graphs[1]) == numbered(7, "new")


@pytest.mark.parametrize("trouble", [None, "bad value", "same task", "other writer"])
def test_calls_that_wait_share_a_commit_and_each_gets_its_own_outcome(database, open_saver, monkeypatch, trouble):
    saver, commits, commit = open_saver(database), [], Committer.commit
    say(chat(saver), "hi")
    latest = saver.get_tuple(config()).config
    if trouble == "other writer":
        open_saver(database).put_writes(latest, [("notes", "from afar")], "far")
    third = {"bad value": ("c", object()), "same task": ("a", "a" * 99)}.get(trouble, ("c", "c" * 99))
    monkeypatch.setattr(Committer, "commit", lambda *given: commits.append(1) or commit(*given))
    with ThreadPoolExecutor(3) as pool, saver._shared.cache.use("t", frozenset()) as cached:
        writes = [("a", "a" * 99), ("b", "b" * 99), third]
        calls = [pool.submit(saver.put_writes, latest, [("notes", value)], task) for task, value in writes]
        eventually(lambda: len(cached.waiting) == 3)
    assert [type(call.exception()) for call in calls[:2]] == [type(None)] * 2
    assert isinstance(calls[2].exception(), TypeError if trouble == "bad value" else type(None))
    stored = {task: value for task, _, value in open_saver(database).get_tuple(latest).pending_writes if task != "far"}
    assert stored == dict(writes[: 2 if trouble == "bad value" else 3])
    assert len(list(saver.list(config()))) == 3 and not cached.waiting
    assert trouble or len(commits) == 1


@pytest.mark.parametrize("trouble", [None, "other writer", "key taken"])
def test_threads_that_wait_for_sqlite_share_a_commit(tmp_path, open_saver, monkeypatch, trouble):
    saver, groups, store = open_saver(tmp_path), [], Committer._store
    latest = {name: say(chat(saver), "hi", thread=name) and saver.get_tuple(config(name)).config for name in "abc"}
    if trouble:
        (open_saver(tmp_path) if trouble == "other writer" else saver).put_writes(latest["b"], [("notes", "b")], "task")
    if trouble == "key taken":  # In the table, where only the database can notice it.
        sql(saver, "SELECT 1")
        saver.get_tuple(latest["b"])
    monkeypatch.setattr(Committer, "_store", lambda self, group: groups.append(len(group)) or store(self, group))
    with ThreadPoolExecutor(3) as pool, saver._shared.committer.lock:
        calls = [pool.submit(saver.put_writes, at, [("notes", name)], "task") for name, at in latest.items()]
        eventually(lambda: len(saver._shared.committer.waiting) == 3)
    assert [call.exception() for call in calls] == [None] * 3
    assert groups == [3]
    for name, at in latest.items():
        assert open_saver(tmp_path).get_tuple(at).pending_writes == [("task", "notes", name)]
        assert len(list(saver.list(config(name)))) == 3


def test_an_idle_thread_leaves_the_cache_and_is_read_again(tmp_path, open_saver):
    graph = chat(saver := open_saver(tmp_path))
    say(graph, "one")
    (idle,) = saver._shared.cache._threads.values()
    idle.used_at -= 3600
    graph.invoke({"messages": "other"}, config("other"))
    assert [name for name, _ in saver._shared.cache._threads] == ["other"]
    say(graph, "two")
    assert said(graph) == ["one", "two"]


def test_the_cache_notices_a_database_restored_from_a_backup(tmp_path, open_saver):
    def disconnect():
        saver._shared.database.close()

    saver = open_saver(tmp_path / "live")
    say(chat(saver), "first")
    disconnect()
    shutil.copytree(tmp_path / "live", tmp_path / "backup")
    say(chat(saver), "lost")
    disconnect()
    shutil.copytree(tmp_path / "backup", tmp_path / "live", dirs_exist_ok=True)
    say(chat(open_saver(tmp_path / "live")), "second")
    assert said(chat(saver)) == ["first", "second"]


def test_the_cache_stays_within_its_limit(tmp_path, open_saver):
    saver = open_saver(tmp_path, cache_bytes=50_000)
    graph, cache = chat(saver), saver._shared.cache
    for number in range(30):
        say(graph, "x" * 5000, thread=str(number) if number % 2 else "long")
        assert sum(len(form) for cached in cache._threads.values() for form in cached.forms.values()) <= cache.size
        assert cache.size <= 50_000
    assert len(said(graph, "long")) == 15


@each_channel_and_database
def test_retention_beside_writers_loses_nothing(database, open_saver, kind):
    shared, sweeper, done = open_saver(database), open_saver(database), threading.Event()

    def sweep():
        while not done.wait(0.02):
            sweeper.apply_retention(keep_last=1)

    with ThreadPoolExecutor(4) as pool:
        sweeping = pool.submit(sweep)
        try:
            savers = {"a": shared, "b": shared, "c": open_saver(database)}
            list(pool.map(lambda name: say(chat(savers[name], kind), *numbered(10), thread=name), savers))
        finally:
            done.set()
        sweeping.result()
    assert [said(chat(sweeper, kind), name) for name in "abc"] == [numbered(10)] * 3


def test_deleting_beside_writers_waits_for_them_and_loses_nothing(tmp_path, open_saver):
    saver, done = open_saver(tmp_path), threading.Event()
    # After the rewrite of a file of this size, the next writer to commit starts to fold the log in.
    saver.put(config("large"), empty_checkpoint() | {"channel_values": {"value": os.urandom(6_000_000)}}, {}, {})

    def write(name):
        graph, count = chat(open_saver(tmp_path)), 0
        while not done.wait(0.005):
            count += 1
            assert len(say(graph, "hi", thread=name)) == 2 * count

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, name) for name in "ab"]
        try:
            for _ in range(4):
                say(chat(saver), "hi")
                saver.delete_thread("t")
        finally:
            done.set()
    assert [writer.exception() for writer in writers] == [None, None]


def test_a_database_can_be_shared_with_the_store(database, open_saver):
    with QdrantStore(database, index=False) as store:
        graph = chat(open_saver(database))
        say(graph, "before")
        store.put(("notes",), "key", {"text": "kept"})
        assert len(say(graph, "after")) == 4
        graph.checkpointer.delete_thread("t")
        assert store.get(("notes",), "key").value == {"text": "kept"}


def test_racing_runs_on_one_thread_each_keep_their_own_history(database, open_saver):
    def race(name):
        graph = chat(open_saver(database))
        return [[message.id for message in say(graph, text)] for text in numbered(5, name)]

    with ThreadPoolExecutor(4) as pool:
        results = [ids for run in pool.map(race, "abcd") for ids in run]
    stored = [found.checkpoint["channel_values"].get("messages", []) for found in open_saver(database).list(config())]
    assert len(stored) == 60
    assert all(ids in [[message.id for message in messages] for messages in stored] for ids in results)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_share_a_saver_that_was_in_use(database, open_saver):
    saver = open_saver(database)
    graph = chat(saver)
    say(graph, "before")
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=say, args=(graph, *numbered(5)), kwargs={"thread": name}) for name in "tuv"]
    for worker in workers:
        worker.start()
    assert saver._shared.database.engine.pool.checkedout() == 0
    say(graph, *numbered(5), thread="parent")
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    assert [said(graph, name) for name in "tuv"] == [["before", *numbered(5)], numbered(5), numbered(5)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_killed_turn_resumes_from_its_last_step(database, open_saver):
    ran = []

    def step(name):
        def node(state):
            ran.append(name)
            if name == "second" and multiprocessing.parent_process():
                signal.raise_signal(signal.SIGKILL)
            return {"messages": [AIMessage(name)]}

        return name, node

    builder = StateGraph(MessagesState).add_sequence([step("first"), step("second")]).add_edge(START, "first")
    graph = builder.compile(checkpointer=open_saver(database))
    victim = multiprocessing.get_context("fork").Process(target=say, args=(graph, "hi"))
    victim.start()
    victim.join(60)
    assert victim.exitcode == -signal.SIGKILL
    assert [message.text for message in graph.invoke(None, config())["messages"]] == ["hi", "first", "second"]
    assert ran == ["second"]


async def test_async_calls_never_block_the_loop(database, open_saver):
    saver = open_saver(database)
    graph = chat(saver, "delta")
    with blockbuster_ctx(["langmem_checkpointers", "langmem_nodes"]):
        async with saver:
            for text in numbered(2):
                await graph.ainvoke({"messages": [HumanMessage(text)]}, config())
            assert len([found async for found in saver.alist(None)]) == 6
            await saver.aapply_retention(keep_last=1)
            await saver.acopy_thread("t", "u")
            await saver.adelete_thread("t")
            assert [info.thread_id for info in await saver.alist_threads()] == ["u"]


async def test_a_cancelled_call_and_a_sync_call_in_the_loop_do_not_hang(database, open_saver):
    graph = chat(open_saver(database))
    for delay in range(8):
        run = asyncio.create_task(graph.ainvoke({"messages": "cut"}, config("cut")))
        await asyncio.sleep(delay / 1000)
        run.cancel()
        await asyncio.wait([run])
    await graph.ainvoke({"messages": "async"}, config("cut"))
    say(graph, "sync", thread="cut")
    assert said(graph, "cut")[-2:] == ["async", "sync"]


@pytest.mark.parametrize("name", ["postgres", "mysql"])
def test_an_outage_is_an_error_and_then_passes(name, request, open_saver):
    graph = chat(open_saver(request.getfixturevalue(f"{name}_url")))
    say(graph, "before")
    with request.getfixturevalue(f"{name}_server").stopped(), pytest.raises(UnavailableError, match="not available"):
        say(graph, "during")
    say(graph, "after")
    assert said(graph) == ["before", "after"]


DAMAGE = {
    "threads": "id",
    "checkpoints": "checkpoint_id",
    "checkpoint_writes": "task",
    "checkpoint_items": "id",
    "transcripts": "transcript",
}


@pytest.mark.parametrize("kind", STATES)
@pytest.mark.parametrize("table", DAMAGE)
def test_any_lost_or_changed_row_is_an_error_never_a_shorter_history(tmp_path, open_saver, kind, table):
    def read(saver):
        graph = chat(saver, kind)
        assert said(graph, "ada") == numbered(2)
        assert len(list(graph.get_state_history(config("ada")))) == 6

    with open_saver(tmp_path / "whole") as saver:
        say(chat(saver, kind), *numbered(2), thread="ada")
        keys = sql(saver, f"SELECT {DAMAGE[table]} FROM langmem_{table}")
    harms = ["DELETE FROM {}", *["UPDATE {} SET body = substr(body, 1, length(body) - 1)"] * (table != "threads")]
    missed = 0
    for (key,) in keys:
        for harm in harms:
            shutil.copytree(tmp_path / "whole", tmp_path / "harmed", dirs_exist_ok=True)
            with open_saver(tmp_path / "harmed", scrub=False) as saver:
                sql(saver, f"{harm.format(f'langmem_{table}')} WHERE {DAMAGE[table]} = ?", key)
                try:
                    read(saver)
                    missed += 1
                except DamagedDataError as error:
                    assert "Thread 'ada'" in str(error)
                saver.delete_thread("ada")
                assert sql(saver, "SELECT 1 FROM langmem_checkpoint_items") == []
                assert said(chat(saver, kind), "ada") == []
    if keys:
        assert len(say(chat(saver, kind), "anew", thread="ada")) == 2
    # Only the earlier tops of a transcript's list are rows that nothing reads.
    assert missed <= (6 if (kind, table) == ("transcript", "checkpoint_items") else 0)


def test_a_damaged_thread_does_not_hold_up_retention(tmp_path, open_saver):
    saver = open_saver(tmp_path)
    for thread in ("bad", "good"):
        say(chat(saver), "hi", thread=thread)
    sql(saver, "UPDATE langmem_checkpoints SET body = 'text' WHERE thread = 1")
    with pytest.raises(DamagedDataError, match="Thread 'bad'"):
        saver.apply_retention(keep_last=1)
    assert {info.thread_id: info.checkpoints for info in saver.list_threads()} == {"bad": 3, "good": 1}


def test_a_file_that_is_not_a_database_is_an_error(tmp_path, open_saver):
    (tmp_path / "checkpoints.sqlite").write_bytes(b"not a database" * 500)
    with pytest.raises(DamagedDataError, match="Thread 't'"):
        said(chat(open_saver(tmp_path)))


def test_importing_loads_no_database_library():
    code = "import sys, langmem_checkpointers; print(sorted({'sqlalchemy', 'numpy', 'psycopg'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
