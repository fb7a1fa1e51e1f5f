"""Who a text says has died, or is no longer the speaker's partner or boss. Pure; English only.

A whole clause has to say so and nothing more, since people also die laughing and split up the chores.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from langmem_nodes._analysis.people import Named, as_relation
from langmem_nodes._analysis.prose import mask_quotes, own_sentences
from langmem_nodes._text.language import pattern

SEARCH_WORDS = (
    "died dead passed funeral rip sleep put lost late broke split divorced dumped separated ended left together"
)
LATE, EX, AGAIN = "late ", "ex-", ""
"""What stands before the relation from then on."""

_PARTS = {
    "who": r"(?P<who>(?:(?:my|our) )?(?:(?:little|big|old|best|poor) )?[^\W\d_]+(?: [^\W\d_]+)??)",
    "now": r"(?:(?:has|have|had|just|sadly|suddenly|finally|officially|recently) ){0,3}",
    "when": r"(?:(?:today|yesterday|recently|now|again|tonight|peacefully|suddenly|btw|sadly|for good|(?:last|this) \w+"
    r"|on \w+day|(?:\S+ ){1,3}ago|(?:over|at) (?:the weekend|christmas)|after \w+ years(?: together)?"
    r"|in (?:(?:his|her) sleep|the night|hospital|\d{4}|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})"
    r"|(?:of|from|to) (?:cancer|a heart attack|a stroke|old age))(?: |$)){0,3}",
    "both": r"(?:(?P<who>(?:my )?\w+(?: \w+)?) and (?:i|me)|me (?:and|n|&) (?P<other>(?:my )?\w+(?: \w+)??)|we)",
}
_DEATHS = (
    r"{who}(?: {now}(?:died|passed away|passed on|passed(?= last night| peacefully| in (?:his|her) sleep))| is dead)",
    r"{who} (?:was|got|has been|had to be) put (?:down|to sleep)(?P<pet>)",
    r"(?:(?:i|we) )?(?:had to |just )?(?:put|have|had) {who} (?:put )?(?:down|to sleep)(?P<pet>)",
    r"(?:(?:i|we) )?{now}(?:lost|buried) {who}(?= \w)(?P<elder>)",
    r"(?:(?:it'?s|it was|at|went to) )?{who}'?s funeral(?: (?:is|was)\b.*)?",
    r"r\.?i\.?p\.? {who}(?P<pet>)",
    r"(?:.* )?(?P<who>my late \w+(?: (?-i:[A-Z])\w+)?)\b.*",
)
_PARTINGS = (
    r"{both}(?:'ve|'re| are| got)? {now}(?:broke up|broken up|split(?: up)?|divorced|separated|called it quits|over"
    r"|no longer together|(?:not|aren'?t) together any ?more)",
    r"(?:i(?:'ve)? )?{now}(?:(?:broke up|broken up|split(?: up)?|ended (?:things|it)) (?:with|w|from)"
    r"|dumped|divorced) {who}",
    r"{who} {now}(?:dumped|left|divorced|broke up with|ended things with) me(?: for .*)?",
    r"(?:it'?s|it is) (?:all )?over (?:with|between me and) {who}",
    r"(?:my|the) divorce(?: from {who})? (?:is|was|got) (?:final(?:i[sz]ed)?|done)",
    r"i(?:'?m| am| got| just got) (?:now )?(?:divorced|single(?= now| again))",
)
_OTHER_ENDINGS = (
    r"{who}(?:'s| is) no longer my (?P<relation>\w+)",
    r"{who}(?:'s not| is not| isn'?t) my (?P<relation>\w+) any ?more",
)
_REUNIONS = (
    r"{both}(?:'re| are| got)? {now}back together",
    r"(?:i(?:'?m)? )?{now}(?:got )?back (?:together )?with {who}",
)
_CLAUSES = re.compile(r"[,;:]| - | (?:so|but|and (?=i'?m|it|we|now))\b")
_OPENING = re.compile(r"^(?:\W|(?:so|well|oh|and|yeah|btw|sadly|update|sad news|bad news|unfortunately)\b)+", re.I)
_UNREAL = re.compile(r"\b(?:if|dream\w*|imagine|pretend|game|lol|jk|haha|lmao)\b|\?", re.IGNORECASE)
_HINT = re.compile("|".join([*SEARCH_WORDS.split(), "divorce", "quits", "over", "single", "more", "longer"]))


class Ending(NamedTuple):
    prefix: str
    who: str
    """A name, a relation, or both. Empty for "we"."""
    among: tuple[str, ...] = ()
    """The relations that it can be said of."""


def endings(text: str) -> Iterator[Ending]:
    text = mask_quotes(text).replace("’", "'")
    for start, end in own_sentences(text) if _HINT.search(text.lower()) else ():
        for clause in () if _UNREAL.search(text[start:end]) else _CLAUSES.split(text[start:end]):
            if ending := _ending(re.sub(r"\W+$", "", _OPENING.sub("", clause))):
                yield ending


def meant_by(ending: Ending, known: Sequence[Named]) -> Named | None:
    """The one person who fits."""
    words = re.sub(r"^(?:my|our|poor) ", "", ending.who.casefold())
    head, _, name = words.rpartition(" ")
    relation = as_relation(head)
    if as_relation(words):
        relation, name = as_relation(words), ""
    elif not relation:
        name = words
    fitting = [
        person
        for person in known
        if (not name or any(name in (own.casefold(), own.casefold().partition(" ")[0]) for own in person.names))
        and (not relation or person.is_a(relation))
        and (not ending.among or any(map(person.is_a, ending.among)))
    ]
    return fitting[0] if len(fitting) == 1 else None


def relations(person: Named, prefix: str) -> list[str]:
    """Their relations with what has become of them. A break-up does not end "colleague" along with "boyfriend"."""
    own = [relation for relation in person.relations if relation != "ex"] or person.relations
    has_partner = person.is_a("partner")
    worded = []
    for relation in own:
        has_ended = prefix == LATE or not has_partner or Named([], [relation]).is_a("partner")
        is_worded = prefix == EX and relation.partition("-")[0] == "ex"
        worded.append(prefix + relation if has_ended and not is_worded else relation)
    return list(dict.fromkeys(worded))


def _ending(clause: str) -> Ending | None:
    for prefix, sources in ((LATE, _DEATHS), (EX, (*_PARTINGS, *_OTHER_ENDINGS)), (AGAIN, _REUNIONS)):
        for source in sources:
            if found := _compiled(source).fullmatch(clause):
                parts = found.groupdict()
                who = parts.get("who") or parts.get("other") or ""
                return Ending(prefix, who, _among(parts) if prefix == LATE or "relation" in parts else ("partner",))
    return None


def _among(parts: dict[str, str]) -> tuple[str, ...]:
    if "relation" in parts:
        return (as_relation(parts["relation"].lower()),)
    # A child is put down for a nap, and a dog gets lost.
    elders = ("parent", "grandmother", "grandfather", "aunt", "uncle", "spouse")
    return ("pet",) if "pet" in parts else elders if "elder" in parts else ()


@cache
def _compiled(source: str) -> re.Pattern[str]:
    return pattern("en", source + "(?: {when})?", **_PARTS)
