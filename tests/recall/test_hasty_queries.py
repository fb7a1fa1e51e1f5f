"""Queries as people type them: pleasantries, picking up again, the agenda, promises, and a day in the past."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import convert_to_messages
from langgraph.checkpoint.memory import InMemorySaver

from langmem_nodes import Comparison, Kind, Memory, Relation
from langmem_nodes._recall.need import Need, Overview, needs_of
from langmem_nodes._recall.promises import has_promise
from langmem_nodes._recall.query import Query, from_messages, from_text
from tests.support.chat import Chat

PLEASANTRIES = ["cheers fella", "k thx bai", "hows it hanging", "right i best be off", "ok luv u bye", "thank youuu"]


def chat(*said):
    return [("assistant", text[2:]) if text.startswith("A:") else ("user", text) for text in said]


def excerpts(block):
    return [item.record.text for item in block.items if item.record.kind is Kind.MESSAGE]


@pytest.fixture(scope="module")
def regular(tmp_path_factory):
    conversations = [
        ["im allergic to cashews", "remind me to service the boiler", *PLEASANTRIES],
        ["help me plan the move to Ghent", "A:Start with the lease. Let me draw up a moving budget for you.", "ta"],
        ["my bike has a puncture", "A:Patch it. Let me know how it goes.", "i have 4 cousins", "i slept badly"],
        ["how should i lay out the pond", "A:Keep it in half shade. I can send a planting guide on Friday."],
    ]
    with Memory(tmp_path_factory.mktemp("regular")) as memory:
        ada = memory.user("ada")
        for number, said in enumerate(conversations):
            ada.observe(chat(*said), thread_id=str(number), at=datetime.now(UTC) - timedelta(days=9 - number))
        yield ada


@pytest.mark.parametrize("said", [*PLEASANTRIES, "why do we blink", "i need a word for very cold"])
def test_neither_having_said_it_before_nor_an_i_brings_excerpts(regular, said):
    block = regular.context(said)
    assert "cashews" in block.text and not excerpts(block)


@pytest.mark.parametrize("said", ["so what were we on with", "wher had i got to", "k im here, continue"])
def test_ways_of_resuming(regular, said):
    text = regular.context(said).text.partition("the last one, in short")[2]
    assert "pond" in text and "planting guide" in text and "puncture" not in text


def test_resuming_with_a_subject_also_searches_for_it(regular):
    assert "puncture" in regular.context("ok where were we with the bike").text


@pytest.mark.parametrize("said", ["anything i need 2 remember", "wats on the to do", "do i hav any taks"])
def test_the_agenda_with_typos(regular, said):
    assert "service the boiler" in regular.context(said).text


@pytest.mark.parametrize("said", ["any promisses", "u were gonna do something for me", "is the budget ready"])
def test_promises_are_found_in_any_conversation_with_their_subject(regular, said):
    text = regular.context(said).text
    assert all(words in text for words in ("moving budget", "Ghent", "planting guide"))
    assert "Let me know" not in text


def test_a_forgotten_promise_stays_out(ada):
    ada.observe(chat("plan my divorce party", "A:I'll send you a guest list tomorrow."), thread_id="1")
    assert "guest list" in ada.context("what did you promise me").text
    ada.forget_thread("1")
    assert not ada.context("what did you promise me").text


@pytest.mark.parametrize(
    ("reply", "promises"),
    [
        ("Good choice. You'll have the floor plan by Tuesday.", True),
        ("I can pull the receipts together tomorrow.", True),
        ("Leave the invitations with me.", True),
        ("Я пришлю список завтра.", True),
        ("You can pull the receipts together tomorrow.", False),
        ("I can see why. Let me know if it helps.", False),
        ("The swelling will go down soon.", False),
    ],
)
def test_what_counts_as_a_promise(reply, promises):
    assert has_promise(reply) is promises


@pytest.mark.parametrize(
    "said",
    [
        "im off my meds",
        "good morning, my back hurts",
        "lol i got fired",
        "i think im done with running",
        "thanks, what was my dose again",
        "how many nieces do i have",
        "what is my bmi",
        "where were we going on saturday",
        "can i have a snickers",
    ],
)
def test_what_is_about_the_user_is_never_silenced(said):
    assert needs_of(from_text(said)).need in (Need.PERSONAL, Need.REMARK)


@given(st.sampled_from(["thanks", "hi", "ok cool", "where were we", "any reminders"]), st.sampled_from([" ", ", "]))
def test_a_word_that_may_be_a_subject_is_always_searched_for(opening, joint):
    for subject in ("risotto", "Tbilisi", "QX-77", "warfarin"):
        assert needs_of(Query(f"{opening}{joint}{subject}")).need is not Need.NOTHING


@pytest.mark.parametrize(
    ("said", "overview"), [("спасибо большое", None), ("👍", None), ("我今天要做什么", Overview.AGENDA)]
)
def test_other_scripts_go_by_word_lists(said, overview):
    assert needs_of(Query(said)) == (Need.NOTHING, overview)


@pytest.mark.parametrize(
    ("reply", "said", "need"),
    [
        ("It is in the cellar.", "thanks, that helps", Need.NOTHING),
        ("It is in the cellar.", "that's great", Need.NOTHING),
        ("Shall I book the oyster bar?", "that's great", Need.PERSONAL),
        ("I could book the oyster bar.", "do it", Need.PERSONAL),
    ],
)
def test_a_pleasantry_is_no_follow_up_unless_it_accepts_an_offer(reply, said, need):
    messages = convert_to_messages(chat("where is the wine", f"A:{reply}", said))
    assert needs_of(from_messages(messages)).need is need


def test_thanks_in_a_graph_does_not_search_for_the_last_question_again(memory, ada):
    ada.observe(chat("which grout for the shower", "A:Epoxy grout resists mould."), thread_id="old")
    talk = Chat(memory, checkpointer=InMemorySaver(), reply="Epoxy.")
    talk.say("what grout did you suggest for the shower?")
    assert "resists mould" in talk.block
    talk.say("thanks, that helps")
    assert "resists mould" not in talk.block


def test_a_question_about_a_day_gets_only_that_day(ada, clock):
    ada.observe("what do i do about the sunday papers", thread_id="papers")
    ada.observe(
        [f"choir is every {clock():%A}", f"bins go out on {clock() + timedelta(days=3):%A}s"], thread_id="habits"
    )
    clock.advance(days=28)
    day = f"{clock():%A}"
    ada.observe(["went gliding", "so windy"], thread_id="that day")
    clock.advance(days=3)
    ada.observe(f"forgot to say, saw a heron on {day}", thread_id="told later")
    ada.observe("did the ironing", thread_id="another day")
    text = ada.context(f"what did i do on {day}").text
    assert all(words in text for words in ("gliding", "windy", "heron", "choir"))
    assert "papers" not in text and "ironing" not in text


@pytest.mark.parametrize(("said", "wanted"), [("film night!", "horror"), ("how high is kilimanjaro", "metric")])
def test_a_preference_still_shapes_an_exclamation_or_a_factual_question(ada, said, wanted):
    for text in ("I hate horror films", "I prefer metric units for heights"):
        ada.remember(text, kind="preference")
    for thing in ("kettle", "ladder", "stapler", "umbrella", "hammock", "toaster"):
        for person in ("neighbour", "cousin", "landlady"):
            ada.remember(f"My {person} borrowed a {thing}")
    text = ada.context(said).text
    assert wanted in text and "stapler" not in text


def test_a_question_about_a_day_to_come_gets_its_plans(ada, clock):
    ada.observe("We are seeing Tosca in three days", thread_id="opera")
    ada.observe("what's happening with the bins", thread_id="bins")
    clock.advance(days=2)
    text = ada.context("wats happening tmrw").text
    assert "Tosca" in text and "bins" not in text


def test_a_short_message_comes_with_the_rest_of_its_burst(make_memory):
    ada = make_memory(extractor=lambda messages: []).user("ada")
    ada.observe(chat("Brathay", "wow", "finished in 4h12", "A:Well done!"), thread_id="race")
    for thing in ("book", "jigsaw", "essay", "fence", "quilt", "course", "series", "shed"):
        ada.observe(f"finished the {thing} on time", thread_id=thing)
    assert "Brathay" in excerpts(ada.context("what did i finish in 4h12", max_tokens=80))


@pytest.mark.parametrize("budget", range(40, 161, 20))
def test_a_disputed_excerpt_is_never_shown_without_the_other_side(disputed, budget):
    text = disputed.context("when did the ferry to the island get cancelled", max_tokens=budget).text
    assert "Lagos" not in text or "Calgary" in text
    assert budget < 160 or "ferry" in text


@pytest.fixture(scope="module")
def disputed(tmp_path_factory):
    class OneDispute:
        def slot(self, text):
            return "stay" if "Lagos" in text or "Calgary" in text else None

        def compare(self, earlier, later):
            is_pair = self.slot(earlier) and self.slot(later)
            return Comparison(Relation.CONFLICT if is_pair else Relation.COMPATIBLE, "Stay")

    settings = {"recall": {"candidates": 2}}
    with Memory(tmp_path_factory.mktemp("disputed"), comparator=OneDispute(), settings=settings) as memory:
        ada = memory.user("ada")
        ada.observe("I own a flat in Lagos. Why was the ferry to the island cancelled?", thread_id="1")
        ada.remember("I own a cabin near Calgary")
        for number in range(12):
            ada.remember(f"I like ferry number {number} to the island")
        assert any(record.disputes for record in ada.records())
        yield ada
