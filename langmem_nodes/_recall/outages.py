"""Recall goes on without a tier that is down or slow, and says so."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from time import monotonic
from typing import TypeVar

from langmem_nodes._core.deadlines import in_thread
from langmem_nodes._core.relay import Step, Timed, relay
from langmem_nodes._repo.scope import Scope
from langmem_nodes.errors import RunError

logger = logging.getLogger(__name__)

T = TypeVar("T")


def call_tiers(
    scope: Scope, calls: Mapping[str, Callable[[], T]], seconds: float | None = None
) -> tuple[dict[str, T], dict[str, str]]:
    """Run the calls side by side. Gives their results, and for the report, what went wrong with the rest."""
    seconds = scope.settings.recall.deadline_seconds if seconds is None else seconds
    results, failures = scope.components.deadlines.run_with_deadline(calls, seconds)
    return results, {name: reported(scope, name, error) for name, error in failures.items()}


def ask_tiers(
    scope: Scope, calls: Mapping[str, Callable[[], T]], seconds: float
) -> Timed[tuple[dict[str, T], dict[str, str]]]:
    """`call_tiers` as one step of a generator for `run_steps`. A step has at least a tenth of the deadline."""
    results, failures = yield Step(calls, max(seconds, _shortest(scope)))
    return results, {name: reported(scope, name, error) for name, error in failures.items()}


def run_steps(scope: Scope, steps: Timed[T]) -> T:
    return relay(steps, scope.components.deadlines, _shortest(scope))


def _shortest(scope: Scope) -> float:
    return scope.settings.recall.deadline_seconds / 10


def reported(scope: Scope, name: str, error: RunError) -> str:
    """What the report says of a failure. With `strict`, it is raised."""
    if scope.settings.strict:
        raise error
    logger.warning("Recall goes on without an answer from %r: %s", name, error)
    return str(error)


def wait_for_loading(scope: Scope) -> None:
    """Wait for the store's one-time loading, which has a longer limit. The calls that follow report a failure."""
    loading, store = scope.components.loading, scope.backend.store
    if scope.backend.extras and store not in loading:
        loading[store] = (in_thread(scope.backend.load), monotonic() + scope.settings.recall.load_seconds)
    if store in loading and not loading[store][0].done():
        future, deadline = loading[store]
        wait([future], max(0.0, deadline - monotonic()))
