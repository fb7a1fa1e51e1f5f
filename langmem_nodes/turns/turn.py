"""The current turn, with its owner fixed when it starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage

from langmem_nodes.errors import SetupError
from langmem_nodes.records import digest
from langmem_nodes.text.messages import as_messages, role_of, turn_start
from langmem_nodes.tiers import erasure, turns
from langmem_nodes.tiers.backend import Backend
from langmem_nodes.tiers.owner import Owner
from langmem_nodes.tiers.view import Services, View
from langmem_nodes.turns.identity import NO_USER, Identity, Run, field


@dataclass(frozen=True, kw_only=True)
class Turn:
    """Cheap to make: the store is not read until `view` or `own_messages` is."""

    services: Services
    backend: Callable[[], Backend]
    identity: Identity
    run: Run | None
    state: Any
    agent: str | None
    messages_key: str
    starts: bool = False
    """Whether the caller stands at the start of a turn, where a user has to be named."""

    @property
    def thread_id(self) -> str | None:
        return self.run.thread_id if self.run else None

    @cached_property
    def messages(self) -> list[BaseMessage]:
        held = self.state if isinstance(self.state, list) else field(self.state, self.messages_key)
        return as_messages(held) if held else []

    @cached_property
    def key(self) -> str | None:
        """Stands for the last user message; `None` in a graph with no chat."""
        start = turn_start(self.messages)
        return None if start is None else _key(self.messages, start)

    @cached_property
    def asked_for(self) -> Owner | Exception | None:
        """Whom this run names. A `user_id` function may well fail on a resume, where its answer is not needed."""
        try:
            return self.identity.asked_for(self.state, self.run)
        except Exception as error:
            return error

    @cached_property
    def view(self) -> View:
        view = View(self.services, self.backend(), replace(self._tenure.owner, agent=self.agent))
        return erasure.pinned(view, self.run.runtime.control, self.key) if self.run else view

    @property
    def own_messages(self) -> Sequence[BaseMessage]:
        """What may be saved to this owner: the messages since the thread last changed hands."""
        if self.run and self.run.delegated:
            return [message for message in self.messages if role_of(message) != "user"]
        if since := self._tenure.since:
            for index in range(len(self.messages) - 1, -1, -1):
                if role_of(self.messages[index]) == "user" and _key(self.messages, index) == since:
                    return self.messages[index:]
        return self.messages

    @cached_property
    def _tenure(self) -> turns.Tenure:
        asked, thread_id = self.asked_for, self.thread_id
        if thread_id is None or not (self.run and self.run.resumable):
            return turns.Tenure(_named(asked), ())
        backend, key = self.backend(), self.key or ""
        before = turns.tenure(backend, thread_id)
        if before and key and key in before.turns:
            # Branches sent out in parallel share a turn, yet a function of the state may give each its own user.
            branch = callable(self.identity.user_id) and self.run.in_subgraph and isinstance(asked, Owner)
            return replace(before, owner=_named(asked)) if branch else before
        if before and self.run.delegated and not before.delegated and not callable(self.identity.user_id):
            return before
        # A resume may add the person's answer as a message of its own; the turn is still the one that was begun.
        if before and not isinstance(asked, Owner) and (self.run.delegated or not self.starts):
            return before
        if before and before.owner == asked and before.turns[-1] == key:
            return before
        return turns.begin(backend, thread_id, key, _named(asked), before, delegated=self.run.delegated)


def _named(asked: Owner | Exception | None) -> Owner:
    if isinstance(asked, Owner):
        return asked
    raise asked or SetupError(NO_USER)


def _key(messages: Sequence[BaseMessage], index: int) -> str:
    return digest(messages[index].id or index, str(messages[index].text))
