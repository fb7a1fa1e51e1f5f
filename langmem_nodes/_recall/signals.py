"""The signals that ranking weighs: how each candidate matches the query, and who said it, where and when."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from langmem_nodes._recall.matching import Traits, Values, bm25, term_table, token_table, traits_of
from langmem_nodes._recall.need import Need
from langmem_nodes._recall.places import FEW_TERMS, STEPS, Places, places_of
from langmem_nodes._recall.query import ASKS_AMOUNT, FIRST_PERSON, Query
from langmem_nodes._recall.results import moments
from langmem_nodes._repo.search import Hit
from langmem_nodes._text.dates import asks_when, has_time_words
from langmem_nodes._text.embeddings import Encoded
from langmem_nodes._text.keywords import keywords as keywords_of
from langmem_nodes.records import Kind, Record

AS_CLOSE = 0.7
"""A text with this share of the best similarity may well tell of the same thing."""

_MESSAGE = Kind.MESSAGE  # Quicker to look up in the hot loops.
_SECOND_STEP = 0.9
"""A fact that is one step on from a close one counts as matching this well."""
_NOT_FOR_REMARKS, _REMARK_TOKENS = ("answer", "nearby", "thread", "period", "preference"), 0.4
"""What a remark follows from was said in other words and on another day, and a remark asks for nothing."""
_AROUND = np.array([0.8, 0.95, 0.8, 0.7])
"""What a token is worth in a message at each of `STEPS` from the text. "I made this" has its subject there."""
_DAY, _PERIOD_DAYS = 24 * 3600, 7
_MANY_TERMS = 20
_STEP_BACK = 0.8
_BLIND_TRUST = 0.25
_THEME_LEADERS, _SAME_TEXT = 6, 0.97
_CLEAR_LEAD = 1.4
_FEW, _USUAL_SPREAD, _EVEN_SPREAD = 20, 0.1, 0.05


@dataclass(frozen=True, slots=True)
class Probe:
    """A query, and what is known of the embedder that it went through."""

    query: Query
    encoded: Encoded | None = None
    zero: float = 0.0
    """The similarity of unrelated texts."""
    blind: bool = False
    """The embedder does not know the query's language, and sees little more than its letters."""
    need: Need | None = None
    """`None` for a search, which wants what matches. In a prompt, what is known may bear on a request regardless."""
    namesakes: frozenset[str] = frozenset()
    """The records about another person with the name that the query means."""
    follows: Mapping[str, str] = field(default_factory=dict)
    """For a record about a name that a close hit brought in, or a message that it outdated, that hit's id."""
    whole_log: bool = False
    """Every message of the user's is a candidate, so being one says nothing for it."""


@dataclass(frozen=True, slots=True)
class Evidence:
    signals: dict[str, Values]
    own_past: bool
    """The query is about what a speaker said or did before, which only memory can tell."""
    similarity: Values | None
    """Of each text alone; `None` when there is none to trust."""
    coverage: Values
    """The share of the query's terms in each text alone, weighted by rarity."""
    familiar: float
    """The share of them that is in any text."""
    acknowledges: NDArray[np.bool_]
    """Replies such as "Got it.", which an embedder finds like any short query."""
    asked_in: NDArray[np.intp]
    """The index of the message that each answers, or its own."""
    slight: NDArray[np.bool_]
    """Messages that seldom say anything new: one of a word or two, or a reply when the query is not about those."""


def best_matches(hits: Sequence[Hit], probe: Probe, count: int) -> list[Hit]:
    """The messages and the records whose surroundings are worth fetching."""
    if not hits:
        return []
    records = [hit.record for hit in hits]
    traits = [traits_of(record.text) for record in records]
    found, lengths, rarity = term_table(traits, probe.query, probe.query.named_speakers(records))
    scores = (_meaning(hits, probe) + bm25(found, lengths) @ rarity / 2).tolist()
    best = [hits[row] for row in sorted(range(len(hits)), key=lambda row: (-scores[row], records[row].id))]
    messages = [hit for hit in best if hit.record.kind is _MESSAGE]
    return messages[:count] + [hit for hit in best if hit.record.source.log_id][: count // 2]


def evidence_for(hits: Sequence[Hit], probe: Probe, now: datetime) -> Evidence:
    query = probe.query
    records = [hit.record for hit in hits]
    named = query.named_speakers(records)
    own_past = bool(named or query.about_assistant or (query.looks_back and FIRST_PERSON.search(query.asked)))
    traits = [traits_of(record.text) for record in records]
    places = places_of(records, traits)

    # How each text matches by itself. Without token vectors, only the query's own terms match.
    found, lengths, rarity = term_table(traits, query, named)
    meaning, keywords = _meaning(hits, probe), bm25(found, lengths) @ rarity
    matches, weights = token_table(hits, None if probe.blind else probe.encoded) or (np.minimum(found, 1), rarity)
    own = (meaning + keywords + matches @ weights) / 3

    # What the texts around it add.
    index, previous = np.arange(len(hits)), places.around[:, STEPS.index(-1)]
    replies = np.array([record.source.role == "assistant" for record in records])
    answers = np.array([trait.asks for trait in traits])[previous] | replies
    asked_in = np.where(answers & (previous >= 0), previous, index)
    rows = {record.id: row for row, record in enumerate(records)} if probe.follows else {}
    second_steps = {rows[id]: rows[first] for id, first in probe.follows.items() if id in rows and first in rows}
    asked_in[list(second_steps)] = list(second_steps.values())
    around = np.vstack([matches, np.zeros(len(weights))])[places.around] * _AROUND[:, None]
    signals = {
        # One statement of a rambling message may match better than the whole does.
        "meaning": np.maximum(meaning, _best_by(places.origins, meaning)),
        "keywords": keywords,
        "tokens": np.maximum(matches, around.max(axis=1)) @ weights,
        "answer": np.where(asked_in != index, own[asked_in], 0),
        "nearby": np.append(own, 0)[places.around[:, [0, -1]]].max(axis=1),
        "thread": _best_by(places.threads, own)[places.threads],
        "period": _period(places, own),
    }
    for row, first in second_steps.items():
        for values in signals.values():
            values[row] = max(values[row], _SECOND_STEP * values[first])
    signals = dict(zip(signals, _normalised(np.array(list(signals.values()))), strict=True))

    signals |= _circumstances(records, traits, places.turns, query, named, now)
    # A question about the past is best answered where a thing was first told. For any other, the last word counts.
    signals["news"] = _news(traits, places, signals["role"] > 0, forwards=own_past and query.end != "last")
    if query.end:
        strength = (meaning if meaning.any() else keywords) * signals["role"] * signals["whole"]
        signals["order"] = _order(places.times if query.end == "last" else -places.times, strength)
    # A part of a long text that matches far better than anything whole is the answer, whoever wrote it.
    signals["whole"][own > _CLEAR_LEAD * own[signals["whole"] > 0].max(initial=0)] = 1
    if probe.need is Need.REMARK:
        signals = {name: values for name, values in signals.items() if name not in _NOT_FOR_REMARKS}
        signals["tokens"] *= _REMARK_TOKENS
        statements = [record for record in records if record.kind is not _MESSAGE]
        signals["kept"] = np.array(_with_their_messages(records, statements), dtype=float)
    elif not probe.blind:
        signals["theme"] = _normalised(_theme(hits, own * signals["whole"]))
    trusted = not probe.blind and any(hit.similarity is not None for hit in hits)
    familiar = float(found.any(axis=0) @ rarity)
    messages = np.array([record.kind is _MESSAGE for record in records])
    slight = messages & ((lengths < FEW_TERMS) | replies) & (not query.about_assistant)
    similarity, acknowledges = meaning if trusted else None, messages & replies & (lengths < FEW_TERMS)
    return Evidence(signals, own_past, similarity, (found > 0) @ rarity, familiar, acknowledges, asked_in, slight)


def _best_by(groups: NDArray[np.intp], values: Values) -> Values:
    """By the number of each group, the highest of its values."""
    best = np.zeros(len(values))
    np.maximum.at(best, groups, values)
    return best


def _period(places: Places, own: Values) -> Values:
    """How much else that matches was said within a week or so. People stay with a subject from thread to thread."""
    heat = np.maximum(own - own.mean() + own.std() / 2, 0) ** 2
    days, at = np.unique(places.times // _DAY, return_inverse=True)
    nearness = np.exp(-np.abs(days[:, None] - days) / _PERIOD_DAYS)
    others = np.vecdot(nearness, np.bincount(at, heat))[at] - heat
    return np.asarray(np.sqrt(np.maximum(others, 0)))


def _news(traits: Sequence[Traits], places: Places, wanted: NDArray[np.bool_], *, forwards: bool) -> Values:
    """How many terms each of the wanted texts adds to those said before it, or to those said after it."""
    in_order = np.lexsort((places.turns, places.times))[:: 1 if forwards else -1]
    seen: set[str] = set()
    new_terms = np.zeros(len(traits))
    for row in in_order[wanted[in_order] & (places.origins[in_order] == in_order)].tolist():
        before = len(seen)
        seen.update(traits[row].terms)
        new_terms[row] = len(seen) - before
    return np.asarray(np.minimum(np.log1p(new_terms[places.origins]) / np.log1p(_MANY_TERMS), 1))


def _order(times: Values, strength: Values) -> Values:
    """1 for the latest of the close matches, and less for each step back from it."""
    close = strength >= AS_CLOSE * strength.max()
    distinct = np.unique(times[close])
    return np.where(close, _STEP_BACK ** (len(distinct) - 1.0 - np.searchsorted(distinct, times)), 0)


def _theme(hits: Sequence[Hit], own: Values) -> Values:
    """Likeness to the best matches, whose words the query may lack: "hobby" finds "pottery", and that "clay"."""
    theme = np.zeros(len(hits))
    vectors = [hit.vector for hit in hits if hit.vector is not None]
    if len(vectors) >= _FEW:
        embedded = np.array([hit.vector is not None for hit in hits])
        centred = np.concatenate(vectors).reshape(len(vectors), -1)
        centred -= centred.mean(axis=0)
        # Not `@`, which wakes BLAS's threads.
        centred /= np.maximum(np.sqrt(np.vecdot(centred, centred)), 1e-12)[:, None]
        leaders = np.argsort(-own[embedded], kind="stable")[:_THEME_LEADERS]
        likeness = np.vecdot(centred[:, None], centred[leaders])
        theme[embedded] = np.where(likeness < _SAME_TEXT, likeness, 0).mean(axis=1)
    return np.asarray(theme - theme.min())


def _normalised(values: Values) -> Values:
    """Each row scaled to a common spread, so that one set of weights suits every query and embedder.

    A few candidates say little about the spread, so it is then taken to be the usual one.
    """
    trust = values.shape[-1] / (values.shape[-1] + _FEW)
    spread = trust * values.std(axis=-1, keepdims=True) + (1 - trust) * _USUAL_SPREAD
    return np.asarray((values - trust * values.min(axis=-1, keepdims=True)) * np.minimum(1.0, _EVEN_SPREAD / spread))


_has_time = lru_cache(maxsize=8192)(has_time_words)


def _meaning(hits: Sequence[Hit], probe: Probe) -> Values:
    # A neighbour that the store gave no score for is at best as good as the worst that it did.
    raw = np.array([hit.similarity for hit in hits], dtype=float)
    missing = np.isnan(raw)
    if missing.any():
        raw[missing] = 0 if missing.all() else raw[~missing].min()
    return np.asarray(((raw - probe.zero) / (1 - probe.zero)).clip(0, 1) * (_BLIND_TRUST if probe.blind else 1))


def _circumstances(
    records: Sequence[Record],
    traits: Sequence[Traits],
    turns: NDArray[np.intp],
    query: Query,
    named: set[str],
    now: datetime,
) -> dict[str, Values]:
    """Who said it, when, and what sort of statement it is."""
    about_assistant = query.about_assistant
    replies = [record.kind is _MESSAGE and record.source.role == "assistant" for record in records]
    pieces = [record.kind is _MESSAGE and "parts" in record.details for record in records]
    flags = {
        "role": [reply == about_assistant for reply in replies],
        "whole": [not piece or (reply and about_assistant) for piece, reply in zip(pieces, replies, strict=True)],
        "personal": [trait.personal or r.kind is not _MESSAGE for r, trait in zip(records, traits, strict=True)],
        "opening": [turn == 0 for turn in turns.tolist()],
    }
    if not (named or query.looks_back):
        known = [record for record in records if record.kind is not _MESSAGE and record.known]
        flags["known"] = _with_their_messages(records, known)
        preferences = [record for record in known if record.kind is Kind.PREFERENCE]
        flags["preference"] = _with_their_messages(records, preferences)
    if named:
        flags["speaker"] = [record.source.speaker in named for record in records]
    if linked := set(keywords_of(query.linked)):
        flags["person"] = [not linked.isdisjoint(trait.terms) for trait in traits]
    if periods := query.periods(now):
        flags["date"] = [_is_within(record, periods) for record in records]
    if asks_when(query.asked):
        flags["when"] = [record.valid_from is not None or _has_time(record.text) for record in records]
    if ASKS_AMOUNT.search(query.asked):
        flags["amount"] = [trait.number for trait in traits]
    return dict(zip(flags, np.array(list(flags.values()), dtype=bool).astype(float), strict=True))


def _with_their_messages(records: Sequence[Record], chosen: Sequence[Record]) -> list[bool]:
    """For each record, whether it is one of the chosen, or a message that one of them came from."""
    ids: set[str | None] = {record.id for record in chosen}
    ids.update(source.log_id for record in chosen for source in record.sources)
    return [record.id in ids for record in records]


def _is_within(record: Record, periods: Sequence[tuple[datetime, datetime]]) -> bool:
    return any(start <= at < end for at in moments(record) for start, end in periods)
