"""Ranked recall, and the memory block for a prompt."""

from langmem_nodes.scope.base import ScopeBase


class Reading(ScopeBase):
    pass
