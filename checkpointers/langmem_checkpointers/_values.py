"""Values as trees of items, so that a new version of a list stores only what is new in it."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from itertools import chain
from typing import Any, TypeAlias

import ormsgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Overwrite, Send
from pydantic import BaseModel

from langmem_checkpointers import _collector
from langmem_checkpointers._codec import EXACT, PLAIN, SERIALIZED, branch_form, build_message, children_of
from langmem_checkpointers._thread import Block, LongList, Thread

Node: TypeAlias = int | bytes
"""An item's number, or a form so short that it stands in the row itself."""

# The kinds of branch, and what their children and detail are.
LIST = 0  # the elements
JOINED = 1  # lists, to be joined end to end
DICT = 2  # the list of keys and the list of values
SNAPSHOT = 3  # a DeltaChannel's value
OVERWRITE = 4  # the new value
SEND = 5  # the argument; the detail is the node
ENTRY = 6  # a transcript entry's value; the detail is its message id
DETAIL = 7  # none; the detail is the value

_SHORT_BYTES = 24
_LARGE_BYTES = 2048
_SMALL_ELEMENT_BYTES = 64
_DEEPEST = 8
_BLOCK = 128
_MANY_ITEMS = 500
_SHORTEST_PAGE, _LONGEST_PAGE = 4, 64


def store(thread: Thread, value: Any, *, split: bool = False, is_written: bool = True) -> Node:
    """Store what is new in a value.

    `split` takes a dict apart however small it is. Without `is_written`, the value's channel has kept its version.
    """
    if type(value) is list and value and isinstance(value[0], BaseMessage):
        # The usual case, which the rest would come to by a longer way.
        top = _store_messages(thread, value.copy(), is_written)
        return top if len(top) <= _SHORT_BYTES else add_branch(thread, top)
    [form] = thread.codec.quick_forms([value])
    if form and len(form) <= _SHORT_BYTES:
        return thread.codec.dump(value)
    if not split and (number := thread.cached.numbers.get(form)):
        return number
    if branch := _split(thread, value, form, 0, split):
        return branch if len(branch) <= _SHORT_BYTES else add_branch(thread, branch)
    return _add_leaf(thread, value, form)


def _store_messages(thread: Thread, messages: list[Any], is_written: bool) -> bytes:
    """The top of the list's tree.

    Every message is read, a block at a time, even if no node wrote to the channel: one may have edited a message in
    place, and `SqliteSaver` keeps such an edit.
    """
    parts = [messages[start : start + _BLOCK] for start in range(0, len(messages), _BLOCK)]
    if len(parts) == 1:
        return list_form(thread, store_each(thread, messages))
    codec, last = thread.codec, thread.cached.long_list or LongList([], b"")
    if not is_written and len(parts) == len(last.blocks):
        expected = [block.json_fingerprint for block in last.blocks]
        if all(expected) and expected == list(map(codec.json_fingerprint, parts)):
            return last.top
    known = {block.fingerprint: block for block in last.blocks if block.fingerprint}
    blocks = []
    for part in parts:
        fingerprint = codec.fingerprint(part)
        blocks.append(known[fingerprint] if fingerprint in known else _store_block(thread, part, fingerprint))
    if blocks != last.blocks:
        last = LongList(blocks, list_form(thread, list(chain.from_iterable(block.numbers for block in blocks))))
    thread.cached.long_list = last
    return last.top


def _store_block(thread: Thread, messages: list[Any], fingerprint: bytes | None) -> Block:
    json_fingerprint = fingerprint and thread.codec.json_fingerprint(messages)
    numbers = store_each(thread, messages)
    # The next step is running already, and may have changed a message meanwhile.
    if fingerprint and thread.codec.fingerprint(messages) == fingerprint:
        return Block(fingerprint, json_fingerprint, numbers)
    return Block(None, None, numbers)


def store_each(thread: Thread, values: list[Any], depth: int = 0) -> list[int]:
    forms = thread.codec.quick_forms(values)
    numbers: list[Any] = list(map(thread.cached.numbers.get, forms))
    missing = [index for index, number in enumerate(numbers) if number is None]
    for index in missing:
        value, form = values[index], forms[index]
        branch = _split(thread, value, form, depth + 1, False)
        numbers[index] = add_branch(thread, branch) if branch else _add_leaf(thread, value, form)
    return numbers


def add_branch(thread: Thread, form: bytes) -> int:
    return thread.add_item(form, form, form)


def list_form(thread: Thread, numbers: list[int], kind: int = LIST) -> bytes:
    """The top of a tree of pages over `numbers`."""
    while len(numbers) > _SHORTEST_PAGE:
        pages = paginate(numbers)
        if len(pages) == 1:
            break
        numbers = [add_branch(thread, branch_form(kind, page)) for page in pages]
        kind = JOINED
    return branch_form(kind, numbers)


def paginate(numbers: list[int]) -> list[list[int]]:
    """Cut after about one number in sixteen, chosen by the number and not by its position.

    So an insertion, a removal or an edit changes the pages next to it and leaves the others as they were.
    """
    pages = []
    start = 0
    ends = [end for end, number in enumerate(numbers, 1) if number * 40503 & 0xF000 == 0]
    for end in [*ends, len(numbers)]:
        while end - start > _LONGEST_PAGE:
            pages.append(numbers[start : start + _LONGEST_PAGE])
            start += _LONGEST_PAGE
        if end - start >= _SHORTEST_PAGE or start < end == len(numbers):
            pages.append(numbers[start:end])
            start = end
    return pages


def elements_of(number: int, form_of: Callable[[int], bytes]) -> list[int]:
    """The numbers that `list_form` was given."""
    _, kind, children, _ = ormsgpack.unpackb(form_of(number))
    return children if kind == LIST else list(chain.from_iterable(elements_of(child, form_of) for child in children))


def numbers_in(nodes: Iterable[Node]) -> list[int]:
    numbers = []
    for node in nodes:
        numbers += [node] if isinstance(node, int) else children_of(node)
    return numbers


def load(thread: Thread, nodes: list[Node]) -> list[Any]:
    """New objects for stored values. They share nothing with the cache or with each other."""
    thread.fetch(numbers_in(nodes))
    with _collector.paused() if len(thread.cached.forms) > _MANY_ITEMS else nullcontext():
        return _build(thread, nodes)


def _build(thread: Thread, nodes: list[Any]) -> list[Any]:
    values = []
    forms, decoded = thread.cached.forms, thread.decoded
    for node in nodes:
        if node in decoded:
            values.append(decoded.pop(node))
            continue
        parts = ormsgpack.unpackb(forms.get(node, node))
        tag = parts[0]
        if tag > PLAIN:
            values.append(build_message(*parts))
        elif tag == PLAIN:
            values.append(parts[1])
        elif tag == SERIALIZED:
            values.append(thread.codec.load(parts[1], parts[2]))
        else:
            values.append(_join(parts[1], _build(thread, parts[2]), parts[3]))
    return values


def _join(kind: int, children: list[Any], detail: Any) -> Any:
    if kind == LIST:
        return children
    if kind == JOINED:
        return list(chain.from_iterable(children))
    if kind == DICT:
        return dict(zip(*children, strict=True))
    if kind == SNAPSHOT:
        return _DeltaSnapshot(children[0])
    if kind == OVERWRITE:
        return Overwrite(children[0])
    if kind == SEND:
        return Send(detail, children[0])
    return (detail, children[0]) if kind == ENTRY else detail


def _split(thread: Thread, value: Any, form: bytes, depth: int, always: bool) -> bytes | None:
    """Store a container's parts and give the branch over them, or None for a value best stored whole."""
    cls = type(value)
    if depth > _DEEPEST:
        return None
    if cls is _DeltaSnapshot or cls is Overwrite:
        return branch_form(SNAPSHOT if cls is _DeltaSnapshot else OVERWRITE, store_each(thread, [value.value], depth))
    if cls is Send and value.timeout is None:
        return branch_form(SEND, store_each(thread, [value.arg], depth), value.node)
    if (cls is not list and cls is not dict) or not (always or (len(form) or _estimate_size(value)) >= _LARGE_BYTES):
        return None
    # A copy, since the next step may already be changing the value.
    value = value.copy()
    if cls is dict:
        if not all(type(key) is str for key in value):
            return None
        [keys] = store_each(thread, [list(value)], depth)
        values = list(value.values())
        if len(values) > _LONGEST_PAGE:
            return branch_form(DICT, [keys, *store_each(thread, [values], depth)])
        return branch_form(DICT, [keys, add_branch(thread, list_form(thread, store_each(thread, values, depth)))])
    if form and len(form) < len(value) * _SMALL_ELEMENT_BYTES:
        # A row for each number or word would cost more than it saves.
        step = 256 if isinstance(value[0], int | float) else 32
        slices = [value[start : start + step] for start in range(0, len(value), step)]
        return list_form(thread, store_each(thread, slices, _DEEPEST), JOINED)
    return list_form(thread, store_each(thread, value, depth))


def _estimate_size(container: object) -> int:
    """Roughly the size of a container that holds objects. One that holds a message always counts as large."""
    try:
        return len(ormsgpack.packb(container, default=_placeholder, option=EXACT))
    except TypeError:
        return _LARGE_BYTES


def _placeholder(value: object) -> bytes:
    if isinstance(value, BaseMessage | Send | Overwrite):
        raise TypeError
    return bytes(_LARGE_BYTES // 2 if isinstance(value, BaseModel) else _SMALL_ELEMENT_BYTES)


def _add_leaf(thread: Thread, value: object, form: bytes) -> int:
    codec = thread.codec
    if not form:
        key = codec.identity(value)
        if codec.repeatable:
            return thread.add_item(key, key, key)
        if number := thread.cached.numbers.get(key):
            return number
    # The cache describes what a reader of the row would get, which validation or the serializer may have changed.
    payload = codec.dump(value)
    _, form, key = codec.read(payload)
    return thread.add_item(payload, form, key)
