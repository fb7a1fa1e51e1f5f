"""The store and the checkpointer on MySQL 9, and on PostgreSQL behind PgBouncer in transaction mode."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
import sqlalchemy as sa
from langgraph.checkpoint.base import empty_checkpoint

from langmem_checkpointers import CompactSaver
from langmem_nodes import QdrantStore, SetupError, TooLargeError, UnavailableError
from langmem_nodes._sql import Database, migrations
from langmem_nodes._store import locks, values
from tests.support.chat import Chat

# One worker takes them all, so that each server is started once.
pytestmark = pytest.mark.xdist_group("sql_servers")


@pytest.fixture(params=["mysql9", "pgbouncer"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def open_store(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with ExitStack() as stack:
        yield lambda location, index=False: stack.enter_context(QdrantStore(location, index=index))


@contextmanager
def connected(url):
    driver = "mysql+pymysql" if url.startswith("mysql") else "postgresql+psycopg"
    engine = sa.create_engine(sa.make_url(url).set(drivername=driver), poolclass=sa.NullPool)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        yield connection


def save(saver, thread, value):
    checkpoint = empty_checkpoint() | {"channel_values": {"value": value}, "channel_versions": {"value": 1}}
    saver.put({"configurable": {"thread_id": thread, "checkpoint_ns": ""}}, checkpoint, {}, {"value": 1})


def saved(saver, thread):
    return saver.get({"configurable": {"thread_id": thread}})["channel_values"]["value"]


def test_a_plain_url_serves_conversations_upkeep_and_erasing(url, open_store, make_memory, caplog):
    with CompactSaver(url) as saver:
        memory = make_memory(open_store(url, index=None), checkpointer=saver, settings={"strict": True})
        chat, ada = Chat(memory, checkpointer=saver), memory.user("ada")
        chat.say("I am allergic to peanuts 🥜")
        for number in range(7):
            chat.say(f"What is {number} squared?")
        chat.say("What can I eat?", thread="2")
        assert "allergic to peanuts 🥜" in chat.block
        assert len(saver.recent_messages("1", limit=100)) == 16
        assert memory.maintain().problems == []
        assert saver.apply_retention(keep_last=1).removed_checkpoints
        memory.store.reindex()
        assert ada.erase().complete
        assert ada.records(status=None) == saver.list_threads() == []
    assert [record.message for record in caplog.records if record.name.startswith("langmem")] == []


def test_more_workers_than_server_connections_start_together_and_take_turns(url, open_store):
    stores = [open_store(url) for _ in range(8)]

    def count(number):
        store, namespace = stores[number], (f"user{number % 4}",)
        for _ in range(5):
            with store.lock(namespace):
                item = store.get(namespace, "count")
                store.put(namespace, "count", {"n": item.value["n"] + 1 if item else 1})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(count, range(8)))
    assert [item.value["n"] for item in stores[0].search(())] == [10] * 4


def test_the_apps_own_engine_works_behind_a_pooler(pgbouncer_url, open_store):
    engine = sa.create_engine(sa.make_url(pgbouncer_url).set(drivername="postgresql+psycopg"))
    store = open_store(engine)
    with connected(pgbouncer_url) as first, connected(pgbouncer_url) as second:
        # Makes the pooler open several server connections, which it then hands out in turn.
        for statement in ("BEGIN", "COMMIT"):
            first.exec_driver_sql(statement)
            second.exec_driver_sql(statement)
    with CompactSaver(engine) as saver:
        for number in range(12):
            store.put(("ada",), "key", {"n": number})
            save(saver, "1", number)
            assert store.get(("ada",), "key").value["n"] == saved(saver, "1") == number
    engine.dispose()


def test_nothing_is_left_on_a_poolers_server_connections(pgbouncer_url, pgbouncer_server, open_store):
    store = open_store(pgbouncer_url)
    with CompactSaver(pgbouncer_url) as saver:
        for number in range(12):
            with store.lock(("ada",)):
                store.put(("ada",), "key", {"n": number})
            save(saver, "1", number)
    leftovers = """
        SELECT name FROM pg_prepared_statements
        UNION SELECT name FROM pg_settings WHERE source = 'session' AND name LIKE '%%timeout'
        UNION SELECT locktype FROM pg_locks JOIN pg_database ON oid = database
        WHERE locktype = 'advisory' AND datname = current_database()
    """
    with ExitStack() as stack:
        for _ in range(pgbouncer_server.pool_size):
            connection = stack.enter_context(connected(pgbouncer_url))
            connection.exec_driver_sql("BEGIN")
            assert connection.exec_driver_sql(leftovers).all() == []


def test_without_a_pooler_statements_are_still_prepared(direct_postgres_url):
    with (
        closing(Database(direct_postgres_url, component="test", migrations=[])) as database,
        database.read() as connection,
    ):
        for _ in range(8):
            names = connection.exec_driver_sql("SELECT name FROM pg_prepared_statements").all()
    assert names


def test_a_lock_excludes_workers_on_both_sides_of_a_pooler(
    pgbouncer_url, pgbouncer_server, direct_postgres_server, open_store, monkeypatch
):
    direct_url = pgbouncer_url.replace(f":{pgbouncer_server.port}/", f":{direct_postgres_server.port}/")
    pooled, direct = open_store(pgbouncer_url), open_store(direct_url)
    for holder, waiter in [(pooled, direct), (direct, pooled)]:
        with holder.lock(("ada",)), monkeypatch.context() as patch:
            with waiter.lock(("bo",)):
                patch.setattr(locks, "WAIT_SECONDS", 0.1)
            with pytest.raises(UnavailableError, match="held a lock"), waiter.lock(("ada",)):
                pass


def test_a_thread_nests_locks_behind_a_pooler_when_the_seats_are_taken(pgbouncer_url, open_store):
    store, seated, done = open_store(pgbouncer_url), threading.Event(), threading.Event()

    def sit():
        with store.lock(("bo",)):
            seated.set()
            return done.wait(60)

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(sit)
        assert seated.wait(60)
        with store.lock(("ada",)), store.lock(("cy",)):
            done.set()
        assert other.result()


def test_an_option_that_the_pooler_refuses_is_wrong_set_up(pgbouncer_url, open_store):
    with pytest.raises(SetupError, match="ALTER ROLE"):
        open_store(f"{pgbouncer_url}?options=-csearch_path%3Dmemory").get(("ada",), "key")
    with pytest.raises(SetupError, match=r"pgbouncer(?s:.*)out of the URL"):
        open_store(f"{pgbouncer_url}?pgbouncer=true").get(("ada",), "key")


def test_mysql_lock_names_are_those_of_release_0_1_0(mariadb_url, open_store, monkeypatch):
    """That release had the server make them, with an MD5() that only MariaDB still has."""
    store = open_store(mariadb_url)
    store.get(("ada",), "key")
    monkeypatch.setattr(locks, "WAIT_SECONDS", 0.1)
    monkeypatch.setattr(migrations, "LOCK_SECONDS", 0)
    with connected(mariadb_url) as old, CompactSaver(mariadb_url) as saver:
        key = values.digest(values.to_path(("ada",))).hex()
        assert old.exec_driver_sql("SELECT GET_LOCK(MD5(CONCAT(DATABASE(), %s)), 0)", (key,)).scalar()
        with pytest.raises(UnavailableError, match="held a lock"), store.lock(("ada",)):
            pass
        assert old.exec_driver_sql("SELECT GET_LOCK(MD5(CONCAT('langmem_versions:', DATABASE())), 0)").scalar()
        with pytest.raises(UnavailableError, match="migrating"):
            saver.list_threads()


def test_a_mysql9_user_with_a_password_and_no_tls(mysql9_url, open_store):
    url = sa.make_url(mysql9_url)
    with connected(mysql9_url) as admin:
        admin.exec_driver_sql("CREATE USER app IDENTIFIED BY 'hunter2'")
        admin.exec_driver_sql(f"GRANT ALL ON {url.database}.* TO app")
    store = open_store(url.set(username="app", password="hunter2", query={"ssl_disabled": "true"}))
    store.put(("ada",), "key", {"n": 1})
    assert store.get(("ada",), "key").value == {"n": 1}


@pytest.fixture(params=["mysql9", "mariadb"])
def small_packets(request):
    """The URL of a server that takes statements of 1 MiB."""
    server = request.getfixturevalue(f"{request.param}_server")
    url = server.fresh_url()
    with connected(url) as admin:
        before = admin.exec_driver_sql("SELECT @@global.max_allowed_packet").scalar()
        admin.exec_driver_sql(f"SET GLOBAL max_allowed_packet = {2**20}")
        yield url
        admin.exec_driver_sql(f"SET GLOBAL max_allowed_packet = {before}")
    server.release(url)


def noise(size):
    return random.Random(size).randbytes(size)


def test_a_value_past_mysqls_packet_limit_is_too_large_and_changes_nothing(small_packets, open_store):
    store = open_store(small_packets)
    with CompactSaver(small_packets) as saver:
        store.put(("ada",), "key", {"text": "small"})
        save(saver, "1", "small")
        with pytest.raises(TooLargeError, match=r"max_allowed_packet, which is 1,048,576"):
            store.put(("ada",), "key", {"text": noise(1_500_000).hex()})
        for thread in ("1", "new"):
            with pytest.raises(TooLargeError, match="max_allowed_packet"):
                save(saver, thread, noise(3_000_000))
        assert store.get(("ada",), "key").value["text"] == saved(saver, "1") == "small"
        assert [thread.thread_id for thread in saver.list_threads()] == ["1"]

        # The limit is on one value, not on all that a call writes.
        parts = [noise(200_000 + number) for number in range(12)]
        save(saver, "1", parts)
        assert saved(saver, "1") == parts


def test_the_longest_statement_that_mysql_takes_is_sent(small_packets):
    def length_of(database, size):
        with database.read() as connection:
            return connection.exec_driver_sql(f"SELECT LENGTH('{'x' * (size - 17)}')").scalar() + 17

    with closing(Database(small_packets, component="test", migrations=[])) as database:
        assert length_of(database, 2**20 - 2) == 2**20 - 2
        with pytest.raises(TooLargeError):
            length_of(database, 2**20 - 1)
