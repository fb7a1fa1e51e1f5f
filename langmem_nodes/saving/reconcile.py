"""What a new statement does to the records near it. Pure: similarity has only nominated them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from langmem_nodes.records import KNOWN_KINDS, Action, Change, Kind, Receipt, Record, Source, Status
from langmem_nodes.saving.candidates import Relation

Relate = Callable[[str, str], tuple[Relation, str]]
"""How the second, later text stands to the first, and why."""

_CURRENT = frozenset({Status.ACTIVE, Status.PENDING, Status.ARCHIVED, Status.MERGED})


@dataclass(frozen=True, slots=True)
class Outcome:
    receipt: Receipt
    changed: Sequence[Record]
    """Every record to write."""


@dataclass(frozen=True, slots=True)
class _Link:
    old: Record
    relation: Relation
    reason: str
    later_at: datetime | None
    """When the stored record said it, if that was after the new statement."""


def comparable(new: Record, old: Record) -> bool:
    """Whether one may bear on the other at all."""
    if old.status is Status.FORGOTTEN or (old.expires_at and old.expires_at <= new.created_at):
        return False
    if new.source.speaker and old.source.speaker and new.source.speaker != old.source.speaker:
        return "assistant" in (new.source.role, old.source.role) and new.kind is old.kind
    if new.kind is Kind.EVENT:
        return old.kind is Kind.EVENT and old.slot == new.slot
    return new.kind is old.kind or {new.kind, old.kind} <= KNOWN_KINDS


def reconcile(new: Record, near: Iterable[Record], relate: Relate, now: datetime, max_sources: int) -> Outcome:
    """Order is by when things were said; of two said at one moment, the one stored first is the earlier."""
    links = [_link(new, old, relate) for old in near if comparable(new, old)]
    twin = next((link.old for link in links if link.relation is Relation.SAME and _holds(link.old, new)), None)
    if twin and (reason := _adds_nothing(new, twin)):
        return Outcome(Receipt(Action.SKIPPED, twin, reason, new.text), ())
    if twin:
        action, reason = Action.REINFORCED, "It says the same as a stored record."
        subject = _reinforced(twin, new, max_sources)
    else:
        action = Action.PENDING if new.status is Status.PENDING else Action.SAVED
        reason = "A thought waits for approval." if action is Action.PENDING else "Nothing stored says the same."
        subject = _noted(new, now, action, reason)
    # Events and musings do not exclude one another, and the assistant cannot unsettle what the user said.
    rivals = [
        link
        for link in links
        if link.relation in (Relation.CHANGE, Relation.CONFLICT)
        and link.old is not twin
        and new.kind not in (Kind.EVENT, Kind.THOUGHT)
        and subject.known == link.old.known
        and subject.status is not Status.SUPERSEDED
    ]
    changed = []
    successors = [link for link in rivals if link.later_at and _replaces(link, link.old.confidence, subject.confidence)]
    if successors := [link for link in successors if link.later_at and link.later_at > subject.said_at]:
        first = min(successors, key=lambda link: (link.later_at, link.old.id))
        subject, successor = _supersede(subject, first.old, first.later_at or now, now, first.reason)
        changed.append(successor)
        reason = f"Kept as history: {first.old.text!r} was said later. {first.reason}"
    for link in rivals:
        old = link.old
        if link.later_at is None and _replaces(link, new.confidence, old.confidence) and _holds(old, new):
            old, subject = _supersede(old, subject, new.created_at, now, link.reason)
            action, reason = Action.SUPERSEDED, f"It replaces {old.text!r}. {link.reason}"
        elif {old.status, subject.status} == {Status.ACTIVE} and old.id not in subject.disputes:
            why = link.reason if link.relation is Relation.CONFLICT else "The change is stated with less confidence."
            old, subject = _disputed(old, subject, now, why), _disputed(subject, old, now, why)
            if action is not Action.SUPERSEDED:
                action, reason = Action.FLAGGED, f"It conflicts with {old.text!r}; both are kept. {why}"
        else:
            continue
        changed.append(old)
    return Outcome(Receipt(action, subject, reason, new.text), [*changed, subject])


def _link(new: Record, old: Record, relate: Relate) -> _Link:
    later = sorted((source for source in old.sources if source.at > new.created_at), key=lambda source: source.at)
    if not later:
        return _Link(old, *relate(old.text, new.text), None)
    relation, reason = relate(new.text, old.text)
    if relation is Relation.CONFLICT:
        # "I live in Lima" may since have been repeated as "I moved to Lima".
        for source in later:
            if source.quote and (stated := relate(new.text, source.quote))[0] is Relation.CHANGE:
                return _Link(old, *stated, source.at)
    # A change that was stated before the new statement is not a change from it.
    if relation is Relation.CHANGE and old.created_at <= new.created_at:
        relation = Relation.CONFLICT
    return _Link(old, relation, reason, later[0].at)


def _holds(old: Record, new: Record) -> bool:
    """Whether the stored record had not been replaced yet when the new statement was made."""
    if old.status is Status.SUPERSEDED:
        return old.valid_until is not None and old.created_at <= new.created_at < old.valid_until
    return old.status in _CURRENT


def _replaces(link: _Link, later_confidence: float, earlier_confidence: float) -> bool:
    return link.relation is Relation.CHANGE and later_confidence >= earlier_confidence


def _adds_nothing(new: Record, twin: Record) -> str | None:
    if new.source.role == "assistant":
        return "The assistant only repeated what is stored."
    if new.source.log_id and any(_place(source) == _place(new.source) for source in twin.sources):
        return "These words were already saved."
    return None


def _place(source: Source) -> tuple[str | None, str | None]:
    return source.log_id, source.quote


def _reinforced(twin: Record, new: Record, max_sources: int) -> Record:
    first, *repeats = sorted((*twin.sources, new.source), key=lambda source: source.at)
    revived = new.status is Status.ACTIVE and twin.status in (Status.ARCHIVED, Status.PENDING)
    return replace(
        twin,
        created_at=first.at,
        source=first,
        repeats=tuple(repeats[-max_sources:]),
        status=Status.ACTIVE if revived else twin.status,
        confidence=max(twin.confidence, new.confidence),
        importance=max(twin.importance, new.importance),
        expires_at=new.expires_at if new.created_at >= twin.said_at else twin.expires_at,
        tags=tuple(dict.fromkeys((*twin.tags, *new.tags))),
        metadata={**twin.metadata, **new.metadata},
        details={**new.details, **twin.details},
        topic=twin.topic or new.topic,
    )


def _supersede(old: Record, new: Record, at: datetime, now: datetime, why: str) -> tuple[Record, Record]:
    # The change may be dated earlier than it was said: "I moved last May".
    until = new.valid_from if new.valid_from and old.said_at < new.valid_from < at else at
    reason = f"Replaced by {new.text!r}. {why}"
    old = _noted(old, now, Action.SUPERSEDED, reason, status=Status.SUPERSEDED, valid_until=until, replaced_by=new.id)
    supersedes = tuple(dict.fromkeys((*new.supersedes, old.id)))
    return old, replace(new, supersedes=supersedes, disputes=tuple(id for id in new.disputes if id != old.id))


def _disputed(record: Record, other: Record, now: datetime, why: str) -> Record:
    reason = f"Conflicts with {other.text!r}. {why}"
    return _noted(record, now, Action.FLAGGED, reason, disputes=(*record.disputes, other.id))


def _noted(record: Record, now: datetime, action: Action, reason: str, **fields: Any) -> Record:
    before = str(record.status) if fields.get("status", record.status) is not record.status else None
    change = Change(at=now, action=str(action), text=record.text, reason=reason, previous_status=before)
    return replace(record, changes=(*record.changes, change), **fields)
