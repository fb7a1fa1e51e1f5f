"""What could not be written to the store, held in the spool until the store is back."""

import logging
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

from langgraph.store.base import BaseStore

from langmem_nodes._core.deadlines import DATABASE, STORE, in_thread
from langmem_nodes._core.steps import run
from langmem_nodes._repo import Backend, Components, Owner, Scope, erasure, message_log, thread_records
from langmem_nodes._repo.spool import Files, spool_of
from langmem_nodes._save import unfinished
from langmem_nodes.errors import RunError, UnavailableError
from langmem_nodes.records import digest

logger = logging.getLogger(__name__)

_LONGEST_WAIT = 15


class HeldSaves:
    """A thread tries again until the store takes it all."""

    def __init__(self, components: Components) -> None:
        self._components, self._queue = components, components.settings.saving.queue
        self._stores: weakref.WeakSet[BaseStore] = weakref.WeakSet()
        self._lock, self._writing, self._closed = threading.Lock(), threading.Lock(), threading.Event()
        self._is_retrying = False
        self._withdrawals: deque[Callable[[], None]] = deque()

    def watch(self, backend: Backend) -> None:
        """On a store's first use, write what an earlier process left, so that this one's first answer has it."""
        if backend.store in self._stores:
            return
        with self._lock:
            self._stores.add(backend.store)
        seconds, spool = self._components.settings.saving.store_seconds, spool_of(backend)
        if not spool.is_located:
            with suppress(RunError):
                self._components.deadlines.call("held", partial(spool.locate, backend), seconds, who=DATABASE)
        if self._count():
            self._keep_trying()
            with suppress(RunError):
                self._components.deadlines.call("held", self.flush, seconds, who=STORE)

    def add_entry(self, backend: Backend, entry: thread_records.Entry) -> None:
        spool_of(backend).entries.put(_entry_name(entry), thread_records.dump_entry(entry))
        self._keep_trying(backend)

    def entries(self, backend: Backend, thread_id: str) -> list[thread_records.Entry]:
        """Those that wait for one thread's record, oldest first."""
        files, key = spool_of(backend).entries, message_log.thread_key(thread_id)
        values = [files.get(name) for name in files.names() if key in name]
        return sorted((thread_records.load_entry(value) for value in values if value), key=lambda entry: entry.made)

    def record(self, backend: Backend, entry: thread_records.Entry, sole_user: Owner | None) -> thread_records.Thread:
        """Add an entry to its thread's record, after those that have been waiting."""
        spool = spool_of(backend)
        for waiting in self.entries(backend, entry.thread_id):
            thread_records.record(backend, waiting)
            spool.entries.remove(_entry_name(waiting))
        thread = thread_records.record(backend, entry, sole_user)
        spool.note_thread(entry.thread_id, thread)
        return thread

    def add_turn(self, scope: Scope, turn: unfinished.Unfinished, began: float, *, has_ended: bool) -> None:
        """Hold a turn's save, or while it has not ended, what its model was shown."""
        files, name = spool_of(scope.backend).saves, _name(scope.owner, began, turn)
        if files.unwritten >= scope.settings.limits.held_turns and not files.get(name):
            logger.error("A save is left to its thread's next turn: limits.held_turns are waiting already.")
            return
        files.put(name, {"owner": scope.owner.to_json(), "began": began, "ended": has_ended, **turn.to_json()})
        self._keep_trying(scope.backend)

    def withdraw(self, scope: Scope, turn: unfinished.Unfinished, began: float) -> None:
        """Take back what a turn's model was shown, from the spool and from the store."""
        spool_of(scope.backend).saves.remove(_name(scope.owner, began, turn))
        unfinished.drop(scope, turn)

    def withdraw_soon(self, scope: Scope, turn: unfinished.Unfinished, began: float) -> None:
        """`withdraw`, for a caller that must not block. `flush` waits for it."""
        self._withdrawals.append(partial(self.withdraw, scope, turn, began))
        self._keep_trying(scope.backend)
        in_thread(self.flush)

    def flush(self) -> None:
        """Write it all, oldest first. Raises while the store is down."""
        with self._writing:
            while self._withdrawals:
                self._withdrawals[0]()
                self._withdrawals.popleft()
            for backend in self._backends():
                spool_of(backend).locate(backend)
                self._drain(spool_of(backend).entries, "made", partial(_record, backend))
                self._drain(spool_of(backend).saves, "began", partial(self._save, backend))

    def _drain(self, files: Files, time_field: str, write: Callable[[dict[str, Any]], None]) -> None:
        times = {name: (files.get(name) or {}).get(time_field, 0) for name in files.names()}
        for name in sorted(times, key=times.__getitem__):
            if self._closed.is_set():
                return
            value = files.get(name)
            try:
                if value:
                    write(value)
            except erasure.ErasedError:
                pass
            except UnavailableError:
                raise
            except Exception:
                logger.exception("A save that was waiting for the store cannot be made.")
            # A turn that has ended meanwhile has put its whole save in the same place.
            if files.get(name) == value:
                files.remove(name)

    def close(self) -> None:
        if self._count():
            with suppress(RunError):
                self._components.deadlines.call("closing", self.flush, self._queue.close_seconds, who=STORE)
        self._closed.set()
        if lost := sum(spool_of(backend).saves.unwritten for backend in self._backends()):
            logger.error("Saves that never reached the store, left to their threads' next turns: %d.", lost)

    def _backends(self) -> list[Backend]:
        with self._lock:
            stores = list(self._stores)
        return [Backend(store, self._components.listener) for store in stores]

    def _count(self) -> int:
        spools = [spool_of(backend) for backend in self._backends()]
        held = sum(len(spool.entries.names()) + len(spool.saves.names()) for spool in spools)
        return held + len(self._withdrawals) + sum(not spool.is_located for spool in spools)

    def _keep_trying(self, backend: Backend | None = None) -> None:
        with self._lock:
            if backend:
                self._stores.add(backend.store)
            if not self._is_retrying:
                self._is_retrying = True
                # A new context, so that the work is not traced or streamed as part of this turn.
                threading.Thread(target=Context().run, args=(self._retry,), name="langmem-held", daemon=True).start()

    def _retry(self) -> None:
        seconds = self._queue.retry_seconds
        while not self._closed.wait(seconds):
            with suppress(RunError):
                self.flush()
            if not self._count():
                with self._lock:
                    self._is_retrying = False
                if self._count():  # It came just now, and found this thread still running.
                    self._keep_trying()
                return
            seconds = max(min(2 * seconds, _LONGEST_WAIT), seconds)

    def _save(self, backend: Backend, value: dict[str, Any]) -> None:
        owner, turn, components = Owner(**value["owner"]), unfinished.Unfinished.from_json(value), self._components
        ask = partial(components.deadlines.call, "queueing", who=DATABASE, setting="saving.store_seconds")
        seconds = components.settings.saving.store_seconds
        epoch = ask(partial(erasure.epoch_at, backend, owner, value["began"]), seconds)
        scope = Scope(components, backend, owner, epoch)
        if not value["ended"]:
            ask(partial(unfinished.keep, scope, turn), seconds)
            return
        try:
            run(components.deadlines.in_time(unfinished.save(scope, turn), seconds))
        except erasure.ErasedError:
            raise
        except RunError:
            # The queue needs neither the embedder nor the index.
            ask(partial(unfinished.enqueue, scope, turn), seconds)
            components.workers.wake(scope.backend)


def _record(backend: Backend, value: dict[str, Any]) -> None:
    entry = thread_records.load_entry(value)
    spool_of(backend).note_thread(entry.thread_id, thread_records.record(backend, entry))


def _entry_name(entry: thread_records.Entry) -> str:
    key = f"{message_log.thread_key(entry.thread_id)}-{digest(entry.made, *entry.arrivals)}"
    return Files.name(entry.owner or erasure.NOBODY, key)


def _name(owner: Owner, began: float, turn: unfinished.Unfinished) -> str:
    return Files.name(owner, digest(turn.thread_id, began))
