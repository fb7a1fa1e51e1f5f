"""Lets a run into a thread, and records who said each message that it brought, and when.

A message is a user's if it came in the input of their run. One whose speaker is unknown is saved to nobody.
"""

import logging
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta, tzinfo
from functools import partial
from typing import Any, NoReturn

from langchain_core.messages import BaseMessage

from langmem_nodes._repo import Backend, Components, Owner, Scope, erasure
from langmem_nodes._repo.spool import note_checkpointer
from langmem_nodes._repo.thread_records import Arrival, Entry, Options, Thread
from langmem_nodes._text.content import plain_text
from langmem_nodes._text.dates import time_zone
from langmem_nodes._turn import checkpoints, ownership
from langmem_nodes._turn.components import TurnComponents
from langmem_nodes._turn.guardrails import Guardrails
from langmem_nodes._turn.ownership import Caller, reported_owner
from langmem_nodes._turn.run import Run
from langmem_nodes._turn.run_record import RunRecord
from langmem_nodes._turn.transcript import RunMessages, message_id, of_others, user_messages
from langmem_nodes.errors import ThreadAccessError

logger = logging.getLogger(__name__)

_NOT_FOLLOWED = (
    "Memory did not see this run begin, so it cannot tell which words are the user's, and saves none. "
    "Import Memory before the graph runs, and use a version of langgraph that langmem-nodes requires."
)


@dataclass(frozen=True, slots=True)
class NodeCall:
    """What one memory node, tool or `Memory.prompt` was called with."""

    run: Run
    state: Any
    messages: Sequence[BaseMessage]
    messages_key: str
    recalls: bool
    begins_turn: bool
    """It is one of the nodes that stand before the agent."""
    recalls_next: bool
    """It goes on to recall, or the node right after it does. That ends with `Admission.store_waiting`."""


class Admission:
    """One `Memory`'s dealings with one run. The run's nodes share it, so the thread's record is read once."""

    def __init__(self, components: Components, shared: TurnComponents, backend: Backend, run: Run) -> None:
        self._components, self._identity, self._backend, self._input = components, shared.identity, backend, run.input
        if not run.input.is_followed:
            logger.warning(_NOT_FOLLOWED)
        self._checkpointer = note_checkpointer(backend, run.checkpointer) if run.checkpointer else ""
        self._checkpoint, self._sharing = run.checkpoint, components.settings.shared_threads
        self.at = components.now()
        self._given = ownership.options_of(run)
        self._lock = threading.RLock()
        self._run_messages: dict[str, RunMessages] = {}
        self._owners: dict[Caller, Owner | None] = {}
        thread_id, at_gate = run.thread_id if run.resumable else None, run.input.records.get(components)
        if not (at_gate and at_gate.thread_id == thread_id and at_gate.store is backend.store):
            at_gate = None
        self.record: RunRecord = at_gate or RunRecord(components, shared, backend, thread_id, run.input.started)
        self._others: frozenset[str] = frozenset()
        self._taken_up: set[str] = set()
        self.turn: set[str] = set()
        """The keys of the user messages of the running turn."""
        self.salt = "" if run.resumable else uuid.uuid4().hex
        """Tells apart messages with no id whose runs share no thread."""
        self.options = self._given
        """Those that hold for the run. A resume has its turn's, where it names none."""
        self.arrived: list[Arrival] = []
        self.answerer: Owner | None = None
        """The user whose words a resume brings, unless they are an operator's."""
        self.answered_at = run.checkpoint + "~" * run.is_in_first_task
        """Sorts after the checkpoint at which a resumed run was waiting."""
        self.followed: set[Owner] = set()
        """Those whose memory has been brought in step with the thread's branch."""
        self.is_stopped = False
        """A guardrail has ended the turn before the model."""
        self.guardrails = Guardrails(run)

    @property
    def is_group(self) -> bool:
        return self._sharing or self.record.thread.is_shared

    def enter(self, call: NodeCall, *, retry: bool = False) -> Owner | None:
        """The user whom the node serves; `None` if only the store could say, and it is down. Raises for a stranger."""
        self._input.check_followed()
        is_resume = self._input.is_resume(call.messages_key)
        with self._lock:
            try:
                caller = self._identity.caller(call.state, call.run, forgiving=is_resume or bool(self._owners))
            except Exception as error:
                self._refuse(call, error)
            if not self.record.is_read and (retry or not self._owners):
                self.record.read(caller.owner, self._reported_owner(call), recalls=call.recalls)
                self._owners.clear()
            elif not self._owners and self.record.thread_id is not None:
                self.record.assume(self._reported_owner(call))
            main = next(iter(self._owners), caller)
            if not (caller.user and call.run.parents):
                caller = main  # Only a subgraph can serve another user than the run does.
            if caller not in self._owners:
                self._owners[caller] = self._admit(call, caller, is_resume=is_resume, is_branch=caller != main)
            if is_resume:
                self._note_answers(call, caller)
            elif (owner := self._owners[caller]) and (arrivals := self._arrivals(call, owner.user)):
                self._write(self._entry(owner, arrivals, is_branch=caller != main))
            if not self._input.is_stopped:
                self._take_up(self._owners[caller])
            if not call.recalls_next:
                self.store_waiting()
            self._raise_if_strict()
            return self._owners[caller]

    def store_waiting(self) -> None:
        """Store whose turn it is, if no write of the user's words has taken that along. Raises for a stranger."""
        with self._lock:
            if entry := self.record.waiting:
                self.record.store_waiting()
                self._check_admitted(entry)
                self._raise_if_strict()

    def _raise_if_strict(self) -> None:
        if self.record.failure and self._components.settings.strict:
            raise self.record.failure

    def scope(self, owner: Owner, *, recalls: bool) -> Scope:
        """The owner's scope, which refuses to write if they are erased after the run began."""
        with self._lock:
            if not self.record.is_read:
                assert self.record.failure
                raise self.record.failure
            epoch = self.record.epoch(owner, recalls=recalls)
            return Scope(self._components, self._backend, owner, epoch, self.timezone)

    @property
    def timezone(self) -> tzinfo | None:
        return time_zone(self.options.timezone) if self.options.timezone else None

    @property
    def hidden(self) -> frozenset[str]:
        """The keys of the messages that the run's prompts may not show."""
        return self.record.thread.hidden | self._others if self._others else self.record.thread.hidden

    def stop(self) -> None:
        """The turn has ended before any model saw it. No later turn is to save what this run brought."""
        with self._lock:
            arrivals = self.record.thread.arrivals
            keys = [
                key for key in self.turn & arrivals.keys() if arrivals[key] in self.arrived or key in self._taken_up
            ]
            if keys and (owner := next(iter(self._owners.values()), None)):
                self._write(replace(self._entry(owner, {}, is_branch=True), stops=dict.fromkeys(keys, True)))

    def _take_up(self, owner: Owner | None) -> None:
        """A stopped turn that is run again is a turn like any other."""
        arrivals = self.record.thread.arrivals
        if owner and (keys := [key for key in self.turn if key in arrivals and arrivals[key].is_stopped]):
            self._taken_up.update(keys)
            self._write(replace(self._entry(owner, {}, is_branch=True), stops=dict.fromkeys(keys, False)))

    def run_messages(self, messages_key: str) -> RunMessages:
        with self._lock:
            if messages_key not in self._run_messages:
                self._run_messages[messages_key] = RunMessages(self._input, messages_key)
            return self._run_messages[messages_key]

    def _admit(self, call: NodeCall, caller: Caller, *, is_resume: bool, is_branch: bool) -> Owner | None:
        """Find the caller's owner, and record the messages that the thread's record does not have yet."""
        record, run_messages = self.record, self.run_messages(call.messages_key)
        if is_resume and not (record.is_read or record.thread.is_claimed):
            return None
        messages = run_messages.first or call.messages
        unknown = {} if is_branch else self._unknown_inputs(call, messages)
        keys = [key for _, key in user_messages(messages)] if is_resume else []
        # A turn that has no owner on record, as when its run named no user, begins now, for the user who is named.
        unowned = [key for key, (_, origin) in unknown.items() if origin.is_latest and not origin.is_refused]
        paused_early = unowned[-1] if is_resume and unowned else None
        reported = self._reported_owner(call)
        brings_message = bool(caller.user) and any(words.is_message for words in run_messages.words)
        request = ownership.Request(
            caller=caller,
            thread_id=record.thread_id,
            is_resume=is_resume and not (paused_early or brings_message),
            is_branch=is_branch,
            in_subgraph=bool(call.run.parents),
            sharing=self._sharing,
            user_keys=keys,
            reported_user=reported.user if reported else None,
        )
        if is_resume and caller.is_implied and caller.user in record.thread.users and not brings_message:
            request = replace(request, caller=replace(caller, tenant=record.thread.tenant))
        if paused_early and not caller.user and (named := unknown[paused_early][1].user):
            request = replace(request, caller=Caller(named, record.thread.tenant))
        owner, replaces = self._resolve(call, request)
        if owner == erasure.NOBODY:
            return owner
        if request.is_resume:
            self.options = self._resumed_options(keys)
        arrivals, refused = self._adopted(unknown, owner, paused_early)
        if not is_resume:
            arrivals |= self._arrivals(call, owner.user, with_first=not is_branch)
        elif turn := paused_early or ownership.resumed_turn(record.thread, keys):
            self.turn.add(turn)
        entry = replace(self._entry(owner, arrivals, is_branch=is_branch or request.is_resume), replaces=replaces)
        leftovers = run_messages.earlier_keys(call.messages) if record.thread.is_erased else refused
        if record.thread.old_speakers is not None and not is_branch:
            others = of_others(messages, record.thread, owner.user, sharing=self._sharing)
            self._others = frozenset(others).difference(arrivals)
            if record.thread.admits(owner, sharing=self._sharing):  # Or else a guest is finishing their turn.
                entry, leftovers = replace(entry, sorts_out=True), [*leftovers, *self._others]
        if self.is_group and not is_resume:
            entry = replace(entry, retried=sorted(self.turn - arrivals.keys()))
        if not (is_resume or is_branch) and record.caller_at_start:
            entry = replace(entry, is_named_at_start=record.caller_at_start == caller)
        entry = replace(entry, leftovers=tuple(leftovers), options=None if is_branch else self.options)
        self._write(entry, may_wait=call.recalls_next and not is_resume)
        return owner

    def _resumed_options(self, user_keys: Sequence[str]) -> Options:
        thread = self.record.thread
        earlier, key = thread.options, ownership.resumed_turn(thread, user_keys)
        if key and key != ownership.resumed_turn(thread, list(thread.arrivals)):  # An older turn is run again.
            earlier = earlier._replace(mode=thread.arrivals[key].mode, project=thread.arrivals[key].project)
        return Options(*(given or before for given, before in zip(self._given, earlier, strict=True)))

    def _resolve(self, call: NodeCall, request: ownership.Request) -> tuple[Owner, float | None]:
        """The owner; and the time of the thread's record, if that is of a thread which has been deleted since."""
        thread = self.record.thread if self.record.thread_id is not None else Thread()
        try:
            return ownership.resolve_owner(request, thread), None
        except ThreadAccessError as error:
            is_new = not (request.is_resume or self.run_messages(call.messages_key).earlier)
            if request.caller.owner and is_new and self.record.was_deleted():
                return request.caller.owner, thread.written_at
            self._refuse(call, error, request.caller)

    def _note_answers(self, call: NodeCall, caller: Caller) -> None:
        """Record the messages that nodes have made of what the resume brought."""
        owner = self._owners[caller]
        if owner is None or owner == erasure.NOBODY:
            return
        is_other = caller.user not in (None, owner.user)
        self.answerer = None if is_other else owner
        speaker = caller.user if self._sharing else None
        arrivals = self._arrivals(call, speaker if is_other else owner.user, is_answer=True)
        if is_other and self.run_messages(call.messages_key).brought(call.messages):
            if self._sharing:
                self._owners[caller] = owner = Owner(owner.tenant, caller.user)  # What follows answers them.
            elif call.begins_turn:  # The graph loops through an interrupt, so this is no operator's answer.
                self._refuse(call, ownership.access_error(caller, self.record.thread_id, self.record.thread), caller)
        if arrivals:
            self._write(self._entry(owner, arrivals, is_branch=True))

    def _arrivals(
        self, call: NodeCall, user: str | None, *, is_answer: bool = False, with_first: bool = False
    ) -> dict[str, Arrival]:
        """The messages that the run has brought, and that are not on record yet."""
        thread, run_messages = self.record.thread, self.run_messages(call.messages_key)
        brought = run_messages.brought(run_messages.first) if with_first else []
        brought += run_messages.brought(call.messages)
        arrivals = {}
        for each in brought:
            is_last = each.id == brought[-1].id
            if known := thread.arrivals.get(each.key):
                if known.user == user and not each.is_history:
                    self.turn.add(each.key)  # The client is trying again.
                continue
            # A client that sends the thread's messages again does not make them its own.
            may_be_resent = each.is_history or each.is_repeat or self.record.thread_id is None
            if is_last or not (each.key in thread.hidden or (self.is_group and may_be_resent)):
                at, mode = self._said_at(call, each.id), self.options.mode or "on"
                arrival = Arrival(user, at, each.id, is_answer, run_messages.last_earlier, mode, self.options.project)
                arrivals[each.key] = arrival = arrival._replace(run_began=self._input.started)
                self.arrived.append(arrival)
                self.turn.add(each.key)
                if not each.is_history:
                    self.record.unstored.add(each.key)
        return arrivals

    def _said_at(self, call: NodeCall, id: str) -> str:
        """Now, but a message that is edited in the middle of a thread still comes before what the user said next."""
        times = {arrival.message_id: arrival.at for arrival in self.record.before.arrivals.values()}
        latest = next((call.messages[index].id for index, _ in user_messages(call.messages)), None)
        if id in times and latest != id and latest in times:
            return times[id]
        return (self.at.astimezone(self.timezone) if self.timezone else self.at).isoformat()

    def _unknown_inputs(
        self, call: NodeCall, messages: Sequence[BaseMessage]
    ) -> dict[str, tuple[str, checkpoints.PastInput]]:
        """By key, the id and the origin of each message that came in an earlier run of which there is no record."""
        thread, thread_id, saver = self.record.thread, self.record.thread_id, call.run.checkpointer
        brought = {each.key for each in self.run_messages(call.messages_key).brought(messages)}
        unknown = []
        for index, key in user_messages(messages):
            if key in thread.arrivals:
                break
            if key not in brought and key not in thread.hidden:
                unknown.append((index, key))
        if not (unknown and saver and thread_id and self.record.is_read) or thread.is_erased:
            return {}
        look = partial(checkpoints.past_inputs, saver, thread_id, call.messages_key, since=thread.written_at)
        past = self.record.ask_checkpointer(look, checkpoints.PastInputs())
        found = {}
        for index, key in reversed(unknown):
            id = message_id(messages, index)
            origin = past.given.get(id) or past.given.get(plain_text(messages[index]))
            if not thread.written_at:
                origin = origin or past.oldest.get(id)
            if origin:
                found[key] = (id, origin)
        return found

    def _adopted(
        self, unknown: dict[str, tuple[str, checkpoints.PastInput]], owner: Owner, paused_early: str | None
    ) -> tuple[dict[str, Arrival], list[str]]:
        """The arrivals of those messages that can be shown to be the owner's, and the keys of the refused ones."""
        # What has no stamp is nobody's, or the sole user's where no stranger can have brought it.
        is_new_to_memory = not self.record.thread.written_at
        arrivals, refused = {}, []
        for key, (id, origin) in unknown.items():
            if origin.is_refused:
                refused.append(key)
            elif origin.user == owner.user or (
                origin.user is None and not self.is_group and (is_new_to_memory or key == paused_early)
            ):
                age = timedelta(seconds=max(self._input.started - origin.at, 0))  # The app's clock may be its own.
                at, mode = (self.at - age).isoformat(), (key == paused_early and self.options.mode) or origin.mode
                arrivals[key] = Arrival(
                    owner.user, at, id, mode=mode, project=self.options.project, run_began=origin.at
                )
        return arrivals, refused

    def _reported_owner(self, call: NodeCall) -> Owner | None:
        return None if self._input.sets("memory_context") else reported_owner(call.state)

    def _entry(self, owner: Owner | None, arrivals: dict[str, Arrival], *, is_branch: bool = False) -> Entry:
        has_history = any(each.earlier for each in self._run_messages.values())
        return Entry(
            thread_id=self.record.thread_id or "",
            owner=owner,
            arrivals=arrivals,
            made=self._input.started,
            sharing=self._sharing,
            is_branch=is_branch,
            is_tentative=has_history and not self.record.is_verified,
            checkpointer=self._checkpointer,
            checkpoint=self._checkpoint,
        )

    def _write(self, entry: Entry, *, may_wait: bool = False) -> None:
        assert entry.owner
        if self.record.thread_id is None:  # With no thread to guard, a job may serve any tenant's users in one run.
            self.record.write(replace(entry, owner=Owner(None, entry.owner.user), is_branch=True))
            return
        self.record.write(entry, may_wait=may_wait)
        self._check_admitted(entry)

    def _check_admitted(self, entry: Entry) -> None:
        assert entry.owner
        if not self.record.thread.admits(entry.owner, sharing=entry.sharing or entry.is_branch):
            caller = Caller(entry.owner.user, entry.owner.tenant)
            raise ownership.access_error(caller, self.record.thread_id, self.record.thread)

    def _refuse(self, call: NodeCall, error: Exception, caller: Caller | None = None) -> NoReturn:
        """LangGraph has put the run's input in the thread already, so its owner's prompts have to leave it out."""
        if self.record.thread_id is not None:
            keys = self.run_messages(call.messages_key).added_keys(call.messages, self.record.thread.arrivals)
            if keys:
                entry = self._entry(None, dict.fromkeys(keys, Arrival(None, "")))
                self.record.write(replace(entry, refused=caller.owner if caller else None))
        raise error
