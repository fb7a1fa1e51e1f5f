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
        ("I always prefer Shell for fuel", "I don't want to stop at Costa any more, please leave it out"),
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


@pytest.mark.parametrize(
    ("news", "ends"),
    [
        ("Ola and I broke up", True),
        ("we split up", True),
        ("I broke up with my girlfriend", True),
        ("Mia and I broke up", False),
        ("I broke up with my therapist", False),
        ("my brother and his wife split up", False),
        ("Ola and I nearly broke up", False),
    ],
)
def test_a_break_up_disputes_what_is_known_of_the_partner(ada, clock, news, ends):
    say(ada, clock, "My girlfriend Ola is vegetarian", "My girlfriend is allergic to nuts", "My sister is vegan", news)
    assert set(disputed(ada)) == ({"My girlfriend Ola is vegetarian", news} if ends else set())
    assert ada.records(status="superseded") == []


@pytest.mark.parametrize(
    ("news", "ends"),
    [
        ("my dad died last month", True),
        ("dad passed away on Sunday", True),
        ("my dad nearly died last month", False),
        ("My dad literally died when he saw my tattoo", False),
        ("My dad died in my dream last night", False),
        ("my dad's dog died", False),
        ("My step dad died last week", False),
    ],
)
def test_a_death_disputes_only_what_is_so_of_the_living(ada, clock, news, ends):
    facts = ["My dad lives in Ayr", "My dad works at Ford"]
    say(ada, clock, *facts, "My dad is allergic to penicillin", "My dad has gout", "My mum lives in Ayr", news)
    assert set(disputed(ada)) == ({*facts, news} if ends else set())
    assert ada.records(status="superseded") == []


def test_forgetting_the_change_ends_the_dispute(ada, clock):
    say(ada, clock, "My wife Sara is a nurse", "We split up last week")
    (parting,) = [record for record in ada.records() if "split" in record.text and record.disputes]
    ada.forget(parting.id)
    assert [(record.text, record.disputes) for record in ada.records()] == [("My wife Sara is a nurse", ())]


def test_text_that_is_handed_over_in_one_line_changes_nothing(ada, clock):
    say(ada, clock, "I smoke", "Proofread this. Six weeks without a cigarette now.")
    assert [(record.text, record.disputes) for record in ada.records()] == [("I smoke", ())]


def test_an_apps_conflict_needs_no_reason(make_memory, clock):
    class Terse:
        def slot(self, text):
            return "all"

        def compare(self, earlier, later):
            return Comparison(Relation.CONFLICT, "")

    ada = make_memory(comparator=Terse()).user("ada")
    say(ada, clock, "I live in Oslo", "I like tea")
    assert disputed(ada) == ["I like tea", "I live in Oslo"]
