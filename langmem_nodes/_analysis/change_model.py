"""Whether a later statement probably ends an earlier one, where no word shows it.

"Handed the keys back on Friday" ends "I rent a studio", and neither names what the other does. One model asks whether
the later statement tells of a lasting change at all, and a second whether that change is to the earlier one's matter.
Code cannot check such a guess, so it only ever raises a dispute.
"""

from functools import lru_cache

import numpy as np

from langmem_nodes._analysis import hashed_model, word_network
from langmem_nodes._analysis.attributes import plain
from langmem_nodes._analysis.statement_model import words_of
from langmem_nodes._analysis.word_network import Array
from langmem_nodes._text.embeddings import unit
from langmem_nodes._text.terms import terms

CHANGES, PAIRS = "changes_words", "changes_pairs"

_DIMS = 384
_STEPS = 20


@lru_cache(maxsize=256)
def tells_of_change(text: str) -> bool:
    """Raises if the embedder cannot be loaded."""
    words = words_of(text)
    scores = word_network.read(CHANGES, words, word_network.inputs(words))[0].mean(axis=0)
    return bool(scores[1] - scores[0] >= word_network.load(CHANGES).thresholds[0])


def ends(earlier: str, later: str) -> bool:
    """The earlier statement is embedded only if the later one tells of a change, as few do."""
    if not tells_of_change(later):
        return False
    model, old, new = hashed_model.load(PAIRS), _meaning(earlier), _peaks(later)
    scores = model.scores(
        pair_features(earlier, later, float(old @ _meaning(later))), pair_vector(old, _meaning(later), new)
    )
    return scores["ends"] >= model.thresholds["ends"]


def meaning(vectors: Array) -> Array:
    """A statement's vector, from those of its words."""
    return unit(vectors[:, :_DIMS].mean(axis=0))


def peaks(vectors: Array) -> Array:
    return np.asarray(0.15 * np.concatenate([2 * vectors.mean(axis=0), vectors.max(axis=0)]), np.float32)


def pair_vector(earlier: Array, later: Array, later_peaks: Array) -> Array:
    """The factors bring the parts to a like size."""
    return np.concatenate([later_peaks, 3 * earlier, 40 * earlier * later])


def pair_features(earlier: str, later: str, similarity: float) -> list[str]:
    """The later statement's words, and a feature for each step of likeness, so that dropping some out does no harm."""
    old, new = set(terms(earlier)), set(terms(later))
    shares = {"old": len(old & new) / (len(old) + 0.1), "new": len(old & new) / (len(new) + 0.1)}
    steps = [f"{name}:{step}" for name, share in shares.items() for step in range(int(_STEPS * share / 2))]
    return [*map(plain, words_of(later)), *steps, *(f"alike:{step}" for step in range(int(3 * _STEPS * similarity)))]


@lru_cache(maxsize=1024)
def _meaning(text: str) -> Array:
    return meaning(word_network.inputs(words_of(text)))


@lru_cache(maxsize=16)
def _peaks(text: str) -> Array:
    return peaks(word_network.inputs(words_of(text)))
