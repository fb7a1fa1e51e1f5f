"""Every graph of the process runs through our subclass of LangGraph's loop, and one with no memory must not notice."""

import logging
import sys
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel import main
from langgraph.pregel._loop import AsyncPregelLoop, SyncPregelLoop
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from langmem_nodes import SetupError
from langmem_nodes._turn import gate, loops, wiring
from langmem_nodes._turn.run import RunInput
from tests.turn.rig import Bot, ModelDown, facts, on, who

FIGS = "I'm allergic to figs"


@pytest.fixture
def memory(make_memory):
    return make_memory(InMemoryStore())


def plain(node=lambda state: {"messages": [("ai", "Done.")]}, state=MessagesState):
    return StateGraph(state).add_node("work", node).add_edge(START, "work").compile(checkpointer=InMemorySaver())


def broken(*_args, **_kwargs):
    raise AttributeError("gone")


def test_a_state_may_have_a_field_named_keys():
    class Ring(BaseModel):
        keys: list[str]

    assert plain(lambda state: {"keys": ["door"]}, Ring).invoke({"keys": []}, on("1")) == {"keys": ["door"]}


def test_an_attribute_is_not_taken_for_the_global_of_its_name(memory, monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "assistant", Bot(memory, InMemorySaver()).graph, raising=False)
    ticket = SimpleNamespace(assistant="Kim")
    graph = plain(lambda state: {"messages": [("ai", ticket.assistant)]})
    for user in ("ada", "bo"):
        assert graph.invoke({"messages": "Who has it?"}, on("1"), context=who(user))["messages"][-1].text == "Kim"


@pytest.mark.parametrize(("holder", "name"), [(loops, "_note_first_step"), (wiring, "_search"), (loops, "Running")])
async def test_a_fault_in_following_a_run_stops_only_graphs_with_memory(memory, monkeypatch, holder, name):
    monkeypatch.setattr(RunInput, "fault_of_unknown", "")
    monkeypatch.setattr(holder, name, broken)
    assert plain().invoke({"messages": "Go"}, on("1"))["messages"][-1].text == "Done."
    assert (await plain().ainvoke({"messages": "Go"}, on("1")))["messages"][-1].text == "Done."
    with pytest.raises(SetupError, match=r"cannot follow this run in langgraph \d.*gone"):
        Bot(memory, InMemorySaver()).say(FIGS)


def test_a_loop_that_langgraph_has_renamed_is_an_error(memory, monkeypatch):
    monkeypatch.setattr(RunInput, "fault_of_unknown", "")
    monkeypatch.setattr(main, "AsyncPregelLoop", AsyncPregelLoop)
    monkeypatch.delattr(main, "SyncPregelLoop")
    loops.install()
    main.SyncPregelLoop = SyncPregelLoop
    assert plain().invoke({"messages": "Go"}, on("1"))["messages"][-1].text == "Done."
    with pytest.raises(SetupError, match="has no SyncPregelLoop"):
        Bot(memory, InMemorySaver()).say(FIGS)


def test_a_run_whose_start_was_missed_says_so(memory, monkeypatch, caplog):
    monkeypatch.setattr(main, "SyncPregelLoop", SyncPregelLoop)
    with caplog.at_level(logging.WARNING):
        Bot(memory, None).say(FIGS)
    assert "did not see this run begin" in caplog.text


def test_another_librarys_subclass_is_kept(memory, monkeypatch):
    entered = []

    class Traced(SyncPregelLoop):
        def __enter__(self):
            self._run = self._tasks = self._state = "theirs"
            entered.append(True)
            return super().__enter__()

    monkeypatch.setattr(main, "SyncPregelLoop", Traced)
    monkeypatch.setattr(main, "AsyncPregelLoop", AsyncPregelLoop)
    loops.install()
    Bot(memory, InMemorySaver()).say(FIGS)
    assert entered and facts(memory) == [FIGS]


def test_a_fault_after_a_run_does_not_replace_its_error(memory, monkeypatch, caplog):
    monkeypatch.setattr(gate, "after", broken)
    bot = Bot(memory, InMemorySaver())
    bot.then = "fail"
    with pytest.raises(ModelDown):
        bot.graph.invoke({"messages": FIGS}, on("1"), context=who("ada"))
    assert "could not note how a run ended" in caplog.text
