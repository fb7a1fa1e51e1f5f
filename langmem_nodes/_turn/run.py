"""The graph run that the caller is inside, and its input. Only this and `loops` use LangGraph's private names."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, ClassVar, NamedTuple

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_config
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command, Overwrite
from pydantic import BaseModel

from langmem_nodes._core import arguments
from langmem_nodes._text.content import plain_text
from langmem_nodes._text.messages import as_messages, role_of
from langmem_nodes._turn import wiring
from langmem_nodes.errors import InputError, SetupError

RUNNING = "__pregel_langmem_nodes"
"""The key of `Running` in a node's config. LangGraph keeps such keys out of checkpoints and streams."""

_DEEPEST = 8


class Words(NamedTuple):
    """Something in a run's input that a user may have said."""

    text: str
    message_id: str | None = None
    is_message: bool = False
    """It came under the messages key, so the graph put it in the state before any node ran."""
    is_history: bool = False
    """The input also has a reply to it."""


class RunInput:
    """One run of an outermost graph. Its subgraphs and tools share it, and it is freed when the run ends."""

    fault_of_unknown: ClassVar[str] = ""
    """Why runs cannot be followed from their start, if LangGraph is not as `loops` expects."""

    def __init__(self, value: Any, addressed: str | None = None) -> None:
        self.value = value
        self.addressed = addressed
        """The checkpoint that the caller told the run to start from, if any."""
        self.started = time.time()
        self.is_followed = True
        """False if its start was missed, and so its input is not known."""
        self.fault = ""
        """What went wrong in following it."""
        self.first_state: Any = None
        """The state that the run's first node was given, before any node had added to it."""
        self.first_contents: dict[str, Any] = {}
        """By id, the content of that state's last messages, which a node may go on to change in place."""
        self.last_read: list[BaseMessage] = []
        """The thread, as a node last read it."""
        self.scratch: dict[Any, tuple[int, Any]] = {}
        self.embeddings: dict[str, object] = {}
        """By text, those that were begun before they are needed."""
        self.prompted_nodes: set[str] = set()
        """The nodes that have asked for a prompt."""
        self.is_paused = False
        self.was_interrupted = False
        """It is paused by `interrupt()`, or anywhere in a subgraph."""
        self.waits_at_saving = False
        """It is paused just before a saving node of the outermost graph."""
        self.ended_by_saving = False
        """Its last step had a saving node."""
        self.is_stopped = False
        """The app has ended the turn before any model was shown it, as a guardrail does."""
        self.failure_id = 0
        self.failed_nodes: list[Any] = []
        self.answers_memory = False
        """It resumes a question that a memory node or tool asked, so its words are no news of the user."""
        self.first_tasks: set[str] = set()
        self.at_end: dict[object, Callable[[], None]] = {}
        """Called when the run ends or pauses, unless that is by an error. They must not block."""
        self.admissions: dict[Any, Any] = {}
        """Each `Memory`'s `Admission` of this run."""
        self.records: dict[Any, Any] = {}
        """Each `Memory`'s `RunRecord`, as the gate has read it."""

    @classmethod
    def unknown(cls) -> "RunInput":
        """For a run whose start was missed, as when the package was first imported by one of its nodes."""
        run = cls({})
        run.is_followed, run.fault = False, cls.fault_of_unknown
        return run

    def check_followed(self) -> None:
        """Memory that cannot tell whose words a run brought would quietly save none."""
        if self.fault:
            raise SetupError(
                f"Memory cannot follow this run in langgraph {version('langgraph')} ({self.fault}). "
                "Install a version of langgraph that langmem-nodes requires: `pip check` names it."
            )

    def finish(self) -> None:
        while self.at_end:
            self.at_end.popitem()[1]()

    def is_resume(self, messages_key: str) -> bool:
        """Whether the run goes on with a turn that an earlier run began."""
        if isinstance(self.value, Command):
            return self.value.resume is not None or not self.words(messages_key)
        return self.value is None

    @property
    def resume(self) -> Any:
        return self.value.resume if isinstance(self.value, Command) else None

    def sets(self, key: str) -> bool:
        return key in fields_of(self.value.update if isinstance(self.value, Command) else self.value)

    def words(self, messages_key: str) -> list[Words]:
        if not isinstance(self.value, Command):
            return words_in(self.value, messages_key)
        update = fields_of(self.value.update).get(messages_key)
        return words_in({messages_key: update}, messages_key) + words_in(self.value.resume, messages_key)

    def messages(self, messages_key: str) -> list[BaseMessage]:
        given = fields_of(self.value.update if isinstance(self.value, Command) else self.value).get(messages_key)
        return _messages(given) or []

    def note_first_state(self, state: Any) -> None:
        self.first_state = state
        for value in fields_of(state).values():
            if isinstance(value, list) and value and isinstance(value[-1], BaseMessage) and value[-1].id:
                self.first_contents[value[-1].id] = value[-1].content


def words_in(value: Any, messages_key: str) -> list[Words]:
    """The user messages of an input. If none of them is new, a node may make one of any text in it."""
    fields = fields_of(value)
    if messages_key not in fields:
        return list(_texts(value, _DEEPEST))
    if (messages := _messages(fields[messages_key])) is None:
        return list(_texts(fields[messages_key], _DEEPEST))
    last_reply = max((index for index, message in enumerate(messages) if role_of(message) == "assistant"), default=-1)
    words = []
    for index, message in enumerate(messages):
        if role_of(message) == "user":
            words.append(Words(plain_text(message), message.id, is_message=True, is_history=index < last_reply))
    if all(each.is_history for each in words):
        words += _texts([part for name, part in fields.items() if name != messages_key], _DEEPEST)
    return words


def _messages(given: Any) -> list[BaseMessage] | None:
    try:
        return as_messages((given.value if isinstance(given, Overwrite) else given) or [])
    except InputError:
        return None  # The graph has a reducer of its own.


def _texts(value: Any, depth: int) -> Iterator[Words]:
    if isinstance(value, str):
        yield Words(value)
    elif isinstance(value, BaseMessage):
        if role_of(value) == "user":
            yield Words(plain_text(value), value.id)
    elif depth:
        for part in value if isinstance(value, list | tuple) else fields_of(value).values():
            yield from _texts(part, depth - 1)


def fields_of(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(iter(value))  # `dict(value)` would call a field that is named "keys".
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, Sequence) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in value):
        return {name: item for name, item in value if isinstance(name, str)}  # `Command.update` may be pairs.
    return {}


@dataclass(frozen=True, slots=True)
class Running:
    """What a graph's loop hands down to its nodes."""

    input: RunInput
    loop: Callable[[], object]
    """A weak reference."""


@dataclass(frozen=True, slots=True)
class Run:
    runtime: Runtime[Any]
    configurable: Mapping[str, Any]
    input: RunInput

    @property
    def thread_id(self) -> str | None:
        thread_id = self.configurable.get("thread_id")
        return None if thread_id is None else arguments.storable(str(thread_id))

    @property
    def checkpointer(self) -> BaseCheckpointSaver[Any] | None:
        return self.configurable.get("__pregel_checkpointer")

    @property
    def resumable(self) -> bool:
        return self.checkpointer is not None

    @property
    def checkpoint(self) -> str:
        """The id of the outermost graph's latest checkpoint, which sorts by time. Empty with no checkpointer."""
        return str(self.configurable.get("checkpoint_map", {}).get("", "")) if self.resumable else ""

    @property
    def is_in_first_task(self) -> bool:
        return self.configurable.get("checkpoint_ns", "").partition("|")[0] in self.input.first_tasks

    @property
    def parents(self) -> tuple[str, ...]:
        """The tasks that this graph runs inside, as "node:id", outermost first."""
        return tuple(self.configurable.get("checkpoint_ns", "").split("|")[:-1])

    @property
    def node(self) -> str:
        task: str = self.configurable.get("checkpoint_ns", "").rpartition("|")[2]
        return task.partition(":")[0]

    def nodes(self) -> dict[str, object]:
        """What each node of the caller's graph was made from, by name."""
        return {name: wiring.made_from(node) for name, node in self._nodes.items()}

    def node_owners(self) -> list[object]:
        """The objects whose methods are nodes of the caller's graph or of its subgraphs, as middleware's are."""
        found, nodes = [], list(self._nodes.values())
        for node in nodes:  # The list grows.
            found.append(getattr(getattr(wiring.made_from(node), "func", None), "__self__", None))
            for subgraph in node.subgraphs:
                nodes += getattr(subgraph, "nodes", {}).values()
        return [owner for owner in found if owner is not None]

    def saving_nodes(self, agent: str | None) -> list[str]:
        """The names of the nodes of the caller's graph that save this agent's turns, or call or hold one that does."""
        return [name for name, node in self._nodes.items() if wiring.saves(node, agent)]

    def leads_to(self, name: str) -> set[str]:
        """The nodes that have a plain edge to this one."""
        found = set()
        for source, node in self._nodes.items():
            for writer in node.writers:
                channels = [getattr(write, "channel", None) for write in getattr(writer, "writes", ())]
                if f"branch:to:{name}" in channels:
                    found.add(source)
        return found

    def waiting_nodes(self) -> set[str]:
        """Once the caller's graph has stopped, the nodes at which it is paused."""
        if getattr(self._loop, "status", "done") == "done":
            return set()
        return {task.name for task in getattr(self._loop, "tasks", {}).values()}

    def pauses_before(self, name: str) -> bool:
        """Whether `interrupt_before` or `interrupt_after` stops the run just before this node."""
        before, after = getattr(self._loop, "interrupt_before", ()), getattr(self._loop, "interrupt_after", ())
        return "*" in (before, after) or name in before or bool(after and self.leads_to(name).intersection(after))

    @property
    def _nodes(self) -> Mapping[str, Any]:
        return getattr(self._loop, "nodes", {})

    @property
    def _loop(self) -> object:
        running = self.configurable.get(RUNNING)
        return running.loop() if isinstance(running, Running) else None


def current_run() -> Run | None:
    try:
        config, runtime = get_config(), get_runtime()
    except (RuntimeError, KeyError):
        return None
    running = config["configurable"].get(RUNNING)
    given = running.input if isinstance(running, Running) else RunInput.unknown()
    return Run(runtime, config["configurable"], given) if runtime else None
