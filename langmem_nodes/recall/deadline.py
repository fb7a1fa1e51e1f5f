"""Waiting for stores, but not for ever."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, cast

from langgraph.store.base import BaseStore

from langmem_nodes.errors import RunError, UnavailableError
from langmem_nodes.recall.threads import Job, Threads
from langmem_nodes.tiers.view import Services, View

T = TypeVar("T")
Outcome: TypeAlias = tuple[dict[str, T], dict[str, str]]
"""By name, the results of some calls and what went wrong with the rest."""
Stages: TypeAlias = Generator[tuple[Mapping[str, Callable[[], Any]], float], Any, T]
"""Work that waits several times, each with `yield from stage(...)`. It holds no lock then: see `in_stages`."""

logger = logging.getLogger(__name__)

DATABASE = "The memory database"
STORE = "The store (its database, Qdrant or the embedder)"

_WAITED_FOR = {"embedder": "The embedder", "working": "Working memory"}
_MOST_OVERDUE = 16
_PROBE_SECONDS = 5


class LateError(UnavailableError):
    """A call missed its deadline. It runs on, and may yet take effect."""


class _Waiting:
    """By name, the calls that were given up on. With too many, only one in a while is made, to see if it is back."""

    def __init__(self, _services: Services) -> None:
        self.loading: weakref.WeakKeyDictionary[BaseStore, Job[None]] = weakref.WeakKeyDictionary()
        self.lock, self.threads = threading.Lock(), Threads()
        self._overdue: dict[str, list[threading.Event]] = {}
        self._tried: dict[str, float] = {}

    def start(self, name: str, call: Callable[[], T]) -> Job[T] | None:
        return (job := self.admit(name, call)) and self.threads.start(job)

    def admit(self, name: str, call: Callable[[], T]) -> Job[T] | None:
        with self.lock:
            self._overdue[name] = overdue = [done for done in self._overdue.get(name, ()) if not done.is_set()]
            if len(overdue) >= _MOST_OVERDUE and time.monotonic() < self._tried[name] + _PROBE_SECONDS:
                return None
            self._tried[name] = time.monotonic()
        return Job(call)

    def close(self) -> None:
        self.threads.close()

    def result(self, name: str, job: Job[T] | None, seconds: float, who: str, setting: str) -> T:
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


def within(view: View, calls: Mapping[str, Callable[[], T]], seconds: float | None = None) -> Outcome[T]:
    """Run the calls side by side. A wrong set-up is always raised; with `strict`, so is a failure or a late answer."""
    waiting = view.services.part(_Waiting)
    jobs = {name: waiting.start(name, call) for name, call in calls.items()}
    return _outcome(view, waiting, jobs, view.settings.recall.deadline_seconds if seconds is None else seconds)


def stage(calls: Mapping[str, Callable[[], T]], seconds: float) -> Stages[Outcome[T]]:
    """Like `within`. `seconds` is at least a tenth of the recall's deadline: that is how often `in_stages` looks."""
    outcome: Outcome[T] = yield calls, seconds
    return outcome


def in_stages(view: View, stages: Stages[T]) -> T:
    """Run the work on one thread, and when a call holds that up, go on with it on another.

    That saves a change of thread for every stage, which is a twentieth of a recall's time.
    """
    relay, outcome = _Relay(view, stages), None
    try:
        while True:
            baton: list[_Stage] = []
            runner = relay.waiting.threads.start(Job(partial(relay.run, outcome, baton)))
            if (late := relay.watch(runner, baton)) is None:
                if runner.error:
                    raise runner.error
                return cast(T, runner.result)
            outcome = _outcome(view, relay.waiting, late.jobs, late.seconds)
    finally:
        relay.wanted = False  # After Ctrl-C, nothing may be counted as used.


class _Stage(NamedTuple):
    jobs: dict[str, Job[Any] | None]
    seconds: float
    own: Job[Any]
    """The one that the runner makes itself."""


class _Relay(Generic[T]):
    """A stage lies in the runner's baton during its call. If the watcher takes it out first, the runner stops."""

    def __init__(self, view: View, stages: Stages[T]) -> None:
        self._view, self._stages = view, stages
        self.waiting = view.services.part(_Waiting)
        self.wanted = True

    def run(self, outcome: Outcome[Any] | None, baton: list[_Stage]) -> T | None:
        waiting = self.waiting
        while self.wanted:
            try:
                calls, seconds = self._stages.send(outcome)
            except StopIteration as stop:
                return cast(T, stop.value)
            last = next(reversed(list(calls)), "")
            jobs = {name: (waiting.admit if name == last else waiting.start)(name, c) for name, c in calls.items()}
            if own := jobs.get(last):
                baton.append(_Stage(jobs, seconds, own))
                own.run()
                own.done.set()
                if not _take(baton):
                    break
            outcome = _outcome(self._view, waiting, jobs, seconds)
        return None

    def watch(self, runner: Job[Any], baton: list[_Stage]) -> _Stage | None:
        """Wait for the runner to end, or else take from it the stage that is late."""
        while not runner.done.wait(self._view.settings.recall.deadline_seconds / 10):
            for held in baton[:]:
                if not held.own.wait(held.seconds) and (late := _take(baton)):
                    return late
        return None


def _take(baton: list[_Stage]) -> _Stage | None:
    with suppress(IndexError):
        return baton.pop()
    return None


def _outcome(view: View, waiting: _Waiting, jobs: Mapping[str, Job[T] | None], seconds: float) -> Outcome[T]:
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
            job = waiting.loading[view.backend.store] = waiting.threads.start(Job(extras.prepare))
    job.wait(view.settings.recall.load_seconds)


def failed(view: View, name: str, error: RunError) -> str:
    """What the report says of a failure, unless it has to be raised."""
    if view.settings.strict:
        raise error
    logger.warning("Recall goes on without an answer from %r: %s", name, error)
    return str(error)
