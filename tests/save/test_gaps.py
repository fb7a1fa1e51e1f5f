"""A short message never goes on from one that is not the last, whatever kept the last out of memory."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.chat import Chat

TALKS = [
    ("I'm allergic to peanuts", "Noted.", "my son is allergic to walnuts", "*pecans"),
    ("hi", "Do you have diabetes?", "let's talk about my boss", "yes"),
    ("My sister Ana lives in Cork", "Noted.", "my boss is ill", "she has epilepsy"),
    ("Remind me to call the bank on Friday", "Noted.", "should I quit my job", "actually scratch that"),
    ("I moved to Paris", "Noted.", "I won the lottery", "jk"),
]
each_talk = pytest.mark.parametrize(("first", "reply", "unseen", "last"), TALKS)


def current(scope):
    return sorted(record.text for record in scope.records())


@each_talk
@pytest.mark.parametrize("how", ["off the record", "mode", "pause", "another user"])
def test_in_a_graph(make_memory, clock, how, first, reply, unseen, last):
    memory, replies = make_memory(settings={"shared_threads": how == "another user"}), iter([reply])
    ada = memory.user("ada")
    chat = Chat(memory, checkpointer=InMemorySaver(), reply=lambda _: next(replies, "Shall we go on?"))
    chat.say(first)
    before = current(ada)
    clock.advance(seconds=10)
    if how == "pause":
        ada.pause()
    context = {"mode": {"memory_mode": "off"}, "another user": {"user": "bo"}}.get(how, {})
    chat.say(f"Off the record, {unseen}" if how == "off the record" else unseen, **context)
    clock.advance(seconds=10)
    ada.resume()
    for said in (last, "she lives in Hull"):
        chat.say(said)
    assert current(ada) == before


@each_talk
@pytest.mark.parametrize("save", ["inline", "background"])
@pytest.mark.parametrize("at_once", [False, True])
def test_with_observe(make_memory, save, at_once, first, reply, unseen, last):
    memory = make_memory(settings={"save": save})
    talk = [first, {"role": "assistant", "content": reply}, f"Off the record, {unseen}", last]
    memory.user("before").observe(talk[:2], thread_id="1")
    for messages in [talk] if at_once else [[message] for message in talk]:
        memory.user("ada").observe(messages, thread_id="1")
    memory.flush()
    assert current(memory.user("ada")) == current(memory.user("before"))


def test_a_forgotten_message_is_a_gap_too(ada):
    ada.observe(["I moved to Paris", "I won the lottery"], thread_id="1")
    ada.observe([{"role": "assistant", "content": "Oh!"}], thread_id="1")
    ada.forget_about("lottery")
    ada.observe("jk", thread_id="1")
    assert current(ada) == ["I moved to Paris"]
