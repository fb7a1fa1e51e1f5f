"""Calls that are given up on after a time. Python cannot stop a thread, so a late call is left to end by itself."""

import asyncio
import contextvars
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from langmem_nodes._core.forks import reset_after_fork
from langmem_nodes._core.steps import Call, Steps, advance
from langmem_nodes.errors import RunError, UnavailableError

T = TypeVar("T")
_K = TypeVar("_K")

DATABASE = "The memory database"
STORE = "The store (its database, Qdrant or the embedder)"

_WAITED_FOR = {"embedder": "The embedder", "working": "Working memory"}
_IDLE_SECONDS = 300
"""glibc gives a new thread another arena. The caches move there, and the old one keeps the room that they took."""
_MOST_OVERDUE = 16
_PROBE_SECONDS = 5


class LateError(UnavailableError):
    """A call missed its deadline. It runs on, and may yet take effect."""


class _ThreadPool:
    """Daemon threads, as many as there are calls: one that never returns holds up neither others nor the exit."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self, _ThreadPool.reset)

    def reset(self) -> None:
        self._idle: list[SimpleQueue[Any]] = []
        self._lock = threading.Lock()

    def start(self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = SimpleQueue()
            try:
                threading.Thread(target=self._serve, args=(inbox,), name="langmem-wait", daemon=True).start()
            except RuntimeError:  # No thread can be started once Python is exiting, when an app may call `close`.
                self._run(None, contextvars.copy_context(), call, future)
                return future
        inbox.put((contextvars.copy_context(), call, future))
        return future

    def _serve(self, inbox: SimpleQueue[Any]) -> None:
        while True:
            # A method of its own, so that an idle thread keeps no result, and no `Memory`, alive.
            with suppress(Empty):
                self._run(inbox, *inbox.get(timeout=_IDLE_SECONDS))
                continue
            with self._lock:
                if inbox in self._idle:
                    self._idle.remove(inbox)
                    return

    def _run(
        self, inbox: SimpleQueue[Any] | None, context: contextvars.Context, call: Callable[[], T], future: Future[T]
    ) -> None:
        result, failure = None, None
        try:
            result = context.run(call)
        except StopIteration:  # From a fake model with no replies left. No future or generator can carry it.
            failure = RuntimeError("StopIteration")
        except BaseException as error:
            failure = error  # type: ignore[assignment]
        if inbox:
            with self._lock:
                self._idle.append(inbox)  # First, so that the caller's next call finds this thread.
        if failure:
            future.set_exception(failure)
        else:
            future.set_result(result)  # type: ignore[arg-type]


in_thread = _ThreadPool().start
"""Start a call in the caller's context, and give its future."""


def in_threads(call: Callable[[_K], T], keys: Iterable[_K], threads: int) -> dict[_K, T]:
    """The result for each key, from this thread and up to `threads - 1` others. For work that lets go of the GIL."""
    waiting, results = deque(keys), {}

    def work() -> None:
        try:
            while True:
                try:
                    key = waiting.popleft()
                except IndexError:
                    return
                results[key] = call(key)
        finally:
            waiting.clear()  # After a failure, the others stop too.

    others = [in_thread(work) for _ in range(threads - 1)]
    work()
    for other in others:
        other.result()
    return results


class Deadlines:
    """Runs named calls under a deadline. Once many of one name are overdue, only an occasional probe is made."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._overdue: dict[str, list[Future[Any]]] = {}
        self._last_started: dict[str, float] = {}

    def run_with_deadline(
        self,
        calls: Mapping[str, Callable[[], T]],
        seconds: float,
        *,
        who: str = STORE,
        setting: str = "recall.deadline_seconds",
    ) -> tuple[dict[str, T], dict[str, RunError]]:
        """Run the calls side by side. Gives their results and their `RunError`s, by name; other errors are raised.

        A `LateError` says `who` was waited for, and which `setting` holds the time.
        """
        end = time.monotonic() + seconds
        futures = {name: in_thread(call) for name, call in calls.items() if self._may_start(name)}
        results: dict[str, T] = {}
        failures: dict[str, RunError] = {}
        for name in calls:
            subject = _WAITED_FOR.get(name, who)
            if name not in futures:
                failures[name] = LateError(f"{subject} has not answered earlier calls yet.")
            elif not self._ends_by(name, futures[name], end):
                failures[name] = _late(subject, seconds, setting)
            elif isinstance(error := futures[name].exception(), RunError):
                failures[name] = error
            else:
                results[name] = futures[name].result()
        return results, failures

    def call(
        self, name: str, call: Callable[[], T], seconds: float, *, who: str, setting: str = "recall.deadline_seconds"
    ) -> T:
        """`run_with_deadline` for one call, whose failure is raised."""
        results, failures = self.run_with_deadline({name: call}, seconds, who=who, setting=setting)
        if failures:
            raise failures[name]
        return results[name]

    def in_time(self, steps: Steps[T], seconds: float) -> Steps[T]:
        """The same steps, but storage work that takes too long is left to finish alone, and raises `LateError`."""
        reply, error = None, None
        while True:
            work = partial(advance, steps, reply, error)
            step = self.call("saving", work, seconds, who=STORE, setting="saving.store_seconds")
            if not isinstance(step, Call):
                return step.result
            try:
                reply, error = (yield step), None
            except Exception as failure:
                reply, error = None, failure

    def has_overdue(self, name: str) -> bool:
        return bool(self._overdue.get(name))

    def give_up(self, name: str, future: Future[Any], seconds: float) -> LateError:
        """Count a call of recall as overdue, when it was not started here."""
        with self._lock:
            self._overdue.setdefault(name, []).append(future)
            self._last_started[name] = time.monotonic()
        return _late(_WAITED_FOR.get(name, STORE), seconds, "recall.deadline_seconds")

    def _may_start(self, name: str) -> bool:
        with self._lock:
            self._overdue[name] = overdue = [future for future in self._overdue.get(name, ()) if not future.done()]
            if len(overdue) >= _MOST_OVERDUE and time.monotonic() < self._last_started[name] + _PROBE_SECONDS:
                return False
            self._last_started[name] = time.monotonic()
            return True

    def _ends_by(self, name: str, future: Future[Any], end: float) -> bool:
        has_ended = _ends_within(future, max(0.0, end - time.monotonic()))
        with self._lock:
            if not has_ended:
                self._overdue[name].append(future)
            elif len(self._overdue[name]) >= _MOST_OVERDUE:
                self._overdue[name] = []  # The service is back, though the calls that it dropped may never end.
        return has_ended


def _late(subject: str, seconds: float, setting: str) -> LateError:
    return LateError(f"{subject} gave no answer in {seconds:.3g} s (see {setting}).")


def _ends_within(future: Future[Any], seconds: float) -> bool:
    try:
        future.exception(seconds)
    except TimeoutError:
        return False
    return True


class TooSlowError(TimeoutError):
    """A model or an app's extractor used up its time."""


def timed_call(blocking: Callable[[], T], awaited: Callable[[], Awaitable[T]] | None, seconds: float) -> Call[T]:
    """A step that raises `TooSlowError` after `seconds`. In an async run, `awaited` holds no thread."""
    late = f"no answer in {seconds:.3g} s"

    def call() -> T:
        future = in_thread(blocking)
        if not _ends_within(future, seconds):
            raise TooSlowError(late)
        return future.result()

    async def acall() -> T:
        try:
            async with asyncio.timeout(seconds) as limit:
                return await (awaited() if awaited else asyncio.wrap_future(in_thread(blocking)))
        except TimeoutError:
            if limit.expired():
                raise TooSlowError(late) from None
            raise

    return Call(call, acall)


def pause(seconds: float) -> Call[None]:
    return Call(lambda: time.sleep(seconds), lambda: asyncio.sleep(seconds))
