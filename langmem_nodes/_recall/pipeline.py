"""Recall, from top to bottom: read query → gather → rank → pack → render.

`query.from_text` and `query.from_messages` read the query. Gathering reads the store, again for each question if the
query has several, and the last step counts the use of what was recalled. Ranking, packing and rendering are functions
of plain data.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from langmem_nodes._core import telemetry
from langmem_nodes._core.details import note_details, passage_details, with_details
from langmem_nodes._core.profile_fields import ALLERGIES, UNNAMED
from langmem_nodes._recall import last_time, outages, renderer, standing
from langmem_nodes._recall.agent_overlay import overlay
from langmem_nodes._recall.need import IMPERSONAL, Need
from langmem_nodes._recall.packer import Occasion, pack
from langmem_nodes._recall.parts import parts_of
from langmem_nodes._recall.query import ASKS_AMOUNT, FIRST_PERSON, Query
from langmem_nodes._recall.results import (
    ANSWERED,
    LONG_TERM,
    OFF,
    TIERS,
    WORKING,
    Context,
    Filters,
    Found,
    Lessons,
    Recalled,
    copy_for_caller,
)
from langmem_nodes._repo import Scope, Space
from langmem_nodes._repo.notes import used as count_notes
from langmem_nodes._repo.search import Hit
from langmem_nodes._text.secrets import redact
from langmem_nodes._text.tokens import counter
from langmem_nodes.records import Kind, Record

if TYPE_CHECKING:  # The retriever and the ranker load numpy, which importing the package must not.
    from langmem_nodes._recall.ranker import Ranking
    from langmem_nodes._recall.retriever import Gathered

_FOR_PROMPT = Filters(kinds=frozenset(Kind) - {Kind.LESSON})
_DROPPED_LISTED = 20
_ASKED_FOR = 0.7
"""The importance of what the user has asked to be remembered."""
_UNRELATED = 0.15
"""A known record that is less similar than this does not bear on a request that anyone might make."""
_FACTS_FROM = {Need.FACTUAL: 0.35, Need.CHATTER: 0.45}
"""The same for the queries that a fact seldom bears on. A preference still may: "I prefer metric units"."""
_redact_cached = lru_cache(maxsize=1024)(redact)


@telemetry.recall
def context_for_query(
    scope: Scope,
    query: Query,
    budget: int,
    lessons: Lessons,
    notes: Sequence[Record],
    down: Mapping[str, str],
    visible: Callable[[renderer.Line], bool] = lambda line: False,
) -> Context:
    """The memory block. `down` names the tiers that failed to give the lessons or the notes, and why."""
    block = build(scope, query, budget, lessons, notes, down, visible)
    _count_use(scope, block.found.hits, block.context.items, scope.now(), block.found.lessons)
    return block.context


class Built(NamedTuple):
    """A block, and what each step on the way to it gave."""

    context: Context
    found: "Gathered"
    ranking: "Ranking"
    dropped: list[Recalled]


def build(
    scope: Scope,
    query: Query,
    budget: int,
    lessons: Lessons,
    notes: Sequence[Record],
    down: Mapping[str, str],
    visible: Callable[[renderer.Line], bool] = lambda line: False,
) -> Built:
    now, settings = scope.now(), scope.settings
    count = counter(scope.components.model_name)

    gather = partial(_gather, scope, _FOR_PROMPT, now, room=max(budget, 1), visible=visible)
    found, ranking = _with_parts(scope, gather(query, notes, lessons=lessons), gather, now)
    tiers = {tier.value: ANSWERED if getattr(settings.tiers, tier) else OFF for tier in TIERS}
    tiers |= {**found.tiers, **down}

    advice = [Recalled(lesson, 0.0, {"confidence": lesson.confidence}) for lesson in found.lessons]

    occasion = _occasion(scope, found, ranking, notes, now)
    occasion = occasion._replace(notice=any(state not in (ANSWERED, OFF) for state in tiers.values()))
    lines, dropped = pack(
        ranking.items,
        budget=budget,
        count=count,
        settings=settings.recall,
        now=now,
        lessons=advice,
        occasion=occasion,
        visible=visible,
    )

    needed = [line for line in lines if not visible(line)]
    shown, text, tokens = renderer.render(needed, budget, count)

    by_id = {item.record.id: item for item in (*ranking.items, *advice)}
    items = [ranking.explain(by_id[id]) for id in renderer.ids_in(shown)]
    dropped = [by_id[id] for id in renderer.ids_in(needed[len(shown) :])] + dropped
    report = _report(budget, tokens, tiers, items, dropped) | {"in_history": len(lines) - len(needed)}
    sources = dict.fromkeys(renderer.document_of(item.record) for item in items if item.record.kind is Kind.KNOWLEDGE)
    context = Context(text, tokens, items, list(sources), report, lines)
    return Built(context, found, ranking, dropped)


def _with_parts(
    scope: Scope, whole: "Gathered", gather: Callable[..., "Gathered"], now: datetime
) -> tuple["Gathered", "Ranking"]:
    """The candidates and their order, with those for each question in the query, as far as the deadline allows."""
    from langmem_nodes._recall.ranker import joined, rank

    settings, each = scope.settings.recall, [whole]
    for part in parts_of(whole.probe.query):
        if each[-1].has_time_for_more(settings.deadline_seconds):
            each.append(gather(part, (), started=whole.started))
    rankings = [rank(found.hits + found.notes, found.probe, settings, now) for found in each]
    return (whole.with_parts(each[1:]), joined(*rankings)) if each[1:] else (whole, rankings[0])


def _occasion(scope: Scope, found: "Gathered", ranking: "Ranking", notes: Sequence[Record], now: datetime) -> Occasion:
    records = {hit.record.id: hit.record for hit in found.hits}
    need = found.probe.need or Need.PERSONAL
    far, speakers = set(), {record.source.speaker or "" for record in records.values()}
    for item in ranking.items:
        if not item.relevant and item.record.known and (match := ranking.match(item.record.id)):
            least = _UNRELATED if item.record.kind is Kind.PREFERENCE else _FACTS_FROM.get(need, _UNRELATED)
            if need is Need.NOTHING or (match.similarity is not None and match.similarity < least):
                far.add(item.record.id)
    return Occasion(
        need=need,
        request=any(query.is_request(speakers) for query in (found.probe.query, *found.parts)),
        all_known=found.all_known,
        profile=standing.lines(scope, standing.profile(found.profile, records, now), now),
        tasks=found.tasks,
        asks_for_tasks=found.has_all_tasks,
        last_time=last_time.in_short([records[id] for id in found.last_time if id in records]),
        promises=last_time.promises_in_short([records[id] for id in found.promises if id in records]),
        promoted={note_details(note).get("promoted") for note in notes},
        unrelated=found.probe.namesakes.union(far if need in (Need.NOTHING, *IMPERSONAL) else ()),
        off_topic={id for id in far if id in records and _is_about_a_thing(records[id])},
        allergies={id for field in (*ALLERGIES, UNNAMED) for id in found.profile.get(field, ())},
        # Whoever asks "how often" needs each saying.
        novelty={} if ASKS_AMOUNT.search(found.probe.query.asked) else ranking.novelty(),
        is_faint=ranking.is_faint,
    )


def _is_about_a_thing(record: Record) -> bool:
    """Such as "The ferry leaves at nine", said in passing. It tells nothing of the user."""
    is_said = record.kind is Kind.FACT and record.source.role == "user" and record.importance < _ASKED_FOR
    return is_said and record.text[:4].casefold() == "the " and not FIRST_PERSON.search(record.text)


@telemetry.recall
def search(scope: Scope, query: Query, wanted: Filters, limit: int, *, notes: Sequence[Record] = ()) -> Found:
    """The best `limit` records, with no packing or rendering. Lessons come last, as they never outrank another kind."""
    now = scope.now()
    gather = partial(_gather, scope, wanted, now, limit=limit)
    found, ranking = _with_parts(scope, gather(query, notes), gather, wanted.as_of or now)
    items = _without_redundant_messages(ranking.items, wanted.as_of)
    if any(item.relevant and item.record.known for item in items):
        items = _lessons_last(items)  # Before the cut, so that no lesson takes the place of what is known.
    items = [copy_for_caller(ranking.explain(item)) for item in _lessons_last(items[:limit])]
    return Found(items, found.tiers, _count_use(scope, found.hits, items, now))


def outage_context(down: Mapping[str, str]) -> Context:
    """The context of a turn that has no memory but a notice. Its prompt renders that, so there is no text here."""
    return Context("", 0, [], [], _report(0, 0, down, [], []), [renderer.OUTAGE_NOTICE])


def _gather(
    scope: Scope,
    wanted: Filters,
    now: datetime,
    query: Query,
    notes: Sequence[Record],
    *,
    limit: int = 0,
    room: int = 0,
    visible: Callable[[renderer.Line], bool] = lambda line: False,
    lessons: Lessons = (),
    started: float | None = None,
) -> "Gathered":
    from langmem_nodes._recall.retriever import gather

    found = gather(scope, query, wanted, now, limit=limit, room=room, visible=visible, lessons=lessons, started=started)
    found.hits = [_without_forgotten(hit) if "marks" in hit.record.details else hit for hit in found.hits]
    if scope.settings.saving.redact:
        found.hits = [_with_redacted_source(hit) if hit.record.source.document else hit for hit in found.hits]
    has_long_term = scope.settings.tiers.long_term and found.tiers.get(LONG_TERM, ANSWERED) == ANSWERED
    if scope.owner.is_part and found.hits and has_long_term:
        # Saving reconciles within one space, so what an agent was told meets the user's own records here.
        done, down = outages.call_tiers(scope, {LONG_TERM: partial(overlay, scope, found.hits, wanted.as_of)})
        found.hits = [hit for hit in done.get(LONG_TERM, found.hits) if wanted.accepts(hit.record, now)]
        found.tiers |= down
    ids = {hit.record.id for hit in found.hits} if notes else ()
    for note in notes:
        if wanted.accepts(note, now) and note_details(note).get("promoted") not in ids:
            found.notes.append(Hit(scope.own, note))
    return found


def _without_forgotten(hit: Hit) -> Hit:
    """A passage keeps its forgotten words aside for `restore`. They go no further than here."""
    if hit.record.kind is not Kind.MESSAGE:
        return hit
    marks = [mark for mark in passage_details(hit.record)["marks"] if mark["state"] != "forgotten"]
    return hit._replace(record=with_details(hit.record, without=("original",), marks=marks))


def _with_redacted_source(hit: Hit) -> Hit:
    """A document may have been stored with the credentials of its link, which a prompt would cite."""
    source = hit.record.source
    if not source.document or _redact_cached(source.document) == source.document:
        return hit
    return hit._replace(record=replace(hit.record, source=replace(source, document=_redact_cached(source.document))))


def _lessons_last(items: Sequence[Recalled]) -> list[Recalled]:
    return sorted(items, key=lambda item: item.record.kind is Kind.LESSON)


def _without_redundant_messages(ranked: Sequence[Recalled], as_of: datetime | None) -> list[Recalled]:
    """Leave out each message that says only what a record does, or only what no longer held."""
    quotes: dict[str, list[str]] = {}
    for item in ranked:
        for source in item.record.sources:
            if source.log_id and source.quote:
                quotes.setdefault(source.log_id, []).append(source.quote)

    def is_redundant(message: Record) -> bool:
        rest = message.text
        for quote in quotes.get(message.id, ()):
            rest = rest.replace(quote, "")
        for mark in passage_details(message).get("marks", ()):
            if mark["state"] == "outdated" and (not as_of or datetime.fromisoformat(mark["at"]) <= as_of):
                rest = rest.replace(mark["quote"], "")
        return rest != message.text and not renderer.letters(rest)

    return [item for item in ranked if item.record.kind is not Kind.MESSAGE or not is_redundant(item.record)]


def _count_use(
    scope: Scope, hits: Sequence[Hit], items: Sequence[Recalled], now: datetime, lessons: Sequence[Record] = ()
) -> list[tuple[Space, list[Record]]]:
    """Count one use of each item. Returns the items' records by space."""
    used = {item.record.id for item in items}
    # A lesson does not say whose it is; a count for a space that does not hold it is dropped on writing.
    used_lessons = [lesson for lesson in lessons if lesson.id in used]
    by_space = []
    for space in scope.spaces:
        records = [hit.record for hit in hits if hit.space is space and hit.record.id in used] + used_lessons
        scope.components.access_counts.touch(space, records, now)
        by_space.append((space, records))
    if notes := [item.record for item in items if item.record.kind is Kind.NOTE]:
        outages.call_tiers(
            scope, {WORKING: lambda: count_notes(scope, notes)}, scope.settings.recall.deadline_seconds / 10
        )
    return by_space


def _report(
    budget: int, tokens: int, tiers: Mapping[str, str], items: Sequence[Recalled], dropped: Sequence[Recalled]
) -> dict[str, Any]:
    def entry(item: Recalled) -> dict[str, Any]:
        return {"id": item.record.id, "kind": str(item.record.kind), "score": round(item.score, 4)}

    return {
        "budget": budget,
        "tokens": tokens,
        "tiers": dict(tiers),
        "items": [entry(item) | {"why": item.why} for item in items],
        "dropped": {
            "reason": "budget",
            "count": len(dropped),
            "critical": sum(item.record.critical for item in dropped),
            "best": [entry(item) for item in dropped[:_DROPPED_LISTED]],
        },
    }
