"""Finding the lessons that bear on a text, on any store."""

from collections.abc import Iterable, Sequence
from math import sqrt
from typing import NamedTuple

from langmem_nodes.lessons.wording import meaning
from langmem_nodes.records import Record, Status
from langmem_nodes.store.extras import Pool
from langmem_nodes.text.language import detect
from langmem_nodes.tiers.owner import Section
from langmem_nodes.tiers.space import Space, from_item, indexed_text

_ACTIVE = {"status": str(Status.ACTIVE)}
_POOL = 32
# What shared words are worth: with no embedder, beside one, and when there is just one, which may be chance.
_WORDS_ALONE, _WORDS, _ONE_WORD = 1.5, 0.7, 0.2


class Near(NamedTuple):
    record: Record
    relevance: float


def nearby(spaces: Sequence[Space], text: str) -> list[Near]:
    """Active lessons, the most relevant first. Nothing is embedded for an owner who has none."""
    candidates = [candidate for space in spaces for candidate in _candidates(space, text)]
    wanted = frozenset(meaning(text) if candidates else ())
    found = [Near(record, _relevance(record, cosine, text, wanted)) for record, cosine in candidates]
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
    own = set(meaning(indexed_text(lesson)))
    shared = sum(0.25 if _is_han(term) and len(term) == 1 else 1 for term in own & wanted)
    overlap = shared / sqrt(_words(own) * _words(wanted)) if shared else 0.0
    if cosine is None:
        return _WORDS_ALONE * overlap
    # An embedder that knows only English finds any two texts in other scripts alike.
    if detect(text) != "en" and detect(indexed_text(lesson)) != "en":
        return min(_WORDS_ALONE * overlap, cosine + overlap)
    return cosine + (_WORDS if shared > 1 else _ONE_WORD) * overlap


def _words(terms: Iterable[str]) -> float:
    """Chinese gives a term for each sign and each pair of signs: about three a word."""
    return sum(1 / 3 if _is_han(term) else 1 for term in terms)


def _is_han(term: str) -> bool:
    return "㐀" <= term[0] <= "鿿"
