"""A message that asks several things gets an answer to each."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_nodes import Memory
from langmem_nodes._recall import retriever
from langmem_nodes._recall.parts import parts_of
from langmem_nodes._recall.query import Query

PLANTS = ["tomato", "bean", "leek", "potato", "squash", "onion", "carrot", "lettuce", "radish", "pea"]
GARDEN = "Which vegetable seedlings did I plant in the allotment garden beds?"
PHONE = "What did my phone repair cost?"


@pytest.fixture(scope="module")
def gardener(tmp_path_factory):
    with Memory(tmp_path_factory.mktemp("gardener")) as memory:
        ada = memory.user("ada")
        ada.observe("ninety quid for a new screen on the mobile, ouch", thread_id="phone")
        ada.observe("Remind me to renew the parking permit", thread_id="permit")
        for plant in PLANTS:
            told = [f"{plant} seedlings are now {done} in the allotment garden beds" for done in ("planted", "watered")]
            ada.observe([*told, f"slugs ate the {plant} seedlings on the allotment"], thread_id=plant)
        yield ada


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("whats my locker code and when is the dentist", ["whats my locker code", "when is the dentist"]),
        ("Where did I park? Also, book a table for two", ["Where did I park?", "book a table for two"]),
        ("what time is the flight, how much was the quote", ["what time is the flight", "how much was the quote"]),
        ("Long day, the kids are ill. Anyway, what was the wine I liked?", ["what was the wine I liked?"]),
        ("The house is in chaos, what's my locker code?", ["what's my locker code?"]),
        ("Which came first, when I moved or when I married?", []),
        ("我的车停在哪里？我妹妹的生日是什么时候？", ["我的车停在哪里？", "我妹妹的生日是什么时候？"]),
        ("What's the capital of Peru and how big is it?", []),
        ("When and where did I meet Tom?", []),
        ("When was the boiler serviced, and what should I do about it before the winter holidays?", []),
        ("Tell me, what is my dog called?", []),
        ("I went to Cork, where my aunt is from", []),
        ("My boiler leaks badly. Who serviced the boiler in May?", []),
        ("I'm off to Rome soon. Which restaurants would you recommend?", []),
        ("hi! how are you? all good?", []),
    ],
)
def test_only_questions_that_stand_alone_are_parts(said, expected):
    assert [part.asked for part in parts_of(Query(said))] == expected


@given(st.lists(st.sampled_from(["what", "when is", "and", ",", "?", ".", "my boat", "I moved", "between", "it"])))
def test_parts_are_few_and_made_of_the_query(words):
    whole = Query(" ".join(words))
    parts = parts_of(whole)
    assert len(parts) <= 3
    assert all(part.asked != whole.asked and set(part.asked) <= set(whole.asked) for part in parts)


@pytest.mark.parametrize("said", [f"{GARDEN} {PHONE}", f"{PHONE} {GARDEN}"])
def test_a_subject_with_many_matches_leaves_room_for_the_other(gardener, said):
    text = gardener.context(said, max_tokens=200).text
    assert "ninety quid" in text
    assert "seedlings" in text
    assert any("ninety quid" in found.record.text for found in gardener.recall(said, limit=4))


def test_the_reasons_still_add_up_to_the_score(gardener):
    for found in gardener.recall(f"{GARDEN} {PHONE}", limit=20):
        *signals, relevance, decay, importance = found.why.values()
        assert math.isclose(sum(signals), relevance, abs_tol=0.005)
        assert math.isclose(relevance * decay * importance, found.score, rel_tol=0.001)


def test_the_agenda_can_be_one_of_the_questions(gardener):
    text = gardener.context(f"What's on my to-do list? {PHONE}", max_tokens=300).text
    assert "## Open tasks" in text
    assert "ninety quid" in text


def test_a_slow_store_is_not_asked_again_for_each_part(gardener, monkeypatch):
    asked, gather = [], retriever.gather

    def slow(scope, query, *args, **kwargs):
        asked.append(query.asked)
        found = gather(scope, query, *args, **kwargs)
        found.started -= scope.settings.recall.deadline_seconds / 2
        return found

    monkeypatch.setattr(retriever, "gather", slow)
    assert "seedlings" in gardener.context(f"{GARDEN} {PHONE}").text
    assert asked == [f"{GARDEN} {PHONE}"]
