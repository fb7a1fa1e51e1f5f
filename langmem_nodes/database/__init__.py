"""Opening and migrating SQL: SQLite in a folder, or PostgreSQL or MySQL/MariaDB by URL."""

from langmem_nodes.database.core import Database
from langmem_nodes.database.engines import Location

__all__ = ["Database", "Location"]
