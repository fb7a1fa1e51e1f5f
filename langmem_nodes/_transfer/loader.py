"""Saving an export's lines. They are reconciled only with records that were there already, never with each other.

Records that move to another owner get new ids, so that one user's id never finds another's record.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from langmem_nodes._analysis.reconciliation import reconcile
from langmem_nodes._core.candidates import Candidate
from langmem_nodes._core.details import passage_details, statement_details
from langmem_nodes._lifecycle import topics
from langmem_nodes._lifecycle.forget import forget
from langmem_nodes._repo import (
    Owner,
    Scope,
    Section,
    access_counts,
    erasure,
    forgotten,
    message_log,
    privacy,
    summaries,
)
from langmem_nodes._repo.space import Draft, indexed_text, oldest_first
from langmem_nodes._save import forgotten_filter, gate, writer
from langmem_nodes._transfer import duplicates
from langmem_nodes._transfer.duplicates import absorb, are_copies, is_newer, with_marks_of
from langmem_nodes._transfer.lines import Line, run_of
from langmem_nodes.records import Action, Kind, Receipt, Record, Status, record_id

Rename = Callable[[str], str]

_ID = re.compile(rf"((?:{'|'.join(Kind)})-)([0-9a-f]{{16}})(-\d+)?")
_IN_TEXT = re.compile(rf"\b{_ID.pattern}\b")
_STAND_IN = re.compile(r"(?<=\[forgotten:)[\w-]{1,64}(?=:\d)")
_NOT_LINKS = frozenset(
    {"text", "quote", "original", "metadata", "tags", "thread_id", "message_id", "document", "imported"}
)


def _renamer(records: Sequence[Record], old: Owner | None, new: Owner) -> Rename:
    """Ids from `old` as `new` holds them. Moving on and back gives the first ids again, so nothing is doubled."""
    if old == new:
        return str
    shift = int(new.key, 16) ^ (int(old.key, 16) if old else 0)
    derived = dict(_derived(records, old, new)) if old else {}

    def rename(id: str) -> str:
        if not (parts := _ID.fullmatch(id)):
            return id
        kind, number, passage = parts.groups("")
        return (derived.get(kind + number) or f"{kind}{int(number, 16) ^ shift:016x}") + passage

    return rename


def _relinked(record: Record, rename: Rename) -> Record:
    """The record with its id and every link renamed, those in `details` too."""
    return record if rename is str else Record.from_json(_renamed(record.to_json(), rename))


def _renamed(value: Any, rename: Rename, *, linked: bool = True) -> Any:
    if isinstance(value, Mapping):
        copy = {}
        for key, item in value.items():
            copy[rename(key) if linked else key] = _renamed(item, rename, linked=linked and key not in _NOT_LINKS)
        return copy
    if isinstance(value, list):
        return [_renamed(item, rename, linked=linked) for item in value]
    if not isinstance(value, str):
        return value
    return (_IN_TEXT if linked else _STAND_IN).sub(lambda found: rename(found[0]), value)


def _derived(records: Sequence[Record], old: Owner, new: Owner) -> Iterator[tuple[str, str]]:
    """Some records are found again by working out their id, so they get the one that their new owner would give.

    Then a thread can go on, and a document be added again, without repeats.
    """
    by_id = {record.id: record for record in records}
    for record in records:
        source, details = record.source, passage_details(record)
        if record.kind is Kind.MESSAGE and source.message_id and not details.get("part"):
            parts = (record, *(by_id.get(f"{record.id}-{part}") for part in range(1, details.get("parts", 1))))
            text = "".join(passage_details(part).get("original", part.text) for part in parts if part)
            said = (source.thread_id, source.message_id, source.role, source.speaker, text)
            was, now = (record_id(Kind.MESSAGE, owner.key, *said) for owner in (old, new))
        elif record.kind is Kind.KNOWLEDGE:
            place = (details.get("document"), details.get("part"))
            was, now = (record_id(Kind.KNOWLEDGE, owner.key, *place) for owner in (old, new))
        elif record.kind is Kind.SUMMARY and source.thread_id:
            was, now = (summaries.thread_summary_id(owner, source.thread_id) for owner in (old, new))
        else:
            continue
        if was == record.id:
            yield was, now


BATCH = 128
"""Records in one write, which is how long a running app may have to wait for this user's lock."""

_RECONCILED = frozenset(Kind) - {Kind.MESSAGE, Kind.KNOWLEDGE, Kind.LESSON, Kind.SUMMARY}
_LIVE = (Status.ACTIVE, Status.PENDING)


def restore(scope: Scope, lines: Mapping[int, Line], origin: Owner | None) -> Iterator[tuple[int, Receipt]]:
    """Each line's index and receipt, as they are written. All of the lines come from `origin`."""
    scope.components.access_counts.flush()
    for line in lines.values():
        if line.private and scope.owner.user is not None:
            with erasure.edit(scope, erasure.epoch(scope)) as draft:
                privacy.take_over(draft, scope, line.private.pauses, line.private.withheld)
    records = [line.record for line in lines.values() if line.record]
    rename = _renamer(records, origin or (scope.owner if _are_own(scope, records) else None), scope.owner)
    moved = {index: _moved(scope, line, rename) for index, line in lines.items()}
    for index, line in list(moved.items()):
        if receipt := _forget_here_too(scope, line):
            del moved[index]
            yield index, receipt
    restorer = _Restorer(scope, [_relinked(record, rename) for record in records], bare=origin is None)
    for chosen in _batches(moved):
        yield from zip(chosen, restorer.write([moved[index] for index in chosen]), strict=True)


def _are_own(scope: Scope, records: Sequence[Record]) -> bool:
    """Bare records do not say whose they were, but an id follows from its owner."""
    for record in records:
        candidate = Candidate(text=record.text, kind=record.kind, valid_from=record.valid_from)
        if gate.to_record(candidate, record.source, scope.owner, scope.components.comparator).id == record.id:
            return True
    return bool(scope.own.get(record.id for record in records))


def _moved(scope: Scope, line: Line, rename: Rename) -> Line:
    entry = line.forgotten and replace(line.forgotten, id=rename(line.forgotten.id))
    record = line.record and _relinked(line.record, rename)
    if record and record.slot and line.redacted and record.kind not in (Kind.EVENT, Kind.KNOWLEDGE):
        # A statement's slot is made of its words, and may hold the secret.
        record = replace(record, slot=scope.components.comparator.slot(record.text))
    return replace(line, record=record, thread=_renamed(line.thread, rename), forgotten=entry)


def _forget_here_too(scope: Scope, line: Line) -> Receipt | None:
    """What was forgotten after the stored copy was made is forgotten here by the usual way, which finds its echoes."""
    record, entry = line.record, line.forgotten
    if record and record.status is Status.FORGOTTEN and record.changes:
        stored = scope.own.get([record.id]).get(record.id)
        later = stored and is_newer(record, stored)
    elif entry and not entry.retold and not record:
        stored = scope.own.get([entry.id]).get(entry.id)
        later = stored and stored.said_at.timestamp() <= entry.at
    else:
        return None
    if not stored or not later or stored.status is Status.FORGOTTEN:
        return None
    forget(scope, stored.id)
    return Receipt(Action.SAVED, None, "It has been forgotten since the stored copy was made, so it is here too.")


def _batches(lines: dict[int, Line]) -> Iterator[list[int]]:
    """The log, then history, then what holds now: reconciling a record changes those that it links to."""

    def order(index: int) -> tuple[object, ...]:
        if not (record := lines[index].record):
            return (3, index)
        if record.kind is Kind.MESSAGE:
            # Messages with no thread are neighbours only if they are logged in one write.
            return (0, run_of(record), 0 if record.source.thread_id is None else position(index) // BATCH)
        return (1 + (record.status in _LIVE), *oldest_first(record))

    def position(index: int) -> int:
        record = lines[index].record
        return passage_details(record).get("position", 0) if record else 0

    batch: list[int] = []
    for _, together in groupby(sorted(lines, key=order), key=order):
        batch += sorted(together, key=position)
        if len(batch) >= BATCH:
            yield batch
            batch = []
    if batch:
        yield batch


class _Restorer:
    def __init__(self, scope: Scope, records: Sequence[Record], *, bare: bool) -> None:
        self._scope, self._epoch = scope, erasure.epoch(scope)
        self._max_sources = scope.settings.saving.max_sources
        self._forgotten = duplicates.Forgotten(scope)
        stored = scope.own.records(_RECONCILED, None)
        given = {record.id: record for record in records}
        unrelated = {old.id for old in stored if old.id not in given or not are_copies(old, given[old.id])}
        self._settled = set() if bare else given.keys() - unrelated
        self._reconciles = bare or bool(unrelated)
        self._other_versions = _other_versions(scope, records)
        self._merged: dict[str, str] = {}

    def write(self, lines: Sequence[Line]) -> list[Receipt]:
        scope = self._scope
        records = [line.record for line in lines if line.record]
        stored = scope.own.get(record.id for record in records)
        scope.backend.encode([indexed_text(r) for r in records if r.id not in stored and r.text.strip()])
        with erasure.edit(scope, self._epoch) as draft:
            messages = [line for line in lines if line.record and line.record.kind is Kind.MESSAGE]
            receipts = _log(draft, messages)
            receipts += [self._line(draft, line) for line in lines[len(messages) :]]
            self._forgotten.hide_quotes(draft)
        return [duplicates.as_stored(draft, receipt) for receipt in receipts]

    def _line(self, draft: Draft, line: Line) -> Receipt:
        if not line.record:
            return _without_record(draft, line)
        record = replace(line.record, accessed_at=None, access_count=0)
        record = _relinked(record, self._merged_id) if self._merged else record
        receipt = self._record(draft, record)
        if receipt.record:
            if line.record.accessed_at:  # The larger count stands, so that a second import adds nothing.
                access_counts.at_least(draft, receipt.record.id, line.record.access_count, line.record.accessed_at)
            if line.forgotten and receipt.action is not Action.SKIPPED:
                forgotten.put(draft, replace(line.forgotten, id=receipt.record.id))
        return receipt

    def _merged_id(self, id: str) -> str:
        return self._merged.get(id, id)

    def _record(self, draft: Draft, new: Record) -> Receipt:
        if new.slot in self._other_versions:
            return Receipt(Action.SKIPPED, None, "Another version of its document is stored.", new.text)
        stored = draft.get([new.id]).get(new.id)
        if stored and (new.kind not in _RECONCILED or are_copies(new, stored)):
            return self._update(draft, stored, new)
        if entry := draft.value(duplicates.SECTION, duplicates.key(new)):
            self._merged[new.id] = entry["id"]
            return duplicates.already(draft.get([entry["id"]]).get(entry["id"]), new.text)
        if kept_id := self._forgotten.absorb(draft, new):
            self._redirect(draft, new, kept_id)
            return duplicates.already(None, new.text)
        free = replace(new, id=record_id(new.kind, duplicates.key(new))) if stored else new
        if self._reconciles and new.kind in _RECONCILED and new.status in _LIVE:
            receipt = self._reconcile(draft, free)
        else:
            draft.put(free)
            receipt = _restored(free)
        if receipt.record and receipt.record.id != new.id:
            self._redirect(draft, new, receipt.record.id)
        if stored:
            self._settled.add(free.id)
        return receipt

    def _update(self, draft: Draft, stored: Record, new: Record) -> Receipt:
        # Only `restore` brings back what was forgotten here.
        newer = Status.FORGOTTEN not in (stored.status, new.status) and is_newer(new, stored)
        kept = absorb(new, stored, self._max_sources) if newer else absorb(stored, new, self._max_sources)
        if kept == stored:
            return duplicates.already(stored, new.text)
        draft.put(with_marks_of(kept, stored))
        writer.settle(draft, kept.id)
        if newer:
            return Receipt(Action.SAVED, kept, "It is a later state of the stored record.", new.text)
        return Receipt(Action.REINFORCED, kept, "The stored record gained its sources.", new.text)

    def _reconcile(self, draft: Draft, new: Record) -> Receipt:
        nominated = writer.nominate(draft.space, new, self._scope.settings.saving.neighbours)
        known = {**{old.id: old for old in nominated}, **draft.records}
        near = sorted((old for id, old in known.items() if old and id not in self._settled), key=oldest_first)
        outcome = reconcile(new, near, self._scope.components.comparator.compare, self._scope.now(), self._max_sources)
        result = outcome.receipt.record
        assert result
        if result.id == new.id and len(outcome.changed) == 1 and result.status is new.status:
            draft.put(new)
            return _restored(new)
        draft.put(*outcome.changed)
        if result.id != new.id and (twin := known[result.id]):
            # Reinforcing knows nothing of the imported record's repeats and links, nor whether they are there already.
            result = replace(result, created_at=twin.created_at, source=twin.source, repeats=twin.repeats)
            draft.put(absorb(result, new, self._max_sources))
            self._redirect(draft, new, result.id)
        for id in dict.fromkeys([result.id, *(record.id for record in outcome.changed)]):
            writer.settle(draft, id)
        return outcome.receipt

    def _redirect(self, draft: Draft, new: Record, kept_id: str) -> None:
        """Another id stands for the new record, so what links to the new one has to link to that."""
        self._merged[new.id] = kept_id
        draft.set_value(duplicates.SECTION, duplicates.key(new), {"id": kept_id})
        linked = draft.get([*new.supersedes, *new.disputes, *statement_details(new).get("marked", ())]).values()
        draft.put(*(_relinked(record, self._merged_id) for record in linked))


def _restored(record: Record) -> Receipt:
    action = Action.PENDING if record.status is Status.PENDING else Action.SAVED
    return Receipt(action, record, f"Imported as it was: {record.status}.", record.text)


def _log(draft: Draft, lines: Sequence[Line]) -> list[Receipt]:
    """Passages that are new go to the end of their thread. The stored ones keep their own marks."""
    given = [(line.record, line) for line in lines if line.record]
    seen = draft.get(passage.id for passage, _ in given)
    receipts = []
    for _, run in groupby(given, key=lambda pair: run_of(pair[0])):
        new: list[Record] = []
        noted = {}
        for passage, line in run:
            if passage.id in seen:
                receipts.append(duplicates.already(seen[passage.id], passage.text))
                continue
            # `records()` gives messages whole.
            parts = [] if passage.details else message_log.passages(passage.id, passage.text, passage.source)
            new += [replace(passage, id=p.id, text=p.text, details=p.details) for p in parts] or [passage]
            seen[passage.id], noted = passage, line.thread
            receipts.append(_restored(passage))
        if new:
            message_log.append(draft, new[0].source.thread_id, new, **noted)
    if draft.records:
        forgotten_filter.screen(draft, [])
    for passage, line in given:
        if line.forgotten and passage.id in draft.records:
            forgotten.put(draft, line.forgotten)
    return receipts


def _without_record(draft: Draft, line: Line) -> Receipt:
    if line.topics and not draft.value(*topics.ITEM):
        draft.set_value(*topics.ITEM, line.topics)
        return Receipt(Action.SAVED, None, "It is the tree of topics.")
    if line.forgotten and line.forgotten.id not in forgotten.read(draft) and not draft.get([line.forgotten.id]):
        forgotten.put(draft, line.forgotten)
        return Receipt(Action.SAVED, None, "It keeps the sentences of a purged record hidden.")
    if line.private:
        return Receipt(Action.SKIPPED, None, "It has no record, and only says that the user's saving is paused.")
    return Receipt(Action.SKIPPED, None, duplicates.STORED)


def _other_versions(scope: Scope, records: Sequence[Record]) -> set[str | None]:
    """The slots of the documents that are stored with other text. Two versions must not be mixed."""
    given: dict[str | None, set[tuple[str, str]]] = defaultdict(set)
    for passage in records:
        if passage.kind is Kind.KNOWLEDGE and passage.slot:
            given[passage.slot].add((passage.id, passage.text))
    stored = scope.own.scan(Section.KNOWLEDGE) if given else []
    return {old.slot for old in stored if old.slot in given and (old.id, old.text) not in given[old.slot]}
