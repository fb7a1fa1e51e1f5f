"""One language's `[rules]`, compiled. docs/extraction-rules.md describes the format."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from langmem_nodes._text.language import cues, pattern
from langmem_nodes.records import Kind

Features = frozenset[str]

_NEVER = "(?!)"


@dataclass(frozen=True)
class Rule:
    """A wording, the features that a clause must have for it to apply, and those that it gives the clause."""

    code: str
    source: str
    needs: tuple[Features, ...]
    """One feature from each of these sets."""
    unless: Features
    adds: Features

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return pattern(self.code, self.source)

    def applies(self, features: Features | set[str]) -> bool:
        return self.unless.isdisjoint(features) and not any(map(features.isdisjoint, self.needs))


@dataclass(frozen=True)
class Frame(Rule):
    """A kind of predicate, such as living somewhere or liking something."""

    attribute: str
    kind: Kind | None
    """`None` for what is understood but not worth keeping."""
    allows: Features
    """Features that would otherwise stop the clause from being kept."""
    importance: float


class Grammar:
    """The rules of one language. Each pattern is compiled when it is first used."""

    def __init__(self, code: str) -> None:
        data = cues(code)["rules"]
        self.code = code
        self.space: str = data["space"]
        self.rewrites = [(pattern(code, source), words) for source, words in data["rewrites"]]
        self.openers, self.subjects, self.about, self.markers, self.signs = (
            [Rule(*_rule(code, entry)) for entry in data[name]]
            for name in ("openers", "subjects", "about", "markers", "signs")
        )
        self.frames = [_frame(code, entry) for entry in data["frames"]]
        self.answers = [(pattern(code, question), str(statement)) for question, statement in data["answers"]]
        self.agreed: str = data["agreed"]
        self.numbers: dict[str, int] = data["numbers"]
        self.opposites = [frozenset(pair.split("/")) for pair in data["opposites"].split()]

    def cue(self, name: str) -> re.Pattern[str]:
        """A pattern from `[rules.cues]`. One that the language has no use for matches nothing."""
        return _compiled(self.code, "cues", name)

    def sorts(self) -> list[re.Pattern[str]]:
        """Sets of values that are alternatives to each other, such as colours."""
        return [_compiled(self.code, "sorts", name) for name in cues(self.code)["rules"]["sorts"]]


@cache
def grammar(code: str) -> Grammar:
    """The rules of the language with this code."""
    return Grammar(code)


@cache
def _compiled(code: str, table: str, name: str) -> re.Pattern[str]:
    return pattern(code, cues(code)["rules"][table].get(name, _NEVER))


def _features(entry: dict[str, Any], name: str) -> Features:
    return frozenset(entry.get(name, "").split())


def _rule(code: str, entry: dict[str, Any]) -> tuple[str, str, tuple[Features, ...], Features, Features]:
    needs = tuple(frozenset(choice.split("|")) for choice in entry.get("needs", "").split())
    return code, entry["match"], needs, _features(entry, "unless"), _features(entry, "adds")


def _frame(code: str, entry: dict[str, Any]) -> Frame:
    kind = entry.get("kind", "fact")
    return Frame(
        *_rule(code, {"needs": "person", **entry}),
        attribute=entry.get("is", ""),
        kind=None if kind == "none" else Kind(kind),
        allows=_features(entry, "allows"),
        importance=entry.get("importance", 0.5),
    )
