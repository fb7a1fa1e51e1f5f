"""Picking up again: the last conversation in short, and what the assistant has promised lately."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice

from langmem_nodes._core.details import passage_details
from langmem_nodes._recall import renderer
from langmem_nodes._recall.need import Need, needs_of
from langmem_nodes._recall.promises import has_promise, is_promise
from langmem_nodes._recall.query import Query
from langmem_nodes._repo import Scope, Section, Space, message_log, oldest_first, summaries
from langmem_nodes._repo.search import Hit
from langmem_nodes._text.sentences import sentences
from langmem_nodes._text.terms import terms
from langmem_nodes.records import Kind, Record, Status

_DAYS_BACK = (1, 4, 16, 64, 256, 1024, 36500)
_LAST_PAGES = 4
_MOST_PROMISES, _MOST_MIDDLE = 3, 3
_LONGEST = 240
_LATEST_PROMISES, _PASSAGES_READ = 8, 400


def find(scope: Scope, now: datetime, visible: Callable[[renderer.Line], bool]) -> list[Hit]:
    """The passages of the latest conversation that had a subject and is not the one on screen, and its summary."""
    seen = set()
    for space, said in _latest_first(scope, now, role="user"):
        thread = said.source.thread_id
        if message_log.thread_of(said) in seen or not _has_subject(said):
            continue
        seen.add(message_log.thread_of(said))
        if visible(renderer.excerpt_line(said, now)):
            continue
        if thread is None:
            page = space.value(Section.PAGES, passage_details(said).get("page", "")) or {}
            found = list(space.get(page.get("ids", ())).values())
        else:
            found = message_log.thread_passages(space, thread, _LAST_PAGES)
            found += space.get([summaries.thread_summary_id(space.owner, thread)]).values()
        return [Hit(space, record) for record in found if record.status is Status.ACTIVE and record.text.strip()]
    return []


def find_promises(scope: Scope, now: datetime) -> list[Hit]:
    """The latest promises in any conversation, each followed by the user's message that says what it is about."""
    found, count = [], 0
    unexplained = set()
    for space, said in islice(_latest_first(scope, now), _PASSAGES_READ):
        thread = message_log.thread_of(said)
        if said.source.role == "assistant" and count < _LATEST_PROMISES and has_promise(said.text):
            found.append(Hit(space, said))
            unexplained.add(thread)
            count += 1
        elif said.source.role == "user" and thread in unexplained and _has_subject(said):
            found.append(Hit(space, said))
            unexplained.remove(thread)
        if count == _LATEST_PROMISES and not unexplained:
            break
    return found


def promises_in_short(found: Sequence[Record]) -> list[Record]:
    return [_cut(said, is_promise if said.source.role == "assistant" else bool) for said in found]


def in_short(conversation: Sequence[Record]) -> list[Record]:
    """The parts worth showing, the most needed first. A long one is cut to the sentences that matter."""
    passages = sorted((each for each in conversation if each.kind is Kind.MESSAGE), key=oldest_first)
    said = [each for each in passages if each.source.role == "user" and _has_subject(each)]
    said = [each for each in said if not passage_details(each).get("part")]
    replies = [each for each in passages if each.source.role == "assistant"]
    promises = islice((_cut(reply, is_promise) for reply in replies[::-1] if has_promise(reply.text)), _MOST_PROMISES)
    answers = [reply for reply in replies if said and oldest_first(reply) > oldest_first(said[-1])]
    middle = sorted(said[1:-1], key=lambda each: -min(len(set(terms(each.text))), 12))[:_MOST_MIDDLE]
    summary = [each for each in conversation if each.kind is Kind.SUMMARY]
    chosen: dict[str, Record] = {}
    for record in (*map(_cut, [*said[-1:], *said[:1]]), *promises, *map(_cut, answers[:1] + middle), *summary):
        chosen.setdefault(record.id, record)
    return list(chosen.values())


def _latest_first(scope: Scope, now: datetime, **filter: str) -> Iterator[tuple[Space, Record]]:
    """The logged passages. Stores disagree on order, so they are read in spans of time that reach ever further."""
    before: dict[str, float] = {}
    for days in _DAYS_BACK:
        since = (now - timedelta(days=days)).timestamp()
        span = {**filter, "status": str(Status.ACTIVE), "time": {"$gte": since, **before}}
        found = [(space, said) for space in scope.own_spaces for said in space.scan(Section.LOG, span)]
        yield from sorted(found, key=lambda each: oldest_first(each[1]), reverse=True)
        before = {"$lt": since}


def _has_subject(said: Record) -> bool:
    return bool(terms(said.text)) and needs_of(Query(said.text)).need not in (Need.NOTHING, Need.CHATTER)


def _cut(passage: Record, matters: Callable[[str], object] = bool) -> Record:
    """The passage, or if it is long, as many of the sentences that matter as make a short one."""
    if len(passage.text) <= _LONGEST:
        return passage
    kept: list[str] = []
    for start, end in sentences(passage.text):
        if matters(sentence := passage.text[start:end].strip()) and sum(map(len, kept)) < _LONGEST / 2:
            kept.append(sentence)
    return replace(passage, text=" ".join(kept) + " […]")
