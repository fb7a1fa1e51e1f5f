"""The current turn, with its owner fixed when it starts."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

from langchain_core.messages import BaseMessage

from langmem_nodes.errors import SetupError
from langmem_nodes.records import digest
from langmem_nodes.text.messages import as_messages, role_of, turn_start
from langmem_nodes.tiers.backend import Backend
from langmem_nodes.tiers.owner import Owner
from langmem_nodes.tiers.view import Services, View
from langmem_nodes.turns.identity import NO_USER, Identity, Run, field
from langmem_nodes.turns.owning import Claim, Owners, Standing, Ticket


@dataclass(slots=True)
class _Memo:
    """Not `cached_property`: on Python 3.11 its lock is the class's, so one slow look-up would hold up every turn."""

    asked: Owner | Exception | None = None
    backend: Backend | None = None
    place: Ticket | Standing | None = None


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
    _memo: _Memo = dataclasses.field(default_factory=_Memo, init=False)

    @property
    def thread_id(self) -> str | None:
        return self.run.thread_id if self.run else None

    @cached_property
    def messages(self) -> list[BaseMessage]:
        held = self.state if isinstance(self.state, list) else field(self.state, self.messages_key)
        return as_messages(held) if held else []

    def check_chat(self) -> None:
        """For work that is all about the messages, and would otherwise quietly do nothing."""
        if field(self.state, self.messages_key) is None:
            fields = self.state if isinstance(self.state, Mapping) else getattr(self.state, "__dict__", {})
            for name, value in fields.items():
                if isinstance(value, list) and value and isinstance(value[0], BaseMessage):
                    raise SetupError(
                        f"The state has no {self.messages_key!r}, but has messages in {name!r}. "
                        f"Give each node messages_key={name!r}."
                    )

    @cached_property
    def key(self) -> str | None:
        """Stands for the last user message; `None` in a graph with no chat."""
        start = turn_start(self.messages)
        return None if start is None else _key(self.messages, start)

    @property
    def asked_for(self) -> Owner | Exception:
        """Whom this run names, or why nobody. On a resume, where a `user_id` function may well fail, that is fine."""
        if self._memo.asked is None:
            try:
                self._memo.asked = self.identity.asked_for(self.state, self.run) or SetupError(NO_USER)
            except Exception as error:
                self._memo.asked = error
        return self._memo.asked

    @property
    def view(self) -> View:
        """The owner's scope. Raises `UnavailableError` when the store cannot say in time who that is."""
        return self._standing().view

    @property
    def own_messages(self) -> Sequence[BaseMessage]:
        """What may be saved to this owner: the messages since the thread last changed hands."""
        self.check_chat()
        if self.run and self.run.delegated:
            return [message for message in self.messages if role_of(message) != "user"]
        if since := self._standing().since:
            for index in range(len(self.messages) - 1, -1, -1):
                if role_of(self.messages[index]) == "user" and _key(self.messages, index) == since:
                    return self.messages[index:]
        return self.messages

    def line_up(self) -> Ticket | Standing:
        """Take a place among the thread's turns. It needs no answer from the store, and `view` no run after it."""
        if self._memo.place is None:
            run, asked, owners = self.run, self.asked_for, self.services.part(Owners)
            self._memo.backend = backend = self.backend()
            if run is None:
                self._memo.place = Standing(
                    View(self.services, backend, replace(self._named(), agent=self.agent)), None
                )
                return self._memo.place
            claim = Claim(
                thread_id=self.thread_id if run.resumable else None,
                turn=self.key or "",
                asked=asked if isinstance(asked, Owner) else None,
                agent=self.agent,
                starts=self.starts,
                delegated=run.delegated,
                by_function=callable(self.identity.user_id),
                in_subgraph=run.in_subgraph,
            )
            self._memo.place = owners.found(run.runtime.control, claim) or owners.ticket(claim)
        return self._memo.place

    def _standing(self) -> Standing:
        place = self.line_up()
        if isinstance(place, Ticket):
            assert self.run and self._memo.backend
            found = self.services.part(Owners).standing(self._memo.backend, self.run.runtime.control, place)
            self._memo.place = place = found or self._nobody()
        return place

    def _named(self) -> Owner:
        return self.asked_for if isinstance(self.asked_for, Owner) else self._nobody()

    def _nobody(self) -> NoReturn:
        assert isinstance(self.asked_for, Exception)
        raise self.asked_for


def _key(messages: Sequence[BaseMessage], index: int) -> str:
    return digest(messages[index].id or index, str(messages[index].text))
