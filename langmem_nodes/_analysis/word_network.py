"""A network that reads the words of one clause in order: two small convolutions over the default embedder's vectors.

It gives scores for the clause as a whole, and for each word. The comparator and the extractor each have their own
weights, which `python -m training` makes.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_nodes._analysis.attributes import plain
from langmem_nodes._text.embeddings import word_vectors

Array = NDArray[np.float32]

WEIGHTS = Path(__file__).parent / "weights"
DILATIONS = (1, 2)


class Trained(NamedTuple):
    vocabulary: dict[str, int]
    networks: dict[str, Array]
    """Each array has the networks along its first axis."""
    thresholds: list[float]


def read(name: str, words: Sequence[str], vectors: Array) -> tuple[Array, Array]:
    """The scores of the clause and of its words, with a row for each of the networks in `weights/<name>.npz`."""
    vocabulary, networks, _ = load(name)
    ids = [vocabulary.get(plain(word), 0) for word in words]
    # The networks' weights are stacked, so they run as a batch in which each row has weights of its own.
    hidden = np.maximum(vectors @ networks["input"] + networks["words"][:, ids], 0)
    for step in DILATIONS:
        added = window(hidden, step) @ networks[f"window{step}"] + networks[f"bias{step}"][:, np.newaxis]
        hidden = hidden + np.maximum(added, 0)
    width = hidden.shape[2]
    labels = (hidden.max(axis=1, keepdims=True) @ networks["labels"][:, :width])[:, 0]
    labels += vectors.mean(axis=0) @ networks["labels"][:, width:] + networks["label_bias"]
    return labels, hidden @ networks["roles"] + networks["role_bias"][:, np.newaxis]


@lru_cache(maxsize=16)  # The comparator reads the clause that the extractor has just read.
def inputs(words: tuple[str, ...]) -> Array:
    """For each word, its vector and its shape, which the embedder does not see."""
    shapes = [
        (n > 0 and word[0].isupper() and plain(word) not in ("i", "im", "ive"), n == 0) for n, word in enumerate(words)
    ]
    return np.hstack([word_vectors(words), np.array(shapes, dtype=np.float32)])


def window(hidden: Array, step: int) -> Array:
    """For each word, its state between those of the words `step` places before and after it."""
    width = hidden.shape[2]
    found = np.zeros((*hidden.shape[:2], 3 * width), dtype=np.float32)
    found[:, step:, :width] = hidden[:, :-step]
    found[:, :, width:-width] = hidden
    found[:, :-step, -width:] = hidden[:, step:]
    return found


def softmax(scores: Array) -> Array:
    raised = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(raised / raised.sum(axis=-1, keepdims=True), dtype=np.float32)


@cache
def load(name: str) -> Trained:
    with np.load(WEIGHTS / f"{name}.npz", allow_pickle=False) as file:
        arrays = dict(file)
    vocabulary = {str(word): id for id, word in enumerate(arrays.pop("vocabulary"), 1)}
    thresholds = arrays.pop("sure_from").tolist()
    return Trained(vocabulary, {key: array.astype(np.float32) for key, array in arrays.items()}, thresholds)
