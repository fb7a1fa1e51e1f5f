"""Erasing a user, an agent's private part, or a tenant, from every place that holds their words."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from langgraph.store.base import PutOp

from langmem_nodes import inputs
from langmem_nodes.errors import RunError
from langmem_nodes.store.extras import Namespace
from langmem_nodes.tiers import erasure, turns
from langmem_nodes.tiers.backend import Backend
from langmem_nodes.tiers.embedding_cache import clear_shared, forget_texts
from langmem_nodes.tiers.log import thread_key
from langmem_nodes.tiers.owner import ROOT, Owner, Section, owners, system_namespace, tenant_root
from langmem_nodes.tiers.shelves import shelves
from langmem_nodes.tiers.view import Services
from langmem_nodes.upkeep.reports import EraseReport

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

logger = logging.getLogger(__name__)

_RECORDS = (Section.KNOWN, Section.BACKGROUND, Section.KNOWLEDGE, Section.LESSONS)
_QUEUE = "queue"
_DELETES = 2000


def thread_list(ids: object) -> list[str]:
    """One thread id or several, checked."""
    several = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
    return [inputs.storable(inputs.identifier(id, "A thread id")) for id in several]


def erase(services: Services, backend: Backend, owner: Owner, thread_ids: Sequence[str]) -> EraseReport:
    """A user with every agent's part; one agent's part; or what a tenant shares."""
    keys = erasure.keys(owner)[: 3 if owner.agent else 2]
    return _Erasure(services, backend, owner.namespace("")[:-1], keys).run([owner], thread_ids)


def erase_tenant(services: Services, backend: Backend, tenant: str, thread_ids: Sequence[str]) -> EraseReport:
    return _Erasure(services, backend, tenant_root(tenant), erasure.keys(Owner(tenant))[:1]).run([], thread_ids)


class _Erasure:
    """Each step can be repeated, and what lists the threads goes last, so an erase that was cut short can be rerun."""

    def __init__(self, services: Services, backend: Backend, prefix: Namespace, keys: Sequence[str]) -> None:
        self.services, self.backend, self.prefix, self.keys = services, backend, prefix, keys
        self.report = EraseReport()

    def run(self, known: Sequence[Owner], named: Sequence[str]) -> EraseReport:
        with self.backend.lock(self.prefix[:3]):
            erasure.raise_epoch(self.backend, self.keys[-1])
        self.services.erase(self.covers)
        self.threads(named)
        found = [*known, *(owner for owner in owners(self.backend, self.prefix[:3]) if self.covers(owner))]
        for root in dict.fromkeys(owner.root for owner in found):
            with self.backend.lock(root):
                self.wipe(max(root, self.prefix, key=len))
        self.backend.write([PutOp(system_namespace(_QUEUE), owner.key, None) for owner in dict.fromkeys(found)])
        self.working_tier()
        self.services.erase(self.covers)
        self.scrub()
        for problem in self.report.not_reached:
            logger.warning("The erase is not complete. %s", problem)
        return self.report

    def covers(self, owner: Owner) -> bool:
        return self.keys[-1] in erasure.keys(owner)

    def wipe(self, prefix: Namespace) -> None:
        items = self.backend.scan(prefix)
        counts = Counter(item.namespace[-1] for item in items if not _later_part(item.namespace, item.value))
        self.report.records += sum(counts[section] for section in _RECORDS)
        self.report.messages += counts[Section.LOG]
        self.report.jobs += counts[_QUEUE]
        for first in range(0, len(items), _DELETES):
            self.backend.write([PutOp(item.namespace, item.key, None) for item in items[first : first + _DELETES]])

    def threads(self, named: Sequence[str]) -> None:
        """Delete the threads, or at least see to it that their history is not saved again."""
        # A thread is the user's, not one agent's.
        joined, logged = (set(), set()) if len(self.keys) == 3 else self.listed()
        threads, saver = sorted({*named, *joined, *logged}), self.services.checkpointer
        shared = [t for t in threads if saver and t not in named and self.is_shared(saver, t, joined=t in joined)]
        for thread in threads:
            self.disown(thread)
        if saver is None:
            self.leave(threads, "Memory has no checkpointer. Pass Memory(checkpointer=...), or delete them yourself.")
            return
        self.leave(shared, "other users have turns in them. Name them in thread_ids to delete them all the same.")
        self.delete(saver, sorted({*threads} - {*shared}))

    def leave(self, threads: Sequence[str], reason: str) -> None:
        if threads:
            self.report.threads_left += threads
            self.report.not_reached.append(f"{len(threads)} thread(s) were not deleted: {reason}")

    def listed(self) -> tuple[set[str], set[str]]:
        """The threads in which the owners had a turn, and those from which their messages were logged."""
        found: dict[str, set[str]] = {turns.JOINED: set(), Section.THREADS: set()}
        for owner in owners(self.backend, self.prefix):
            for section, threads in found.items():
                items = self.backend.scan(owner.namespace(section))
                threads.update(id for item in items if isinstance(id := item.value.get("thread_id"), str))
        return found[turns.JOINED], found[Section.THREADS]

    def disown(self, thread: str) -> None:
        """The next turn then finds that the thread has changed hands, and saves nothing from before."""
        before = turns.tenure(self.backend, thread)
        if before is None or self.covers(before.owner):
            value = {"tenant": erasure.NOBODY.tenant, "user": erasure.NOBODY.user}
            keys = list(before.turns) if before else ["erased"]
            self.backend.write([PutOp(turns.TURNS, thread_key(thread), {**value, "turns": keys}, index=False)])

    def is_shared(self, saver: "BaseCheckpointSaver[Any]", thread: str, *, joined: bool) -> bool:
        """Whether the thread holds someone else's words. Two quick looks mostly spare a search of the whole store."""
        tenure = turns.tenure(self.backend, thread)
        if tenure and self.covers(tenure.owner) and not tenure.since:
            return False
        with suppress(Exception):  # A checkpointer that is down is reported when it is asked to delete.
            if saver.get_tuple({"configurable": {"thread_id": thread}}) is None:
                return False
        return any(
            item.namespace[-1] in ((turns.JOINED,) if joined else (turns.JOINED, Section.THREADS))
            and tuple(item.namespace[: len(self.prefix)]) != self.prefix
            for item in self.backend.scan((ROOT,), {"thread_id": thread})
        )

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
            self.report.notes += shelves(self.services).clear(self.keys)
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


def _later_part(namespace: Namespace, value: dict[str, object]) -> bool:
    details = value.get("details")
    return namespace[-1] == Section.LOG and isinstance(details, dict) and bool(details.get("part"))
