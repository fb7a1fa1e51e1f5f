"""Which embedder made the stored vectors, and changing to another.

Each embedder's vectors are a generation. A new one is built beside the one that serves, and takes over in one
transaction.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import orjson

from langmem_nodes._sql import Database
from langmem_nodes._store import values, writer
from langmem_nodes._store.embedder import Embedder, Identity, texts_at
from langmem_nodes._store.schema import State, StoreSql, reading, writing
from langmem_nodes.errors import SetupError

Progress = Callable[[int, int], None]
"""Called with the number of items done and their total."""

_SAME_COSINE = 0.98
_STEP = 128
_MOST_PASSES = 10
_ITEMS = (
    "SELECT i.id, i.changed, i.paths, i.value, v.paths, v.digests FROM langmem_items i "
    "LEFT JOIN langmem_vectors v ON v.item = i.id AND v.generation = ? "
    f"WHERE i.id > ? AND i.changed > ? ORDER BY i.id LIMIT {_STEP}"
)


class OtherEmbedderError(SetupError):
    """The stored vectors were made by another embedder than the store's."""


def adopt(database: Database, embedder: Embedder) -> State:
    """The state in which this embedder serves. A database that has no vectors takes any embedder."""
    identity = embedder.identity
    while True:
        with reading(database) as sql:
            state = sql.state()
            if _made_by(sql, state.generation, embedder):
                return state
            if _first_vector(sql, state.generation):
                recorded = identities(sql)[state.generation]
                alike = ", which gives other vectors" if recorded[:2] == identity[:2] else ""
                raise OtherEmbedderError(
                    f"{database} was indexed with the embedder {recorded}, but this store has {identity}{alike}. "
                    "Open it with the first, or change to the second with store.reindex() or "
                    "`langmem-nodes reindex`. Nothing was changed."
                )
        with writing(database) as (sql, latest):
            if latest.generation == state.generation and not _first_vector(sql, state.generation):
                generation = _add_generation(sql, identity)
                sql.run("UPDATE langmem_store SET generation = ?", generation)
                return sql.state()


class ReindexRun:
    """One change of embedder. Each step commits, so a run that is cut short goes on where it stopped."""

    def __init__(self, database: Database, embedder: Embedder) -> None:
        self._database = database
        self._embedder = embedder
        self.embedded = self._seen = 0
        identity = embedder.identity
        with reading(database) as sql:
            active = sql.state().generation
            numbers = [number for number in identities(sql) if number >= active]
            found = next((number for number in sorted(numbers) if _made_by(sql, number, embedder)), None)
        if found is None:
            with writing(database) as (sql, _):
                found = _add_generation(sql, identity)
        self.generation = found

    def embed(self, progress: Progress | None) -> None:
        """Give every item its vectors; then those that were written meanwhile, until few are left."""
        for _ in range(_MOST_PASSES):
            with reading(self._database) as sql:
                head = sql.state().head
                total = sql.rows("SELECT COUNT(*) FROM langmem_items WHERE changed > ?", self._seen)[0][0]
            if self._seen and total <= _STEP:
                return
            after = done = 0
            while True:
                with reading(self._database) as sql:
                    rows = sql.rows(_ITEMS, self.generation, after, self._seen)
                if not rows:
                    break
                if made := self._embed_rows(rows):
                    with writing(self._database) as (sql, state):
                        self._store(sql, state.head, made)
                after = rows[-1][0]
                done += len(rows)
                if progress and not self._seen:
                    progress(done, max(done, total))
            self._seen = head

    def take_over(self) -> State:
        """Embed the last few while writers wait, so that none is missed, and start serving."""
        with writing(self._database) as (sql, state):
            after, head = 0, state.head
            while rows := sql.rows(_ITEMS, self.generation, after, self._seen):
                after = rows[-1][0]
                head = self._store(sql, head, self._embed_rows(rows))
            sql.run("UPDATE langmem_store SET generation = ?", self.generation)
            return sql.state()

    def stale(self) -> list[int]:
        """The generations that no longer serve."""
        with reading(self._database) as sql:
            return [number for number in identities(sql) if number != self.generation]

    def drop(self, generation: int) -> None:
        query = "SELECT item FROM langmem_vectors WHERE generation = ? LIMIT 2000"
        while True:
            with writing(self._database) as (sql, _):
                rows = [(item, generation) for (item,) in sql.rows(query, generation)]
                sql.run_many("DELETE FROM langmem_vectors WHERE item = ? AND generation = ?", rows)
                if not rows:
                    # The newest number stays taken, so that no index mistakes a later generation for it.
                    if generation < max(identities(sql)):
                        sql.run("DELETE FROM langmem_embedders WHERE generation = ?", generation)
                    return

    def _embed_rows(self, rows: Sequence[Any]) -> dict[tuple[int, int], tuple[Any, ...]]:
        """By (item, change), the new row of each item whose vectors are not right; empty for one that needs none."""
        wanted = {}
        every: list[str] = []
        for item, changed, asked, data, old_paths, old_digests in rows:
            paths = asked or self._embedder.paths
            texts = texts_at(values.load(data), paths)
            if (old_paths, old_digests) != ((paths, writer.digests(texts)) if texts else (None, None)):
                wanted[item, changed] = (paths, texts)
                every += texts
        encoded = self._embedder.packed(list(dict.fromkeys(every)))
        return {
            key: (paths, writer.digests(texts), *writer.pack(texts, encoded)) if texts else ()
            for key, (paths, texts) in wanted.items()
        }

    def _store(self, sql: StoreSql, head: int, made: dict[tuple[int, int], tuple[Any, ...]]) -> int:
        current = sql.rows_in("SELECT id, changed FROM langmem_items WHERE id IN ({})", [item for item, _ in made])
        old_head = head
        dropped, added, removed = [], [], []
        for item, changed in current:
            row = made.get((item, changed))
            if row is not None:
                head += 1
                dropped.append((item, self.generation))
                if row:
                    added.append((item, self.generation, head, *row))
                else:
                    removed.append((head, item))
        sql.run_many("DELETE FROM langmem_vectors WHERE item = ? AND generation = ?", dropped)
        sql.insert(writer.VECTORS, added)
        sql.insert(writer.REMOVALS, removed)
        if head != old_head:
            sql.record_commit(old_head, head)
        self.embedded += len(added)
        return head


def identities(sql: StoreSql) -> dict[int, Identity]:
    rows = sql.rows("SELECT generation, identity FROM langmem_embedders")
    return {generation: Identity(**orjson.loads(identity)) for generation, identity in rows}


def _add_generation(sql: StoreSql, identity: Identity) -> int:
    generation = max(identities(sql), default=0) + 1
    stored = orjson.dumps(identity._asdict())
    sql.run("INSERT INTO langmem_embedders (generation, identity) VALUES (?,?)", generation, stored)
    return generation


def _first_vector(sql: StoreSql, generation: int) -> Sequence[Any]:
    return sql.rows(
        "SELECT i.value, v.paths, v.vectors FROM langmem_vectors v JOIN langmem_items i ON i.id = v.item "
        "WHERE v.generation = ? ORDER BY v.changed LIMIT 1",
        generation,
    )


def _made_by(sql: StoreSql, generation: int, embedder: Embedder) -> bool:
    recorded, identity = identities(sql).get(generation), embedder.identity
    if recorded is None or recorded.dims != identity.dims:
        return False
    if recorded.declared and identity.declared:
        return recorded.name == identity.name
    # A function's name proves nothing either way. What it makes of a stored text does.
    for data, paths, vectors in _first_vector(sql, generation):
        stored = np.frombuffer(vectors, "<f4")[: identity.dims]
        fresh = embedder.encode(texts_at(values.load(data), paths)[:1])[0].vector
        return bool(stored @ fresh >= _SAME_COSINE or not (stored.any() or fresh.any()))
    return recorded.name == identity.name
