"""The store's reads, each from its arguments to its results: `BaseStore`'s operations, rankings and fetches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from langgraph.store.base import GetOp, ListNamespacesOp, Result, SearchOp
from numpy.typing import NDArray

from langmem_nodes._core.cache import Cache, EmbeddingCache
from langmem_nodes._sql import Database
from langmem_nodes._store import values
from langmem_nodes._store.extras import Address, Pool, Stored
from langmem_nodes._store.filters import Filter
from langmem_nodes._store.index_manager import ActiveIndex, IndexManager
from langmem_nodes._store.reader import HitCache, Reader, Row
from langmem_nodes._store.schema import State, reading
from langmem_nodes._store.search import Ranker, Ranking
from langmem_nodes.errors import InputError

_Scored = list[tuple[Row, float | None]]


class Queries(NamedTuple):
    """What a read needs of its store."""

    database: Database
    indexes: IndexManager
    omit_expired: bool
    embedding_cache: EmbeddingCache
    page_ends: Cache[tuple[Any, ...], tuple[int, int]]
    hit_cache: HitCache

    def run(self, ops: dict[int, GetOp | SearchOp | ListNamespacesOp], results: list[Result]) -> set[int]:
        """Fill in `results`, and give the items whose time to live starts again."""
        found: dict[int, _Scored] = {}
        if self.indexes.embedder:
            ranked = {n: op for n, op in ops.items() if isinstance(op, SearchOp) and op.query and op.query.strip()}
            found = self._search(ranked) if ranked else {}
        if rest := {number: op for number, op in ops.items() if number not in found}:
            with self._reader() as reader:
                gets = {n: op for n, op in rest.items() if isinstance(op, GetOp)}
                addresses = {n: values.address(values.to_path(op.namespace), op.key) for n, op in gets.items()}
                rows = reader.get({addresses[n]: op.namespace for n, op in gets.items()})
                scopes = reader.under([op.namespace_prefix for op in rest.values() if isinstance(op, SearchOp)])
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

    def rank(self, query: str, vector: NDArray[np.float32] | None, pools: Sequence[Pool]) -> list[list[Stored]]:
        """For each pool, its best items by `vector`, then its other best by the keywords of `query`."""
        if not self.indexes.embedder:
            return [[] for _ in pools]
        specs = {repr(pool.filter): pool.filter for pool in pools}
        filters = {key: Filter(spec) for key, spec in specs.items()}
        with self.index_reader() as (active, reader, state):
            if vector is not None and (len(vector) != active.layout.dims or not np.isfinite(vector).all()):
                raise InputError(
                    f"The vector must be {active.layout.dims} finite numbers. Take it from the store's embedder."
                )
            by_vector = []
            for pool, scope in zip(pools, reader.exactly([pool.namespaces for pool in pools]), strict=True):
                by_vector.append(Ranking(scope, filters[repr(pool.filter)], pool.limit, vector))
            ranker = Ranker(reader, state, active.follower, exact=False, hit_cache=self.hit_cache)
            nearest = ranker.rank(by_vector)
            by_keyword = []
            for ranking, hits in zip(by_vector, nearest, strict=True):
                # A pool that came back short has been returned whole, so keywords can add nothing to it.
                text = query if vector is None or len(hits) == ranking.limit else ""
                by_keyword.append(Ranking(ranking.scope, ranking.filter, ranking.limit, None, text))
            matching = ranker.rank(by_keyword)
        results = []
        for hits, keyword_hits in zip(nearest, matching, strict=True):
            keyword_scores = {item: 0.0 for item, _ in hits} | dict(keyword_hits)
            results.append([ranker.hits[item].stored(score) for item, score in keyword_scores.items()])
        return results

    def fetch(self, addresses: Sequence[Address]) -> list[Stored]:
        """Those of the items that exist, in the order asked, with their vectors."""
        to_path = cache(values.to_path)
        wanted = {values.address(to_path(namespace), key): (namespace, key) for namespace, key in addresses}
        if not wanted:
            return []
        if self.indexes.embedder:
            with self.index_reader() as (active, reader, _):
                return reader.stored(wanted, (active.layout.generation, active.layout.dims), self.hit_cache)
        with self._reader() as reader:
            return reader.stored(wanted, (0, 0), self.hit_cache)

    @contextmanager
    def index_reader(self) -> Iterator[tuple[ActiveIndex, Reader, State]]:
        """A reader, with the index of the embedder that the database serves now."""
        while True:
            active = self.indexes.active()
            with self._reader() as reader:
                state = reader.sql.state()
                if self.indexes.is_current(active, state):
                    yield active, reader, state
                    return

    @contextmanager
    def _reader(self) -> Iterator[Reader]:
        with reading(self.database) as sql:
            yield Reader(sql, omit_expired=self.omit_expired, page_ends=self.page_ends)

    def _search(self, ops: dict[int, SearchOp]) -> dict[int, _Scored]:
        filters = [Filter(op.filter) for op in ops.values()]
        while True:
            embedder = self.indexes.active().embedder
            queries = embedder.encode([op.query or "" for op in ops.values()], query=True, cache=self.embedding_cache)
            with self.index_reader() as (active, reader, state):
                if active.embedder is not embedder:
                    continue
                scopes = reader.under([op.namespace_prefix for op in ops.values()])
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
