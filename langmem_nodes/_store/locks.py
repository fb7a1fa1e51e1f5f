"""Named locks across threads and processes, which the death of a holder releases."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import FileIO
from pathlib import Path
from weakref import WeakSet, WeakValueDictionary

import sqlalchemy as sa
from filelock import lock_descriptor, unlock_descriptor

from langmem_nodes._sql import Database, create_file, create_folder, engines
from langmem_nodes._store.values import digest
from langmem_nodes.errors import UnavailableError

WAIT_SECONDS = 30.0

_LOCK_FILES = 256
"""Names share a fixed set of files, so that none is left behind for each user."""
_POLL_SECONDS = 0.002
_POOLER_POLL_SECONDS = 0.04

_PERMIT_KEY = 0x6C6D6E73
_TAKE_PERMIT = sa.text(
    """
    SELECT permit FROM generate_series(1, greatest(2, (
        SELECT count(*) / 2 FROM pg_stat_activity
        WHERE datname = current_database() AND usename = session_user
        AND client_addr IS NOT DISTINCT FROM inet_client_addr()
    ))::int) AS permit
    WHERE pg_try_advisory_xact_lock(:key, permit) LIMIT 1
    """
).bindparams(key=_PERMIT_KEY)
"""Behind a pooler, each held lock ties up one of the few server connections, and its holder needs another to work on.
If holders had them all, none could finish. So a holder needs a permit: there are two, or half as many as the pooler
has connections open."""

_jitter = random.SystemRandom()


class _ThreadLock:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.held = False


class Locks:
    """One process's locks. Its threads queue among themselves, so each name costs at most one connection."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_key_lock = threading.Lock()
        self._thread = threading.local()
        self._permit_queue = threading.Lock()
        self._by_key: WeakValueDictionary[str, _ThreadLock] = WeakValueDictionary()
        self._files: WeakSet[FileIO] = WeakSet()

    @contextmanager
    def hold(self, name: bytes, *, own_file: bool = False) -> Iterator[None]:
        """Hold the lock of this name, which a thread may nest. `own_file` is for a fixed name that is held for long."""
        deadline = time.monotonic() + WAIT_SECONDS
        key = digest(name).hex()
        path = self._database.path
        if path:
            key = name.decode() if own_file else f"{int(key, 16) % _LOCK_FILES:02x}"
        with self._by_key_lock:
            local = self._by_key.setdefault(key, _ThreadLock())
        if not local.lock.acquire(timeout=WAIT_SECONDS):
            raise self._timed_out()
        try:
            if local.held:
                yield
                return
            # A thread that waited for a second permit could wait for itself, and long holds must not use permits up.
            depth = getattr(self._thread, "depth", 0)
            seconds = max(deadline - time.monotonic(), 0.001)
            needs_permit = not (depth or own_file)
            with self._file(path, key, seconds) if path else self._server(key, seconds, needs_permit):
                local.held = True
                self._thread.depth = depth + 1
                try:
                    yield
                finally:
                    local.held = False
                    self._thread.depth -= 1
        finally:
            local.lock.release()

    @contextmanager
    def _file(self, database: Path, key: str, seconds: float) -> Iterator[None]:
        """Takes the same lock as a `FileLock`, which would cost a turn more than all of its commits to the store."""
        path = database.with_name(f"{database.stem}-locks") / key
        deadline = time.monotonic() + seconds
        with ExitStack() as stack:
            try:
                file = stack.enter_context(_open_lock_file(path, like=database))
                self._files.add(file)
                while not lock_descriptor(file.fileno(), blocking=False):
                    if time.monotonic() > deadline:
                        raise self._timed_out()
                    time.sleep(_POLL_SECONDS)
            except OSError as error:
                raise UnavailableError(f"Cannot take a lock in {path.parent}: {error}") from error
            try:
                yield
            finally:
                if not file.closed:
                    unlock_descriptor(file.fileno())

    def abandon(self) -> None:
        """In a forked child, close the lock files. Left open, they would keep a lock after its holder has died."""
        for file in self._files:
            file.close()

    @contextmanager
    def _server(self, key: str, seconds: float, needs_permit: bool) -> Iterator[None]:
        database = self._database
        with database.translated_errors():
            connection = database.lock_engine.connect()
        try:
            if database.dialect == "postgresql":
                # Held by the transaction rather than the session, which works behind PgBouncer too.
                with database.translated_errors():
                    if engines.is_pooled(connection):
                        self._poll_postgres(connection, int(key[:15], 16), seconds, needs_permit)
                    else:
                        self._wait_in_postgres(connection, int(key[:15], 16), seconds)
                yield
                return
            name = engines.mysql_lock_name(connection, "{database}" + key)
            with database.translated_errors():
                if not connection.scalar(sa.select(sa.func.get_lock(name, seconds))):
                    raise self._timed_out()
            try:
                yield
            finally:
                _finish(connection, sa.select(sa.func.release_lock(name)))
        finally:
            _finish(connection)
            connection.close()

    def _wait_in_postgres(self, connection: sa.Connection, number: int, seconds: float) -> None:
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = {max(1, round(seconds * 1000))}")
        try:
            connection.execute(sa.text("SELECT pg_advisory_xact_lock(:key)"), {"key": number})
        except sa.exc.OperationalError as error:
            if error.connection_invalidated:
                raise
            raise self._timed_out() from None

    def _poll_postgres(self, connection: sa.Connection, number: int, seconds: float, needs_permit: bool) -> None:
        """Between tries the server connection goes back to the pooler, as the lock's holder may be waiting for it."""
        deadline = time.monotonic() + seconds

        def try_lock() -> bool:
            return bool(connection.scalar(sa.text("SELECT pg_try_advisory_xact_lock(:key)"), {"key": number}))

        def pause() -> None:
            connection.rollback()
            if time.monotonic() > deadline:
                raise self._timed_out()
            time.sleep(_jitter.uniform(0, _POOLER_POLL_SECONDS))

        if not needs_permit:
            while not try_lock():
                pause()
            return
        while True:
            # One thread of a process asks for a permit at a time, or their tries would crowd the holders' work out.
            if not self._permit_queue.acquire(timeout=max(deadline - time.monotonic(), 0)):
                raise self._timed_out()
            try:
                while try_lock():
                    if connection.scalar(_TAKE_PERMIT):
                        return
                    pause()
            finally:
                self._permit_queue.release()
            pause()

    def _timed_out(self) -> UnavailableError:
        return UnavailableError(
            f"Another writer has held a lock in {self._database} for {WAIT_SECONDS:g} s. Try again."
        )


def _open_lock_file(path: Path, like: Path) -> FileIO:
    try:
        return FileIO(path, "r+")
    except FileNotFoundError:
        create_folder(path.parent, like=like)
        create_file(path, like=like)
        return FileIO(path, "r+")


def _finish(connection: sa.Connection, statement: sa.Executable | None = None) -> None:
    try:
        if statement is None:
            connection.rollback()
        else:
            connection.execute(statement)
    except sa.exc.SQLAlchemyError:
        # The lock ends with its connection, and the work under it has its own outcome.
        connection.invalidate()
