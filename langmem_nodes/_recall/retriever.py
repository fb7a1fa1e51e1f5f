"""The retriever gathers candidates from every tier within the deadline."""

import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings
from langgraph.store.base import BaseStore

from langmem_nodes._recall import last_time, links, outages, screening, standing
from langmem_nodes._recall.need import WITHOUT_SUBJECT, Need, need_in_meaning, need_in_words
from langmem_nodes._recall.query import FIRST_PERSON, UNRELATED, Query
from langmem_nodes._recall.renderer import Line
from langmem_nodes._recall.results import ANSWERED, LONG_TERM, SESSION, Filters
from langmem_nodes._recall.signals import AS_CLOSE, Probe, best_matches
from langmem_nodes._repo import Scope, search
from langmem_nodes._repo.owner import RECORD_SECTIONS, Section, section_of
from langmem_nodes._repo.search import Draw, Hit
from langmem_nodes._text.embeddings import Encoded, unit
from langmem_nodes._text.language import detect
from langmem_nodes.errors import UnavailableError
from langmem_nodes.records import PRIORITIES, Kind, Status

EMBEDDER, INDEX = "embedder", "index"

_CRITICAL = {"status": str(Status.ACTIVE), "importance": PRIORITIES["critical"]}
_WIDEN = 8
_NEXT_STEPS = 5
_MOST_PASSES = 3
_TOLD = (Section.KNOWN, Section.BACKGROUND)
_STORED_KINDS = frozenset(Kind) - {Kind.NOTE}
_SUSPECT_FLOOR = 0.5
"""When even the worst hit is this similar, the embedder's scale does not start at 0."""
_BLIND_GAP = 0.15
"""An embedder that finds a language's unrelated sentences this much more alike than English ones does not know it."""


@dataclass(slots=True)
class Gathered:
    probe: Probe
    hits: list[Hit] = field(default_factory=list)
    notes: list[Hit] = field(default_factory=list)
    tiers: dict[str, str] = field(default_factory=dict)
    all_known: bool = True
    """Whether every fact, preference and decision is among the hits."""
    profile: dict[str, list[str]] = field(default_factory=dict)
    """By field, the ids of the hits that may be in the profile."""
    tasks: list[str] = field(default_factory=list)
    """The ids of the hits that are on the agenda."""
    last_time: list[str] = field(default_factory=list)
    """The ids of the hits that make up the last conversation."""


def gather(
    scope: Scope,
    query: Query,
    wanted: Filters,
    now: datetime,
    *,
    limit: int = 0,
    room: int = 0,
    visible: Callable[[Line], bool] = lambda line: False,
) -> Gathered:
    """Enough candidates to choose `limit` records from, or to fill `room` tokens."""
    outages.wait_for_loading(scope)
    seconds = scope.settings.recall.deadline_seconds
    started = time.monotonic()

    def until(share: float) -> float:
        # Each step stops short of the deadline, so that its fallback has time too.
        return max(started + seconds * share - time.monotonic(), seconds / 10)

    # Read the pins. Should this fail, so will the searches, which report it.
    read, _ = outages.call_tiers(scope, {LONG_TERM: partial(standing.read, scope)}, until(0.3))
    pinned = read.get(LONG_TERM)
    speakers = pinned.speakers if pinned and scope.settings.tiers.session else ()

    # Embed the query, and tell what it needs.
    query = links.with_full_names(query, speakers)
    found = Gathered(Probe(query, need=need_in_words(query, speakers) if room else None))
    subject = query.subject(speakers) if query.text else ""
    if scope.backend.extras and query.text:
        embedded, found.tiers = outages.call_tiers(
            scope, {EMBEDDER: partial(_embedded, scope, found.probe, subject)}, until(0.5)
        )
        found.probe = embedded.get(EMBEDDER, found.probe)
    need = found.probe.need

    # Search each tier, and scan any whose index fails.
    # Another store has no lock across processes, so its pins may have missed a critical record.
    critical = bool(room) and (not pinned or pinned.has_critical or not scope.backend.extras)
    draws = _plan(scope, found.probe, wanted, now, limit, room, critical=critical)
    reader = _Reader(scope, found.probe, subject, wanted, now, limit)
    pools, down = _search_tiers(scope, reader, draws, until(0.7))
    if down:
        scans = {tier: partial(reader.read, draws[tier], scan=True) for tier in down}
        scanned, still_down = outages.call_tiers(scope, scans, until(0.9))
        found.tiers |= still_down | ({INDEX: down[next(iter(scanned))]} if scanned else {})
        pools |= scanned
    found.tiers |= dict.fromkeys(pools, ANSWERED)
    by_id = {}
    for tier in draws:
        for draw, hits in zip(draws[tier], pools.get(tier, ()), strict=False):
            by_id.update({hit.record.id: hit for hit in hits})
            found.all_known &= draw.section is not Section.KNOWN or len(hits) < draw.limit
    found.hits = [hit for hit in by_id.values() if not wanted.has_expired(hit.record, now)]

    # Search again for what the first hits point to.
    if found.hits and query.text:
        name = SESSION if SESSION in pools else EMBEDDER
        again = [] if down else [draw for tier in draws for draw in draws[tier] if "importance" not in draw.filter]
        expanded, down = outages.call_tiers(scope, {name: partial(reader.expand, found.hits, again)}, until(1))
        found.hits, found.probe = expanded.get(name, (found.hits, found.probe))
        found.tiers |= down

    # Add what the block has whatever the searches found.
    if need and pinned and LONG_TERM in pools and (pinned.has_any or scope.components.profile):
        added, down = outages.call_tiers(scope, {LONG_TERM: partial(_with_pinned, scope, found, pinned, now)}, until(1))
        found = added.get(LONG_TERM, found)
        found.tiers |= down
    if need is Need.LAST_TIME and scope.settings.tiers.session:
        last, down = outages.call_tiers(scope, {SESSION: partial(last_time.find, scope, now, visible)}, until(1))
        found.last_time = [hit.record.id for hit in last.get(SESSION, ())]
        found.hits = list({hit.record.id: hit for hit in (*last.get(SESSION, ()), *found.hits)}.values())
        found.tiers |= down

    if any(screening.may_change(scope, hit) for hit in found.hits):
        expired = [hit.record for hit in by_id.values() if wanted.has_expired(hit.record, now)]
        screen = partial(screening.screen, scope, found.hits, expired, wanted.as_of)
        screened, down = outages.call_tiers(scope, {LONG_TERM: screen}, until(1))
        # What could not be checked is left out, since it may have been forgotten.
        found.hits = screened.get(LONG_TERM, [hit for hit in found.hits if not screening.may_change(scope, hit)])
        found.tiers |= down
    if scope.backend.extras and (outage := scope.backend.extras.outage()):
        found.tiers[INDEX] = outages.reported(scope, INDEX, UnavailableError(outage))
    return found


def _embedded(scope: Scope, probe: Probe, subject: str) -> Probe:
    encoded = next(iter(_encode(scope, [subject])), None)
    need = probe.need and encoded and need_in_meaning(probe.query, probe.need, encoded, partial(_encode, scope))
    return replace(probe, encoded=encoded, need=need or probe.need)


def _with_pinned(scope: Scope, found: Gathered, pinned: standing.Standing, now: datetime) -> Gathered:
    """With the records of the profile and the agenda among the hits."""
    profile = standing.profile_ids(scope, pinned)
    tasks = standing.task_ids(pinned, now, every=found.probe.need in (Need.AGENDA, Need.LAST_TIME))
    missing = {*tasks, *chain(*profile.values())} - {hit.record.id for hit in found.hits}
    fetched = standing.fetch(scope, pinned, missing, found.probe.encoded)
    hits = found.hits + [hit for hit in fetched if Filters().accepts(hit.record, now)]
    return replace(found, hits=hits, profile=profile, tasks=tasks)


def _search_tiers(
    scope: Scope, reader: "_Reader", draws: dict[str, list[Draw]], seconds: float
) -> tuple[dict[str, list[list[Hit]]], dict[str, str]]:
    """By tier, the hits of each draw, and what went wrong with the tiers that gave none."""
    if not scope.backend.extras or len(draws) < 2:
        return outages.call_tiers(scope, {tier: partial(reader.read, draws[tier]) for tier in draws}, seconds)
    # Our store's tiers stand or fall together, and one call costs less than two.
    done, down = outages.call_tiers(
        scope, {LONG_TERM: partial(reader.read, draws[LONG_TERM] + draws[SESSION])}, seconds
    )
    if down:
        return {}, dict.fromkeys(draws, down[LONG_TERM])
    split = len(draws[LONG_TERM])
    return {LONG_TERM: done[LONG_TERM][:split], SESSION: done[LONG_TERM][split:]}, {}


def _plan(
    scope: Scope, probe: Probe, wanted: Filters, now: datetime, limit: int, room: int, *, critical: bool
) -> dict[str, list[Draw]]:
    """Separate pools, so that long replies cannot crowd out the user's words, nor messages the records."""
    query, size = probe.query, scope.settings.recall.candidates
    has_subject = probe.need not in WITHOUT_SUBJECT
    few = max(size // 6, limit, room // 200, 1)
    records: list[Draw] = []
    for section in RECORD_SECTIONS:
        held = {kind for kind in _STORED_KINDS if section_of(kind) is section}
        by_kind = [{}] if held <= wanted.kinds else [{"kind": str(kind)} for kind in sorted(held & wanted.kinds)]
        count = max(size // 2, limit, room // 50) if section is Section.KNOWN else few
        count = max(count, size) if probe.need is Need.REMARK and section in _TOLD else count
        for status in wanted.statuses if has_subject or section is Section.KNOWN else ():
            records += [Draw(section, count, {"status": str(status), **kind}) for kind in by_kind]
        if critical and section in _TOLD:
            records.append(Draw(section, scope.settings.recall.scan_limit, _CRITICAL))
    messages: list[Draw] = []
    if has_subject and Kind.MESSAGE in wanted.kinds and not (wanted.tags or wanted.topic or wanted.metadata):
        span = _between(wanted.since, min(filter(None, (wanted.until, wanted.as_of)), default=None))
        replies = max(few, size) if query.about_assistant else few
        messages.append(Draw(Section.LOG, max(size, limit, room // 40), {"role": "user", **span}))
        messages.append(Draw(Section.LOG, replies, {"role": "assistant", **span}))
        for period in query.periods(wanted.as_of or now):
            messages.append(Draw(Section.LOG, max(size // 2, 1), {"role": "user", **_between(*period)}))
    tiers = scope.settings.tiers
    planned = {LONG_TERM: records if tiers.long_term else [], SESSION: messages if tiers.session else []}
    return {tier: draws for tier, draws in planned.items() if draws}


def _between(start: datetime | None, end: datetime | None) -> dict[str, Any]:
    bounds = {name: moment.timestamp() for name, moment in (("$gte", start), ("$lte", end)) if moment}
    return {"time": bounds} if bounds else {}


@dataclass(frozen=True, slots=True)
class _Reader:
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
            pools.append(kept + [hit for hit in hits if self.wanted.has_expired(hit.record, self.now)])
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
        if probe.need in WITHOUT_SUBJECT:
            return hits, probe
        linked = links.follow(probe.query, [hit.record for hit in hits])
        if linked.words:
            hits, probe = self._with_links(hits, probe, linked.words, draws)
        probe = replace(probe, namesakes=linked.namesakes)
        if probe.need is Need.PERSONAL and draws and FIRST_PERSON.search(probe.query.asked):
            hits, probe = self._with_next_step(hits, probe)
        if probe.encoded and any(hit.record.kind is Kind.KNOWLEDGE for hit in hits) and probe.query.question:
            hits = self._with_question(hits, probe.query.question, draws)
        if probe.query.end and draws:
            hits = self._with_end(hits, probe, draws)
        if not any(hit.record.kind is Kind.MESSAGE for hit in hits):
            return hits, probe
        others = [hit for hit in hits if hit.record.kind is not Kind.LESSON]
        seeds = best_matches(others, probe, self.scope.settings.recall.candidates // 3 + 1)
        near = search.around(seeds, {hit.record.id for hit in hits}, probe.encoded, long=probe.query.about_assistant)
        return hits + [hit for hit in near if self.wanted.accepts(hit.record, self.now)], probe

    def _with_links(
        self, hits: list[Hit], probe: Probe, words: Sequence[str], draws: Sequence[Draw]
    ) -> tuple[list[Hit], Probe]:
        """Search again, with the other words for the people that the query speaks of."""
        need = Need.PERSONAL if probe.need is Need.GENERAL else probe.need
        probe = replace(probe, query=replace(probe.query, linked=" ".join(words)), need=need)
        subject = f"{self.subject} ({', '.join(words)})"
        probe = replace(probe, encoded=probe.encoded and _encode(self.scope, [subject])[0])
        again = replace(self, probe=probe, subject=subject).read(draws)
        return _merged(hits, [hit for hit in chain(*again) if self.wanted.accepts(hit.record, self.now)]), probe

    def _with_next_step(self, hits: list[Hit], probe: Probe) -> tuple[list[Hit], Probe]:
        """Add what else is known of the names that the closest facts bring in."""
        names = links.next_names(probe.query, hits)
        if not names:
            return hits, probe
        draw = Draw(Section.KNOWN, _NEXT_STEPS, {"status": str(Status.ACTIVE)})
        follows, more = {}, []
        for hit in search.draw(self.scope.spaces, " ".join(names), None, [draw])[0]:
            before = [id for name, id in names.items() if id != hit.record.id and name in hit.record.text]
            if before and self.wanted.accepts(hit.record, self.now):
                follows[hit.record.id] = before[0]
                more.append(hit)
        return _merged(more, hits), replace(probe, follows=follows)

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
        probe = Probe(Query(question), encoded=_encode(self.scope, [question])[0])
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


def _merged(hits: Sequence[Hit], more: Sequence[Hit]) -> list[Hit]:
    """Each record once, with its better similarity."""
    best = sorted((*hits, *more), key=lambda hit: hit.similarity or 0)
    return list({hit.record.id: hit for hit in best}.values())


_zeros: weakref.WeakKeyDictionary[BaseStore, dict[str, float]] = weakref.WeakKeyDictionary()


def _unrelated_similarity(scope: Scope, language: str) -> float:
    """The similarity that the store's embedder gives to unrelated sentences of this language."""
    known = _zeros.setdefault(scope.backend.store, {})
    if language not in known:
        vectors = np.array([encoded.vector for encoded in _encode(scope, UNRELATED[language])])
        pairs = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)] if len(vectors) else 0
        known[language] = float(np.clip(np.mean(pairs), 0, 0.9))
    return known[language]


def _encode(scope: Scope, texts: Sequence[str]) -> list[Encoded]:
    with scope.backend.translated_errors():
        if scope.backend.extras:
            return scope.backend.encode(texts, query=True) or []
        embedder = getattr(scope.backend.store, "embeddings", None)
        return [Encoded(unit(embedder.embed_query(text))) for text in texts] if isinstance(embedder, Embeddings) else []
