"""Keeps logged messages in step with the records that came from them.

A passage's `details["marks"]` lists `{"record", "quote", "state", "at"}` for each of its sentences that is
"outdated", "disputed" or "forgotten". A forgotten one is cut out of the text; `details["original"]` keeps the
uncut text for `restore`. Marking at write time means that recall needs no extra read.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langmem_nodes.records import Kind, Record, Status
from langmem_nodes.saving.rules.relate import mentions
from langmem_nodes.text.sentences import sentences
from langmem_nodes.tiers import log
from langmem_nodes.tiers.owner import Section
from langmem_nodes.tiers.search import similar
from langmem_nodes.tiers.space import Draft

_ECHOES = 50


def update(draft: Draft, record: Record) -> None:
    """Put the record, and mark or unmark the sentences that it came from and the assistant's repeats of it."""
    state = _state(record)
    marked = draft.get(record.details.get("marked", ()))
    quotes: dict[str, list[str]] = {id: [] for id in marked}
    for passage, quote in (*_sources(draft, record), *_echoes(draft, record)) if state else ():
        marked[passage.id] = passage
        quotes.setdefault(passage.id, []).append(quote)
    at = (record.valid_until or record.said_at).isoformat()
    for id, passage in marked.items():
        marks = [mark for mark in passage.details.get("marks", ()) if mark["record"] != record.id]
        marks += [
            {"record": record.id, "quote": quote, "state": state, "at": at} for quote in dict.fromkeys(quotes[id])
        ]
        if marks != passage.details.get("marks", []):
            draft.put(_with_marks(passage, marks))
    details = {name: value for name, value in record.details.items() if name != "marked"}
    ids = sorted(id for id in quotes if quotes[id])
    draft.put(replace(record, details=details | ({"marked": ids} if ids else {})))


def _state(record: Record) -> str | None:
    if record.status is Status.FORGOTTEN:
        return "forgotten"
    if record.status is Status.SUPERSEDED:
        return "outdated"
    return "disputed" if record.disputes and record.status is Status.ACTIVE else None


def _original(passage: Record) -> str:
    text: str = passage.details.get("original", passage.text)
    return text


def _sources(draft: Draft, record: Record) -> Iterator[tuple[Record, str]]:
    for passage in log.parts_of(draft, (source.log_id for source in record.sources if source.log_id)):
        text = _original(passage)
        for quote in (source.quote for source in record.sources if source.log_id == log.message_id(passage)):
            if quote and quote in text:
                yield passage, quote
            elif quote:
                # The quote may run across two passages.
                yield from ((passage, text[a:b]) for a, b in sentences(text) if text[a:b].strip() in quote)


def _echoes(draft: Draft, record: Record) -> Iterator[tuple[Record, str]]:
    if record.status is Status.ACTIVE:
        return
    successor = draft.get([record.replaced_by or ""]).get(record.replaced_by or "")
    stored = similar(draft.space, Section.LOG, record.text, _ECHOES, {"role": "assistant"})
    for passage in {**{passage.id: passage for passage in stored}, **draft.records}.values():
        if not passage or passage.kind is not Kind.MESSAGE or passage.source.role != "assistant":
            continue
        text = _original(passage)
        for sentence in (text[a:b] for a, b in sentences(text)):
            # "You moved from Oslo to Lima" names the old value, but is not outdated.
            current = record.status is Status.SUPERSEDED and successor and mentions(sentence, successor.text)
            if not current and passage.created_at >= record.created_at and mentions(sentence, record.text):
                yield passage, sentence


def _with_marks(passage: Record, marks: list[dict[str, Any]]) -> Record:
    text = original = _original(passage)
    for quote in sorted((mark["quote"] for mark in marks if mark["state"] == "forgotten"), key=len, reverse=True):
        text = text.replace(quote, "")
    if not any(letter.isalnum() for letter in text) and text != original:
        text = ""
    details = {name: value for name, value in passage.details.items() if name not in ("marks", "original")}
    details |= ({"marks": marks} if marks else {}) | ({"original": original} if text != original else {})
    return replace(passage, text=text, details=details, status=Status.ACTIVE if text else Status.FORGOTTEN)
