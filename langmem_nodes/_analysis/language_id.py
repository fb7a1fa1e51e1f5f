"""Telling the languages that have a grammar here from all the others."""

import re
import unicodedata
from functools import lru_cache

from langmem_nodes._analysis import hashed_model
from langmem_nodes._text.language import detect

MODEL = "language"
OTHER = "other"

_WORD = re.compile(r"[^\W\d_]+")
# A name, with the particles inside it: "São João da Pesqueira".
_NAMES = re.compile(r"(?<=\s)[A-ZÀ-Þ]\w+(?: (?:\w{2,3} )?[A-ZÀ-Þ]\w+)*")
_FEWEST_WORDS = 2
_SAMPLE = 300
# Kana, and Cyrillic letters that Russian lacks.
_NEIGHBOURS = re.compile("[ぁ-ヿіїєґўђјљњћџ]")


def language_of(text: str, *, among_others: bool = False) -> str:
    """`"en"`, `"ru"`, `"zh"`, `"ko"` or `OTHER`. A text that is too short to tell counts as English.

    `among_others` is for a sentence of a message in another language, where even odds are enough for `OTHER`.
    """
    return _language_of(text[:_SAMPLE], among_others)


@lru_cache(maxsize=64)  # A save asks twice: to read a sentence, and to say whether it could.
def _language_of(text: str, among_others: bool) -> str:
    if (code := detect(text)) != "en":
        return OTHER if _NEIGHBOURS.search(text) else code
    if not text.isascii():
        letters = [unicodedata.name(sign, "") for sign in text if sign.isalpha()]
        if 2 * sum(name.startswith("LATIN") for name in letters) < len(letters):
            return OTHER
    if len(_WORD.findall(_NAMES.sub("", text))) < _FEWEST_WORDS:
        return "en"
    model = hashed_model.load(MODEL)
    threshold = 0 if among_others else model.thresholds[OTHER]
    return OTHER if model.scores(spelling_features(text))[OTHER] >= threshold else "en"


def spelling_features(text: str) -> list[str]:
    """The words and their runs of letters. Names are left out, since "I live in São João" is English."""
    features = []
    for word in _WORD.findall(_NAMES.sub("", text)):
        padded = f" {word.casefold()} "
        features.append(f"word{padded}")
        for size in (2, 3):
            features += [padded[start : start + size] for start in range(len(padded) - size + 1)]
    return features
