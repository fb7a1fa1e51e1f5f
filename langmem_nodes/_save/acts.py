"""What a message did to other records: it took one back, or closed or moved a task.

An act is an archived event that rests on its message, so it is retracted, forgotten and restored as any record is. It
tells a prompt nothing, and quotes nothing that `forget` would have to find.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from langmem_nodes._analysis.reconciliation import noted, supersede
from langmem_nodes._core.details import MOVED, DueDate, statement_details, with_details
from langmem_nodes._repo import Draft
from langmem_nodes.records import Action, Kind, Record, Status, record_id

HOLDS_AGAIN = "What had replaced it was taken back."


def act(message: Record, target: Record, why: str, now: datetime) -> Record:
    source = replace(message.source, log_id=message.id)
    id = record_id(Kind.EVENT, message.id, target.id)
    done = Record(id=id, text=why, kind=Kind.EVENT, created_at=source.at, source=source, status=Status.ARCHIVED)
    return noted(with_details(done, is_act=True), now, Action.SAVED, why)


def is_act(record: Record) -> bool:
    return statement_details(record).get("is_act", False)


def holds(record: Record) -> bool:
    return record.status is Status.ACTIVE or (record.status is Status.ARCHIVED and is_act(record))


def is_taken_back(draft: Draft, record: Record) -> bool:
    # The times spare a read for nearly every record.
    id = record.replaced_by if record.valid_until == record.created_at else None
    by = draft.get([id]).get(id) if id else None
    return by is not None and holds(by) and statement_details(by).get("takes_back", False)


def replaced(draft: Draft, old: Record, new: Record, until: datetime, now: datetime, why: str) -> list[Record]:
    """The records that change when one replaces another. What is taken back never held, and so replaced nothing."""
    if not statement_details(new).get("takes_back"):
        return list(supersede(old, new, until, now, why))
    olds = draft.get(old.supersedes).values()
    ended = [each for each in olds if (each.status, each.replaced_by) == (Status.SUPERSEDED, old.id)]
    current = {"status": Status.ACTIVE, "valid_until": None, "replaced_by": None}
    revived = [noted(each, now, "restored", HOLDS_AGAIN, **current) for each in ended]
    return [*supersede(old, new, old.created_at, now, why), *revived]


def with_due_date(task: Record, by: Record, text: str, due: datetime) -> Record:
    """The task with one more date on its list. It takes effect when `follow` is given the act."""
    first = DueDate(by="", text=task.text, due=task.valid_from.isoformat() if task.valid_from else None, holds=True)
    dates = statement_details(task).get("act_dates", [])
    dates = dates if dates and _current(dates)["text"] == task.text else [first]  # It may have been edited since.
    return with_details(task, act_dates=[*dates, DueDate(by=by.id, text=text, due=due.isoformat(), holds=False)])


def follow(draft: Draft, record: Record) -> None:
    """If the record is an act that moved a task, give the task the last of its dates that still holds."""
    id = statement_details(record).get("moved_task", "")
    task = draft.get([id]).get(id) if id else None
    if not (task and (before := statement_details(task).get("act_dates"))):
        return
    dates = [date | {"holds": holds(record)} if date["by"] == record.id else date for date in before]
    old, new = _current(before), _current(dates)
    if new != old and task.text == old["text"]:
        text = task.text if "[forgotten:" in new["text"] else new["text"]
        dates = [date | {"text": text} if date is new else date for date in dates]
        due = datetime.fromisoformat(new["due"]) if new["due"] else None
        why = f"{record.source.log_id} gave it a new date." if holds(record) else "Its new date was taken back."
        task = noted(task, record.changes[-1].at, MOVED, why, text=text, valid_from=due)
    draft.put(with_details(task, act_dates=dates))


def _current(dates: Sequence[DueDate]) -> DueDate:
    return next((date for date in reversed(dates) if date["holds"]), dates[0])
