"""Keeping the open tasks in step with what a user says of them: done, called off, or moved."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from langmem_nodes._analysis import task_talk
from langmem_nodes._analysis.deeds import deed_of, named, plain
from langmem_nodes._analysis.follow_ups import SAME_BREATH, takes_back
from langmem_nodes._analysis.reconciliation import noted
from langmem_nodes._analysis.replies import is_small_talk
from langmem_nodes._analysis.task_moves import Move, moves, restates
from langmem_nodes._analysis.tasks import Closing, closings, is_setback
from langmem_nodes._core.details import passage_details, with_details
from langmem_nodes._repo import Draft, Scope, Section, message_log, pins
from langmem_nodes._repo.owner import section_of
from langmem_nodes._save import acts, projects
from langmem_nodes._save.gate import event_day
from langmem_nodes._save.take_backs import retire
from langmem_nodes._save.writer import replace_with, settle
from langmem_nodes.records import Action, Kind, Receipt, Record, Status, record_id

_MOST_TASKS = 200
_OUTCOMES = (Kind.EVENT, Kind.DECISION, Kind.FACT)
_DONE, _CALLED_OFF, _MOVED = "The task was done.", "The task was called off.", "It was moved."
_FAILED = "The next message says that the attempt failed."
_TAKEN_BACK = "The next message takes it back."
_LONGEST_REPLY = 120
"""A longer message has to name its task."""
_LOOK_BACK = 4


def close_tasks(scope: Scope, log: Draft, passages: Iterable[Record]) -> list[Receipt]:
    """Each change is an act of its message, so the task is as it was if the message is taken back.

    `log` is the draft that has the messages. The tasks may be in it, or wherever else the user's statements go.
    """
    # A message long enough to have several passages is mostly pasted text.
    said = [passage for passage in passages if passage.source.role == "user" and "parts" not in passage.details]
    receipts, homes = [], dict.fromkeys((scope.owner, *projects.homes(scope)))
    for draft in map(log.beside, homes) if said and scope.settings.tiers.long_term else ():
        pinned = list(draft.pinned().groups.get(pins.TASKS, ()))[-_MOST_TASKS:]
        unsaid = {passage.id for passage in said}
        for passage in said:
            receipts += _reopen(scope, log, draft, passage)
            ids = [*pinned, *(id for id, record in draft.records.items() if record and record.kind is Kind.TASK)]
            # The messages of one call may all have the same time.
            tasks = [task for task in draft.get(ids).values() if task.source.log_id not in unsaid]
            if tasks := [task for task in tasks if _may_close(passage, task)]:
                receipts += _update(scope, log, draft, passage, tasks)
            unsaid.discard(passage.id)
    return receipts


def _update(scope: Scope, log: Draft, draft: Draft, passage: Record, tasks: Sequence[Record]) -> list[Receipt]:
    for new in _made_of(draft, passage, [Kind.TASK]):
        for task in tasks:
            if restates(task.text, new.text, passage.text, is_dated=bool(task.valid_from)):
                _replace(scope, draft, task, new, passage, _MOVED)
    focus, receipts = _focus(log, passage, tasks), []
    for move in moves(passage.text, passage.created_at, [(task.text, task.valid_from) for task in tasks], focus):
        if _is_open(draft, task := tasks[move.task]):
            receipts.append(_move(scope, draft, passage, task, move))
    for closing in closings(passage.text, [task.text for task in tasks], focus):
        if _is_open(draft, task := tasks[closing.task]):
            receipts.append(_close(scope, log, draft, passage, task, closing))
    return receipts


def _replace(scope: Scope, draft: Draft, task: Record, new: Record, passage: Record, why: str) -> None:
    if _is_open(draft, task):
        latest = draft.records.get(new.id) or new
        replace_with(draft, draft.get([task.id])[task.id], latest, passage.created_at, scope.now(), why)


def _close(scope: Scope, log: Draft, draft: Draft, passage: Record, task: Record, closing: Closing) -> Receipt:
    why = _DONE if closing.is_done else _CALLED_OFF
    act = acts.act(passage, task, why, scope.now())
    _replace(scope, draft, task, act, passage, why)
    # "Rang the bank" is worth a record, and "yep" is not. A project's words stay in the project.
    is_telling = named(plain(closing.sentence), [deed_of(task.text)])
    event = _event(scope, log.beside(projects.homes(scope)[0]), passage, closing.sentence) if is_telling else act
    return Receipt(Action.SUPERSEDED, event, f"It closes {task.id}. {why}", closing.sentence)


def _reopen(scope: Scope, log: Draft, draft: Draft, passage: Record) -> list[Receipt]:
    """Open again a task that "Called the bank" has closed, when the next message is "no answer" or "just kidding"."""
    is_joke = takes_back(passage.text)
    if not (is_joke or is_setback(passage.text)):
        return []
    recent = [each for each in _since_last(log, passage) if passage.created_at - each.created_at <= SAME_BREATH]
    said = {each.id: each.created_at for each in recent if each.source.speaker == passage.source.speaker}
    stored = draft.space.scan(section_of(Kind.TASK), {"kind": str(Kind.TASK), "status": str(Status.SUPERSEDED)})
    ids = [*(task.id for task in stored if task.valid_until in said.values()), *draft.records]
    receipts, why = [], _TAKEN_BACK if is_joke else _FAILED
    for task in draft.get(ids).values():
        act = draft.get([task.replaced_by or ""]).get(task.replaced_by or "") if task.kind is Kind.TASK else None
        if act and acts.is_act(act) and act.source.log_id in said and (is_joke or act.text == _DONE):
            retire(scope, draft, act, passage, why)
            receipts.append(Receipt(Action.SAVED, task, f"It is open again. {why}", passage.text))
    return receipts


def _focus(draft: Draft, passage: Record, tasks: Sequence[Record]) -> task_talk.Focus | None:
    if len(passage.text) > _LONGEST_REPLY:
        return None
    before = list(_since_last(draft, passage))
    own = (each for each in before if each.source.speaker == passage.source.speaker)
    last = next(filter(_says_something, own), None)
    reply = next((each.text for each in before if each.source.role != "user" and each.text), "")
    made = [n for n, task in enumerate(tasks) if last and _was_set_by(task, last)]
    return task_talk.focus([deed_of(task.text) for task in tasks], made, last.text if last else "", reply)


def _was_set_by(task: Record, message: Record) -> bool:
    is_moved = any(message.id in change.reason for change in task.changes)
    return is_moved or any(source.log_id == message.id for source in task.sources)


def _since_last(log: Draft, passage: Record) -> Iterator[Record]:
    """The messages before it, newest first, back to a user's that is more than small talk, or to a gap."""
    after = log.records.get(passage.id) or passage
    position, size = passage_details(after).get("position", 0), message_log.PAGE_SIZE
    ids: list[str] = []
    for earlier in range(position - 1, max(-1, position - 1 - _LOOK_BACK), -1):
        page = log.value(Section.PAGES, f"{message_log.thread_of(after)}-{earlier // size}") or {}
        ids += page.get("ids", [])[earlier % size :][:1]
    for message in log.get(ids).values():
        if passage_details(after).get("after_gap"):
            return
        yield (after := message)
        if _says_something(message):
            return


def _says_something(message: Record) -> bool:
    return message.source.role == "user" and not (message.text and is_small_talk(message.text))


def _is_open(draft: Draft, task: Record) -> bool:
    return (draft.records.get(task.id) or task).status is Status.ACTIVE


def _may_close(passage: Record, task: Record) -> bool:
    is_earlier = task.said_at <= passage.created_at and not _was_set_by(task, passage)
    is_theirs = task.source.speaker in (None, passage.source.speaker) and not task.protected
    return task.status is Status.ACTIVE and is_earlier and is_theirs


def _made_of(draft: Draft, passage: Record, kinds: Sequence[Kind], sentence: str = "") -> list[Record]:
    """The records that this write has made of the message, or of one sentence of it."""
    found = []
    for record in draft.records.values():
        if record and record.kind in kinds and record.status is Status.ACTIVE:
            quotes = [source.quote for source in record.sources if source.log_id == passage.id]
            if any(quote and quote in (sentence or passage.text) for quote in quotes):
                found.append(record)
    return found


def _move(scope: Scope, draft: Draft, passage: Record, task: Record, move: Move) -> Receipt:
    """The task is changed in place. A copy under this message would keep its words once the request is forgotten."""
    now = scope.now()
    for made in _made_of(draft, passage, [Kind.TASK, Kind.EVENT], move.sentence):  # "Move it to Friday" is neither.
        draft.put(noted(made, now, "archived", f"It only moves {task.id}.", status=Status.ARCHIVED))
    act = with_details(acts.act(passage, task, _MOVED, now), moved_task=task.id)
    draft.put(act, acts.with_due_date(draft.get([task.id])[task.id], act, move.text, move.due))
    settle(draft, act.id)
    return Receipt(Action.SAVED, draft.get([task.id])[task.id], _MOVED, move.sentence)


def _event(scope: Scope, draft: Draft, passage: Record, sentence: str) -> Record:
    """The record that this write has made of the sentence, or else a new one."""
    if made := _made_of(draft, passage, _OUTCOMES, sentence):
        return made[0]
    event = Record(
        id=record_id(Kind.EVENT, passage.id, sentence),
        text=sentence,
        kind=Kind.EVENT,
        created_at=passage.created_at,
        source=replace(passage.source, quote=sentence, log_id=passage.id),
        slot=f"day:{event_day(None, passage.created_at)}",
    )
    draft.put(event := noted(event, scope.now(), Action.SAVED, "It closes a task."))
    return event
