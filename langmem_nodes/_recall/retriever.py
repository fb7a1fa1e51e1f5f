"""The retriever gathers candidates from every tier within the deadline."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain
from typing import TypeVar

from langmem_nodes._core.relay import Timed
from langmem_nodes._recall import last_time, links, outages, pools, screening, standing
from langmem_nodes._recall.block import disputed_in
from langmem_nodes._recall.need import Need, Overview, needs_of
from langmem_nodes._recall.query import Query
from langmem_nodes._recall.renderer import Line
from langmem_nodes._recall.results import ANSWERED, LONG_TERM, SESSION, Filters, Lessons
from langmem_nodes._recall.searcher import Searcher, encode
from langmem_nodes._recall.signals import Probe
from langmem_nodes._repo import Scope, Space, search
from langmem_nodes._repo.owner import Section
from langmem_nodes._repo.search import Draw, Hit
from langmem_nodes._text.embeddings import DEFAULT_MODEL, LocalEmbeddings
from langmem_nodes.errors import UnavailableError
from langmem_nodes.records import Record

EMBEDDER, INDEX, LESSONS = "embedder", "index", "lessons"
_PINS_UNTIL = 0.3
"""The share of the deadline by which the first step must end."""

T = TypeVar("T")
_Pools = dict[str, list[list[Hit]]]
"""By tier, the hits of each draw."""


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
    promises: list[str] = field(default_factory=list)
    """The ids of the hits in which the assistant promises something, and of those that it was replying to."""
    has_all_tasks: bool = False
    """The query asks for them, so `tasks` has more than those that are due."""
    lessons: Sequence[Record] = ()
    parts: Sequence[Query] = ()
    """The questions in the query that were searched by themselves too."""
    started: float = 0
    """When the deadline began, by `time.monotonic`."""

    def has_time_for_more(self, deadline_seconds: float) -> bool:
        is_well = all(state == ANSWERED for state in self.tiers.values())
        return is_well and time.monotonic() - self.started < _PINS_UNTIL * deadline_seconds

    def with_parts(self, parts: Sequence["Gathered"]) -> "Gathered":
        each = (self, *parts)
        return replace(
            self,
            hits=list({hit.record.id: hit for found in reversed(each) for hit in found.hits}.values()),
            tiers=self.tiers | parts[-1].tiers,
            tasks=list(dict.fromkeys(id for found in each for id in found.tasks)),
            last_time=next((found.last_time for found in each if found.last_time), []),
            promises=next((found.promises for found in each if found.promises), []),
            has_all_tasks=any(found.has_all_tasks for found in each),
            parts=[found.probe.query for found in parts],
        )


def gather(
    scope: Scope,
    query: Query,
    wanted: Filters,
    now: datetime,
    *,
    limit: int = 0,
    room: int = 0,
    visible: Callable[[Line], bool] = lambda line: False,
    lessons: Lessons = (),
    started: float | None = None,
) -> Gathered:
    """Enough candidates to choose `limit` records from, or to fill `room` tokens.

    With `started`, it shares the deadline of an earlier gathering.
    """
    outages.wait_for_loading(scope)
    retrieval = _Retrieval(scope, wanted, now, started or time.monotonic())
    return outages.run_steps(scope, retrieval.steps(query, limit, room, visible, lessons))


class _Retrieval:
    """One gathering. Each step stops short of the deadline, so that its fallback has time too."""

    def __init__(self, scope: Scope, wanted: Filters, now: datetime, started: float) -> None:
        self._scope, self._wanted, self._now, self._started = scope, wanted, now, started
        self._tiers: dict[str, str] = {}

    def steps(
        self, query: Query, limit: int, room: int, visible: Callable[[Line], bool], lessons: Lessons
    ) -> Timed[Gathered]:
        scope, wanted, now = self._scope, self._wanted, self._now

        # Read the pins. Should this fail, so will the searches, which report it.
        read, _ = yield from self._ask({LONG_TERM: partial(standing.read, scope)}, until=_PINS_UNTIL)
        pinned = read.get(LONG_TERM)
        speakers = pinned.speakers if pinned and scope.settings.tiers.session else ()

        # Embed the query, and tell what it needs.
        query = links.with_full_names(query, speakers)
        subject, encoded = query.subject(speakers) if query.text else "", None
        if scope.backend.extras and query.text:
            embedded = yield from self._try(EMBEDDER, partial(encode, scope, [subject]), until=0.5)
            encoded = embedded[0] if embedded else None
        vector = encoded.vector if encoded and _has_default_embedder(scope) else None
        need, overview = needs_of(query, speakers, vector) if room else (None, None)
        periods = query.periods(wanted.as_of or now, ahead=overview is Overview.AGENDA and not query.looks_back)
        probe = Probe(query, encoded, need=need, overview=overview, periods=periods)

        # Search each tier. Another store has no lock across processes, so its pins may have missed a critical record.
        critical = bool(room) and (not pinned or pinned.has_critical or not scope.backend.extras)
        draws = pools.plan(scope, probe, wanted, limit, room, critical=critical, speakers=speakers)
        searcher = Searcher(scope, probe, subject, wanted, now, limit)
        by_tier, was_scanned = yield from self._search(searcher, draws)
        found, expired = self._first_hits(probe, draws, by_tier)

        # Search again for what the first hits point to.
        if found.hits and query.text:
            searcher = replace(searcher, probe=found.probe)
            again = [] if was_scanned else [draw for draw in chain(*draws.values()) if "importance" not in draw.filter]
            name, expand = SESSION if SESSION in by_tier else EMBEDDER, partial(searcher.expand, found.hits, again)
            found.hits, found.probe = (yield from self._try(name, expand)) or (found.hits, found.probe)

        # Add what the block has whatever the searches found.
        if probe.need and pinned and LONG_TERM in by_tier and (pinned.has_any or scope.components.profile):
            found = (yield from self._try(LONG_TERM, partial(_with_pinned, scope, found, pinned, now))) or found
        if overview is Overview.LAST_TIME and scope.settings.tiers.session:
            found.last_time = yield from self._added(found, partial(last_time.find, scope, now, visible))
        if overview is Overview.PROMISES and scope.settings.tiers.session:
            found.promises = yield from self._added(found, partial(last_time.find_promises, scope, now))
        # A message leads to its disputed record, and that to the other side.
        for _ in range(2) if probe.need and LONG_TERM in by_tier else ():
            if not (sides := _missing_sides(found.hits)):
                break
            fetched = (yield from self._try(LONG_TERM, partial(search.by_id, sides, found.probe.encoded))) or []
            found.hits = found.hits + [hit for hit in fetched if wanted.accepts(hit.record, now)]

        found.hits = yield from self._screened(found.hits, expired)
        found.lessons = ((yield from self._try(LESSONS, lessons)) or ()) if callable(lessons) else lessons
        if scope.backend.extras and (outage := scope.backend.extras.outage()):
            self._tiers[INDEX] = outages.reported(scope, INDEX, UnavailableError(outage))
        found.tiers, found.started = self._tiers, self._started
        return found

    def _search(self, searcher: Searcher, draws: dict[str, list[Draw]]) -> Timed[tuple[_Pools, bool]]:
        """The pools of the tiers that answer, and whether any had to be scanned because its search failed."""
        if self._scope.backend.extras and len(draws) > 1:
            # Our store's tiers stand or fall together, and one call costs less than two.
            both, split = partial(searcher.read, draws[LONG_TERM] + draws[SESSION]), len(draws[LONG_TERM])
            done, down = yield from self._ask({LONG_TERM: both}, until=0.7)
            by_tier = {} if down else {LONG_TERM: done[LONG_TERM][:split], SESSION: done[LONG_TERM][split:]}
            down = dict.fromkeys(draws, down[LONG_TERM]) if down else {}
        else:
            searches = {tier: partial(searcher.read, draws[tier]) for tier in draws}
            by_tier, down = yield from self._ask(searches, until=0.7)
        if down:
            scans = {tier: partial(searcher.read, draws[tier], scan=True) for tier in down}
            scanned, still_down = yield from self._ask(scans, until=0.9)
            self._tiers |= still_down | ({INDEX: down[next(iter(scanned))]} if scanned else {})
            by_tier |= scanned
        self._tiers |= dict.fromkeys(by_tier, ANSWERED)
        return by_tier, bool(down)

    def _first_hits(self, probe: Probe, draws: dict[str, list[Draw]], by_tier: _Pools) -> tuple[Gathered, list[Record]]:
        """Each hit once, and apart from them the records that have expired."""
        by_id, expired = {}, []
        short, full = set[Section](), set[Section]()
        for tier in draws:
            for draw, hits in zip(draws[tier], by_tier.get(tier, ()), strict=False):
                by_id.update({hit.record.id: hit for hit in hits})
                if draw.section is not Section.LOG or draw.filter == {"role": "user"}:
                    (short if len(hits) < draw.limit else full).add(draw.section)
        # A search by keywords alone comes back short however much there is.
        whole = frozenset(short - full if probe.encoded else ())
        found = Gathered(replace(probe, whole=whole), all_known=Section.KNOWN not in full)
        for hit in by_id.values():
            if hit.record.expires_at and self._wanted.has_expired(hit.record, self._now):
                expired.append(hit.record)
            else:
                found.hits.append(hit)
        return found, expired

    def _added(self, found: Gathered, find: Callable[[], list[Hit]]) -> Timed[list[str]]:
        """Add to the hits what is found in the log. Returns its ids."""
        more = (yield from self._try(SESSION, find)) or []
        found.hits = list({hit.record.id: hit for hit in (*more, *found.hits)}.values())
        return [hit.record.id for hit in more]

    def _screened(self, hits: list[Hit], expired: Sequence[Record]) -> Timed[list[Hit]]:
        scope = self._scope
        if not any(screening.may_change(scope, hit) for hit in hits):
            return hits
        screened = yield from self._try(LONG_TERM, partial(screening.screen, scope, hits, expired, self._wanted.as_of))
        # What could not be checked is left out, since it may have been forgotten.
        return [hit for hit in hits if not screening.may_change(scope, hit)] if screened is None else screened

    def _try(self, name: str, call: Callable[[], T], until: float = 1) -> Timed[T | None]:
        """The call's result; or `None`, and then the report says why."""
        done, down = yield from self._ask({name: call}, until)
        self._tiers |= down
        return done.get(name)

    def _ask(self, calls: Mapping[str, Callable[[], T]], until: float) -> Timed[tuple[dict[str, T], dict[str, str]]]:
        """`until` is the share of the whole deadline by which the calls must end."""
        end = self._started + self._scope.settings.recall.deadline_seconds * until
        return outages.ask_tiers(self._scope, calls, end - time.monotonic())


def _has_default_embedder(scope: Scope) -> bool:
    embedder = getattr(scope.backend.store, "embeddings", None)
    return isinstance(embedder, LocalEmbeddings) and embedder.identity == DEFAULT_MODEL


def _missing_sides(hits: Sequence[Hit]) -> list[tuple[Space, str]]:
    """A dispute is shown with both sides, and they may share no word: "We live in Lagos", "Day three in Calgary"."""
    # What the app has verified is not shown as disputed.
    rivals = [(hit.space, id) for hit in hits for id in hit.record.disputes if not hit.record.verified]
    rivals += [(hit.space, id) for hit in hits if "marks" in hit.record.details for id in disputed_in(hit.record)]
    have = {hit.record.id for hit in hits} if rivals else ()
    return [(space, id) for space, id in rivals if id not in have]


def _with_pinned(scope: Scope, found: Gathered, pinned: standing.Standing, now: datetime) -> Gathered:
    """With the records of the profile and the agenda among the hits."""
    profile = standing.profile_ids(scope, pinned)
    overview = found.probe.overview
    every = overview is Overview.AGENDA or (overview is not None and found.probe.need is Need.NOTHING)
    tasks = standing.task_ids(pinned, now, every=every)
    missing = {*tasks, *chain(*profile.values())} - {hit.record.id for hit in found.hits}
    fetched = standing.fetch(scope, pinned, missing, found.probe.encoded)
    hits = found.hits + [hit for hit in fetched if Filters().accepts(hit.record, now)]
    return replace(found, hits=hits, profile=profile, tasks=tasks, has_all_tasks=every)
