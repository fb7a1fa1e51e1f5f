from datetime import timedelta

import pytest

from langmem_nodes import InputError
from langmem_nodes._analysis.tasks import closings
from tests.support.chat import Chat

PASSPORT = "Remind me to renew my passport by Friday."
TASKS = [
    PASSPORT,
    "I need to call the dentist tomorrow",
    "todo: buy milk",
    "Remind me to cancel the gym membership",
    "I have to submit the quarterly report by 5 January",
]


@pytest.mark.parametrize(
    ("said", "closed"),
    [
        ("I renewed my passport yesterday.", [(0, True)]),
        ("passport's sorted", [(0, True)]),
        ("picked up milk and I rang the dentist", [(2, True), (1, True)]),
        ("sent the report off this morning", [(4, True)]),
        ("I cancelled the gym", [(3, True)]),
        ("Never mind about the passport, I'm not going.", [(0, False)]),
        ("I don't need to renew my passport anymore", [(0, False)]),
        ("Can you cancel the dentist reminder?", [(1, False)]),
        ("I bought milk but forgot the report", [(2, True)]),
        ("I lost my passport", []),
        ("I haven't renewed my passport yet", []),
        ("Did I renew my passport?", []),
        ("Once I have renewed my passport I can book", []),
        ("My wife renewed her passport", []),
        ("The dentist called", []),
        ("Don't forget the milk", []),
        ("I'm not allergic to milk anymore", []),
        ("I finished the passport photos", []),
    ],
)
def test_what_closes_a_task(said, closed):
    assert [(closing.task, closing.is_done) for closing in closings(said, TASKS)] == closed


@pytest.mark.parametrize(
    ("task", "said", "closes"),
    [
        ("pay the electricity bill", "I paid the water bill", False),
        ("book the flight to Rome", "I booked the hotel in Rome", False),
        ("pay invoice 1041", "I paid invoice 1042", False),
        ("buy milk and eggs", "bought the milk", False),
        ("call mum", "I called mum's doctor", False),
        ("take my pills", "i always forget to take my pills", False),
        ("submit the tax return", "I'm worried I'll forget to submit the tax return", False),
        ("pay the rent", "I paid the rent last month", False),
        ("pay the rent", "I thought I paid the rent but it bounced", False),
        ("call the bank", "I was called by the bank", False),
        ("call the bank", "translate to french: I called the bank", False),
        ("buy milk and eggs", "got milk and eggs at the corner shop", True),
        ("call mum", "called mum, she's fine", True),
        ("book the dentist", "i booked the dentist an hour ago", True),
        ("pay the rent", "paid rent, can you suggest a film?", True),
        ("send the report", "I sent her the report", True),
        ("pay the rent", "the rent has been paid", True),
    ],
)
def test_only_the_very_thing_closes_a_task(task, said, closes):
    assert bool(list(closings(said, [f"remind me to {task}"]))) is closes


@pytest.mark.parametrize(
    ("task", "said", "is_done"),
    [
        ("pay the gas bill", "gas bill paid", True),
        ("submit the timesheet", "timesheet is in", True),
        ("call grandad", "had a lovely chat w grandad", True),
        ("book the vet", "managed to book the vet", True),
        ("pay the rent", "called the bank and paid the rent", True),
        ("call the garage", "rang the garage, they said its ready", True),
        ("buy a birthday cake for Leo", "forget the cake, his nan is baking", False),
        ("send the quote to Harris", "remove the quote from my list", False),
        ("get tickets for the match", "match is sold out, never mind", False),
        ("wash the car", "cba with the car, take it off the list", False),
        ("order the desk", "turn off the desk reminder", False),
        ("order the desk", "no longer ordering the desk", False),
        ("pick up the cake", "my sister is getting the cake so dont worry about it", False),
        ("water the fern every morning", "watered the fern", None),
        ("water the fern every morning", "stop reminding me about the fern", False),
        ("take my vitamins", "skipping my vitamins", None),
        ("get pizza", "had pizza", None),
        ("collect my glasses", "bought my glasses", None),
        ("drop off the vase", "dropped the vase", None),
        ("drop off the vase", "dropped the vase off", True),
        ("order the desk", "dont order the desk yet", None),
        ("order the desk", "they cancelled the desk order", None),
        ("order the desk", "desk is so expensive, never mind", None),
        ("call the bank", "havent called the bank, dont worry about it", None),
        ("pay the rent", "not paid the rent", None),
        ("call mum", "i dont call mum", None),
        ("call the surgery", "rang the surgery, nobody picked up", None),
        ("call mum", "called mum, she was asleep", None),
        ("call mum", "mum called", None),
        ("fix the tap", "fixed the tap but its still dripping", None),
        ("pay the gas bill", "paid the gas bill. card was declined", None),
        ("book the optician", "booked the optician for my daughter", None),
        ("book the hotel", "hotel was booked up", None),
        ("book the plumber", "plumber cancelled", None),
        ("book the flight", "flight got cancelled, need a new one", None),
        ("pay the rent", "did i pay the rent", None),
        ("buy milk", "finished the milk", None),
        ("buy milk", "we dont have milk anymore", None),
        ("buy dog food", "got a dog", None),
        ("buy a present for Nina", "got a present from nina", None),
        ("renew my passport", "dont take the passport off my list", None),
        ("call the bank", "dont need to call the bank today", None),
    ],
)
def test_done_called_off_or_still_open(task, said, is_done):
    found = [closing.is_done for closing in closings(said, [f"remind me to {task} on friday"])]
    assert found == ([] if is_done is None else [is_done])


def test_words_that_fit_two_tasks_close_neither():
    assert not list(closings("paid the bill", ["pay the gas bill", "pay the water bill for the flat"]))


@pytest.mark.parametrize(
    ("said", "day"),
    [
        ("move the vet to march 12", 12),
        ("shift the vet from tuesday to the 9th", 9),
        ("the vet can wait until 20 march", 20),
        ("cant do the vet tuesday, make it thurs", 7),
        ("the vet is shut tomorrow, sorry", 5),
        ("i would rather see the vet on march 12", 5),
        ("move the vet to march 12, no wait, dont", 5),
        ("ill call the vet tomorrow instead", 2),
        ("dont move the vet to march 12", 5),
        ("should i move the vet to march 12?", 5),
        ("the vet is closed until march 12", 5),
        ("the party moved to march 12", 5),
    ],
)
def test_a_new_date_replaces_the_old_one(ada, said, day):
    ada.observe("remind me to call the vet on tuesday", thread_id="1")
    ada.observe(said, thread_id="2")
    assert [(task.valid_from.day, "call the vet" in task.text) for task in ada.due()] == [(day, True)]


def test_a_moved_task_shows_only_its_new_date_and_can_still_be_closed(memory, ada):
    chat = Chat(memory)
    for said in ("remind me to call the vet", "on tuesday", "actually make it march 12", "what's on my list?"):
        chat.say(said)
    assert [task.text for task in ada.due()] == ["remind me to call the vet"]
    assert chat.block.count("due ") == 1 and "due 12 Mar 2024" in chat.block
    chat.say("rang the vet")
    assert ada.due() == []


@pytest.mark.parametrize("said", ["ok see you again tomorrow", "feeling better today", "sorry, busy now until monday"])
def test_a_date_in_small_talk_moves_nothing(ada, said):
    ada.observe(["remind me to call the vet on tuesday", said], thread_id="1")
    assert [task.valid_from.day for task in ada.due()] == [5]


@pytest.mark.parametrize("forget", ["thread", "task as first seen", "task as moved"])
def test_forgetting_reaches_a_moved_task(ada, clock, forget):
    ada.observe("remind me to call the fertility clinic on tuesday", thread_id="1")
    (first,) = ada.due()
    clock.advance(days=1)
    ada.observe("push the clinic to march 12", thread_id="2")
    (moved,) = ada.due()
    assert moved.valid_from.day == 12
    if forget == "thread":
        gone = [record.id for record in ada.forget_thread("1")]
    else:
        gone = [ada.forget(moved.id if forget == "task as moved" else first.id).id]
    assert ada.due() == []
    assert "fertility" not in ada.context("When did I have to call the fertility clinic before?").text
    for id in gone:
        ada.restore(id)
    assert [task.valid_from.day for task in ada.due()] == [12]


@pytest.mark.parametrize(
    ("asked", "said", "is_open"),
    [
        ("Did you manage to call the bank?", "yeah this morning", False),
        ("Do you still need to call the bank?", "no not anymore", False),
        ("Do you still need to call the bank?", "yes", True),
        ("Did you call the bank?", "yeah but no answer", True),
        ("Did you call the bank?", "yep, after lunch", True),
        ("Did you call the bank?", "yes, on monday i will", True),
        ("Shall I remind you twice to call the bank?", "no need", True),
        ("Did you call the bank last month?", "yes", True),
        ("Did you find the bank's number?", "yes", True),
        ("Did you enjoy the film?", "yep done", True),
    ],
)
def test_a_short_answer_is_read_with_its_question(any_memory, asked, said, is_open):
    ada = any_memory().user("ada")
    ada.observe("remind me to call the bank", thread_id="1")
    ada.observe([{"role": "assistant", "content": asked}], thread_id="2")
    ada.observe(said, thread_id="2")
    assert bool(ada.due()) is is_open


@pytest.mark.parametrize(("said", "is_open"), [("no answer", True), ("busy day tomorrow", False)])
def test_a_failed_attempt_in_the_next_message_opens_the_task_again(any_memory, said, is_open):
    memory = any_memory()
    chat = Chat(memory)
    for text in ("remind me to call the bank", "called the bank", said):
        chat.say(text)
    assert bool(memory.user("ada").due()) is is_open
    assert ("[outdated]" in memory.user("ada").context("did I ask for a reminder about the bank?").text) is not is_open


def test_a_message_does_not_close_a_task_that_comes_after_it(ada):
    ada.observe(["paid the rent", "remind me to pay the rent on 1 april"], thread_id="1")
    assert len(ada.due()) == 1


def test_a_task_can_be_moved_or_taken_back_at_once(memory, ada):
    chat = Chat(memory)
    chat.say("remind me to call the bank tomorrow")
    chat.say("remind me to call the bank on tuesday instead")
    assert [task.valid_from.day for task in ada.due()] == [5]
    chat.say("remind me to water the fern")
    chat.say("actually cancel that")
    assert [task.valid_from.day for task in ada.due()] == [5]


@pytest.mark.parametrize(
    ("when", "day"),
    [("on the 15th", 15), ("tmrw", 2), ("on thurs", 7), ("in 2 hours", 1), ("by the end of the month", 31)],
)
def test_a_due_date_as_people_type_it(ada, when, day):
    ada.observe(f"remind me to pay the rent {when}")
    assert [(task.valid_from.month, task.valid_from.day) for task in ada.due()] == [(3, day)]


def test_a_task_is_shown_when_asked_for_and_when_it_is_due(memory, clock):
    clock.advance(days=3)  # To a Monday.
    chat = Chat(memory)
    chat.say(PASSPORT)
    for asked in ("what's on my to-do list?", "anything I still need to get done?", "what have i got coming up"):
        chat.say(asked, thread=asked)
        assert "## Open tasks" in chat.block and "due 8 Mar 2024" in chat.block
    chat.say("good morning", thread="monday")
    assert "passport" not in chat.block
    clock.advance(days=4)
    chat.say("good morning", thread="friday")
    assert "passport" in chat.block and "due today" in chat.block


@pytest.mark.parametrize("said", ["I renewed my passport yesterday.", "Forget about the passport."])
def test_a_task_that_is_done_or_called_off_is_closed(ada, clock, said):
    ada.observe([PASSPORT, "Remind me to call the bank"], thread_id="1")
    clock.advance(days=2)
    assert any("It closes task-" in receipt.reason for receipt in ada.observe(said, thread_id="2"))
    assert [task.text for task in ada.due()] == ["Remind me to call the bank"]
    lines = ada.context("Do I still have to renew my passport?").text.splitlines()
    assert all("[outdated]" in line for line in lines if PASSPORT in line)


def test_due_orders_by_date_and_complete_can_be_undone(any_memory, clock):
    ada = any_memory().user("ada")
    for text in ("Water the fern", "File the taxes by 30 April", "Pay the rent by 5 March"):
        ada.remember(text, kind="task")
    rent, taxes, fern = ada.due()
    assert (rent.text[:3], taxes.text[:4], fern.valid_from) == ("Pay", "File", None)
    assert ada.due(before=clock.now + timedelta(days=10)) == [rent]
    assert ada.complete(rent.id).status == ada.complete(rent.id).status == "archived"
    assert ada.due() == [taxes, fern] and "rent" not in ada.context("What's due?").text
    ada.restore(rent.id)
    assert len(ada.due()) == 3
    with pytest.raises(InputError, match="only a task"):
        ada.complete(ada.remember("I keep bees").record.id)


def test_the_request_for_a_completed_task_is_marked(ada):
    ada.observe(PASSPORT, thread_id="1")
    ada.complete(ada.due()[0].id)
    assert "[outdated]" in ada.context("Do I still have to renew my passport?").text


def test_turning_to_another_subject_calls_nothing_off(ada):
    ada.observe(["remind me to call mum", "forget mum, what about dad"], thread_id="chat")
    assert [task.text for task in ada.records(kinds=["task"])] == ["remind me to call mum"]
