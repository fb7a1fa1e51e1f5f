"""What a block has whatever the query: the user's profile, and the tasks that are due."""

import math
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from langmem_nodes._core.cache import Cache
from langmem_nodes._core.details import is_expired
from langmem_nodes._core.profile_fields import ALLERGIES, FIELDS, UNNAMED
from langmem_nodes._recall import renderer, schema_fields
from langmem_nodes._repo import Scope, Space, message_log, pins, search
from langmem_nodes._repo.search import Hit
from langmem_nodes.records import Record, Status

if TYPE_CHECKING:
    from langmem_nodes._text.embeddings import Encoded

_SOON, _STALE = timedelta(days=2), timedelta(days=14)
"""A task is shown unasked from the day before it is due, until two weeks after."""
_MOST_DUE, _MOST_LISTED = 5, 40
_PROFILE_LETTERS = 500
"""About 160 tokens with the dates. Allergies are shown past it."""

_schema_ids: Cache[tuple[object, ...], dict[str, list[str]]] = Cache(size=1024, seconds=math.inf)
_without_critical: Cache[tuple[object, ...], bool] = Cache(size=1024, seconds=60)
"""By store and tenant. It lapses, since a database may be restored to one without pins."""


@dataclass(frozen=True, slots=True)
class Standing:
    """A scope's pins and its speakers' names, which are read together."""

    by_space: Mapping[Space, pins.Pins]
    speakers: Sequence[str]

    @property
    def has_critical(self) -> bool:
        return any(pins.CRITICAL in pinned.groups for pinned in self.by_space.values())

    @property
    def has_any(self) -> bool:
        return any(pinned.groups for pinned in self.by_space.values())

    def ids(self, *groups: str) -> dict[str, float | None]:
        """The user's own records in these groups, with their times."""
        found: dict[str, float | None] = {}
        for space, pinned in self.by_space.items():
            for group in groups if space.owner.user else ():
                found |= pinned.groups.get(group, {})
        return found


def read(scope: Scope) -> Standing:
    addresses = [at for space in scope.spaces for at in (pins.address(space.owner), message_log.speakers_at(space))]
    stored = scope.backend.get(addresses)
    by_space, speakers = {}, []
    for space in scope.spaces:
        unpinned = space.statements if space.owner.user else partial(_shared_critical, space)
        by_space[space] = pins.read(stored.get(pins.address(space.owner)), space.owner, unpinned)
        speakers += stored.get(message_log.speakers_at(space), {}).get("names", ())
    return Standing(by_space, list(dict.fromkeys(speakers)))


def _shared_critical(space: Space) -> list[Record]:
    """Most tenants share no statement, and so have no pins. Of theirs only the critical ones matter.

    Writing a statement stores pins, so that there is none stays true for as long as this is asked.
    """
    key = (weakref.ref(space.backend.store), space.owner)
    if _without_critical.get(key):
        return []
    found = search.critical(space)
    _without_critical.put(key, not found)
    return found


def profile_ids(scope: Scope, standing: Standing) -> dict[str, list[str]]:
    """By field, the records that may be in the profile, the newest first."""
    # Where several people speak, none of them is "the user".
    speaker = standing.speakers[0] if len(set(map(str.casefold, standing.speakers))) == 1 else None
    built_in = {field: newest_first(standing.ids(field, pins.spoken(field, speaker))) for field in FIELDS}
    # A spare one stands in for a record that has expired, and gives a dispute its other side.
    built_in = {field: ids[: FIELDS[field] + 1] for field, ids in built_in.items()}
    schema = scope.components.profile
    if schema is None or not scope.owner.user:
        return built_in
    revisions = [pinned.revision for space, pinned in standing.by_space.items() if space.owner.user]
    key = (schema, scope.owner, *revisions)
    chosen = _schema_ids.get(key) if all(revisions) else None
    if chosen is None:
        chosen = schema_fields.choose(scope, schema, built_in, newest_first(standing.ids(pins.FILLED)))
        _schema_ids.put(key, chosen)
    # An app that names its own fields still must not suggest what someone is allergic to.
    return chosen | {UNNAMED: [id for field in ALLERGIES for id in built_in[field]]}


def profile(ids: Mapping[str, Sequence[str]], records: Mapping[str, Record], now: datetime) -> dict[str, list[Record]]:
    """By field, the records that the profile shows. It has only what holds now, and it is short."""
    fields, room, is_apps_own = {}, _PROFILE_LETTERS, UNNAMED in ids
    for field, listed in ids.items():
        held = [records[id] for id in listed if id in records and _holds(records[id], now)]
        verified = {record.id for record in held if record.verified}
        held = [record for record in held if record.verified or verified.isdisjoint(record.disputes)]
        chosen = held[: len(held) if is_apps_own else FIELDS[field]]
        chosen += [record for record in held[len(chosen) :] if any(record.id in one.disputes for one in chosen)]
        is_limited = not is_apps_own and field not in ALLERGIES
        while chosen and is_limited and sum(len(record.text) for record in chosen) > room:
            chosen.pop()
        if chosen:
            fields[field] = chosen[::-1]
            room -= sum(len(record.text) for record in chosen) if is_limited else 0
    return fields


def lines(scope: Scope, fields: Mapping[str, Sequence[Record]], now: datetime) -> dict[str, renderer.Line]:
    """By id, the profile's lines. An app's own fields are named; the built-in ones speak for themselves."""
    found: dict[str, renderer.Line] = {}
    for field, records in fields.items():
        label = field.replace("_", " ") if scope.components.profile else ""
        for record in records:
            found.setdefault(record.id, renderer.profile_line(record, now, len(found), label))
    return found


def task_ids(standing: Standing, now: datetime, *, every: bool) -> list[str]:
    """The open tasks that are due about now, or with `every` all of them, the soonest first."""
    due = standing.ids(pins.TASKS)
    start, end = (now - _STALE).timestamp(), (now + _SOON).replace(hour=0, minute=0, second=0).timestamp() - 1
    near = sorted((id for id, at in due.items() if at and start <= at <= end), key=lambda id: (due[id], id))
    if not every:
        return near[-_MOST_DUE:]
    others = sorted(due, key=lambda id: abs(at - now.timestamp()) if (at := due[id]) else math.inf)
    return list(dict.fromkeys((*near, *others)))[:_MOST_LISTED]


def fetch(scope: Scope, standing: Standing, ids: Iterable[str], encoded: "Encoded | None" = None) -> list[Hit]:
    """The pinned records with these ids."""
    wanted = set(ids)
    found = []
    for space, pinned in standing.by_space.items():
        held = wanted.intersection(id for group in pinned.groups.values() for id in group)
        # The fields of an app's own profile may be filled from any of the user's records.
        found += [(space, id) for id in sorted(wanted if scope.components.profile and space.owner.user else held)]
    return search.by_id(found, encoded)


def newest_first(times: Mapping[str, float | None]) -> list[str]:
    return sorted(times, key=lambda id: (times[id] or 0, id), reverse=True)


def _holds(record: Record, now: datetime) -> bool:
    return record.status is Status.ACTIVE and not is_expired(record, now)
