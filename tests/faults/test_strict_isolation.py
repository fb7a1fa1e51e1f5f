"""A PostgreSQL server whose default isolation would refuse a write that had to wait for another."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from langmem_checkpointers import CompactSaver
from langmem_nodes._store.schema import open_database, reading
from tests.checkpointers.helpers import chat, said, say
from tests.store.helpers import eventually

WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


@pytest.fixture
def url(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET default_transaction_isolation = 'serializable'")
    return postgres_url


def behind(url, update, call):
    """Makes the call wait for another's update, which then commits."""
    with ThreadPoolExecutor(1) as pool, psycopg.connect(url, autocommit=True) as watcher:
        with psycopg.connect(url) as other:
            other.execute(update)
            result = pool.submit(call)
            eventually(lambda: watcher.execute(WAITING).fetchall())
        result.result()


def test_the_saver_takes_its_turn(url):
    with CompactSaver(url) as saver:
        say(graph := chat(saver), "one")
        behind(url, "UPDATE langmem_threads SET size = size", lambda: say(graph, "two"))
        assert said(graph) == ["one", "two"]


def test_a_reader_notes_things_down(url):
    def note():
        with reading(database) as sql, sql.committing():
            sql.run("UPDATE langmem_store SET scrubs = scrubs + 1")

    with closing(open_database(url)) as database:
        note()
        behind(url, "UPDATE langmem_store SET scrubs = scrubs + 1", note)
        with reading(database) as sql:
            assert sql.state().scrubs == 3
