"""`maintain`: every rule of upkeep, for one owner after another, and the weekly digests that it writes.

Each step plans from what is stored and writes in small batches, so a run that is cut short is finished by the next.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, timedelta
from itertools import chain

from langmem_nodes._core.details import statement_details, summary_details
from langmem_nodes._core.kinds import ASSERTED_KINDS
from langmem_nodes._core.steps import Steps
from langmem_nodes._lessons import lesson_records
from langmem_nodes._lifecycle import merges, notes, retention, summary_writer, topics
from langmem_nodes._lifecycle.upkeep_run import UpkeepReport, UpkeepRun
from langmem_nodes._repo import Backend, Components, Scope, embedding_cache, erasure, oldest_first, summaries
from langmem_nodes._repo.notes import ripe, visible
from langmem_nodes._repo.owner import Owner, owners
from langmem_nodes._save import unfinished
from langmem_nodes._text.terms import terms
from langmem_nodes.errors import RunError
from langmem_nodes.records import Kind, Record, Status, record_id

logger = logging.getLogger(__name__)

Progress = Callable[[int, int], object]
"""Told how many scopes are done, and how many there are."""


def maintain(
    components: Components, backend: Backend, *, dry_run: bool, progress: Progress | None
) -> Steps[UpkeepReport]:
    report = UpkeepReport(dry_run=dry_run)
    with_notes: set[Owner] = set()
    writer = summary_writer.Writer(components, report.problems, use_model=not dry_run)
    with _reported(components, report, "Notes were not consolidated"):
        with_notes = set(components.notes.owners() if components.settings.tiers.working else ())
    found = sorted(
        {*owners(backend), *with_notes}, key=lambda owner: (owner.root, owner.project or "", owner.agent or "")
    )
    for done, owner in enumerate(found):
        if progress:
            progress(done, len(found))
        with _reported(components, report, f"Upkeep stopped for {owner.path}"):
            run = UpkeepRun(Scope(components, backend, owner), report, writer)
            with _reported(components, report, f"Unfinished turns were not saved for {owner.path}"):
                yield from _save_unfinished(run)
            if owner in with_notes:
                with _reported(components, report, "Notes were not consolidated"):
                    yield from _promote(run)
            yield from _apply_rules(run)
        report.scopes += 1
    if not dry_run and "purged" in report.counts:
        embedding_cache.forget_texts()
        with _reported(components, report, "Purged text may remain in the store's files"):
            if backend.extras and not backend.extras.scrub():
                report.problems.append("Purged text may remain in the store's files or index, which were busy.")
    if progress:
        progress(len(found), len(found))
    return report


def _apply_rules(run: UpkeepRun) -> Steps[None]:
    run.load()
    retention.purge(run)
    retention.expire(run)
    yield from topics.file(run)
    yield from retention.archive(run)
    retention.cap(run)
    yield from merges.merge_and_flag(run)
    yield from _write_digests(run)
    yield from _rewrite(run)
    for action, ids in lesson_records.fade_and_remove(run.scope, dry_run=run.report.dry_run).items():
        run.report_done(action, ids, "Lessons that go unused fade, and in the end go.")


def _save_unfinished(run: UpkeepRun) -> Steps[None]:
    """What the model was shown in turns that failed, or that wait for an answer."""
    scope = replace(run.scope, epoch=erasure.epoch(run.scope))
    for turn in unfinished.kept(scope):
        ids = [said.id for said in turn.said if not scope.own.get([said.id])]
        if not run.report.dry_run:
            yield from unfinished.save(scope, turn)
        run.report_done("saved", ids, "Its turn had not finished.")
    for turn in () if run.report.dry_run else unfinished.kept(scope, for_any_agent=True):
        if scope.now() - turn.said[0].at > timedelta(days=scope.settings.upkeep.restore_days):
            unfinished.drop(scope, turn)


def _promote(run: UpkeepRun) -> Steps[None]:
    threshold = run.scope.settings.tiers.promote_importance
    own = [note_list for note_list in visible(run.scope) if note_list.owner == run.scope.owner]
    ids = [note.id for note in own[0].notes if ripe(note, threshold)] if own else []
    if not run.report.dry_run:
        yield from notes.consolidate(run.scope)
    run.report_done("promoted", ids, f"Notes that reached importance {threshold:g}.")


def _rewrite(run: UpkeepRun) -> Steps[None]:
    """Have the model write the summaries that were made, or redone after a forget, without it."""
    for old in run.with_status(Status.ACTIVE):
        if run.writer.model and summaries.purpose(old) and summary_details(old).get("by") == "extract":
            sources = run.get(summary_details(old)["sources"])
            new = yield from run.write_summary(old, sources)
            with run.edit() as draft:
                if new != old and run.unchanged(draft, [old, *sources]) == [old, *sources]:
                    draft.put(new)
                    if summary_details(new)["by"] == "model":
                        run.report_action("rewritten", [new], "The model wrote it anew.")


@contextmanager
def _reported(components: Components, report: UpkeepReport, what: str) -> Iterator[None]:
    try:
        yield
    except erasure.ErasedError:
        pass  # There is nothing left to keep up.
    except RunError as error:
        if components.settings.strict:
            raise
        report.problems.append(f"{what}: {error}")
        logger.warning("%s", report.problems[-1])


_OPEN_GROUPS = 256


def _write_digests(run: UpkeepRun) -> Steps[None]:
    stored = sorted(run.with_status(Status.ACTIVE, Status.MERGED), key=oldest_first)
    records = [record for record in stored if record.kind in ASSERTED_KINDS and not summaries.purpose(record)]
    period, most = timedelta(days=run.settings.digest_days), run.settings.digest_records
    busy = {record.id: record for record in chain(*weeks(records, period, most, overlap=True))}
    for name, group in _by_topic(run, list(busy.values()), period):
        for week in weeks(group, period, most):
            yield from _write_digest(run, name, week)


def weeks(
    records: Sequence[Record], period: timedelta, most: int, *, overlap: bool = False
) -> Iterator[Sequence[Record]]:
    """Runs of more than `most` records within one period, from records in order of time.

    A period starts on any day. With `overlap`, runs are short and cover every record that any period could.
    """
    start = 0
    while start + most < len(records):
        end = start + most
        if records[end].created_at - records[start].created_at >= period:
            start += 1
            continue
        first = records[start].created_at
        while not overlap and end + 1 < len(records) and records[end + 1].created_at - first < period:
            end += 1
        yield records[start : end + 1]
        start = start + 1 if overlap else end + 1


def _by_topic(run: UpkeepRun, records: Sequence[Record], period: timedelta) -> list[tuple[str, Sequence[Record]]]:
    """By topic, else by first tag, else by a word in common, else by likeness."""
    named: dict[str, list[Record]] = {}
    for record in records:
        named.setdefault(record.topic or next(iter(record.tags), ""), []).append(record)
    loose = {record.id: record for record in named.pop("", ())}
    groups = _by_word(run, loose, period)
    groups += _by_likeness(run, list(loose.values()), period)
    return [*named.items(), *(("", group) for group in groups)]


def _by_word(run: UpkeepRun, loose: dict[str, Record], period: timedelta) -> list[Sequence[Record]]:
    """Takes out of `loose` the runs of records that share a word and are alike, as those with "went" are not."""
    from langmem_nodes._lifecycle.vectors import cohesion

    having: dict[str, list[Record]] = {}
    for record in loose.values():
        for word in set(terms(record.text)):
            having.setdefault(word, []).append(record)
    groups: list[Sequence[Record]] = []
    for word in sorted(having, key=lambda word: (-len(having[word]), word)):
        for week in weeks([r for r in having[word] if r.id in loose], period, run.settings.digest_records):
            if cohesion(run.vectors(week)) >= run.settings.digest_similarity:
                groups.append([loose.pop(record.id) for record in week])
    return groups


def _by_likeness(run: UpkeepRun, records: Sequence[Record], period: timedelta) -> list[list[Record]]:
    """Each record joins the recent group with whose members it has the highest mean cosine, or starts one."""
    from langmem_nodes._lifecycle.vectors import Matrix, nearest

    groups: list[list[Record]] = []
    means: list[Matrix] = []
    first = 0
    for record, vector in zip(records, run.vectors(records), strict=True):
        while first < len(groups) and (
            len(groups) - first > _OPEN_GROUPS or record.created_at - groups[first][0].created_at >= period
        ):
            first += 1
        index = nearest(vector, means[first:], run.settings.digest_similarity)
        if index is None:
            groups.append([record])
            means.append(vector)
        else:
            index += first
            groups[index].append(record)
            means[index] = means[index] + (vector - means[index]) / len(groups[index])
    return groups


def _write_digest(run: UpkeepRun, name: str, week: Sequence[Record]) -> Steps[None]:
    """Records that arrive later in the week join its digest. A very full week gets several."""
    room = run.settings.batch_records
    waiting = [run.records[record.id] for record in week if not _digests_of(run, record)]
    written = map(run.records.get, chain(*(_digests_of(run, record) for record in week)))
    old = next((digest for digest in written if digest and len(summary_details(digest)["sources"]) < room), None)
    heading = f"Week from {week[0].created_at.astimezone(UTC):%Y-%m-%d}{f', on {name}' if name else ''}:"
    reason = f"More than {run.settings.digest_records} records on one topic in {run.settings.digest_days:g} days."
    while waiting:
        covered = run.get(summary_details(old)["sources"]) if old else []
        new, waiting = waiting[: room - len(covered)], waiting[room - len(covered) :]
        sources = [*covered, *new]
        id = old.id if old else record_id(Kind.SUMMARY, str(summaries.Purpose.DIGEST), new[0].id)
        blank = summary_writer.blank(run.scope, id, summaries.Purpose.DIGEST, sources, heading, run.now)
        summary = yield from run.write_summary(summary_writer.extended(old, sources) if old else blank, sources)
        with run.edit() as draft:
            if summary.text and run.unchanged(draft, sources) == sources and draft.get([id]).get(id) == old:
                summary_writer.link(draft, summary, new)
                run.report_action("digested", new, reason, summary)
        old = None


def _digests_of(run: UpkeepRun, record: Record) -> list[str]:
    """A digest that was forgotten and purged still counts, so that it is not written again."""
    ids = statement_details(record).get("summaries", ())
    return [id for id in ids if id not in run.records or summaries.purpose(run.records[id]) == summaries.Purpose.DIGEST]
