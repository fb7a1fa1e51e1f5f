"""Waiting for stores, but not for ever."""

import contextvars
import logging
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from langgraph.store.base import BaseStore

from langmem_nodes.errors import RunError, UnavailableError
from langmem_nodes.tiers.view import Services, View

T = TypeVar("T")

logger = logging.getLogger(__name__)

_MOST_OVERDUE = 16


class _Job(Generic[T]):
    """A call on its own daemon thread: one that never returns holds up neither other calls nor the program's exit."""

    def __init__(self, call: Callable[[], T]) -> None:
        self.started = time.monotonic()
        self.done = threading.Event()
        self.error: BaseException | None = None
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(self._run, call), name="langmem-recall", daemon=True).start()

    def _run(self, call: Callable[[], T]) -> None:
        try:
            self.result = call()
        except BaseException as error:
            self.error = error
        finally:
            self.done.set()

    def wait(self, seconds: float) -> bool:
        """Whether it ended within that time of its start."""
        return self.done.wait(max(0.0, self.started + seconds - time.monotonic()))


class _Waiting:
    def __init__(self, _services: Services) -> None:
        self.overdue: dict[str, list[threading.Event]] = {}
        self.loading: weakref.WeakKeyDictionary[BaseStore, _Job[None]] = weakref.WeakKeyDictionary()
        self.lock = threading.Lock()

    def stuck(self, name: str) -> bool:
        with self.lock:
            self.overdue[name] = [done for done in self.overdue.get(name, ()) if not done.is_set()]
            return len(self.overdue[name]) >= _MOST_OVERDUE


def within(
    view: View, calls: Mapping[str, Callable[[], T]], seconds: float | None = None
) -> tuple[dict[str, T], dict[str, str]]:
    """Run the calls side by side. Gives, by name, the results and what went wrong with the rest.

    A wrong set-up is always raised; with `strict`, so is a failure or a missed deadline.
    """
    seconds = view.settings.recall.deadline_seconds if seconds is None else seconds
    waiting = view.services.part(_Waiting)
    jobs = {name: None if waiting.stuck(name) else _Job(call) for name, call in calls.items()}
    results: dict[str, T] = {}
    down: dict[str, str] = {}
    for name, job in jobs.items():
        if job is None:
            down[name] = failed(view, name, UnavailableError(f"{name} has not answered earlier calls yet."))
        elif not job.wait(seconds):
            with waiting.lock:
                waiting.overdue[name].append(job.done)
            late = UnavailableError(f"{name} gave no answer in {seconds:.2g} s (recall.deadline_seconds).")
            down[name] = failed(view, name, late)
        elif job.error:
            down[name] = failed(view, name, job.error)
        else:
            results[name] = job.result
    return results, down


def prepare(view: View) -> None:
    """Wait for the store's one-time loading, which has a longer limit. The calls that follow report a failure."""
    if not (extras := view.backend.extras):
        return
    waiting = view.services.part(_Waiting)
    with waiting.lock:
        job = waiting.loading.get(view.backend.store)
        if job is None:
            job = waiting.loading[view.backend.store] = _Job(extras.prepare)
    job.wait(view.settings.recall.load_seconds)


def failed(view: View, name: str, error: BaseException) -> str:
    """What the report says of a failure, unless it has to be raised."""
    if view.settings.strict or not isinstance(error, RunError):
        raise error
    logger.warning("Recall goes on without %s: %s", name, error)
    return str(error)
