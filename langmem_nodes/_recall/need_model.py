"""A small network that tells what sort of message a query is. `python -m training needs` makes its weights.

It reads words and parts of words, so it copes with typos and works with any embedder. It does better when it also has
the default embedder's vector.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.resources import files
from itertools import pairwise
from typing import TYPE_CHECKING

from langmem_nodes._analysis import hashed_model
from langmem_nodes._text.terms import stop_words

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

NAME = "needs"
WORDS_FILE = "needs_words.json"

_WORD = re.compile(r"[^\W_]+|\?")
_APOSTROPHE = re.compile("['’]")
_STRETCHED = re.compile(r"(.)\1{2,}")
_DOUBLE = re.compile(r"(.)(?=\1)")
_VOWEL_OR_DOUBLE = re.compile(r"(?<=.)[aeiouy]|(.)(?=\1)")
_PAST_LATIN = re.compile(r"[^\W\d_a-zA-ZÀ-ɏ]")
_MOST_WORDS, _LONGEST_WORD = 30, 16
_SHORTEST_WITH_TYPO = 5


def can_read(text: str) -> bool:
    """It was taught short messages in Latin letters. It ignores case, and so would take "IT" for "it"."""
    if len(text.split()) > _MOST_WORDS or (text.isupper() and text.casefold() in stop_words()):
        return False
    return any(map(str.isalpha, text)) and not _PAST_LATIN.search(text)


def chances(text: str, vector: "NDArray[np.float32] | None" = None) -> dict[str, float]:
    """The chance of each label. The labels are the names of the files in `training/data/needs`."""
    scores = hashed_model.load(NAME).scores(features(text), vector)
    best = max(scores.values())
    odds = {label: math.exp(score - best) for label, score in scores.items()}
    total = sum(odds.values())
    return {label: value / total for label, value in odds.items()}


def is_familiar(text: str, label: str, names: Iterable[str] = ()) -> bool:
    """Whether each word, give or take a typo, is one of the names or is in the examples of the label or of small talk.

    The model hardly notices a word that it has never seen, and that word may be the whole point: "back at uni".
    """
    spellings = _spellings(label)
    words = set(word_pairs(text)[0]).difference(stop_words(), "?", *(word_pairs(name)[0] for name in names))
    return all(_DOUBLE.sub("", word) in spellings or word.removesuffix("s") in spellings for word in words)


@cache
def _spellings(label: str) -> frozenset[str]:
    by_label = json.loads((files(hashed_model.__package__) / "weights" / WORDS_FILE).read_text(encoding="utf-8"))
    words = {*by_label[label].split(), *by_label["small_talk"].split()}
    return frozenset(_DOUBLE.sub("", typed) for word in words for typed in _as_typed(word))


def _as_typed(word: str) -> Iterator[str]:
    """The word; and a long one with a letter left out, or swapped with the next."""
    yield word
    for at in range(1, len(word)) if len(word) >= _SHORTEST_WITH_TYPO else ():
        yield word[:at] + word[at + 1 :]
        yield word[:at] + word[at : at + 2][::-1] + word[at + 2 :]


def word_pairs(text: str) -> tuple[list[str], list[str]]:
    """The words as a hasty typist would have them, and each with the next."""
    plain = _STRETCHED.sub(r"\1\1", _APOSTROPHE.sub("", text.casefold()))
    words = [word[:_LONGEST_WORD] for word in _WORD.findall(plain)]
    return words, [f"{first} {second}" for first, second in pairwise(("^", *words, "$"))]


def features(text: str) -> list[str]:
    words, pairs = word_pairs(text)
    telling = len(set(words) - stop_words() - {"?"})
    found = [*words, *pairs, f"words:{len(words).bit_length()}", f"telling:{min(telling, 6)}"]
    for word in words:
        found += _parts(word)
    return found


@lru_cache(maxsize=4096)
def _parts(word: str) -> tuple[str, ...]:
    """Swapped letters leave the first of these as it was, and dropped vowels the second."""
    marked = f"<{word}>"
    triples = (f"#{marked[at : at + 3]}" for at in range(len(word)))
    return (f"letters:{''.join(sorted(word))}", f"bones:{_VOWEL_OR_DOUBLE.sub('', word)}", *triples)
