"""How good a match has to be, and how much room weak ones get."""

import random

import pytest
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage

from langmem_nodes import Kind, Memory

THINGS = ["canoe", "violin", "greenhouse", "telescope", "quilt", "scooter", "aquarium", "tent", "piano", "oven"]
DEEDS = ["repaired", "painted", "sold", "borrowed", "photographed", "cleaned", "insured"]
PLACES = ["harbour", "market", "library", "farm", "museum", "campsite", "school"]


def chatter(count):
    chance = random.Random(0)
    return [
        f"We {chance.choice(DEEDS)} the old {chance.choice(THINGS)} after a visit to the {chance.choice(PLACES)}, "
        f"and then we all walked {n} minutes home through the rain because the bus never came"
        for n in range(count)
    ]


def only_logging(folder):
    return Memory(folder, extractor=lambda messages: [])


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    with only_logging(tmp_path_factory.mktemp("talker")) as memory:
        ada = memory.user("ada")
        ada.observe([*chatter(70), "Geronimo, full steam ahead!", "Off to Zanzibar!"], thread_id="long")
        yield ada


def excerpts(block):
    return [item.record.text for item in block.items if item.record.kind is Kind.MESSAGE]


def test_a_question_about_what_was_never_said_does_not_fill_the_budget(talker):
    assert talker.context("When did I visit my orthodontist?").tokens <= 1000
    assert talker.context("When did we walk home through the rain?").tokens > 1200


def test_an_exclamation_quotes_nothing_unless_it_names_something(talker):
    assert not excerpts(talker.context("Full steam ahead!"))
    assert "Off to Zanzibar!" in excerpts(talker.context("Ah, Zanzibar!"))


def test_what_documents_need_does_not_depend_on_the_number_of_messages(tmp_path):
    pages = ["Parcels are shipped within two days.", "Couriers deliver on weekdays.", "Postage is free over 50 euros."]
    with only_logging(tmp_path) as memory:
        memory.shared().add_documents([Document(text) for text in (*pages, *chatter(30))])
        memory.user("old").observe(chatter(35), thread_id="long")
        new, old = (memory.user(name).context("How soon are parcels shipped?").text for name in ("new", "old"))
    assert new == old and all(page in new for page in pages)


def test_an_answer_in_a_burst_of_messages_is_tied_to_its_question(tmp_path):
    said = [("Ines", "which vineyard did you end up booking?"), ("Tomas", "haha wait"), ("Tomas", "Quinta do Crasto")]
    with only_logging(tmp_path) as memory:
        chat = memory.user("chat")
        chat.observe([HumanMessage(text, name=name) for name, text in said], thread_id="wine")
        assert "Quinta do Crasto" in chat.context("Which vineyard did Tomas book?").text


def test_ranking_follows_what_another_memory_changes(tmp_path):
    def keywords(query):
        return [item.why.get("keywords", 0) > 0 for item in ada.recall(query, kinds=["fact"])]

    with Memory(tmp_path) as memory, Memory(tmp_path) as other:
        ada = memory.user("ada")
        record = ada.remember("I keep bees").record
        assert keywords("bees") == [True] and "night" not in ada.context("bees").text
        other.user("ada").edit(record.id, "I keep goats")
        other.shared().remember("The office is locked at night", kind="event", priority="critical")
        assert (keywords("bees"), keywords("goats")) == ([False], [True])
        assert "night" in ada.context("bees").text


def test_short_messages_still_fill_the_block_of_a_question_about_the_past(tmp_path):
    with only_logging(tmp_path) as memory:
        ada = memory.user("ada")
        # As many as fit even when tokens are only estimated, and more than the usual pool holds.
        for number in range(48):
            ada.observe(f"repaired the {THINGS[number % 10]} at the {PLACES[number % 7]}", thread_id=str(number))
        assert len(excerpts(ada.context("What did I repair?", max_tokens=1000))) == 48
