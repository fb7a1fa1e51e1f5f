"""Waiting for stores, but not for ever."""

import contextvars
import logging
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from langgraph.store.base import BaseStore

from langmem_nodes.errors import RunError, UnavailableError
from langmem_nodes.tiers.view import Services, View

T = TypeVar("T")

logger = logging.getLogger(__name__)

DATABASE = "The memory database"
STORE = "The store (its database, Qdrant or the embedder)"

_WAITED_FOR = {"embedder": "The embedder", "working": "Working memory"}
_MOST_OVERDUE = 16
_PROBE_SECONDS = 5
_IDLE_SECONDS = 10


class LateError(UnavailableError):
    """A call missed its deadline. It runs on, and may yet take effect."""


class _Threads:
    """Daemon threads, as many as there are calls: one that never returns holds up neither others nor the exit."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[_Job[Any] | None]] = []
        self._lock = threading.Lock()
        self._closed = False

    def start(self, call: Callable[[], T]) -> "_Job[T]":
        job = _Job(call)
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

    def _serve(self, inbox: "SimpleQueue[_Job[Any] | None]") -> None:
        while job := self._next(inbox):
            job.run()
            with self._lock:
                if self._closed:
                    inbox.put(None)
                else:
                    self._idle.append(inbox)
            job.done.set()
            del job  # An idle thread must not keep a result, or a `Memory`, alive.

    def _next(self, inbox: "SimpleQueue[_Job[Any] | None]") -> "_Job[Any] | None":
        while True:
            with suppress(Empty):
                return inbox.get(timeout=_IDLE_SECONDS)
            with self._lock:
                if inbox in self._idle:
                    self._idle.remove(inbox)
                    return None


class _Job(Generic[T]):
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


class _Waiting:
    """By name, the calls that were given up on. With too many, only one in a while is made, to see if it is back."""

    def __init__(self, _services: Services) -> None:
        self.loading: weakref.WeakKeyDictionary[BaseStore, _Job[None]] = weakref.WeakKeyDictionary()
        self.lock, self.threads = threading.Lock(), _Threads()
        self._overdue: dict[str, list[threading.Event]] = {}
        self._tried: dict[str, float] = {}

    def start(self, name: str, call: Callable[[], T]) -> _Job[T] | None:
        with self.lock:
            self._overdue[name] = overdue = [done for done in self._overdue.get(name, ()) if not done.is_set()]
            if len(overdue) >= _MOST_OVERDUE and time.monotonic() < self._tried[name] + _PROBE_SECONDS:
                return None
            self._tried[name] = time.monotonic()
        return self.threads.start(call)

    def close(self) -> None:
        self.threads.close()

    def result(self, name: str, job: _Job[T] | None, seconds: float, who: str, setting: str) -> T:
        if job is None:
            raise LateError(f"{who} has not answered earlier calls yet.")
        if not job.wait(seconds):
            with self.lock:
                self._overdue[name].append(job.done)
            raise LateError(f"{who} gave no answer in {seconds:.3g} s (see {setting}).")
        with self.lock:
            if len(self._overdue[name]) >= _MOST_OVERDUE:
                self._overdue[name] = []  # It is back, though the calls that it dropped may never end.
        if job.error:
            raise job.error
        return job.result


def limited(
    services: Services,
    name: str,
    call: Callable[[], T],
    seconds: float,
    *,
    who: str,
    setting: str = "recall.deadline_seconds",
) -> T:
    """The call's result, or a `LateError` that says `who` was waited for. Calls of one `name` hang together."""
    waiting = services.part(_Waiting)
    return waiting.result(name, waiting.start(name, call), seconds, who, setting)


def within(
    view: View, calls: Mapping[str, Callable[[], T]], seconds: float | None = None
) -> tuple[dict[str, T], dict[str, str]]:
    """Run the calls side by side. Gives, by name, the results and what went wrong with the rest.

    A wrong set-up is always raised; with `strict`, so is a failure or a missed deadline.
    """
    seconds = view.settings.recall.deadline_seconds if seconds is None else seconds
    waiting = view.services.part(_Waiting)
    jobs = {name: waiting.start(name, call) for name, call in calls.items()}
    results: dict[str, T] = {}
    down: dict[str, str] = {}
    for name, job in jobs.items():
        try:
            results[name] = waiting.result(name, job, seconds, _WAITED_FOR.get(name, STORE), "recall.deadline_seconds")
        except RunError as error:
            down[name] = failed(view, name, error)
    return results, down


def prepare(view: View) -> None:
    """Wait for the store's one-time loading, which has a longer limit. The calls that follow report a failure."""
    if not (extras := view.backend.extras):
        return
    waiting = view.services.part(_Waiting)
    with waiting.lock:
        job = waiting.loading.get(view.backend.store)
        if job is None:
            job = waiting.loading[view.backend.store] = waiting.threads.start(extras.prepare)
    job.wait(view.settings.recall.load_seconds)


def failed(view: View, name: str, error: RunError) -> str:
    """What the report says of a failure, unless it has to be raised."""
    if view.settings.strict:
        raise error
    logger.warning("Recall goes on without %s: %s", name, error)
    return str(error)
