"""The signals that ranking weighs: how each candidate matches the query, and who said it, where and when."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np

from langmem_nodes._recall.matching import bm25, term_counts, term_table, token_table
from langmem_nodes._recall.need import Need, Overview
from langmem_nodes._recall.query import ASKS_AMOUNT, FIRST_PERSON, Query
from langmem_nodes._recall.results import moments
from langmem_nodes._recall.table import TURNS, Flags, Rows, Table, Values, rows_with
from langmem_nodes._repo.owner import Section
from langmem_nodes._repo.search import Hit
from langmem_nodes._text.dates import asks_when, find_dates, has_time_words
from langmem_nodes._text.embeddings import Encoded
from langmem_nodes._text.keywords import keywords as keywords_of
from langmem_nodes.records import Record

AS_CLOSE = 0.7
"""A text with this share of the best similarity may well tell of the same thing."""

_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_WEEKDAY = "((?:mon|tues|wednes|thurs|fri|satur|sun)day)"
_WEEKLY = re.compile(rf"\b(?:every|each) (?:other )?{_WEEKDAY}|\b{_WEEKDAY}s\b")
_FEW_TERMS = 3
"""A reply of fewer, such as "Noted.", follows a question without answering it."""
_SECOND_STEP = 0.9
"""A fact that is one step on from a close one counts as matching this well."""
_NOT_FOR_REMARKS, _REMARK_TOKENS = ("answer", "nearby", "thread", "period", "preference"), 0.4
"""What a remark follows from was said in other words and on another day, and a remark asks for nothing."""
_STEPS, _AROUND = np.array([[-2], [-1], [1], [2]]), np.array([[0.8], [0.95], [0.8], [0.7]])
"""What a token is worth in a message this many turns from the text. "I made this" has its subject there."""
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
    overview: Overview | None = None
    namesakes: frozenset[str] = frozenset()
    """The records about another person with the name that the query means."""
    follows: Mapping[str, str] = field(default_factory=dict)
    """For a record about a name that a close hit brought in, or a message that it outdated, that hit's id."""
    whole: frozenset[Section] = frozenset()
    """The sections of which everything is a candidate, so that being one says nothing. Of the log, the user's side."""
    periods: Sequence[tuple[datetime, datetime]] = ()
    """See `Query.periods`."""


@dataclass(frozen=True, slots=True)
class Evidence:
    signals: dict[str, Values | Flags]
    own_past: bool
    """The query is about what a speaker said or did before, which only memory can tell."""
    similarity: Values | None
    """Of each text alone; `None` when there is none to trust."""
    coverage: Values
    """The share of the query's terms in each text alone, weighted by rarity."""
    acknowledges: Flags
    """Replies such as "Got it.", which an embedder finds like any short query."""
    asked_in: Rows
    """The index of the message that each answers, or its own."""
    slight: Flags
    """Messages that seldom say anything new: one of a word or two, or a reply when the query is not about those."""


def best_matches(hits: Sequence[Hit], probe: Probe, count: int) -> list[Hit]:
    """The messages and the records whose surroundings are worth fetching."""
    table = Table(sorted(hits, key=lambda hit: hit.record.id))
    found, rarity = term_table(table, probe.query, probe.query.names_any(table.names))
    best = (-_meaning(table, probe) - rarity @ bm25(table, found) / 2).argsort(kind="stable")
    messages, records = best[table.message[best]], best[(table.log_ids != table.ids)[best]]
    return [table.hits[row] for row in (*messages[:count].tolist(), *records[: count // 2].tolist())]


def evidence_for(table: Table, probe: Probe) -> Evidence:
    query = probe.query
    named = query.names_any(table.names)
    is_own = probe.need is not Need.FACTUAL and FIRST_PERSON.search(query.asked)
    own_past = bool(named or query.about_assistant or (query.looks_back and is_own))

    # How each text matches by itself. Without token vectors, only the query's own terms match.
    found, rarity = term_table(table, query, named)
    meaning, keywords = _meaning(table, probe), rarity @ bm25(table, found)
    matches, weights = token_table(table, None if probe.blind else probe.encoded) or (np.minimum(found, 1), rarity)
    own = (meaning + keywords + weights @ matches) / 3

    # What the texts around it add. A record has the place of the message that it came from.
    index, places, is_short = np.arange(len(table)), table.places[table.origins], table.lengths < _FEW_TERMS
    around = rows_with(np.where(table.ends_turn, places, -TURNS), places + _STEPS)
    around[:, table.by_assistant & is_short] = -1
    two_before, previous, _, two_after = around
    # People send their answer in several short messages, or add one to their question.
    asked_in = np.where(table.asks[two_before] & (two_before >= 0) & table.message, two_before, index)
    asked_in = np.where(table.speakers[asked_in] != table.speakers, asked_in, index)
    asked_in = np.where((table.asks[previous] | table.by_assistant) & (previous >= 0), previous, asked_in)
    rows = {record.id: row for row, record in enumerate(table.records)} if probe.follows else {}
    second_steps = {rows[id]: rows[first] for id, first in probe.follows.items() if id in rows and first in rows}
    for row, first in second_steps.items():
        asked_in[row] = first
    near = (matches[:, around] * (_AROUND * (around >= 0))).max(axis=1)
    threads, turns = np.divmod(places, TURNS)
    threads = rows_with(threads, threads)
    signals = {
        # One statement of a rambling message may match better than the whole does.
        "meaning": np.maximum(meaning, _best_by(table.origins, meaning)),
        "keywords": keywords,
        "tokens": weights @ np.maximum(matches, near),
        "answer": own[asked_in] * (asked_in != index),
        "nearby": np.maximum(own[two_before] * (two_before >= 0), own[two_after] * (two_after >= 0)),
        "thread": _best_by(threads, own)[threads],
        "period": _period(table.times, own),
    }
    for row, first in second_steps.items():
        for values in signals.values():
            values[row] = max(values[row], _SECOND_STEP * values[first])

    circumstances = _circumstances(table, turns, probe, named)
    role, whole = circumstances["role"], circumstances["whole"]
    # A question about the past is best answered where a thing was first told. For any other, the last word counts.
    in_order, forwards = np.lexsort((turns, table.times)), own_past and query.end != "last"
    circumstances["news"] = _news(table, in_order if forwards else in_order[::-1], role)
    if forwards:
        circumstances["early"] = role * (1 - in_order.argsort()[table.origins] / len(table))
    if query.end:
        strength = (meaning if meaning.any() else keywords) * role * whole
        circumstances["order"] = _order(table.times if query.end == "last" else -table.times, strength)
    # A part of a long text that matches far better than anything whole is the answer, whoever wrote it.
    whole |= own > _CLEAR_LEAD * (own * whole).max()
    if probe.need is not Need.REMARK and not probe.blind:
        signals["theme"] = _theme(table, own * whole)
    signals = dict(zip(signals, _normalised(np.array(list(signals.values()))), strict=True)) | circumstances
    if probe.need is Need.REMARK:
        signals = {name: values for name, values in signals.items() if name not in _NOT_FOR_REMARKS}
        signals["tokens"] *= _REMARK_TOKENS
        signals["kept"] = _with_their_messages(table, ~table.message)

    trusted = not probe.blind and any(hit.similarity is not None for hit in table.hits)
    return Evidence(
        signals,
        own_past,
        similarity=meaning if trusted else None,
        coverage=rarity @ (found > 0),
        acknowledges=table.message & table.by_assistant & is_short,
        asked_in=asked_in,
        slight=table.message & (is_short | table.by_assistant) & (not query.about_assistant),
    )


def _best_by(groups: Rows, values: Values) -> Values:
    """By the number of each group, the highest of its values."""
    best = np.zeros(len(values))
    np.maximum.at(best, groups, values)
    return best


def _period(times: Values, own: Values) -> Values:
    """How much else that matches was said within a week or so. People stay with a subject from thread to thread."""
    above = own - own.sum() / len(own)
    heat = np.maximum(above + np.sqrt(above @ above / len(own)) / 2, 0) ** 2
    each_day = times // _DAY
    days = np.array(sorted(set(each_day.tolist())))
    at = days.searchsorted(each_day)
    nearness = np.exp(np.abs(days[:, None] - days) / -_PERIOD_DAYS)
    others = np.vecdot(nearness, np.bincount(at, heat))[at] - heat
    return np.asarray(np.sqrt(np.maximum(others, 0)))


def _news(table: Table, in_order: Rows, wanted: Flags) -> Values:
    """How many terms each of the wanted texts adds to those before it in this order."""
    count = len(table)
    counted = (wanted & (table.origins == np.arange(count)))[table.term_rows]
    # With a text's place in that order as the low bits of its terms, one sort puts each term's first use first.
    bits = count.bit_length()
    uses = np.sort((table.terms << bits | in_order.argsort()[table.term_rows])[counted])
    terms = uses >> bits
    firsts = np.concatenate((uses[:1], uses[1:][terms[1:] != terms[:-1]]))
    new_terms = np.bincount(in_order[firsts & (2**bits - 1)], minlength=count)
    return np.asarray(np.minimum(np.log1p(new_terms[table.origins]) / np.log1p(_MANY_TERMS), 1))


def _order(times: Values, strength: Values) -> Values:
    """1 for the latest of the close matches, and less for each step back from it."""
    close = strength >= AS_CLOSE * strength.max()
    distinct = np.unique(times[close])
    return np.where(close, _STEP_BACK ** (len(distinct) - 1.0 - np.searchsorted(distinct, times)), 0)


def _theme(table: Table, own: Values) -> Values:
    """Likeness to the best matches, whose words the query may lack: "hobby" finds "pottery", and that "clay"."""
    theme = np.zeros(len(table))
    if len(vectors := table.vectors) >= _FEW:
        leaders = (-own[table.embedded]).argsort(kind="stable")[:_THEME_LEADERS]
        # Cosines with the mean vector taken off each. Not by `@`, which wakes BLAS's threads.
        mean = np.ones(len(vectors), dtype=np.float32) @ vectors / len(vectors)
        along = np.vecdot(vectors, mean) - mean @ mean / 2
        lengths = np.sqrt(np.maximum(1 - 2 * along, 1e-6))
        products = np.vecdot(vectors[leaders, None], vectors) - along - along[leaders, None]
        likeness = products / lengths / lengths[leaders, None]
        theme[table.embedded] = (likeness * (likeness < _SAME_TEXT)).sum(axis=0) / len(leaders)
    return np.asarray(theme - theme.min())


def _normalised(values: Values) -> Values:
    """Each row scaled to a common spread, so that one set of weights suits every query and embedder.

    A few candidates say little about the spread, so it is then taken to be the usual one.
    """
    count = values.shape[1]
    trust, centred = count / (count + _FEW), values - values.sum(axis=1, keepdims=True) / count
    spread = trust * np.sqrt(np.vecdot(centred, centred) / count)[:, None] + (1 - trust) * _USUAL_SPREAD
    return np.asarray((values - trust * values.min(axis=1, keepdims=True)) * np.minimum(1.0, _EVEN_SPREAD / spread))


_has_time = lru_cache(maxsize=8192)(has_time_words)


def _meaning(table: Table, probe: Probe) -> Values:
    given = [hit.similarity for hit in table.hits]
    if None in given:  # A neighbour that the store gave no score for is at best as good as the worst that it did.
        worst = min((similarity for similarity in given if similarity is not None), default=0.0)
        given = [worst if similarity is None else similarity for similarity in given]
    scaled = np.minimum(np.maximum((np.array(given, dtype=float) - probe.zero) / (1 - probe.zero), 0), 1)
    return np.asarray(scaled * _BLIND_TRUST if probe.blind else scaled)


def _circumstances(table: Table, turns: Rows, probe: Probe, named: set[str]) -> dict[str, Any]:
    """Who said it, when, and what sort of statement it is."""
    query, replies = probe.query, table.message & table.by_assistant
    flags = {
        "role": replies == query.about_assistant,
        "whole": ~table.piece | (replies & query.about_assistant),
        "personal": table.personal | ~table.message,
        "opening": turns == 0,
    }
    if not (named or query.looks_back):
        flags["known"] = _with_their_messages(table, table.known)
        flags["preference"] = _with_their_messages(table, table.known & table.preference)
    if named:
        flags["speaker"] = table.said_by(named)
    if query.linked and (linked := keywords_of(query.linked)):
        flags["person"] = term_counts(table, linked).any(axis=0)
    if probe.periods:
        flags["date"] = _said_within(table, probe.periods)
        if query.asks_only_when:
            flags["date"] |= [_tells_of(record, probe.periods) for record in table.records]
    if asks_when(query.asked):
        flags["when"] = np.array([bool(record.valid_from) or _has_time(record.text) for record in table.records])
    if ASKS_AMOUNT.search(query.asked):
        flags["amount"] = table.number
    return flags


def _with_their_messages(table: Table, chosen: Flags) -> Flags:
    """The chosen records, and the messages that they came from."""
    said_in = [hash(source.log_id) for row in chosen.nonzero()[0].tolist() for source in table.records[row].sources]
    return np.asarray(chosen | (table.ids[:, None] == np.array(said_in, dtype=np.int64)).any(axis=1))


def _tells_of(record: Record, periods: Sequence[tuple[datetime, datetime]]) -> bool:
    """Whether it names a time in one of the periods: "went skating on Sunday", said on Tuesday, or "every Sunday"."""
    if habits := _WEEKLY.findall(record.text.casefold()):
        days = {(start.weekday() + n) % 7 for start, end in periods for n in range(min(7, max(1, (end - start).days)))}
        if any(_WEEKDAYS.index((every or plural)[:3]) in days for every, plural in habits):
            return True
    if not _has_time(record.text):
        return False
    # The wording seldom shows whether the last Sunday is meant or the next.
    told = [date for ahead in (False, True) for date in find_dates(record.text, record.created_at, ahead=ahead)]
    return any(start <= date.start < end for date in told for start, end in periods)


def _said_within(table: Table, periods: Sequence[tuple[datetime, datetime]]) -> Flags:
    within = np.zeros(len(table), dtype=bool)
    for start, end in periods:
        within |= (start.timestamp() <= table.times) & (table.times < end.timestamp())
    for row in (~table.message).nonzero()[0].tolist():
        within[row] = any(start <= at < end for at in moments(table.records[row]) for start, end in periods)
    return within
