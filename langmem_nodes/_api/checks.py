"""The arguments of `MemoryScope`'s methods, checked and put in the form that the features take."""

from collections.abc import Iterable
from datetime import datetime

from langmem_nodes._analysis.redaction import clean
from langmem_nodes._core import arguments
from langmem_nodes._core.candidates import Candidate
from langmem_nodes._recall.results import TIERS, Tier
from langmem_nodes._repo import Scope
from langmem_nodes._save import gate
from langmem_nodes.errors import InputError
from langmem_nodes.records import PRIORITIES, Kind, Record, Source

_LONGEST_NAME, _MOST_ALIASES = 100, 20
_OTHER_WAYS = {Kind.LESSON: "learn", Kind.KNOWLEDGE: "add_documents", Kind.MESSAGE: "observe", Kind.NOTE: "note"}


def text(scope: Scope, value: object, name: str = "text") -> str:
    return clean(arguments.text(value, name, scope.settings.limits.record_chars), scope.settings)


def budget(scope: Scope, max_tokens: object) -> int:
    share = int(scope.settings.max_tokens * scope.settings.recall.recalled_share)
    return share if max_tokens is None else arguments.count(max_tokens, "max_tokens")


def moment(value: object, name: str) -> datetime | None:
    return None if value is None else arguments.moment(value, name)


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} is {arguments.show(value)}. Pass True or False.")
    return value


def query(value: object) -> str:
    if value is not None and not isinstance(value, str):
        raise InputError(f"query is {arguments.show(value)}. Pass a string, such as message.text.")
    return value or ""


def importance(importance: float | None, priority: str | None) -> float:
    if importance is not None and priority is not None:
        raise InputError(f"importance={importance!r} and priority={priority!r} set the same thing. Give one.")
    if importance is not None:
        return arguments.share(importance, "importance")
    if priority not in (None, *PRIORITIES):
        raise InputError(f"priority is {arguments.show(priority)}. Choose from {', '.join(PRIORITIES)}.")
    return PRIORITIES[priority or "medium"]


def statement(scope: Scope, words: str, kind: str, at: datetime | None, confidence: float, weight: float) -> Record:
    """The record for what the app asks to be remembered."""
    chosen = arguments.choice(kind, Kind, "kind")
    if chosen in _OTHER_WAYS:
        raise InputError(f"kind is {kind!r}, which remember() does not save. Use {_OTHER_WAYS[chosen]}().")
    source = Source(at=moment(at, "at") or scope.now(), agent=scope.owner.agent)
    words = text(scope, words)
    candidate = Candidate(
        text=words,
        kind=chosen,
        confidence=arguments.share(confidence, "confidence"),
        importance=weight,
        valid_from=gate.date_in(words, chosen, source.at),
    )
    return gate.to_record(candidate, source, scope.owner, scope.components.comparator)


def kinds_in(kinds: Iterable[str] | None, tiers: Iterable[str] | None) -> frozenset[Kind]:
    """Those of the kinds that are kept in these tiers. `None` stands for all."""
    chosen = frozenset(Kind) if kinds is None else arguments.choices(kinds, Kind, "A kind")
    if tiers is not None:
        chosen &= set().union(*(TIERS[tier] for tier in arguments.choices(tiers, Tier, "A tier")))
    return chosen


def names(scope: Scope, name: str, *others: str) -> list[str]:
    given = [clean(arguments.text(each, "A name", _LONGEST_NAME), scope.settings).strip() for each in (name, *others)]
    if not 1 < len(set(given)) <= _MOST_ALIASES + 1:
        raise InputError(f"Give from 1 to {_MOST_ALIASES} other names for {name!r}: alias('Robert', 'Bob').")
    return given
