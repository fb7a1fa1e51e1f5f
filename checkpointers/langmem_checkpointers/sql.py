"""Statements on the driver's own cursor: a turn makes a dozen small ones, and SQLAlchemy would double their cost."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    from langmem_nodes.database import Database

Row: TypeAlias = tuple[Any, ...]
Mode: TypeAlias = Literal["statements", "snapshot", "write"]

CHECKPOINTS = "langmem_checkpoints"
WRITES = "langmem_checkpoint_writes"
ITEMS = "langmem_checkpoint_items"
TRANSCRIPTS = "langmem_transcripts"

_COLUMNS = {
    CHECKPOINTS: {
        "thread": "int",
        "ns": "bytea",
        "checkpoint_id": "bytea",
        "run": "bytea",
        "listed": "int",
        "body": "bytea",
    },
    WRITES: {"thread": "int", "ns": "bytea", "checkpoint_id": "bytea", "task": "bytea", "body": "bytea"},
    ITEMS: {"id": "bigint", "body": "bytea"},
    TRANSCRIPTS: {"thread": "int", "ns": "bytea", "transcript": "bytea", "body": "bytea"},
}
_BEGIN = {
    ("sqlite", "snapshot"): ["BEGIN"],
    ("sqlite", "write"): ["BEGIN IMMEDIATE"],
    ("postgresql", "snapshot"): ["BEGIN ISOLATION LEVEL REPEATABLE READ"],
    ("postgresql", "write"): ["BEGIN ISOLATION LEVEL READ COMMITTED"],
    ("mysql", "snapshot"): ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION"],
    ("mysql", "write"): ["SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "START TRANSACTION"],
}
_ROWS_IN_ONE_STATEMENT = 32


class Sql:
    """A cursor that takes `?` for parameters on every database."""

    def __init__(self, cursor: Any, dialect: str) -> None:
        self._cursor = cursor
        self.dialect = dialect

    def run(self, statement: str, *parameters: object) -> int:
        """Run a statement and count the rows that it changed."""
        self._cursor.execute(self._native(statement), parameters)
        return int(self._cursor.rowcount)

    def rows(self, statement: str, *parameters: object) -> Sequence[Row]:
        self._cursor.execute(self._native(statement), parameters)
        rows: Sequence[Row] = self._cursor.fetchall()
        return rows

    def run_many(self, statement: str, rows: Sequence[Row]) -> None:
        if len(rows) == 1:
            self.run(statement, *rows[0])
        elif rows:
            self._cursor.executemany(self._native(statement), rows)

    def insert(self, tables: Mapping[str, Sequence[Row]]) -> None:
        for table, rows in tables.items():
            columns = _COLUMNS[table]
            self.run_many(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})", rows)

    def _native(self, statement: str) -> str:
        return statement if self.dialect == "sqlite" else statement.replace("?", "%s")


@contextmanager
def connect(database: "Database", mode: Mode) -> Iterator[Sql]:
    """A pooled connection: for separate statements, for reads of one moment, or for one transaction."""
    with database.translated_errors():
        pooled = database.engine.raw_connection()
        driver: Any = pooled.driver_connection
        # psycopg would spend two round trips on a transaction of its own around each statement.
        manual = database.dialect == "postgresql" and not driver.autocommit
        try:
            if manual:
                driver.autocommit = True
            cursor = driver.cursor(binary=True) if hasattr(driver, "pgconn") else driver.cursor()
            try:
                begin = _BEGIN.get((database.dialect, mode), [])
                for statement in begin:
                    cursor.execute(statement)
                yield Sql(cursor, database.dialect)
                if begin:
                    cursor.execute("COMMIT")
            except BaseException:
                # Closing ends the transaction in whatever state the failure left it.
                cursor.close()
                pooled.invalidate()
                raise
            cursor.close()
            if manual:
                driver.autocommit = False
        finally:
            pooled.close()


def insert_if_updated(database: "Database", update: str, parameters: Row, tables: Mapping[str, Sequence[Row]]) -> bool:
    """Atomically run an update and insert rows. False, with nothing done, if it matches no row or a key is taken."""
    try:
        if database.dialect == "postgresql" and sum(map(len, tables.values())) <= _ROWS_IN_ONE_STATEMENT:
            with connect(database, "statements") as sql:
                values = [value for rows in tables.values() for row in rows for value in row]
                return bool(sql.rows(_one_statement(update, tables), *parameters, *values))
        with connect(database, "write") as sql:
            if updated := sql.run(update, *parameters):
                sql.insert(tables)
            return bool(updated)
    except database.engine.dialect.loaded_dbapi.IntegrityError:
        return False


def _one_statement(update: str, tables: Mapping[str, Sequence[Row]]) -> str:
    steps = [f"updated AS ({update} RETURNING 1)"]
    for table, rows in tables.items():
        row = f"({', '.join(f'?::{kind}' for kind in _COLUMNS[table].values())})"
        source = f"SELECT new_rows.* FROM updated, (VALUES {', '.join([row] * len(rows))}) AS new_rows"
        steps.append(f"into_{table} AS (INSERT INTO {table} ({', '.join(_COLUMNS[table])}) {source})")
    return f"WITH {', '.join(steps)} SELECT 1 FROM updated"
