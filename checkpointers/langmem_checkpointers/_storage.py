"""Running an operation on one thread: the cache, the locks and the transaction around it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from langmem_checkpointers._codec import Codec, DamageError, digest, to_bytes
from langmem_checkpointers._commits import Committer, PreparedWrite
from langmem_checkpointers._tables import WRITES, insert_rows
from langmem_checkpointers._thread import Addition, CachedThread, NeedsLockError, Thread, ThreadCache, ThreadRow
from langmem_nodes.errors import DamagedDataError, UnavailableError

if TYPE_CHECKING:
    from langmem_nodes._sql import Database, Mode, Sql

T = TypeVar("T")

_SELECT = (
    f"SELECT {', '.join(ThreadRow._fields[:-1])}, "
    f"EXISTS (SELECT 1 FROM {WRITES} w WHERE w.thread = t.id AND w.ns = ? AND w.checkpoint_id = t.head) "
    "FROM langmem_threads t WHERE digest = ?"
)
_INSERT = (
    "INSERT INTO langmem_threads (digest, name, stamps, head, last_item, checkpoints, writes, size, active_at) "
    "VALUES (?, ?, ?, ?, 0, 0, 0, 0, 0)"
)


class Shared:
    """What a saver and its copies have in common. A forked child starts with its own cache and committer."""

    def __init__(self, database: Database, cache_bytes: int) -> None:
        self.database = database
        self._cache_bytes = cache_bytes
        self._by_process: dict[int, tuple[ThreadCache, Committer]] = {}

    @property
    def cache(self) -> ThreadCache:
        return self._own()[0]

    @property
    def committer(self) -> Committer:
        return self._own()[1]

    def _own(self) -> tuple[ThreadCache, Committer]:
        pid = os.getpid()
        if pid not in self._by_process:
            self._by_process.setdefault(pid, (ThreadCache(self._cache_bytes), Committer(self.database)))
        return self._by_process[pid]


@dataclass(frozen=True)
class Storage:
    """The threads in a database, as one serializer sees them."""

    shared: Shared
    codec: Codec
    allowlist: Hashable

    @contextmanager
    def connect(self, mode: Mode) -> Iterator[Sql]:
        lock = self.shared.committer.lock if mode == "write" else nullcontext()
        with lock, self.shared.database.statements(mode) as sql:
            yield sql

    def read(self, name: str, operation: Callable[[Thread], T], *, quick: bool = False) -> T | None:
        """Run `operation` on the thread as it was at one moment. None if there is no such thread.

        `quick` tries first without a transaction. It is for operations that cannot miss a removal made beside them:
        to those it looks like damage, and they are run again.
        """
        with self._cached(name) as cached:
            if quick:
                try:
                    return self._read(name, cached, operation, "statements")
                except DamageError:
                    cached.clear()
            return self._read(name, cached, operation, "snapshot")

    def add(self, name: str, operation: Callable[[Thread], None], *, is_followed: bool = False) -> None:
        """Run an operation that adds rows, making the thread if need be. It may be run again, and commits once.

        Usually the last writer was this process. Then the rows are made with no lock held, and sent together with
        those of the thread's other calls that are waiting. `is_followed` says that one is likely to be on its way.
        """
        own = Addition(operation, self.codec)
        with self._cached(name, own) as cached:
            try:
                if is_followed and not own.is_over and len(cached.waiting) == 1:
                    time.sleep(0)  # Lets its thread run.
                if not (own.is_over or self._add_waiting(name, cached) or self._add_from_cache(name, cached, [own])):
                    self._change(name, cached, operation, create=True)
            finally:
                own.is_over = True

    def change(self, name: str, operation: Callable[[Thread], T]) -> T | None:
        """Run `operation` in a transaction, with the thread's other writers kept out. None if there is no thread."""
        with self._cached(name):
            # What the operation caches is thrown away, since it may be about to remove it.
            return self._change(name, CachedThread(), operation, create=False)

    @contextmanager
    def naming_damage(self, name: str) -> Iterator[None]:
        try:
            yield
        except (DamageError, DamagedDataError) as error:
            raise DamagedDataError(f"Thread {name!r} in {self.shared.database} cannot be read: {error}") from error

    @contextmanager
    def _cached(self, name: str, addition: Addition | None = None) -> Iterator[CachedThread]:
        with self.naming_damage(name), self.shared.cache.use(name, self.allowlist, addition) as cached:
            yield cached

    def _read(self, name: str, cached: CachedThread, operation: Callable[[Thread], T], mode: Mode) -> T | None:
        with self.connect(mode) as sql:
            row = find_thread(sql, name)
            cached.validate(row)
            if row is None:
                _check_unmarked(sql, name)
                return None
            return operation(Thread(name, row, cached, self.codec, sql))

    def _add_waiting(self, name: str, cached: CachedThread) -> bool:
        """Store several calls with one commit. False leaves each to be made alone, and so to get only its own error."""
        group = [each for each in cached.waiting.copy() if not each.is_over and each.codec.serde is self.codec.serde]
        try:
            return len(group) > 1 and self._add_from_cache(name, cached, group)
        except UnavailableError:
            raise
        except Exception:
            return False

    def _add_from_cache(self, name: str, cached: CachedThread, group: Sequence[Addition]) -> bool:
        if cached.row is None:
            return False
        thread, done = Thread(name, cached.row, cached, self.codec, None), False
        try:
            for each in group:
                each.context.run(each.operation, thread)
            if not (self.shared.database.dialect == "sqlite" and thread.keep_in_row()):
                for table, rows in thread.take_recent().items():
                    thread.inserts[table][:0] = rows
            done = self.shared.committer.commit(PreparedWrite(*thread.stamp(), thread.inserts))
        except NeedsLockError:
            pass
        finally:
            if done:
                thread.mark_stored()
            else:
                thread.abandon()
        for each in group:
            each.is_over = done
        return done

    def _change(self, name: str, cached: CachedThread, operation: Callable[[Thread], T], *, create: bool) -> T | None:
        try:
            with self.connect("write") as sql:
                row = claim_thread(sql, name) if create else find_thread(sql, name, lock=True)
                cached.validate(row)
                if row is None:
                    return None
                thread = Thread(name, row, cached, self.codec, sql)
                insert_rows(sql, thread.take_recent())
                result = operation(thread)
                if thread.changed:
                    update, parameters = thread.stamp()
                    sql.run(update, *parameters)
                    insert_rows(sql, thread.inserts)
        except BaseException:
            cached.clear()
            raise
        thread.mark_stored()
        return result


def thread_key(name: str) -> bytes:
    return digest(name, 32)


def find_thread(sql: Sql, name: str, *, lock: bool = False) -> ThreadRow | None:
    rows = sql.rows(_SELECT + (" FOR UPDATE" if lock and sql.dialect != "sqlite" else ""), b"", thread_key(name))
    if not rows:
        return None
    *columns, recent, head_has_writes = rows[0]
    row = ThreadRow._make((*columns, recent or b"", bool(head_has_writes)))
    if not (isinstance(row.stamps, bytes) and isinstance(row.head, bytes)):
        return row._replace(stamps=b"", head=b"\xff")  # No checkpoint has this id, so reading reports the damage.
    return row


def claim_thread(sql: Sql, name: str) -> ThreadRow:
    """Lock a thread's row, making it if need be. A new one has no stamps."""
    key = thread_key(name)
    # On MySQL, INSERT IGNORE would take a shared lock, and two writers would deadlock in raising it.
    conflict = "ON DUPLICATE KEY UPDATE id = id" if sql.dialect == "mysql" else "ON CONFLICT DO NOTHING"
    while (row := find_thread(sql, name, lock=True)) is None:
        sql.run(f"{_INSERT} {conflict}", key, to_bytes(name), b"", b"")
    if not row.stamps:
        _check_unmarked(sql, name)
        sql.run("INSERT INTO langmem_thread_marks (digest, thread) VALUES (?, ?)", key, row.id)
    return row


def _check_unmarked(sql: Sql, name: str) -> None:
    if sql.rows("SELECT 1 FROM langmem_thread_marks WHERE digest = ?", thread_key(name)):
        raise DamageError("its row in langmem_threads is missing or damaged")
