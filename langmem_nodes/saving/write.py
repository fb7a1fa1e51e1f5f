"""Reconciling one record against a space, under its lock."""

from dataclasses import replace

from langmem_nodes.records import Kind, Receipt, Record, Status, record_id
from langmem_nodes.saving import marks
from langmem_nodes.saving.reconcile import Relate, comparable, reconcile
from langmem_nodes.tiers.owner import section_of
from langmem_nodes.tiers.search import similar
from langmem_nodes.tiers.space import Draft, Space, indexed_text, oldest_first
from langmem_nodes.tiers.view import View


def nominate(space: Space, new: Record, limit: int) -> list[Record]:
    """The stored records that the new one has to be compared with."""
    section = section_of(new.kind)
    near = list(space.get([new.id]).values())
    if new.kind is Kind.EVENT:
        near += similar(space, section, indexed_text(new), limit, {"slot": new.slot})
    else:
        near += similar(space, section, indexed_text(new), limit, {"status": str(new.status)})
        if new.slot:
            near += space.scan(section, {"slot": new.slot})
    return [old for old in {old.id: old for old in near}.values() if comparable(new, old)]


def write(view: View, draft: Draft, new: Record, relate: Relate) -> Receipt:
    """Reconcile the record with what is stored and what is in the draft, and put what changes."""
    settings = view.settings.saving
    stored = nominate(draft.space, new, settings.neighbours)
    near = [old for old in {**{old.id: old for old in stored}, **draft.records}.values() if old]
    # The same words said again after they were replaced or forgotten are a new record.
    while draft.get([new.id]):
        near += draft.get([new.id]).values()
        new = replace(new, id=record_id(new.kind, new.id))
    near = sorted({old.id: old for old in near}.values(), key=oldest_first)
    outcome = reconcile(new, near, relate, view.now(), settings.max_sources)
    draft.put(*outcome.changed)
    for record in outcome.changed:
        settle(draft, record.id)
    stored_now = outcome.receipt.record and draft.records.get(outcome.receipt.record.id)
    return replace(outcome.receipt, record=stored_now) if stored_now else outcome.receipt


def settle(draft: Draft, id: str) -> None:
    """Follow a change of status through: a record that is not active disputes nothing, and its quotes are marked."""
    record = draft.get([id])[id]
    if record.status is not Status.ACTIVE and record.disputes:
        for other in draft.get(record.disputes).values():
            marks.update(draft, replace(other, disputes=tuple(rival for rival in other.disputes if rival != id)))
        record = replace(record, disputes=())
    marks.update(draft, record)
