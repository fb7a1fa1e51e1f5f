"""The bodies of checkpoint and write rows. They can be read, and so pruned, without the serializer or its key."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple, Self, TypeAlias, cast

import ormsgpack
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.types import _TranscriptRef

from langmem_checkpointers import _values
from langmem_checkpointers._codec import branch_form, decode_body, encode_body, pack, pack_id, unpack_id
from langmem_checkpointers._thread import Thread
from langmem_checkpointers._values import Node

Channel: TypeAlias = int | str
"""A channel's position in the checkpoint's `channel_versions`, or the name of one that is not there."""

INPUT = "__start__"
DELTA_COUNTERS = "counters_since_delta_snapshot"
VERSION_DIGITS = 32
_OWN_FIELDS = {"v", "id", "ts", "channel_values", "channel_versions", "versions_seen", "updated_channels"}
_STEP_METADATA = ("source", "step", "parents", DELTA_COUNTERS)


class CheckpointRecord(NamedTuple):
    namespace: str
    parent: bytes | str | None
    v: int
    ts: str
    names: int
    """The item that holds the keys of `channel_versions` and `versions_seen`, which seldom change."""
    versions: list[Any]
    """Their values, in the same order."""
    channels: list[tuple[Channel, Node]]
    transcripts: list[tuple[Channel, bytes | str, int]]
    updated: list[Channel] | bool | None
    """False when the checkpoint had no `updated_channels`."""
    step: dict[str, Any]
    """The metadata that LangGraph writes anew at each step."""
    names_thread: bool
    """Whether the metadata held the thread's id, which in a copy of the thread is the copy's."""
    metadata: Node | None
    other_fields: Node | None

    @classmethod
    def read(cls, namespace: bytes, checkpoint_id: bytes, body: bytes) -> Self:
        return cls(*ormsgpack.unpackb(decode_body(body, namespace + checkpoint_id)))

    def body(self, namespace: bytes, checkpoint_id: bytes) -> bytes:
        return encode_body(pack(tuple(self)), namespace + checkpoint_id)

    @property
    def parent_id(self) -> str | None:
        return None if self.parent is None else unpack_id(self.parent)

    def nodes(self) -> list[Node]:
        rest = [node for node in (self.metadata, self.other_fields) if node is not None]
        return [self.names, *(node for _, node in self.channels), *rest]

    def pointers(self, names: list[str]) -> dict[str, _TranscriptRef]:
        return {name_of(channel, names): _TranscriptRef(unpack_id(id), head) for channel, id, head in self.transcripts}

    def stored_channels(self, names: list[str]) -> set[str]:
        return {*(name_of(channel, names) for channel, _ in self.channels), *self.pointers(names)}


class Write(NamedTuple):
    path: str
    task_id: str
    idx: int
    channel: str
    node: Node


def name_of(channel: Channel, names: list[str]) -> str:
    return names[channel] if isinstance(channel, int) else channel


def channel_names(form: bytes) -> list[str]:
    """The keys of `channel_versions`, from the form of a record's `names` item."""
    names: list[str] = ormsgpack.unpackb(form)[3][0]
    return names


def record_checkpoint(
    thread: Thread,
    namespace: str,
    parent_id: str | None,
    checkpoint: Checkpoint,
    metadata: Mapping[str, Any],
    new_versions: Mapping[str, Any] | None,
) -> CheckpointRecord:
    """Store a checkpoint's values, and give the record that refers to them."""
    versions, seen = checkpoint["channel_versions"], checkpoint["versions_seen"]
    all_versions = chain(versions.values(), *(group.values() for group in seen.values()))
    names = [list(versions), {node: list(channels) for node, channels in seen.items()}]
    positions: dict[str, Channel] = {name: position for position, name in enumerate(versions)}
    channels, transcripts = [], []
    for name, value in checkpoint["channel_values"].items():
        if isinstance(value, _TranscriptRef):
            transcripts.append((positions.get(name, name), pack_id(value.transcript_id), value.head))
        else:
            # The input's parts are about to be written to their own channels.
            split = name == INPUT and type(value) is dict
            node = _values.store(thread, value, split=split, is_written=new_versions is None or name in new_versions)
            channels.append((positions.get(name, name), node))
    updated = checkpoint.get("updated_channels", False)
    rest = dict(metadata)
    names_thread = rest.get("thread_id") == thread.name
    if names_thread:
        del rest["thread_id"]
    step = {key: rest.pop(key) for key in _STEP_METADATA if key in rest}
    other_fields = {key: value for key, value in checkpoint.items() if key not in _OWN_FIELDS}
    return CheckpointRecord(
        namespace,
        pack_id(parent_id) if parent_id else None,
        checkpoint["v"],
        checkpoint["ts"],
        _values.add_branch(thread, branch_form(_values.DETAIL, [], names)),
        list(map(_pack_version, all_versions)),
        channels,
        transcripts,
        updated if updated is None or isinstance(updated, bool) else [positions.get(name, name) for name in updated],
        step,
        names_thread,
        _values.store(thread, rest) if rest else None,
        _values.store(thread, other_fields) if other_fields else None,
    )


def load_checkpoint(thread: Thread, checkpoint_id: str, record: CheckpointRecord) -> Checkpoint:
    (names, seen), *loaded = _values.load(thread, [record.names, *(node for _, node in record.channels)])
    versions = map(_unpack_version, record.versions)
    channel_values = {name_of(entry[0], names): value for entry, value in zip(record.channels, loaded, strict=True)}

    def take_versions(channels: list[str]) -> dict[str, Any]:
        return {name: next(versions) for name in channels}

    checkpoint = {
        "v": record.v,
        "ts": record.ts,
        "id": checkpoint_id,
        "channel_values": channel_values | record.pointers(names),
        "channel_versions": take_versions(names),
        "versions_seen": {node: take_versions(channels) for node, channels in seen.items()},
    }
    if not isinstance(record.updated, bool):
        checkpoint["updated_channels"] = record.updated and [name_of(channel, names) for channel in record.updated]
    if record.other_fields is not None:
        checkpoint |= _values.load(thread, [record.other_fields])[0]
    return cast(Checkpoint, checkpoint)


def load_metadata(thread: Thread, record: CheckpointRecord) -> CheckpointMetadata:
    metadata = record.step | ({"thread_id": thread.name} if record.names_thread else {})
    if record.metadata is not None:
        metadata |= _values.load(thread, [record.metadata])[0]
    return cast(CheckpointMetadata, metadata)


def writes_body(writes: list[Write], row_key: bytes) -> bytes:
    """One task's writes. A UUID for a task id is not repeated here, as the row's key holds it."""
    task_id = pack_id(writes[0].task_id)
    entries = [(write.path, write.idx, write.channel, write.node) for write in writes]
    return encode_body(pack((task_id if isinstance(task_id, str) else None, entries)), row_key)


def read_writes(namespace: bytes, checkpoint_id: bytes, task: bytes, body: bytes) -> list[Write]:
    task_id, entries = ormsgpack.unpackb(decode_body(body, namespace + checkpoint_id + task))
    task_id = unpack_id(task) if task_id is None else task_id
    return [Write(path, task_id, idx, channel, node) for path, idx, channel, node in entries]


def _pack_version(version: object) -> object:
    """The saver's own versions, which are zero-padded numbers, as numbers. A version that was a number is wrapped."""
    if not isinstance(version, str):
        return [version]
    padded = len(version) == VERSION_DIGITS and version.startswith("0" * 14)
    return int(version) if padded and version.isascii() and version.isdigit() else version


def _unpack_version(packed: Any) -> Any:
    if isinstance(packed, int):
        return str(packed).zfill(VERSION_DIGITS)
    return packed[0] if isinstance(packed, list) else packed
