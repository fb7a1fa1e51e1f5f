"""Statements that no longer hold and whose repeats saving has not marked, so that recall marks them as it reads.

Those are a tenant's records that were replaced or edited, since any user's log may repeat them, and expired records.
The latest are listed whole. Older ones, and removed documents, are in `outdated_pages`.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from langmem_nodes._repo import event_cap, forgotten, outdated_pages
from langmem_nodes._repo.forgotten import Entry
from langmem_nodes._repo.space import Draft
from langmem_nodes._text.echoes import resembles
from langmem_nodes.records import Kind, Record, Status

KEY = "outdated"
"""Of the list's item, which is beside that of what was forgotten."""

_MOST = 1000
_MOST_RIVALS = 20
_NO_STATEMENTS = (Kind.SUMMARY, Kind.KNOWLEDGE, Kind.LESSON, Kind.MESSAGE)


def follow(draft: Draft, *records: Record) -> None:
    """Bring the space's lists in step with records that are new or have changed."""
    shared = draft.space.owner.user is None
    changed = [record for record in records if record.kind not in _NO_STATEMENTS and (shared or _can_expire(record))]
    if not changed:
        return
    before = forgotten.read(draft, KEY)
    after = dict(before)
    for record in changed:
        after |= {id: _with_rival(entry, record) for id, entry in after.items() if record.id in entry.rivals}
        after.pop(record.id, None)
        if entry := _entry(draft, record):
            after[record.id] = entry
    pages = [entry for entry in after.values() if outdated_pages.is_page(entry)]
    listed = sorted((entry for entry in after.values() if entry.text), key=lambda entry: (entry.wary_until, entry.id))
    latest = [*outdated_pages.added(draft, pages, listed[:-_MOST]), *listed[-_MOST:]]
    if latest != list(before.values()):
        forgotten.write(draft, latest, KEY)
    if shared:
        hidden = list(forgotten.read(draft).values())
        updated = [with_rivals(entry, changed) for entry in hidden]
        if updated != hidden:
            forgotten.write(draft, updated)


def follow_documents(draft: Draft, removed: Sequence[Record], kept: Sequence[Record], now: datetime) -> None:
    """Note the sentences of a document's old passages that its new ones do not have."""
    if removed:
        before = list(forgotten.read(draft, KEY).values())
        pages = [entry for entry in before if outdated_pages.is_page(entry)]
        after = outdated_pages.added(draft, pages, [ended(old, now) for old in removed], [new.text for new in kept])
        if after != pages:
            forgotten.write(draft, [*after, *(entry for entry in before if entry.text)], KEY)


def ended(record: Record, at: datetime) -> Entry:
    """The entry for a record that stopped holding at this time."""
    since, end = record.created_at.timestamp(), at.timestamp()
    messages = [source.log_id for source in record.sources if source.log_id]
    return Entry(id=record.id, text=record.text, since=since, at=end, wary_until=end, copies=messages)


def with_rivals(entry: Entry, records: list[Record]) -> Entry:
    """A forgotten entry that lists those of the records that still hold and could be mistaken for it."""
    for record in records:
        stands = record.status is Status.ACTIVE and record.kind not in _NO_STATEMENTS and record.id != entry.id
        if stands and len(entry.rivals) < _MOST_RIVALS and resembles(record.text, entry.text):
            entry = _with_rival(entry, record)
        elif not stands and record.id in entry.rivals:
            entry = _with_rival(entry, replace(record, status=Status.FORGOTTEN))
    return entry


def _can_expire(record: Record) -> bool:
    """Restoring an expired record takes its `expires_at` away."""
    return bool(record.expires_at) or any(change.action == "expired" for change in record.changes)


def _entry(draft: Draft, record: Record) -> Entry | None:
    if record.expires_at and event_cap.has_expired(record):
        return ended(record, record.expires_at)
    if record.status is not Status.SUPERSEDED or draft.space.owner.user is not None:
        return None
    # An edited wording never held, but replies may repeat it from until the edit was made.
    replaced = max([record.said_at, *(change.at for change in record.changes if change.previous_status)])
    entry = replace(ended(record, replaced), at=(record.valid_until or replaced).timestamp())
    successor = draft.get([record.replaced_by or ""]).get(record.replaced_by or "")
    return _with_rival(entry, successor) if successor else entry


def _with_rival(entry: Entry, record: Record) -> Entry:
    """A record's text must not outlive it here."""
    others = {id: text for id, text in entry.rivals.items() if id != record.id}
    return replace(entry, rivals=others if record.status is Status.FORGOTTEN else {**others, record.id: record.text})
