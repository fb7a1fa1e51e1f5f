"""Saving other products' memories, each once, and reconciled by when it was said."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from langmem_nodes._core.candidates import PLAINLY_STATED, Candidate, Relation
from langmem_nodes._core.details import statement_details
from langmem_nodes._core.protocols import Comparison
from langmem_nodes._lifecycle.forget import forget
from langmem_nodes._lifecycle.undo import restore
from langmem_nodes._repo import Draft, Scope, erasure, event_cap, indexed_text
from langmem_nodes._save import gate, writer
from langmem_nodes._transfer import duplicates
from langmem_nodes._transfer.contents import Statement
from langmem_nodes._transfer.fields import DELETED
from langmem_nodes.records import Action, Receipt, Record, Source, Status, digest

_MARKED = "It is marked as {}."
_RESUMED = "It is in use again, so its earlier import is restored."
_ONE_WRITE = timedelta(seconds=1)
"""A store sets an item's two times one after the other."""


def save(scope: Scope, given: Iterator[tuple[int, Statement]]) -> Iterator[tuple[int, Receipt]]:
    """Each statement's index and receipt, as they are written. They come oldest first."""
    now, epoch = scope.now(), erasure.epoch(scope)
    forgotten = duplicates.Forgotten(scope)
    while batch := dict(islice(given, scope.settings.saving.batch_messages)):
        seen = scope.own.values(duplicates.SECTION, (statement.key for statement in batch.values()))
        new = {index: _statement_record(scope, one, now) for index, one in batch.items() if not one.retired}
        scope.backend.encode([indexed_text(new[index]) for index in new if batch[index].key not in seen])
        resumed = {index for index in new if _resume(scope, batch[index], seen.get(batch[index].key) or {})}
        with erasure.edit(scope, epoch) as draft:
            receipts = [_save_statement(scope, draft, batch[index], new[index], forgotten) for index in new]
            event_cap.cap_events(scope, draft)
        for index, receipt in zip(new, receipts, strict=True):
            is_back = index in resumed and receipt.action is Action.SKIPPED
            yield index, duplicates.as_stored(draft, replace(receipt, reason=_RESUMED) if is_back else receipt)
        for index, statement in batch.items():
            if statement.retired:
                yield index, _retire(scope, statement, epoch)
                forgotten = duplicates.Forgotten(scope) if statement.key in seen else forgotten


def _age(statement: Statement, entry: Mapping[str, Any]) -> float:
    """How much older it is than its last import, in seconds: 0 if either has no date."""
    return entry["as_of"] - statement.said_at.timestamp() if statement.said_at and entry.get("as_of") else 0


def _state(statement: Statement) -> dict[str, Any]:
    """What tells a later import whether its own word on the statement is newer."""
    return {"retired": statement.retired, "as_of": statement.said_at and statement.said_at.timestamp()}


def _resume(scope: Scope, statement: Statement, entry: Mapping[str, Any]) -> bool:
    """What an import archived comes back when a newer export has it in use again."""
    if entry.get("retired") and "id" in entry and _age(statement, entry) < 0:
        for copy in scope.own.get([entry["id"]]).values():
            last = [change.reason for change in copy.changes[-1:]]
            if copy.status is Status.ARCHIVED and last == [_MARKED.format(entry["retired"])]:
                restore(scope, copy.id)
                return True
    return False


def _retire(scope: Scope, statement: Statement, epoch: int) -> Receipt:
    """It is left out, and its words are in no receipt. A copy from an earlier import follows it, once."""
    left_out = Receipt(Action.SKIPPED, None, _MARKED.format(statement.retired))
    entry = scope.own.value(duplicates.SECTION, statement.key) or {}
    if entry.get("retired") == statement.retired or _age(statement, entry) > 0:
        return left_out
    if "id" not in entry:
        # So that an older export does not bring it in.
        with erasure.edit(scope, epoch) as draft:
            draft.set_value(duplicates.SECTION, statement.key, _state(statement))
        return left_out
    copy = scope.own.get([entry["id"]]).get(entry["id"])
    deleted = statement.retired in DELETED
    if not copy or copy.status not in (Status.ACTIVE, *([Status.ARCHIVED] if deleted else [])):
        return left_out
    # What was said again later, here or there, still holds.
    if copy.said_at > (statement.said_at or scope.now()) or any(source.log_id for source in copy.sources):
        return left_out
    if deleted:
        forget(scope, copy.id)
    with scope.own.edit() as draft:
        for current in () if deleted else draft.get([copy.id]).values():
            draft.put(event_cap.moved(current, Status.ARCHIVED, scope.now(), left_out.reason))
        draft.set_value(duplicates.SECTION, statement.key, entry | _state(statement))
    done = "forgotten" if deleted else "archived"
    return Receipt(Action.SKIPPED, None, f"It is marked as {statement.retired}, so its earlier import is now {done}.")


def _statement_record(scope: Scope, statement: Statement, now: datetime) -> Record:
    confidence = PLAINLY_STATED if statement.confidence is None else statement.confidence
    at = statement.said_at or now
    candidate = Candidate(
        text=statement.text,
        kind=statement.kind,
        confidence=confidence,
        importance=statement.importance,
        valid_from=gate.date_in(statement.text, statement.kind, at) or statement.valid_from,
        details={"imported": statement.origin} if statement.origin else {},
    )
    source = Source(
        at=at, role=statement.role, speaker=statement.speaker, thread_id=statement.thread_id, agent=scope.owner.agent
    )
    record = gate.to_record(candidate, source, scope.owner, scope.components.comparator)
    return replace(record, expires_at=statement.expires_at, tags=statement.tags, metadata=statement.metadata)


def _save_statement(
    scope: Scope, draft: Draft, statement: Statement, new: Record, forgotten: duplicates.Forgotten
) -> Receipt:
    entry = draft.value(duplicates.SECTION, statement.key) or {}
    retired, age = entry.get("retired"), _age(statement, entry)
    # Where the dates do not tell which export is newer, what was deleted stays so.
    if retired and (age > 0 or (age == 0 and retired in DELETED and "id" not in entry)):
        return Receipt(Action.SKIPPED, None, f"Another import marked it as {retired}, and this one is no newer.")
    if "id" not in entry:
        entry = {}
    elif age < 0:
        draft.set_value(duplicates.SECTION, statement.key, entry | _state(statement))
    before = draft.get([entry["id"]]).get(entry["id"]) if entry else None
    if entry and (entry["text"] == digest(new.text) or entry["at"] > new.created_at.timestamp()):
        return duplicates.already(before, new.text)

    def relation(earlier: str, later: str) -> Comparison:
        found = scope.components.comparator.compare(earlier, later)
        if before and (earlier, later) == (before.text, new.text) and found.relation is not Relation.SAME:
            return Comparison(Relation.CHANGE, "It was updated in the product that it came from.")
        return found

    if id := forgotten.absorb(draft, new):
        receipt = duplicates.already(None, new.text)
    elif not entry and (copy := draft.get([new.id]).get(new.id)) and _is_import_of(copy, statement):
        receipt, id = duplicates.already(copy, new.text), copy.id
    else:
        # What is in the draft is always compared.
        draft.put(*([before] if before else []))
        receipt = writer.write(scope, draft, new, relation)
        saved = writer.final(draft, receipt).record
        if saved and statement.created_at and saved.sources == (new.source,):
            draft.put(_backdated(saved, statement.created_at))
        id = saved.id if saved else new.id
    entry = {"id": id, "text": digest(new.text), "at": new.created_at.timestamp()} | _state(statement)
    draft.set_value(duplicates.SECTION, statement.key, entry)
    return receipt


def _is_import_of(record: Record, statement: Statement) -> bool:
    """An export does not list what was imported, so after a move only the record shows where it came from."""
    origin = statement.origin
    if not origin:
        return any(source.at == statement.said_at for source in record.sources)
    named = bool(origin.keys() & {"id", "key"}) and statement_details(record).get("imported") == origin
    return named and not (statement.updated_at and statement.updated_at - record.said_at >= _ONE_WRITE)


def _backdated(record: Record, created: datetime) -> Record:
    """Both dates are kept: it was first said when it was created, and last said when it was updated."""
    first = replace(record.source, at=created)
    repeats = (record.source,) if record.created_at - created >= _ONE_WRITE else ()
    return replace(record, created_at=created, source=first, repeats=repeats)
