"""Reconciling one record against a space, under its lock."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from heapq import nlargest, nsmallest

from langmem_nodes._analysis.differences import mentions
from langmem_nodes._analysis.end_dates import end_date
from langmem_nodes._analysis.musings import turned_down
from langmem_nodes._analysis.reconciliation import Outcome, Relate, comparable, reconcile, supersede
from langmem_nodes._core.protocols import Comparator
from langmem_nodes._repo import message_log
from langmem_nodes._repo.owner import Section, section_of
from langmem_nodes._repo.scope import Scope
from langmem_nodes._repo.search import similar
from langmem_nodes._repo.space import Draft, Space, from_item, indexed_text, oldest_first
from langmem_nodes._repo.summaries import follow, is_absorbed, opened
from langmem_nodes._save import acts, marks, projects
from langmem_nodes._text.echoes import roots
from langmem_nodes.records import KNOWN_KINDS, Action, Kind, Receipt, Record, Status, digest, record_id

_roots = lru_cache(maxsize=8192)(roots)

_ACTIVE = {"status": str(Status.ACTIVE)}
_KEYED = (Section.KNOWN, Section.BACKGROUND)
_MOST_SEARCHES = 3
_LATE = timedelta(minutes=1)

SlotCache = dict[tuple[Section, str], tuple[datetime | None, list[Record]]]
"""The slots read so far for one write, each with the time from which it is complete; `None` if it is whole."""


def nominate(
    space: Space, new: Record, limit: int, slots: SlotCache | None = None, comparator: Comparator | None = None
) -> list[Record]:
    """The stored records that the new one has to be compared with, the likeliest first.

    With a comparator, they include the facts that it may end without resembling them.
    """
    section = section_of(new.kind)
    text = indexed_text(new)
    near = list(space.get([new.id]).values())
    if new.kind is Kind.EVENT:
        near += similar(space, section, text, limit, {"slot": new.slot})
        if comparator and (slot := comparator.slot(new.text)):
            near += _in_slot(space, replace(new, kind=Kind.FACT, slot=slot), limit, {} if slots is None else slots)
        near += similar(space, Section.KNOWN, text, limit, _ACTIVE) if comparator else []
    elif new.kind is Kind.THOUGHT:
        near += similar(space, section, text, limit, {"kind": str(new.kind)})
    else:
        alike = {} if new.kind in KNOWN_KINDS else {"kind": str(new.kind)}
        near += _in_slot(space, new, 4 * limit, {} if slots is None else slots)
        near += similar(space, section, text, limit, {**alike, "status": str(Status.ACTIVE)})
        if any(old.said_at > new.created_at for old in near):
            # It has arrived late, so what ended it may itself have been replaced since.
            near += similar(space, section, text, limit, {**alike, "status": str(Status.SUPERSEDED)})
    if new.kind is Kind.EVENT or new.kind in KNOWN_KINDS:
        # "I got laid off" resembles no job, and a record's slot may be another comparator's, or its other clause's.
        for query in getattr(comparator, "searches", lambda _: [])(new.text)[:_MOST_SEARCHES]:
            near += similar(space, Section.KNOWN, query, limit, _ACTIVE)
    if idea := turned_down(new.text):
        near += similar(space, section_of(Kind.THOUGHT), idea, limit, {"kind": str(Kind.THOUGHT)})
    near = list({old.id: old for old in near}.values())
    return [old for old in opened(space, near) if comparable(new, old)]


def _in_slot(space: Space, new: Record, most: int, slots: SlotCache) -> list[Record]:
    """The active records of the new one's slot and then the others, each nearest in time first."""
    if not new.slot:
        return []
    key = section_of(new.kind), new.slot
    # The assistant may echo a value of any age.
    needed = None if new.source.role == "assistant" else new.created_at
    since, slot = slots.get(key) or (None, [])
    if key not in slots or (since and (not needed or needed < since)):
        since, slot = slots[key] = _read_slot(space, *key, needed, most)
    return nsmallest(most, slot, key=lambda old: (old.status is not Status.ACTIVE, abs(old.said_at - new.created_at)))


def _read_slot(
    space: Space, section: Section, slot: str, since: datetime | None, most: int
) -> tuple[datetime | None, list[Record]]:
    """A slot, newest first. A long one comes without what was replaced before `since`, unless that is back-dated."""
    # Not every store can filter by the range of a field that some items lack.
    if since and space.backend.extras:
        namespace = space.owner.namespace(section)
        items = space.backend.search(namespace, filter={"slot": slot}, limit=most + 1)
        if len(items) <= most:
            found = [from_item(namespace, item.key, item.value) for item in items]
            return None, sorted(filter(None, found), key=oldest_first, reverse=True)
        current = []
        for status in Status:
            ended = {"ended": {"$gte": since.timestamp()}} if status is Status.SUPERSEDED else {}
            current += space.scan(section, {"slot": slot, "status": str(status), **ended})
        if all(old.said_at <= since for old in current):
            return since, sorted(current, key=oldest_first, reverse=True)
    return None, space.scan(section, {"slot": slot})[::-1]


def unsettles(scope: Scope, new: Record, unsaved: Sequence[Record]) -> bool:
    """Whether the record would replace or dispute one that the rest of its message does not, stored or yet to be."""
    if not scope.settings.tiers.long_term:
        return False
    comparator = scope.components.comparator
    stored = nominate(
        Space(scope.backend, projects.home_of(new, scope)),
        new,
        scope.settings.saving.neighbours,
        comparator=comparator,
    )
    beside = [each for each in unsaved if each.source.log_id == new.source.log_id]
    known = [old for old in (*stored, *unsaved) if old.known and old.status is Status.ACTIVE]

    def does(later: Record, old: Record) -> bool:
        changed = reconcile(later, [old], comparator.compare, scope.now(), 1).changed
        return any(each.id == old.id and (each.status, each.disputes) != (old.status, old.disputes) for each in changed)

    # A statement of its own message may be a part of it.
    others = (old for old in known if not (old in beside and old.text in new.text))
    return any(does(new, old) and not any(does(each, old) for each in beside if each is not old) for old in others)


def write(scope: Scope, draft: Draft, new: Record, relate: Relate, slots: SlotCache | None = None) -> Receipt:
    """Reconcile the record with what is stored and what is in the draft, and put what changes."""
    if not scope.settings.tiers.long_term:
        return Receipt(Action.SKIPPED, None, "Long-term memory is switched off (tiers.long_term).", new.text)
    if new.source.role == "assistant" and _echoes(scope, draft, new):
        return Receipt(Action.SKIPPED, None, "The assistant only repeated what is stored.", new.text)
    if new.kind in KNOWN_KINDS and not new.expires_at:
        new = replace(new, expires_at=end_date(new.text, new.created_at))
    return _reconcile(scope, draft, new, relate, slots, frozenset())


def _reconcile(
    scope: Scope, draft: Draft, new: Record, relate: Relate, slots: SlotCache | None, apart: frozenset[str]
) -> Receipt:
    """`apart` has the records that a remainder is not compared with: its whole, and what changed that."""
    near = _nominees(scope, draft, new, slots, is_late=scope.now() - new.created_at > _LATE)
    # The same words said again after they were replaced or forgotten are a new record.
    while taken := draft.get([new.id]):
        near = taken | near
        new = replace(new, id=record_id(new.kind, new.id))
    latest = [old for old in rivals(scope, draft, new, near) if old.id not in apart]
    gives_way = any(old.said_at > new.created_at for old in latest) and _may_be_late(scope, new)
    outcome = reconcile(new, latest, relate, scope.now(), scope.settings.saving.max_sources, gives_way=gives_way)
    if twin := next((old for old in latest if outcome.receipt.record and old.id == outcome.receipt.record.id), None):
        outcome = _as_vouched(outcome, twin, new)
    apply(scope, draft, outcome, relate, slots, apart)
    return outcome.receipt


def _nominees(scope: Scope, draft: Draft, new: Record, slots: SlotCache | None, *, is_late: bool) -> dict[str, Record]:
    limit = scope.settings.saving.neighbours
    near = {old.id: old for old in nominate(draft.space, new, limit, slots, scope.components.comparator)}
    if new.known and is_late:
        # It has arrived late, so an event may have ended it since.
        events = similar(draft.space, section_of(Kind.EVENT), new.text, limit, {"kind": str(Kind.EVENT)})
        near |= {event.id: event for event in events if event.said_at > new.created_at}
    return near | {old.id: old for old in _with_key(draft, new.key)}


def rivals(scope: Scope, draft: Draft, new: Record, near: Mapping[str, Record] | None = None) -> list[Record]:
    """What a statement is reconciled with, as the draft has it, oldest first."""
    near = _nominees(scope, draft, new, None, is_late=True) if near is None else near
    found = sorted(_with_drafted(draft, near, new, scope.settings.saving.neighbours), key=oldest_first)
    found = [old for old in found if not (is_absorbed(old) or acts.is_taken_back(draft, old))]
    # Between two records with keys, the keys decide: two orders' "status: sent" and "status: lost" do not conflict.
    return [old for old in found if not (new.key and old.key) or (old.key, old.text) == (new.key, new.text)]


def _may_be_late(scope: Scope, new: Record) -> bool:
    """A conversation's message may be saved after a newer one, which it must not unsettle. An edited one is on time."""
    source = new.source
    if source.role == "app" or not (source.thread_id or source.message_id):
        return False
    state = message_log.thread_state(scope.own, source.thread_id) if source.thread_id else {}
    return digest(source.message_id) not in state.get("edited", ())


def _as_vouched(outcome: Outcome, twin: Record, new: Record) -> Outcome:
    """When a statement repeats a record, the app's word on it stands, whichever came first."""
    subject = outcome.receipt.record
    if not (subject and outcome.changed):
        return outcome
    if new.verified or (new.key and new.source.role == "app"):
        subject = replace(subject, text=new.text, verified=new.verified, key=new.key or twin.key)
    elif twin.verified and new.source.role != "app":
        subject = replace(subject, expires_at=twin.expires_at, status=twin.status, valid_from=twin.valid_from)
    changed = [subject if record.id == subject.id else record for record in outcome.changed]
    return replace(outcome, receipt=replace(outcome.receipt, record=subject), changed=changed)


def _with_key(draft: Draft, key: str | None) -> list[Record]:
    """The active records that have this key."""
    if not key:
        return []
    stored = [old for section in _KEYED for old in draft.space.scan(section, {"key": key, **_ACTIVE})]
    latest = {old.id: old for old in stored} | draft.records
    return [old for old in latest.values() if old and old.key == key and old.status is Status.ACTIVE]


def replace_by_key(scope: Scope, draft: Draft, records: Sequence[Record], receipts: Sequence[Receipt]) -> list[Receipt]:
    """Of the records under each of these records' keys, leave active only what was said last."""
    replaced: dict[str, Record] = {}
    for key, new in {record.key: record for record in records if record.key}.items():
        active = _with_key(draft, key)
        written = {receipt.record.id for receipt in receipts if receipt.record}
        said = [(source, old) for old in active for source in old.sources if source.role == new.source.role]
        if not said:
            continue
        last, winner = max(said, key=lambda each: (each[0].at, each[0] == new.source, each[1].id in written))
        # One result of a tool makes several records.
        stand = {winner.id, *(old.id for source, old in said if last.log_id and source.log_id == last.log_id)}
        for old in active:
            if old.id not in stand:
                latest = draft.get([old.id, winner.id])
                why = "It has the same key."
                draft.put(*supersede(latest[old.id], latest[winner.id], max(last.at, old.said_at), scope.now(), why))
                settle(draft, old.id)
                replaced[winner.id] = old
    told = []
    for receipt in receipts:
        if receipt.record and (gone := replaced.get(receipt.record.id)):
            receipt = replace(receipt, action=Action.SUPERSEDED, reason=f"It replaces {gone.text!r}, by its key.")
        told.append(receipt)
    return told


def apply(
    scope: Scope,
    draft: Draft,
    outcome: Outcome,
    relate: Relate,
    slots: SlotCache | None = None,
    apart: frozenset[str] = frozenset(),
) -> None:
    """Put what reconciling has changed, and save what still holds of the records that were changed in part."""
    marked = {record.id for record in outcome.changed if _only_disputes_more(draft, record)}
    draft.put(*outcome.changed)
    for record in outcome.changed:
        if record.id in marked:
            follow(draft, record)
        else:
            settle(draft, record.id)
    apart |= {record.id for record in outcome.changed}
    for rest in outcome.remainders:
        _reconcile(scope, draft, replace(rest, slot=scope.components.comparator.slot(rest.text)), relate, slots, apart)


def _only_disputes_more(draft: Draft, record: Record) -> bool:
    """Whether the draft has it as disputed already, and so as marked. Marking searches its whole message."""
    before = draft.records.get(record.id)
    if not (before and before.disputes and record.disputes and record.status is Status.ACTIVE):
        return False
    return replace(before, disputes=record.disputes, changes=record.changes) == record


def _with_drafted(draft: Draft, near: Mapping[str, Record], new: Record, limit: int) -> list[Record]:
    """The nominated records as the draft has them, and the draft's own, which the index has not seen yet."""
    drafted = [old for old in draft.records.values() if old and comparable(new, old)]
    if len(drafted) > 4 * limit:  # Comparing every pair of a long message's statements would take minutes.
        words = _roots(new.text)
        same_slot = [old for old in drafted if new.slot and old.slot == new.slot and old.status is Status.ACTIVE]
        alike = nlargest(limit, reversed(drafted), key=lambda old: len(words & _roots(old.text)))
        drafted = [*same_slot[-limit:], *alike]
    stored = (draft.records.get(id, old) for id, old in near.items())
    return list({old.id: old for old in (*stored, *drafted) if old}.values())


def final(draft: Draft, receipt: Receipt) -> Receipt:
    """The receipt with its record as the whole write leaves it."""
    record = receipt.record and draft.records.get(receipt.record.id)
    return replace(receipt, record=record) if record else receipt


def settle(draft: Draft, id: str) -> None:
    """Follow a change of status through: a record that is not active disputes nothing, and its quotes are marked."""
    record = draft.get([id])[id]
    if record.status is not Status.ACTIVE and record.disputes:
        for other in draft.get(record.disputes).values():
            marks.update(draft, replace(other, disputes=tuple(rival for rival in other.disputes if rival != id)))
        record = replace(record, disputes=())
    marks.update(draft, record)
    acts.follow(draft, record)


def replace_with(draft: Draft, old: Record, new: Record, until: datetime, now: datetime, why: str) -> None:
    """Have one record replace another, where no comparison decides it."""
    draft.put(*(changed := acts.replaced(draft, old, new, until, now, why)))
    for record in changed:
        settle(draft, record.id)


def _echoes(scope: Scope, draft: Draft, new: Record) -> bool:
    """Whether the assistant is handing back something that it was shown, whatever kind an extractor called it."""
    known = [record for record in draft.records.values() if record and record.known]
    for space in scope.spaces:
        known += similar(space, Section.KNOWN, new.text, scope.settings.saving.neighbours)
    return any(old.known and old.kind is not new.kind and mentions(new.text, old.text) for old in known)
