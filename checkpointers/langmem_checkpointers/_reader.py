"""Reading checkpoints: one, a list of them, or the ancestors that a `DeltaChannel` is rebuilt from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory

from langmem_checkpointers import _records, _values
from langmem_checkpointers._codec import DamageError, checkpoint_key, namespace_key, to_bytes, to_text
from langmem_checkpointers._records import CheckpointRecord, Write
from langmem_checkpointers._storage import Storage
from langmem_checkpointers._tables import CHECKPOINTS, WRITES, RecentRows, Row
from langmem_checkpointers._thread import Thread

_AMONG = "WHERE thread = ? AND ns = ? AND checkpoint_id {0}"
_WITH_WRITES = (
    f"SELECT checkpoint_id, task, body FROM {WRITES} {_AMONG} "
    f"UNION ALL SELECT checkpoint_id, NULL, body FROM {CHECKPOINTS} {_AMONG}"
)
_WITH_RECENT = "SELECT id, name, recent FROM langmem_threads WHERE id > ? AND LENGTH(recent) > 0 ORDER BY id LIMIT 500"
_ANCESTORS_AT_ONCE = 128
_LISTED_AT_ONCE = 16


class Stored(NamedTuple):
    """A checkpoint and its pending writes, with their values not yet loaded."""

    id: str
    record: CheckpointRecord
    writes: list[Write]

    def nodes(self) -> list[_values.Node]:
        return [*self.record.nodes(), *(write.node for write in self.writes)]


class _Selection(NamedTuple):
    """Some of the listed checkpoints, newest first. `None` sets no condition."""

    ns: bytes | None = None
    key: bytes | None = None
    before: bytes | None = None
    limit: int | None = None

    def clauses(self) -> tuple[str, list[bytes]]:
        """The end of a query of the checkpoints `c`, and its parameters."""
        conditions = {"c.ns = ?": self.ns, "c.checkpoint_id = ?": self.key, "c.checkpoint_id < ?": self.before}
        given = {condition: value for condition, value in conditions.items() if value is not None}
        limit = f" LIMIT {int(self.limit)}" if self.limit else ""
        return f"{' AND '.join(['c.listed = 1', *given])} ORDER BY c.checkpoint_id DESC{limit}", list(given.values())

    def among(self, rows: Sequence[Row]) -> list[tuple[bytes, bytes]]:
        """The namespaces and ids of those of some recent rows that it selects."""
        keys = [row[1:3] for row in rows if self.ns in (None, row[1]) and self.key in (None, row[2])]
        return [(ns, key) for ns, key in keys if self.before is None or key < self.before]

    def cut(self, keys: list[Any]) -> list[Any]:
        """The first of some rows that end with a checkpoint's id."""
        return sorted(keys, key=itemgetter(-1), reverse=True)[: self.limit]


def address(thread_id: Any, namespace: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}


def find(thread: Thread, ns: bytes, checkpoint_id: bytes | None) -> Stored | None:
    """The checkpoint with this id, or the namespace's newest."""
    key = checkpoint_id
    if key is None and not ns:
        key = thread.row.head
    elif key is None and (newest := _keys(thread, _Selection(ns, limit=1))):
        key = newest[0][1]
    if not key:
        return None
    found = _read(thread, ns, [key])
    if not (found or checkpoint_id):
        raise DamageError("its newest checkpoint is missing")
    return next(iter(found.values()), None)


def prefetch(thread: Thread, ns: bytes, stored: Stored) -> None:
    """Cache a checkpoint's items, so that the next one can refer to them instead of storing them again."""
    thread.fetch(_values.numbers_in(stored.nodes()))
    thread.cached.add_checkpoint(ns + to_bytes(stored.id))


def get_tuple(thread: Thread, namespace: str, checkpoint_id: str | None) -> CheckpointTuple | None:
    ns = namespace_key(namespace)
    stored = find(thread, ns, checkpoint_key(checkpoint_id) if checkpoint_id else None)
    return stored and _load(thread, ns, stored)


def list_tuples(
    storage: Storage, given: Mapping[str, Any], before: str | None, wanted: Mapping[str, Any], limit: int | None
) -> Iterator[CheckpointTuple]:
    """The checkpoints that a config's `given` keys select, newest first. No lock is held between results."""
    if limit is not None and limit <= 0:
        return
    selection = _Selection(
        None if given.get("checkpoint_ns") is None else namespace_key(given["checkpoint_ns"]),
        checkpoint_key(given["checkpoint_id"]) if given.get("checkpoint_id") else None,
        to_bytes(str(before)) if before else None,
        None if wanted else limit,
    )

    def keys_in(thread: Thread) -> list[tuple[str, bytes, bytes]]:
        thread.check_counts()
        return [(thread.name, *key) for key in _keys(thread, selection)]

    if given.get("thread_id") is not None:
        keys = storage.read(str(given["thread_id"]), keys_in) or []
    else:
        keys = _keys_of_all(storage, selection)
    count = 0
    for (owner, ns), group in groupby(keys, key=lambda key: key[:2]):
        ids = [key[2] for key in group]
        for start in range(0, len(ids), _LISTED_AT_ONCE):
            page = partial(_load_matches, ns=ns, ids=ids[start : start + _LISTED_AT_ONCE], wanted=wanted)
            for match in storage.read(owner, page) or []:
                yield match
                count += 1
                if count == limit:
                    return


def delta_history(
    thread: Thread, namespace: str, checkpoint_id: str | None, channels: Sequence[str]
) -> dict[str, DeltaChannelHistory] | None:
    """Each channel's nearest stored value among the checkpoint's ancestors, and the writes since."""
    ns = namespace_key(namespace)
    target = find(thread, ns, checkpoint_key(checkpoint_id) if checkpoint_id else None)
    if target is None:
        return None
    thread.check_counts()
    histories: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
    remaining = set(channels)
    writes: list[Write] = []
    names_by_item: dict[int, list[str]] = {}
    for _, record, pending in _ancestors(thread, ns, target.record.parent_id):
        writes += [write for write in reversed(pending) if write.channel in remaining]
        if record.names not in names_by_item:
            thread.fetch([record.names])
            names_by_item[record.names] = _records.channel_names(thread.cached.forms[record.names])
        names = names_by_item[record.names]
        for channel, node in record.channels:
            name = _records.name_of(channel, names)
            if name in remaining:
                [histories[name]["seed"]] = _values.load(thread, [node])
                remaining.remove(name)
        for name, pointer in record.pointers(names).items():
            if name in remaining:
                histories[name]["seed"] = pointer
                remaining.remove(name)
        if not remaining:
            break
    writes.reverse()
    for write, value in zip(writes, _values.load(thread, [write.node for write in writes]), strict=True):
        histories[write.channel]["writes"].append((write.task_id, write.channel, value))
    return histories


def _keys(thread: Thread, selection: _Selection) -> list[tuple[bytes, bytes]]:
    clauses, parameters = selection.clauses()
    query = f"SELECT c.ns, c.checkpoint_id FROM {CHECKPOINTS} c WHERE c.thread = ? AND {clauses}"
    stored = thread.sql.rows(query, thread.row.id, *parameters)
    return selection.cut([*stored, *selection.among(thread.recent.of(CHECKPOINTS))])


def _keys_of_all(storage: Storage, selection: _Selection) -> list[tuple[str, bytes, bytes]]:
    clauses, parameters = selection.clauses()
    tables = f"{CHECKPOINTS} c JOIN langmem_threads t ON t.id = c.thread"
    with storage.connect("snapshot") as sql:
        rows = sql.rows(f"SELECT t.name, c.ns, c.checkpoint_id FROM {tables} WHERE {clauses}", *parameters)
        keys = [(to_text(name), ns, key) for name, ns, key in rows]
        last = 0
        while threads := sql.rows(_WITH_RECENT, last):
            for number, name, recent in threads:
                with storage.naming_damage(owner := to_text(name)):
                    keys += [(owner, *key) for key in selection.among(RecentRows.read(number, recent).of(CHECKPOINTS))]
            last = threads[-1][0]
    return selection.cut(keys)


def _ancestors(thread: Thread, ns: bytes, checkpoint_id: str | None) -> Iterator[Stored]:
    page: dict[str, Stored] = {}
    visited = set()
    while checkpoint_id is not None and checkpoint_id not in visited:
        visited.add(checkpoint_id)
        if checkpoint_id not in page:
            key = to_bytes(checkpoint_id)
            older = f"SELECT checkpoint_id FROM {CHECKPOINTS} WHERE thread = ? AND ns = ? AND checkpoint_id < ?"
            ids = thread.sql.rows(f"{older} ORDER BY 1 DESC LIMIT {_ANCESTORS_AT_ONCE}", thread.row.id, ns, key)
            recent = [row[2] for row in thread.recent.of(CHECKPOINTS) if row[2] < key]
            page = _read(thread, ns, [key, *recent, *(row[0] for row in ids)])
            if checkpoint_id not in page:
                return
        yield page[checkpoint_id]
        checkpoint_id = page[checkpoint_id].record.parent_id


def _read(thread: Thread, ns: bytes, keys: Sequence[bytes]) -> dict[str, Stored]:
    """Those of the checkpoints that exist."""
    sql, wanted = thread.sql, set(keys)
    bodies = {row[2]: row[-1] for row in thread.recent.of(CHECKPOINTS) if row[1] == ns and row[2] in wanted}
    tasks = {row[2:4]: row[-1] for row in thread.recent.of(WRITES) if row[1] == ns}
    is_all_recent = not ns and wanted == bodies.keys() == {thread.row.head} and not thread.row.head_has_writes
    among, parameters = sql.among(keys)
    stored = () if is_all_recent else sql.rows(_WITH_WRITES.format(among), *(thread.row.id, ns, *parameters) * 2)
    for key, task, body in stored:
        if task is None:
            bodies[key] = body
        else:
            tasks[key, task] = body
    writes: dict[bytes, list[Write]] = defaultdict(list)
    for (key, task), body in tasks.items():
        if key in bodies:
            writes[key] += _records.read_writes(ns, key, task, body)
    found = {}
    for key, body in bodies.items():
        found[to_text(key)] = Stored(to_text(key), CheckpointRecord.read(ns, key, body), sorted(writes[key]))
    return found


def _load(thread: Thread, ns: bytes, stored: Stored) -> CheckpointTuple:
    prefetch(thread, ns, stored)
    record = stored.record
    written = _values.load(thread, [write.node for write in stored.writes])
    return CheckpointTuple(
        address(thread.name, record.namespace, stored.id),
        _records.load_checkpoint(thread, stored.id, record),
        _records.load_metadata(thread, record),
        address(thread.name, record.namespace, record.parent_id) if record.parent_id else None,
        [(write.task_id, write.channel, value) for write, value in zip(stored.writes, written, strict=True)],
    )


def _load_matches(thread: Thread, ns: bytes, ids: list[bytes], wanted: Mapping[str, Any]) -> list[CheckpointTuple]:
    found = _read(thread, ns, ids)
    matches = []
    for stored in sorted(found.values(), key=lambda stored: stored.id, reverse=True):
        if not wanted or _matches(_records.load_metadata(thread, stored.record), wanted):
            matches.append(_load(thread, ns, stored))
    return matches


def _matches(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Whether each wanted value is equal. A key with dots may also be a path into nested metadata."""
    for key, expected in wanted.items():
        value: Any = metadata
        for part in [key] if key in metadata else key.split("."):
            value = value.get(part) if isinstance(value, Mapping) else None
        if value != expected:
            return False
    return True
