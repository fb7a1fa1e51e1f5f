"""The searches of one recall: the first draws, and the further ones that their hits point to."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain

import numpy as np
from langchain_core.embeddings import Embeddings
from langgraph.store.base import BaseStore

from langmem_nodes._recall import links
from langmem_nodes._recall.need import IMPERSONAL, Need
from langmem_nodes._recall.query import FIRST_PERSON, UNRELATED, Query
from langmem_nodes._recall.results import Filters
from langmem_nodes._recall.signals import AS_CLOSE, Probe, best_matches
from langmem_nodes._repo import Scope, search
from langmem_nodes._repo.owner import Section
from langmem_nodes._repo.search import Draw, Hit
from langmem_nodes._text.embeddings import Encoded, unit
from langmem_nodes._text.language import detect
from langmem_nodes.records import Kind, Status

_WIDEN = 8
_NEXT_STEPS = 5
_MOST_PASSES = 3
_SHORT_MESSAGE = 100
"""In characters, on average."""
_SUSPECT_FLOOR = 0.5
"""When even the worst hit is this similar, the embedder's scale does not start at 0."""
_BLIND_GAP = 0.15
"""An embedder that finds a language's unrelated sentences this much more alike than English ones does not know it."""


@dataclass(frozen=True, slots=True)
class Searcher:
    """The blocking steps. They change nothing, since one that missed the deadline runs on."""

    scope: Scope
    probe: Probe
    subject: str
    wanted: Filters
    now: datetime
    limit: int

    def read(self, draws: Sequence[Draw], *, scan: bool = False) -> list[list[Hit]]:
        """The wanted hits of each draw, and the expired ones, so that the messages which repeat those can be marked."""
        read = self._scan if scan else self._search
        pools = []
        for draw, hits in zip(draws, read(draws), strict=True):
            enough = min(draw.limit, self.limit or draw.limit // 2)
            while True:
                kept = [hit for hit in hits if self.wanted.accepts(hit.record, self.now)]
                if len(kept) >= enough or len(hits) < draw.limit:
                    break
                # Not every filter can be left to every store, so a pool that they thin out is drawn again, wider.
                draw = replace(draw, limit=draw.limit * _WIDEN)
                (hits,) = read([draw])
            if len(kept) < len(hits):
                kept += [hit for hit in hits if self.wanted.has_expired(hit.record, self.now)]
            pools.append(kept)
        return pools

    def _scan(self, draws: Sequence[Draw]) -> list[list[Hit]]:
        return search.scan(self.scope.spaces, self.probe.query.keywords, draws, self.scope.settings.recall.scan_limit)

    def _search(self, draws: Sequence[Draw]) -> list[list[Hit]]:
        spaces, backend = self.scope.spaces, self.scope.backend
        keywords, encoded = self.probe.query.keywords, self.probe.encoded
        if not keywords:
            return search.newest(spaces, draws)
        if encoded or not backend.extras or not search.is_indexed(backend):
            # Another store embeds the text that it is given. Ours has the vector, and uses the text for keywords.
            text = keywords if encoded else self.subject
            return search.draw(spaces, text, encoded, draws, self.scope.settings.recall.scan_limit)
        # Keyword search finds only what shares a word, and what is known belongs in the prompt regardless.
        pools = search.draw(spaces, keywords, None, draws)
        for draw, pool in zip(draws, pools, strict=True):
            if draw.section is Section.KNOWN or "importance" in draw.filter:
                ids = {hit.record.id for hit in pool}
                pool += [hit for hit in search.scan(spaces, "", [draw], draw.limit)[0] if hit.record.id not in ids]
        return pools

    def expand(self, hits: list[Hit], draws: Sequence[Draw]) -> tuple[list[Hit], Probe]:
        """Follow the people in the query, its last question and the best hits; and set the embedder's scale."""
        probe = self._scaled(hits)
        if probe.need is Need.NOTHING:
            return hits, probe
        linked = links.follow(probe.query, [hit.record for hit in hits])
        if linked.words:
            hits, probe = self._with_links(hits, probe, linked.words, draws)
        probe = replace(probe, namesakes=linked.namesakes)
        if probe.need is Need.PERSONAL and draws and FIRST_PERSON.search(probe.query.asked):
            hits, probe = self._with_next_step(hits, probe)
        if probe.query.looks_back and draws:
            hits, probe = self._with_replaced(hits, probe)
        if probe.encoded and any(hit.record.kind is Kind.KNOWLEDGE for hit in hits) and probe.query.question:
            hits = self._with_question(hits, probe.query.question, draws)
        if probe.query.end and draws:
            hits = self._with_end(hits, probe, draws)
        if not any(hit.record.kind is Kind.MESSAGE for hit in hits):
            return hits, probe
        count = self.scope.settings.recall.candidates // 3 + 1
        if (wider := _wider_draw(hits, probe, draws)) is not None:
            hits, count = _merged(hits, replace(self, probe=probe).read([wider])[0]), 2 * count
        seeds = best_matches([hit for hit in hits if hit.record.kind is not Kind.LESSON], probe, count)
        have, long = {hit.record.id for hit in hits}, probe.query.about_assistant
        near = search.around(seeds, have, probe.encoded, long=long, as_ranked=bool(draws))
        return hits + [hit for hit in near if self.wanted.accepts(hit.record, self.now)], probe

    def _with_links(
        self, hits: list[Hit], probe: Probe, words: Sequence[str], draws: Sequence[Draw]
    ) -> tuple[list[Hit], Probe]:
        """Search again, with the other words for the people that the query speaks of."""
        need = Need.PERSONAL if probe.need in IMPERSONAL else probe.need
        probe = replace(probe, query=replace(probe.query, linked=" ".join(words)), need=need)
        subject = f"{self.subject} ({', '.join(words)})"
        probe = replace(probe, encoded=probe.encoded and encode(self.scope, [subject])[0])
        again = replace(self, probe=probe, subject=subject).read(draws)
        return _merged(hits, [hit for hit in chain(*again) if self.wanted.accepts(hit.record, self.now)]), probe

    def _with_next_step(self, hits: list[Hit], probe: Probe) -> tuple[list[Hit], Probe]:
        """Add what else is known of the names that the closest facts bring in.

        In a short history messages count too, since they are at hand and a name in them is seldom chance.
        """
        is_short = Section.LOG in probe.whole
        linked = [hit for hit in hits if is_short or hit.record.known]
        names = links.next_names(probe.query, linked)
        if not names:
            return hits, probe
        if Section.KNOWN not in probe.whole:
            draw = Draw(Section.KNOWN, _NEXT_STEPS, {"status": str(Status.ACTIVE)})
            (facts,) = search.draw(self.scope.spaces, " ".join(names), None, [draw])
            linked = facts + linked if is_short else facts
        follows, more = {}, []
        for hit in linked:
            before = [id for name, id in names.items() if id != hit.record.id and name in hit.record.text]
            if before and self.wanted.accepts(hit.record, self.now):
                follows[hit.record.id] = before[0]
                more.append(hit)
        return _merged(more, hits), replace(probe, follows=follows)

    def _with_replaced(self, hits: list[Hit], probe: Probe) -> tuple[list[Hit], Probe]:
        """Add the messages that the closest facts outdated: "I moved to Lima" does not say from where."""
        replaced = {
            id: hit for hit in links.closest(hit for hit in hits if hit.record.known) for id in hit.record.supersedes
        }
        old = search.by_id([(hit.space, id) for id, hit in replaced.items()], None)
        said = {(hit.space, id): replaced[hit.record.id].record.id for hit in old if (id := hit.record.source.log_id)}
        more = [hit for hit in search.by_id(list(said), probe.encoded) if self.wanted.accepts(hit.record, self.now)]
        follows = {id: fact for (_, id), fact in said.items()}
        return _merged(more, hits) if more else hits, replace(probe, follows={**probe.follows, **follows})

    def _with_end(self, hits: list[Hit], probe: Probe, draws: Sequence[Draw]) -> list[Hit]:
        """Of hundreds of runs a search finds any thirty, so it goes on past the last of those, or the first."""
        draw = next((draw for draw in draws if draw.filter.get("role") == "user"), None)
        found = [hit for hit in hits if hit.record.kind is Kind.MESSAGE and hit.record.source.role == "user"]
        bar = AS_CLOSE * max((hit.similarity or 0 for hit in found), default=0)
        for _ in range(_MOST_PASSES):
            times = [hit.record.created_at.timestamp() for hit in found if (hit.similarity or 0) >= bar]
            if not draw or len(times) < draw.limit:
                break
            past = {"$gte": max(times)} if probe.query.end == "last" else {"$lte": min(times)}
            draw = replace(draw, filter={**draw.filter, "time": draw.filter.get("time", {}) | past})
            (found,) = replace(self, probe=probe).read([draw])
            hits = _merged(hits, found)
        return hits

    def _with_question(self, hits: list[Hit], question: str, draws: Sequence[Draw]) -> list[Hit]:
        """Documents answer the question, and need have nothing of how it came up: "These boots are too small."."""
        probe = Probe(Query(question), encoded=encode(self.scope, [question])[0])
        again = replace(self, probe=probe).read([draw for draw in draws if draw.section is Section.KNOWLEDGE])
        return _merged(hits, [hit for hit in chain(*again) if self.wanted.accepts(hit.record, self.now)])

    def _scaled(self, hits: Sequence[Hit]) -> Probe:
        """Most embedders give unrelated English about 0, which is taken on trust until the hits say otherwise."""
        lowest = min((hit.similarity for hit in hits if hit.similarity is not None), default=None)
        language = detect(self.probe.query.text)
        local = self.probe.encoded and self.probe.encoded.tokens is not None
        if lowest is None or (language == "en" and (local or lowest < _SUSPECT_FLOOR)):
            return self.probe
        zero = _unrelated_similarity(self.scope, language)
        return replace(self.probe, zero=zero, blind=zero - _unrelated_similarity(self.scope, "en") > _BLIND_GAP)


def _wider_draw(hits: Sequence[Hit], probe: Probe, draws: Sequence[Draw]) -> Draw | None:
    """For a question about the past, twice as many of the user's messages if they are short.

    Some people send each sentence apart. A block then holds twice as many, and each tells less of its subject.
    """
    if probe.need is not Need.PERSONAL or Section.LOG in probe.whole:
        return None
    draw = next((draw for draw in draws if draw.filter == {"role": "user"}), None)
    said = [hit.record for hit in hits if hit.record.kind is Kind.MESSAGE and hit.record.source.role == "user"]
    if not draw or sum(len(message.text) for message in said) >= _SHORT_MESSAGE * len(said):
        return None
    is_request = probe.query.is_request({message.source.speaker or "" for message in said})
    return None if is_request else replace(draw, limit=2 * draw.limit)


def _merged(hits: Sequence[Hit], more: Sequence[Hit]) -> list[Hit]:
    """Each record once, with its better similarity."""
    best = sorted((*hits, *more), key=lambda hit: hit.similarity or 0)
    return list({hit.record.id: hit for hit in best}.values())


_zeros: weakref.WeakKeyDictionary[BaseStore, dict[str, float]] = weakref.WeakKeyDictionary()


def _unrelated_similarity(scope: Scope, language: str) -> float:
    """The similarity that the store's embedder gives to unrelated sentences of this language."""
    known = _zeros.setdefault(scope.backend.store, {})
    if language not in known:
        vectors = np.array([encoded.vector for encoded in encode(scope, UNRELATED[language])])
        pairs = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)] if len(vectors) else 0
        known[language] = float(np.clip(np.mean(pairs), 0, 0.9))
    return known[language]


def encode(scope: Scope, texts: Sequence[str]) -> list[Encoded]:
    with scope.backend.translated_errors():
        if scope.backend.extras:
            return scope.backend.encode(texts, query=True) or []
        embedder = getattr(scope.backend.store, "embeddings", None)
        return [Encoded(unit(embedder.embed_query(text))) for text in texts] if isinstance(embedder, Embeddings) else []
