"""The part of the store that an erase covers: a tenant, a user with every part, or one project's or agent's part."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from langgraph.store.base import Item, PutOp

from langmem_nodes._repo import erasure, queue_index, thread_records
from langmem_nodes._repo.backend import Backend
from langmem_nodes._repo.owner import ROOT, Owner, Section, owners, tenant_root
from langmem_nodes._repo.space import Space
from langmem_nodes._store.extras import Namespace

_DELETES = 2000


@dataclass(frozen=True, slots=True)
class Extent:
    backend: Backend
    prefix: Namespace
    keys: Sequence[str]
    """The start that the `erasure.keys` of the covered owners share."""
    owner: Owner | None = None
    """`None` for a whole tenant."""
    tenant: str | None = None

    @classmethod
    def of_owner(cls, backend: Backend, owner: Owner) -> Self:
        return cls(backend, owner.namespace("")[:-1], erasure.keys(owner)[: None if owner.is_part else 2], owner)

    @classmethod
    def of_tenant(cls, backend: Backend, tenant: str) -> Self:
        return cls(backend, tenant_root(tenant), erasure.keys(Owner(tenant))[:1], tenant=tenant)

    def covers(self, owner: Owner) -> bool:
        return self.keys[-1] in erasure.keys(owner)

    def raise_epoch(self) -> None:
        """Work that has begun can no longer write here."""
        with self.backend.lock(self._root):
            erasure.raise_epoch(self.backend, self.keys[-1])

    def wipe(self) -> Counter[str]:
        """Delete everything, and count it by section. A message of several passages counts once."""
        found = [owner for owner in (self.owner, *owners(self.backend, self._root)) if owner and self.covers(owner)]
        counts: Counter[str] = Counter()
        for root in dict.fromkeys(owner.root for owner in found):
            with self.backend.lock(root):
                items = self.backend.scan(max(root, self.prefix, key=len))
                counts.update(item.namespace[-1] for item in items if item.value and not _is_later_part(item))
                deletes = [PutOp(item.namespace, item.key, None) for item in items]
                for first in range(0, len(deletes), _DELETES):
                    self.backend.write(deletes[first : first + _DELETES])
        queue_index.remove(self.backend, dict.fromkeys(found))
        return counts

    def threads(self) -> tuple[dict[str, str], dict[str, bool]]:
        """The threads in which the owners had a turn, with their checkpointers' names; and those that were logged.

        A logged thread comes with whether it was imported from a file.
        """
        joined: dict[str, str] = {}
        logged: dict[str, bool] = {}
        if self.owner and self.owner.is_part:  # A thread is the user's, not one agent's or project's.
            return joined, logged
        for owner in owners(self.backend, self.prefix):
            space = Space(self.backend, owner)
            for value in space.values(thread_records.JOINED).values():
                if isinstance(id := value.get("thread_id"), str):
                    joined[id] = value.get("checkpointer", "")
            for value in space.values(Section.THREADS).values():
                if isinstance(id := value.get("thread_id"), str) and not value.get("stateless"):
                    logged[id] = logged.get(id, True) and bool(value.get("imported"))
        return joined, logged

    def has_others(self, thread: str, *, joined: bool) -> bool:
        """Whether anyone outside lists the thread as theirs. It searches the whole store."""
        sections = (thread_records.JOINED,) if joined else (thread_records.JOINED, Section.THREADS)
        return any(
            item.namespace[-1] in sections and tuple(item.namespace[: len(self.prefix)]) != self.prefix
            for item in self.backend.scan((ROOT,), {"thread_id": thread})
        )

    @property
    def _root(self) -> Namespace:
        return self.owner.root if self.owner else self.prefix


def _is_later_part(item: Item) -> bool:
    details = item.value.get("details")
    return item.namespace[-1] == Section.LOG and isinstance(details, dict) and bool(details.get("part"))
