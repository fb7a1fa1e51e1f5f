"""Changes that share no word with what they end. The comparator guesses at them, so they only dispute."""

import pytest
from langchain_core.messages import HumanMessage

from langmem_nodes import Comparison, Relation


def say(scope, clock, *messages):
    for text in messages:
        clock.advance(days=7)
        scope.observe(text, thread_id=text[:20])


def disputed(scope):
    return sorted(record.text for record in scope.records() if record.disputes)


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("I'm on citalopram", "my doctor switched me to venlafaxine"),
        ("We use Heroku for hosting", "we migrated to Fly.io"),
        ("I sing in a choir", "Quit after the Christmas concert, no more rehearsals for me."),
    ],
)
def test_only_the_fact_that_it_ends_is_disputed(ada, clock, earlier, later):
    say(ada, clock, "I live in Ghent", "I'm allergic to kiwi", "I work at Norvale", earlier, later)
    assert earlier in disputed(ada)
    assert len(disputed(ada)) == 2
    assert ada.records(status="superseded") == []


def test_the_prompt_shows_both_sides(ada, clock):
    say(ada, clock, "I'm on citalopram", "my doctor switched me to venlafaxine")
    block = ada.context("Can I take ibuprofen with my citalopram?").text
    assert "switched me to venlafaxine" in block
    assert "disputed" in block


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("I'm on citalopram", "my sister's doctor switched her to venlafaxine"),
        ("I'm on citalopram", "Had my doctor switched me to venlafaxine, I'd be sleeping better"),
        ("I have a Nintendo Switch", "I sold my last console for good in 2011"),
        ("I play the oboe", "I play the bassoon now"),
    ],
)
def test_a_near_miss_disputes_nothing(ada, clock, earlier, later):
    say(ada, clock, earlier, later)
    assert earlier in [record.text for record in ada.records()]
    assert disputed(ada) == []


def test_what_one_message_says_holds_together(ada):
    ada.observe("I'm on citalopram. My doctor switched me to it from the old tablets.")
    assert ada.records()
    assert disputed(ada) == []


def test_a_story_is_saved_only_if_it_unsettles_what_its_statements_do_not(ada, clock):
    say(ada, clock, "I live in Oslo", "I moved to Lima. Goodbye forever, dark winters!")
    assert [record.text for record in ada.records()] == ["I moved to Lima."]


def test_a_guess_does_not_retire_a_message_that_is_saved_late(ada, clock):
    earlier = clock()
    say(ada, clock, "my doctor switched me to venlafaxine")
    ada.observe([HumanMessage("I'm on citalopram", id="late")], thread_id="old", at=earlier)
    assert len(ada.records()) == 2
    assert ada.records(status="superseded") == []


@pytest.mark.parametrize("parting", ["Ola and I broke up", "we split up"])
def test_after_a_break_up_what_is_known_is_about_an_ex(ada, clock, parting):
    say(ada, clock, "My girlfriend Ola is vegetarian", "My sister is vegan", parting)
    assert {record.text for record in ada.records()} == {
        "My ex-girlfriend Ola is vegetarian.",
        "My sister is vegan",
        parting,
    }
    assert [(person.name, person.aliases) for person in ada.people()] == [("Ola", ["ex-girlfriend"])]


@pytest.mark.parametrize(
    "news",
    ["Mia and I broke up", "my brother and his wife split up", "Ola and I nearly broke up", "the car broke down"],
)
def test_another_break_up_leaves_the_partner(ada, clock, news):
    say(ada, clock, "My girlfriend Ola is vegetarian", news)
    assert "My girlfriend Ola is vegetarian" in [record.text for record in ada.records()]


@pytest.mark.parametrize(
    ("news", "ends"),
    [
        ("my dad died last month", True),
        ("dad passed away on Sunday", True),
        ("my dad nearly died last month", False),
        ("my dad died laughing at the video", False),
        ("my dad's dog died", False),
        ("my friend's dad died last month", False),
        ("my dad's car died", False),
    ],
)
def test_a_death_ends_what_was_so_of_that_person(ada, clock, news, ends):
    facts = ["My dad lives in Ayr", "My dad works at Ford"]
    say(ada, clock, *facts, "My mum lives in Ayr", news)
    assert sorted(record.text for record in ada.records(status="superseded")) == (facts if ends else [])
    assert "My mum lives in Ayr" in [record.text for record in ada.records()]


def test_a_death_among_two_brothers_ends_nothing_unless_it_says_whose(ada, clock):
    say(ada, clock, "My brother Tom lives in Ayr", "My brother Ivo works at Ford", "my brother died last month")
    assert ada.records(status="superseded") == []
    say(ada, clock, "Ivo passed away in his sleep")
    assert [record.text for record in ada.records(status="superseded")] == ["My brother Ivo works at Ford"]


def test_an_apps_conflict_needs_no_reason(make_memory, clock):
    class Terse:
        def slot(self, text):
            return "all"

        def compare(self, earlier, later):
            return Comparison(Relation.CONFLICT, "")

    ada = make_memory(comparator=Terse()).user("ada")
    say(ada, clock, "I live in Oslo", "I like tea")
    assert disputed(ada) == ["I like tea", "I live in Oslo"]
