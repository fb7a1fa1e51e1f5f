"""The names of towns, states and countries. Only a list can tell "moved to Delft" from "moved to Hetzner".

The names are from GeoNames (geonames.org), under CC BY 4.0, with their spelling simplified by `key`.
"""

import gzip
import re
import unicodedata
from functools import cache
from pathlib import Path

FILE = Path(__file__).parent / "weights" / "places.txt.gz"

_MOVE = re.compile(r"\b(?:moved|relocated|shifted)(?: back| over)? to (?:the )?(\S.*)", re.IGNORECASE)
_LONGEST_NAME = 4


def moves_to_place(clause: str) -> bool:
    """Whether the words after "moved to" begin with a listed name."""
    move = _MOVE.search(clause)
    words = move[1].split()[:_LONGEST_NAME] if move else []
    for count in range(1, len(words) + 1):
        # "Mobile Banking" is not Mobile, and "mobile" is only a town where nothing has a capital.
        goes_on = count < len(words) and words[count][0].isupper() and words[count - 1][-1].isalnum()
        is_name = words[0][0].isupper() or clause.islower()
        if is_name and not goes_on and is_place("".join(words[:count])):
            return True
    return False


def is_place(name: str) -> bool:
    return key(name) in _places()


def key(name: str) -> str:
    """A name without the capitals, accents and hyphens that people leave out."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", name).casefold())


@cache
def _places() -> frozenset[str]:
    return frozenset(gzip.decompress(FILE.read_bytes()).decode().split())
