"""Two linear maps that bring a stored statement and a change to it close together, and keep other pairs apart."""

import numpy as np
from scipy.special import softmax

from langmem_nodes._analysis.change_model import DIMS

EPOCHS, BATCH, RATE, DROPOUT, SHARPNESS = 6, 256, 1e-3, 0.2, 12


def fit(stored: np.ndarray, changes: np.ndarray) -> list[np.ndarray]:
    """Adam, on the cross-entropy of picking each change's own statement from a batch. Row n of each is a pair."""
    chance = np.random.default_rng(0)
    # They start from the embedder's own likeness, which there are too few pairs to learn afresh.
    maps = [np.vstack([np.eye(DIMS), 0.3 * np.eye(DIMS)]).astype(np.float32) for _ in range(2)]
    means, squares = ([np.zeros_like(each) for each in maps] for _ in range(2))
    orders = (chance.permutation(len(stored)) for _ in range(EPOCHS))
    batches = [rows for order in orders for rows in np.array_split(order, len(stored) // BATCH)]
    for step, rows in enumerate(batches, 1):
        inputs = [side[rows] * (chance.random(side[rows].shape, np.float32) > DROPOUT) for side in (stored, changes)]
        for weights, gradient, mean, square in zip(maps, _gradients(maps, inputs), means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            weights -= RATE * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    return maps


def _gradients(maps: list[np.ndarray], inputs: list[np.ndarray]) -> list[np.ndarray]:
    mapped = [side @ weights for side, weights in zip(inputs, maps, strict=True)]
    lengths = [np.linalg.norm(side, axis=1, keepdims=True) for side in mapped]
    old, new = (side / length for side, length in zip(mapped, lengths, strict=True))
    errors = softmax(SHARPNESS * new @ old.T, axis=1) - np.eye(len(old), dtype=np.float32)
    sides = zip(inputs, (old, new), (errors.T @ new, errors @ old), lengths, strict=True)
    return [x.T @ ((back - unit * (back * unit).sum(axis=1, keepdims=True)) / size) for x, unit, back, size in sides]
