"""The pins: one small item for each space, with the ids of the records that a prompt needs whatever the query.

They are the profile's records, the open tasks and the critical records. The item holds no text and is written in the
same batch as the records, and a reader fetches each record by its id. So what is forgotten or edited is never shown
from here, and the cost of a recall does not grow with the number of records.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from langmem_nodes._core.profile_fields import FILLED_SCHEMA, field_of
from langmem_nodes._repo.owner import Owner
from langmem_nodes._store.extras import Address
from langmem_nodes.records import Kind, Record, Status, digest

TASKS, CRITICAL, FILLED = "tasks", "critical", "filled"
"""The groups besides the profile's fields."""

_VERSION = 2
"""Raise it when a record's groups change. Pins of another version are worked out afresh."""

Groups = dict[str, dict[str, float | None]]
"""By group, each id with the time of its record: when a task is due, and when anything else was first said."""


@dataclass(frozen=True, slots=True)
class Pins:
    groups: Groups
    revision: str
    """It changes with every write of a statement. Empty while the pins have not been stored."""

    def to_json(self) -> dict[str, Any]:
        # Under one key, since the store would index each plain value at the top.
        return {"pins": {"version": _VERSION, "revision": self.revision, "groups": self.groups}}

    def after(self, changed: Mapping[str, Record | None], owner: Owner) -> "Pins":
        """The pins once these records are written, or deleted where they are `None`."""
        groups = {name: {id: at for id, at in ids.items() if id not in changed} for name, ids in self.groups.items()}
        _add(groups, filter(None, changed.values()), owner)
        return Pins({name: ids for name, ids in groups.items() if ids}, digest(self.revision, *changed))


def address(owner: Owner) -> Address:
    return owner.namespace("pins"), "pins"


def spoken(field: str, speaker: str | None) -> str:
    """The group of a profile field's records that were said under this name."""
    return f"{field}/{digest(speaker.casefold())}" if speaker else field


def read(value: Mapping[str, Any] | None, owner: Owner, statements: Callable[[], Iterable[Record]]) -> Pins:
    """The pins from their stored item. Without one, as in a store of release 0.1.0, from all active statements."""
    stored = (value or {}).get("pins", {})
    if stored.get("version") == _VERSION:
        return Pins(stored["groups"], stored["revision"])
    groups: Groups = {}
    _add(groups, statements(), owner)
    return Pins(groups, "")


def _add(groups: Groups, records: Iterable[Record], owner: Owner) -> None:
    for record in records:
        if record.status is not Status.ACTIVE:
            continue
        if record.kind is Kind.TASK:
            groups.setdefault(TASKS, {})[record.id] = record.valid_from.timestamp() if record.valid_from else None
        names = [CRITICAL] if record.critical else []
        if owner.user and (field := field_of(record, owner.user)):
            names.append(spoken(field, record.source.speaker if record.source.role == "user" else None))
        if FILLED_SCHEMA in record.details:
            names.append(FILLED)
        for name in names:
            groups.setdefault(name, {})[record.id] = record.created_at.timestamp()
