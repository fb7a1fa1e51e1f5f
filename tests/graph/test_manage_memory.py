from datetime import UTC, datetime

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from graphs import memory_agent
from langmem_nodes import Memory, MemoryContext, MemoryState, SetupError, manage_memory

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


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Puts a message to the node alone, in a new thread, over one memory that nothing here changes."""
    with Memory(tmp_path_factory.mktemp("asked"), clock=lambda: datetime(2024, 3, 1, tzinfo=UTC)) as memory:
        ada = memory.user("ada")
        decide(ada)
        ada.remember("We chose Postgres for billing", kind="decision", at=datetime(2024, 2, 10, tzinfo=UTC))
        ada.forget(ada.remember("We decided to close the Leeds office", kind="decision").record.id)
        ada.observe(["I live in Oslo", "My dog is called Rex", "My phone number is 555-0142", "I drive a Volvo"])
        builder = StateGraph(MemoryState, context_schema=MemoryContext).add_node(manage_memory(memory))
        graph = builder.add_edge(START, "manage_memory").compile(checkpointer=InMemorySaver())

        def ask(text):
            state = graph.invoke({"messages": text}, {"configurable": {"thread_id": text}}, context={"user_id": "ada"})
            return Agent.seen(None, state)

        yield ask


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Delete my phone number", ["555"]),
        ("Please erase my address", ["Oslo"]),
        ("Scrap what I told you about my car", ["Volvo"]),
        ("Get rid of the note about Rex", ["Rex"]),
        ("Forget the marketing budget decision", ["20%"]),
        ("Forget the January budget decisions", ["travel", "20%"]),
        ("Forget the last decision", ["Postgres"]),
        ("Forget my passport number", []),
        ("Forget that I live in Paris", []),
        ("Forget the decision from 2021", []),
        ("What do you remember about my dog?", ["Rex"]),
        ("Find memories about my pet", ["Rex"]),
        ("Do you know where I live?", ["Oslo"]),
        ("What decisions did we make about the budget?", ["travel", "20%"]),
        ("Show decisions since February", ["Postgres"]),
        ("List my decisions after 20 January", ["Postgres", "travel"]),
        ("What do you remember about quantum physics?", []),
    ],
)
def test_what_a_request_is_taken_to_mean(ask, text, words):
    seen = ask(text)
    found = [record["text"] for record in seen.get("records") or seen.get("options", ())]
    assert seen.get("action") != "none" and len(found) == len(words)
    assert all(word in text for word, text in zip(words, found, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "Forget about performance for now and make it readable",
        "Forget the intro",
        "Forget that, let's talk about something else",
        "Remove the budget column from the table",
        "Remove the dog from the picture",
        "Delete my branch",
        "Drop the table from memory",
        "Restore the office chairs to their places",
        "Do you remember how to solve quadratic equations?",
        "What do you know about dogs?",
        "Show me the decision tree algorithm",
        "Show my events",
        "How many things can you do?",
        "Summarize my meeting notes below",
    ],
)
def test_chat_that_only_sounds_like_a_request_is_left_alone(ask, text):
    assert ask(text) == {"action": "none"}


def test_aggregating_by_period(ask):
    assert ask("Sum up last month's decisions")["counts"] == {"decision": 1}
    assert ask("Aggregate my decisions by month")["months"] == {"2024-01": 3, "2024-02": 1}


def test_a_search_lists_more_than_a_choice_does_and_counts_as_use(make_memory):
    memory = make_memory(InMemoryStore(), settings={"upkeep": {"listed": 3, "choices": 1}})
    (ads, _), agent = decide(memory.user("ada")), Agent(memory)
    assert agent.say("Show my memories")["reply"].endswith("There are 1 more.")
    used = memory.user("ada").get(ads).access_count
    assert len(agent.say("Search for budget")["records"]) == 3
    assert memory.user("ada").get(ads).access_count == used + 1


def test_all_means_every_match_and_not_just_those_listed(make_memory):
    memory = make_memory(InMemoryStore(), settings={"upkeep": {"choices": 2, "batch_records": 3}})
    decide(memory.user("ada"))
    agent = Agent(memory)
    assert len(agent.say("Forget everything")["options"]) == 2
    assert len(agent.answer("all")["records"]) == 3
    assert "1 more" in agent.answer("yes")["reply"] and len(memory.user("ada").records()) == 1


@pytest.mark.parametrize(
    ("answer", "word"),
    [("the travel one", "travel"), ("the one from 15 January", "20%"), ("not the travel one", None), ("budget", None)],
)
def test_choosing_in_words(make_memory, answer, word):
    memory = make_memory(InMemoryStore())
    decide(memory.user("ada"))
    agent = Agent(memory)
    agent.say("Forget the budget decision")
    seen = agent.answer(answer)
    assert word in seen["records"][0]["text"] if word else seen["ids"] == []


@pytest.mark.parametrize(
    ("before", "asked", "meant"),
    [
        ("What do you remember about my dog?", "Forget that", "My dog is called Rex"),
        ("How do I file for divorce?", "Forget what I just said", "How do I file for divorce?"),
        ("Я живу в Казани", "Забудь это", "Я живу в Казани"),
        ("How do I sort a list?", "Forget that", None),
    ],
)
def test_that_is_the_message_before(make_memory, before, asked, meant):
    agent = Agent(make_memory(InMemoryStore()))
    agent.say("My dog is called Rex")
    agent.say(before)
    assert [record["text"] for record in agent.say(asked).get("records", ())] == ([meant] if meant else [])


def test_what_is_saved_has_its_kind_and_is_saved_once(make_memory):
    memory = make_memory(InMemoryStore())
    Agent(memory).say("Save a decision: we will use Stripe for payments")
    assert [(r.kind, r.text) for r in memory.user("ada").records()] == [("decision", "we will use Stripe for payments")]


def test_auto_save_does_not_save_it_again_in_other_words(make_memory):
    memory = make_memory(InMemoryStore())
    Agent(memory).say("For future reference, I wear size 42")
    assert len(memory.user("ada").records()) == 1


def test_a_subject_is_found_whatever_words_changed_it(make_memory, clock):
    agent = Agent(make_memory(InMemoryStore()))
    for text in ("I live in Oslo", "I moved to Lima"):
        clock.advance(days=1)
        agent.say(text)
    assert [option["text"] for option in agent.say("Forget where I live")["options"]] == [text, "I live in Oslo"]


def test_the_model_reads_what_the_rules_found_no_record_for(make_memory, ada, scripted):
    id = ada.remember("I drive a Volvo").record.id
    agent = Agent(make_memory(model=scripted({"action": "forget", "about": "my car"})))
    assert agent.say("Delete my car")["records"][0]["id"] == id


def test_with_the_store_down_chat_goes_on_and_a_request_is_told(make_memory):
    class Down(InMemoryStore):
        def batch(self, ops):
            raise ConnectionError("refused")

    agent = Agent(make_memory(Down()))
    assert agent.say("Hello there")["action"] == "none"
    report = agent.say("Forget my address")
    assert report["action"] == "forget" and "unavailable" in report["reply"] and report["error"]


def test_chat_cannot_forget_the_apps_critical_record(make_memory):
    memory = make_memory(InMemoryStore())
    memory.user("ada").remember("My credit limit is 500", priority="critical")
    assert Agent(memory).say("Forget my credit limit")["ids"] == []


def test_the_model_cannot_save_a_supposition_as_a_request(make_memory, scripted):
    model = scripted({"action": "save", "about": "I moved to Lima"}, {"memories": []})
    memory = make_memory(InMemoryStore(), model=model)
    assert Agent(memory).say("What if I moved to Lima?")["reply"].startswith("Not saved")
    assert memory.user("ada").records() == []


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("Forget my address, I live in Lima now", "I live in Lima now"),
        ("Forget that I live in Oslo. I live in Lima now.", "I live in Lima now."),
        ("Forget my address and remember that I live in Lima", "I live in Lima"),
        ("Forget that I live in Oslo but I am still a vegetarian", "I am still a vegetarian"),
        ("Forget everything about Oslo; I live in Lima now", "I live in Lima now"),
        ("Forget my address, I never liked Oslo", None),
        ("Forget everything about Oslo, I had a stalker there", None),
    ],
)
def test_what_a_request_to_forget_also_tells_is_saved(memory, ada, message, kept):
    ada.remember("I live in Oslo")
    agent = Agent(memory)
    agent.say(message)
    assert agent.answer("yes")["ids"]
    assert [record.text for record in ada.records()] == ([kept] if kept else [])
    logged = [record.text.strip() for record in ada.records(kinds=["message"])]
    assert logged == ([kept] if kept else [])
