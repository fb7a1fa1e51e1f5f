"""Candidates screened for what was withdrawn, where saving could not mark it.

A tenant's record may be repeated in any user's log, and a record expires with no write at all. The cost here depends
on the candidates and on what was withdrawn, and not on the number of users.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from langmem_nodes._core.details import Mark, passage_details, summary_details, with_details
from langmem_nodes._recall.renderer import letters
from langmem_nodes._repo import Scope, forgotten, message_log, outdated, outdated_pages, repeats
from langmem_nodes._repo.search import Hit
from langmem_nodes._text import echoes
from langmem_nodes.records import Kind, Record


def may_change(scope: Scope, hit: Hit) -> bool:
    """Whether `screen` could change the hit."""
    return repeats.is_quotation(hit.record) or (scope.owner.is_part and hit.space is scope.user_space)


def screen(scope: Scope, hits: Sequence[Hit], expired: Iterable[Record], as_of: datetime | None) -> list[Hit]:
    """The hits without what is forgotten, and with marks on what is outdated."""
    hidden, stale = forgotten.load_lists(scope, forgotten.KEY, outdated.KEY)
    stale += [outdated.ended(record, record.expires_at) for record in expired if record.expires_at]
    standing = [entry for entry in hidden if not entry.retold]
    if not (standing or stale or any(entry.hints for entry in hidden)):
        return list(hits)
    copied = [entry for entry in standing if entry.copies]
    records = {hit.record.id: hit.record for hit in hits if not _is_copy(hit.record, copied)}
    pages, stale = list(filter(outdated_pages.is_page, stale)), [entry for entry in stale if entry.text]
    unlisted = [entry for entry in standing if entry.found_by_words and entry.text]
    # A bare value counts only if the question before it names the subject, and that need not be among the hits.
    questions: list[Record] = []
    for space in scope.own_spaces if unlisted or stale else ():
        questions += message_log.questions(space, [hit.record for hit in hits if hit.space is space])
    found = repeats.find(unlisted, records.values(), questions=questions)
    for id, spans in repeats.by_record([*found, *repeats.listed_hints(hidden, records.values())]).items():
        records[id] = _cut(records[id], spans)
    unmarkable = []
    found = repeats.find(stale, records.values(), outdated=True, questions=questions)
    for repeat in (*found, *outdated_pages.find(scope, pages, list(records.values()))):
        if repeat.record.kind is Kind.MESSAGE:
            records[repeat.record.id] = _marked(records[repeat.record.id], repeat.span, repeat.entry)
        elif not as_of or repeat.entry.at <= as_of.timestamp():
            unmarkable.append(repeat)
    # Only messages are shown with marks, so a summary loses the sentence.
    for id, spans in repeats.by_record(unmarkable).items():
        records[id] = _cut(records[id], spans)
    kept = {id: record for id, record in records.items() if record.text}
    return [hit._replace(record=kept[hit.record.id]) for hit in hits if hit.record.id in kept]


def _is_copy(record: Record, entries: Sequence[forgotten.Entry]) -> bool:
    """Whether it is the user's own copy of what this agent has forgotten, or a summary of one."""
    ids = {message_log.message_id(record), *summary_details(record).get("sources", ())}
    for entry in entries:
        if not ids.isdisjoint(entry.copies) and (record.kind is Kind.SUMMARY or record.said_at.timestamp() <= entry.at):
            return True
    return False


def _cut(record: Record, spans: Sequence[echoes.Span]) -> Record:
    text = echoes.without(record.text, spans).strip()
    source = replace(record.source, quote=None)
    marks = [mark for mark in passage_details(record).get("marks", ()) if mark["quote"] in text]
    return with_details(replace(record, text=text if letters(text) else "", source=source, changes=()), marks=marks)


def _marked(passage: Record, span: echoes.Span, entry: forgotten.Entry) -> Record:
    at = datetime.fromtimestamp(entry.at, UTC).isoformat()
    mark = Mark(record=entry.id, quote=passage.text[slice(*span)], state="outdated", at=at)
    return with_details(passage, marks=[*passage_details(passage).get("marks", ()), mark])
