"""Questions about how things were, and words that point back to an earlier talk."""

from datetime import UTC, datetime

import pytest

from langmem_nodes._recall.need import IMPERSONAL, Need, Overview, needs_of
from langmem_nodes._recall.query import Query


def marked_outdated(text):
    return [row for row in text.splitlines() if "[outdated" in row]


@pytest.mark.parametrize(
    ("before", "after", "asked", "old"),
    [
        ("I live in Oslo. My boat is the Tern.", "I moved to Lima", "Where did I live before?", "Oslo"),
        ("I live in Turku with my friend Aino", "I moved to Ghent", "where did i use to live", "Turku"),
        ("I work at Norvale", "I now work at Brightwell", "What did I do before Brightwell?", "Norvale"),
    ],
)
def test_a_question_about_the_past_gets_what_a_change_replaced(ada, before, after, asked, old):
    ada.observe(before, thread_id="one")
    ada.observe(after, thread_id="two")
    text = ada.context(asked).text
    assert [row for row in text.splitlines() if old in row] == marked_outdated(text) != []


def test_a_short_history_is_not_used_as_padding(ada):
    unrelated = ["I take 20mg of citalopram", "my phone bill is 30 euros", "what is a monad", "the tulips are out!"]
    for number, said in enumerate([*unrelated, "I now take 40mg of citalopram", "saw the new Dune film on friday"]):
        ada.observe(said, thread_id=str(number))
    text = ada.context("which films have I seen").text
    assert "Dune" in text
    assert not marked_outdated(text)
    assert "monad" not in text


@pytest.mark.parametrize(
    "said", ["that build is failing again", "Printer still jams", "is that script ready", "the usual order please"]
)
def test_words_that_point_back_to_an_earlier_talk_need_memory(said):
    assert needs_of(Query(said)).need in (Need.PERSONAL, Need.REMARK)


@pytest.mark.parametrize("said", ["Thanks again!", "back again", "Is Pluto still a planet?", "That is a long river"])
def test_other_uses_of_those_words_do_not(said):
    assert needs_of(Query(said)).need in (Need.NOTHING, *IMPERSONAL)


@pytest.mark.parametrize(
    ("asked", "months"),
    [("What did I do over the summer?", [(2025, 6)]), ("What should I plant in the summer?", [])],
)
def test_the_summer_is_the_last_one_in_a_question_about_the_past(asked, months):
    periods = Query(asked).periods(datetime(2025, 12, 20, tzinfo=UTC))
    assert [(start.year, start.month) for start, _ in periods] == months


@pytest.mark.parametrize(
    ("asked", "need"),
    [
        ("can I eat cheese this week", Need.PERSONAL),
        ("What do I pay for broadband?", Need.PERSONAL),
        ("How do I poach an egg?", Need.FACTUAL),
        ("How can I sharpen a chisel?", Need.FACTUAL),
    ],
)
def test_only_the_i_of_a_how_to_question_stands_for_anyone(asked, need):
    assert needs_of(Query(asked)).need is need


def test_a_name_in_the_best_match_leads_to_the_rest_of_a_list(ada):
    reply = {"role": "assistant", "content": "A novel that you may like is Small Mercies."}
    ada.observe([{"role": "user", "content": "any good novel for the train?"}, reply], thread_id="one")
    ada.observe("halfway through Small Mercies, grim", thread_id="two")
    ada.observe("the gutter is leaking", thread_id="three")
    text = ada.context("which novels have I read").text
    assert "halfway" in text
    assert "gutter" not in text


@pytest.mark.parametrize(
    ("asked", "overview"), [("ok where'd we stop", Overview.LAST_TIME), ("whats urgent", Overview.AGENDA)]
)
def test_clipped_ways_of_picking_up(asked, overview):
    assert needs_of(Query(asked)) == (Need.NOTHING, overview)


def test_a_bare_acknowledgement_is_not_quoted_for_being_as_short_as_the_query(ada):
    for thread, (said, reply) in enumerate(
        [("new tenant moves in soon", "Got it."), ("I need a poem", "I'll send it.")]
    ):
        ada.observe([("user", said), ("assistant", reply)], thread_id=str(thread))
    assert "Got it" not in ada.context("did you ever finish that one").text


def test_a_second_step_is_searched_for_among_many_facts_and_few_messages(make_memory):
    ada = make_memory(settings={"recall": {"candidates": 4}}).user("ada")
    for thing in ("bike", "coat", "desk", "lamp", "mug", "rug", "sofa", "tent", "van", "watch"):
        ada.remember(f"My brother owns a {thing}")
    ada.remember("My brother works at Quillon")
    ada.remember("Quillon brews cider")
    assert "cider" in ada.context("What does my brother do for work?", max_tokens=200).text
