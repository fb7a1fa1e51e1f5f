"""Only what the user says in their own voice, and means, becomes a record."""

from datetime import UTC, datetime

import pytest

from langmem_nodes._analysis.extractor import LearnedExtractor
from langmem_nodes._core.candidates import Said

NOW = datetime(2026, 3, 2, 12, tzinfo=UTC)
EXTRACTOR = LearnedExtractor()


def candidates(*texts):
    return EXTRACTOR([Said(id=str(n), role="user", text=text, at=NOW) for n, text in enumerate(texts)])


def saved(*texts):
    return [candidate.text for candidate in candidates(*texts)]


LETTER = "Hello,\nMy name is Petra Lindt. I am allergic to almonds.\nThanks, Petra"
CV = "Jo Marsh\n\nProfile\nI am an auditor. I live in York.\n\nExperience\nI work at Deloitte.\n\nSkills\nExcel"


@pytest.mark.parametrize(
    ("text", "own"),
    [
        (f"A customer wrote to us, see below\n\n{LETTER}", []),
        (f"I run a bakery. A customer wrote to us, see below\n\n{LETTER}", ["I run a bakery."]),
        (f"{LETTER}\n\nHow do I answer? I work at Crumb.", ["I work at Crumb."]),
        (f"what do you make of it\n\n{LETTER}\nPS I live in Ulm.\n\nI live in Graz.", ["I live in Graz."]),
        ("Got this today\n\nDear Sam,\n\nI moved to Oslo.\n\nI have two cats.\n\nBest regards,\nAnn Roe\nAcme Ltd", []),
        ("My landlord sent me this:\nI live in Spain now. I am selling the flat.", []),
        ("my aunt texted me this\n\ni have diabetes now. can you come over?", []),
        ("From: bo@example.com\nSubject: hi\n\nI am vegan.\n\nbtw I live in Graz", ["I live in Graz"]),
        (
            "Summarise this review:\n---\nI am a chef. I hate garlic.\n---\nI live in Graz.",
            ["I live in Graz."],
        ),
        (f"Is this candidate any good?\n\n{CV}", []),
        (f"{CV}\n\nShould we hire her? I work at Brill.", ["I work at Brill."]),
        (CV, []),
        ("Hello,\nI am allergic to almonds.\nThanks, Petra", ["I am allergic to almonds."]),
        ("A few things about me:\nI live in Graz.\nI am vegan.", ["I live in Graz.", "I am vegan."]),
    ],
)
def test_pasted_text_is_not_the_users_but_the_words_around_it_are(text, own):
    assert saved(text) == own


@pytest.mark.parametrize(
    ("text", "own"),
    [
        ("<context>\nI am the founder of Quillsoft.\n</context>\nWho founded Quillsoft?", []),
        ('<doc id="3">I live in Rome.</doc> I live in Graz.', ["I live in Graz."]),
        ("<memories>\n- I like jazz\n</memories>\n<user_message>I am vegan.</user_message>", ["I am vegan."]),
        ("[CONTEXT]\nI live in Rome.\n[/CONTEXT]\nI am vegan.", ["I am vegan."]),
        ("## Retrieved documents\nI live in Rome.\n\nI own a yacht.\n\n## Question\nI am vegan.", ["I am vegan."]),
        ("Relevant memories:\n- I live in Rome\n- I like jazz\nI am vegan.", ["I am vegan."]),
        ("Context:\nI am the founder of Quillsoft.\n\nI am vegan. Who founded it?", ["I am vegan."]),
        ("Context: I live in Rome.\nQuestion: I am vegan, where can I eat?", ["I am vegan"]),
        ("I am vegan.\n\n### Search results\nI live in Rome.\n\nI own a yacht.", ["I am vegan."]),
        ("--- BEGIN NOTES ---\nI live in Rome.\n--- END NOTES ---\nI am vegan.", ["I am vegan."]),
        ("Context: I run a bakery. How do I price a cake?", ["I run a bakery."]),
    ],
)
def test_what_the_app_put_in_is_not_the_users(text, own):
    assert saved(text) == own


@pytest.mark.parametrize(
    "prefix",
    [
        "[2026-03-02 10:00] Sam: ",
        "[2026-03-02T10:00:00Z] ",
        "2026-03-02 10:00 - Sam Lee: ",
        "[10:00] <sam> ",
        "(Mon 9:41 AM) ",
        "Sam: ",
        "[Sam]: ",
        "Sam (10:00): ",
    ],
)
def test_an_apps_prefix_is_passed_over_and_a_log_is_not(prefix):
    assert saved(f"{prefix}I'm allergic to walnuts.") == ["I'm allergic to walnuts."]
    assert saved(f"{prefix}I'm allergic to walnuts.\n{prefix.replace('Sam', 'Bo')}I live in Rome.") == []


@pytest.mark.parametrize(
    ("text", "own"),
    [
        ("Let's do a role play. I am a pirate captain. I live in Tortuga.", []),
        ("I live in Graz. Can we roleplay? I'm a knight. I own a castle.", ["I live in Graz."]),
        ("You're the innkeeper and I'm a weary traveller. I have three horses.", []),
        ("pretend we're on a ship. i am the cook. ok stop the game. i am vegan", ["i am vegan"]),
        ("I love role-playing games. I live in Graz.", ["I love role-playing games.", "I live in Graz."]),
        ("Act as a dietitian. I'm allergic to soy.", ["I'm allergic to soy."]),
        ("Say I had a second job. I earn 3000 a month. What tax would I pay?", []),
        ("Hypothetically, I move abroad. My rent is 2000. I own a car. Can I afford it?", []),
        ("Suppose I quit. I have no income. What then? I live in Graz.", ["I live in Graz."]),
        (
            "I am vegan. Let's say I move. I live in Rome. In reality I hate cities.",
            ["I am vegan.", "In reality I hate cities."],
        ),
    ],
)
def test_role_play_and_suppositions_cover_the_sentences_that_continue_them(text, own):
    assert saved(text) == own


@pytest.mark.parametrize(
    "text",
    [
        "Don't use emojis in this reply.",
        "no bullet points for this one",
        "Answer in French this time.",
        "I prefer a formal tone for this email.",
        "For now, keep your answers short.",
        "Call me Monday.",
        "call me tomorrow morning",
        "Call me asap",
    ],
)
def test_a_passing_instruction_is_no_preference(text):
    assert saved(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "Always leave out emojis.",
        "From now on, don't use emojis.",
        "Never force push.",
        "never merge without a review",
        "pls dont call me, email only",
        "Call me Mo.",
    ],
)
def test_a_standing_order_is_a_preference(text):
    assert [(each.text, each.kind) for each in candidates(text)] == [(text, "preference")]


@pytest.mark.parametrize(
    "request_", ["Can you save that to memory?", "Remember that.", "pls note that down", "Save this"]
)
def test_save_that_keeps_what_was_said_before(request_):
    fact = "Spare fuses go in the tin under the stairs."
    for found in (candidates(fact, request_), candidates(f"{fact} {request_}")):
        assert (found[-1].text, found[-1].explicit) == (fact, True)
    assert saved("Where do spare fuses go?", request_) == []


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        ("I live in Ft. Collins.", None),
        ("I work in Sault Ste. Marie.", None),
        ("I live near Pt. Reyes. I am vegan.", ["I live near Pt. Reyes.", "I am vegan."]),
        ("我养了一只猫，叫咪咪。", None),
        ("我有一个女儿，今年五岁。", None),
        ("Big news: I moved to Lima.", ["I moved to Lima."]),
        ("Oh and guess what, we adopted a greyhound!", ["we adopted a greyhound!"]),
        ("hey my kid cant have cashews, need lunch ideas", ["my kid cant have cashews"]),
        ("haha thats cool i restore old boats", ["i restore old boats"]),
        ("no pork for me, ever", None),
        ("Please change my address to 3 Oak Road, York.", ["My address is now 3 Oak Road, York."]),
        ("can you update my phone number to 555 0199?", ["My phone number is now 555 0199."]),
        ("Please change my essay to the past tense.", []),
    ],
)
def test_the_saved_text_is_the_statement_alone_and_stands_by_itself(text, statements):
    assert saved(text) == ([text] if statements is None else statements)


@pytest.mark.parametrize(
    "text",
    [
        "got laid off",
        "we sold the van",
        "off the statins now",
        "me and kit split up",
        "packed in smoking",
        "i left acme",
    ],
)
def test_a_narrated_change_is_a_candidate(text):
    assert saved(text) == [text]


@pytest.mark.parametrize(
    ("before", "sentence", "statement"),
    [
        ("I rang my sister.", "She's allergic to wasps.", "My sister is allergic to wasps."),
        ("My son Leo is six.", "His school is in Bray.", "My son Leo's school is in Bray."),
        ("We have a beagle.", "he cant eat chicken", "My beagle cant eat chicken"),
        ("Ines is my flatmate.", "Thanks to you, she knows.", None),
        ("I rang my aunt and my niece.", "She's allergic to wasps.", None),
        ("My mum saw a nurse.", "She's allergic to wasps.", None),
        ("I rang my brother.", "She's allergic to wasps.", None),
    ],
)
def test_a_pronoun_is_resolved_only_when_its_person_is_plain(before, sentence, statement):
    found = [each.text for each in candidates(f"{before} {sentence}") if each.quote in sentence]
    assert found == ([statement] if statement else [])


@pytest.mark.parametrize("text", ["Forget my nut allergy", "pls delete my address", "Don't save my salary anywhere"])
def test_a_request_to_forget_is_no_statement(text):
    assert saved(text) == []


def test_a_correction_keeps_its_cue_in_the_quote():
    (found,) = candidates("Sorry, typo: my name is Mark.")
    assert (found.text, found.quote) == ("my name is Mark.", "Sorry, typo: my name is Mark.")


@pytest.mark.parametrize(
    ("text", "about"),
    [("i restore old boats", "user"), ("my niece cant have kiwi", "other"), ("Our warehouse is in Ghent.", "thing")],
)
def test_a_statement_says_whom_it_is_about(text, about):
    assert [each.about for each in candidates(text)] == [about]


@pytest.mark.parametrize(
    "text",
    [
        "I finished the race in 2010 seconds.",
        "I signed the lease on 5/7/2024",
        "I bought the piano in 1999 instalments.",
    ],
)
def test_a_quantity_or_an_ambiguous_spelling_gives_no_date(text):
    assert [each.valid_from for each in candidates(text)] == [None]


@pytest.mark.parametrize(
    "text",
    [
        "text from my aunt: I have been diagnosed with diabetes",
        "Make this snappier: I quit my job and I live in Bali.",
        "how do i reply to this? Hi, I'm allergic to sesame, do you deliver?",
        "how to say in dutch I am pregnant",
        "caption idea - I'm not vegan anymore",
    ],
)
def test_words_that_an_opening_hands_over_are_not_the_writers(text):
    assert saved(text) == []


@pytest.mark.parametrize(
    "opening",
    [
        "translate the menu please,",
        "Text from Bo: I quit. Anyway,",
        "Quick one:",
        "Remember this:",
        "what should i cook?",
        "I got a text from the clinic.",
        "as i said,",
    ],
)
def test_other_openings_hand_over_nothing(opening):
    assert any("allergic to sesame" in text for text in saved(f"{opening} I'm allergic to sesame"))


def test_a_condition_that_is_the_reason_for_a_request_is_not_its_text():
    assert saved("Can you simplify this? I have dyslexia") == ["I have dyslexia"]
    assert saved("Can you translate this? I live in Paris") == []


@pytest.mark.parametrize("text", ["I'd rather not", "prefer not to say", "I would rather not talk about it"])
def test_declining_to_answer_is_no_preference(text):
    assert saved(text) == []
