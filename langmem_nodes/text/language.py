"""Each language's word lists and cues, read from `languages/<code>.toml`."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

LANGUAGES = ("en", "ru", "zh", "ko")

_SCRIPTS = {"ko": re.compile("[가-힣]"), "zh": re.compile("[㐀-鿿]"), "ru": re.compile("[Ѐ-ӿ]")}
_LATIN_WORD = re.compile("[A-Za-z]+")


@cache
def cues(code: str) -> dict[str, Any]:
    """One language's data file."""
    return tomllib.loads((files(__package__) / "languages" / f"{code}.toml").read_text(encoding="utf-8"))


def detect(text: str) -> str:
    """The language of a sentence, by script. Latin names inside another script do not make it English."""
    if text.isascii():
        return "en"
    count, code = max((len(script.findall(text)), code) for code, script in _SCRIPTS.items())
    # Compared in words, roughly: a Russian word has about five letters, a Chinese or Korean one two signs.
    words = count / (5 if code == "ru" else 2)
    return code if count and 2 * words >= len(_LATIN_WORD.findall(text)) else "en"
