"""Choosing which checkpoints to keep, and removing the rest with every item that nothing refers to any more."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from langmem_checkpointers import _values
from langmem_checkpointers._codec import children_of, namespace_key, short_key, to_bytes, to_text, unpack_id
from langmem_checkpointers._records import DELTA_COUNTERS, CheckpointRecord, Write, channel_names, read_writes
from langmem_checkpointers._storage import Storage, find_thread, thread_key
from langmem_checkpointers._tables import CHECKPOINTS, ITEMS, TRANSCRIPTS, WRITES, insert_rows
from langmem_checkpointers._thread import ITEMS_PER_THREAD, Thread
from langmem_checkpointers._writer import TranscriptRecord, microseconds
from langmem_nodes.errors import UnavailableError

Key: TypeAlias = tuple[str, str]
"""A checkpoint's namespace and id."""


class Outline(NamedTuple):
    """What retention needs to know of a checkpoint."""

    parent: str | None
    listed: bool
    at: int
    caller: str | None
    """In a subgraph, the checkpoint of the outermost graph from which it was called."""
    stored: frozenset[str]
    """Channels that have a value here."""
    absent: frozenset[str]
    """Channels that have a version but no value. They are empty, or are rebuilt from ancestors."""
    counted: frozenset[str]
    """Channels that LangGraph says are `DeltaChannel`s."""
    written: frozenset[str]
    """Channels with pending writes here."""


def newest(outlines: Mapping[Key, Outline], *, count: int | None, since: int | None = None) -> set[Key]:
    """In each namespace, the checkpoints that are within both limits, and always the newest."""
    kept = set()
    seen: Counter[str] = Counter()
    for key in sorted(outlines, reverse=True):
        if not outlines[key].listed:
            continue
        rank = seen[key[0]]
        seen[key[0]] += 1
        is_recent = rank == 0 or since is None or outlines[key].at >= since
        if is_recent and (count is None or rank < count):
            kept.add(key)
    return kept


def without_finished_calls(outlines: Mapping[Key, Outline], kept: set[Key]) -> set[Key]:
    """Drop the subgraph calls that no kept checkpoint made. Each has a namespace of its own, so they would pile up.

    A subgraph that keeps its state between calls has no task id in its namespace, and stays. So does a call whose
    caller is newer than every stored checkpoint, as that one is still on its way.
    """
    head = max((id for namespace, id in kept if not namespace), default="")
    live = set()
    for (namespace, _), outline in outlines.items():
        if ":" not in namespace or not outline.caller or outline.caller > head or ("", outline.caller) in kept:
            live.add(namespace)
    return {key for key in kept if key[0] in live}


def needed_ancestors(outlines: Mapping[Key, Outline], kept: set[Key]) -> set[Key]:
    """The other checkpoints without which a kept one's `DeltaChannel` would come back short."""
    needed: set[Key] = set()
    # Oldest first, so that a walk can stop at a kept checkpoint whose own needs are settled.
    settled: dict[tuple[Key, str], bool] = {}
    for key in sorted(kept):
        for channel in outlines[key].absent:
            path: list[Key] = []
            depth = 0
            replayed = channel in outlines[key].counted
            for step in _ancestors(outlines, key):
                path.append(step)
                if channel in outlines[step].written:
                    depth, replayed = len(path), True
                if channel in outlines[step].stored:
                    depth = len(path)
                    break
                if settled.get((step, channel)):
                    depth, replayed = len(path), True
                    break
                if (step, channel) in settled and not replayed:
                    break
            settled[key, channel] = replayed
            if replayed:
                needed.update(path[:depth])
    return needed - kept


def _ancestors(outlines: Mapping[Key, Outline], key: Key) -> Iterator[Key]:
    visited = set()
    while parent := outlines[key].parent:
        key = (key[0], parent)
        if key not in outlines or key in visited:
            return
        visited.add(key)
        yield key


Choice: TypeAlias = Callable[[Mapping[Key, Outline]], set[Key]]
"""Picks the checkpoints to keep."""
_RowKey: TypeAlias = tuple[bytes, bytes]
"""A row's `ns` and its checkpoint's or transcript's key."""

_ROUTING = ("branch:", "join:", "__")
_AT = "WHERE thread = ? AND ns = ? AND checkpoint_id = ?"


class Removed(NamedTuple):
    checkpoints: int
    size: int


def delete_thread(storage: Storage, name: str, *, idle_since: int | None = None) -> int | None:
    """Delete a thread, even a damaged one, and give its size. None if it was active after `idle_since`."""
    key = thread_key(name)
    with storage.connect("write") as sql:
        row = find_thread(sql, name, lock=True)
        if idle_since is not None and (row is None or row.active_at >= idle_since):
            return None
        if row:
            numbers = [row.id]
        else:
            lost = "SELECT thread FROM langmem_thread_marks WHERE digest = ? AND digest NOT IN"
            lost += " (SELECT digest FROM langmem_threads WHERE digest = ?)"
            numbers = [number for (number,) in sql.rows(lost, key, key)]
        for number in numbers:
            for table in (CHECKPOINTS, WRITES, TRANSCRIPTS):
                sql.run(f"DELETE FROM {table} WHERE thread = ?", number)
            first = number * ITEMS_PER_THREAD
            sql.run(f"DELETE FROM {ITEMS} WHERE id >= ? AND id < ?", first, first + ITEMS_PER_THREAD)
            sql.run("DELETE FROM langmem_thread_marks WHERE digest = ?", key)
            sql.run("DELETE FROM langmem_threads WHERE id = ?", number)
            if sql.dialect == "sqlite":
                sql.run("INSERT INTO langmem_thread_traces (thread) VALUES (?)", number)
    storage.shared.cache.forget(name)
    return row.size if row else 0


def remove_runs(thread: Thread, runs: Iterable[bytes]) -> Removed:
    query = f"SELECT ns, checkpoint_id FROM {CHECKPOINTS} WHERE run = ? AND thread = ?"
    of_runs: set[_RowKey] = set()
    for run in runs:
        of_runs.update(thread.sql.rows(query, run, thread.row.id))

    def choose(outlines: Mapping[Key, Outline]) -> set[Key]:
        return {key for key, outline in outlines.items() if outline.listed and _row_key(key) not in of_runs}

    return keep_only(thread, choose)


def keep_only(thread: Thread, choose: Choice, *, dry_run: bool = False) -> Removed:
    """Remove the checkpoints that were not chosen. Those that a `DeltaChannel` still needs are only unlisted."""
    before = thread.row
    thread.check_counts()
    rows = _Rows(thread)
    outlines = rows.outlines()
    chosen = choose(outlines)
    unlisted = {_row_key(key) for key in needed_ancestors(outlines, chosen)}
    kept = {_row_key(key) for key in chosen}
    survivors = kept | unlisted
    removed = [row_key for row_key in rows.listed if row_key not in kept]
    gone = [row_key for row_key in rows.records if row_key not in survivors]
    if not removed and not gone:
        return Removed(0, 0)
    # A task's writes can arrive before their checkpoint, so those newer than all that is stored must stay.
    newest = dict(sorted(rows.records))
    stale_writes = []
    for ns, key in list(rows.writes):
        if (ns, key) not in survivors and ((ns, key) in rows.records or key < newest.get(ns, b"")):
            stale_writes.append((ns, key))
            del rows.writes[ns, key]
    for row_key in gone:
        del rows.records[row_key]
    transcripts = rows.trimmed_transcripts()
    garbage, item_bytes = rows.unreachable(transcripts)
    size = item_bytes + sum(rows.sizes[CHECKPOINTS, row_key] for row_key in rows.records)
    size += sum(rows.sizes[WRITES, row_key] for row_key in rows.writes)
    size += sum(len(record.body(*row_key)) for row_key, record in transcripts.items())
    freed = before.size - size
    if dry_run:
        thread.row = before
        thread.inserts.clear()
        return Removed(len(removed), freed)

    sql = thread.sql
    sql.run_many(f"DELETE FROM {CHECKPOINTS} {_AT}", [(before.id, *row_key) for row_key in gone])
    to_unlist = unlisted & rows.listed
    sql.run_many(f"UPDATE {CHECKPOINTS} SET listed = 0 {_AT}", [(before.id, *row_key) for row_key in to_unlist])
    sql.run_many(f"DELETE FROM {WRITES} {_AT}", [(before.id, *row_key) for row_key in stale_writes])
    sql.run(f"DELETE FROM {TRANSCRIPTS} WHERE thread = ?", before.id)
    trimmed = [(before.id, *row_key, record.body(*row_key)) for row_key, record in transcripts.items()]
    insert_rows(sql, {TRANSCRIPTS: trimmed})
    for start in range(0, len(garbage), 1000):
        sql.run(f"DELETE FROM {ITEMS} WHERE id IN ({','.join(map(str, garbage[start : start + 1000]))})")
    thread.row = thread.row._replace(
        head=max((key for ns, key in kept if not ns), default=b""),
        checkpoints=len(rows.records),
        writes=sum(map(len, rows.writes.values())),
        size=size,
    )
    thread.invalidate_caches()
    return Removed(len(removed), freed)


def clean_files(storage: Storage, *, scrub: bool = False) -> None:
    """Rewrite a SQLite file if half of it is free or, with `scrub`, if it may hold traces of a deleted thread.

    One rewrite serves every deletion before it: those of other callers, and one that a crash cut short.
    """
    database = storage.shared.database
    if database.dialect != "sqlite":
        return
    with storage.shared.committer.lock:
        with storage.connect("statements") as sql:
            traces = sql.rows("SELECT thread FROM langmem_thread_traces") if scrub else ()
            pages, free = (sql.rows(f"PRAGMA {name}")[0][0] for name in ("page_count", "freelist_count"))
        if not traces and free * 2 <= pages:
            return
        scrubbed = database.scrub()
        if not traces:
            return
        if not scrubbed:
            raise UnavailableError(
                f"The rows were deleted from {database}, but a long read keeps their text in its write-ahead log. "
                "Call again when that read has ended."
            )
        with storage.connect("write") as sql:
            sql.run_many("DELETE FROM langmem_thread_traces WHERE thread = ?", traces)


def _row_key(key: Key) -> _RowKey:
    return namespace_key(key[0]), to_bytes(key[1])


class _Rows:
    """All of a thread's rows but its values, read without the serializer."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self.records: dict[_RowKey, CheckpointRecord] = {}
        self.listed: set[_RowKey] = set()
        self.writes: dict[_RowKey, list[list[Write]]] = defaultdict(list)
        self.sizes: dict[tuple[str, _RowKey], int] = defaultdict(int)
        for ns, key, listed, body in self._select("checkpoint_id, listed", CHECKPOINTS):
            self.records[ns, key] = CheckpointRecord.read(ns, key, body)
            self.sizes[CHECKPOINTS, (ns, key)] = len(body)
            if listed:
                self.listed.add((ns, key))
        for ns, key, task, body in self._select("checkpoint_id, task", WRITES):
            self.writes[ns, key].append(read_writes(ns, key, task, body))
            self.sizes[WRITES, (ns, key)] += len(body)

    def outlines(self) -> dict[Key, Outline]:
        items = self._thread.read_items({record.names for record in self.records.values()})
        names_by_item = {number: channel_names(form) for number, form in items}
        outlines = {}
        for row_key, record in self.records.items():
            names = names_by_item[record.names]
            stored = frozenset(record.stored_channels(names))
            outlines[record.namespace, to_text(row_key[1])] = Outline(
                parent=record.parent_id,
                listed=row_key in self.listed,
                at=microseconds(record.ts),
                caller=(record.step.get("parents") or {}).get(""),
                stored=stored,
                absent=frozenset(name for name in names if not name.startswith(_ROUTING)) - stored,
                counted=frozenset(record.step.get(DELTA_COUNTERS) or ()),
                written=frozenset(write.channel for write in chain(*self.writes.get(row_key, ()))),
            )
        return outlines

    def trimmed_transcripts(self) -> dict[_RowKey, TranscriptRecord]:
        """The transcripts that remaining checkpoints point at, without the entries that none of them reaches."""
        heads: dict[_RowKey, int] = {}
        for (ns, _), checkpoint in self.records.items():
            for _, transcript_id, head in checkpoint.transcripts:
                row_key = ns, short_key(unpack_id(transcript_id))
                heads[row_key] = max(head, heads.get(row_key, 0))
        trimmed = {}
        for ns, key, body in self._select("transcript", TRANSCRIPTS):
            if (ns, key) not in heads:
                continue
            record = TranscriptRecord.read(ns, key, body)
            head = max(heads[ns, key], record.fork_seq or 0)
            if head < record.head:
                entries = _values.elements_of(record.entries, self._branch)[:head]
                top = _values.add_branch(self._thread, _values.list_form(self._thread, entries))
                record = record._replace(head=head, entries=top)
            trimmed[ns, key] = record
        return trimmed

    def unreachable(self, transcripts: Mapping[_RowKey, TranscriptRecord]) -> tuple[list[int], int]:
        """The ids of the items that nothing remaining refers to, and the size of the others."""
        first, last = self._thread.item_range
        sizes: dict[int, int] = dict(
            self._thread.sql.rows(f"SELECT id, LENGTH(body) FROM {ITEMS} WHERE id BETWEEN ? AND ?", first, last)
        )
        # The pages of trimmed transcripts are not in the database yet.
        pending = {item - first: body for item, body in self._thread.inserts.get(ITEMS, ())}
        nodes = []
        for record in self.records.values():
            nodes += record.nodes()
        for tasks in self.writes.values():
            nodes += [write.node for write in chain(*tasks)]
        wanted = {*_values.numbers_in(nodes), *(record.entries for record in transcripts.values())}
        reached: set[int] = set()
        while wanted:
            reached |= wanted
            children = set()
            for number in wanted & pending.keys():
                children.update(children_of(self._thread.cached.forms[number]))
            for _, payload in self._thread.read_items(wanted - pending.keys()):
                children.update(children_of(payload))
            wanted = children - reached
        size = sum(len(pending[number]) if number in pending else sizes[first + number] for number in reached)
        return [item for item in sizes if item - first not in reached], size

    def _branch(self, number: int) -> bytes:
        return dict(self._thread.read_items([number]))[number]

    def _select(self, columns: str, table: str) -> Sequence[Any]:
        return self._thread.sql.rows(f"SELECT ns, {columns}, body FROM {table} WHERE thread = ?", self._thread.row.id)
