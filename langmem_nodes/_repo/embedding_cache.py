"""The working tier's cache of embeddings: in the process, and behind that in Redis when there is one."""

from __future__ import annotations

import logging
import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from langgraph.store.base import BaseStore

from langmem_nodes._core.cache import Cache
from langmem_nodes._repo.components import Components
from langmem_nodes._repo.redis_client import RedisClient
from langmem_nodes.errors import UnavailableError

if TYPE_CHECKING:
    from langmem_nodes._text.embeddings import Encoded

logger = logging.getLogger(__name__)

_Cached: Any = type(lru_cache(len))
_Entry = tuple[float, "Encoded"]
_MOST_QUERIES = 128
"""A query's token vectors take 1.5 KB each, so only the latest queries keep theirs."""


def install(components: Components, store: BaseStore) -> None:
    """Give the cache to a store that takes one. The first open `Memory` to do so decides."""
    held = getattr(store, "_embedding_cache", None)
    if held is not None and not (isinstance(held, EmbeddingTier) and not held.closed):
        store._embedding_cache = components.embeddings  # type: ignore[attr-defined]


def clear_shared(components: Components) -> None:
    """Entries are not kept by user, so an erase drops them all. Raises when Redis is down."""
    if components.redis:
        components.redis.delete(components.redis.key("embeddings", ""))


def forget_texts() -> None:
    """Empty the package's caches of parsed text, which are keyed by users' words."""
    from langmem_nodes._text.embeddings import forget_runs

    forget_runs()
    for name, module in list(sys.modules.items()):
        for value in list(vars(module).values()) if name.startswith("langmem_nodes.") else ():
            # The unbounded ones hold only compiled patterns and word lists.
            if isinstance(value, _Cached) and value.cache_parameters()["maxsize"]:
                value.cache_clear()


class EmbeddingTier:
    """Entries expire by the app's clock. With Redis down it misses, and never raises."""

    def __init__(self, components: Components) -> None:
        self._components = components
        self._settings = components.settings.tiers
        size = self._settings.max_embeddings if self._settings.working else 0
        self._local: Cache[bytes, _Entry] = Cache(size, seconds=math.inf)
        self._queries: Cache[bytes, _Entry] = Cache(min(size, _MOST_QUERIES), seconds=math.inf)
        self.closed = False

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, Encoded]:
        now = self._components.now().timestamp()
        held = self._local.get_many(keys) | self._queries.get_many(keys)
        found = {key: encoded for key, (until, encoded) in held.items() if until > now}
        missing = [key for key in keys if key not in found]
        if missing and (redis := self._redis()):
            with suppress(UnavailableError):
                values = redis.get_many([redis.key("embeddings", key.hex()) for key in missing])
                for key, data in zip(missing, values, strict=True):
                    entry = _load(data) if data else None
                    if entry and entry[0] > now:
                        self._keep(key, *entry)
                        found[key] = entry[1]
        return found

    def put_many(self, entries: Mapping[bytes, Encoded]) -> None:
        seconds = round(60 * self._settings.embedding_minutes)
        until = self._components.now().timestamp() + seconds
        for key, encoded in entries.items():
            self._keep(key, until, encoded)
        if entries and (redis := self._redis()):
            with suppress(UnavailableError), redis.client() as client:
                pipeline = client.pipeline(transaction=False)
                for key, encoded in entries.items():
                    pipeline.set(redis.key("embeddings", key.hex()), _dump(until, encoded), ex=seconds)
                pipeline.execute()

    def _keep(self, key: bytes, until: float, encoded: Encoded) -> None:
        if encoded.tokens is not None:
            self._queries.put(key, (until, encoded))
            encoded = replace(encoded, tokens=None)
        self._local.put(key, (until, encoded))

    def clear(self) -> None:
        self._local.clear()
        self._queries.clear()
        if self._redis():
            with suppress(UnavailableError):
                clear_shared(self._components)

    def close(self) -> None:
        # The store may outlive its `Memory`, and must not open Redis again.
        self.closed = True

    def _redis(self) -> RedisClient | None:
        used = self._settings.working and self._settings.redis_url and not self.closed
        return self._components.redis if used else None


def _dump(until: float, encoded: Encoded) -> bytes:
    import ormsgpack

    tokens = None if encoded.tokens is None else encoded.tokens.astype("<f4").tobytes()
    return ormsgpack.packb([until, encoded.vector.astype("<f4").tobytes(), encoded.token_bits, tokens])


def _load(data: bytes) -> _Entry | None:
    import numpy as np
    import ormsgpack

    from langmem_nodes._text.embeddings import Encoded

    try:
        until, packed, bits, tokens = ormsgpack.unpackb(data)
        vector = np.frombuffer(packed, "<f4")
        rows = None if tokens is None else np.frombuffer(tokens, "<f4").reshape(-1, len(vector))
        return float(until), Encoded(vector, bits, rows)
    except (TypeError, ValueError):
        logger.warning("Skipped a value in Redis: it is not a langmem-nodes embedding.")
        return None
