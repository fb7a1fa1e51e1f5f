"""Access counts: gathered in the process, and written apart from the records so that nothing is embedded again."""

import atexit
import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from langmem_nodes._repo.owner import Owner, Section
from langmem_nodes._repo.space import Draft, Space
from langmem_nodes.errors import RunError
from langmem_nodes.records import Kind, Record

logger = logging.getLogger(__name__)

_Counts = dict[str, tuple[int, datetime]]


class AccessCounts:
    """A killed process loses the counts not written yet."""

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._pending: dict[Owner, tuple[Space, _Counts]] = {}
        self._timer: threading.Timer | None = None
        self._lock = threading.Lock()
        self._writing = threading.Lock()

    def touch(self, space: Space, records: Iterable[Record], now: datetime) -> None:
        """Count one use of each record. Logged messages and notes are not counted."""
        ids = [record.id for record in records if record.kind not in (Kind.MESSAGE, Kind.NOTE)]
        if not ids:
            return
        with self._lock:
            _, counts = self._pending.setdefault(space.owner, (space, {}))
            for id in ids:
                counts[id] = (counts.get(id, (0, now))[0] + 1, now)
            if not self._timer:
                self._timer = threading.Timer(self._delay, self.flush)
                self._timer.daemon = True
                self._timer.start()
                atexit.register(self.flush)

    def fill(self, space: Space, records: Sequence[Record]) -> list[Record]:
        """The records with `access_count` and `accessed_at` up to date."""
        with self._writing:
            counts = _stored(space, [record.id for record in records if record.kind is not Kind.MESSAGE])
            with self._lock:
                _add(counts, self._pending.get(space.owner, (space, {}))[1])
        filled = []
        for record in records:
            count, at = counts.get(record.id, (0, None))
            filled.append(replace(record, access_count=count, accessed_at=at) if at else record)
        return filled

    def erase(self, covers: Callable[[Owner], bool]) -> None:
        with self._lock:
            self._pending = {owner: entry for owner, entry in self._pending.items() if not covers(owner)}

    def flush(self) -> None:
        for write in self.writes():
            write()

    def writes(self) -> list[Callable[[], None]]:
        """The work of `flush`, an owner at a time."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
                atexit.unregister(self.flush)
            self._timer, owners = None, list(self._pending)
        return [partial(self._flush_owner, owner) for owner in owners]

    def _flush_owner(self, owner: Owner) -> None:
        with self._writing:
            with self._lock:
                space, fresh = self._pending.pop(owner, (None, {}))
            try:
                if space:
                    _write(space, fresh)
            except RunError as error:
                logger.warning("Access counts for %d records were not saved: %s", len(fresh), error)


def _write(space: Space, fresh: _Counts) -> None:
    # An erased owner must not come back as a set of counts, so look before taking the lock, and again under it.
    addresses = space.addresses(fresh)
    if not (space.backend.get(addresses[:1]) or space.backend.get(addresses[1:])):
        return
    with space.edit() as draft:
        alive = [id for _, id in space.backend.get(addresses)]
        counts = _stored(space, alive)
        _add(counts, fresh)
        for id in alive:
            _put(draft, id, *counts[id])


def at_least(draft: Draft, id: str, count: int, at: datetime) -> None:
    """Raise a record's stored count to one that was imported."""
    stored = draft.value(Section.ACCESS, id)
    if count > (stored["used"]["count"] if stored else 0):
        _put(draft, id, count, at)


def _put(draft: Draft, id: str, count: int, at: datetime) -> None:
    # Nested, because the store indexes top-level fields, and these change at every use.
    draft.set_value(Section.ACCESS, id, {"used": {"count": count, "at": at.isoformat()}})


def _stored(space: Space, ids: Sequence[str]) -> _Counts:
    uses = {id: value["used"] for id, value in space.values(Section.ACCESS, ids).items()}
    return {id: (used["count"], datetime.fromisoformat(used["at"])) for id, used in uses.items()}


def _add(counts: _Counts, more: _Counts) -> None:
    for id, (count, at) in more.items():
        before, last = counts.get(id, (0, at))
        counts[id] = (before + count, max(last, at))
