"""Finding the lessons that bear on a text, on any store."""

from collections.abc import Sequence
from typing import NamedTuple

from langmem_nodes.records import Record, Status
from langmem_nodes.store.extras import Pool
from langmem_nodes.text.language import detect
from langmem_nodes.text.terms import terms
from langmem_nodes.tiers.owner import Section
from langmem_nodes.tiers.space import Space, from_item

_ACTIVE = {"status": str(Status.ACTIVE)}
_POOL = 32
_SHARED_WORDS_WEIGHT = 0.3


class Near(NamedTuple):
    record: Record
    relevance: float


def nearby(spaces: Sequence[Space], text: str) -> list[Near]:
    """Active lessons, the most relevant first. Nothing is embedded for an owner who has none."""
    found = []
    wanted = frozenset(terms(text))
    for space in spaces:
        for record, cosine in _candidates(space, text):
            found.append(Near(record, _relevance(record, cosine, text, wanted)))
    return sorted(found, key=lambda near: (-round(near.relevance, 4), near.record.id))


def _candidates(space: Space, text: str) -> list[tuple[Record, float | None]]:
    backend, namespace = space.backend, space.owner.namespace(Section.LESSONS)
    if not backend.search(namespace, filter=_ACTIVE, limit=1):
        return []
    hits: list[tuple[Record | None, float | None]]
    if backend.extras:
        encoded = backend.extras.encode([text], query=True)
        vector = encoded[0].vector if encoded else None
        (pool,) = backend.extras.rank(text, vector, [Pool([namespace], _POOL, _ACTIVE)])
        cosines = [None if vector is None or hit.vector is None else float(hit.vector @ vector) for hit in pool]
        hits = [(from_item(namespace, hit.key, hit.value), cosine) for hit, cosine in zip(pool, cosines, strict=True)]
    else:
        items = backend.search(namespace, query=text, filter=_ACTIVE, limit=_POOL)
        if len(items) == _POOL and all(item.score is None for item in items):
            return [(record, None) for record in space.scan(Section.LESSONS, _ACTIVE)]
        hits = [(from_item(namespace, item.key, item.value), item.score) for item in items]
    return [(record, cosine) for record, cosine in hits if record]


def _relevance(lesson: Record, cosine: float | None, text: str, wanted: frozenset[str]) -> float:
    own = set(terms(f"{lesson.text} {lesson.details.get('situation', '')}"))
    overlap = len(own & wanted) / max(1, min(len(own), len(wanted)))
    if cosine is None:
        return overlap**0.5
    # An embedder that knows only English finds any two texts in another script alike.
    if detect(text) != "en" and detect(text) == detect(lesson.text):
        return min(overlap**0.5, cosine + overlap)
    return cosine + _SHARED_WORDS_WEIGHT * overlap
