import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_nodes._analysis.learned_comparator import LearnedComparator
from langmem_nodes._analysis.musings import settles
from langmem_nodes._analysis.people import mentions
from langmem_nodes._analysis.standalone import repaired
from tests.analysis.test_extract import found


@pytest.mark.parametrize(
    ("piece", "statement"),
    [
        ("since I've never sailed a dinghy", "I've never sailed a dinghy"),
        ("Especially after we sold the bakery", "we sold the bakery"),
        ("and btw - I run a pub quiz", "I run a pub quiz"),
        ("especially with my cousin Ravi, who is a vet", "my cousin Ravi is a vet"),
        ("my new bookkeeper who I hired in March", "I hired my new bookkeeper in March"),
        ("such as my experience repairing clocks", "I have experience repairing clocks"),
        ("such as the ferry timetable", None),
        ("it's a sauna I go to often", "I go to a sauna often"),
        ("Here's a bench I built in June", "I built a bench in June"),
        ("Here's a photo of the shed I built", "I have a picture of the shed I built"),
        ("Here's a snap from earlier", None),
        ("Thanks for putting the dentist in my diary", None),
        ("It sounds like a ledger will help my stall", None),
        ("I bet you play the oboe well", None),
        ("you're so good at chess", None),
        ("I living in Ghent", "I am living in Ghent"),
        ("Odile, recommended a notary", "Odile recommended a notary"),
        ("I keep chasing my dreams", None),
        ("I named her Pickle", None),
        ("I met her back in Goa", None),
        ("how that would change my pension", None),
        ("I bet a year ago you never saw this coming", None),
        ("I see, Marta.", None),
        ("I keep copying his technique", None),
        ("I came across this opportunity online", None),
        ("it won't cost me a penny", None),
    ],
)
def test_a_piece_is_repaired_or_refused(piece, statement):
    assert repaired(piece, "", must_keep=False) == statement


@pytest.mark.parametrize(
    "statement",
    [
        "Since I left the navy, I sleep badly",
        "Since I left the navy I sleep badly",
        "After my shift I swim",
        "As a child I lived in Malta",
        "So far I have visited nine islands",
        "My aunt, who is a vet, lives in Hull",
        "My preference for aisle seats is strong",
        "I bring lunch to work",
        "I hate it when trains are late",
        "I made it to the regional final",
        "I bought a loom and I use it daily",
        "I met her brother in Cork",
        "I agree to the new rent of 900",
        "It's a bond I haven't felt since school",
        "Swimming is great for my back",
        "You should always answer in Dutch",
        "Je suis végane",
        "我对花生过敏",
    ],
)
def test_what_stands_alone_is_left_as_it_is(statement):
    assert repaired(statement, "", must_keep=False) == statement


@pytest.mark.parametrize(
    ("piece", "before", "statement"),
    [
        ("Turns out she has gout", "I rang my aunt.", "My aunt has gout"),
        ("I named her Pickle", "I took in a ferret.", "I took in a ferret. I named her Pickle"),
        ("I named her Pickle", "I love your ferret.", None),
        ("I named her Pickle", "I had a great time.", None),
    ],
)
def test_a_pronoun_gets_its_noun_from_the_words_before(piece, before, statement):
    assert repaired(piece, before, must_keep=False) == statement


def test_a_loose_pronoun_does_not_lose_what_must_be_kept():
    assert repaired("I take it for my epilepsy", "", must_keep=True) == "I take it for my epilepsy"


def test_news_after_talk_about_the_chat_is_kept():
    message = "Good to hear from you! And thanks for asking, all fine - we bought a narrowboat called Heron in May."
    assert [each.text for each in found(message)] == ["we bought a narrowboat called Heron in May."]


@given(st.lists(st.sampled_from(["I", "my", "who", "it", "since", "and", "aunt", "is", ",", "Here's", "a", '"', "’"])))
def test_a_repair_is_never_blank(words):
    assert repaired(" ".join(words), "", must_keep=False) != ""


@pytest.mark.parametrize(
    ("statement", "is_settled"),
    [
        ("I decided against the tandem", True),
        ("we've decided not to buy a tandem after all", True),
        ("ruled out a tandem, too dear", True),
        ("I decided against the tattoo", False),
        ("I decided against the red tandem", False),
        ("Jo decided against the tandem", False),
        ("I haven't ruled out a tandem", False),
        ("I decided against it", False),
    ],
)
def test_a_decision_against_something_settles_the_musing_about_it(statement, is_settled):
    assert settles(statement, "I'm thinking of getting a tandem") is is_settled


@pytest.mark.parametrize(
    ("text", "slot"), [("we adopted a greyhound last week", "user:own:dog"), ("I got a kitten!", "user:own:cat")]
)
def test_a_new_pet_is_a_fact_about_what_the_user_has(text, slot):
    assert ([each.kind for each in found(text)], LearnedComparator().slot(text)) == (["fact"], slot)


@pytest.mark.parametrize(("bracketed", "others"), [("Katherine", ["Katherine"]), ("Leeds", [])])
def test_a_name_in_brackets_is_the_same_persons_if_it_begins_alike(bracketed, others):
    assert [each.other_name for each in mentions(f"my sister Kat ({bracketed}) rang") if each.other_name] == others
