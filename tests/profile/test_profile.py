import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel, Field

from langmem_nodes import Memory, SetupError
from langmem_nodes._repo import pins
from tests.support.chat import Chat
from tests.support.model_script import memories

TOLD = ["My name is Ada", "I live in Oslo", "I work at Norvale", "I'm allergic to peanuts", "I love jazz"]


def values(scope):
    return {field: [each.value for each in held] for field, held in scope.profile().fields.items()}


def test_the_profile_has_the_basics_each_with_its_record(any_memory):
    ada = any_memory().user("ada")
    assert ada.profile().text == "" and ada.profile().fields == {}
    ada.observe(TOLD)
    assert values(ada) == {"allergies": ["peanuts"], "name": ["Ada"], "home": ["Oslo"], "work": ["Norvale"]}
    assert ada.get(ada.profile().fields["home"][0].record.id).text == "I live in Oslo"
    assert any_memory().user("bo").profile().text == any_memory().shared().profile().text == ""


def test_it_opens_the_block_and_changes_only_when_a_fact_does(memory, ada, clock):
    ada.observe(TOLD, thread_id="old")
    before, chat = ada.profile().text, Chat(memory)
    for said in ("hi", "I live in Oslo", "Is Oslo cold in May? I love tea too.", "What do I do for work?"):
        clock.advance(days=3)
        chat.say(said)
        assert ada.profile().text == before
        assert chat.block.splitlines()[4:8] == before.splitlines()
    ada.observe("I moved to Lima")
    assert "Lima" in ada.profile().text and "Oslo" not in ada.profile().text


def test_forgetting_editing_and_erasing_reach_it_in_another_process_at_once(make_memory, tmp_path):
    ada, elsewhere = (make_memory(tmp_path / "shared").user("ada") for _ in range(2))
    ada.observe(TOLD)
    fields = elsewhere.profile().fields
    ada.forget(fields["allergies"][0].record.id)
    ada.edit(fields["home"][0].record.id, "I live in Bergen")
    assert values(elsewhere) == {"name": ["Ada"], "home": ["Bergen"], "work": ["Norvale"]}
    ada.restore(fields["allergies"][0].record.id)
    assert "peanuts" in elsewhere.profile().text
    ada.erase()
    assert elsewhere.profile().text == ""


def test_what_has_ended_leaves_the_profile(ada, clock):
    ada.observe(["I live in Lyon until 5 March 2024", "I work at Acme"])
    assert "Lyon" in ada.profile().text
    clock.advance(days=30)
    assert "Lyon" not in ada.profile().text and "Acme" in ada.profile().text


def test_an_apps_records_may_name_the_user_and_other_people_stay_out(ada):
    for text in ("Ada lives in Oslo", "Bo lives in Lima", "My brother works at Airbus", "Kai got a new job at a bank"):
        ada.remember(text)
    assert [line.split("”")[0] for line in ada.profile().text.splitlines()] == ["- “Ada lives in Oslo"]


def test_statements_that_only_look_like_a_field_stay_out(ada):
    ada.observe(["I'm Darryl", "We named the dog Rex", "we named the repo atlas", "I'm from the marketing team"])
    ada.remember("I'm not allergic to shellfish")
    assert ada.profile().text.startswith("- “I'm Darryl”") and list(ada.profile().fields) == ["name"]


def test_a_childs_allergy_outlasts_later_news_of_health(ada):
    ada.observe("my son is allergic to peanuts")
    for who in ("aunt", "uncle", "father", "mother", "sister", "cousin", "neighbour"):
        ada.observe(f"My {who} has diabetes")
    assert "peanuts" in ada.profile().fields["others_allergies"][0].record.text


def test_where_two_people_speak_neither_is_the_user(ada):
    ada.observe([{"role": "user", "name": "Jo", "content": "I live in Oslo"}])
    ada.observe([{"role": "user", "name": "jo", "content": "hello"}])
    assert "Oslo" in ada.profile().text
    ada.observe([{"role": "user", "name": "Kim", "content": "I live in Lima"}])
    assert ada.profile().text == ""


def test_a_store_without_pins_gives_the_same_profile_and_gets_them_at_the_next_save(memory, ada):
    ada.observe([*TOLD, "Remind me to call the bank"])
    before = ada.profile().text, ada.due()
    memory.store.delete(*pins.address(ada._owner))
    assert (ada.profile().text, ada.due()) == before
    ada.remember("I keep bees")
    assert memory.store.get(*pins.address(ada._owner)) and (ada.profile().text, ada.due()) == before


STEPS = st.tuples(st.sampled_from(["say", "forget", "restore", "edit"]), st.integers(0, 99))
SAID = [*TOLD, "I moved to Lima", "Remind me to call the bank", "I called the bank", "I'm vegan"]


@settings(max_examples=12)
@given(st.lists(STEPS, min_size=4, max_size=10))
def test_the_stored_pins_always_equal_those_of_a_full_read(steps):
    with Memory(InMemoryStore()) as memory:
        ada = memory.user("ada")
        for step, n in steps:
            records = ada.records(status="forgotten" if step == "restore" else "active")
            if step == "say" or not records:
                ada.observe(SAID[n % len(SAID)])
            elif step == "edit":
                ada.edit(records[n % len(records)].id, SAID[n % len(SAID)])
            else:
                getattr(ada, step)(records[n % len(records)].id)
            space = ada._scope.own
            assert space.pinned().groups == pins.read(None, space.owner, space.statements).groups


class Customer(BaseModel):
    name: str
    city: str | None = None
    employer: str | None = None
    timezone: str | None = None
    hobbies: list[str] = Field(default=[], description="What they like doing in their free time")
    shoe_size: int | None = None


def test_an_apps_own_fields_are_filled_with_no_model(make_memory):
    ada = make_memory(profile=Customer).user("ada")
    ada.observe([*TOLD[:4], "I'm a nurse", "My timezone is CET", "My main hobby is rock climbing"])
    assert values(ada) == {
        "name": ["Ada"],
        "city": ["Oslo"],
        "employer": ["Norvale"],
        "timezone": ["My timezone is CET"],
        "hobbies": ["My main hobby is rock climbing"],
    }
    block = ada.context("hi").text
    assert ada.profile().text in block and "- city: “I live in Oslo”" in block and "peanuts" in block
    ada.observe("My shoe size is 39")
    assert values(ada)["shoe_size"] == ["My shoe size is 39"]
    ada.forget(ada.profile().fields["timezone"][0].record.id)
    assert "timezone" not in values(ada)


def test_an_apps_field_stays_empty_when_statements_only_share_its_words(make_memory):
    class Contact(BaseModel):
        children: list[str] = []
        email: str | None = None
        phone: str | None = None
        shoe_size: int | None = None

    ada = make_memory(profile=Contact).user("ada")
    for text in ("I'm married", "I have a dog", "I hate email", "My phone is broken", "my son's shoe size is 31"):
        ada.remember(text)
    assert ada.profile().fields == {}


def test_a_model_gives_them_their_types_until_the_record_is_edited(make_memory, scripted):
    said = "I wear a 39"
    item = (said, said, {"MemoryProfile": {"shoe_size": 39, "city": "Atlantis"}})
    ada = make_memory(profile=Customer, model=scripted(memories(item))).user("ada")
    record = ada.observe(said)[0].record
    assert values(ada) == {"shoe_size": [39]}
    ada.edit(record.id, "My shoe size is 41")
    assert values(ada) == {"shoe_size": ["My shoe size is 41"]}


@pytest.mark.parametrize("wrong", [dict, Customer(name="Ada"), BaseModel])
def test_a_profile_that_is_no_model_class_is_refused(wrong):
    with pytest.raises(SetupError, match="Pass a Pydantic model class"):
        Memory(profile=wrong)


def test_a_new_pet_joins_the_family(ada):
    ada.observe("we adopted a greyhound last week")
    assert [each.value for each in ada.profile().fields["family"]] == ["we adopted a greyhound last week"]


@pytest.mark.parametrize(
    "text", ["got 3 kids", "im a mum of two", "we have a 4 year old", "my kids are 5 and 8", "my daughter Mira is 6"]
)
def test_children_join_the_family_however_they_are_mentioned(ada, text):
    ada.observe(text)
    assert [each.value for each in ada.profile().fields["family"]] == [text]


@pytest.mark.parametrize("text", ["cant walk", "liver thing", "ive got the flu", "sprained my ankle", "quit spin btw"])
def test_scraps_and_passing_ailments_stay_out(ada, text):
    ada.observe(text)
    assert ada.profile().fields == {}


@pytest.mark.parametrize("text", ["i cant walk", "cant have dairy", "heart condition", "i have chronic back pain"])
def test_what_lasts_stays_in_however_short(ada, text):
    ada.observe(text)
    assert text in ada.profile().text


@pytest.mark.parametrize(
    "text",
    ["im anaemic lol", "I have Crohn's and a sore throat", "Codeine gave me a rash", "I have MS and my legs hurt"],
)
def test_a_passing_word_does_not_hide_what_lasts(ada, text):
    ada.observe(text)
    assert text in ada.profile().text
