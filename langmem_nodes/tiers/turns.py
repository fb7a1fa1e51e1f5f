"""Who began each thread's turn. It is kept in the store because a client can set a graph's state."""

from dataclasses import dataclass

from langgraph.store.base import PutOp

from langmem_nodes.tiers.backend import Backend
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


def tenure(backend: Backend, thread_id: str) -> Tenure | None:
    value = backend.get_one(TURNS, thread_key(thread_id))
    if not value or "turns" not in value:
        return None
    owner = Owner(value.get("tenant"), value.get("user"))
    return Tenure(owner, tuple(value["turns"]), value.get("since"), value.get("delegated", False))


def begin(
    backend: Backend, thread_id: str, turn: str, owner: Owner, before: Tenure | None, *, delegated: bool
) -> Tenure:
    """Note that `owner` began this turn."""
    key, puts = thread_key(thread_id), []
    if before and before.owner == owner:
        now = Tenure(owner, (*before.turns[1 - _REMEMBERED_TURNS :], turn), before.since, delegated)
    else:
        now = Tenure(owner, (turn,), turn if before else None, delegated)
        puts.append(PutOp(owner.namespace(JOINED), key, {"thread_id": thread_id}, index=False))
    value = {"tenant": owner.tenant, "user": owner.user, "turns": list(now.turns), "since": now.since}
    value |= {"delegated": True} if delegated else {}
    backend.write([*puts, PutOp(TURNS, key, value, index=False)])
    return now
