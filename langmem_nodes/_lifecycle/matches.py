"""Finding the records that plain words mean, such as "the budget decision from 15 January"."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain, product

from langmem_nodes._lifecycle import undo
from langmem_nodes._lifecycle.forget import forgotten_at
from langmem_nodes._lifecycle.requests import by_rules, has, other_names, subject, with_dates
from langmem_nodes._repo import Scope, Space, forgotten, message_log, notes, oldest_first, repeats, search
from langmem_nodes._repo.owner import Section, section_of
from langmem_nodes._save.acts import is_act
from langmem_nodes._text.dates import DateSpan, find_dates
from langmem_nodes._text.echoes import roots
from langmem_nodes.errors import UnavailableError
from langmem_nodes.records import Kind, Record, Status, kind_of

_KINDS = frozenset(Kind) - {Kind.MESSAGE, Kind.KNOWLEDGE, Kind.NOTE}
_NOMINEES = 20
_YEARS_BACK = 10
_NEAR_BEST = 0.1
_FOR_THE_REST = 2 / 3
"""The share of `match_similarity` that the words which a record lacks must reach by themselves."""
_MONTH_OR_SO = timedelta(days=40)
_FIRST, _LAST = datetime(1000, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
_NAME_OR_NUMBER = re.compile(r"(?<=\S) +[A-ZА-Я]\w+|\d+")


@dataclass(frozen=True, slots=True)
class Wish:
    """What the words ask for."""

    words: str
    kinds: frozenset[Kind]
    periods: Sequence[DateSpan]
    """The period named, then the same one in earlier years if no year was given."""
    date_words: str
    latest: bool
    """Only the newest is meant."""

    @classmethod
    def read(cls, about: str, now: datetime) -> "Wish":
        about = about if find_dates(about, now) else with_dates(about)
        dates = find_dates(about, now)
        if not dates:
            return cls(*subject(about), (), "", has("latest", about))
        start, end = dates[0].span[0], dates[-1].span[1]
        lead, said, rest = about[:start], about[start:end], f"{about[:start]} {about[end:]}"
        first, last = dates[0].start, max(date.end for date in dates)
        sides = {"since": (first, _LAST), "after": (last, _LAST), "before": (_FIRST, first)}
        side = next((span for name, span in sides.items() if has(name, lead)), None)
        periods = [DateSpan(*(side or (first, last)), (start, end))]
        # "15 January" is the same day seen from any date near by; "yesterday" is not.
        if not side and len(dates) == 1 and _start(about, first + _MONTH_OR_SO) == first:
            earlier = (first + _MONTH_OR_SO - timedelta(days=365 * n) for n in range(1, _YEARS_BACK) if first.year > n)
            for then in earlier:
                periods += find_dates(about, then)[:1]
        return cls(*subject(rest), periods, said, has("latest", rest))

    @property
    def bare(self) -> bool:
        """Whether it sets no record apart from another, as "everything" does not."""
        return not (roots(self.words) or self.kinds or self.periods)


def _start(text: str, now: datetime) -> datetime | None:
    return next((date.start for date in find_dates(text, now)), None)


def find(scope: Scope, about: str, statuses: Sequence[Status], *, loosely: bool = True) -> list[Record]:
    """The user's own records that have all of the words, newest first.

    Failing that, `loosely` tries those that have most of them, those that mean the same, and the user's messages.
    """
    wish = Wish.read(about, scope.now())
    records = _visible(scope, statuses)
    # A summary repeats its sources, so it is meant only when none of them is.
    plain = [record for record in records if record.kind is not Kind.SUMMARY]
    pools = [[record for record in plain if record.kind in wish.kinds]]
    # The user may well call a fact a note, but "delete the budget event" need not be about memory at all.
    if not wish.kinds or (roots(wish.words) and (loosely or Kind.NOTE in wish.kinds)):
        pools += [plain, records]
    found = _first(matching(wish, pool) for pool in pools)
    if not found and loosely and roots(wish.words):
        pools = [with_names(about, wish, pool) for pool in pools]
        found = _first(matching(wish, pool, fully=False) for pool in pools)
        found = found or _first(by_meaning(scope, wish, pool) for pool in pools[:2])
        if not found and Status.ACTIVE in statuses:
            found = matching(wish, _messages(scope.own_spaces, wish), fully=False)
    found.sort(key=lambda record: (forgotten_at(record) or record.created_at, oldest_first(record)), reverse=True)
    return found[:1] if wish.latest else found


def with_names(about: str, wish: Wish, records: Sequence[Record]) -> list[Record]:
    """Those that have the names and numbers. These have no synonyms: Paris is not Oslo, however alike they are."""
    exact = roots(" ".join(_NAME_OR_NUMBER.findall(about))) & roots(wish.words)
    return [record for record in records if exact <= roots(_searched(record))]


def is_within(wish: Wish, record: Record) -> bool:
    return bool(_in_periods(wish, [record])[0])


def _visible(scope: Scope, statuses: Sequence[Status]) -> list[Record]:
    stored = chain(*(space.records(_KINDS, status) for space, status in product(scope.own_spaces, statuses)))
    records = [record for record in stored if record.text and not (is_act(record) or undo.overdue(scope, record))]
    # These come back with their messages.
    records = [record for record in records if kind_of(record.details.get("twin_of", "")) is not Kind.MESSAGE]
    # A summary still holds its repeats of a shared record that was forgotten.
    entries = forgotten.load(scope)
    found = repeats.find([entry for entry in entries if entry.found_by_words], records)
    repeating = repeats.by_record([*found, *repeats.listed_hints(entries, records)])
    records = [record for record in records if record.id not in repeating]
    if Status.ACTIVE in statuses:
        with suppress(UnavailableError):
            records += (note for note in notes.fresh(scope, own=True) if "promoted" not in note.details)
    return records


def _first(results: Iterable[list[Record]]) -> list[Record]:
    return next(filter(None, results), [])


def matching(wish: Wish, records: Sequence[Record], *, fully: bool = True) -> list[Record]:
    """Those within the period that have all of the words; or else most of them, which must be over half."""
    wanted = roots(wish.words)
    for dated in _in_periods(wish, records):
        shares = [len(wanted & roots(_searched(r))) / len(wanted) if wanted else 1 for r in dated]
        if (best := max(shares, default=0)) == 1 or (best > 0.5 and not fully):
            return [record for record, share in zip(dated, shares, strict=True) if share == best]
    return []


def _searched(record: Record) -> str:
    return " ".join(
        (record.text, (record.topic or "").replace("/", " "), _slot(record), attribute_words(record), *record.tags)
    )


def _slot(record: Record) -> str:
    return "" if record.kind is Kind.EVENT else (record.slot or "").replace(":", " ")


def attribute_words(record: Record) -> str:
    """The slot has the rules' name for the subject, such as "home" for "I live in Oslo". These are its other names."""
    return other_names(_slot(record).rpartition(" ")[2])


def _in_periods(wish: Wish, records: Sequence[Record]) -> list[Sequence[Record]]:
    def within(record: Record, period: DateSpan) -> bool:
        moments = (record.valid_from, *(source.at for source in record.sources))
        named = wish.date_words.casefold() in record.text.casefold()
        return named or any(moment and period.start <= moment < period.end for moment in moments)

    groups: list[Sequence[Record]] = []
    for period in wish.periods:
        groups.append([record for record in records if within(record, period)])
    return groups or [records]


def by_meaning(scope: Scope, wish: Wish, records: Sequence[Record], near_best: float = _NEAR_BEST) -> list[Record]:
    from langmem_nodes._lifecycle import vectors

    allowed = {record.id for record in chain(*_in_periods(wish, records))}
    if not allowed:
        return []
    (query,) = vectors.embed(scope.backend, [wish.words])
    least = scope.settings.upkeep.match_similarity
    places = {(section_of(record.kind), str(record.status)) for record in records if record.kind is not Kind.NOTE}
    scored = []
    for space, (section, status) in product(scope.own_spaces, sorted(places)):
        nominees = search.similar(space, section, wish.words, _NOMINEES, {"status": status})
        near = [record for record in nominees if record.id in allowed]
        vector_of = vectors.of_records(space, near)
        for record in near:
            score = float(vector_of[record.id] @ query)
            if score < least:
                continue
            # "Passport number" is close to "phone number" only by the word that they share.
            has = roots(_searched(record))
            rest = " ".join(word for word in wish.words.split() if roots(word) - has)
            if vector_of[record.id] @ vectors.embed(scope.backend, [rest or wish.words])[0] >= _FOR_THE_REST * least:
                scored.append((score, record))
    best = max((score for score, _ in scored), default=0)
    return [record for score, record in scored if score >= best - near_best]


def _messages(spaces: Sequence[Space], wish: Wish) -> list[Record]:
    """What the user said that no record was made of. Their requests about it are not it."""
    said = {"role": "user", "status": str(Status.ACTIVE)}
    found = []
    for space in spaces:
        ids = map(message_log.message_id, search.similar(space, Section.LOG, wish.words, _NOMINEES, said))
        found += message_log.whole(message_log.parts_of(space, ids))
    return [message for message in found if message.text and not by_rules(message.text)]
