"""What all the nodes share: sync and async from one body, and a failure that does not end the chat turn."""

import logging
from collections.abc import Callable, Generator
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config, var_child_runnable_config

from langmem_nodes import inputs
from langmem_nodes.errors import RunError, SetupError
from langmem_nodes.memory import Memory
from langmem_nodes.steps import Steps, arun, run
from langmem_nodes.turns.turn import Turn

logger = logging.getLogger(__name__)

Update = dict[str, Any]
"""A report for each state key."""
Body = Callable[[Turn], Update | Steps[Update]]


class Node(Runnable[Any, dict[str, Any]]):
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
        starts: bool = False,
    ) -> None:
        if not isinstance(memory, Memory):
            raise SetupError(f"{name} was given {inputs.show(memory)}. Call it with a Memory: {name}(memory).")
        self.name = self.__name__ = name
        self.agent = None if agent is None else inputs.identifier(agent, "agent")
        self._memory, self._body, self._key = memory, body, key
        self._messages_key, self._starts = messages_key, starts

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

    def steps(self, state: Any, *, starts: bool = True) -> Steps[dict[str, Any]]:
        """The node's work. `starts=False` says that the caller has already begun the turn."""
        starts &= self._starts
        turn = self._memory._turn(state, agent=self.agent, messages_key=self._messages_key, starts=starts)
        try:
            result = self._body(turn)
            update = (yield from result) if isinstance(result, Generator) else result
        except RunError as error:
            if self._memory.settings.strict:
                raise
            logger.warning("%s failed, and the turn goes on without it: %s", self.name, error)
            update = {self._key: {"error": str(error)}}
        return {key: {self.agent or "default": report} for key, report in update.items()}
