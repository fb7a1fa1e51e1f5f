"""Ranked search. The index gives candidates, and SQL has the last word on what exists, matches and scores."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from langmem_nodes._sql.statements import chunks
from langmem_nodes._store import values
from langmem_nodes._store.embedder import texts_at
from langmem_nodes._store.extras import Namespace
from langmem_nodes._store.filters import Filter
from langmem_nodes._store.follower import Follower
from langmem_nodes._store.hits import Hit, HitCache, HitReader
from langmem_nodes._store.index import IndexBusyError, IndexDownError
from langmem_nodes._store.points import Hits, Query, best
from langmem_nodes._store.reader import NamespaceSet, Reader
from langmem_nodes._store.schema import State
from langmem_nodes.errors import UnavailableError

LARGEST_SCAN = 20_000
"""A search of more items than this waits for an index that is busy, and fails without one, to spare the database."""

_LISTED_NAMESPACES = 32
_IDS_AT_ONCE = 20_000
_MOST_WORDS = 256
_WIDENING = 5
_FEWEST_TIES, _MOST_TIES = 32, 500
_TRIES_BEFORE_IDS = 3


@dataclass(slots=True)
class Ranking:
    """One ranking to make. Without a `vector` it is by words."""

    scope: NamespaceSet
    filter: Filter
    limit: int
    vector: NDArray[np.float32] | None = None


@dataclass(slots=True)
class _Attempt:
    ranking: Ranking
    words: list[int]
    size: int
    ids: list[int] | None = None
    tries: int = 0
    found: Hits | None = None

    @property
    def pool(self) -> int:
        """Stands for what is searched and how, whatever the query."""
        return hash((self.ranking.vector is None, *self.ranking.scope.paths, *self.ranking.filter.labels))


class Ranker:
    """The rankings of one call. Each item is read from SQL once, into `hits`."""

    def __init__(
        self, reader: Reader, state: State, follower: Follower, *, exact: bool, hit_cache: HitCache | None = None
    ) -> None:
        """With `exact`, scores are true cosines, and a ranking is settled to its last place so that pages agree."""
        self.hits: dict[int, Hit] = {}
        self._reader, self._state, self._follower = reader, state, follower
        self._exact, self._hit_cache = exact, hit_cache
        self._layout = follower.index.layout
        self._read: set[int] = set()

    def rank(self, rankings: Sequence[Ranking]) -> list[Hits]:
        """The best by each ranking's vector."""
        return self._settle([self._start(ranking) for ranking in rankings])

    def rank_with_words(self, rankings: Sequence[Ranking], text: str) -> list[list[int]]:
        """The best by each ranking's vector, if it has one, and then the other best by the words of `text`."""
        words = list(self._layout.words([text]))[:_MOST_WORDS]
        found: list[dict[int, float]] = [{} for _ in rankings]
        attempts, places = [], []
        for place, first in zip(found, map(self._start, rankings), strict=True):
            if first.found is not None:
                continue
            ranking = first.ranking
            if ranking.vector is not None:
                attempts.append(first)
                places.append(place)
            if words:
                attempts.append(
                    _Attempt(Ranking(ranking.scope, ranking.filter, ranking.limit), words, first.size, first.ids)
                )
                places.append(place)
        # Settled together, so that one call of the index and one statement serve them all.
        for place, hits in zip(places, self._settle(attempts), strict=True):
            place.update(hits)
        return [list(items) for items in found]

    def _start(self, ranking: Ranking) -> _Attempt:
        attempt = _Attempt(ranking, [], ranking.limit + (ranking.limit // 4 + 6 if self._exact else 0))
        if not ranking.scope.paths or ranking.limit < 1:
            attempt.found = []
        elif not ranking.filter.exact_in_index:
            attempt.ids = self._reader.ids_if_few(ranking.scope, ranking.filter)
            if attempt.ids is None:
                attempt.size += attempt.size // 2
            elif not attempt.ids:
                attempt.found = []
        return attempt

    def _settle(self, attempts: list[_Attempt]) -> list[Hits]:
        while pending := [attempt for attempt in attempts if attempt.found is None]:
            answers = self._candidates(pending)
            self._load(pending, answers)
            for attempt, candidates in zip(pending, answers, strict=True):
                self._verify(attempt, candidates)
        return [attempt.found or [] for attempt in attempts]

    def _candidates(self, attempts: list[_Attempt], *, wait: bool = False) -> list[Hits]:
        try:
            return self._from_index(attempts, wait)
        except IndexDownError as error:
            outage = error
        matches = []
        for attempt in attempts:
            scope, filter = attempt.ranking.scope, attempt.ranking.filter
            matches.append(self._reader.ids(scope, filter, LARGEST_SCAN + 1) if attempt.ids is None else attempt.ids)
        if max(map(len, matches)) <= LARGEST_SCAN:
            return [self._from_sql(attempt, ids) for attempt, ids in zip(attempts, matches, strict=True)]
        if isinstance(outage, IndexBusyError):
            return self._candidates(attempts, wait=True)
        raise UnavailableError(f"{outage}. SQL stands in only for up to {LARGEST_SCAN:,} items.") from outage

    def _from_index(self, attempts: list[_Attempt], wait: bool) -> list[Hits]:
        """The index orders ties by chance, so it is asked for more, until the cut can be made by id."""
        # Items that are much alike tie again and again, so a pool starts with the room that it needed lately.
        tied, pools = self._follower.tied, [attempt.pool for attempt in attempts]
        lately = {} if self._exact else tied.get_many(pools)
        extras = [lately.get(pool, 0) for pool in pools]
        answers = self._search(attempts, extras, wait)
        for n, (attempt, extra) in enumerate(zip(attempts, extras, strict=True)):
            while extra < _MOST_TIES and self._ends_in_tie(attempt, extra, answers[n]):
                extra = min(max(4 * extra, _FEWEST_TIES), _MOST_TIES)
                tied.put(attempt.pool, extra)
                (answers[n],) = self._search([attempt], [extra], wait)
        return [_cut(hits, attempt.size) for attempt, hits in zip(attempts, answers, strict=True)]

    def _ends_in_tie(self, attempt: _Attempt, extra: int, hits: Hits) -> bool:
        is_cut = len(hits) == self._asked(attempt) + extra > attempt.size
        return is_cut and hits[attempt.size - 1][1] == hits[-1][1]

    def _asked(self, attempt: _Attempt) -> int:
        """The attempt's size, with room for a short tie."""
        if self._exact:
            return attempt.size
        return attempt.size + 2 + (attempt.size // 2 if attempt.ranking.vector is None else 0)

    def _search(self, attempts: list[_Attempt], extras: list[int], wait: bool) -> list[Hits]:
        groups = [self._queries(attempt, extra) for attempt, extra in zip(attempts, extras, strict=True)]
        answers = iter(self._follower.search(self._reader.sql, self._state, list(chain(*groups)), wait=wait))
        merged = []
        for group in groups:
            parts = list(islice(answers, len(group)))
            merged.append(parts[0] if len(parts) == 1 else best(*parts, limit=group[0].limit))
        return merged

    def _queries(self, attempt: _Attempt, for_ties: int) -> list[Query]:
        ranking, layout = attempt.ranking, self._layout
        prefix = None
        if ranking.scope.prefix is not None and len(ranking.scope.paths) > _LISTED_NAMESPACES:
            prefix = (layout.tag(values.to_path(ranking.scope.prefix)),) if ranking.scope.prefix else ()
        labels = tuple(map(layout.label, ranking.filter.labels))
        limit, namespaces = self._asked(attempt) + for_ties, tuple(ranking.scope.paths)
        query = Query(limit, ranking.vector, attempt.words, namespaces, prefix, labels, None, self._exact, for_ties)
        if attempt.ids is None:
            return [query]
        return [query._replace(ids=ids, labels=()) for ids in chunks(attempt.ids, _IDS_AT_ONCE)]

    def _load(self, attempts: list[_Attempt], answers: list[Hits]) -> None:
        wanted = list(dict(chain(*answers)).keys() - self._read)
        self._read.update(wanted)
        names: dict[int, Namespace] = {}

        def name(number: int, _: bytes) -> Namespace | None:
            for attempt in attempts:
                if number not in names and (path := attempt.ranking.scope.paths.get(number)):
                    names[number] = values.to_namespace(path)
            return names.get(number)

        _, generation, dims = self._layout
        # An item's time can run out without a commit.
        commit = None if self._reader.live else self._state.commit
        source = HitReader(generation, dims, name, self._hit_cache, commit, self._follower.own_commits.streak)
        found, rest = source.cached(wanted)
        found += source.read(self._reader, "id", rest)
        self.hits |= {hit.row.id: hit for hit in found if hit.stored.vector is not None}

    def _verify(self, attempt: _Attempt, candidates: Hits) -> None:
        ranking = attempt.ranking
        hits, paths, matches = self.hits, ranking.scope.paths, ranking.filter.matches
        kept = [
            each
            for each in candidates
            if (hit := hits.get(each[0])) and hit.row.namespace_id in paths and matches(hit.row.value)
        ]
        settled = full = len(kept) >= ranking.limit
        if self._exact and ranking.vector is not None:
            kept = [(point, _cosine(hits[point].vectors, ranking.vector)) for point, _ in kept]
            kept.sort(key=lambda each: (-each[1], hits[each[0]].row.namespace_id, each[0]))
            # Something that the index ranked lower may still be as good as the last that we keep.
            settled = full and candidates[-1][1] + self._follower.index.error < kept[ranking.limit - 1][1]
        if settled or len(candidates) < attempt.size:
            attempt.found = kept[: ranking.limit]
            return
        attempt.tries += 1
        if not full and attempt.ids is None and attempt.tries >= _TRIES_BEFORE_IDS:
            attempt.ids = self._reader.ids(ranking.scope, ranking.filter)
            attempt.size = 2 * ranking.limit
        else:
            attempt.size *= _WIDENING if not full or attempt.tries > 1 else 2

    def _from_sql(self, attempt: _Attempt, matches: list[int]) -> Hits:
        """The index's answer, worked out the slow way."""
        ranking, layout = attempt.ranking, self._layout
        attempt.ids = matches
        columns = "v.paths, i.value" if ranking.vector is None else "v.vectors"
        query = f"SELECT v.item, {columns} FROM langmem_vectors v JOIN langmem_items i ON i.id = v.item "
        query += "WHERE v.generation = ? AND v.item IN ({})"
        pages = (self._reader.sql.rows_in(query, ids, layout.generation) for ids in chunks(matches, 500))
        rows = chain.from_iterable(pages)
        if ranking.vector is None:
            weights = {item: layout.words(texts_at(values.load(value), paths)) for item, paths, value in rows}
            return best(_bm25(weights, attempt.words), limit=attempt.size)
        scores = []
        for item, data in rows:
            scores.append((item, _cosine(np.frombuffer(data, "<f4").reshape(-1, layout.dims), ranking.vector)))
        return best(scores, limit=attempt.size)


def _cut(hits: Hits, size: int) -> Hits:
    """The first of some hits that are in order of score. Those with the same score go by id."""
    end = size
    while 0 < end < len(hits) and hits[end][1] == hits[size - 1][1]:
        end += 1
    return sorted(sorted(hits[:end]), key=itemgetter(1), reverse=True)[:size]


def _cosine(vectors: NDArray[np.float32], vector: NDArray[np.float32]) -> float:
    return float(max(map(vector.dot, vectors)))


def _bm25(weights: dict[int, dict[int, float]], words: list[int]) -> Hits:
    shared = {item: held.keys() & words for item, held in weights.items()}
    counts = Counter(chain.from_iterable(shared.values()))
    idf = {word: math.log((len(weights) - count + 0.5) / (count + 0.5) + 1) for word, count in counts.items()}
    scores = []
    for item, found in shared.items():
        if found:
            scores.append((item, sum(idf[word] * weights[item][word] for word in found)))
    return scores
