"""One component's tables: connections and transactions, on a schema that is brought up to date at first use."""

import errno
import os
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

import sqlalchemy as sa

from langmem_nodes._core.forks import reset_after_fork
from langmem_nodes._core.private_files import create_file, create_folder, protect_database
from langmem_nodes._sql import driver_errors, engines
from langmem_nodes._sql.connections import ConnectionCache
from langmem_nodes._sql.engines import LOCK_SECONDS, Location, adapt
from langmem_nodes._sql.migrations import Migration, migrate
from langmem_nodes._sql.statements import Mode, Sql
from langmem_nodes.errors import SetupError, UnavailableError

_FORK_SECONDS = 2
_S = TypeVar("_S", bound=Sql)


class Database:
    """One component's tables. Nothing is opened or created until the first use.

    In a folder each component has a SQLite file of its own, so that their writers never wait for each other.
    """

    def __init__(self, location: Location, *, component: str, migrations: Sequence[Migration]) -> None:
        self._component = component
        self._migrations = migrations
        self._owns_engine = not isinstance(location, sa.Engine)
        self._engine = location if isinstance(location, sa.Engine) else engines.create_engine(location, component)
        self.dialect = engines.dialect_of(self._engine.url)
        if not self._owns_engine and self.dialect != "sqlite":
            # The same pool, but not the caller's autocommit, nor MySQL's default of a snapshot that goes stale.
            self._engine = self._engine.execution_options(isolation_level="READ COMMITTED")
        if self.dialect != "sqlite":
            sa.event.listen(self._engine, "engine_connect", adapt)
        self.path: Path | None = engines.sqlite_path(self._engine.url) if self.dialect == "sqlite" else None
        """The SQLite file, or `None` for a server."""
        # A file that a URL or an engine names may be the app's own database, whose rights are the app's to set.
        self._in_folder = not isinstance(location, sa.Engine | sa.URL) and "://" not in str(location)
        self._ready = False
        self._cache = ConnectionCache(self._engine, own_pool=self._owns_engine)
        self._lock_engine: sa.Engine | None = None
        self._setup_lock = threading.Lock()
        self._write_lock = threading.RLock()
        _open_databases.add(self)
        reset_after_fork(self, Database._reset_in_child)

    def __str__(self) -> str:
        return str(self.path or self._engine.url.set(query={}).render_as_string(hide_password=True))

    @property
    def engine(self) -> sa.Engine:
        """The engine, with the schema up to date. During a fork, this waits until the fork is over."""
        if _forking.locked():
            with _forking:
                pass
        if not self._ready:
            with self._setup_lock, self.translated_errors():
                if not self._ready:
                    self._migrate()
                    self._ready = True
        return self._engine

    @property
    def lock_engine(self) -> sa.Engine:
        """An engine with a pool of its own for holding locks, so that holders never use up what their work needs."""
        engine = self.engine
        with self._setup_lock:
            if self._lock_engine is None:
                copy = sa.Engine(engine.pool.recreate(), engine.dialect, engine.url, hide_parameters=True)
                self._lock_engine = copy.execution_options(isolation_level="READ COMMITTED")
                sa.event.listen(self._lock_engine, "engine_connect", adapt)
            return self._lock_engine

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection on which each statement sees everything committed before it. End any transaction begun on it."""
        with self.statements("statements") as sql:
            yield sql.connection

    def statements(self, mode: Mode) -> "Session[Sql]":
        """Plain SQL on one connection."""
        return Session(self, mode, Sql)

    @contextmanager
    def translated_errors(self) -> Iterator[None]:
        """Turn a driver's errors into ours, from SQLAlchemy or from a raw cursor, unless our own SQL is at fault."""
        try:
            yield
        except Exception as error:
            self._raise_as_ours(error)
            raise

    def _raise_as_ours(self, error: BaseException) -> None:
        cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
        driver = self._engine.dialect.loaded_dbapi
        if isinstance(cause, driver.Error) and (fix := driver_errors.fix_for_refusal(cause, self.path)):
            # A connection keeps the rights that it was opened with, even once they are mended.
            self.close()
            # Refused from the start, it was set up wrongly. Later on it is a fault, which may pass.
            kind = UnavailableError if self._ready else SetupError
            raise kind(f"The database at {self} cannot be used: {str(cause).strip()}. {fix}") from error
        if fault := driver_errors.fault(cause, driver, str(self), self.path):
            raise fault from error

    def scrub(self) -> bool:
        """Clear deleted text out of SQLite's files, by rewriting them. False when a reader kept it from finishing."""
        if self.dialect != "sqlite":
            return True
        with self.read() as connection:
            # secure_delete misses the stale copies that splitting a page leaves in its unused part.
            connection.exec_driver_sql("VACUUM")
            # While another process is at its own checkpoint, this answers "busy" without waiting.
            deadline = time.monotonic() + LOCK_SECONDS
            while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.01)
            return True

    def close(self) -> None:
        """Close our connections; a later use opens new ones. An engine that was passed in is left alone."""
        if self._owns_engine:
            # In this order, a reader that ends meanwhile either sees the new pool or is closed here.
            self._engine.dispose()
            self._cache.close()
        if self._lock_engine:
            self._lock_engine.dispose()

    def _reset_in_child(self) -> None:
        self._setup_lock = threading.Lock()
        self._write_lock = threading.RLock()
        self._cache.abandon()
        self._engine.dispose(close=False)
        if self._lock_engine:
            self._lock_engine.dispose(close=False)

    def _migrate(self) -> None:
        if self.path:
            try:
                create_folder(self.path.parent)
            except OSError as error:
                problem = f"Cannot create the folder {self.path.parent}: {error}."
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise UnavailableError(f"{problem} Its disk is full: free some space.") from error
                raise SetupError(f"{problem} Use another path.") from error
            # SQLite gives its -wal and -shm files this one's mode. If it cannot be made, SQLite will say why.
            with suppress(OSError):
                create_file(self.path)
            if self._in_folder:
                protect_database(self.path)
        with self._engine.connect() as connection:
            migrate(connection, self._component, self._migrations, str(self))


class Session(Generic[_S]):
    """A connection for one `with` block, with any transaction, and with the driver's errors translated.

    A class, since a stack of generators would cost more than most statements do.
    """

    def __init__(self, database: Database, mode: Mode, kind: type[_S]) -> None:
        self._database, self._mode, self._kind = database, mode, kind
        self._sql: _S | None = None
        # This process's writers queue here. SQLite's own waiting sleeps for up to 0.1 s at a time, and in no order.
        self._lock = database._write_lock if mode == "write" and database.dialect == "sqlite" else None

    def __enter__(self) -> _S:
        database = self._database
        if self._lock and not self._lock.acquire(True, LOCK_SECONDS):
            raise UnavailableError(f"Another thread has been writing to {database} for {LOCK_SECONDS} s. Try again.")
        try:
            self._pool = database._engine.pool
            sql = database._cache.take()
            if type(sql) is not self._kind:
                sql = self._kind(sql.connection if sql else database._cache.open(database.engine))
            self._sql = sql
            if self._mode != "statements":
                sql.begin(self._mode)
        except BaseException as error:
            self._fail(error)
            raise
        return sql

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None:
            self._fail(error)
            return
        database, sql = self._database, self._sql
        assert sql
        try:
            if self._mode != "statements":
                sql.run("COMMIT")
            self._sql = None
            database._cache.keep(sql)
            # Checked last, so that a fork or a `close` that has just begun misses nothing.
            if _forking.locked() or self._pool is not database._engine.pool:
                database._cache.close()
        except BaseException as failure:
            self._fail(failure)
            raise
        if self._lock:
            self._lock.release()

    def _fail(self, error: BaseException) -> None:
        try:
            if self._sql:
                with self._database.translated_errors():
                    if self._mode != "statements":
                        # Closing ends the transaction in whatever state the failure left it.
                        self._sql.connection.invalidate()
                    self._database._cache.release(self._sql.connection)
            if isinstance(error, Exception):
                self._database._raise_as_ours(error)
        finally:
            if self._lock:
                self._lock.release()


_open_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_forking = threading.Lock()


def _before_fork() -> None:
    # A child that inherits an open SQLite connection believes that it holds the parent's file locks.
    # So other threads finish with theirs, and take no more until the fork is over.
    _forking.acquire()
    deadline = time.monotonic() + _FORK_SECONDS
    for database in list(_open_databases):
        database._cache.close()
        if database.dialect == "sqlite":
            pool = database._engine.pool
            while isinstance(pool, sa.QueuePool) and pool.checkedout() and time.monotonic() < deadline:
                time.sleep(0.001)
            database._engine.dispose()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_forking.release, after_in_child=_forking.release)
