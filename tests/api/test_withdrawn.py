"""What was forgotten, edited or has expired in one place does not live on in the messages of another."""

import json
from dataclasses import asdict
from datetime import timedelta

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from langmem_nodes._lifecycle.matches import find
from langmem_nodes._lifecycle.prompt_mask import mask
from langmem_nodes._repo import forgotten, outdated
from langmem_nodes._repo.backend import Backend
from langmem_nodes._turn import prompts
from tests.support.chat import Chat

CODE, ASKED = "The spring discount code is TULIP25", "Which discount code did you give me?"


def seen(scope, query=ASKED):
    return f"{scope.context(query).text} {scope.recall(query)}"


def prompt(memory, messages, agent=None):
    state = {"messages": messages, "memory_context": {agent or "default": {"user": "ada"}}}
    return str(memory.prompt(state, **({"agent": agent} if agent else {})))


def test_a_shared_record_leaves_every_users_log_summary_and_thread(any_memory, clock, stored):
    memory = any_memory()
    shop, answers = memory.shared(tenant="acme"), {"Any deals?": "Sure. Type TULIP25 at checkout. Happy shopping!"}
    chat = Chat(memory, checkpointer=InMemorySaver(), reply=lambda shown: answers.get(shown[-1].text, "Fine."))
    record = shop.remember(CODE).record
    for user, tenant in [("ada", "acme"), ("bo", "acme"), ("cy", "rival")]:
        for text in ("Any deals?", "Thanks, tulip25 worked. I live in Oslo."):
            chat.say(text, user=user, thread=user, tenant_id=tenant)
        memory.user(user, tenant=tenant).end_thread(user)

    def shown(user, tenant="acme"):
        chat.say(ASKED, user=user, thread=user, tenant_id=tenant)
        return f"{chat.prompts[-1]} {seen(memory.user(user, tenant=tenant))}".lower()

    shop.forget(record.id)
    for user in ("ada", "bo"):
        text = shown(user)
        assert "tulip" not in text and all(kept in text for kept in ("happy shopping", "any deals", "oslo"))
    assert "type tulip25" in shown("cy", "rival")

    shop.restore(record.id)
    assert "type tulip25" in shown("ada") and "Type TULIP25" in seen(memory.user("ada", tenant="acme"))

    shop.forget(record.id)
    memory.erase_tenant("rival")
    clock.advance(days=31)
    assert memory.maintain().counts["purged"] == 1
    assert "tulip" not in (shown("ada") + shown("bo") + stored(memory.store)).lower()
    assert "happy shopping" in shown("bo")


def test_the_purge_deletes_neither_unrelated_text_nor_a_hint(memory, ada, clock):
    record = memory.shared().remember("Returns are accepted within 30 days").record
    talk = [
        HumanMessage("Can I return these boots?", id="1"),
        AIMessage("You have 30 days.", id="2"),
        HumanMessage("How long is my antibiotics course?", id="3"),
        AIMessage("Take the tablets for 30 days.", id="4"),
    ]
    ada.observe(talk, thread_id="t")
    memory.shared().forget(record.id)
    for days in (0, 31):
        clock.advance(days=days)
        memory.maintain()
        assert "You have 30 days" not in seen(ada, "What did you say about the boots?")
        shown = prompt(memory, [*talk, HumanMessage("Hm")])
        assert "You have 30 days" not in shown and "tablets for 30 days" in shown
        assert "tablets for 30 days" in seen(ada, "How long do I take the tablets?")
        assert {each.text for each in ada.records(kinds=["message"])} == {message.text for message in talk}


def test_a_hint_is_hidden_when_its_question_is_not_recalled(memory, ada, clock):
    record = memory.shared().remember("The staff discount code is sunflower").record
    ada.observe(["Any deals? " + "I shop here a lot. " * 80, AIMessage("Try sunflower. Bye!")], thread_id="t")
    ada.observe(["Which discount is there?", AIMessage("Go with sunflower.")], thread_id="u")
    ada.end_thread("u")
    memory.shared().forget(record.id)
    for days in (0, 31):
        clock.advance(days=days)
        memory.maintain()
        assert "sunflower" not in seen(ada, "sunflower")


def test_a_question_stays_unless_it_says_the_forgotten_thing_of_the_user(ada):
    questions = ["Which snacks suit diabetes?", "Is rice fine for my diabetes?"]
    ada.forget(ada.observe(["I have diabetes", *questions], thread_id="t")[0].record.id)
    assert [message.text for message in ada.records(kinds=["message"])] == questions[:1]


def test_a_request_about_memory_does_not_find_a_summary_that_repeats_it(memory, ada):
    record = memory.shared().remember(CODE).record
    ada.observe(["Any deals?", AIMessage("Type TULIP25 at checkout.")], thread_id="t")
    ada.end_thread("t")
    assert "TULIP" in str(find(ada._scope, "checkout", ["active"], loosely=False))
    memory.shared().forget(record.id)
    assert find(ada._scope, "checkout", ["active"], loosely=False) == []


def test_a_reply_that_was_under_way_and_an_agents_log_are_reached(memory, clock):
    record, agent = memory.shared().remember(CODE).record, memory.user("ada", agent="sales")
    memory.shared().forget(record.id)
    clock.advance(seconds=5)
    agent.observe(["Any discount?", AIMessage("TULIP25 is the discount code. Enjoy your discount!")], thread_id="t")
    assert "TULIP" not in seen(agent) and "Enjoy" in seen(agent)


@pytest.mark.parametrize("days", [0, 31])
@pytest.mark.parametrize("shared", [True, False])
def test_tool_traffic_and_a_summarisers_text_stay_hidden(memory, ada, clock, shared, days):
    scope = memory.shared() if shared else ada
    history = [
        HumanMessage(f"So far: {CODE}.", id="0", additional_kwargs={"lc_source": "summarization"}),
        HumanMessage("Any deals?", id="1"),
        AIMessage("", tool_calls=[{"name": "check", "args": {"note": CODE}, "id": "c"}], id="2"),
        ToolMessage("Valid: TULIP25. Shops open at 9.", tool_call_id="c", id="3"),
        AIMessage(f"{CODE}.", id="4"),
        HumanMessage("Thanks", id="5"),
    ]
    record = scope.remember(CODE).record
    ada.observe(history, thread_id="t")
    scope.forget(record.id)
    clock.advance(days=days)
    memory.maintain()
    assert "TULIP" not in prompt(memory, history) and "Shops open at 9." in prompt(memory, history)


def test_the_current_turn_keeps_what_the_user_typed_and_its_tool_call(memory):
    memory.shared().forget(memory.shared().remember(CODE).record.id)
    call = AIMessage("", tool_calls=[{"name": "apply", "args": {"code": "TULIP25"}, "id": "c"}])
    turn = [HumanMessage("Apply the code TULIP25"), call, ToolMessage("TULIP25 has ended.", tool_call_id="c")]
    assert prompt(memory, turn).count("TULIP25") == 3


@pytest.mark.parametrize("order", [1, -1])
def test_replies_about_a_record_that_still_holds_are_kept(memory, ada, clock, stored, order):
    shop = memory.shared()
    old = shop.remember("TULIP25 gives free shipping").record
    steps = [lambda: shop.forget(old.id), lambda: shop.remember("TULIP25 unlocks the spring catalogue", kind="insight")]
    for step in steps[::order]:
        step()
    ada.observe(["What is it for?", AIMessage("TULIP25 gives free shipping. TULIP25 unlocks the catalogue.")])
    text = str(ada.recall("TULIP25", kinds=["message"]))
    assert "unlocks" in text and "shipping" not in text
    shop.forget(shop.records()[0].id)
    clock.advance(days=31)
    memory.maintain()
    assert "TULIP" not in stored(memory.store)


@pytest.mark.parametrize("shared", [True, False])
def test_a_forgotten_passage_of_a_document(memory, ada, clock, shared):
    scope = memory.shared() if shared else ada
    scope.add_documents([Document("Returns. Items may be sent back within 45 days. Keep the receipt.")])
    talk = [
        HumanMessage("Can I return boots?", id="1"),
        AIMessage("You have 45 days. Boots are easy to return.", id="2"),
    ]
    ada.observe(talk, thread_id="t")
    scope.forget(scope.records()[0].id)
    for days in (0, 31):
        clock.advance(days=days)
        memory.maintain()
        for text in (ada.context("What did you say about boots?").text, prompt(memory, [*talk, HumanMessage("Hm")])):
            assert "45 days" not in text and "easy to return" in text


@pytest.mark.parametrize("how", ["edit", "resolve", "expire", "expire and maintain"])
@pytest.mark.parametrize("shared", [True, False])
def test_repeats_of_what_no_longer_holds_are_marked(memory, ada, clock, shared, how):
    scope, asked = memory.shared() if shared else ada, "What did you tell me about the gate code?"
    ends = {"expires_at": clock() + timedelta(days=1)} if "expire" in how else {}
    record = scope.remember("The gate code is 4471", **ends).record
    ada.observe(["How do I get in?", AIMessage("The gate code is 4471. The gate is green.")], thread_id="t")
    ada.end_thread("t")
    before = clock()
    assert "outdated" not in ada.context(asked).text
    clock.advance(days=2)
    if how == "edit":
        scope.edit(record.id, "The gate code is 9023")
    elif how == "resolve":
        scope.resolve(keep=scope.remember("The gate code is 9023").record.id)
    elif "maintain" in how:
        memory.maintain()
    lines = [line for line in ada.context(asked).text.splitlines() if "4471" in line]
    assert lines and all("[outdated: “The gate code is 4471.”]" in line for line in lines)
    if how != "edit":
        assert "4471" in str(ada.recall(asked, as_of=before))
    if how == "expire and maintain":
        scope.restore(record.id)
        assert "outdated" not in ada.context(asked).text


def marked(user, question):
    return [line for line in user.context(question).text.splitlines() if "[outdated" in line]


@pytest.mark.parametrize("how", ["removed", "replaced"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_reply_that_quotes_an_old_document_is_marked(memory, ada, clock, stored, shared, how):
    def policy(days):
        text = f"Refunds are paid within {days} days of the return. Parcels leave our warehouse on weekdays."
        return [Document(text, id="policy")]

    home = memory.shared() if shared else ada
    home.add_documents(policy(14))
    clock.advance(hours=1)
    ada.observe(["How fast are refunds?", AIMessage("Your refund is paid within 14 days.")], thread_id="1")
    ada.observe(["When do parcels leave?", AIMessage("Parcels leave the warehouse on weekdays.")], thread_id="2")
    ada.observe(["How long do I take the tablets?", AIMessage("Take the tablets for 14 days.")], thread_id="3")
    clock.advance(hours=1)
    home.remove_documents(["policy"]) if how == "removed" else home.add_documents(policy(30))
    assert "14 days of the return" not in stored(memory.store)
    assert "paid within 14 days" in str(marked(ada, "How fast did you say that refunds are paid?"))
    assert ("weekdays" in str(marked(ada, "When do parcels leave the warehouse?"))) == (how == "removed")
    assert "tablets" not in str(marked(ada, "How long do I take the tablets?"))
    home.add_documents(policy(14))
    assert marked(ada, "How fast did you say that refunds are paid?") == []


def test_any_number_of_outdated_records_is_tracked(memory, ada, clock, monkeypatch, stored):
    monkeypatch.setattr(outdated, "_MOST", 2)
    offers = ["Bicycles cost 310 euros", "Kettles cost 25 euros", "Tents cost 140 euros", "Lamps cost 65 euros"]
    for hours, offer in enumerate(offers, 1):
        memory.shared().remember(offer, expires_at=clock.now + timedelta(hours=hours))
        ada.observe([f"What do {offer.split()[0]} cost?", AIMessage(f"{offer} today.")], thread_id=offer)
    clock.advance(days=1)
    memory.maintain()
    before = stored(memory.store)
    memory.maintain()
    assert stored(memory.store) == before and "page-" in before
    for offer in offers:
        assert offer in str(marked(ada, f"What do {offer.split()[0]} cost?"))


@pytest.mark.parametrize("forgotten_turns", [1, 150])
def test_a_long_thread_is_masked_only_as_far_as_its_prompt_goes(make_memory, monkeypatch, forgotten_turns):
    memory, read = make_memory(user_id="ada", settings={"max_tokens": 1500}), []
    ada, secret = memory.user("ada"), "I have had diabetes since the long winter in which we moved house twice."
    ada.forget(ada.observe(secret)[0].record.id)
    messages = [SystemMessage(f"Be kind. {secret}")]
    for number in range(600):
        text = secret if number == 0 or number >= 600 - forgotten_turns else f"Tell me about number {number}."
        messages += [HumanMessage(text), AIMessage("OK.")]
    state = {"messages": [*messages, HumanMessage("Go on")]}
    monkeypatch.setattr(
        prompts, "mask", lambda given, *rest, **more: read.append(len(given)) or mask(given, *rest, **more)
    )
    prompt = memory.prompt(state)
    assert max(read) < 500 and "diabetes" not in str(prompt) and "Be kind." in prompt[0].text
    monkeypatch.setattr(prompts, "_masked_end", lambda given, entries, *_: mask(given, entries))
    assert prompt == memory.prompt(state)


def test_the_message_that_an_expired_record_came_from_is_marked(memory, ada, clock):
    ada.observe("I live in Lyon. Where is a good bakery?", thread_id="t")
    ada.remember("I live in Lyon", expires_at=clock() + timedelta(days=1))
    clock.advance(days=2)
    for _ in range(2):
        assert "[outdated: “I live in Lyon.”]" in ada.context("What did I say about a bakery in Lyon?").text
        memory.maintain()


def test_an_edit_marks_only_what_it_changed_and_forgetting_takes_both_wordings(memory, ada, clock, stored):
    shop = memory.shared()
    record = shop.remember("The Quuxolite desk opens at 9 on floor 12").record
    ada.observe(["When does the desk open?", AIMessage("The desk opens at 9.")], thread_id="t")
    clock.advance(days=1)
    shop.edit(record.id, "The Quuxolite desk opens at 9 on floor 14")
    assert "outdated" not in ada.context("What did you say about the desk?").text
    shop.forget(record.id)
    clock.advance(days=31)
    memory.maintain()
    assert "Quuxolite" not in stored(memory.store)


def test_a_private_record_leaves_the_thread_that_agents_share(memory, ada, clock, stored):
    sales, support = (memory.user("ada", agent=name) for name in ("sales", "support"))
    record = sales.remember(CODE).record
    thread = [HumanMessage("Any discount?", id="1"), AIMessage("The discount code is TULIP25. Enjoy!", id="2")]
    for scope in (ada, sales, support):
        scope.observe(thread, thread_id="t")

    def shown():
        history = [*thread, HumanMessage("Thanks", id="3")]
        return [seen(ada), seen(sales), seen(support), prompt(memory, history), prompt(memory, history, "support")]

    sales.forget(record.id)
    assert not any("TULIP" in text for text in shown())
    sales.restore(record.id)
    assert all("TULIP" in text for text in shown())
    sales.forget(record.id)
    clock.advance(days=31)
    memory.maintain()
    assert not any("TULIP" in text for text in (*shown(), stored(memory.store)))


def test_an_agent_is_not_shown_the_users_own_copy_of_what_it_forgot(memory, ada, clock):
    agent, asked = memory.user("ada", agent="food"), "Do I have diabetes?"
    ada.observe(["I have diabetes", AIMessage("Noted, diabetes.")], thread_id="mine")
    ada.end_thread("mine")
    private = agent.observe("I have diabetes", thread_id="theirs")[0].record
    agent.forget(private.id)
    assert "diabetes" not in seen(agent, asked) and "I have diabetes" in ada.context(asked).text
    agent.restore(private.id)
    assert "diabetes" in agent.context(asked).text
    agent.forget(private.id)
    clock.advance(days=31)
    memory.maintain()
    assert "diabetes" not in seen(agent, asked)
    ada.observe("I have diabetes", thread_id="again")
    assert "diabetes" in agent.context(asked).text


def test_recall_reads_no_more_with_more_users(memory, ada, monkeypatch):
    record = memory.shared().remember(CODE).record
    talk, reads, get = ["Any discount?", AIMessage("The discount code is TULIP25.")], [], Backend.get
    ada.observe(talk, thread_id="t")
    memory.shared().forget(record.id)
    monkeypatch.setattr(Backend, "get", lambda self, addresses: reads.extend(addresses) or get(self, addresses))

    def read_by_recall():
        reads.clear()
        assert "TULIP" not in ada.context(ASKED).text
        return sorted(reads)

    alone = read_by_recall()
    for number in range(5):
        memory.user(number).observe(talk, thread_id="t")
    assert read_by_recall() == alone != []


def test_what_must_be_hidden_is_plain_json(memory, ada):
    memory.shared().forget(memory.shared().remember(CODE).record.id)
    ada.forget(ada.observe("I live in Oslo")[0].record.id)
    entries = forgotten.load(ada._scope)
    assert sorted(entry.shared for entry in entries) == [False, True]
    assert [forgotten.Entry(**data) for data in json.loads(json.dumps(list(map(asdict, entries))))] == entries
