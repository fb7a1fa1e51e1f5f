"""Everything that an owner has stored, as lines."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langmem_nodes.records import Kind, Record
from langmem_nodes.tiers import forgotten, log
from langmem_nodes.tiers.access import AccessCounts
from langmem_nodes.tiers.owner import Section, owners, section_of
from langmem_nodes.tiers.space import Draft, Space, from_item, oldest_first
from langmem_nodes.tiers.view import View
from langmem_nodes.transfer.lines import Line

TOPICS = ("topics", "tree")
"""The section and the key of an owner's tree of topics."""

_RECORDS = {section_of(kind) for kind in Kind}
_RECOUNTED = ("thread_id", "passages", "messages")


def export(view: View) -> Iterator[Line]:
    """The user's own space, then each agent's. An agent's scope gives only what is private to it."""
    # One read, so that on a store with transactions every link has both of its ends.
    stored: dict[tuple[str, ...], dict[str, dict[str, Any]]] = defaultdict(dict)
    for item in view.backend.scan(view.owner.root):
        stored[tuple(item.namespace)][item.key] = item.value
    found = [view.owner] if view.owner.agent is not None else owners(view.backend, view.owner.root)
    for owner in sorted(found, key=lambda owner: owner.agent or ""):
        names = [owner.namespace(section) for section in _RECORDS]
        read = (from_item(name, key, value) for name in names for key, value in stored[name].items())
        records = sorted((record for record in read if record), key=_order)
        space = Space(view.backend, owner)
        records = view.services.part(AccessCounts).fill(space, records)
        hidden = forgotten.read(Draft(space))
        last = {record.source.thread_id: record.id for record in records if record.kind is Kind.MESSAGE}
        threads = stored[owner.namespace(Section.THREADS)]
        for record in records:
            line, thread_id = Line(record, owner, forgotten=hidden.pop(record.id, None)), record.source.thread_id
            if thread_id is not None and last.get(thread_id) == record.id:
                state = threads.get(log.thread_key(thread_id), {})
                line = replace(line, thread={name: value for name, value in state.items() if name not in _RECOUNTED})
            yield line
        yield from (Line(None, owner, forgotten=entry) for entry in hidden.values())
        if topics := stored[owner.namespace(TOPICS[0])].get(TOPICS[1]):
            yield Line(None, owner, topics=topics)


def _order(record: Record) -> tuple[Any, ...]:
    """Records oldest first, then each thread in the order in which it was logged."""
    if record.kind is not Kind.MESSAGE:
        return (0, *oldest_first(record))
    return (1, run_of(record), record.details.get("position", 0), record.id)


def run_of(passage: Record) -> tuple[str, str]:
    """What the passages that follow one another share: a thread, or without one the start of their page's key."""
    if passage.source.thread_id is not None:
        return passage.source.thread_id, ""
    return "", str(passage.details.get("page", "")).rpartition("-")[0]
