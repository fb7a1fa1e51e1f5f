"""Whose turn it is goes into one write with the user's words, and is stored however the run goes on."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from langmem_nodes import MemoryState, ThreadAccessError, advisory_inject, context_assemble
from langmem_nodes._recall import pipeline
from langmem_nodes._repo import Backend, Owner, erasure, thread_records
from langmem_nodes._repo.thread_records import Arrival, Entry
from tests.turn.rig import Bot, facts, log, on, who


def speakers(store):
    return [arrival.user for arrival in thread_records.read(Backend(store), "1").arrivals.values()]


def during_recall(monkeypatch, act):
    recall = pipeline.context_for_query

    def once(*given, **named):
        monkeypatch.setattr(pipeline, "context_for_query", recall)
        act()
        return recall(*given, **named)

    monkeypatch.setattr(pipeline, "context_for_query", once)


def test_it_is_stored_when_the_run_stops_between_the_first_two_nodes(memory, store):
    bot = Bot(memory, InMemorySaver())
    bot.say("I like jazz")
    bot.graph.invoke({"messages": "I live in Lima"}, on("1"), context=who("ada"), interrupt_before=["context_assemble"])
    assert speakers(store) == ["ada"] * 2
    with pytest.raises(GraphRecursionError):
        bot.say("I own a van", config=on("1") | {"recursion_limit": 1})
    assert speakers(store) == ["ada"] * 3


@pytest.mark.parametrize("place", [1, 2])
def test_it_is_stored_before_any_node_of_the_apps_runs(memory, store, place):
    seen = []

    def look(state):
        seen.append(len(speakers(store)))

    nodes = [advisory_inject(memory), context_assemble(memory)]
    nodes.insert(place, look)
    builder = StateGraph(MemoryState).add_sequence(nodes).add_edge(START, "advisory_inject")
    graph = builder.compile(checkpointer=InMemorySaver())
    for text in ("I like jazz", "I live in Lima"):
        graph.invoke({"messages": text}, on("1"), context=who("ada"))
    assert seen == [1, 2]


def test_both_are_held_when_the_store_stops_taking_writes(memory, store):
    bot = Bot(memory, InMemorySaver())
    bot.say("I like jazz")
    with store.writes.stopped():
        bot.say("I live in Lima", then="fail")
    assert "jazz" in bot.prompt and speakers(store) == ["ada"]
    memory.maintain()
    assert speakers(store) == ["ada"] * 2 and facts(memory) == ["I like jazz", "I live in Lima"]


def test_an_erase_that_comes_first_leaves_neither(memory, store, monkeypatch):
    bot = Bot(memory, InMemorySaver())
    bot.say("I like jazz")
    during_recall(monkeypatch, memory.user("ada").erase)
    bot.say("I live in Lima", then="fail")
    memory.maintain()
    assert speakers(store) == log(memory) == memory.users() == []


def test_no_model_is_called_if_the_thread_has_changed_hands_meanwhile(memory, store, monkeypatch):
    def hand_over():
        thread_records.disown(Backend(store), "1", lambda _: True, ())
        thread_records.record(Backend(store), entry("bo", 0))

    bot = Bot(memory, InMemorySaver())
    bot.say("I like jazz")
    during_recall(monkeypatch, hand_over)
    with pytest.raises(ThreadAccessError):
        bot.say("I live in Lima")
    assert len(bot.prompts) == 1 and speakers(store) == ["bo"]


def test_undoing_the_write_after_a_tenants_erase_leaves_the_threads_record(memory, store):
    scope = memory.user("ada", tenant="acme")._scope
    thread_records.record(scope.backend, entry("ada", 0, "acme"))
    with pytest.raises(erasure.ErasedError), erasure.edit(scope, 0) as draft:
        assert thread_records.add_to(draft, entry("ada", 1, "acme"))
        erasure.raise_epoch(scope.backend, erasure.keys(scope.owner)[0])
    assert speakers(store) == ["ada"] * 2


def entry(user, number, tenant=None):
    arrivals = {f"{user}{number}": Arrival(user, "")}
    return Entry(thread_id="1", owner=Owner(tenant, user), arrivals=arrivals, made=0, sharing=True)


class Slow(InMemoryStore):
    def batch(self, ops):
        results = super().batch(ops)
        threading.Event().wait(0.001)
        return results


def test_no_entry_is_lost_while_a_thread_changes_locks():
    def speak(user):
        for number in range(5):
            thread_records.record(Backend(store), entry(user, number), Owner(None, user))

    users = ["ada", "bo", "cy", "di"]
    for _ in range(5):
        store = Slow()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(speak, users))
        assert sorted(speakers(store)) == sorted(users * 5)
