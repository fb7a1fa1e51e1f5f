import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa

from langmem_nodes._sql import Database, connections, database, engines
from langmem_nodes.errors import DamagedDataError, SetupError, UnavailableError
from tests.sql.helpers import write


def create(connection):
    connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS numbers (n INTEGER)")


def add_one(connection):
    connection.exec_driver_sql("INSERT INTO numbers VALUES (1)")


def opened(location, *migrations):
    return closing(Database(location, component="test", migrations=migrations))


def numbers(database):
    with database.read() as connection:
        return connection.exec_driver_sql("SELECT n FROM numbers").scalars().all()


def test_each_migration_runs_once_however_many_start_together(database):
    def start(_):
        with opened(database, create, add_one) as each:
            return numbers(each)

    with opened(database, create) as old:
        assert numbers(old) == []
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(start, range(4))) == [[1]] * 4


def test_a_newer_database_is_left_alone(database):
    with opened(database, create, add_one) as new, opened(database, create) as old:
        assert numbers(new) == [1]
        with pytest.raises(SetupError, match=r"newer.*schema 2.*Upgrade"):
            numbers(old)


def test_a_failed_transaction_leaves_nothing(database):
    with opened(database, create) as each:
        with pytest.raises(KeyError), write(each) as connection:
            add_one(connection)
            raise KeyError
        assert numbers(each) == []


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_server_that_hangs_is_given_up_on(request, kind, monkeypatch):
    url = request.getfixturevalue(f"{kind}_url")
    with opened(url, create) as patient:
        numbers(patient)
    monkeypatch.setattr(engines, "_ANSWER_SECONDS", 1)
    with opened(url, create) as each:
        with pytest.raises(UnavailableError), each.read() as connection:  # noqa: SIM117
            with request.getfixturevalue(f"{kind}_server").paused():
                connection.exec_driver_sql("SELECT 1")
        assert numbers(each) == []


def test_a_cached_connection_sees_each_new_write(database):
    with opened(database, create) as reader, opened(database, create) as writer:
        for count in range(3):
            assert len(numbers(reader)) == count
            with write(writer) as connection:
                add_one(connection)


def test_a_cached_connection_that_the_server_ended_is_not_used(direct_postgres_url):
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
    with opened(direct_postgres_url, create, add_one) as each, opened(direct_postgres_url, create, add_one) as admin:
        with each.read():
            pass
        with write(admin) as connection:
            assert connection.exec_driver_sql(f"SELECT pg_terminate_backend(pid, 5000) {others}").all()
        assert numbers(each) == [1]


def test_a_cached_connection_goes_back_able_to_roll_back(database):
    with opened(database, create) as each:
        with each.read():
            pass
        each._cache.close()
        with pytest.raises(KeyError), each.engine.begin() as connection:
            engines.lock_for_writing(connection)
            add_one(connection)
            raise KeyError
        assert numbers(each) == []


def test_idle_connections_go_back_though_another_is_in_use(tmp_path, monkeypatch):
    with opened(tmp_path, create) as each:
        with each.read(), each.read(), each.read():
            pass
        monkeypatch.setattr(connections, "_TRUSTED_SECONDS", -1)
        with each.read():
            assert each.engine.pool.checkedout() == 1


@pytest.mark.parametrize("during", [True, False])
def test_a_reader_that_outlasts_close_leaves_no_file_open(tmp_path, during):
    each, reading = Database(tmp_path, component="test", migrations=[create]), ExitStack()
    reading.enter_context(each.read()).connection.driver_connection.execute("SELECT * FROM numbers").fetchall()
    with write(each) as connection:
        add_one(connection)
    if during:
        sa.event.listen(each.engine.pool, "close", lambda *_: reading.close(), once=True)
    each.close()
    reading.close()
    assert [path.name for path in tmp_path.iterdir()] == ["test.sqlite"], "The last to close removes SQLite's log."


def test_a_full_disk_is_an_outage(tmp_path):
    with opened(tmp_path, create) as each:
        with pytest.raises(UnavailableError, match="full"), write(each) as connection:
            connection.exec_driver_sql("PRAGMA max_page_count=10")
            connection.exec_driver_sql("INSERT INTO numbers VALUES (zeroblob(1000000))")
        assert numbers(each) == []


def test_a_file_that_is_no_database(tmp_path):
    (tmp_path / "test.sqlite").write_text("not a database " * 100)
    with opened(tmp_path, create) as each, pytest.raises(DamagedDataError, match=r"test\.sqlite"):
        numbers(each)


def test_scrub_says_when_a_reader_is_in_the_way(tmp_path, monkeypatch):
    # One is how long scrub tries again, and the other how long SQLite itself waits in each try.
    monkeypatch.setattr(database, "LOCK_SECONDS", 0.05)
    monkeypatch.setattr(engines, "LOCK_SECONDS", 0.05)
    with opened(tmp_path, create, add_one) as each, closing(sqlite3.connect(each.engine.url.database)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM numbers").fetchall()
        assert not each.scrub()
        reader.rollback()
        assert each.scrub()


@pytest.mark.parametrize(
    ("location", "message"),
    [
        (None, "None is not a database"),
        (" ", "not a database"),
        (":memory:", "temporary"),
        (__file__, "is a file"),
        ("oracle://host/name", "not supported"),
        ("postgresql://ada:hunter2@host:port/name", "scheme://user"),
        ("mysql+nothing://ada:hunter2@host/name", r"langmem-nodes\[mysql\]"),
    ],
)
def test_a_wrong_location_is_named_without_its_password(location, message):
    with pytest.raises(SetupError, match=message) as caught:
        Database(location, component="test", migrations=[])
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
@pytest.mark.parametrize("wrong", [{"database": "absent"}, {"username": "nobody", "password": "hunter2"}])
def test_a_wrong_name_or_login_is_wrong_set_up(request, kind, wrong):
    url = sa.make_url(request.getfixturevalue(f"{kind}_url")).set(**wrong)
    with opened(url, create) as each, pytest.raises(SetupError, match="Check the URL") as caught:
        numbers(each)
    assert "hunter2" not in str(caught.value)


def test_a_password_among_the_urls_options_is_not_shown():
    with opened("postgresql://ada@127.0.0.1/name?password=hunter2") as each:
        assert str(each) == "postgresql+psycopg://ada@127.0.0.1/name"


def test_a_role_that_may_not_write(direct_postgres_url):
    def with_option(option):
        return opened(sa.make_url(direct_postgres_url).set(query={"options": f"-c {option}"}), create)

    with with_option("role=pg_read_all_data") as reader:
        with pytest.raises(SetupError, match=r"permission denied(?s:.*)Grant"):
            numbers(reader)
        with opened(direct_postgres_url, create) as owner:
            assert numbers(owner) == numbers(reader) == []
    # As a standby does, after a failover.
    with with_option("default_transaction_read_only=on") as standby:  # noqa: SIM117
        with pytest.raises(UnavailableError, match="read-only"), write(standby) as connection:
            add_one(connection)


def test_an_async_drivers_url_works(postgres_url):
    with opened(sa.make_url(postgres_url).set(drivername="postgresql+asyncpg"), create, add_one) as each:
        assert numbers(each) == [1]
