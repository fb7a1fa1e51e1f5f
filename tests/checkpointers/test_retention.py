import random
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest
import sqlalchemy as sa
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.channels import EphemeralValue
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Overwrite, interrupt

from langmem_checkpointers import RetentionReport
from langmem_nodes.errors import InputError, RunError, UnavailableError
from tests.checkpointers.helpers import (
    chat,
    config,
    copies,
    each_channel_and_database,
    echo,
    file_size,
    folder_bytes,
    numbered,
    said,
    say,
    sql,
)

TABLES = ["checkpoints", "checkpoint_writes", "checkpoint_items", "transcripts"]
SECRET = "The spare key is under the third flowerpot from the left"


def stored_bytes(saver):
    return sum(length for table in TABLES for (length,) in sql(saver, f"SELECT LENGTH(body) FROM langmem_{table}"))


@each_channel_and_database
def test_pruning_keeps_the_whole_state(database, open_saver, kind):
    saver = open_saver(database)
    graph = chat(saver, kind)
    for count in range(1, 10):
        say(graph, f"m{count - 1}")
        if count % 3:
            open_saver(database).prune(["t"])
            assert len(list(saver.list(config()))) == 1
        assert said(graph) == numbered(count)
        assert saver.list_threads()[0].size_bytes == stored_bytes(saver)
    assert said(chat(open_saver(database), kind)) == numbered(9)


def test_a_pruned_delta_channel_keeps_only_what_follows_its_snapshot(tmp_path, open_saver):
    saver = open_saver(tmp_path)
    say(chat(saver, "delta"), *numbered(20))
    before = saver.get_delta_channel_history(config=config(), channels=["messages"])
    saver.prune(["t"])
    assert saver.list_threads()[0].checkpoints < 12
    # The LangGraph server walks the parents itself.
    assert BaseCheckpointSaver.get_delta_channel_history(saver, config=config(), channels=["messages"]) == before


def test_an_empty_channel_keeps_no_ancestors(tmp_path, open_saver):
    class State(MessagesState):
        once: Annotated[str, EphemeralValue]

    saver = open_saver(tmp_path)
    graph = StateGraph(State).add_node(echo).add_edge(START, "echo").compile(checkpointer=saver)
    graph.invoke({"messages": "hi", "once": "x"}, config())
    say(graph, "a", "b")
    saver.prune(["t"])
    assert saver.list_threads()[0].checkpoints == 1


@pytest.mark.parametrize("kind", ["plain", "transcript"])
def test_pruning_frees_a_removed_message(database, open_saver, kind):
    saver = open_saver(database)
    graph = chat(saver, kind)
    secret = say(graph, SECRET, "stays")[0]
    graph.update_state(config(), {"messages": [RemoveMessage(secret.id)]})
    before = stored_bytes(saver)

    planned = saver.apply_retention(keep_last=1, dry_run=True)
    assert (copies(saver, SECRET), stored_bytes(saver)) == (1, before)

    assert saver.apply_retention(keep_last=1) == planned == RetentionReport((), 6, before - stored_bytes(saver))
    assert copies(saver, SECRET) == 0
    graph.invoke({"messages": [secret]}, config())
    assert said(chat(open_saver(database), kind)) == ["stays", SECRET]


def test_age_removes_old_checkpoints_but_never_the_newest(tmp_path, open_saver):
    saver = open_saver(tmp_path)
    graph = chat(saver)
    say(graph, "old")
    between = datetime.now(UTC)
    say(graph, "new")
    day = timedelta(days=1)
    assert saver.apply_retention(max_age=day) == RetentionReport()
    assert saver.apply_retention(max_age=day, now=between + day).removed_checkpoints == 3
    assert saver.apply_retention(max_age=day, now=between + 9 * day, thread_ids=["other"]) == RetentionReport()
    assert saver.apply_retention(max_age=day, now=between + 9 * day).removed_checkpoints == 2
    assert said(graph) == ["old", "new"]


def test_idle_threads_expire(database, open_saver):
    saver = open_saver(database)
    graph = chat(saver)
    say(graph, "a", thread="idle")
    say(graph, "a", thread="busy")
    limits = {"max_idle": timedelta(days=30), "now": datetime.now(UTC) + timedelta(days=30)}
    say(graph, "b", thread="busy")
    assert saver.apply_retention(**limits, dry_run=True).expired_threads == ("idle",)
    assert said(graph, "idle") == ["a"]
    assert saver.apply_retention(**limits).expired_threads == ("idle",)
    assert (said(graph, "idle"), said(graph, "busy")) == ([], ["a", "b"])


def test_retention_drops_finished_subgraph_calls_and_keeps_a_waiting_one(tmp_path, open_saver):
    def ask(state):
        return {"messages": [HumanMessage(interrupt("sure?"))]}

    inner = StateGraph(MessagesState).add_sequence([echo, ask]).add_edge(START, "echo").compile()
    saver = open_saver(tmp_path)
    graph = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner").compile(checkpointer=saver)
    say(graph, "a")
    graph.invoke(Command(resume="b"), config())
    say(graph, "c")
    saver.apply_retention(keep_last=1)
    assert saver.list_threads()[0].checkpoints == 2
    messages = graph.invoke(Command(resume="d"), config())["messages"]
    assert [message.text for message in messages] == ["a", "re: a", "b", "c", "re: c", "d"]


@each_channel_and_database
def test_deleting_the_last_run_rolls_it_back(database, open_saver, kind):
    saver = open_saver(database)
    graph = chat(saver, kind)
    for run, text in enumerate(["first", "second", SECRET]):
        say(graph, text, run_id=f"run{run}")
    saver.delete_for_runs(["run0", "run2"])
    assert said(graph) == ["first", "second"]
    assert copies(saver, SECRET) == 0
    assert saver.list_threads()[0].size_bytes == stored_bytes(saver)
    say(graph, "third")
    assert said(chat(open_saver(database), kind)) == ["first", "second", "third"]


def test_a_delta_run_whose_past_is_deleted_fails_instead_of_forgetting(tmp_path, open_saver):
    def deleting(state):
        open_saver(tmp_path).delete_thread("t")
        return echo(state)

    with pytest.raises(RunError, match="thread 't' continues from was removed"):
        say(chat(open_saver(tmp_path), "delta", deleting), "hi")


@each_channel_and_database
def test_deleting_leaves_no_row_and_spares_a_copy(database, open_saver, kind):
    saver = open_saver(database)
    graph = chat(saver, kind)
    say(graph, SECRET, "more")
    saver.copy_thread("t", "copy")
    saver.delete_thread("t")
    assert said(graph, "copy") == [SECRET, "more"]
    saver.delete_thread("copy")
    for table in [*TABLES, "threads", "thread_marks"]:
        assert sql(saver, f"SELECT 1 FROM langmem_{table}") == []


@pytest.mark.parametrize("own_engine", [False, True])
def test_deleting_leaves_no_trace_in_the_files(tmp_path, open_saver, own_engine):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/checkpoints.sqlite")
    sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=OFF"))
    saver = open_saver(engine if own_engine else tmp_path)
    chance = random.Random(0)
    traces = {name: [name.encode()] for name in numbered(90, "thread-named-")[10:]}
    # Threads that grow side by side make SQLite move their rows between pages, and leave copies behind.
    for _ in range(2500):
        # Random bytes do not compress, so they can be searched for.
        name, value = chance.choice(list(traces)), chance.randbytes(chance.choice([30, 60, 200, 400, 900]))
        saver.put(config(name), empty_checkpoint() | {"channel_values": {"value": value}}, {}, {})
        traces[name].append(value[-16:])
    for name in chance.sample(list(traces), 10 if own_engine else 30):
        assert traces[name][-1] in folder_bytes(tmp_path)
        saver.delete_thread(name)
        after = folder_bytes(tmp_path)
        assert [trace for trace in traces[name] if trace in after] == []
    engine.dispose()


def rewrites(saver, monkeypatch):
    """A list that grows each time that the saver rewrites its file."""
    database, done = saver._shared.database, []
    scrub = database.scrub
    monkeypatch.setattr(database, "scrub", lambda: done.append(1) or scrub())
    return done


def test_the_file_is_rewritten_once_for_many_threads_and_not_for_none(tmp_path, open_saver, monkeypatch):
    saver = open_saver(tmp_path)
    for thread in "abc":
        say(chat(saver), "hi", thread=thread)
    done = rewrites(saver, monkeypatch)
    saver.prune(["a", "b"], strategy="delete")
    saver.delete_thread("a")
    saver.delete_thread("never there")
    saver.apply_retention(max_idle=timedelta(days=1))
    assert len(done) == 1


def test_without_scrub_the_rewrite_waits_for_retention(tmp_path, open_saver, monkeypatch):
    saver = open_saver(tmp_path, scrub=False)
    say(chat(saver), "hi", thread="a-telling-name")
    done = rewrites(saver, monkeypatch)
    saver.delete_thread("a-telling-name")
    assert (done, said(chat(saver), "a-telling-name")) == ([], [])
    assert b"a-telling-name" in folder_bytes(tmp_path)
    open_saver(tmp_path).apply_retention(keep_last=50)
    assert b"a-telling-name" not in folder_bytes(tmp_path)


def test_a_deletion_that_was_cut_short_is_finished_by_the_next(tmp_path, open_saver, monkeypatch):
    saver = open_saver(tmp_path)
    say(chat(saver), "hi", thread="a-telling-name")
    monkeypatch.setattr(saver._shared.database, "scrub", lambda: False)
    with pytest.raises(UnavailableError, match="Call again"):
        saver.delete_thread("a-telling-name")
    open_saver(tmp_path).delete_thread("a-telling-name")
    assert b"a-telling-name" not in folder_bytes(tmp_path)


def test_the_file_shrinks_once_most_of_it_is_free(tmp_path, open_saver):
    saver = open_saver(tmp_path)
    say(chat(saver), random.Random(0).randbytes(500_000).hex())
    chat(saver).update_state(config(), {"messages": Overwrite([])})
    saver.prune(["t"])
    assert file_size(tmp_path) < 100_000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda saver: saver.apply_retention(), "No limit"),
        (lambda saver: saver.apply_retention(keep_last=0), "keep_last is 0"),
        (lambda saver: saver.apply_retention(max_age=30), "max_age is 30"),
        (lambda saver: saver.apply_retention(max_idle=timedelta(-1)), "max_idle is"),
        (lambda saver: saver.apply_retention(keep_last=1, now="today"), "now is 'today'"),
        (lambda saver: saver.prune("t", strategy="delete"), r"Pass \['t'\]"),
        (lambda saver: saver.prune(["t"], strategy="all"), "'all' is not a pruning strategy"),
        (lambda saver: saver.delete_for_runs("run"), "run_ids must be a list"),
        (lambda saver: saver.copy_thread("t", "t"), "'t' already exists"),
        (lambda saver: saver.list_threads(limit="1"), "limit is '1'"),
        (lambda saver: saver.get_tuple({}), "names no thread"),
        (lambda saver: saver.import_threads("old.db"), "Cannot import from a str"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(tmp_path, open_saver, call, message):
    saver = open_saver(tmp_path)
    say(chat(saver), "hi")
    with pytest.raises(InputError, match=message):
        call(saver)
    assert len(list(saver.list(config()))) == 3
