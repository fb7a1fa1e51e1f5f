"""Editing, approving and resolving records by their ids, each in one write."""

from collections.abc import Callable, Sequence

from langmem_nodes._core import arguments
from langmem_nodes._core.details import lesson_details
from langmem_nodes._lessons.advice import broken_rules
from langmem_nodes._repo import Draft, Scope
from langmem_nodes._save import review
from langmem_nodes.errors import InputError
from langmem_nodes.records import Kind, Record, Status

_NOT_EDITABLE = {Kind.MESSAGE: "Use forget()", Kind.KNOWLEDGE: "Add the document again with add_documents()"}


def edit(scope: Scope, id: str, text: str) -> Record:
    def change(draft: Draft, record: Record) -> None:
        if record.kind in _NOT_EDITABLE:
            raise InputError(f"{id!r} is a {record.kind}, which cannot be edited. {_NOT_EDITABLE[record.kind]}.")
        if record.status in (Status.FORGOTTEN, Status.MERGED):
            raise InputError(f"{id!r} is {record.status}. Call restore() before you edit it.")
        if record.kind is Kind.LESSON:
            broken = broken_rules(text, lesson_details(record).get("situation", ""), scope.settings.lessons)
            if broken:
                raise InputError(f"{arguments.show(text)} is not a lesson. {' '.join(broken)}")
        review.edit(scope, draft, record, text)

    return _change(scope, [id], change)


def approve(scope: Scope, id: str) -> Record:
    comparator = scope.components.comparator
    return _change(scope, [id], lambda draft, record: review.approve(draft, record, scope.now(), comparator))


def resolve(scope: Scope, ids: Sequence[object]) -> Record:
    return _change(scope, ids, lambda draft, *kept: review.resolve(draft, kept, scope.now()))


def _change(scope: Scope, ids: Sequence[object], change: Callable[..., None]) -> Record:
    """Call `change` with a draft and the records, read again under the lock. Returns the first as it was left."""
    found = [scope.owned(id) for id in ids]
    wanted = [record.id for _, record in found]
    with found[0][0].edit() as draft:
        records = draft.get(wanted)
        if missing := set(wanted) - records.keys():
            raise arguments.no_record(min(missing))
        change(draft, *records.values())
        changed = draft.get(wanted)[wanted[0]]
    scope.components.revision += 1
    return changed
