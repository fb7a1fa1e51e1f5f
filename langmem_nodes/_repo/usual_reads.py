"""What each step of a turn reads by key, for `Backend.gathering`. An item that is not listed costs one more read."""

from collections.abc import Iterable

from langmem_nodes._repo import (
    erasure,
    forgotten,
    message_log,
    outdated,
    pins,
    privacy,
    queue_index,
    search,
    thread_records,
    turn_log,
)
from langmem_nodes._repo.owner import Section
from langmem_nodes._repo.scope import Scope
from langmem_nodes._store.extras import Address


def to_recall(scope: Scope, thread_id: str | None, *, with_lessons: bool = False) -> list[Address]:
    """To follow the thread's branch, and to know what a block must have and what it must hide."""
    found = _thread(scope, thread_id) + (search.lesson_probes(scope.spaces) if with_lessons else [])
    for space in scope.spaces:
        lists = space.owner.namespace(forgotten.SECTION)
        found += [(lists, forgotten.KEY), (lists, outdated.KEY), pins.address(space.owner)]
        found.append(message_log.speakers_at(space))
    return found


def to_keep_shown(scope: Scope, entry: thread_records.Entry | None) -> list[Address]:
    """Under the user's lock, to store their words before the model sees them, and whose turn it is."""
    record = [thread_records.address(entry.thread_id)] if entry else []
    return [*erasure.addresses(scope.owner), *privacy.addresses(scope), *record]


def to_find_unsaved(scope: Scope, thread_id: str | None, ids: Iterable[str]) -> list[Address]:
    """To tell whether the messages with these ids are saved, or may be, and whether earlier saves are queued."""
    switches = [*privacy.addresses(scope, thread_id), queue_index.address(scope.owner)]
    return [*_thread(scope, thread_id), *switches, *scope.own.addresses(ids)]


def to_save(scope: Scope, thread_id: str | None, ids: Iterable[str], position: int) -> list[Address]:
    """Under the user's lock, to write the messages and records with these ids. The log goes on at `position`."""
    owner = scope.owner
    return [
        *erasure.addresses(owner),
        *scope.own.addresses(ids),
        *_thread(scope, thread_id),
        *([] if thread_id is None else [message_log.page_at(scope.own, thread_id, position)]),
        *((home.namespace(forgotten.SECTION), forgotten.KEY) for home in owner.readable),
        pins.address(owner),
        turn_log.range_at(owner),
    ]


def _thread(scope: Scope, thread_id: str | None) -> list[Address]:
    return [] if thread_id is None else [(scope.owner.namespace(Section.THREADS), message_log.thread_key(thread_id))]
