"""Lessons within a turn: the tools at hand, the lessons added to tool results as a loop runs, and the votes on them.

A result's lessons are chosen once, when it is new, and stay with it, so each prompt begins with the one before.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from langmem_nodes._analysis.redaction import clean
from langmem_nodes._core.cache import Cache
from langmem_nodes._lessons import reminders, tool_results, triggers, votes
from langmem_nodes._lessons.attempts import attempt, attempts
from langmem_nodes._lessons.episode import Episode, Trigger, words_in
from langmem_nodes._lifecycle.branches import ANSWER
from langmem_nodes._lifecycle.prompt_mask import mask
from langmem_nodes._recall import outages
from langmem_nodes._recall.prompt import Prompt
from langmem_nodes._recall.renderer import LESSONS, Line
from langmem_nodes._repo import forgotten, privacy
from langmem_nodes._save import message_batches, withheld
from langmem_nodes._text.messages import role_of, turn_start
from langmem_nodes._text.terms import stop_words
from langmem_nodes._text.tokens import counter
from langmem_nodes._turn.turn import Turn
from langmem_nodes.records import Record, Status, digest

_LOOK_BACK = 64
"""How many of a thread's user messages are checked for having been withheld."""
_DAY = 24 * 60 * 60
_chosen: Cache[str, tuple[str, ...]] = Cache(16384, 7 * _DAY)
"""By result, the ids of its lessons. It outlasts a run, so a resumed loop shows the same ones."""
_shown: Cache[str, dict[str, str | None]] = Cache(4096, 7 * _DAY)
"""By turn, the lessons in its latest prompt, as `votes.cast` takes them."""


def note_tools(turn: Turn, tools: Iterable[Any]) -> None:
    """Say which tools the agent has, where they cannot be read from the graph. Each is a tool or a provider's dict."""
    fields = (tool.get("function", tool) if isinstance(tool, dict) else vars(tool) for tool in tools)
    turn.keep("tools", {str(tool["name"]): str(tool.get("description") or "") for tool in fields if "name" in tool})


def tools_at_hand(turn: Turn) -> dict[str, str]:
    """Each tool's description by its name: those that were noted, or else those of the graph's `ToolNode`s."""
    tools: dict[str, str] | None = turn.kept("tools")
    if tools is None:
        tools = {}
        for node in turn.run.nodes().values() if turn.run else ():
            tools |= {name: tool.description for name, tool in getattr(node, "tools_by_name", {}).items()}
    return tools


def reminded(turn: Turn, prompt: Prompt, lines: Sequence[Line]) -> Prompt:
    """The prompt, with lessons after the results that call for them. `lines` are those that its block was made from."""
    settings = turn.components.settings.lessons
    in_block = [line for line in lines if line.section == LESSONS and line.text in prompt.block]
    shown: dict[str, str | None] = {id: None for line in in_block for id in line.ids}
    messages, notes = list(prompt.messages), list[str]()
    if settings.enabled and settings.max_shown and turn.agent in turn.shared.advised_agents:
        for index, call, is_new in _results(messages):
            lessons = _lessons_for(turn, call, messages[index], is_new)
            room = settings.max_shown + len(in_block) - len(shown)
            lessons = [lesson for lesson in lessons if lesson.id not in shown][:room]
            messages[index] = reminders.with_note(messages[index], lessons)
            shown |= {lesson.id: call["id"] for lesson in lessons}
            notes += [reminders.note(lessons)] if lessons else []
    if shown or _shown.get(_key(turn)):
        _shown.put(_key(turn), shown)
    report = prompt.report
    if notes:
        added, tokens = sum(map(counter(turn.components.model_name), notes)), report["tokens"]
        tokens = tokens | {"turn": tokens["turn"] + added, "total": tokens["total"] + added}
        report = report | {"tokens": tokens, "over_budget": tokens["total"] > turn.components.settings.max_tokens}
    return replace(prompt, messages=messages, report=report)


def _results(messages: Sequence[BaseMessage]) -> list[tuple[int, Mapping[str, Any], bool]]:
    """Each tool result of the current turn: its index, its call, and whether the model has yet to answer it."""
    last_reply = max((index for index, message in enumerate(messages) if isinstance(message, AIMessage)), default=0)
    found: list[tuple[int, Mapping[str, Any], bool]] = []
    calls = {}
    for index in range(turn_start(messages) or 0, len(messages)):
        message = messages[index]
        if isinstance(message, AIMessage):
            calls = {call["id"]: call for call in message.tool_calls}
        elif isinstance(message, ToolMessage) and message.tool_call_id in calls:
            found.append((index, calls[message.tool_call_id], index > last_reply))
    return found


def _lessons_for(turn: Turn, call: Mapping[str, Any], result: Any, is_new: bool) -> list[Record]:
    key = digest(_key(turn), call["id"], call["name"], result.id or str(result.text))
    lessons: list[Record] | None = turn.kept(key)
    if lessons is None:
        ids = None if is_new else _chosen.get(key)
        if ids is None:
            lessons = _search(turn, call, result)
            _chosen.put(key, tuple(lesson.id for lesson in lessons))
        else:
            # Read again, which keeps out a lesson that has been forgotten meanwhile.
            lessons = _in_time(turn, partial(_still_active, turn, ids)) if ids else []
        turn.keep(key, lessons)
    return lessons


def _search(turn: Turn, call: Mapping[str, Any], result: ToolMessage) -> list[Record]:
    went, text = tool_results.read(result, turn.components.tool_failed)
    made = attempt(call, text, went, partial(clean, settings=turn.components.settings))
    tools = tools_at_hand(turn)
    if not reminders.is_worth_a_search(made, tools):
        return []

    def search() -> list[Record]:
        scope = turn.scope
        lessons = reminders.for_result(scope, made, tools)
        for space in scope.spaces:  # A count for a space that does not hold the lesson is dropped on writing.
            scope.components.access_counts.touch(space, lessons, scope.now())
        return lessons

    return _in_time(turn, search)


def _still_active(turn: Turn, ids: Sequence[str]) -> list[Record]:
    found = (turn.scope.find(id) for id in ids)
    return [record for _, record in filter(None, found) if record.status is Status.ACTIVE]


def _in_time(turn: Turn, read: Callable[[], list[Record]]) -> list[Record]:
    """A turn waits for a store that is down once, however long its loop."""
    if turn.kept("lessons are down"):
        return []
    found, down = outages.call_tiers(turn.offline_scope(None), {"lessons": read})
    turn.keep("lessons are down", bool(down))
    return found.get("lessons", [])


def to_learn_from(turn: Turn) -> list[BaseMessage]:
    """The user's conversation without their answers to interrupts, each of which would seem to begin a new turn."""
    own = [each for each in turn.said_by(turn.scope.owner) if not each.is_private]
    own = [each for each in own if not (each.message.id or "").startswith(ANSWER)]
    start = turn_start([each.message for each in own]) or 0
    if any(each.is_current and each.message.type == "ai" for each in own[start:]):
        # A message that is edited in place is still followed by the calls that its old words led to.
        own[start + 1 :] = [each for each in own[start + 1 :] if each.is_current]
    return [each.message for each in own]


def episodes(turn: Turn) -> list[Episode]:
    """What the finished turn teaches, with no word of an earlier turn that was withheld or has been forgotten."""
    scope, messages = turn.scope, to_learn_from(turn)
    start = turn_start(messages) or 0
    earlier = turn_start(messages[:start]) or 0
    if not triggers.may_teach(messages[earlier:]):
        return []
    spoken = [each for each in turn.said_by(scope.owner) if role_of(each.message) == "user"][-_LOOK_BACK:]
    said = message_batches.as_said(scope, spoken, turn.thread_id)[::-1]
    private = {each.message.id for each in spoken if each.is_private}
    off = {one.id for one in said if one.message_id in private}
    reasons = withheld.reasons(scope, privacy.load(scope, turn.thread_id), turn.thread_id, said, off, is_late=False)
    kept_out = {one.message_id for one in said if one.id in reasons}
    words = words_in(" ".join(one.text for one in said if one.id in reasons))
    words -= words_in(" ".join(one.text for one in said if one.id not in reasons))

    previous = messages[earlier:start]
    is_forgotten = mask(messages[earlier:], forgotten.load(scope))[: len(previous)] != previous
    if is_forgotten or any(message.id in kept_out for message in previous):
        messages.insert(start, HumanMessage(""))  # An empty turn stands before this one in its place.
    found = triggers.episodes(scope, messages, turn.thread_id, words - stop_words())
    log_id = said[-1].id if said else None
    return [replace(one, log_id=log_id) if one.trigger is Trigger.FEEDBACK else one for one in found]


def vote(turn: Turn, learned: Collection[str]) -> list[dict[str, Any]]:
    """Vote on the lessons that the finished turn was shown and followed. `learned` has those that it also taught."""
    shown = _shown.get(_key(turn))
    if not shown:
        return []
    messages, cleaned = to_learn_from(turn), partial(clean, settings=turn.components.settings)
    calls = attempts(messages[turn_start(messages) or 0 :], cleaned, turn.components.tool_failed)
    return votes.cast(turn.scope, shown, calls, _key(turn), learned)


def _key(turn: Turn) -> str:
    return digest(repr(turn.enter()), turn.thread_id, turn.agent, turn.key)
