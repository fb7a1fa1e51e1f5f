"""What one scope can see, and the services that its jobs work with."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from langmem_nodes import inputs
from langmem_nodes.errors import NotFoundError
from langmem_nodes.records import Record
from langmem_nodes.settings import Settings
from langmem_nodes.tiers.backend import Backend
from langmem_nodes.tiers.owner import Owner
from langmem_nodes.tiers.space import Space

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from pydantic import BaseModel

    from langmem_nodes.tiers.search import Hit

T = TypeVar("T")


@dataclass(eq=False, kw_only=True)
class Services:
    """What a `Memory` was given, and the state that it keeps in the process."""

    settings: Settings
    clock: Callable[[], datetime]
    model: "BaseChatModel | None" = None
    checkpointer: "BaseCheckpointSaver[Any] | None" = None
    extractor: Callable[..., Any] | None = None
    schemas: "Sequence[type[BaseModel]]" = ()
    overlay: "Callable[[View, Sequence[Hit], datetime | None], list[Hit]] | None" = None
    """Reconciles an agent's hits with the user's own. It is passed in, as recall may not import saving's rules."""
    revision: int = 0
    """Raised when something is forgotten or corrected, so that a turn in progress recalls again."""
    _parts: dict[Any, Any] = field(default_factory=dict)
    _lock: Any = field(default_factory=threading.RLock)

    def __post_init__(self) -> None:
        _live.add(self)

    def now(self) -> datetime:
        return inputs.moment(self.clock(), "The clock's time")

    @property
    def model_name(self) -> str | None:
        """For choosing a tokenizer."""
        name = getattr(self.model, "model_name", None) or getattr(self.model, "model", None)
        return name if isinstance(name, str) else None

    def part(self, make: "Callable[[Services], T]") -> T:
        """The one instance of a stateful helper, built on first use, and again in a forked child.

        Its `flush`, `close` and `erase` methods, if it has them, are called with this object's.
        """
        with self._lock:
            if make not in self._parts:
                self._parts[make] = make(self)
            part: T = self._parts[make]
        return part

    def flush(self) -> None:
        self._tell("flush")

    def close(self) -> None:
        try:
            self._tell("close")
        finally:
            self._parts.clear()

    def erase(self, covers: Callable[[Owner], bool]) -> None:
        """Have the parts drop what they hold of the erased owners."""
        self.revision += 1
        self._tell("erase", covers)

    def _tell(self, method: str, *arguments: object) -> None:
        for part in reversed(list(self._parts.values())):
            if call := getattr(part, method, None):
                call(*arguments)


@dataclass(frozen=True)
class View:
    """One scope: it writes to its own space, and also reads its user's and its tenant's shared one."""

    services: Services
    backend: Backend
    owner: Owner
    epoch: int | None = None
    """Set for a turn: see `erasure.epoch`."""

    @property
    def settings(self) -> Settings:
        return self.services.settings

    def now(self) -> datetime:
        return self.services.now()

    @property
    def own(self) -> Space:
        return self.spaces[0]

    @cached_property
    def spaces(self) -> tuple[Space, ...]:
        """Most private first."""
        owners = dict.fromkeys((self.owner, self.owner.without_agent(), Owner(self.owner.tenant)))
        return tuple(Space(self.backend, owner) for owner in owners)

    @property
    def own_spaces(self) -> list[Space]:
        """Those that it may change: for a user, not what the tenant shares."""
        return [space for space in self.spaces if space.owner.user == self.owner.user]

    def values(self, section: str, key: str) -> list[dict[str, Any]]:
        """An item that is not a record, from each space that has it, in one read."""
        return list(self.backend.get([(space.owner.namespace(section), key) for space in self.spaces]).values())

    def find(self, id: object) -> tuple[Space, Record] | None:
        """A record that this scope can see, and where it is."""
        for space in self.spaces:
            if isinstance(id, str) and (record := space.get([id]).get(id)):
                return space, record
        return None

    def owned(self, id: object) -> tuple[Space, Record]:
        """A record that this scope may change. A user cannot change what the tenant shares."""
        found = self.find(id)
        if not found:
            raise NotFoundError(f"No record {inputs.show(id)} in this scope. Take an id from records() or recall().")
        if found[0].owner.user != self.owner.user:
            raise NotFoundError(f"{id!r} is shared, not this user's. Change it through memory.shared().")
        return found


_live: weakref.WeakSet[Services] = weakref.WeakSet()


def _after_fork() -> None:
    # Threads do not survive a fork, and what the parts had buffered is the parent's to write.
    for services in _live:
        services._parts, services._lock = {}, threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
