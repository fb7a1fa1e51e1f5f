"""Who a message says has died, or is no longer the speaker's partner or boss. Pure; English only.

The whole message has to say so, as recent news, since people also die laughing and tell of pets that they once had.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from langmem_nodes._analysis.people import Named, as_relation, words_for
from langmem_nodes._text.language import pattern

SEARCH_WORDS = "died passed put broke split divorced dumped longer anymore together"
LATE, EX, AGAIN = "late ", "ex-", ""
"""What stands before the relation from then on."""

_WHO = r"(?P<who>(?:(?:my|our) )?[^\W\d_]+(?: [^\W\d_]+)??)"
_PARTS = {
    "who": _WHO,
    "now": r"(?:(?:has|have|just|sadly|finally|officially) ){0,2}",
    "lately": r"(?:today|yesterday|recently|last (?:night|week|month)|this (?:morning|week)|on \w+day|btw)",
    "both": rf"(?=me and |.* and (?:i|me) )(?:me and )?{_WHO}(?: and (?:i|me))?",
}
_ENDINGS = (
    (LATE, "", r"{who} {now}(?:died|passed away)"),
    (LATE, "pet", r"{who} (?:was|had to be) put (?:down|to sleep)"),
    (LATE, "pet", r"(?:(?:i|we) )?had to (?:put|have) {who} (?:put )?down"),
    (EX, "partner", r"{both} {now}(?:broke up|broken up|split up|got divorced)"),
    (EX, "partner", r"(?:i )?{now}(?:(?:broke|split) up (?:with|w)|dumped|divorced) {who}"),
    (EX, "partner", r"{who} {now}(?:dumped|divorced|broke up with) me"),
    (EX, "", r"{who} is no longer my (?P<relation>\w+)"),
    (EX, "", r"{who} (?:is not|isn'?t) my (?P<relation>\w+) any ?more"),
    (AGAIN, "partner", r"{both} (?:are|got) back together"),
)
"""The prefix, the relation that it can be said of, and the words."""
_ONLY_ONE = ("partner", "parent", "pet", "manager")
"""These need no name. "My friend" or "my aunt" may well be one who was never named."""
_PRESENT = r"(?:is(?! (?:{participle}|dead|gone|in|at peace|no|not)\b)|{third_verb})\b"
_LONGEST = 80


class Ending(NamedTuple):
    prefix: str
    who: str
    """A name, a relation, or both."""
    among: str | None
    """The relation that it can be said of, if not of any."""


def ending(message: str) -> Ending | None:
    for prefix, among, source in _ENDINGS if len(message) <= _LONGEST else ():
        whole = _compiled(rf"(?:(?:so|well|sadly|sad news)\W+)?{source}(?: {{lately}})?[ .!:(😢😞😔💔]*")
        if found := whole.fullmatch(message.replace("’", "'")):
            relation = found.groupdict().get("relation")
            return Ending(prefix, found["who"], as_relation(relation.lower()) if relation else among or None)
    return None


def meant_by(news: Ending, known: Sequence[Named]) -> Named | None:
    """The one person who fits."""
    words = re.sub(r"^(?:my|our) ", "", news.who.casefold())
    head, _, name = words.rpartition(" ")
    relation = as_relation(head)
    if as_relation(words):
        relation, name = as_relation(words), ""
    elif not relation:
        name = words
    fitting = [
        person
        for person in known
        if (name in _names(person) if name else any(map(person.is_a, _ONLY_ONE)))
        and (not relation or person.is_a(relation))
        and (news.among is None or person.is_a(news.among))
    ]
    return fitting[0] if len(fitting) == 1 else None


def is_current(text: str, person: Named, prefix: str) -> bool:
    """Whether the text speaks of them in the present tense. For an ex, it has to give the relation too."""
    names = "|".join(map(re.escape, _names(person)))
    roles = "|".join(re.escape(word) for relation in person.relations for word in words_for(relation))
    who = rf"(?:my|our) (?:{roles})(?: (?:{names}))?" + (f"|{names}" if prefix == LATE else "")
    said = re.finditer(rf"\b(?:{who}) ", text, re.IGNORECASE)
    return any(_compiled(_PRESENT).match(text, each.end()) for each in said)


def _names(person: Named) -> list[str]:
    return [name.casefold() for own in person.names for name in (own, own.partition(" ")[0])]


@cache
def _compiled(source: str) -> re.Pattern[str]:
    return pattern("en", source, **_PARTS)
