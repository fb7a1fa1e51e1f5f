"""`QdrantStore`: LangGraph's `BaseStore`, with SQL as the record and Qdrant as the index."""

from __future__ import annotations

import asyncio
import contextvars
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING, Literal, Self, TypeVar

import numpy as np
from langgraph.store.base import (
    BaseStore,
    IndexConfig,
    Op,
    PutOp,
    Result,
    TTLConfig,
)
from numpy.typing import NDArray

from langmem_nodes._core.cache import Cache, EmbeddingCache
from langmem_nodes._sql import Location
from langmem_nodes._store import checks, filters, generations, values, writer
from langmem_nodes._store.embedder import Embedder, Packed, callers_loop
from langmem_nodes._store.extras import Address, Namespace, Pool, Stored
from langmem_nodes._store.hits import HitCache
from langmem_nodes._store.index import IndexDownError
from langmem_nodes._store.index_manager import IndexManager, PeriodicJob, Process
from langmem_nodes._store.options import QdrantOptions
from langmem_nodes._store.queries import Queries
from langmem_nodes._store.reader import PageEnds
from langmem_nodes._store.schema import locked, open_database, reading
from langmem_nodes._text.embeddings import Encoded
from langmem_nodes.errors import SetupError

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings
    from qdrant_client import QdrantClient


_T = TypeVar("_T")
_RANKED_SECONDS = 0.1
"""For how long a ranking's view of the database serves `_fetch`. Later on, its thread may have another caller."""


class QdrantStore(BaseStore):
    """A store for sync and async use, from any number of threads and processes. It sets itself up on first use.

    SQL is the record and Qdrant is the index, which can be lost at any time without losing data. The first search
    waits while the index is built, so call `prepare` at start-up. Deleted text stays in the files until `scrub`.

    Args:
        database: A folder, a SQLite, PostgreSQL or MySQL/MariaDB URL, or a SQLAlchemy engine.
        qdrant: A server's URL, a `QdrantClient` or `QdrantOptions`. Left out, Qdrant runs in the process.
        index: LangGraph's `IndexConfig`. Without `embed` it means the local embedder. `False` means no index.
        ttl: LangGraph's `TTLConfig`. Expired items are read until they are swept, unless you set `omit_expired`.

    Raises:
        SetupError: An argument cannot work.

    Example:
        >>> from langmem_nodes import QdrantStore
        >>> with QdrantStore(".memory", index={"fields": ["text"]}) as store:
        ...     store.put(("users", "ada"), "diet", {"text": "Allergic to peanuts"})
        ...     store.put(("users", "ada"), "home", {"text": "Lives in Lima"})
        ...     store.search(("users",), query="food intolerance")[0].key
        'diet'
    """

    supports_ttl = True

    def __init__(
        self,
        database: Location,
        *,
        qdrant: str | QdrantClient | QdrantOptions | None = None,
        index: IndexConfig | Literal[False] | None = None,
        ttl: TTLConfig | None = None,
    ) -> None:
        self.ttl_config = checks.checked_ttl(ttl)
        self._embedding_cache: EmbeddingCache = Cache[bytes, Encoded](size=512, seconds=600)
        """Recent embeddings. A `Memory` replaces it with its working tier's."""
        self._database = open_database(database)
        self._process = Process(self._database)
        self._indexes = IndexManager(self._process, None if index is False else Embedder(index or {}), qdrant)
        self._page_ends = PageEnds(size=256, seconds=600)
        self._hit_cache = HitCache()
        self._thread = threading.local()
        self._sweep_minutes: float | None = (ttl or {}).get("sweep_interval_minutes")
        weakref.finalize(self, self._process.close)

    def __repr__(self) -> str:
        return f"QdrantStore({str(self._database)!r})"

    @property
    def embeddings(self) -> Embeddings | None:
        """The embedder, as on LangGraph's own stores."""
        return self._indexes.embedder.embeddings if self._indexes.embedder else None

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run operations, and return a result for each. The puts are one transaction, which the reads do not see.

        Raises:
            InputError: An operation cannot work, or is too large (`TooLargeError`). Nothing was written.
            SetupError: The stored vectors are another embedder's. Open the store with that one, or run `reindex`.
            UnavailableError: The database or the embedder is down.
        """
        puts, reads = checks.checked_ops(ops)
        if self._sweep_minutes and not self._process.sweeper:
            self.start_ttl_sweeper()
        results: list[Result] = [None] * (len(puts) + len(reads))
        refreshed = self._queries.run(reads, results) if reads else set()
        if puts or refreshed:
            self._write(puts, refreshed)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """`batch`, on a thread."""
        listed = list(ops)
        return await self._in_thread(lambda: self.batch(listed))

    def reindex(self, index: IndexConfig | None = None, *, progress: generations.Progress | None = None) -> int:
        """Bring every item to this store's embedder, or to the one in `index`, and rebuild the index.

        The old vectors serve until the new ones are whole. After that, restart any process that has the old embedder.

        Args:
            index: The new embedder and fields. Left out, only the items that lack a vector are embedded.
            progress: Called with the number of items done and their total.

        Returns:
            How many items were embedded.

        Raises:
            UnavailableError: The embedder or the index is down. Run it again, and it resumes.
        """
        embedder = self._indexes.embedder if index is None else Embedder(index)
        if embedder is None:
            raise SetupError(
                "This store has index=False. Pass the embedder: store.reindex({'embed': ..., 'dims': ...})."
            )
        try:
            return self._indexes.reindex(embedder, progress)
        finally:
            self._embedding_cache.clear()
            self._hit_cache.clear()

    async def areindex(self, index: IndexConfig | None = None, *, progress: generations.Progress | None = None) -> int:
        """`reindex`, on a thread."""
        return await self._in_thread(lambda: self.reindex(index, progress=progress))

    def sweep_ttl(self) -> int:
        """Delete the items whose time is up, and count them."""
        return writer.delete_expired(self._database)

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> None:
        """Run `sweep_ttl` on a thread. Giving `sweep_interval_minutes` in `ttl` also starts it.

        Args:
            sweep_interval_minutes: The time between sweeps; that of `ttl`, or 5, by default.
        """
        checks.check_minutes("sweep_interval_minutes", sweep_interval_minutes)
        minutes = sweep_interval_minutes or self._sweep_minutes or 5
        self._sweep_minutes = minutes
        sweep = partial(writer.delete_expired, self._database)  # The thread must not keep the store alive.
        with self._process.lock:
            if not self._process.sweeper:
                self._process.sweeper = PeriodicJob("langmem-ttl", minutes * 60, sweep)

    def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper's thread.

        Args:
            timeout: How many seconds to wait for a sweep that is running.

        Returns:
            False if it was still running then.
        """
        sweeper = self._process.sweeper
        self._process.sweeper = self._sweep_minutes = None
        return sweeper is None or sweeper.stop(timeout)

    def close(self) -> None:
        """Save the index and let go of connections and threads. A later use opens them again."""
        self._process.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def prepare(self) -> None:
        """Do the slow one-time work now: migrate, load and check the embedder, and bring the index up to date.

        For a `Memory` with a very large user, it also waits for the approximate index to be built.
        """
        self._load()
        self._process.build_graph()

    # The methods from here to `outage` implement `StoreExtras`.
    def _expect_rankings(self) -> None:
        self._process.serves_memory = True

    def _load(self) -> None:
        _ = self._database.engine
        if embedder := self._indexes.embedder:
            embedder.load()
            with self._queries.index_reader() as (active, reader, state, _), suppress(IndexDownError):
                active.follower.catch_up(reader.sql, state, now=True)

    def _encode(self, texts: Sequence[str], *, query: bool = False) -> list[Encoded] | None:
        embedder = self._indexes.embedder
        return embedder.encode(texts, query=query, cache=self._embedding_cache) if embedder else None

    def _rank(self, query: str, vector: NDArray[np.float32] | None, pools: Sequence[Pool]) -> list[list[Stored]]:
        """For each pool, its best items by `vector`, then its other best by the keywords of `query`."""
        queries, self._thread.ranked = self._queries, (None, 0)
        found = queries.rank(query, vector, pools)
        self._thread.ranked = queries.ranked_at, time.monotonic() + _RANKED_SECONDS
        return found

    def _fetch(self, addresses: Sequence[Address], *, as_ranked: bool = False) -> list[Stored]:
        """Those of the items that exist, in the order asked, with their vectors. No time to live is refreshed."""
        commit, until = getattr(self._thread, "ranked", (None, 0))
        return self._queries.fetch(addresses, commit if as_ranked and time.monotonic() < until else None)

    def lock(self, namespace: Namespace) -> AbstractContextManager[None]:
        """Exclude every other thread and process that locks this namespace, for a read followed by a write.

        A plain `put` does not wait for it, so every such writer must take the lock. A holder's death releases it.

        Args:
            namespace: The name of the lock. It need not hold any item.

        Raises:
            UnavailableError: Another holder kept it for 30 s.

        Example:
            >>> with memory.store.lock(("visits",)):
            ...     seen = memory.store.get(("visits",), "ada")
            ...     memory.store.put(("visits",), "ada", {"count": seen.value["count"] + 1 if seen else 1})
        """
        return self._process.locks.hold(values.to_path(checks.checked_namespace(namespace)))

    def scrub(self) -> bool:
        """Clear what was deleted out of the files and the index. False when some was out of reach: call again later.

        It rewrites the SQLite file while writers wait, and rebuilds the index. So delete all that must go first.
        """
        self._embedding_cache.clear()
        self._page_ends.clear()
        self._hit_cache.clear()
        self._process.own_commits.clear()
        filters.recent_filter.cache_clear()
        return all([self._indexes.scrub(), self._database.scrub()])

    def outage(self) -> str | None:
        """Why the index is not answering, if it is not. Searches then come from SQL."""
        return self._process.follower.outage if self._process.follower else None

    async def _in_thread(self, call: Callable[[], _T]) -> _T:
        loop = asyncio.get_running_loop()
        context = contextvars.copy_context()
        context.run(callers_loop.set, loop)
        return await loop.run_in_executor(self._process.executor, context.run, call)

    @property
    def _queries(self) -> Queries:
        omit_expired = bool(self.ttl_config and self.ttl_config.get("omit_expired"))
        caches = self._embedding_cache, self._page_ends, self._hit_cache, self._process.own_commits.streak
        return Queries(self._database, self._indexes, omit_expired, *caches)

    def _write(self, ops: list[PutOp], refreshed: set[int]) -> None:
        while True:
            embedder = self._indexes.embedder
            puts = writer.prepare(ops, embedder.paths if embedder else None)
            active = before = None
            encoded: dict[str, Packed] | None = {} if embedder else None
            if texts := list({text: None for put in puts for text in put.texts}):
                active = self._indexes.active()
                if active.embedder is not embedder:
                    continue
                checks.check_vector_count(max([len(put.texts) for put in puts]), active.layout.dims)
                # From the cache, else from the items that the puts replace, else from the embedder.
                encoded = active.embedder.packed_in(self._embedding_cache, texts)
                if len(encoded) < len(texts):
                    with reading(self._database) as sql:
                        before = writer.read_before(sql, puts, with_vectors=True)
                    if not self._indexes.is_current(active, before.state):
                        continue
                    encoded = writer.reusable(before, puts) | encoded
                    encoded |= active.embedder.packed([text for text in texts if text not in encoded])
            with locked(self._database) as sql:
                if puts and not (before and sql.is_still(before.state)):
                    before = writer.read_before(sql, puts)
                    if active and not self._indexes.is_current(active, before.state):
                        continue
                if refreshed:
                    writer.refresh(sql, refreshed)
                own = before and writer.apply(sql, before, puts, encoded, filtered=self._process.serves_memory)
            if own:
                self._process.own_commits.add(own)
                self._hit_cache.forget(own.addresses)
            if puts:
                self._indexes.after_write()
            return
