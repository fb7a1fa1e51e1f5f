"""The store's reads, each from its arguments to its results: `BaseStore`'s operations, rankings and fetches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import numpy as np
from langgraph.store.base import GetOp, ListNamespacesOp, Result, SearchOp
from numpy.typing import NDArray

from langmem_nodes._core.cache import EmbeddingCache
from langmem_nodes._sql import Database
from langmem_nodes._store import field_index, values
from langmem_nodes._store.extras import Address, Pool, Stored
from langmem_nodes._store.filters import Filter
from langmem_nodes._store.hits import HitCache, HitReader
from langmem_nodes._store.index_manager import ActiveIndex, IndexManager
from langmem_nodes._store.reader import NamespaceSet, PageEnds, Reader, Row
from langmem_nodes._store.schema import State, StoreSql
from langmem_nodes._store.search import Ranker, Ranking
from langmem_nodes.errors import InputError, SetupError, UnavailableError

_T = TypeVar("_T")
_ANY = Filter(None)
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

    def fetch(self, addresses: Sequence[Address]) -> list[Stored]:
        """Those of the items that exist, in the order asked, with their vectors."""
        to_path = cache(values.to_path)
        wanted = {values.address(to_path(namespace), key): namespace for namespace, key in addresses}
        if not wanted:
            return []
        _, generation, dims = self.indexes.active().layout if self.indexes.embedder else ("", 0, 0)
        with self._reader() as reader:
            source = HitReader(reader, generation, dims, lambda _, address: wanted[address], self.hit_cache)
            found = {hit.address: hit.stored for hit in source.read("address", list(wanted))}
        return [found[address] for address in wanted if address in found]

    @contextmanager
    def index_reader(self, paths: Sequence[bytes] = ()) -> Iterator[tuple[ActiveIndex, Reader, State, list[Any]]]:
        """A reader, with the index of the embedder that the database serves now, and the rows of some namespaces."""
        while True:
            active = self.indexes.active()
            with self._reader() as reader:
                state, namespaces = reader.sql.state_with_namespaces(paths)
                if self.indexes.is_current(active, state):
                    yield active, reader, state, namespaces
                    return

    @contextmanager
    def _reader(self) -> Iterator[Reader]:
        with self.database.read() as connection:
            sql = StoreSql(connection)
            yield Reader(sql, omit_expired=self.omit_expired, page_ends=self.page_ends, given_up=self._given_up)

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
        found: dict[int, _Scored] = {}
        if self.indexes.embedder:
            ranked = {n: op for n, op in ops.items() if isinstance(op, SearchOp) and op.query and op.query.strip()}
            found = self._search(ranked) if ranked else {}
        if rest := {number: op for number, op in ops.items() if number not in found}:
            with self._reader() as reader:
                gets = {n: op for n, op in rest.items() if isinstance(op, GetOp)}
                addresses = {n: values.address(values.to_path(op.namespace), op.key) for n, op in gets.items()}
                prefixes = [op.namespace_prefix for op in rest.values() if isinstance(op, SearchOp)]
                rows, scopes = reader.look_up({addresses[n]: op.namespace for n, op in gets.items()}, prefixes)
                for number, op in rest.items():
                    if isinstance(op, ListNamespacesOp):
                        results[number] = reader.namespaces(op)
                    elif isinstance(op, SearchOp):
                        page = reader.page(scopes[op.namespace_prefix], Filter(op.filter), op.offset, op.limit)
                        found[number] = [(row, None) for row in page]
                    elif row := rows.get(addresses[number]):
                        found[number] = [(row, None)]
        refreshed: set[int] = set()
        for number, scored in found.items():
            op = ops[number]
            if isinstance(op, GetOp):
                results[number] = scored[0][0].item()
            else:
                results[number] = [row.search_item(score) for row, score in scored]
            if not isinstance(op, ListNamespacesOp) and op.refresh_ttl:
                refreshed.update(row.id for row, _ in scored if row.ttl is not None)
        return refreshed

    def _rank(self, query: str, vector: NDArray[np.float32] | None, pools: Sequence[Pool]) -> list[list[Stored]]:
        to_path = cache(values.to_path)
        paths = [set(map(to_path, pool.namespaces)) for pool in pools]
        with self.index_reader(list(set().union(*paths))) as (active, reader, state, namespaces):
            if vector is not None and (len(vector) != active.layout.dims or not np.isfinite(vector).all()):
                raise InputError(
                    f"The vector must be {active.layout.dims} finite numbers. Take it from the store's embedder."
                )
            rankings = []
            for pool, wanted in zip(pools, paths, strict=True):
                scope = NamespaceSet.of([row for row in namespaces if row[1] in wanted], state.commit)
                rankings.append(Ranking(scope, Filter(pool.filter) if scope.paths else _ANY, pool.limit, vector))
            ranker = Ranker(reader, state, active.follower, exact=False, hit_cache=self.hit_cache)
            return [[ranker.hits[item].stored for item in items] for items in ranker.rank_with_words(rankings, query)]

    def _search(self, ops: dict[int, SearchOp]) -> dict[int, _Scored]:
        filters = [Filter(op.filter) for op in ops.values()]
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
