"""Saving: read messages → whose words? → extract → gate → compare → one write → receipts."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

from langchain_core.messages import BaseMessage

from langmem_nodes._analysis import clearance
from langmem_nodes._analysis.redaction import clean_error
from langmem_nodes._core import telemetry
from langmem_nodes._core.candidates import Candidate, Said
from langmem_nodes._core.details import with_details
from langmem_nodes._core.protocols import Comparator
from langmem_nodes._core.settings import Settings
from langmem_nodes._core.steps import Call, Steps, advance
from langmem_nodes._repo import erasure, event_cap, message_log, privacy, turn_log, usual_reads
from langmem_nodes._repo.owner import Owner, Section
from langmem_nodes._repo.scope import Scope
from langmem_nodes._repo.space import Draft, indexed_text
from langmem_nodes._save import forgotten_filter, gate, jobs, projects, trusted_tools, writer
from langmem_nodes._save.batch import Batch
from langmem_nodes._save.earlier import logged
from langmem_nodes._save.extractors import Extraction, can_read, extract, forbidden, has_reader
from langmem_nodes._save.jobs import Job
from langmem_nodes._save.judge import Judgement, judge
from langmem_nodes._save.message_batches import unsaved
from langmem_nodes._save.receipts import Saved, explained, extraction_trouble, failure
from langmem_nodes._save.rereading import for_rereading, not_saved_before
from langmem_nodes._save.take_backs import take_back
from langmem_nodes._save.tasks import close_tasks
from langmem_nodes._text.content import words_of
from langmem_nodes._text.messages import role_of
from langmem_nodes.errors import RunError
from langmem_nodes.records import Action, Kind, Receipt, Record, Source, Status

logger = logging.getLogger(__name__)

JOBS_PER_LEASE = 256
_JOBS_PER_TURN = 3
"""The most queued saves that a turn does once the model has answered it. The workers do the rest."""


def save_messages(
    scope: Scope, messages: Sequence[BaseMessage], thread_id: str | None, at: datetime | None = None
) -> Steps[Saved]:
    """Read the messages, keep the user's and the assistant's own words that are not saved yet, and save those."""
    batches = unsaved(scope, messages, thread_id, at)
    if not batches and any(role_of(message) and words_of(message).strip() for message in messages):
        return Saved([Receipt(Action.SKIPPED, None, "No new message from the user or the assistant.")])
    return (yield from save_all(scope, batches))


@telemetry.saving("save")
def save_all(
    scope: Scope,
    batches: Sequence[Batch],
    extracted: Callable[[Batch], Extraction | None] = lambda _: None,
    *,
    forgiving: bool = False,
) -> Steps[Saved]:
    """Extract from each batch and save it, or queue it. When `forgiving`, a failure is a receipt and not an error."""
    total = Saved()
    queueing = scope.settings.save == "background"
    try:
        for batch in batches:
            if not queueing:
                try:
                    found = extracted(batch)
                    if not found:
                        found = yield from read(scope, batch)
                        total += Saved(usage=found.usage)
                    if batch is batches[0] and batch.may_have_jobs and not found.down:
                        total += yield from _catch_up(scope, _JOBS_PER_TURN if found.by != "rules" else 1)
                    total += yield from save(scope, batch, found)
                except RunError as error:
                    if not forgiving or isinstance(error, erasure.ErasedError):
                        raise
                    # The queue needs no embedder, index or comparator, and keeps the time of each message.
                    queueing = True
                    total += Saved([failure(error, scope.settings)])
            if queueing:
                total += _enqueue(scope, batch)
    except erasure.ErasedError as error:
        return Saved([Receipt(Action.SKIPPED, None, str(error))])
    except RunError as error:
        if not forgiving:
            raise
        if not any(receipt.action is Action.FAILED for receipt in total.receipts):
            total += Saved([failure(error, scope.settings)])
    finally:
        if total.queued:
            scope.components.workers.wake(scope.backend)
    return total


def read(scope: Scope, batch: Batch, *, queued: bool = False, instructions: str = "") -> Steps[Extraction]:
    """The candidates in what people said, and those in trusted tools' results."""
    spoken = [said for said in batch.said if said.role != trusted_tools.ROLE]
    found = yield from extract(scope, replace(batch, said=spoken), queued=queued, instructions=instructions)
    for said in batch.said:
        if said.role == trusted_tools.ROLE:
            if refusal := (yield from forbidden(scope, said.text.partition("\n")[2])):
                found = replace(found, skipped=[*found.skipped, refusal])
            else:
                found = replace(found, candidates=[*found.candidates, *trusted_tools.candidates(said)])
    return found


def save(scope: Scope, batch: Batch, found: Extraction, job: Job | None = None) -> Steps[Saved]:
    """Gate and compare what was extracted, and store it with its messages in one write.

    If the model is down, that write also queues the messages for it to read later. Otherwise it removes `job`.
    With instructions, only what the model has cleared is logged or quoted, and so nothing while it is down.
    """
    settings = scope.settings
    comparator = scope.components.comparator
    rereading = job is not None and job.logged
    instructed = bool(settings.saving.instructions or (job and job.instructions))
    unread = found.down or bool(job and job.for_reader and not has_reader(scope.components))
    uncleared = {said.id for said in batch.said} - found.cleared if instructed else set()

    # Gate. The built-in extractor has nothing to add to messages that it has read before.
    found = _within_limit(found, settings.limits.message_statements)
    candidates = () if rereading and found.by == "rules" else found.candidates
    gated = [(candidate, _gate(candidate, batch, scope.owner, comparator, settings)) for candidate in candidates]
    gated = _without_idle_changes(scope, gated)
    records = [record for _, record in gated if isinstance(record, Record)]
    may_log = not rereading and not (instructed and unread)
    passages = _log_passages(batch, records, uncleared, scope.owner, settings) if may_log else []

    # Compare. The embedder and the model are slow, so both are called before the user's lock is taken.
    _embed(scope, [*records, *passages])
    judged = Judgement(comparator) if found.down else (yield from judge(scope, records, queued=job is not None))

    # One write.
    with _editing(scope, batch, records) as (draft, log):
        if job and not jobs.is_queued(draft, job):
            return Saved(usage=judged.usage)
        # Another worker may have saved the same turn while this one was extracting.
        done = {} if rereading else draft.get(said.id for said in batch.said)
        passages = [passage for passage in passages if message_log.message_id(passage) not in done]
        batch.append_to_log(draft, passages)
        gated = [(candidate, result) for candidate, result in gated if candidate.said_id not in done]
        if job and rereading:
            gated = not_saved_before(gated, job, draft, settings)
        to_cut = {record.source for record in records if record.source.log_id in uncleared}
        receipts = _write(scope, draft, [result for _, result in gated], judged, to_cut)
        receipts += [*close_tasks(scope, draft, passages), *take_back(scope, draft, batch, passages)]
        queued = unread and len(done) < len(batch.said)
        if queued:
            jobs.put(draft, for_rereading(job or jobs.job_for(scope, batch), found, receipts, settings))
        elif job:
            draft.set_value(Section.QUEUE, job.key, None)
        log.add(draft, batch.thread_id, batch.said, [*batch.refused, *receipts, *found.skipped], queued=queued)

    # Receipts.
    if job or queued:
        telemetry.count_job("queued" if not job else "retried" if queued else "done")
    receipts = [explained(receipt, found, judged, instructed=instructed) for receipt in receipts]
    trouble = extraction_trouble(found, receipts, instructed=instructed)
    newly_logged = len(set(map(message_log.message_id, passages)))
    return Saved([*batch.refused, *receipts, *found.skipped, *trouble], newly_logged, judged.usage, queued)


def remember(scope: Scope, record: Record) -> Steps[Receipt]:
    """`save_record`, unless the user has paused saving. What the app verifies is its own knowledge, and is saved."""
    if not record.verified and privacy.load(scope).is_paused:
        return Receipt(Action.SKIPPED, None, privacy.PAUSED, record.text)
    return (yield from save_record(scope, record))


@telemetry.saving("save")
def save_record(scope: Scope, record: Record) -> Steps[Receipt]:
    """An explicit save, which starts at the compare step. Instructions bind all but the app's own records."""
    instructed = bool(scope.settings.saving.instructions) and record.source.role != "app"
    try:
        epoch = erasure.epoch(scope)
        refusal = (yield from forbidden(scope, record.text)) if instructed else None
        if refusal:
            return refusal
        _embed(scope, [record])
        judged = yield from judge(scope, [record])
        with erasure.edit(scope, epoch) as draft:
            (receipt,) = _write(scope, draft, [record], judged, [record.source] if instructed else [])
        return explained(receipt, Extraction(), judged, instructed=instructed)
    except erasure.ErasedError as error:
        return Receipt(Action.SKIPPED, None, str(error))


# Gate


def _within_limit(found: Extraction, limit: int) -> Extraction:
    counts: Counter[str | None] = Counter()
    kept = []
    for candidate in found.candidates:
        counts[candidate.said_id] += 1
        if counts[candidate.said_id] <= limit:
            kept.append(candidate)
    reason = "The message has {:,} statements; the first {:,} were read (limits.message_statements)."
    cut = [Receipt(Action.SKIPPED, None, reason.format(count, limit)) for count in counts.values() if count > limit]
    return replace(found, candidates=kept, skipped=[*found.skipped, *cut])


def _gate(
    candidate: Candidate, batch: Batch, owner: Owner, comparator: Comparator, settings: Settings
) -> Record | Receipt:
    said = next((said for said in batch.said if said.id == candidate.said_id), None)
    if not said or not candidate.quote or candidate.quote not in said.text:
        return Receipt(Action.SKIPPED, None, gate.UNSUPPORTED, candidate.text)
    is_tool = said.role == trusted_tools.ROLE
    if reason := gate.refusal(candidate, "user" if is_tool else said.role, settings):
        return Receipt(Action.SKIPPED, None, reason, candidate.text[:1000])
    source = replace(_source(said, batch, owner), quote=candidate.quote, log_id=said.id)
    record = gate.to_record(candidate, source, owner, comparator)
    return replace(record, key=trusted_tools.key_of(said)) if is_tool else record


def _log_passages(
    batch: Batch, records: Sequence[Record], uncleared: Collection[str], owner: Owner, settings: Settings
) -> list[Record]:
    """What the log keeps of the messages. One whose text is not kept leaves an empty passage, to mark it as saved."""
    passages = []
    for said in batch.said:
        text = clearance.excerpt(said, records) if said.id in uncleared else said.text
        source = _source(said, batch, owner)
        if settings.tiers.session and text and said.role != trusted_tools.ROLE:
            passages += message_log.passages(said.id, text, source)
        else:
            empty = Record(id=said.id, text="", kind=Kind.MESSAGE, created_at=said.at, source=source)
            passages.append(replace(empty, status=Status.ARCHIVED))
    return [with_details(passage, checkpoint=batch.checkpoint) for passage in passages]


def _source(said: Said, batch: Batch, owner: Owner) -> Source:
    source = Source(at=said.at, role=said.role, speaker=said.speaker, message_id=said.message_id)
    return replace(source, thread_id=batch.thread_id, agent=owner.agent)


# Compare, and one write


def _embed(scope: Scope, records: Sequence[Record]) -> None:
    """Fill the embedding cache, from which the store's write is then served."""
    scope.backend.encode([text for text in dict.fromkeys(map(indexed_text, records)) if text])


@contextmanager
def _editing(scope: Scope, batch: Batch, records: Sequence[Record]) -> Iterator[tuple[Draft, turn_log.Write]]:
    """The batch's one write, under the user's lock."""
    ids = [said.id for said in batch.said] + [record.id for record in records]
    expected = usual_reads.to_save(scope, batch.thread_id, ids, batch.position)
    with (
        scope.backend.gathering(expected),
        scope.components.turn_log.joining_write(scope) as log,
        erasure.edit(scope, batch.epoch) as draft,
    ):
        yield draft, log


def _without_idle_changes(
    scope: Scope, gated: list[tuple[Candidate, Record | Receipt]]
) -> list[tuple[Candidate, Record | Receipt]]:
    """Without the candidates that count only as changes, and have nothing to change."""
    kept: list[tuple[Candidate, Record | Receipt]] = []
    for candidate, result in gated:
        earlier = [record for _, record in kept if isinstance(record, Record)]
        if not candidate.only_as_change or (isinstance(result, Record) and writer.unsettles(scope, result, earlier)):
            kept.append((candidate, result))
    return kept


def _write(
    scope: Scope, draft: Draft, gated: Sequence[Record | Receipt], judged: Judgement, to_cut: Collection[Source]
) -> list[Receipt]:
    """Reconcile each record into the draft. The quotes of the sources `to_cut` keep only what their records say."""
    records = [record for record in gated if isinstance(record, Record)]
    forgotten = forgotten_filter.screen(draft, records, judged.comparator.compare)
    slots: dict[Owner, writer.SlotCache] = {}
    receipts = []
    for result in gated:
        if isinstance(result, Receipt):
            receipts.append(result)
        elif result in forgotten:
            receipts.append(Receipt(Action.SKIPPED, None, forgotten_filter.REASON))
        else:
            home = projects.home_of(result, scope)
            receipts.append(writer.write(scope, draft.beside(home), result, judged.relate, slots.setdefault(home, {})))
    receipts = writer.replace_by_key(scope, draft, records, receipts)
    for each in (draft, *draft.others.values()):
        if to_cut:  # Only now, because a whole quote may be all that states a change.
            each.put(*(clearance.requoted(record, to_cut) for record in each.records.values() if record))
        receipts = [writer.final(each, receipt) for receipt in receipts]
    event_cap.cap_events(scope, draft)
    return [writer.final(draft, receipt) for receipt in receipts]


# The same steps, later, from the queue


def _enqueue(scope: Scope, batch: Batch) -> Saved:
    """Leave the whole save to the workers. Nothing is embedded, and the thread is noted as saved up to here."""
    with _editing(scope, batch, ()) as (draft, log):
        # The job goes first, so that a write cut short on a store without transactions is queued again.
        noted = jobs.add(draft, jobs.job_for(scope, batch)) if batch.said else {}
        replace(batch, noted=batch.noted | noted).append_to_log(draft, [])
        log.add(draft, batch.thread_id, batch.said, batch.refused, queued=bool(batch.said))
    if not batch.said:
        return Saved(batch.refused)
    telemetry.count_job("queued")
    reason = f"{len(batch.said)} message{'s' * (len(batch.said) > 1)} will be saved in the background."
    return Saved([*batch.refused, Receipt(Action.QUEUED, None, reason)], queued=True)


def _catch_up(scope: Scope, limit: int) -> Steps[Saved]:
    """Do the saves that earlier turns could not finish, ahead of this turn's."""
    entry = jobs.entry(scope.backend, scope.owner)
    if not entry or (entry.owed and scope.components.model_health.hanging):
        return Saved()
    return (yield from drain(scope, limit=limit)) or Saved()


def drain(
    scope: Scope,
    wanted: Callable[[Job], bool] = lambda _: True,
    limit: int = JOBS_PER_LEASE,
    stopped: Callable[[], bool] = lambda: False,
) -> Steps[Saved | None]:
    """Do an owner's wanted jobs in order, under the lease. `None` when another worker has it, or there is no work."""
    settings = scope.settings.saving
    token = uuid.uuid4().hex
    total = Saved()
    seconds = settings.queue.lease_seconds + 2 * settings.model.timeout_seconds * has_reader(scope.components)
    jobs.held.add(token)
    try:
        epoch = erasure.stored_epoch(scope.backend, scope.owner)
        renewed = time.monotonic()
        if not jobs.lease(scope.own, token, seconds):
            return None
        # Jobs that have failed go last, so that a few bad ones cannot use up the model's credit ahead of the rest.
        for job in sorted(jobs.listed(scope.own), key=lambda job: job.attempts * (job.saved is not None)):
            if not limit or stopped():
                break
            if job.due is None or (job.saved is not None and not can_read(scope.components)) or not wanted(job):
                continue
            if time.monotonic() - renewed > settings.queue.lease_seconds / 2:
                if not jobs.lease(scope.own, token, seconds):
                    break
                renewed = time.monotonic()
            limit -= 1
            total += yield from _attempt(scope, job, epoch, stopped)
        if not stopped():
            jobs.release(scope.own, token)
        return total
    finally:
        jobs.held.discard(token)


def _attempt(scope: Scope, job: Job, epoch: int, stopped: Callable[[], bool]) -> Steps[Saved]:
    """Do a job, or charge it an attempt."""
    steps = _save_job(scope, job, epoch)
    reply, raised = None, None
    try:
        while isinstance(step := advance(steps, reply, raised), Call):
            try:
                reply, raised = (yield step), None
            except Exception as error:
                reply, raised = None, error
            if stopped():  # The store may have been closed during the call. The job stays queued.
                return Saved()
        logger.debug("A queued save gave %d receipts, for %s.", len(step.result.receipts), step.result.usage)
        return step.result
    except erasure.ErasedError:
        return Saved()
    except Exception as error:
        why = clean_error(f"{type(error).__name__}: {error}", scope.settings)
    failed = job.failed(why, scope.settings.saving.queue)
    logger.warning("A queued save failed (%s). It %s.", why, "is given up" if failed.due is None else "will be retried")
    telemetry.count_job("given_up" if failed.due is None else "retried")
    # If the database itself is down this raises too, and the job is charged nothing.
    with scope.own.edit() as draft:
        if draft.value(Section.QUEUE, job.key):
            jobs.put(draft, failed)
    return Saved()


@telemetry.saving("queue.job")
def _save_job(scope: Scope, job: Job, epoch: int) -> Steps[Saved]:
    batch = jobs.batch_of(job, epoch)
    if job.logged and scope.settings.tiers.session:
        in_log = logged(scope.own, [said.id for said in (*job.said, job.previous) if said])
        remaining = [in_log[said.id] for said in job.said if said.id in in_log]
        batch = replace(batch, said=remaining, previous=job.previous and in_log.get(job.previous.id))
    found = yield from read(scope, batch, queued=True, instructions=job.instructions)
    return Saved(usage=found.usage) + (yield from save(scope, batch, found, job))
