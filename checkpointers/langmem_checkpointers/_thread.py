"""One thread during one operation, with its items and the rows to add; and the cache of the threads used last."""

import os
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from langmem_checkpointers._codec import Codec, DamageError, children_of, decode_body, encode_body, is_branch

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


class LongList(NamedTuple):
    """A list of messages as it was last stored, in blocks."""

    fingerprints: list[bytes | None]
    blocks: list[list[int]]
    """The item numbers of each block's messages."""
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
        self.long_list = None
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
                    size = cached.size + _THREAD_BYTES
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


Row: TypeAlias = tuple[Any, ...]

CHECKPOINTS = "langmem_checkpoints"
WRITES = "langmem_checkpoint_writes"
ITEMS = "langmem_checkpoint_items"
TRANSCRIPTS = "langmem_transcripts"
COLUMNS = {
    CHECKPOINTS: ("thread", "ns", "checkpoint_id", "run", "listed", "body"),
    WRITES: ("thread", "ns", "checkpoint_id", "task", "body"),
    ITEMS: ("id", "body"),
    TRANSCRIPTS: ("thread", "ns", "transcript", "body"),
}
_POSTGRES_INTEGERS = {"thread": "int", "listed": "int", "id": "bigint"}
"""Every other column is a `bytea`."""

ITEMS_PER_THREAD = 2**32
_KEPT_STAMPS = 64
_ITEMS_AT_ONCE = 2000
_COUNTS = (
    f"SELECT (SELECT COUNT(*) FROM {CHECKPOINTS} WHERE thread = ?), (SELECT COUNT(*) FROM {WRITES} WHERE thread = ?)"
)
_UPDATE = (
    f"UPDATE langmem_threads SET {', '.join(f'{column} = ?' for column in ThreadRow._fields[1:])} "
    "WHERE id = ? AND stamps = ?"
)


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
        self._sql = sql
        self._before = row
        self._added: list[tuple[int, bytes]] = []
        self._stamps = row.stamps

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
        ids = [first + number for number in sorted(numbers)]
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
        if (checkpoints, writes) != (self._before.checkpoints, self._before.writes):
            raise DamageError(
                f"it has {checkpoints} checkpoints and {writes} sets of writes, "
                f"of {self._before.checkpoints} and {self._before.writes} that were stored"
            )

    def invalidate_caches(self) -> None:
        """Make every process drop what it has cached, because rows are being removed."""
        self._stamps = b""

    def stamp(self) -> tuple[str, Row]:
        """The statement that records this write, and that matches no row if another came first."""
        stamps = os.urandom(STAMP_BYTES) + self._stamps[: STAMP_BYTES * (_KEPT_STAMPS - 1)]
        self.row = self.row._replace(stamps=stamps)
        return _UPDATE, (*self.row[1:], self.row.id, self._before.stamps)

    def abandon(self) -> None:
        """Forget the items of a write that was not committed."""
        for number, key in self._added:
            self.cached.remove(number, key)
        self.cached.checkpoints.clear()
        self.cached.long_list = None


def insert_rows(sql: "Sql", tables: Mapping[str, Sequence[Row]]) -> None:
    for table, rows in tables.items():
        sql.insert(f"{table} ({', '.join(COLUMNS[table])})", rows)


@lru_cache(maxsize=256)
def update_and_insert(update: str, row_counts: tuple[tuple[str, int], ...]) -> str:
    """One PostgreSQL statement that runs `update` and, only if that matches a row, inserts into each table."""
    steps = [f"updated AS ({update} RETURNING 1)"]
    for table, count in row_counts:
        row = ", ".join(f"?::{_POSTGRES_INTEGERS.get(column, 'bytea')}" for column in COLUMNS[table])
        source = f"SELECT new_rows.* FROM updated, (VALUES {', '.join([f'({row})'] * count)}) AS new_rows"
        steps.append(f"into_{table} AS (INSERT INTO {table} ({', '.join(COLUMNS[table])}) {source})")
    return f"WITH {', '.join(steps)} SELECT 1 FROM updated"
