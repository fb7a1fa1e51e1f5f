"""A few connections that are kept out of the pool, ready for the next statement."""

import select
import time
from collections import deque
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from langmem_nodes._sql.statements import Sql

_MOST_CACHED = 4
_TRUSTED_SECONDS = 5


class ConnectionCache:
    """A checkout costs more than a look-up in SQLite, and on a server adds a ping. A turn makes dozens of them.

    So a few connections wait here, and the next call sends those that have been idle back through the pool.
    """

    def __init__(self, engine: sa.Engine, *, own_pool: bool) -> None:
        self._engine = engine
        self._postgres = engine.dialect.name == "postgresql"
        # A server's connection can be cached only if there is a way to see that the server has hung up.
        watched = engine.driver in ("psycopg", "psycopg2") and hasattr(select, "poll")
        self._capacity = _MOST_CACHED if own_pool and (engine.dialect.name == "sqlite" or watched) else 0
        self._idle: deque[tuple[Sql, float]] = deque()
        self._inherited: list[object] = []

    def take(self) -> Sql | None:
        trusted = time.monotonic() - _TRUSTED_SECONDS
        try:
            while self._idle[0][1] < trusted:
                self.release(self._idle.popleft()[0].connection)
            sql, _ = self._idle.pop()
        except IndexError:
            return None
        if self._postgres and _hung_up(sql.connection):
            self.release(sql.connection)
            return None
        return sql

    def open(self, engine: sa.Engine) -> sa.Connection:
        pool = engine.pool
        connection = engine.connect()
        connection.info["pool"] = pool
        if self._postgres:
            # The driver would spend two round trips on a transaction of its own around each statement.
            raw: Any = connection.connection.driver_connection
            connection.info["autocommit"] = raw.autocommit
            raw.autocommit = True
        return connection

    def keep(self, sql: Sql) -> None:
        connection = sql.connection
        if len(self._idle) < self._capacity and not (connection.invalidated or connection.in_transaction()):
            self._idle.append((sql, time.monotonic()))
        else:
            self.release(connection)

    def release(self, connection: sa.Connection) -> None:
        # A pool that was disposed of would take the connection back, and never close it.
        if not connection.invalidated and connection.info.pop("pool", None) not in (None, self._engine.pool):
            connection.invalidate()
        if self._postgres and not connection.invalidated:
            raw: Any = connection.connection.driver_connection
            try:
                raw.autocommit = connection.info.pop("autocommit")
            except Exception:
                connection.invalidate()
        connection.close()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self.release(self._idle.pop()[0].connection)

    def abandon(self) -> None:
        """Set the connections aside unclosed, in a forked child, which must leave the parent's sockets alone."""
        self._inherited += self._idle
        self._idle = deque()


def _hung_up(connection: sa.Connection) -> bool:
    """An idle connection has something to read only when the server is ending it."""
    raw: Any = connection.connection.driver_connection
    poll = select.poll()
    poll.register(raw.fileno(), select.POLLIN)
    return bool(poll.poll(0))
