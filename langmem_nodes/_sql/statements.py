"""Plain SQL on the driver's own cursor. SQLAlchemy would double the cost of the dozens of statements in a turn."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any, Literal, TypeAlias, TypeVar

import sqlalchemy as sa

Mode: TypeAlias = Literal["statements", "snapshot", "write"]
"""Separate statements, reads that all see one moment, or one transaction that writes."""

_BEGIN = {
    ("sqlite", "snapshot"): ["BEGIN"],
    ("sqlite", "write"): ["BEGIN IMMEDIATE"],
    ("postgresql", "snapshot"): ["BEGIN ISOLATION LEVEL REPEATABLE READ"],
    ("postgresql", "write"): ["BEGIN ISOLATION LEVEL READ COMMITTED"],
    ("mysql", "snapshot"): ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION"],
    ("mysql", "write"): ["SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "START TRANSACTION"],
}
_LONGEST_IN_LIST = 896
_LONGEST_ARRAY = 100_000
HALF_LIST = _LONGEST_IN_LIST // 2
"""The most values for `among` when a statement has two lists."""
_LIST_STEP = 32
_MOST_ROWS = 50
"""Times the columns of our widest table, this stays under the 999 parameters that an old SQLite allows."""
_T = TypeVar("_T")


class Sql:
    """Runs statements that take `?` for parameters, and returns `bytes` for binary columns, on every database."""

    def __init__(self, connection: sa.Connection) -> None:
        self.dialect = connection.dialect.name.replace("mariadb", "mysql")
        self.connection = connection
        self._raw: Any = connection.connection.dbapi_connection
        self._gives_bytes = connection.dialect.driver not in ("psycopg2", "mysqlconnector")

    def begin(self, mode: Mode) -> None:
        for statement in _BEGIN[self.dialect, mode]:
            self._execute(statement, ())

    def rows(self, statement: str, *parameters: object) -> Sequence[Any]:
        rows: Sequence[Any] = self._execute(statement, parameters, fetch=True)
        return rows if self._gives_bytes else [tuple(map(_as_bytes, row)) for row in rows]

    def rows_in(self, statement: str, values: Sequence[Any], *before: object) -> list[Any]:
        """Run a query whose `IN ({})` stands for `values`, all numbers or all bytes, after the other parameters."""
        found: list[Any] = []
        for filled, parameters in self._with_list(statement, values):
            found += self.rows(filled, *before, *parameters)
        return found

    def run_in(self, statement: str, values: Sequence[Any], *before: object) -> None:
        """Like `rows_in`, for a statement that changes rows."""
        for filled, parameters in self._with_list(statement, values):
            self._execute(filled, (*before, *parameters))

    def insert(self, into: str, rows: Sequence[Sequence[object]], *, updating: Sequence[str] = ()) -> None:
        """Add rows to `into`, which is a table with its columns. If this fails, roll the transaction back.

        With `updating`, a row whose `id` is there already changes only those columns.
        """
        if not rows:
            return
        row = f"({placeholders(rows[0])})"
        conflict = _on_conflict(self.dialect, tuple(updating))
        if self.dialect != "sqlite" or len(rows) == 1:
            self.run_many(f"INSERT INTO {into} VALUES {row}{conflict}", rows)
            return
        # The servers' drivers send many rows at once by themselves. SQLite's waits for the GIL after each one.
        for part in chunks(rows, _MOST_ROWS):
            # With OR FAIL, SQLite keeps no journal for undoing this one statement.
            statement = f"INSERT OR FAIL INTO {into} VALUES {','.join([row] * len(part))}{conflict}"
            self._execute(statement, list(chain.from_iterable(part)))

    def run(self, statement: str, *parameters: object) -> int:
        """Run a statement and count the rows that it changed."""
        return int(self._execute(statement, parameters))

    def run_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if len(rows) == 1:
            self._execute(statement, rows[0])
        elif rows:
            self._execute(statement, rows, many=True)

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Commit a few writes on a connection that has no transaction of its own."""
        try:
            # On PostgreSQL such a connection autocommits, at whatever isolation level is the server's default.
            if self.dialect == "postgresql":
                self.run("BEGIN ISOLATION LEVEL READ COMMITTED")
            yield
            if self.dialect == "postgresql":
                self.run("COMMIT")
            self._raw.commit()
        except BaseException:
            # Closing ends the transaction, even in an app's pool that does not roll back what is returned to it.
            self.connection.invalidate()
            raise

    def among(self, values: Sequence[Any]) -> tuple[str, Sequence[Any]]:
        """What follows a column's name to ask for one of `values`, all numbers or all bytes; and its parameters."""
        if not values:
            return "IN (NULL)", ()
        if self.dialect == "postgresql":
            # One parameter, so that the statement is always the same: drivers are slow to prepare a new one.
            if isinstance(values[0], bytes):
                kind, elements = "bytea", [r"\\x" + value.hex() for value in values]
            else:
                kind, elements = "bigint", [f"{value:d}" for value in values]
            return f"= ANY(?::{kind}[])", ["{" + ",".join(elements) + "}"]
        if self.dialect == "sqlite":
            # Preparing a statement costs more than running it. Padded, lists come in few lengths, which are kept.
            count = len(values)
            length = count + -count % _LIST_STEP if count > _LIST_STEP else 1 << (count - 1).bit_length()
            # With a number that is no id, since `sqlite3` takes ten times as long to bind a `None`.
            values = [*values, *[-1] * (length - count)]
        return f"IN ({placeholders(values)})", values

    def _with_list(self, statement: str, values: Sequence[Any]) -> Iterator[tuple[str, Sequence[Any]]]:
        for part in chunks(values, _LONGEST_ARRAY if self.dialect == "postgresql" else _LONGEST_IN_LIST):
            condition, parameters = self.among(part)
            yield statement.replace("IN ({})", condition), parameters

    def _execute(self, statement: str, parameters: Sequence[Any], *, fetch: bool = False, many: bool = False) -> Any:
        if self.dialect != "sqlite":
            statement = statement.replace("?", "%s")
        cursor = self._raw.cursor()
        try:
            (cursor.executemany if many else cursor.execute)(statement, parameters)
            result = cursor.fetchall() if fetch else cursor.rowcount
        except BaseException as error:
            # As SQLAlchemy does, drop a connection that is lost, or was interrupted halfway through an exchange.
            dialect: Any = self.connection.dialect
            if not isinstance(error, Exception) or dialect.is_disconnect(error, self._raw, cursor):
                self.connection.invalidate()
            raise
        cursor.close()
        return result


@cache
def _on_conflict(dialect: str, columns: tuple[str, ...]) -> str:
    if not columns:
        return ""
    if dialect == "mysql":
        return " ON DUPLICATE KEY UPDATE " + ", ".join(f"{name} = VALUES({name})" for name in columns)
    return " ON CONFLICT (id) DO UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in columns)


def placeholders(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def chunks(values: Sequence[_T], size: int) -> Iterator[Sequence[_T]]:
    for start in range(0, len(values), size):
        yield values[start : start + size]


def _as_bytes(value: object) -> object:
    return bytes(value) if isinstance(value, memoryview | bytearray) else value
