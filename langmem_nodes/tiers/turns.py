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


def tenure(backend: Backend, thread_id: str) -> Tenure | None:
    value = backend.get_one(TURNS, thread_key(thread_id))
    if not value or "turns" not in value:
        return None
    return Tenure(Owner(value.get("tenant"), value.get("user")), tuple(value["turns"]), value.get("since"))


def begin(backend: Backend, thread_id: str, turn: str, owner: Owner, before: Tenure | None) -> Tenure:
    """Note that `owner` began this turn."""
    key, puts = thread_key(thread_id), []
    if before and before.owner == owner:
        now = Tenure(owner, (*before.turns[1 - _REMEMBERED_TURNS :], turn), before.since)
    else:
        now = Tenure(owner, (turn,), turn if before else None)
        puts.append(PutOp(owner.namespace(JOINED), key, {"thread_id": thread_id}, index=False))
    value = {"tenant": owner.tenant, "user": owner.user, "turns": list(now.turns), "since": now.since}
    backend.write([*puts, PutOp(TURNS, key, value, index=False)])
    return now
