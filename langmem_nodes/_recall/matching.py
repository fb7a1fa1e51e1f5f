"""How well each candidate's text holds each of the query's terms, and each of its tokens."""

from collections.abc import Collection

import numpy as np

from langmem_nodes._recall.query import Query, name_terms
from langmem_nodes._recall.table import Table, Values, sign_words
from langmem_nodes._text.embeddings import Encoded, token_rows

_SATURATION, _LENGTH_EFFECT, _USUAL_TERMS = 1.2, 0.75, 25
"""BM25's k1, b and mean length."""
_SMALLEST_CORPUS = 50
_COMMON_TOKENS, _COMMON_WEIGHT = 2200, 0.3
"""Vocabularies list punctuation, single letters and function words first."""
_NEGLIGIBLE = 0.15
"""A token that weighs less than this share of the rarest, as "the" does, is not worth the time of matching."""


def term_counts(table: Table, terms: Collection[str]) -> Values:
    """For each term, how often each text has it."""
    which, at = np.nonzero(np.array([hash(term) for term in terms], dtype=np.int64)[:, None] == table.terms)
    counts = np.bincount(which * len(table) + table.term_rows[at], minlength=len(terms) * len(table))
    return counts.reshape(len(terms), len(table)).astype(float)


def term_table(table: Table, query: Query, named: set[str]) -> tuple[Values, Values]:
    """The `term_counts` of the query's terms, and their weights, which sum to one."""
    # People address each other by name, so a speaker's name in a text says little about its subject.
    names = {term for name in named for term in name_terms(name)}
    asked = {term: weight for term, weight in query.terms.items() if term not in names}
    found = term_counts(table, asked)
    return found, _rarity((found > 0).sum(axis=1), len(table), np.array(list(asked.values())))


def _rarity(holders: Values, total: int, weights: Values) -> Values:
    """IDF among the candidates. They include every holder of a rare term, so it ranks as well as the true IDF."""
    idf = weights * np.log(1 + (max(total, _SMALLEST_CORPUS) + 0.5 - holders) / (np.maximum(holders, 1) + 0.5))
    return np.asarray(idf / max(float(idf.sum()), 1e-9))


def bm25(table: Table, found: Values) -> Values:
    damping = _SATURATION * (1 - _LENGTH_EFFECT) + _SATURATION * _LENGTH_EFFECT / _USUAL_TERMS * table.lengths
    return np.asarray(found / (found + damping))


def token_table(table: Table, encoded: Encoded | None) -> tuple[Values, Values] | None:
    """For each of the query's tokens, its best match in each text; and the tokens' weights, which sum to one."""
    sizes = table.token_counts
    if not encoded or encoded.tokens is None or not encoded.token_bits or not sizes.any():
        return None
    dims = encoded.tokens.shape[1]
    held_ids, held = table.tokens()
    ids = np.frombuffer(encoded.token_bits, token_rows(dims))["id"]
    holders = np.array([np.count_nonzero(held_ids == id) for id in ids.tolist()], dtype=float)
    weights = _rarity(holders, len(table), np.where(ids < _COMMON_TOKENS, _COMMON_WEIGHT, 1))
    telling = weights >= _NEGLIGIBLE * weights.max()
    tokens, weights = encoded.tokens[telling], weights[telling]
    # Counting the signs that differ on each query token's larger half is as good as a dot product, and far cheaper.
    size = np.abs(tokens)
    larger = sign_words(np.packbits(size >= np.partition(size, dims // 2, axis=1)[:, dims // 2, None], axis=1))
    asked = sign_words(np.packbits(tokens > 0, axis=1))
    differing = np.zeros((len(tokens), held.shape[1]), dtype=np.min_scalar_type(dims // 2 + 1))
    signs, counts = np.empty(differing.shape, dtype=np.uint64), np.empty(differing.shape, dtype=np.uint8)
    for word in range(len(held)):
        np.bitwise_xor(asked[:, word, None], held[word], out=signs)
        signs &= larger[:, word, None]
        differing += np.bitwise_count(signs, out=counts)
    matches, has_tokens = np.zeros((len(tokens), len(table))), sizes > 0
    fewest = np.minimum.reduceat(differing, (sizes.cumsum() - sizes)[has_tokens], axis=1)
    matches[:, has_tokens] = np.maximum(1 - fewest * (4 / dims), 0)
    return matches, weights / weights.sum()
