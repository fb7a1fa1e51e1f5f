"""A series of calls, each with its own deadline, on one thread.

Handing a call to another thread costs about as much as a small read from the store. So one thread makes all of the
calls, and the caller only watches the clock. When a call is late, a new thread goes on from the next one.
"""

import threading
import time
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from langmem_nodes._core.deadlines import Deadlines, in_thread
from langmem_nodes.errors import RunError

T = TypeVar("T")


class Step(NamedTuple):
    """The arguments of `Deadlines.run_with_deadline`. What that would return is sent back into the generator."""

    calls: Mapping[str, Callable[[], Any]]
    seconds: float


Outcome: TypeAlias = tuple[dict[str, Any], dict[str, RunError]]
Timed: TypeAlias = Generator[Step, Outcome, T]


class _Running(NamedTuple):
    name: str
    seconds: float
    end: float


def relay(steps: Timed[T], deadlines: Deadlines, shortest: float) -> T:
    """Run the generator to its end. None of its steps may have less than `shortest` seconds."""
    outcome: Outcome | None = None
    while True:
        leg = _Leg(steps, deadlines)
        future = in_thread(partial(leg.run, outcome))
        late = leg.watch(future, shortest)
        if late is None:
            return future.result()  # type: ignore[return-value]  # Only a leg that was given up gives `None`.
        outcome = ({}, {late.name: deadlines.give_up(late.name, future, late.seconds)})


class _Leg(Generic[T]):
    """One thread's part of the steps."""

    def __init__(self, steps: Timed[T], deadlines: Deadlines) -> None:
        self._steps, self._deadlines = steps, deadlines
        self._lock = threading.Lock()
        self._running: _Running | None = None
        self._is_given_up = False

    def run(self, outcome: Outcome | None) -> T | None:
        while not self._is_given_up:
            try:
                step = self._steps.send(outcome) if outcome else next(self._steps)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            if len(step.calls) == 1 and not self._deadlines.has_overdue(*step.calls):
                outcome = self._call_in_place(step)
            else:
                outcome = self._deadlines.run_with_deadline(*step)
        return None

    def watch(self, future: Future[Any], shortest: float) -> _Running | None:
        """Wait for the leg to end. If a call is late first, give the leg up and return that call."""
        pause = shortest
        while not wait([future], pause).done:
            with self._lock:
                # A call that starts during the pause has at least `shortest`, so it cannot be late before that ends.
                pause = min(shortest, self._running.end - time.monotonic()) if self._running else shortest
                if pause <= 0:
                    self._is_given_up = True
                    return self._running
        return None

    def _call_in_place(self, step: Step) -> Outcome:
        ((name, call),) = step.calls.items()
        self._running = _Running(name, step.seconds, time.monotonic() + step.seconds)
        try:
            return {name: call()}, {}
        except RunError as error:
            return {}, {name: error}
        finally:
            with self._lock:
                self._running = None
