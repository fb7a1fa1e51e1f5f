"""Turns that fail, wait or meet an outage lose no words, and keep the time at which they were said."""

import stat
import subprocess
import sys

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIDetectionError, PIIMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, StateGraph
from langgraph.store.base import BaseStore
from langgraph.store.sqlite import SqliteStore
from langgraph.types import interrupt

from langmem_checkpointers import CompactSaver
from langmem_nodes import MemoryState, QdrantStore, auto_save, context_assemble
from langmem_nodes.middleware import MemoryMiddleware
from tests.faults.rig import PATIENT, RemoteStore
from tests.support.model_script import ScriptedModel, memories
from tests.turn.rig import Bot, ModelDown, facts, locked, log, on, who

SHELLFISH, JAZZ = "I'm allergic to shellfish.", "I like jazz"
KEY = "sk-proj-" + "a1B2c3D4" * 6


@pytest.mark.parametrize(("then", "saver"), [("pause", InMemorySaver), ("fail", InMemorySaver), ("fail", None)])
def test_maintain_saves_what_the_model_was_shown(make_memory, memory, store, clock, then, saver):
    said_at = clock.now
    Bot(memory, saver and saver()).say(f"{SHELLFISH} Book a table.", then=then)
    clock.advance(days=1)
    later = make_memory(store)
    assert later.maintain(dry_run=True).counts["saved"] == 1 and facts(later) == []
    assert later.maintain().counts["saved"] == 1
    assert [(record.text, record.created_at) for record in later.user("ada").records()] == [(SHELLFISH, said_at)]
    assert later.maintain().actions == []


@pytest.mark.parametrize("save", ["inline", "background"])
@pytest.mark.parametrize("maintained_first", [False, True])
def test_a_turn_that_goes_on_after_all_is_saved_once(make_memory, store, maintained_first, save):
    bot = Bot(memory := make_memory(store, settings={"save": save}), InMemorySaver())
    bot.say(SHELLFISH, then="pause")
    if maintained_first:
        memory.maintain()
    bot.resume()
    memory.maintain()
    memory.flush()
    assert log(memory) == [SHELLFISH, f"You said: {SHELLFISH}"]
    assert [len(record.sources) for record in memory.user("ada").records()] == [1]


def test_a_retry_with_no_checkpointer_is_saved_once(memory):
    bot = Bot(memory, None)
    bot.say(SHELLFISH, then="fail")
    bot.say(SHELLFISH)
    assert memory.maintain().counts.get("saved") is None
    assert log(memory).count(SHELLFISH) == 1


def review(state):
    interrupt("Save it?")


@pytest.mark.parametrize(
    "how", [{"interrupt_before": ["auto_save"]}, {"interrupt_after": ["extract_candidates"]}, {"review": [review]}]
)
def test_a_pause_just_before_auto_save_saves_nothing(memory, how):
    bot = Bot(memory, InMemorySaver(), **how)
    bot.say(SHELLFISH)
    memory.maintain()
    assert log(memory) == []
    bot.resume() if "review" in how else bot.graph.invoke(None, on("1"))
    assert facts(memory) == [SHELLFISH]


def test_a_graph_that_only_recalls_leaves_nothing_to_save(memory):
    Bot(memory, None)
    builder = StateGraph(MemoryState).add_node(context_assemble(memory)).add_edge(START, "context_assemble")
    agent = create_agent(ScriptedModel(), middleware=[MemoryMiddleware(memory, save=False)])
    for graph in (builder.compile(), agent):
        graph.invoke({"messages": SHELLFISH}, context=who("ada"))
    memory.maintain()
    assert memory.users() == []


def test_the_middleware_keeps_what_its_model_was_shown_and_not_what_was_blocked(memory):
    def down(_):
        raise ModelDown

    middleware = [MemoryMiddleware(memory), PIIMiddleware("email", strategy="block")]
    agent = create_agent(ScriptedModel(replies=[down]), middleware=middleware, checkpointer=InMemorySaver())
    for thread, text in enumerate((SHELLFISH, "My email is kit@example.com")):
        with pytest.raises((ModelDown, PIIDetectionError)):
            agent.invoke({"messages": text}, on(thread), context=who("ada"))
    memory.maintain()
    assert log(memory) == [SHELLFISH]


def test_upkeep_with_no_model_leaves_the_reading_to_the_apps(make_memory, store):
    model = ScriptedModel(replies=[memories(("The user is a fan of Miles Davis", "Put on Miles Davis"))])
    app = make_memory(store, model=model, settings=PATIENT)
    Bot(app, InMemorySaver()).say("Put on Miles Davis", then="fail")
    make_memory(store).maintain()
    app.flush()
    assert facts(app) == ["The user is a fan of Miles Davis"]


@pytest.mark.parametrize("by", ["the next turn", "maintain"])
def test_a_late_save_replaces_nothing_newer(memory, clock, by):
    bot = Bot(memory, InMemorySaver())
    bot.say("I moved to Lima", then="fail")
    clock.advance(minutes=5)
    bot.say("I moved to Kyoto", thread="2")
    clock.advance(minutes=5)
    bot.say("Thanks") if by == "the next turn" else memory.maintain()
    assert facts(memory) == ["I moved to Kyoto"]
    assert "I moved to Lima" in log(memory)


def test_an_unfinished_turn_is_redacted_and_erased_and_revives_nothing_forgotten(memory, store, clock):
    bot, ada = Bot(memory, InMemorySaver()), memory.user("ada")
    bot.say(f"{SHELLFISH} My key is {KEY}", then="fail")
    bot.say(JAZZ, "bo", "3", then="fail")
    assert KEY not in str(store._data)
    clock.advance(minutes=1)
    bot.say(SHELLFISH, thread="2")
    ada.forget(ada.records()[0].id)
    assert memory.user("bo").erase().jobs == 1
    memory.maintain()
    assert "shellfish" not in ada.context("What am I allergic to? Shellfish?").text
    assert memory.users() == ["ada"]


@pytest.mark.parametrize("then", [None, "fail"])
def test_an_edit_just_after_an_outage_takes_the_place_of_the_held_message(memory, store, clock, then):
    bot = Bot(memory, InMemorySaver())
    with store.switch.stopped():
        bot.say(HumanMessage("I'm allergic to peanuts.", id="m1"))
        clock.advance(minutes=1)
        bot.say(JAZZ)
    bot.say(HumanMessage(SHELLFISH, id="m1"), then=then)
    memory.maintain()
    assert facts(memory) == [JAZZ, SHELLFISH]


HELD = """
import os, sys
from pathlib import Path
from langmem_checkpointers import CompactSaver
from langmem_nodes import Memory
from tests.turn.rig import Bot, locked

folder = Path(sys.argv[1])
memory = Memory(folder, settings={"saving": {"store_seconds": 0.3}, "recall": {"deadline_seconds": 2}})
memory.store.prepare()
bot = Bot(memory, CompactSaver(folder))
with locked(folder):
    bot.say(sys.argv[2])
    bot.say("I like jazz", "bo", "2")
    os._exit(0)
"""


def test_a_held_save_outlives_its_process(make_memory, tmp_path):
    subprocess.run([sys.executable, "-c", HELD, tmp_path, f"{SHELLFISH} My key is {KEY}"], check=True)
    held = [path for path in (tmp_path / "store-spool").rglob("*") if path.is_file()]
    texts = "".join(path.read_text() for path in held)
    assert "shellfish" in texts and KEY not in texts
    assert {stat.S_IMODE(path.stat().st_mode) for path in held} == {0o600}

    memory = make_memory(tmp_path, settings=PATIENT)
    assert memory.erase_tenant("nobody").complete and memory.user("bo").erase().threads == ["2"]
    assert (facts(memory), memory.users()) == ([SHELLFISH], ["ada"])
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"jazz" in path.read_bytes()]
    assert not list((tmp_path / "store-spool" / "saves").iterdir())


class OtherVendor(BaseStore):
    """A store that outlives its process, and says nothing of where it is."""

    def __init__(self, server):
        self.server = server

    def batch(self, ops):
        return self.server.batch(ops)

    async def abatch(self, ops):
        return self.batch(ops)


def test_a_save_for_any_store_is_held_on_disk_and_goes_to_that_store_only(make_memory, store):
    bot = Bot(memory := make_memory(OtherVendor(store), settings=PATIENT), InMemorySaver())
    bot.say(JAZZ)
    with store.switch.stopped():
        bot.say(SHELLFISH)
        memory.close()
    assert facts(make_memory(OtherVendor(RemoteStore()))) == []
    assert facts(make_memory(OtherVendor(store), settings=PATIENT)) == [JAZZ, SHELLFISH]


def test_also_when_a_sqlite_store_is_locked_from_its_first_turn(make_memory, tmp_path):
    with SqliteStore.from_conn_string(str(tmp_path / "store.sqlite")) as store, locked_after_setup(store, tmp_path):
        Bot(memory := make_memory(store, settings=PATIENT), InMemorySaver()).say(SHELLFISH)
        memory.close()
    with SqliteStore.from_conn_string(str(tmp_path / "store.sqlite")) as store:
        memory = make_memory(store, settings=PATIENT)
        assert facts(memory) == [SHELLFISH]
        memory.close()


def locked_after_setup(store, folder):
    store.setup()
    store.conn.execute("PRAGMA busy_timeout = 0")
    return locked(folder)


def test_a_forget_in_another_process_holds_in_an_outage_of_a_server(make_memory, store):
    bot = Bot(make_memory(OtherVendor(store), settings=PATIENT), InMemorySaver())
    bot.say("I have diabetes")
    with store.switch.stopped():
        bot.say(JAZZ)
    assert "diabetes" in bot.prompt
    ada = make_memory(OtherVendor(store), settings=PATIENT).user("ada")
    ada.forget(next(record.id for record in ada.records() if "diabetes" in record.text))
    with store.switch.stopped():
        bot.say("Suggest a snack")
    assert "diabetes" not in bot.prompt
    bot.say("Another one")
    with store.switch.stopped():
        bot.say("And a drink")
    assert "diabetes" not in bot.prompt and JAZZ in bot.prompt


class Flaky(QdrantStore):
    is_down = False

    def batch(self, ops):
        if self.is_down:
            raise ConnectionError("Connection refused")
        return super().batch(ops)


def test_an_erase_reaches_a_save_that_another_process_holds(make_memory, tmp_path):
    with Flaky(tmp_path) as store, CompactSaver(tmp_path) as saver:
        other = make_memory(tmp_path, settings=PATIENT)
        assert other.users() == []
        store.is_down = True
        Bot(memory := make_memory(store, settings=PATIENT), saver).say(SHELLFISH)
        report = other.user("ada").erase()
        assert (report.jobs, report.threads, report.complete) == (1, ["1"], True)
        store.is_down = False
        memory.close()
        assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"shellfish" in path.read_bytes()]


@pytest.mark.parametrize("who_forgets", ["this process", "another process", "an earlier process"])
def test_what_was_forgotten_stays_hidden_in_an_outage(make_memory, tmp_path, who_forgets):
    with Flaky(tmp_path) as store, Flaky(tmp_path) as new_store:
        bot = Bot(memory := make_memory(store, settings=PATIENT), saver := InMemorySaver())
        bot.say("I have diabetes")
        bot.say(JAZZ)
        ada = (make_memory(tmp_path) if who_forgets == "another process" else memory).user("ada")
        ada.forget(next(record.id for record in ada.records() if "diabetes" in record.text))
        if who_forgets == "an earlier process":
            bot = Bot(make_memory(new_store, settings=PATIENT), saver)
        store.is_down = new_store.is_down = True
        bot.say("Suggest a snack")
        assert "diabetes" not in bot.prompt and JAZZ in bot.prompt
        store.is_down = new_store.is_down = False


def test_with_no_copy_of_the_list_only_what_was_said_in_the_outage_is_shown(make_memory, memory, store):
    Bot(memory, saver := InMemorySaver()).say("I have diabetes")
    other = RemoteStore()
    other._data = store._data
    bot = Bot(make_memory(other, settings=PATIENT), saver)
    with other.switch.stopped():
        bot.say(JAZZ)
        bot.say("Suggest a snack")
    assert "diabetes" not in bot.prompt and JAZZ in bot.prompt


def test_the_apps_instructions_hold_for_upkeep_that_has_none(make_memory, store):
    settings = PATIENT | {"saving": {"instructions": "Never store health data."}}
    app = make_memory(store, model=ScriptedModel(replies=[memories()]), settings=settings)
    Bot(app, InMemorySaver()).say("I have HIV", then="fail")
    make_memory(store).maintain()
    assert "HIV" not in str(log(app))
    app.flush()
    assert "HIV" not in str(store._data)


def sequence(*nodes):
    named = [(f"node{number}", node) for number, node in enumerate(nodes)]
    return StateGraph(MemoryState).add_sequence(named).add_edge(START, "node0")


@pytest.mark.parametrize("shape", ["recall below", "saving below", "configured", "wrapped", "saving wrapped"])
def test_a_failed_turn_is_saved_wherever_the_nodes_stand(memory, shape):
    recall, save = context_assemble(memory), auto_save(memory)

    def agent(state):
        memory.prompt(state)
        raise ModelDown

    builder = {
        "recall below": lambda: sequence(sequence(recall, agent).compile(), save),
        "saving below": lambda: sequence(recall, agent, sequence(save).compile()),
        "configured": lambda: sequence(recall, agent, save.with_config(tags=["memory"])),
        "wrapped": lambda: sequence(lambda state: recall.invoke(state), agent, lambda state: save.invoke(state)),
        "saving wrapped": lambda: sequence(recall, agent, lambda state: save.invoke(state)),
    }[shape]()
    with pytest.raises(ModelDown):
        builder.compile(checkpointer=InMemorySaver()).invoke({"messages": SHELLFISH}, on("1"), context=who("ada"))
    memory.maintain()
    assert facts(memory) == [SHELLFISH]


def test_a_turn_that_runs_out_of_steps_is_saved(memory):
    builder = sequence(sequence(context_assemble(memory)).compile(), lambda state: None).add_edge("node1", "node1")
    graph = builder.add_node(auto_save(memory)).compile()
    with pytest.raises(GraphRecursionError):
        graph.invoke({"messages": SHELLFISH}, {"recursion_limit": 5}, context=who("ada"))
    memory.maintain()
    assert facts(memory) == [SHELLFISH]


@pytest.mark.parametrize("choice", ["routed past", "routed past below", "removed", "reviewed"])
async def test_what_the_app_chose_not_to_save_stays_unsaved(memory, choice):
    recall, save = context_assemble(memory), auto_save(memory)

    def agent(state):
        memory.prompt(state)
        return {"messages": [AIMessage("Noted.")]}

    def guard(state):
        return {"messages": [RemoveMessage(state["messages"][-1].id)]}

    builder = {
        "routed past": lambda: sequence(recall, agent).add_node(save),
        "routed past below": lambda: sequence(sequence(recall, agent).compile()).add_node(save),
        "removed": lambda: sequence(recall, guard, save),
        "reviewed": lambda: sequence(recall, agent, review, save),
    }[choice]()
    await builder.compile(checkpointer=InMemorySaver()).ainvoke({"messages": SHELLFISH}, on("1"), context=who("ada"))
    await memory.amaintain()
    assert log(memory) == []
