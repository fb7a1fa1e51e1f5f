"""Qdrant in the process. Edge lets one process open a folder, so each takes a numbered slot of its own."""

import ctypes
import itertools
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson
import qdrant_edge as edge
from filelock import BaseFileLock, FileLock, Timeout
from xxhash import xxh3_64_hexdigest

from langmem_nodes.store.index import (
    FIRST,
    FORMAT,
    OTHERS,
    TAGS,
    WORDS,
    Hits,
    IndexDownError,
    IndexLostError,
    Layout,
    Point,
    Position,
    Query,
    best,
)
from langmem_nodes.store.schema import Sql

logger = logging.getLogger("langmem_nodes")

SMALL = 5000
"""An index of fewer points is not kept: it is rebuilt in a moment, and its sparse files look like 110 MB."""

_QUANTISED_FROM = 128
_FLUSH_EVERY = 4000
_SEAL = "position.json"
_ROOM = 32 * 2**20
"""Edge maps sparse files, and touching one on a full disk kills the process. No step needs more than this."""


class EdgeIndex:
    """Not safe for threads: the caller takes turns.

    A folder is trusted only under a seal, which is broken before a change and made again after a flush. So no
    crash, copy or edit can leave one that looks whole and is not.

    `optimize` is never called. It would move the index out of memory, but holds the GIL while it rewrites a segment,
    and each small segment slows every search.
    """

    step = 50
    """Edge holds the GIL while it works, so other threads wait for a whole step."""

    def __init__(self, root: Path, layout: Layout) -> None:
        self.layout = layout
        self._quantised = layout.dims >= _QUANTISED_FROM
        self.error = 0.004 if self._quantised else 1e-5
        self._root = root
        self._made_by = [*layout, FORMAT, _edge_version()]
        self._slot: BaseFileLock | None = None
        self._folder = root
        self._shard: Any = None
        self._position: Position | None = None
        self._has_others = self._sealed = False
        self._unflushed = 0

    def position(self, sql: Sql) -> Position | None:
        if self._shard is None:
            with self._guarded():
                self._open()
        return self._position

    def is_built(self, sql: Sql, head: int) -> bool:
        return self._shard is not None

    def advance(self, sql: Sql, position: Position) -> None:
        self._position = position

    def add(self, points: Sequence[Point]) -> None:
        with self._guarded():
            if not self._has_others and any(len(point.vectors) > 1 for point in points):
                # Made only when needed, since a search of it is slower and it takes room for every point.
                several = edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim)
                self._update(
                    edge.UpdateOperation.create_dense_vector(OTHERS, self.layout.dims, edge.Distance.Dot, several)
                )
                self._has_others = True
            self._update(edge.UpdateOperation.upsert_points([_point(point) for point in points]))
            self._unflushed += len(points)
            if self._unflushed >= _FLUSH_EVERY:
                self._flush()

    def remove(self, ids: Sequence[int], changed: int) -> None:
        with self._guarded():
            # Edge only marks a point as deleted, so its vector is overwritten first.
            blank = {FIRST: [1.0] + [0.0] * (self.layout.dims - 1)}
            if held := [record.id for record in self._shard.retrieve(list(ids), False, False)]:
                self._update(edge.UpdateOperation.update_vectors([edge.PointVectors(each, blank) for each in held]))  # type: ignore[arg-type]
                self._update(edge.UpdateOperation.delete_points(held))

    def search(self, queries: Sequence[Query]) -> list[Hits]:
        with self._guarded():
            return [self._search(query) for query in queries]

    def count(self) -> int:
        with self._guarded():
            return int(self._shard.info().points_count)

    def reset(self, sql: Sql) -> None:
        self.position(sql)
        self._discard()
        remove_idle(self._root)

    def rest(self) -> None:
        if self._shard is not None and not self._sealed and self.count() >= SMALL:
            with self._guarded():
                self._flush()
                self._seal()

    def scrub(self) -> None:
        if self.count() < SMALL:
            self._discard()
        else:
            self.rest()
        remove_idle(self._root)

    def close(self) -> None:
        with suppress(IndexDownError):
            if self._shard is not None and self.count() >= SMALL:
                with self._guarded():
                    self._flush()
                    self._shard.close()
                    self._shard = None
                    self._seal()
        if self._shard is not None:
            self._discard()
        if self._slot:
            self._slot.release()
            self._slot = None

    def abandon(self) -> None:
        """In a forked child. The folder is the parent's, and freeing the shard would write to it."""
        _never_free(self)

    def _search(self, query: Query) -> Hits:
        corpus, conditions = _conditions(query)
        if query.ids is not None:
            conditions.append(edge.HasIdCondition(set(query.ids)))
        where = edge.Filter(must=conditions) if conditions else None

        def nearest(vector: Any, name: str, params: edge.SearchParams | None = None) -> Hits:
            request = edge.SearchRequest(edge.Query.Nearest(vector, name), query.limit, filter=where, params=params)
            return [(point.id, point.score) for point in self._shard.search(request)]

        if query.vector is None:
            idf = edge.IdfParams(edge.Filter(must=corpus) if corpus else None)
            words = edge.SparseVector(list(query.words), [1.0] * len(query.words))
            return nearest(words, WORDS, edge.SearchParams(idf=idf))
        vector = query.vector.tolist()
        hits = nearest(vector, FIRST)
        return best(hits, nearest([vector], OTHERS), limit=query.limit) if self._has_others else hits

    def _open(self) -> None:
        if self._slot is None:
            self._root.mkdir(parents=True, exist_ok=True)
            for number in itertools.count():
                if slot := _take(self._root, str(number)):
                    self._slot, self._folder = slot, self._root / str(number)
                    break
            remove_idle(self._root, keep=1)
        try:
            self._load()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            if self._folder.exists():
                logger.info("Rebuilding the search index in %s: %s", self._folder, error)
            self._discard()
            self._create()

    def _load(self) -> None:
        seal = orjson.loads((self._folder / _SEAL).read_bytes())
        if seal["made_by"] != self._made_by or seal["files"] != self._fingerprint():
            raise ValueError("it has changed, or is of another version")
        self._shard = edge.EdgeShard.load(str(self._folder))
        self._position, self._has_others = Position(*seal["position"]), seal["has_others"]
        self._seal()

    def _create(self) -> None:
        self._folder.mkdir()
        kind = edge.VectorStorageDatatype.Turbo8 if self._quantised else None
        config = edge.EdgeConfig(
            vectors={FIRST: edge.EdgeVectorParams(self.layout.dims, edge.Distance.Dot, datatype=kind)},
            sparse_vectors={WORDS: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
            max_search_threads=1,
            # SQL is the log.
            wal_enabled=False,
        )
        self._shard = edge.EdgeShard.create(str(self._folder), config)
        self._update(edge.UpdateOperation.create_field_index(TAGS, edge.IntegerIndexParams(lookup=True, range=False)))

    def _update(self, operation: edge.UpdateOperation) -> None:
        if self._sealed:
            (self._folder / _SEAL).unlink(missing_ok=True)
            self._sealed = False
        self._shard.update(operation)

    def _flush(self) -> None:
        # Waiting for the disk here, without the GIL, leaves Edge little to wait for with it.
        for path in self._files():
            with suppress(OSError), path.open("r+b") as file:
                os.fsync(file.fileno())
        self._shard.flush()
        self._unflushed = 0

    def _seal(self) -> None:
        seal = {
            "made_by": self._made_by,
            "position": list(self._position or ()),
            "has_others": self._has_others,
            "files": self._fingerprint(),
        }
        (self._folder / _SEAL).write_bytes(orjson.dumps(seal))
        self._sealed = True

    def _files(self) -> list[Path]:
        return sorted(path for path in self._folder.rglob("*") if path.is_file() and path.name != _SEAL)

    def _fingerprint(self) -> str:
        stats = ((path.name, path.stat()) for path in self._files())
        return xxh3_64_hexdigest(orjson.dumps([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]))

    def _discard(self) -> None:
        shard, self._shard, self._position = self._shard, None, None
        self._has_others = self._sealed = False
        if shard is not None and self._disk_is_full():
            _never_free(shard)
        elif shard is not None:
            with suppress(BaseException):
                shard.close()
        if self._slot:
            _delete(self._folder)

    def _disk_is_full(self) -> bool:
        try:
            return shutil.disk_usage(self._root.parent).free < _ROOM
        except OSError:
            return False

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        if self._disk_is_full():
            raise IndexDownError(f"The disk of the search index in {self._root} is full (under {_ROOM >> 20} MB free)")
        try:
            yield
        except BaseException as error:
            self._discard()
            # A panic in Rust is not an Exception.
            if isinstance(error, Exception) or type(error).__name__ == "PanicException":
                raise IndexLostError(f"The search index in {self._root} failed: {error}") from error
            raise


def remove_idle(root: Path, keep: int = 0) -> None:
    """Delete the folders that no process holds, but for the first `keep`, which wait for the next to start."""
    folders = [path for path in root.glob("*") if path.name.isdigit()]
    for folder in sorted(folders, key=lambda path: int(path.name)):
        if slot := _take(root, folder.name):
            keep -= 1
            if keep < 0:
                _delete(folder)
            slot.release()


def _never_free(holder: object) -> None:
    """Freeing a shard flushes it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


def _take(root: Path, name: str) -> BaseFileLock | None:
    lock = FileLock(root / f"{name}.lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def _delete(folder: Path) -> None:
    with suppress(OSError):
        (folder if folder.is_file() else folder / _SEAL).unlink()
    shutil.rmtree(folder, ignore_errors=True)


def _point(point: Point) -> edge.Point:
    first, *others = point.vectors.tolist()
    vectors = {FIRST: first, WORDS: edge.SparseVector(list(point.words), list(point.words.values()))}
    if others:
        vectors[OTHERS] = others
    # Edge keeps what it filters by in memory, where numbers in one field take less room than keywords in two.
    labels = _numbers(point.labels)
    places = [point.namespace, *(label ^ point.namespace for label in labels)]
    return edge.Point(point.id, vectors, {TAGS: places + _numbers(point.prefixes) + labels})


def _conditions(query: Query) -> tuple[list[Any], list[Any]]:
    """What the points of the query's corpus meet, and what its hits do.

    Edge reads one condition from its index and tests any other on each point, which takes fifteen times as long.
    So a label within a namespace is a tag of its own.
    """
    labels = _numbers(query.labels)
    if query.prefix is not None:
        corpus = [_has([tag]) for tag in _numbers(query.prefix)]
        return corpus, corpus + [_has([label]) for label in labels]
    corpus = [_has(list(query.namespaces))]
    return corpus, [_has([label ^ number for number in query.namespaces]) for label in labels] or list(corpus)


def _numbers(tags: Sequence[str]) -> list[int]:
    return [int(tag, 16) for tag in tags]


def _has(tags: list[int]) -> edge.FieldCondition:
    return edge.FieldCondition(TAGS, match=edge.MatchAny(tags) if tags[1:] else edge.MatchValue(tags[0]))


def _edge_version() -> str:
    from importlib.metadata import version

    return version("qdrant-edge-py")
