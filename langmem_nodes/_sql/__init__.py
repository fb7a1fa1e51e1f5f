"""Opening and migrating SQL: SQLite in a folder, or PostgreSQL or MySQL/MariaDB by URL."""

from langmem_nodes._core.private_files import create_file, create_folder, flush_folder, make_private
from langmem_nodes._sql.database import Database, Session
from langmem_nodes._sql.engines import Location
from langmem_nodes._sql.statements import Mode, Sql

__all__ = [
    "Database",
    "Location",
    "Mode",
    "Session",
    "Sql",
    "create_file",
    "create_folder",
    "flush_folder",
    "make_private",
]
