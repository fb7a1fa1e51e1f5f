"""The writer of items. One transaction changes them, their field entries, their vectors and the change log."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from langgraph.store.base import InvalidNamespaceError, PutOp

from langmem_nodes._sql import Database
from langmem_nodes._sql.statements import HALF_LIST, chunks, placeholders
from langmem_nodes._store import filters, values
from langmem_nodes._store.embedder import Packed, is_paths, texts_at
from langmem_nodes._store.field_index import ENTRIES
from langmem_nodes._store.own_commits import OwnCommit
from langmem_nodes._store.schema import ALL_ITEMS, LONGEST_NAMESPACE, State, StoreSql, locked, reading, to_state
from langmem_nodes.errors import InputError, TooLargeError

KEPT_REMOVALS = 10_000
"""An index that falls further behind than this is rebuilt."""

DIGEST_SIZE = 16
VECTORS = "langmem_vectors (item, generation, changed, paths, digests, vectors, token_bits)"
REMOVALS = "langmem_removals (changed, item)"
_CHANGING = ("changed", "updated_at", "ttl", "expires_at", "paths", "value")
_ITEMS = f"langmem_items (id, address, namespace, created_at, item_key, {', '.join(_CHANGING)})"
_OLDS = (
    f"SELECT {'NULL, ' * 10}i.address, i.id, i.value, v.paths, v.digests, {{}}, "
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
    vectors: bytes | None
    token_bits: bytes | None
    has_vectors: bool
    """Of any generation. The fields above are those of the one that serves."""


_NO_OLD = ", NULL" * len(Old._fields)


class Before(NamedTuple):
    """What a write finds."""

    state: State
    namespaces: dict[bytes, tuple[int, int]]
    """By path, the id and `fields_until`."""
    olds: dict[bytes, Old]


def prepare(ops: Iterable[PutOp], default_paths: bytes | None) -> list[Put]:
    """Check puts and serialize them. `default_paths` is `None` in a store without an index."""
    puts: dict[bytes, Put] = {}
    last, path = None, b""
    for op in ops:
        namespace, key, given, index, ttl = op.namespace, op.key, op.value, op.index, op.ttl
        if namespace != last:
            last, path = namespace, values.to_path(namespace)
        address = values.address(path, key)
        # Of several puts to one key, the last counts.
        if given is None:
            puts[address] = Put(address, path)
            continue
        if not namespace:
            raise InvalidNamespaceError("Namespace cannot be empty.")
        if len(path) > LONGEST_NAMESPACE:
            raise TooLargeError(
                f"The namespace is {len(path):,} bytes; the limit is {LONGEST_NAMESPACE:,}. Shorten it."
            )
        if not (index is None or index is False or is_paths(index)):
            raise InputError(f"index={index!r} is not a list of paths. Use None, False or a list such as ['text'].")
        asked = None if index is None else orjson.dumps(index or [])
        data, value = values.dump(given)
        duration = None if ttl is None else values.to_duration(ttl)
        puts[address] = put = Put(address, path, values.to_bytes(key), data, value, duration, asked)
        if default_paths:
            put.paths = asked or default_paths
            put.texts = texts_at(value, put.paths)
            put.digests = digests(put.texts)
    return list(puts.values())


def digests(texts: Iterable[str]) -> bytes:
    return b"".join(map(values.text_digest, texts))


def pack(texts: Sequence[str], encoded: Mapping[str, Packed]) -> Packed:
    """The `vectors` and `token_bits` columns."""
    first = encoded[texts[0]]
    return first if len(texts) == 1 else (b"".join([encoded[text][0] for text in texts]), first[1])


def reusable(before: Before, puts: Sequence[Put]) -> dict[str, Packed]:
    """Those of the puts' texts whose vectors SQL has already."""
    known: dict[str, Packed] = {}
    if not before.olds:
        return known
    firsts = {put.texts[0] for put in puts if put.texts}
    for put in puts:
        if (old := before.olds.get(put.address)) and old.digests and old.vectors:
            places = {bytes(digest): place for place, digest in enumerate(chunks(old.digests, DIGEST_SIZE))}
            size = len(old.vectors) // len(places)
            for text, digest in zip(put.texts, chunks(put.digests, DIGEST_SIZE), strict=True):
                place = places.get(bytes(digest))
                # Token bits are kept for a first text alone, so one that becomes first is embedded again.
                if place == 0 or (place and (old.token_bits is None or text not in firsts)):
                    known[text] = old.vectors[place * size : (place + 1) * size], None if place else old.token_bits
    return known


def read_before(sql: StoreSql, puts: Sequence[Put], *, with_vectors: bool = False) -> Before:
    """All that a write has to know, with one statement for some hundred puts. `reusable` needs the vectors too."""
    of_olds = _OLDS.format("v.vectors, v.token_bits" if with_vectors else "NULL, NULL")
    states, namespaces, olds = [], {}, {}
    for start in range(0, len(puts), HALF_LIST):
        part = puts[start : start + HALF_LIST]
        query, paths = sql.namespaces_query(list({put.path for put in part}), _NO_OLD)
        among, addresses = sql.among([put.address for put in part])
        for row in sql.rows(f"{query} UNION ALL {of_olds}{among}", *paths, *addresses):
            if row[10]:
                olds[row[10]] = Old._make(row[10:])
                continue
            states.append(row)
            if row[7] is not None:
                namespaces[row[8]] = row[7], row[9]
    # The first state, so that a commit between two of the statements shows as a later one.
    return Before(to_state(states), namespaces, olds)


def apply(
    sql: StoreSql, before: Before, puts: Sequence[Put], encoded: Mapping[str, Packed] | None, *, filtered: bool = False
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

    def __init__(self, before: Before, encoded: Mapping[str, Packed] | None, filtered: bool) -> None:
        self.head = before.state.head
        self._generation, self._namespaces = before.state.generation, before.namespaces
        self._encoded, self._filtered = encoded, filtered
        self._now = values.now()
        self._new_namespaces: list[_Row] = []
        self._filled: set[int] = set()
        self._thinned: set[int] = set()
        """The namespaces that are put into, and those that are deleted from."""
        self._items: list[_Row] = []
        self._replaces = False
        self._dropped_items: list[int] = []
        self._new_entries: list[_Row] = []
        self._dropped_entries: defaultdict[str, list[_Row]] = defaultdict(list)
        """By the statement, which depends on how many of an item's entries go."""
        self._new_vectors: list[_Row] = []
        self._touched_vectors: list[_Row] = []
        self._dropped_vectors: list[int] = []
        self._removals: list[_Row] = []

    @property
    def touched(self) -> set[int]:
        return self._filled | self._thinned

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
        item, now = old.id if old else change, self._now
        if put.data:
            expires_at = None if put.ttl is None else now + put.ttl
            place = item, put.address, namespace, now, put.key
            self._items.append((*place, change, now, put.ttl, expires_at, put.asked_paths, put.data))
            self._filled.add(namespace)
        else:
            self._dropped_items.append(item)
            self._thinned.add(namespace)
        if old:
            if self._replace(put, old, namespace, has_entries=item <= fields_until):
                return
        elif item <= fields_until and put.value:
            self._new_entries += [(namespace, entry, item) for entry in filters.entries(put.value)]
        if put.texts and self._encoded is not None:
            vectors, token_bits = pack(put.texts, self._encoded)
            self._new_vectors.append((item, self._generation, change, put.paths, put.digests, vectors, token_bits))
        elif old and old.digests:
            self._removals.append((change, item))

    def write(self, sql: StoreSql) -> None:
        if self._replaces:
            for statement, rows in self._dropped_entries.items():
                sql.run_many(statement, rows)
            sql.run_many("UPDATE langmem_vectors SET changed = ? WHERE item = ?", self._touched_vectors)
            sql.run_in("DELETE FROM langmem_vectors WHERE item IN ({})", self._dropped_vectors)
            sql.run_in("DELETE FROM langmem_items WHERE id IN ({})", self._dropped_items)
            sql.insert(REMOVALS, self._removals)
        sql.insert("langmem_namespaces (path, id, fields_until)", self._new_namespaces)
        # A statement that may update takes SQLite twice as long.
        sql.insert(_ITEMS, self._items, updating=_CHANGING if self._replaces else ())
        sql.insert(ENTRIES, self._new_entries)
        sql.insert(VECTORS, self._new_vectors)
        if may_be_empty := self._thinned - self._filled:
            sql.run_in(_DROP_NAMESPACES, list(may_be_empty))

    def _replace(self, put: Put, old: Old, namespace: int, *, has_entries: bool) -> bool:
        """Deal with what the old item leaves behind. True if its vectors stay."""
        self._replaces = True
        before, after = values.load(old.data) if has_entries or old.paths else {}, put.value or {}
        if has_entries:
            self._change_entries(namespace, old.id, filters.entries(before), filters.entries(after))
        if self._keeps_vectors(put, old):
            if set(filters.labels(before)) != set(filters.labels(after)):
                self._touched_vectors.append((self.head, old.id))
            return True
        if old.has_vectors:
            self._dropped_vectors.append(old.id)
        return False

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
