"""What an owner has forgotten, as one small item, so that a turn needs one read to keep it out of the prompt.

A thread's own messages are in the checkpointer, and stay there. The sentences to hide are listed by digest, so they
stay hidden after the purge has removed their text.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import partial
from typing import Any

from langmem_nodes._repo.owner import Owner
from langmem_nodes._repo.scope import Scope
from langmem_nodes._repo.space import Draft
from langmem_nodes._repo.spool import Files, Spool, spool_of
from langmem_nodes.records import Kind, Record, digest, kind_of

SECTION = "forgotten"
KEY = "all"

_THREAD = "thread-"


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One forgotten record."""

    id: str
    at: float
    """When it was forgotten, in epoch seconds."""
    text: str = ""
    """Its statement, until it is purged."""
    sentences: list[str] = field(default_factory=list)
    """The digests of the sentences to hide."""
    messages: list[str] = field(default_factory=list)
    """The digests of the ids of the messages that hold those sentences."""
    wary_until: float = 0
    """Until then a reply may come from a turn that had recalled it, so a mere hint at it is cut too."""
    asked: str = ""
    """The digest of the id of the message that asked for it to be forgotten."""
    retold: bool = False
    """The user has since said it again, so only those very messages are affected."""
    shared: bool = False
    """It is the tenant's and not the reader's, so no digest lists the reader's repeats of it."""
    since: float = 0.0
    """When it was first said. A reply from before then cannot be hinting at it."""
    rivals: dict[str, str] = field(default_factory=dict)
    """By id, the statements that resemble it and still hold. A sentence that repeats one of them is left alone."""
    copies: list[str] = field(default_factory=list)
    """The ids of the user's records and messages that say the same, if it is an agent's or has expired."""
    traces: list[list[str]] = field(default_factory=list)
    """Once the text is purged, sets of digests of words. Tool traffic that has all of one set is still hidden."""
    hints: list[str] = field(default_factory=list)
    """Once a tenant's record is purged, the digests of this user's sentences that hinted at it. They stay stored."""

    @property
    def hides_whole(self) -> bool:
        """Whether it stands for whole messages of one thread, and not for a record."""
        return self.id.startswith(_THREAD)

    @property
    def found_by_words(self) -> bool:
        """Whether its repeats are looked for as they are read: it is the tenant's, or a passage of a document."""
        return (self.shared or kind_of(self.id) is Kind.KNOWLEDGE) and not self.retold


_FIELDS = frozenset(each.name for each in fields(Entry))


def widened(entry: Entry, sentences: Iterable[str], message_ids: Iterable[str | None]) -> Entry:
    """The entry with more sentences to hide."""
    return replace(
        entry,
        sentences=sorted({*entry.sentences, *map(digest, sentences)}),
        messages=sorted({*entry.messages, *(digest(id) for id in message_ids if id)}),
    )


def load(scope: Scope) -> list[Entry]:
    """All that must be hidden from the scope, in one read. It also renews this machine's copies, for an outage."""
    addresses = {space.owner: (space.owner.namespace(SECTION), KEY) for space in scope.spaces}
    stored = scope.backend.get(list(addresses.values()))
    spool = spool_of(scope.backend)
    found = []
    for owner, address in addresses.items():
        value = stored.get(address, {})
        if spool.known_forgotten.get(owner) != value:
            _keep_copy(spool, owner, value)
        found += _seen_by(scope, owner, value)
    return found


def last_known(scope: Scope) -> list[Entry] | None:
    """`load` for when the store is down, from this machine's copies. `None` if one is missing or out of date."""
    spool = spool_of(scope.backend)
    found = []
    for space in scope.spaces:
        value, on_disk = spool.known_forgotten.get(space.owner), spool.forgotten.get(Files.name(space.owner, KEY))
        if spool.is_beside_store and on_disk is not None:
            value = on_disk
        elif value is None or (on_disk or _stamp({})) != _stamp(value):
            return None
        found += _seen_by(scope, space.owner, value)
    return found


def load_lists(scope: Scope, *keys: str) -> list[list[Entry]]:
    """For each of the section's lists, the entries of every space that the scope sees. It is one read."""
    homes = {(space.owner.namespace(SECTION), key): space.owner for space in scope.spaces for key in keys}
    found: dict[str, list[Entry]] = {key: [] for key in keys}
    for (namespace, key), value in scope.backend.get(list(homes)).items():
        found[key] += _seen_by(scope, homes[namespace, key], value)
    return list(found.values())


def read(draft: Draft, key: str = KEY) -> dict[str, Entry]:
    return {entry.id: entry for entry in _entries(draft.value(SECTION, key) or {})}


def write(draft: Draft, entries: Iterable[Entry], key: str = KEY) -> None:
    listed = [{name: getattr(entry, name) for name in Entry.__dataclass_fields__} for entry in entries]
    draft.set_value(SECTION, key, {"entries": listed} if listed else None)
    if key == KEY:
        value = {"entries": listed} if listed else {}
        draft.before_write[SECTION] = partial(_keep_copy, spool_of(draft.space.backend), draft.space.owner, value)


def put(draft: Draft, entry: Entry) -> None:
    """Add an entry, or replace the one with its id."""
    write(draft, {**read(draft), entry.id: entry}.values())


def hide_messages(draft: Draft, thread_id: str | None, message_ids: Sequence[str | None], now: datetime) -> None:
    """Have prompts leave out these messages whole. A thread's share one entry, which has no text."""
    if any(message_ids):
        id = _thread_entry(thread_id)
        put(draft, widened(read(draft).get(id, Entry(id=id, at=now.timestamp(), retold=True)), (), message_ids))


def show_message(draft: Draft, message: Record) -> None:
    """Undo `hide_messages` for one message."""
    entries, id = read(draft), _thread_entry(message.source.thread_id)
    if entry := entries.get(id):
        entries[id] = replace(
            entry, messages=[key for key in entry.messages if key != digest(message.source.message_id)]
        )
        write(draft, [each for each in entries.values() if each.messages or each.id != id])


def _thread_entry(thread_id: str | None) -> str:
    return f"{_THREAD}{digest(thread_id)}"


def _keep_copy(spool: Spool, owner: Owner, value: dict[str, Any]) -> None:
    name = Files.name(owner, KEY)
    spool.known_forgotten.put(owner, value)
    # An erase on another machine cannot reach this one's files, so there they tell only that a copy is out of date.
    kept = value if spool.is_beside_store else _stamp(value) if value else None
    if kept is None:
        spool.forgotten.remove(name)
    elif spool.forgotten.get(name) != kept:
        spool.forgotten.put(name, kept)


def _stamp(value: Mapping[str, Any]) -> dict[str, Any]:
    """It leaves out the times, whose form a store's JSON may change."""
    hidden = [(each.id, each.retold, each.sentences, each.messages, each.hints) for each in _entries(value)]
    return {"digest": digest(hidden)}


def _seen_by(scope: Scope, owner: Owner, value: Mapping[str, Any]) -> list[Entry]:
    return _entries(value, shared=owner.user != scope.owner.user)


def _entries(value: Mapping[str, Any], **overrides: Any) -> list[Entry]:
    """A later version may have stored more fields than `Entry` has."""
    entries = []
    for stored in value.get("entries", ()):
        known = {name: stored[name] for name in _FIELDS.intersection(stored)}
        entries.append(Entry(**known | overrides))
    return entries
