"""Every number that the library uses, grouped by job."""

from langmem_nodes.settings.root import Settings

__all__ = ["Settings"]
