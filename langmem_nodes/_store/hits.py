"""Reading items with their vectors, and the cache that spares recall most of those reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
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

    def forget(self, addresses: Sequence[bytes]) -> None:
        for hits in filter(None, (self._newer, self._older)):
            for address in addresses:
                if hit := hits.pop(address, None):
                    hits.pop(hit.row.id, None)


@dataclass(slots=True)
class HitReader:
    """Reads hits for one call. With a cache, their values are shared between calls: do not hand them to users."""

    reader: Reader
    generation: int
    dims: int
    name: Callable[[int, bytes], Namespace | None]
    """Gives the namespace from its id and the item's address, or `None` to leave the item out."""
    cache: HitCache | None
    commit: Commit | None = None
    """The last one, if the caller has just read it."""
    streak: Streak | None = None

    def read(self, column: Column, wanted: Sequence[Any]) -> list[Hit]:
        """The items that exist, in any order."""
        found, doubted, missing = [], [], []
        # An item's time can run out without a commit.
        commit, streak = None if self.reader.live else self.commit, self.streak
        for key, hit in zip(wanted, self.cache.get_many(wanted) if self.cache else repeat(None), strict=False):
            if hit is None or hit.generation != self.generation:
                missing.append(key)
            elif commit and (
                hit.checked == commit or (streak and streak.leaves_item_alone(hit.address, hit.checked, commit))
            ):
                found.append(hit)
            else:
                doubted.append(hit)
        for start in range(0, max(len(missing), len(doubted)), HALF_LIST):
            end = start + HALF_LIST
            found += self._read(column, missing[start:end], doubted[start:end])
        for hit in found:
            hit.checked = self.commit or hit.checked
        return found

    def _read(self, column: Column, missing: Sequence[Any], doubted: Sequence[Hit]) -> list[Hit]:
        """One statement reads what is missing, and sums the versions of the rest, which is enough if none changed."""
        sql, live = self.reader.sql, self.reader.live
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
                found += self._read(column, keys, ())
        return found

    def _to_hit(self, raw: Any) -> list[Hit]:
        namespace_id, item, _, value, _, _, _, data, token_bits, address, version = raw
        namespace = self.name(namespace_id, address)
        if namespace is None:
            return []
        known = self.cache.get(item) if self.cache else None
        if known and (known.generation, known.version) == (self.generation, version):
            return [known]
        row = to_row(namespace, raw)
        vectors = np.frombuffer(data or b"", "<f4").reshape(-1, self.dims or 1)
        stored = Stored(namespace, row.key, row.value, vectors[0] if data else None, token_bits)
        hit = Hit(row, vectors, stored, address, self.generation, int(version))
        if self.cache and data and len(value) + len(data) <= _LARGEST_CACHED:
            self.cache.put(hit)
        return [hit]
