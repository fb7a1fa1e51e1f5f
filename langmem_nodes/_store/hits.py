"""Reading items with their vectors, and the cache that spares recall most of those reads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from langmem_nodes._sql.statements import HALF_LIST
from langmem_nodes._store.extras import Namespace, Stored
from langmem_nodes._store.own_commits import Streak
from langmem_nodes._store.reader import ITEM, Reader, Row, to_row
from langmem_nodes._store.schema import Commit

CACHED_HITS = 4096

_LARGEST_CACHED = 16_000
_VERSION = "i.changed + (i.updated_at & 1073741823)"
"""The time tells apart two changes that have the same number, one before a restore and one after it."""
_WITH_VECTORS = (
    f"SELECT {ITEM}, v.vectors, v.token_bits, i.address, {_VERSION} FROM langmem_items i "
    "LEFT JOIN langmem_vectors v ON v.item = i.id AND v.generation = ?"
)
_SUM_OF_VERSIONS = f"SELECT NULL, COUNT(*), {'NULL, ' * 8}SUM({_VERSION}) FROM langmem_items i"

Column = Literal["id", "address"]


@dataclass(slots=True)
class Hit:
    """An item with its vectors, of which it may have none."""

    row: Row
    vectors: NDArray[np.float32]
    stored: Stored
    address: bytes
    generation: int
    version: int
    checked: Commit | None = None
    """The item is known to have been so at this commit."""


class HitCache:
    """Hits by id and by address. Any of them may be stale, so threads need no lock: `HitReader` checks what it takes.

    When the newer half is full, the older is dropped. A hit that is used moves to the newer.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._newer: dict[int | bytes, Hit] = {}
        self._older: dict[int | bytes, Hit] = {}
        self.absent: dict[bytes, Commit] = {}
        """By address, a commit at which there was no such item."""

    def get(self, key: int | bytes) -> Hit | None:
        hit = self._newer.get(key)
        if hit is None and (hit := self._older.get(key)):
            self.put(hit)
        return hit

    def get_many(self, keys: Sequence[int | bytes]) -> list[Hit | None]:
        newer = self._newer
        return [newer.get(key) or self.get(key) for key in keys]

    def put(self, hit: Hit) -> None:
        # Each hit has two keys, so this is half of the cache.
        if len(self._newer) >= CACHED_HITS:
            self._newer, self._older = {}, self._newer
        self._newer[hit.row.id] = self._newer[hit.address] = hit

    def note_absent(self, addresses: Iterable[bytes], commit: Commit) -> None:
        if len(self.absent) >= CACHED_HITS:
            self.absent = {}
        self.absent.update(dict.fromkeys(addresses, commit))

    def forget(self, addresses: Sequence[bytes]) -> None:
        for hits in filter(None, (self._newer, self._older)):
            for address in addresses:
                if hit := hits.pop(address, None):
                    hits.pop(hit.row.id, None)


@dataclass(slots=True)
class HitReader:
    """Reads hits for one call. With a cache, their values are shared between calls: do not hand them to users."""

    generation: int
    dims: int
    name: Callable[[int, bytes], Namespace | None]
    """Gives the namespace from its id and the item's address, or `None` to leave the item out."""
    cache: HitCache | None
    commit: Commit | None
    """The last one, if the caller has just read it. Items that are known to have been so then are not read again."""
    streak: Streak

    def cached(self, wanted: Sequence[Any]) -> tuple[list[Hit], list[Any]]:
        """The items that need no reading, and the keys of the others that may exist."""
        commit, cache, is_unchanged = self.commit, self.cache, self.streak.leaves_item_alone
        if not (commit and cache):
            return [], list(wanted)
        found, rest = [], []
        for key, hit in zip(wanted, cache.get_many(wanted), strict=True):
            if hit is None:
                if (since := cache.absent.get(key)) != commit and not is_unchanged(key, since, commit):
                    rest.append(key)
            elif hit.generation == self.generation and (
                hit.checked == commit or is_unchanged(hit.address, hit.checked, commit)
            ):
                hit.checked = commit
                found.append(hit)
            else:
                rest.append(key)
        return found, rest

    def read(self, reader: Reader, column: Column, wanted: Sequence[Any]) -> list[Hit]:
        """The items that exist, in any order."""
        found, doubted, missing = [], [], []
        for key in wanted:
            hit = self.cache.get(key) if self.cache else None
            # `reindex` can give an item a vector and leave its version as it is.
            if hit and hit.generation == self.generation and hit.stored.vector is not None:
                doubted.append(hit)
            else:
                missing.append(key)
        for start in range(0, max(len(missing), len(doubted)), HALF_LIST):
            end = start + HALF_LIST
            found += self._read(reader, column, missing[start:end], doubted[start:end])
        for hit in found:
            hit.checked = self.commit or hit.checked
        return found

    def _read(self, reader: Reader, column: Column, missing: Sequence[Any], doubted: Sequence[Hit]) -> list[Hit]:
        """One statement reads what is missing, and sums the versions of the rest, which is enough if none changed."""
        sql, live = reader.sql, reader.live
        among, parameters = sql.among(missing)
        query = f"{_WITH_VECTORS} WHERE i.{column} {among}{live}"
        keys = [hit.row.id if column == "id" else hit.address for hit in doubted]
        if doubted:
            among, more = sql.among(keys)
            query += f" UNION ALL {_SUM_OF_VERSIONS} WHERE i.{column} {among}{live}"
            parameters = [*parameters, *more]
        found = []
        for raw in sql.rows(query, self.generation, *parameters):
            if raw[0] is not None:
                found += self._to_hit(raw)
            elif (raw[1], raw[-1]) == (len(doubted), sum([hit.version for hit in doubted])):
                found += doubted
            else:
                found += self._read(reader, column, keys, ())
        return found

    def _to_hit(self, raw: Any) -> list[Hit]:
        namespace_id, item, _, value, _, _, _, data, token_bits, address, version = raw
        namespace = self.name(namespace_id, address)
        if namespace is None:
            return []
        known = self.cache.get(item) if self.cache else None
        has_vectors = known and known.stored.vector is not None
        if known and (known.generation, known.version, has_vectors) == (self.generation, version, bool(data)):
            return [known]
        row = to_row(namespace, raw)
        vectors = np.frombuffer(data or b"", "<f4").reshape(-1, self.dims or 1)
        stored = Stored(namespace, row.key, row.value, vectors[0] if data else None, token_bits)
        hit = Hit(row, vectors, stored, address, self.generation, int(version))
        if self.cache and (data or self.commit) and len(value) + vectors.nbytes <= _LARGEST_CACHED:
            self.cache.put(hit)
        return [hit]
