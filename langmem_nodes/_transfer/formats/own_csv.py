"""Our own export as a table, one row a record. It is for reading and editing, and leaves out history and links."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

from langmem_nodes._repo import Owner
from langmem_nodes._transfer.contents import Skipped, Statement
from langmem_nodes._transfer.fields import Fields
from langmem_nodes._transfer.formats import plain
from langmem_nodes.records import Kind, Status

_OWNER = tuple(field.name for field in fields(Owner))
_TIMES = ("created_at", "valid_from", "expires_at")
_RECORD = ("id", "kind", "status", "text", *_TIMES, "confidence", "importance", "tags", "metadata")
_SOURCE = ("role", "speaker", "thread_id", "document")
COLUMNS = (*_OWNER, *_RECORD, *_SOURCE)

_NOT_TEXT = re.compile(
    r"[\t\r\n]|\s*[-=+@'＝＋－＠]"  # A formula.
    r"|(?![1-9]\d{0,10}\Z)(?=\D*\d)(?:[\d\s.,:/%$€£()+-]|e|[ap]m|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)+\Z"
    r"|(?:true|false)\Z",
    re.IGNORECASE,
)
"""What a spreadsheet would run, or turn into a number, a date or a truth value that is spelled otherwise."""
_FORMULA = r"(?=(?:[^\S\t\r\n]|\")*[-=+@'＝＋－＠])"
_INNER, _INNER_MARK = (re.compile(rf"(?<=[;\t\r\n]){mark}{_FORMULA}") for mark in ("", "'"))
"""A spreadsheet that splits on semicolons or tabs does not see our quotes, so a cell may start inside ours."""


def row(line: Mapping[str, Any]) -> list[Any] | None:
    """The cells for a line of an export. What was forgotten has none, since a table is made to be passed around."""
    if line.get("status") in (None, Status.FORGOTTEN) or not line["text"]:
        return None
    values = {**line["owner"], **line["source"], **line, "agent": line["owner"].get("agent", "")}
    return [_cell(values.get(name, "")) for name in COLUMNS]


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    return ("'" if _NOT_TEXT.match(value) else "") + _INNER.sub("'", value)


def matches(item: Fields) -> bool:
    return all(map(item.has, ("tenant", "user", "agent", "id", "kind", "status", "text")))


def read(item: Fields) -> Iterator[Statement | Skipped]:
    item = item.of({name: _unmarked(value) for name, value in item.data.items()})
    if item.word("kind") in set(Kind) - plain.KINDS:
        yield Skipped("Messages, documents and lessons are not read from a table. Move them as JSON Lines.")
        return
    status = item.word("status")
    (statement,) = plain.read(item.of(item.others({*_OWNER, *_SOURCE, "id", "status", "valid_from"})))
    yield replace(
        statement,
        role="assistant" if item.word("role") == "assistant" else "app",
        valid_from=item.time("valid_from"),
        speaker=item.label("speaker"),
        thread_id=item.label("thread_id"),
        retired=None if status in ("", Status.ACTIVE) else status,
        owner=Owner(**{name: item.label(name) for name in _OWNER}),
    )


def _unmarked(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    cell = _INNER_MARK.sub("", cell)
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.match(cell[1:]) else cell
