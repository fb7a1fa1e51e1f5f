"""The store's tables, and connections to them. docs/storage-format.md describes the tables.

Names, keys and values are bytes, so no collation folds their case and no database refuses a NUL in them.
"""

import os
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from langmem_nodes._sql import Database, Location, Mode, Session, Sql
from langmem_nodes._sql.statements import HALF_LIST, chunks
from langmem_nodes.errors import DamagedDataError

LONGEST_NAMESPACE = 2000
KEPT_COMMITS = 100_000
"""An index that falls further behind than this is rebuilt."""
ALL_ITEMS = 2**62
"""The `fields_until` of a namespace whose field index is whole, and is kept so by each write."""
STATE = (
    "s.database_id, c.head, s.trimmed, s.generation, s.scrubs, c.stamp, "
    "(SELECT e.identity FROM langmem_embedders e WHERE e.generation = s.generation)"
)
LAST_COMMIT = "langmem_commits c ON c.head = (SELECT MAX(head) FROM langmem_commits)"
_NAMED_NAMESPACES = 32
_COMMITS_LOOKED_AT = 1000


def _binary(name: str, longest: int | None = None, *, nullable: bool = False, **options: Any) -> sa.Column[bytes]:
    kind = sa.LargeBinary().with_variant(mysql.VARBINARY(longest) if longest else mysql.LONGBLOB(), "mysql", "mariadb")
    return sa.Column(name, kind, nullable=nullable, **options)


def _number(name: str, *, key: bool = False, nullable: bool = False) -> sa.Column[int]:
    kind = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    return sa.Column(name, kind, primary_key=key, autoincrement=False, nullable=nullable)


def _create_tables(connection: sa.Connection) -> None:
    tables = sa.MetaData()
    state = sa.Table(
        "langmem_store",
        tables,
        _number("id", key=True),
        sa.Column("database_id", sa.String(32), nullable=False),
        _number("head"),
        _number("trimmed"),
        _number("generation"),
    )
    sa.Table("langmem_embedders", tables, _number("generation", key=True), _binary("identity"))
    path = _binary("path", LONGEST_NAMESPACE, unique=True)
    sa.Table("langmem_namespaces", tables, _number("id", key=True), path, _number("changed"))
    expiring = sa.text("expires_at IS NOT NULL")
    sa.Table(
        "langmem_items",
        tables,
        _number("id", key=True),
        _binary("address", 16, unique=True),
        _number("namespace"),
        _number("changed"),
        _number("created_at"),
        _number("updated_at"),
        _number("ttl", nullable=True),
        _number("expires_at", nullable=True),
        _binary("paths", nullable=True),
        _binary("item_key"),
        _binary("value"),
        sa.Index("langmem_items_order", "namespace", "id"),
        sa.Index("langmem_items_expiry", "expires_at", sqlite_where=expiring, postgresql_where=expiring),
    )
    field_key = (_number("namespace", key=True), _binary("entry", 64, primary_key=True), _number("item", key=True))
    sa.Table("langmem_fields", tables, *field_key, sqlite_with_rowid=False)
    sa.Table(
        "langmem_vectors",
        tables,
        _number("item", key=True),
        _number("generation", key=True),
        _number("changed"),
        _binary("paths"),
        _binary("digests"),
        _binary("vectors"),
        _binary("token_bits", nullable=True),
        sa.Index("langmem_vectors_log", "generation", "changed"),
    )
    sa.Table("langmem_removals", tables, _number("changed", key=True), _number("item"))
    build = sa.Column("build", sa.String(32), primary_key=True)
    sa.Table("langmem_collections", tables, build, _binary("name", 255), _number("added"), _number("removed"))
    tables.create_all(connection)
    # MySQL can stop between a table and its indexes, and then create_all passes over the table.
    for table in tables.tables.values():
        for index in table.indexes:
            index.create(connection, checkfirst=True)
    if not connection.scalar(sa.select(state.c.id)):
        row = {"id": 1, "database_id": secrets.token_hex(16), "head": 0, "trimmed": 0, "generation": 0}
        connection.execute(state.insert(), row)


def _add_history(connection: sa.Connection) -> None:
    commits = sa.Table("langmem_commits", sa.MetaData(), _number("head", key=True), _number("stamp"))
    commits.create(connection, checkfirst=True)
    # Restoring an older dump replaces the tables that it has, and leaves this one with commits that are undone.
    connection.execute(commits.delete())
    head = connection.scalar(sa.text("SELECT head FROM langmem_store"))
    connection.execute(commits.insert(), {"head": head, "stamp": secrets.randbits(63)})
    if "scrubs" not in _columns(connection, "langmem_store"):
        connection.exec_driver_sql("ALTER TABLE langmem_store ADD COLUMN scrubs BIGINT NOT NULL DEFAULT 0")


def _shorten_writes(connection: sa.Connection) -> None:
    """A write no longer changes the row of the store, nor those of its namespaces. Its commit says what they did."""
    if "namespaces" not in _columns(connection, "langmem_commits"):
        kind = sa.LargeBinary().compile(connection.dialect)
        connection.exec_driver_sql(f"ALTER TABLE langmem_commits ADD COLUMN namespaces {kind}")
    if "changed" in _columns(connection, "langmem_namespaces"):
        # Every item has its field entries, and none has an id above its namespace's last change.
        is_mysql = connection.dialect.name in ("mysql", "mariadb")
        rename = "CHANGE changed fields_until BIGINT NOT NULL" if is_mysql else "RENAME COLUMN changed TO fields_until"
        connection.exec_driver_sql(f"ALTER TABLE langmem_namespaces {rename}")


def _columns(connection: sa.Connection, table: str) -> set[str]:
    return {column["name"] for column in sa.inspect(connection).get_columns(table)}


def open_database(location: Location) -> Database:
    """The store's part of the database at `location`."""
    return Database(location, component="store", migrations=[_create_tables, _add_history, _shorten_writes])


class Commit(NamedTuple):
    """A row of `langmem_commits`, the history by which an index tells that the database was restored from a backup.

    A restored database gives out the same change numbers again, so each commit also gets a random stamp. Before an
    index takes in changes, it notes the commit that they lead up to: its mark. While that commit is in the history,
    all that the index holds came from this database's past.
    """

    head: int
    stamp: int


class State(NamedTuple):
    """The one row of `langmem_store`, and the last commit."""

    database_id: str
    head: int
    """The last change number given out. Ids come from the same counter, so none is ever used twice."""
    trimmed: int
    """Removals up to this number have left the log."""
    generation: int
    """Which embedder's vectors serve; 0 before the first."""
    scrubs: int
    """How often the files have been scrubbed. A copy of the index from before the last time must go."""
    stamp: int
    """The stamp of the last commit."""
    embedder: bytes | None
    """The generation's `Identity`, as stored. After a restore, its number may be given to another embedder."""

    @property
    def commit(self) -> Commit:
        return Commit(self.head, self.stamp)


class StoreSql(Sql):
    """Plain SQL on the store's tables."""

    def begin(self, mode: Mode) -> None:
        """No other writer overlaps the transaction, so that change numbers commit in order."""
        super().begin(mode)
        if self.dialect == "postgresql":
            # A writer whose machine vanishes must not hold up the others until TCP notices.
            self.rows(
                "SELECT set_config('idle_in_transaction_session_timeout', '60s', true) FROM langmem_store FOR UPDATE"
            )
        elif self.dialect == "mysql":
            self.rows("SELECT id FROM langmem_store FOR UPDATE")

    def state(self) -> State:
        return self.state_with_namespaces([])[0]

    def state_with_namespaces(self, paths: Sequence[bytes]) -> tuple[State, list[Any]]:
        """The state, and the id, path and `fields_until` of those of the namespaces that exist."""
        rows: list[Any] = []
        for part in chunks(paths, HALF_LIST) if paths else [paths]:
            query, parameters = self.namespaces_query(part)
            rows += self.rows(query, *parameters)
        return to_state(rows), sorted(row[7:] for row in rows if row[7] is not None)

    def namespaces_query(self, paths: Sequence[bytes], more_columns: str = "") -> tuple[str, Sequence[Any]]:
        """At least one row. Each has the state's seven columns, and then a namespace's three or nulls."""
        among, parameters = self.among(paths)
        query = (
            f"SELECT {STATE}, n.id, n.path, n.fields_until{more_columns} FROM langmem_store s JOIN {LAST_COMMIT} "
            f"LEFT JOIN langmem_namespaces n ON n.path {among}"
        )
        return query, parameters

    def record_commit(self, old_head: int, head: int, namespaces: Collection[int] | None = None) -> Commit:
        """Record that this transaction has used the change numbers up to `head`, in these namespaces or in any."""
        commit = Commit(head, int.from_bytes(os.urandom(8)) >> 1)
        packed = None
        if namespaces is not None and len(namespaces) <= _NAMED_NAMESPACES:
            packed = b"".join([number.to_bytes(8) for number in namespaces])
        self.run("INSERT INTO langmem_commits (head, stamp, namespaces) VALUES (?,?,?)", *commit, packed)
        if passes_milestone(old_head, head):
            query = "SELECT head FROM langmem_commits ORDER BY head DESC LIMIT 1 OFFSET ?"
            for (last,) in self.rows(query, KEPT_COMMITS):
                self.run("DELETE FROM langmem_commits WHERE head <= ?", last)
        return commit

    def is_still(self, state: State) -> bool:
        """Whether nothing has been committed since, and the same generation serves."""
        query = "SELECT stamp, (SELECT generation FROM langmem_store) FROM langmem_commits ORDER BY head DESC LIMIT 1"
        return list(self.rows(query)) == [(state.stamp, state.generation)]

    def has_commit(self, commit: Commit) -> bool:
        """False for a commit that a restore has undone, and for one too old to tell."""
        return bool(self.rows("SELECT 1 FROM langmem_commits WHERE head = ? AND stamp = ?", *commit))

    def is_unchanged(self, namespaces: Collection[int], since: Commit) -> bool:
        """Whether it is certain that no later commit has changed any of the namespaces."""
        query = "SELECT head, stamp, namespaces FROM langmem_commits WHERE head >= ? ORDER BY head LIMIT ?"
        rows = self.rows(query, since.head, _COMMITS_LOOKED_AT)
        if not 0 < len(rows) < _COMMITS_LOOKED_AT or rows[0][:2] != since:
            return False
        for _, _, packed in rows[1:]:
            if packed is None or any(int.from_bytes(number) in namespaces for number in chunks(packed, 8)):
                return False
        return True


def to_state(rows: Sequence[Any]) -> State:
    """From the rows of `StoreSql.namespaces_query`."""
    for row in rows:
        if row[0] is not None:
            return State._make(row[:7])
    raise DamagedDataError("The table langmem_store or langmem_commits is empty. Restore the database from a backup.")


def passes_milestone(old_head: int, head: int) -> bool:
    """True at least ten times within the span of the history, for work that is due only once in a while."""
    return head * 10 // KEPT_COMMITS != old_head * 10 // KEPT_COMMITS


def reading(database: Database) -> Session[StoreSql]:
    return Session(database, "statements", StoreSql)


def locked(database: Database) -> Session[StoreSql]:
    """A transaction that no other writer overlaps."""
    # On the readers' connection: SQLite drops a connection's cached pages whenever another one writes.
    return Session(database, "write", StoreSql)


@contextmanager
def writing(database: Database) -> Iterator[tuple[StoreSql, State]]:
    """`locked`, with the state."""
    with locked(database) as sql:
        yield sql, sql.state()
