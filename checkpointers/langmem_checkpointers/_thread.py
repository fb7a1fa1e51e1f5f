"""One thread during one operation, with its items and the rows to add; and the cache of the threads used last."""

import os
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from langmem_checkpointers._codec import Codec, DamageError, children_of, decode_body, encode_body, is_branch
from langmem_checkpointers._tables import CHECKPOINTS, COLUMNS, ITEMS, WRITES, RecentRows, Row

if TYPE_CHECKING:
    from langmem_nodes._sql import Sql


STAMP_BYTES = 6
_ENTRY_BYTES = 200
_THREAD_BYTES = 2000
_REMEMBERED_CHECKPOINTS = 16
_IDLE_SECONDS = 300


class ThreadRow(NamedTuple):
    """A row of `langmem_threads`."""

    id: int
    stamps: bytes
    """A random stamp for each recent write, newest first. Removing anything starts them anew."""
    head: bytes
    """The id of the newest checkpoint outside subgraphs."""
    last_item: int
    checkpoints: int
    writes: int
    size: int
    active_at: int
    """Microseconds since 1970."""
    recent: bytes
    """The thread's newest rows, until there are enough to move to their tables: see `RecentRows`."""
    head_has_writes: bool
    """Not a column: whether the table of writes had any for `head` when this was read."""


class Block(NamedTuple):
    """Some messages of a long list, as they were stored."""

    fingerprint: bytes | None
    json_fingerprint: bytes | None
    numbers: list[int]


class LongList(NamedTuple):
    """A list of messages as it was last stored."""

    blocks: list[Block]
    top: bytes


@dataclass(eq=False, slots=True)
class Addition:
    """A call that adds rows to a thread. Until it has the thread's lock, the call that does may store it too."""

    operation: Callable[["Thread"], None]
    codec: Codec
    context: Context = field(default_factory=copy_context)
    is_over: bool = False


class CachedThread:
    """One thread's cached items. A branch is here only with everything beneath it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.row: ThreadRow | None = None
        self.forms: dict[int, bytes] = {}
        self.numbers: dict[bytes, int] = {}
        self.checkpoints: list[bytes] = []
        """Recent checkpoints that are known to exist, and whose items are cached."""
        self.long_list: LongList | None = None
        self.recent = (b"", RecentRows())
        """The thread's `recent` column as this process last wrote it, and the rows in that."""
        self.run: bytes | None = None
        """A run of which a checkpoint is known to be in the table."""
        self.waiting: list[Addition] = []
        self.size = self.counted_size = 0
        self.used_at = 0.0

    def validate(self, row: ThreadRow | None) -> None:
        """Keep the items only if `row` descends, by additions alone, from the row that they were cached under.

        That rules out a prune or deletion by any process, and a database that was restored to an earlier state.
        """
        if not (row and self.row and row.id == self.row.id and self.row.stamps[:STAMP_BYTES] in row.stamps):
            self.clear()
        self.row = row

    def clear(self) -> None:
        self.row = None
        self.forms.clear()
        self.numbers.clear()
        self.checkpoints.clear()
        self.long_list = self.run = None
        self.recent = (b"", RecentRows())
        self.size = 0

    def add(self, number: int, form: bytes, key: bytes) -> None:
        self.forms[number] = form
        self.numbers[key] = number
        self.size += _size(form, key)

    def remove(self, number: int, key: bytes) -> None:
        self.numbers.pop(key, None)
        self.size -= _size(self.forms.pop(number), key)

    def add_checkpoint(self, checkpoint: bytes) -> None:
        self.checkpoints.append(checkpoint)
        del self.checkpoints[:-_REMEMBERED_CHECKPOINTS]


def _size(form: bytes, key: bytes) -> int:
    return _ENTRY_BYTES + len(form) + (0 if key is form else len(key))


class ThreadCache:
    """The least recently used threads go first. Between calls the rest take no more than `limit` bytes in all.

    Idle ones go too, so that a worker's memory follows the chats in progress, and not all that it has served.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        # Every call passes through here, and cachetools' TTLCache takes four times as long.
        self._threads: OrderedDict[tuple[str, Hashable], CachedThread] = OrderedDict()
        self.size = 0

    @contextmanager
    def use(self, name: str, allowlist: Hashable, addition: Addition | None = None) -> Iterator[CachedThread]:
        """Lock a thread's entry. `allowlist` keeps apart serializers that would read the same row differently."""
        key = (name, allowlist)
        with self._lock:
            cached = self._threads.get(key) or self._threads.setdefault(key, CachedThread())
            self._threads.move_to_end(key)
            cached.used_at = time.monotonic()
            while next(iter(self._threads.values())).used_at < cached.used_at - _IDLE_SECONDS:
                self._drop(next(iter(self._threads)))
        try:
            if addition:
                cached.waiting.append(addition)
            with cached.lock:
                yield cached
        finally:
            if addition:
                cached.waiting.remove(addition)
            with self._lock:
                if self._threads.get(key) is cached:
                    size = cached.size + _THREAD_BYTES + 2 * len(cached.recent[0])
                    self.size += size - cached.counted_size
                    cached.counted_size = size
                    if size > self._limit:
                        self._drop(key)
                while self.size > self._limit:
                    self._drop(next(iter(self._threads)))

    def forget(self, name: str | None = None) -> None:
        """Drop one thread, or all of them."""
        with self._lock:
            for key in list(self._threads):
                if name is None or key[0] == name:
                    self._drop(key)

    def _drop(self, key: tuple[str, Hashable]) -> None:
        self.size -= self._threads.pop(key).counted_size


ITEMS_PER_THREAD = 2**32
_KEPT_STAMPS = 64
_MOST_GUARDS = 16
_ITEMS_AT_ONCE = 2000
_COUNTS = (
    f"SELECT (SELECT COUNT(*) FROM {CHECKPOINTS} WHERE thread = ?), (SELECT COUNT(*) FROM {WRITES} WHERE thread = ?)"
)
_UPDATE = (
    f"UPDATE langmem_threads SET {', '.join(f'{column} = ?' for column in ThreadRow._fields[1:-1])} "
    "WHERE id = ? AND stamps = ?"
)
_ABSENT = " AND NOT EXISTS (SELECT 1 FROM {} WHERE thread = ? AND ns = ? AND checkpoint_id = ?{})"
_NEW_CHECKPOINT, _NEW_TASK = _ABSENT.format(CHECKPOINTS, ""), _ABSENT.format(WRITES, " AND task = ?")


class NeedsLockError(Exception):
    """A write cannot be prepared from the cache alone."""


class Thread:
    """A thread's items are numbered from 1 and never change. No number is used twice, and threads share none."""

    def __init__(self, name: str, row: ThreadRow, cached: CachedThread, codec: Codec, sql: "Sql | None") -> None:
        self.name = name
        self.row = row
        self.cached = cached
        self.codec = codec
        self.connected = sql is not None
        """False while a write is prepared without the database, in the hope that nobody else wrote."""
        self.inserts: dict[str, list[Row]] = defaultdict(list)
        self.decoded: dict[int, Any] = {}
        """Values that fetching had to decode anyway. Each is handed out once."""
        column, rows = cached.recent
        self.recent = rows if column == row.recent else RecentRows.read(row.id, row.recent)
        self._sql = sql
        self._before = row
        self._added: list[tuple[int, bytes]] = []
        self._stamps = row.stamps
        self._guards: list[tuple[str, Row]] = []

    @property
    def sql(self) -> "Sql":
        if self._sql is None:
            raise NeedsLockError
        return self._sql

    @property
    def changed(self) -> bool:
        return self.row != self._before or bool(self.inserts) or not self._stamps

    @property
    def item_range(self) -> tuple[int, int]:
        first = self.row.id * ITEMS_PER_THREAD
        return first, first + ITEMS_PER_THREAD - 1

    def add_item(self, payload: bytes, form: bytes, key: bytes) -> int:
        """The number of the item that `key` identifies, which is stored now unless it already is."""
        if number := self.cached.numbers.get(key):
            return number
        number = self.row.last_item + 1
        if number in self.cached.forms:
            raise NeedsLockError
        body = encode_body(payload, number.to_bytes(4))
        self.inserts[ITEMS].append((self.row.id * ITEMS_PER_THREAD + number, body))
        self.row = self.row._replace(last_item=number, size=self.row.size + len(body))
        self.cached.add(number, form, key)
        self._added.append((number, key))
        return number

    def add_row(self, table: str, *columns: Any, replacing: bytes | None = None) -> None:
        """Queue a row, whose last column is its body. `replacing` is the body of a row just deleted for it."""
        self.inserts[table].append((self.row.id, *columns))
        new = replacing is None
        self.row = self.row._replace(
            checkpoints=self.row.checkpoints + (new and table == CHECKPOINTS),
            writes=self.row.writes + (new and table == WRITES),
            size=self.row.size + len(columns[-1]) - len(replacing or b""),
        )

    def touch(self, microseconds: int) -> None:
        self.row = self.row._replace(active_at=max(self.row.active_at, microseconds))

    def fetch(self, numbers: Iterable[int]) -> None:
        """Bring items, and all that they refer to, into the cache."""
        forms = self.cached.forms
        wanted = {number for number in numbers if number not in forms}
        if not wanted:
            return
        branches: dict[int, bytes] = {}
        leaves: dict[int, bytes] = {}
        while wanted:
            children: set[int] = set()
            for number, payload in self.read_items(wanted):
                if is_branch(payload):
                    branches[number] = payload
                    children.update(children_of(payload))
                else:
                    leaves[number] = payload
            wanted = {child for child in children if not (child in forms or child in branches or child in leaves)}
        for number, payload in leaves.items():
            self.decoded[number], form, key = self.codec.read(payload)
            self.cached.add(number, form, key)
        for number, form in branches.items():
            self.cached.add(number, form, form)

    def read_items(self, numbers: Collection[int]) -> Iterator[tuple[int, bytes]]:
        first = self.item_range[0]
        recent = {item - first: body for item, body in self.recent.of(ITEMS) if item - first in numbers}
        for number, body in recent.items():
            yield number, decode_body(body, number.to_bytes(4))
        ids = [first + number for number in sorted(numbers) if number not in recent]
        for start in range(0, len(ids), _ITEMS_AT_ONCE):
            batch = ids[start : start + _ITEMS_AT_ONCE]
            rows = self.sql.rows_in(f"SELECT id, body FROM {ITEMS} WHERE id IN ({{}})", batch)
            if len(rows) != len(batch):
                raise DamageError(f"{len(batch) - len(rows)} of its stored values are missing")
            for item, body in rows:
                yield item - first, decode_body(body, (item - first).to_bytes(4))

    def check_counts(self) -> None:
        """Notice rows that have vanished, before their absence is taken for a shorter history."""
        [(checkpoints, writes)] = self.sql.rows(_COUNTS, self.row.id, self.row.id)
        checkpoints += len(self.recent.of(CHECKPOINTS))
        writes += len(self.recent.of(WRITES))
        if (checkpoints, writes) != (self._before.checkpoints, self._before.writes):
            raise DamageError(
                f"it has {checkpoints} checkpoints and {writes} sets of writes, "
                f"of {self._before.checkpoints} and {self._before.writes} that were stored"
            )

    def invalidate_caches(self) -> None:
        """Make every process drop what it has cached, because rows are being removed."""
        self._stamps = b""

    def keep_in_row(self) -> bool:
        """Put the queued rows in the thread's own row, so that one statement stores the whole write.

        False, with nothing done, if they do not fit or are needed in the tables.
        """
        checkpoints, writes = self.inserts.get(CHECKPOINTS, []), self.inserts.get(WRITES, [])
        guards = [(_NEW_CHECKPOINT, row[:3]) for row in checkpoints] + [(_NEW_TASK, row[:4]) for row in writes]
        # `delete_for_runs` finds a run's threads in the table, so the first checkpoint of each run goes there.
        if len(guards) > _MOST_GUARDS or any(row[3] not in (None, self.cached.run) for row in checkpoints):
            return False
        recent = self.recent.plus(self.inserts)
        if (column := recent.column(self.row.id)) is None:
            return False
        # No primary key guards these rows. So a key that is taken is looked for here, and in the tables by the update.
        if len(recent.keys) < len(self.recent.keys) + len(guards):
            raise NeedsLockError
        self.row, self.recent, self._guards = self.row._replace(recent=column), recent, guards
        self.inserts.clear()
        return True

    def take_recent(self) -> dict[str, list[Row]]:
        """Take the recent rows out of the thread's row. The caller inserts them in the same transaction."""
        taken = {table: self.recent.of(table) for table in COLUMNS}
        self.row, self.recent = self.row._replace(recent=b""), RecentRows()
        return taken

    def stamp(self) -> tuple[str, Row]:
        """The statement that records this write, and that matches no row if another came first."""
        stamps = os.urandom(STAMP_BYTES) + self._stamps[: STAMP_BYTES * (_KEPT_STAMPS - 1)]
        # At a fixed length, they leave the recent rows behind them where they are.
        self.row = self.row._replace(stamps=stamps.ljust(STAMP_BYTES * _KEPT_STAMPS) if self.row.recent else stamps)
        statement = _UPDATE
        parameters: Row = (*self.row[1:-1], self.row.id, self._before.stamps)
        for condition, key in self._guards:
            statement += condition
            parameters += key
        return statement, parameters

    def mark_stored(self) -> None:
        """Tell the cache that this write was committed."""
        self.cached.row, self.cached.recent = self.row, (self.row.recent, self.recent)
        if checkpoints := self.inserts.get(CHECKPOINTS):
            self.cached.run = checkpoints[-1][3]

    def abandon(self) -> None:
        """Forget the items of a write that was not committed."""
        for number, key in self._added:
            self.cached.remove(number, key)
        self.cached.checkpoints.clear()
        self.cached.long_list = None
