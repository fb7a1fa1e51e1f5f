"""The index of top-level fields, `langmem_fields`, which a namespace gets once a filter has had to read too much of it.

Its entries would be most of a write's rows, and most namespaces are small or are never filtered. Items up to a
namespace's `fields_until` have entries, which writers keep right. Readers use them once that is `ALL_ITEMS`.
"""

from collections.abc import Sequence
from time import sleep

from langmem_nodes._sql import Database
from langmem_nodes._store import filters, values
from langmem_nodes._store.schema import ALL_ITEMS, StoreSql, writing

ENTRIES = "langmem_fields (namespace, entry, item)"

_ITEMS_AT_ONCE = 1000
_PAUSE_SECONDS = 0.005
_WITHOUT_ENTRIES = (
    "SELECT id, value FROM langmem_items WHERE namespace = ? "
    "AND id > (SELECT fields_until FROM langmem_namespaces WHERE id = ?) ORDER BY id LIMIT ?"
)


class FieldIndexNeededError(Exception):
    """A read is given up, to be made again once these namespaces have their index."""

    def __init__(self, namespaces: Sequence[int]) -> None:
        self.namespaces = namespaces


def build(database: Database, namespaces: Sequence[int]) -> None:
    """Make the namespaces' indexes whole, in short transactions. One that is cut short goes on the next time."""
    waiting = list(namespaces)
    while waiting:
        with writing(database) as (sql, state):
            # So that a writer which has read `fields_until` reads it again.
            sql.record_commit(state.head, state.head + 1, ())
            room = _ITEMS_AT_ONCE
            while waiting and room:
                count = _extend(sql, waiting[-1], room)
                if count < room:
                    waiting.pop()
                room -= max(count, 1)
        if waiting:
            sleep(_PAUSE_SECONDS)  # Other processes' writers poll for the lock.


def _extend(sql: StoreSql, namespace: int, most: int) -> int:
    """Add the entries of the next items, and count those."""
    items = sql.rows(_WITHOUT_ENTRIES, namespace, namespace, most)
    rows = []
    for item, data in items:
        rows += [(namespace, entry, item) for entry in filters.entries(values.load(data))]
    sql.insert(ENTRIES, sorted(rows))
    until = items[-1][0] if len(items) == most else ALL_ITEMS
    sql.run("UPDATE langmem_namespaces SET fields_until = ? WHERE id = ?", until, namespace)
    return len(items)
