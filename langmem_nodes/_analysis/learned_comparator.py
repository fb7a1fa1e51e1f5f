"""The default comparator: a model reads each statement once, and code compares the readings.

The exact checks of `comparator.relate` come first, and alone decide what is a repeat. The model finds the changes that
they miss, and overrules them where they took a tool for a home, a club for an employer, or one order for another.
"""

import logging
import re
import time
from collections.abc import Sequence
from functools import lru_cache

from langmem_nodes._analysis.attributes import WORD
from langmem_nodes._analysis.claims import claims
from langmem_nodes._analysis.clashes import (
    ONE_OF_SEVERAL,
    ONE_VALUE,
    Clash,
    clash,
    is_other_sort,
    repeats,
    sure_of_place,
    withdraws,
)
from langmem_nodes._analysis.comparator import relate, slot_of
from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.guesses import GUESSED, OPPOSED, probably_ends
from langmem_nodes._analysis.partings import who_died
from langmem_nodes._analysis.readings import Reading, readings, sure_from
from langmem_nodes._analysis.remainders import remainder
from langmem_nodes._analysis.word_lists import terms_of
from langmem_nodes._core.candidates import Relation
from langmem_nodes._core.protocols import Comparison
from langmem_nodes._text.dates import date_spans
from langmem_nodes.errors import SetupError, UnavailableError

logger = logging.getLogger(__name__)

_BOTH_HOLD = Comparison(Relation.COMPATIBLE, "Both can be true.")
_PART_UNCLEAR = Comparison(Relation.CONFLICT, f"It {ONE_OF_SEVERAL} things that the earlier statement says.")
_RETRY_SECONDS = 300
_UNLIKELY = 0.2
_INTRODUCES = re.compile(r"i(?:['’]?m| am) \w+\W*$")
_SLOT_NAMES = {"partner": "marriage"}
"""Where stored records have another name for an attribute."""
_PROBES = {
    "home": "I live in a city",
    "employer": "I work at a company",
    "job": "I work as",
    "partner": "my girlfriend, boyfriend, wife or husband",
    "school": "I am a student at a university",
    "diet": "I am vegetarian",
    "vehicle": "I drive a car",
}


class LearnedComparator:
    """Compares two statements of one speaker. See docs/comparing.md."""

    def __init__(self) -> None:
        self._retry_at = 0.0

    def compare(self, earlier: str, later: str, /) -> Comparison:
        return _compare(earlier, later) if self._can_read(later) else _without_model(earlier, later)

    def slot(self, text: str, /) -> str | None:
        found = readings(text) if self._can_read(text) else ()
        for reading in found:
            if (
                reading.effect != "none"
                and reading.attribute in {*_PROBES, "pregnancy"} - {"vehicle"}
                and reading.is_sure
            ):
                person = " ".join(sorted(reading.subject)) or "user"
                return f"{person}:{_SLOT_NAMES.get(reading.attribute, reading.attribute)}"
        if slot := _medication_slot(text, found) or _name_slot(text, found) or _pet_slot(text):
            return slot
        return slot_of(text) if _chance_of_place(text, found) >= _UNLIKELY else None

    def searches(self, text: str, /) -> list[str]:
        """Queries for the records that the statement may end, which need not resemble it or share its slot."""
        queries = []
        for reading in readings(text) if self._can_read(text) else ():
            if reading.effect in ("new", "end") and reading.attribute in _PROBES:
                queries.append(_PROBES[reading.attribute])
            queries += filter(None, [who_died(reading)])
            ended = reading.values if reading.effect == "end" else reading.dropped
            queries += [reading.text[value.start : value.end] for value in ended]
        return list(dict.fromkeys(queries))

    def _can_read(self, text: str) -> bool:
        """False for a while after the embedder failed to load. An app with another embedder may be offline."""
        if time.monotonic() < self._retry_at:
            return False
        try:
            readings(text)
        except (UnavailableError, SetupError) as error:
            logger.warning("Statements are compared by the grammar alone: %s", error)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return False
        return True


def _medication_slot(text: str, found: Sequence[Reading]) -> str | None:
    """The grammar knows a drug only by its dose or its ending, and gives any other the slot of the verb "take"."""
    person, _, taken = (slot_of(text) or "").partition(":take:")
    if taken and found and found[0].attribute == "medication" and found[0].chances["medication"] >= sure_from():
        return f"{person}:medication:{taken}"
    return None


def _name_slot(text: str, found: Sequence[Reading]) -> str | None:
    """The grammar knows a name by its capital, which "im ada" has not."""
    is_name = len(found) == 1 and found[0].attribute == "name" and found[0].holds and not found[0].subject
    return "user:name" if is_name and found[0].is_sure and text.islower() and _INTRODUCES.match(text) else None


def _pet_slot(text: str) -> str | None:
    """Whoever adopted a puppy has a dog."""
    found = grammar("en").cue("gains_pet").match(text.replace("’", "'"))
    return found and f"user:own:{'dog' if found['dog'] else 'cat'}"


def _without_model(earlier: str, later: str) -> Comparison:
    return Comparison(*relate(earlier, later))


@lru_cache(maxsize=1024)
def _compare(earlier: str, later: str) -> Comparison:
    found = _by_words(earlier, later)
    if found.relation in (Relation.SAME, Relation.CHANGE) or not probably_ends(earlier, later):
        return found
    return (
        GUESSED if found.relation is Relation.COMPATIBLE else found._replace(reason=f"{found.reason} {GUESSED.reason}")
    )


def _by_words(earlier: str, later: str) -> Comparison:
    exact = _without_model(earlier, later)
    if exact.relation is Relation.SAME:
        return exact
    news = readings(later)
    # The earlier statement is read only if something can come of it.
    if exact.relation is Relation.COMPATIBLE and not any(_may_clash(new, earlier) for new in news):
        return exact
    olds = readings(earlier)
    if not olds or not news:
        return exact
    if exact.relation in OPPOSED:
        exact = _checked(exact, olds, news, later)
    # What the earlier statement itself already says is no news: "I like tea, but not in the evening".
    fresh = [new for new in news if not any(repeats(old, new) for old in olds)]
    clashes: dict[Reading, Clash] = {}
    for old in olds:
        found = [each for new in fresh if (each := clash(old, new))]
        if changes := [each for each in found if each.relation is Relation.CHANGE]:
            partly = all(each.values for each in changes)
            clashes[old] = changes[0]._replace(values=sum((each.values for each in changes), ()) if partly else ())
        elif exact.relation in OPPOSED and _ends_clause(old, olds, exact, later, news):
            clashes[old] = Clash(Relation.CHANGE, "replaces what the earlier statement says")
        elif found and old.attribute in ONE_VALUE and old.attribute == news[-1].attribute and _corrects(news):
            clashes[old] = found[0]._replace(relation=Relation.CHANGE, why="corrects the earlier statement")
        elif found:
            clashes[old] = found[0]
    ended = {old: each for old, each in clashes.items() if each.relation is Relation.CHANGE}
    if ended:
        why = next(iter(ended.values())).why
        reason = exact.reason if exact.relation is Relation.CHANGE else f"It {why}, and states a change."
        rest = remainder(olds, ended, news)
        return _PART_UNCLEAR if rest is None else Comparison(Relation.CHANGE, reason, rest)
    if clashes and exact.relation is Relation.COMPATIBLE:
        return Comparison(Relation.CONFLICT, f"It {next(iter(clashes.values())).why}.")
    if exact.relation is Relation.COMPATIBLE and any(withdraws(olds, new) for new in fresh):
        return Comparison(Relation.CONFLICT, "It may end what the earlier statement says.")
    return exact


def _may_clash(new: Reading, earlier: str) -> bool:
    """A statement of a property, or of many values, can only bear on one that has a word of its key or value."""
    if new.effect == "none":
        return False
    if new.attribute in (ONE_VALUE - {"property"}) | {"pregnancy"} or (new.attribute == "school" and not new.values):
        return True
    # "The car" may be a Honda, and "statins" atorvastatin.
    if (new.effect == "end" or new.dropped) and (new.says("vehicles") or new.attribute in ("medication", "school")):
        return True
    if new.effect == "new" and new.attribute in ("project", "school"):
        return True
    return not _terms(earlier).isdisjoint(new.key.union(*(value.terms for value in (*new.values, *new.dropped))))


@lru_cache(maxsize=2048)
def _terms(text: str) -> frozenset[str]:
    return frozenset(term for word in WORD.findall(text) for term in terms_of(word))


def _ends_clause(old: Reading, olds: Sequence[Reading], exact: Comparison, later: str, news: Sequence[Reading]) -> bool:
    """Whether the exact checks find this clause changed. After a correction, a conflict is a change."""
    relation = exact.relation if len(olds) == 1 else relate(old.text, later)[0]
    if relation is Relation.CHANGE and _chance_of_place(later, news) < _needed(news):
        return False
    return relation is Relation.CHANGE or (_corrects(news) and relation is Relation.CONFLICT and len(old.values) < 2)


def _needed(news: Sequence[Reading]) -> float:
    return max(sure_from(), *map(sure_of_place, news))


def _corrects(news: Sequence[Reading]) -> bool:
    return any(new.says("apologies") or (new.attribute == "correction" and new.is_sure) for new in news)


def _checked(exact: Comparison, olds: Sequence[Reading], news: Sequence[Reading], later: str) -> Comparison:
    """A change or conflict that the exact checks found, as far as the model bears it out."""
    if all(
        any(reading.attribute == "reference" and reading.says("references") for reading in side)
        for side in (olds, news)
    ):
        return exact if any(new.attribute == "correction" or new.says("corrections") for new in news) else _BOTH_HOLD
    if exact.relation is Relation.CONFLICT and is_other_sort(olds[0], news[0]) and len(olds) == len(news) == 1:
        return _BOTH_HOLD
    if exact.relation is Relation.CHANGE and all(map(_is_no_move, news)):
        return Comparison(Relation.CONFLICT, "It may give another home or employer.")
    chance = _chance_of_place(later, news)
    if chance < _UNLIKELY:
        return _BOTH_HOLD
    if chance < _needed(news) and exact.relation is Relation.CHANGE:
        return Comparison(Relation.CONFLICT, "It may give another home or employer.")
    return exact


def _is_no_move(reading: Reading) -> bool:
    """Whether the model takes words about a home or a job for an idiom, or for an undated part of a life story."""
    if reading.words[0].plain in ("my", "our", "the") or date_spans(reading.text):
        return False
    return reading.attribute in ("home", "dwelling", "employer", "job") and reading.effect == "none"


def _chance_of_place(text: str, found: Sequence[Reading]) -> float:
    """How likely it is that the name after "moved to" or "joined" is a home or an employer. 1 for any other text."""
    # An ending names the very value that it ends, so it does not matter what sort of thing that is.
    guesses = (claim for claim in claims(text) if {"proper", "result"} <= claim.features and not claim.has("negative"))
    if not found or next(guesses, None) is None:
        return 1
    reading = max(found, key=lambda reading: reading.chances["new"])
    if reading.attribute == "member":
        return 0
    place = reading.chances["home"] + reading.chances["employer"]
    rivals = sum(reading.chances[name] for name in ("use", "member", "project", "habit", "other"))
    # A town that the model half takes for a brand is still more often a town.
    return min(place / (place + rivals), place + 0.15 * (reading.attribute == "home"))
