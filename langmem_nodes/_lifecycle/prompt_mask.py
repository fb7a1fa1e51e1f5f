"""Hides forgotten sentences in the prompt's copy of a conversation. Pure: the thread itself is not changed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from langmem_nodes._analysis.redaction import redact
from langmem_nodes._core import arguments
from langmem_nodes._core.cache import Cache
from langmem_nodes._repo.forgotten import Entry
from langmem_nodes._save.marks import repeats
from langmem_nodes._text import echoes
from langmem_nodes._text.content import words_of
from langmem_nodes._text.echoes import Said, Span
from langmem_nodes._text.messages import opens_turn, role_of, turn_start
from langmem_nodes._text.sentences import sentences
from langmem_nodes._text.strings import map_strings
from langmem_nodes.records import digest

MASK = "[forgotten]"

_BLANK = Said("tool", "")
_SUMMARY_REACH = 4
_DEEPEST = 100
"""Arguments nested deeper are passed on as they are, since following them could overflow the stack."""

# A thread's messages are masked again for every prompt. This holds only digests of the ones with nothing to hide.
_clean: Cache[str, bool] = Cache(size=8192, seconds=3600)


def mask(messages: Sequence[BaseMessage], entries: Sequence[Entry], *, is_end: bool = False) -> list[BaseMessage]:
    """The messages, with a copy in place of each that holds something forgotten.

    `is_end` says that they are only the end of their thread, whose start may have held anything.
    """
    whole = {message for entry in entries if entry.hides_whole for message in entry.messages}
    masked = _mask_listed(messages, [entry for entry in entries if not (entry.shared or entry.hides_whole)])
    masked = _mask_whole(masked, whole) if whole else masked
    unlisted = [entry for entry in entries if not entry.retold and (entry.text or entry.traces)]
    return _mask_found(masked, unlisted, is_end) if unlisted else masked


def _mask_whole(messages: Sequence[BaseMessage], listed: set[str]) -> list[BaseMessage]:
    """Blank the listed messages, and the tool traffic of their turns. The turn that is running needs its own."""
    start, masked = turn_start(messages) or 0, list(messages)
    is_in_listed_turn = False
    for index, message in enumerate(messages[:start]):
        is_listed = digest(message.id) in listed
        is_in_listed_turn = is_listed if role_of(message) == "user" else is_in_listed_turn
        is_traffic = message.type == "tool" or bool(getattr(message, "tool_calls", None))
        # A summariser's message stands for those before it, which the thread no longer has.
        is_summary = opens_turn(message) and role_of(message) is None and _opens_listed(messages[index + 1 :], listed)
        if is_listed or is_summary or (is_in_listed_turn and is_traffic):
            blank = _rewritten(message, lambda text: text and MASK, lambda _: MASK)
            # A picture says as much as its caption.
            masked[index] = blank.model_copy(update={"content": MASK}) if role_of(message) == "user" else blank
    return masked


def _opens_listed(following: Sequence[BaseMessage], listed: set[str]) -> bool:
    return any(digest(message.id) in listed for message in following[:_SUMMARY_REACH])


def _mask_found(messages: list[BaseMessage], entries: Sequence[Entry], is_end: bool) -> list[BaseMessage]:
    """Hide what no digest lists: repeats of a tenant's records, and texts that were never in the log."""
    start = turn_start(messages)
    # A user's repeat of a code is hidden only once they have been told it.
    texts = [Said("assistant", entry.text) for entry in entries if is_end and entry.found_by_words and entry.text]
    message_of: list[int | None] = [None] * len(texts)
    unlogged: set[int] = set()
    question = ""
    for index, message in enumerate(messages):
        is_current = start is not None and index >= start
        question = words_of(message) if role_of(message) == "user" else question
        for said in _texts(message):
            # The user may say anything again, and the model needs this turn's tool calls and their results.
            if is_current and said.role != "assistant":
                continue
            if not is_current and (said.role == "tool" or role_of(message) is None):
                unlogged.add(len(texts))
            message_of.append(index)
            texts.append(said._replace(question=question))

    if not any(entry.found_by_words and entry.text for entry in entries):
        # Only what is not in the log is looked at, so the rest need not be indexed.
        texts = [said if place in unlogged else _BLANK for place, said in enumerate(texts)]
    conversation = echoes.Conversation(texts)
    ids = {digest(message.id) for message in messages}
    spans: dict[int, set[Span]] = defaultdict(set)
    for entry in entries:
        if entry.text:
            found = conversation.find(entry.text, entry.rivals.values(), private=not entry.found_by_words)
            for place in found if entry.found_by_words else unlogged.intersection(found):
                spans[place].update(echo.span for echo in found[place])
            continue
        # Traces last for ever, so in a thread that never held a user's record only a summary is suspected of it.
        in_this_thread = entry.shared or is_end or not ids.isdisjoint(entry.messages)
        for place in unlogged:
            if in_this_thread or texts[place].role != "tool":
                spans[place].update(echoes.traced(entry.traces, texts[place].text))

    masked = list(messages)
    for place, hidden in spans.items():
        if hidden and (held_in := message_of[place]) is not None:
            text = texts[place].text
            masked[held_in] = _replaced(masked[held_in], text, echoes.without(text, sorted(hidden), MASK))
    return masked


def _texts(message: BaseMessage) -> list[Said]:
    """Every text in a message. A summariser's counts as the assistant's; a system prompt and arguments as a tool's."""
    found: list[Said] = []

    def words(text: str) -> str:
        by_program = message.type in ("tool", "system")
        found.append(Said("user" if role_of(message) == "user" else "tool" if by_program else "assistant", text))
        return text

    def argument(text: str) -> str:
        found.append(Said("tool", text))
        return text

    _rewritten(message, words, argument)
    return found


def _replaced(message: BaseMessage, old: str, new: str) -> BaseMessage:
    def change(text: str) -> str:
        return new if text == old else text

    return _rewritten(message, change, change)


def _mask_listed(messages: Sequence[BaseMessage], entries: Sequence[Entry]) -> list[BaseMessage]:
    """Hide the sentences that the user's own entries list."""
    if not entries:
        return list(messages)
    start = turn_start(messages)
    listed = {message for entry in entries for message in entry.messages}
    standing = _Hider([entry for entry in entries if not entry.retold])
    # The model has to see a request to forget until it has answered it.
    asking = start is not None and any(entry.asked == digest(messages[start].id) for entry in entries)
    masked = []
    for index, message in enumerate(messages):
        key = digest(message.id)
        is_current = start is not None and index >= start
        # The user may say anything again, and the model needs this turn's tool results.
        is_new_input = key not in listed and (index == start or message.type == "tool")
        if is_current and (asking or is_new_input):
            masked.append(message)
        elif key in listed:
            hider = _Hider([entry for entry in entries if not entry.retold or key in entry.messages])
            masked.append(hider.message(message))
        else:
            masked.append(standing.message(message))
    return masked


class _Hider:
    """Masks what some entries list, in any message."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._sentences = {sentence for entry in entries for sentence in entry.sentences}
        self._key = digest([(entry.id, entry.text, entry.sentences) for entry in entries])

    def message(self, message: BaseMessage) -> BaseMessage:
        def hide(text: str) -> str:
            return self._text(text, logged=role_of(message) is not None)

        def hide_loosely(text: str) -> str:
            return self._text(text, logged=False)

        return _rewritten(message, hide, hide_loosely)

    def _text(self, text: str, *, logged: bool) -> str:
        key = digest(self._key, logged, text)
        if _clean.get(key):
            return text
        # The log holds sentences as they were after redaction.
        for form in dict.fromkeys((redact(arguments.storable(text)), text)):
            hidden = form if logged else "\n".join(map(self._line, form.split("\n")))
            spans = [(start, end) for start, end in sentences(hidden) if self._hides(hidden[start:end], logged)]
            if (hidden := echoes.without(hidden, spans, MASK)) != form:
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


def _rewritten(message: BaseMessage, words: Callable[[str], str], argument: Callable[[str], str]) -> BaseMessage:
    """The message, or a copy if one of the functions changes its words or the arguments of its tool calls."""
    update: dict[str, Any] = {"content": _content(message.content, words, argument)}
    if isinstance(message, AIMessage) and message.tool_calls:
        calls = [{**call, "args": map_strings(call["args"], argument, _DEEPEST)} for call in message.tool_calls]
        if calls != message.tool_calls:
            extras = {name: value for name, value in message.additional_kwargs.items() if name != "tool_calls"}
            update |= {"tool_calls": calls, "additional_kwargs": extras}
    return message if update == {"content": message.content} else message.model_copy(update=update)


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
