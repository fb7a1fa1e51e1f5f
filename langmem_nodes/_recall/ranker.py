"""The ranker orders candidates by relevance × decay × importance.

Relevance is a weighted sum of signals. Each signal runs from 0 to 1, and is named as in `Weights`.
"""

from collections.abc import Callable, Container, Sequence
from datetime import datetime
from functools import partial
from itertools import compress, repeat
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from langmem_nodes._core.details import passage_details
from langmem_nodes._core.settings.root import RecallSettings
from langmem_nodes._recall.need import IMPERSONAL, Need, Overview
from langmem_nodes._recall.novelty import novelty
from langmem_nodes._recall.results import Recalled
from langmem_nodes._recall.signals import Evidence, Probe, evidence_for
from langmem_nodes._recall.table import Flags, Table, Values
from langmem_nodes._repo.owner import Section
from langmem_nodes._repo.search import Hit
from langmem_nodes.records import Kind

_LESSON = Kind.LESSON  # Quicker to look up in the hot loops.
_YEAR = 365.25 * 24 * 3600
_NEAR_MISS = 0.6
"""Once something is plainly relevant, others need only this share of the thresholds."""
_OWN_PAST, _NEAR_MISS_PAST = 0.75, 0.25
"""The shares that the best match and the others need in a question that only memory can answer."""
_NEAR_MISS_FEW, _OF_CLOSEST = 0.5, 0.6
"""The least that they need when there are few of their sort, and the share of the best similarity."""
_GENERAL = 1.33
"""The share of both thresholds, on average, that the best excerpt needs in a question that anyone might ask."""
_AMONG_FEW = 0.75
"""What is left of that when there are few texts for a question to resemble by chance."""
_PROMPT_SIGNALS = frozenset({"known", "preference", "personal"})
"""Outside a prompt, these count only for a candidate that is relevant anyway."""
_BLEND = 0.75
"""What a match with several questions at once is worth, beside a match with one of them."""
_KEYWORDS_ALONE = 0.4
"""With no similarity to go by, keywords need only this share of theirs."""


class Ranking(NamedTuple):
    items: list[Recalled]
    """Best first, and without their reasons: few of them are ever shown."""
    explain: Callable[[Recalled], Recalled]
    """The item with its reasons."""
    match: Callable[[str], "Match | None"]
    """How the record with this id matches; `None` without a query."""
    novelty: Callable[[], dict[str, float]]
    """By id, a factor of up to 1 for what each adds to the better ones."""
    is_faint: bool = False
    """Nothing plainly matches a personal question: it may be about something that was never said."""


class Match(NamedTuple):
    similarity: float | None
    strength: float
    """The better of its similarity and its share of the query's terms, where 1 is the usual bar."""
    needed: float
    """The strength that it needed to be relevant."""


class _Relevance(NamedTuple):
    relevant: Flags
    strength: Values
    needed: Values
    is_faint: bool = False


def rank(hits: Sequence[Hit], probe: Probe, settings: RecallSettings, now: datetime) -> Ranking:
    """The hits, best first. With an empty query, age and importance alone decide."""
    # Sums of floats depend on their order, and stores do not promise one.
    hits = sorted(hits, key=lambda hit: hit.record.id)
    others = [hit for hit in hits if hit.record.kind is not _LESSON]
    every = _rank(hits, probe, settings, now)
    if len(others) == len(hits):
        return every
    # Candidates set each other's scale, and a lesson must not shift the score of any other kind.
    rest = _rank(others, probe, settings, now)
    lessons = [item for item in every.items if item.record.kind is Kind.LESSON]
    items = _best_first([*rest.items, *lessons])
    return rest._replace(
        items=items, explain=lambda item: (every if item.record.kind is _LESSON else rest).explain(item)
    )


def joined(whole: Ranking, *parts: Ranking) -> Ranking:
    """One order for a query and the questions in it, in which the best answer to each question scores the same."""
    each = (whole, *parts)
    tops = [max((item.score for item in ranking.items if item.relevant), default=0) for ranking in each]
    top = next(filter(None, tops), 0)
    factors = [top / own if own else 1 for own in tops]
    if len(parts) > 1:
        factors[0] *= _BLEND
    best: dict[str, tuple[Recalled, Ranking, float]] = {}
    for ranking, factor in zip(each, factors, strict=True):
        for item in ranking.items:
            scaled, held = Recalled(item.record, item.score * factor, {}, item.relevant), best.get(item.record.id)
            if not held or (scaled.relevant, scaled.score) > (held[0].relevant, held[0].score):
                best[item.record.id] = (scaled, ranking, factor)

    def explain(item: Recalled) -> Recalled:
        if item.record.id not in best:
            return item
        _, ranking, factor = best[item.record.id]
        why = {
            name: value if name in ("decay", "importance") else round(value * factor, 6)
            for name, value in ranking.explain(item).why.items()
        }
        return Recalled(item.record, item.score, why, item.relevant)

    def match(id: str) -> Match | None:
        matches = (found for ranking in each if (found := ranking.match(id)))
        return max(matches, key=attrgetter("strength"), default=None)

    def novel() -> dict[str, float]:
        return {id: value for ranking in each for id, value in ranking.novelty().items() if best[id][1] is ranking}

    items = _best_first([item for item, _, _ in best.values()])
    return Ranking(items, explain, match, novel, all(ranking.is_faint for ranking in each))


def _rank(hits: Sequence[Hit], probe: Probe, settings: RecallSettings, now: datetime) -> Ranking:
    if not hits:
        return Ranking([], lambda item: item, lambda id: None, dict)
    table = Table(hits)
    names: list[str] = []
    is_faint = False
    parts, relevance, relevant = np.zeros((0, len(hits))), np.ones(len(hits)), np.zeros(len(hits), dtype=bool)
    if probe.query.text:
        evidence = evidence_for(table, probe)
        relevant, strength, needed, is_faint = _relevance(table, evidence, probe, settings)
        names, signals = list(evidence.signals), np.array(list(evidence.signals.values()))
        if not probe.need:
            signals[[name in _PROMPT_SIGNALS for name in names]] *= relevant
        weights = [getattr(settings.weights, name) for name in names]
        parts = signals * (np.array(weights) / max(sum(weights), 1e-9))[:, None]
        # Any message gets a fair sum just for who said it and how. Squaring leaves age and importance to settle
        # near ties, where they would otherwise outweigh the match.
        parts *= parts.sum(axis=0)
        relevance = parts.sum(axis=0).round(6)
    years = np.maximum(now.timestamp() - table.times, 0) * ~table.critical / _YEAR
    decay, importance = settings.yearly_decay**years, 1 + settings.importance_weight * (table.importance - 0.5)
    scores = relevance * (decay * importance)
    rows = {record.id: row for row, record in enumerate(table.records)}
    reasons = np.vstack((parts.round(4), relevance, decay.round(6), importance.round(6))).T

    def explain(item: Recalled) -> Recalled:
        if item.record.id not in rows:
            return item
        *shares, total, aged, weight = reasons[rows[item.record.id]].tolist()
        why = dict(compress(zip(names, shares, strict=True), shares), relevance=total, decay=aged, importance=weight)
        return Recalled(item.record, item.score, why, item.relevant)

    def match(id: str) -> Match | None:
        if not names or (row := rows.get(id)) is None:
            return None
        similarity = None if evidence.similarity is None else evidence.similarity.item(row)
        return Match(similarity, strength.item(row), needed.item(row))

    items = _best_first(list(map(Recalled, table.records, scores.tolist(), repeat({}), relevant.tolist())))
    return Ranking(items, explain, match, partial(novelty, table, scores, relevant), is_faint)


def _best_first(items: list[Recalled]) -> list[Recalled]:
    tied = len({item.score for item in items}) < len(items)
    return sorted(items, key=_order if tied else attrgetter("score"), reverse=True)


def _order(item: Recalled) -> tuple[float, datetime, int, str]:
    return (item.score, item.record.created_at, passage_details(item.record).get("position", 0), item.record.id)


def _relevance(table: Table, evidence: Evidence, probe: Probe, settings: RecallSettings) -> _Relevance:
    """Who said a thing, and how, only orders the candidates: it takes the text or the date to be relevant."""
    query, count = probe.query, len(table)
    by_words = evidence.coverage / max(settings.min_keywords, 1e-9)
    by_meaning = None if evidence.similarity is None else evidence.similarity / max(settings.min_similarity, 1e-9)
    if by_meaning is None:
        strength = by_words / _KEYWORDS_ALONE
    else:
        strength = np.maximum(by_words, by_meaning * ~evidence.acknowledges)
    if probe.need is Need.NOTHING:
        return _Relevance(np.zeros(count, dtype=bool), strength, np.full(count, np.inf))
    if query.about_everything:
        return _Relevance(np.ones(count, dtype=bool), strength, np.zeros(count))

    is_open = evidence.own_past or probe.need is Need.REMARK
    best, near = (_OWN_PAST, _NEAR_MISS_PAST) if is_open else (1, _NEAR_MISS)
    needed = np.full(count, near if strength.max() >= best else best, dtype=float)
    among_few = _among_few(table, probe.whole)
    if by_meaning is not None and probe.need is not Need.REMARK:
        # When all of a sort are candidates, the worst are as unlike the query as any text.
        # A question about the past may want a whole list, of which one entry happens to match well.
        closest = 0 if evidence.own_past else float(by_meaning.max())
        needed[among_few] = max(needed[0], min(best, max(_NEAR_MISS_FEW, _OF_CLOSEST * closest)))
    needed[evidence.slight | table.outdated] = 1
    relevant = (strength >= needed) | (strength[evidence.asked_in] >= best)
    # "What did we discuss on Monday?" is about that day's messages; "What's the weather today?" is not.
    dated = np.zeros(count, dtype=bool)
    if "date" in evidence.signals:
        dated = (~evidence.slight & (query.looks_back or evidence.own_past)) | (strength >= _NEAR_MISS)
        dated &= evidence.signals["date"] > 0
        relevant |= dated
        if probe.need and query.asks_only_when and (query.looks_back or probe.overview is Overview.AGENDA):
            # Whatever else resembles "What did I do on Sunday?" is about some other day.
            dated = (evidence.signals["date"] > 0) & ~evidence.acknowledges
            return _Relevance(dated, strength, np.where(dated, 0, np.inf))

    # In a long history something resembles any question, so it is telling only when meaning and words agree.
    both = strength if by_meaning is None else (by_meaning + by_words) / 2
    if probe.need in IMPERSONAL and not is_open and by_meaning is not None:
        told = ~table.document
        share = min(1, (told.sum() + settings.candidates) / (2 * settings.candidates))
        bar = _GENERAL * np.where(among_few, min(share, _AMONG_FEW), share)
        if query.exclaims:
            bar[:] = np.inf  # "Keep it up!" matches every time that it was said.
        elif probe.need is Need.CHATTER:
            # So does "much appreciated". Only a record shows that there is a subject.
            bar = np.where(table.message, np.inf, np.maximum(bar, _GENERAL))
        if not (told & (both >= bar)).any():
            strength, needed = np.where(told, both, strength), np.where(told, bar, needed)
            relevant &= ~told | (dated & query.looks_back)
    if probe.namesakes:
        relevant &= [record.id not in probe.namesakes for record in table.records]
    is_faint = probe.need is Need.PERSONAL and by_meaning is not None and both.max() < _GENERAL and not dated.any()
    return _Relevance(relevant, strength, needed, is_faint)


def _among_few(table: Table, whole: Container[Section]) -> Flags:
    """The candidates that are so only because there are few of their sort."""
    few = np.full(len(table), Section.BACKGROUND in whole)
    few[table.known] = Section.KNOWN in whole
    few[table.document] = Section.KNOWLEDGE in whole
    few[table.message] = Section.LOG in whole
    return few
