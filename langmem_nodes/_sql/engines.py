"""From a folder or a URL to an engine, and the set-up that each of its connections needs for its kind of server."""

import hashlib
import inspect
import os
import sqlite3
import time
import weakref
from pathlib import Path
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa

from langmem_nodes.errors import SetupError

Location: TypeAlias = str | os.PathLike[str] | sa.URL | sa.Engine
Dialect: TypeAlias = Literal["sqlite", "postgresql", "mysql"]

_DIALECTS: dict[str, Dialect] = {
    "sqlite": "sqlite",
    "postgres": "postgresql",
    "postgresql": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
}
_DRIVERS = {"postgresql": ("postgresql+psycopg", "postgres"), "mysql": ("mysql+pymysql", "mysql")}
LOCK_SECONDS = 30
_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 35
"""A server that is silent for longer than any wait for a lock has hung."""
PACKET_TOO_LARGE = 1153
"""MySQL's error code for a statement that is longer than `max_allowed_packet`."""
_KEPT_STATEMENTS = 256
_POOLED = "langmem_pooled"
_DATABASE = "langmem_database"


def _url_of(location: object, component: str) -> sa.URL:
    if isinstance(location, sa.URL):
        return location
    if isinstance(location, str) and "://" in location:
        try:
            return sa.make_url(location)
        except (sa.exc.ArgumentError, ValueError):
            # The URL may hold a password, so only its scheme is shown.
            scheme = location.partition("://")[0]
            raise SetupError(
                f"Cannot read the {scheme}:// URL. Write it as scheme://user:password@host/name."
            ) from None
    if not isinstance(location, str | os.PathLike) or not os.fspath(location).strip():
        raise SetupError(f"{location!r} is not a database. Pass a folder, a SQL URL or a (sync) SQLAlchemy engine.")
    if location == ":memory:":
        return sa.URL.create("sqlite")
    folder = Path(location).expanduser().absolute()
    if folder.is_file():
        raise SetupError(f"{folder} is a file. Pass a folder, or sqlite:///{folder} for a SQLite file.")
    return sa.URL.create("sqlite", database=str(folder / f"{component}.sqlite"))


def dialect_of(url: sa.URL) -> Dialect:
    if dialect := _DIALECTS.get(url.get_backend_name()):
        return dialect
    raise SetupError(f"{url.drivername}:// is not supported. Use a folder, or a sqlite, postgresql or mysql URL.")


def sqlite_path(url: sa.URL) -> Path:
    if not url.database or url.database == ":memory:":
        raise SetupError("An in-memory SQLite database cannot be shared by threads. Pass a (temporary) folder.")
    return Path(url.database).absolute()


def create_engine(location: Location, component: str) -> sa.Engine:
    url = _url_of(location, component)
    dialect = dialect_of(url)
    if dialect == "sqlite":
        engine = sa.create_engine(
            url.set(drivername="sqlite", database=str(sqlite_path(url))),
            connect_args={"timeout": LOCK_SECONDS, "isolation_level": None, "cached_statements": _KEPT_STATEMENTS},
            max_overflow=-1,
            # The connection that was used last has the warm cache.
            pool_use_lifo=True,
            hide_parameters=True,
        )
        sa.event.listen(engine, "connect", _configure_sqlite)
        return engine
    driver, extra = _DRIVERS[dialect]
    # An async driver's URL is common in LangGraph apps; the same server works through the sync one.
    if "+" not in url.drivername or url.get_driver_name() in {"asyncpg", "psycopg_async", "aiomysql", "asyncmy"}:
        url = url.set(drivername=driver)
    defaults = {"connect_timeout": str(_CONNECT_SECONDS)} | ({"charset": "utf8mb4"} if dialect == "mysql" else {})
    if url.get_driver_name() in {"pymysql", "mysqldb"}:
        defaults |= dict.fromkeys(["read_timeout", "write_timeout"], str(_ANSWER_SECONDS))
    try:
        engine = sa.create_engine(
            url.set(query={**defaults, **url.query}),
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            max_overflow=15,
            hide_parameters=True,
        )
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise SetupError(f"{url.drivername}:// needs a driver. Install the extra: langmem-nodes[{extra}].") from error
    if engine.driver == "psycopg":
        sa.event.listen(engine, "connect", _limit_waits)
    return engine


def _limit_waits(connection: Any, _record: object) -> None:
    """libpq has no time-out for an answer, so a server that hangs would hold its callers for ever."""
    import psycopg

    wait = type(connection).wait
    proxy = weakref.proxy(connection)
    if "timeout" not in inspect.signature(wait).parameters:
        return

    def limited(*arguments: Any, **options: Any) -> Any:
        start = time.monotonic()
        try:
            return wait(proxy, *arguments, **{"timeout": _ANSWER_SECONDS, **options})
        except Exception as error:
            if time.monotonic() - start < _ANSWER_SECONDS:
                raise
            proxy.pgconn.finish()
            raise psycopg.OperationalError(f"no answer in {_ANSWER_SECONDS} s") from error

    connection.wait = limited


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # Deleted text is overwritten, so that erasing a user leaves nothing in the file.
    connection.execute("PRAGMA secure_delete=ON")
    # Changing the journal mode ignores the busy timeout, and new processes race for it.
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    # Each commit is flushed, so it survives a power cut. On macOS only a full flush gets past the drive's cache.
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA fullfsync=ON")
    # Otherwise the log stays as large as the largest transaction ever was.
    connection.execute("PRAGMA journal_size_limit=8388608")


def adapt(connection: sa.Connection) -> None:
    """Fit a connection to its server. Only the first use of each of the pool's connections asks anything."""
    if _POOLED in connection.info:
        return
    raw: Any = connection.connection.driver_connection
    driver = connection.dialect.driver
    pooled = False
    try:
        if driver in ("psycopg", "psycopg2"):
            # A pooler greets its clients with a process id of its own making.
            pooled = _fetch_one(raw, "SELECT pg_backend_pid()")[0] != raw.info.backend_pid
            if pooled and driver == "psycopg":
                # The next transaction may run on a server connection that never saw the prepared statement.
                raw.prepare_threshold = None
        elif connection.dialect.name in ("mysql", "mariadb"):
            connection.info[_DATABASE], longest = _fetch_one(raw, "SELECT DATABASE(), @@max_allowed_packet")
            if driver == "pymysql":
                _limit_statements(raw, longest)
    except BaseException:
        connection.invalidate()
        raise
    connection.info[_POOLED] = pooled


def lock_for_writing(connection: sa.Connection) -> None:
    """On SQLite, begin a transaction that has the write lock, so that it never fails halfway for want of it."""
    raw: Any = connection.connection.driver_connection
    if connection.dialect.name == "sqlite" and not raw.in_transaction:
        raw.execute("BEGIN IMMEDIATE")


def is_pooled(connection: sa.Connection) -> bool:
    """Whether the connection leads to a pooler such as PgBouncer, which lends out a server for each transaction."""
    return bool(connection.info[_POOLED])


def mysql_lock_name(connection: sa.Connection, template: str) -> str:
    """MySQL's lock names are short, and are the whole server's. `template` has `{database}` in it."""
    name = template.format(database=connection.info[_DATABASE])
    return hashlib.md5(name.encode(), usedforsecurity=False).hexdigest()


def _fetch_one(raw: Any, query: str) -> Any:
    cursor = raw.cursor()
    cursor.execute(query)
    row = cursor.fetchone()
    cursor.close()
    raw.rollback()
    return row


def _limit_statements(raw: Any, longest: int) -> None:
    """Refuse a statement that is too long. MySQL would hang up in the middle of it, which looks like an outage."""
    query = type(raw).query
    connection = weakref.proxy(raw)

    def limited(statement: Any, *arguments: Any, **options: Any) -> Any:
        data = statement.encode(connection.encoding) if isinstance(statement, str) else statement
        # One byte of the packet names the command, and a packet must be shorter than the limit.
        if len(data) + 1 >= longest:
            problem = f"A statement of {len(data):,} bytes does not fit in max_allowed_packet, which is {longest:,}"
            raise connection.OperationalError(PACKET_TOO_LARGE, problem)
        return query(connection, data, *arguments, **options)

    raw.query = limited
