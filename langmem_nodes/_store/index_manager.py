"""What a store holds in one process: its locks, its threads, and its embedder with the index that goes with it."""

from __future__ import annotations

import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from langmem_nodes._core.deadlines import in_thread
from langmem_nodes._core.forks import reset_after_fork
from langmem_nodes._sql import Database
from langmem_nodes._store import generations, slots
from langmem_nodes._store.embedder import Embedder
from langmem_nodes._store.follower import Follower
from langmem_nodes._store.index import IndexDownError
from langmem_nodes._store.locks import Locks
from langmem_nodes._store.options import QdrantOptions
from langmem_nodes._store.own_commits import OwnCommits
from langmem_nodes._store.points import Layout
from langmem_nodes._store.schema import State, reading, writing
from langmem_nodes.errors import LangmemNodesError, SetupError, UnavailableError

if TYPE_CHECKING:
    from qdrant_client import QdrantClient

logger = logging.getLogger("langmem_nodes")

POLL_SECONDS = 5.0
_THREADS = 16
_LAST_PUSH_SECONDS = 5.0


class PeriodicJob:
    """Runs a job on a thread, at an interval and when woken."""

    def __init__(self, name: str, seconds: float, job: Callable[[], object]) -> None:
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, args=(seconds, job), name=name, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self, timeout: float | None = None) -> bool:
        self._stopped = True
        self._woken.set()
        if threading.current_thread() is not self._thread:
            self._thread.join(timeout)
        return not self._thread.is_alive()

    def _run(self, seconds: float, job: Callable[[], object]) -> None:
        last_error = ""
        while True:
            self._woken.wait(seconds)
            self._woken.clear()
            if self._stopped:
                return
            try:
                job()
                last_error = ""
            except IndexDownError:
                pass  # The follower has logged it.
            except Exception as error:
                if last_error != str(error):
                    last_error = str(error)
                    known = isinstance(error, LangmemNodesError)
                    logger.warning("%s failed, and will try again: %s", self._thread.name, error, exc_info=not known)


class Process:
    """A store's resources. This never refers to the store, so one that is dropped unclosed is still cleaned up."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.own_commits = OwnCommits()
        self.serves_memory = False
        """Set once a `Memory` uses the store. Its rankings gain from a graph, and cannot wait for a field index."""
        self._start()
        reset_after_fork(self, Process._reset_in_child)

    def _start(self) -> None:
        self.lock = threading.RLock()
        self.locks = Locks(self.database)
        self._graph_lock = threading.Lock()
        self.follower: Follower | None = None
        self.sweeper: PeriodicJob | None = None
        self.poller: PeriodicJob | None = None
        self.executor = ThreadPoolExecutor(_THREADS, "langmem-store")
        """Threads for async calls. An async embedder may need the loop's own pool while these wait for it."""

    def follow(self, follower: Follower) -> None:
        old, self.follower = self.follower, follower
        if old:
            old.close()
        self.poller = self.poller or PeriodicJob("langmem-index", POLL_SECONDS, self._poll)

    def build_graph(self) -> None:
        """Give a large index its graph, or wait for the thread that is doing so."""
        with self._graph_lock:
            follower = self.follower
            if not (follower and self.serves_memory and follower.index.lacks_graph()):
                return
            with reading(self.database) as sql:
                if not follower.index.would_use_graph(sql):
                    return
            follower.build_graph()
            if follower is self.follower:
                with suppress(IndexDownError), reading(self.database) as sql:
                    follower.catch_up(sql, sql.state())

    def close(self) -> None:
        deadline = time.monotonic() + _LAST_PUSH_SECONDS
        jobs = (self.sweeper, self.poller)
        self.sweeper = self.poller = None
        stopped = [job.stop(max(0, deadline - time.monotonic())) for job in jobs if job]
        follower, self.follower = self.follower, None
        if follower:
            if follower.shared and all(stopped) and not follower.outage:
                # A short script's writes should not have to wait for the next process.
                with suppress(IndexDownError, LangmemNodesError), reading(self.database) as sql:
                    state = sql.state()
                    if follower.index.layout.is_of(state):
                        follower.catch_up(sql, state)
            follower.close()
        executor, self.executor = self.executor, ThreadPoolExecutor(_THREADS, "langmem-store")
        executor.shutdown(wait=False)
        self.database.close()

    def _poll(self) -> None:
        if follower := self.follower:
            with reading(self.database) as sql:
                state = sql.state()
                if follower.index.layout.is_of(state):
                    follower.poll(sql, state)
            if self.serves_memory and follower.index.lacks_graph() and not self._graph_lock.locked():
                in_thread(self.build_graph)

    def _reset_in_child(self) -> None:
        if self.follower:
            self.follower.index.abandon()
        self.locks.abandon()
        self._start()


class ActiveIndex(NamedTuple):
    """An embedder that is known to have made the stored vectors, and their index."""

    embedder: Embedder
    layout: Layout
    follower: Follower
    recorded: bytes | None
    """`State.embedder` at the time of that check."""


class IndexManager:
    """Keeps a store's embedder and its index in step with the generation that the database serves."""

    def __init__(self, process: Process, embedder: Embedder | None, qdrant: str | QdrantClient | QdrantOptions | None):
        self.embedder = embedder
        self._process = process
        self._database = process.database
        self._options = qdrant if qdrant is None or isinstance(qdrant, QdrantOptions) else QdrantOptions(qdrant)
        self._active: ActiveIndex | None = None

    def active(self) -> ActiveIndex:
        """The checked embedder and its index. Call it with no connection in hand, since the check may write."""
        active = self._active
        if active and active.follower is self._process.follower:
            return active
        with self._process.lock:
            if not self._active or self._active.follower is not self._process.follower:
                assert self.embedder
                state = generations.adopt(self._database, self.embedder)
                layout = Layout(state.database_id, state.generation, self.embedder.identity.dims)
                return self._activate(self.embedder, self._follower(layout), state)
            return self._active

    def is_current(self, active: ActiveIndex, state: State) -> bool:
        """False when another embedder has taken over. The next `active` then checks ours again."""
        if active.layout.is_of(state) and state.embedder == active.recorded:
            return True
        if self._active is active:
            self._active = None
        return False

    def after_write(self) -> None:
        """Tell a server of a write at once, in the background. An index in the process learns when it is asked."""
        if not self._options:
            return
        if not self._process.follower:
            # Deletes need no embedder, and must still reach the server.
            with self._process.lock:
                layout = None if self._process.follower else self._stored_layout()
                if layout:
                    self._process.follow(self._follower(layout))
        if poller := self._process.poller:
            poller.wake()

    def reindex(self, embedder: Embedder, progress: generations.Progress | None) -> int:
        with self._process.locks.hold(b"reindex", own_file=True):
            run = generations.ReindexRun(self._database, embedder)
            run.embed(progress)
            with reading(self._database) as sql:
                state = sql.state()
            layout = Layout(state.database_id, run.generation, embedder.identity.dims)
            with self._borrowed(layout) as follower:
                try:
                    with reading(self._database) as sql:
                        if run.generation == state.generation:
                            follower.reset(sql)
                        follower.catch_up(sql, state, now=True)
                    with self._process.lock:
                        self._activate(embedder, follower, run.take_over())
                    for generation in run.stale():
                        # An index in a process is replaced by that process, when it sees the new generation.
                        if self._options:
                            self._drop_collection(layout._replace(generation=generation))
                        run.drop(generation)
                except IndexDownError as error:
                    raise UnavailableError(f"{error}. The vectors are saved: run reindex() again to finish.") from error
            return run.embedded

    def scrub(self) -> bool:
        """Clear the index. This needs no embedder, so that a store without one, or with the wrong one, can erase."""
        layout = self._stored_layout()
        if not layout:
            return True
        copies_gone = self._scrub_copies(layout)
        return self._scrub_server(layout) and copies_gone if self._options else copies_gone

    def _scrub_copies(self, layout: Layout) -> bool:
        """Delete every process's copy of the index on this machine. The count in SQL tells those on others."""
        own = None if self._options else self._process.follower
        rebuild = own is not None and own.scrub()
        deleted = slots.delete_all(self._folder(layout))
        with writing(self._database) as (sql, _):
            sql.run("UPDATE langmem_store SET scrubs = scrubs + 1")
        if own and rebuild:
            # Here, so that no search has to wait for it.
            with suppress(IndexDownError), reading(self._database) as sql:
                own.catch_up(sql, sql.state(), now=True)
        return deleted

    def _scrub_server(self, layout: Layout) -> bool:
        with self._borrowed(layout) as follower, suppress(IndexDownError):
            follower.scrub()
            with reading(self._database) as sql:
                follower.catch_up(sql, sql.state(), now=True)
            return True
        return False

    @contextmanager
    def _borrowed(self, layout: Layout) -> Iterator[Follower]:
        """The process's follower if it has this layout, or else a new one, which is closed unless it is activated."""
        follower = self._process.follower
        if not follower or follower.index.layout != layout:
            follower = self._follower(layout)
        try:
            yield follower
        finally:
            if follower is not self._process.follower:
                follower.close()

    def _stored_layout(self) -> Layout | None:
        with reading(self._database) as sql:
            state = sql.state()
            identity = generations.identities(sql).get(state.generation)
        return Layout(state.database_id, state.generation, identity.dims) if identity else None

    def _activate(self, embedder: Embedder, follower: Follower, state: State) -> ActiveIndex:
        if follower is not self._process.follower:
            self._process.follow(follower)
        self.embedder = embedder
        self._active = active = ActiveIndex(embedder, follower.index.layout, follower, state.embedder)
        return active

    def _follower(self, layout: Layout) -> Follower:
        if self._options:
            from langmem_nodes._store.server import ServerIndex

            return Follower(
                ServerIndex(self._options, self._process.locks, layout), self._process.own_commits, shared=True
            )
        try:
            from langmem_nodes._store.edge import EdgeIndex
        except ImportError as error:
            raise SetupError(f"Qdrant cannot run in this process ({error}). Pass qdrant= a server's URL.") from error
        return Follower(
            EdgeIndex(self._folder(layout), layout, self._database.path), self._process.own_commits, shared=False
        )

    def _drop_collection(self, layout: Layout) -> None:
        with closing(self._follower(layout).index) as index, reading(self._database) as sql:
            index.reset(sql)

    def _folder(self, layout: Layout) -> Path:
        if path := self._database.path:
            return path.with_name(f"{path.stem}-index")
        user = os.geteuid() if hasattr(os, "geteuid") else 0
        folder = Path(tempfile.gettempdir(), f"langmem-index-{layout.database_id}-{user}")
        with suppress(OSError):
            folder.mkdir(mode=0o700, exist_ok=True)
            if folder.lstat().st_uid != user:
                raise SetupError(f"{folder}, for the search index, is another user's. Remove it, or set TMPDIR.")
        return folder
