"""Lessons."""

from langmem_nodes.scope.base import ScopeBase


class Learning(ScopeBase):
    pass
