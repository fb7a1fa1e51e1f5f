"""Reading a scope across all of its tiers: by id, as a list, by search, or as counts."""

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import replace
from functools import partial
from typing import Any

from langmem_nodes._lessons.selection import choose, notes_and_lessons
from langmem_nodes._lifecycle.undo import lapsed
from langmem_nodes._recall import outages, pipeline
from langmem_nodes._recall.query import from_text
from langmem_nodes._recall.results import (
    ANSWERED,
    LONG_TERM,
    SESSION,
    TIERS,
    WORKING,
    Context,
    Filters,
    Recalled,
    Tier,
    copy_for_caller,
)
from langmem_nodes._repo import Scope, Space, message_log, notes, oldest_first, usual_reads
from langmem_nodes._save import jobs
from langmem_nodes.errors import UnavailableError
from langmem_nodes.records import Action, Change, Kind, Record, Status, kind_of


def search(scope: Scope, query: str, wanted: Filters, limit: int) -> list[Recalled]:
    working, _, down = notes_and_lessons(scope, None) if Kind.NOTE in wanted.kinds else ([], [], {})
    found = pipeline.search(scope, from_text(query), wanted, limit, notes=working)
    for tier in (LONG_TERM, SESSION):
        if found.tiers.get(tier, ANSWERED) != ANSWERED:
            raise UnavailableError(f"The {tier} tier could not be searched: {found.tiers[tier]}")
    if down and wanted.kinds == TIERS[Tier.WORKING]:
        raise UnavailableError(f"The {WORKING} tier could not be searched: {down[WORKING]}")

    def with_access_counts() -> dict[str, Record]:
        counted: list[Record] = []
        for space, held in found.by_space:
            counted += scope.components.access_counts.fill(space, held)
        return {record.id: record for record in counted}

    answers, _ = outages.call_tiers(scope, {"access counts": with_access_counts})
    by_id = answers.get("access counts", {})
    return [replace(item, record=by_id.get(item.record.id, item.record)) for item in found.items]


def context(scope: Scope, query: str, max_tokens: int) -> Context:
    asked = from_text(query)
    working, _, down = notes_and_lessons(scope, None)
    lessons = partial(choose, scope, asked.text) if asked.text else ()
    with scope.backend.gathering(usual_reads.to_recall(scope, None, with_lessons=True)):
        block = pipeline.context_for_query(scope, asked, max_tokens, lessons, working, down)
    return replace(block, items=list(map(copy_for_caller, block.items)), _lines=[])


def get(scope: Scope, id: object) -> Record | None:
    if isinstance(id, str) and kind_of(id) is Kind.NOTE:
        return next((note for note in notes.fresh(scope) if note.id == id), None)
    if not (found := scope.find(id)):
        return None
    space, record = found
    if record.kind is Kind.MESSAGE:
        return message_log.as_whole(space, record)
    return scope.components.access_counts.fill(space, [lapsed(record, scope.now())])[0]


def records(scope: Scope, kinds: Set[Kind], status: Status | None, *, shared: bool = True) -> list[Record]:
    found = notes.fresh(scope, own=not shared) if Kind.NOTE in kinds and status in (None, Status.ACTIVE) else []
    now = scope.now()
    for space in scope.spaces if shared else dict.fromkeys([*scope.own_spaces, *scope.own.with_agents()]):
        stored = list(space.records(kinds, status))
        if status is Status.ARCHIVED:  # What has expired is stored as active until upkeep has run.
            stored += space.records(kinds, Status.ACTIVE)
        current = [lapsed(record, now) for record in stored]
        found += scope.components.access_counts.fill(space, [one for one in current if status in (None, one.status)])
    found.sort(key=oldest_first)
    # A message is listed whole, in the place of its first passage.
    passages = [record for record in found if record.kind is Kind.MESSAGE]
    messages = {message.id: message for message in message_log.whole(passages)}
    listed = []
    for record in found:
        if record.kind is not Kind.MESSAGE:
            listed.append(record)
        elif message := messages.pop(message_log.message_id(record), None):
            listed.append(message)
    return listed


def history(scope: Scope, id: str) -> list[Change]:
    if not (found := scope.find(id)):
        return []
    space, latest = found
    versions = [latest]
    for version in versions:  # The list grows, from the latest version back.
        versions += space.get(sorted(set(version.supersedes) - {seen.id for seen in versions})).values()
    changes: list[Change] = []
    for record in reversed(versions):
        if record.status is Status.FORGOTTEN and record is not latest:
            continue
        changes += (replace(change, record_id=record.id) for change in record.changes)
        for source in record.repeats:
            repeat = Change(at=source.at, action=str(Action.REINFORCED), text=source.quote or record.text)
            changes.append(replace(repeat, reason="It was said again.", record_id=record.id))
    return sorted(changes, key=lambda change: change.at)


def stats(scope: Scope) -> dict[str, Any]:
    return counts(scope, scope.spaces) | {"queue": jobs.stats(scope)}


def counts(scope: Scope, spaces: Iterable[Space]) -> dict[str, Any]:
    now = scope.now()
    threads_by_message = {}
    others = []
    for space in spaces:
        for stored in space.records(Kind, None):
            record = lapsed(stored, now)
            if record.kind is not Kind.MESSAGE:
                others.append(record)
            elif record.status is Status.ACTIVE:
                threads_by_message[message_log.message_id(record)] = record.source.thread_id
    active = [record for record in others if record.status is Status.ACTIVE]
    return {
        "records": len(active),
        "kinds": dict(Counter(str(record.kind) for record in active)),
        "statuses": dict(Counter(str(record.status) for record in others)),
        "disputed": sum(bool(record.disputes) for record in active),
        "messages": len(threads_by_message),
        "threads": len(set(threads_by_message.values()) - {None}),
    }
