"""What a run's mode, a pause, a request in the message or a guardrail keeps out of memory stays out."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIDetectionError, PIIMiddleware, before_agent
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langmem_nodes import InputError, Memory, memory_tools
from langmem_nodes.middleware import MemoryMiddleware
from tests.support.chat import Chat
from tests.test_middleware import Model
from tests.turn.rig import Bot, facts, log, on
from tests.turn.test_any_history import Flaky

SECRET, OSLO, JAZZ = "I have epilepsy.", "I live in Oslo.", "I love jazz."
ADA = {"user_id": "ada"}


@pytest.mark.parametrize("how", ["read", "off", "paused", "asked"])
def test_a_private_turn_is_never_caught_up_or_retold(make_memory, stored, how):
    memory, saver = make_memory(), InMemorySaver()
    chat = Chat(memory, checkpointer=saver, reply="Sorry to hear about your epilepsy. Rest well.")
    memory.user("ada").remember(OSLO)
    if how == "paused":
        make_memory().user("ada", agent="coach").pause()
    mode = how if how in ("read", "off") else "on"
    state = chat.say(f"Don't remember this: {SECRET}" if how == "asked" else SECRET, memory_mode=mode)
    assert ("Oslo" in chat.block) == (how != "off")
    assert [receipt["action"] for receipt in state["memory_saved"]["default"]["receipts"]] == ["skipped"]
    memory.user("ada").resume()

    later = make_memory()
    chat = Chat(later, checkpointer=saver, reply="Jazz is calm, which suits your epilepsy. Try Bill Evans.")
    chat.say(JAZZ)
    later.maintain()
    assert SECRET in str(chat.prompts[-1])  # The thread itself goes on.
    assert (facts(later), log(later)) == ([OSLO, JAZZ], [JAZZ, "Try Bill Evans."])
    assert "epilepsy" not in stored(later.store)
    chat.say(SECRET)
    assert SECRET in facts(later)


@pytest.mark.parametrize("how", ["off", "paused"])
def test_nor_when_a_client_sends_it_again_as_history(memory, ada, how):
    chat, said = Chat(memory), "I was diagnosed with epilepsy. I have epilepsy."
    ada.pause() if how == "paused" else None
    chat.say(said, memory_mode="on" if how == "paused" else how)
    ada.resume()
    history = [HumanMessage(said), AIMessage("Noted."), HumanMessage(JAZZ)]
    chat.say(history, thread="a copy")
    ada.observe(history)
    assert "epilepsy" not in str(ada.export()) and facts(memory) == [JAZZ]


def test_nor_when_its_reply_is_regenerated_after_the_pause(memory, ada, stored):
    chat = Chat(memory, checkpointer=InMemorySaver())
    ada.pause()
    chat.say(SECRET)
    ada.resume()
    chat.graph.invoke(None, chat.before("agent"))
    assert "epilepsy" not in stored(memory.store)


def test_a_resume_with_no_context_keeps_the_mode(memory, ada):
    ada.remember(OSLO)
    bot = Bot(memory, InMemorySaver(), interrupt_before=["agent"])
    bot.graph.invoke({"messages": SECRET}, on("1"), context=ADA | {"memory_mode": "off"})
    bot.then = "ask"
    bot.graph.invoke(None, on("1"))
    bot.graph.invoke(Command(resume=JAZZ), on("1"))
    memory.maintain()
    assert "Oslo" not in bot.prompt and (facts(memory), log(memory)) == ([OSLO], [])


@pytest.mark.parametrize("how", ["off", "paused"])
def test_an_outage_does_not_let_it_in(tmp_path, clock, how):
    with Flaky(tmp_path, index=False) as store, Memory(store, clock=clock) as memory:
        chat, ada = Chat(memory, checkpointer=InMemorySaver()), memory.user("ada")
        ada.pause() if how == "paused" else None
        clock.advance(minutes=1)
        store.fault = "down"
        chat.say(SECRET, memory_mode="on" if how == "paused" else how)
        store.fault = None
        clock.advance(minutes=1)
        ada.resume()
        chat.say(JAZZ)
        memory.maintain()
        assert facts(memory) == [JAZZ]


def test_a_pause_holds_for_every_way_of_saving_but_the_apps_own_knowledge(memory, ada):
    ada.pause()
    ada.pause()
    refused = [ada.observe(SECRET)[0], ada.remember(SECRET), ada.note(SECRET, importance=0.9)]
    assert {(receipt.action, receipt.reason) for receipt in refused} == {("skipped", "Saving is paused for this user.")}
    assert ada.remember("The plan is Gold", verified=True).action == "saved"
    assert ada.is_paused() and not memory.user("bo").is_paused()
    ada.resume()
    assert ada.observe(SECRET)[0].action == "saved"
    with pytest.raises(InputError, match="Only a user"):
        memory.shared().pause()


@pytest.mark.parametrize("mode", ["read", "off"])
def test_the_middleware_and_the_tools(memory, ada, stored, mode):
    ada.remember(OSLO)
    model = Model(script=[("add_memory", {"text": SECRET}), ("retrieve_memory", {"query": "where I live"})], prompts=[])
    middleware = [MemoryMiddleware(memory, learn=True)]
    agent = create_agent(model, memory_tools(memory), middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke({"messages": SECRET}, on("1"), context=ADA | {"memory_mode": mode})
    assert ("Oslo" in str(model.prompts)) == (mode == "read")
    agent.invoke({"messages": JAZZ}, on("1"), context=ADA)
    memory.maintain()
    assert facts(memory) == [OSLO, JAZZ] and "epilepsy" not in stored(memory.store)


@pytest.mark.parametrize(
    ("name", "value"), [("memory_mode", "incognito"), ("timezone", "Mars/Base"), ("project_id", " ")]
)
def test_a_bad_option_is_named(memory, name, value):
    with pytest.raises(InputError, match=f"{name} is {value!r}"):
        Chat(memory).say(SECRET, **{name: value})
    assert memory.users() == []


@pytest.mark.parametrize("order", [1, -1])
def test_a_turn_that_a_filter_ends_before_the_model(memory, order):
    @before_agent(can_jump_to=["end"])
    def no_health(state, runtime):
        if "epilepsy" in state["messages"][-1].text:
            return {"messages": [AIMessage("I cannot discuss that.")], "jump_to": "end"}
        return None

    middleware = [MemoryMiddleware(memory), no_health][::order]
    agent = create_agent(Model(), middleware=middleware, checkpointer=InMemorySaver())
    for said in (OSLO, SECRET, JAZZ):
        agent.invoke({"messages": said}, on("1"), context=ADA)
    assert facts(memory) == [OSLO, JAZZ]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("strategy", ["block", "redact"])
def test_personal_data_that_a_guardrail_stops(memory, stored, strategy, order):
    model, email = Model(prompts=[]), "My email is kit@example.com"
    middleware = [MemoryMiddleware(memory), PIIMiddleware("email", strategy=strategy)][::order]
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke({"messages": OSLO}, on("1"), context=ADA)
    if strategy == "block":
        with pytest.raises(PIIDetectionError):
            agent.invoke({"messages": email}, on("1"), context=ADA)
        memory.maintain()
    history = [("user", email), ("ai", "Noted.")] if strategy == "redact" else []
    agent.invoke({"messages": [*history, ("user", JAZZ)]}, on("1"), context=ADA)
    agent.invoke({"messages": "What is my email?"}, on("2"), context=ADA)
    memory.maintain()
    assert "kit@" not in stored(memory.store) + str(model.prompts) and {OSLO, JAZZ} <= set(facts(memory))


@pytest.mark.parametrize("secret", [SECRET, "Can I drive with epilepsy?"])
@pytest.mark.parametrize(
    "retold", ["Given your seizures, skip the strobes.", "Wegen deiner Anfälle lieber nicht.", "Epilepsy needs calm."]
)
def test_a_reply_that_retells_a_private_turn_in_other_words_is_not_logged(memory, secret, retold):
    saver = InMemorySaver()
    Chat(memory, checkpointer=saver).say(f"Off the record: {secret}")
    Chat(memory, checkpointer=saver, reply=f"{retold} Try Bill Evans.").say(JAZZ)
    assert log(memory) == [JAZZ, "Try Bill Evans."]
