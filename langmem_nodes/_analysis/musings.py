"""Telling when a decision against something ends a musing about it."""

from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.prose import mask_quotes
from langmem_nodes._text.terms import terms

# "Getting a bike" and "buying the bike" are one idea.
_LIGHT = frozenset(terms("get buy go do take idea"))


def turned_down(statement: str) -> str:
    """What the speaker says that they decided against. Empty if nothing."""
    found = grammar("en").cue("rejects").search(mask_quotes(statement).replace("’", "'"))
    return statement[slice(*found.span("what"))] if found else ""


def settles(statement: str, musing: str) -> bool:
    """Whether the statement decides against something, and the musing has every word of that."""
    idea = set(terms(turned_down(statement))) - _LIGHT
    return bool(idea) and idea <= set(terms(musing))
