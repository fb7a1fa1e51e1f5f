"""Why one record did or did not reach the block for a query."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from langmem_nodes._core import arguments
from langmem_nodes._lessons.selection import notes_and_lessons
from langmem_nodes._recall import renderer
from langmem_nodes._recall.need import Need
from langmem_nodes._recall.pipeline import Built, build
from langmem_nodes._recall.query import from_text
from langmem_nodes._recall.results import ANSWERED, TIERS, Filters
from langmem_nodes._repo import Scope, Space, message_log, search
from langmem_nodes._text.tokens import counter
from langmem_nodes.records import Kind, Record, Status

Step = Literal["shown", "status", "tier", "not_needed", "search", "relevance", "budget"]


@dataclass(frozen=True, slots=True)
class Explanation:
    """What recall did with one record, as `MemoryScope.explain` returns it. `str(explanation)` is its reason.

    Attributes:
        included: Whether the block shows it.
        step: "shown", or the step that left it out: "status" (it is not active), "tier" (its tier is off or down),
            "not_needed" (the query has no subject), "search" (it was no candidate), "relevance" or "budget".
        reason: The same in a sentence, with the figures.
        shortfall: By how much it missed: in similarity for "search", as a share of the bar for "relevance", and in
            tokens for "budget". Otherwise `None`.
        score: Its score, if it was ranked.
    """

    included: bool
    step: Step
    reason: str
    shortfall: float | None = None
    score: float | None = None

    def __str__(self) -> str:
        return self.reason


def explain(scope: Scope, query: str, id: str, budget: int) -> Explanation:
    asked = from_text(query)
    notes, lessons, down = notes_and_lessons(scope, asked.text)
    found = scope.find(id) or next(((scope.own, note) for note in notes if note.id == id), None)
    if not found:
        raise arguments.no_record(id)
    return _explained(scope, build(scope, asked, budget, lessons, notes, down), *found)


def _explained(scope: Scope, block: Built, space: Space, record: Record) -> Explanation:
    """For a message of several passages, it speaks of the one that got furthest."""
    now, context = scope.now(), block.context

    def is_it(other: Record) -> bool:
        return record.id in (other.id, message_log.message_id(other))

    if shown := next((item for item in context.items if is_it(item.record)), None):
        return Explanation(True, "shown", "It is in the block.", score=shown.score)
    if not Filters().accepts(record, now):
        return Explanation(False, "status", _why_inactive(record, now))
    tier = next(tier.value for tier, kinds in TIERS.items() if record.kind in kinds)
    if (state := context.report["tiers"].get(tier, ANSWERED)) != ANSWERED:
        return Explanation(False, "tier", f"The {tier} tier gave nothing: {state}.")
    place, item = next(((n, item) for n, item in enumerate(block.ranking.items, 1) if is_it(item.record)), (0, None))
    is_dropped = any(is_it(each.record) for each in block.dropped)
    if block.found.probe.need is Need.NOTHING and not is_dropped:
        return Explanation(False, "not_needed", "The query has no subject to search for, as a greeting has none.")
    if record.kind is Kind.LESSON and not is_dropped:
        return Explanation(False, "relevance", "It is not among the confident lessons that bear on the query.")
    if item is None and not is_dropped:
        return _not_found(block, space, record)
    score = item.score if item else None
    if is_dropped:
        own = item.record if item else record
        line = renderer.excerpt_line(own, now) if own.kind is Kind.MESSAGE else renderer.record_line(own, now)
        cost, free = counter(scope.components.model_name)(line.text), context.report["budget"] - context.tokens
        ranked = f"It ranks {place} of {len(block.ranking.items)}. " if place else ""
        if cost <= free:
            return Explanation(False, "budget", f"{ranked}Better ones took its section's share.", cost, score)
        reason = f"{ranked}It needs {cost} tokens, and better ones left {free} of {context.report['budget']}."
        return Explanation(False, "budget", reason, cost - free, score)
    match = block.ranking.match(item.record.id) if item else None
    if match and match.strength < match.needed:
        share = round(match.strength / match.needed, 2)
        reason = f"Its match with the query is {share:.0%} of what it needs, by meaning or by keywords."
        return Explanation(False, "relevance", reason, round(1 - share, 2), score)
    reason = "It matches, but scores far below the best match, or only repeats or muses on what is shown."
    return Explanation(False, "relevance", reason, score=score)


def _why_inactive(record: Record, now: datetime) -> str:
    if record.status is Status.ACTIVE and record.expires_at and record.expires_at <= now:
        return f"It expired on {renderer.day(record.expires_at)}."
    if record.status is Status.ACTIVE:
        return "None of its text is kept."
    by = f" by {record.replaced_by}" if record.replaced_by else ""
    return f"It is {record.status}{by}, and only active records reach a prompt."


def _not_found(block: Built, space: Space, record: Record) -> Explanation:
    own = next((hit.similarity for hit in search.by_id([(space, record.id)], block.found.probe.encoded)), None)
    pool = [hit for hit in block.found.hits if _pool(hit.record) == _pool(record) and hit.similarity is not None]
    better = sorted(hit.similarity for hit in pool if own is not None and hit.similarity and hit.similarity > own)
    if own is None or not better:
        return Explanation(False, "search", "Neither the search by meaning nor the one by keywords nominated it.")
    reason = f"Its similarity to the query is {own:.2f}. The search nominated {len(better)} closer ones of its kind, "
    return Explanation(False, "search", f"{reason}from {better[0]:.2f} up.", round(better[0] - own, 4))


def _pool(record: Record) -> tuple[object, ...]:
    return (record.known, record.kind is Kind.KNOWLEDGE, record.kind is Kind.MESSAGE and record.source.role)
