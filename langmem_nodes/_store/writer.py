"""The writer of items. One transaction changes them, their field entries, their vectors and the change log."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import orjson
from langgraph.store.base import InvalidNamespaceError, PutOp

from langmem_nodes._sql import Database
from langmem_nodes._sql.statements import HALF_LIST, chunks, placeholders
from langmem_nodes._store import filters, values
from langmem_nodes._store.embedder import is_paths, texts_at
from langmem_nodes._store.field_index import ENTRIES
from langmem_nodes._store.own_commits import OwnCommit
from langmem_nodes._store.schema import ALL_ITEMS, LONGEST_NAMESPACE, State, StoreSql, locked, reading, to_state
from langmem_nodes._text.embeddings import Encoded
from langmem_nodes.errors import InputError, TooLargeError

KEPT_REMOVALS = 10_000
"""An index that falls further behind than this is rebuilt."""

DIGEST_SIZE = 16
_FLOAT = np.dtype("<f4")
VECTORS = "langmem_vectors (item, generation, changed, paths, digests, vectors, token_bits)"
REMOVALS = "langmem_removals (changed, item)"
_CHANGING = ("changed", "updated_at", "ttl", "expires_at", "paths", "value")
_ITEMS = f"langmem_items (id, address, namespace, created_at, item_key, {', '.join(_CHANGING)})"
_REUSABLE = (
    "SELECT i.address, v.digests, v.vectors, v.token_bits FROM langmem_items i "
    "LEFT JOIN langmem_vectors v ON v.item = i.id AND v.generation = ? WHERE i.address IN ({})"
)
_OLDS = (
    f"SELECT {'NULL, ' * 10}i.address, i.id, i.value, v.paths, v.digests, "
    "EXISTS (SELECT 1 FROM langmem_vectors w WHERE w.item = i.id) FROM langmem_items i "
    "LEFT JOIN langmem_vectors v ON v.item = i.id AND v.generation = (SELECT generation FROM langmem_store) "
    "WHERE i.address "
)
_DROP_ENTRIES = "DELETE FROM langmem_fields WHERE namespace = ? AND item = ? AND entry IN ({})"
_DROP_NAMESPACES = (
    "DELETE FROM langmem_namespaces WHERE id IN ({}) "
    "AND NOT EXISTS (SELECT 1 FROM langmem_items WHERE namespace = langmem_namespaces.id)"
)
_ENTRIES_AT_ONCE = 64
_Row = tuple[Any, ...]


@dataclass(slots=True)
class Put:
    """A checked `PutOp`. Without `data` it is a delete."""

    address: bytes
    path: bytes
    key: bytes = b""
    data: bytes | None = None
    value: dict[str, Any] | None = None
    ttl: int | None = None
    asked_paths: bytes | None = None
    """The put's own `index`, as a JSON list. `None` leaves it to the store."""
    paths: bytes = b"[]"
    texts: Sequence[str] = ()
    digests: bytes = b""


class Old(NamedTuple):
    """What a put replaces."""

    address: bytes
    id: int
    data: bytes
    paths: bytes | None
    digests: bytes | None
    has_vectors: bool
    """Of any generation. `paths` and `digests` are those of the one that serves."""


class Before(NamedTuple):
    """What a write finds."""

    state: State
    namespaces: dict[bytes, tuple[int, int]]
    """By path, the id and `fields_until`."""
    olds: dict[bytes, Old]


def prepare(op: PutOp, default_paths: bytes | None) -> Put:
    """Check a put and serialize it. `default_paths` is `None` in a store without an index."""
    path = values.to_path(op.namespace)
    address = values.address(path, op.key)
    if op.value is None:
        return Put(address, path)
    if not op.namespace:
        raise InvalidNamespaceError("Namespace cannot be empty.")
    if len(path) > LONGEST_NAMESPACE:
        raise TooLargeError(f"The namespace is {len(path):,} bytes; the limit is {LONGEST_NAMESPACE:,}. Shorten it.")
    if not (op.index is None or op.index is False or is_paths(op.index)):
        raise InputError(f"index={op.index!r} is not a list of paths. Use None, False or a list such as ['text'].")
    asked = None if op.index is None else orjson.dumps(op.index or [])
    data, value = values.dump(op.value)
    put = Put(address, path, values.to_bytes(op.key), data, value, values.to_duration(op.ttl), asked)
    if default_paths:
        put.paths = asked or default_paths
        put.texts = texts_at(value, put.paths)
        put.digests = digests(put.texts)
    return put


def digests(texts: Iterable[str]) -> bytes:
    return b"".join([values.digest(values.to_bytes(text)) for text in texts])


def pack(texts: Sequence[str], encoded: Mapping[str, Encoded]) -> tuple[bytes, bytes | None]:
    """The `vectors` and `token_bits` columns."""
    first = encoded[texts[0]]
    vectors = first.vector if len(texts) == 1 else np.concatenate([encoded[text].vector for text in texts])
    return vectors.astype(_FLOAT, copy=False).tobytes(), first.token_bits


def reusable(sql: StoreSql, puts: Sequence[Put], generation: int) -> dict[str, Encoded]:
    """Those of the puts' texts whose vectors SQL has already."""
    stored = {row[0]: row for row in sql.rows_in(_REUSABLE, [put.address for put in puts], generation) if row[1]}
    if not stored:
        return {}
    known: dict[str, Encoded] = {}
    firsts = {put.texts[0] for put in puts}
    for put in puts:
        if row := stored.get(put.address):
            _, old, data, bits = row
            places = {old[at : at + DIGEST_SIZE]: at // DIGEST_SIZE for at in range(0, len(old), DIGEST_SIZE)}
            vectors = np.frombuffer(data, "<f4").reshape(len(places), -1)
            for number, text in enumerate(put.texts):
                place = places.get(put.digests[number * DIGEST_SIZE : (number + 1) * DIGEST_SIZE])
                # Token bits are kept for a first text alone, so one that becomes first is embedded again.
                if place == 0 or (place and (bits is None or text not in firsts)):
                    known[text] = Encoded(vectors[place], None if place else bits)
    return known


def read_before(sql: StoreSql, puts: Sequence[Put]) -> Before:
    """All that a write has to know, with one statement for some hundred puts."""
    rows: list[Any] = []
    for part in chunks(puts, HALF_LIST):
        query, paths = sql.namespaces_query(list({put.path for put in part}), ", NULL" * len(Old._fields))
        among, addresses = sql.among([put.address for put in part])
        rows += sql.rows(f"{query} UNION ALL {_OLDS}{among}", *paths, *addresses)
    namespaces = {row[8]: (row[7], row[9]) for row in rows if row[7] is not None}
    return Before(to_state(rows), namespaces, {row[10]: Old._make(row[10:]) for row in rows if row[10]})


def apply(
    sql: StoreSql, before: Before, puts: Sequence[Put], encoded: Mapping[str, Encoded] | None, *, filtered: bool = False
) -> OwnCommit | None:
    """Write puts with distinct addresses. `encoded` has all of their texts, or is `None` without an embedder.

    With `filtered`, a new namespace has its field index from the start, unless its first put has `index=False`.
    """
    state = before.state
    changes = _Changes(before, encoded, filtered)
    for put in puts:
        changes.add(put, before.olds.get(put.address))
    if changes.head == state.head:
        return None
    changes.write(sql)
    commit = sql.record_commit(state.head, changes.head, changes.touched)
    # Looking once in a while is enough to keep the log short.
    if changes.head * 10 // KEPT_REMOVALS != state.head * 10 // KEPT_REMOVALS:
        query = "SELECT changed FROM langmem_removals WHERE changed <= ? ORDER BY changed DESC LIMIT 1 OFFSET ?"
        for (last,) in sql.rows(query, state.head, KEPT_REMOVALS):
            sql.run("DELETE FROM langmem_removals WHERE changed <= ?", last)
            sql.run("UPDATE langmem_store SET trimmed = ?", last)
    return OwnCommit(commit, state.commit, [put.address for put in puts], changes.reach_index)


def refresh(sql: StoreSql, ids: Iterable[int]) -> None:
    """Start these items' time to live again."""
    sql.run_in("UPDATE langmem_items SET expires_at = ttl + ? WHERE id IN ({})", list(ids), values.now())


def delete_expired(database: Database) -> int:
    """Delete and count the items whose time to live is up, in short transactions that let other writers in."""
    query = (
        "SELECT i.address, (SELECT n.path FROM langmem_namespaces n WHERE n.id = i.namespace) FROM langmem_items i "
        "WHERE i.expires_at <= ? LIMIT 500"
    )
    now = values.now()
    count = 0
    while True:
        with reading(database) as sql:
            if not sql.rows(query, now):
                return count
        with locked(database) as sql:
            if expired := [Put(address, path) for address, path in sql.rows(query, now)]:
                apply(sql, read_before(sql, expired), expired, None)
        count += len(expired)


class _Changes:
    """Gathers the rows of a batch, so that each table is written with few statements."""

    def __init__(self, before: Before, encoded: Mapping[str, Encoded] | None, filtered: bool) -> None:
        self.head = before.state.head
        self.touched: set[int] = set()
        self._generation, self._namespaces = before.state.generation, before.namespaces
        self._encoded, self._filtered = encoded, filtered
        self._now = values.now()
        self._new_namespaces: list[_Row] = []
        self._filled: set[int] = set()
        """The namespaces that are put into, and so cannot be left empty."""
        self._items: list[_Row] = []
        self._changes_items = False
        self._dropped_items: list[int] = []
        self._new_entries: list[_Row] = []
        self._dropped_entries: defaultdict[str, list[_Row]] = defaultdict(list)
        """By the statement, which depends on how many of an item's entries go."""
        self._new_vectors: list[_Row] = []
        self._touched_vectors: list[_Row] = []
        self._dropped_vectors: list[int] = []
        self._removals: list[_Row] = []

    @property
    def reach_index(self) -> bool:
        return bool(self._new_vectors or self._touched_vectors or self._dropped_vectors or self._removals)

    def add(self, put: Put, old: Old | None) -> None:
        if not put.data and not old:
            return
        self.head = change = self.head + 1
        if put.path not in self._namespaces:
            self._namespaces[put.path] = change, ALL_ITEMS if self._filtered and put.asked_paths != b"[]" else 0
            self._new_namespaces.append((put.path, *self._namespaces[put.path]))
        namespace, fields_until = self._namespaces[put.path]
        item = old.id if old else change
        self.touched.add(namespace)
        if put.data:
            expires_at = None if put.ttl is None else self._now + put.ttl
            changing = (change, self._now, put.ttl, expires_at, put.asked_paths, put.data)
            self._items.append((item, put.address, namespace, self._now, put.key, *changing))
            self._changes_items |= old is not None
            self._filled.add(namespace)
        else:
            self._dropped_items.append(item)
        has_entries = item <= fields_until
        before = values.load(old.data) if old and (has_entries or old.paths) else {}
        after = put.value or {}
        if has_entries:
            self._change_entries(namespace, item, filters.entries(before), filters.entries(after))
        if old and self._keeps_vectors(put, old):
            if set(filters.labels(before)) != set(filters.labels(after)):
                self._touched_vectors.append((change, item))
            return
        if old and old.has_vectors:
            self._dropped_vectors.append(item)
        if put.texts and self._encoded is not None:
            packed = pack(put.texts, self._encoded)
            self._new_vectors.append((item, self._generation, change, put.paths, put.digests, *packed))
        elif old and old.digests:
            self._removals.append((change, item))

    def write(self, sql: StoreSql) -> None:
        for statement, rows in self._dropped_entries.items():
            sql.run_many(statement, rows)
        sql.run_in("DELETE FROM langmem_vectors WHERE item IN ({})", self._dropped_vectors)
        sql.run_in("DELETE FROM langmem_items WHERE id IN ({})", self._dropped_items)
        sql.insert("langmem_namespaces (path, id, fields_until)", self._new_namespaces)
        # A statement that may update takes SQLite twice as long.
        sql.insert(_ITEMS, self._items, updating=_CHANGING if self._changes_items else ())
        sql.insert(ENTRIES, self._new_entries)
        sql.insert(VECTORS, self._new_vectors)
        sql.run_many("UPDATE langmem_vectors SET changed = ? WHERE item = ?", self._touched_vectors)
        sql.insert(REMOVALS, self._removals)
        sql.run_in(_DROP_NAMESPACES, list(self.touched - self._filled))

    def _change_entries(self, namespace: int, item: int, old: set[bytes], new: set[bytes]) -> None:
        for part in chunks(list(old - new), _ENTRIES_AT_ONCE):
            self._dropped_entries[_DROP_ENTRIES.format(placeholders(part))].append((namespace, item, *part))
        self._new_entries += [(namespace, entry, item) for entry in new - old]

    def _keeps_vectors(self, put: Put, old: Old) -> bool:
        if put.value is None or not old.paths:
            return False
        if self._encoded is not None:
            return (put.paths, put.digests) == (old.paths, old.digests)
        # A store without an index cannot make vectors, but need not lose those that are still right.
        return put.asked_paths in (None, old.paths) and digests(texts_at(put.value, old.paths)) == old.digests
