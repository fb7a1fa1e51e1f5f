"""Threads for calls that may never return."""

import contextvars
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 10


class Threads:
    """Daemon threads, as many as there are calls: one that never returns holds up neither others nor the exit."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Job[Any] | None]] = []
        self._lock = threading.Lock()
        self._closed = False

    def start(self, job: "Job[T]") -> "Job[T]":
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), name="langmem-wait", daemon=True).start()
        inbox.put(job)
        return job

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._closed = self._idle, [], True
        for inbox in idle:
            inbox.put(None)

    def _serve(self, inbox: "SimpleQueue[Job[Any] | None]") -> None:
        while job := self._next(inbox):
            job.run()
            with self._lock:
                if self._closed:
                    inbox.put(None)
                else:
                    self._idle.append(inbox)
            job.done.set()
            del job  # An idle thread must not keep a result, or a `Memory`, alive.

    def _next(self, inbox: "SimpleQueue[Job[Any] | None]") -> "Job[Any] | None":
        while True:
            with suppress(Empty):
                return inbox.get(timeout=_IDLE_SECONDS)
            with self._lock:
                if inbox in self._idle:
                    self._idle.remove(inbox)
                    return None


class Job(Generic[T]):
    """A call, to be made in its caller's context."""

    def __init__(self, call: Callable[[], T]) -> None:
        self.started = time.monotonic()
        self.done = threading.Event()
        self.error: BaseException | None = None
        self._pending = [(contextvars.copy_context(), call)]  # A job is kept for longer than these should be.

    def run(self) -> None:
        try:
            context, call = self._pending.pop()
            self.result = context.run(call)
        except BaseException as error:
            self.error = error

    def wait(self, seconds: float) -> bool:
        """Whether it ended within that time of its start."""
        return self.done.wait(max(0.0, self.started + seconds - time.monotonic()))
