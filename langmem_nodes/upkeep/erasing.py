"""Erasing a user, an agent's private part, or a tenant, from every place that holds their words."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from langmem_nodes.errors import RunError
from langmem_nodes.tiers import turns
from langmem_nodes.tiers.backend import Backend
from langmem_nodes.tiers.embedding_cache import clear_shared, forget_texts
from langmem_nodes.tiers.extent import Extent
from langmem_nodes.tiers.owner import RECORD_SECTIONS, Owner, Section
from langmem_nodes.tiers.shelves import shelves
from langmem_nodes.tiers.view import Services
from langmem_nodes.upkeep.reports import EraseReport

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

logger = logging.getLogger(__name__)


def erase(services: Services, backend: Backend, owner: Owner, thread_ids: Sequence[str]) -> EraseReport:
    """A user with every agent's part; one agent's part; or what a tenant shares."""
    return _Erasure(services, Extent.of_owner(backend, owner)).run(thread_ids)


def erase_tenant(services: Services, backend: Backend, tenant: str, thread_ids: Sequence[str]) -> EraseReport:
    return _Erasure(services, Extent.of_tenant(backend, tenant)).run(thread_ids)


class _Erasure:
    """Each step can be repeated, and what lists the threads goes last, so an erase that was cut short can be rerun."""

    def __init__(self, services: Services, extent: Extent) -> None:
        self.services, self.extent, self.backend = services, extent, extent.backend
        self.report = EraseReport()

    def run(self, named: Sequence[str]) -> EraseReport:
        self.extent.raise_epoch()
        self.services.erase(self.extent.covers)
        self.threads(named)
        counts = self.extent.wipe()
        self.report.records = sum(counts[section] for section in RECORD_SECTIONS)
        self.report.messages, self.report.jobs = counts[Section.LOG], counts[Section.QUEUE]
        self.working_tier()
        self.services.erase(self.extent.covers)
        self.scrub()
        for problem in self.report.not_reached:
            logger.warning("The erase is not complete. %s", problem)
        return self.report

    def threads(self, named: Sequence[str]) -> None:
        """Delete the threads, or at least see to it that their history is not saved again."""
        joined, logged = self.extent.threads()
        threads, saver = sorted({*named, *joined, *logged}), self.services.checkpointer
        shared = [t for t in threads if saver and t not in named and self.is_shared(saver, t, joined=t in joined)]
        for thread in threads:
            self.extent.disown(thread)
        if saver is None:
            self.leave(threads, "Memory has no checkpointer. Pass Memory(checkpointer=...), or delete them yourself.")
            return
        self.leave(shared, "other users have turns in them. Name them in thread_ids to delete them all the same.")
        self.delete(saver, sorted({*threads} - {*shared}))

    def leave(self, threads: Sequence[str], reason: str) -> None:
        if threads:
            self.report.threads_left += threads
            self.report.not_reached.append(f"{len(threads)} thread(s) were not deleted: {reason}")

    def is_shared(self, saver: "BaseCheckpointSaver[Any]", thread: str, *, joined: bool) -> bool:
        """Whether the thread holds someone else's words. Two quick looks mostly spare a search of the whole store."""
        tenure = turns.tenure(self.backend, thread)
        if tenure and self.extent.covers(tenure.owner) and not tenure.since:
            return False
        with suppress(Exception):  # A checkpointer that is down is reported when it is asked to delete.
            if saver.get_tuple({"configurable": {"thread_id": thread}}) is None:
                return False
        return self.extent.has_others(thread, joined=joined)

    def delete(self, saver: "BaseCheckpointSaver[Any]", threads: Sequence[str]) -> None:
        # One call for all, since a saver may rewrite its file after each. Not every saver has it.
        with suppress(Exception):
            if len(threads) > 1:
                saver.prune(threads, strategy="delete")
                self.report.threads += threads
                return
        failed: dict[str, list[str]] = {}
        for thread in threads:
            try:
                saver.delete_thread(thread)
                self.report.threads.append(thread)
            except Exception as error:
                failed.setdefault(f"{type(error).__name__}: {error}", []).append(thread)
        for why, left in failed.items():
            self.leave(left, f"the checkpointer failed ({why}). Name them in thread_ids to try again.")

    def working_tier(self) -> None:
        forget_texts()
        with self.trying("Notes and cached embeddings may remain"):
            self.report.notes += shelves(self.services).clear(self.extent.keys)
            clear_shared(self.services)

    def scrub(self) -> None:
        problem = "Deleted data may remain in the store's files or index"
        with self.trying(problem):
            if self.backend.extras and not self.backend.extras.scrub():
                self.report.not_reached.append(f"{problem}: part of it is busy or down. Erase again later.")

    @contextmanager
    def trying(self, problem: str) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            self.report.not_reached.append(f"{problem}: {str(error).rstrip('.')}. Erase again when it is back.")
