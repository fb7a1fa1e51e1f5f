"""Committing writes that were prepared from the cache. On SQLite, those that wait for their turn share one commit."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from langmem_checkpointers._tables import Row, insert_rows, update_and_insert
from langmem_nodes.errors import UnavailableError

if TYPE_CHECKING:
    from langmem_nodes._sql import Database

_ROWS_IN_ONE_STATEMENT = 32


@dataclass(eq=False, slots=True)
class PreparedWrite:
    """Rows to add, if the update of their thread's row finds it as it was."""

    update: str
    parameters: Row
    inserts: Mapping[str, Sequence[Row]]
    is_stored: bool | None = None
    """`None` while it waits."""


class Committer:
    """One process's writer."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.lock: AbstractContextManager[object] = threading.RLock() if database.dialect == "sqlite" else nullcontext()
        """SQLite makes a waiting writer sleep and poll, so this process's writers queue here instead."""
        self.waiting: list[PreparedWrite] = []

    def commit(self, write: PreparedWrite) -> bool:
        """Store the write atomically. False, with nothing done, if another write to its thread came first."""
        self.waiting.append(write)
        try:
            with self.lock:
                try:
                    if write.is_stored is None and self._database.dialect == "sqlite":
                        self._store_waiting()
                    if write.is_stored is None:
                        self._store_alone(write)
                finally:
                    write.is_stored = bool(write.is_stored)
        finally:
            self.waiting.remove(write)
        return write.is_stored

    def _store_waiting(self) -> None:
        group = [write for write in self.waiting.copy() if write.is_stored is None]
        try:
            if len(group) > 1:
                self._store(group)
        except UnavailableError:
            raise
        except Exception:
            return  # Each is then stored alone, and so gets only its own error.

    def _store_alone(self, write: PreparedWrite) -> None:
        rows = list(chain.from_iterable(write.inserts.values()))
        try:
            if not rows:
                with self._database.statements("statements") as sql, sql.committing():
                    count = sql.run(write.update, *write.parameters)
                write.is_stored = bool(count)
            elif self._database.dialect == "postgresql" and len(rows) <= _ROWS_IN_ONE_STATEMENT:
                counts = tuple((table, len(added)) for table, added in write.inserts.items() if added)
                with self._database.statements("statements") as sql:
                    statement = update_and_insert(write.update, counts)
                    write.is_stored = bool(sql.run(statement, *write.parameters, *chain.from_iterable(rows)))
            else:
                self._store([write])
        except Exception as error:
            # Each driver has a class of its own by this name.
            key_taken = any(cls.__name__ == "IntegrityError" for cls in type(error).__mro__)
            # A server whose default isolation is stricter than ours says this when another writer was first.
            if not (key_taken or type(error.__cause__).__name__ == "SerializationFailure"):
                raise

    def _store(self, group: Sequence[PreparedWrite]) -> None:
        inserts: dict[str, list[Row]] = defaultdict(list)
        with self._database.statements("write") as sql:
            current = [write for write in group if sql.run(write.update, *write.parameters)]
            for write in current:
                for table, rows in write.inserts.items():
                    inserts[table] += rows
            insert_rows(sql, inserts)
        for write in group:
            write.is_stored = write in current
