"""On SQLite, a thread's newest rows wait in its own row. Nothing that a caller sees may depend on where they are."""

import random
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from langmem_checkpointers import _tables
from langmem_nodes.errors import DamagedDataError
from tests.checkpointers.helpers import chat, config, numbered, said, say


def test_a_call_is_one_statement(tmp_path, open_saver):
    saver, log = open_saver(tmp_path), []
    at = saver.put(config(), empty_checkpoint(), {}, {})
    saver._shared.database.close()
    sa.event.listen(saver._shared.database.engine, "connect", lambda raw, _: raw.set_trace_callback(log.append))
    saver.put_writes(at, [("notes", "x" * 99)], "task")
    saver.put(at, empty_checkpoint() | {"channel_values": {"notes": "y" * 99}}, {}, {})
    saver.get_tuple(config())
    assert [statement.split()[0] for statement in log] == ["UPDATE", "UPDATE", "SELECT"]
    assert open_saver(tmp_path).get(config())["channel_values"] == {"notes": "y" * 99}


def test_an_engine_that_begins_its_own_transactions_commits_them(tmp_path, open_saver):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/checkpoints.sqlite")
    say(chat(open_saver(engine)), "one", "two")
    engine.dispose()
    assert said(chat(open_saver(tmp_path))) == ["one", "two"]


def outline(found):
    return found and (
        found.config,
        found.parent_config,
        found.checkpoint["channel_values"],
        sorted(found.pending_writes),
    )


@pytest.mark.parametrize("room", [400, 16_000])
def test_any_calls_in_any_order_read_back_as_from_memory(tmp_path, open_saver, monkeypatch, room):
    monkeypatch.setattr(_tables, "RECENT_BYTES", room)
    chance, reference, savers = random.Random(room), InMemorySaver(), [open_saver(tmp_path) for _ in range(2)]
    for step in range(250):
        thread, namespace, number = chance.choice("tu"), chance.choice(["", "inner"]), chance.randrange(12)
        at = config(thread, checkpoint_ns=namespace, checkpoint_id=f"{number:02}{thread}{namespace}")
        value, writer = chance.randbytes(20).hex(), savers[step // 25 % 2]
        if chance.random() < 0.4:
            checkpoint = empty_checkpoint() | {"id": at["configurable"]["checkpoint_id"]}
            checkpoint |= {"channel_values": {"notes": value}, "channel_versions": {"notes": step}}
            for saver in (reference, writer):
                saver.put(config(thread, checkpoint_ns=namespace), checkpoint, {}, {"notes": step})
        else:
            writes, task = [(chance.choice(["notes", "__error__"]), value)], chance.choice("ab")
            for saver in (reference, writer):
                saver.put_writes(at, writes, task)
        reader = chance.choice(savers)
        for asked in (at, config(thread, checkpoint_ns=namespace)):
            assert outline(reader.get_tuple(asked)) == outline(reference.get_tuple(asked))
        if step % 10 == 0:
            asked = chance.choice([None, config(thread), config(thread, checkpoint_ns=namespace), at])
            before = chance.choice([None, config(checkpoint_id="07")])
            expected = sorted(reference.list(asked, before=before), key=lambda found: found.checkpoint["id"])[::-1]
            assert list(map(outline, reader.list(asked, before=before, limit=5))) == list(map(outline, expected[:5]))


def test_a_run_is_found_and_deleted(tmp_path, open_saver):
    graph = chat(saver := open_saver(tmp_path))
    for text in numbered(3):
        say(graph, text, run_id=f"run {text}")
    saver.delete_for_runs(["run m2"])
    assert said(graph) == numbered(2)


@pytest.mark.parametrize("harm", ["NULL", "substr(recent, 1, length(recent) - 1)", "'text'"])
def test_lost_or_changed_recent_rows_are_an_error(tmp_path, open_saver, harm):
    say(chat(open_saver(tmp_path)), "one", "two")
    with closing(sqlite3.connect(tmp_path / "checkpoints.sqlite")) as connection, connection:
        connection.execute(f"UPDATE langmem_threads SET recent = {harm}")
    saver = open_saver(tmp_path)
    for use in (said, lambda graph: say(graph, "three"), lambda graph: list(graph.get_state_history(config()))):
        with pytest.raises(DamagedDataError, match="Thread 't'"):
            use(chat(saver))
    saver.delete_thread("t")
    assert said(chat(saver)) == []
