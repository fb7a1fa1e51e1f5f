"""Messages that were saved while the model was down, and that it reads once it is back."""

from collections.abc import Sequence
from dataclasses import replace

from langmem_nodes._analysis.support import overlap, shared
from langmem_nodes._core.candidates import Candidate
from langmem_nodes._core.settings import Settings
from langmem_nodes._repo.space import Draft
from langmem_nodes._save.earlier import logged
from langmem_nodes._save.extractors import RESTING, Extraction
from langmem_nodes._save.jobs import Job
from langmem_nodes.records import Receipt, Record

Gated = list[tuple[Candidate, Record | Receipt]]
"""Each candidate, with the record that it becomes or the receipt that refuses it."""


def for_rereading(job: Job, found: Extraction, receipts: Sequence[Receipt], settings: Settings) -> Job:
    """The job that has the model or the app's extractor read these messages once it is back."""
    if job.saved is None:
        saved = [receipt.record.id for receipt in receipts if receipt.record]
        job = replace(job, saved=saved, instructions=settings.saving.instructions or job.instructions)
    if job.logged and settings.tiers.session:
        # The log has the text now, and it is the log that `forget` cuts.
        blank = [replace(said, text="") for said in job.said]
        job = replace(job, said=blank, previous=job.previous and replace(job.previous, text=""))
    return job.failed(found.note, settings.saving.queue) if found.note not in ("", RESTING) else job


def not_saved_before(gated: Gated, job: Job, draft: Draft, settings: Settings) -> Gated:
    """Leave out what the built-in extractor saved from the same words, and what has been forgotten since."""
    earlier = draft.get(job.saved or ()).values()
    messages = {said.id: said for said in job.said}
    if settings.tiers.session:
        messages = logged(draft, [said.id for said in job.said])
    kept = []
    for candidate, result in gated:
        said = messages.get(candidate.said_id or "")
        if said and (candidate.quote or "") in said.text and not any(_covers(old, candidate) for old in earlier):
            kept.append((candidate, result))
    return kept


def _covers(record: Record, candidate: Candidate) -> bool:
    quotes = [source.quote for source in record.sources if source.log_id == candidate.said_id]
    return any(overlap(quote, candidate.quote) for quote in quotes) and shared(candidate.text, record.text) >= 0.5
