"""The current turn, as one node sees it."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage

from langmem_nodes._recall import outages
from langmem_nodes._repo import Backend, Components, Owner, Scope, erasure
from langmem_nodes._save.message_batches import Dated
from langmem_nodes._text.messages import turn_start
from langmem_nodes._turn import answers, ownership, transcript
from langmem_nodes._turn.admission import Admission, NodeCall
from langmem_nodes._turn.components import TurnComponents
from langmem_nodes._turn.run import Run
from langmem_nodes._turn.run_record import RunRecord
from langmem_nodes.errors import SetupError


@dataclass(slots=True)
class _Memo:
    """Not `cached_property`: on Python 3.11 its lock is the class's, so one slow look-up would hold up every turn."""

    backend: Backend | None = None
    admission: Admission | None = None
    owner: Owner | None = None
    has_entered: bool = False
    has_asked_store: bool = False
    messages: Sequence[BaseMessage] | None = None


@dataclass(frozen=True, kw_only=True)
class Turn:
    """Cheap to make: the store is not read until the owner or the messages are asked for."""

    components: Components
    shared: TurnComponents
    backend: Callable[[], Backend]
    identity: ownership.Identity
    run: Run | None
    state: Any
    agent: str | None
    messages_key: str
    recalls: bool = False
    """Whether the caller searches, and so waits for the embedder and the index to load."""
    begins_turn: bool = False
    """Whether the caller is one of the nodes that stand before the agent."""
    recalls_next: bool = False
    """Whether the caller goes on to recall, or the node right after it does."""
    is_saved: bool | None = None
    """Whether the turn will be saved, if the caller knows that without a look at the graph."""
    _memo: _Memo = dataclasses.field(default_factory=_Memo, init=False)

    @property
    def thread_id(self) -> str | None:
        return self.run.thread_id if self.run else None

    @property
    def is_stateless(self) -> bool:
        return not (self.run and self.run.resumable)

    @cached_property
    def all_messages(self) -> Sequence[BaseMessage]:
        """As the state has them, with those that `messages` leaves out."""
        return transcript.messages_in(self.state, self.messages_key, self.run.input if self.run else None)

    @cached_property
    def key(self) -> str | None:
        """Stands for the last user message; `None` in a graph with no chat."""
        start = turn_start(self.all_messages)
        return None if start is None else transcript.message_key(self.all_messages, start)

    def check_chat(self) -> None:
        """For work that is all about the messages, and would otherwise quietly do nothing."""
        if ownership.field(self.state, self.messages_key) is None:
            fields = self.state if isinstance(self.state, Mapping) else getattr(self.state, "__dict__", {})
            for name, value in fields.items():
                if isinstance(value, list) and value and isinstance(value[0], BaseMessage):
                    raise SetupError(
                        f"The state has no {self.messages_key!r}, but has messages in {name!r}. "
                        f"Give each node messages_key={name!r}."
                    )

    def prepared_backend(self) -> Backend:
        """The store, once it has loaded what a recall needs and has taken what an earlier process was holding."""
        self._memo.backend = backend = self.backend()
        if self.recalls:
            outages.wait_for_loading(self.offline_scope(None))
        self.shared.held.watch(backend)
        return backend

    def enter(self) -> Owner | None:
        """Admit the run to its thread, and give its user. `None` if only the store could say, and it is down."""
        memo = self._memo
        if not memo.has_entered:
            backend = self.prepared_backend()
            if self.run is None:
                memo.owner = self.identity.caller(self.state, None).owner
                if memo.owner is None:
                    raise SetupError(ownership.NO_USER)
            else:
                admissions, key = self.run.input.admissions, (self.components, self.thread_id)
                memo.has_asked_store = key not in admissions
                if memo.has_asked_store:
                    admissions.setdefault(key, Admission(self.components, self.shared, backend, self.run))
                memo.admission = admission = admissions[key]
                memo.owner = admission.enter(self._call(self.run))
            memo.has_entered = True
        return memo.owner

    @property
    def scope(self) -> Scope:
        """The owner's scope. Raises `UnavailableError` when the store does not answer in time."""
        memo, owner = self._memo, self.enter()
        if not (memo.admission and self.run):
            return self.offline_scope(owner)
        if memo.admission.record.failure and not memo.has_asked_store:
            memo.has_asked_store = True
            memo.owner = owner = memo.admission.enter(self._call(self.run), retry=True)
        return self.scope_for(owner or erasure.NOBODY)

    def scope_for(self, owner: Owner) -> Scope:
        assert self._memo.admission
        return self._memo.admission.scope(self._part(owner), recalls=self.recalls)

    @property
    def admission(self) -> Admission | None:
        """`None` outside a graph."""
        self.enter()
        return self._memo.admission

    @property
    def mode(self) -> str:
        """The run's `memory_mode`."""
        return (self.admission.options.mode if self.admission else None) or "on"

    @property
    def record(self) -> RunRecord | None:
        """The run's copy of the thread's record; `None` outside a graph."""
        self.enter()
        return self._memo.admission.record if self._memo.admission else None

    def offline_scope(self, owner: Owner | None) -> Scope:
        """A scope for work that does not ask the store."""
        backend = self._memo.backend or self.backend()
        timezone = self._memo.admission.timezone if self._memo.admission else None
        return Scope(self.components, backend, self._part(owner or erasure.NOBODY), timezone=timezone)

    def _part(self, owner: Owner) -> Owner:
        project = self._memo.admission.options.project if self._memo.admission else None
        return replace(owner, agent=self.agent, project=project)

    @property
    def verified_owner(self) -> Owner | None:
        """The user, unless the thread may turn out to be someone else's."""
        owner, admission = self.enter(), self._memo.admission
        return owner if admission is None or admission.record.is_verified or not self._recent_start() else None

    @property
    def messages(self) -> Sequence[BaseMessage]:
        """The conversation as the user's prompt may show it."""
        if self._memo.messages is None:
            owner, admission, messages = self.enter(), self._memo.admission, self.all_messages
            if owner == erasure.NOBODY:
                messages = messages[turn_start(messages) or 0 :]
            elif admission:
                messages = transcript.visible(messages, admission.hidden | self._blocked)
            self._memo.messages = messages if self.verified_owner else self.recent_messages
        return self._memo.messages

    @property
    def hidden_messages(self) -> list[BaseMessage]:
        """Those of refused runs and of erased users, and those that a guardrail has blocked."""
        hidden = self.admission.hidden | self._blocked if self.admission else ()
        shown = {id(message) for message in transcript.visible(self.all_messages, hidden)}
        return [message for message in self.all_messages if id(message) not in shown]

    @property
    def _blocked(self) -> set[str]:
        """The keys of earlier runs' messages that were blocked. This run's are the guardrail's to refuse."""
        if not ((admission := self.admission) and admission.guardrails):
            return set()
        messages, earlier = self.all_messages, admission.run_messages(self.messages_key).earlier
        blocked = (index for index, each in enumerate(messages) if admission.guardrails.blocks(each))
        return {transcript.message_key(messages, index) for index in blocked if messages[index].id in earlier}

    @property
    def recent_messages(self) -> list[BaseMessage]:
        """This turn, and those before it that have not reached the store. They are safe to show without asking it."""
        self.enter()
        hidden = self._memo.admission.hidden if self._memo.admission else ()
        before = transcript.visible(self.all_messages[: self._recent_start()], hidden)
        recent = transcript.visible(self.all_messages, hidden)[len(before) :]
        return [*(message for message in before if message.type == "system"), *recent]

    @property
    def other_speakers(self) -> list[Owner]:
        """In a shared thread, the turn's other users: one has begun it, and another has answered its interrupt."""
        owner, admission = self.enter(), self._memo.admission
        if not (owner and admission and self.run and self.run.input.is_resume(self.messages_key)):
            return []
        arrivals = admission.record.thread.arrivals
        users = {arrivals[key].user for key in admission.turn & arrivals.keys()} - {None, owner.user}
        return [Owner(owner.tenant, user) for user in users]

    def said_by(self, owner: Owner | None, *, every_project: bool = False, from_turn: bool = False) -> list[Dated]:
        """The user's messages and the replies to them, each with its time. `from_turn` spares reading earlier turns."""
        self.check_chat()
        self.enter()
        admission, now = self._memo.admission, self.components.now()
        if not (admission and self.run):
            return transcript.all_dated(self.all_messages, now)
        if owner is None:
            return []
        run_messages = admission.run_messages(self.messages_key)
        earlier = run_messages.earlier if run_messages.first else None
        if self.run.input.is_resume(self.messages_key):
            earlier = transcript.ids_before(self.all_messages, admission.record.thread, admission.turn)
        own = transcript.own_messages(
            self.all_messages,
            admission.record.thread,
            owner.user,
            turn=admission.turn,
            earlier=earlier,
            now=now,
            is_group=admission.is_group or not admission.record.is_verified,
            salt=admission.salt,
            options=None if every_project else admission.options,
            from_turn=from_turn,
        )
        if admission.is_stopped:
            own = [each._replace(is_private=each.is_private or each.is_current) for each in own]
        return self._guarded(own)

    def with_answers(self, owner: Owner | None, *, from_turn: bool = False) -> list[Dated]:
        """`said_by`, and what the user has answered to the interrupt that this run resumes."""
        from_turn &= not (self.run and self.run.input.resume is not None)
        own, admission = self.said_by(owner, from_turn=from_turn), self._memo.admission
        if not (admission and self.run and owner) or self.run.input.answers_memory:
            return own
        if self.run.input.resume is None or admission.answerer != owner.general:
            return own
        after, checkpoint = admission.run_messages(self.messages_key).last_earlier, admission.answered_at
        is_private = self.mode != "on"
        return self._guarded(
            answers.with_answers(
                own, self.run.input.resume, after=after, checkpoint=checkpoint, at=admission.at, is_private=is_private
            )
        )

    def _guarded(self, own: list[Dated]) -> list[Dated]:
        assert self._memo.admission
        guardrails = self._memo.admission.guardrails
        if not guardrails:
            return own
        allowed, was_blocked = [], False
        for each in own:
            if not (is_blocked := guardrails.blocks(each.message)):
                message = guardrails.cleaned(each.message)
                allowed.append(each._replace(message=message, after_gap=each.after_gap or was_blocked))
            was_blocked = is_blocked
        return allowed

    def keep(self, name: Hashable, value: object) -> None:
        """Leave something for the turn's later nodes. It is kept with the run, in the process, and ends with it.

        Recalled text thus stays out of checkpoints, where it would fill the disk and outlive `forget`, and out of the
        client's reach. Whoever misses an entry works it out again.
        """
        if self.run:
            self.run.input.scratch[self._scratch_key(name), self.run.parents] = (self.components.revision, value)

    def kept(self, name: Hashable) -> Any:
        """What `keep` was given in this run, or `None`. A subgraph sees its parents' entries, but not its siblings'."""
        if self.run:
            key, parents = self._scratch_key(name), self.run.parents
            for depth in range(len(parents), -1, -1):
                if entry := self.run.input.scratch.get((key, parents[:depth])):
                    revision, value = entry
                    return value if revision == self.components.revision else None
        return None

    def _scratch_key(self, name: Hashable) -> Hashable:
        return (name, self.components, self.enter(), self.thread_id, self.key, self.agent)

    def _recent_start(self) -> int:
        keys = self.record.unstored if self.record else ()
        start = transcript.starting_at(self.all_messages, keys)
        return start if turn_start(self.all_messages[:start]) is not None else 0

    def _call(self, run: Run) -> NodeCall:
        return NodeCall(
            run, self.state, self.all_messages, self.messages_key, self.recalls, self.begins_turn, self.recalls_next
        )
