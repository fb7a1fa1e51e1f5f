"""The store's reads, each from its arguments to its results: `BaseStore`'s operations, rankings and fetches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from langgraph.store.base import GetOp, ListNamespacesOp, Result, SearchOp
from numpy.typing import NDArray

from langmem_nodes._core.cache import EmbeddingCache
from langmem_nodes._sql import Database
from langmem_nodes._store import field_index, values
from langmem_nodes._store.extras import Address, Namespace, Pool, Stored
from langmem_nodes._store.filters import filter_of
from langmem_nodes._store.hits import HitCache, HitReader
from langmem_nodes._store.index_manager import ActiveIndex, IndexManager
from langmem_nodes._store.own_commits import Streak
from langmem_nodes._store.reader import NamespaceSet, PageEnds, Reader, Row
from langmem_nodes._store.schema import Commit, State, StoreSql, reading
from langmem_nodes._store.search import Ranker, Ranking
from langmem_nodes.errors import InputError, SetupError, UnavailableError

_T = TypeVar("_T")
_Scored = list[tuple[Row, float | None]]


@dataclass(slots=True)
class Queries:
    """One call's reads, and what they need of their store."""

    database: Database
    indexes: IndexManager
    omit_expired: bool
    embedding_cache: EmbeddingCache
    page_ends: PageEnds
    hit_cache: HitCache
    streak: Streak
    ranked_at: Commit | None = None
    """The last commit that `rank` saw, unless items can expire without one."""
    _given_up: set[int] = field(default_factory=set)
    """The namespaces whose field index this call has asked for already."""

    def run(self, ops: dict[int, GetOp | SearchOp | ListNamespacesOp], results: list[Result]) -> set[int]:
        """Fill in `results`, and give the items whose time to live starts again."""
        return self._with_field_indexes(lambda: self._run(ops, results))

    def rank(self, query: str, vector: NDArray[np.float32] | None, pools: Sequence[Pool]) -> list[list[Stored]]:
        """For each pool, its best items by `vector`, then its other best by the keywords of `query`."""
        if not self.indexes.embedder:
            return [[] for _ in pools]
        return self._with_field_indexes(lambda: self._rank(query, vector, pools))

    def fetch(self, addresses: Sequence[Address], commit: Commit | None) -> list[Stored]:
        """Those of the items that exist, in the order asked, with their vectors. They are no older than `commit`."""
        wanted = {values.address(values.to_path(namespace), key): namespace for namespace, key in addresses}
        if not wanted:
            return []
        _, generation, dims = self.indexes.active().layout if self.indexes.embedder else ("", 0, 0)
        source = HitReader(generation, dims, lambda _, address: wanted[address], self.hit_cache, commit, self.streak)
        hits, rest = source.cached(list(wanted))
        if rest:
            with reading(self.database) as sql:
                hits += source.read(self._reader(sql), "address", rest)
        found = {hit.address: hit.stored for hit in hits}
        if commit and rest:
            self.hit_cache.note_absent([address for address in rest if address not in found], commit)
        return [found[address] for address in wanted if address in found]

    @contextmanager
    def index_reader(self, paths: Sequence[bytes] = ()) -> Iterator[tuple[ActiveIndex, Reader, State, list[Any]]]:
        """A reader, with the index of the embedder that the database serves now, and the rows of some namespaces."""
        while True:
            active = self.indexes.active()
            with reading(self.database) as sql:
                state, namespaces = sql.state_with_namespaces(paths)
                if self.indexes.is_current(active, state):
                    yield active, self._reader(sql), state, namespaces
                    return

    def _reader(self, sql: StoreSql) -> Reader:
        return Reader(sql, omit_expired=self.omit_expired, page_ends=self.page_ends, given_up=self._given_up)

    def _with_field_indexes(self, read: Callable[[], _T]) -> _T:
        while True:
            try:
                return read()
            except field_index.FieldIndexNeededError as error:
                namespaces = error.namespaces
            self._given_up.update(namespaces)
            # A database that cannot be written to is still read, item by item.
            with suppress(UnavailableError, SetupError):
                field_index.build(self.database, namespaces)

    def _run(self, ops: dict[int, GetOp | SearchOp | ListNamespacesOp], results: list[Result]) -> set[int]:
        gets: list[tuple[int, GetOp, bytes]] = []
        ranked: dict[int, SearchOp] = {}
        pages: dict[int, SearchOp] = {}
        listings: dict[int, ListNamespacesOp] = {}
        wanted: dict[bytes, Namespace] = {}
        for number, op in ops.items():
            if isinstance(op, GetOp):
                address = values.address(values.to_path(op.namespace), op.key)
                gets.append((number, op, address))
                wanted[address] = op.namespace
            elif isinstance(op, ListNamespacesOp):
                listings[number] = op
            else:
                (ranked if op.query and op.query.strip() and self.indexes.embedder else pages)[number] = op
        found = self._search(ranked) if ranked else {}
        refreshed: set[int] = set()
        if len(ranked) < len(ops):
            with reading(self.database) as sql:
                reader = self._reader(sql)
                rows, scopes = reader.look_up(wanted, [op.namespace_prefix for op in pages.values()])
                for number, op in pages.items():
                    page = reader.page(scopes[op.namespace_prefix], filter_of(op.filter), op.offset, op.limit)
                    found[number] = [(row, None) for row in page]
                for number, listing in listings.items():
                    results[number] = reader.namespaces(listing)
            for number, get, address in gets:
                row = rows.get(address)
                results[number] = row and row.item()
                if row and get.refresh_ttl and row.ttl is not None:
                    refreshed.add(row.id)
        for number, op in (ranked | pages).items():
            results[number] = [row.search_item(score) for row, score in found[number]]
            if op.refresh_ttl:
                refreshed.update(row.id for row, _ in found[number] if row.ttl is not None)
        return refreshed

    def _rank(self, query: str, vector: NDArray[np.float32] | None, pools: Sequence[Pool]) -> list[list[Stored]]:
        paths = [set(map(values.to_path, pool.namespaces)) for pool in pools]
        with self.index_reader(list(set().union(*paths))) as (active, reader, state, namespaces):
            if vector is not None and (len(vector) != active.layout.dims or not np.isfinite(vector).all()):
                raise InputError(
                    f"The vector must be {active.layout.dims} finite numbers. Take it from the store's embedder."
                )
            self.ranked_at = None if self.omit_expired else state.commit
            rankings = []
            for pool, wanted in zip(pools, paths, strict=True):
                scope = NamespaceSet.of([row for row in namespaces if row[1] in wanted], state.commit)
                rankings.append(Ranking(scope, filter_of(pool.filter), pool.limit, vector))
            ranker = Ranker(reader, state, active.follower, exact=False, hit_cache=self.hit_cache)
            return [[ranker.hits[item].stored for item in items] for items in ranker.rank_with_words(rankings, query)]

    def _search(self, ops: dict[int, SearchOp]) -> dict[int, _Scored]:
        filters = [filter_of(op.filter) for op in ops.values()]
        while True:
            embedder = self.indexes.active().embedder
            queries = embedder.encode([op.query or "" for op in ops.values()], query=True, cache=self.embedding_cache)
            with self.index_reader() as (active, reader, state, _):
                if active.embedder is not embedder:
                    continue
                _, scopes = reader.look_up({}, [op.namespace_prefix for op in ops.values()])
                rankings = []
                for op, filter, query in zip(ops.values(), filters, queries, strict=True):
                    limit = op.offset + op.limit if op.limit else 0
                    rankings.append(Ranking(scopes[op.namespace_prefix], filter, limit, query.vector))
                ranker = Ranker(reader, state, active.follower, exact=True)
                found: dict[int, _Scored] = {}
                for (number, op), ranking, hits in zip(ops.items(), rankings, ranker.rank(rankings), strict=True):
                    found[number] = [(ranker.hits[item].row, score) for item, score in hits[op.offset :]]
                    # As in InMemoryStore, items that have no vector follow, with no score.
                    skip = max(0, op.offset - len(hits))
                    room = op.limit - len(found[number])
                    rest = reader.page(ranking.scope, ranking.filter, skip, room, without=state.generation)
                    found[number] += [(row, None) for row in rest]
                return found
