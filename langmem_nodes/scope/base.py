"""What every group of scope methods starts from."""

from collections.abc import Callable

from langmem_nodes.tiers.owner import Owner
from langmem_nodes.tiers.view import View


class ScopeBase:
    def __init__(self, owner: Owner, view: Callable[[Owner], View]) -> None:
        self._owner = owner
        self._view_of = view

    @property
    def _view(self) -> View:
        # Looked up on each use, because the store may be that of the graph that is running.
        return self._view_of(self._owner)

    def __repr__(self) -> str:
        owner = self._owner
        parts = {"user": owner.user, "tenant": owner.tenant, "agent": owner.agent}
        return f"MemoryScope({', '.join(f'{name}={id!r}' for name, id in parts.items() if id) or 'shared'})"
