"""The comparator's reading of one clause: which attribute it is about, what it does to it, and its value's words."""

from collections.abc import Sequence
from typing import NamedTuple

from langmem_nodes._analysis import word_network
from langmem_nodes._analysis.attributes import ATTRIBUTES
from langmem_nodes._analysis.word_network import Array

MODEL = "comparator"


class Prediction(NamedTuple):
    """Probabilities, in the order of `ATTRIBUTES`, of `EFFECTS` and, for each word, of `ROLES`."""

    attributes: Array
    effects: Array
    roles: Array


def predict(words: Sequence[str]) -> Prediction:
    """Read the words of one clause. The result is the mean of several networks, which tempers their errors."""
    labels, roles = word_network.read(MODEL, words, word_network.inputs(tuple(words)))
    parts = labels[:, : len(ATTRIBUTES)], labels[:, len(ATTRIBUTES) :], roles
    return Prediction(*(word_network.softmax(part).mean(axis=0) for part in parts))


def knows(word: str) -> bool:
    """Whether the model was taught this word, in its `plain` form."""
    return word in word_network.load(MODEL).vocabulary


def thresholds() -> list[float]:
    """The confidences that training set on clauses that it held out."""
    return word_network.load(MODEL).thresholds
