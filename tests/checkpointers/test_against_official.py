"""Random graphs and edits, run on CompactSaver and on LangGraph's savers, must leave the same checkpoints."""

import itertools
import operator
import sqlite3
import tempfile
from contextlib import closing
from datetime import date
from typing import Annotated, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptRef
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Overwrite, Send, interrupt

from langmem_checkpointers import CompactSaver
from tests.checkpointers.helpers import add_batches, config

CHANNELS = {
    "plain": add_messages,
    "delta": DeltaChannel(add_batches, snapshot_frequency=4),
    "transcript": TranscriptChannel(list),
}
NODES = ["reply", "tools", "remove", "replace", "mutate", "overwrite", "files", "ask", "fan", "subgraph"]
ACTIONS = ["say", "say", "say", "resume", "fork", "replay", "update", "other process", "prune"]


class Mirror(CompactSaver):
    """Gives the official saver the very same calls, so that ids and times agree and everything can be compared."""

    def put(self, *arguments):
        self.official.put(*arguments)
        return super().put(*arguments)

    def put_writes(self, config, writes, task_id, task_path=""):
        # What is still changing must not differ between the two calls.
        writes = self.serde.loads_typed(self.serde.dumps_typed(list(writes)))
        self.official.put_writes(config, writes, task_id, task_path)
        super().put_writes(config, writes, task_id, task_path)


def build(kind, nodes):
    class State(TypedDict):
        messages: Annotated[list, CHANNELS[kind]]
        files: dict
        log: Annotated[list, operator.add]

    ids = (f"id{number}" for number in itertools.count())

    def reply(state):
        return {"messages": [AIMessage("é" * len(state["messages"]), id=next(ids))], "log": list(range(400))}

    def tools(state):
        call = AIMessage("", id=next(ids), tool_calls=[{"name": "f", "args": {"n": 1}, "id": "call"}])
        return {"messages": [call, ToolMessage("done", id=next(ids), tool_call_id="call", artifact=date(2020, 1, 2))]}

    def remove(state):
        return {"messages": [RemoveMessage(message.id) for message in state["messages"][1:-1:3]]}

    def replace(state):
        return {"messages": [HumanMessage(next(ids), id=state["messages"][0].id)]}

    def mutate(state):
        message = state["messages"][len(state["messages"]) // 2]
        flag = message.additional_kwargs.get("flag")
        message.additional_kwargs["flag"] = True if type(flag) is int else 1  # Equal, and not the same.
        return {"messages": [message]}

    def overwrite(state):
        return {"messages": Overwrite(state["messages"][-2:])}

    def files(state):
        return {"files": {**state.get("files", {}), next(ids): next(ids) * 500}}

    def ask(state):
        return {"messages": [HumanMessage(interrupt("sure?"), id=next(ids))]}

    def fan(state):
        return Command(goto=[Send("worker", {"messages": state["messages"], "n": number}) for number in range(3)])

    def worker(task):
        return {"log": [(task["n"], len(task["messages"]))]}

    subgraph = StateGraph(State).add_sequence([("inner", reply), ("asking", ask)]).add_edge(START, "inner").compile()
    actions = locals()
    builder = StateGraph(State).add_node(worker)
    builder.add_sequence([(f"{name}{position}", actions[name]) for position, name in enumerate(nodes)])
    return builder.add_edge(START, f"{nodes[0]}0"), ids


def exact(value):
    """Comparable data that tells 1 from True, and one generated message id from another."""
    if isinstance(value, BaseMessage):
        return type(value), exact(value.model_dump())
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [exact(item) for item in value]
    return type(value), value


def assert_same(ours, official, builder, pruned):
    listed = list(ours.list(config()))
    if not pruned:
        assert len(listed) == len(list(official.list(config())))
    graphs = builder.compile(checkpointer=ours), builder.compile(checkpointer=official)
    for found in listed:
        assert exact(found) == exact(official.get_tuple(found.config))
        if isinstance(ref := found.checkpoint["channel_values"].get("messages"), _TranscriptRef):
            entries = [saver.get_transcript(config=found.config, ref=ref).entries for saver in (ours, official)]
            assert exact(entries[0]) == exact(entries[1])
        if not found.config["configurable"]["checkpoint_ns"]:
            assert exact(graphs[0].get_state(found.config).values) == exact(graphs[1].get_state(found.config).values)


def play(database, kind, nodes, actions, cache_bytes, durability):
    builder, ids = build(kind, nodes)
    with (
        closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection,
        Mirror(database, cache_bytes=cache_bytes) as first,
        Mirror(database) as second,
        CompactSaver(database, scrub=False) as reader,
    ):
        reader.delete_thread("t")
        # SqliteSaver has no transcripts. InMemorySaver files values under their versions, which must then be unique.
        official = InMemorySaver() if kind == "transcript" else SqliteSaver(connection)
        for saver in (first, second):
            saver.official = official
            if kind == "transcript":
                saver.get_next_version = official.get_next_version
        graph, other = builder.compile(checkpointer=first), builder.compile(checkpointer=second)
        pruned = False
        for action, pick in [("say", 0), *actions]:
            history = [found.config for found in reader.list(config(checkpoint_ns=""))]
            earlier = history[pick % len(history)] if history else None
            message = {"messages": [HumanMessage(f"hello {pick}", id=next(ids))]}
            if action == "other process":
                graph, other = other, graph
            elif action == "prune":
                reader.apply_retention(keep_last=pick % 6 + 1)
                pruned = True
            elif action == "update":
                graph.update_state(earlier, message, as_node=f"{nodes[0]}0")
            else:
                given = {"resume": Command(resume="yes"), "replay": None}.get(action, message)
                graph.invoke(given, earlier if action in ("fork", "replay") else config(), durability=durability)
        for saver in (first, reader):
            assert_same(saver, official, builder, pruned)


GAMES = {
    "nodes": st.lists(st.sampled_from(NODES), min_size=1, max_size=4),
    "actions": st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 30)), min_size=2, max_size=7),
    "cache_bytes": st.sampled_from([2**27, 20_000, 0]),
    "durability": st.sampled_from(["sync", "sync", "exit"]),
}


@pytest.mark.parametrize("kind", CHANNELS)
@settings(max_examples=15)
@given(**GAMES)
def test_every_checkpoint_matches(kind, nodes, actions, cache_bytes, durability):
    with tempfile.TemporaryDirectory() as folder:
        play(folder, kind, nodes, actions, cache_bytes, durability)


@pytest.mark.parametrize("server", ["postgres_url", "mysql_url"])
def test_every_checkpoint_matches_on_a_server(server, request):
    url = request.getfixturevalue(server)

    @settings(max_examples=5)
    @given(kind=st.sampled_from(list(CHANNELS)), **GAMES)
    def check(kind, nodes, actions, cache_bytes, durability):
        play(url, kind, nodes, actions, cache_bytes, durability)

    check()
