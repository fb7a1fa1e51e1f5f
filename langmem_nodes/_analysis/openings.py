"""Whether the words before an English "I" hand over a text: "text from my mum:", "make this punchier -".

A model of the words alone rules out most openings. A second, which also has their vectors, decides on the rest.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from typing import TYPE_CHECKING

from langmem_nodes._analysis import hashed_model
from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.pasted import blank, document_end
from langmem_nodes._analysis.prose import mask_quotes, own_sentences
from langmem_nodes._analysis.statement_model import clause_features, words_of
from langmem_nodes._text.sentences import sentences

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

BY_WORDS, BY_MEANING, LABEL = "openings_words", "openings", "hands_over"

_SPEAKER = re.compile(r"(?<=\s)(?:(?:hi|hello|hey)\W{1,2})?(?:i|im|ive|my|we|our)\b", re.IGNORECASE)
_WORD = re.compile(r"\w+")
_SIGN = re.compile(r"[^\w\s]?$")
_ONE_SHORT_CLAUSE = re.compile(r"[^,?\n]{,50}")
_SEARCHED, _MOST_TRIED, _LONGEST = 600, 8, 160
_PIECE = 4
_VECTOR_SCALE = 0.5


def without_handed(text: str, is_health: Callable[[str], bool]) -> str:
    """With the first such opening and its text blanked. Raises if the embedder is needed and cannot be loaded."""
    own = own_sentences(text[:_SEARCHED])
    for start, end in openings(mask_quotes(text[:_SEARCHED])):
        opening = text[start:end]
        is_own = all(any(first <= at < last for first, last in own) for at in (start, end))
        if not is_own or grammar("en").cue("remember").search(opening):
            continue
        if _says_yes(BY_WORDS, opening, None) and _says_yes(BY_MEANING, opening, vector(opening)):
            # "Can you simplify this? I have dyslexia" gives a reason. To lose that does more harm than to keep it.
            if opening.rstrip().endswith("?") and _ONE_SHORT_CLAUSE.fullmatch(text, end) and is_health(text[end:]):
                return text
            return blank(text, start, min(document_end(text, end), _resumed_at(text, end)))
    return text


def _resumed_at(text: str, body: int) -> int:
    """Where a later sentence turns to the assistant again, as "Anyway, ..." does."""
    later = (start for start, _ in sentences(text) if start > body)
    return next((start for start in later if grammar("en").cue("resumes").match(text[start:])), len(text))


def _says_yes(name: str, opening: str, meaning: "NDArray[np.float32] | None") -> bool:
    model = hashed_model.load(name)
    return model.scores(features(opening), meaning)[LABEL] >= model.thresholds[LABEL]


def vector(opening: str) -> "NDArray[np.float32]":
    from langmem_nodes._analysis import word_network

    return _VECTOR_SCALE * clause_features(word_network.inputs(words_of(opening)))


def openings(text: str) -> Iterator[tuple[int, int]]:
    """For each of the first few "I", "my" and "we": the earlier part of its sentence, or else the sentence before."""
    starts = [start for start, _ in sentences(text)]
    for speaker in islice(_SPEAKER.finditer(text), _MOST_TRIED):
        start = max((start for start in starts if start < speaker.start()), default=None)
        if start is not None and speaker.start() - start <= _LONGEST:
            yield start, speaker.start()


def features(opening: str) -> list[str]:
    opening = re.sub("['’]", "", opening.strip().casefold())
    words, mark = ["^", "^", *_WORD.findall(opening)], _SIGN.search(opening)
    sign = re.sub("[–—-]", ":", mark[0]) if mark else ""
    return [
        *words,
        *map(" ".join, pairwise(words)),
        *(f"{word} then {sign}" for word in words),
        *(f"piece {word[:_PIECE]}" for word in words),
        f"last {words[-1]}",
        f"last {words[-1]} {sign}",
        f"last {words[-2]} {words[-1]}",
        f"second last {words[-2]} {sign}",
        f"first {' '.join(words[2:3])} {sign}",
    ]
