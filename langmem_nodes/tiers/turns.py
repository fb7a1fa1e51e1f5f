"""Who began each thread's turn. It is kept in the store because a client can set a graph's state."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.store.base import PutOp

from langmem_nodes.tiers.backend import Backend
from langmem_nodes.tiers.erasure import NOBODY
from langmem_nodes.tiers.log import thread_key
from langmem_nodes.tiers.owner import Owner, system_namespace

TURNS = system_namespace("turns")
JOINED = "joined"
"""The section that lists the threads in which a user has had a turn."""

_REMEMBERED_TURNS = 32


@dataclass(frozen=True, slots=True)
class Tenure:
    """An owner's latest unbroken run of turns in a thread."""

    owner: Owner
    turns: tuple[str, ...]
    """The keys of the last few, so that replaying one keeps its owner."""
    since: str | None = None
    """The key of the first, if the thread had another owner before: what precedes it is not this owner's."""
    delegated: bool = False
    """Begun by a worker, because its supervisor has no memory nodes. Otherwise workers follow the supervisor."""
    noted_at: float = field(default=0, compare=False)
    """When the store took it, in epoch seconds."""


def tenure(backend: Backend, thread_id: str) -> Tenure | None:
    with backend.translated_errors():
        item = backend.store.get(TURNS, thread_key(thread_id), refresh_ttl=False)
    if not item or "turns" not in (value := item.value):
        return None
    owner, noted_at = Owner(value.get("tenant"), value.get("user")), item.updated_at.timestamp()
    return Tenure(owner, tuple(value["turns"]), value.get("since"), value.get("delegated", False), noted_at)


def begun(before: Tenure | None, turn: str, owner: Owner, *, delegated: bool) -> Tenure:
    """The tenure once `owner` has begun this turn."""
    if before and before.owner == owner:
        return Tenure(owner, (*before.turns[1 - _REMEMBERED_TURNS :], turn), before.since, delegated)
    return Tenure(owner, (turn,), turn if before else None, delegated)


def note(backend: Backend, thread_id: str, tenures: Sequence[Tenure]) -> None:
    """Store the last of the tenures that the thread has been through, and list it for each new owner."""
    key, now = thread_key(thread_id), tenures[-1]
    joined = dict.fromkeys(each.owner for each in tenures if len(each.turns) == 1 and each.owner != NOBODY)
    puts = [PutOp(owner.namespace(JOINED), key, {"thread_id": thread_id}, index=False) for owner in joined]
    value: dict[str, Any] = {"tenant": now.owner.tenant, "user": now.owner.user, "turns": list(now.turns)}
    value |= {"since": now.since} | ({"delegated": True} if now.delegated else {})
    backend.write([*puts, PutOp(TURNS, key, value, index=False)])
