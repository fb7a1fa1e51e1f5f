"""The people, pets and organisations in a user's life. They are worked out from the records on each read."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from langmem_nodes._analysis import former
from langmem_nodes._analysis import people as names
from langmem_nodes._analysis.completions import SAME_BREATH
from langmem_nodes._analysis.given_names import is_short_for, with_capitals
from langmem_nodes._analysis.reconciliation import noted
from langmem_nodes._core.details import is_expired, passage_details, statement_details, with_details
from langmem_nodes._recall.links import mentions_in
from langmem_nodes._repo import Scope, Section, oldest_first, search
from langmem_nodes._text.terms import stem
from langmem_nodes.errors import InputError
from langmem_nodes.records import Action, Kind, Record, Source, Status, record_id

_MESSAGES = 200
"""How many logged messages are read for who is who. Not every "my sister Ana is visiting" makes a record."""
_RELATIONS = ("partner", "child", "sibling", "parent", "pet", "friend", "colleague", "manager", "neighbour", "landlord")


@dataclass(frozen=True, slots=True)
class Person:
    """A person, a pet or an organisation that the user has spoken of.

    Attributes:
        name: The name that was given first, in its fullest form.
        aliases: Their relations to the user in lower case, such as "sister", and then their other names. A relation
            that has ended is given as "ex-husband" or "late father".
        records: The active records about them, oldest first.
    """

    name: str
    aliases: list[str]
    records: list[Record]


def people(scope: Scope) -> list[Person]:
    records, told = _read(scope)
    found = _named(scope, records, told)
    about: dict[names.Named, list[Record]] = {person: [] for person in found}
    for record in records:
        for person in _who(record, found):
            about[person].append(record)
    relations = _relations_now(found, told)
    return [Person(p.name, [*relations[p], *(name for name in p.names if name != p.name)], about[p]) for p in found]


def _read(scope: Scope) -> tuple[list[Record], list[Record]]:
    """The records; and those with the messages that may say who is who, in the order that they were said."""
    now = scope.now()
    stored = [record for space in scope.own_spaces for record in space.statements()]
    records = [each for each in stored if each.kind is not Kind.SUMMARY and not is_expired(each, now)]
    records.sort(key=oldest_first)
    relations = " ".join(word for relation in _RELATIONS for word in names.words_for(relation))
    messages = _messages(scope, relations) | _messages(scope, former.SEARCH_WORDS)

    def order(record: Record) -> tuple[object, ...]:
        message = messages.get(record.source.log_id or record.id)
        return *oldest_first(record)[:2], passage_details(message).get("position", 0) if message else math.inf

    return records, sorted([*records, *messages.values()], key=order)


def _named(scope: Scope, records: Sequence[Record], told: Sequence[Record]) -> list[names.Named]:
    mentions = [(record, mention) for record in told for mention in mentions_in(record)]
    subjects = [_in_full(name, record, mentions) for record, name in _subjects(scope, records)]
    return names.group([*(mention for _, mention in mentions), *subjects])


def _in_full(name: str, record: Record, mentions: Sequence[tuple[Record, names.Mention]]) -> names.Mention:
    """ "Mike" is the Michael of a moment before, if nobody else is either. In another talk he may be anyone."""
    longer = [(said, mention) for said, mention in mentions if is_short_for(name, mention.name)]
    is_own = any(each.partition(" ")[0] == name for _, mention in mentions for each in mention.names)
    if not is_own and len(names.group(mention for _, mention in longer)) == 1:
        for said, mention in longer:
            is_near = abs(record.created_at - said.created_at) <= SAME_BREATH
            if is_near and said.source.thread_id == record.source.thread_id:
                return mention._replace(other_name=name, is_another=False)
    return names.Mention(name)


def _relations_now(found: Sequence[names.Named], told: Sequence[Record]) -> Mapping[names.Named, list[str]]:
    """Each one's relations, as the latest news of them has it. News is never about someone who is named only later."""
    known: dict[names.Named, str] = {}
    for record in told:
        for mention in mentions_in(record):
            for person in (p for p in found if p.is_called(mention.name) and mention.relation in p.relations):
                is_ex = mention.relation.partition("-")[0] == "ex"
                known[person] = known.get(person) or (former.EX if is_ex else "")
        is_own = record.source.role in ("user", "app") and record.kind not in (Kind.THOUGHT, Kind.TASK)
        for ending in former.endings(record.text) if is_own else ():
            current = [person for person, prefix in known.items() if bool(prefix) == (ending.prefix == former.AGAIN)]
            meant = former.meant_by(ending, current) or former.meant_by(ending, list(known))
            if meant and known[meant] != former.LATE:
                known[meant] = ending.prefix
    return {person: former.relations(person, known.get(person, "")) for person in found}


def alias(scope: Scope, name: str, others: Sequence[str]) -> Record:
    """Aliases are a record like any other, so they are recalled, exported and forgotten with no code of their own."""
    now = scope.now()
    given = _whose(scope, name, others)
    text = f"{given[0]} is also known as {', '.join(given[1:])}."
    record = Record(
        id=record_id(Kind.FACT, scope.owner.key, "alias", text),
        text=text,
        kind=Kind.FACT,
        created_at=now,
        source=Source(at=now, agent=scope.owner.agent),
    )
    scope.backend.encode([text])
    with scope.own.edit() as draft:
        while stored := draft.get([record.id]).get(record.id):
            if stored.status is Status.ACTIVE and statement_details(stored).get("aliases") == given:
                return stored
            record = replace(record, id=record_id(Kind.FACT, record.id))
        record = noted(with_details(record, aliases=given), now, Action.SAVED, "The app gave these names.")
        draft.put(record)
    return record


def _whose(scope: Scope, name: str, others: Sequence[str]) -> list[str]:
    """The names to store: first a real name, and among the rest a relation if two people have that name."""
    found = _named(scope, *_read(scope))
    if described := next((each for each in names.mentions(name) if each.relation), None):  # "my brother Tom"
        name, others = described.name, [described.relation, *others]
    if relation := names.as_relation(name):
        own = [other for other in others if not names.as_relation(other)]
        related = [person for person in found if person.is_a(relation)]
        related = [person for person in related if any(map(person.is_called, own))] or related
        if len(related) > 1:
            raise InputError(f"{name!r} is {_either(related)}. Name one: alias({related[0].name!r}, {others[0]!r}).")
        if not (related or own):
            raise InputError(f"No name is known for {name!r}. Give it first: alias('Ana', {relation!r}).")
        name, others = related[0].name if related else own[0], [relation, *others]
    namesakes = [person for person in found if person.is_called(name)]
    namesakes = [person for person in namesakes if " " in name and name in person.names] or namesakes
    if len(namesakes) > 1 and not any(map(names.as_relation, others)):
        example = f"alias({name!r}, {(namesakes[0].relations or ['friend'])[0]!r}, {others[0]!r})"
        raise InputError(f"{name!r} is {_either(namesakes)}. Say which with a relation: {example}.")
    return list(dict.fromkeys((name, *others)))


def _either(found: Sequence[names.Named]) -> str:
    return " or ".join(f"{person.name} ({', '.join(person.relations)})".removesuffix(" ()") for person in found)


def _messages(scope: Scope, words: str) -> dict[str, Record]:
    """The user's messages that have any of the words, but for those that a later record has changed or withdrawn."""
    if not scope.settings.tiers.session:
        return {}
    draw = search.Draw(Section.LOG, _MESSAGES, {"role": "user", "status": str(Status.ACTIVE)})
    (hits,) = search.draw(scope.own_spaces, words, None, [draw])
    # A long message may be pasted, and its "my sister" someone else's.
    plain = [hit.record for hit in hits if not hit.record.details.keys() & {"marks", "parts"}]
    return {message.id: message for message in plain if "\n" not in message.text.strip()}


def _subjects(scope: Scope, records: Iterable[Record]) -> Iterable[tuple[Record, str]]:
    """Those who are only named: "Tom got a job at Airbus"."""
    for record in records:
        subject, _, attribute = (record.slot or "").partition(":")
        first = with_capitals(record.text.partition(" ")[0]).removesuffix("'s")
        is_named = first.istitle() and subject in (first.casefold(), stem(first.casefold()))
        is_person = attribute.partition(":")[0] in (
            "employer",
            "job",
            "home",
            "allergy",
            "like",
            "age",
            "diet",
            "health",
        )
        if is_named and is_person and subject not in ("user", (scope.owner.user or "").casefold()):
            yield record, first


def _who(record: Record, found: Sequence[names.Named]) -> list[names.Named]:
    """Whom the record is about. A name or a relation that two people have points to neither, unless both are given."""
    relations = [*names.relations_in(record.text), *(each.relation for each in mentions_in(record) if each.relation)]
    folded, is_another = record.text.casefold(), any(each.is_another for each in mentions_in(record))
    named = []
    for person in found:
        if any(
            name.partition(" ")[0].casefold() in folded and names.has_name(record.text, name) for name in person.names
        ):
            named.append(person)
    about = []
    for person in named:
        namesakes = [other for other in named if other is not person and other.is_called(person.name.partition(" ")[0])]
        in_full = " " in person.name and person.name.casefold() in folded
        alike = [each for each in named if each is person or each in namesakes]
        alike = [each for each in alike if any(map(each.is_a, relations))]
        if not namesakes or in_full or alike[1 if is_another else 0 :][:1] == [person]:
            about.append(person)
    for relation in relations:
        related = [person for person in found if person.is_a(relation)]
        if len(related) == 1 and related[0] not in about:
            about.append(related[0])
    return about
