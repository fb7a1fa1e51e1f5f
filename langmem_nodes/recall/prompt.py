"""One prompt from the system prompt, the memory block and the conversation, each within its share."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage

from langmem_nodes import inputs
from langmem_nodes.errors import InputError
from langmem_nodes.recall.history import FRAME_TOKENS, Scales, divide, is_system, shows
from langmem_nodes.recall.render import Line, fit
from langmem_nodes.settings import Settings
from langmem_nodes.text.tokens import Counter

_JOINT = "\n\n"
_JOINT_TOKENS = 2


@dataclass(frozen=True, slots=True)
class Prompt:
    messages: list[BaseMessage]
    report: dict[str, Any]
    """Tokens by part, what was left out, and whether the prompt is over its budget."""


class Layout:
    """How a conversation and a memory block share `max_tokens`."""

    def __init__(
        self,
        messages: Sequence[BaseMessage],
        system: str | SystemMessage | None,
        settings: Settings,
        count: Counter,
        trim: bool,
    ) -> None:
        if not (system is None or isinstance(system, str | SystemMessage)):
            raise InputError(f"system is {inputs.show(system)}. Pass a string or a SystemMessage.")
        self._settings, self._trim = settings, trim
        self.scales = Scales(count, settings.recall)
        self.system: list[BaseMessage] = (
            [SystemMessage(system) if isinstance(system, str) else system] if system else []
        )
        conversation = divide(messages)
        self.current = conversation.current
        self._earlier = conversation.earlier
        if trim:
            self.system += conversation.system
        else:
            leading = list(takewhile(is_system, messages))
            self.system += leading
            self._all = list(messages[len(leading) :])
        self.earlier_count = sum(map(len, self._earlier))

    def conversation(self, memory_tokens: int) -> list[BaseMessage]:
        """The messages to show beside a block of that size."""
        if not self._trim:
            return self._all
        total, shares = self._settings.max_tokens, self._settings.recall
        room = min(int(total * shares.history_share), self._shared_room() - memory_tokens)
        return [*self.scales.latest(self._earlier, room), *self.current]

    def memory_room(self, shown: Sequence[BaseMessage]) -> int:
        """The budget of the block beside those messages."""
        total, shares = self._settings.max_tokens, self._settings.recall
        if not self._trim:
            return int(total * shares.recalled_share)
        history = self.scales.tokens(shown) - self.scales.tokens(self.current)
        return max(self.floor, self._shared_room() - history)

    @property
    def floor(self) -> int:
        return int(self._settings.max_tokens * self._settings.recall.memory_floor)

    def _shared_room(self) -> int:
        total = self._settings.max_tokens
        fixed = max(self.scales.tokens(self.system), FRAME_TOKENS) + _JOINT_TOKENS + self.scales.tokens(self.current)
        return min(int(total * self._settings.recall.recalled_share), total - fixed)


def build(
    messages: Sequence[BaseMessage],
    *,
    system: str | SystemMessage | None,
    lines: Sequence[dict[str, Any]],
    settings: Settings,
    count: Counter,
    trim: bool = True,
) -> Prompt:
    """The messages for the model. `lines` is `Context._lines`, perhaps packed for more room than is left."""
    layout = Layout(messages, system, settings, count, trim)
    offered = [Line(**line) for line in lines]
    shown, most = layout.conversation(0), layout.memory_room(layout.current)
    # History gives way to memory, and what it then no longer shows is memory's to say, which may take more room.
    while True:
        visible = shows(shown)
        needed = [line for line in offered if not visible(line)]
        kept, text, tokens = fit(needed, most, count)
        fewer = layout.conversation(tokens)
        if len(fewer) >= len(shown) and tokens <= layout.memory_room(shown):
            break
        if len(fewer) >= len(shown) and layout.scales.tokens(fewer) >= layout.scales.tokens(shown):
            kept, text, tokens = fit(needed, layout.memory_room(shown), count)
            break
        shown = fewer
    current, conversation = layout.scales.tokens(layout.current), layout.scales.tokens(shown)
    # The block is counted already, and only its first row can run together with what comes before it.
    title = text.partition("\n")[0]
    total = layout.scales.tokens(_system_message(layout.system, title)) - count(title) + tokens + conversation
    parts = {"system": layout.scales.tokens(layout.system), "memory": tokens, "history": max(0, conversation - current)}
    report = {
        "max_tokens": settings.max_tokens,
        "tokens": {**parts, "turn": current, "total": total},
        "over_budget": total > settings.max_tokens,
        "messages_left_out": max(0, layout.earlier_count + len(layout.current) - len(shown)),
        "items_left_out": [id for line in needed[len(kept) :] for id in line.ids],
    }
    return Prompt([*_system_message(layout.system, text), *shown], report)


def _system_message(given: Sequence[BaseMessage], memory: str) -> list[BaseMessage]:
    """A single one, since not every provider takes several. The caller's part comes first, so that it can be cached."""
    contents = [content for content in (*(message.content for message in given), memory) if content]
    if not contents:
        return []
    first = given[0] if given and isinstance(given[0], SystemMessage) else SystemMessage("")
    if all(isinstance(content, str) for content in contents):
        return [first.model_copy(update={"content": _JOINT.join(map(str, contents))})]
    blocks = [block for content in contents for block in ([content] if isinstance(content, str) else content)]
    typed = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    return [first.model_copy(update={"content": typed})]
