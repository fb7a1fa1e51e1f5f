"""The people, pets and organisations in a user's life. They are worked out from the records on each read."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from langmem_nodes._analysis import former, namings
from langmem_nodes._analysis import people as names
from langmem_nodes._analysis.follow_ups import SAME_BREATH
from langmem_nodes._analysis.given_names import with_capitals
from langmem_nodes._analysis.reconciliation import noted
from langmem_nodes._core.details import is_expired, passage_details, statement_details, with_details
from langmem_nodes._recall.links import mentions_in
from langmem_nodes._repo import Scope, Section, message_log, oldest_first, search
from langmem_nodes._text.terms import stem
from langmem_nodes.errors import InputError
from langmem_nodes.records import Action, Kind, Record, Source, Status, record_id

_MESSAGES = 200
"""How many logged messages are read for who is who. Not every "my sister Ana is visiting" makes a record."""
_RELATIONS = ("partner", "child", "sibling", "parent", "pet", "friend", "colleague", "manager", "neighbour", "landlord")
_OF_PEOPLE = ("employer", "job", "home", "allergy", "like", "age", "diet", "health")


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
    relations = _relations_now(found, records, told)
    return [Person(p.name, [*relations[p], *(name for name in p.names if name != p.name)], about[p]) for p in found]


def _read(scope: Scope) -> tuple[list[Record], list[Record]]:
    """The records; and those with the messages that may say who is who, in the order that they were said."""
    now = scope.now()
    stored = [record for space in scope.own_spaces for record in space.statements()]
    records = [each for each in stored if each.kind is not Kind.SUMMARY and not is_expired(each, now)]
    records.sort(key=oldest_first)
    relations = " ".join(word for relation in _RELATIONS for word in names.words_for(relation))
    messages = _messages(scope, relations) | _messages(scope, f"{former.SEARCH_WORDS} {namings.SEARCH_WORDS}")

    def order(record: Record) -> tuple[object, ...]:
        message = messages.get(record.source.log_id or record.id)
        return *oldest_first(record)[:2], _place(message) if message else math.inf

    return records, sorted([*records, *messages.values()], key=order)


def _named(scope: Scope, records: Sequence[Record], told: Sequence[Record]) -> list[names.Named]:
    mentions = [mention for record in told for mention in mentions_in(record)]
    subjects = [names.Mention(name) for name in _subjects(scope, records)]
    return names.group([*mentions, *_namings(scope, told), *subjects])


def _namings(scope: Scope, told: Sequence[Record]) -> Iterator[names.Mention]:
    """What a message such as "we call her Bex" says, with the one before it."""
    for message in (each for each in told if each.kind is Kind.MESSAGE and namings.may_name(each.text)):
        near = (space.get(message_log.neighbours(space, [message], long=True)) for space in scope.own_spaces)
        earlier = [each for found in near for each in found.values() if _place(each) < _place(message)]
        last = max((each for each in earlier if each.source.role == "user"), key=_place, default=None)
        is_own = last and last.source.speaker == message.source.speaker and _is_plain(last)
        is_near = last and message.created_at - last.created_at <= SAME_BREATH
        if last and is_own and is_near and (mention := namings.naming(last.text, message.text)):
            yield mention


def _relations_now(
    found: Sequence[names.Named], records: Sequence[Record], told: Sequence[Record]
) -> Mapping[names.Named, list[str]]:
    """Each one's relations, as the latest news has it. News is only of those whom its speaker has named before."""
    known: dict[str | None, list[names.Named]] = {}
    ended: dict[names.Named, str] = {}
    in_earnest = {source.log_id for record in records for source in record.sources}
    for record in (each for each in told if each.source.role in ("user", "app")):
        own = known.setdefault(record.source.speaker, [])
        for mention in mentions_in(record):
            own += [p for p in found if p not in own and p.is_called(mention.name) and mention.relation in p.relations]
        # A record that was taken from a message may be only a part of it. A line of a role play makes none.
        is_whole = record.id in in_earnest if record.kind is Kind.MESSAGE else not record.source.log_id
        if is_whole and (news := former.ending(record.text)):
            current = [person for person in own if bool(ended.get(person)) == (news.prefix == former.AGAIN)]
            if meant := former.meant_by(news, current):
                ended[meant] = news.prefix
        else:
            ended |= {p: former.AGAIN for p in own if ended.get(p) and former.is_current(record.text, p, ended[p])}
    return {person: [ended.get(person, "") + relation for relation in person.relations] for person in found}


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
    return {hit.record.id: hit.record for hit in hits if _is_plain(hit.record)}


def _is_plain(message: Record) -> bool:
    """A long message may be pasted, and its "my sister" someone else's."""
    stands = all(mark["state"] == "disputed" for mark in passage_details(message).get("marks", ()))
    return stands and "parts" not in message.details and "\n" not in message.text.strip()


def _place(message: Record) -> int:
    return passage_details(message).get("position", 0)


def _subjects(scope: Scope, records: Iterable[Record]) -> Iterator[str]:
    """Those who are only named: "Tom got a job at Airbus"."""
    for record in records:
        subject, _, attribute = (record.slot or "").partition(":")
        first = with_capitals(record.text.partition(" ")[0]).removesuffix("'s")
        is_named = first.istitle() and subject in (first.casefold(), stem(first.casefold()))
        is_person = attribute.partition(":")[0] in _OF_PEOPLE
        if is_named and is_person and subject not in ("user", (scope.owner.user or "").casefold()):
            yield first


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
