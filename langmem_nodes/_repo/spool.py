"""What a process keeps outside the store: items for a time when it is down, and the checkpointers in use.

Each item is a small private file, which the next process finds after a restart. Where there is no folder for them, or
the disk fails too, items stay in the process.
"""

import json
import logging
import os
import sqlite3
import time
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore, PutOp
from langgraph.store.memory import InMemoryStore

from langmem_checkpointers import CompactSaver
from langmem_nodes._core.cache import Cache
from langmem_nodes._repo import erasure, thread_records
from langmem_nodes._repo.backend import Backend
from langmem_nodes._repo.owner import Owner, system_namespace
from langmem_nodes.records import digest

if TYPE_CHECKING:
    from langmem_nodes._sql import Location

logger = logging.getLogger(__name__)

_REMEMBERED = 16_384
_REMEMBERED_THREADS = 1024
"""A record takes up to 30 KB. In an outage, any other thread's user is taken from its checkpoint."""
_WEEK = 7 * 24 * 3600
_ID = (system_namespace("store"), "id")


class Files:
    """JSON items in one folder. An item's name starts with digests of its owner, so that an erase finds it."""

    def __init__(self, folder: Path | None, like: Path | None) -> None:
        self._folder, self._like = folder, like
        self._in_process: dict[str, dict[str, Any]] = {}

    def move_to(self, folder: Path) -> None:
        self._folder = folder
        for name, value in self._in_process.copy().items():
            self.put(name, value)

    @staticmethod
    def name(owner: Owner, key: str) -> str:
        return "-".join((*erasure.keys(owner), key))

    @property
    def unwritten(self) -> int:
        """How many items would end with the process."""
        return len(self._in_process)

    def names(self) -> list[str]:
        names = set(self._in_process.copy())
        if self._folder:
            with suppress(OSError):
                names.update(path.stem for path in self._folder.iterdir() if path.suffix == ".json")
        return sorted(names)

    def get(self, name: str) -> dict[str, Any] | None:
        value = self._in_process.get(name)
        if value is None and self._folder:
            with suppress(OSError, ValueError):
                value = json.loads((self._folder / f"{name}.json").read_bytes())
        return value

    def put(self, name: str, value: dict[str, Any]) -> None:
        if self._folder:
            try:
                self._write(self._folder, name, value)
                self._in_process.pop(name, None)
                return
            except OSError as error:
                logger.warning("%s cannot be written, so this process keeps its items: %s", self._folder, error)
        self._in_process[name] = value

    def remove(self, name: str) -> None:
        self._in_process.pop(name, None)
        if self._folder:
            with suppress(OSError):
                (self._folder / f"{name}.json").unlink()

    def erase(self, keys: Sequence[str]) -> int:
        """Remove the items of the owners whose `erasure.keys` start like these, and count them."""
        prefix = "-".join(keys)
        names = [name for name in self.names() if name.startswith(prefix)]
        for name in names:
            self._in_process.pop(name, None)
        # Also what a crash left half written.
        for path in self._folder.glob(f"{prefix}*") if self._folder else ():
            path.unlink(missing_ok=True)
        return len(names)

    def _write(self, folder: Path, name: str, value: dict[str, Any]) -> None:
        from langmem_nodes._sql import create_file, create_folder, flush_folder

        create_folder(folder, like=self._like)
        unfinished = folder / f"{name}.{uuid.uuid4().hex}"
        try:
            create_file(unfinished, like=self._like)
            with unfinished.open("w", encoding="ascii") as file:
                json.dump(value, file)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(folder / f"{name}.json")
        finally:
            unfinished.unlink(missing_ok=True)
        flush_folder(folder)


class Spool:
    """There is one for each store object, whichever `Memory` uses it."""

    def __init__(self, backend: Backend) -> None:
        database = backend.database
        path = database.path if database else None
        folder = path.with_name(f"{path.stem}-spool") if path else _state_folder(str(database)) if database else None
        self.entries = Files(folder and folder / "threads", path)
        """What runs have to add to their threads' records."""
        self.saves = Files(folder and folder / "saves", path)
        self.forgotten = Files(folder and folder / "forgotten", path)
        """For each forgotten list, what this machine's processes last saw of it."""
        self.is_beside_store = path is not None
        """Every process sees it, and any erase reaches it."""
        self.erased_at = 0.0
        """When this process last erased anyone."""
        self.is_located = folder is not None or isinstance(backend.store, InMemoryStore)
        self._hidden = Files(folder and folder / "hidden", path)
        self.known_forgotten: Cache[Owner, dict[str, Any]] = Cache(size=_REMEMBERED, seconds=_WEEK)
        self._threads: Cache[str, thread_records.Thread] = Cache(size=_REMEMBERED_THREADS, seconds=_WEEK)
        self.checkpointers: weakref.WeakValueDictionary[int, BaseCheckpointSaver[Any]] = weakref.WeakValueDictionary()
        """Those that graphs have run with, so that an erase can reach their threads."""

    def locate(self, backend: Backend) -> None:
        """Find the folder for another vendor's store. It may have to ask the store, and so may raise or hang."""
        if not self.is_located:
            with backend.translated_errors():
                folder = _state_folder(_address(backend.store) or _stored_id(backend))
            parts = {"threads": self.entries, "saves": self.saves, "forgotten": self.forgotten, "hidden": self._hidden}
            for name, files in parts.items():
                files.move_to(folder / name)
            self.is_located = True

    def note_thread(self, thread_id: str, thread: thread_records.Thread) -> None:
        """Keep a thread's record for an outage. The keys of its hidden messages, if any, outlast the process."""
        before = self._threads.get(thread_id)
        self._threads.put(thread_id, thread)
        if thread.hidden != (before.hidden if before else frozenset()):
            self._hidden.put(digest(thread_id), {"keys": sorted(thread.hidden)})

    def known_thread(self, thread_id: str) -> thread_records.Thread:
        """As much of a thread's record as this machine has seen."""
        thread, hidden = self._threads.get(thread_id) or thread_records.Thread(), self._hidden.get(digest(thread_id))
        return replace(thread, hidden=thread.hidden.union(hidden["keys"])) if hidden else thread

    def erase(self, keys: Sequence[str]) -> int:
        """Remove all of the erased owners', and count the saves."""
        self.erased_at = time.time()
        self.known_forgotten.clear()
        self._threads.clear()
        self.entries.erase(keys)
        self.forgotten.erase(keys)
        return self.saves.erase(keys)


_spools: weakref.WeakKeyDictionary[BaseStore, Spool] = weakref.WeakKeyDictionary()


def spool_of(backend: Backend) -> Spool:
    return _spools.get(backend.store) or _spools.setdefault(backend.store, Spool(backend))


def _address(store: BaseStore) -> str | None:
    """Where LangGraph's SQLite and PostgreSQL stores keep their items. It is known even while they are down."""
    connection = getattr(store, "conn", None)
    if isinstance(connection, sqlite3.Connection):
        with getattr(store, "lock", nullcontext()):
            path: str = connection.execute("PRAGMA database_list").fetchone()[2]
        return path or None
    address = getattr(connection, "conninfo", None)
    return address if isinstance(address, str) and address else None


def _stored_id(backend: Backend) -> str:
    """A random id that the store is given when it is first used."""
    if not (value := backend.get_one(*_ID)):
        backend.write([PutOp(*_ID, {"id": uuid.uuid4().hex}, index=False)])
        value = backend.get_one(*_ID)  # Another process may have done the same.
    return str(value)


def _state_folder(database: str) -> Path:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(home, "langmem-nodes", digest(database))


def checkpointer_name(saver: BaseCheckpointSaver[Any]) -> str:
    """Its class, and for a `CompactSaver` also a digest of its database."""
    return f"CompactSaver:{digest(repr(saver))}" if isinstance(saver, CompactSaver) else type(saver).__name__


def note_checkpointer(backend: Backend, saver: BaseCheckpointSaver[Any]) -> str:
    """Remember that a graph runs with this saver, and give its name."""
    spool_of(backend).checkpointers[id(saver)] = saver
    return checkpointer_name(saver)


def checkpointers_in_use(backend: Backend) -> list[BaseCheckpointSaver[Any]]:
    """Those that this process's graphs have run with."""
    return list(spool_of(backend).checkpointers.values())


@contextmanager
def checkpointer_beside_store(backend: Backend) -> Iterator[CompactSaver | None]:
    """A saver for the threads in the store's own folder or database, if it has any. Looking creates nothing."""
    database = backend.database
    location: Location | None = None
    if database and database.path and database.path.with_name("checkpoints.sqlite").is_file():
        location = database.path.parent
    elif database:
        import sqlalchemy as sa

        with database.read() as connection:
            has_threads = sa.inspect(connection).has_table("langmem_threads")
            connection.rollback()
        location = database.engine if has_threads else None
    with nullcontext() if location is None else CompactSaver(location) as saver:
        yield saver
