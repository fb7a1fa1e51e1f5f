"""What a new statement does to the records near it. Pure: similarity has only nominated them.

A statement holds until the first later one that states a change from it. A record is the statements that say the same
and end at the same change. Neither depends on the order of arrival, so a late statement may split a record in two.
Of two statements made at one moment, the one stored first is the earlier.

An event can end what is known, as "I got laid off" ends a job, or put it in doubt, as "my cat died" does "I have two
cats". Nothing ends an event.

The one exception to that order is a message that is saved late. It gives way to a newer statement that it conflicts
with, where in order the two would dispute each other.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import combinations
from typing import Any, NamedTuple

from langmem_nodes._analysis import musings
from langmem_nodes._analysis.clashes import ONE_OF_SEVERAL, UNSURE
from langmem_nodes._analysis.corrections import corrected
from langmem_nodes._analysis.end_dates import end_date
from langmem_nodes._analysis.guesses import GUESSED, OPPOSED, opposes
from langmem_nodes._core.candidates import PLAINLY_STATED, Relation
from langmem_nodes._core.details import is_expired
from langmem_nodes._core.protocols import Comparison
from langmem_nodes._text.strings import quoted_last
from langmem_nodes._text.terms import terms
from langmem_nodes.records import KNOWN_KINDS, Action, Change, Kind, Receipt, Record, Source, Status, record_id

Relate = Callable[[str, str], Comparison]
"""How the second, later text stands to the first, and why."""

_CURRENT = frozenset({Status.ACTIVE, Status.PENDING, Status.ARCHIVED, Status.MERGED})
# Dates as loose as "last year" reach back almost this far.
_LONG_BEFORE = timedelta(days=3 * 365)
_FAR_AHEAD = timedelta(days=365)
_SOON_BEFORE = timedelta(days=62)
_JUST_NOW = timedelta(hours=1)
_NAME = re.compile(r"(?<=[a-z] )(?!\w+day\b)[A-Z][a-z]+")
_NAMED_OWNER = re.compile(r"^[A-Z]\w+(?: [A-Z]\w+)?['’]s(?= )")


@dataclass(frozen=True, slots=True)
class Outcome:
    receipt: Receipt
    changed: Sequence[Record]
    """Every record to write."""
    remainders: Sequence[Record] = ()
    """What still holds of the statements that were changed in part. Each has yet to be reconciled."""


class _Ending(NamedTuple):
    """A stored statement that ends the new one."""

    at: datetime
    id: str
    reason: str
    remainder: tuple[str, ...] = ()


def comparable(new: Record, old: Record) -> bool:
    """Whether one may bear on the other at all."""
    if old.status is Status.FORGOTTEN or is_expired(old, new.created_at):
        return False
    if _is_about_another(new, old) or _is_about_another(old, new):
        return False
    if new.source.speaker and old.source.speaker and new.source.speaker != old.source.speaker:
        return "assistant" in (new.source.role, old.source.role) and new.kind is old.kind
    if _turns_down(new, old):
        return True
    if Kind.EVENT in (new.kind, old.kind):
        return old.slot == new.slot if new.kind is old.kind else new.known or old.known
    return new.kind is old.kind or {new.kind, old.kind} <= KNOWN_KINDS


def _turns_down(new: Record, old: Record) -> bool:
    """Whether the user decides against what they had been musing on."""
    is_answer = old.kind is Kind.THOUGHT and new.kind is not Kind.THOUGHT and new.source.role == "user"
    return is_answer and musings.settles(new.text, old.text)


def _is_about_another(record: Record, other: Record) -> bool:
    """An imported "Bo: Based in Oslo" is marked as being about Bo. Only what names Bo can bear on it."""
    origin = record.details.get("imported")
    names = str(origin.get("about", "")).split() if isinstance(origin, dict) else []
    return bool(names) and not re.search(rf"(?<!\w){re.escape(names[0])}(?!\w)", other.text, re.IGNORECASE)


def can_conflict(record: Record) -> bool:
    """Events and musings do not exclude one another."""
    return record.kind not in (Kind.EVENT, Kind.THOUGHT)


def reconcile(
    new: Record, near: Iterable[Record], relate: Relate, now: datetime, max_sources: int, *, gives_way: bool = False
) -> Outcome:
    """With `gives_way`, the new statement is history if one said after it conflicts with it."""
    olds = [_redated(old, new, now) for old in near if comparable(new, old)]
    # What was over before the statement was made can only show it up as an echo or a replay.
    olds = [old for old in olds if _holds(old, new) or old.said_at > new.created_at or _adds_nothing(new, old)]
    twins = [old for old in olds if _same(old, new, relate)]
    for twin in twins:
        if why := _adds_nothing(new, twin):
            return Outcome(Receipt(Action.SKIPPED, twin, why, new.text), ())
    rivals = {old.id: old for old in olds if (can_conflict(new) or can_conflict(old)) and old not in twins}
    endings = [_ending(new, old, relate) for old in rivals.values() if can_conflict(new)]
    endings += [_overtaken(new, old, relate) for old in rivals.values() if gives_way]
    ending = min(filter(None, endings), default=None)
    twins = [old for old in twins if _holds(old, new) and (not ending or old.created_at <= ending.at)]
    if twins:
        action, reason = Action.REINFORCED, "It says the same as a stored record."
        subject = _reinforced(min(twins, key=lambda twin: twin.status is not Status.ACTIVE), new, max_sources)
    else:
        action = Action.PENDING if new.status is Status.PENDING else Action.SAVED
        reason = f"A {new.kind} waits for approval." if action is Action.PENDING else "Nothing stored says the same."
        subject = noted(new, now, action, reason)

    changed: dict[str, Record] = {}
    remainders: list[Record] = []
    changes = {old.id: change for old in rivals.values() if (change := _ends(new, old, relate))}
    unclear = _one_of_several(new, [rivals[id] for id in changes], relate)
    for old in list(rivals.values()):
        if old.id not in unclear and (change := changes.get(old.id)):
            why = change.reason
            past, rest = _split(old, new.created_at, relate)
            remainders += _remainders(past, change.remainder)
            if old.protected:
                # Only the app can have replaced it, and the new value needs the same protection.
                subject = replace(subject, importance=max(subject.importance, old.importance))
            past, subject = supersede(past, subject, _began(new, past, new.created_at), now, why)
            parts = {part.id: part for part in (past, rest) if part}
            rivals, changed = rivals | parts, changed | parts
            action, reason = Action.SUPERSEDED, f"It replaces {quoted_last(old.text)} {why}"
    if ending and not twins:
        successor = rivals[ending.id]
        until = _began(successor, subject, ending.at)
        remainders += _remainders(subject, ending.remainder)
        subject, changed[ending.id] = supersede(subject, successor, until, now, ending.reason)
        reason = f"Kept as history: {successor.text!r} was said later. {ending.reason}"
        action = Action.SAVED
    for old in rivals.values():
        if gives_way and old.said_at > new.created_at:
            continue
        if old.id not in subject.disputes and (why := _conflict(new, subject, old, relate)):
            changed[old.id], subject = disputed(old, subject, now, why), disputed(subject, old, now, why)
            if action is not Action.SUPERSEDED:
                action, reason = Action.FLAGGED, f"It conflicts with {old.text!r}; both are kept. {why}"
    return Outcome(Receipt(action, subject, reason, new.text), [*changed.values(), subject], remainders)


def whole_changes(relate: Relate) -> Relate:
    """For a caller that saves no remainders: a change to a part is a conflict, so that the rest is kept."""

    def compare(earlier: str, later: str) -> Comparison:
        found = relate(earlier, later)
        return Comparison(Relation.CONFLICT, found.reason) if found.remainder else found

    return compare


def _one_of_several(new: Record, ended: Sequence[Record], relate: Relate) -> set[str]:
    """The records of which the new one ends just one, without saying which: "my dog died", with Rex and with Bo."""
    said = set(terms(new.text))
    named = [old for old in ended if not _NAME.search(new.text) and not said.isdisjoint(terms(old.text))]
    unclear: set[str] = set()
    for a, b in combinations(named, 2):
        names_a, names_b = (set(_NAME.findall(old.text)) for old in (a, b))
        if names_a and names_b and names_a.isdisjoint(names_b) and not opposes(relate(a.text, b.text)):
            unclear |= {a.id, b.id}
    return unclear


def _remainders(whole: Record, texts: Sequence[str]) -> list[Record]:
    """Records for the parts of a statement that still hold. They were said when and where the whole was."""
    fresh = replace(whole, status=Status.ACTIVE, valid_until=None, replaced_by=None, supersedes=(), disputes=())
    fresh = replace(fresh, changes=(), details={}, topic=None, slot=None)
    return [replace(fresh, id=record_id(whole.kind, whole.id, text), text=text) for text in texts]


def _redated(old: Record, new: Record, now: datetime) -> Record:
    """A record dated far in the future by mistake must not outlast what the user says now."""
    if old.created_at - now < _FAR_AHEAD or abs(new.created_at - now) > _JUST_NOW:
        return old
    first, *repeats = (replace(source, at=new.created_at) for source in old.sources)
    return replace(old, created_at=new.created_at, source=first, repeats=tuple(repeats))


def _same(old: Record, new: Record, relate: Relate) -> bool:
    if (old.kind is Kind.EVENT) != (new.kind is Kind.EVENT):
        return False
    # "Call the bank tomorrow", said on two days, is two tasks.
    dates = {record.valid_from.date() for record in (old, new) if record.valid_from}
    if len(dates) > 1 and new.kind not in KNOWN_KINDS:
        return False
    earlier, later = (old, new) if old.created_at <= new.created_at else (new, old)
    return old.text == new.text or relate(earlier.text, later.text)[0] is Relation.SAME


def _adds_nothing(new: Record, twin: Record) -> str | None:
    if new.source.role == "assistant":
        return "The assistant only repeated what is stored."
    if new.source.log_id and any(_place(source) == _place(new.source) for source in twin.sources):
        return "These words were already saved."
    return None


def _place(source: Source) -> tuple[str | None, str | None]:
    return source.log_id, source.quote


def _holds(old: Record, new: Record) -> bool:
    """Whether the stored record had not been replaced yet when the new statement was made."""
    if old.status is Status.SUPERSEDED:
        return old.valid_until is not None and new.created_at < old.valid_until
    return old.status in _CURRENT


def _obstacle(earlier: Record, later: Record, source: Source) -> str | None:
    """Why a stated change does not replace the earlier record, if it does not."""
    if later.status is Status.PENDING:
        return "The change has not been approved."
    if earlier.protected and source.role != "app":
        return "The app remembered the earlier statement as critical, so only the app can replace it."
    if later.kind is Kind.EVENT:
        if later.valid_from and later.valid_from > later.said_at:
            return "It has not happened yet."
    elif later.known != earlier.known:
        return None if later.known else "The assistant cannot unsettle what the user said."
    if end_date(later.text, later.created_at):
        return "The change is only for a time."
    # Nobody knows better than the user: what they state plainly is as good as what the program remembered.
    if later.confidence < (min(earlier.confidence, PLAINLY_STATED) if source.role == "user" else earlier.confidence):
        return "The change is stated with less confidence."
    if source is later.source and later.valid_from and earlier.created_at - later.valid_from > _LONG_BEFORE:
        return "The change is dated years before the other statement was made."
    return None


def _stated_change(earlier: Record, later: Record, source: Source, relate: Relate) -> Comparison | None:
    """The verdict, if the later record, in the words of this source, is a change from the earlier one."""
    found = relate(earlier.text, later.text)
    if source.quote and corrected(earlier.text, source.quote) == later.text:
        found = Comparison(Relation.CHANGE, "It corrects the earlier statement.")
    is_settled = found.relation is Relation.CHANGE and source is later.source
    if found.relation in OPPOSED and source.quote and not is_settled:
        # One record may have been said both as "I live in Lima" and as "I moved to Lima".
        spoken = relate(earlier.text, source.quote)
        found = spoken if opposes(spoken) else found
    return found if found.relation is Relation.CHANGE and not _obstacle(earlier, later, source) else None


def _ending(new: Record, old: Record, relate: Relate) -> _Ending | None:
    for source in old.sources:
        if source.at > new.created_at and (change := _stated_change(new, old, source, relate)):
            return _Ending(source.at, old.id, change.reason, change.remainder)
    return None


def _overtaken(new: Record, old: Record, relate: Relate) -> _Ending | None:
    """The first time after the new statement that the stored record was said, if the two cannot both hold."""
    later = [source.at for source in old.sources if source.at > new.created_at]
    if not later or old.status is Status.PENDING or old.known != new.known:
        return None
    orders = [(new, old), (old, new)] if old.created_at <= new.created_at else [(new, old)]
    for first, second in orders:
        found = relate(first.text, second.text)
        if opposes(found):
            return _Ending(min(later), old.id, found.reason, found.remainder if first is new else ())
    return None


def _ends(new: Record, old: Record, relate: Relate) -> Comparison | None:
    if old.created_at > new.created_at or not _holds(old, new):
        return None
    if _turns_down(new, old) and not old.protected:
        return Comparison(Relation.CHANGE, "It decides against the idea.")
    return _stated_change(old, new, new.source, relate) if can_conflict(old) else None


def _conflict(new: Record, subject: Record, old: Record, relate: Relate) -> str | None:
    if {old.status, subject.status} != {Status.ACTIVE}:
        return None
    earlier, later = (old, new) if old.created_at <= new.created_at else (new, old)
    is_event = later.kind is Kind.EVENT and earlier.known
    if not is_event and (old.known != subject.known or not (can_conflict(old) and can_conflict(new))):
        return None
    relation, reason, _ = found = relate(earlier.text, later.text)
    if found == GUESSED or (is_event and relation is Relation.CONFLICT and UNSURE in reason):
        return reason if _may_have_ended(earlier, later) else None
    if is_event:
        return reason if relation is Relation.CONFLICT and ONE_OF_SEVERAL in reason else None
    if relation is Relation.COMPATIBLE and earlier.protected and later.source.role == "user":
        # The app may write of its user by name: "Ada's credit limit is 500".
        relation, reason, _ = relate(_NAMED_OWNER.sub("My", earlier.text), later.text)
    if relation is Relation.CHANGE:
        return _obstacle(earlier, later, later.source) or reason
    return reason if relation is Relation.CONFLICT else None


def _may_have_ended(earlier: Record, later: Record) -> bool:
    """What one message says holds together. Nor is anything ended by what lies ahead, or was over long before it."""
    if not earlier.known or (later.source.log_id and later.source.log_id == earlier.source.log_id):
        return False
    return not later.valid_from or earlier.created_at - _SOON_BEFORE < later.valid_from <= later.said_at


def _split(old: Record, at: datetime, relate: Relate) -> tuple[Record, Record | None]:
    """What was said up to a change, and what was said again after it. The second keeps the id."""
    after = [source for source in old.sources if source.at > at]
    if not after:
        return old, None
    first, *before = (source for source in old.sources if source.at <= at)
    id = record_id(old.kind, old.id, at.timestamp())
    past = replace(old, id=id, source=first, repeats=tuple(before), disputes=(), changes=())
    quote = after[0].quote
    text = quote if quote and relate(old.text, quote)[0] is Relation.SAME else old.text
    return past, replace(
        old, text=text, created_at=after[0].at, source=after[0], repeats=tuple(after[1:]), valid_from=None
    )


def _reinforced(twin: Record, new: Record, max_sources: int) -> Record:
    # The first wording is the record's text, and the others are kept as their sources' quotes.
    opening, other = (new, twin) if new.created_at < twin.created_at else (twin, new)
    worded = (s if s.quote or other.text == opening.text else replace(s, quote=other.text) for s in other.sources)
    first, *repeats = sorted((*opening.sources, *worded), key=lambda source: source.at)
    # The app's own source is what protects a critical record, so no number of repeats pushes it out.
    kept = repeats[-max_sources:]
    if twin.protected and all(source.role != "app" for source in (first, *kept)):
        kept[0] = next(source for source in reversed(repeats) if source.role == "app")
    is_latest = new.created_at >= twin.said_at
    revived = is_latest and new.status is Status.ACTIVE and twin.status in _CURRENT
    return replace(
        twin,
        text=twin.text if twin.protected else opening.text,
        created_at=first.at,
        source=first,
        repeats=tuple(kept),
        status=Status.ACTIVE if revived else twin.status,
        replaced_by=None if revived else twin.replaced_by,
        confidence=max(twin.confidence, new.confidence),
        importance=max(twin.importance, new.importance),
        valid_from=opening.valid_from or other.valid_from,
        expires_at=new.expires_at if is_latest and (new.expires_at or new.source.role == "app") else twin.expires_at,
        tags=tuple(dict.fromkeys((*twin.tags, *new.tags))),
        metadata={**twin.metadata, **new.metadata},
        details={**twin.details, **new.details} if is_latest else {**new.details, **twin.details},
        topic=twin.topic or new.topic,
    )


def _began(change: Record, old: Record, said: datetime) -> datetime:
    """A change may be dated earlier than it was said: "I moved last May"."""
    return change.valid_from if change.valid_from and old.said_at < change.valid_from < said else said


# Histories name the other record by id: its text must not outlive it here when it is forgotten.
def supersede(old: Record, new: Record, until: datetime, now: datetime, why: str) -> tuple[Record, Record]:
    """Both records, once the second has replaced the first."""
    ended = {"status": Status.SUPERSEDED, "valid_until": until, "replaced_by": new.id}
    old = noted(old, now, Action.SUPERSEDED, f"Replaced by {new.id}. {why}", **ended)
    supersedes = tuple(dict.fromkeys((*new.supersedes, old.id)))
    return old, replace(new, supersedes=supersedes, disputes=tuple(id for id in new.disputes if id != old.id))


def disputed(record: Record, other: Record, now: datetime, why: str) -> Record:
    reason = f"Conflicts with {other.id}. {why}"
    return noted(record, now, Action.FLAGGED, reason, disputes=(*record.disputes, other.id))


def noted(record: Record, now: datetime, action: str, reason: str, **fields: Any) -> Record:
    """The record with these fields changed and an entry in its history."""
    before = str(record.status) if fields.get("status", record.status) is not record.status else None
    text = fields.get("text", record.text)
    change = Change(at=now, action=str(action), text=text, reason=reason, previous_status=before)
    return replace(record, changes=(*record.changes, change), **fields)
