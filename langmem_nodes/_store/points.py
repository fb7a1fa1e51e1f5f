"""What an index holds and answers: points, queries and hits."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest, xxh32_intdigest

from langmem_nodes._store.values import to_bytes
from langmem_nodes._text.keywords import keywords

if TYPE_CHECKING:
    from langmem_nodes._store.schema import State

FORMAT = 5
"""Raise it when `keywords`, `labels` or the making of points changes: every index then rebuilds itself from SQL."""

FIRST, OTHERS, WORDS = "first", "others", "words"
"""The vectors of a point: its first text's, its other texts' if it has any, and the BM25 weights of all."""
TAGS = "tags"

_SATURATION, _LENGTH_EFFECT, _USUAL_LENGTH = 1.2, 0.75, 20
_TAG_LENGTH = 12
"""In hex digits. A server keeps a longer keyword on the heap, at several times the memory, and for Edge a tag must fit
in a signed 64-bit number. Two that collide only widen a search."""


class Layout(NamedTuple):
    """Which vectors an index is of."""

    database_id: str
    generation: int
    dims: int

    def is_of(self, state: "State") -> bool:
        return (self.database_id, self.generation) == (state.database_id, state.generation)

    def tag(self, data: bytes) -> str:
        """A short hash, seeded with the database's id, so that the index alone does not let anyone test a guess."""
        return xxh3_64_hexdigest(data, int(self.database_id[:16], 16))[:_TAG_LENGTH]

    def label(self, label: str) -> str:
        return self.tag(b"\0" + to_bytes(label))

    def words(self, texts: Iterable[str]) -> dict[int, float]:
        """BM25's weight for each hashed term, short of the IDF, which depends on what is searched."""
        found = list(chain.from_iterable(map(keywords, texts)))
        seed = int(self.database_id[16:24], 16)
        counts = Counter([xxh32_intdigest(to_bytes(term), seed) for term in found])
        damping = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(found) / _USUAL_LENGTH)
        return {word: count * (_SATURATION + 1) / (count + damping) for word, count in counts.items()}


class Point(NamedTuple):
    """An item, without any of its text."""

    id: int
    changed: int
    vectors: NDArray[np.float32]
    """A row for each text."""
    words: dict[int, float]
    namespace: int
    prefixes: list[str]
    """A tag for each prefix of the namespace."""
    labels: list[str]


class Query(NamedTuple):
    """The best `limit` points by a vector, or else by words."""

    limit: int
    vector: NDArray[np.float32] | None
    words: Sequence[int]
    namespaces: tuple[int, ...]
    """The points to search, over which IDF is taken too."""
    prefix: tuple[str, ...] | None
    """When the namespaces are many: the tags, if any, that their points and no others have."""
    labels: tuple[str, ...]
    ids: Sequence[int] | None = None
    exact: bool = False
    """An index in the process must compare every point. A server decides that for itself."""
    for_ties: int = 0
    """How many of `limit` are asked for only to settle a long tie. An approximate search may leave them out."""


Hits = list[tuple[int, float]]
"""Ids and scores, best first."""


def best(*lists: Hits, limit: int) -> Hits:
    """One ranking from several, with each point at its best score."""
    scores: dict[int, float] = {}
    for point, score in sorted(chain(*lists), key=lambda hit: (-hit[1], hit[0])):
        scores.setdefault(point, score)
    return list(scores.items())[:limit]
