"""Closing the open tasks that a user's message says are done or called off."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from langmem_nodes._analysis.reconciliation import noted, supersede
from langmem_nodes._analysis.tasks import closings, is_moved
from langmem_nodes._core.details import passage_details
from langmem_nodes._repo import Draft, Scope, pins
from langmem_nodes._save.gate import event_day
from langmem_nodes._save.writer import settle
from langmem_nodes.records import Action, Kind, Receipt, Record, Status, record_id

_MOST_TASKS = 200
_OUTCOMES = (Kind.EVENT, Kind.DECISION, Kind.FACT)


def close_tasks(scope: Scope, draft: Draft, passages: Iterable[Record]) -> list[Receipt]:
    """Each such task is replaced by what was said, so the task is open again if the message is taken back."""
    # A message long enough to have several passages is mostly pasted text.
    said = [passage for passage in passages if passage.source.role == "user" and "parts" not in passage.details]
    if not (said and scope.settings.tiers.long_term):
        return []
    ids = list(draft.pinned().groups.get(pins.TASKS, ()))[-_MOST_TASKS:]
    ids += [id for id, record in draft.records.items() if record and record.kind is Kind.TASK]
    receipts = []
    for passage in said if ids else ():
        tasks = [task for task in draft.get(ids).values() if _may_close(passage, task)]
        _replace_moved(scope, draft, passage, tasks)
        latest = next((index for index, task in enumerate(tasks) if _is_from_turn_before(draft, passage, task)), None)
        for closing in closings(passage.text, [task.text for task in tasks], latest):
            task = draft.get([tasks[closing.task].id])[tasks[closing.task].id]
            if task.status is not Status.ACTIVE:
                continue
            why = "The task was done." if closing.is_done else "The task was called off."
            event = _event(scope, draft, passage, closing.sentence)
            task, event = supersede(task, event, passage.created_at, scope.now(), why)
            draft.put(task, event)
            settle(draft, task.id)
            receipts.append(Receipt(Action.SUPERSEDED, event, f"It closes {task.id}. {why}", closing.sentence))
    return receipts


def _replace_moved(scope: Scope, draft: Draft, passage: Record, tasks: Sequence[Record]) -> None:
    for new in list(draft.records.values()):
        if not (new and new.kind is Kind.TASK and new.status is Status.ACTIVE and new.source.log_id == passage.id):
            continue
        for task in draft.get(task.id for task in tasks if is_moved(task.text, new.text, passage.text)).values():
            if task.status is Status.ACTIVE:
                draft.put(*supersede(task, draft.get([new.id])[new.id], new.created_at, scope.now(), "It was moved."))
                settle(draft, task.id)


def _is_from_turn_before(draft: Draft, passage: Record, task: Record) -> bool:
    if not task.source.log_id or task.source.thread_id != passage.source.thread_id or not passage.source.thread_id:
        return False
    turns = [passage_details(each).get("turn", 0) for each in draft.get([task.source.log_id, passage.id]).values()]
    return len(turns) == 2 and turns[1] - turns[0] <= 2


def _may_close(passage: Record, task: Record) -> bool:
    is_earlier = task.said_at <= passage.created_at and all(s.log_id != passage.id for s in task.sources)
    is_theirs = task.source.speaker in (None, passage.source.speaker) and not task.protected
    return task.status is Status.ACTIVE and is_earlier and is_theirs


def _event(scope: Scope, draft: Draft, passage: Record, sentence: str) -> Record:
    """The record that this write has made of the sentence, or else a new one."""
    for record in draft.records.values():
        if record and record.kind in _OUTCOMES and record.status is Status.ACTIVE:
            quotes = [source.quote for source in record.sources if source.log_id == passage.id]
            if any(quote and quote in sentence for quote in quotes):
                return record
    event = Record(
        id=record_id(Kind.EVENT, passage.id, sentence),
        text=sentence,
        kind=Kind.EVENT,
        created_at=passage.created_at,
        source=replace(passage.source, quote=sentence, log_id=passage.id),
        slot=f"day:{event_day(None, passage.created_at)}",
    )
    return noted(event, scope.now(), Action.SAVED, "It closes a task.")
