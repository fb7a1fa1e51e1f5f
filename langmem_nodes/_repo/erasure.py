"""Keeps work that began before an erase from writing after it.

Each erase raises a counter, stored under a digest so that no id remains. Work reads `epoch` before it reads the
user's words, and writes through `edit`, which refuses once the counter has moved.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from langgraph.store.base import PutOp

from langmem_nodes._repo.backend import Backend
from langmem_nodes._repo.owner import TURNS, Owner, system_namespace
from langmem_nodes._repo.scope import Scope
from langmem_nodes._repo.space import Draft, Space
from langmem_nodes._store.extras import Address
from langmem_nodes.errors import RunError
from langmem_nodes.records import digest

EPOCHS = system_namespace("erasures")

NOBODY = Owner("", "")
"""Takes over an erased user's turns. No real id is empty, so it sees nothing, and `edit` lets it write nothing."""


class ErasedError(RunError):
    """The user was erased after this work began. Nothing was written: report it as skipped, and do not retry."""

    last_raised = 0.0
    """When this process last met an erase, which another process may have made. In epoch seconds."""

    def __init__(self) -> None:
        ErasedError.last_raised = datetime.now(UTC).timestamp()
        super().__init__("The user's memory was erased after this began, so it was not saved.")


def keys(owner: Owner) -> tuple[str, ...]:
    """Digests for what can be erased, widest first: the owner's tenant, its user, its project and its agent's part."""
    project = [owner.without_agent().key] if owner.project is not None and owner.agent is not None else []
    return digest("tenant", owner.tenant), digest("user", owner.tenant, owner.user), *project, owner.key


def addresses(owner: Owner) -> list[Address]:
    """Where the counters of `keys` are."""
    return [(EPOCHS, key) for key in keys(owner)]


def epoch(scope: Scope) -> int:
    """How many erases had reached this scope when its turn began, or by now outside a turn."""
    return stored_epoch(scope.backend, scope.owner) if scope.epoch is None else scope.epoch


def stored_epoch(backend: Backend, owner: Owner) -> int:
    return sum(counter["count"] for counter in backend.get(addresses(owner)).values())


def erased_since(backend: Backend, owner: Owner, time: float) -> bool:
    """For work that could not read `epoch` when it began, at this time in epoch seconds."""
    return any(erase.updated_at.timestamp() >= time for erase in backend.items(addresses(owner)).values())


def epoch_at(backend: Backend, owner: Owner, time: float) -> int:
    """The epoch for work that began at this time: one that `edit` refuses, if there has been an erase since."""
    epoch = stored_epoch(backend, owner)
    return -1 if epoch and erased_since(backend, owner, time) else epoch


def raise_epoch(backend: Backend, key: str) -> None:
    """Count an erase for one of `keys`. Hold the lock of what it covers."""
    count = (backend.get_one(EPOCHS, key) or {}).get("count", 0)
    backend.write([PutOp(EPOCHS, key, {"count": count + 1}, index=False)])


@contextmanager
def edit(scope: Scope, since: int) -> Iterator[Draft]:
    """`scope.own.edit()`, unless the scope was erased after `since` was read with `epoch`."""
    with scope.own.edit() as draft:
        if scope.owner.user == NOBODY.user or stored_epoch(scope.backend, scope.owner) != since:
            raise ErasedError
        yield draft
    if scope.owner.tenant is not None:
        _undo_if_tenant_erased(scope.own, draft, since)


def _undo_if_tenant_erased(space: Space, draft: Draft, since: int) -> None:
    # Erasing a tenant takes the lock of each user that it finds, and a user's very first write may not be found.
    if stored_epoch(space.backend, space.owner) != since:
        with space.backend.lock(space.owner.root):
            for each in (*draft.others.values(), draft):
                # A thread's record stays: the erase takes its users out, and leaves what their prompts must hide.
                own = [put for put in each.puts() if put.namespace != TURNS]
                space.backend.write([PutOp(put.namespace, put.key, None) for put in own])
        raise ErasedError
