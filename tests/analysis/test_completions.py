"""Tasks and names as people type them, a turn at a time and as one transcript."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.chat import Chat


@pytest.fixture(params=["graph", "transcript"])
def tell(request, memory, ada):
    def tell(*said, reply="OK."):
        if request.param == "graph":
            chat = Chat(memory, reply=reply, checkpointer=InMemorySaver())
            for text in said:
                chat.say(text)
        else:
            turns = [(("user", text), ("assistant", reply)) for text in said]
            ada.observe([{"role": role, "content": text} for turn in turns for role, text in turn], thread_id="1")

    return tell


@pytest.mark.parametrize(
    ("said", "is_task"),
    [
        ("put bin bags on my list", True),
        ("dont let me forget the dentist on tuesday", True),
        ("set a reminder to call Jo tomorrow", True),
        ("rmind me 2 buy stamps", True),
        ("remind me how to boil rice", False),
        ("remind me about the plot of Dune", False),
        ("remind me about the end of term on friday", True),
        ("make sure i come across well on tuesday", False),
        ("nudge me towards a decision", False),
        ("make a reminder poster for the fair on friday", False),
        ("remind me of the dress code for saturday", False),
        ("add 5 to the list", False),
        ("how do i add an item to my list in python", False),
        ("you remind me of my brother", False),
    ],
)
def test_a_request_for_a_task(ada, said, is_task):
    ada.observe(said)
    assert [task.text for task in ada.due()] == [said] * is_task


@pytest.mark.parametrize(
    ("said", "days"), [("to call the vet", [2]), ("the parcel", [2]), ("never mind", []), ("to be fair", [])]
)
def test_a_request_in_two_messages(tell, ada, said, days):
    tell("remind me tomorrow", said, reply="About what?")
    assert [task.valid_from.day for task in ada.due() if said in task.text] == days


def test_a_request_in_two_messages_swallows_no_fact(tell, ada):
    tell("remind me tomorrow", "to buy bread. I'm allergic to sesame.", reply="About what?")
    assert [each.value for each in ada.profile().fields["allergies"]] == ["sesame"]


def test_a_name_in_the_next_message_keeps_nothing_of_a_forgotten_one(tell, ada):
    tell("my boyfriend Matthew is a chef", "we call him Matt")
    ada.forget(next(record.id for record in ada.records() if "chef" in record.text))
    assert ada.people() == [] and "Matthew" not in ada.context("Who is Matt?").text


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (["my sister Katherine lives in Bath", "everyone calls her Kat"], [("Katherine", ["sister", "Kat"])]),
        (["adopted a rabbit", "called him Thumper"], [("Thumper", ["rabbit"])]),
        (["my partner delivered at noon", "we named him Theo"], []),
        (["my sister Ana got a puppy", "we call her Bean"], [("Ana", ["sister"])]),
        (["my sister Ana is a vet", "people call her lazy"], [("Ana", ["sister"])]),
        (["my sister had a baby", "shes called Ava"], []),
        (["my wife loves that show", "it's called Severance"], []),
    ],
)
def test_a_name_in_the_next_message(tell, ada, said, expected):
    tell(*said)
    assert [(person.name, person.aliases) for person in ada.people()] == expected


def test_forgetting_a_relation_reaches_someone_who_has_died(ada):
    ada.observe(["my dog Rex is a lab", "Rex is allergic to chicken", "rex died yesterday"], thread_id="1")
    ada.forget_about("my dog")
    assert "chicken" not in ada.context("What was Rex allergic to?").text


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (["oh and im lucy by the way"], {"name": ["Lucy"]}),
        (["names Pete"], {"name": ["Pete"]}),
        (["im elizabeth, liz for short"], {"name": ["Elizabeth", "Liz"]}),
        (["signed with Vodafone", "start monday"], {}),
        (["first week at Butlins as a couple"], {}),
        (["someone is at the door", "hi its pete"], {}),
        (["met the new postman", "names Pete"], {}),
        (["hi im knackered btw"], {}),
        (["its friday btw"], {}),
    ],
)
def test_the_users_own_name(tell, ada, said, expected):
    tell(*said)
    assert {field: [each.value for each in held] for field, held in ada.profile().fields.items()} == expected
