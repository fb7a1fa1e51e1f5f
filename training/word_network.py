"""Training for the network of `langmem_nodes._analysis.word_network`."""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from langmem_nodes._analysis import word_network as model
from langmem_nodes._analysis.attributes import plain
from langmem_nodes._analysis.word_network import DILATIONS, Array, softmax, window
from training.network import Folds

CACHE = Path(tempfile.gettempdir()) / "langmem-training" / "two-layers"
WIDTH, BATCH = 80, 64
RATE, DECAY = 0.004, 0.05
VECTOR_DROPOUT, WORD_DROPOUT, SMOOTHING = 0.35, 0.25, 0.08
NO_ANSWER = -1
"""In place of a choice that an example says nothing about."""

Network = dict[str, Array]


class Outputs(NamedTuple):
    choices: tuple[int, ...]
    """For each choice that is made for a clause, how many answers it has."""
    roles: int


class Example(NamedTuple):
    words: tuple[str, ...]
    choices: tuple[int, ...]
    roles: Sequence[int]


class Batch(NamedTuple):
    vectors: Array
    ids: np.ndarray
    mask: Array
    roles: np.ndarray
    choices: np.ndarray
    rows: list[int]
    """Where its examples stand in the data."""


class Layers(NamedTuple):
    """What a pass over a batch computes. Training needs all of it."""

    hidden: list[Array]
    windows: list[Array]
    summary: Array
    labels: Array
    roles: Array


def save(name: str, vocabulary: Sequence[str], networks: Sequence[Network], thresholds: Sequence[float] = ()) -> None:
    stacked = {key: np.stack([network[key] for network in networks]).astype(np.float16) for key in networks[0]}
    np.savez_compressed(model.WEIGHTS / f"{name}.npz", vocabulary=np.array(vocabulary), sure_from=thresholds, **stacked)


def vectors_of(clauses: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], Array]:
    CACHE.mkdir(parents=True, exist_ok=True)
    found = {}
    for words in set(clauses):
        file = CACHE / f"{hashlib.sha256(' '.join(words).encode()).hexdigest()}.npy"
        if not file.exists():
            np.save(file, model.inputs(words).astype(np.float16))
        found[words] = np.load(file)
    return found


def batches_of(
    data: Sequence[Example], vectors: dict[tuple[str, ...], Array], ids: dict[str, int], chance: np.random.Generator
) -> Iterator[Batch]:
    """Clauses of like length go together, so that little is padding."""
    order = sorted(range(len(data)), key=lambda row: len(data[row].words) + 3 * chance.random())
    for first in range(0, len(data), BATCH):
        rows = order[first : first + BATCH]
        group = [data[row] for row in rows]
        shape = len(group), max(len(example.words) for example in group)
        batch = Batch(
            np.zeros((*shape, vectors[group[0].words].shape[1]), dtype=np.float32),
            np.zeros(shape, dtype=np.int64),
            np.zeros((*shape, 1), dtype=np.float32),
            np.zeros(shape, dtype=np.int64),
            np.array([example.choices for example in group]),
            rows,
        )
        for row, example in enumerate(group):
            end = len(example.words)
            batch.vectors[row, :end], batch.mask[row, :end] = vectors[example.words], 1
            batch.ids[row, :end] = [ids.get(plain(word), 0) for word in example.words]
            batch.roles[row, :end] = example.roles
        yield batch


def fit_folds(
    data: Sequence[Example],
    vectors: dict[tuple[str, ...], Array],
    folds: Folds,
    outputs: Outputs,
    epochs: int,
    fewest_uses: int,
) -> tuple[list[str], list[Network], Array]:
    """The vocabulary, a network for each fold, and the answers for the examples that a fold holds out."""
    counts = Counter(plain(word) for example in data for word in example.words)
    vocabulary = sorted(word for word, count in counts.items() if count >= fewest_uses)
    ids = {word: id for id, word in enumerate(vocabulary, 1)}
    chance = np.random.default_rng(0)

    def batches(rows: np.ndarray) -> list[Batch]:
        return list(batches_of([data[row] for row in rows], vectors, ids, chance))

    answers, networks = np.zeros((len(data), sum(outputs.choices)), np.float32), []
    for taught, held_out in folds:
        networks.append(fit(batches(taught), len(ids) + 1, outputs, chance, epochs))
        for batch in batches(held_out):
            answers[held_out[batch.rows]] = forward(networks[-1], batch.vectors, batch.ids, batch.mask).labels
    return vocabulary, networks, answers


def fit(batches: list[Batch], words: int, outputs: Outputs, chance: np.random.Generator, epochs: int) -> Network:
    """AdamW, with a rate that falls to zero."""
    network = _untrained(batches[0].vectors.shape[2], words, outputs, chance)
    means, squares = ({name: np.zeros_like(array) for name, array in network.items()} for _ in range(2))
    noise = (chance.random(2**23, dtype=np.float32) > VECTOR_DROPOUT) / np.float32(1 - VECTOR_DROPOUT)
    order = np.concatenate([chance.permutation(len(batches)) for _ in range(epochs)])
    for step, number in enumerate(order, 1):
        batch = batches[number]
        at = chance.integers(len(noise) - batch.vectors.size)
        kept = noise[at : at + batch.vectors.size].reshape(batch.vectors.shape)
        noisy = batch._replace(
            vectors=batch.vectors * kept, ids=batch.ids * (chance.random(batch.ids.shape) > WORD_DROPOUT)
        )
        rate = RATE * min(step / 50, 1 - step / len(order))
        for name, gradient in _gradients(network, noisy, outputs).items():
            means[name] += 0.1 * (gradient - means[name])
            squares[name] += 0.01 * (gradient * gradient - squares[name])
            network[name] -= rate * (means[name] / (np.sqrt(squares[name]) + 1e-6) + DECAY * network[name])
    return network


def forward(network: Network, vectors: Array, ids: np.ndarray, mask: Array) -> Layers:
    """What `model.read` computes, for one network and a padded batch. `mask` is 1 for a word and 0 for padding."""
    hidden = [np.maximum(times(vectors, network["input"]) + network["words"][ids], 0) * mask]
    windows = []
    for step in DILATIONS:
        windows.append(window(hidden[-1], step))
        added = np.maximum(times(windows[-1], network[f"window{step}"]) + network[f"bias{step}"], 0)
        hidden.append(hidden[-1] + added * mask)
    summary = np.hstack([hidden[-1].max(axis=1), (vectors * mask).sum(axis=1) / mask.sum(axis=1)])
    labels = summary @ network["labels"] + network["label_bias"]
    return Layers(hidden, windows, summary, labels, times(hidden[-1], network["roles"]) + network["role_bias"])


def times(batch: Array, matrix: Array) -> Array:
    """One large product, which is several times as fast as one for each clause."""
    return (batch.reshape(-1, batch.shape[2]) @ matrix).reshape(*batch.shape[:2], -1)


def _untrained(inputs: int, words: int, outputs: Outputs, chance: np.random.Generator) -> Network:
    labels = sum(outputs.choices)
    shapes = {"input": (inputs, WIDTH), "labels": (WIDTH + inputs, labels), "roles": (WIDTH, outputs.roles)}
    shapes |= {f"window{step}": (3 * WIDTH, WIDTH) for step in DILATIONS}
    network = {name: chance.normal(0, 0.5 / shape[0] ** 0.5, shape) for name, shape in shapes.items()}
    network |= {"words": chance.normal(0, 0.2, (words, WIDTH)), "label_bias": np.zeros(labels)}
    network |= {"role_bias": np.zeros(outputs.roles)} | {f"bias{step}": np.zeros(WIDTH) for step in DILATIONS}
    return {name: array.astype(np.float32) for name, array in network.items()}


def _gradients(network: Network, batch: Batch, outputs: Outputs) -> Network:
    """Of the cross-entropy of each choice, and of each word's role."""
    layers = forward(network, batch.vectors, batch.ids, batch.mask)
    groups = np.split(layers.labels, np.cumsum(outputs.choices)[:-1], axis=1)
    by_label = np.hstack([_error(scores, right) for scores, right in zip(groups, batch.choices.T, strict=True)])
    by_role = _error(layers.roles, batch.roles) * batch.mask * 0.5
    top = layers.hidden[-1]
    found = {"labels": layers.summary.T @ by_label, "label_bias": by_label.sum(axis=0)}
    found |= {"roles": _outer(top, by_role), "role_bias": by_role.sum(axis=(0, 1))}
    by_hidden = times(by_role, network["roles"].T)
    by_hidden += (top == layers.summary[:, np.newaxis, :WIDTH]) * (by_label @ network["labels"][:WIDTH].T)[
        :, np.newaxis
    ]
    for layer, step in reversed(list(enumerate(DILATIONS))):
        by_added = by_hidden * (layers.hidden[layer + 1] > layers.hidden[layer])
        found |= {f"window{step}": _outer(layers.windows[layer], by_added), f"bias{step}": by_added.sum(axis=(0, 1))}
        left, middle, right = np.split(times(by_added, network[f"window{step}"].T), 3, axis=2)
        by_hidden += middle
        by_hidden[:, :-step] += left[:, step:]
        by_hidden[:, step:] += right[:, :-step]
    by_hidden *= layers.hidden[0] > 0
    found |= {"input": _outer(batch.vectors, by_hidden), "words": np.zeros_like(network["words"])}
    np.add.at(found["words"], batch.ids, by_hidden)
    return found


def _error(scores: Array, right: np.ndarray) -> Array:
    classes = scores.shape[-1]
    wanted = np.eye(classes, dtype=np.float32)[right] * (1 - SMOOTHING) + SMOOTHING / classes
    return (softmax(scores) - wanted) * (right != NO_ANSWER)[..., np.newaxis] / BATCH


def _outer(before: Array, after: Array) -> Array:
    return before.reshape(-1, before.shape[2]).T @ after.reshape(-1, after.shape[2])
