"""A message can take back the one before it."""

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.chat import Chat


def say(scope, clock, *messages):
    for text in messages:
        clock.advance(minutes=1)
        scope.observe([HumanMessage(text), {"role": "assistant", "content": "Oh!"}], thread_id="chat")


def current(scope):
    return sorted(record.text for record in scope.records())


@pytest.mark.parametrize("reply", ["lol jk", "Haha, just kidding!", "that was a joke", "sorry, wrong chat"])
def test_what_a_joke_replaced_holds_again(ada, clock, reply):
    say(ada, clock, "I live in Leeds", "I moved to Paris", reply)
    assert current(ada) == ["I live in Leeds"]
    lines = ada.context("Where do I live, Leeds or Paris?").text.splitlines()
    assert all(("outdated" in line) == ("Paris" in line) for line in lines)


def test_a_joke_is_only_the_last_words_and_a_mix_up_is_all_of_them(ada, clock):
    say(ada, clock, "I'm allergic to kiwi. I work at NASA!", "jk")
    say(ada, clock, "I'm diabetic. I take insulin.", "sorry that was about my mum not me")
    assert current(ada) == ["I'm allergic to kiwi."]


@pytest.mark.parametrize(
    ("said", "reply"),
    [
        ("I'm allergic to kiwi", "are you kidding"),
        ("I'm allergic to kiwi", "kidding aside, what now"),
        ("I'm allergic to kiwi, so find me a cake", "scratch that"),
    ],
)
def test_other_words_take_nothing_back(ada, clock, said, reply):
    say(ada, clock, said, reply)
    assert current(ada) == ["I'm allergic to kiwi"]


def test_what_was_also_said_before_or_long_ago_stays(ada, clock):
    say(ada, clock, "I'm vegan", "what's for lunch?", "I'm vegan", "jk", "I live in Leeds")
    clock.advance(days=1)
    say(ada, clock, "just kidding")
    assert current(ada) == ["I live in Leeds", "I'm vegan"]


def test_in_a_project_and_in_one_batch(memory):
    trip = memory.user("ada", project="trip")
    trip.observe(["I'm allergic to kiwi", "jk"], thread_id="chat")
    assert current(trip) == current(memory.user("ada")) == []


def test_editing_the_take_back_away_undoes_it(memory, ada, clock):
    chat = Chat(memory, checkpointer=InMemorySaver())
    for said in ("I live in Leeds", "I moved to Paris", HumanMessage("jk", id="last")):
        clock.advance(minutes=1)
        chat.say(said)
    assert current(ada) == ["I live in Leeds"]
    chat.say(HumanMessage("any tips?", id="last"))
    assert current(ada) == ["I moved to Paris"]
