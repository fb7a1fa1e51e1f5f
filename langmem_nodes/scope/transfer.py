"""Moving records out and in."""

from langmem_nodes.scope.base import ScopeBase


class Transfer(ScopeBase):
    pass
