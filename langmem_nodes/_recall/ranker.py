"""The ranker orders candidates by relevance × decay × importance.

Relevance is a weighted sum of signals. Each signal runs from 0 to 1, and is named as in `Weights`.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_nodes._core.details import passage_details
from langmem_nodes._core.settings.root import RecallSettings
from langmem_nodes._recall.block import is_wholly
from langmem_nodes._recall.matching import Values
from langmem_nodes._recall.need import WITHOUT_SUBJECT, Need
from langmem_nodes._recall.results import Recalled
from langmem_nodes._recall.signals import Evidence, Probe, evidence_for
from langmem_nodes._repo.search import Hit
from langmem_nodes.records import Kind

_LESSON = Kind.LESSON  # Quicker to look up in the hot loops.
_YEAR = 365.25 * 24 * 3600
_NEAR_MISS = 0.6
"""Once something is plainly relevant, others need only this share of the thresholds."""
_OWN_PAST, _NEAR_MISS_PAST = 0.75, 0.25
"""The shares that the best match and the others need in a question that only memory can answer."""
_NEAR_MISS_FEW, _OF_CLOSEST = 0.5, 0.6
"""The least that they need in a short history, and the share of the best similarity."""
_GENERAL = 1.7
"""The share of both thresholds, on average, that the best excerpt needs in a question that anyone might ask."""
_FAMILIAR, _FAMILIAR_TERMS = 1.3, 0.7
"""The same when memory has this share of the question's terms. One about the world mostly has a word that is new."""
_SHORT_HISTORY = 0.75
"""What is left of those two when there are few messages for a question to resemble by chance."""
_PROMPT_SIGNALS = frozenset({"known", "preference", "personal"})
"""Outside a prompt, these count only for a candidate that is relevant anyway."""
_KEYWORDS_ALONE = 0.4
"""With no similarity to go by, keywords need only this share of theirs."""


class Ranking(NamedTuple):
    items: list[Recalled]
    """Best first, and without their reasons: few of them are ever shown."""
    explain: Callable[[Recalled], Recalled]
    """The item with its reasons."""
    match: Callable[[str], "Match | None"]
    """How the record with this id matches; `None` without a query."""


class Match(NamedTuple):
    similarity: float | None
    strength: float
    """The better of its similarity and its share of the query's terms, where 1 is the usual bar."""
    needed: float
    """The strength that it needed to be relevant."""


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
    return Ranking(items, lambda item: (every if item.record.kind is _LESSON else rest).explain(item), rest.match)


def _rank(hits: Sequence[Hit], probe: Probe, settings: RecallSettings, now: datetime) -> Ranking:
    names: list[str] = []
    columns: list[Sequence[Any]] = []
    table = np.zeros((len(hits), 0))
    relevance, relevant = [1.0] * len(hits), [False] * len(hits)
    if hits and probe.query.text:
        evidence = evidence_for(hits, probe, now)
        names = list(evidence.signals)
        earned, strength, needed = _relevant(hits, evidence, probe, settings)
        similarity = [None] * len(hits) if evidence.similarity is None else evidence.similarity.tolist()
        columns = [similarity, strength.tolist(), needed.tolist()]
        if not probe.need:
            for name in _PROMPT_SIGNALS.intersection(names):
                evidence.signals[name] *= earned
        weights = np.array([getattr(settings.weights, name) for name in names])
        table = np.array(list(evidence.signals.values())).T * weights / max(weights.sum(), 1e-9)
        # Any message gets a fair sum just for who said it and how. Squaring leaves age and importance to settle
        # near ties, where they would otherwise outweigh the match.
        table *= table.sum(axis=1, keepdims=True)
        relevance, relevant = table.sum(axis=1).round(6).tolist(), earned.tolist()
    records = [hit.record for hit in hits]
    rows = {record.id: row for row, record in enumerate(records)}
    ages = [0.0 if record.critical else (now - record.said_at).total_seconds() for record in records]
    yearly_decay, importance_weight = settings.yearly_decay, settings.importance_weight
    decay = [yearly_decay ** (age / _YEAR) if age > 0 else 1.0 for age in ages]
    importance = [1 + importance_weight * (record.importance - 0.5) for record in records]
    shares = table.round(4)

    def explain(item: Recalled) -> Recalled:
        if item.record.id not in rows:
            return item
        row = rows[item.record.id]
        why = {name: part for name, part in zip(names, shares[row].tolist(), strict=True) if part}
        why |= {"relevance": relevance[row], "decay": round(decay[row], 6), "importance": round(importance[row], 6)}
        return Recalled(item.record, item.score, why, item.relevant)

    def match(id: str) -> Match | None:
        return Match(*(column[rows[id]] for column in columns)) if columns and id in rows else None

    items = [
        Recalled(record, value * (aged * weight), {}, flag)
        for record, value, aged, weight, flag in zip(records, relevance, decay, importance, relevant, strict=True)
    ]
    return Ranking(_best_first(items), explain, match)


def _best_first(items: list[Recalled]) -> list[Recalled]:
    tied = len({item.score for item in items}) < len(items)
    return sorted(items, key=_order if tied else attrgetter("score"), reverse=True)


def _order(item: Recalled) -> tuple[float, datetime, int, str]:
    return (item.score, item.record.created_at, passage_details(item.record).get("position", 0), item.record.id)


def _relevant(
    hits: Sequence[Hit], evidence: Evidence, probe: Probe, settings: RecallSettings
) -> tuple[NDArray[np.bool_], Values, Values]:
    """Which hits are relevant, how strong each is, and how strong it had to be.

    Who said a thing, and how, only orders the candidates: it takes the text or the date to be relevant.
    """
    query = probe.query
    by_words = evidence.coverage / max(settings.min_keywords, 1e-9)
    if evidence.similarity is None:
        strength = by_words / _KEYWORDS_ALONE
    else:
        by_meaning = evidence.similarity / max(settings.min_similarity, 1e-9)
        strength = np.maximum(by_words, by_meaning * ~evidence.acknowledges)
    if probe.need in WITHOUT_SUBJECT:
        return np.zeros(len(hits), dtype=bool), strength, np.full(len(hits), np.inf)
    if query.about_everything:
        return np.ones(len(hits), dtype=bool), strength, np.zeros(len(hits))
    is_open = evidence.own_past or probe.need is Need.REMARK
    best, near = (_OWN_PAST, _NEAR_MISS_PAST) if is_open else (1, _NEAR_MISS)
    if probe.whole_log and evidence.similarity is not None and probe.need is not Need.REMARK:
        # In a short history, the worst candidates are as unlike the query as any text.
        # A question about the past may want a whole list, of which one entry happens to match well.
        closest = 0 if evidence.own_past else float(evidence.similarity.max()) / max(settings.min_similarity, 1e-9)
        near = min(best, max(near, _NEAR_MISS_FEW, _OF_CLOSEST * closest))
    needed = np.full(len(hits), near if strength.max() >= best else best, dtype=float)
    needed[evidence.slight | [is_wholly(hit.record, "outdated") for hit in hits]] = 1
    # "What did we discuss on Monday?" is about that day's messages; "What's the weather today?" is not.
    dated = evidence.signals.get("date", np.zeros(len(hits))) > 0
    dated &= (~evidence.slight & (query.looks_back or evidence.own_past)) | (strength >= _NEAR_MISS)
    relevant = (strength >= needed) | (strength[evidence.asked_in] >= best) | dated
    if probe.need is Need.GENERAL and not is_open and evidence.similarity is not None:
        # In a long history something resembles any question, so meaning and words have to agree.
        told = np.array([hit.record.kind is not Kind.KNOWLEDGE for hit in hits])
        both = (evidence.similarity / max(settings.min_similarity, 1e-9) + by_words) / 2
        bar = _FAMILIAR if evidence.familiar >= _FAMILIAR_TERMS else _GENERAL
        # Among a few texts a match is seldom chance.
        bar *= min(
            _SHORT_HISTORY if probe.whole_log else 1, (told.sum() + settings.candidates) / (2 * settings.candidates)
        )
        if not (told & (both >= bar)).any():
            strength, needed = np.where(told, both, strength), np.where(told, bar, needed)
            relevant &= ~told | (dated & query.looks_back)
    return relevant & [hit.record.id not in probe.namesakes for hit in hits], strength, needed
