"""What a user has kept out of memory stays out when the memory moves."""

import json

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from tests.support.chat import Chat


@pytest.fixture
def old(make_memory):
    return make_memory(InMemoryStore())


@pytest.fixture
def new(make_memory):
    return make_memory(InMemoryStore())


@pytest.mark.parametrize("facts", [[], ["I keep bees"]])
def test_a_paused_user_is_paused_in_the_new_memory(old, new, facts):
    for text in facts:
        old.user("ada").remember(text)
    old.user("ada").pause()
    lines = old.user("ada").export()
    new.user("ada").import_records(map(json.dumps, lines))
    assert new.user("ada").is_paused() and new.user("ada").export() == lines
    assert [record.text for record in new.user("ada").records()] == facts


def test_an_import_never_resumes_and_undoes_no_later_resume(old, new, clock):
    ada, copy = old.user("ada"), new.user("ada")
    ada.remember("I keep bees")
    ada.pause()
    paused = ada.export()
    copy.import_records(paused)
    clock.advance(days=1)
    ada.resume()
    copy.import_records(ada.export())
    assert copy.is_paused()
    ada.import_records(paused)
    assert not ada.is_paused()


def test_a_private_turn_is_not_caught_up_by_the_new_memory(old, new):
    saver = InMemorySaver()
    old.user("ada").remember("I keep bees")
    Chat(old, checkpointer=saver).say("I was diagnosed with epilepsy.", memory_mode="off")
    lines = old.user("ada").export()
    assert "epilepsy" not in json.dumps(lines) and [line["text"] for line in lines] == ["I keep bees"]
    new.user("ada").import_records(lines)
    Chat(new, checkpointer=saver).say("I live in Oslo.")
    stored = json.dumps(new.user("ada").export())
    assert "Oslo" in stored and "epilepsy" not in stored


@pytest.mark.parametrize("private", [{"pauses": [["soon", None]]}, {"withheld": ["a\x00"]}, {"paused": True}])
def test_a_damaged_line_fails_and_pauses_nobody(new, private):
    (receipt,) = new.user("ada").import_records([{"format": 1, "owner": {"user": "ada"}, "private": private}])
    assert (receipt.action, "private" in receipt.reason, new.user("ada").is_paused()) == ("failed", True, False)
