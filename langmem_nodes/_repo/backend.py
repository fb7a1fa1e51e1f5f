"""Any `BaseStore`, with the differences between stores evened out."""

import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from langgraph.store.base import (
    BaseStore,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    SearchItem,
    SearchOp,
)
from langgraph.store.memory import InMemoryStore

from langmem_nodes._core import allocator
from langmem_nodes._core.forks import reset_after_fork
from langmem_nodes._repo import gathered_reads
from langmem_nodes._store.extras import Address, Namespace, Pool, Stored, StoreExtras
from langmem_nodes.errors import LangmemNodesError, UnavailableError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from langmem_nodes._repo.changes import ChangeListener
    from langmem_nodes._sql import Database
    from langmem_nodes._text.embeddings import Encoded

_FIRST_PAGE = 256
_RACES = 50


class _ProcessLocks:
    """A lock for each namespace, for stores that have none of their own."""

    def __init__(self) -> None:
        self._locks: weakref.WeakValueDictionary[Namespace, Any] = weakref.WeakValueDictionary()
        self._guard = threading.Lock()

    def get(self, namespace: Namespace) -> Any:
        with self._guard:
            return self._locks.setdefault(namespace, threading.RLock())


_locks = _ProcessLocks()
reset_after_fork(_locks, _ProcessLocks.__init__)


class Backend:
    """Blocking calls only: async callers reach it from a worker thread, which every store allows."""

    def __init__(self, store: BaseStore, listener: "ChangeListener | None" = None) -> None:
        self.store, self.listener = store, listener
        self.extras = store if isinstance(store, StoreExtras) else None
        if self.extras:
            self.extras._expect_rankings()

    @property
    def database(self) -> "Database | None":
        """Where a `QdrantStore` keeps its items."""
        return getattr(self.store, "_database", None) if self.extras else None

    def get(self, addresses: Sequence[Address]) -> dict[Address, dict[str, Any]]:
        """The values of those items that exist."""
        return {address: item.value for address, item in self.items(addresses).items()}

    def items(self, addresses: Sequence[Address]) -> dict[Address, Item]:
        """Those of the items that exist, with their times."""
        gathered = gathered_reads.current(self.store)
        found = gathered.get(addresses, self._read) if gathered else self._read(addresses)
        return {address: item for address in addresses if (item := found[address])}

    def _read(self, addresses: Sequence[Address]) -> gathered_reads.Values:
        return gathered_reads.read(self.batch, addresses)

    def gathering(self, expected: Iterable[Address]) -> AbstractContextManager[None]:
        """Within the block, the first `get` also reads the `expected` items, and no item is read twice.

        So the block misses what others write meanwhile: keep it short, and never wait for a model or yield in it.
        Taking a lock makes it read again, and its first write ends it.
        """
        return gathered_reads.gather(self.store, expected)

    def get_one(self, namespace: Namespace, key: str) -> dict[str, Any] | None:
        return self.get([(namespace, key)]).get((namespace, key))

    def search(
        self, namespace: Namespace, *, query: str | None = None, filter: Mapping[str, Any] | None = None, limit: int
    ) -> list[SearchItem]:
        """Items of exactly this namespace."""
        (items,) = self.batch([SearchOp(namespace, dict(filter or {}) or None, limit, 0, query, refresh_ttl=False)])
        return [item for item in items if tuple(item.namespace) == namespace]

    def scan(self, prefix: Namespace, filter: Mapping[str, Any] | None = None) -> list[Item]:
        """Everything under a prefix, in no promised order."""
        # Stores order by time of update, so pages shift under a writer. One growing page cannot skip an item.
        limit = _FIRST_PAGE
        while True:
            (items,) = self.batch([SearchOp(prefix, dict(filter or {}) or None, limit, refresh_ttl=False)])
            if len(items) < limit:
                # Some stores match a prefix with LIKE, which ignores case and reads "_" as a wildcard.
                return [item for item in items if tuple(item.namespace[: len(prefix)]) == prefix]
            limit *= 16

    def namespaces(self, prefix: Namespace, depth: int) -> list[Namespace]:
        """The namespaces under a prefix, cut to `depth` labels, in order."""
        limit = _FIRST_PAGE
        while True:
            (found,) = self.batch([ListNamespacesOp((MatchCondition("prefix", prefix),), depth, limit)])
            if len(found) < limit:
                break
            limit *= 16
        return sorted({tuple(name) for name in found if len(name) == depth and tuple(name[: len(prefix)]) == prefix})

    def write(self, puts: Sequence[PutOp]) -> None:
        """One batch, which is one transaction on stores that have them."""
        if gathered := gathered_reads.current(self.store):
            gathered.close()
        for batch in [puts] if self.extras else _without_repeated_text(puts):
            self.batch(batch)
        allocator.trim_when_due()

    def load(self) -> None:
        """The one-time slow work of a store with `extras`."""
        assert self.extras
        self.extras._load()

    def encode(self, texts: Sequence[str], *, query: bool = False) -> "list[Encoded] | None":
        """`None` unless the store offers it. A write soon after reuses the result, so call it before locking."""
        with self.translated_errors():
            return self.extras._encode(texts, query=query) if self.extras else None

    def start_encoding(self, texts: Sequence[str]) -> Mapping[str, object]:
        """Have the local embedder begin on texts, and return at once. Keep the result until they are asked for."""
        from langmem_nodes._text.embeddings import LocalEmbeddings

        embedder = getattr(self.store, "embeddings", None)
        return embedder._start(texts) if isinstance(embedder, LocalEmbeddings) else {}

    def rank(self, query: str, vector: "NDArray[np.float32] | None", pools: Sequence[Pool]) -> list[list[Stored]]:
        """Only for a store with `extras`."""
        assert self.extras
        with self.translated_errors():
            return self.extras._rank(query, vector, pools)

    def fetch(self, addresses: Sequence[Address], *, as_ranked: bool = False) -> list[Stored]:
        """Those of the items that exist, with their vectors if the store gives them.

        With `as_ranked`, they may be as they were at this thread's last `rank`, which can spare a read.
        """
        if not self.extras:
            return [Stored(*address, value) for address, value in self.get(addresses).items()]
        with self.translated_errors():
            return self.extras._fetch(addresses, as_ranked=as_ranked)

    @contextmanager
    def lock(self, namespace: Namespace) -> Iterator[None]:
        """Across processes on a store that offers it; otherwise across this process's threads. Not re-entrant."""
        with self.extras.lock(namespace) if self.extras else _locks.get(namespace):
            if gathered := gathered_reads.current(self.store):
                gathered.forget()
            yield

    @contextmanager
    def translated_errors(self) -> Iterator[None]:
        """Other stores raise their drivers' and embedders' own errors."""
        try:
            yield
        except LangmemNodesError:
            raise
        except Exception as error:
            raise UnavailableError(f"{type(self.store).__name__} failed: {type(error).__name__}: {error}") from error

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        """The store's own `batch`, with its errors translated."""
        listed = list(ops)
        with self.translated_errors():
            # `InMemoryStore` has no lock, and a search there fails if another thread adds a key. It has written
            # nothing by then.
            for _ in range(_RACES if isinstance(self.store, InMemoryStore) else 0):
                try:
                    return self.store.batch(listed)
                except RuntimeError as error:
                    if "during iteration" not in str(error):
                        raise
            return self.store.batch(listed) if listed else []


def _without_repeated_text(puts: Sequence[PutOp]) -> Iterator[list[PutOp]]:
    """`InMemoryStore` refuses a batch that indexes the same text twice. Order is kept."""
    batch: list[PutOp] = []
    seen: set[str] = set()
    for put in puts:
        if put.index and put.value:
            if (text := put.value[put.index[0]]) in seen:
                yield batch
                batch, seen = [], set()
            seen.add(text)
        batch.append(put)
    yield batch
