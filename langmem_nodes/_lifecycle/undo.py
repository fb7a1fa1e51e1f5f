"""Undoing a forget, an archiving or a merge; and the purge after which a forget cannot be undone."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from langmem_nodes._core import arguments
from langmem_nodes._core.candidates import Relation
from langmem_nodes._core.details import is_expired, statement_details, summary_details, was_edited, with_details
from langmem_nodes._core.kinds import KINDS, STATE_KINDS
from langmem_nodes._lifecycle import quotes, withdrawal
from langmem_nodes._lifecycle.forget import current, earlier_wordings, edit_all, forgotten_at, hide_quotes, typed
from langmem_nodes._lifecycle.withdrawal import RESTORED
from langmem_nodes._repo import Draft, Scope, forgotten, message_log, repeats, summaries
from langmem_nodes._repo.event_cap import moved
from langmem_nodes._save import acts, marks, writer
from langmem_nodes._text.echoes import traces_of, without
from langmem_nodes.errors import InputError, NotFoundError
from langmem_nodes.records import Kind, Record, Status, digest


def restore(scope: Scope, id: str) -> Record:
    return restore_all(scope, [id])[0]


def restore_all(scope: Scope, ids: Sequence[object]) -> list[Record]:
    """Restore records of any of the user's parts that the scope may change, in one write."""
    if not ids:
        return []
    with edit_all(scope.user_space) as drafts:
        homes, restored = {str(id): _home(scope, drafts, id) for id in ids}, []
        was = {id: home.get([id])[id].status for id, home in homes.items()}
        for id, home in homes.items():
            # Restoring one record may bring another along, or do away with it, as with the rest of its sentence.
            if record := home.get([id]).get(id):
                if record.status is was[id] or record.status is not Status.SUPERSEDED:
                    record = _restore_any(scope, [home, *(d for d in drafts if d is not home)], id)
                restored.append((home, record))
        # A message that was queued again is not in the log yet.
        records = [current(home, record) if home.get([record.id]) else record for home, record in restored]
    scope.components.revision += 1
    scope.components.workers.wake_if_queued(scope)
    return records


def restore_in(scope: Scope, drafts: Sequence[Draft], ids: Sequence[str]) -> None:
    """Restore what has not been away too long of the first draft's records, for a caller that holds the lock."""
    for record in drafts[0].get(ids).values():
        if not overdue(scope, record):
            _restore_any(scope, drafts, record.id)


def _home(scope: Scope, drafts: Sequence[Draft], id: object) -> Draft:
    # What `forget_thread` or `forget_about` took from a part of the scope is restored through the same scope.
    for draft in drafts if isinstance(id, str) else ():
        record, owner = draft.get([str(id)]).get(str(id)), draft.space.owner
        is_within = record and record.status is Status.FORGOTTEN and scope.owner.agent in (None, owner.agent)
        if record and (owner in scope.owner.readable or (is_within and _went_with_others(record))):
            return draft
    scope.owned(id)
    raise arguments.no_record(id)


def _went_with_others(record: Record) -> bool:
    return statement_details(record).get("withdrawn", False)


def _restore_any(scope: Scope, drafts: Sequence[Draft], id: str) -> Record:
    home = drafts[0]
    record = lapsed(home.get([id])[id], scope.now())
    if record.kind is Kind.MESSAGE:
        record = home.get([message_log.message_id(record)])[message_log.message_id(record)]
    if overdue(scope, record):
        days = scope.settings.upkeep.restore_days
        raise NotFoundError(f"{id!r} was forgotten over {days:g} days ago, and cannot be restored. Save it anew.")
    was_forgotten = record.status is Status.FORGOTTEN
    if record.kind is Kind.MESSAGE:
        record = _restore_message(scope, drafts, record)
    elif summaries.purpose(record) == summaries.Purpose.MERGE and record.status is not Status.ARCHIVED:
        record = _restore_merge(scope, drafts, record)
    elif record.status in (Status.FORGOTTEN, Status.ARCHIVED, Status.MERGED) and not acts.holds(record):
        for old in earlier_wordings(home, record):
            if forgotten_at(old) and forgotten_at(old) == forgotten_at(record):
                _restore(scope, drafts, old)
        record = _restore(scope, drafts, lapsed(home.get([record.id])[record.id], scope.now()))
    elif record.kind is Kind.TASK and any(map(acts.is_act, home.get([record.replaced_by or ""]).values())):
        record = _restore(scope, drafts, replace(record, valid_until=None))  # A message has closed it.
    elif record.status is Status.SUPERSEDED:
        raise InputError(f"{id!r} was replaced by {record.replaced_by!r}. To make it hold again, remember() it.")
    if was_forgotten:
        _restore_twins(scope, drafts, id)
    return record


def overdue(scope: Scope, record: Record) -> bool:
    """Whether it was forgotten too long ago to be restored."""
    at = forgotten_at(record)
    return at is not None and scope.now() - at > timedelta(days=scope.settings.upkeep.restore_days)


def lapsed(record: Record, now: datetime) -> Record:
    """The record by the clock: past its `expires_at` it counts as archived, whether or not upkeep has run."""
    expired = record.status is Status.ACTIVE and is_expired(record, now)
    return replace(record, status=Status.ARCHIVED) if expired else record


def purge(drafts: Sequence[Draft], records: Sequence[Record]) -> None:
    """Remove forgotten records' text for good. Their messages stay in the log, cut, so that they count as saved."""
    home, entries = drafts[0], forgotten.read(drafts[0])
    for record in records:
        if record.kind is Kind.MESSAGE:
            parts = (marks.purged(part, record.id) for part in message_log.parts_of(home, [record.id]))
            home.put(*(with_details(replace(part, changes=()), without=("hidden",)) for part in parts))
            home.set_value(withdrawal.SET_ASIDE, record.id, None)
        else:
            for draft in drafts:
                marked = draft.get(statement_details(record).get("marked", ())).values()
                draft.put(*(marks.purged(part, record.id) for part in marked))
            home.delete(record.id)
        if record.id in entries:
            traces = traces_of(entries[record.id].text, private=home.space.owner.user is not None)
            entries[record.id] = replace(entries[record.id], text="", rivals={}, traces=traces)
    forgotten.write(home, entries.values())


def purge_repeats(draft: Draft, entry: forgotten.Entry, records: Sequence[Record]) -> None:
    """Remove for good the repeats that recall finds by their words, which it can do only while it has the text.

    A hint may be chance, so it stays in the log. Its digest keeps it hidden.
    """
    found = repeats.find([entry], records)
    hints = [repeat for repeat in found if repeat.hint]
    hinted = [hint.record.text[slice(*hint.span)] for hint in hints]
    said = list(hinted)
    passages: list[Record] = []
    by_id = {record.id: record for record in records}
    for id, spans in repeats.by_record(repeat for repeat in found if not repeat.hint).items():
        record = by_id[id]
        quotes = [record.text[start:end] for start, end in spans]
        if record.kind is Kind.MESSAGE:
            whole = marks.whole_sentences(message_log.parts_of(draft, [message_log.message_id(record)]), quotes)
            said += [sentence for sentence, _ in whole]
            passages.append(marks.purged(marks.cut(record, entry, quotes), entry.id))
        elif record.kind is Kind.SUMMARY:
            text = without(record.text, spans).strip()
            draft.put(replace(record, text=text, changes=tuple(replace(each, text=text) for each in record.changes)))
        else:
            draft.delete(record.id)
    if passages:
        draft.put(*passages)
        summaries.follow(draft, passages[0], passages)
    if not said:
        return
    # The threads keep those messages, so they are listed as the user's own would be.
    messages = [*passages, *(hint.record for hint in hints if hint.record.kind is Kind.MESSAGE)]
    ids = [message.source.message_id for message in messages]
    own = forgotten.Entry(id=entry.id, at=entry.at, wary_until=entry.wary_until, retold=all(ids))
    own = forgotten.read(draft).get(entry.id, own)
    forgotten.put(draft, replace(forgotten.widened(own, said, ids), hints=sorted({*own.hints, *map(digest, hinted)})))


def _restore(scope: Scope, drafts: Sequence[Draft], record: Record, status: Status | None = None) -> Record:
    home, now, was = drafts[0], scope.now(), record.status
    if status is None and was is Status.FORGOTTEN:
        before = next((change.previous_status for change in reversed(record.changes) if change.previous_status), None)
        status = Status(before) if before not in (None, Status.MERGED, Status.FORGOTTEN) else None
        if before == Status.MERGED and withdrawal.is_withdrawn(record) and _was_absorbed(home, record):
            status = Status.MERGED
    successor = home.get([record.replaced_by or ""]).get(record.replaced_by or "")
    is_freed = status is Status.SUPERSEDED and not was_edited(record) and _is_compared_afresh(record, successor)
    status = None if is_freed else status
    back = moved(record, status or Status.ACTIVE, now, acts.HOLDS_AGAIN if is_freed else f"It was {was}.", RESTORED)
    back = with_details(back, without=("hidden", "twin_of", "retracted", "withdrawn"))
    if back.status is Status.ACTIVE:
        expired = was is Status.ARCHIVED and is_expired(back, now)
        back = replace(back, replaced_by=None, expires_at=None if expired else back.expires_at)
    # Taking a record out of a merge says that it should not have been merged.
    back = with_details(back, unmerged=True) if was is Status.MERGED else back
    home.put(back)
    if was is Status.FORGOTTEN:
        for draft in drafts[1:]:
            summaries.follow(draft, back, marks.mark(draft, back, ())[1])
        _show(drafts, record)
    writer.settle(home, back.id)
    back = home.get([back.id])[back.id]
    compared = KINDS if withdrawal.is_withdrawn(record) else STATE_KINDS
    if summaries.purpose(back):
        summaries.redo(home, back)
    elif acts.holds(back) and was is not Status.MERGED and back.kind in compared:
        back = withdrawal.rejoin(scope, home, replace(back, replaced_by=record.replaced_by if is_freed else None))
        return _ended_as_before(home, back, record, now) if is_freed else back
    return back


def _was_absorbed(draft: Draft, record: Record) -> bool:
    """Another record has the sources of one that it absorbed, and brings them back itself."""
    holder = draft.get([record.replaced_by or ""]).get(record.replaced_by or "")
    return holder is not None and not summaries.purpose(holder)


def _is_compared_afresh(record: Record, successor: Record | None) -> bool:
    """For a replaced record: whether its successor has been taken back, or what it had replaced has come back."""
    if successor and withdrawal.is_withdrawn(successor):
        return True
    was_resolved = successor is not None and any(change.action == "resolved" for change in successor.changes)
    return withdrawal.is_withdrawn(record) and not was_resolved


def _ended_as_before(draft: Draft, record: Record, before: Record, now: datetime) -> Record:
    """A model may have seen a change where rules see none. It stands if the successor does."""
    successor = draft.get([before.replaced_by or ""]).get(before.replaced_by or "")
    is_unopposed = record.id == before.id and acts.holds(record) and not record.disputes
    if not (successor and is_unopposed) or withdrawal.is_withdrawn(successor) or successor.said_at < record.said_at:
        return record
    if acts.is_taken_back(draft, successor):
        return record
    writer.replace_with(draft, record, successor, before.valid_until or successor.said_at, now, "It had been before.")
    return draft.get([record.id])[record.id]


def _restore_twins(scope: Scope, drafts: Sequence[Draft], id: str) -> None:
    for draft in drafts:
        for twin in [other.id for other in typed(draft) if statement_details(other).get("twin_of") == id]:
            record = draft.get([twin]).get(twin)
            if not record or _repeats_forgotten(scope, draft, record):
                continue
            holder = _restore(scope, drafts if draft is drafts[0] else [draft], record)
            if holder.id != twin and withdrawal.is_withdrawn(record):
                draft.delete(twin)  # It was only a saying of the other, which has it again.


def _repeats_forgotten(scope: Scope, draft: Draft, record: Record) -> bool:
    """Whether a saying that was away with its message tells what the user has had forgotten meanwhile."""
    texts = [entry.text for entry in forgotten.read(draft).values() if entry.text and not entry.retold]
    compare = scope.components.comparator.compare
    return withdrawal.is_withdrawn(record) and any(
        compare(text, record.text).relation is Relation.SAME for text in texts
    )


def _restore_merge(scope: Scope, drafts: Sequence[Draft], summary: Record) -> Record:
    home = drafts[0]
    sources = list(home.get(summary_details(summary)["sources"]).values())
    if summary.status is Status.FORGOTTEN:
        for source in sources:
            if forgotten_at(source) == forgotten_at(summary):
                _restore(scope, drafts, home.get([source.id])[source.id], Status.MERGED)
        _restore(scope, drafts, summary)
        return home.get([summary.id]).get(summary.id, sources[0] if sources else summary)
    now = scope.now()
    apart = [with_details(moved(s, Status.ACTIVE, now, "It was merged.", RESTORED), unmerged=True) for s in sources]
    summaries.dissolve(home, summary, apart)
    return apart[0] if apart else summary


def _restore_message(scope: Scope, drafts: Sequence[Draft], first: Record) -> Record:
    draft = drafts[0]
    parts = message_log.parts_of(draft, [first.id])
    if forgotten_at(first):
        forgotten.show_message(draft.beside(draft.space.owner.general), first)
        if queued := withdrawal.take_back(scope, draft, first):
            return queued
        for part in parts:
            back = replace(marks.unmarked(part, first.id), changes=())
            # One that never had words in the log only marks its message as saved.
            back = back if marks.original(back) else replace(back, status=Status.ARCHIVED)
            draft.put(with_details(back, without=("hidden", "retracted", "withdrawn")))
        _show(drafts, first)
        summaries.follow(draft, first, parts)
    elif first.status is Status.FORGOTTEN:
        raise InputError(f"{first.id!r} went with a record that was forgotten. Restore that record instead.")
    else:
        draft.put(*(replace(part, status=Status.ACTIVE) for part in parts if part.status is Status.ARCHIVED))
    return first


def _show(drafts: Sequence[Draft], record: Record) -> None:
    for draft in drafts:
        others = typed(draft)
        shown = (
            quotes.with_words_shown(other, record.id, statement_details(record).get("hidden", ())) for other in others
        )
        changed = [new for new, old in zip(shown, others, strict=True) if new != old]
        draft.put(*changed)
        # One sentence may have been the source of several records, of which some are still forgotten.
        for other in changed:
            if other.status is Status.FORGOTTEN:
                other = draft.records.get(other.id) or other
                words = list(dict.fromkeys((*statement_details(other).get("hidden", ()), *quotes.wordings_of(other))))
                other = with_details(other, hidden=words)
                draft.put(other)
                hide_quotes(draft, other, [each for each in others if each.status is not Status.FORGOTTEN])
        entries = forgotten.read(draft)
        if entries.pop(record.id, None):
            forgotten.write(draft, entries.values())
