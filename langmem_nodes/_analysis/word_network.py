"""A network that reads the words of one clause in order: two small convolutions over the default embedder's vectors.

It gives scores for the clause as a whole, and for each word. The comparator and the extractor each have their own
weights, which `python -m training` makes.
"""

from collections.abc import Mapping, Sequence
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


class Layers(NamedTuple):
    """What a pass over a batch computes. Training needs all of it."""

    hidden: list[Array]
    windows: list[Array]
    summary: Array
    labels: Array
    roles: Array


class Trained(NamedTuple):
    vocabulary: dict[str, int]
    networks: list[dict[str, Array]]
    thresholds: list[float]


def read(name: str, words: Sequence[str], vectors: Array) -> tuple[Array, Array]:
    """The scores of the clause and of its words, with a row for each of the networks in `weights/<name>.npz`."""
    vocabulary, networks, _ = load(name)
    ids = np.array([[vocabulary.get(plain(word), 0) for word in words]])
    mask = np.ones((1, len(words), 1), dtype=np.float32)
    passes = [forward(network, vectors[np.newaxis], ids, mask) for network in networks]
    return np.concatenate([layers.labels for layers in passes]), np.concatenate([layers.roles for layers in passes])


@lru_cache(maxsize=16)  # The comparator reads the clause that the extractor has just read.
def inputs(words: tuple[str, ...]) -> Array:
    """For each word, its vector and its shape, which the embedder does not see."""
    shapes = [
        (n > 0 and word[0].isupper() and plain(word) not in ("i", "im", "ive"), n == 0) for n, word in enumerate(words)
    ]
    return np.hstack([word_vectors(words), np.array(shapes, dtype=np.float32)])


def forward(network: Mapping[str, Array], vectors: Array, ids: NDArray[np.int64], mask: Array) -> Layers:
    """Run a batch of clauses, padded to one length. `mask` is 1 for a word and 0 for padding."""
    hidden = [np.maximum(times(vectors, network["input"]) + network["words"][ids], 0) * mask]
    windows = []
    for step in DILATIONS:
        padded = np.zeros((len(ids), ids.shape[1] + 2 * step, hidden[-1].shape[2]), dtype=np.float32)
        padded[:, step:-step] = hidden[-1]
        windows.append(np.concatenate([padded[:, : -2 * step], hidden[-1], padded[:, 2 * step :]], axis=2))
        added = np.maximum(times(windows[-1], network[f"window{step}"]) + network[f"bias{step}"], 0)
        hidden.append(hidden[-1] + added * mask)
    summary = np.hstack([hidden[-1].max(axis=1), (vectors * mask).sum(axis=1) / mask.sum(axis=1)])
    labels = summary @ network["labels"] + network["label_bias"]
    return Layers(hidden, windows, summary, labels, times(hidden[-1], network["roles"]) + network["role_bias"])


def times(batch: Array, matrix: Array) -> Array:
    """One large product, which is several times as fast as one for each clause."""
    return (batch.reshape(-1, batch.shape[2]) @ matrix).reshape(*batch.shape[:2], -1)


def softmax(scores: Array) -> Array:
    raised = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(raised / raised.sum(axis=-1, keepdims=True), dtype=np.float32)


@cache
def load(name: str) -> Trained:
    with np.load(WEIGHTS / f"{name}.npz", allow_pickle=False) as file:
        arrays = dict(file)
    vocabulary = {str(word): id for id, word in enumerate(arrays.pop("vocabulary"), 1)}
    thresholds = arrays.pop("sure_from").tolist()
    networks = [
        {key: array[n].astype(np.float32) for key, array in arrays.items()} for n in range(len(arrays["input"]))
    ]
    return Trained(vocabulary, networks, thresholds)
