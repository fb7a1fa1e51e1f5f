"""Retiring what the next message takes back: "just kidding", "sorry, that was about my mum, not me"."""

from collections.abc import Sequence

from langmem_nodes._analysis.follow_ups import SAME_BREATH, continued, is_taken_back, takes_back
from langmem_nodes._core.candidates import Said
from langmem_nodes._core.details import with_details
from langmem_nodes._repo import Draft, Scope, Section
from langmem_nodes._repo.search import similar
from langmem_nodes._save import acts, projects, writer
from langmem_nodes._save.batch import Batch
from langmem_nodes.records import Action, Receipt, Record, Status

_WHY = "The user took it back."


def take_back(scope: Scope, draft: Draft, batch: Batch, passages: Sequence[Record]) -> list[Receipt]:
    """Each such record is replaced by the message, so it holds again if that message is edited away."""
    messages, receipts = [*filter(None, [batch.previous]), *batch.said], []
    logged = {passage.id: passage for passage in passages if passage.source.role == "user"}
    for index, said in enumerate(messages if scope.settings.tiers.long_term else ()):
        if said.id in logged and takes_back(said.text) and (earlier := continued(said, messages[:index])):
            for home in map(draft.beside, projects.homes(scope)):
                records = _only_from(scope, home, earlier, batch)
                meant = [record for record in records if is_taken_back(record.source.quote or "", earlier, said)]
                for record in meant:
                    act = retire(scope, home, record, logged[said.id], _WHY)
                    receipts.append(Receipt(Action.SUPERSEDED, act, f"It takes back {record.id}."))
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


def retire(scope: Scope, draft: Draft, record: Record, message: Record, why: str) -> Record:
    """Have the message take the record back. Gives the act."""
    act = with_details(acts.act(message, record, why, scope.now()), takes_back=True)
    writer.replace_with(draft, record, act, record.created_at, scope.now(), why)
    return draft.get([act.id])[act.id]
