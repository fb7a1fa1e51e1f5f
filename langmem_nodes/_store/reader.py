"""The reader of items from SQL: by address, by id, and in order under a filter."""

from collections.abc import Iterator, Sequence, Set
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple

from langgraph.store.base import Item, ListNamespacesOp, MatchCondition, SearchItem

from langmem_nodes._core.cache import Cache
from langmem_nodes._sql.statements import HALF_LIST, chunks, placeholders
from langmem_nodes._store import values
from langmem_nodes._store.extras import Namespace
from langmem_nodes._store.field_index import FieldIndexNeededError
from langmem_nodes._store.filters import Filter
from langmem_nodes._store.schema import ALL_ITEMS, Commit, StoreSql

FEW = 1000
"""A condition that fewer items meet is worth starting from."""

_NAMESPACES_AT_ONCE = 200
_PREFIXES_AT_ONCE = 16
_LARGEST_PAGE = 2000
SCANNED_WITHOUT_INDEX = 100
"""A filter that has to read more items than this, beyond those that it gives, gets a field index."""
_SMALLEST_SIFTED_PAGE = 16
_NO_COMMIT = Commit(0, 0)
_PLACE = "i.namespace, i.id"
ITEM = f"{_PLACE}, i.item_key, i.value, i.created_at, i.updated_at, i.ttl"
_WITHOUT_VECTOR = " AND NOT EXISTS (SELECT 1 FROM langmem_vectors v WHERE v.item = i.id AND v.generation = {:d})"
_NAMESPACES = (
    "SELECT n.id, NULL, n.path, NULL, n.fields_until, (SELECT MAX(head) FROM langmem_commits), "
    "(SELECT stamp FROM langmem_commits ORDER BY head DESC LIMIT 1), NULL FROM langmem_namespaces n"
)
"""In the shape of an item with its address."""

PageEnds = Cache[tuple[Any, ...], tuple[tuple[int, int], Commit]]
"""By search and offset, the namespace and item at which a page ended, and the last commit before it was read."""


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


class NamespaceSet(NamedTuple):
    """The namespaces that a search covers."""

    paths: dict[int, bytes]
    """By id, which is the order in which they were first written."""
    unindexed: list[int]
    """Those whose field index is not whole."""
    commit: Commit
    """The last one when they were read."""
    prefix: Namespace | None = None
    """Set when they are all of the namespaces under this prefix."""

    @staticmethod
    def of(rows: Sequence[Any], commit: Commit, prefix: Namespace | None = None) -> "NamespaceSet":
        """From the id, path and `fields_until` of each, in order."""
        paths, unindexed = {}, []
        for number, path, until in rows:
            paths[number] = path
            if until != ALL_ITEMS:
                unindexed.append(number)
        return NamespaceSet(paths, unindexed, commit, prefix)


class Reader:
    """One connection's reads. With `omit_expired`, an item past its time is as good as deleted.

    A filtered read raises `FieldIndexNeededError`, unless the namespaces are among those `given_up`.
    """

    def __init__(self, sql: StoreSql, *, omit_expired: bool, page_ends: PageEnds, given_up: Set[int]) -> None:
        self.sql = sql
        self.live = f" AND (i.expires_at IS NULL OR i.expires_at > {values.now()})" if omit_expired else ""
        """A condition on the items `i`."""
        self._page_ends = page_ends
        self._given_up = given_up

    def look_up(
        self, wanted: dict[bytes, Namespace], prefixes: Sequence[Namespace]
    ) -> tuple[dict[bytes, Row], dict[Namespace, NamespaceSet]]:
        """Items by their addresses, and the namespaces under each prefix. Most batches take one statement."""
        items, scopes = {}, {}
        addresses, prefixes = list(wanted), list(dict.fromkeys(prefixes))
        while addresses or prefixes:
            among, parameters = self.sql.among(addresses[:HALF_LIST])
            query = f"SELECT {ITEM}, i.address FROM langmem_items i WHERE i.address {among}{self.live}"
            some, joint = prefixes[:_PREFIXES_AT_ONCE], f" UNION ALL {_NAMESPACES} WHERE "
            del addresses[:HALF_LIST], prefixes[:_PREFIXES_AT_ONCE]
            for prefix in some:
                condition, bounds = _under(prefix)
                query, parameters, joint = query + joint + condition, [*parameters, *bounds], " OR "
            namespaces, commit = [], _NO_COMMIT
            for raw in self.sql.rows(query, *parameters):
                if raw[1] is None:
                    namespaces.append((raw[0], raw[2], raw[4]))
                    commit = Commit(raw[5], raw[6])
                else:
                    items[raw[7]] = to_row(wanted[raw[7]], raw)
            namespaces.sort()
            for prefix in some:
                start = values.to_path(prefix)
                under = [row for row in namespaces if row[1].startswith(start)]
                scopes[prefix] = NamespaceSet.of(under, commit, prefix)
        return items, scopes

    def page(
        self, scope: NamespaceSet, filter: Filter, offset: int, limit: int, *, without: int | None = None
    ) -> list[Row]:
        """Matches in order; with `without`, only those that have no vector of that generation.

        Where each page ended is remembered until the namespaces change, so that paging to the end is linear.
        """
        if not limit or not scope.paths:
            return []
        search = (hash(tuple(scope.paths)), filter.key, without)
        start = self._page_end(scope, (*search, offset)) if offset else (0, 0)
        spans = self._plan(scope, filter)[0]
        also = "" if without is None else _WITHOUT_VECTOR.format(without)
        is_exact = _is_exact_in_sql(scope, filter)
        if start is None and is_exact:
            # The skipped items need not be read.
            skipped = self._scan(_PLACE, scope, spans, also, (0, 0), offset)
            last = next(islice(skipped, offset - 1, None), None)
            if last is None:
                return []
            start = (last[0], last[1])
        skip = offset if start is None else 0
        size = skip + limit if is_exact else max(skip + limit, _SMALLEST_SIFTED_PAGE)
        scanned = self._scan(ITEM, scope, spans, also, start or (0, 0), size)
        found = list(islice(self._matching(scanned, scope, filter, limit), skip, skip + limit))
        if len(found) == limit and not self.live:
            self._page_ends.put((*search, offset + limit), ((found[-1].namespace_id, found[-1].id), scope.commit))
        return found

    def ids(self, scope: NamespaceSet, filter: Filter, most: int | None = None) -> list[int]:
        """The ids of the matches."""
        return self._ids(scope, filter, self._plan(scope, filter)[0], most)

    def ids_if_few(self, scope: NamespaceSet, filter: Filter) -> list[int] | None:
        """The ids of the matches, if one of the conditions is met by few items; otherwise `None`."""
        if self._may_index(scope, filter):
            return self.ids(scope, filter)
        spans, fewest = self._plan(scope, filter, measure=True)
        if fewest == FEW:
            return None
        return self._ids(scope, filter, spans, None) if fewest else []

    def _page_end(self, scope: NamespaceSet, key: tuple[Any, ...]) -> tuple[int, int] | None:
        end, commit = self._page_ends.get(key) or (None, scope.commit)
        return end if commit == scope.commit or self.sql.is_unchanged(scope.paths, commit) else None

    def _ids(
        self, scope: NamespaceSet, filter: Filter, spans: list[tuple[bytes, bytes]], most: int | None
    ) -> list[int]:
        if _is_exact_in_sql(scope, filter):
            return [raw[1] for raw in islice(self._scan(_PLACE, scope, spans, "", (0, 0), _LARGEST_PAGE), most)]
        size = SCANNED_WITHOUT_INDEX + 1 if self._may_index(scope, filter) else _LARGEST_PAGE
        scanned = self._scan(ITEM, scope, spans, "", (0, 0), size)
        return [row.id for row in islice(self._matching(scanned, scope, filter, 0), most)]

    def _may_index(self, scope: NamespaceSet, filter: Filter) -> bool:
        return bool(filter.spans) and not all(number in self._given_up for number in scope.unindexed)

    def _matching(self, scanned: Iterator[Any], scope: NamespaceSet, filter: Filter, given: int) -> Iterator[Row]:
        """The rows that pass the filter, of which the caller gives out `given`."""
        namespaces = cache(lambda number: values.to_namespace(scope.paths[number]))
        too_many = given + SCANNED_WITHOUT_INDEX if self._may_index(scope, filter) else None
        for count, raw in enumerate(scanned):
            if count == too_many:
                raise FieldIndexNeededError(scope.unindexed)
            row = to_row(namespaces(raw[0]), raw)
            if filter.matches(row.value):
                yield row

    def _plan(
        self, scope: NamespaceSet, filter: Filter, *, measure: bool = False
    ) -> tuple[list[tuple[bytes, bytes]], int]:
        """The conditions for SQL, the one to start from first; and how many meet that one, if fewer than `FEW`."""
        if scope.unindexed:
            return [], FEW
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
        if self.live:
            where += f" AND EXISTS (SELECT 1 FROM langmem_items i WHERE i.namespace = n.id{self.live})"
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
            f"SELECT {columns} FROM {source} WHERE {{}}{where}{also}{self.live} ORDER BY {namespace}, {item} LIMIT ?"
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


def _is_exact_in_sql(scope: NamespaceSet, filter: Filter) -> bool:
    return filter.exact_in_sql and not (filter.spans and scope.unindexed)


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
