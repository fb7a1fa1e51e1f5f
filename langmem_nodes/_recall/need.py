"""What a query needs from memory, which decides how good a match has to be and what else the block gets.

Wording decides first. With a local embedder, a short query that the wording leaves open is also compared with the
examples in `needs.toml`, which finds the same need in other words.
"""

import re
import tomllib
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from langmem_nodes._recall.query import ASKS, FIRST_PERSON, Query
from langmem_nodes._text.language import detect
from langmem_nodes._text.terms import terms

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from langmem_nodes._text.embeddings import Encoded


class Need(StrEnum):
    SMALL_TALK = "small_talk"
    """A greeting or thanks. Nothing in it is worth searching for."""
    LAST_TIME = "last_time"
    """Where the last conversation left off."""
    AGENDA = "agenda"
    """What is still to be done."""
    GENERAL = "general"
    """A question or request that anyone might make. Only a close match is worth quoting."""
    REMARK = "remark"
    """The user tells something about themselves, which may follow from anything that they have told."""
    PERSONAL = "personal"
    """Any other query."""


WITHOUT_SUBJECT = (Need.SMALL_TALK, Need.LAST_TIME, Need.AGENDA)
"""Words that match such a query do so by chance."""

_OWN = re.compile(
    r"\b(?:my|our|mine|we|im|ive|i(?:['’](?:m|ve|d|ll))|(?<!how do )(?<!can )(?<!should )(?<!would )(?<!could )i)\b"
    r"|(?:^|[.,!] )(?:should|can|could) i\b",
    re.I,
)
"""The first person, as in "Can I run tomorrow?". The "I" of "How do I boil an egg?" stands for anyone."""
_FEELING = re.compile(r"\b(?:feel(?:s|ing)?|felt|myself|(?:makes?|made|making|gets?|got|drives?|to) me)\b", re.I)
"""A statement may be about the speaker with no "I" in it: "Feeling low again today"."""
_KNOWN_ALREADY = re.compile(
    r"\b(?:again|as (?:usual|before)|the (?:usual|other day)|last time|from (?:earlier|yesterday|last \w+))\b"
    r"|^\W*(?:(?:is|are|did|does|was|about|so|and) )?(?:that|those) (?!is\b|was\b|are\b|were\b)"
    r"|\bstill\b(?![^?]*\?)",
    re.I,
)
"""Words that take it for granted that the listener has heard of the thing: "That query is slow again"."""
_TOLD_ANOTHER = re.compile(r"(?<!what )\b(?:i|we) (?:told|said to|talked to|mentioned to) (?!you\b)", re.I)
_LEAD_IN = re.compile(
    r"\bi(?:['’]?m| am| was)? (?:just )?(?:curious|wonder(?:ing)?)\b|\bi (?:have|got) a (?:quick )?question\b", re.I
)
_SHORT_TERMS = 7
_REMARK_WORDS = 5
_ALIKE = {"small_talk": 0.38, "last_time": 0.6, "agenda": 0.6}
_LEAD = 0.08
_examples: dict[bytes, "NDArray[np.float32]"] = {}
"""Their vectors, by the vector of the first, which tells embedders apart."""


def need_in_words(query: Query, speakers: Sequence[str] = ()) -> Need:
    """The need as far as the wording shows it."""
    found = set(terms(query.asked))
    small_talk, last_time, agenda = (_wording(need) for need in (Need.SMALL_TALK, Need.LAST_TIME, Need.AGENDA))
    for need, (cue, allowed) in ((Need.AGENDA, agenda), (Need.LAST_TIME, last_time)):
        if cue.search(query.asked) and found <= allowed | small_talk[1]:
            return need
    if query.borrowed or not query.asked or query.about_everything or query.about_assistant:
        return Need.PERSONAL
    asked = _LEAD_IN.sub("", query.asked)
    tells = not ASKS.search(asked) and len(asked.split()) >= _REMARK_WORDS
    # "I told my sister that I can't come" is news, though "what I told you" looks back.
    is_news = tells and bool(_TOLD_ANOTHER.search(asked))
    if query.names_any(speakers) or (query.looks_back and not is_news and FIRST_PERSON.search(asked)):
        return Need.PERSONAL
    # One word of small talk, such as "work", may also be a word to search for.
    is_phrase = len(found) > 1 and not ASKS.search(query.asked) and not _OWN.search(query.asked)
    if (is_phrase or small_talk[0].search(query.asked)) and found <= small_talk[1]:
        return Need.SMALL_TALK
    if (_OWN if detect(asked) == "en" else FIRST_PERSON).search(asked):
        return Need.REMARK if tells else Need.PERSONAL
    if tells and _FEELING.search(asked):
        return Need.REMARK
    thing, cues = _KNOWN_ALREADY.subn(" ", asked)
    return Need.PERSONAL if cues and set(terms(thing)) - small_talk[1] else Need.GENERAL


def need_in_meaning(
    query: Query, need: Need, encoded: "Encoded", encode: Callable[[Sequence[str]], Sequence["Encoded"]]
) -> Need:
    """The need of the examples that the query is most like, if they are plainly so. Otherwise `need`."""
    import numpy as np

    is_open = need not in WITHOUT_SUBJECT and not query.borrowed
    if not is_open or encoded.tokens is None or len(query.terms) > _SHORT_TERMS or detect(query.asked) != "en":
        return need
    labels, starts, texts = _examples_by_label()
    key = encode(texts[:1])[0].vector.tobytes()
    if key not in _examples:
        _examples[key] = np.array([each.vector for each in encode(texts)])
    likeness = np.maximum.reduceat(np.vecdot(_examples[key], encoded.vector), starts).tolist()
    (best, label), (second, _), *_ = sorted(zip(likeness, labels, strict=True), reverse=True)
    return Need(label) if label != "other" and best >= max(_ALIKE[label], second + _LEAD) else need


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "needs.toml").read_text(encoding="utf-8"))


@cache
def _wording(need: Need) -> tuple[re.Pattern[str], frozenset[str]]:
    """A cue that the query must have, and the only terms that it may have."""
    entry = _data()[need]
    return re.compile(entry["cue"].replace("\n", ""), re.I), frozenset(terms(entry["words"]))


@cache
def _examples_by_label() -> tuple[list[str], list[int], list[str]]:
    """The labels, where each one's examples start, and all of the examples."""
    starts, texts = [], list[str]()
    for entry in _data().values():
        starts.append(len(texts))
        texts += entry["examples"].strip().splitlines()
    return list(_data()), starts, texts
