"""Queued saves, as items in the store.

Jobs are kept with their owner, so an erase takes them too. Workers find them through one entry for each owner with
work, which holds no text and carries the lease. Both change only under the owner's lock. Times are the wall clock's,
since a lease has to run out whatever `Memory`'s clock says.
"""

import logging
import os
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from itertools import chain
from typing import Any

from langmem_nodes._core.candidates import Said, dump_said, load_said
from langmem_nodes._core.settings.saving import QueueSettings
from langmem_nodes._repo import message_log, queue_index
from langmem_nodes._repo.backend import Backend
from langmem_nodes._repo.owner import Owner, Section
from langmem_nodes._repo.scope import Scope
from langmem_nodes._repo.space import Draft, Space
from langmem_nodes._save.batch import Batch
from langmem_nodes._save.extractors import has_reader

logger = logging.getLogger(__name__)

_LONGEST_WAIT = 3600
_QUEUED, _NOTED_JOBS = "queued", 8

held: set[str] = set()
"""The tokens of the leases that this process is working under."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    key: str = ""
    """Sorts in the order of arrival."""
    thread_id: str | None
    said: Sequence[Said]
    previous: Said | None = None
    after_gap: bool = False
    checkpoint: str = ""
    for_reader: bool = False
    """It was queued by a `Memory` with a model or an extractor, so the rules alone do not finish it."""
    instructions: str = ""
    """The `saving.instructions` that it was queued under. With any, nothing is logged before the model has read it."""
    saved: Sequence[str] | None = None
    """When only the model is still to read the messages: the records that the built-in extractor made of them."""
    attempts: int = 0
    due: float | None = 0
    """`None` once it has used up its attempts."""
    error: str = ""
    unknown: dict[str, Any] = field(default_factory=dict)
    """Fields that another version stored. They are written back as they are."""

    @property
    def logged(self) -> bool:
        """Whether its messages are in the log already."""
        return self.saved is not None and not self.instructions

    def failed(self, error: str, settings: QueueSettings) -> "Job":
        attempts = self.attempts + 1
        wait = min(settings.retry_seconds * 3 ** min(self.attempts, 32), _LONGEST_WAIT)
        due = time.time() + wait if attempts < settings.attempts else None
        return replace(self, attempts=attempts, due=due, error=error)


_STORED_FIELDS = [name for name in Job.__dataclass_fields__ if name not in ("key", "unknown")]


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """An owner's row in the index of the queue, which is there while any of their jobs is still to be tried."""

    owner: Owner
    due: float = 0
    owed: bool = False
    """All of them wait for the model."""
    last: int = 0
    """The key of the newest job."""
    lease: dict[str, Any] = field(default_factory=dict)

    @property
    def leased(self) -> bool:
        """A worker wrongly taken for dead costs only repeated work: a job's effects go in with its removal."""
        if not self.lease or self.lease["until"] < time.time():
            return False
        if self.lease["host"] != _host():
            return True
        return self.lease["token"] in held if self.lease["pid"] == os.getpid() else _alive(self.lease["pid"])


def job_for(scope: Scope, batch: Batch) -> Job:
    return Job(
        thread_id=batch.thread_id,
        said=batch.said,
        previous=batch.previous,
        after_gap=batch.after_gap,
        checkpoint=batch.checkpoint,
        for_reader=has_reader(scope.components),
        instructions=scope.settings.saving.instructions,
    )


def add(draft: Draft, job: Job) -> dict[str, Any]:
    """Queue a new job. Returns what to note on its thread, so that the next messages find it without a listing."""
    keys = put(draft, job)
    state = job.thread_id is not None and draft.value(Section.THREADS, message_log.thread_key(job.thread_id))
    return {_QUEUED: [*(state or {}).get(_QUEUED, ()), *keys][-_NOTED_JOBS:]}


def batch_of(job: Job, epoch: int) -> Batch:
    batch = Batch(thread_id=job.thread_id, said=job.said, epoch=epoch, checkpoint=job.checkpoint)
    return replace(batch, previous=job.previous, after_gap=job.after_gap)


def put(draft: Draft, *jobs: Job) -> list[str]:
    """Add jobs, or write them again. Returns their keys."""
    before = _read_entry(queue_index.drafted(draft))
    last, keys = before.last if before else 0, []
    for job in jobs:
        number = int(job.key or max(time.time_ns() // 1000, last + 1))
        keys.append(f"{number:020d}")
        draft.set_value(Section.QUEUE, keys[-1], _dump(job))
        last = max(last, number)
    after = _entry_for(draft.space.owner, jobs, last)
    if after and before:
        after = replace(after, due=min(after.due, before.due), owed=after.owed and before.owed, lease=before.lease)
    if after:
        queue_index.put(draft, asdict(after))
    return keys


def is_queued(draft: Draft, job: Job) -> bool:
    """Whether the job is still stored, and no other worker has taken it a stage further."""
    stored = draft.value(Section.QUEUE, job.key)
    return stored is not None and (stored["saved"] is None) == (job.saved is None)


def last_of_thread(space: Space, state: Mapping[str, Any]) -> list[Job]:
    """Those of a thread's last few jobs that are still stored, given the thread's state."""
    return listed(space, state[_QUEUED]) if _QUEUED in state else []


def listed(space: Space, keys: Sequence[str] | None = None) -> list[Job]:
    """An owner's jobs in order, failed ones too."""
    found = []
    for key, value in space.values(Section.QUEUE, keys).items():
        try:
            found.append(_load(key, value))
        except (KeyError, TypeError, ValueError):
            logger.warning("Skipped the item %r of %r: it is not a queued save.", key, space.owner.path)
    return sorted(found, key=lambda job: job.key)


def stats(scope: Scope) -> dict[str, Any]:
    """Of the scope's own saves: how many wait, how many of those have failed before, and how many were given up."""
    jobs = list(chain.from_iterable(map(listed, scope.own_spaces)))
    waiting = [job for job in jobs if job.due is not None]
    return {
        "depth": len(waiting),
        "retrying": sum(job.attempts > 0 for job in waiting),
        "failed": len(jobs) - len(waiting),
        "last_error": next((job.error for job in reversed(jobs) if job.error), None),
    }


def entry(backend: Backend, owner: Owner) -> Entry | None:
    return _read_entry(queue_index.get(backend, owner))


def entries(backend: Backend) -> list[Entry]:
    found = map(_read_entry, queue_index.scan(backend))
    return sorted(filter(None, found), key=lambda entry: (entry.owed, entry.due, entry.last))


def lease(space: Space, token: str, seconds: float) -> bool:
    """Take or renew the right to work on an owner's jobs."""
    with space.edit() as draft:
        stored = entry(space.backend, space.owner)
        if not stored or (stored.leased and stored.lease["token"] != token):
            return False
        terms = {"token": token, "host": _host(), "pid": os.getpid(), "until": time.time() + seconds}
        queue_index.put(draft, asdict(replace(stored, lease=terms)))
        return True


def release(space: Space, token: str) -> None:
    """Give the lease up, and leave the entry saying what remains."""
    with space.edit() as draft:
        stored = entry(space.backend, space.owner)
        if not stored or stored.lease.get("token") != token:
            return
        left = _entry_for(space.owner, listed(space), stored.last)
        queue_index.put(draft, asdict(left) if left else None)
    # On a store with no lock across processes, another process may have added a job just now.
    added = None if left or space.backend.extras else _entry_for(space.owner, listed(space), stored.last)
    if added:
        with space.edit() as draft:
            queue_index.put(draft, asdict(added))


def _entry_for(owner: Owner, jobs: Sequence[Job], last: int) -> Entry | None:
    dues = [job.due for job in jobs if job.due is not None]
    owed = all(job.saved is not None for job in jobs if job.due is not None)
    return Entry(owner=owner, due=min(dues), owed=owed, last=last) if dues else None


def _read_entry(value: dict[str, Any] | None) -> Entry | None:
    try:
        fields = {name: (value or {})[name] for name in Entry.__dataclass_fields__}
        owner = {name: part for name, part in fields.pop("owner").items() if name in Owner.__dataclass_fields__}
        return Entry(owner=Owner(**owner), **fields)
    except (AttributeError, KeyError, TypeError):
        return None


def _dump(job: Job) -> dict[str, Any]:
    said = [dump_said(said) for said in job.said]
    fields = {name: getattr(job, name) for name in _STORED_FIELDS}
    return job.unknown | fields | {"said": said, "previous": job.previous and dump_said(job.previous)}


def _load(key: str, value: dict[str, Any]) -> Job:
    unknown = dict(value)
    fields = {name: unknown.pop(name) for name in _STORED_FIELDS if name in value}
    fields["said"] = [load_said(said) for said in value["said"]]
    fields["previous"] = value["previous"] and load_said(value["previous"])
    return Job(key=f"{int(key):020d}", unknown=unknown, **fields)


_host = cache(socket.gethostname)


def _alive(pid: int) -> bool:
    if os.name != "posix":  # On Windows, signal 0 is not a harmless probe.
        return True
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
