"""The reader of items from SQL: by address, by id, and in order under a filter."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

import numpy as np
from langgraph.store.base import Item, ListNamespacesOp, MatchCondition, SearchItem
from numpy.typing import NDArray

from langmem_nodes._core.cache import Cache
from langmem_nodes._sql.statements import chunks, placeholders
from langmem_nodes._store import values
from langmem_nodes._store.extras import Address, Namespace, Stored
from langmem_nodes._store.filters import Filter
from langmem_nodes._store.schema import StoreSql

FEW = 1000
"""A condition that fewer items meet is worth starting from."""

_NAMESPACES_AT_ONCE = 200
_PREFIXES_AT_ONCE = 16
_LARGEST_PAGE = 2000
_LARGEST_CACHED_HIT = 16_000
_PLACE = "i.namespace, i.id"
_ITEM = f"{_PLACE}, i.item_key, i.value, i.created_at, i.updated_at, i.ttl"
_WITHOUT_VECTOR = " AND NOT EXISTS (SELECT 1 FROM langmem_vectors v WHERE v.item = i.id AND v.generation = {:d})"
_WITH_VECTORS = (
    f"SELECT {_ITEM}, v.vectors, v.token_bits, i.address, i.changed FROM langmem_items i "
    "LEFT JOIN langmem_vectors v ON v.item = i.id AND v.generation = ?"
)


class Row(NamedTuple):
    """An item as it is read."""

    namespace: Namespace
    namespace_id: int
    id: int
    key: str
    value: dict[str, Any]
    created_at: int
    updated_at: int
    ttl: int | None

    def item(self) -> Item:
        created, updated = values.to_datetime(self.created_at), values.to_datetime(self.updated_at)
        return Item(value=self.value, key=self.key, namespace=self.namespace, created_at=created, updated_at=updated)

    def search_item(self, score: float | None) -> SearchItem:
        created, updated = values.to_datetime(self.created_at), values.to_datetime(self.updated_at)
        return SearchItem(self.namespace, self.key, self.value, created, updated, score)


class Hit(NamedTuple):
    """An item with its vectors, of which it may have none."""

    row: Row
    vectors: NDArray[np.float32]
    token_bits: bytes | None
    address: bytes

    def stored(self, keyword: float = 0.0) -> Stored:
        vector = self.vectors[0] if len(self.vectors) else None
        return Stored(self.row.namespace, self.row.key, self.row.value, vector, self.token_bits, keyword)


HitCache = Cache[tuple[int, ...], Hit]
"""Hits by generation, id, change number and time of update, so that none can be stale."""


class NamespaceSet(NamedTuple):
    """The namespaces that a search covers."""

    paths: dict[int, bytes]
    """By id, which is the order in which they were first written."""
    changed: tuple[int, int]
    """The number and stamp of the last commit to any of them."""
    prefix: Namespace | None = None
    """Set when they are all of the namespaces under this prefix."""


class Reader:
    """One connection's reads. With `omit_expired`, an item past its time is as good as deleted."""

    def __init__(
        self, sql: StoreSql, *, omit_expired: bool, page_ends: Cache[tuple[Any, ...], tuple[int, int]]
    ) -> None:
        self.sql = sql
        self._page_ends = page_ends
        self._live = f" AND (i.expires_at IS NULL OR i.expires_at > {values.now()})" if omit_expired else ""

    def under(self, prefixes: Sequence[Namespace]) -> dict[Namespace, NamespaceSet]:
        """The namespaces under each prefix."""
        stamp = "COALESCE((SELECT c.stamp FROM langmem_commits c WHERE c.head = n.changed), 0)"
        found = {}
        for part in chunks(list(dict.fromkeys(prefixes)), _PREFIXES_AT_ONCE):
            conditions, bounds = zip(*map(_under, part), strict=True)
            query = f"SELECT id, path, changed, {stamp} FROM langmem_namespaces n WHERE {' OR '.join(conditions)}"
            rows = sorted(self.sql.rows(query, *chain(*bounds)))
            for prefix, start in zip(part, map(values.to_path, part), strict=True):
                own = [row for row in rows if row[1].startswith(start)]
                changed = max(((row[2], row[3]) for row in own), default=(0, 0))
                found[prefix] = NamespaceSet({row[0]: row[1] for row in own}, changed, prefix)
        return found

    def exactly(self, groups: Sequence[Sequence[Namespace]]) -> list[NamespaceSet]:
        wanted = [set(map(values.to_path, group)) for group in groups]
        every = list(set().union(*wanted))
        rows = sorted(self.sql.rows_in("SELECT id, path FROM langmem_namespaces WHERE path IN ({})", every))
        return [NamespaceSet({number: path for number, path in rows if path in paths}, (0, 0)) for paths in wanted]

    def get(self, wanted: dict[bytes, Namespace]) -> dict[bytes, Row]:
        query = f"SELECT {_ITEM}, i.address FROM langmem_items i WHERE i.address IN ({{}}){self._live}"
        return {raw[7]: to_row(wanted[raw[7]], raw) for raw in self.sql.rows_in(query, list(wanted))}

    def hits(
        self,
        column: Literal["id", "address"],
        wanted: Sequence[Any],
        layout: tuple[int, int],
        name: Callable[[int, bytes], Namespace | None],
        hit_cache: HitCache | None,
    ) -> list[Hit]:
        """The items that exist, in any order. `layout` is the vectors' generation and size.

        `name` gives the namespace from its id and the item's address, or `None` to leave the item out. With a cache,
        SQL is asked only whether an item has changed, and values are shared between calls: do not hand them to users.
        """
        generation, dims = layout
        found = []
        if hit_cache:
            query = f"SELECT i.id, i.changed, i.updated_at FROM langmem_items i WHERE i.{column} IN ({{}}){self._live}"
            keys = [(generation, *row) for row in self.sql.rows_in(query, wanted)]
            known = hit_cache.get_many(keys)
            found = list(known.values())
            column, wanted = "id", [key[1] for key in keys if key not in known]
        for raw in self.sql.rows_in(f"{_WITH_VECTORS} WHERE i.{column} IN ({{}}){self._live}", wanted, generation):
            namespace_id, item, _, value, _, updated_at, _, vectors, token_bits, address, changed = raw
            if namespace := name(namespace_id, address):
                matrix = np.frombuffer(vectors or b"", "<f4").reshape(-1, dims or 1)
                found.append(Hit(to_row(namespace, raw), matrix, token_bits, address))
                if hit_cache and vectors and len(value) + len(vectors) <= _LARGEST_CACHED_HIT:
                    hit_cache.put((generation, item, changed, updated_at), found[-1])
        return found

    def stored(self, wanted: dict[bytes, Address], layout: tuple[int, int], hit_cache: HitCache) -> list[Stored]:
        hits = self.hits("address", list(wanted), layout, lambda _, address: wanted[address][0], hit_cache)
        by_address = {hit.address: hit for hit in hits}
        return [by_address[address].stored() for address in wanted if address in by_address]

    def page(
        self, scope: NamespaceSet, filter: Filter, offset: int, limit: int, *, without: int | None = None
    ) -> list[Row]:
        """Matches in order; with `without`, only those that have no vector of that generation.

        Where each page ended is remembered until the namespaces change, so that paging to the end is linear.
        """
        if not limit or not scope.paths:
            return []
        search = (scope.prefix, len(scope.paths), scope.changed, filter.key, without)
        start = self._page_ends.get((*search, offset)) if offset else (0, 0)
        spans = self._plan(scope, filter)[0]
        also = "" if without is None else _WITHOUT_VECTOR.format(without)
        if start is None and filter.exact_in_sql:
            # The skipped items need not be read.
            skipped = self._scan(_PLACE, scope, spans, also, (0, 0), offset)
            last = next(islice(skipped, offset - 1, None), None)
            if last is None:
                return []
            start = (last[0], last[1])
        skip = offset if start is None else 0
        matches = _matching(self._scan(_ITEM, scope, spans, also, start or (0, 0), skip + limit), scope, filter)
        found = list(islice(matches, skip, skip + limit))
        if len(found) == limit and not self._live:
            self._page_ends.put((*search, offset + limit), (found[-1].namespace_id, found[-1].id))
        return found

    def ids(self, scope: NamespaceSet, filter: Filter, most: int | None = None) -> list[int]:
        """The ids of the matches."""
        return self._ids(scope, filter, self._plan(scope, filter)[0], most)

    def ids_if_few(self, scope: NamespaceSet, filter: Filter) -> list[int] | None:
        """The ids of the matches, if one of the conditions is met by few items; otherwise `None`."""
        spans, fewest = self._plan(scope, filter, measure=True)
        if fewest == FEW:
            return None
        return self._ids(scope, filter, spans, None) if fewest else []

    def _ids(
        self, scope: NamespaceSet, filter: Filter, spans: list[tuple[bytes, bytes]], most: int | None
    ) -> list[int]:
        scanned = self._scan(_PLACE if filter.exact_in_sql else _ITEM, scope, spans, "", (0, 0), _LARGEST_PAGE)
        if filter.exact_in_sql:
            return [raw[1] for raw in islice(scanned, most)]
        return [row.id for row in islice(_matching(scanned, scope, filter), most)]

    def _plan(
        self, scope: NamespaceSet, filter: Filter, *, measure: bool = False
    ) -> tuple[list[tuple[bytes, bytes]], int]:
        """The conditions for SQL, the one to start from first; and how many meet that one, if fewer than `FEW`."""
        equalities = [span for span in filter.spans if span[0] == span[1]]
        obvious = len(filter.spans) == len(equalities) == 1 and not measure
        if not filter.spans or obvious or len(scope.paths) > _NAMESPACES_AT_ONCE:
            return equalities, FEW
        # No planner knows how many items have status=active or slot=home, so count, up to a point.
        count = (
            "(SELECT COUNT(*) FROM (SELECT 1 FROM langmem_fields "
            f"WHERE namespace IN ({placeholders(list(scope.paths))}) AND entry BETWEEN ? AND ? LIMIT {FEW}) AS c)"
        )
        parameters = chain.from_iterable((*scope.paths, *span) for span in filter.spans)
        counts = self.sql.rows(f"SELECT {', '.join([count] * len(filter.spans))}", *parameters)[0]
        fewest, best = min(zip(counts, filter.spans, strict=True))
        if fewest == FEW:
            return equalities, FEW
        return [best, *(span for span in equalities if span != best)], fewest

    def namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        conditions = op.match_conditions or ()
        prefix = next((tuple(each.path) for each in conditions if each.match_type == "prefix"), ())
        where, bounds = _under(prefix[: prefix.index("*")] if "*" in prefix else prefix)
        if self._live:
            where += f" AND EXISTS (SELECT 1 FROM langmem_items i WHERE i.namespace = n.id{self._live})"
        query = f"SELECT path FROM langmem_namespaces n WHERE {where} AND path > ? ORDER BY path LIMIT {_LARGEST_PAGE}"
        found: dict[Namespace, None] = {}
        after = b""
        while len(found) < op.offset + op.limit and (rows := self.sql.rows(query, *bounds, after)):
            for (path,) in rows:
                namespace = values.to_namespace(path)
                if all(_fits(condition, namespace) for condition in conditions):
                    found[namespace[: op.max_depth]] = None
            after = rows[-1][0]
        return list(found)[op.offset : op.offset + op.limit]

    def _scan(
        self,
        columns: str,
        scope: NamespaceSet,
        spans: list[tuple[bytes, bytes]],
        also: str,
        after: tuple[int, int],
        n: int,
    ) -> Iterator[Any]:
        """Raw rows past the (namespace, item) `after`, read a page at a time; the caller expects to want `n`."""
        source, namespace, item = "langmem_items i", "i.namespace", "i.id"
        where = ""
        parameters: list[bytes] = []
        if spans:
            # SQLite takes CROSS JOIN as the order to join in.
            source, namespace, item = "langmem_fields f CROSS JOIN langmem_items i", "f.namespace", "f.item"
            low, high = spans[0]
            where = " AND i.id = f.item AND f.entry " + ("= ?" if low == high else "BETWEEN ? AND ?")
            where += (
                " AND EXISTS (SELECT 1 FROM langmem_fields g"
                " WHERE g.namespace = f.namespace AND g.entry = ? AND g.item = f.item)"
            ) * len(spans[1:])
            parameters = [*dict.fromkeys(spans[0]), *(entry for entry, _ in spans[1:])]
        query = (
            f"SELECT {columns} FROM {source} WHERE {{}}{where}{also}{self._live} ORDER BY {namespace}, {item} LIMIT ?"
        )
        size = min(n, _LARGEST_PAGE)
        for group in chunks([number for number in scope.paths if number >= after[0]], _NAMESPACES_AT_ONCE):
            while group:
                resumed = group[0] == after[0]
                if resumed:
                    span, bounds = f"{namespace} = ? AND {item} > ?", list(after)
                else:
                    span, bounds = f"{namespace} IN ({placeholders(group)})", list(group)
                rows = self.sql.rows(query.format(span), *bounds, *parameters, size)
                yield from rows
                if len(rows) < size:
                    group = group[1:] if resumed else ()
                else:
                    after = (rows[-1][0], rows[-1][1])
                    size = min(size * 4, _LARGEST_PAGE)
                    group = group[group.index(after[0]) :]


def _matching(scanned: Iterator[Any], scope: NamespaceSet, filter: Filter) -> Iterator[Row]:
    namespaces = cache(lambda number: values.to_namespace(scope.paths[number]))
    for raw in scanned:
        row = to_row(namespaces(raw[0]), raw)
        if filter.matches(row.value):
            yield row


def to_row(namespace: Namespace, raw: Any) -> Row:
    return Row(namespace, raw[0], raw[1], values.to_text(raw[2]), values.load(raw[3]), raw[4], raw[5], raw[6])


def _under(prefix: Namespace) -> tuple[str, tuple[bytes, ...]]:
    path = values.to_path(prefix)
    return ("path >= ? AND path < ?", (path, path[:-1] + b"\1")) if prefix else ("1 = 1", ())


def _fits(condition: MatchCondition, namespace: Namespace) -> bool:
    size = len(condition.path)
    if size > len(namespace):
        return False
    labels = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return all(wanted in ("*", label) for wanted, label in zip(condition.path, labels, strict=True))
