"""Extends the loop in which LangGraph runs a graph, to note the run's input and to pass it through the gate.

LangGraph has no public place for either. A node is given the state, in which a user's message and one that a program
wrote look alike, and by then the input is in the thread. A callback is not told the run's context.

A graph that does not use memory only has a few references kept while it runs.
"""

import asyncio
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Any, Self

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import START
from langgraph.errors import EmptyChannelError, GraphInterrupt
from langgraph.pregel import main
from langgraph.pregel._loop import AsyncPregelLoop, PregelLoop, SyncPregelLoop

from langmem_nodes._turn import gate, wiring
from langmem_nodes._turn.run import RUNNING, RunInput, Running, fields_of


class _Watched(PregelLoop):
    _run: RunInput | None = None
    """`None` in a subgraph of a run that began before this module was imported."""
    _uses: tuple[wiring.Use, ...] = ()
    """What the gate is asked about: the uses of memory in an outermost graph that has a thread."""

    def tick(self) -> bool:
        try:
            return super().tick()
        finally:
            if self._run and self._run.first_state is None and not self.is_nested:
                self._note_first_step(self._run)

    def _begin(self) -> Callable[[], None] | None:
        """Make the run known to the nodes. Gives the work, if any, that must come before the thread is touched."""
        configurable = self.config["configurable"]
        if not self.is_nested:
            self._run = RunInput(self.input, addressed=configurable.get("checkpoint_id"))
            self._uses = wiring.uses_in(self.nodes.values()) if self.checkpointer else ()
        elif isinstance(parent := configurable.get(RUNNING), Running):
            self._run = parent.input
        if self._run:
            running = Running(self._run, weakref.ref(self))
            self.config = {**self.config, "configurable": {**configurable, RUNNING: running}}
        return partial(self._as_node, partial(gate.before, self._uses)) if self._uses else None

    def _end(self, error: BaseException | None) -> Callable[[], None] | None:
        """Note how the graph stopped. Gives the work, if any, that the run leaves."""
        if not (run := self._run):
            return None
        waiting = [self.nodes[task.name] for task in self._tasks if task.name in self.nodes]
        if isinstance(error, GraphInterrupt):
            run.is_paused, error = True, None
            run.was_interrupted |= self.is_nested or self.status not in ("interrupt_before", "interrupt_after")
        elif error and run.failure_id != id(error):  # A subgraph's error passes through its parents.
            run.failure_id, run.failed_nodes = id(error), waiting
        if self.is_nested:
            return None
        if self.status in ("out_of_steps", "draining"):  # LangGraph raises for these once the loop has been left.
            run.is_paused = run.was_interrupted = True
        run.is_paused &= bool(waiting)
        run.waits_at_saving = bool(waiting) and all(wiring.only_saves(node) for node in waiting)
        if self._uses and gate.has_work(run, error):
            return partial(self._as_node, partial(gate.after, self._uses, self._state(), error))
        if error is None:
            run.finish()
        return None

    @property
    def _tasks(self) -> list[Any]:
        return list(getattr(self, "tasks", {}).values())

    def _note_first_step(self, run: RunInput) -> None:
        tasks = self._tasks
        if not any(task.name == START for task in tasks):
            run.first_tasks = {f"{task.name}:{task.id}" for task in tasks}
            # Where there are no channels, as in the functional API, what the first task is given is the state.
            given = tasks[0].input if tasks else {}
            run.note_first_state(given if isinstance(given, list) else {**fields_of(given), **self._state()})

    def _state(self) -> dict[str, Any]:
        state = {}
        for name in [self.stream_keys] if isinstance(self.stream_keys, str) else self.stream_keys:
            with suppress(EmptyChannelError):
                state[name] = self.channels[name].get()
        return state

    def _as_node(self, work: Callable[[], None]) -> None:
        """Do the work with the config that a node of this graph would have."""
        checkpoint = getattr(self, "checkpoint", {}).get("id", "")
        own = {"__pregel_checkpointer": self.checkpointer, "checkpoint_ns": "", "checkpoint_map": {"": checkpoint}}
        token = var_child_runnable_config.set({**self.config, "configurable": self.config["configurable"] | own})
        try:
            work()
        finally:
            var_child_runnable_config.reset(token)


class _SyncLoop(_Watched, SyncPregelLoop):
    def __enter__(self) -> Self:
        if work := self._begin():
            work()
        return super().__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        try:
            return super().__exit__(kind, error, traceback)
        finally:
            if work := self._end(error):
                work()


class _AsyncLoop(_Watched, AsyncPregelLoop):
    async def __aenter__(self) -> Self:
        if work := self._begin():
            await asyncio.to_thread(work)
        return await super().__aenter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        try:
            return await super().__aexit__(kind, error, traceback)
        finally:
            if work := self._end(error):
                await asyncio.to_thread(work)


def install() -> None:
    vars(main).update(SyncPregelLoop=_SyncLoop, AsyncPregelLoop=_AsyncLoop)
