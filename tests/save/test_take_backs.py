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
        ("I have asthma", "are you kidding"),
        ("I have asthma", "no kidding"),
        ("I have asthma", "kidding aside, what now"),
        ("I have asthma", "I'm messing up my code, help"),
        ("I have asthma, so find me a hotel", "scratch that"),
        ("I have asthma. Why was my card charged?", "that was my son, not me"),
        ("I'm allergic to kiwi", "jk"),
    ],
)
def test_other_words_take_nothing_back(ada, clock, said, reply):
    say(ada, clock, said, reply)
    assert len(ada.records()) == len(ada.records(status=None)) == 1


def test_no_record_keeps_the_rest_of_a_take_back(ada, clock):
    say(ada, clock, "I have a yacht", "jk. I take sertraline")
    ada.forget(ada.records()[0].id)
    kept = [record for record in ada.records(status=None) if record.status != "forgotten"]
    assert len(kept) == 2
    assert "sertraline" not in repr(kept)


def test_what_was_also_said_before_or_long_ago_stays(ada, clock):
    say(ada, clock, "I'm vegan", "what's for lunch?", "I'm vegan", "jk", "I live in Leeds")
    clock.advance(days=1)
    say(ada, clock, "just kidding")
    assert current(ada) == ["I live in Leeds", "I'm vegan"]


def test_in_a_project_and_in_one_batch(memory):
    trip = memory.user("ada", project="trip")
    trip.observe(["I have asthma", "jk"], thread_id="chat")
    assert current(trip) == current(memory.user("ada")) == []


def test_editing_the_take_back_away_undoes_it(memory, ada, clock):
    chat = Chat(memory, checkpointer=InMemorySaver())
    for said in ("I live in Leeds", "I moved to Paris", HumanMessage("jk", id="last")):
        clock.advance(minutes=1)
        chat.say(said)
    assert current(ada) == ["I live in Leeds"]
    chat.say(HumanMessage("any tips?", id="last"))
    assert current(ada) == ["I moved to Paris"]


def test_with_no_checkpointer_the_joke_comes_again_under_another_id(memory, ada, clock):
    chat, history = Chat(memory), []
    for said in ("I live in Leeds", "I moved to Paris", "jk"):
        clock.advance(minutes=1)
        chat.say([*history, said])
        history += [said, ("assistant", "Noted.")]
    assert current(ada) == ["I live in Leeds"]
