"""Chat transcripts: OpenAI's messages in all their forms, ChatGPT's data export, and LangChain's messages."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from langmem_nodes import inputs
from langmem_nodes.errors import InputError
from langmem_nodes.saving.conversation import clean
from langmem_nodes.settings import Settings
from langmem_nodes.transfer import fields

_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant", "model": "assistant"}
_UNSPOKEN = frozenset({"system", "developer", "tool", "function", "function_call", "function_call_output", "reasoning"})
_TIMES = ("created_at", "timestamp", "create_time", "created", "date", "at")
_THREADS = ("thread_id", "conversation_id", "session_id")


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    role: str | None
    """`None` for system prompts and tool traffic, which are not logged."""
    text: str = ""
    id: str | None = None
    speaker: str | None = None
    at: datetime | None = None
    thread_id: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    user: str | None = None


def is_message(data: Mapping[str, Any]) -> bool:
    return "role" in data or str(data.get("type")) in (*_ROLES, *_UNSPOKEN)


def messages_in(data: Mapping[str, Any]) -> list[Any] | None:
    """The messages of a conversation; `None` for anything else."""
    if isinstance(data.get("mapping"), Mapping):
        return list(_branch(data["mapping"], data.get("current_node")))[::-1]
    return list(data["messages"]) if isinstance(data.get("messages"), list | tuple) else None


def read(data: Mapping[str, Any], conversation: Mapping[str, Any], settings: Settings) -> Message:
    """What a message leaves out is taken from its conversation."""
    if isinstance(data.get("data"), Mapping):
        data = {**data["data"], "type": data.get("type")}
    named = str(fields.first(data, "role", "type")).strip().lower()
    if named not in _ROLES and named not in _UNSPOKEN:
        raise InputError(f"role is {inputs.show(data.get('role'))}. Use user, assistant, system or tool.")
    extra = data.get("additional_kwargs")
    if named in _UNSPOKEN or (isinstance(extra, Mapping) and extra.get("lc_source")):
        return Message(role=None)
    if not data.keys() & {"content", "text", "tool_calls", "function_call"}:
        raise InputError('The message has no "content".')
    metadata: dict[str, Any] = {}
    for part in (conversation, data):
        given = fields.scrubbed(part.get("metadata") or None, partial(clean, settings=settings))
        metadata |= inputs.metadata(given, settings.limits)
    if isinstance(title := conversation.get("title"), str):
        metadata.setdefault("title", clean(title, settings))
    return Message(
        role=_ROLES[named],
        text=_text(fields.first(data, "content", "text")),
        id=fields.label(data, "id", "message_id"),
        speaker=fields.label(data, "name"),
        at=fields.time(data, *_TIMES) or fields.time(conversation, *_TIMES),
        thread_id=fields.label(data, *_THREADS) or fields.label(conversation, *_THREADS, "id"),
        metadata=metadata,
        user=fields.label(data, "user_id") or fields.label(conversation, "user_id", "user"),
    )


def _text(content: Any) -> str:
    """The words of a string or of content blocks. Images, audio and files have none."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list | tuple):
        raise InputError(f"content is {inputs.show(content)}. Write a string, or a list of content blocks.")
    texts = []
    for block in content:
        spoken = isinstance(block, Mapping) and block.get("type", "text") in ("text", "input_text", "output_text")
        text = block.get("text") if spoken else block
        text = text.get("value") if spoken and isinstance(text, Mapping) else text
        texts += [text] if isinstance(text, str) and text else []
    return "\n".join(texts)


def _branch(nodes: Mapping[str, Any], id: Any) -> Iterator[dict[str, Any]]:
    """ChatGPT keeps a tree of edits and retries. This is the branch that the user saw last, newest first."""
    seen: set[str] = set()
    id = id or next(reversed(list(nodes)), None)
    try:
        while id in nodes and id not in seen:
            seen.add(id)
            if message := nodes[id].get("message"):
                spoken = message.get("recipient") in (None, "all")
                yield {
                    "id": message.get("id"),
                    "role": message["author"]["role"] if spoken else "tool",
                    "content": message["content"].get("parts"),
                    "create_time": message.get("create_time"),
                }
            id = nodes[id].get("parent")
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"The node {inputs.show(id)} of its mapping is not a ChatGPT message.") from None
