"""Which of a thread's messages a run brought, which a prompt may show, and which are a user's own. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from langmem_nodes._repo.thread_records import Arrival, Options, Thread, id_key
from langmem_nodes._save.message_batches import Dated
from langmem_nodes._text.content import plain_text
from langmem_nodes._text.messages import as_messages, opens_turn, role_of, turn_start
from langmem_nodes._turn.ownership import field
from langmem_nodes._turn.run import RunInput, Words
from langmem_nodes.errors import InputError
from langmem_nodes.records import digest

_LONGEST_ID = 4096
_MOST_BEFORE = 64
"""Enough for the last few things said, with the tool calls between them."""


def messages_in(state: Any, messages_key: str, run: RunInput | None = None) -> Sequence[BaseMessage]:
    """With the `run`, the part of the thread that its last node has read is not looked at again.

    Nodes share the result: even copying a long thread takes time, as it touches each message.
    """
    held = state if isinstance(state, list) else field(state, messages_key)
    if run is None or type(held) is not list:
        return as_messages(held) if held else []
    read = run.last_read if _begins_with(held, run.last_read) else []
    run.last_read = read = read + as_messages(held[len(read) :]) if len(held) > len(read) else read
    return read


def _begins_with(messages: Sequence[Any], start: list[BaseMessage]) -> bool:
    """Whether a list begins with these messages. A list's `==` does not touch those that are the same objects."""
    if not start or len(messages) < len(start) or messages[len(start) - 1] is not start[-1]:
        return not start
    try:
        return start == (messages if len(messages) == len(start) else messages[: len(start)])
    except (ValueError, RecursionError):  # A message was replaced, and has an artifact that cannot be compared.
        return False


def message_key(messages: Sequence[BaseMessage], index: int) -> str:
    """Stands for one wording of one message. Its index serves as the id of a message that has none."""
    return digest(messages[index].id or index, plain_text(messages[index]))


def message_id(messages: Sequence[BaseMessage], index: int) -> str:
    id = messages[index].id
    return _short_id(id) if id else message_key(messages, index)


def _short_id(id: str) -> str:
    return id if len(id) <= _LONGEST_ID else digest(id)


def _message_ids(messages: Sequence[BaseMessage]) -> list[str]:
    ids = list(map(attrgetter("id"), messages))
    if all(ids) and max(map(len, ids), default=0) <= _LONGEST_ID:
        return ids
    return [message_id(messages, index) for index in range(len(messages))]


def user_messages(messages: Sequence[BaseMessage]) -> Iterator[tuple[int, str]]:
    """The index and the key of each, newest first."""
    for index in reversed(range(len(messages))):
        if role_of(messages[index]) == "user":
            yield index, message_key(messages, index)


class Brought(NamedTuple):
    """A message of the state whose words came in the run's input."""

    key: str
    id: str
    """Its own, or the original's if a node has copied it."""
    is_history: bool
    """The input also has a reply to it."""
    is_repeat: bool
    """The thread had a message with these words already."""


class RunMessages:
    """Tells the messages that came in a run's input from the thread's earlier ones and from those that nodes wrote."""

    def __init__(self, run: RunInput, messages_key: str) -> None:
        self.words = run.words(messages_key)
        self._given = run.messages(messages_key)
        self._is_resume = run.is_resume(messages_key)
        self._by_text = {each.text.strip(): each for each in self.words}
        self._by_id = {_short_id(each.message_id): each for each in self.words if each.message_id}
        self._originals: dict[str, str] = {}
        self.earlier: set[str] = set()
        """The ids of the messages that the thread had before the run."""
        self.last_earlier: str | None = None
        self._start: list[BaseMessage] = []
        """Those of them that stand before anything that the run has brought."""
        self._has_start: Sequence[BaseMessage] = ()
        """The last messages that were seen to begin with those."""
        try:
            self.first = messages_in(run.first_state, messages_key, run)
        except InputError:
            self.first = []  # The first node has a state type of its own.
        self._divide_first_state(run)

    def _divide_first_state(self, run: RunInput) -> None:
        """The graph has given ids to the input's messages that had none, so those are found by their words."""
        without_id: defaultdict[str, list[Words]] = defaultdict(list)
        for each in self.words:
            if each.is_message and not each.message_id:
                without_id[each.text].append(each)
        left = sum(map(len, without_id.values()))
        ids = _message_ids(self.first)
        for message, id in zip(reversed(self.first), reversed(ids), strict=True):
            if not left:
                break
            if id not in self._by_id and role_of(message) == "user":
                content = run.first_contents.get(id, message.content)
                if same := without_id.get(content if isinstance(content, str) else plain_text(message)):
                    self._by_id[id] = same.pop()
                    left -= 1
        self.earlier = set(ids)
        self.earlier.difference_update(self._by_id)
        # Each pass over a long thread counts. Mostly all that is not earlier stands at the end.
        count = len(self.earlier)
        if not self.earlier.isdisjoint(ids[count:]):
            count = len(list(takewhile(self.earlier.__contains__, ids)))
        for id in filter(self._by_id.__contains__, reversed(ids[count:])):
            self._originals.setdefault(self._by_id[id].text, id)
        self.last_earlier = next(filter(self.earlier.__contains__, reversed(ids)), None)
        self._start = list(self.first[:count])

    def brought(self, messages: Sequence[BaseMessage]) -> list[Brought]:
        """Oldest first."""
        found: list[Brought] = []
        skipped = 0
        if messages is self._has_start or _begins_with(messages, self._start):
            skipped, self._has_start = len(self._start), messages
        for index in reversed(
            [index for index in range(skipped, len(messages)) if messages[index].id not in self.earlier]
        ):
            message, id = messages[index], message_id(messages, index)
            if id in self.earlier or role_of(message) != "user":
                continue
            given = self._by_id.get(id)
            if not given and (given := self._by_text.get(plain_text(message).strip())):
                id = self._originals.setdefault(given.text, id)
            if given:
                is_repeat = bool(found) and self._was_said_earlier(given.text)
                found.append(Brought(message_key(messages, index), id, given.is_history, is_repeat))
        return found[::-1]

    def _was_said_earlier(self, text: str) -> bool:
        return any(each.id in self.earlier and plain_text(each) == text for each in self.first)

    def added_keys(self, messages: Sequence[BaseMessage], on_record: Collection[str]) -> list[str]:
        """The keys of all that the run has put in the thread, in any role."""
        keys = [each.key for each in (*self.brought(self.first), *self.brought(messages))]
        if self._is_resume and self.first:
            return keys + self._keys_where(messages, is_earlier=False)
        # A client that sends the thread's messages again sends its replies too.
        skipped = ("user", "assistant") if any(key in on_record for key in keys) else ("user",)
        others = {(each.type, plain_text(each)) for each in self._given if role_of(each) not in skipped}
        for index in range(max(0, len(self.first) - len(self._given)), len(self.first)):
            if (self.first[index].type, plain_text(self.first[index])) in others:
                keys.append(message_key(self.first, index))
        return keys

    def earlier_keys(self, messages: Sequence[BaseMessage]) -> list[str]:
        """The keys of the messages that opened the thread's earlier turns."""
        if self.first:
            return self._keys_where(self.first, is_earlier=True)
        # Only a subgraph has the messages, so all but what the run has brought counts as earlier.
        brought = {each.key for each in self.brought(messages)}
        keys = (message_key(messages, index) for index, each in enumerate(messages) if opens_turn(each))
        return [key for key in keys if key not in brought]

    def _keys_where(self, messages: Sequence[BaseMessage], *, is_earlier: bool) -> list[str]:
        keys = []
        for index, message in enumerate(messages):
            if (message_id(messages, index) in self.earlier) == is_earlier and (opens_turn(message) or not is_earlier):
                keys.append(message_key(messages, index))
        return keys


def visible(messages: Sequence[BaseMessage], hidden: Collection[str]) -> Sequence[BaseMessage]:
    """Without the hidden messages, and without what was answered to them."""
    if not hidden:
        return messages
    shown, is_in_hidden_turn = [], False
    for index, message in enumerate(messages):
        is_hidden = _is_hidden(messages, index, hidden)
        if opens_turn(message):
            is_in_hidden_turn = is_hidden
        if not (is_hidden or (is_in_hidden_turn and message.type != "system")):
            shown.append(message)
    return shown


def of_others(messages: Sequence[BaseMessage], thread: Thread, user: str | None, *, sharing: bool) -> list[str]:
    """In a thread that changed hands under 0.1.0, the keys of the turns that cannot be shown to be open to the user."""
    speakers = thread.old_speakers or {}
    if sharing and None not in speakers.values():
        return []
    keys = []
    for index in (index for index, message in enumerate(messages) if opens_turn(message)):
        key = message_key(messages, index)
        speaker = thread.arrivals[key].user if key in thread.arrivals else speakers.get(id_key(messages[index].id))
        if speaker != user and not (sharing and speaker):
            keys.append(key)
    return keys


def ids_before(messages: Sequence[BaseMessage], thread: Thread, turn: Collection[str]) -> set[str] | None:
    """The ids of the messages that the thread had when a turn began; `None` if that cannot be told any more."""
    follows = {arrival.follows for key, arrival in thread.arrivals.items() if key in turn and not arrival.is_answer}
    ids = set()
    for index in range(len(messages)):
        ids.add(id := message_id(messages, index))
        if id in follows:
            return ids
    return None


def starting_at(messages: Sequence[BaseMessage], keys: Collection[str]) -> int:
    """The index of the first user message with one of the keys, or else of the last user message."""
    starts = [index for index, key in user_messages(messages) if key in keys]
    return min(starts, default=turn_start(messages) or 0)


def all_dated(messages: Sequence[BaseMessage], now: datetime) -> list[Dated]:
    """For a node that a program calls by itself, outside a graph: what it is given is the user's."""
    named = (_with_id(each, message_id(messages, index), "") for index, each in enumerate(messages))
    return [Dated(each, now, True, before=_before(messages, index)) for index, each in enumerate(named)]


def own_messages(
    messages: Sequence[BaseMessage],
    thread: Thread,
    user: str | None,
    *,
    turn: Collection[str],
    earlier: Collection[str] | None,
    now: datetime,
    is_group: bool,
    salt: str,
    options: Options | None,
    from_turn: bool = False,
) -> list[Dated]:
    """What the user said, and the replies and tool results that are theirs.

    `turn` has the keys of the user messages of the running turn. `earlier` has the ids of the messages from before the
    turn, if they are known. In a group, only the replies to this turn's words are known to be the user's.
    With the run's `options`, turns of another project are left out. With `from_turn`, earlier turns may be.
    """
    arrivals = _arrivals(messages, thread, turn if from_turn else thread.arrivals, is_group=is_group)
    spoken = [index for index, (_, arrival) in arrivals.items() if arrival.user == user]
    last = turn_start(messages) or 0
    start = min([*spoken, last])
    if turn_start(messages[:start]) is None:
        start = 0  # A greeting stands before the first user message.
    in_turn = [index for index, (key, _) in arrivals.items() if key in turn]
    turn_begins = min(in_turn, default=last)
    at = datetime.fromisoformat(arrivals[min(spoken)][1].at) if spoken else now
    found, is_in_hidden_turn, is_answering_user = [], False, not is_group
    saves_nothing = options is not None and options.mode not in (None, "on")
    is_private = is_elsewhere = after_gap = False
    for index in range(start, len(messages)):
        message, id = messages[index], message_id(messages, index)
        is_hidden = bool(thread.hidden) and index not in arrivals and _is_hidden(messages, index, thread.hidden)
        if role_of(message) == "user":
            is_in_hidden_turn = is_hidden
            arrival = arrivals[index][1] if index in arrivals else None
            after_gap |= is_hidden or bool(arrival and arrival.user != user)
            if arrival and arrival.user == user:
                at = datetime.fromisoformat(arrival.at)
                is_private = arrival.mode != "on" or arrival.is_stopped or (saves_nothing and index in in_turn)
                is_elsewhere = options is not None and arrival.project != options.project
                if not is_elsewhere:
                    message = _with_id(message, arrival.message_id or id, salt)
                    found.append(Dated(message, at, index in in_turn, is_private, _before(messages, index), after_gap))
                after_gap = is_elsewhere
            # Where the turn's replies are known by their ids, only its own messages can change whom they answer.
            if is_group and (index in in_turn or earlier is None):
                is_answering_user = bool(arrival and index in in_turn and arrival.user in (user, None))
        elif not (is_hidden or is_in_hidden_turn):
            is_new = index > turn_begins and id not in (earlier or ())
            if (not is_group or (is_new and is_answering_user)) and (is_new or not is_elsewhere):
                is_off = is_private or (is_new and saves_nothing)
                message = _with_id(message, id, salt)
                found.append(Dated(message, now if is_new else at, is_new, is_off, _before(messages, index)))
    return found


def _before(messages: Sequence[BaseMessage], index: int) -> Sequence[BaseMessage]:
    return messages[max(0, index - _MOST_BEFORE) : index]


def _arrivals(
    messages: Sequence[BaseMessage], thread: Thread, wanted: Collection[str], *, is_group: bool
) -> dict[int, tuple[str, Arrival]]:
    """By index, the messages whose arrival is on record, as far back as any with a `wanted` key."""
    # Where only one user speaks, a message that the app has reworded, say to take an address out, is still theirs.
    by_id = {} if is_group else {arrival.message_id: key for key, arrival in thread.arrivals.items()}
    found: dict[int, tuple[str, Arrival]] = {}
    left = len(wanted)
    for index, key in user_messages(messages):
        if not left:
            break
        if key not in thread.arrivals and key not in thread.hidden and messages[index].id:
            key = by_id.get(messages[index].id, key)
        arrival = thread.arrivals.get(key)
        # 0.1.0 logged messages that have no id under ids that cannot be worked out again, so they would be saved twice.
        if arrival and (arrival.message_id or messages[index].id or not found):
            found[index] = (key, arrival)
            left -= key in wanted
    return found


def _is_hidden(messages: Sequence[BaseMessage], index: int, hidden: Collection[str]) -> bool:
    return message_key(messages, index) in hidden or id_key(messages[index].id) in hidden


def _with_id(message: BaseMessage, id: str, salt: str) -> BaseMessage:
    return message if message.id == id else message.model_copy(update={"id": id if message.id else id + salt})
