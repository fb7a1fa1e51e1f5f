"""Words as people type them in a chat, such as "u" and "abt", spelled out."""

import re
from functools import cache

from langmem_nodes._text.language import LANGUAGES, cues

# A word by itself, so not the "r" of "r=0.1" or of "rm -r".
_WORD = re.compile(r"(?<![^\s,])\w+(?![^\s,?!.]|\.\w| [=<>])")


def spelled_out(text: str, *, capitals: bool = False) -> str:
    """The text with each such word in full. Without `capitals` those are left alone, as in "plot it in R"."""

    def full(word: re.Match[str]) -> str:
        return _words().get(word[0].lower(), word[0]) if capitals or not word[0].isupper() else word[0]

    return _WORD.sub(full, text)


@cache
def _words() -> dict[str, str]:
    found: dict[str, str] = {}
    for code in LANGUAGES:
        for word, typed in cues(code).get("shorthand", {}).items():
            found |= dict.fromkeys(typed.split(), word)
    return found
