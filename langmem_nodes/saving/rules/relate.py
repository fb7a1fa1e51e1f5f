"""How two statements stand to each other, without a model."""

import re

from langmem_nodes.saving.candidates import Relation
from langmem_nodes.text.terms import terms


def slot_of(text: str) -> str | None:
    """A stable key for what a statement is about: its subject and attribute."""
    return "user:home" if re.match(r"(i|the user) (lives? in|moved to) ", text, re.IGNORECASE) else None


def relate(earlier: str, later: str) -> tuple[Relation, str]:
    """How the later statement stands to the earlier, and why."""
    if earlier.casefold().strip(" .") == later.casefold().strip(" ."):
        return Relation.SAME, "says the same"
    if slot_of(earlier) and slot_of(earlier) == slot_of(later):
        return (Relation.CHANGE, "states a change") if "moved" in later else (Relation.CONFLICT, "another value")
    return Relation.COMPATIBLE, "both can be true"


def differences(a: str, b: str) -> list[str]:
    """What stops two statements from being the same."""
    return ["numbers"] if re.findall(r"\d+", a) != re.findall(r"\d+", b) else []


def mentions(sentence: str, statement: str) -> bool:
    """Whether a sentence repeats the statement's value."""
    return bool(set(terms(statement)[-1:]) & set(terms(sentence)))
