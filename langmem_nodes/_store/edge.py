"""The index without a server: Qdrant Edge, in this process while it is small and in a helper process after that."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from langmem_nodes._core.deadlines import in_thread
from langmem_nodes._store import edge_graph
from langmem_nodes._store.edge_graph import GraphBuilder
from langmem_nodes._store.edge_process import ShardProcess
from langmem_nodes._store.edge_shard import QUANTISED_FROM, Progress, Shard
from langmem_nodes._store.index import Index, IndexDownError, IndexLostError, Position
from langmem_nodes._store.points import Hits, Layout, Point, Query
from langmem_nodes._store.schema import Commit, State, StoreSql

logger = logging.getLogger("langmem_nodes")

SMALL = 5000
"""An index of fewer points is not kept: it is rebuilt in a moment, and its sparse files look like 110 MB."""
HELPER_FROM = 5000
"""From this many points, opening the index or scanning all of it would hold the GIL for tens of milliseconds."""

_COUNT_UP_TO = "SELECT COUNT(*) FROM (SELECT 1 FROM langmem_vectors WHERE generation = ? LIMIT ?) AS counted"


class EdgeIndex(Index):
    """One process's copy of the index. It is not safe for threads, so `Follower` locks it."""

    step = 50
    """Edge holds the GIL while it works, so other threads may wait for a whole step."""

    def __init__(self, root: Path, layout: Layout, like: Path | None) -> None:
        """`like` is the database's file, if it has one: whoever may write to that may use the index's files."""
        self.layout = layout
        self.error = 0.004 if layout.dims >= QUANTISED_FROM else 1e-5
        self._place = (root, layout, like)
        self._shard: Shard | ShardProcess = Shard(*self._place)
        self._helper: Future[ShardProcess] | None = None
        """A helper that is starting, or that could not be started."""
        self._is_open = False
        self._position: Position | None = None
        self._mark: Commit | None = None
        self._scrubs = self._most_points = 0
        self._builder: GraphBuilder | None = None
        self._considered_at = 0
        """How many points there were when a graph was last built, or found to be of no use."""

    def position(self, sql: StoreSql) -> Position | None:
        if not self._is_open:
            self._most_points = sql.rows(_COUNT_UP_TO, self.layout.generation, HELPER_FROM)[0][0]
        if isinstance(self._shard, Shard) and self._most_points >= HELPER_FROM:
            self._move_to_helper()
        if not self._is_open:
            self._scrubs = sql.state().scrubs
            with self._watched():
                progress = self._shard.open(self._scrubs)
            if progress:
                self._position, self._mark = Position(*progress["position"]), Commit(*progress["mark"])
            self._is_open = True
            self._most_points = self.count()
            with self._watched():
                self._considered_at = self._shard.in_graph()
        return self._position

    def is_built(self, sql: StoreSql, head: int) -> bool:
        return self._is_open

    def advance(self, sql: StoreSql, position: Position) -> None:
        self._position = position

    def mark(self) -> Commit | None:
        return self._mark

    def set_mark(self, commit: Commit) -> None:
        self._mark = commit

    def add(self, points: Sequence[Point]) -> None:
        with self._watched():
            self._shard.add(points)
        self._most_points += len(points)

    def delete(self, ids: Sequence[int]) -> None:
        with self._watched():
            self._shard.delete(ids)

    def search(self, sql: StoreSql, queries: Sequence[Query]) -> list[Hits]:
        with self._watched():
            return self._shard.search(queries)

    def count(self) -> int:
        with self._watched():
            return self._shard.count()

    def reset(self, sql: StoreSql) -> None:
        self.position(sql)
        self._discard()
        with self._watched():
            self._shard.delete_idle_slots()

    def on_idle(self) -> None:
        if progress := self._to_keep():
            with self._watched():
                self._shard.save(progress)

    def lacks_graph(self) -> bool:
        return self._is_open and edge_graph.has_grown(self._most_points, self._considered_at)

    def would_use_graph(self, sql: StoreSql) -> bool:
        is_wanted = edge_graph.would_be_used(sql, self._most_points)
        self._considered_at = self._most_points
        return is_wanted

    def build_graph(self, lock: AbstractContextManager[object]) -> None:
        with closing(GraphBuilder(*self._place)) as builder:
            with lock:
                if not (progress := self._to_keep()):
                    return
                with self._watched():
                    self._shard.save(progress)
                    source = self._shard.folder()
                builder.copy(source)
                self._builder, scrubs = builder, self._scrubs
            try:
                builder.process.build_graph(scrubs)
                with lock:
                    self._take_graph(builder)
            except IndexDownError:
                if not builder.is_cancelled:
                    raise
            finally:
                with lock:
                    self._builder = None

    def scrub(self) -> bool:
        """Edge leaves the hashed words, labels and vectors of a removed point in its files, so all of them go."""
        is_large = False
        with suppress(IndexDownError):
            is_large = self._is_open and self.count() >= SMALL
        self._discard()
        return is_large

    def missed_scrub(self, state: State) -> bool:
        return self._is_open and state.scrubs != self._scrubs

    def close(self) -> None:
        self._cancel_graph()
        self._close_shard()
        helper, self._helper = self._helper, None
        if helper and not helper.exception():
            helper.result().close(None)

    def abandon(self) -> None:
        self._shard.abandon()
        if self._builder:
            self._builder.process.abandon()
        if self._helper and self._helper.done() and not self._helper.exception():
            self._helper.result().abandon()

    def _move_to_helper(self) -> None:
        """A shard that is open goes on serving until the helper is ready, which then loads its files."""
        if self._helper is None:
            if self._is_open:
                # Replaced and deleted points were counted too.
                self._most_points = self.count()
                if self._most_points < HELPER_FROM:
                    return
            self._helper = in_thread(self._start_helper)
        if (self._helper.done() or not self._is_open) and not self._helper.exception():
            self._close_shard()
            self._shard, self._helper = self._helper.result(), None

    def _start_helper(self) -> ShardProcess:
        try:
            return ShardProcess(*self._place)
        except OSError as error:
            logger.warning("The search index stays in this process, where it can hold up other threads: %s.", error)
            raise

    def _to_keep(self) -> Progress | None:
        if self._position and self._mark and self.count() >= SMALL:
            return {"position": list(self._position), "mark": list(self._mark)}
        return None

    def _close_shard(self) -> None:
        progress = None
        with suppress(IndexDownError):
            progress = self._to_keep()
        self._shard.close(progress)
        self._shard = Shard(*self._place)
        self._forget_progress()

    def _take_graph(self, builder: GraphBuilder) -> None:
        if self._is_open and builder.folder and not builder.is_cancelled:
            with self._watched():
                self._shard.replace(builder.folder)
            self._builder = None
            self._forget_progress()

    def _cancel_graph(self) -> None:
        builder, self._builder = self._builder, None
        if builder:
            builder.cancel()

    def _discard(self) -> None:
        self._cancel_graph()
        with suppress(IndexLostError), self._watched():
            self._shard.discard()
        self._forget_progress()

    def _forget_progress(self) -> None:
        self._is_open = False
        self._position = self._mark = None

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Notice when a failure has taken the shard's points, or its helper, with it."""
        try:
            yield
        except BaseException as error:
            # A full disk stops a call before it begins.
            if type(error) is not IndexDownError:
                self._forget_progress()
                self._close_shard()
            raise
