"""The learned judgement of one statement: whether it lasts, its kind, and whom it is about."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from langmem_nodes._analysis import hashed_model
from langmem_nodes._analysis.attributes import MOST_WORDS, WORD
from langmem_nodes._analysis.clauses import Clause
from langmem_nodes.records import Kind

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from langmem_nodes._text.embeddings import Encoded, LocalEmbeddings

ENGLISH = "statements_english"
ENGLISH_WORDS = "statements_english_words"
SETTINGS = "statements_english_settings"
MULTILINGUAL = "statements_multilingual"
HEALTH = "health"
"""A label beside the kinds: a fact that matters more than most."""

_WORD_NETWORK_WEIGHT = 2
"""It is trained towards softer answers, so its scores are about half as large."""
_HEALTH_LEAD = 2
"""To take a health matter for a plain fact costs more than the reverse."""
_WORD = re.compile(r"\w+")
_NAME = re.compile(r"(?<=[^,.!?] )[\"“]?(?!I\b)[A-Z]")
_MOST_NAMES = 3
_VECTOR_SCALE = 0.15
# These tell how a clause was typed or where it stood, and nothing of what it says.
_INCIDENTAL = frozenset({"uncased", "follows", "subordinate"})


@dataclass(frozen=True, slots=True)
class Judgement:
    """What the model makes of a statement."""

    score: float
    """The log-odds that it is worth keeping."""
    kind: Kind
    about: str
    """`"user"`, `"other"` for another person or a pet, or `"thing"`."""
    is_health: bool


class StatementModel:
    """A small network on the vectors of the embedder that it was trained with.

    For English others read the words in order. The two sorts make different mistakes, so their scores are added.
    """

    def __init__(self, name: str, embeddings: "LocalEmbeddings") -> None:
        self._name = name
        self._embeddings = embeddings

    def threshold(self, name: str) -> float:
        """A cut-off of the multilingual model: `"usual"`, `"strict"` or `"sure"`."""
        return hashed_model.load(self._name).thresholds[name]

    def judge(self, text: str, clause: Clause | None = None) -> Judgement:
        """The English model also needs the grammar's reading of the text. Raises if the embedder cannot be loaded."""
        model = hashed_model.load(self._name)
        if clause is None:
            (encoded,) = self._embeddings._encode([text], query=True)
            scores = model.scores([], text_features(encoded))
        else:
            from langmem_nodes._analysis import word_network

            words = words_of(text)
            vectors = word_network.inputs(words)
            scores = model.scores(wording_features(text, clause), clause_features(vectors))
            added = word_scores(word_network.read(ENGLISH_WORDS, words, vectors)[0]).mean(axis=0).tolist()
            scores = {label: score + more for (label, score), more in zip(scores.items(), added, strict=True)}
        scores[f"kind:{HEALTH}"] += _HEALTH_LEAD
        label = _best(scores, "kind:")
        kind = Kind.FACT if label == HEALTH else Kind(label)
        return Judgement(scores["lasting"], kind, _best(scores, "about:"), label == HEALTH)


def chance_in(setting: Iterable[str], judgement: Judgement) -> float:
    """The chance that an English clause is worth a record, given the features of its setting."""
    import numpy as np

    odds = hashed_model.load(SETTINGS).scores(setting, np.array([judgement.score], np.float32))["lasting"]
    return (1 + math.tanh(odds / 2)) / 2


def words_of(text: str) -> tuple[str, ...]:
    return tuple(WORD.findall(text)[:MOST_WORDS]) or (".",)


def word_scores(outputs: "NDArray[np.float32]") -> "NDArray[np.float32]":
    """The word network's outputs in the order and on the scale of the other's. Its first two are "no" and "yes"."""
    scores = outputs[:, 1:].copy()
    scores[:, 0] -= outputs[:, 0]
    return _WORD_NETWORK_WEIGHT * scores


def wording_features(text: str, clause: Clause) -> list[str]:
    """Words, pairs of words, and what the grammar found."""
    words = ["^", *_WORD.findall(re.sub("['’]", "", text).casefold()), "$"]
    return [
        *words,
        *map(" ".join, pairwise(words)),
        f"length:{min(len(words), 12)}",
        # The embedder sees no capitals. A name or a title is the best sign that a remark says something definite.
        *(f"name:{n}" for n in range(min(len(_NAME.findall(text)), _MOST_NAMES))),
        *(f"grammar:{feature}" for feature in clause.features - _INCIDENTAL),
        f"grammar:kept={clause.kind is not None}",
        f"grammar:kind={clause.kind}",
        f"grammar:attribute={clause.frame and clause.frame.attribute}",
    ]


def text_features(encoded: "Encoded") -> "NDArray[np.float32]":
    """For a text in any language: its vector, and the peaks of its tokens' vectors."""
    import numpy as np

    tokens = encoded.tokens if encoded.tokens is not None and len(encoded.tokens) else encoded.vector[np.newaxis]
    return np.concatenate([3 * encoded.vector, 3 * tokens.max(axis=0)]).astype(np.float32)


def clause_features(vectors: "NDArray[np.float32]") -> "NDArray[np.float32]":
    """The mean and the peaks of the words' vectors, and the first word's, which is mostly the subject."""
    import numpy as np

    return np.asarray(
        _VECTOR_SCALE * np.concatenate([2 * vectors.mean(axis=0), vectors.max(axis=0), vectors[0]]), np.float32
    )


def _best(scores: dict[str, float], prefix: str) -> str:
    return max((label for label in scores if label.startswith(prefix)), key=scores.__getitem__).removeprefix(prefix)
