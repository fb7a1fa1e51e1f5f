"""The follower, which applies SQL's changes to an index. A rebuild is the same thing, from the start."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from langmem_nodes._core.cache import Cache
from langmem_nodes._sql.statements import chunks
from langmem_nodes._store import values
from langmem_nodes._store.embedder import texts_at
from langmem_nodes._store.filters import labels
from langmem_nodes._store.index import Index, IndexBusyError, IndexDownError, IndexFullError, IndexLostError, Position
from langmem_nodes._store.own_commits import OwnCommits
from langmem_nodes._store.points import Hits, Layout, Point, Query
from langmem_nodes._store.schema import Commit, State, StoreSql, passes_milestone

logger = logging.getLogger("langmem_nodes")

RETRY_SECONDS = 5.0
"""For how long an index that failed is left alone, so that searches do not each wait for it."""

_T = TypeVar("_T")
_READ_AHEAD = 500
_LOCK_POLL_SECONDS = 0.02
_CHANGES = (
    "SELECT * FROM (SELECT v.item, v.changed, v.vectors, v.paths, i.value, i.namespace, n.path FROM langmem_vectors v "
    "JOIN langmem_items i ON i.id = v.item JOIN langmem_namespaces n ON n.id = i.namespace "
    "WHERE v.generation = ? AND v.changed > ? AND v.changed <= ? ORDER BY v.changed LIMIT ?) AS added "
    "UNION ALL SELECT r.item, NULL, NULL, NULL, NULL, NULL, NULL FROM langmem_removals r "
    "WHERE r.changed > ? AND r.changed <= ? "
    "AND NOT EXISTS (SELECT 1 FROM langmem_vectors v WHERE v.item = r.item AND v.generation = ?) "
    "UNION ALL SELECT NULL, s.trimmed, NULL, NULL, NULL, (SELECT stamp FROM langmem_commits WHERE head = ?), NULL "
    "FROM langmem_store s"
)
"""The added items, the removed ones, and a row that says how far removals have left the log and a commit's stamp."""


class Follower:
    """An index that is brought up to date before it answers, so that a search sees every earlier write."""

    def __init__(self, index: Index, own_commits: OwnCommits, *, shared: bool) -> None:
        self.own_commits = own_commits
        self.index = index
        self.outage: str | None = None
        self.shared = shared
        self.tied = Cache[int, int](size=1024, seconds=60)
        """By pool, how many more hits it has lately taken to see the end of a tie."""
        self._lock = threading.RLock()
        self._reached: Commit | None = None
        self._counted = False
        self._retry_at = 0.0
        self._far_behind = False

    def search(self, sql: StoreSql, state: State, queries: Sequence[Query], *, wait: bool) -> list[Hits]:
        """Catch up and search. Without `wait`, raise `IndexBusyError` rather than queue behind a rebuild."""
        return self._attempt(sql, state, lambda: self.index.search(sql, queries), exclusive=not self.shared, wait=wait)

    def catch_up(self, sql: StoreSql, state: State, *, now: bool = False) -> None:
        """Apply the changes up to `state`. With `now`, try even an index that has just failed."""
        if now:
            self._retry_at = 0
        self._attempt(sql, state, lambda: None, exclusive=False)

    def poll(self, sql: StoreSql, state: State) -> None:
        """In the background, apply what others wrote, or else let the idle index do its housekeeping."""
        if self.index.missed_scrub(state) and self.scrub():
            self.catch_up(sql, state)
        if self._reached is None and not self.shared and not self.outage:
            return  # This process has not searched yet, and may never need an index of its own.
        idle = state.commit == self._reached
        self._attempt(sql, state, self.index.on_idle if idle else lambda: None, exclusive=idle)

    def build_graph(self) -> None:
        """Searches go on meanwhile, and as before if it fails."""
        try:
            self.index.build_graph(self._lock)
        except (IndexDownError, OSError) as error:
            logger.warning("Searches of a large memory stay exact, and slower. Its graph was not built: %s.", error)

    def scrub(self) -> bool:
        """Clear removed points out of the index. True when `catch_up` should follow."""
        with self._lock:
            self._reached = None
            return self.index.scrub()

    def reset(self, sql: StoreSql) -> None:
        with self._lock:
            self._reached = None
            self.index.reset(sql)

    def close(self) -> None:
        with self._lock:
            self._reached = None
            self.index.close()

    def _attempt(
        self, sql: StoreSql, state: State, action: Callable[[], _T], *, exclusive: bool, wait: bool = True
    ) -> _T:
        try:
            result = self._try(sql, state, action, exclusive, wait, rebuild=True)
        except IndexLostError:
            result = self._try(sql, state, action, exclusive, wait, rebuild=False)
        if self.outage:
            logger.warning("The search index is back, and has caught up.")
            self.outage = None
        return result

    def _try(
        self, sql: StoreSql, state: State, action: Callable[[], _T], exclusive: bool, wait: bool, *, rebuild: bool
    ) -> _T:
        self._refuse_if_down()
        locked = exclusive or self._behind(sql, state)
        with self._locked(wait) if locked else nullcontext():
            # Those who queued behind a call that failed do not each wait for the same failure.
            self._refuse_if_down()
            try:
                if locked and self._behind(sql, state):
                    self._follow(sql, state)
                return action()
            except IndexDownError as error:
                self._failed(error, for_now=not (rebuild and isinstance(error, IndexLostError)))
                raise

    @contextmanager
    def _locked(self, wait: bool) -> Iterator[None]:
        while not self._lock.acquire(timeout=-1 if wait else _LOCK_POLL_SECONDS):
            if self._far_behind:
                raise IndexBusyError
        try:
            yield
        finally:
            self._far_behind = False
            self._lock.release()

    def _behind(self, sql: StoreSql, state: State) -> bool:
        reached = self._reached
        if reached is None or state.head > reached.head:
            return True
        # Another thread may have gone further since `state` was read. If not, the database was restored.
        if state.commit != reached and not sql.has_commit(reached):
            self._reached = None
            return True
        return not self.index.is_built(sql, state.head)

    def _refuse_if_down(self) -> None:
        if time.monotonic() < self._retry_at:
            raise IndexDownError(self.outage)

    def _failed(self, error: IndexDownError, *, for_now: bool) -> None:
        self._reached = None
        self._counted = False
        if not for_now:
            logger.warning("%s. Rebuilding it from SQL.", error)
            return
        if not self.outage:
            logger.warning("%s. Writes go on, and SQL answers searches until it is back.", error)
        self.outage = str(error)
        self._retry_at = time.monotonic() + RETRY_SECONDS

    def _follow(self, sql: StoreSql, state: State) -> None:
        """Catch up at least to `state`, a page of changes at a time."""
        goal: Commit | None = None
        while True:
            position = self.index.position(sql)
            # An index that is past the state looks as it does after a restore, but others may only have advanced it.
            may_be_ahead = self.shared or not (self._reached and position and position.removed < state.head)
            if goal or may_be_ahead:
                state = sql.state()
            goal = goal or state.commit
            # A new index has nothing to count.
            self._counted = self._counted or position is None
            added = self._apply_page(sql, state, position or Position(0, state.head))
            if added is None:
                logger.warning("Rebuilding the search index: the database was restored, or is too far ahead of it.")
                goal = None
                self.index.reset(sql)
            elif added < min(goal.head, state.head):
                continue
            elif not self._counted and self._lacks_points(sql, added):
                logger.warning("The search index lacks some of the items. Rebuilding it from SQL.")
                self._counted = True
                self.index.reset(sql)
            else:
                self._reached = state.commit if added == state.head else goal
                self._counted = True
                return

    def _apply_page(self, sql: StoreSql, state: State, position: Position) -> int | None:
        """Apply the removals and a page of additions. Gives how far those came, or `None` if the index must go."""
        index, generation, head = self.index, self.index.layout.generation, state.head
        added, removed = position
        # Checked after `state` was read: then a restore at any moment undoes either the old mark or the new one.
        mark = None if self.shared else index.mark()
        if mark and added == mark.head and self.own_commits.streak.leaves_index_alone(mark, state.commit):
            index.set_mark(state.commit)
            index.advance(sql, Position(head, head))
            return head
        bounds = (generation, added, head, _READ_AHEAD, removed, head, generation, mark.head if mark else -1)
        changes = sql.rows(_CHANGES, *bounds)
        rows = sorted((row for row in changes if row[2] is not None), key=itemgetter(1))
        ids = [row[0] for row in changes if row[1] is None]
        ((trimmed, stamp),) = [(row[1], row[5]) for row in changes if row[0] is None]
        if removed > head or removed < min(trimmed, head) or (mark and mark.stamp != stamp):
            return None
        # A server's mark costs requests, so it moves only with a change, or before it drops out of the history.
        moves_mark = bool(ids or rows) or not self.shared or passes_milestone(removed, head)
        mark = index.mark() if self.shared and (moves_mark or self._reached is None) else None
        if mark and not sql.has_commit(mark):
            return None
        try:
            if moves_mark:
                index.set_mark(state.commit)
            for part in chunks(ids, index.step):
                index.remove(part, head)
        except IndexFullError:
            # The position stays, so these are removed in full once there is room.
            index.delete(ids)
            raise
        self._far_behind = len(rows) == _READ_AHEAD
        for points in chunks(_points(index.layout, rows), index.step):
            index.add(points)
        reached = Position(rows[-1][1] if self._far_behind else head, head)
        if reached != position or not self.shared:
            index.advance(sql, reached)
        return reached.added

    def _lacks_points(self, sql: StoreSql, head: int) -> bool:
        # In this order, a write meanwhile can only lower the second count.
        held = self.index.count()
        query = "SELECT COUNT(*) FROM langmem_vectors WHERE generation = ? AND changed <= ?"
        return held is not None and bool(held < sql.rows(query, self.index.layout.generation, head)[0][0])


def _points(layout: Layout, rows: Sequence[Any]) -> list[Point]:
    @cache
    def prefixes(path: bytes) -> list[str]:
        return [layout.tag(path[: end + 1]) for end, byte in enumerate(path) if not byte]

    label = cache(layout.label)
    points = []
    for item, changed, data, paths, json, namespace, path in rows:
        value = values.load(json)
        vectors = np.frombuffer(data, "<f4").reshape(-1, layout.dims)
        words = layout.words(texts_at(value, paths))
        points.append(Point(item, changed, vectors, words, namespace, prefixes(path), list(map(label, labels(value)))))
    return points
