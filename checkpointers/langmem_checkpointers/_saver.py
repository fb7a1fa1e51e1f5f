"""The checkpointer. Each async method runs its sync twin in a worker thread, so nothing blocks the event loop."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial, wraps
from itertools import islice
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

from langmem_checkpointers import _maintenance, _reader, _writer
from langmem_checkpointers._codec import Codec, checkpoint_key, namespace_key
from langmem_checkpointers._maintenance import RetentionReport, ThreadInfo, check_count, check_ids
from langmem_checkpointers._records import VERSION_DIGITS
from langmem_checkpointers._storage import Shared, Storage
from langmem_checkpointers._thread import Thread
from langmem_nodes.errors import InputError, NotFoundError, SetupError

if TYPE_CHECKING:
    from langmem_nodes._sql import Location

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _async_twin(method: Callable[Concatenate[Any, _P], _T]) -> Callable[Concatenate[Any, _P], Coroutine[Any, Any, _T]]:
    @wraps(method)
    async def twin(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        # Looked up by name, so that a subclass's override is what runs.
        return cast(_T, await asyncio.to_thread(getattr(self, method.__name__), *args, **kwargs))

    twin.__doc__ = method.__doc__ or f"`{method.__name__}`, on a worker thread."
    return twin


class CompactSaver(BaseCheckpointSaver[str]):
    """A checkpointer whose disk use grows with what was said, for sync and async graphs alike.

    Threads and processes may share it or its database. It creates its tables on first use. A new saver starts with
    an empty cache, so keep one open for the life of the process. Nothing is removed until you ask: schedule
    `apply_retention`. Each method that touches the database has an `a`-prefixed async twin.

    Args:
        database: A folder, a SQLite, PostgreSQL or MySQL/MariaDB URL, or a SQLAlchemy engine.
        serde: The serializer for state and metadata. It is given the elements of large lists and dicts one by one.
        cache_bytes: The memory for recently used threads. A thread that does not fit is slower, and as correct.
        scrub: Whether deleting a thread from SQLite also rewrites the file, which clears the last traces of its text.
            Other writers wait meanwhile. `False` leaves that to the next `apply_retention`.

    Raises:
        SetupError: An argument cannot work. Any method may also raise `UnavailableError` while the database is down,
            and `DamagedDataError` for a thread whose rows were changed or lost; `delete_thread` still works on that.

    Example:
        >>> from langgraph.graph import START, MessagesState, StateGraph
        >>> from langmem_checkpointers import CompactSaver
        >>> builder = StateGraph(MessagesState).add_node("agent", lambda state: {"messages": [("ai", "Hi!")]})
        >>> with CompactSaver(".memory") as saver:
        ...     graph = builder.add_edge(START, "agent").compile(checkpointer=saver)
        ...     _ = graph.invoke({"messages": "Hello"}, {"configurable": {"thread_id": "1"}})
        ...     print([message.text for message in saver.recent_messages("1")], saver.list_threads()[0].checkpoints)
        ['Hello', 'Hi!'] 3
    """

    def __init__(
        self,
        database: "Location",
        *,
        serde: SerializerProtocol | None = None,
        cache_bytes: int = 128 * 2**20,
        scrub: bool = True,
    ) -> None:
        # Imported here, so that importing this package does not load SQLAlchemy.
        from langmem_checkpointers._schema import MIGRATIONS
        from langmem_nodes._sql import Database

        if type(cache_bytes) is not int or cache_bytes < 0:
            raise SetupError(f"cache_bytes is {cache_bytes!r}. Pass a whole number of bytes, or 0 for no cache.")
        if type(scrub) is not bool:
            raise SetupError(f"scrub is {scrub!r}. Pass True or False.")
        if serde is not None and not (hasattr(serde, "dumps_typed") or hasattr(serde, "dumps")):
            raise SetupError(f"serde is {serde!r}. Pass a serializer, with dumps_typed and loads_typed.")
        super().__init__(serde=serde)
        self._shared = Shared(Database(database, component="checkpoints", migrations=MIGRATIONS), cache_bytes)
        self._scrub = scrub
        self._allowlist: frozenset[tuple[str, ...]] = frozenset()

    def __repr__(self) -> str:
        return f"CompactSaver({str(self._shared.database)!r})"

    @property
    def _storage(self) -> Storage:
        return Storage(self._shared, Codec(self.serde), self._allowlist)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> BaseCheckpointSaver[str]:
        clone = super().with_allowlist(extra_allowlist)
        if clone is not self and isinstance(clone, CompactSaver):
            # Where this saver reads a blocked object as a dict, the clone must not find that dict in the cache.
            clone._allowlist = self._allowlist | frozenset(extra_allowlist)
        return clone

    def get_next_version(self, current: Any, channel: None = None) -> Any:
        """A channel's next version, which sorts with the official savers'. No value is stored under it."""
        if isinstance(current, int | float):
            return current + 1
        return str(int(current.partition(".")[0]) + 1 if current else 1).zfill(VERSION_DIGITS)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        name, namespace, checkpoint_id = _address(config)
        return self._storage.read(name, lambda thread: _reader.get_tuple(thread, namespace, checkpoint_id), quick=True)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        before_id = _configurable(before).get("checkpoint_id")
        return _reader.list_tuples(self._storage, _configurable(config), before_id, filter or {}, limit)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        name, namespace, parent_id = _address(config)
        metadata = get_checkpoint_metadata(config, metadata)
        self._storage.add(
            name,
            lambda thread: _writer.put_checkpoint(thread, namespace, parent_id, checkpoint, metadata, new_versions),
        )
        return _reader.address(config["configurable"]["thread_id"], namespace, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        name, namespace, checkpoint_id = _address(config)
        if checkpoint_id is None:
            raise InputError("Writes belong to a checkpoint. Pass the config that put() returned.")
        pending = builtins.list(writes)

        def add(thread: Thread) -> None:
            _writer.put_writes(thread, namespace, checkpoint_id, pending, str(task_id), task_path)
            thread.touch(_writer.microseconds())

        if pending:
            # LangGraph sends a step's checkpoint right after its last task's writes, from another thread.
            self._storage.add(name, add, is_followed=True)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        if not channels:
            return {}
        name, namespace, checkpoint_id = _address(config)
        found = self._storage.read(
            name, lambda thread: _reader.delta_history(thread, namespace, checkpoint_id, channels)
        )
        if found is None and checkpoint_id:
            raise NotFoundError(
                f"Thread {name!r} has no checkpoint {checkpoint_id!r}; it may just have been pruned. Read it again."
            )
        return found or {channel: {"writes": []} for channel in channels}

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        name, namespace, checkpoint_id = _address(config)
        key = checkpoint_key(checkpoint_id) if checkpoint_id else None
        found = self._storage.read(
            name, lambda thread: _writer.get_transcript(thread, namespace_key(namespace), key, ref)
        )
        if found is None:
            raise InputError(f"Thread {name!r} has no transcript {ref.transcript_id} with {ref.head} entries.")
        return found

    def delete_thread(self, thread_id: str) -> None:
        """Delete a thread. In a folder, none of its text is left in the files when this returns (see `scrub`).

        That takes a rewrite of the SQLite file, during which writers wait. To delete many threads for the same cost,
        use `prune(thread_ids, strategy="delete")`.

        Args:
            thread_id: The thread. An unknown id is no error.

        Raises:
            UnavailableError: The rows are gone, but a long read keeps their text in SQLite's log. Call again later.
        """
        _maintenance.prune(self._storage, [str(thread_id)], "delete", scrub=self._scrub)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints of some runs. What later checkpoints still need stays.

        Args:
            run_ids: The values of `run_id` in their metadata.
        """
        _maintenance.delete_for_runs(self._storage, check_ids(run_ids, "run_ids"))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Remove the history of some threads.

        Args:
            thread_ids: A list of ids. A single string is an `InputError`.
            strategy: `"keep_latest"` keeps the newest checkpoint of each namespace, and `"delete"` keeps nothing.
        """
        _maintenance.prune(self._storage, check_ids(thread_ids, "thread_ids"), strategy, scrub=self._scrub)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread's whole history to a new id.

        Args:
            source_thread_id: The thread to copy.
            target_thread_id: The id of the copy.

        Raises:
            InputError: The target exists. Delete it first.
        """
        self._storage.change(str(source_thread_id), partial(_maintenance.copy_thread, name=str(target_thread_id)))

    def apply_retention(
        self,
        *,
        keep_last: int | None = None,
        max_age: timedelta | None = None,
        max_idle: timedelta | None = None,
        thread_ids: Iterable[str] | None = None,
        now: datetime | None = None,
        dry_run: bool = False,
    ) -> RetentionReport:
        """Remove old checkpoints and idle threads, and free what nothing refers to. Safe beside running graphs.

        Args:
            keep_last: Keep at most this many checkpoints of each thread, and of each subgraph in it.
            max_age: Remove checkpoints older than this. The newest always stays, and with it the whole state.
            max_idle: Delete threads that have not been written to for this long.
            thread_ids: The threads to look at; all of them if left out.
            now: The time from which ages are counted.
            dry_run: Report without removing. Removal cannot be undone, so try new limits with this first.

        Returns:
            The threads that were deleted, and how much was removed from the others.

        Raises:
            InputError: No limit was given, or one cannot work.
            DamagedDataError: Names the damaged threads, after retention has been applied to all the others.

        Example:
            >>> from datetime import timedelta
            >>> from langmem_checkpointers import CompactSaver
            >>> with CompactSaver(".memory") as saver:
            ...     saver.apply_retention(keep_last=50, max_idle=timedelta(days=90), dry_run=True)
            RetentionReport(expired_threads=(), removed_checkpoints=0, freed_bytes=0)
        """
        limits: dict[str, Any] = {"keep_last": keep_last, "max_age": max_age, "max_idle": max_idle}
        return _maintenance.apply_retention(self._storage, **limits, thread_ids=thread_ids, now=now, dry_run=dry_run)

    def list_threads(self, *, limit: int | None = None) -> builtins.list[ThreadInfo]:
        """List the threads, the most recently active first.

        Args:
            limit: The most threads; all by default.

        Returns:
            Each thread with its size and last activity.
        """
        check_count("limit", limit, 0)
        return _maintenance.list_threads(self._storage, limit)

    def recent_messages(
        self, thread_id: str, *, limit: int | None = 20, messages_key: str = "messages"
    ) -> builtins.list[Any]:
        """A thread's last messages, oldest first, read without its graph. An unknown thread has none.

        A `DeltaChannel` is replayed with `add_messages`. If yours has another reducer, use `graph.get_state`.

        Args:
            thread_id: The thread to read.
            limit: How many messages at most; `None` for all.
            messages_key: The state's key for the messages. One that holds no list is an `InputError`.
        """
        check_count("limit", limit, 0)
        messages = self._storage.read(str(thread_id), partial(_maintenance.current_messages, key=messages_key)) or []
        return messages if limit is None else messages[max(len(messages) - limit, 0) :]

    def import_threads(
        self, source: BaseCheckpointSaver[Any], thread_ids: Iterable[str] | None = None
    ) -> builtins.list[str]:
        """Copy threads from any other saver, and return their ids. The source is left as it is.

        Stop the application first. An import that is cut short leaves a thread partly copied: run it again.

        Args:
            source: An open LangGraph checkpointer. For an async one, use `aimport_threads`.
            thread_ids: All threads if left out. `PostgresSaver` loads all that it lists, so give its ids in batches.
        """
        names = None if thread_ids is None else check_ids(thread_ids, "thread_ids")
        return _maintenance.import_threads(self._storage, _maintenance.SourceSaver(source, None), names)

    def close(self) -> None:
        """Close the connections and empty the cache. A later call opens them again."""
        self._shared.cache.forget()
        self._shared.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    aclose = _async_twin(close)
    aget_tuple = _async_twin(get_tuple)
    aput = _async_twin(put)
    aput_writes = _async_twin(put_writes)
    aget_delta_channel_history = _async_twin(get_delta_channel_history)
    aget_transcript = _async_twin(get_transcript)
    adelete_thread = _async_twin(delete_thread)
    adelete_for_runs = _async_twin(delete_for_runs)
    aprune = _async_twin(prune)
    acopy_thread = _async_twin(copy_thread)
    aapply_retention = _async_twin(apply_retention)
    alist_threads = _async_twin(list_threads)
    arecent_messages = _async_twin(recent_messages)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while batch := await asyncio.to_thread(tuple, islice(found, 16)):
            for checkpoint in batch:
                yield checkpoint

    async def aimport_threads(
        self, source: BaseCheckpointSaver[Any], thread_ids: Iterable[str] | None = None
    ) -> builtins.list[str]:
        """Like `import_threads`, and the way to read an async saver that belongs to this event loop."""
        names = None if thread_ids is None else check_ids(thread_ids, "thread_ids")
        reader = _maintenance.SourceSaver(source, asyncio.get_running_loop())
        return await asyncio.to_thread(_maintenance.import_threads, self._storage, reader, names)


def _configurable(config: RunnableConfig | None) -> dict[str, Any]:
    return dict((config or {}).get("configurable") or {})


def _address(config: RunnableConfig) -> tuple[str, str, str | None]:
    given = _configurable(config)
    if given.get("thread_id") is None:
        raise InputError('The config names no thread. Pass {"configurable": {"thread_id": ...}}.')
    checkpoint_id = given.get("checkpoint_id")
    return str(given["thread_id"]), given.get("checkpoint_ns") or "", str(checkpoint_id) if checkpoint_id else None
