"""What one user, agent or tenant can read and write."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cached_property
from typing import Any

from langmem_nodes._core import arguments
from langmem_nodes._core.settings import Settings
from langmem_nodes._repo.backend import Backend
from langmem_nodes._repo.components import Components
from langmem_nodes._repo.owner import Owner
from langmem_nodes._repo.space import Space
from langmem_nodes.errors import NotFoundError
from langmem_nodes.records import Record


@dataclass(frozen=True)
class Scope:
    """One scope: it writes to its own space, and also reads its user's and its tenant's shared one."""

    components: Components
    backend: Backend
    owner: Owner
    epoch: int | None = None
    """Set for a turn: see `erasure.epoch`."""
    timezone: tzinfo | None = None
    """The user's, if the app has named it."""

    @property
    def settings(self) -> Settings:
        return self.components.settings

    def now(self) -> datetime:
        return self.local(self.components.now())

    def local(self, moment: datetime) -> datetime:
        """The time as the user's clock showed it, which decides what "yesterday" means."""
        return moment.astimezone(self.timezone) if self.timezone else moment

    @property
    def own(self) -> Space:
        return self.spaces[0]

    @cached_property
    def spaces(self) -> tuple[Space, ...]:
        """Most private first."""
        owners = dict.fromkeys((*self.owner.readable, Owner(self.owner.tenant)))
        return tuple(Space(self.backend, owner) for owner in owners)

    @property
    def user_space(self) -> Space:
        """The user's general memory, outside any agent's or project's part."""
        return self.own_spaces[-1]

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
            raise arguments.no_record(id)
        if found[0].owner.user != self.owner.user:
            raise NotFoundError(f"{id!r} is shared, not this user's. Change it through memory.shared().")
        return found
