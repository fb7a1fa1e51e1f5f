"""Fixing each turn's owner, in the order in which a thread's turns began, however late the store answers.

A turn that the store could not note stays listed in the process and is noted with the next. Otherwise its words would
pass for those of whoever speaks in the thread after an outage.
"""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from langmem_nodes.errors import RunError
from langmem_nodes.recall.deadline import DATABASE, LateError, limited
from langmem_nodes.saving.secrets import clean
from langmem_nodes.store.cache import Cache
from langmem_nodes.tiers import erasure, turns
from langmem_nodes.tiers.backend import Backend
from langmem_nodes.tiers.owner import Owner
from langmem_nodes.tiers.turns import Tenure
from langmem_nodes.tiers.view import Services, View

logger = logging.getLogger(__name__)

_THREADS = 16_384
_RUNS = 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class Claim:
    """What a node knows of its turn without the store."""

    thread_id: str | None
    """`None` where nothing can be resumed, so that nothing needs noting."""
    turn: str
    asked: Owner | None
    agent: str | None
    starts: bool
    delegated: bool
    by_function: bool
    in_subgraph: bool

    def under(self, before: Tenure | None) -> Tenure | None:
        """The tenure that the turn falls under, unless it is a new turn."""
        if before is None:
            return None
        if self.turn and self.turn in before.turns:
            # Branches sent out in parallel share a turn, yet a function of the state may give each its own user.
            return replace(before, owner=self.asked) if self.by_function and self.in_subgraph and self.asked else before
        if self.delegated and not before.delegated and not self.by_function:
            return before
        # A resume may add the person's answer as a message of its own; the turn is still the one that was begun.
        if not self.asked and (self.delegated or not self.starts):
            return before
        return before if before.owner == self.asked and before.turns[-1] == self.turn else None


class Standing(NamedTuple):
    view: View
    since: str | None
    """The key of the first message that is this owner's, if the thread has changed hands."""


@dataclass(eq=False, slots=True)
class Ticket:
    """A claim's place in its thread's line."""

    claim: Claim
    line: "_Line"
    made: float = field(default_factory=time.time)
    missed: bool = False
    """The store failed it once, so other processes may have noted later turns."""
    tenure: Tenure | None = None


@dataclass(eq=False, slots=True)
class _Line:
    tickets: list[Ticket] = field(default_factory=list)
    noted: Tenure | None = None
    writing: threading.Lock = field(default_factory=threading.Lock)

    def settle(self, stored: Tenure | None) -> list[Tenure]:
        """Give each ticket its tenure. Returns those that the store does not have yet."""
        others_at = stored.noted_at if stored and stored != self.noted else 0
        now, begun = stored, []
        for ticket in self.tickets:
            claim, tenure = ticket.claim, ticket.claim.under(now)
            if tenure is None and claim.asked and ticket.missed and ticket.made < others_at:
                tenure = Tenure(claim.asked, (claim.turn,), since=claim.turn)
            elif tenure is None and claim.asked:
                tenure = now = turns.begun(now, claim.turn, claim.asked, delegated=claim.delegated)
                begun.append(now)
            ticket.tenure = ticket.tenure or tenure
        return begun


class Owners:
    """Use through `services.part`."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._lock = threading.Lock()
        self._lines: dict[str, _Line] = {}
        # Both hold the run too, so that its id is not used again.
        self._found: Cache[Hashable, tuple[object, Standing]] = Cache(size=_RUNS, seconds=600)
        self._unanswered: Cache[int, tuple[object, float] | None] = Cache(size=_RUNS, seconds=60)
        self._reached = False

    def found(self, run: object, claim: Claim) -> Standing | None:
        """What an earlier node of the run was told."""
        known = self._found.get((id(run), claim))
        return known[1] if known else None

    def ticket(self, claim: Claim) -> Ticket:
        if claim.thread_id is None:
            return Ticket(claim, _Line(), tenure=Tenure(claim.asked, ()) if claim.asked else None)
        with self._lock:
            line = self._lines.pop(claim.thread_id, _Line())
            self._lines[claim.thread_id] = line
            if len(self._lines) > _THREADS:
                del self._lines[next(iter(self._lines))]
            if not line.tickets or line.tickets[-1].claim != claim:
                line.tickets.append(Ticket(claim, line))
            return line.tickets[-1]

    def standing(self, backend: Backend, run: object, ticket: Ticket) -> Standing | None:
        """`None` when nobody is named and the turn is not one that was begun. It waits no longer than a recall."""
        claim, seconds, standing = ticket.claim, self._patience(run, ticket.claim), None
        try:
            noted = self._settle(backend, ticket, seconds)
            if tenure := ticket.tenure:
                view = View(self._services, backend, replace(tenure.owner, agent=claim.agent))
                pin = partial(erasure.pinned, view, run, claim.turn)
                standing = Standing(limited(self._services, "owner", pin, seconds, who=DATABASE), tenure.since)
        except RunError as error:
            ticket.missed = True
            if not isinstance(error, LateError):
                self._unanswered.put(id(run), None)
            raise
        self._reached = True
        self._unanswered.put(id(run), None)
        if standing and noted:
            self._found.put((id(run), claim), (run, standing))
        return standing

    def erase(self, covers: Callable[[Owner], bool]) -> None:
        self._found.clear()
        with self._lock:
            for ticket in (ticket for line in self._lines.values() for ticket in line.tickets):
                if ticket.claim.asked and covers(ticket.claim.asked):
                    ticket.claim, ticket.tenure = replace(ticket.claim, asked=erasure.NOBODY), None

    def _patience(self, run: object, claim: Claim) -> float:
        """A run waits in full once a minute. In between, its nodes only look whether the store is back."""
        settings = self._services.settings
        seconds = settings.recall.deadline_seconds
        if not (self._reached or claim.starts):  # No recall has waited for the store to set itself up.
            seconds = max(seconds, settings.saving.store_seconds)
        if waiting := self._unanswered.get(id(run)):
            return max(waiting[1] + seconds - time.monotonic(), settings.recall.deadline_seconds / 10)
        self._unanswered.put(id(run), (run, time.monotonic()))
        return seconds

    def _settle(self, backend: Backend, ticket: Ticket, seconds: float) -> bool:
        """Whether the store has the turn now. If it only cannot write, as on a full disk, recall can go on."""
        line, thread_id, strict = ticket.line, ticket.claim.thread_id, self._services.settings.strict
        if thread_id is None or ticket not in line.tickets:
            return True
        stored = limited(self._services, "owner", lambda: turns.tenure(backend, thread_id), seconds, who=DATABASE)
        with self._lock:
            tickets, begun = set(line.tickets), line.settle(stored)
            last = line.tickets[-1] if line.tickets else None
            if not begun:
                line.tickets = []
                return True

        def note() -> None:
            with line.writing:
                # A write that had to wait must not undo a later one.
                if last in line.tickets:
                    turns.note(backend, thread_id, begun)
                    with self._lock:
                        line.noted, line.tickets = begun[-1], [t for t in line.tickets if t not in tickets]

        try:
            limited(self._services, "noting", note, seconds if strict else seconds / 4, who=DATABASE)
        except RunError as error:
            if strict:
                raise
            logger.warning("Whose turn this is could not be stored yet: %s", clean(str(error), self._services.settings))
            ticket.missed = True
            return False
        return True
