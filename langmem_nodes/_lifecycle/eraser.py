"""Erasing a user, an agent's private part, or a tenant, from the store, the caches and the checkpointers."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, TypeAlias

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import BaseCheckpointSaver

from langmem_checkpointers import CompactSaver
from langmem_nodes._repo import Components, Scope, Space, embedding_cache, forgotten, privacy, spool, thread_records
from langmem_nodes._repo.extent import Extent
from langmem_nodes._repo.owner import RECORD_SECTIONS, Owner, Section, owners
from langmem_nodes._text.content import plain_text
from langmem_nodes._text.messages import role_of
from langmem_nodes.errors import RunError
from langmem_nodes.records import digest

logger = logging.getLogger(__name__)

_Saver: TypeAlias = BaseCheckpointSaver[Any]

_DISTINCTIVE_CHARS = 12
_CHECKPOINTS_READ = 8
_NOT_FOUND = "their checkpointer was not found. Pass it as Memory(checkpointer=...), and name them in thread_ids."
_SHARED = "other users have turns in them. Name them in thread_ids to delete them all the same."
_NOT_SCRUBBED = "Deleted data may remain in the store's files or index"


@dataclass(slots=True, kw_only=True)
class EraseReport:
    """What an erase reached, and what it could not. Erasing again tries the rest.

    Example:
        >>> _ = ada.remember("I live in Oslo")
        >>> report = ada.erase()
        >>> report.records, report.complete
        (1, True)
    """

    records: int = 0
    messages: int = 0
    notes: int = 0
    jobs: int = 0
    """Saves that were queued, held or left by unfinished turns."""
    threads: list[str] = field(default_factory=list)
    """The threads deleted from the checkpointer."""
    threads_left: list[str] = field(default_factory=list)
    """Threads that may still hold the user's words. Memory no longer lists them: pass them as `thread_ids`."""
    not_reached: list[str] = field(default_factory=list)
    """What may remain, why, and what to do about it."""

    @property
    def complete(self) -> bool:
        """Whether nothing may remain."""
        return not self.not_reached

    def to_json(self) -> dict[str, Any]:
        """The report as a dict that `json.dumps` takes."""
        return asdict(self) | {"complete": self.complete}


def erase(components: Components, extent: Extent, thread_ids: Sequence[str]) -> EraseReport:
    """Each step can be repeated, and what lists the threads goes last, so an erase that was cut short can be rerun."""
    report, extras = EraseReport(), extent.backend.extras

    def drop_from_process() -> None:
        components.revision += 1
        components.access_counts.erase(extent.covers)

    extent.raise_epoch()
    drop_from_process()
    spool.spool_of(extent.backend).locate(extent.backend)
    _delete_threads(components, extent, thread_ids, report)
    _keep_out(components, extent)
    for owner in owners(extent.backend, extent.prefix):
        if owner.user is not None and not owner.is_part and extent.covers(owner):
            privacy.keep_switch(Scope(components, extent.backend, owner))
    counts = extent.wipe()
    report.records = sum(counts[section] for section in RECORD_SECTIONS)
    report.messages, report.jobs = counts[Section.LOG], counts[Section.QUEUE] + counts[Section.SHOWN]
    with _trying(report, "Held saves may remain"):
        report.jobs += spool.spool_of(extent.backend).erase(extent.keys)
    embedding_cache.forget_texts()
    with _trying(report, "Notes and cached embeddings may remain"):
        report.notes += components.notes.clear(extent.keys)
        embedding_cache.clear_shared(components)
    drop_from_process()
    with _trying(report, _NOT_SCRUBBED):
        if extras and not extras.scrub():
            why = extras.outage() or "part of it is busy or down"
            report.not_reached.append(f"{_NOT_SCRUBBED}: {why.rstrip('.')}. Erase again later.")
    for problem in report.not_reached:
        logger.warning("The erase is not complete. %s", problem)
    if components.listener:
        components.listener.tell(extent.owner or Owner(extent.tenant), "erased" if extent.owner else "tenant_erased")
    return report


def _keep_out(components: Components, extent: Extent) -> None:
    """An erased project's threads are the user's, and stay. Its turns in them are neither shown nor saved again."""
    owner = extent.owner
    if not owner or owner.project is None or owner.agent is not None:
        return
    with Space(extent.backend, owner.general).edit() as draft:
        for thread_id, signs in _signs(extent).items():
            ids = signs.message_ids
            forgotten.hide_messages(draft, thread_id, ids, components.now())
            privacy.withhold(draft, thread_id, map(privacy.id_key, ids))


@contextmanager
def _trying(report: EraseReport, problem: str) -> Iterator[None]:
    try:
        yield
    except (RunError, OSError) as error:
        report.not_reached.append(f"{problem}: {str(error).rstrip('.')}. Erase again when it is back.")


def _delete_threads(components: Components, extent: Extent, named: Sequence[str], report: EraseReport) -> None:
    """Delete the threads, or at least see to it that their messages are neither shown nor saved again."""
    backend = extent.backend
    joined, logged = extent.threads()
    signs = _signs(extent)
    held = spool.spool_of(backend).entries
    # A thread that was begun in an outage is listed only there.
    for entry in map(thread_records.load_entry, filter(None, map(held.get, held.names()))):
        if entry.owner and extent.covers(entry.owner):
            thread_records.record(backend, entry)
            joined.setdefault(entry.thread_id, entry.checkpointer)
            signs[entry.thread_id].checkpoints.add(entry.checkpoint)
    refused = set(thread_records.take_refusals(backend, extent.keys) if len(extent.keys) < 3 else ())
    threads = sorted({*named, *joined, *logged, *refused})
    if not threads:
        return
    with spool.checkpointer_beside_store(backend) as beside:
        savers = _distinct([components.checkpointer, *spool.checkpointers_in_use(backend), beside])
        holders = {}
        for thread in threads:
            is_theirs = partial(_is_theirs, extent, thread, signs[thread])
            name, is_asked = joined.get(thread), thread in named
            holders[thread] = _holders(savers, components.checkpointer, thread, name, is_theirs, is_asked=is_asked)
        left: dict[str, str] = {}
        for thread in threads:
            if not holders[thread]:
                left[thread] = _NOT_FOUND
            elif thread not in named and _is_shared(extent, holders[thread], thread, joined=thread in joined):
                left[thread] = _SHARED
        failures: dict[str, list[str]] = {thread: [] for thread in threads}
        for saver in savers:
            doomed = [thread for thread in threads if thread not in left and saver in holders[thread]]
            for thread, why in _delete(saver, doomed).items():
                failures[thread].append(why)
    for thread, reasons in failures.items():
        if reasons and len(reasons) == len(holders[thread]):
            left[thread] = f"the checkpointer failed ({reasons[0]}). Name them in thread_ids to try again."
    for thread in threads:
        thread_records.disown(backend, thread, extent.covers, signs[thread].message_ids if thread in left else ())
    report.threads += [thread for thread in threads if thread not in left]
    for thread in logged.keys() - {*named, *joined, *refused}:
        if logged[thread] and not holders[thread]:  # It came from a file, and no graph has run in it since.
            del left[thread]
    report.threads_left += sorted(left)
    for reason in dict.fromkeys(left.values()):
        report.not_reached.append(f"{list(left.values()).count(reason)} thread(s) were not deleted: {reason}")


@dataclass(slots=True)
class _Signs:
    """What tells a thread of the erased users' from another that has its id."""

    checkpoints: set[str] = field(default_factory=set)
    message_ids: list[str] = field(default_factory=list)
    texts: set[str] = field(default_factory=set)


def _signs(extent: Extent) -> defaultdict[str | None, _Signs]:
    """By thread, from the erased users' logs and lists of threads."""
    found: defaultdict[str | None, _Signs] = defaultdict(_Signs)
    for owner in owners(extent.backend, extent.prefix):
        space = Space(extent.backend, owner)
        for value in space.values(thread_records.JOINED).values():
            found[value.get("thread_id")].checkpoints.add(value.get("checkpoint", ""))
        for passage in space.scan(Section.LOG):
            signs = found[passage.source.thread_id]
            signs.message_ids += filter(None, [passage.source.message_id])
            if passage.source.role == "user" and len(passage.text) >= _DISTINCTIVE_CHARS:
                signs.texts.add(passage.text.strip())
    return found


def _distinct(savers: Sequence[_Saver | None]) -> list[_Saver]:
    """One for each `CompactSaver` database, since each deletion may rewrite the file."""
    found: dict[object, _Saver] = {}
    for saver in savers:
        if saver is not None:
            found.setdefault(spool.checkpointer_name(saver) if isinstance(saver, CompactSaver) else id(saver), saver)
    return list(found.values())


def _holders(
    savers: Sequence[_Saver],
    given: _Saver | None,
    thread: str,
    name: str | None,
    is_theirs: Callable[[_Saver], bool],
    *,
    is_asked: bool,
) -> list[_Saver]:
    """The savers to delete a thread from. `name` is that of the saver that it ran with, if that is known.

    A thread with this id may be another graph's, so that a saver has one is not enough.
    """
    has_it = {id(saver): _has(saver, thread) for saver in savers}
    found = []
    for saver in savers:
        is_own_database = isinstance(saver, CompactSaver) and spool.checkpointer_name(saver) == name
        is_unreadable = has_it[id(saver)] is None and isinstance(saver, CompactSaver)
        may_be_compact = not name or name.startswith(CompactSaver.__name__)
        if is_own_database or (is_unreadable and may_be_compact) or (has_it[id(saver)] and is_theirs(saver)):
            found.append(saver)
    if given is not None and not found and (is_asked or not name or spool.checkpointer_name(given) == name):
        return [given]  # The app has said that this is its graph's.
    having = [saver for saver in savers if has_it[id(saver)]]
    return having if is_asked and not found and len(having) == 1 else found


def _is_theirs(extent: Extent, thread: str, signs: _Signs, saver: _Saver) -> bool:
    """Whether the saver's thread has a checkpoint or a message that memory knows, or names an erased user."""
    config = {"thread_id": thread, "checkpoint_ns": ""}
    record = thread_records.read(extent.backend, thread)
    keys = {*record.arrivals, *record.hidden}
    ids = {id for id in signs.message_ids if len(id) >= _DISTINCTIVE_CHARS}
    with suppress(Exception):
        for checkpoint in filter(None, signs.checkpoints):
            saved = saver.get_tuple({"configurable": config | {"checkpoint_id": checkpoint}})
            if saved and saved.checkpoint["id"] == checkpoint:
                return True
        for saved in list(saver.list({"configurable": config}, limit=_CHECKPOINTS_READ)):
            state = saved.checkpoint["channel_values"]
            for report in state.get("memory_context", {}).values():
                if report.get("user") and extent.covers(Owner(report.get("tenant"), report["user"])):
                    return True
            for held in (value for value in state.values() if isinstance(value, list)):
                for index, message in enumerate(held):
                    if isinstance(message, BaseMessage) and role_of(message) == "user":
                        text = plain_text(message)
                        if (
                            digest(message.id or index, text) in keys
                            or message.id in ids
                            or text.strip() in signs.texts
                        ):
                            return True
    return False


def _has(saver: _Saver, thread: str) -> bool | None:
    """`None` if the saver is down, or cannot read the thread, as when it lacks the key that the app encrypts with."""
    with suppress(Exception):
        return saver.get_tuple({"configurable": {"thread_id": thread}}) is not None
    return None


def _is_shared(extent: Extent, holders: Sequence[_Saver], thread: str, *, joined: bool) -> bool:
    """Whether the thread holds someone else's words. Two quick looks mostly spare a search of the whole store."""
    record = thread_records.read(extent.backend, thread)
    if record.users and not record.is_shared and extent.covers(Owner(record.tenant, record.users[0])):
        return False
    if record.is_claimed and not (joined or record.is_shared):
        return True
    if all(_has(saver, thread) is False for saver in holders):
        return False
    return extent.has_others(thread, joined=joined)


def _delete(saver: _Saver, threads: Sequence[str]) -> dict[str, str]:
    """Gives the reason for each thread that could not be deleted."""
    # One call for all, since a saver may rewrite its file after each. Not every saver has it.
    with suppress(Exception):
        if len(threads) > 1:
            saver.prune(threads, strategy="delete")
            return {}
    failures = {}
    for thread in threads:
        try:
            saver.delete_thread(thread)
        except Exception as error:
            failures[thread] = f"{type(error).__name__}: {error}"
    return failures
