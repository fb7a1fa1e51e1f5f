"""Extends the loop in which LangGraph runs a graph, to note the run's input and to pass it through the gate.

LangGraph has no public place for either. A node is given the state, in which a user's message and one that a program
wrote look alike, and by then the input is in the thread. A callback is not told the run's context.

Every graph of the process runs through here, so a fault in following one, as after a change in LangGraph, is never
raised here. It is left on the run, where a memory node raises it, and a graph with no memory does not notice.
"""

import asyncio
import logging
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import START
from langgraph.errors import EmptyChannelError, GraphInterrupt
from langgraph.pregel import Pregel

from langmem_nodes._turn import gate, wiring
from langmem_nodes._turn.run import RUNNING, RunInput, Running, fields_of

if TYPE_CHECKING:
    from langgraph.pregel._loop import AsyncPregelLoop, PregelLoop, SyncPregelLoop
else:
    AsyncPregelLoop = PregelLoop = SyncPregelLoop = object  # `install` adds the real bases.

logger = logging.getLogger(__name__)

_Work = Callable[[], None]


class _Watch:
    """Follows one loop. It is an object of its own, so that none of its names can clash with LangGraph's."""

    def __init__(self) -> None:
        self._run: RunInput | None = None
        """`None` in a subgraph of a run that began before this module was imported."""
        self._uses: tuple[wiring.Use, ...] = ()
        """What the gate is asked about: the uses of memory in an outermost graph that has a thread."""
        self._last_step: list[str] = []

    def begin(self, loop: PregelLoop) -> _Work | None:
        """Make the run known to the nodes. Gives the work, if any, that must come before the thread is touched."""
        with self._noting_faults():
            configurable = loop.config["configurable"]
            parent = configurable.get(RUNNING)
            if not loop.is_nested:
                self._run = RunInput(loop.input, addressed=configurable.get("checkpoint_id"))
            elif isinstance(parent, Running):
                self._run = parent.input
            if self._run:
                running = Running(self._run, weakref.ref(loop))
                loop.config = {**loop.config, "configurable": {**configurable, RUNNING: running}}
            if loop.checkpointer and not loop.is_nested:
                self._uses = wiring.uses_in(loop.nodes.values())
        return partial(_as_node, loop, partial(gate.before, self._uses)) if self._uses else None

    def step(self, loop: PregelLoop) -> None:
        with self._noting_faults():
            if self._run and self._run.first_state is None and not loop.is_nested:
                _note_first_step(loop, self._run)
            if self._uses and loop.tasks:
                self._last_step = [task.name for task in loop.tasks.values()]

    def end(self, loop: PregelLoop, error: BaseException | None) -> _Work | None:
        """Note how the graph stopped. Gives the work, if any, that the run leaves."""
        if run := self._run:
            with _logging_faults(is_wanted=bool(self._uses or run.admissions)):
                return self._end(loop, run, error)
        return None

    def _end(self, loop: PregelLoop, run: RunInput, error: BaseException | None) -> _Work | None:
        tasks = getattr(loop, "tasks", {})  # It has none if its first step failed.
        waiting = [loop.nodes[task.name] for task in tasks.values() if task.name in loop.nodes]
        if isinstance(error, GraphInterrupt):
            run.is_paused, error = True, None
            run.was_interrupted |= loop.is_nested or loop.status not in ("interrupt_before", "interrupt_after")
        elif error is not None and run.failure_id != id(error):  # A subgraph's error passes through its parents.
            run.failure_id, run.failed_nodes = id(error), waiting
        if loop.is_nested:
            return None
        if loop.status in ("out_of_steps", "draining"):  # LangGraph raises for these once the loop has been left.
            run.is_paused = run.was_interrupted = True
        run.is_paused &= bool(waiting)
        if self._uses or run.admissions:
            run.waits_at_saving = bool(waiting) and all(wiring.only_saves(node) for node in waiting)
        last = wiring.uses_in(loop.nodes[name] for name in self._last_step if name in loop.nodes)
        run.ended_by_saving = error is None and not waiting and any(use.saves for use in last)
        if self._uses and gate.has_work(run, error):
            return partial(_after, loop, partial(gate.after, self._uses, _state(loop), error))
        if error is None:
            run.finish()
        return None

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # The fault may have kept the run from being handed to its nodes.
            RunInput.fault_of_unknown = fault = f"{type(error).__name__}: {error}"
            if self._run:
                self._run.fault = fault


@contextmanager
def _logging_faults(*, is_wanted: bool = True) -> Iterator[None]:
    """The run is over, and its own result or error stands."""
    try:
        yield
    except Exception:
        if is_wanted:
            logger.exception("Memory could not note how a run ended.")


def _note_first_step(loop: PregelLoop, run: RunInput) -> None:
    tasks = list(loop.tasks.values())
    if not any(task.name == START for task in tasks):
        run.first_tasks = {f"{task.name}:{task.id}" for task in tasks}
        # Where there are no channels, as in the functional API, what the first task is given is the state.
        given = tasks[0].input if tasks else {}
        run.note_first_state(given if isinstance(given, list) else {**fields_of(given), **_state(loop)})


def _state(loop: PregelLoop) -> dict[str, Any]:
    state = {}
    for name in [loop.stream_keys] if isinstance(loop.stream_keys, str) else loop.stream_keys:
        with suppress(EmptyChannelError):
            state[name] = loop.channels[name].get()
    return state


def _as_node(loop: PregelLoop, work: _Work) -> None:
    """Do the work with the config that a node of this graph would have."""
    checkpoint = getattr(loop, "checkpoint", {}).get("id", "")
    own = {"__pregel_checkpointer": loop.checkpointer, "checkpoint_ns": "", "checkpoint_map": {"": checkpoint}}
    token = var_child_runnable_config.set({**loop.config, "configurable": loop.config["configurable"] | own})
    try:
        work()
    finally:
        var_child_runnable_config.reset(token)


def _after(loop: PregelLoop, work: _Work) -> None:
    with _logging_faults():
        _as_node(loop, work)


class _Watched(PregelLoop):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._langmem_watch = _Watch()

    def tick(self, *args: Any, **kwargs: Any) -> bool:
        try:
            return super().tick(*args, **kwargs)
        finally:
            self._langmem_watch.step(self)


class _SyncLoop(_Watched, SyncPregelLoop):
    def __enter__(self) -> Any:
        if work := self._langmem_watch.begin(self):
            work()
        return super().__enter__()

    def __exit__(self, *raised: Any) -> bool | None:
        try:
            return super().__exit__(*raised)
        finally:
            if work := self._langmem_watch.end(self, raised[1]):
                work()


class _AsyncLoop(_Watched, AsyncPregelLoop):
    async def __aenter__(self) -> Any:
        if work := self._langmem_watch.begin(self):
            await asyncio.to_thread(work)
        return await super().__aenter__()

    async def __aexit__(self, *raised: Any) -> bool | None:
        try:
            return await super().__aexit__(*raised)
        finally:
            if work := self._langmem_watch.end(self, raised[1]):
                await asyncio.to_thread(work)


def install() -> None:
    """Extend the loops that `Pregel` uses, which another library may have extended already."""
    names = vars(sys.modules[Pregel.__module__])
    for name, ours in (("SyncPregelLoop", _SyncLoop), ("AsyncPregelLoop", _AsyncLoop)):
        if isinstance(theirs := names.get(name), type) and hasattr(theirs, "tick"):
            names[name] = type(name, (ours, theirs), {})
        else:
            RunInput.fault_of_unknown = f"{Pregel.__module__} has no {name}.tick"
