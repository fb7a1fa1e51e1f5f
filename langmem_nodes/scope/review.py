"""Correcting, approving and settling records."""

from collections.abc import Callable, Sequence

from langmem_nodes import inputs
from langmem_nodes.errors import InputError, NotFoundError
from langmem_nodes.lessons.checks import broken_rules
from langmem_nodes.records import Kind, Record, Status
from langmem_nodes.saving import review
from langmem_nodes.saving.secrets import clean
from langmem_nodes.scope.base import ScopeBase
from langmem_nodes.steps import threaded
from langmem_nodes.tiers.space import Draft
from langmem_nodes.upkeep import forgetting

_NOT_EDITABLE = {Kind.MESSAGE: "Use forget()", Kind.KNOWLEDGE: "Add the document again with add_documents()"}


class Review(ScopeBase):
    def edit(self, id: str, text: str) -> Record:
        """Correct a record's text. It keeps its id, and `history` keeps the old wording."""
        view = self._view
        text = clean(inputs.text(text, "text", view.settings.limits.record_chars), view.settings)

        def change(draft: Draft, record: Record) -> None:
            if record.kind in _NOT_EDITABLE:
                raise InputError(f"{id!r} is a {record.kind}, which cannot be edited. {_NOT_EDITABLE[record.kind]}.")
            if record.status in (Status.FORGOTTEN, Status.MERGED):
                raise InputError(f"{id!r} is {record.status}. Call restore() before you edit it.")
            situation = record.details.get("situation", "")
            if record.kind is Kind.LESSON and (broken := broken_rules(text, situation, view.settings.lessons)):
                raise InputError(f"{inputs.show(text)} is not a lesson. {' '.join(broken)}")
            review.edit(view, draft, record, text)

        return self._change([id], change)

    def approve(self, id: str) -> Record:
        """Accept a pending thought or the assistant's decision. For a disputed record it is `resolve(keep=id)`."""
        return self._change([id], lambda draft, record: review.approve(draft, record, self._view.now()))

    def reject(self, id: str) -> Record:
        """Turn down a record, which is then forgotten: `restore` undoes it. Its rival, if it had one, stands."""
        return forgetting.forget(self._view, id)

    def resolve(self, keep: str | Sequence[str]) -> Record:
        """End a dispute: the record to keep replaces its rivals. Give several ids if they are all true."""
        ids = list(keep) if isinstance(keep, list | tuple) and keep else [keep]
        return self._change(ids, lambda draft, *kept: review.resolve(draft, kept, self._view.now()))

    def _change(self, ids: Sequence[object], change: Callable[..., None]) -> Record:
        view = self._view
        found = [view.owned(id) for id in ids]
        space, wanted = found[0][0], [record.id for _, record in found]
        with space.edit() as draft:
            if missing := set(wanted) - (records := draft.get(wanted)).keys():
                raise NotFoundError(f"No record {min(missing)!r} here. Take an id from records() or recall().")
            change(draft, *records.values())
            changed = draft.get(wanted)[wanted[0]]
        view.services.revision += 1
        return changed

    aedit = threaded(edit)
    aapprove = threaded(approve)
    areject = threaded(reject)
    aresolve = threaded(resolve)
