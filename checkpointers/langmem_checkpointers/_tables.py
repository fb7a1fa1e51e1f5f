"""The tables that hold a thread's rows, and the recent rows that are on their way there."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import ormsgpack

from langmem_checkpointers._codec import decode_body, encode_body, pack

if TYPE_CHECKING:
    from langmem_nodes._sql import Sql

Row: TypeAlias = tuple[Any, ...]

CHECKPOINTS = "langmem_checkpoints"
WRITES = "langmem_checkpoint_writes"
ITEMS = "langmem_checkpoint_items"
TRANSCRIPTS = "langmem_transcripts"
COLUMNS = {
    CHECKPOINTS: ("thread", "ns", "checkpoint_id", "run", "listed", "body"),
    WRITES: ("thread", "ns", "checkpoint_id", "task", "body"),
    ITEMS: ("id", "body"),
    TRANSCRIPTS: ("thread", "ns", "transcript", "body"),
}
RECENT_BYTES = 16_000
"""The most that a thread's row keeps of its recent rows: those of about four turns."""

_CODES = {table: code for code, table in enumerate(COLUMNS)}
"""Part of the stored format."""
_KEY_LENGTHS = {CHECKPOINTS: 3, WRITES: 4}
_ONE_PAGE, _PADDING_STEP = 3500, 4000
_END = b"\x01"
_POSTGRES_INTEGERS = {"thread": "int", "listed": "int", "id": "bigint"}
"""Every other column is a `bytea`."""


class RecentRows(NamedTuple):
    """The rows that wait in a thread's own row, oldest first.

    A statement of SQLite's changes one table. With the new rows here, one update both checks that no other writer came
    first and stores them. They move to their tables when they fill `RECENT_BYTES`, and before any other change.
    """

    rows: Sequence[tuple[int, Row]] = ()
    """Each with its table's code."""
    keys: frozenset[Row] = frozenset()
    """The primary keys of the checkpoints and the writes."""

    @staticmethod
    def read(thread: int, column: bytes) -> "RecentRows":
        if not column:
            return RecentRows()
        packed = decode_body(column, thread.to_bytes(4)).rpartition(_END)[0]
        rows = [(code, tuple(row)) for code, row in ormsgpack.unpackb(packed)]
        lengths = {_CODES[table]: length for table, length in _KEY_LENGTHS.items()}
        return RecentRows(rows, frozenset(row[: lengths[code]] for code, row in rows if code in lengths))

    def column(self, thread: int) -> bytes | None:
        """What `read` takes; `None` if they are too many."""
        packed = pack(self.rows) + _END
        if len(packed) > RECENT_BYTES:
            return None
        if len(packed) > _ONE_PAGE:
            # While a row keeps its length, SQLite writes only those of its pages that differ.
            packed += bytes(-len(packed) % _PADDING_STEP)
        return encode_body(packed, thread.to_bytes(4), compress=False)

    def of(self, table: str) -> list[Row]:
        wanted = _CODES[table]
        return [row for code, row in self.rows if code == wanted]

    def plus(self, tables: Mapping[str, Sequence[Row]]) -> "RecentRows":
        added = [(_CODES[table], row) for table, rows in tables.items() for row in rows]
        keys = [row[:length] for table, length in _KEY_LENGTHS.items() for row in tables.get(table, ())]
        return RecentRows([*self.rows, *added], self.keys.union(keys))


def insert_rows(sql: "Sql", tables: Mapping[str, Sequence[Row]]) -> None:
    for table, rows in tables.items():
        sql.insert(f"{table} ({', '.join(COLUMNS[table])})", rows)


@lru_cache(maxsize=256)
def update_and_insert(update: str, row_counts: tuple[tuple[str, int], ...]) -> str:
    """One PostgreSQL statement that runs `update` and, only if that matches a row, inserts into each table."""
    steps = [f"updated AS ({update} RETURNING 1)"]
    for table, count in row_counts:
        row = ", ".join(f"?::{_POSTGRES_INTEGERS.get(column, 'bytea')}" for column in COLUMNS[table])
        source = f"SELECT new_rows.* FROM updated, (VALUES {', '.join([f'({row})'] * count)}) AS new_rows"
        steps.append(f"into_{table} AS (INSERT INTO {table} ({', '.join(COLUMNS[table])}) {source})")
    return f"WITH {', '.join(steps)} SELECT 1 FROM updated"
