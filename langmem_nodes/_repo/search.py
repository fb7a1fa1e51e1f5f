"""Finding records by meaning and keyword, on any store."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from langgraph.store.base import SearchItem, SearchOp

from langmem_nodes._repo import message_log
from langmem_nodes._repo.backend import Backend
from langmem_nodes._repo.gathered_reads import ANY_ACTIVE
from langmem_nodes._repo.owner import Section
from langmem_nodes._repo.space import Space, from_item, oldest_first
from langmem_nodes._store.extras import Address, Namespace, Pool, Stored
from langmem_nodes._text.keywords import keywords
from langmem_nodes.records import PRIORITIES, Kind, Record, Status

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from langmem_nodes._text.embeddings import Encoded


_WIDER = 8
"""A store without keyword search is asked for this many times more, and keyword hits are picked from those."""


@dataclass(frozen=True, slots=True)
class Draw:
    """One pool of candidates: the best `limit` by meaning and the best `limit` by keyword."""

    section: Section
    limit: int
    filter: Mapping[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Parsed:
    """A record, for as long as the store caches that version of its item."""

    record: Record
    derived: object = None
    """Free for recall, to keep what it makes of the record."""


class Hit(NamedTuple):
    """A candidate, with what the store knows about its likeness to the query."""

    space: Space
    record: Record
    similarity: float | None = None
    token_bits: bytes | None = None
    vector: NDArray[np.float32] | None = None
    parsed: Parsed | None = None


def similar(
    space: Space, section: Section, text: str, limit: int, filter: Mapping[str, Any] | None = None
) -> list[Record]:
    """Records that may be about the same thing as the text, in no promised order."""
    encoded = space.backend.encode([text])
    (hits,) = draw([space], text, encoded[0] if encoded else None, [Draw(section, limit, filter or {})])
    return [hit.record for hit in hits]


def draw(
    spaces: Sequence[Space], text: str, encoded: Encoded | None, draws: Sequence[Draw], scan_limit: int = 2000
) -> list[list[Hit]]:
    """The hits of each draw. `encoded` is the text as `Backend.encode` gave it, if it has one."""
    backend = spaces[0].backend
    if backend.extras is None or not is_indexed(backend):
        # Without an index a store returns items in its own order, so many more have to be read.
        return _read(spaces, text, draws, None if is_indexed(backend) else scan_limit, ask=True)
    homes = [_homes(spaces, each) for each in draws]
    pools = [Pool(list(home), each.limit, each.filter or None) for each, home in zip(draws, homes, strict=True)]
    found = backend.rank(text, encoded.vector if encoded else None, pools)
    return [_hits(items, home, encoded) for items, home in zip(found, homes, strict=True)]


def is_indexed(backend: Backend) -> bool:
    """False only for a store that says it has no index; a remote one may have one without saying so."""
    if backend.extras:
        return backend.encode([]) is not None
    return bool(getattr(backend.store, "index_config", True))


def scan(spaces: Sequence[Space], text: str, draws: Sequence[Draw], scan_limit: int) -> list[list[Hit]]:
    """Like `draw`, without the index or the embedder: the best by keyword among the first `scan_limit` items."""
    return _read(spaces, text, draws, scan_limit, ask=False)


def newest(spaces: Sequence[Space], draws: Sequence[Draw]) -> list[list[Hit]]:
    """For a recall with no query. Stores disagree on order, so this reads all that passes each draw's filter."""
    pools = []
    for each in draws:
        hits: list[Hit] = []
        for space in spaces:
            hits += [Hit(space, record) for record in space.scan(each.section, each.filter)]
        hits.sort(key=lambda hit: (hit.record.importance, *oldest_first(hit.record)), reverse=True)
        pools.append(hits[: each.limit])
    return pools


def around(seeds: Sequence[Hit], have: set[str], encoded: Encoded | None, *, long: bool, as_ranked: bool) -> list[Hit]:
    """The messages next to these passages, and those that these records came from, unless they are in `have`."""
    wanted: list[tuple[Space, str | None]] = [(hit.space, hit.record.source.log_id) for hit in seeds]
    placed = [hit for hit in seeds if hit.record.kind is Kind.MESSAGE and "page" in hit.record.details]
    for space in dict.fromkeys(hit.space for hit in placed):
        passages = [hit.record for hit in placed if hit.space is space]
        near = message_log.neighbours(space, passages, long=long, as_ranked=as_ranked)
        wanted += [(space, id) for id in near]
    return by_id([(space, id) for space, id in wanted if id and id not in have], encoded, as_ranked=as_ranked)


def by_id(wanted: Sequence[tuple[Space, str]], encoded: Encoded | None, *, as_ranked: bool = False) -> list[Hit]:
    """Those of the records that exist, in one read. See `Backend.fetch` for `as_ranked`."""
    homes = {address: space for space, id in wanted if (address := space.address(id))}
    if not homes:
        return []
    items = wanted[0][0].backend.fetch(list(homes), as_ranked=as_ranked)
    return _hits(items, {namespace: space for (namespace, _), space in homes.items()}, encoded)


def critical(space: Space) -> list[Record]:
    """A tenant's shared critical records, in one read."""
    items = space.backend.scan(space.owner.root, {"status": str(Status.ACTIVE), "importance": PRIORITIES["critical"]})
    return [record for item in items if (record := from_item(tuple(item.namespace), item.key, item.value))]


def _homes(spaces: Sequence[Space], draw: Draw) -> dict[Namespace, Space]:
    return {space.owner.namespace(draw.section): space for space in spaces}


def _hits(items: Sequence[Stored], homes: Mapping[Namespace, Space], encoded: Encoded | None) -> list[Hit]:
    hits = []
    for item, similarity in zip(items, _similarities(items, encoded), strict=True):
        if parsed := (item.parsed if isinstance(item.parsed, Parsed) else _parsed(item)):
            hits.append(Hit(homes[item.namespace], parsed.record, similarity, item.token_bits, item.vector, parsed))
    return hits


def _similarities(items: Sequence[Stored], encoded: Encoded | None) -> list[float | None]:
    """In one call, since numpy hands the GIL to another thread in each."""
    vectors = [item.vector for item in items if item.vector is not None]
    if not (encoded and vectors):
        return [None] * len(items)
    import numpy as np

    table = np.frombuffer(b"".join(vectors), np.float32).reshape(len(vectors), -1)  # type: ignore[arg-type]
    cosines = iter(np.vecdot(table, encoded.vector).tolist())
    return [None if item.vector is None else next(cosines) for item in items]


def _parsed(item: Stored) -> Parsed | None:
    # Callers may change their metadata in place, so it is never shared with the store's cache.
    is_shared = not item.value.get("metadata")
    record = from_item(item.namespace, item.key, item.value if is_shared else deepcopy(item.value))
    parsed = Parsed(record) if record else None
    item.parsed = parsed if is_shared else None
    return parsed


def _read(spaces: Sequence[Space], text: str, draws: Sequence[Draw], limit: int | None, ask: bool) -> list[list[Hit]]:
    query = text if ask and text else None
    ops = []
    for each in draws:
        filter, most = dict(each.filter) or None, limit or each.limit * _WIDER
        ops += [SearchOp(namespace, filter, most, 0, query, refresh_ttl=False) for namespace in _homes(spaces, each)]
    # One batch, so that the store embeds the query once.
    answers = iter(spaces[0].backend.batch(ops))
    pools = []
    for each in draws:
        homes = _homes(spaces, each)
        items: list[SearchItem] = []
        for namespace in homes:
            items += [item for item in next(answers) if tuple(item.namespace) == namespace]
        hits = []
        for item in _best(items, text, each.limit):
            if record := from_item(tuple(item.namespace), item.key, item.value):
                hits.append(Hit(homes[tuple(item.namespace)], record, item.score))
        pools.append(hits)
    return pools


def _best(items: Sequence[SearchItem], text: str, limit: int) -> Iterable[SearchItem]:
    """The best by the store's score (else the newest), and the best by the rare terms that they share with the text."""
    if len(items) <= limit:
        return items
    ranked = sorted(items, key=lambda item: (item.score or 0, str(item.value.get("created_at")), item.key))[::-1]
    asked = set(keywords(text))
    texts = (str(item.value.get("indexed") or item.value.get("text")) for item in ranked)
    shared = [asked.intersection(keywords(text)) if asked else asked for text in texts]
    counts = Counter(term for found in shared for term in found)
    scores = [math.fsum(math.log(1 + len(items) / counts[term]) for term in found) for found in shared]
    by_keyword = (i for i in heapq.nlargest(limit, range(len(items)), key=scores.__getitem__) if scores[i])
    return [ranked[i] for i in sorted({*range(limit), *by_keyword})]


_ACTIVE = {"status": str(Status.ACTIVE)}
_LESSON_POOL = 32


def lessons(spaces: Sequence[Space], text: str) -> list[tuple[Record, float | None]]:
    """Active lessons, each with its cosine if the store gives one. Nothing is embedded for owners who have none."""
    probes = lesson_probes(spaces)
    held = spaces[0].backend.items(probes)
    return [
        each for space, probe in zip(spaces, probes, strict=True) if probe in held for each in _lessons_in(space, text)
    ]


def lesson_probes(spaces: Sequence[Space]) -> list[Address]:
    """What `lessons` reads first, for `Backend.gathering`."""
    return [(space.owner.namespace(Section.LESSONS), ANY_ACTIVE) for space in spaces]


def _lessons_in(space: Space, text: str) -> list[tuple[Record, float | None]]:
    backend, namespace = space.backend, space.owner.namespace(Section.LESSONS)
    hits: list[tuple[Record | None, float | None]]
    if backend.extras:
        encoded = backend.encode([text], query=True)
        vector = encoded[0].vector if encoded else None
        (pool,) = backend.rank(text, vector, [Pool([namespace], _LESSON_POOL, _ACTIVE)])
        cosines = [None if vector is None or hit.vector is None else float(hit.vector @ vector) for hit in pool]
        hits = [(from_item(namespace, hit.key, hit.value), cosine) for hit, cosine in zip(pool, cosines, strict=True)]
    else:
        items = backend.search(namespace, query=text, filter=_ACTIVE, limit=_LESSON_POOL)
        if len(items) == _LESSON_POOL and all(item.score is None for item in items):
            return [(record, None) for record in space.scan(Section.LESSONS, _ACTIVE)]
        hits = [(from_item(namespace, item.key, item.value), item.score) for item in items]
    return [(record, cosine) for record, cosine in hits if record]
