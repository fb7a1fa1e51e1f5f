"""What time does to records: the purge, expiry, archiving and the caps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

from langmem_nodes._core.details import MOVED, is_expired, passage_details, summary_details
from langmem_nodes._core.kinds import KINDS
from langmem_nodes._core.settings.upkeep import UpkeepSettings
from langmem_nodes._core.steps import Steps
from langmem_nodes._lifecycle import summary_writer, undo
from langmem_nodes._lifecycle.forget import edit_all
from langmem_nodes._lifecycle.upkeep_run import UpkeepRun
from langmem_nodes._lifecycle.withdrawal import RESTORED
from langmem_nodes._repo import event_cap, forgotten, message_log, outdated, repeats, summaries
from langmem_nodes._repo.event_cap import moved
from langmem_nodes._repo.owner import Section
from langmem_nodes._repo.scope import Scope
from langmem_nodes._repo.summaries import Purpose
from langmem_nodes._save.writer import settle
from langmem_nodes.records import Kind, Record, Status, record_id


def is_old(record: Record, now: datetime, settings: UpkeepSettings) -> bool:
    """Older than `archive_days` and little used. Age alone never archives a fact or a preference."""
    if (record.kind in KINDS and KINDS[record.kind].never_ages) or record.access_count >= settings.archive_uses:
        return False
    return _may_age(record) and now - _last_news(record) > timedelta(days=settings.archive_days)


def is_idle(record: Record, now: datetime, settings: UpkeepSettings) -> bool:
    """Of low importance, and not recalled for `idle_days`."""
    since = max(_last_news(record), record.accessed_at or record.created_at)
    low = record.importance < settings.low_importance
    return low and _may_age(record) and now - since > timedelta(days=settings.idle_days)


def _may_age(record: Record) -> bool:
    derived = record.kind is Kind.SUMMARY and summaries.purpose(record) != Purpose.MERGE
    return not (record.critical or record.disputes or derived)


def _last_news(record: Record) -> datetime:
    """A plan ages from the day that it is for, and a restored, edited or approved record from that step."""
    steps = (change.at for change in record.changes if change.action in (RESTORED, MOVED, "edited", "approved"))
    return max((record.said_at, record.valid_from or record.said_at, *steps))


def purge(run: UpkeepRun) -> None:
    """Remove for good what was forgotten over `restore_days` ago."""
    scope = run.scope
    hidden = run.with_status(Status.FORGOTTEN)
    for section in (Section.KNOWLEDGE, Section.LESSONS, Section.LOG):
        hidden += scope.own.scan(section, {"status": str(Status.FORGOTTEN)})
    due = [record for record in hidden if undo.overdue(scope, record)]
    if due and not run.report.dry_run:
        _purge_repeats(scope, {record.id for record in due})
    for ids in run.batches([record.id for record in due if not passage_details(record).get("part")]):
        if not run.report.dry_run:
            with edit_all(scope.own) as drafts:
                still_due = [record for record in drafts[0].get(ids).values() if undo.overdue(scope, record)]
                undo.purge(drafts, still_due)
            ids = [record.id for record in still_due]
        for id in ids:
            run.records.pop(id, None)
        run.report_done("purged", ids, f"Forgotten over {run.settings.restore_days:g} days ago.")


def _purge_repeats(scope: Scope, ids: set[str]) -> None:
    """Visit each log that may repeat them. This comes before the purge itself, so a run that is cut short is redone."""
    shared = scope.owner.user is None
    listed = [replace(entry, shared=shared) for entry in forgotten.load(scope) if entry.id in ids]
    entries = [entry for entry in listed if entry.text and entry.found_by_words]
    if not entries:
        return
    for space in scope.own.tenants_users() if shared else scope.own.with_agents():
        # Reading a whole log is slow, so only a user who has repeats is locked.
        stored = [*space.scan(Section.KNOWN), *space.scan(Section.BACKGROUND), *space.scan(Section.LOG)]
        repeated = {repeat.entry.id: repeat.entry for repeat in repeats.find(entries, stored)}
        for entry in repeated.values():
            with space.edit() as draft:
                undo.purge_repeats(draft, entry, list(draft.get(record.id for record in stored).values()))


def expire(run: UpkeepRun) -> None:
    """Recall already leaves these out. Archiving them also takes them out of listings, caps and summaries."""
    due = [record for record in run.with_status(Status.ACTIVE) if is_expired(record, run.now)]
    _archive(run, due, "It is past its expires_at.", "expired")
    _list_outdated(run)


def _list_outdated(run: UpkeepRun) -> None:
    """Have recall mark the repeats of what has expired or was replaced, also if it was imported or stored long ago."""
    shared = run.scope.owner.user is None
    ended = [r for r in run.with_status(Status.SUPERSEDED, Status.ARCHIVED) if shared or r.expires_at]
    for batch in run.batches(ended):
        with run.edit() as draft:
            outdated.follow(draft, *run.unchanged(draft, batch))


def archive(run: UpkeepRun) -> Steps[None]:
    settings, now = run.settings, run.now
    yield from _with_summaries(run, _matching(run, lambda record: is_old(record, now, settings)))
    idle = _matching(run, lambda record: is_idle(record, now, settings))
    _archive(run, idle, f"Of low importance, and not recalled for {settings.idle_days:g} days.")


def cap(run: UpkeepRun) -> None:
    tiers = run.scope.settings.tiers
    if tiers.max_events:
        surplus = event_cap.surplus(list(run.records.values()), tiers.max_events, run.now)
        _archive(run, surplus, event_cap.cap_reason(tiers.max_events))
    if tiers.max_messages:
        passages = run.scope.own.scan(Section.LOG, {"status": str(Status.ACTIVE)})
        message_ids = list(dict.fromkeys(map(message_log.message_id, passages)))
        for batch in run.batches(message_ids[: -tiers.max_messages]):
            with run.edit() as draft:
                parts = [part for part in message_log.parts_of(draft, batch) if part.status is Status.ACTIVE]
                draft.put(*(replace(part, status=Status.ARCHIVED) for part in parts))
                reason = f"The oldest of more than {tiers.max_messages} messages (tiers.max_messages)."
                run.report_action("archived", message_log.whole(parts), reason)


def _matching(run: UpkeepRun, due: Callable[[Record], bool]) -> list[Record]:
    # Use only ever saves a record, so counts are read just for those that are due without any.
    suspects = [record for record in run.with_status(Status.ACTIVE) if due(record)]
    counted = run.scope.components.access_counts.fill(run.scope.own, suspects)
    return [record for record, used in zip(suspects, counted, strict=True) if due(used)]


def _archive(run: UpkeepRun, records: Sequence[Record], reason: str, action: str = "archived") -> None:
    for batch in run.batches(records):
        with run.edit() as draft:
            current = run.unchanged(draft, batch)
            run.report_action(action, current, reason)
            for record in current:
                # Settling an earlier record of the batch may have changed this one.
                draft.put(moved(draft.get([record.id])[record.id], Status.ARCHIVED, run.now, reason, action))
                if record.disputes or "summaries" in record.details:
                    settle(draft, record.id)


def _with_summaries(run: UpkeepRun, records: Sequence[Record]) -> Steps[None]:
    """One summary for each topic and month, in parts when there is much."""
    settings = run.settings
    reason = f"Older than {settings.archive_days:g} days, and used fewer than {settings.archive_uses} times."
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        groups.setdefault((record.topic or "", f"{record.said_at.astimezone(UTC):%Y-%m}"), []).append(record)
    for (topic, month), waiting in groups.items():
        for part in count():
            id = record_id(Kind.SUMMARY, run.scope.owner.key, str(Purpose.ARCHIVE), topic, month, part)
            old = run.records.get(id)
            covered = summary_details(old).get("sources", []) if old else []
            room = settings.batch_records - len(covered) if not old or old.status is Status.ACTIVE else 0
            if room <= 0:
                continue
            batch, waiting = waiting[:room], waiting[room:]
            sources = list({record.id: record for record in (*run.get(covered), *batch)}.values())
            if old and covered:
                summary = summary_writer.extended(old, sources)
            else:
                heading = f"Archived from {month}{f', on {topic}' if topic else ''}:"
                summary = summary_writer.blank(run.scope, id, Purpose.ARCHIVE, sources, heading, run.now)
            summary = yield from run.write_summary(summary, sources)
            with run.edit() as draft:
                if run.unchanged(draft, sources) == sources and draft.get([id]).get(id) == old:
                    archived = [moved(record, Status.ARCHIVED, run.now, reason) for record in batch]
                    summary_writer.link(draft, summary, archived)
                    run.report_action("archived", batch, reason, summary)
            if not waiting:
                break
