"""An approximate index (HNSW) for a shard that has a large namespace, built by a process of its own.

The builder works on a copy of the shard's files, while the shard goes on serving. Then the copy takes the shard's
place, and follows the changes made meanwhile, as the index of a restarted process does.
"""

import shutil
from pathlib import Path

from langmem_nodes._store import slots
from langmem_nodes._store.edge_process import ShardProcess
from langmem_nodes._store.edge_shard import LEAST_GRAPH_SHARE
from langmem_nodes._store.index import IndexDownError
from langmem_nodes._store.points import Layout
from langmem_nodes._store.schema import StoreSql

GRAPH_FROM = 20_000
"""Comparing a query with fewer points than this takes under 3 ms."""

_GROWTH = 1.25
_ROOM = 3
"""The disk must have room for this many more copies: the builder's, what it is rewritten as, and one to spare."""
_LARGEST_NAMESPACE = "SELECT MAX(items) FROM (SELECT COUNT(*) AS items FROM langmem_items GROUP BY namespace) AS sizes"


def has_grown(points: int, before: int) -> bool:
    """Whether a shard is enough larger than it was for a new graph to be considered."""
    return points >= max(GRAPH_FROM, before * _GROWTH)


def would_be_used(sql: StoreSql, points: int) -> bool:
    """A store of many small users is searched quickly without a graph."""
    return bool((sql.rows(_LARGEST_NAMESPACE)[0][0] or 0) >= max(GRAPH_FROM, points * LEAST_GRAPH_SHARE))


class GraphBuilder:
    """One build. `cancel` may be called from any thread, and the rest from one.

    Raises:
        OSError: No process can be started.
    """

    def __init__(self, root: Path, layout: Layout, like: Path | None) -> None:
        self.process = ShardProcess(root, layout, like)
        self.folder: Path | None = None
        self.is_cancelled = False

    def copy(self, source: Path) -> None:
        size = sum(path.stat().st_size for path in source.rglob("*"))
        if shutil.disk_usage(source).free < _ROOM * size:
            raise OSError(f"it needs {_ROOM * size >> 20:,} MB of free disk")
        self.process.copy(source)
        self.folder = self.process.folder()

    def cancel(self) -> None:
        """When this returns, nothing of the copy is left."""
        self.is_cancelled = True
        self.process.kill()
        if self.folder:
            slots.delete(self.folder)

    def close(self) -> None:
        try:
            self.process.discard()
        except IndexDownError:
            if not self.is_cancelled:
                self.cancel()
        self.process.close(None)
