"""Not asking again and again of a model or a store that is down."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from langmem_nodes.errors import ModelError, UnavailableError
from langmem_nodes.llm import BadAnswerError
from langmem_nodes.llm.calling import TooSlowError, limited
from langmem_nodes.steps import Call, Steps
from langmem_nodes.tiers.view import Services

T = TypeVar("T")

_FAILURES = 3
_HANGS = 2
_LONGEST_REST = 60
_MOST_STUCK = 8


class ModelHealth:
    """Use through `services.part`. Threads may race on the counts, at the cost of a call or two."""

    def __init__(self, services: Services) -> None:
        self._settings = services.settings.saving
        self.reset()

    def reset(self) -> None:
        self._failures = self._hangs = 0
        self._until = 0.0

    @property
    def hanging(self) -> bool:
        """A turn does without the model for now. A quick failure costs it nothing, so only hangs count."""
        return self._hangs >= _HANGS and time.monotonic() < self._until

    @property
    def resting(self) -> bool:
        """The queue does without the model for now."""
        return self.hanging or (self._failures >= _FAILURES and time.monotonic() < self._until)

    @contextmanager
    def watching(self) -> Iterator[None]:
        start, limit = time.monotonic(), self._settings.model.timeout_seconds
        try:
            yield
        except BadAnswerError:
            self.reset()
            raise
        except ModelError:
            now = time.monotonic()
            self._failures += 1
            self._hangs = self._hangs + 1 if now - start >= 0.9 * limit else 0
            rest = min(self._settings.queue.retry_seconds * 2 ** min(self._failures - _FAILURES, 16), _LONGEST_REST)
            self._until = now + (max(limit, rest) if self._hangs else rest)
            raise
        self.reset()


class StoreHangsError(UnavailableError):
    """The store did not answer a node in time."""


class _Stuck:
    def __init__(self, _services: Services) -> None:
        self.steps: set[object] = set()


def in_time(services: Services, steps: Steps[T]) -> Steps[T]:
    """The same steps, but storage work that takes too long is left to finish alone, and raises `StoreHangsError`."""
    seconds, stuck = services.settings.saving.store_seconds, services.part(_Stuck).steps
    finished: list[T] = []
    working = [False]

    def advance(reply: object, error: Exception | None) -> Call[Any] | None:
        try:
            return steps.throw(error) if error else steps.send(reply)
        except StopIteration as stop:
            finished.append(stop.value)
            return None
        finally:
            working[0] = False
            stuck.discard(steps)

    reply, error = None, None
    while True:
        if len(stuck) >= _MOST_STUCK:
            raise StoreHangsError("The store has not answered earlier saves yet.")
        try:
            working[0] = True
            call = limited(partial(advance, reply, error), None, seconds).blocking()
        except TooSlowError:
            stuck.add(steps)
            if not working[0]:
                stuck.discard(steps)
            raise StoreHangsError(f"The store gave no answer in {seconds:g} s (saving.store_seconds).") from None
        if call is None:
            return finished[0]
        try:
            reply, error = (yield call), None
        except Exception as failure:
            reply, error = None, failure
