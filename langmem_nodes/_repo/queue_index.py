"""The list of the owners who have queued saves. It belongs to none of them, so that workers can find them all."""

from collections.abc import Iterable
from typing import Any

from langgraph.store.base import PutOp

from langmem_nodes._repo.backend import Backend
from langmem_nodes._repo.owner import Owner, system_namespace
from langmem_nodes._repo.space import Draft
from langmem_nodes._store.extras import Address

ENTRIES = system_namespace("queue")


def address(owner: Owner) -> Address:
    return ENTRIES, owner.key


def get(backend: Backend, owner: Owner) -> dict[str, Any] | None:
    return backend.get_one(*address(owner))


def scan(backend: Backend) -> list[dict[str, Any]]:
    return [item.value for item in backend.scan(ENTRIES)]


def drafted(draft: Draft) -> dict[str, Any] | None:
    return draft.item(address(draft.space.owner))


def put(draft: Draft, entry: dict[str, Any] | None) -> None:
    """Set the entry of the draft's owner; `None` removes it."""
    draft.set_item(address(draft.space.owner), entry)


def remove(backend: Backend, owners: Iterable[Owner]) -> None:
    backend.write([PutOp(*address(owner), None) for owner in owners])
