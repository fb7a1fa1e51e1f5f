"""What a person does to stored records: correct, approve, and settle disputes. Each works under the owner's lock."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from langmem_nodes._analysis.guesses import GUESSED
from langmem_nodes._analysis.reconciliation import can_conflict, disputed, noted, supersede, whole_changes
from langmem_nodes._core.candidates import Relation
from langmem_nodes._core.details import EDITED, with_details
from langmem_nodes._core.kinds import KINDS
from langmem_nodes._core.protocols import Comparator
from langmem_nodes._repo.owner import Section
from langmem_nodes._repo.scope import Scope
from langmem_nodes._repo.space import Draft
from langmem_nodes._save.writer import nominate, settle
from langmem_nodes._text.dates import find_dates
from langmem_nodes.errors import InputError
from langmem_nodes.records import KNOWN_KINDS, Kind, Record, Source, Status, record_id

_NEIGHBOURS = 8
"""How many similar records an approved one is compared with."""


def waiting(scope: Scope) -> list[Record]:
    """The disputed and pending records that the user can settle, the latest first.

    What the tenant shares is not theirs, and neither is a dispute with the app's critical record.
    """
    found: list[Record] = []
    for space in scope.own_spaces:
        for section in (Section.KNOWN, Section.BACKGROUND):
            found += space.scan(section, {"status": str(Status.PENDING)})
            found += space.scan(section, {"disputed": True})
    protected = {record.id for record in found if record.protected and record.disputes}
    theirs = [record for record in found if protected.isdisjoint((record.id, *record.disputes))]
    live = [record for record in theirs if not record.expires_at or record.expires_at > scope.now()]
    return sorted(live, key=lambda record: record.said_at, reverse=True)


def edit(scope: Scope, draft: Draft, record: Record, text: str) -> None:
    """Change the text in place. The old wording stays as a record that this one replaced, so its quotes are marked."""
    if text == record.text:
        return
    now = scope.now()
    comparator = scope.components.comparator
    old = record
    record = noted(record, now, "edited", "The text was corrected.", text=text)
    dates = find_dates(text, now, ahead=True) if record.kind is Kind.TASK else []
    if new_dates := [date for date in dates if text[slice(*date.span)] not in old.text]:
        record = replace(record, valid_from=new_dates[0].start)
    if record.kind in KINDS and old.status is not Status.SUPERSEDED:
        id = record_id(old.kind, old.id, "edited", len(old.changes))
        details = {name: value for name, value in old.details.items() if name not in ("marked", "summaries")}
        past = replace(old, id=id, valid_from=None, disputes=(), changes=(), supersedes=(), details=details)
        # It was wrong all along, so it never held.
        past, record = supersede(with_details(past, edited=True), record, old.created_at, now, EDITED)
        if record.kind is not Kind.EVENT:
            record = replace(record, slot=comparator.slot(text))
        draft.put(past, record)
        settle(draft, past.id)
    draft.put(record)
    if record.kind in KINDS and record.status is Status.ACTIVE and can_conflict(record):
        _dispute_afresh(draft, record, now, scope.settings.saving.neighbours, comparator)
    settle(draft, record.id)


def approve(draft: Draft, record: Record, now: datetime, comparator: Comparator) -> None:
    if record.disputes:
        resolve(draft, [record], now)
    elif record.status is Status.PENDING:
        record = noted(record, now, "approved", "It was approved.", status=Status.ACTIVE)
        if record.source.role == "assistant":  # A model's claim, which is known from now on.
            record = replace(record, repeats=(*record.repeats, Source(at=max(now, record.said_at))))
        draft.put(record)
        if can_conflict(record):
            _dispute_afresh(draft, record, now, _NEIGHBOURS, comparator)
    elif record.status is not Status.ACTIVE:
        raise InputError(f"{record.id!r} is {record.status}, so there is nothing to approve. Use restore().")
    elif record.kind in KNOWN_KINDS and not record.known:
        repeats = (*record.repeats, Source(at=max(now, record.said_at)))
        draft.put(noted(record, now, "approved", "The assistant's decision was agreed to.", repeats=repeats))
    settle(draft, record.id)


def resolve(draft: Draft, kept: Sequence[Record], now: datetime) -> None:
    """The kept records stop disputing each other, and replace their other rivals."""
    ids = [record.id for record in kept]
    for record in kept:
        if record.status is not Status.ACTIVE:
            raise InputError(f"{record.id!r} is {record.status}. Keep an active record, or restore() it first.")
    for id in ids:
        record = draft.get([id])[id]
        if not record.disputes:
            continue
        losers = draft.get(rival for rival in record.disputes if rival not in ids)
        record = noted(record, now, "resolved", "It was kept when its dispute was resolved.", disputes=())
        for loser in losers.values():
            loser, record = supersede(loser, record, max(now, loser.said_at), now, "The dispute was resolved.")
            draft.put(loser)
        draft.put(record)
        for each in (*losers, id):
            settle(draft, each)


def _dispute_afresh(draft: Draft, record: Record, now: datetime, neighbours: int, comparator: Comparator) -> None:
    """Compare an edited or approved record with its rivals and its neighbours again."""
    before = record.disputes
    near = [*before, *(old.id for old in nominate(draft.space, record, neighbours))]
    for other in draft.get(id for id in near if id != record.id).values():
        if other.status is not Status.ACTIVE or other.known != record.known:
            continue
        relation, why, _ = whole_changes(comparator.compare)(other.text, record.text)
        if other.protected and not record.protected:
            # `confirm_memories` lets the user edit and approve, so only `resolve` replaces such a record.
            if relation is Relation.SAME:
                relation = Relation.COMPATIBLE
            elif relation is Relation.CHANGE:
                relation = Relation.CONFLICT
        if relation in (Relation.SAME, Relation.CHANGE):
            other, record = supersede(other, record, max(now, other.said_at), now, why)
        elif relation is Relation.CONFLICT and other.id not in before and why != GUESSED.reason:
            other, record = disputed(other, record, now, why), disputed(record, other, now, why)
        elif relation is Relation.COMPATIBLE and other.id in before:
            other = replace(other, disputes=tuple(id for id in other.disputes if id != record.id))
            record = replace(record, disputes=tuple(id for id in record.disputes if id != other.id))
        else:
            continue
        draft.put(other, record)
        settle(draft, other.id)
