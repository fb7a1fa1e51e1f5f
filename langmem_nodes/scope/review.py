"""Correcting, approving and settling records."""

from langmem_nodes.scope.base import ScopeBase


class Review(ScopeBase):
    pass
