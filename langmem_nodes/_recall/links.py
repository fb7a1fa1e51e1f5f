"""The other words by which memory knows the people that a query speaks of: "my brother" is Tom, and Bob is Robert."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from langmem_nodes._analysis import people
from langmem_nodes._core.details import statement_details
from langmem_nodes._recall.query import Query
from langmem_nodes._repo.search import Hit
from langmem_nodes._text.terms import terms
from langmem_nodes.records import Kind, Record

_MOST_NAMES = 4
_SHORTEST_NICKNAME = 3
_FOLLOWED, _CLOSE = 3, 0.35
_CAPITALISED = re.compile(r"\b[A-ZÀ-Þ][^\W\d_]+")


class Links(NamedTuple):
    words: tuple[str, ...] = ()
    """Names and relations that the query lacks."""
    namesakes: frozenset[str] = frozenset()
    """The records that are plainly about someone else of that name."""


def mentions_in(record: Record) -> Sequence[people.Mention]:
    """What the user or the app has said of who is who. The assistant's guesses and documents do not count."""
    if record.source.role == "assistant" or record.kind in (Kind.KNOWLEDGE, Kind.LESSON):
        return ()
    names = statement_details(record).get("aliases", [])
    if names and all(name in record.text for name in names):  # An edit may have taken one out.
        given = [people.alias_of(names[0], other) for other in names[1:]]
        # The relation tells which of two people with that name has the other names.
        relation = next((each.relation for each in given if each.relation), "")
        return [each._replace(relation=each.relation or relation) for each in given]
    return people.mentions(record.text)


def follow(query: Query, records: Sequence[Record]) -> Links:
    """What these records, the first hits for the query, say of the people in it."""
    asked = query.asked
    relations = people.relations_in(asked)
    typed = [*_CAPITALISED.findall(asked), *(word for each in relations for word in people.words_for(each))]
    wanted = set(terms(asked if asked.islower() else " ".join(typed)))
    if wanted:
        wanted -= set(terms(" ".join(query.names_any({record.source.speaker or "" for record in records}))))
    if not wanted:
        return Links()
    # Reading a text for names is slow, so only those that share a name or a relation with the query are read.
    near = [record for record in records if _has_any(record.text, wanted)]
    found = people.group(mention for record in near for mention in mentions_in(record))
    meant = [person for person in found if any(map(person.is_a, relations))]
    named = [person for person in found if any(people.has_name(asked, name) for name in person.names)]
    if not meant and len({person.name.partition(" ")[0] for person in named}) == len(named):
        meant = named
    words = [word for person in meant[:_MOST_NAMES] for word in (*person.names, *person.relations[:1])]
    new = tuple(word for word in dict.fromkeys(words) if not set(terms(word)) <= set(terms(asked)))
    others = [record.id for record in records if meant and _is_about_namesake(record, meant)]
    return Links(new, frozenset(others))


def closest(hits: Iterable[Hit]) -> list[Hit]:
    close = [hit for hit in hits if (hit.similarity or 0) >= _CLOSE]
    return sorted(close, key=lambda hit: (-(hit.similarity or 0), hit.record.id))[:_FOLLOWED]


def next_names(query: Query, hits: Sequence[Hit]) -> dict[str, str]:
    """Names that the closest hits bring in, each with its hit's id. A second step may be needed from there:
    "Robert works at Noma" does not say in which city.
    """
    found: dict[str, str] = {}
    for hit in closest(hits):
        for name in _CAPITALISED.findall(hit.record.text, 1):
            if terms(name) and not set(terms(name)) & query.terms.keys():
                found.setdefault(name, hit.record.id)
    return dict(list(found.items())[:_MOST_NAMES])


def with_full_names(query: Query, speakers: Sequence[str]) -> Query:
    """The query with each name that is the start of exactly one speaker's, as "Mel" is, written out."""

    def full(word: re.Match[str]) -> str:
        fitting = [speaker for speaker in speakers if speaker.casefold().startswith(word[0].casefold())]
        is_name = word.start() > 0 and len(word[0]) >= _SHORTEST_NICKNAME and terms(word[0])
        is_short = len(fitting) == 1 and fitting[0][len(word[0]) : len(word[0]) + 1].isalpha()
        return fitting[0] if is_name and is_short else word[0]

    return replace(query, asked=_CAPITALISED.sub(full, query.asked)) if speakers else query


def _has_any(text: str, wanted: set[str]) -> bool:
    folded = text.casefold()
    return any(term[:-1] in folded if len(term) > 4 else term in folded for term in wanted)


def _is_about_namesake(record: Record, meant: Sequence[people.Named]) -> bool:
    if not any(name.partition(" ")[0].casefold() in record.text.casefold() for one in meant for name in one.names):
        return False
    same_name = [each for each in mentions_in(record) if each.relation and any(p.is_called(each.name) for p in meant)]
    return bool(same_name) and not any(person.is_a(each.relation) for each in same_name for person in meant)
