"""What a later clause does to an earlier one, given the model's readings. It only compares sets of words."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from langmem_nodes._analysis.places import is_place, moves_to_place
from langmem_nodes._analysis.readings import LIKELY, PRACTICES, Reading, Value, sure_from
from langmem_nodes._analysis.word_lists import Terms, listed, listed_terms, terms_of
from langmem_nodes._core.candidates import Relation

ONE_VALUE = frozenset({"home", "origin", "employer", "job", "name", "age", "partner", "vehicle", "diet", "property"})
"""The attributes of which a person has one value at a time."""

ONE_OF_SEVERAL = "ends one of several"
"""A conflict of words that an event can raise. A life has many events, and their other conflicts mislead."""

_NEVER_YET = re.compile(r"(?:ve|have|has) never\b", re.IGNORECASE)

UNSURE = "probably"
"""In the reason for a change that is guessed at, or is likely and of a weighty matter. An event can raise it too."""

PARTS = "ends the relationship"

_SURE_OF_EMPLOYER = 0.85
"""After "joined" only the name tells an employer from a club. The model leans towards the employer for a name that it
has never met, but mostly stays below this."""

_STATES = frozenset({"employer", "job", "partner", "pregnancy", "school", "diet"})
"""These can end without their value being named: "I got laid off"."""
_OF_HEALTH = ("medication", "allergy")
_DOERS = ("er", "r", "or", "ist")
"""These endings name whoever does a thing for a living: to quit teaching is to be a teacher no longer."""
_DOINGS = frozenset({"habit", "use", "member", "project"})
_BELONGINGS = frozenset({"own", "vehicle"})
_ENDS_ALSO = {
    "like": frozenset({"use", "habit"}),
    "habit": _DOINGS | {"like", "medication", "diet"},
    "use": _DOINGS | {"like", "own", "medication"},
    "member": _DOINGS | {"school"},
    "project": _DOINGS,
    "own": _BELONGINGS | {"use", "habit"},
    "vehicle": _BELONGINGS,
    "medication": frozenset({"habit", "use"}),
    "health": frozenset({"allergy"}),
    "allergy": frozenset({"health"}),
    "diet": frozenset({"habit"}),
    # "I left Oslo" and "I left Acme" read alike: only the earlier statement tells a home from an employer.
    "employer": frozenset({"home", "member", "project", "school"}),
    "home": frozenset({"employer", "school", "project"}),
    "school": frozenset({"employer", "member"}),
}
"""Beside its own attribute, those in which an ending that names a value is looked for."""


class Clash(NamedTuple):
    relation: Relation
    """A change or a conflict."""
    why: str
    values: tuple[Value, ...] = ()
    """The earlier clause's values that it is about, if it is not about all of them."""


def clash(old: Reading, new: Reading) -> Clash | None:
    """Why the two cannot both hold, if they cannot."""
    if old.attribute in ("name", "vehicle") and new.attribute == "own" and _loses_subject(old, new):
        return Clash(Relation.CHANGE, "ends what the earlier statement says")
    if not new.is_likely or not same_person(old.subject, new.subject):
        return None
    if old.effect == "none":
        return None
    if "favorit" in old.key and old.holds and (new.attribute, new.effect) == ("like", "end"):
        found = _given_up(old, new, new.values)
        return found if not found or new.is_sure else found._replace(relation=Relation.CONFLICT)
    if not old.holds:
        found = _resumed(old, new) if new.holds else None
    elif new.holds:
        found = _swapped(old, new) or _other_value(old, new) or _other_dose(old, new) or _other_choice(old, new)
    else:
        found = _ended(old, new)
    # A drug or an allergy is too weighty to retire while the clause may be about someone else in it.
    has_other = not new.subject and any(map(new.says, ("relatives", "pets", "cared_for")))
    is_doubtful = (old.attribute == "allergy" and new.is_long) or (old.attribute in _OF_HEALTH and has_other)
    is_sure = new.is_sure and not is_doubtful
    if found and found.relation is Relation.CHANGE and not (is_sure and (_is_named(found) or old.is_sure)):
        is_plain = old.is_sure and old.attribute == new.attribute in ("home", "employer", "medication")
        return found._replace(relation=Relation.CONFLICT, why=f"{UNSURE if is_plain else 'perhaps'} {found.why}")
    return found


def _is_named(found: Clash) -> bool:
    """Whether words of the earlier clause bear the clash out, however surely that clause was read."""
    return bool(found.values) or found.why == PARTS


def gives_up_taste(new: Reading) -> bool:
    """Whether the speaker has most likely had enough of something, and not only for today."""
    is_over = new.effect == "end" or (new.effect == "not" and new.says("lasting"))
    is_likely = new.chances["end"] + new.chances["not"] >= LIKELY and not _NEVER_YET.search(new.text)
    return is_over and is_likely and new.attribute in ("like", "use") and not new.subject


def withdraws(olds: Sequence[Reading], new: Reading) -> bool:
    """Whether the later clause has had enough of something that an earlier taste names.

    People word tastes in too many ways for every reading to be right, so this goes by the earlier statement's words.
    """
    if not (gives_up_taste(new) and any(old.says("tastes") or old.attribute in ("like", "use") for old in olds)):
        return False
    held = [old for old in olds if not (old.says("negations") or old.says("dislikes") or old.effect == "not")]
    own = [old for old in held if not old.subject or (old.says("speaker") and not old.says("relatives"))]
    return any(_names(old, ended) for old in own for ended in new.values)


def _names(old: Reading, ended: Value) -> bool:
    shared = ended.terms & old.terms
    if shared & ended.names and 2 * len(shared & ended.names) >= len(ended.names):
        return ended.names <= shared or not any(held.names - ended.names for held in old.values if held.names & shared)
    if shared == ended.terms and len(shared) == 1:
        # Coffee is not coffee ice cream.
        return not _is_limited(ended, old) and all(shared <= held.heads for held in old.values if shared <= held.terms)
    return len(shared) > 1 and 2 * len(shared) > len(ended.terms)


def repeats(old: Reading, new: Reading) -> bool:
    """Whether the later clause says again what the earlier one says."""
    is_alike = (old.attribute, old.subject, old.holds, old.key) == (new.attribute, new.subject, new.holds, new.key)
    return is_alike and old.effect != "none" and _all(old.values) == _all(new.values) and _numbers(old) == _numbers(new)


def is_other_sort(old: Reading, new: Reading) -> bool:
    """Whether one clause names an employer and the other says what sort of employer it is."""
    if not (old.attribute == new.attribute == "employer" and old.holds and new.holds and old.values and new.values):
        return False
    return _sort(old) != _sort(new)


def sure_of_place(reading: Reading) -> float:
    """The chance from which the clause is taken to name a new home or employer. 0 if it says more than a name."""
    lead = [word.plain for word in reading.words if reading.values and word.start < reading.values[0].start]
    if lead[-1:] == ["joined"]:
        return _SURE_OF_EMPLOYER
    if not reading.values or _sort(reading) in ("street", "region"):
        return 0
    if lead[-2:] == ["moved", "to"]:
        return 0 if moves_to_place(reading.text) else 1  # It is as sure of some tools as of any village.
    # With no capital, only the list tells "i live in hull now" from "i live in leggings now".
    words = reading.text[reading.values[0].start : reading.values[0].end]
    is_common = words.islower() and not any(map(is_place, (words, *words.split())))
    is_where = reading.attribute == "home" or (reading.attribute == "dwelling" and not {"in", "at"}.isdisjoint(lead))
    return math.inf if is_common and is_where and not reading.says("moving") else 0


def same_person(a: Terms, b: Terms) -> bool:
    if not a or not b:
        return a == b
    shared = a & b
    if "other" in a | b or shared <= listed_terms("one_of_many"):
        return False
    if not (b - a).isdisjoint(listed_terms("one_of_many")):
        return False  # Someone who has talked of "Tom" and now says "my colleague Tom" means another Tom.
    # "My sister Ana" is "my sister" and is "Ana", but "my sister's dog" is not "my sister".
    return a == b or (shared in (a, b) and len(a | b) == 2 and len((a | b) & listed_terms("relatives")) == 1)


def _all(values: tuple[Value, ...]) -> Terms:
    return frozenset(term for value in values for term in value.terms)


def _numbers(reading: Reading) -> Terms:
    return frozenset(term for term in reading.terms if term[0].isdigit())


def _stated(new: Reading) -> Relation:
    return Relation.CHANGE if new.effect in ("new", "end") else Relation.CONFLICT


def _ended(old: Reading, new: Reading) -> Clash | None:
    """The later clause denies something, or says that it is over."""
    if _parts_from(old, new):
        return Clash(Relation.CHANGE, PARTS)
    if not new.values:
        if not _ends_state(old, new):
            return None
        if new.says(f"{new.attribute}_endings"):
            return Clash(_stated(new), "ends what the earlier statement says")
        is_clear = new.confidence >= sure_from(names_value=False)
        return Clash(Relation.CONFLICT, "may end what the earlier statement says") if is_clear else None
    if new.attribute == old.attribute == "property" and new.key != old.key:
        return None
    if new.attribute == "job" and old.attribute == "employer" and old.key and _all(new.values) == old.key:
        return Clash(_stated(new), "ends the job")
    if new.attribute == "own" and old.attribute == "vehicle" and _all(new.values) <= listed_terms("vehicles"):
        is_one = len(old.values) == 1 and not old.values[0].is_several
        return Clash(_stated(new), "ends what is owned") if is_one else Clash(Relation.CONFLICT, ONE_OF_SEVERAL)
    if new.attribute == "own" and old.attribute == "vehicle" and _all(new.values) == old.key:
        return Clash(_stated(new), "ends what the earlier statement says")
    reaches = old.attribute in _ENDS_ALSO.get(new.attribute, ()) or (
        old.attribute == "employer" and new.says("leaving")
    )
    if not ((reaches and new.effect == "end") or old.attribute == new.attribute):
        return None
    found = _given_up(old, new, new.values)
    if found and (new.effect == "not" or (new.attribute == "like" and old.attribute != "like")):
        # One can stop liking a tool and go on using it.
        return found._replace(relation=Relation.CONFLICT, why="says the opposite") if found.values else None
    if not found and new.effect == "end" and old.attribute == new.attribute == "partner" and not old.values:
        return Clash(Relation.CHANGE, PARTS)
    return found


def _loses_subject(old: Reading, new: Reading) -> bool:
    """The pet or the vehicle that the earlier clause is about is gone."""
    is_owned = (
        bool(old.subject)
        and (old.attribute == "vehicle" or old.subject <= listed_terms("pets"))
        and old.holds
        and not new.subject
    )
    is_named = bool(new.values) and _all(new.values) <= old.subject | _all(old.values)
    return is_owned and is_named and new.effect == "end" and new.is_sure


def _parts_from(old: Reading, new: Reading) -> bool:
    """Whether a break-up is with the partner whom the earlier clause has the speaker live with."""
    if (new.attribute, new.effect) != ("partner", "end") or old.attribute not in ("home", "dwelling"):
        return False
    has_name = any(word.text.istitle() and before.plain in listed("partners") for before, word in pairwise(old.words))
    names = _all(new.values) - listed_terms("partners")
    return old.says("partners") and new.says("partner_endings") and (names <= old.terms or not has_name)


def _ends_state(old: Reading, new: Reading) -> bool:
    if new.attribute not in _STATES:
        return False
    if new.attribute == "job" and old.attribute == "employer":
        return True
    if new.attribute == "employer" and old.attribute == "job":
        # A nurse who was laid off is still a nurse, but no longer works as one.
        return not old.terms.isdisjoint({"work", "job"})
    return old.attribute == new.attribute


def _given_up(old: Reading, new: Reading, ended: tuple[Value, ...]) -> Clash | None:
    """The earlier values that are among those that the later clause gives up."""
    if new.attribute == "habit" and _is_another_activity(old, new):
        return None
    hits = [(held, value) for held in old.values for value in ended if _covers(value, held, old)]
    # "Vitamin D" shares a word with "vitamin B12", and is all of another item.
    exact = {value for held, value in hits if value.terms <= held.terms}
    hits = [(held, value) for held, value in hits if value not in exact or value.terms <= held.terms]
    if new.effect == "not" or _NEVER_YET.search(new.text):
        # Someone who has never written a Flask plug-in may well use Flask.
        hits = [(held, value) for held, value in hits if value.terms <= old.terms]
    if hits:
        if any(held.is_several and not value.is_several for held, value in hits):
            return Clash(Relation.CONFLICT, ONE_OF_SEVERAL)
        if new.attribute in ("like", "habit", "use") and any(_is_limited(value, old) for _, value in hits):
            is_named = any(value.names for _, value in hits)
            return Clash(Relation.CONFLICT, "ends it, at least in part") if is_named else None
        return Clash(Relation.CHANGE, "ends what the earlier statement says", tuple(held for held, _ in hits))
    return None


def _is_another_activity(old: Reading, new: Reading) -> bool:
    """One can stop playing football, and still watch it or like it."""
    given_up = (new.terms - _all(new.dropped) - _all(new.values)) & listed_terms("activities")
    earlier = (old.terms - _all(old.values)) & listed_terms("activities")
    return bool(given_up) and given_up.isdisjoint(old.terms) and (bool(earlier) or old.attribute == "like")


def _covers(ended: Value, held: Value, old: Reading) -> bool:
    """Giving up wine is giving up red wine. Giving up red wine, or wine gums, is not giving up wine."""
    if old.attribute == "medication" and ended.terms <= listed("drug_classes"):
        return any(term.endswith(tuple(ended.terms)) for term in held.terms)
    if old.attribute == "job" and any(term + doer in held.heads for term in ended.terms for doer in _DOERS):
        return len(ended.terms) == 1
    if ended.names and ended.names == held.names and old.attribute in PRACTICES:
        return True
    is_named = old.attribute not in PRACTICES or not ended.terms.isdisjoint(held.heads)
    return is_named and not ended.terms.isdisjoint(held.terms) and ended.terms <= old.terms


def _is_limited(ended: Value, old: Reading) -> bool:
    return bool(ended.limits - listed_terms("times")) and ended.limits.isdisjoint(old.terms)


def _resumed(old: Reading, new: Reading) -> Clash | None:
    """The earlier clause denied or ended something, and the later one says that it holds."""
    if not old.values:
        is_state = old.attribute in _STATES and old.attribute == new.attribute and old.effect == "not"
        return Clash(_stated(new), "says the opposite") if is_state else None
    if old.attribute != new.attribute or old.key != new.key:
        return None
    hits = tuple(denied for denied in old.values if any(denied.terms == value.terms for value in new.values))
    if not hits or any(value.limits for value in (*hits, *new.values)):
        return None
    same_activity = old.terms & listed_terms("activities") == new.terms & listed_terms("activities")
    return Clash(_stated(new), "says the opposite", hits) if same_activity else None


def _swapped(old: Reading, new: Reading) -> Clash | None:
    """The later clause names the value that it replaces: "I switched from Atlas to Beacon"."""
    if new.effect != "new" or not new.dropped or _all(old.values) & _all(new.values) - _all(new.dropped):
        return None
    if new.attribute == old.attribute == "property" and new.key != old.key:
        return None
    if old.attribute != new.attribute and old.attribute not in _ENDS_ALSO.get(new.attribute, ()):
        return None
    found = _given_up(old, new, new.dropped)
    return found._replace(why="replaces the earlier value") if found else None


def _other_value(old: Reading, new: Reading) -> Clash | None:
    """An attribute that has one value is given another."""
    if old.attribute != new.attribute or new.says("additions"):
        return None
    if new.attribute == "project" and new.effect == "new" and not new.dropped and _is_reassigned(old, new):
        return Clash(Relation.CHANGE, "tells of a reassignment") if _all(old.values) - new.terms else None
    if new.attribute == "job" and new.says("promotions") and not old.says("titles"):
        return None  # Whoever teaches, and is promoted, most likely still does.
    is_keyed = new.attribute == "use" and bool(new.key) and new.key == old.key
    is_replaced = new.effect == "new" and (is_keyed or new.attribute == "school")
    if not (new.attribute in ONE_VALUE or is_replaced) or (new.attribute == "property" and not _same_key(old, new)):
        return None
    a, b = _all(old.values), _all(new.values)
    if new.attribute == "employer" and new.effect == "new" and a and not b and not new.terms & a:
        return Clash(Relation.CHANGE, "tells of a new job") if "job" in new.terms else None
    if not a or not b or a <= new.terms or b <= old.terms or not old.is_likely:
        return None
    is_move = new.effect == "new" and (new.attribute != "home" or not new.terms.isdisjoint(listed_terms("moves")))
    regions = [terms & listed_terms("regions") for terms in (a, b)]
    is_elsewhere = new.attribute == "home" and all(regions) and regions[0] != regions[1]
    if _sort(old) != _sort(new) and not (is_elsewhere or (is_move and new.attribute != "property")):
        return None
    if new.effect == "is" and new.attribute in ("job", "employer", "vehicle") and a & new.terms:
        return None
    if new.attribute == "home" and new.effect == "new" and not new.says("home_changes"):
        return Clash(Relation.CONFLICT, "may give another home")
    if new.attribute in ("home", "employer") and new.chances[new.attribute] < sure_of_place(new):
        return Clash(Relation.CONFLICT, "may give another home or employer")
    return Clash(_stated(new), "gives another value", old.values if old.attribute == "property" else ())


def _is_reassigned(old: Reading, new: Reading) -> bool:
    """One can join a second team, but to be moved to one is to leave another."""
    is_moved = not new.terms.isdisjoint(listed_terms("transfers"))
    return "reassign" in new.terms or (is_moved and bool(old.terms & new.terms & {"team", "project", "squad"}))


def _same_key(old: Reading, new: Reading) -> bool:
    filler = {"number", "address", "name"} | ({"phone", "mobil"} if "number" in old.key & new.key else set())
    a, b = old.key - filler or old.key - {"phone", "mobil"}, new.key - filler or new.key - {"phone", "mobil"}
    return bool(a) and a == b != {"favorit"}


def _sort(reading: Reading) -> str:
    """Values of different sorts can both hold: a street, its town and its country; "a bank" and its name."""
    terms = _all(reading.values)
    has_number = any(term[0].isdigit() for term in terms)
    if reading.attribute == "home":
        if has_number or not terms.isdisjoint(listed_terms("street_words")):
            return "street"
        return "region" if terms - {"new", "north", "south", "west", "east"} <= listed_terms("regions") else "town"
    if reading.attribute == "employer":
        return "sort" if reading.values[0].before in ("a", "an") else "name"
    return "number" if has_number and reading.attribute == "property" else ""


def _other_dose(old: Reading, new: Reading) -> Clash | None:
    if not (old.attribute == new.attribute == "medication" and new.effect == "new"):
        return None
    drug = _all(new.values) - _numbers(new)
    held = [value for value in old.values if value.terms - _numbers(old) == drug]
    if len(held) != 1 or not new.terms & listed_terms("times_of_day") <= old.terms:
        return None
    a, b = _dose(old, held[0]), _numbers(new)
    return Clash(Relation.CHANGE, "gives another dose", tuple(held)) if a and b and a != b else None


def _dose(reading: Reading, drug: Value) -> Terms:
    """The numbers in the drug's own item of a list."""
    breaks = [word.start for word in reading.words if word.plain in (",", "and", "&") and len(reading.values) > 1]
    start = max((at for at in breaks if at < drug.start), default=0)
    end = min((at for at in breaks if at >= drug.end), default=len(reading.text))
    item = {term for word in reading.words if start <= word.start < end for term in terms_of(word.text)}
    return _numbers(reading) & item


def _other_choice(old: Reading, new: Reading) -> Clash | None:
    """A standing choice of another kind of the same thing: "window seats", then "aisle seats from now on"."""
    if old.attribute != "like" or new.attribute != "like" or new.effect != "new" or new.says("additions"):
        return None
    for held in old.values if old.says("choices") else ():
        for value in new.values:
            if held.heads & value.heads and held.terms - value.terms and value.terms - held.terms:
                return Clash(Relation.CONFLICT, "picks another of the same sort")
    return None
