"""What is put comes back as the serializer would give it, and is stored once."""

import gc
import json
import os
import pickle
import random
import tempfile
from dataclasses import dataclass
from datetime import date
from typing import TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

from langmem_checkpointers import CompactSaver, _codec, _values
from langmem_checkpointers._values import paginate
from langmem_nodes.errors import DamagedDataError, SetupError
from tests.checkpointers.helpers import STATES, chat, config, copies, echo, file_size, numbered, said, say, sql

SECRET = "The spare key is under the third flowerpot from the left"


class Salted:
    """A serializer that the saver knows nothing about, and that never writes the same bytes twice."""

    def dumps_typed(self, value):
        salt = os.urandom(1)[0] | 1
        return "salted", bytes([salt]) + os.urandom(8) + bytes(byte ^ salt for byte in pickle.dumps(value))

    def loads_typed(self, data):
        return pickle.loads(bytes(byte ^ data[1][0] for byte in data[1][9:]))


class Untyped:
    def dumps(self, value):
        return json.dumps(value).encode()

    def loads(self, data):
        return json.loads(data)


@dataclass
class Point:
    x: int
    label: str = "a label that is too long to stand in the row"


def aes(key=b"k" * 16):
    return EncryptedSerializer.from_pycryptodome_aes(key=key)


def put(saver, value, parent=None, new_versions=None):
    checkpoint = empty_checkpoint() | {"channel_values": {"value": value}, "channel_versions": {"value": 1}}
    return saver.put(
        parent or config(checkpoint_ns=""), checkpoint, {}, {"value": 1} if new_versions is None else new_versions
    )


def got(saver, address=None):
    return saver.get(address or config())["channel_values"]["value"]


scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=5)
    | st.text(min_size=1, max_size=3).map(lambda text: text * 700)
    | st.binary(max_size=40)
    | st.dates()
    | st.builds(HumanMessage, st.text(max_size=5), id=st.sampled_from("ab"), extra=st.sampled_from([1, True, 1.0]))
)
anything = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.lists(inner, max_size=2).map(lambda items: items * 40)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text(max_size=2) | st.integers(0, 2), inner, max_size=4)
        | st.builds(Send, st.just("node"), inner)
    ),
    max_leaves=6,
)


@pytest.mark.parametrize("serde", [JsonPlusSerializer(), Salted()], ids=["stock", "custom"])
def test_any_value_comes_back_as_the_serializer_gives_it(serde):
    with tempfile.TemporaryDirectory() as folder, CompactSaver(folder, serde=serde) as saver:

        @settings(max_examples=120)
        @given(anything)
        def check(value):
            expected = repr(serde.loads_typed(serde.dumps_typed(value)))
            address = put(saver, value)
            assert repr(got(saver, address)) == expected
            with CompactSaver(folder, serde=serde) as cold:
                assert repr(got(cold, address)) == expected

        check()


@given(st.lists(st.integers(1, 40) | st.integers(1, 2**32), max_size=60), st.integers(1, 8))
def test_pages_hold_every_number_in_order_and_shorten_the_list(numbers, repeats):
    numbers = [number for number in numbers for _ in range(repeats)]
    pages = paginate(numbers)
    assert [number for page in pages for number in page] == numbers
    assert all(4 <= len(page) <= 64 for page in pages[:-1])


@pytest.mark.parametrize("kind", STATES)
@pytest.mark.parametrize("cold", [False, True])
def test_a_message_is_stored_once(tmp_path, open_saver, kind, cold):
    saver = open_saver(tmp_path)
    for text in [SECRET, *numbered(10)]:
        say(chat(open_saver(tmp_path) if cold else saver, kind), text)
    assert copies(saver, SECRET) == 1


def test_a_message_is_stored_once_through_subgraphs_and_sends(tmp_path, open_saver):
    inner = StateGraph(MessagesState).add_node(echo).add_edge(START, "echo").compile()
    builder = StateGraph(MessagesState).add_node("inner", inner)
    builder.add_conditional_edges(START, lambda state: [Send("inner", state)])
    saver = open_saver(tmp_path)
    say(builder.compile(checkpointer=saver), SECRET, *numbered(5))
    assert copies(saver, SECRET) == 1


def sliding(state):
    return {"messages": [AIMessage("ok"), *(RemoveMessage(message.id) for message in state["messages"][:-40])]}


def editing(state):
    random.Random(len(state["messages"])).choice(state["messages"]).content += "!"
    return {"messages": [AIMessage("ok")]}


@pytest.mark.parametrize(
    ("node", "serde"), [(echo, None), (sliding, None), (editing, None), (echo, aes()), (echo, Salted())]
)
def test_late_turns_take_no_more_room_than_early_ones(tmp_path, open_saver, node, serde):
    saver = open_saver(tmp_path, serde=serde)
    graph, sizes = chat(saver, node=node), []
    for _ in range(4):
        say(graph, *["word " * 80] * 25)
        sizes.append(saver.list_threads()[0].size_bytes)
    # Storing the list whole would give 2.3. An edit in the middle adds a page for each level, so it is not quite 1.
    assert sizes[3] - sizes[2] < 1.3 * (sizes[1] - sizes[0])
    assert file_size(tmp_path) < 600_000


@pytest.mark.parametrize(
    "grown",
    [
        lambda count: [{"role": "user", "content": random.Random(n).randbytes(100).hex()} for n in range(count)],
        lambda count: {f"file{n}": random.Random(n).randbytes(200).hex() for n in range(count)},
        lambda count: [random.Random(n).random() for n in range(count * 20)],
    ],
    ids=["dicts", "files", "numbers"],
)
def test_other_growing_values_are_not_stored_again(tmp_path, open_saver, grown):
    saver = open_saver(tmp_path)
    address = put(saver, grown(300))
    whole = saver.list_threads()[0].size_bytes
    put(saver, grown(301), address)
    assert saver.list_threads()[0].size_bytes < whole * 1.06
    assert got(open_saver(tmp_path)) == grown(301)


def test_what_a_reader_changes_does_not_reach_the_next_reader(tmp_path, open_saver):
    message = AIMessage([{"type": "text", "text": "one"}], additional_kwargs={"tags": ["a"]})
    put(open_saver(tmp_path), [message, message])
    saver = open_saver(tmp_path)
    for _ in range(3):
        first, second = got(saver)
        first.content[0]["text"] = "two"
        first.additional_kwargs["tags"].append("b")
        assert second.model_dump() == message.model_dump()


CHANGES = {
    "content": lambda messages, n: setattr(messages[n], "content", messages[n].content + "!"),
    "nested": lambda messages, n: messages[n].additional_kwargs.setdefault("tags", []).append(n),
    "equal": lambda messages, n: messages[n].response_metadata.update(flag=random.choice([1, True, 1.0])),
    "extra": lambda messages, n: setattr(messages[n], "mood", n),
    "object": lambda messages, n: messages[n].additional_kwargs.update(day=date(2020, 1, 1 + n % 28)),
    "class": lambda messages, n: messages.__setitem__(n, AIMessage(messages[n].content, id=messages[n].id)),
    "bytes": lambda messages, n: messages[n].additional_kwargs.update(raw=bytes([n])),
    "insert": lambda messages, n: messages.insert(n, AIMessage("new")),
    "remove": lambda messages, n: messages.pop(n),
    "append": lambda messages, n: messages.append(HumanMessage("more")),
    "nothing": lambda messages, n: None,
}


def test_any_change_to_a_long_list_is_stored_though_its_version_is_the_same(tmp_path, open_saver, monkeypatch):
    monkeypatch.setattr(_values, "_BLOCK", 4)
    saver, serde, chance = open_saver(tmp_path), JsonPlusSerializer(), random.Random(0)
    messages, address = [HumanMessage(str(n), id=str(n)) for n in range(30)], None
    for step in range(120):
        if step % 30 == 29:
            messages = [HumanMessage(str(n), id=str(n)) for n in range(30)]
            open_saver(tmp_path).prune(["t"])
        chance.choice(list(CHANGES.values()))(messages, chance.randrange(len(messages)))
        address = put(saver, messages, address, new_versions={})
        assert repr(got(saver, address)) == repr(serde.loads_typed(serde.dumps_typed(messages)))
    assert got(open_saver(tmp_path), address) == messages


def test_an_edit_in_place_far_back_in_a_long_thread_outlasts_a_pause(tmp_path, open_saver):
    def edit(state):
        state["messages"][0].content = "edited"

    builder = StateGraph(MessagesState).add_sequence([edit, echo]).add_edge(START, "edit")
    graph = builder.compile(checkpointer=open_saver(tmp_path), interrupt_before=["echo"])
    graph.invoke({"messages": numbered(600)}, config(), durability="sync")
    assert said(chat(open_saver(tmp_path)))[:2] == ["edited", "m1"]


def test_an_edit_that_is_made_while_a_list_is_stored_and_then_undone_does_not_stay(tmp_path, open_saver, monkeypatch):
    def edit_first(thread, values):
        monkeypatch.setattr(_values, "store_each", store_each)
        messages[0].content = "for a moment"
        return store_each(thread, values)

    saver, store_each = open_saver(tmp_path), _values.store_each
    messages = [HumanMessage(str(n)) for n in range(300)]
    monkeypatch.setattr(_values, "store_each", edit_first)
    address = put(saver, messages)
    messages[0].content = "0"
    assert got(saver, put(saver, messages, address)) == messages


@pytest.mark.parametrize("was_on", [True, False])
def test_a_long_thread_is_loaded_with_few_collections_and_the_collector_is_left_as_it_was(tmp_path, open_saver, was_on):
    put(saver := open_saver(tmp_path), [AIMessage(str(n)) for n in range(2000)])
    try:
        gc.enable() if was_on else gc.disable()
        before = gc.get_stats()[0]["collections"]
        assert len(got(saver)) == 2000
        assert gc.get_stats()[0]["collections"] - before <= 3 and gc.isenabled() == was_on
    finally:
        gc.enable()


def test_a_cached_message_is_validated_like_a_stored_one(tmp_path, open_saver):
    message = AIMessage("hi")
    message.id = 7
    saver = open_saver(tmp_path)
    with pytest.warns(UserWarning, match="Pydantic serializer"):
        put(saver, [message])
    assert got(saver)[0].id == got(open_saver(tmp_path))[0].id == "7"


@pytest.mark.parametrize("kind", STATES)
def test_encryption_hides_text_and_metadata(tmp_path, open_saver, kind):
    saver = open_saver(tmp_path, serde=aes())
    say(chat(saver, kind), SECRET, "again", note=SECRET)
    assert copies(saver, "flowerpot") == 0
    for ns, key, body in sql(saver, "SELECT ns, checkpoint_id, body FROM langmem_checkpoints"):
        assert b"flowerpot" not in _codec.decode_body(body, ns + key)
    assert said(chat(open_saver(tmp_path, serde=aes()), kind)) == [SECRET, "again"]
    assert open_saver(tmp_path).apply_retention(keep_last=1).removed_checkpoints == 5
    with pytest.raises(DamagedDataError, match=r"Thread 't'.*another serializer or key"):
        said(chat(open_saver(tmp_path, serde=aes(b"x" * 16)), kind))


@pytest.mark.parametrize("serde", [aes(), Salted()], ids=["aes", "custom"])
def test_a_message_holding_objects_is_recognized_despite_new_ciphertext(tmp_path, open_saver, serde):
    value = [AIMessage(random.Random(0).randbytes(2000).hex(), id="1", additional_kwargs={"day": date(2020, 1, 2)})]
    address = None
    for _ in range(3):
        address = put(open_saver(tmp_path, serde=serde), value, address)
    assert open_saver(tmp_path).list_threads()[0].size_bytes < 6000


def test_an_untyped_serializer_works(tmp_path, open_saver):
    put(open_saver(tmp_path, serde=Untyped()), [{"text": "x" * 3000}, 1])
    assert got(open_saver(tmp_path, serde=Untyped())) == [{"text": "x" * 3000}, 1]


def test_strict_msgpack_allows_the_graph_its_own_types_only(tmp_path, open_saver, monkeypatch):
    monkeypatch.setattr("langgraph._internal._serde.STRICT_MSGPACK_ENABLED", True)

    class State(TypedDict):
        point: Point

    def strict():
        return open_saver(tmp_path, serde=JsonPlusSerializer(allowed_msgpack_modules=None))

    builder = StateGraph(State).add_node("node", lambda state: {"point": Point(2)}).add_edge(START, "node")
    builder.compile(checkpointer=strict()).invoke({"point": Point(1)}, config())
    saver = strict()
    for _ in range(2):
        assert saver.get(config())["channel_values"]["point"] == vars(Point(2))
        assert builder.compile(checkpointer=saver).get_state(config()).values == {"point": Point(2)}


def test_a_value_that_cannot_be_serialized_stores_nothing(database, open_saver):
    saver = open_saver(database)
    address = put(saver, "first")
    kept = HumanMessage(SECRET)
    with pytest.raises(TypeError, match="not msgpack serializable"):
        put(saver, [kept, object()], address)
    assert got(saver) == "first"
    put(saver, [kept], address)
    assert got(open_saver(database)) == [kept]


@pytest.mark.parametrize("option", [{"cache_bytes": -1}, {"serde": "json"}, {"scrub": "no"}])
def test_a_wrong_option_is_named(tmp_path, option):
    [(name, value)] = option.items()
    with pytest.raises(SetupError, match=f"{name} is {value!r}"):
        CompactSaver(tmp_path, **option)
