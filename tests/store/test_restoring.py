"""A database that is put back from a backup, under an index or a process that has seen later changes."""

import random
import shutil
from contextlib import closing

import pytest
import sqlalchemy as sa
from langgraph.store.base import PutOp

from langmem_nodes import Memory
from langmem_nodes._store import edge, schema
from langmem_nodes._store.extras import Pool
from langmem_nodes.errors import SetupError
from tests.sql.helpers import write
from tests.store.helpers import index, keys, scored

NS = ("users", "ada")


@pytest.fixture(autouse=True)
def every_index_is_kept(monkeypatch):
    monkeypatch.setattr(edge, "SMALL", 0)


def back_up(store):
    """Dump every table. The function that this gives puts the rows back, while stores may be open."""
    database, tables = store._database, sa.MetaData()
    with write(database) as connection:
        tables.reflect(connection)
        dump = {table: connection.execute(table.select()).mappings().all() for table in tables.tables.values()}

    def restore():
        with write(database) as connection:
            for table, rows in dump.items():
                connection.execute(table.delete())
                if rows:
                    connection.execute(table.insert(), list(map(dict, rows)))

    return restore


def put(store, words):
    store.batch([PutOp(NS, word, {"text": word}) for word in words])


def numbered(word, count):
    return [f"{word}{n}" for n in range(count)]


def assert_indexed(store, words):
    """The index alone finds each by its word, and holds nothing else."""
    assert sorted(keys(store._rank(" ".join(words), None, [Pool([NS], 999)])[0])) == sorted(words)
    assert (store._process.follower.index.count(), store.outage()) == (len(words), None)


def change_everything(store, words):
    store.batch([PutOp(NS, word, None if n % 2 else {"text": "changed"}) for n, word in enumerate(words)])
    put(store, numbered("undone", 4))
    store.prepare()


@pytest.mark.parametrize("written_since", [0, 3, 8, 20], ids=["none", "fewer", "as many", "more"])
def test_files_copied_back_under_a_newer_index(open_store, tmp_path, written_since):
    file, backup = tmp_path / "memory/store.sqlite", tmp_path / "backup"
    kept, new = numbered("kept", 4), numbered("new", written_since)
    with open_store() as store:
        put(store, kept)
    shutil.copy(file, backup)
    with open_store() as store:
        change_everything(store, kept)
    shutil.copy(backup, file)
    with open_store() as writer:
        put(writer, new)
    assert_indexed(open_store(), kept + new)


def test_a_restore_under_running_stores(open_each):
    searcher, writer, kept = open_each(), open_each(), numbered("kept", 4)
    put(searcher, kept)
    restore = back_up(searcher)
    for written_since, by in [(0, searcher), (8, searcher), (20, writer)]:
        change_everything(searcher, kept)
        restore()
        put(by, new := numbered("new", written_since))
        assert_indexed(searcher, kept + new)
        restore()


@pytest.mark.parametrize("written_since", [0, 20])
def test_a_store_that_never_saw_what_another_sent_to_the_server(open_store, qdrant, written_since):
    idle, kept, new = open_store(qdrant=qdrant), numbered("kept", 4), numbered("new", written_since)
    put(idle, kept)
    idle.prepare()
    idle._process.poller.stop()
    restore = back_up(idle)
    with open_store(qdrant=qdrant) as busy:
        change_everything(busy, kept)
    restore()
    put(open_store(), new)
    assert_indexed(idle, kept + new)


@pytest.mark.parametrize("use", ["prepare", "scrub"])
def test_undone_items_leave_the_server_without_a_search(open_store, qdrant_server, use):
    store = open_store(qdrant=qdrant_server.url)
    put(store, ["kept"])
    store.prepare()
    restore = back_up(store)
    put(store, ["undone"])
    store.close()
    restore()
    getattr(store, use)()
    assert len([point for point in qdrant_server.collections["langmem"].points() if point.vector]) == 1


def test_pages_and_hits_that_were_remembered_are_not_used(open_store):
    store = open_store()
    put(store, ["a"])
    restore = back_up(store)
    store.batch([PutOp(NS, key, {"text": "old", "on": on}) for key, on in zip("bcd", (0, 1, 1), strict=True)])
    assert keys(store.search(NS, filter={"on": 1}, limit=1)) == ["c"]
    assert store._fetch([(NS, "c")])[0].value["text"] == "old"
    restore()
    store.batch([PutOp(NS, key, {"text": "new", "on": 1}) for key in "bcd"])
    assert keys(store.search(NS, filter={"on": 1}, offset=1)) == ["c", "d"]
    assert store._fetch([(NS, "c")])[0].value["text"] == "new"


def test_a_generation_that_went_to_another_embedder_is_not_written_to(open_store):
    store = open_store()
    put(store, ["fox"])
    restore = back_up(store)
    store.reindex(index(model="one", seed=1))
    restore()
    open_store().reindex(index(model="another", seed=2))
    with pytest.raises(SetupError, match=r"another.*one"):
        put(store, ["owl"])


@pytest.mark.parametrize("place", ["folder", "server"])
def test_the_history_stays_short_and_an_index_in_use_is_never_rebuilt(open_store, request, monkeypatch, caplog, place):
    monkeypatch.setattr(schema, "KEPT_COMMITS", 20)
    store = open_store(qdrant=request.getfixturevalue("qdrant") if place == "server" else None)
    put(store, ["fox"])
    for n in range(50):
        store.put(NS, "count", {"n": n}, index=False)
        if n % 5 == 0:
            assert scored(store.search(NS, query="fox")) == ["fox"]
    with schema.reading(store._database) as sql:
        assert sql.rows("SELECT COUNT(*) FROM langmem_commits")[0][0] <= 22
    assert not caplog.text


def test_an_older_dump_restored_over_newer_tables(database, open_store):
    """Such a dump knows nothing of `langmem_commits`, and so leaves it as it was."""
    with open_store(database) as store:
        put(store, ["fox"])
        restore = back_up(store)
        put(store, ["undone"])
        store.prepare()
        with schema.reading(store._database) as sql:
            commits = [tuple(row) for row in sql.rows("SELECT head, stamp FROM langmem_commits")]
    restore()
    with closing(schema.open_database(database)) as old, schema.writing(old) as (sql, state):
        sql.run("UPDATE langmem_store SET head = ?", state.head)
        sql.run("ALTER TABLE langmem_namespaces RENAME COLUMN fields_until TO changed")
        sql.run("DELETE FROM langmem_commits")
        sql.run_many("INSERT INTO langmem_commits (head, stamp) VALUES (?,?)", commits)
        sql.run("UPDATE langmem_versions SET version = 1")
        sql.run("ALTER TABLE langmem_store DROP COLUMN scrubs")
    store = open_store(database)
    put(store, ["owl"])
    assert_indexed(store, ["fox", "owl"])


@pytest.mark.parametrize("place", ["folder", "server"])
def test_any_mix_of_writes_restarts_and_restores(open_store, request, place):
    chance, qdrant = random.Random(7), request.getfixturevalue("qdrant") if place == "server" else None
    stores, words = [open_store(qdrant=qdrant) for _ in range(2)], set()
    put(stores[0], ["first"])
    backups = [(back_up(stores[0]), set())]
    for step in range(40):
        store, action = chance.choice(stores), chance.choice(["put", "put", "delete", "back up", "restore", "search"])
        if action == "put":
            put(store, new := numbered(f"step{step}word", chance.randint(1, 3)))
            words.update(new)
        elif action == "delete" and words:
            store.delete(NS, gone := chance.choice(sorted(words)))
            words.remove(gone)
        elif action == "back up":
            backups.append((back_up(store), set(words)))
        elif action == "restore":
            chance.choice(stores).close()
            restore, saved = chance.choice(backups)
            restore()
            words = set(saved)
        else:
            assert_indexed(store, ["first", *sorted(words)])


def test_notes_are_taken_after_an_erase_has_been_undone(open_store):
    with Memory(store=open_store()) as memory:
        restore = back_up(memory.store)
        memory.user("ada").erase()
        memory.user("ada").note("The ladder is in the shed")
        restore()
        assert memory.user("ada").note("The van needs fuel").action == "saved"
        assert "fuel" in memory.user("ada").context("What does the van need?").text
