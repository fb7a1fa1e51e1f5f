"""log messages → extract candidates → gate → reconcile → one write → receipts"""

from collections.abc import Sequence

from langmem_nodes.records import Action, Receipt, Record, Source
from langmem_nodes.saving import gate
from langmem_nodes.saving.candidates import Candidate, Said
from langmem_nodes.saving.conversation import Batch
from langmem_nodes.saving.rules.extract import extract as extract_by_rules
from langmem_nodes.saving.rules.relate import relate
from langmem_nodes.saving.write import write
from langmem_nodes.steps import Steps
from langmem_nodes.tiers import log
from langmem_nodes.tiers.space import indexed_text
from langmem_nodes.tiers.view import View


def extract(view: View, batch: Batch) -> Steps[list[Candidate]]:
    """What in these messages may be worth remembering."""
    yield from ()
    pairs = zip([batch.previous, *batch.said], batch.said, strict=False)
    return [candidate for previous, said in pairs for candidate in extract_by_rules(said, previous=previous)]


def save(view: View, batch: Batch, candidates: Sequence[Candidate] | None = None) -> Steps[list[Receipt]]:
    """Log the messages and save their candidates, extracting them first if none are given."""
    if candidates is None:
        candidates = yield from extract(view, batch)
    passages = {said.id: log.passages(said.id, said.text, _source(view, batch, said)) for said in batch.said}
    offers = [(candidate.said_id, _offer(view, batch, candidate)) for candidate in candidates]
    records = [offer for _, offer in offers if isinstance(offer, Record)]
    _embed_early(view, [*records, *(passage for parts in passages.values() for passage in parts)])
    with view.own.edit() as draft:
        # Another worker may have saved the same turn while this one was extracting.
        saved = draft.get(passages)
        new = [passage for id, parts in passages.items() if id not in saved for passage in parts]
        log.append(draft, batch.thread_id, new, **batch.noted)
        fresh = [offer for said_id, offer in offers if said_id not in saved]
        receipts = [write(view, draft, offer, relate) if isinstance(offer, Record) else offer for offer in fresh]
    return [*batch.refused, *receipts]


def save_record(view: View, record: Record) -> Steps[Receipt]:
    """An explicit save: no gate, but reconciled like any other."""
    yield from ()
    _embed_early(view, [record])
    with view.own.edit() as draft:
        return write(view, draft, record, relate)


def _offer(view: View, batch: Batch, candidate: Candidate) -> Record | Receipt:
    said = next((said for said in batch.said if said.id == candidate.said_id), None)
    if not said or not candidate.quote or candidate.quote not in said.text:
        return Receipt(Action.SKIPPED, None, "No message supports it.", candidate.text)
    if reason := gate.refusal(candidate, said.role, view.settings.saving):
        return Receipt(Action.SKIPPED, None, reason, candidate.text)
    return gate.to_record(candidate, _source(view, batch, said, candidate.quote), view.owner)


def _source(view: View, batch: Batch, said: Said, quote: str | None = None) -> Source:
    return Source(
        at=said.at,
        role=said.role,
        speaker=said.speaker,
        thread_id=batch.thread_id,
        message_id=said.message_id,
        agent=view.owner.agent,
        quote=quote,
        log_id=said.id if quote else None,
    )


def _embed_early(view: View, records: Sequence[Record]) -> None:
    """The store reuses these embeddings, so the slow part happens outside the user's lock."""
    if view.backend.extras and records:
        view.backend.extras.encode(list(dict.fromkeys(map(indexed_text, records))))
