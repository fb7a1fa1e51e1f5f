"""Finding the records that a few plain words mean: "the budget decision from 15 January"."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from langmem_nodes.errors import UnavailableError
from langmem_nodes.records import Kind, Record, Status
from langmem_nodes.saving.marks import roots
from langmem_nodes.text.dates import DateSpan, find_dates
from langmem_nodes.tiers import log, notes
from langmem_nodes.tiers.owner import Section, section_of
from langmem_nodes.tiers.search import similar
from langmem_nodes.tiers.space import Space, oldest_first
from langmem_nodes.tiers.view import View
from langmem_nodes.upkeep import requests
from langmem_nodes.upkeep.restoring import overdue

_KINDS = frozenset(Kind) - {Kind.MESSAGE, Kind.KNOWLEDGE, Kind.NOTE}
_NOMINEES = 20
_YEARS_BACK = 10
_NEAR_BEST = 0.1
_MONTH_OR_SO = timedelta(days=40)


@dataclass(frozen=True, slots=True)
class Wish:
    """What the words ask for."""

    words: str
    kinds: frozenset[Kind]
    periods: Sequence[DateSpan]
    """The period named, then the same one in earlier years if no year was given."""
    date_words: str

    @classmethod
    def read(cls, about: str, now: datetime) -> "Wish":
        dates = find_dates(about, now)
        if not dates:
            return cls(*requests.subject(about), (), "")
        start, end = dates[0].span[0], dates[-1].span[1]
        said, periods = about[start:end], [DateSpan(dates[0].start, max(date.end for date in dates), (start, end))]
        # "15 January" is the same day seen from any date near by; "yesterday" is not.
        if len(dates) == 1 and _start(said, dates[0].start + _MONTH_OR_SO) == dates[0].start:
            earlier = (dates[0].start + _MONTH_OR_SO - timedelta(days=365 * n) for n in range(1, _YEARS_BACK))
            periods += (date for then in earlier if then.year > 1 for date in find_dates(said, then)[:1])
        return cls(*requests.subject(f"{about[:start]} {about[end:]}"), periods, said)


def _start(text: str, now: datetime) -> datetime | None:
    return next((date.start for date in find_dates(text, now)), None)


def find(view: View, about: str, statuses: Sequence[Status], *, loosely: bool = True) -> list[Record]:
    """The user's own records that fit the words best, newest first. `loosely` also tries meaning, and messages."""
    wish = Wish.read(about, view.now())
    spaces = [space for space in view.spaces if space.owner.user == view.owner.user]
    records = [r for space in spaces for status in statuses for r in space.records(_KINDS, status)]
    records = [record for record in records if record.text and not overdue(view, record)]
    if Status.ACTIVE in statuses:
        with suppress(UnavailableError):
            records += (note for note in notes.fresh(view, own=True) if "promoted" not in note.details)
    # A summary repeats its sources, so it is meant only when none of them is.
    plain = [record for record in records if record.kind is not Kind.SUMMARY]
    tries = [[record for record in plain if record.kind in wish.kinds]]
    tries += [plain, records] if roots(wish.words) or not wish.kinds else []
    found = next(filter(None, (_best(wish, some) for some in tries)), [])
    if not found and loosely and roots(wish.words):
        found = _best(wish, _messages(spaces, wish)) if Status.ACTIVE in statuses else []
        found = _by_meaning(view, spaces, wish, plain) or found
    return sorted(found, key=oldest_first, reverse=True)


def _best(wish: Wish, records: Sequence[Record]) -> list[Record]:
    """Those with most of the words, and at least half, within the period."""
    wanted = roots(wish.words)
    for dated in _in_periods(wish, records):
        shares = [len(wanted & roots(_searched(r))) / len(wanted) if wanted else 1 for r in dated]
        if (best := max(shares, default=0)) >= 0.5:
            return [record for record, share in zip(dated, shares, strict=True) if share == best]
    return []


def _searched(record: Record) -> str:
    # The slot has the rules' name for the subject: "home" for "I live in Oslo".
    slot = "" if record.kind is Kind.EVENT else (record.slot or "").replace(":", " ")
    return " ".join((record.text, (record.topic or "").replace("/", " "), slot, *record.tags))


def _in_periods(wish: Wish, records: Sequence[Record]) -> list[Sequence[Record]]:
    def within(record: Record, period: DateSpan) -> bool:
        moments = (record.valid_from, *(source.at for source in record.sources))
        named = wish.date_words.casefold() in record.text.casefold()
        return named or any(moment and period.start <= moment < period.end for moment in moments)

    return [[record for record in records if within(record, period)] for period in wish.periods] or [records]


def _by_meaning(view: View, spaces: Sequence[Space], wish: Wish, records: Sequence[Record]) -> list[Record]:
    from langmem_nodes.upkeep import vectors

    allowed = {record.id for dated in _in_periods(wish, records) for record in dated}
    if not allowed:
        return []
    (query,), scored = vectors.embed(view.backend, [wish.words]), []
    for space in spaces:
        places = sorted({(section_of(r.kind), str(r.status)) for r in records if r.kind is not Kind.NOTE})
        near = [r for at, status in places for r in similar(space, at, wish.words, _NOMINEES, {"status": status})]
        near = [record for record in near if record.id in allowed]
        found = vectors.of_records(space, near)
        scored += [(float(found[record.id] @ query), record) for record in near]
    least = max(view.settings.upkeep.match_similarity, max((score for score, _ in scored), default=0) - _NEAR_BEST)
    return [record for score, record in scored if score >= least]


def _messages(spaces: Sequence[Space], wish: Wish) -> list[Record]:
    """What the user said that no record was made of. Their requests about it are not it."""
    said = {"role": "user", "status": str(Status.ACTIVE)}
    found = []
    for space in spaces:
        ids = map(log.message_id, similar(space, Section.LOG, wish.words, _NOMINEES, said))
        found += log.whole(log.parts_of(space, ids))
    return [message for message in found if message.text and not requests.by_rules(message.text)]
