"""What a query needs from memory, which decides how good a match has to be and what else the block gets.

A trained model tells the sort of a short message. Silence costs more than noise, so where the model is unsure, or the
message is long or in another script, its grammar decides: whatever speaks in the first person is personal.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

from langmem_nodes._recall import need_model
from langmem_nodes._recall.query import ASKS, FIRST_PERSON, LOOKS_BACK, Query
from langmem_nodes._text.language import detect
from langmem_nodes._text.terms import terms

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Need(StrEnum):
    """What the search is for."""

    NOTHING = "nothing"
    """A greeting, say, or "Where were we?". Words that match it do so by chance, so nothing is searched for."""
    CHATTER = "chatter"
    """Probably a pleasantry, but with a word that may name a subject. Only a record that matches closely counts."""
    FACTUAL = "factual"
    """A question that has the same answer for everyone. Preferences may shape the reply, but a fact must be close."""
    GENERAL = "general"
    """A request that anyone might make. Preferences may shape it, but only a close match is worth quoting."""
    REMARK = "remark"
    """The user tells something about themselves, which may follow from anything that they have told."""
    PERSONAL = "personal"
    """Any other query."""


class Overview(StrEnum):
    """What a query may ask for that no search would find."""

    LAST_TIME = "last_time"
    AGENDA = "agenda"
    PROMISES = "promises"


class Needs(NamedTuple):
    need: Need
    overview: Overview | None = None


IMPERSONAL = (Need.CHATTER, Need.FACTUAL, Need.GENERAL)

_OWN = re.compile(
    r"\b(?:my|our|mine|we|im|ive|i(?:['’](?:m|ve|d|ll))|(?<!how do )(?<!can )(?<!should )(?<!would )(?<!could )i)\b"
    r"|(?:^|[.,!] )(?:should|can|could) i\b",
    re.I,
)
"""The first person, as in "Can I run tomorrow?". The "I" of "How do I boil an egg?" stands for anyone."""
_OWN_THING = re.compile(r"\b(?:is|are|was|were|(?:what|who|when|where)['’]?s) (?:my|our)\b", re.I)
"""Whatever the model makes of "What is my BMI?", only memory can answer it."""
_TOLD_ANOTHER = re.compile(r"(?<!what )\b(?:i|we) (?:told|said to|talked to|mentioned to) (?!you\b)", re.I)
_GREETING_TERMS, _REMARK_WORDS = 2, 5
_STORY_WORDS = 16
"""A longer message in the first person is personal, whatever else it is."""
_OVERVIEWS = {
    "last_time": Overview.LAST_TIME,
    "agenda": Overview.AGENDA,
    "plans": Overview.AGENDA,
    "promises": Overview.PROMISES,
    "delivery": Overview.PROMISES,
}
"""By the model's label."""
_POSSIBLE, _LIKELY, _SURE, _CERTAIN = 0.35, 0.6, 0.8, 0.95


def needs_of(query: Query, speakers: Sequence[str] = (), vector: "NDArray[np.float32] | None" = None) -> Needs:
    """`vector` is the default embedder's for the query, if that is at hand."""
    # "Thanks, Mel!" is small talk, but a speaker's name with a subject is plainly a question about them.
    if len(query.terms) > _GREETING_TERMS and "?" in query.asked and query.names_any(speakers):
        return Needs(Need.PERSONAL)
    is_story = len(query.asked.split()) > _STORY_WORDS and _OWN.search(query.asked)
    if is_story or not need_model.can_read(query.asked):
        return _listed(query) or Needs(_need(query, speakers, defaultdict(float)))
    # What a follow-up borrows is in its vector, and would pass for its own words.
    chances = need_model.chances(query.asked, None if query.borrowed else vector)
    overview = max(Overview, key=lambda each: _chance_of(each, chances))
    if (chance := _chance_of(overview, chances)) >= _POSSIBLE:
        # "I'm back" is as much a greeting as a way of resuming, and neither has a subject.
        if chances[overview] + chances["small_talk"] >= _LIKELY and need_model.is_familiar(query.asked, overview):
            return Needs(Need.NOTHING, overview)
        if chance > chances["small_talk"]:
            return Needs(Need.PERSONAL, overview)
    return Needs(_need(query, speakers, chances))


def _chance_of(overview: Overview, chances: Mapping[str, float]) -> float:
    return sum(chances[label] for label, asked_for in _OVERVIEWS.items() if asked_for is overview)


def _need(query: Query, speakers: Sequence[str], chances: Mapping[str, float]) -> Need:
    asked = query.asked
    is_own = bool((_OWN if detect(asked) == "en" else FIRST_PERSON).search(asked))
    # "Great" may accept what the assistant has just offered, and "do it" always does.
    pleasant = chances["small_talk"] + chances["reaction"] * (not query.answers)
    pleasant += chances["assent"] * (not query.borrowed)
    is_familiar = pleasant >= _POSSIBLE and need_model.is_familiar(asked, "small_talk", speakers)
    if is_familiar and pleasant >= (_SURE if is_own else _LIKELY):
        return Need.NOTHING
    if query.borrowed or not asked or query.about_everything or query.about_assistant:
        return Need.PERSONAL
    if pleasant >= (_CERTAIN if is_own else _POSSIBLE if is_familiar else _LIKELY):
        return Need.CHATTER

    tells = not ASKS.search(asked) and len(asked.split()) >= _REMARK_WORDS
    # "I told my sister that I can't come" is news, though "what I told you" looks back.
    is_news = tells and bool(_TOLD_ANOTHER.search(asked))
    # The "I" of "I forget, how many feet are in a mile?" is no part of the question.
    back = LOOKS_BACK.search(asked) if query.looks_back and not is_news else None
    if query.names_any(speakers) or (back and FIRST_PERSON.search(asked, back.start())):
        return Need.PERSONAL
    if chances["factual"] >= (_SURE if is_own else _LIKELY) and not _OWN_THING.search(asked):
        return Need.FACTUAL
    if is_own or chances["own"] >= _SURE:
        return Need.REMARK if tells and not back else Need.PERSONAL
    return Need.GENERAL


def _listed(query: Query) -> Needs | None:
    """For the scripts that the model cannot read, by the word lists in `needs.toml`."""
    if query.asked.isascii() and any(map(str.isalpha, query.asked)):
        return None
    lists, found = _lists(), set(terms(query.asked))
    for overview in (Overview.AGENDA, Overview.LAST_TIME):
        cue, allowed = lists[overview]
        if cue.search(query.asked) and found <= allowed | lists["small_talk"][1]:
            return Needs(Need.NOTHING, overview)
    cue, allowed = lists["small_talk"]
    return Needs(Need.NOTHING) if not query.borrowed and cue.search(query.asked) and found <= allowed else None


@cache
def _lists() -> dict[str, tuple[re.Pattern[str], frozenset[str]]]:
    """For each sort of query, a cue that it must have, and the only terms that it may have."""
    data = tomllib.loads((files(__package__) / "needs.toml").read_text(encoding="utf-8"))
    return {name: (re.compile(entry["cue"], re.I), frozenset(terms(entry["words"]))) for name, entry in data.items()}
