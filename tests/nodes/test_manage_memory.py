from datetime import UTC, datetime

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from graphs import memory_agent
from langmem_nodes import Memory, SetupError

CONFIG = {"configurable": {"thread_id": "1"}}


class Agent:
    def __init__(self, memory, model=None):
        self.graph = memory_agent.build(memory, model).compile(checkpointer=InMemorySaver())

    def say(self, text):
        return self.seen(self.graph.invoke({"messages": text}, CONFIG, context={"user_id": "ada"}))

    def answer(self, answer):
        return self.seen(self.graph.invoke(Command(resume=answer), CONFIG))

    def seen(self, state):
        return state["__interrupt__"][0].value if "__interrupt__" in state else state["memory_managed"]["default"]


def decide(scope):
    def save(text, day, kind="decision"):
        return scope.remember(text, kind=kind, at=datetime(2024, 1, day, 10, tzinfo=UTC)).record.id

    save("Review the ad budget", 16, "task")
    save("We decided to hire a designer", 15)
    return save("We decided to raise the ad budget by 20%", 15), save("We decided to freeze the travel budget", 22)


def test_it_finds_shows_asks_and_forgets(any_memory):
    memory = any_memory()
    ada, agent = memory.user("ada"), Agent(memory)
    ads, _ = decide(ada)
    question = agent.say("Forget the budget decision from 15 January")
    (shown,) = question["records"]
    assert (shown["id"], shown["date"], shown["related"]["task"]) == (ads, "2024-01-15", 1)
    assert "raise the ad budget" in question["question"] and "1 task" in question["question"]
    assert ada.get(ads).status == "active"
    assert agent.answer("yes")["ids"] == [ads]
    assert len(ada.records()) == 3 and ada.get(ads).status == "forgotten"
    assert agent.say("Undo")["ids"] == [ads]
    assert len(ada.records()) == 4


@pytest.mark.parametrize("answer", ["no", "yes, but not today", False, {"confirm": False}, "what?"])
def test_only_a_yes_forgets(make_memory, answer):
    memory = make_memory(InMemoryStore())
    decide(memory.user("ada"))
    agent = Agent(memory)
    agent.say("Forget the designer decision")
    assert agent.answer(answer) == {"action": "forget", "ids": [], "reply": "Nothing was changed."}
    assert len(memory.user("ada").records()) == 4


def test_with_several_it_asks_which_and_keeps_to_what_it_showed(memory, ada):
    (ads, travel), agent = decide(ada), Agent(memory)
    question = agent.say("Forget the budget decision")
    assert [option["id"] for option in question["options"]] == [travel, ads]
    ada.remember("We decided to cut the training budget", kind="decision")
    assert "error" in agent.answer("yes")
    assert agent.answer("2")["records"][0]["id"] == ads
    agent.answer(True)
    assert [record.id for record in ada.records(status="forgotten")] == [ads]


def test_a_record_edited_while_it_waits_is_kept(memory, ada):
    id, agent = ada.remember("I like tea").record.id, Agent(memory)
    agent.say("Forget that I like tea")
    ada.edit(id, "I like green tea")
    assert agent.answer("yes")["ids"] == []


def test_the_request_and_the_replies_do_not_give_it_away(memory, ada, clock, stored):
    agent = Agent(memory)
    assert agent.say("Remember that I'm allergic to peanuts")["receipts"][0]["action"] == "saved"
    (record,) = ada.records()
    assert record.repeats == ()
    assert "peanuts" in agent.say("What do you know about me?")["reply"]
    agent.say("Forget that I'm allergic to peanuts")
    agent.answer("yes")
    for days in (0, 31):
        clock.advance(days=days)
        memory.maintain()
        assert agent.say("What should I cook?") == {"action": "none"}
        state = agent.graph.get_state(CONFIG).values
        assert "peanut" not in str(memory.prompt(state)) + str(ada.recall("peanuts"))
    assert "peanut" not in stored(memory.store)


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        ("I live in Oslo", "Forget where I live"),
        ("I'm allergic to peanuts", "Please forget my allergy"),
        ("My dog is called Rex", "Forget my pet"),
        ("I live in Oslo", "Forget what I just said"),
        ("How do I file for divorce?", "Forget what I said about the divorce"),
        ("Решил увеличить бюджет на 20%", "Забудь решение про бюджет"),
        ("我对花生过敏", "请忘记花生过敏的事"),
    ],
)
def test_other_wordings(memory, ada, said, asked):
    agent = Agent(memory)
    agent.say("I work at Acme")
    agent.say(said)
    assert [record["text"] for record in agent.say(asked)["records"]] == [said]


def test_a_date_without_a_year_may_be_long_ago(memory, ada, clock):
    ads, _ = decide(ada)
    clock.advance(days=800)
    agent = Agent(memory)
    assert agent.say("Forget the budget decision from 3 March")["ids"] == []
    assert agent.say("Forget the budget decision from January 15th")["records"][0]["id"] == ads


def test_search_aggregate_and_other_messages(any_memory):
    memory = any_memory()
    (_, travel), agent = decide(memory.user("ada")), Agent(memory)
    assert agent.say("What did we decide about travel?")["records"][0]["id"] == travel
    report = agent.say("How many decisions did we make in January?")
    assert (report["counts"], report["first"]) == ({"decision": 3}, "2024-01-15") and "designer" in report["reply"]
    assert agent.say("Summarise my decisions about the budget")["counts"] == {"decision": 2}
    for text in ("Restore the database from backup", "What do you know about Rome?", "undo", "Delete the zebra event"):
        assert agent.say(text) == {"action": "none"}
    assert "nothing" in agent.say("Forget my shoe size")["reply"]


def test_the_model_routes_what_the_rules_do_not_and_is_not_asked_on_resume(make_memory, ada, scripted):
    ads, _ = decide(ada)
    model = scripted({"action": "forget", "about": "raising the ad budget"}, {"memories": []})
    agent = Agent(make_memory(model=model))
    assert agent.say("I'd rather that raise left no trace")["records"][0]["id"] == ads
    assert agent.answer("yes")["ids"] == [ads]
    assert sum("request to manage" in prompt for prompt in model.prompts) == 1


def test_a_failing_model_leaves_the_message_alone(make_memory, scripted):
    report = Agent(make_memory(InMemoryStore(), model=scripted(RuntimeError("down")))).say("Hello there")
    assert report["action"] == "none" and "down" in report["problems"][0]


async def test_the_served_graph_runs_on_the_servers_store():
    store = InMemoryStore()
    graph = memory_agent.graph.copy({"store": store, "checkpointer": InMemorySaver()})
    for text in ("Remember that my locker is 41", "Forget my locker"):
        await graph.ainvoke({"messages": text}, CONFIG, context={"user_id": "ada"})
    state = await graph.ainvoke(Command(resume="yes"), CONFIG)
    assert state["messages"][-1].text.startswith("Forgotten.")
    with Memory(store) as memory:
        assert await memory.user("ada").arecords() == []


def test_asking_needs_a_checkpointer(memory, ada):
    ada.remember("I like tea")
    with pytest.raises(SetupError, match="checkpointer"):
        memory_agent.build(memory, None).compile().invoke({"messages": "Forget the tea"}, context={"user_id": "ada"})
