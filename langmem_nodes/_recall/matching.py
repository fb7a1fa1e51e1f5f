"""How well each candidate's text holds each of the query's terms, and each of its tokens."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_nodes._recall.query import ASKS, FIRST_PERSON, Query
from langmem_nodes._repo.search import Hit
from langmem_nodes._text.embeddings import Encoded, token_rows
from langmem_nodes._text.keywords import keywords

Values = NDArray[np.float64]

_SATURATION, _LENGTH_EFFECT, _USUAL_TERMS = 1.2, 0.75, 25
"""BM25's k1, b and mean length."""
_SMALLEST_CORPUS = 50
_COMMON_TOKENS, _COMMON_WEIGHT = 2200, 0.3
"""Vocabularies list punctuation, single letters and function words first."""
_NEGLIGIBLE = 0.15
"""A token that weighs less than this share of the rarest, as "the" does, is not worth the time of matching."""


class Traits(NamedTuple):
    terms: Counter[str]
    length: int
    asks: bool
    personal: bool
    number: bool


@lru_cache(maxsize=8192)
def traits_of(text: str) -> Traits:
    found = keywords(text)
    number = any(term[0].isdigit() for term in found)
    asks, personal = bool(ASKS.search(text)), bool(FIRST_PERSON.search(text))
    return Traits(Counter(found), len(found), asks, personal, number)


def term_table(traits: Sequence[Traits], query: Query, named: set[str]) -> tuple[Values, Values, Values]:
    """How often each text has each term, the texts' lengths, and the terms' weights, which sum to one."""
    # People address each other by name, so a speaker's name in a text says little about its subject.
    names = {term for name in named for term in keywords(name)}
    asked = {term: weight for term, weight in query.terms.items() if term not in names}
    counts = [trait.terms.get(term, 0) for trait in traits for term in asked]
    found = np.array(counts, dtype=float).reshape(len(traits), len(asked))
    rarity = _rarity((found > 0).sum(axis=0), len(traits), np.array(list(asked.values())))
    return found, np.array([trait.length for trait in traits], dtype=float), rarity


def _rarity(holders: Values, total: int, weights: Values) -> Values:
    """IDF among the candidates. They include every holder of a rare term, so it ranks as well as the true IDF."""
    idf = weights * np.log(1 + (max(total, _SMALLEST_CORPUS) - holders + 0.5) / (np.maximum(holders, 1) + 0.5))
    return np.asarray(idf / max(float(idf.sum()), 1e-9))


def bm25(found: Values, lengths: Values) -> Values:
    damping = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * lengths[:, None] / _USUAL_TERMS)
    return found / (found + damping)


def token_table(hits: Sequence[Hit], encoded: Encoded | None) -> tuple[Values, Values] | None:
    """Each query token's best match in each text, and the tokens' weights, which sum to one."""
    if not encoded or encoded.tokens is None or not encoded.token_bits:
        return None
    dims = encoded.tokens.shape[1]
    layout = token_rows(dims)
    bits = [hit.token_bits or b"" for hit in hits]
    sizes = np.array(list(map(len, bits))) // layout.itemsize
    if not sizes.any():
        return None
    rows = np.frombuffer(b"".join(bits), layout)
    starts = (np.cumsum(sizes) - sizes)[sizes > 0]
    ids = np.frombuffer(encoded.token_bits, layout)["id"]
    holders = (ids[:, None] == np.ascontiguousarray(rows["id"])).sum(axis=1)
    weights = _rarity(holders, len(hits), np.where(ids < _COMMON_TOKENS, _COMMON_WEIGHT, 1))
    telling = weights >= _NEGLIGIBLE * weights.max()
    tokens, weights = encoded.tokens[telling], weights[telling]
    # Counting the signs that differ on each query token's larger half is as good as a dot product, and far cheaper.
    size = np.abs(tokens)
    larger = _words(np.packbits(size >= np.partition(size, dims // 2, axis=1)[:, dims // 2, None], axis=1))
    asked, held = _words(np.packbits(tokens > 0, axis=1)), _words(rows["signs"])
    differing = np.zeros((len(tokens), len(rows)), dtype=np.uint16)
    signs, counts = np.empty(differing.shape, dtype=np.uint64), np.empty(differing.shape, dtype=np.uint8)
    for word in range(len(held)):
        np.bitwise_xor(asked[word, :, None], held[word], out=signs)
        signs &= larger[word, :, None]
        differing += np.bitwise_count(signs, out=counts)
    matches = np.zeros((len(hits), len(tokens)))
    matches[sizes > 0] = 1 - np.minimum.reduceat(differing, starts, axis=1).T * (4 / dims)
    return np.clip(matches, 0, 1), weights / weights.sum()


def _words(signs: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Rows of bytes as columns of 64-bit words."""
    padding = -signs.shape[1] % 8
    whole = np.pad(signs, ((0, 0), (0, padding))) if padding else signs
    return np.ascontiguousarray(whole.view(np.uint64).T)
