"""A network with one hidden layer, trained with dropout, which scikit-learn's has not.

Its first output is a yes or no. The others form groups, each a choice of one label, and are learned only from the
examples whose answer is yes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from langmem_nodes._analysis import hashed_model
from langmem_nodes._analysis.word_network import WEIGHTS

FEWEST_USES = 5
FEATURE_SCALE = 0.25
"""How much a hashed feature counts beside the vectors."""
HIDDEN = 64
BATCH = 128
LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.05
INPUT_DROPOUT = 0.5
HIDDEN_DROPOUT = 0.3
CHOICE_WEIGHT = 0.5
"""How much a group's loss counts beside that of the yes or no."""

FOLDS = GroupKFold(5, shuffle=True, random_state=0)

Folds = Sequence[tuple[np.ndarray, np.ndarray]]
"""For each, the rows that are taught and those that are held out."""


@dataclass
class Network:
    feature_weights: np.ndarray
    vector_weights: np.ndarray
    biases: np.ndarray
    output_weights: np.ndarray
    output_biases: np.ndarray

    def scores(self, features: sparse.csr_matrix, vectors: np.ndarray) -> np.ndarray:
        hidden = np.maximum(features @ self.feature_weights + vectors @ self.vector_weights + self.biases, 0)
        return hidden @ self.output_weights + self.output_biases


def train(
    features: Sequence[Sequence[str]],
    vectors: np.ndarray,
    targets: np.ndarray,
    groups: Sequence[slice],
    folds: Folds,
    epochs: int,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The scores of the held-out examples, and the weights of a network that is trained on all of them."""
    ones, centre = hashed(features), vectors.mean(axis=0)
    used = np.flatnonzero(ones.getnnz(axis=0) >= FEWEST_USES)
    inputs, vectors = (FEATURE_SCALE * ones[:, used]).astype(np.float32), vectors - centre
    scores = np.zeros_like(targets)
    for taught, held_out in folds:
        fitted = fit(inputs[taught], vectors[taught], targets[taught], groups, epochs)
        scores[held_out] = fitted.scores(inputs[held_out], vectors[held_out])
    # The weights are saved for inputs that are neither scaled nor centred.
    fitted = fit(inputs, vectors, targets, groups, epochs)
    by_bucket = np.zeros((hashed_model.BUCKETS, HIDDEN))
    by_bucket[used] = FEATURE_SCALE * fitted.feature_weights
    final = replace(fitted, feature_weights=by_bucket, biases=fitted.biases - centre @ fitted.vector_weights)
    return scores, vars(final)


def hashed(features: Sequence[Sequence[str]]) -> sparse.csr_matrix:
    rows = [hashed_model.buckets(row) for row in features]
    starts = np.cumsum([0, *map(len, rows)])
    columns = [bucket for row in rows for bucket in row]
    return sparse.csr_matrix((np.ones(len(columns)), columns, starts), shape=(len(rows), hashed_model.BUCKETS))


def save(name: str, labels: Sequence[str], thresholds: dict[str, float], **weights: np.ndarray) -> None:
    np.savez_compressed(
        WEIGHTS / f"{name}.npz",
        labels=labels,
        threshold_names=list(thresholds),
        thresholds=np.round(list(thresholds.values()), 3),
        **{key: array.astype(np.float16) for key, array in weights.items()},
    )


def fit(
    features: sparse.csr_matrix, vectors: np.ndarray, targets: np.ndarray, groups: Sequence[slice], epochs: int
) -> Network:
    """Minimise the cross-entropy with AdamW. `targets` has a column of zeros and ones for each output."""
    chance = np.random.default_rng(0)
    network = Network(
        feature_weights=np.zeros((features.shape[1], HIDDEN), np.float32),
        vector_weights=chance.normal(0, 0.03, (vectors.shape[1], HIDDEN)).astype(np.float32),
        biases=np.zeros(HIDDEN, np.float32),
        output_weights=chance.normal(0, 0.1, (HIDDEN, targets.shape[1])).astype(np.float32),
        output_biases=np.zeros(targets.shape[1], np.float32),
    )
    parameters = list(vars(network).values())
    means = [np.zeros_like(parameter) for parameter in parameters]
    squares = [np.zeros_like(parameter) for parameter in parameters]
    batches = []
    for _ in range(epochs):
        batches += np.array_split(chance.permutation(len(targets)), len(targets) // BATCH)
    for step, rows in enumerate(batches, 1):
        gradients = _gradients(network, features[rows], vectors[rows], targets[rows], groups, chance)
        rate = LEARNING_RATE * (1 - step / len(batches))
        for parameter, gradient, mean, square in zip(parameters, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            parameter *= 1 - rate * WEIGHT_DECAY
            parameter -= rate / (1 - 0.9**step) * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-5)
    return network


def _gradients(
    network: Network,
    features: sparse.csr_matrix,
    vectors: np.ndarray,
    targets: np.ndarray,
    groups: Sequence[slice],
    chance: np.random.Generator,
) -> list[np.ndarray]:
    """In the order of the network's fields."""

    def kept(shape: tuple[int, ...], dropout: float) -> np.ndarray:
        return (chance.random(shape, dtype=np.float32) > dropout) / np.float32(1 - dropout)

    features.data *= kept(features.data.shape, INPUT_DROPOUT)
    vectors = vectors * kept(vectors.shape, INPUT_DROPOUT)
    sums = features @ network.feature_weights + vectors @ network.vector_weights + network.biases
    active = (sums > 0) * kept(sums.shape, HIDDEN_DROPOUT)
    hidden = sums * active
    scores = hidden @ network.output_weights + network.output_biases
    errors = expit(scores) - targets
    for group in groups:
        errors[:, group] = CHOICE_WEIGHT * targets[:, :1] * (softmax(scores[:, group], axis=1) - targets[:, group])
    errors /= len(targets)
    back = errors @ network.output_weights.T * active
    return [features.T @ back, vectors.T @ back, back.sum(axis=0), hidden.T @ errors, errors.sum(axis=0)]


def out_of_fold(
    model: LogisticRegression, inputs: sparse.csr_matrix, labels: np.ndarray, groups: Sequence[int | str]
) -> np.ndarray:
    return cross_val_predict(model, inputs, labels, groups=groups, cv=FOLDS, method="decision_function")


def save_linear(name: str, label: str, fitted: LogisticRegression, thresholds: dict[str, float]) -> None:
    save(name, [label], thresholds, feature_weights=fitted.coef_.T, biases=fitted.intercept_)
