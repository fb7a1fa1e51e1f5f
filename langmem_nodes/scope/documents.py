"""Reference knowledge."""

from langmem_nodes.scope.base import ScopeBase


class Documents(ScopeBase):
    pass
