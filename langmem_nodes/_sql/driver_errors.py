"""What the drivers' errors mean, and what to do about them."""

import os
import re
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from langmem_nodes._sql.engines import PACKET_TOO_LARGE
from langmem_nodes.errors import DamagedDataError, LangmemNodesError, TooLargeError, UnavailableError

_FULL_BYTES = 2**20
_MYSQL_REFUSALS = (1044, 1045, 1046, 1049, 1142, 1698)
_POSTGRES_REFUSAL = re.compile(
    r'authentication failed|no password supplied|no pg_hba|FATAL: .*" does not exist|no such (database|user)'
)
"""libpq gives no code for a connection that was refused. The last words are PgBouncer's."""


def fault(cause: Any, driver: Any, database: str, path: Path | None) -> LangmemNodesError | None:
    """Our error for damage, a value that is too large, or an outage. `driver` is the DB-API module."""
    if type(cause) is sqlite3.DatabaseError:
        return DamagedDataError(f"{database} is damaged or is not a SQLite database: {cause}")
    if isinstance(cause, driver.Error) and cause.args[:1] == (PACKET_TOO_LARGE,):
        return TooLargeError(
            f"A value is too large for the database at {database}. {cause.args[1]}. A value takes twice its size "
            "in a statement. Store less at once, or raise max_allowed_packet on the server and reconnect."
        )
    if isinstance(cause, driver.OperationalError | driver.InterfaceError | driver.InternalError | sa.exc.TimeoutError):
        fix = ". Its disk is full: free some space." if path and _is_full(path.parent) else ""
        return UnavailableError(f"The database at {database} is not available: {cause}{fix}")
    return None


def fix_for_refusal(cause: Any, path: Path | None) -> str | None:
    """What to do, if the error is one of rights or of a wrong name."""
    if path:
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        closed = any(each.exists() and not os.access(each, os.W_OK) for each in (path, path.parent))
        if code == sqlite3.SQLITE_READONLY or (code == sqlite3.SQLITE_CANTOPEN and closed):
            return f"{path.parent} or a file in it is read-only: let this user write there, or use a copy."
    elif (getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)) == "42501":
        return "Grant this role the right to create and change the langmem_* tables."
    elif "unsupported startup parameter" in str(cause):
        return "A pooler does not pass it on. Take it out of the URL, and set it with ALTER ROLE ... SET instead."
    elif "invalid connection option" in str(cause):
        return "Take that option out of the URL."
    elif (cause.args and cause.args[0] in _MYSQL_REFUSALS) or _POSTGRES_REFUSAL.search(str(cause)):
        return "Check the URL's user, password and database name, and that user's rights."
    return None


def _is_full(folder: Path) -> bool:
    """SQLite often calls this an I/O error."""
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _FULL_BYTES
    return False
