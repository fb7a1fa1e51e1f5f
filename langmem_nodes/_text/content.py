"""The words in a message's content: its text blocks, without a model's reasoning and without encoded data."""

import re
from itertools import pairwise

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

DATA = "[data]"

_TEXT_BLOCKS = ("text", "input_text", "output_text")
_TAGS = "think|thinking|thought|reasoning|reflection|scratchpad|seed:think"
# Only where a line begins. In the middle of one, the assistant is talking about the tag.
_REASONING = re.compile(rf"(?:^|\n)[ \t]*<({_TAGS})>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(rf"<(?:{_TAGS})>", re.IGNORECASE)
# Some chat templates write the opening tag themselves, so that the reply has only the closing one.
_CLOSING = re.compile(r"(?<![`'\"\s])</think>|(?<=\n)</think>")
_FENCE = re.compile(r"(```.*?(?:```|\Z))", re.DOTALL)
_BASE64 = "A-Za-z0-9+/_-"
_DATA_URL = re.compile(
    rf"(\bdata:[\w.+/-]{{0,100}}(?:;[\w.=-]{{1,60}}){{0,4}};base64,)\s?"
    rf"[%{_BASE64}]{{16,}}+(?:(?:\r?\n[{_BASE64}]{{60,}}+)++(?:\r?\n[{_BASE64}]++(?==))?)?={{0,2}}",
    re.IGNORECASE,
)
# A run with a dot beside it is part of a token, which redaction has to see whole.
_BARE_DATA = re.compile(
    rf"(?<![.{_BASE64}])[{_BASE64}]{{60,}}+(?:\r?\n[{_BASE64}]{{60,}}+)*+(?:\r?\n[{_BASE64}]++(?==))?={{0,2}}(?!\.\w)"
)
_SHORTEST_DATA = 256
_MIXED = re.compile(r"[a-z][A-Z]")


def plain_text(message: BaseMessage) -> str:
    """The text blocks run together, as `message.text` has them. It is what tells two wordings of a message apart."""
    return "".join(_blocks(message))


def words_of(message: BaseMessage) -> str:
    """What a person would say that the message says."""
    if type(message) is HumanMessage and isinstance(message.content, str):  # It is slow to say that it has no `role`.
        return _without_data(message.content)
    is_reply = isinstance(message, AIMessage) or getattr(message, "role", None) in ("assistant", "ai")
    blocks = _blocks(message)
    pieces = blocks[:1]
    for before, after in pairwise(blocks):
        # A provider cuts a reply's sentences into blocks to cite their parts.
        goes_on = is_reply and (before[-1].isspace() or not after[0].isalnum())
        pieces += [after] if goes_on or before[-1] == "\n" or after[0] == "\n" else ["\n", after]
    text = "".join(pieces)
    return _without_data(without_reasoning(text) if is_reply else text)


def without_reasoning(reply: str) -> str:
    """A reply without what the model wrote to itself between tags such as `<think>`."""
    if "<" not in reply:
        return reply
    rest = reply
    if (closing := _CLOSING.search(rest)) and not _OPENING.search(rest, 0, closing.start()):
        rest = rest[closing.end() :] if "```" not in rest[: closing.start()] else rest
    while opening := _REASONING.match(rest.lstrip()):  # First, since reasoning may itself hold a code fence.
        rest = rest.lstrip()[opening.end() :]
    parts = _FENCE.split(rest)
    parts[::2] = [_REASONING.sub(lambda found: "" if found[0].endswith(">") else found[0], p) for p in parts[::2]]
    rest = "".join(parts)
    return reply if rest == reply else rest.strip()


def _without_data(text: str) -> str:
    text = _DATA_URL.sub(rf"\1{DATA}", text) if "base64," in text else text
    if len(text) < _SHORTEST_DATA:
        return text
    return _BARE_DATA.sub(lambda run: DATA if _is_data(run[0]) else run[0], text)


def _is_data(run: str) -> bool:
    """A gene, a hash and a row of dashes are as long, but have letters of one case or none."""
    return len(run) >= _SHORTEST_DATA and bool(_MIXED.search(run))


def _blocks(message: BaseMessage) -> list[str]:
    if isinstance(message.content, str):
        return [message.content]
    texts = []
    for block in message.content:
        text = block if isinstance(block, str) else block.get("text") if block.get("type") in _TEXT_BLOCKS else None
        if text and isinstance(text, str):
            texts.append(text)
    return texts
