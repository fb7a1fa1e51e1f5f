"""A death or a break-up, which bears on everything that is known of a person, whatever its attribute."""

import re

from langmem_nodes._analysis.readings import Reading
from langmem_nodes._analysis.word_lists import Terms, listed, listed_terms, terms_of

PARTNER = re.compile(rf"my (?=(?:{'|'.join(sorted(listed('partners')))})\b)", re.IGNORECASE)

_DEATH = re.compile(
    r"(?:(?:my|our) )?(?P<who>[\w-]+(?: [\w-]+)??) (?:(?:has|just|sadly|suddenly) ){0,2}(?:died|passed away)\b"
    r"(?! (?:laughing|inside|of (?:embarrassment|boredom|laughter|shame)|in (?:the|a|our) (?:game|dream|campaign)))",
    re.IGNORECASE,
)


def who_died(new: Reading) -> str:
    """The words for the one whose death the clause reports. Empty if it reports none."""
    found = _DEATH.match(new.text)
    return found["who"] if found and listed("unreal").isdisjoint(word.plain for word in new.words[:4]) else ""


def the_dead(new: Reading) -> Terms:
    return frozenset(term for word in who_died(new).split() for term in terms_of(word))


def was_partner(old: Reading, new: Reading) -> bool:
    """Whether the earlier clause is about the partner with whom the speaker has now broken up."""
    if (new.attribute, new.effect) != ("partner", "end") or new.subject or not (new.is_sure and new.says("partings")):
        return False
    partners = listed_terms("partners")
    names, named = old.subject - partners, {term for value in new.values for term in value.terms} - partners
    is_theirs = PARTNER.match(old.text) is not None and not old.subject.isdisjoint(partners)
    return is_theirs and "ex" not in new.terms and not (names and named and names.isdisjoint(named))
