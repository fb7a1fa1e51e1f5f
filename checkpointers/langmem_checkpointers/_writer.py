"""Adding checkpoints, writes and transcripts to a thread. Transcripts follow LangGraph's `_TranscriptWrite`.

Each transcript refers to all of its entries, and a fork shares them with its parent as any two lists do. So reading
follows no chain of forks, and a parent can be pruned away.
"""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self

import ormsgpack
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, TranscriptConflictError
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from langmem_checkpointers import _values
from langmem_checkpointers._codec import (
    DamageError,
    branch_form,
    checkpoint_key,
    decode_body,
    digest,
    encode_body,
    namespace_key,
    pack,
    short_key,
)
from langmem_checkpointers._reader import find, prefetch
from langmem_checkpointers._records import (
    DELTA_COUNTERS,
    Write,
    channel_names,
    read_writes,
    record_checkpoint,
    writes_body,
)
from langmem_checkpointers._tables import CHECKPOINTS, TRANSCRIPTS, WRITES
from langmem_checkpointers._thread import Thread
from langmem_nodes.errors import InputError, RunError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


def microseconds(moment: datetime | str | None = None) -> int:
    """Microseconds since 1970. No moment, or a checkpoint's `ts` that is not a time, counts as now."""
    if isinstance(moment, str):
        try:
            moment = datetime.fromisoformat(moment)
        except ValueError:
            moment = None
    if moment is None:
        return time.time_ns() // 1000
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH) // MICROSECOND


def run_key(run_id: object) -> bytes:
    return digest(str(run_id), 16)


def put_checkpoint(
    thread: Thread,
    namespace: str,
    parent_id: str | None,
    checkpoint: Checkpoint,
    metadata: Mapping[str, Any],
    new_versions: Mapping[str, Any] | None,
) -> None:
    """Add a checkpoint. `new_versions` is None for one from another saver, which is taken without checks."""
    ns, key = namespace_key(namespace), checkpoint_key(checkpoint["id"])
    parent = checkpoint_key(parent_id) if parent_id else None
    parent_stored = _prefetch_parent(thread, ns, parent)
    if new_versions is not None:
        if parent and not parent_stored:
            _check_stands_alone(thread, checkpoint, metadata)
        pointers = _put_transcripts(thread, ns, key, parent, checkpoint["channel_values"], new_versions)
        checkpoint = {**checkpoint, "channel_values": checkpoint["channel_values"] | pointers}
    record = record_checkpoint(thread, namespace, parent_id, checkpoint, metadata, new_versions)
    run = run_key(metadata["run_id"]) if metadata.get("run_id") else None
    replaced = _pop_row(thread, CHECKPOINTS, ns=ns, checkpoint_id=key)
    thread.add_row(CHECKPOINTS, ns, key, run, 1, record.body(ns, key), replacing=replaced)
    if not ns and key > thread.row.head:
        thread.row = thread.row._replace(head=key)
    thread.touch(microseconds(record.ts))
    thread.cached.add_checkpoint(ns + key)


def put_writes(
    thread: Thread, namespace: str, checkpoint_id: str, writes: Sequence[tuple[str, Any]], task_id: str, path: str
) -> None:
    """Add a task's writes. A special one (error, interrupt, resume) replaces the last; an ordinary one does not."""
    ns, key, task = namespace_key(namespace), checkpoint_key(checkpoint_id), short_key(task_id)
    if not thread.cached.forms:
        _prefetch_parent(thread, ns, key)
    replaced = _pop_row(thread, WRITES, ns=ns, checkpoint_id=key, task=task)
    kept = {} if replaced is None else {write.idx: write for write in read_writes(ns, key, task, replaced)}
    for position, (channel, value) in enumerate(writes):
        idx = WRITES_IDX_MAP.get(channel, position)
        if idx < 0 or idx not in kept:
            kept[idx] = Write(path, task_id, idx, channel, _values.store(thread, value))
    thread.add_row(WRITES, ns, key, task, writes_body(list(kept.values()), ns + key + task), replacing=replaced)


def _prefetch_parent(thread: Thread, ns: bytes, key: bytes | None) -> bool:
    """Cache what a write after this checkpoint is likely to repeat, and say whether the checkpoint is stored."""
    if key and ns + key in thread.cached.checkpoints:
        return True
    if key and (stored := find(thread, ns, key)):
        prefetch(thread, ns, stored)
        return True
    # A subgraph starts from its parent graph's state.
    if not thread.cached.forms and (stored := find(thread, b"", None)):
        prefetch(thread, b"", stored)
    return False


def _pop_row(thread: Thread, table: str, **key: bytes) -> bytes | None:
    """Delete the row with this key and give its body.

    Without a connection, assume that there is none: if there is, the insert fails and the write is made again.
    """
    if not thread.connected:
        return None
    where = f"FROM {table} WHERE thread = ?" + "".join(f" AND {column} = ?" for column in key)
    for (body,) in thread.sql.rows(f"SELECT body {where}", thread.row.id, *key.values()):
        thread.sql.run(f"DELETE {where}", thread.row.id, *key.values())
        return bytes(body)
    return None


def _check_stands_alone(thread: Thread, checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> None:
    for channel, (updates, _) in (metadata.get(DELTA_COUNTERS) or {}).items():
        if updates and channel not in checkpoint["channel_values"]:
            raise RunError(
                f"The checkpoint that this run of thread {thread.name!r} continues from was removed meanwhile, and "
                f"the DeltaChannel {channel!r} cannot be rebuilt without it. Run again from the newest checkpoint."
            )


_ONE = f"FROM {TRANSCRIPTS} WHERE thread = ? AND ns = ? AND transcript = ?"


class TranscriptRecord(NamedTuple):
    parent: str | None
    fork_seq: int | None
    head: int
    entries: int
    """The item that lists entries 1 to `head`."""

    @classmethod
    def read(cls, ns: bytes, key: bytes, body: bytes) -> Self:
        return cls(*ormsgpack.unpackb(decode_body(body, ns + key)))

    def body(self, ns: bytes, key: bytes) -> bytes:
        return encode_body(pack(tuple(self)), ns + key)


def get_transcript(thread: Thread, ns: bytes, checkpoint: bytes | None, pointer: _TranscriptRef) -> _Transcript | None:
    """A transcript up to a pointer. None if those entries are not stored; damage if the checkpoint names them."""
    record = _find_transcript(thread, ns, pointer.transcript_id)
    if record is None or not 0 <= pointer.head <= record.head:
        if pointer in (_pointers(thread, ns, checkpoint) or {}).values():
            raise DamageError("one of its transcripts is missing")
        return None
    loaded = _values.load(thread, list(_entries(thread, record)[: pointer.head]))
    entries = [_TranscriptEntry(seq, message_id, value) for seq, (message_id, value) in enumerate(loaded, 1)]
    return _Transcript(pointer.transcript_id, entries, record.head > max(pointer.head, record.fork_seq or 0))


def _put_transcripts(
    thread: Thread,
    ns: bytes,
    checkpoint: bytes,
    parent: bytes | None,
    channel_values: Mapping[str, Any],
    new_versions: Mapping[str, Any],
) -> dict[str, _TranscriptRef]:
    """Store the entries that a checkpoint adds, and give the pointers that it holds in their place."""
    writes = {}
    for channel, value in channel_values.items():
        if isinstance(value, _TranscriptRef):
            writes[channel] = _TranscriptWrite(value.transcript_id, value.head, value.head)
        elif isinstance(value, _TranscriptWrite):
            writes[channel] = value
    if not writes:
        return {}
    pointers = {channel: _TranscriptRef(write.transcript_id, write.head) for channel, write in writes.items()}
    for write in writes.values():
        if not all(isinstance(entry.message_id, str) and entry.message_id for entry in write.entries):
            raise _refusal(thread, write, "every entry needs a non-empty message_id")
    stored = _pointers(thread, ns, checkpoint)
    if stored is not None:
        for channel, write in writes.items():
            _check_replay(thread, ns, write, stored.get(channel))
        return pointers
    inherited = (parent and _pointers(thread, ns, parent)) or {}
    heads = {pointer.transcript_id: pointer.head for channel, pointer in inherited.items() if channel in writes}
    for channel, write in writes.items():
        if sum(other.transcript_id == write.transcript_id for other in writes.values()) > 1:
            raise _refusal(thread, write, "it is written twice in one put")
        record = _find_transcript(thread, ns, write.transcript_id)
        if problem := _problem(write, record, heads, versioned=channel in new_versions):
            raise _refusal(thread, write, problem)
        if record and write.entries and record.head > write.base:
            raise TranscriptConflictError(
                f"Transcript {write.transcript_id} of thread {thread.name!r} already holds entry {write.base + 1}."
            )
        if record is None or write.entries:
            _append(thread, ns, write, record)
    return pointers


def adopt_transcript(thread: Thread, ns: bytes, transcript: _Transcript) -> None:
    """Store the entries of another saver's transcript that are not here yet."""
    record = _find_transcript(thread, ns, transcript.transcript_id)
    base = record.head if record else 0
    head = len(transcript.entries)
    if record is None or head > base:
        _append(thread, ns, _TranscriptWrite(transcript.transcript_id, base, head, transcript.entries[base:]), record)


def _problem(
    write: _TranscriptWrite, record: TranscriptRecord | None, heads: Mapping[str, int], *, versioned: bool
) -> str | None:
    """The rule that a write breaks, given the heads that the parent checkpoint points at."""
    fork = (write.parent_transcript_id, write.fork_seq)
    if (fork[0] is None) != (fork[1] is None):
        return "parent_transcript_id and fork_seq go together"
    if write.head < write.base or [entry.seq for entry in write.entries] != list(range(write.base + 1, write.head + 1)):
        return f"entries must have the seqs {write.base + 1} to {write.head}"
    if record and fork[0] is not None and fork != (record.parent, record.fork_seq):
        return "the fork point differs from its own"
    if not versioned:
        if write.entries:
            return "only a channel in new_versions may carry entries"
        return None if record and 0 <= write.head <= record.head else "a carried pointer must name stored entries"
    if record:
        follows = heads.get(write.transcript_id) == write.base
        return None if follows else f"the parent checkpoint does not point at it with the head {write.base}"
    if write.base != (write.fork_seq or 0):
        return f"the base of a new transcript must be its fork_seq or 0, not {write.base}"
    if write.parent_transcript_id is not None and not 0 <= write.base <= heads.get(write.parent_transcript_id, -1):
        return f"the parent checkpoint does not point at {write.parent_transcript_id} through {write.fork_seq}"
    return None


def _check_replay(thread: Thread, ns: bytes, write: _TranscriptWrite, stored: _TranscriptRef | None) -> None:
    if stored != (write.transcript_id, write.head):
        raise _refusal(thread, write, "a replayed checkpoint must keep its pointer")
    entries = _entries(thread, _find_transcript(thread, ns, write.transcript_id))
    for entry in write.entries:
        held = 1 <= entry.seq <= len(entries)
        if not held or ormsgpack.unpackb(thread.cached.forms[entries[entry.seq - 1]])[3] != entry.message_id:
            raise TranscriptConflictError(
                f"A replay changes entry {entry.seq} of transcript {write.transcript_id} of thread {thread.name!r}."
            )


def _append(thread: Thread, ns: bytes, write: _TranscriptWrite, record: TranscriptRecord | None) -> None:
    key = short_key(write.transcript_id)
    entries: list[int] = []
    if record:
        entries = _entries(thread, record)
        thread.sql.run(f"DELETE {_ONE}", thread.row.id, ns, key)
    elif write.parent_transcript_id is not None:
        entries = _entries(thread, _find_transcript(thread, ns, write.parent_transcript_id))[: write.base]
    entries += _store_entries(thread, write.entries)
    fork = (record.parent, record.fork_seq) if record else (write.parent_transcript_id, write.fork_seq)
    grown = TranscriptRecord(*fork, write.head, _values.add_branch(thread, _values.list_form(thread, entries)))
    thread.add_row(TRANSCRIPTS, ns, key, grown.body(ns, key), replacing=record.body(ns, key) if record else None)


def _store_entries(thread: Thread, entries: Sequence[_TranscriptEntry]) -> list[int]:
    numbers = _values.store_each(thread, [entry.value for entry in entries])
    return [
        _values.add_branch(thread, branch_form(_values.ENTRY, [number], entry.message_id))
        for number, entry in zip(numbers, entries, strict=True)
    ]


def _find_transcript(thread: Thread, ns: bytes, transcript_id: str) -> TranscriptRecord | None:
    key = short_key(transcript_id)
    rows = thread.sql.rows(f"SELECT body {_ONE}", thread.row.id, ns, key)
    return TranscriptRecord.read(ns, key, rows[0][0]) if rows else None


def _entries(thread: Thread, record: TranscriptRecord | None) -> list[int]:
    if record is None:
        raise DamageError("one of its transcripts is missing")
    thread.fetch([record.entries])
    return _values.elements_of(record.entries, thread.cached.forms.__getitem__)


def _pointers(thread: Thread, ns: bytes, checkpoint: bytes | None) -> dict[str, _TranscriptRef] | None:
    stored = find(thread, ns, checkpoint)
    if stored is None:
        return None
    thread.fetch([stored.record.names])
    return stored.record.pointers(channel_names(thread.cached.forms[stored.record.names]))


def _refusal(thread: Thread, write: _TranscriptWrite, problem: str) -> InputError:
    return InputError(f"Cannot store transcript {write.transcript_id} of thread {thread.name!r}: {problem}.")
