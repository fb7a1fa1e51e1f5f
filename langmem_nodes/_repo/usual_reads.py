"""What each step of a turn reads by key, for `Backend.gathering`. An item that is not listed costs one more read."""

from collections.abc import Iterable

from langmem_nodes._repo import erasure, forgotten, message_log, pins, privacy, turn_log
from langmem_nodes._repo.owner import Owner, Section
from langmem_nodes._repo.scope import Scope
from langmem_nodes._store.extras import Address


def to_keep_shown(scope: Scope) -> list[Address]:
    """Under the user's lock, to store their words before the model sees them."""
    return [*_erasures(scope.owner), *privacy.addresses(scope)]


def to_find_unsaved(scope: Scope, thread_id: str | None, ids: Iterable[str]) -> list[Address]:
    """To tell whether the messages with these ids are saved, or may be."""
    return [*_thread(scope, thread_id), *privacy.addresses(scope, thread_id), *scope.own.addresses(ids)]


def to_save(scope: Scope, thread_id: str | None, ids: Iterable[str]) -> list[Address]:
    """Under the user's lock, to write the messages and records with these ids."""
    owner = scope.owner
    return [
        *_erasures(owner),
        *scope.own.addresses(ids),
        *_thread(scope, thread_id),
        *((home.namespace(forgotten.SECTION), forgotten.KEY) for home in owner.readable),
        pins.address(owner),
        turn_log.range_at(owner),
    ]


def _erasures(owner: Owner) -> list[Address]:
    return [(erasure.EPOCHS, key) for key in erasure.keys(owner)]


def _thread(scope: Scope, thread_id: str | None) -> list[Address]:
    return [] if thread_id is None else [(scope.owner.namespace(Section.THREADS), message_log.thread_key(thread_id))]
