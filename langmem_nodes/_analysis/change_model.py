"""Whether a later statement probably ends an earlier one, where no word shows it.

"We migrated to Fly.io" ends "We use Heroku" without naming it. One model asks whether the later statement tells of a
lasting change at all, and a second whether the two are on the same matter. Code cannot check such a guess, so it only
ever raises a dispute.
"""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from langmem_nodes._analysis import word_network
from langmem_nodes._analysis.statement_model import words_of
from langmem_nodes._analysis.word_network import Array
from langmem_nodes._text.embeddings import unit
from langmem_nodes._text.terms import terms

CHANGES, MATTERS = "changes_words", "changes_matters"
DIMS = 384


@lru_cache(maxsize=256)
def tells_of_change(text: str) -> bool:
    """Raises if the embedder cannot be loaded."""
    words = words_of(text)
    scores = word_network.read(CHANGES, words, word_network.inputs(words))[0].mean(axis=0)
    return bool(scores[1] - scores[0] >= word_network.load(CHANGES).thresholds[0])


def likeness(earlier: str, later: str) -> float:
    """How near the change is to the earlier statement's matter. From 1 up, it is most likely the same matter."""
    return float(_matter(earlier, "stored") @ _matter(later, "change") / _maps()["least"])


def meaning(words: Sequence[str], vectors: Array, centre: Array) -> Array:
    """The mean vector of all of a statement's words, and that of those which name something."""
    centred = vectors[:, :DIMS] - centre
    naming = centred[[bool(terms(word)) for word in words]]
    return np.concatenate([unit(centred.mean(axis=0)), unit((naming if len(naming) else centred).mean(axis=0))])


@lru_cache(maxsize=1024)
def _matter(text: str, side: str) -> Array:
    """A vector that is near for a stored statement and a change to it. Each side has a linear map of its own."""
    words = words_of(text)
    return unit(meaning(words, word_network.inputs(words), _maps()["centre"]) @ _maps()[side])


@cache
def _maps() -> dict[str, Array]:
    with np.load(word_network.WEIGHTS / f"{MATTERS}.npz", allow_pickle=False) as file:
        return {name: file[name].astype(np.float32) for name in file}
