"""Notes, forgetting and erasing."""

from langmem_nodes.scope.base import ScopeBase


class Lifecycle(ScopeBase):
    pass
