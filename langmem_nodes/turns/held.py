"""Turns that could be neither saved nor queued, held in the process until the store is back.

The thread's next turn would catch up too, but there may never be one, and it would not know when they were said.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, replace
from datetime import datetime

from langmem_nodes.errors import RunError, UnavailableError
from langmem_nodes.recall.deadline import DATABASE, STORE, limited
from langmem_nodes.saving import pipeline, routing
from langmem_nodes.saving.conversation import Batch, unsaved
from langmem_nodes.saving.worker import Workers
from langmem_nodes.steps import Steps, run
from langmem_nodes.tiers import erasure
from langmem_nodes.tiers.owner import Owner
from langmem_nodes.tiers.view import Services, View
from langmem_nodes.turns.turn import Turn
from langmem_nodes.turns.waiting import in_time

logger = logging.getLogger(__name__)

_LONGEST_WAIT = 15


def to_save(turn: Turn) -> list[Batch]:
    """The messages of the turn's thread that are not saved yet."""
    stateless = not (turn.run and turn.run.resumable)
    return unsaved(turn.view, turn.own_messages, turn.thread_id, whole_thread=True, stateless=stateless)


@dataclass(frozen=True, slots=True, eq=False)
class _Save:
    turn: Turn
    said_at: datetime
    held_at: float


class Held:
    """Use through `services.part`."""

    def __init__(self, services: Services) -> None:
        self._services, self._queue = services, services.settings.saving.queue
        self._saves: deque[_Save] = deque()
        self._lock, self._saving, self._closed = threading.Lock(), threading.Lock(), threading.Event()
        self._retrying = False

    def add(self, turn: Turn) -> None:
        """Save the turn's messages once the store answers again."""
        turn.line_up()
        with self._lock:
            if len(self._saves) >= self._services.settings.limits.held_turns:
                logger.error("A save is left to its thread's next turn: limits.held_turns are waiting already.")
                return
            self._saves.append(_Save(turn, self._services.now(), time.time()))
            if not self._retrying:
                self._retrying = True
                # A new context, so that the work is not traced or streamed as part of this turn.
                threading.Thread(target=Context().run, args=(self._retry,), name="langmem-held", daemon=True).start()

    def flush(self) -> None:
        """Save them, oldest first. Raises while the store is down."""
        with self._saving:
            while save := self._oldest():
                try:
                    self._save(save)
                except erasure.ErasedError:
                    pass
                except UnavailableError:
                    raise
                except Exception:
                    logger.exception("A save that was waiting for the store cannot be made.")
                with self._lock, suppress(ValueError):
                    self._saves.remove(save)

    def close(self) -> None:
        if self._saves:
            with suppress(RunError):
                limited(self._services, "closing", self.flush, self._queue.close_seconds, who=STORE)
        self._closed.set()
        if self._saves:
            logger.error("Saves that never reached the store, left to their threads' next turns: %d.", len(self._saves))

    def erase(self, covers: Callable[[Owner], bool]) -> None:
        def erased(turn: Turn) -> bool:
            return isinstance(turn.asked_for, Owner) and covers(replace(turn.asked_for, agent=turn.agent))

        with self._lock:
            self._saves = deque(save for save in self._saves if not erased(save.turn))

    def _oldest(self) -> _Save | None:
        with self._lock:
            return self._saves[0] if self._saves and not self._closed.is_set() else None

    def _retry(self) -> None:
        seconds = self._queue.retry_seconds
        while not self._closed.wait(seconds):
            with suppress(RunError):
                self.flush()
            with self._lock:
                if not self._saves:
                    self._retrying = False
                    return
            seconds = max(min(2 * seconds, _LONGEST_WAIT), seconds)

    def _save(self, save: _Save) -> None:
        view = save.turn.view
        try:
            run(in_time(self._services, _now(view, save)))
        except RunError:
            # The queue needs only the database, and outlives the process.
            seconds, setting = view.settings.saving.store_seconds, "saving.store_seconds"
            limited(self._services, "queueing", lambda: _later(view, save), seconds, who=DATABASE, setting=setting)


def _now(view: View, save: _Save) -> Steps[object]:
    return (yield from routing.save_all(view, _batches(view, save)))


def _later(view: View, save: _Save) -> None:
    for batch in _batches(view, save):
        pipeline.enqueue(view, batch)
    view.services.part(Workers).wake(view)


def _batches(view: View, save: _Save) -> list[Batch]:
    if erasure.erased_since(view.backend, view.owner, save.held_at):
        return []
    batches = to_save(save.turn)
    return [replace(batch, said=[replace(said, at=save.said_at) for said in batch.said]) for batch in batches]
