"""Named locks across threads and processes, which the death of a holder releases."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

import sqlalchemy as sa
from filelock import FileLock, Timeout

from langmem_nodes.database import Database
from langmem_nodes.errors import UnavailableError
from langmem_nodes.store.values import digest

WAIT_SECONDS = 30.0

_LOCK_FILES = 256
"""Names share a fixed set of files, so that none is left behind for each user."""
_POLL_SECONDS = 0.002


class _Turn:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.held = False


class Locks:
    """One process's locks. Its threads queue among themselves, so each name costs at most one connection."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._guard = threading.Lock()
        self._turns: WeakValueDictionary[str, _Turn] = WeakValueDictionary()

    @contextmanager
    def hold(self, name: bytes, *, own_file: bool = False) -> Iterator[None]:
        """A thread may nest holds of one name. `own_file` is for a fixed name that is held for long."""
        deadline = time.monotonic() + WAIT_SECONDS
        key = digest(name).hex()
        if self._database.path:
            key = name.decode() if own_file else f"{int(key, 16) % _LOCK_FILES:02x}"
        with self._guard:
            turn = self._turns.setdefault(key, _Turn())
        if not turn.lock.acquire(timeout=WAIT_SECONDS):
            raise self._late()
        try:
            if turn.held:
                yield
                return
            with self._across_processes(key, max(deadline - time.monotonic(), 0.001)):
                turn.held = True
                try:
                    yield
                finally:
                    turn.held = False
        finally:
            turn.lock.release()

    def _across_processes(self, key: str, seconds: float) -> AbstractContextManager[None]:
        if path := self._database.path:
            return self._file(path.with_name(f"{path.stem}-locks") / key, seconds)
        return self._server(key, seconds)

    @contextmanager
    def _file(self, path: Path, seconds: float) -> Iterator[None]:
        lock = FileLock(path)
        try:
            lock.acquire(seconds, _POLL_SECONDS)
        except Timeout:
            raise self._late() from None
        except OSError as error:
            raise UnavailableError(f"Cannot take a lock in {path.parent}: {error}") from error
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _server(self, key: str, seconds: float) -> Iterator[None]:
        database = self._database
        with database.translated_errors():
            connection = database.lock_engine.connect()
        try:
            if database.dialect == "postgresql":
                # Held by the transaction rather than the session, which works behind PgBouncer too.
                with database.translated_errors():
                    connection.exec_driver_sql(f"SET LOCAL lock_timeout = {max(1, round(seconds * 1000))}")
                    try:
                        connection.execute(sa.text("SELECT pg_advisory_xact_lock(:key)"), {"key": int(key[:15], 16)})
                    except sa.exc.OperationalError as error:
                        if error.connection_invalidated:
                            raise
                        raise self._late() from None
                yield
                return
            # MySQL's names are the whole server's.
            name = sa.func.md5(sa.func.concat(sa.func.database(), key))
            with database.translated_errors():
                if not connection.scalar(sa.select(sa.func.get_lock(name, seconds))):
                    raise self._late()
            try:
                yield
            finally:
                _finish(connection, sa.select(sa.func.release_lock(name)))
        finally:
            _finish(connection)
            connection.close()

    def _late(self) -> UnavailableError:
        return UnavailableError(
            f"Another writer has held a lock in {self._database} for {WAIT_SECONDS:g} s. Try again."
        )


def _finish(connection: sa.Connection, statement: sa.Executable | None = None) -> None:
    try:
        if statement is None:
            connection.rollback()
        else:
            connection.execute(statement)
    except sa.exc.SQLAlchemyError:
        # The lock ends with its connection, and the work under it has its own outcome.
        connection.invalidate()
