"""Memory for `create_agent`: the four nodes as one middleware. Needs the `langchain` extra."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NotRequired

from langchain_core.messages import BaseMessage, HumanMessage, RemoveMessage, SystemMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime
from langgraph.types import Command

from langmem_nodes._api.memory import Memory
from langmem_nodes._core.steps import Steps, arun, run
from langmem_nodes._graph.node import Body, MemoryReports, Node
from langmem_nodes._graph.recall_nodes import advisory_inject, assemble
from langmem_nodes._graph.save_nodes import auto_save
from langmem_nodes._graph.save_nodes import learn as learn_from
from langmem_nodes._recall.prompt import with_block_in_turn, with_block_last, with_history_marked
from langmem_nodes._text.content import words_of
from langmem_nodes._text.messages import turn_start
from langmem_nodes._turn import prompts
from langmem_nodes._turn.lessons import note_tools
from langmem_nodes._turn.saves import withhold_if_unseen
from langmem_nodes._turn.turn import Turn
from langmem_nodes._turn.wiring import GraphNode
from langmem_nodes.errors import SetupError

try:
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, ToolCallRequest
    from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
except ImportError as error:
    raise ImportError("MemoryMiddleware needs langchain. Install the extra: langmem-nodes[langchain].") from error

__all__ = ["MemoryMiddleware"]

_ToolResult = ToolMessage | Command[Any]


class _State(AgentState[Any], MemoryReports):
    memory_question: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    """The turn's user message. A summariser may drop it from `messages` during a long tool loop."""
    memory_caught_up: NotRequired[Annotated[bool, PrivateStateAttr]]
    """Whether the thread's last turn was saved."""


class _Reminded(ModelRequest[Any]):
    """Keeps the memory block in its place, and cache markers before it, whatever later middleware overrides."""

    block = ""
    in_turn = False

    @classmethod
    def of(cls, request: ModelRequest[Any], block: str, in_turn: bool) -> "_Reminded":
        changes: dict[str, Any] = {}
        if in_turn:
            marker = request.model_settings.get("cache_control")
            messages = with_block_in_turn(request.messages, block)
            changes["messages"] = with_history_marked(messages, marker, request.system_message, request.tools)
        elif block:
            changes["system_message"] = with_block_last(request.system_message, block)
        reminded = cls.__new__(cls)
        vars(reminded).update(vars(request), **changes, block=block, in_turn=in_turn)
        return reminded

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        return self.of(super().override(**overrides), self.block, self.in_turn)


class MemoryMiddleware(GraphNode, AgentMiddleware[_State, Any, Any]):
    """Recalls once a turn, adds the memory block to each model call's prompt, and saves when the turn ends.

    Args:
        memory: The `Memory`.
        agent: Save privately to this agent, and recall its private records too.
        save: Whether to save at all. For one run, set `memory_mode` in its context.
        learn: Also draw lessons from the turn's tool calls, as `learn_lesson` does.
        trim: Also cut earlier history to `max_tokens`.

    Raises:
        SetupError: `memory` is not a `Memory`.

    Example:
        >>> from langchain.agents import create_agent
        >>> from langchain_core.language_models import FakeListChatModel
        >>> from langmem_nodes.middleware import MemoryMiddleware
        >>> agent = create_agent(FakeListChatModel(responses=["Noted."]), middleware=[MemoryMiddleware(memory)])
        >>> _ = agent.invoke({"messages": "I'm vegetarian"}, context={"user_id": "ada"})
        >>> [record.text for record in ada.records()]
        ["I'm vegetarian"]
    """

    state_schema = _State

    def __init__(
        self, memory: Memory, *, agent: str | None = None, save: bool = True, learn: bool = False, trim: bool = False
    ) -> None:
        if not isinstance(memory, Memory):
            raise SetupError(f"MemoryMiddleware was given {type(memory).__name__}. Pass a Memory.")
        self._memory, self._learn, self._trim = memory, learn, trim
        advise = advisory_inject(memory, agent=agent)
        self._agent = advise.agent
        self._recall = (advise, self._node(partial(assemble, query=None, trim=trim), "memory_context", recalls=True))
        self._save = auto_save(memory, agent=agent) if save else None
        self.use = advise.use._replace(saves=save, is_middleware=True)

    def before_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return run(self._begin(state))

    async def abefore_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await arun(self._begin(state))

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        request, reports = run(self._remind(request))
        return ExtendedModelResponse(handler(request), reports)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ExtendedModelResponse[Any]:
        request, reports = await arun(self._remind(request))
        return ExtendedModelResponse(await handler(request), reports)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolResult]
    ) -> _ToolResult:
        self._turn(request.state).enter()  # A resume starts here, and a stranger's must not run the tool.
        try:
            return handler(request)
        except Exception as error:
            run(self._tool_raised(request, error))
            raise

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolResult]]
    ) -> _ToolResult:
        await asyncio.to_thread(self._turn(request.state).enter)
        try:
            return await handler(request)
        except Exception as error:
            await arun(self._tool_raised(request, error))
            raise

    def after_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return run(self._finish(state))

    async def aafter_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await arun(self._finish(state))

    def _begin(self, state: _State) -> Steps[dict[str, Any]]:
        turn = self._turn(state)
        owner = turn.verified_owner
        # A turn that ended in an error never reached `after_agent`. Save it now, before a summariser rewrites it.
        if self._save and not turn.is_stateless and not state.get("memory_caught_up"):
            earlier = state["messages"][: turn_start(state["messages"]) or 0]
            spoken = [m for m in earlier if not (isinstance(m, ToolMessage) or getattr(m, "tool_calls", None))]
            if spoken:
                # Every node first follows the thread's branch, which takes all of its messages.
                yield from self._node(lambda _: {}, "memory_saved").steps(state)
                yield from self._save.steps({**state, "messages": spoken})
        report = {"user": owner and owner.user, "tenant": owner and owner.tenant}
        update = {
            "memory_context": {self._agent or "default": report},
            "memory_question": {},
            "memory_caught_up": False,
        }
        # Other middleware reads the state too, and a summariser would put these words in the user's prompts.
        removals = [RemoveMessage(message.id) for message in turn.hidden_messages if message.id]
        return update | ({"messages": removals} if removals else {})

    def _remind(self, request: ModelRequest[Any]) -> Steps[tuple[ModelRequest[Any], Command[Any] | None]]:
        state, restored = _with_question({**request.state, "messages": request.messages})
        turn = self._turn(state)
        note_tools(turn, request.tools)
        update: dict[str, Any] = {}
        if not turn.kept("reminded"):
            for node in self._recall:
                update |= yield from node.steps(state, is_saved=self._save is not None)
            turn.keep("reminded", True)
            if (start := turn_start(turn.messages)) is not None:
                asked = turn.messages[start]
                update["memory_question"] = {"id": asked.id, "name": asked.name, "content": words_of(asked)}
        block = prompts.block_for(turn, None, trim=self._trim)
        prompt = prompts.fitted(turn, block, request.system_message, self._trim)
        messages: list[Any] = list(prompt.messages)
        system = messages.pop(0) if messages and isinstance(messages[0], SystemMessage) else None
        if restored and not prompt.in_turn:
            messages = [message for message in messages if message.id != restored.id]
        request = request.override(system_message=system, messages=messages)
        reminded = _Reminded.of(request, prompt.block, prompt.in_turn)
        return reminded, Command(update=update) if update else None

    def _tool_raised(self, request: ToolCallRequest, error: Exception) -> Steps[None]:
        if self._learn and not isinstance(error, GraphBubbleUp):
            node = self._node(lambda turn: learn_from(turn, raised=(request.tool_call, error)), "memory_learned")
            yield from node.steps(_with_question(request.state)[0])

    def _finish(self, state: _State) -> Steps[dict[str, Any]]:
        whole = _with_question(state)[0]
        update: dict[str, Any] = {}
        if self._save:
            withhold_if_unseen(self._turn(whole))
            update |= yield from self._save.steps(whole)
            (report,) = update["memory_saved"].values()
            update["memory_caught_up"] = not report.keys() & {"error", "waiting"}
        if self._learn:
            update |= yield from self._node(learn_from, "memory_learned").steps(whole)
        return {**update, "memory_question": {}}

    def _turn(self, state: Any) -> Turn:
        return replace(self._memory._turn(state, agent=self._agent, recalls=True), is_saved=self._save is not None)

    def _node(self, body: Body, key: str, *, recalls: bool = False) -> Node:
        return Node(
            self._memory, body, name=self.name, key=key, agent=self._agent, messages_key="messages", recalls=recalls
        )


def _with_question(state: Any) -> tuple[dict[str, Any], BaseMessage | None]:
    """The state with the turn's user message put back if it was summarised away, and that message."""
    messages, asked = state["messages"], state.get("memory_question")
    if not asked or turn_start(messages) is not None:
        return dict(state), None
    question = HumanMessage(**asked)
    return {**state, "messages": [question, *messages]}, question
