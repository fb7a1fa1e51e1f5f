"""A death or a break-up, which bears on several things that are known of a person, whatever their attributes.

People also die in games and break up with their banks, so neither does more than dispute, and never a health matter.
"""

import re

from langmem_nodes._analysis.clashes import same_person
from langmem_nodes._analysis.readings import Reading
from langmem_nodes._analysis.word_lists import listed, listed_terms, terms_of

_OF_THE_LIVING = frozenset({"home", "dwelling", "employer", "job", "school", "age", "partner", "vehicle"})
_WHEN = r"(?:last|this|yesterday|today|on|at|in (?:the night|his|her|hospital|\w+\W*$)|\S+ \S+ ago|peacefully)"
_DEATH = re.compile(
    rf"(?:(?:[Mm]y|[Oo]ur) )?(?P<who>\w+(?: [A-Z]\w+)?) (?:(?:has|just|sadly|suddenly) ){{0,2}}"
    rf"(?:passed away\b|died(?:\W*$| {_WHEN}\b))"
)


def who_died(new: Reading) -> str:
    """The words for the one whose death the clause reports. Empty if it reports none."""
    found = _DEATH.match(new.text)
    return found["who"] if found else ""


def parts(old: Reading, new: Reading) -> bool:
    """Whether the earlier clause is about someone who has died, or with whom the speaker has broken up."""
    dead = frozenset(term for word in who_died(new).split() for term in terms_of(word))
    if not (old.subject and old.holds):
        # "My husband is Derek" and "I live with my husband Derek" are about the speaker.
        is_with = old.attribute in ("partner", "home", "dwelling") and old.holds and old.says("partners")
        return is_with and bool(dead) and dead <= old.terms
    if dead and same_person(old.subject, dead):
        return old.attribute in _OF_THE_LIVING
    if not is_break_up(new) or old.attribute in ("health", "allergy", "medication"):
        return False
    # Whoever else the later clause names, such as a therapist or another partner, is the one who was left.
    named = {term for value in new.values for term in value.terms} | (new.terms & listed_terms("partners"))
    return not old.subject.isdisjoint(listed_terms("partners")) and named <= old.subject


def is_break_up(new: Reading) -> bool:
    is_ending = (new.attribute, new.effect) == ("partner", "end") and new.is_sure and not new.subject
    words = [word.plain for word in new.words]
    has_other = "with" in words and not new.values and new.terms.isdisjoint(listed_terms("partners"))
    return is_ending and not listed("partings").isdisjoint(words) and not has_other
