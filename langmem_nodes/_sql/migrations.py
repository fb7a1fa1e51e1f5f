"""Bringing a component's tables up to date, while other processes may be doing the same."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import sqlalchemy as sa

from langmem_nodes._sql import engines
from langmem_nodes._sql.engines import LOCK_SECONDS
from langmem_nodes.errors import SetupError, UnavailableError

Migration: TypeAlias = Callable[[sa.Connection], None]
"""One numbered step. MySQL commits each DDL statement by itself, so a step must be safe to run twice."""

_POSTGRES_LOCK = 0x6C616E676D656D

_versions = sa.Table(
    "langmem_versions",
    sa.MetaData(),
    sa.Column("component", sa.String(32), primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
)


def migrate(connection: sa.Connection, component: str, steps: Sequence[Migration], database: str) -> None:
    """Run the steps that are missing. `database` names the database in errors."""

    def version() -> int:
        rows = connection.exec_driver_sql(f"SELECT component, version FROM {_versions.name}")
        found: int = max([number for name, number in rows if name == component], default=0)
        if found > len(steps):
            raise SetupError(
                f"{database} was written by a newer langmem-nodes ({component} schema {found}; this version "
                f"reads up to {len(steps)}). Upgrade langmem-nodes. Nothing was changed."
            )
        return found

    # Looking first lets a read-only role, and every start but the first, go without a lock.
    try:
        if version() == len(steps):
            return
    except sa.exc.DBAPIError as error:
        # Most likely the table is not there yet. Any other fault shows again below.
        if error.connection_invalidated:
            raise
    connection.rollback()
    with _locked(connection, database):
        _versions.create(connection, checkfirst=True)
        done = version()
        for number, step in enumerate(steps[done:], start=done + 1):
            step(connection)
            connection.execute(_versions.delete().where(_versions.c.component == component))
            connection.execute(_versions.insert().values(component=component, version=number))
        connection.commit()


@contextmanager
def _locked(connection: sa.Connection, database: str) -> Iterator[None]:
    dialect = engines.dialect_of(connection.engine.url)
    engines.lock_for_writing(connection)
    if dialect == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRES_LOCK)))
    if dialect != "mysql":
        yield
        return
    name = engines.mysql_lock_name(connection, "langmem_versions:{database}")
    if not connection.scalar(sa.select(sa.func.get_lock(name, LOCK_SECONDS))):
        raise UnavailableError(f"Another process has been migrating {database} for {LOCK_SECONDS} s. Try again.")
    try:
        yield
    finally:
        connection.execute(sa.select(sa.func.release_lock(name)))
