"""The learned extractor in a `Memory`, and the checks on what a chat model extracts."""

from typing import Literal

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from langmem_nodes import MemoryContext, MemoryState, SetupError, auto_save, extract_candidates, memory_tools
from langmem_nodes._text.embeddings import MULTILINGUAL_MODEL, PATH_VARIABLE
from tests.support.model_script import memories

CONFIG, ADA = {"configurable": {"thread_id": "1"}}, {"user_id": "ada"}


@pytest.fixture
def memory(make_memory):
    return make_memory(InMemoryStore())


@pytest.fixture
def ada(memory):
    return memory.user("ada")


def chain(*nodes):
    builder = StateGraph(MemoryState, context_schema=MemoryContext).add_sequence(nodes)
    return builder.add_edge(START, next(iter(builder.nodes))).compile(checkpointer=InMemorySaver())


@pytest.fixture(params=["observed", "in a graph"])
def say(request, memory, ada):
    """Takes one turn in a thread, in which the assistant answers "Got it."."""

    def agent(_: MemoryState):
        return {"messages": [AIMessage("Got it.")]}

    if request.param == "observed":
        return lambda text: ada.observe([HumanMessage(text), AIMessage("Got it.")], thread_id="1")
    graph = chain(agent, extract_candidates(memory), auto_save(memory))
    return lambda text: graph.invoke({"messages": [text]}, CONFIG, context=ADA)


def texts(scope):
    return sorted(record.text for record in scope.records())


def test_a_role_play_lasts_until_it_is_ended(say, ada):
    for text in ("Let's do a role play. I am a pirate captain.", "I live in Tortuga.", "I have a parrot."):
        say(text)
    say("OOC: I am allergic to soy.")
    say("I own a ship.")
    ada.observe("I work at Brill.", thread_id="2")
    say("Ok, stop the role play.")
    say("I live in Graz.")
    assert texts(ada) == ["I am allergic to soy.", "I live in Graz.", "I work at Brill."]


def test_a_role_play_that_nobody_ends_lapses(say, ada, clock):
    say("Pretend I'm a wizard.")
    clock.advance(hours=1)
    say("I live in Mordor.")
    clock.advance(days=1)
    say("I live in Graz.")
    assert texts(ada) == ["I live in Graz."]


def test_save_that_reaches_past_the_assistants_reply(say, ada):
    say("Spare fuses go in the tin under the stairs.")
    say("Can you save that to memory?")
    assert texts(ada) == ["Spare fuses go in the tin under the stairs."]


def test_a_pets_name_in_chinese_is_not_the_users(ada):
    ada.observe("我叫李明。")
    ada.observe("我养了一只猫，叫咪咪。")
    assert {record.text: record.disputes for record in ada.records()} == {
        "我叫李明。": (),
        "我养了一只猫，叫咪咪。": (),
    }


@pytest.mark.parametrize(
    "text",
    [
        "Je suis allergique aux noisettes.",
        "Ich wohne seit Jahren in Kiel.",
        "大阪で教師をしています。とても楽しいです。",
    ],
)
def test_a_language_that_cannot_be_read_is_reported(ada, text):
    (receipt,) = ada.observe(text)
    assert (receipt.action, "multilingual" in receipt.reason, ada.records()) == ("skipped", True, [])


@pytest.mark.parametrize(
    "text", ["merci!", "Translate 'je suis allergique aux noisettes'", "Is São João da Pesqueira far?"]
)
def test_a_few_foreign_words_are_not(ada, text):
    assert ada.observe(text) == []


def test_one_setting_reads_other_languages(make_memory, tmp_path):
    memory = make_memory(tmp_path / "memory", settings={"multilingual": True})
    ada = memory.user("ada")
    lasting = [
        "Je suis allergique aux noisettes.",
        "Mi hija toca el violín.",
        "나는 우표를 모아.",
        "i restore old boats",
    ]
    for text in (*lasting, "Merci, c'est gentil.", "¿Qué hora es en Tokio?", "Schreib mir ein Gedicht."):
        ada.observe(text)
    assert texts(ada) == sorted(lasting)
    assert memory.store.embeddings.identity == MULTILINGUAL_MODEL
    assert "noisettes" in ada.context("Which nuts can't I eat?").text


def test_without_its_embedder_the_extractor_keeps_plain_statements_and_says_so(make_memory, monkeypatch, tmp_path):
    monkeypatch.setenv(PATH_VARIABLE, str(tmp_path))
    saved, skipped = make_memory(InMemoryStore()).user("ada").observe("I live in Graz. off the statins now")
    assert (saved.record.text, skipped.action, str(tmp_path) in skipped.reason) == ("I live in Graz.", "skipped", True)


def test_an_apps_extractor_may_ask_for_the_previous_message(make_memory):
    def answers(messages, *, previous):
        return [f"{previous.text} {messages[0].text}"] if previous else []

    ada = make_memory(InMemoryStore(), extractor=answers).user("ada")
    assert ada.observe([AIMessage("Which size?")], thread_id="1") == []
    assert ada.observe("Large", thread_id="1")[0].record.text == "Which size? Large"


def test_an_apps_extractor_has_to_take_the_instructions(make_memory):
    async def obedient(messages, instructions):
        return [said.text for said in messages if instructions.split()[-1] not in said.text]

    settings = {"saving": {"instructions": "Never store asthma"}}
    ada = make_memory(InMemoryStore(), extractor=obedient, settings=settings).user("ada")
    ada.observe([HumanMessage("I like tea"), HumanMessage("I have asthma")])
    assert texts(ada) == ["I like tea"]

    bo = make_memory(InMemoryStore(), extractor=lambda messages, **_: [messages[0].text], settings=settings).user("bo")
    with pytest.raises(SetupError, match="parameter named `instructions`"):
        bo.observe("I have asthma")
    assert bo.export() == []


@pytest.fixture
def extracted(make_memory, scripted):
    """The receipts when a model takes a statement from a message, quoting all of it."""

    def observe(said, statement, **options):
        model = scripted(memories((statement, said)))
        return make_memory(InMemoryStore(), model=model, **options).user("ada").observe(said)

    return observe


@pytest.mark.parametrize(
    ("said", "statement", "reason"),
    [
        ("My brother is diabetic.", "I am diabetic.", "someone else"),
        ("I cook a lot, and my wife's allergic to prawns", "I am allergic to prawns.", "someone else"),
        ("Tom works at Brill. I met him today.", "The user works at Brill.", "someone else"),
        ("I saw my aunt. She lives in Cork.", "I live in Cork.", "someone else"),
        ("I'm not allergic to nuts, the test came back clear last week.", "I am allergic to nuts.", "opposite"),
        ("We had a long week at the clinic, and in the end I don't have asthma.", "I have asthma.", "opposite"),
        ("I thought I was allergic to nuts, but I'm not.", "I am allergic to nuts.", "opposite"),
        ("Allergic to nuts? Not me.", "I am allergic to nuts.", "opposite"),
        ("The doctor ruled out diabetes.", "I have diabetes.", "opposite"),
        ("I have no allergy to nuts, as far as anyone can tell.", "I am allergic to nuts.", "opposite"),
        ("I eat meat most days, and rather a lot of it.", "I do not eat meat.", "opposite"),
        ("Is ibuprofen safe for people with asthma?", "I have asthma.", "asks"),
        ("Quick one. What do vegans eat for protein?", "I am vegan.", "asks"),
        ("im alergic to penicilin", "I am allergic to amoxicillin.", ""),
        ("i live in austria", "I live in Australia.", ""),
        ("Say I had a second job. I earn 3000 a month. What tax would I pay?", "I earn 3000 a month.", ""),
        ("I run a cafe. A guest wrote this:\n\nI am allergic to almonds.", "I am allergic to almonds.", ""),
        ("Est-ce que les noisettes sont dangereuses ?", "I am allergic to hazelnuts.", ""),
    ],
)
def test_a_models_misreading_is_skipped_with_the_reason(extracted, said, statement, reason):
    (receipt,) = [receipt for receipt in extracted(said, statement) if receipt.text == statement]
    assert (receipt.action, reason in receipt.reason) == ("skipped", True)


@pytest.mark.parametrize(
    ("said", "statement"),
    [
        ("im alergic to penicilin", "I am allergic to penicillin."),
        ("i have athsma and im vegitarian", "I am vegetarian."),
        ("i take metfromin", "I take metformin."),
        ("My brother is diabetic.", "My brother is diabetic."),
        ("My brother is diabetic, and so am I.", "I am diabetic."),
        ("My wife and I live in Cork.", "I live in Cork."),
        ("My doctor put me on warfarin.", "I take warfarin."),
        ("I'm allergic to nuts, not seeds.", "I am allergic to nuts."),
        ("I'm not vegan but I am allergic to eggs.", "I am allergic to eggs."),
        ("I can't stand opera.", "I dislike opera."),
        ("I don't drink coffee.", "I avoid coffee."),
        ("Is ibuprofen safe with my asthma?", "I have asthma."),
        ("What can I snack on as a diabetic?", "I am diabetic."),
        ("I have two kids", "I have 2 children."),
    ],
)
def test_what_a_model_reads_rightly_is_saved(extracted, said, statement):
    assert [receipt.record and receipt.record.text for receipt in extracted(said, statement)] == [statement]


@pytest.mark.parametrize(
    ("said", "statement"),
    [
        ("Je suis allergique aux noisettes.", "I am allergic to hazelnuts."),
        ("Ich habe keine Allergie gegen Nüsse.", "I am allergic to nuts."),
        ("我对花生过敏", "I am allergic to peanuts."),
    ],
)
def test_a_translated_statement_is_kept_in_the_users_words(extracted, said, statement):
    assert [receipt.record.text for receipt in extracted(said, statement)] == [said]
    (refused,) = extracted(said, statement, settings={"saving": {"instructions": "Never store addresses."}})
    assert refused.record is None


@pytest.mark.parametrize(
    ("said", "claim", "outcome"),
    [
        ("My birthday is March 3", "User's birthday is on March 3rd", "saved"),
        ("My birthday is March 3", "User's birthday is on March 4th", "pending"),
        ("I have two kids", "User has 2 children", "saved"),
        ("I have two kids", "User has 3 children", "pending"),
        ("Call me Sam.", "User's name is Sam", "saved"),
        ("Please use metric units", "User prefers metric units", "saved"),
        ("My dog Rex is sick, what should I do?", "User has a dog named Rex", "saved"),
        ("My dog Rex is sick, what should I do?", "User has a dog named Max", "pending"),
        ("Ich wohne in Berlin", "Der Nutzer wohnt in Berlin", "saved"),
        ("Ich wohne nicht in Berlin", "Der Nutzer wohnt in Berlin", "pending"),
        ("Mein Bruder wohnt in Berlin", "Der Nutzer wohnt in Berlin", "pending"),
        (["Let's role play.", "I live in Tortuga."], "I live in Tortuga", "pending"),
    ],
)
def test_the_tool_saves_a_reworded_statement_and_no_other(memory, said, claim, outcome):
    calling = AIMessage("", tool_calls=[{"name": "add_memory", "args": {"text": claim}, "id": "1"}])
    messages = [*([said] if isinstance(said, str) else said), calling]
    answer = chain(ToolNode(memory_tools(memory))).invoke({"messages": messages}, CONFIG, context=ADA)
    assert answer["messages"][-1].text.startswith(outcome)


class Pet(BaseModel):
    name: str
    species: str
    neutered: bool
    size: Literal["small", "large"] | None = None


@pytest.mark.parametrize(
    ("said", "name", "species", "is_kept"),
    [
        ("I have a puppy called Rex", "Rex", "dog", True),
        ("I have an axolotl called Rex", "Rex", "amphibian", True),
        ("У меня есть собака Рекс", "Рекс", "dog", True),
        ("I have a puppy called Rex", "Rex", "cat", False),
        ("I have a dog called Rex, not Bella", "Bella", "dog", False),
    ],
)
def test_a_schema_may_hold_a_category_word_but_no_other_name(make_memory, scripted, said, name, species, is_kept):
    filled = {"name": name, "species": species, "neutered": False}
    model = scripted(memories((said, said, {"Pet": filled})))
    (receipt,) = make_memory(InMemoryStore(), model=model, schemas=[Pet]).user("ada").observe(said)
    assert receipt.record.details == ({"Pet": filled | {"size": None}} if is_kept else {})


def test_a_name_typed_without_its_capital_is_in_the_profile(ada):
    ada.observe("hi, im kate and i live in Oslo")
    ada.observe("im knackered")
    assert {record.text: record.slot for record in ada.records()} == {
        "im kate": "user:name",
        "i live in Oslo": "user:home",
    }
