"""Looking after whole threads, without their graph: listing, reading, copying, importing, pruning and retention."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import groupby
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _Transcript, _TranscriptRef
from langgraph.types import Overwrite

from langmem_checkpointers import _reader, _removal, _writer
from langmem_checkpointers._codec import DamageError, namespace_key, to_text
from langmem_checkpointers._reader import address
from langmem_checkpointers._removal import Key, Outline
from langmem_checkpointers._storage import Storage, claim_thread
from langmem_checkpointers._tables import CHECKPOINTS, COLUMNS, ITEMS, TRANSCRIPTS, WRITES
from langmem_checkpointers._thread import ITEMS_PER_THREAD, Thread
from langmem_checkpointers._writer import EPOCH, MICROSECOND, microseconds, run_key
from langmem_nodes.errors import DamagedDataError, InputError


@dataclass(frozen=True)
class ThreadInfo:
    """One stored thread, as `CompactSaver.list_threads` returns it.

    Attributes:
        thread_id: The id from the run's config, as a string.
        checkpoints: How many are stored, those of subgraphs included.
        size_bytes: Its compressed data, without the database's keys, indexes and free space.
        last_activity: When it was last written to, in UTC.
    """

    thread_id: str
    checkpoints: int
    size_bytes: int
    last_activity: datetime


@dataclass(frozen=True)
class RetentionReport:
    """What `CompactSaver.apply_retention` removed, or in a dry run would remove.

    Attributes:
        expired_threads: The idle threads that were deleted whole.
        removed_checkpoints: How many checkpoints were removed from the threads that remain.
        freed_bytes: Counted as in `ThreadInfo.size_bytes`, so the file may shrink by more, or not yet at all.
    """

    expired_threads: tuple[str, ...] = ()
    removed_checkpoints: int = 0
    freed_bytes: int = 0


def check_ids(ids: Iterable[object], what: str) -> list[str]:
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise InputError(f"{what} must be a list of ids, not {ids!r}. Pass [{ids!r}].")
    return [str(id) for id in ids]


def check_count(name: str, count: object, least: int) -> None:
    if count is not None and (type(count) is not int or count < least):
        raise InputError(f"{name} is {count!r}. Pass a whole number of {least} or more.")


def list_threads(storage: Storage, limit: int | None) -> list[ThreadInfo]:
    query = "SELECT name, checkpoints, size, active_at FROM langmem_threads WHERE checkpoints > 0 OR writes > 0"
    with storage.connect("statements") as sql:
        rows = sql.rows(f"{query} ORDER BY active_at DESC, id DESC" + ("" if limit is None else f" LIMIT {limit}"))
    return [
        ThreadInfo(to_text(name), count, size, EPOCH + timedelta(microseconds=at)) for name, count, size, at in rows
    ]


def current_messages(thread: Thread, key: str) -> list[Any]:
    """The list under `key` in the newest checkpoint, whichever kind of channel keeps it."""
    latest = _reader.get_tuple(thread, "", None)
    if latest is None or key not in latest.checkpoint["channel_versions"]:
        return []
    if key in latest.checkpoint["channel_values"]:
        return _as_list(thread, key, latest.checkpoint["channel_values"][key])

    from langgraph.graph.message import add_messages

    history = (_reader.delta_history(thread, "", None, [key]) or {})[key]
    messages: Any = _as_list(thread, key, history.get("seed", []))
    for _, _, update in history["writes"]:
        if isinstance(update, dict) and update.keys() == {"__overwrite__"}:
            update = Overwrite(update["__overwrite__"])
        messages = add_messages([], update.value) if isinstance(update, Overwrite) else add_messages(messages, update)
    return list(messages)


def _as_list(thread: Thread, key: str, value: Any) -> list[Any]:
    if isinstance(value, _DeltaSnapshot):
        value = value.value
    if isinstance(value, _TranscriptRef):
        transcript = _writer.get_transcript(thread, b"", None, value)
        if transcript is None:
            raise DamageError("one of its transcripts is missing")
        return [entry.value for entry in transcript.entries]
    if not isinstance(value, list):
        raise InputError(f"{key!r} in thread {thread.name!r} is a {type(value).__name__}. Name a list of messages.")
    return value


def prune(storage: Storage, names: list[str], strategy: str, *, scrub: bool) -> None:
    # The LangGraph server says "delete_all" where the base class says "delete".
    if strategy not in ("keep_latest", "delete", "delete_all"):
        raise InputError(f"{strategy!r} is not a pruning strategy. Use 'keep_latest' or 'delete'.")
    for name in names:
        if strategy == "keep_latest":
            storage.change(name, partial(_removal.keep_only, choose=partial(_removal.newest, count=1)))
        else:
            _removal.delete_thread(storage, name)
    _removal.clean_files(storage, scrub=scrub and strategy != "keep_latest")


def delete_for_runs(storage: Storage, run_ids: list[str]) -> None:
    runs: dict[str, list[bytes]] = defaultdict(list)
    query = f"SELECT name FROM langmem_threads WHERE id IN (SELECT thread FROM {CHECKPOINTS} WHERE run = ?)"
    with storage.connect("statements") as sql:
        for run in map(run_key, run_ids):
            for (name,) in sql.rows(query, run):
                runs[to_text(name)].append(run)
    for name, keys in runs.items():
        storage.change(name, partial(_removal.remove_runs, runs=keys))
    _removal.clean_files(storage)


def apply_retention(
    storage: Storage,
    *,
    keep_last: int | None,
    max_age: timedelta | None,
    max_idle: timedelta | None,
    thread_ids: Iterable[object] | None,
    now: datetime | None,
    dry_run: bool,
) -> RetentionReport:
    if keep_last is None and max_age is None and max_idle is None:
        raise InputError("No limit was given. Pass keep_last, max_age or max_idle.")
    check_count("keep_last", keep_last, 1)
    if now is not None and (not isinstance(now, datetime) or now.tzinfo is None):
        raise InputError(f"now is {now!r}. Pass a datetime with a time zone, such as datetime.now(UTC).")
    since, idle_since = _cutoff("max_age", max_age, now), _cutoff("max_idle", max_idle, now)
    wanted = None if thread_ids is None else set(check_ids(thread_ids, "thread_ids"))

    def choose(outlines: Mapping[Key, Outline]) -> set[Key]:
        return _removal.without_finished_calls(outlines, _removal.newest(outlines, count=keep_last, since=since))

    with storage.connect("statements") as sql:
        rows = sql.rows("SELECT name, checkpoints, size, active_at FROM langmem_threads ORDER BY id")
    expired, damaged = [], []
    checkpoints = freed = 0
    for stored_name, count, size, active_at in rows:
        name = to_text(stored_name)
        if wanted is not None and name not in wanted:
            continue
        if idle_since is not None and active_at < idle_since:
            # Idleness is checked again under the thread's lock: a turn may have begun since.
            deleted_bytes = size if dry_run else _removal.delete_thread(storage, name, idle_since=idle_since)
            if deleted_bytes is not None:
                expired.append(name)
                freed += deleted_bytes
        elif count > 1 and (keep_last is not None or since is not None):
            try:
                removed = storage.change(name, partial(_removal.keep_only, choose=choose, dry_run=dry_run))
            except DamagedDataError as error:
                damaged.append(str(error))
                continue
            if removed:
                checkpoints += removed.checkpoints
                freed += removed.size
    if not dry_run:
        _removal.clean_files(storage, scrub=True)
    if damaged:
        raise DamagedDataError("Retention was applied to all but these threads.\n" + "\n".join(damaged))
    return RetentionReport(tuple(expired), checkpoints, freed)


def _cutoff(name: str, age: object, now: datetime | None) -> int | None:
    if age is None:
        return None
    if not isinstance(age, timedelta) or age < timedelta(0):
        raise InputError(f"{name} is {age!r}. Pass a timedelta that is not negative, such as timedelta(days=30).")
    return microseconds(now) - age // MICROSECOND


_NO_TASK = "00000000-0000-0000-0000-000000000000"


def copy_thread(source: Thread, name: str) -> None:
    """Copy every row. The two threads share nothing afterwards, so either can be deleted without a trace."""
    sql = source.sql
    row = claim_thread(sql, name)
    if row.last_item or row.checkpoints or row.writes:
        raise InputError(f"Thread {name!r} already exists. Copy to a new id, or delete that thread first.")
    for table in (CHECKPOINTS, WRITES, TRANSCRIPTS):
        columns = ", ".join(COLUMNS[table][1:])
        select = f"SELECT {row.id}, {columns} FROM {table} WHERE thread = ?"
        sql.run(f"INSERT INTO {table} (thread, {columns}) {select}", source.row.id)
    shift = (row.id - source.row.id) * ITEMS_PER_THREAD
    select = f"SELECT id + ?, body FROM {ITEMS} WHERE id BETWEEN ? AND ?"
    sql.run(f"INSERT INTO {ITEMS} (id, body) {select}", shift, *source.item_range)
    target = Thread(name, row, source.cached, source.codec, sql)
    target.row = source.row._replace(id=row.id)
    target.touch(_writer.microseconds())
    update, parameters = target.stamp()
    sql.run(update, *parameters)


class SourceSaver:
    """Another saver, read from a worker thread. One with only async methods is run on `loop`."""

    def __init__(self, saver: BaseCheckpointSaver[Any], loop: asyncio.AbstractEventLoop | None) -> None:
        if not isinstance(saver, BaseCheckpointSaver):
            raise InputError(f"Cannot import from a {type(saver).__name__}. Pass an open LangGraph checkpointer.")
        self._saver = saver
        self._loop = loop if type(saver).get_tuple is BaseCheckpointSaver.get_tuple else None

    def addresses(self, config: RunnableConfig | None) -> list[dict[str, Any]]:
        """Where each checkpoint is. Listing ends before anything else is asked, as it may hold the saver's lock."""
        if self._loop is None:
            return [found.config["configurable"] for found in self._saver.list(config)]

        async def collect() -> list[dict[str, Any]]:
            return [found.config["configurable"] async for found in self._saver.alist(config)]

        return asyncio.run_coroutine_threadsafe(collect(), self._loop).result()

    def checkpoint(self, config: RunnableConfig) -> CheckpointTuple | None:
        if self._loop is None:
            return self._saver.get_tuple(config)
        return asyncio.run_coroutine_threadsafe(self._saver.aget_tuple(config), self._loop).result()

    def transcript(self, config: RunnableConfig, pointer: _TranscriptRef) -> _Transcript:
        if self._loop is None:
            return self._saver.get_transcript(config=config, ref=pointer)
        reading = self._saver.aget_transcript(config=config, ref=pointer)
        return asyncio.run_coroutine_threadsafe(reading, self._loop).result()


def import_threads(storage: Storage, source: SourceSaver, thread_ids: Sequence[str] | None) -> list[str]:
    addresses = source.addresses(None) if thread_ids is None else []
    for name in thread_ids or ():
        addresses += source.addresses({"configurable": {"thread_id": name}})
    addresses.sort(key=lambda each: (str(each["thread_id"]), each["checkpoint_id"]))
    names = []
    for thread_id, group in groupby(addresses, key=lambda each: each["thread_id"]):
        listed = [(each.get("checkpoint_ns", ""), each["checkpoint_id"]) for each in group]
        pending = listed[::-1]
        seen = set(listed)
        while pending:
            namespace, checkpoint_id = pending.pop()
            found = source.checkpoint(address(thread_id, namespace, checkpoint_id))
            if found is None:
                continue
            parent_id = found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else None
            # A pruned saver may hold ancestors that it does not list, for a DeltaChannel's sake.
            if parent_id and (namespace, parent_id) not in seen:
                seen.add((namespace, parent_id))
                pending.append((namespace, parent_id))
            _import_checkpoint(storage, source, str(thread_id), namespace, parent_id, found)
        names.append(str(thread_id))
    return names


def _import_checkpoint(
    storage: Storage, source: SourceSaver, name: str, namespace: str, parent_id: str | None, found: CheckpointTuple
) -> None:
    for value in found.checkpoint["channel_values"].values():
        if isinstance(value, _TranscriptRef):
            transcript = source.transcript(found.config, value)
            storage.add(name, partial(_writer.adopt_transcript, ns=namespace_key(namespace), transcript=transcript))
    tasks: dict[str, list[tuple[str, Any]]] = {}
    for task_id, channel, value in found.pending_writes or ():
        tasks.setdefault(task_id, []).append((channel, value))

    def add(thread: Thread) -> None:
        _writer.put_checkpoint(thread, namespace, parent_id, found.checkpoint, found.metadata, None)
        for position, (task_id, writes) in enumerate(tasks.items()):
            # Savers do not give the tasks' paths back, only the order that they make.
            path = "" if position == 0 and task_id == _NO_TASK else f"{position:08}"
            _writer.put_writes(thread, namespace, found.checkpoint["id"], writes, task_id, path)

    storage.add(name, add)
