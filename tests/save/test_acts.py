"""What a message does to other records goes with that message, and comes back with it."""

import random

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from langmem_nodes._transfer.formats import own_csv
from tests.support.chat import Chat

BANK = "Remind me to call the bank on Tuesday"
TALKS = {
    "done": [BANK, "rang the bank"],
    "called off": [BANK, "scratch that"],
    "moved": [BANK, "push the bank to March 12"],
    "moved twice": [BANK, "push the bank to March 12", "move the bank call to March 20"],
    "dated": ["Remind me to call the bank", "on March 12"],
    "reopened": [BANK, "called the bank", "no answer"],
    "done as a joke": [BANK, "rang the bank", "just kidding"],
    "joke": ["I live in Oslo", "I moved to Paris", "jk"],
}
each_talk = pytest.mark.parametrize("talk", TALKS.values(), ids=TALKS)


def current(scope):
    return sorted((record.text, record.valid_from) for record in scope.records())


def play(chat, clock, talk):
    """Pauses after each message."""
    for n, text in enumerate(talk):
        clock.advance(minutes=1)
        chat.say(HumanMessage(text, id=f"message-{n}"))
        yield


@pytest.fixture
def chat(memory):
    return Chat(memory, checkpointer=InMemorySaver())


@each_talk
def test_a_fork_undoes_it_and_a_return_does_it_again(chat, ada, clock, talk):
    *_, before, after = (current(ada) for _ in play(chat, clock, talk))
    assert before != after
    *_, fork, tip = (state.config for state in chat.history() if not state.next)
    chat.say("what is the weather like?", config=fork)
    assert current(ada) == before
    chat.say("thanks", config=tip)
    assert current(ada) == after


@each_talk
def test_editing_the_first_message_leaves_nothing(chat, ada, clock, talk):
    list(play(chat, clock, talk))
    chat.say(HumanMessage("hello", id="message-0"), config=chat.history()[0].config)
    assert current(ada) == []


@each_talk
@pytest.mark.parametrize("seed", range(3))
def test_a_forgotten_thread_is_restored_as_it_was_in_any_order(chat, ada, clock, talk, seed):
    *_, after = (current(ada) for _ in play(chat, clock, talk))
    gone = ada.forget_thread("1")
    assert current(ada) == []
    random.Random(seed).shuffle(gone)
    ada.restore_all(gone)
    assert current(ada) == after


def test_forgetting_the_thread_that_moved_a_task_brings_its_date_back(ada, clock):
    ada.observe(BANK, thread_id="1")
    before = current(ada)
    clock.advance(days=1)
    ada.observe("move the bank call to March 12", thread_id="2")
    assert [(text, due.day) for text, due in current(ada)] == [("Remind me to call the bank", 12)]
    assert "Tuesday" not in ada.context("When do I have to call the bank?").text
    ada.forget_thread("2")
    assert current(ada) == before


def test_a_moved_task_is_exported_whole(memory, ada):
    ada.observe(BANK, thread_id="1")
    ada.observe("push the bank to March 12", thread_id="2")
    (copy := memory.user("copy")).import_records(ada.export())
    copy.forget_thread("2")
    assert [task.valid_from.day for task in copy.due()] == [5]


def test_a_short_answer_leaves_no_record_of_its_own(ada):
    ada.observe([BANK, {"role": "assistant", "content": "Did you call the bank?"}, "yep"], thread_id="1")
    ada.observe(["remind me on Friday", {"role": "assistant", "content": "Of what?"}, "to call the oncologist"])
    assert [record.text for record in ada.records()] == ["Remind me to call the oncologist"]


def test_an_agent_that_shares_facts_closes_the_users_task(make_memory):
    memory = make_memory(settings={"share_facts": True})
    helper = memory.user("ada", agent="helper")
    for said in (BANK, "I called the bank this morning"):
        helper.observe(said, thread_id="1")
        assert bool(helper.due()) is (said == BANK)


def test_a_project_closes_a_general_task_and_keeps_its_words(memory, ada):
    ada.observe(BANK, thread_id="1")
    memory.user("ada", project="flat").observe("rang the bank", thread_id="2")
    assert ada.due() == ada.records() == []


def test_an_act_is_neither_found_by_its_words_nor_made_current(ada):
    ada.observe([BANK, "push the bank to March 12", "I moved to Paris"], thread_id="1")
    assert {record.text for record in ada.forget_about("my move")} == {"I moved to Paris"}
    (act,) = (record for record in ada.records(status="archived") if record.text == "It was moved.")
    assert ada.restore(act.id).status == "archived"


def test_a_task_that_a_message_closed_can_be_restored(ada):
    (task,) = (receipt.record for receipt in ada.observe(BANK, thread_id="1"))
    ada.observe("rang the bank", thread_id="1")
    assert [ada.restore(task.id).id] == [each.id for each in ada.due()]


def test_an_edit_sets_the_date_and_outlasts_an_earlier_move(ada):
    ada.observe(BANK, thread_id="1")
    ada.observe("push the bank to March 12", thread_id="2")
    ada.edit(ada.due()[0].id, "Call the bank on April 2")
    ada.forget_thread("2")
    assert [(text, due.month, due.day) for text, due in current(ada)] == [("Call the bank on April 2", 4, 2)]


def test_a_forgotten_wording_does_not_come_back_with_its_date(ada):
    ada.observe(BANK, thread_id="1")
    ada.observe("push the bank to March 12", thread_id="2")
    ada.forget_about("Tuesday")
    ada.forget_thread("2")
    assert [task.text for task in ada.due()] == ["Remind me to call the bank"]


def test_a_table_keeps_the_date_of_a_moved_task(memory, ada):
    ada.observe([BANK, "push the bank to March 12"], thread_id="1")
    rows = filter(None, map(own_csv.row, ada.export()))
    (copy := memory.user("copy")).import_records(dict(zip(own_csv.COLUMNS, row, strict=True)) for row in rows)
    assert [task.valid_from.day for task in copy.due()] == [12]
