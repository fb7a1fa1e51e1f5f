"""Ranked recall, and the memory block for a prompt."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from langmem_nodes import inputs
from langmem_nodes.errors import InputError, UnavailableError
from langmem_nodes.lessons.choose import choose
from langmem_nodes.recall import assemble, deadline
from langmem_nodes.recall.deadline import Stages
from langmem_nodes.recall.query import Query, from_text
from langmem_nodes.recall.results import ANSWERED, Context, Found, Recalled, handed_over
from langmem_nodes.recall.wanted import LONG_TERM, SESSION, TIERS, WORKING, Tier, Wanted
from langmem_nodes.records import Kind, Record, Status
from langmem_nodes.scope.base import ScopeBase
from langmem_nodes.steps import threaded
from langmem_nodes.tiers.access import AccessCounts
from langmem_nodes.tiers.notes import fresh, surely_none
from langmem_nodes.tiers.view import View

_LESSONS, _COUNTS = "lessons", "access counts"


class Reading(ScopeBase):
    def recall(
        self,
        query: str | None = None,
        *,
        kinds: Iterable[str] | None = None,
        limit: int = 10,
        as_of: datetime | None = None,
        status: str = "active",
        tiers: Iterable[str] | None = None,
        tags: Iterable[str] = (),
        topic: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        min_confidence: float = 0.0,
        metadata: Mapping[str, Any] | None = None,
    ) -> list[Recalled]:
        """The best matches, with their reasons. With no query, the most important and most recent.

        Args:
            as_of: What held at that time, even if it has been replaced since.
            status: Such as "archived", to search what no longer reaches a prompt.
            tiers: Any of "working" (notes), "session" (logged messages) and "long_term".
            tags: A record must have all of them.
            topic: A path such as "work", which also matches "work/budget".
            since, until: It was said, or happened, within these times, both included.
            metadata: Values that the record's metadata must have.

        Raises `UnavailableError` when the store gives no answer, since a short list would look like an answer.
        """
        view = self._view
        chosen = frozenset(Kind) if kinds is None else inputs.choices(kinds, Kind, "A kind")
        if tiers is not None:
            chosen &= {kind for tier in inputs.choices(tiers, Tier, "A tier") for kind in TIERS[tier]}
        wanted = Wanted(
            kinds=chosen,
            status=inputs.choice(status, Status, "status"),
            tags=frozenset(inputs.tags(tags)),
            topic=None if topic is None else inputs.text(topic, "topic", view.settings.limits.record_chars),
            since=None if since is None else inputs.moment(since, "since"),
            until=None if until is None else inputs.moment(until, "until"),
            min_confidence=inputs.share(min_confidence, "min_confidence"),
            metadata=inputs.metadata(metadata, view.settings.limits),
            as_of=None if as_of is None else inputs.moment(as_of, "as_of"),
        )
        if wanted.since and wanted.until and wanted.since > wanted.until:
            raise InputError(f"since ({wanted.since}) is after until ({wanted.until}). Swap them.")
        asked, limit = _query(query), inputs.count(limit, "limit")
        found, down = deadline.in_stages(view, _search(view, asked, wanted, limit))
        for tier in (LONG_TERM, SESSION):
            if found.tiers.get(tier, ANSWERED) != ANSWERED:
                raise UnavailableError(f"The {tier} tier could not be searched: {found.tiers[tier]}")
        if down and chosen == TIERS[Tier.WORKING]:
            raise UnavailableError(f"The {WORKING} tier could not be searched: {down[WORKING]}")
        fill = view.services.part(AccessCounts).fill
        filled, _ = deadline.within(view, {_COUNTS: lambda: [r for home in found.homes for r in fill(*home)]})
        counted = {record.id: record for record in filled.get(_COUNTS, ())}
        return [replace(item, record=counted.get(item.record.id, item.record)) for item in found.items]

    def context(self, query: str | None, *, max_tokens: int | None = None) -> Context:
        """The memory block for a prompt, in at most `max_tokens` tokens (by default, memory's share of a prompt).

        When a tier is down the others answer, and both the text and `.report["tiers"]` say so.
        """
        view, asked = self._view, _query(query)
        share = int(view.settings.max_tokens * view.settings.recall.recalled_share)
        budget = share if max_tokens is None else inputs.count(max_tokens, "max_tokens")
        return deadline.in_stages(view, _context(view, asked, budget))

    arecall = threaded(recall)
    acontext = threaded(context)


def notes_and_lessons(view: View, question: str | None) -> Stages[tuple[list[Record], list[Record], dict[str, str]]]:
    """The fresh notes, the lessons for a question if there is one, and what was down."""
    calls: dict[str, Callable[[], list[Record]]] = {} if surely_none(view) else {WORKING: lambda: fresh(view)}
    if question:
        deadline.prepare(view)
        calls[_LESSONS] = lambda: choose(view, question)
    found, down = yield from deadline.stage(calls, view.settings.recall.deadline_seconds / 2)
    return found.get(WORKING, []), found.get(_LESSONS, []), down


def _search(view: View, asked: Query, wanted: Wanted, limit: int) -> Stages[tuple[Found, dict[str, str]]]:
    notes, _, down = (yield from notes_and_lessons(view, None)) if Kind.NOTE in wanted.kinds else ([], [], {})
    return (yield from assemble.search(view, asked, wanted, limit, notes=notes)), down


def _context(view: View, asked: Query, budget: int) -> Stages[Context]:
    notes, lessons, down = yield from notes_and_lessons(view, asked.text)
    context = yield from assemble.for_query(view, asked, budget, lessons=lessons, notes=notes, down=down)
    context.items[:] = map(handed_over, context.items)
    return context


def _query(query: object) -> Query:
    if query is not None and not isinstance(query, str):
        raise InputError(f"query is {inputs.show(query)}. Pass a string, such as message.text.")
    return from_text(query or "")
