"""What all the nodes share: their state keys and context, and a base that is sync and async and outlasts a failure."""

import logging
import weakref
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, NotRequired, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langgraph.channels import UntrackedValue
from langgraph.graph import MessagesState
from langgraph.types import interrupt
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from langmem_nodes._analysis.redaction import clean_error
from langmem_nodes._api.memory import Memory
from langmem_nodes._core import arguments, deadlines
from langmem_nodes._core.steps import Steps, arun, run
from langmem_nodes._turn import branch, log_notes
from langmem_nodes._turn.turn import Turn
from langmem_nodes._turn.wiring import GraphNode, Use
from langmem_nodes.errors import RunError, SetupError, TooLargeError

logger = logging.getLogger(__name__)
T = TypeVar("T")

Reports = dict[str, Any]
"""Plain JSON by agent; the key is "default" without `agent=`."""


def merge_reports(old: Reports | None, new: Reports | None) -> Reports:
    return {**(old or {}), **(new or {})}


class _UntrackedReports(UntrackedValue[Reports]):
    """Merged by agent like the others, but never checkpointed."""

    def update(self, values: Sequence[Reports]) -> bool:
        for value in values:
            self.value = merge_reports(self.value if self.is_available() else None, value)
        return bool(values)


# Left out of the JSON schemas, or Studio's input form would ask a person to fill in each report.
_Merged = Annotated[Reports, SkipJsonSchema(), merge_reports]
_Untracked = Annotated[Reports, SkipJsonSchema(), _UntrackedReports]


class MemoryReports(TypedDict):
    """A report from each node. They are for people to read: the nodes work without them."""

    memory_lessons: NotRequired[_Merged]
    """From `advisory_inject`: the lessons chosen."""
    memory_context: NotRequired[_Merged]
    """From `context_assemble`: tokens by section, what was left out, which tiers answered."""
    memory_recalled: NotRequired[_Untracked]
    """From `context_assemble`: each item's text and why it was chosen. Not checkpointed."""
    memory_candidates: NotRequired[_Merged]
    """From `extract_candidates`: what may be worth saving."""
    memory_saved: NotRequired[_Merged]
    """From `auto_save`: the receipts."""
    memory_learned: NotRequired[_Merged]
    """From `learn_lesson`: the receipts."""
    memory_confirmed: NotRequired[_Merged]
    """From `confirm_memories`: what the person decided."""
    memory_managed: NotRequired[_Merged]
    """From `manage_memory`: what was asked for and done."""


class MemoryState(MessagesState, MemoryReports):
    """`messages`, and a report from each node."""


class MemoryContext(TypedDict, total=False):
    """Whose memory a run uses, and how."""

    user_id: Annotated[str, Field(description="Whose memory to use. An authenticated user's own id always wins.")]
    tenant_id: Annotated[str, Field(description="The user's organisation, if there are several. Nothing crosses them.")]
    project_id: Annotated[str, Field(description="A repository, case or trip, whose memory is kept apart.")]
    memory_mode: Annotated[Literal["on", "read", "off"], Field(description='"read" saves nothing; "off" is incognito.')]
    timezone: Annotated[str, Field(description='The user\'s, such as "Europe/Lisbon", for "yesterday" and for dates.')]


Update = dict[str, Any]
"""A report for each state key."""
Body = Callable[[Turn], Update | Steps[Update]]


WAITING = "A tool call has no result yet."


def present(**entries: Any) -> dict[str, Any]:
    """Those of a report's entries that are not empty. Reports are checkpointed every turn."""
    return {name: value for name, value in entries.items() if value}


def ask(turn: Turn, question: dict[str, Any]) -> Any:
    """Pause for the person's answer. It is about memory, and so is not itself remembered."""
    answer = interrupt(question)
    if turn.run:
        turn.run.input.answers_memory = True
    return answer


def check_memory(memory: object, caller: str) -> None:
    if not isinstance(memory, Memory):
        raise SetupError(f"{caller} was given {arguments.show(memory)}. Call it with a Memory: {caller}(memory).")


def as_steps(body: Callable[[Turn], T | Steps[T]], turn: Turn) -> Steps[T]:
    """The work of a node or a tool, whether or not its body is a generator."""
    result = body(turn)
    return (yield from result) if isinstance(result, Generator) else result


def in_time(body: Callable[[Turn], T | Steps[T]], turn: Turn) -> Steps[T]:
    """The work of a node or a tool that may write, on the branch that the thread is now on."""

    def steps() -> Steps[T]:
        branch.follow(turn)
        return (yield from as_steps(body, turn))

    return turn.components.deadlines.in_time(steps(), turn.components.settings.saving.store_seconds)


class Node(GraphNode, Runnable[Any, dict[str, Any]]):
    """A graph node. It declares no state type, so it fits any graph's."""

    def __init__(
        self,
        memory: Memory,
        body: Body,
        *,
        name: str,
        key: str,
        agent: str | None,
        messages_key: str,
        recalls: bool = False,
        saves: bool = False,
        failed: Callable[[Turn, str], dict[str, Any]] | None = None,
    ) -> None:
        """`failed` is told why the body did not finish, and gives the rest of the report that says so."""
        check_memory(memory, name)
        self.name = self.__name__ = name
        self.agent = None if agent is None else arguments.identifier(agent, "agent")
        self._memory, self._body, self._key, self._failed = memory, body, key, failed
        self._messages_key, self._recalls = messages_key, recalls
        self.use = Use(weakref.ref(memory), self.agent, messages_key, recalls, saves)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> dict[str, Any]:
        token = var_child_runnable_config.set(ensure_config(config))
        try:
            return run(self.steps(input))
        finally:
            var_child_runnable_config.reset(token)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> dict[str, Any]:
        token = var_child_runnable_config.set(ensure_config(config))
        try:
            return await arun(self.steps(input))
        finally:
            var_child_runnable_config.reset(token)

    def steps(self, state: Any, *, is_saved: bool | None = None) -> Steps[dict[str, Any]]:
        """The node's work. The middleware, which is no node of its graph, says whether the turn `is_saved`."""
        turn = self._memory._turn(state, agent=self.agent, messages_key=self._messages_key, recalls=self._recalls)
        turn = replace(turn, begins_turn=self._recalls and is_saved is None, is_saved=is_saved)
        if turn.begins_turn and self._recalls_next(turn):
            turn = replace(turn, recalls_next=True)
        turn.enter()
        began = log_notes.step_begins(turn, self._key)
        try:
            # Recall has deadlines of its own.
            update = yield from (as_steps(self._body, turn) if self._recalls else self._in_time(turn))
        except (RunError, TooLargeError) as error:
            if self._memory.settings.strict:
                raise
            why = clean_error(error, self._memory.settings)
            logger.warning("%s failed, and the turn goes on: %s", self.name, why)
            update = {self._key: (self._failed(turn, why) if self._failed else {}) | {"error": why}}
        log_notes.step_ended(turn, self._key, began, update)
        return {key: {self.agent or "default": report} for key, report in update.items()}

    def _recalls_next(self, turn: Turn) -> bool:
        """Whether this is `context_assemble`, or stands right before one, with none of the app's code between."""
        run = turn.run
        if not (run and turn.components in run.input.records):  # The gate also sees to a run that stops in between.
            return False
        nodes = run.nodes()
        for name, node in nodes.items() if nodes.get(run.node) is self else ():
            is_recall = isinstance(node, Node) and node._key == "memory_context" and node._memory is self._memory
            if is_recall and (node is self or run.node in run.leads_to(name)):
                return True
        return False

    def _in_time(self, turn: Turn) -> Steps[Update]:
        """A turn waits for a hanging store once, however many nodes it has."""
        if why := turn.kept(deadlines.LateError):
            raise deadlines.LateError(why)
        try:
            return (yield from in_time(self._body, turn))
        except deadlines.LateError as error:
            turn.keep(deadlines.LateError, str(error))
            raise
