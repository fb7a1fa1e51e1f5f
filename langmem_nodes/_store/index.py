"""The protocol of an index. `edge` implements it with Qdrant in the process, and `server` with Qdrant on a server."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from langmem_nodes._store.points import Hits, Layout, Point, Query

if TYPE_CHECKING:
    from langmem_nodes._store.schema import Commit, State, StoreSql


class Position(NamedTuple):
    """How far an index has followed the changes."""

    added: int
    removed: int
    """Never behind `added`."""


class IndexDownError(Exception):
    """The index cannot answer now. SQL still can."""


class IndexLostError(IndexDownError):
    """The index is gone or damaged. Opening it again starts a new one."""


class IndexFullError(IndexDownError):
    """The index has no room for a write. It still deletes."""


class IndexBusyError(IndexDownError):
    """Another thread is rebuilding the index."""


class Index(Protocol):
    """A copy of the vectors that can be searched quickly. It may fall behind or be lost at any time."""

    layout: Layout
    step: int
    """How many points to add at a time."""
    error: float
    """How far a score may be from the true cosine."""

    def position(self, sql: StoreSql) -> Position | None:
        """How far the index has come, opening it if need be. `None` for one that is new."""

    def is_built(self, sql: StoreSql, head: int) -> bool:
        """Whether what this process brought up to `head` is still there. Others may replace a shared index."""

    def advance(self, sql: StoreSql, position: Position) -> None: ...

    def mark(self) -> Commit | None:
        """The latest commit whose changes it may hold. Unlike a server's position, this is not kept in SQL."""

    def set_mark(self, commit: Commit) -> None: ...

    def add(self, points: Sequence[Point]) -> None: ...

    def remove(self, ids: Sequence[int], changed: int) -> None:
        """Remove points as of a change number. A shared index also keeps older writes from bringing them back."""
        self.delete(ids)

    def delete(self, ids: Sequence[int]) -> None:
        """The part of `remove` that needs no room."""

    def search(self, sql: StoreSql, queries: Sequence[Query]) -> list[Hits]: ...

    def count(self) -> int | None:
        """The number of points; `None` when the server does not allow counting."""

    def reset(self, sql: StoreSql) -> None:
        """Throw everything away."""

    def on_idle(self) -> None:
        """Called when nothing has changed for a while, for housekeeping."""

    def lacks_graph(self) -> bool:
        """Whether it is so large that an approximate index may be worth building. A server builds its own."""
        return False

    def would_use_graph(self, sql: StoreSql) -> bool:
        """Look whether it is. Either way, `lacks_graph` is then false until the index has grown further."""
        return False

    def build_graph(self, lock: AbstractContextManager[object]) -> None:
        """Takes many seconds, and holds `lock` only at the start and the end. Afterwards the index has to catch up."""
        return

    def scrub(self) -> bool:
        """Clear out what is left of removed points. True when it should catch up now, and not at the next search."""

    def missed_scrub(self, state: State) -> bool:
        """Whether another process has scrubbed since this copy was begun."""
        return False

    def close(self) -> None: ...

    def abandon(self) -> None:
        """Called in a forked child, which must leave the parent's files alone. Dropping a socket sends nothing."""
        return
