"""When the comparator guesses that a statement has ended, though no word of it is named."""

from collections.abc import Sequence

from langmem_nodes._analysis.clashes import ONE_VALUE, UNSURE, gives_up_taste
from langmem_nodes._analysis.partings import is_break_up, parts, who_died
from langmem_nodes._analysis.readings import Reading, readings
from langmem_nodes._analysis.word_lists import Terms, listed_terms, terms_of
from langmem_nodes._core.candidates import Relation
from langmem_nodes._core.protocols import Comparison

OPPOSED = frozenset({Relation.CHANGE, Relation.CONFLICT})
GUESSED = Comparison(Relation.CONFLICT, f"It tells of a change that {UNSURE} ends the earlier statement.")
"""A verdict that no word bears out. It raises a dispute, and never replaces or hides a record."""

_MAY_BE_CHANGE = 0.4
_NARROW = ONE_VALUE - {"property"} | {"medication", "school", "dwelling"}
_GO_BY_OTHER_NAMES = frozenset({"use", "member", "project", "own", "vehicle"})
_LIKE_ENOUGH = 0.75
"""The likeness that will do when both statements are read as being on one of the narrow attributes."""


def opposes(found: Comparison) -> bool:
    """Whether it is a change or a conflict, and more than a guess."""
    return found.relation in OPPOSED and found != GUESSED


def probably_ends(earlier: str, later: str) -> bool:
    from langmem_nodes._analysis import change_model

    news = readings(later)
    if any(parts(old, new) for new in news if who_died(new) or is_break_up(new) for old in readings(earlier)):
        return True
    # The readings come from other weights, so they are a second opinion.
    changes = [new for new in news if new.chances["new"] + new.chances["end"] >= _MAY_BE_CHANGE]
    # The earlier statement is embedded only if the later one tells of a change, as few do.
    is_swap = any(new.attribute == "use" and new.is_sure and new.says("replacements") for new in changes)
    if not (changes and (is_swap or change_model.tells_of_change(later))):
        return False
    if (likeness := change_model.likeness(earlier, later)) < _LIKE_ENOUGH:
        return False
    olds = readings(earlier)
    if likeness < 1 and not any(old.attribute == new.attribute in _NARROW for old in olds for new in changes):
        return False
    # A mistaken doubt about an allergy could do harm.
    if any(old.attribute == "allergy" for old in olds):
        return False
    if all(old.attribute == "like" for old in olds) and all(new.attribute in _NARROW for new in changes):
        return False  # A new job or home changes no taste.
    # Whoever has had enough of something names it, and `withdraws` has looked for those words.
    if any(old.says("tastes") or old.attribute == "like" for old in olds) and any(map(gives_up_taste, changes)):
        return False
    if all(old.effect == "end" for old in olds) or not _are_about_one_person(olds, news):
        return False
    return not all(any(_were_compared(old, new) for old in olds) for new in changes)


def _were_compared(old: Reading, new: Reading) -> bool:
    """Whether code has understood both, and found other values: one can play the guitar, and the piano now too."""
    if (old.attribute, new.attribute, new.effect) == ("own", "own", "new") and not new.says("replacements"):
        return True
    if not (old.values and new.values and old.is_likely and new.is_likely):
        return False
    if any(value.terms & old.terms for value in new.values):
        return True
    if new.key & old.terms and new.key - old.terms:
        return True  # A billing address is not the address.
    is_swap = new.effect == "new" and new.says("replacements") and not new.dropped
    # What is sold or cancelled often goes by another name than before: "the car" for a Honda.
    is_vague = all(value.terms <= listed_terms("light") for value in new.values)
    is_gone = new.effect == "end" and (is_vague or new.attribute in _GO_BY_OTHER_NAMES)
    return old.attribute == new.attribute and not (is_swap or is_gone)


def _are_about_one_person(olds: Sequence[Reading], news: Sequence[Reading]) -> bool:
    """Whether the later statement may be about the earlier one's person, by any of its clauses."""
    said = frozenset[str]().union(*(new.terms for new in news))
    people = listed_terms("relatives")
    if theirs := olds[0].subject & people:
        return not said.isdisjoint(olds[0].subject) or (said.isdisjoint(people) and any(new.subject for new in news))
    # A landlord or a doctor changes things for the speaker. A sister's or a Tom's news is their own.
    others = [new for new in news if new.subject & people or new.subject & _names_in(new)]
    return not theirs and (len(others) < len(news) or any(new.subject & old.terms for new in others for old in olds))


def _names_in(reading: Reading) -> Terms:
    return frozenset(term for word in reading.words if word.text.istitle() for term in terms_of(word.text))
