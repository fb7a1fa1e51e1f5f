"""Hides forgotten sentences in the prompt's copy of a conversation. Pure: the thread itself is not changed."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from langmem_nodes import inputs
from langmem_nodes.records import digest
from langmem_nodes.saving.marks import repeats
from langmem_nodes.saving.secrets import redact
from langmem_nodes.store.cache import Cache
from langmem_nodes.text.messages import role_of, turn_start
from langmem_nodes.text.sentences import sentences
from langmem_nodes.text.strings import map_strings
from langmem_nodes.tiers.forgotten import Entry

MASK = "[forgotten]"

_DEEPEST = 100
"""Arguments nested deeper are passed on as they are, since following them could overflow the stack."""

# A thread's messages are masked again for every prompt. This holds only digests of the ones with nothing to hide.
_clean: Cache[str, bool] = Cache(size=8192, seconds=3600)


def mask(messages: Sequence[BaseMessage], entries: Sequence[Entry]) -> list[BaseMessage]:
    """The messages, with a copy in place of each that holds something forgotten."""
    if not entries:
        return list(messages)
    start = turn_start(messages)
    listed = {message for entry in entries for message in entry.messages}
    standing = _Hider([entry for entry in entries if not entry.retold])
    # The model has to see a request to forget until it has answered it.
    asking = start is not None and any(entry.asked == digest(messages[start].id) for entry in entries)
    masked = []
    for index, message in enumerate(messages):
        if asking and start is not None and index >= start:
            masked.append(message)
            continue
        if (key := digest(message.id)) in listed:
            hider = _Hider([entry for entry in entries if not entry.retold or key in entry.messages])
        elif start is not None and index >= start and (index == start or message.type == "tool"):
            # The user may say anything again, and the model needs this turn's tool results.
            masked.append(message)
            continue
        else:
            hider = standing
        masked.append(hider.message(message))
    return masked


class _Hider:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._sentences = {sentence for entry in entries for sentence in entry.sentences}
        self._key = digest([(entry.id, entry.text, entry.sentences) for entry in entries])

    def message(self, message: BaseMessage) -> BaseMessage:
        def hide(text: str) -> str:
            return self._text(text, logged=role_of(message) is not None)

        def hide_loosely(text: str) -> str:
            return self._text(text, logged=False)

        update: dict[str, Any] = {"content": _content(message.content, hide, hide_loosely)}
        if isinstance(message, AIMessage) and message.tool_calls:
            calls = [{**call, "args": map_strings(call["args"], hide_loosely, _DEEPEST)} for call in message.tool_calls]
            if calls != message.tool_calls:
                extras = {name: value for name, value in message.additional_kwargs.items() if name != "tool_calls"}
                update |= {"tool_calls": calls, "additional_kwargs": extras}
        return message if update == {"content": message.content} else message.model_copy(update=update)

    def _text(self, text: str, *, logged: bool) -> str:
        key = digest(self._key, logged, text)
        if _clean.get(key):
            return text
        # The log holds sentences as they were after redaction.
        for form in dict.fromkeys((redact(inputs.storable(text)), text)):
            hidden = form if logged else "\n".join(map(self._line, form.split("\n")))
            pieces, done = [], 0
            for start, end in sentences(hidden):
                if self._hides(hidden[start:end], logged):
                    pieces += [hidden[done:start], MASK]
                    done = end
            if (hidden := "".join(pieces) + hidden[done:]) != form:
                return hidden
        _clean.put(key, True)
        return text

    def _line(self, line: str) -> str:
        """The memory tools give each record a line with its id."""
        if any(entry.id in line for entry in self._entries):
            return MASK
        for entry in self._entries:
            line = line.replace(entry.text, MASK) if len(sentences(entry.text)) > 1 else line
        return line

    def _hides(self, sentence: str, logged: bool) -> bool:
        if digest(sentence) in self._sentences:
            return True
        # Tool calls, their results and a summariser's text are not in the log, so no digest lists them.
        return not logged and any(repeats(sentence, entry.text) for entry in self._entries)


def _content(content: Any, hide: Callable[[str], str], hide_loosely: Callable[[str], str]) -> Any:
    if isinstance(content, str):
        return hide(content)
    if isinstance(content, list):
        return [_content(block, hide, hide_loosely) for block in content]
    if isinstance(content, dict) and isinstance(content.get("text"), str):
        return {**content, "text": hide(content["text"])}
    if isinstance(content, dict) and content.get("type") == "tool_use":
        return {**content, "input": map_strings(content.get("input"), hide_loosely, _DEEPEST)}
    return content
