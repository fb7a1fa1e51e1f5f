"""Telling what each thing given to an import is. Nothing here touches the store."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.store.base import Item

from langmem_nodes import inputs, textfiles
from langmem_nodes.errors import InputError
from langmem_nodes.records import Record
from langmem_nodes.saving.conversation import clean
from langmem_nodes.settings import Settings
from langmem_nodes.transfer import fields, lines, statements, transcripts
from langmem_nodes.transfer.lines import Line
from langmem_nodes.transfer.statements import Statement
from langmem_nodes.transfer.transcripts import Message

_LISTS = ("results", "memories", "items", "data", "records", "conversations")
_SHAPES = "a line of an export, a mem0 memory, a LangMem store item, a chat message or a conversation"
_DEEPEST = 4


@dataclass(frozen=True, slots=True)
class Entry:
    """One record, statement or message, or why it could not be read."""

    place: str
    """For a person: "line 3", or "line 3, message 2"."""
    content: Line | Statement | Message | InputError
    conversation: str = ""
    """The place of the conversation that a message stood in."""

    @property
    def user(self) -> str | None:
        """Whose it was, if it says."""
        if isinstance(self.content, Line):
            return self.content.owner.user if self.content.owner else None
        return None if isinstance(self.content, InputError) else self.content.user


def numbered(records: object) -> Iterator[tuple[str, Any]]:
    """What `import_records` was given, as items with their places. A string is a line of JSON."""
    if isinstance(records, Mapping | Record | Item | BaseMessage):
        yield "", records
        return
    if isinstance(records, str | bytes) or not isinstance(records, Iterable):
        raise InputError(f"records is {inputs.show(records)}. Pass a list of records, or an open JSON Lines file.")
    for number, item in enumerate(records, 1):
        if not isinstance(item, str | bytes):
            yield f"item {number}", item
        elif text := (item if isinstance(item, str) else textfiles.decode(item)).strip().lstrip("\ufeff"):
            yield f"line {number}", parsed(text)


def parsed(line: str) -> Any:
    """A line's JSON, or the error that says why it has none."""
    if bad := textfiles.undecoded(line):
        return InputError(f"{bad[1]} Save the file as UTF-8, or name its encoding.")
    try:
        return json.loads(line, strict=False)
    except json.JSONDecodeError as error:
        hint = " Write it with json.dump, not print." if "{'" in line[:3] else ""
        return InputError(f"It is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}.{hint}")
    except (ValueError, RecursionError):
        return InputError("It is nested too deeply, or holds a number that is too long.")


def read(items: Iterable[tuple[str, Any]], settings: Settings) -> list[Entry]:
    return [entry for place, item in items for entry in _entries(place, item, settings, 0)]


def _entries(place: str, item: Any, settings: Settings, depth: int) -> Iterator[Entry]:
    item = _plain(item)
    try:
        if isinstance(item, InputError):
            raise item
        if isinstance(item, list | tuple) and depth < _DEEPEST:
            if depth + bool(place) and any(_is_message(part) for part in item):
                yield from _conversation(place, item, {}, settings)
            else:
                for number, part in enumerate(item, 1):
                    yield from _entries(_within(place, f"item {number}"), part, settings, depth + 1)
        elif not isinstance(item, Mapping):
            raise InputError(f"{inputs.show(item)} is not {_SHAPES}.")
        elif lines.is_line(item):
            yield Entry(place, lines.read(_cleaned(item, settings), settings.limits))
        elif (messages := transcripts.messages_in(item)) is not None:
            yield from _conversation(place, messages, item, settings)
        elif _is_message(item):
            yield Entry(place, transcripts.read(item, {}, settings))
        elif statement := statements.read(item, settings):
            yield Entry(place, statement)
        elif name := next((name for name in _LISTS if isinstance(item.get(name), list | tuple)), None):
            yield from _entries(place, item[name], settings, depth)
        else:
            raise InputError(f"It is not {_SHAPES}: its fields are {inputs.show(list(item))}.")
    except InputError as error:
        yield Entry(place, error)
    except RecursionError:
        yield Entry(place, InputError("It is nested too deeply. Flatten it."))


def _conversation(
    place: str, messages: Iterable[Any], conversation: Mapping[str, Any], settings: Settings
) -> Iterator[Entry]:
    for number, given in enumerate(messages, 1):
        inner, message = _within(place, f"message {number}"), _plain(given)
        if isinstance(message, list | tuple) and len(message) == 2:
            message = {"role": message[0], "content": message[1]}
        try:
            if not isinstance(message, Mapping):
                raise InputError(f'{inputs.show(message)} is not a message: {{"role": "user", "content": "..."}}.')
            yield Entry(inner, transcripts.read(message, conversation, settings), place)
        except InputError as error:
            yield Entry(inner, error)


def _plain(item: Any) -> Any:
    if isinstance(item, Record):
        return item.to_json()
    if isinstance(item, Item):
        return item.dict()
    return item.model_dump() if isinstance(item, BaseMessage) else item


def _is_message(item: Any) -> bool:
    # A mem0 memory may have a role too.
    return isinstance(item, BaseMessage) or (
        isinstance(item, Mapping) and "memory" not in item and transcripts.is_message(item)
    )


def _cleaned(line: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """An export may come from a memory that did not redact. Metadata is left alone, as it is by a save."""
    try:
        json.dumps(line.get("details"), allow_nan=False)
    except (TypeError, ValueError):
        raise InputError(f"details is {inputs.show(line['details'])}, which JSON cannot hold.") from None

    def walk(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: (spoken if name in _WORDS else walk)(item) for name, item in value.items()}
        return [walk(item) for item in value] if isinstance(value, list | tuple) else value

    def spoken(value: Any) -> Any:
        return fields.scrubbed(value, lambda text: clean(text, settings))

    return {**walk({**line, "metadata": None}), "metadata": line.get("metadata")}


_WORDS = frozenset({"text", "quote", "original", "reason", "hidden", "situation", "outcome", "lesson"})


def _within(outer: str, inner: str) -> str:
    return f"{outer}, {inner}" if outer else inner
