"""Leaving records as if some messages had never been sent, and the reverse. It all runs under the user's lock.

A record that only those messages support is forgotten, and what it had replaced holds again. From a record that was
also said elsewhere, each such source is split off as a forgotten record of its own, which comes back with its message.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from langmem_nodes._analysis.reconciliation import reconcile
from langmem_nodes._core.candidates import Relation
from langmem_nodes._core.details import passage_details, statement_details, was_edited, with_details
from langmem_nodes._lifecycle.forget import typed
from langmem_nodes._repo import Draft, Scope, forgotten, message_log, oldest_first, summaries
from langmem_nodes._repo.event_cap import moved
from langmem_nodes._save import acts, marks, waiting, writer
from langmem_nodes._save.unfinished import Unfinished
from langmem_nodes.records import Action, Kind, Record, Source, Status, record_id

RESTORED = "restored"
SET_ASIDE = "set_aside"
"""The section that keeps, by its id in the log, each message that was forgotten while it waited to be saved."""

_MOST_RETAKES = 8
_TICK = timedelta(microseconds=1)


def resting_on(draft: Draft, log_ids: Collection[str]) -> list[Record]:
    """The records that have a source among these messages. A summary follows its own sources."""
    found = []
    for record in typed(draft):
        is_source = any(source.log_id in log_ids for source in record.sources)
        if is_source and record.status is not Status.FORGOTTEN and not summaries.purpose(record):
            found.append(record)
    return found


def is_only_from(record: Record, sources: Collection[Source]) -> bool:
    # Approving the assistant's words adds a source, which says nothing by itself.
    said = [s for s in record.sources if s.log_id or record.source.role != "assistant" or s is record.source]
    return not record.verified and all(source in sources for source in said)


def split_off(scope: Scope, draft: Draft, record: Record, taken: Sequence[Source]) -> list[Record]:
    """Take some of a record's sources away. Gives what it had replaced, if that may have been their doing."""
    first, *repeats = (source for source in record.sources if source not in taken)
    is_resolved = any(change.action == "resolved" for change in record.changes)
    earliest = min(source.at for source in taken)
    ended = [old for old in replaced_by(draft, record) if not is_resolved and earliest <= _replaced_at(old)]
    for source in taken:
        part = _as_said(scope, record, source)
        part = replace(part, supersedes=tuple(old.id for old in ended), verified=False)
        part = moved(part, Status.FORGOTTEN, scope.now(), "Its message was taken back. It is still known from another.")
        draft.put(with_details(part, twin_of=source.log_id or "", withdrawn=True))
    rest = replace(record, source=first, repeats=tuple(repeats), created_at=first.at)
    is_reworded = any(change.action == "edited" for change in record.changes)
    if first is not record.source and not (record.protected or is_reworded):
        rest = replace(rest, text=_as_said(scope, record, first).text)
        rest = replace(rest, valid_from=record.valid_from if rest.text == record.text else None)
    draft.put(rest)
    writer.settle(draft, rest.id)
    return ended


def replaced_by(draft: Draft, record: Record) -> list[Record]:
    olds = draft.get(record.supersedes).values()
    return [
        old for old in olds if (old.status, old.replaced_by) == (Status.SUPERSEDED, record.id) and not was_edited(old)
    ]


def revive(scope: Scope, draft: Draft, ended: Iterable[Record]) -> None:
    """Reconcile afresh the records whose successors are gone. Something said later may end them again."""
    for stale in sorted({old.id: old for old in ended}.values(), key=oldest_first, reverse=True):
        old = draft.get([stale.id]).get(stale.id)
        if old and old.status is Status.SUPERSEDED and old.replaced_by == stale.replaced_by:
            rejoin(scope, draft, moved(old, Status.ACTIVE, scope.now(), acts.HOLDS_AGAIN, RESTORED))


def rejoin(scope: Scope, draft: Draft, record: Record) -> Record:
    """Put back a record that was away. What was said meanwhile may replace it, or say it again.

    Gives the record that now holds its statement.
    """
    _drop_remainders(draft, record)
    alone = replace(record, repeats=(), valid_until=None, replaced_by=None, disputes=())
    if acts.is_act(record):  # It says nothing to compare, and only does again what it did.
        draft.put(alone := replace(alone, status=Status.ARCHIVED))
        _replace_again(scope, draft, alone, alone.id)
        return draft.get([alone.id])[alone.id]
    draft.put(alone)
    subject = _replay(scope, draft, alone, record.supersedes)
    if subject.id != record.id and draft.get([record.id]):
        reason = "The same was said again while it was away."
        draft.put(replace(moved(record, Status.MERGED, scope.now(), reason), replaced_by=subject.id))
        writer.settle(draft, record.id)
    holder = subject
    for source in record.repeats:
        holder = _replay(scope, draft, _as_said(scope, record, source), None)
    _replace_again(scope, draft, record, subject.id)
    writer.replace_by_key(scope, draft, [record], [])
    return draft.get([holder.id]).get(holder.id, holder)


def _replay(scope: Scope, draft: Draft, statement: Record, replaced: Collection[str] | None) -> Record:
    """Reconcile one saying of a record. `replaced` is what the record had replaced, if this is its first saying."""
    compare = scope.components.comparator.compare
    near = [old for old in writer.rivals(scope, draft, statement) if old.id != statement.id]
    # Reconciling takes its subject for the later of two statements made at one moment. This one is mostly the earlier.
    tied = {old.id for old in near if old.said_at == statement.created_at}
    is_earlier = replaced is not None and tied and tied.isdisjoint(replaced)
    dated = replace(statement, created_at=statement.created_at - _TICK) if is_earlier else statement
    outcome = reconcile(dated, near, compare, scope.now(), scope.settings.saving.max_sources)
    changed = []
    for record in outcome.changed:
        if record.id == statement.id:
            old, new = record.changes[: len(statement.changes)], record.changes[len(statement.changes) :]
            added = [change for change in new if change.action != Action.SAVED or not old]
            record = replace(record, created_at=statement.created_at, changes=(*old, *added))
        changed.append(record)
    remainders = [replace(rest, created_at=rest.source.at) for rest in outcome.remainders]
    writer.apply(scope, draft, replace(outcome, changed=changed, remainders=remainders), compare)
    return outcome.receipt.record or statement


def _replace_again(scope: Scope, draft: Draft, record: Record, holder: str) -> None:
    """Have the holder replace what the record had. A model or a person may have decided that, where rules cannot."""
    for id in record.supersedes:
        found = draft.get([id, holder])
        old, new = found.get(id), found.get(holder)
        if not (old and new) or id == holder:
            continue
        revived = [change.at for change in old.changes if change.reason == acts.HOLDS_AGAIN]
        if acts.holds(old) and revived and old.said_at <= record.said_at:
            writer.replace_with(draft, old, new, max(old.said_at, record.created_at), scope.now(), "It was restored.")
        elif old.replaced_by == record.id != holder:
            draft.put(replace(old, replaced_by=holder), replace(new, supersedes=(*new.supersedes, id)))


def _drop_remainders(draft: Draft, whole: Record) -> None:
    """While a part of a statement was replaced, the rest of it stood as records of their own."""
    if not whole.replaced_by:
        return
    messages = {source.log_id for source in whole.sources}
    for rest in filter(None, ({record.id: record for record in typed(draft)} | draft.records).values()):
        is_only_from_it = rest.status is not Status.FORGOTTEN and all(s.log_id in messages for s in rest.sources)
        if is_only_from_it and _is_remainder(rest, whole):
            draft.put(replace(rest, status=Status.ARCHIVED))
            writer.settle(draft, rest.id)
            draft.delete(rest.id)


def _is_remainder(record: Record, whole: Record) -> bool:
    """Its id follows from the whole's, or from that of an earlier remainder whose id was taken."""
    id = record_id(whole.kind, whole.id, record.text)
    for _ in range(_MOST_RETAKES):
        if id == record.id:
            return True
        id = record_id(whole.kind, id)
    return False


def _as_said(scope: Scope, record: Record, source: Source) -> Record:
    """A new statement of what the record says, as this source worded it."""
    is_same = source.quote and scope.components.comparator.compare(record.text, source.quote).relation is Relation.SAME
    text = source.quote if source.quote and is_same and source is not record.source else record.text
    id = record_id(record.kind, record.id, source.log_id, source.at.timestamp(), len(record.changes))
    statement = replace(record, id=id, text=text, created_at=source.at, source=source, repeats=(), changes=())
    statement = replace(statement, valid_until=None, replaced_by=None, supersedes=(), disputes=())
    status = Status.PENDING if record.status is Status.PENDING else Status.ACTIVE
    return with_details(replace(statement, status=status), without=("marked", "summaries", "hidden"))


def _replaced_at(old: Record) -> datetime:
    return max([old.valid_until or old.said_at, *(change.at for change in old.changes if change.previous_status)])


def blank(draft: Draft, id: str, now: datetime, action: str, reason: str) -> None:
    """Forget a logged message's words. The records that it gave are the caller's to deal with."""
    parts = message_log.parts_of(draft, [id])
    entry = forgotten.Entry(id=id, at=now.timestamp())
    for part in parts:
        changes = moved(replace(part, text="", changes=()), Status.FORGOTTEN, now, reason, action).changes
        cut = marks.cut(part, entry, [marks.original(part)])
        draft.put(with_details(replace(cut, changes=changes), withdrawn=True))
    summaries.follow(draft, parts[0], parts)


def placeholder(turn: Unfinished) -> Record:
    """A waiting message as the log would have it."""
    (said,) = turn.said
    source = Source(at=said.at, role=said.role, speaker=said.speaker, message_id=said.message_id)
    source = replace(source, thread_id=turn.thread_id)
    message = Record(id=said.id, text=said.text, kind=Kind.MESSAGE, created_at=said.at, source=source)
    return with_details(message, checkpoint=turn.checkpoint)


def set_aside(draft: Draft, turns: Sequence[Unfinished]) -> None:
    """Log waiting messages without their words, so that no process saves them, and keep the words for an undo."""
    for turn in turns:
        message_log.append(draft, turn.thread_id, [replace(placeholder(turn), text="")])
        draft.set_value(SET_ASIDE, turn.said[0].id, turn.to_json())


def take_back(scope: Scope, draft: Draft, message: Record) -> Record | None:
    """If the message was set aside, queue it again, and give it with its words."""
    if not (value := draft.value(SET_ASIDE, message.id)):
        return None
    turn = replace(Unfinished.from_json(value), checkpoint=passage_details(message).get("checkpoint", ""))
    draft.set_value(SET_ASIDE, message.id, None)
    draft.delete(message.id)
    waiting.put_back(scope, draft, turn)
    return replace(placeholder(turn), details={})


def is_withdrawn(record: Record) -> bool:
    return record.status is Status.FORGOTTEN and statement_details(record).get("withdrawn", False)
