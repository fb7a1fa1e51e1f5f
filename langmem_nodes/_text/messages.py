"""Reading chat messages: who spoke, and where the current turn begins."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, ToolMessage, convert_to_messages

from langmem_nodes._core import arguments
from langmem_nodes._text.language import LANGUAGES, cues
from langmem_nodes.errors import InputError

BLOCK_START, BLOCK_END = "<recalled_memory>\n", "\n</recalled_memory>\n\n"
HAS_BLOCK = "langmem_block"
"""The key in `additional_kwargs` of a prompt's copy of the user's message, which opens with the memory block."""

_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant"}


def as_messages(value: Any) -> list[BaseMessage]:
    """Messages from anything that LangGraph accepts as them: objects, dicts, (role, text) pairs or strings."""
    pair = isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str) and value[0] in _ROLES
    single = pair or isinstance(value, str | Mapping | BaseMessage) or not isinstance(value, Iterable)
    messages: list[Any] = [value] if single else list(value)
    # Each node reads the whole thread, so its few classes are tested, and not each of its messages.
    if not all(issubclass(kind, BaseMessage) for kind in set(map(type, messages))):
        messages = list(map(_as_message, messages))
    return [_without_block(message) if HAS_BLOCK in message.additional_kwargs else message for message in messages]


def _as_message(message: Any) -> BaseMessage:
    try:
        return message if isinstance(message, BaseMessage) else convert_to_messages([message])[0]
    except (ValueError, TypeError, KeyError, NotImplementedError) as error:
        raise InputError(
            f"{arguments.show(message)} is not a message. Pass a LangChain message, a string, "
            'or {"role": "user", "content": "..."}.'
        ) from error


def _without_block(message: BaseMessage) -> BaseMessage:
    """An app may pass a prompt on to another agent, or to `observe`. The memory in it is not what the user said."""
    content = message.content
    if isinstance(content, list):
        content = [part for part in content if not (isinstance(part, dict) and BLOCK_START in part.get("text", ""))]
    elif BLOCK_END in content:
        content = content.partition(BLOCK_START)[0] + content.partition(BLOCK_END)[2]
    notes = {name: value for name, value in message.additional_kwargs.items() if name != HAS_BLOCK}
    return message.model_copy(update={"content": content, "additional_kwargs": notes})


def role_of(message: BaseMessage) -> str | None:
    """`"user"` or `"assistant"`; `None` for system prompts, tool results and what a summariser wrote."""
    if message.additional_kwargs.get("lc_source"):
        return None
    if type(message) is AIMessage:  # Ten times as quick as an `isinstance` that fails.
        return "assistant"
    if isinstance(message, HumanMessage):
        return None if isinstance(message.content, str) and _summary_heading().match(message.content) else "user"
    if isinstance(message, AIMessage):
        return "assistant"
    return _ROLES.get(message.role) if isinstance(message, ChatMessage) else None


@cache
def _summary_heading() -> re.Pattern[str]:
    """A heading with text after it. Hand-written summarising nodes mark their message in no other way."""
    headings = "|".join(cues(code)["messages"]["summary"] for code in LANGUAGES)
    return re.compile(rf"[#*\[( ]{{0,4}}(?:{headings})[^:：\n?？.]{{0,24}}[:：\n]\s*+\S", re.IGNORECASE)


def opens_turn(message: BaseMessage) -> bool:
    """A user message does, and so does a summary of earlier turns."""
    return isinstance(message, HumanMessage) or role_of(message) == "user"


def turn_start(messages: Sequence[BaseMessage]) -> int | None:
    """The index of the last user message."""
    return next((i for i in range(len(messages) - 1, -1, -1) if role_of(messages[i]) == "user"), None)


def tool_calls_open(messages: Sequence[BaseMessage]) -> bool:
    """Whether the last thing that happened is a tool call without its result."""
    answered = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            return isinstance(message, AIMessage) and any(call["id"] not in answered for call in message.tool_calls)
        answered.add(message.tool_call_id)
    return False
