"""Retiring what the next message takes back: "just kidding", "sorry, that was about my mum, not me"."""

from collections.abc import Sequence
from dataclasses import replace

from langmem_nodes._analysis.follow_ups import SAME_BREATH, continued, is_taken_back, takes_back
from langmem_nodes._analysis.reconciliation import noted, supersede
from langmem_nodes._core.candidates import Said
from langmem_nodes._repo import Draft, Scope, Section
from langmem_nodes._repo.search import similar
from langmem_nodes._save import projects, writer
from langmem_nodes._save.batch import Batch
from langmem_nodes.records import Action, Kind, Receipt, Record, Source, Status, record_id

_WHY = "The user took it back."
_HOLDS_AGAIN = "The user took back what had replaced it."


def take_back(scope: Scope, draft: Draft, batch: Batch, passages: Sequence[Record]) -> list[Receipt]:
    """Each such record is replaced by the message, so it holds again if that message is edited away."""
    messages, receipts = [*filter(None, [batch.previous]), *batch.said], []
    sources = {passage.id: passage.source for passage in passages if passage.source.role == "user"}
    for index, said in enumerate(messages if scope.settings.tiers.long_term else ()):
        if said.id in sources and takes_back(said.text) and (earlier := continued(said, messages[:index])):
            source = replace(sources[said.id], log_id=said.id)
            for home in map(draft.beside, projects.homes(scope)):
                records = _only_from(scope, home, earlier, batch)
                meant = [record for record in records if is_taken_back(record.source.quote or "", earlier, said)]
                receipts += [_retire(scope, home, record, source) for record in meant]
    return receipts


def _only_from(scope: Scope, draft: Draft, message: Said, batch: Batch) -> list[Record]:
    """The current records that rest on nothing but this message."""
    near: dict[str, Record | None] = {}
    for section in (Section.KNOWN, Section.BACKGROUND):
        near |= {old.id: old for old in similar(draft.space, section, message.text, scope.settings.saving.neighbours)}
    return [
        record
        for record in filter(None, (near | draft.records).values())
        if record.status in (Status.ACTIVE, Status.PENDING) and not record.protected
        if _rests_on(record, message, batch)
    ]


def _rests_on(record: Record, message: Said, batch: Batch) -> bool:
    if all(source.log_id == message.id and source.quote for source in record.sources):
        return True
    # With no checkpointer, the client sends the message again under another id.
    source = record.source
    is_recent = source.thread_id == batch.thread_id and message.at - source.at <= SAME_BREATH
    is_only_source = batch.stateless and not record.repeats and source.speaker == message.speaker
    return is_only_source and is_recent and bool(source.quote and source.quote in message.text)


def _retire(scope: Scope, draft: Draft, record: Record, source: Source) -> Receipt:
    now, id = scope.now(), record_id(Kind.EVENT, source.log_id, record.id)
    # It tells a prompt nothing, and quotes nothing that `forget` would have to find.
    reason = Record(id=id, text=_WHY, kind=Kind.EVENT, created_at=source.at, source=source, status=Status.ARCHIVED)
    olds = draft.get(record.supersedes).values()
    replaced = [old for old in olds if (old.status, old.replaced_by) == (Status.SUPERSEDED, record.id)]
    record, reason = supersede(record, noted(reason, now, Action.SAVED, _WHY), record.created_at, now, _WHY)
    current = {"status": Status.ACTIVE, "valid_until": None, "replaced_by": None}
    draft.put(record, reason, *(noted(old, now, "restored", _HOLDS_AGAIN, **current) for old in replaced))
    for changed in (record, *replaced):
        writer.settle(draft, changed.id)
    return Receipt(Action.SUPERSEDED, reason, f"It takes back {record.id}.")
