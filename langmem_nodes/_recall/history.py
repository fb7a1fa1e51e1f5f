"""The conversation as a model may be given it: counted, cut at safe places, with tool calls and results paired.

Claude refuses a thinking block when anything before it differs from the request that produced it. Leaving out all
the blocks up to some message is always allowed.
"""

import json
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage

from langmem_nodes._core.settings.root import RecallSettings
from langmem_nodes._recall.renderer import Line, letters
from langmem_nodes._text.content import without_reasoning, words_of
from langmem_nodes._text.messages import opens_turn, role_of, turn_start
from langmem_nodes._text.tokens import Counter

FRAME_TOKENS = 4
"""What a provider adds around each message."""

_NO_RESULT = "This call was interrupted and has no result."
_MEDIA = frozenset({"image", "image_url", "input_image", "audio", "input_audio", "video", "media", "file", "document"})
_CALLS = frozenset({"tool_use", "tool_call", "function_call"})
_DISTINCTIVE_CHARS = 100
_BLOCK = 128
_SPOKEN = frozenset({HumanMessage, AIMessage})
_UNCOUNTABLE = 100_000
"""What a message counts as when its data has a cycle, is nested too deep or is otherwise not JSON."""

Group = list[BaseMessage]
"""One message, or a tool call and its results."""


def divide(messages: Sequence[BaseMessage]) -> tuple[list[BaseMessage], list[Group], list[BaseMessage]]:
    """The system messages, the earlier turns, and the current turn from its user message on.

    It mends what providers refuse: a result away from its call, or without one, or twice; a call without a result.
    """
    system: list[BaseMessage] = []
    groups: list[Group] = []
    open_calls: dict[str | None, Group] = {}
    for message in messages:
        if is_system(message):
            system.append(message)
        elif isinstance(message, ToolMessage):
            open_calls.pop(message.tool_call_id, []).append(message)
        elif not isinstance(message, AIMessage) or _call_ids(message) or not _is_empty(message):
            groups.append([message])
            open_calls |= dict.fromkeys(_call_ids(message), groups[-1])
    for group in groups:
        ids = _call_ids(group[0])
        if len(ids) >= len(group):
            answered = {result.tool_call_id for result in group if isinstance(result, ToolMessage)}
            group += [ToolMessage(_NO_RESULT, tool_call_id=id, status="error") for id in ids if id not in answered]
    start = turn_start([group[0] for group in groups]) or 0
    earlier = [group for group in groups[:start] if len(group) > 1 or not _is_empty(group[0])]
    return system, earlier, list(chain(*groups[start:]))


def last_blocks(
    messages: Sequence[BaseMessage], count: Counter, room: int
) -> tuple[Sequence[BaseMessage], list[Sequence[BaseMessage]]]:
    """The start of a long thread, which cannot fit in `room` and need not be read; and the rest, in blocks.

    A block begins at the first turn after a round number of messages, so new messages do not move it.
    """
    start = turn_start(messages) or 0
    blocks: list[Sequence[BaseMessage]] = []
    end, least = len(messages), 0
    for mark in reversed(range(_BLOCK, start, _BLOCK)):
        first = next((index for index in range(mark, min(end, start)) if _opens_block(messages[index])), None)
        if first is None:
            continue
        blocks.insert(0, messages[first:end])
        for message in reversed(messages[first : min(end, start)]):
            if (least := least + _least_tokens(message, count)) > room:
                return messages[:first], blocks
        end = first
    return [], [messages[:end], *blocks]


def _opens_block(message: BaseMessage) -> bool:
    return opens_turn(message) and not _is_empty(message)


def _least_tokens(message: BaseMessage, count: Counter) -> int:
    """Only what no mending or shortening can take away."""
    if type(message) in _SPOKEN and isinstance(message.content, str) and not _is_empty(message):
        return FRAME_TOKENS + count(message.content)
    return 0


def system_messages(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Quick on thousands of messages, for which `isinstance` is not."""
    return [] if _SPOKEN.issuperset(map(type, messages)) else list(filter(is_system, messages))


def is_system(message: BaseMessage) -> bool:
    if type(message) in _SPOKEN:
        return False
    role = message.role if isinstance(message, ChatMessage) else None
    return isinstance(message, SystemMessage) or role in ("system", "developer")


class MessageCounter:
    """Counts the tokens of messages, and caches each message's count."""

    def __init__(self, count: Counter, settings: RecallSettings) -> None:
        self._count, self._settings = count, settings
        self._cache: dict[int, tuple[BaseMessage, int]] = {}

    def tokens(self, messages: Sequence[BaseMessage]) -> int:
        for message in messages:
            if id(message) not in self._cache:
                try:
                    self._cache[id(message)] = (message, self._message(message))
                except (RecursionError, ValueError):
                    self._cache[id(message)] = (message, _UNCOUNTABLE)
        return sum(self._cache[id(message)][1] for message in messages)

    def shortened(self, group: Group) -> Group:
        """The group with each long tool result cut to `recall.tool_result_tokens`."""
        return [group[0], *map(self._shortened, group[1:])]

    def _shortened(self, result: BaseMessage) -> BaseMessage:
        limit = self._settings.tool_result_tokens
        if limit is None or self.tokens([result]) <= limit + FRAME_TOKENS:
            return result
        text = words_of(result)[: limit * 8]
        while text and self._count(f"{text} [shortened]") > limit:
            text = text[: len(text) * limit // self._count(f"{text} [shortened]")]
        return result.model_copy(update={"content": f"{text} [shortened]"})

    def _message(self, message: BaseMessage) -> int:
        tokens = FRAME_TOKENS + self._content(message.content) + (self._count(message.name) if message.name else 0)
        for call in _calls(message):
            tokens += FRAME_TOKENS + self._json([call["name"], call["args"], call["id"]])
        return tokens

    def _content(self, content: Any) -> int:
        if isinstance(content, str):
            return self._count(content)
        if isinstance(content, list):
            return sum(map(self._content, content))
        kind = content.get("type") if isinstance(content, dict) else None
        if kind in _CALLS:
            return 0  # Counted from `tool_calls`.
        text = (content.get("text") or content.get("thinking")) if kind else None
        if isinstance(text, str):
            return self._count(text)
        if kind in _MEDIA or (kind and content.keys() & {"base64", "file_data"}):
            return self._settings.image_tokens
        return self._content(content["content"]) if kind and "content" in content else self._json(content)

    def _json(self, value: Any) -> int:
        return self._count(json.dumps(value, ensure_ascii=False, default=str, skipkeys=True))


class History:
    """The earlier turns. They are cut in large steps, so that a provider's cache of them lasts for many turns."""

    def __init__(self, groups: Sequence[Group], counter: MessageCounter, step: int, firsts: Collection[int]) -> None:
        """`firsts` has the `id()` of the first message of each of `last_blocks`."""
        self._firsts = firsts
        self._groups = [counter.shortened(group) for group in groups]
        self._costs = [counter.tokens(group) for group in self._groups]
        self._step = step

    def latest(self, room: int) -> list[BaseMessage]:
        """The end of the history that fits. It opens with a user message, as Anthropic requires."""
        groups, costs = self._groups, self._costs
        start, left = len(groups), room
        while start and costs[start - 1] <= left:
            start -= 1
            left -= costs[start]
        start = next((cut for cut in self._cuts() if cut >= start and self._cost_from(cut) <= room), start)
        # When the cut falls inside a turn, keep its question and its last steps if they fit.
        question = self._question(start)
        while start < len(groups) and not opens_turn(groups[start][0]):
            if question is not None and costs[question] + sum(costs[start:]) <= room:
                return list(chain(groups[question], *groups[start:]))
            start += 1
        return list(chain(*groups[start:]))

    def _cuts(self) -> list[int]:
        """Places at most a step apart. They are measured from a block's start, so new messages do not move them."""
        cuts, since = [0], 0
        for index, cost in enumerate(self._costs):
            if since and (since + cost > self._step or id(self._groups[index][0]) in self._firsts):
                cuts.append(index)
                since = 0
            since += cost
        return cuts

    def _cost_from(self, cut: int) -> int:
        """With the question of a turn that the cut falls inside, unless that is so long that the turn goes instead."""
        question = self._question(cut)
        extra = 0 if question is None or self._costs[question] > self._step else self._costs[question]
        return extra + sum(self._costs[cut:])

    def _question(self, cut: int) -> int | None:
        """The index of the user message that a cut inside a turn leaves behind."""
        if cut == len(self._groups) or opens_turn(self._groups[cut][0]):
            return None
        return next((index for index in reversed(range(cut)) if opens_turn(self._groups[index][0])), None)


def shows(messages: Sequence[BaseMessage]) -> Callable[[Line], bool]:
    """A test for lines that only repeat one of these messages."""
    spoken = [(role, message.id, words_of(message).strip()) for message in messages if (role := role_of(message))]
    whole = {(role, text) for role, _, text in spoken}
    by_id = {(role, id): text for role, id, text in spoken if id}

    def visible(line: Line) -> bool:
        if not line.said or not spoken:
            return False
        role, id, words = line.said
        if (role, words) in whole:
            return True
        text = by_id.get((role, id))
        if text is not None:
            # Threads may reuse ids. The words may differ too, by a redacted secret or a forgotten sentence.
            return words[:20] in text or words[-20:] in text or letters(words) in letters(text)
        return len(words) >= _DISTINCTIVE_CHARS and any(role == speaker and words in text for speaker, text in whole)

    return visible


def _calls(message: BaseMessage) -> list[Any]:
    if type(message) is HumanMessage or not isinstance(message, AIMessage):
        return []
    return [*message.tool_calls, *message.invalid_tool_calls]


def _call_ids(message: BaseMessage) -> list[str]:
    calls = _calls(message)
    return list(dict.fromkeys(call["id"] for call in calls if call["id"])) if calls else []


def _is_empty(message: BaseMessage) -> bool:
    return not (message.content.strip() if isinstance(message.content, str) else message.content)


_THINKING = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
_STANDS_ALONE = ("text", "output_text", "refusal", "function_call", "tool_call")
"""Items of OpenAI's Responses API that can be sent without the reasoning that led to them."""


def without_thinking(messages: Sequence[BaseMessage], until: int) -> list[BaseMessage]:
    """The messages, with no thinking in those before the index `until`. One that held nothing else is left out."""
    kept = []
    for message in messages[:until]:
        if isinstance(message, AIMessage) and isinstance(message.content, list):
            answer = _strip_thinking(message.content)
            if len(answer) < len(message.content):
                if not (answer or message.tool_calls or message.invalid_tool_calls):
                    continue
                message = message.model_copy(update={"content": answer or ""})
        kept.append(message)
    return [*kept, *messages[until:]]


def without_tagged_reasoning(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The messages, without what earlier turns' replies have between tags such as `<think>`."""
    kept = list(messages)
    for index, message in enumerate(messages[: turn_start(messages) or 0]):
        if "<" in message.content and isinstance(message, AIMessage) and isinstance(message.content, str):
            answer = without_reasoning(message.content)
            if answer != message.content and (answer or message.tool_calls):
                kept[index] = message.model_copy(update={"content": answer})
    return kept


def _strip_thinking(content: list[Any]) -> list[Any]:
    answer = [block for block in content if _type(block) not in _THINKING]
    if not any(_type(block) == "reasoning" and str(block.get("id")).startswith("rs_") for block in content):
        return answer
    # OpenAI refuses an item's id without its reasoning item, and the calls of its own tools cannot do without an id.
    if all(_type(block) in _STANDS_ALONE for block in answer):
        return [_without_item_id(block) for block in answer]
    return content


def _type(block: Any) -> Any:
    if not isinstance(block, dict):
        return "text"
    return _type(block.get("value")) if block.get("type") == "non_standard" else block.get("type")


def _without_item_id(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    if block["type"] == "tool_call":  # Its own `id` is the call's, which the result refers to.
        return {**block, "extras": {key: value for key, value in block.get("extras", {}).items() if key != "item_id"}}
    return {key: value for key, value in block.items() if key != "id"}
