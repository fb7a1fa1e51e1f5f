"""Messages that mean something only with the one before them, or with their own first half."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_nodes._analysis.answers import as_statement
from langmem_nodes._analysis.corrections import without_false_start
from langmem_nodes._analysis.extractor import LearnedExtractor
from langmem_nodes._core.candidates import Said

NOW = datetime(2026, 6, 1, 12, tzinfo=UTC)
EXTRACTOR = LearnedExtractor()


def last(chat):
    """The candidates of the last message. `A:` opens the assistant's."""
    said = [
        Said(id=str(n), role="assistant" if text[:2] == "A:" else "user", text=text.removeprefix("A:"), at=NOW)
        for n, text in enumerate(chat.split(" | "))
    ]
    return [each for each in EXTRACTOR(said) if each.said_id == said[-1].id and not each.only_as_change]


@pytest.mark.parametrize(
    ("chat", "saved"),
    [
        ("A:Does your niece have any allergies? | kiwi", "My niece is allergic to kiwi"),
        ("A:Is your son allergic to anything? | he's allergic to eggs", "My son is allergic to eggs"),
        ("A:Any medications? | insulin and the pill", "I take insulin and the pill"),
        ("A:Any food allergies I should know about? | vegan", "I am vegan"),
        ("A:Do you have any allergies? | just hayfever", "I have hayfever"),
        ("A:Anything you can't eat? | shellfish", "I can not eat shellfish"),
        ("A:Are you pregnant? | yes 20 weeks", "I am pregnant, 20 weeks"),
        ("A:Are you diabetic? | yep", "I am diabetic"),
        ("A:What does your dad take? | warfarin", "My dad takes warfarin"),
        ("A:Where does your wife work? | Siemens", "My wife works at Siemens"),
        ("A:How long have you had asthma? | 12 years", "I have had asthma for 12 years"),
        ("A:How many kids do you have? | 3", "I have 3 kids"),
        ("I have a daughter | A:How old is your daughter? | shes 4", "My daughter is 4"),
        ("A:Do you still live in Denver? | nope", "I do not live in Denver any more"),
        ("A:Does she have any allergies? | penicillin", None),
        ("A:Does the patient have any allergies? | sulfa", None),
        ("A:Any allergies in the family? | nuts", None),
        ("A:Are you diabetic? | no", None),
        ("A:Are you pregnant? | at 62 lol no", None),
        ("A:Do you still take warfarin? | no change", None),
        ("A:Do you still live in Leeds? | no plans to move", None),
        ("A:What medication do you take? | hold on", None),
        ("A:Any allergies? | thankfully not", None),
        ("A:Got it, any allergies before I suggest recipes? | kiwi", "I am allergic to kiwi"),
        ("A:Sorry to hear that, what are you allergic to exactly? | kiwi", "I am allergic to kiwi"),
        ("A:Are you a doctor? | yeah right", None),
        ("A:Do you want me to continue? | yes", None),
        ("A:Have you restarted the router? | yes", None),
        ("A:Do you prefer tea or coffee? | yes", None),
    ],
)
def test_an_answer_is_about_whoever_the_question_was(chat, saved):
    assert [each.text for each in last(chat)] == ([saved] if saved else [])


_WORDS = ["what", "where", "how many", "do", "does", "are", "you", "your son", "have", "any", "anything", "still", "do"]


@given(st.lists(st.sampled_from(_WORDS), max_size=6), st.sampled_from(["yes", "no", "kiwi", "yes 2", "on mondays", ""]))
def test_any_question_gives_a_statement_in_the_first_person_or_none(words, reply):
    statement = as_statement(" ".join(words) + "?", reply)
    assert statement is None or (statement.startswith(("I ", "My ")) and "you" not in statement.split())


@pytest.mark.parametrize(
    ("chat", "saved"),
    [
        ("My son starts school soon. He loves trains. He is allergic to kiwi.", "My son is allergic to kiwi."),
        (
            "my daughter is 4 | A:Sweet! | she loves pasta | A:Ha. | shes allergic to egg",
            "My daughter is allergic to egg",
        ),
        ("Derek has Parkinsons. He takes Sinemet twice a day.", "Derek takes Sinemet twice a day."),
        ("emma starts nursery soon. shes allergic to egg", "Emma is allergic to egg"),
        ("spoke to Dan | lives in Hull now", "Dan lives in Hull now"),
        ("my dad is 80 | A:I see. | has diabetes", "My dad has diabetes"),
        ("I rang my aunt | moved to Paris last week", "moved to Paris last week"),
        ("can i take ibuprofen with my warfarin", "I take warfarin."),
        ("whats a good breakfast for a diabetic like me", "I am diabetic."),
    ],
)
def test_who_is_meant(chat, saved):
    assert last(chat)[-1].text == saved


@pytest.mark.parametrize(
    "chat",
    [
        "My son starts school soon. He loves his teacher. He is allergic to kiwi.",
        "work is mad today. hes allergic to kiwi",
        "took the dog to the vet | has diabetes apparently",
        "can you review my diabetes app?",
        "how do I dispose of my warfarin?",
        "my mum is 70 | is diabetes hereditary",
        "my aunt has news | A:Do tell! | got diagnosed with diabetes",
    ],
)
def test_a_health_matter_of_nobody_in_particular_is_not_saved(chat):
    assert [each for each in last(chat) if each.importance >= 0.85] == []


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        ("I drive a Tacoma no wait sorry a Tundra", "I drive a Tundra"),
        ("I take 20 milligrams no wait 40 milligrams of lisinopril", "I take 40 milligrams of lisinopril"),
        ("I have two cats, no wait, three.", "I have three cats"),
        ("I live in New York, no wait, New Jersey.", "I live in New Jersey."),
        ("i live in leeds i mean york", "i live in york"),
        ("I love sushi i mean really", None),
        ("I have a dog, I mean a proper big one", None),
        ("I live in Leeds, sorry Dave", None),
        ("I take 10 units of insulin at 7, no sorry, 12 units", "I take 12 units of insulin at 7"),
        ("I'm allergic to nuts, sorry no pesto", None),
        ("I take sertraline, I mean 50mg", None),
        ("I work at Google in London, no wait, Meta", None),
    ],
)
def test_a_false_start_is_left_out(said, meant):
    assert without_false_start(said) == (meant or said)


@pytest.mark.parametrize(
    ("said", "day"),
    [
        ("I booked flights to Malta for February 12.", "2027-02-12"),
        ("my exam got moved to july 20", "2026-07-20"),
        ("I moved to Lima in March", "2026-03-01"),
        ("I booked a holiday on May 3", "2026-05-03"),
        ("We had tickets for 3 March and missed it", "2026-03-03"),
    ],
)
def test_what_was_arranged_for_a_day_lies_ahead(said, day):
    assert last(said)[0].valid_from.date().isoformat() == day
