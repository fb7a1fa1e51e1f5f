"""The tables. Every key is bytes or a number, so that no collation can make two ids equal or reorder them."""

import sqlalchemy as sa
from sqlalchemy.dialects import mysql


def _bytes(limit: int) -> sa.types.TypeEngine[bytes]:
    return sa.LargeBinary().with_variant(mysql.VARBINARY(limit), "mysql", "mariadb")


def _create_tables(connection: sa.Connection) -> None:
    metadata = sa.MetaData()
    blob = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")

    def thread_table(name: str, keys: dict[str, int], *columns: sa.Column[int] | sa.Column[bytes]) -> sa.Table:
        """A table of bodies, by thread, namespace and `keys`, which are given with their sizes."""
        thread = sa.Column("thread", sa.Integer, primary_key=True, autoincrement=False)
        others = [sa.Column(key, _bytes(size), primary_key=True) for key, size in {"ns": 16, **keys}.items()]
        body = sa.Column("body", blob, nullable=False)
        return sa.Table(name, metadata, thread, *others, *columns, body, sqlite_with_rowid=False)

    counts = ("last_item", "checkpoints", "writes", "size", "active_at")
    sa.Table(
        "langmem_threads",
        metadata,
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("digest", _bytes(32), nullable=False, unique=True),
        sa.Column("name", blob, nullable=False),
        sa.Column("stamps", _bytes(512), nullable=False),
        sa.Column("head", _bytes(255), nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in counts),
        sqlite_autoincrement=True,
    )
    # A second record of each thread: without it, one whose row was lost would pass for a new, empty thread.
    sa.Table(
        "langmem_thread_marks",
        metadata,
        sa.Column("digest", _bytes(32), primary_key=True),
        sa.Column("thread", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    listed = sa.Column("listed", sa.SmallInteger, nullable=False)
    checkpoints = thread_table("langmem_checkpoints", {"checkpoint_id": 255}, sa.Column("run", _bytes(16)), listed)
    has_run = sa.text("run IS NOT NULL")
    sa.Index("langmem_checkpoints_by_run", checkpoints.c.run, sqlite_where=has_run, postgresql_where=has_run)
    thread_table("langmem_checkpoint_writes", {"checkpoint_id": 255, "task": 20})
    # The id is the thread's id times 2**32 plus the item's number. SQLite packs large rows best under one integer.
    sa.Table(
        "langmem_checkpoint_items",
        metadata,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False),
        sa.Column("body", blob, nullable=False),
    )
    thread_table("langmem_transcripts", {"transcript": 20})
    # Deleted threads of which SQLite's files may still hold traces.
    sa.Table("langmem_thread_traces", metadata, sa.Column("thread", sa.Integer, primary_key=True, autoincrement=False))
    metadata.create_all(connection)


def _add_recent_rows(connection: sa.Connection) -> None:
    if "recent" not in {column["name"] for column in sa.inspect(connection).get_columns("langmem_threads")}:
        kind = sa.LargeBinary().compile(connection.dialect)
        connection.exec_driver_sql(f"ALTER TABLE langmem_threads ADD COLUMN recent {kind}")


MIGRATIONS = [_create_tables, _add_recent_rows]
