"""A Qdrant Edge shard and its files. One process may open a folder, so each takes a numbered slot of its own."""

import ctypes
import itertools
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import orjson
import qdrant_edge as edge
from filelock import BaseFileLock
from xxhash import xxh3_64_hexdigest

from langmem_nodes._core.private_files import create_file, create_folder, make_private
from langmem_nodes._store import slots
from langmem_nodes._store.index import IndexDownError, IndexLostError
from langmem_nodes._store.points import FIRST, FORMAT, OTHERS, TAGS, WORDS, Hits, Layout, Point, Query, best

logger = logging.getLogger("langmem_nodes")

QUANTISED_FROM = 128
_FLUSH_EVERY = 4000
_LEAST_FREE_BYTES = 32 * 2**20
"""Edge maps sparse files, and touching one on a full disk kills the process. No step needs more than this."""
_CONFIGURATION = 3
"""Raise it when `_create` changes."""
_LINKS, _BUILD_WIDTH, _SEARCH_WIDTH = 16, 64, 128
"""HNSW's m, ef_construct and ef."""
_SCANNED_KB = 2000
"""Edge scans a pool whose vectors are smaller than this. A lower one adds entry points, which each search compares."""
LEAST_GRAPH_SHARE = 1 / 8
"""A search of the graph under a filter that fewer of its points pass would lose its way."""
_THROUGH_GRAPH = edge.SearchParams(hnsw_ef=_SEARCH_WIDTH, acorn=edge.AcornSearchParams(True, 1.0))
"""ACORN steps over the points that fail the filter. Without it, one that a seventh pass costs half of the hits."""
_EXACT = edge.SearchParams(exact=True)
_IDF_OF_ALL = edge.SearchParams(idf=edge.IdfParams(None))


Progress = dict[str, list[int]]
"""How far a shard has followed SQL, which is kept with its files."""


class Shard:
    """The points of one copy of the index. Any call that raises `IndexLostError` has thrown them away.

    A folder is trusted only with a manifest, which is deleted before a change and written again after a flush. So no
    crash, copy or edit can leave one that looks whole and is not.

    Edge's `optimize` holds the GIL for many seconds, so only a copy of the shard runs it: see `edge_graph`.
    """

    def __init__(self, root: Path, layout: Layout, like: Path | None) -> None:
        """`like` is the database's file, if it has one: whoever may write to that may use the index's files."""
        self.layout = layout
        self._root = self._folder = root
        self._like = like
        self._made_by = [*layout, FORMAT, _CONFIGURATION, version("qdrant-edge-py")]
        self._slot: BaseFileLock | None = None
        self._shard: Any = None
        self._scrubs = self._in_graph = 0
        self._has_others = self._has_manifest = self._written = False
        self._unflushed = 0

    def open(self, scrubs: int) -> Progress | None:
        """Load the slot's files, and say how far they had come. `None` when it starts empty."""
        self._scrubs = scrubs
        with self._guard():
            return self._open()

    def add(self, points: Sequence[Point]) -> None:
        with self._guard():
            if not self._has_others and any(len(point.vectors) > 1 for point in points):
                # Made only when needed, since a search of it is slower and it takes room for every point.
                several = edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim)
                self._update(
                    edge.UpdateOperation.create_dense_vector(OTHERS, self.layout.dims, edge.Distance.Dot, several)
                )
                self._has_others = True
                self._written = False
            self._update(edge.UpdateOperation.upsert_points([_point(point) for point in points]))
            if not self._written:
                # The files for a kind of vector appear with the first one.
                self._make_private()
                self._written = True
            self._unflushed += len(points)
            if self._unflushed >= _FLUSH_EVERY:
                self._flush()

    def delete(self, ids: Sequence[int]) -> None:
        with self._guard():
            # Edge only marks a point as deleted, so its vector is overwritten first.
            blank = {FIRST: [1.0] + [0.0] * (self.layout.dims - 1)}
            if held := [record.id for record in self._shard.retrieve(list(ids), False, False)]:
                self._update(edge.UpdateOperation.update_vectors([edge.PointVectors(each, blank) for each in held]))  # type: ignore[arg-type]
                self._update(edge.UpdateOperation.delete_points(held))

    def search(self, queries: Sequence[Query]) -> list[Hits]:
        with self._guard():
            targets: dict[int, edge.Query] = {}
            groups = [self._requests(query, targets) for query in queries]
            # In one call, since each waits for a thread of Edge's with the GIL held.
            answers = iter(self._shard.query_batch(edge.QueryBatchRequest(list(itertools.chain(*groups)))))
        found = []
        for query, group in zip(queries, groups, strict=True):
            parts = [[(point.id, point.score) for point in next(answers)] for _ in group]
            found.append(parts[0] if len(parts) == 1 else best(*parts, limit=query.limit))
        return found

    def count(self) -> int:
        with self._guard():
            return int(self._shard.info().points_count)

    def in_graph(self) -> int:
        """How many points there were when the graph was built; 0 without one."""
        return self._in_graph

    def folder(self) -> Path:
        return self._folder

    def copy(self, source: Path) -> None:
        """Take an empty slot, and copy a saved shard's files into it."""
        self._take_slot(empty=True)
        create_folder(self._folder, like=self._like)
        shutil.copytree(source, self._folder, dirs_exist_ok=True)

    def build_graph(self, scrubs: int) -> None:
        """Link the copied points into a graph, and leave the files whole for `replace`."""
        self._scrubs = scrubs
        with self._guard():
            progress = self._load()
            (self._folder / slots.MANIFEST).unlink()
            self._shard.optimize()
            self._in_graph = self.count()
            self._put_away(progress)

    def replace(self, source: Path) -> None:
        """Take another's files in place of these, for `open` to load."""
        with self._guard():
            self.discard()
            source.rename(self._folder)

    def discard(self) -> None:
        shard = self._shard
        self._shard = None
        self._in_graph = 0
        self._has_others = self._has_manifest = self._written = False
        if shard is not None and self._disk_is_full():
            _never_free(shard)
        elif shard is not None:
            with suppress(BaseException):
                shard.close()
        if self._slot:
            slots.delete(self._folder)

    def delete_idle_slots(self) -> None:
        slots.delete_idle(self._root, self._like)

    def save(self, progress: Progress) -> None:
        """Make the files whole, so that they can be loaded after a crash."""
        if not self._has_manifest:
            with self._guard():
                self._flush()
                self._write_manifest(progress)

    def close(self, progress: Progress | None) -> None:
        """Give up the slot. The files are kept if `progress` is given."""
        if progress and self._shard is not None:
            with suppress(IndexDownError), self._guard():
                self._put_away(progress)
        if self._shard is not None:
            self.discard()
        if self._slot:
            self._slot.release()
            self._slot = None

    def abandon(self) -> None:
        """In a forked child the folder is still the parent's, and freeing the shard would write to it."""
        _never_free(self)

    def _requests(self, query: Query, targets: dict[int, edge.Query]) -> list[edge.QueryRequest]:
        """`targets` keeps Edge's form of each vector and list of words, which the queries of one call share."""
        # Listed namespaces are few, so that what is cached stays small.
        where, by_words = _conditions(query.namespaces if query.prefix is None else (), query.prefix, query.labels)
        if query.ids is not None:
            where = edge.Filter(must=[*((where and where.must) or ()), edge.HasIdCondition(set(query.ids))])
        is_approximate = self._suits_graph(query, where)
        limit = query.limit - query.for_ties * is_approximate
        if query.vector is None:
            if (key := id(query.words)) not in targets:
                targets[key] = edge.Query.Nearest(edge.SparseVector(list(query.words), [1.0] * len(query.words)), WORDS)
            # Counting words within so large a pool takes most of a search, and it is much of the shard anyway.
            params = _IDF_OF_ALL if is_approximate else by_words
        else:
            if (key := id(query.vector)) not in targets:
                targets[key] = edge.Query.Nearest(query.vector.tolist(), FIRST)
            params = _THROUGH_GRAPH if is_approximate else _EXACT
        requests = [edge.QueryRequest(limit, query=targets[key], filter=where, params=params)]
        if self._has_others and query.vector is not None:
            others = edge.Query.Nearest([query.vector.tolist()], OTHERS)
            requests.append(edge.QueryRequest(limit, query=others, filter=where))
        return requests

    def _suits_graph(self, query: Query, where: edge.Filter | None) -> bool:
        if not self._in_graph or query.exact or query.ids is not None:
            return False
        return bool(self._shard.count(edge.CountRequest(False, where)) >= self._in_graph * LEAST_GRAPH_SHARE)

    def _take_slot(self, *, empty: bool = False) -> None:
        create_folder(self._root, like=self._like)
        for name in map(str, itertools.count()):
            if not (empty and (self._root / name).exists()) and (slot := slots.take(self._root, name, self._like)):
                self._slot, self._folder = slot, self._root / name
                return

    def _put_away(self, progress: Progress) -> None:
        self._flush()
        self._shard.close()
        self._shard = None
        self._write_manifest(progress)

    def _open(self) -> Progress | None:
        if self._slot is None:
            self._take_slot()
            slots.delete_idle(self._root, self._like, keep=1)
        try:
            return self._load()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            if self._folder.exists():
                logger.info("Rebuilding the search index in %s: %s", self._folder, error)
            self.discard()
            self._create()
            return None

    def _load(self) -> Progress:
        manifest = orjson.loads((self._folder / slots.MANIFEST).read_bytes())
        if manifest["made_by"] != self._made_by or manifest["files"] != self._fingerprint():
            raise ValueError("it has changed, or is of another version")
        if manifest["scrubs"] != self._scrubs:
            raise ValueError("it holds what has been erased since")
        self._shard = edge.EdgeShard.load(str(self._folder))
        self._has_others, self._in_graph = manifest["has_others"], manifest["in_graph"]
        progress = {"position": manifest["position"], "mark": manifest["mark"]}
        self._write_manifest(progress)
        return progress

    def _create(self) -> None:
        create_folder(self._folder, like=self._like)
        kind = edge.VectorStorageDatatype.Turbo8 if self.layout.dims >= QUANTISED_FROM else None
        # One graph, of the first texts.
        graph = edge.HnswIndexConfig(_LINKS, _BUILD_WIDTH, _SCANNED_KB, max_indexing_threads=1, payload_m=0)
        config = edge.EdgeConfig(
            vectors={
                FIRST: edge.EdgeVectorParams(self.layout.dims, edge.Distance.Dot, datatype=kind, hnsw_config=graph)
            },
            hnsw_config=edge.HnswIndexConfig(0, _BUILD_WIDTH, _SCANNED_KB, payload_m=0),
            optimizers=edge.EdgeOptimizersConfig(default_segment_number=1, indexing_threshold=1),
            sparse_vectors={WORDS: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
            max_search_threads=1,
            # SQL is the log.
            wal_enabled=False,
        )
        self._shard = edge.EdgeShard.create(str(self._folder), config)
        self._update(edge.UpdateOperation.create_field_index(TAGS, edge.IntegerIndexParams(lookup=True, range=False)))
        self._make_private()

    def _update(self, operation: edge.UpdateOperation) -> None:
        if self._has_manifest:
            (self._folder / slots.MANIFEST).unlink(missing_ok=True)
            self._has_manifest = False
        self._shard.update(operation)

    def _flush(self) -> None:
        # Waiting for the disk here, without the GIL, leaves Edge little to wait for with it.
        for path in self._files():
            with suppress(OSError), path.open("r+b") as file:
                os.fsync(file.fileno())
        self._shard.flush()
        self._unflushed = 0
        self._make_private()

    def _make_private(self) -> None:
        """Edge creates files by the umask. Until this has run, the mode of the folder keeps others out."""
        make_private(self._folder, like=self._like)

    def _write_manifest(self, progress: Progress) -> None:
        self._make_private()
        manifest = {
            "made_by": self._made_by,
            **progress,
            "scrubs": self._scrubs,
            "has_others": self._has_others,
            "in_graph": self._in_graph,
            "files": self._fingerprint(),
        }
        create_file(self._folder / slots.MANIFEST, like=self._like)
        (self._folder / slots.MANIFEST).write_bytes(orjson.dumps(manifest))
        self._has_manifest = True

    def _files(self) -> list[Path]:
        return sorted(path for path in self._folder.rglob("*") if path.is_file() and path.name != slots.MANIFEST)

    def _fingerprint(self) -> str:
        stats = ((path.name, path.stat()) for path in self._files())
        return xxh3_64_hexdigest(orjson.dumps([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]))

    def _disk_is_full(self) -> bool:
        try:
            return shutil.disk_usage(self._root.parent).free < _LEAST_FREE_BYTES
        except OSError:
            return False

    @contextmanager
    def _guard(self) -> Iterator[None]:
        if self._disk_is_full():
            raise IndexDownError(
                f"The disk of the search index in {self._root} is full (under {_LEAST_FREE_BYTES >> 20} MB free)"
            )
        try:
            yield
        except BaseException as error:
            self.discard()
            # A panic in Rust is not an Exception.
            if isinstance(error, Exception) or type(error).__name__ == "PanicException":
                raise IndexLostError(f"The search index in {self._root} failed: {error}") from error
            raise


def _never_free(holder: object) -> None:
    """Leak an object that holds a shard, since freeing a shard flushes it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


def _point(point: Point) -> edge.Point:
    first, *others = point.vectors.tolist()
    vectors = {FIRST: first, WORDS: edge.SparseVector(list(point.words), list(point.words.values()))}
    if others:
        vectors[OTHERS] = others
    # Edge keeps what it filters by in memory, where numbers in one field take less room than keywords in two.
    labels = _numbers(point.labels)
    places = [point.namespace, *(label ^ point.namespace for label in labels)]
    return edge.Point(point.id, vectors, {TAGS: places + _numbers(point.prefixes) + labels})


@lru_cache(maxsize=1024)
def _conditions(
    namespaces: tuple[int, ...], prefix: tuple[str, ...] | None, labels: tuple[str, ...]
) -> tuple[edge.Filter | None, edge.SearchParams]:
    """The filter for a query's hits, and the parameters that take IDF over its corpus.

    Edge reads one condition from its index and tests any other on each point, which takes fifteen times as long.
    So a label within a namespace is a tag of its own.
    """
    if prefix is not None:
        corpus = [_has([tag]) for tag in _numbers(prefix)]
        conditions = corpus + [_has([label]) for label in _numbers(labels)]
    else:
        corpus = [_has(list(namespaces))]
        conditions = [_has([label ^ number for number in namespaces]) for label in _numbers(labels)] or corpus
    by_words = edge.SearchParams(idf=edge.IdfParams(edge.Filter(must=list(corpus)))) if corpus else _IDF_OF_ALL
    return edge.Filter(must=list(conditions)) if conditions else None, by_words


def _numbers(tags: Sequence[str]) -> list[int]:
    return [int(tag, 16) for tag in tags]


def _has(tags: list[int]) -> edge.FieldCondition:
    return edge.FieldCondition(TAGS, match=edge.MatchAny(tags) if tags[1:] else edge.MatchValue(tags[0]))
