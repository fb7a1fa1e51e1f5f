"""A run's copy of its thread's record, which it reads once and writes through."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from langmem_nodes._analysis.redaction import clean_error
from langmem_nodes._core.deadlines import DATABASE, LateError
from langmem_nodes._repo import Backend, Components, Owner, erasure, thread_records
from langmem_nodes._repo.spool import checkpointers_in_use, spool_of
from langmem_nodes._repo.thread_records import Entry, Thread
from langmem_nodes._turn import checkpoints
from langmem_nodes._turn.components import TurnComponents
from langmem_nodes._turn.ownership import Caller
from langmem_nodes.errors import RunError

logger = logging.getLogger(__name__)
T = TypeVar("T")

_PATIENT_AGAIN_SECONDS = 60


class RunRecord:
    """With no checkpointer, `thread_id` is `None`, and the record lasts only for the run."""

    def __init__(
        self, components: Components, shared: TurnComponents, backend: Backend, thread_id: str | None, started: float
    ) -> None:
        self._components, self._shared, self._backend = components, shared, backend
        self._started = started
        self._unanswered_since: float | None = None
        self._has_written = False
        self.store, self.thread_id = backend.store, thread_id
        self.thread = self.before = Thread()
        """The record as it is, and as it was before this run."""
        self.is_read = thread_id is None
        self.is_verified = True
        """False when nothing can say whose the thread's earlier messages are."""
        self.failure: RunError | None = None
        """Why the store did not take the last read or write."""
        self.unstored: set[str] = set()
        """The keys of the messages that arrived in this run, or while the store was down."""
        self.caller_at_start: Caller | None = None
        """Whom the run named before any node ran; `None` if that depends on the state, or was not asked."""
        self.waiting: Entry | None = None
        """An entry that `thread` has already, and that waits to be stored with the user's words."""
        self._epochs: dict[Owner, int] = {}

    def read(self, caller: Owner | None, reported: Owner | None = None, *, recalls: bool) -> None:
        """Get the stored record, or in an outage the last one seen, and add what has not reached the store yet."""
        assert self.thread_id is not None
        spool = spool_of(self._backend)
        waiting = self._shared.held.entries(self._backend, self.thread_id)
        try:
            thread, epochs = self.ask(partial(self._stored, self.thread_id, caller), recalls=recalls)
            self._epochs = epochs | self._epochs
            self.is_read, self.failure = True, None
            spool.note_thread(self.thread_id, thread)
        except RunError as error:
            self.failure = error
            thread = spool.known_thread(self.thread_id)
        thread = _assumed(thread, reported)
        self.is_verified = self.is_read or thread.is_claimed
        for entry in waiting:
            if entry.is_tentative and not self.is_verified and caller not in (None, entry.owner):
                entry = replace(entry, owner=None)  # Neither of the two may shut the other out, nor read their words.
            thread = thread.after(entry)
            self.unstored.update(entry.arrivals)
        self.thread = thread
        # After an outage it is read again, and then has this run's own arrivals.
        self.before = self.before if self._has_written else thread

    def _stored(self, thread_id: str, caller: Owner | None) -> tuple[Thread, dict[Owner, int]]:
        """The record and the caller's erasure epoch, in one read."""
        with self._backend.gathering(erasure.addresses(caller) if caller else ()):
            thread = thread_records.read(self._backend, thread_id)
            return thread, {caller: erasure.epoch_at(self._backend, caller, self._started)} if caller else {}

    def epoch(self, owner: Owner, *, recalls: bool) -> int:
        """The owner's `erasure.epoch` when the run began."""
        if owner not in self._epochs:
            read = partial(erasure.epoch_at, self._backend, owner, self._started)
            self._epochs[owner] = self.ask(read, recalls=recalls)
        return self._epochs[owner]

    def assume(self, reported: Owner | None) -> None:
        """Take the thread for that of the user whom its checkpoint names."""
        self.thread = self.before = _assumed(self.thread, reported)

    def was_deleted(self) -> bool:
        """Whether the record is of an earlier thread with this id, which no checkpointer has any more."""
        if not (self.thread_id and self.is_read and 0 < self.thread.written_at < self._started):
            return False
        looks = (
            partial(checkpoints.began_before, saver, self.thread_id, self._started)
            for saver in checkpointers_in_use(self._backend)
        )
        return not any(self.ask_checkpointer(look, True) for look in looks)

    def may_be_erased(self) -> bool:
        return spool_of(self._backend).erased_at >= self._started

    def ask_checkpointer(self, read: Callable[[], T], otherwise: T) -> T:
        seconds = self._components.settings.saving.store_seconds
        try:
            return self._components.deadlines.call("checkpoints", read, seconds, who="The checkpointer")
        except RunError:
            return otherwise

    def write(self, entry: Entry, *, may_wait: bool = False) -> None:
        """Store the entry, or hold it. If the store only cannot write, as on a full disk, recall can go on.

        With `may_wait`, one that only goes on with the user's own thread is left for `write_with` or `store_waiting`.
        """
        self.store_waiting()
        before, self.thread, self._has_written = self.thread, self.thread.after(entry), True
        if self.thread_id is None or (self.thread == before and before.written_at):
            return
        is_own = before.written_at and entry.owner and entry.owner == before.sole_user
        if may_wait and is_own and not (self.failure or self._shared.held.entries(self._backend, self.thread_id)):
            self.waiting = entry
        else:
            self._store(entry, before.sole_user if before.written_at else None)

    def write_with(self, write: Callable[[Entry | None], Thread | None]) -> None:
        """Make a write of the user's that may take the waiting entry along. It gives the record if it has."""
        entry = self.waiting
        try:
            stored = self.write_quickly(partial(write, entry))
        except RunError as error:
            if entry and not isinstance(error, erasure.ErasedError):
                self._fail(error)
            raise
        if entry and stored:
            self.waiting = None
            spool_of(self._backend).note_thread(entry.thread_id, stored)

    def store_waiting(self) -> None:
        entry, self.waiting = self.waiting, None
        if entry:
            self._store(entry, entry.owner)

    def _fail(self, error: RunError) -> None:
        self.failure = error
        logger.warning("Whose turn this is could not be stored yet: %s", clean_error(error, self._components.settings))

    def _store(self, entry: Entry, sole_user: Owner | None) -> None:
        held = self._shared.held
        if self.failure:
            held.add_entry(self._backend, entry)
            return
        try:
            stored = self.write_quickly(partial(held.record, self._backend, entry, sole_user))
        except RunError as error:
            held.add_entry(self._backend, entry)
            self._fail(error)
            return
        if entry.owner and not stored.admits(entry.owner, sharing=entry.sharing):
            self.thread = stored  # Another user has claimed the thread just now.

    def write_quickly(self, write: Callable[[], T]) -> T:
        """A write that the turn can do without, and so waits little for."""
        settings = self._components.settings
        seconds = settings.recall.deadline_seconds / (1 if settings.strict else 4)
        return self._components.deadlines.call("noting", write, seconds, who=DATABASE)

    def ask(self, read: Callable[[], T], *, recalls: bool) -> T:
        """A run waits for the database in full once a minute. In between, its nodes only look whether it is back."""
        settings = self._components.settings
        seconds, since = settings.recall.deadline_seconds, time.monotonic()
        if not (self._shared.has_reached_store or recalls):  # No recall has waited for the store to set itself up.
            seconds = max(seconds, settings.saving.store_seconds)
        if self._unanswered_since is not None and since - self._unanswered_since < _PATIENT_AGAIN_SECONDS:
            seconds, since = settings.recall.deadline_seconds / 10, self._unanswered_since
        try:
            result = self._components.deadlines.call("owner", read, seconds, who=DATABASE)
        except RunError as error:
            self._unanswered_since = since if isinstance(error, LateError) else None
            raise
        self._unanswered_since = None
        self._shared.has_reached_store = True
        return result


def _assumed(thread: Thread, reported: Owner | None) -> Thread:
    """A client can set what a checkpoint reports, so that counts only for want of a record."""
    if reported and reported.user and not (thread.is_claimed or thread.is_erased):
        return replace(thread, tenant=reported.tenant, users=(reported.user,))
    return thread
