"""Deleting the items whose time to live is up."""

from langmem_nodes.database import Database
from langmem_nodes.store import values, writes
from langmem_nodes.store.schema import reading, writing

_STEP = 500
_EXPIRED = f"SELECT address FROM langmem_items WHERE expires_at <= ? LIMIT {_STEP}"


def sweep(database: Database) -> int:
    """In short transactions, so that other writers get their turns."""
    swept, now = 0, values.now()
    while True:
        with reading(database) as sql:
            if not sql.rows(_EXPIRED, now):
                return swept
        with writing(database) as (sql, state):
            expired = [writes.Put(address) for (address,) in sql.rows(_EXPIRED, now)]
            writes.apply(sql, state, expired, None)
        swept += len(expired)
