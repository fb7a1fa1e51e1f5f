from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_nodes._analysis.extractor import LearnedExtractor, extract
from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.replies import agrees, is_small_talk
from langmem_nodes._core.candidates import Said
from langmem_nodes._text.language import LANGUAGES, cues
from tests.analysis.tables import rows

NOW = datetime(2024, 3, 1, 12, tzinfo=UTC)
EXTRACTOR = LearnedExtractor()
MESSAGES = rows("messages.txt")


def found(text, *, role="user", after=None):
    other = "assistant" if role == "user" else "user"
    previous = Said(id="before", role=other, text=after, at=NOW) if after else None
    said = Said(id="said", role=role, text=text, at=NOW)
    return [each for each in EXTRACTOR([previous, said] if previous else [said]) if each.said_id == "said"]


@pytest.mark.parametrize(("kinds", "text"), MESSAGES)
def test_kinds(kinds, text):
    assert (" ".join(candidate.kind for candidate in found(text)) or "none") == kinds


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        ("I live in Oslo and work at Acme.", ["I live in Oslo", "I work at Acme."]),
        ("I'm a nurse and allergic to latex", ["I'm a nurse", "I am allergic to latex"]),
        ("I'm vegan, what should I cook?", ["I'm vegan"]),
        ("What should I cook, given that I'm vegan?", ["I'm vegan"]),
        ("I live in Oslo and I'm looking for a gym. Any tips?", ["I live in Oslo"]),
        ("I skip buffets because I hate queues, and prefer a set menu.", None),
        ("I like tea but not in the evening", None),
        ("I can't stand opera. It goes on for ever.", None),
        ("I dislike resorts. I prefer small guesthouses.", None),
        ("I used to live in Oslo but now I live in Lima", None),
        ("I like green tea. I like green apples.", ["I like green tea.", "I like green apples."]),
        ("I have a sister. Her name is Ines.", None),
        ("About me:\n- I live in Oslo\n- I like jazz", ["I live in Oslo", "I like jazz"]),
        ("I like jazz.\n```\nI live in Rome\n```\nI own a kayak.", ["I like jazz.", "I own a kayak."]),
        ('I love "Heat, and I mean it"', None),
        ("我叫李明，在腾讯工作", ["我叫李明", "我在腾讯工作"]),
    ],
)
def test_the_users_words_are_kept_and_split_only_where_they_are_separable(text, statements):
    assert [candidate.text for candidate in found(text)] == (statements or [text])


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Remember that my locker is 41", "my locker is 41"),
        ("please remember: blue folder, top shelf", "blue folder, top shelf"),
        ("Remember this:\nblue folder on the top shelf", "blue folder on the top shelf"),
        ("Blue folder on the top shelf, remember that.", "Blue folder on the top shelf"),
        ("Don't forget that maybe it rains, what do I pack?", "maybe it rains"),
        ("Запомни: синяя папка наверху", "синяя папка наверху"),
        ("记住蓝色文件夹在上面", "蓝色文件夹在上面"),
        ("파란 폴더는 위에 있어, 기억해 줘", "파란 폴더는 위에 있어"),
    ],
)
def test_what_the_user_asks_to_have_remembered_is_kept_even_if_not_understood(text, kept):
    assert [(c.text, c.explicit, c.confidence >= 0.9) for c in found(text)] == [(kept, True, True)]


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("I signed the lease yesterday", "2024-02-29"),
        ("Yesterday, I signed the lease", "2024-02-29"),
        ("I moved to Lima last month", "2024-02-01"),
        ("Remind me to pay the rent on Monday", "2024-03-04"),
        ("我昨天签了合同", "2024-02-29"),
        ("My birthday is 5 May", None),
        ("I moved to Lima today", None),
    ],
)
def test_dates_are_resolved_against_the_messages_time(text, day):
    (candidate,) = found(text)
    assert (candidate.valid_from and str(candidate.valid_from.date())) == day


def test_health_matters_most_but_is_not_critical_and_a_hedge_is_only_a_thought():
    allergy, taste, guess = found("I'm allergic to wasps.\nI like jazz.\nI think I'm allergic to cats.")
    assert taste.importance < allergy.importance < 1
    assert taste.confidence == allergy.confidence >= 0.9
    assert (guess.kind, 0.5 <= guess.confidence < 0.75) == ("thought", True)


@pytest.mark.parametrize(
    ("text", "after", "kinds"),
    [
        ("The user is 45. You live in Oslo. I love jazz!", None, []),
        ("We'll go with Postgres for the orders service.", "Pick a database", ["decision"]),
        ("The root cause was a missing index.", "Why is it slow?", ["insight"]),
        ("Got it, we decided to raise the budget.", "We decided to raise the budget", []),
        ("We decided to raise the budget.", "What did we decide?", []),
        ("As you said earlier, we decided to raise the budget.", "Go on", []),
    ],
)
def test_the_assistant_gives_only_its_own_decisions_and_insights(text, after, kinds):
    assert [candidate.kind for candidate in found(text, role="assistant", after=after)] == kinds


@pytest.mark.parametrize(
    ("asked", "reply", "statement"),
    [
        ("Nice to meet you! Where do you live?", "Lima", "I live in Lima"),
        ("What's your name?", "It's Ada.", "My name is Ada"),
        ("What is your favorite color?", "green", "My favorite color is green"),
        ("Do you have any allergies?", "Yes, shellfish", "I am allergic to shellfish"),
        ("Do you have any allergies?", "nope", None),
        ("Where do you live?", "why do you ask", None),
        ("Where do you live?", "thanks", None),
        ("Where would you like to go?", "Lima", None),
        ("你住在哪里？", "成都", "我住在成都"),
        ("I recommend Postgres, as it is solid.", "Yes, let's go with that", "We decided to go with Postgres"),
        ("I recommend Postgres or MySQL.", "Yes, let's go with that", None),
        ("I recommend Postgres.", "Yes, but is it free?", None),
    ],
)
def test_a_short_reply_is_read_with_its_question(asked, reply, statement):
    assert [(c.text, c.quote) for c in found(reply, after=asked)] == ([(statement, reply)] if statement else [])


@pytest.mark.parametrize(
    ("simplified", "traditional"),
    [
        ("我喜欢画画。", "我喜歡畫畫。"),
        ("我对鸡蛋过敏", "我對雞蛋過敏"),
        ("我是护士，在台北工作", "我是護士，在臺北工作"),
        ("记住蓝色文件夹在上面", "記住藍色文件夾在上面"),
        ("我昨天签了合同", "我昨天簽了合同"),
        ("你喜欢什么颜色？", "你喜歡什麼顏色？"),
    ],
)
def test_traditional_chinese_is_read_like_simplified_and_kept_as_written(simplified, traditional):
    assert [
        (c.kind, c.valid_from, c.text.translate(str.maketrans(simplified, traditional))) for c in found(simplified)
    ] == [(c.kind, c.valid_from, c.text) for c in found(traditional)]
    assert bool(found(traditional)) != traditional.endswith("？")


@pytest.mark.parametrize(
    ("earlier", "statements"),
    [
        ("Ilka is my daughter, she's 5", ["My daughter Ilka cant have any soy"]),
        ("need party food for my niece, any ideas?", ["My niece cant have any soy"]),
        ("My niece adores Dua Lipa, tell me about her", []),
        ("my aunt and my niece are visiting", []),
        ("Translate 'my niece is five'", []),
    ],
)
def test_a_pronoun_is_read_by_the_users_last_message_if_only_one_person_fits(earlier, statements):
    turns = [("user", earlier), ("assistant", "Tell me more."), ("user", "she cant have any soy")]
    messages = [Said(id=str(n), role=role, text=text, at=NOW) for n, (role, text) in enumerate(turns)]
    assert [candidate.text for candidate in EXTRACTOR(messages) if candidate.said_id == "2"] == statements


@pytest.mark.parametrize("text", ["I can't eat prawns", "i use a wheelchair", "im alergic to codeine"])
def test_a_health_matter_is_important_however_it_is_put(text):
    assert [candidate.importance >= 0.85 for candidate in found(text)] == [True]


def test_small_talk_and_agreement():
    assert all(
        map(is_small_talk, ["Thanks!", "ok", "hi there, how are you?", "👍", "", "Спасибо!", "谢谢", "감사합니다"])
    )
    assert not any(map(is_small_talk, ["yes, go with that", "no", "Lima", "thanks, I'm vegan", "hola, vivo en Lima"]))
    assert all(
        map(agrees, ["Yes, let's go with that", "ok sounds good", "Да, давай", "好的，就用这个", "네, 그걸로 해요"])
    )
    assert not any(map(agrees, ["Yes, but not yet", "Sure?", "Yesterday was fine", "no", "да нет", "예산이 부족해요"]))


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        ("I like tea. I own a yacht. Just kidding!", ["I like tea."]),
        ("I'm a doctor. jk, I'm a nurse", ["I'm a nurse"]),
        ("I like tea. I own a yacht, just kidding", ["I like tea."]),
    ],
)
def test_a_joke_takes_back_only_what_it_follows(text, statements):
    assert [candidate.text for candidate in found(text)] == statements


@pytest.mark.parametrize("text", ["I have " + "totally " * 45, "I find it " + "totally " * 45, "哈" * 300, "уже " * 90])
def test_a_word_that_a_list_matches_in_two_ways_can_be_repeated(text):
    assert extract(Said(id="said", role="user", text=f"{text}x", at=NOW)) == []


WORDS = sorted({word for _, text in MESSAGES for word in text.split(" ")})


@given(st.one_of(st.text(), st.lists(st.sampled_from(WORDS)).map(" ".join)), st.sampled_from(["user", "assistant"]))
def test_every_quote_is_in_the_message(text, role):
    assert all(c.quote and c.quote in text and c.text and c.said_id == "said" for c in found(text, role=role))


@pytest.mark.parametrize("code", LANGUAGES)
def test_every_pattern_in_a_data_file_compiles_and_has_a_use(code):
    rules, data = grammar(code), cues(code)["rules"]
    assert all(rule.regex for rule in rules.openers + rules.subjects + rules.markers + rules.signs + rules.frames)
    assert all(map(rules.cue, data["cues"]))
    assert data["cues"].keys() <= cues("en")["rules"]["cues"].keys()


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        ("As a midwife, what should I pack?", ["I am a midwife"]),
        ("I opened a bike shop last month - exciting, huh?", ["I opened a bike shop last month"]),
        ("Can you play my favourite album Blue Train?", ["My favourite album is Blue Train."]),
        ("Can you find my favourite place in Leeds?", []),
        ("dumplings, that is my comfort food", ["dumplings, that is my comfort food"]),
        (
            "I've never owned a dog, and I'm wondering if I should start with a puppy",
            ["I've never owned a dog", "I'm wondering if I should start with a puppy"],
        ),
        ("not really i keep pigeons", ["i keep pigeons"]),
        ("i guess i am a bit of a geek, i love chess", ["i guess i am a bit of a geek", "i love chess"]),
    ],
)
def test_a_statement_made_in_passing_is_saved_so_that_it_stands_alone(text, statements):
    assert [candidate.text for candidate in found(text)] == statements


@pytest.mark.parametrize(
    "text",
    [
        "I hired Bronwen, my old neighbour from Cardiff who does bookkeeping.",
        "I have a hearing on 4 May, where I'll contest the parking fine.",
    ],
)
def test_what_only_describes_a_name_or_an_occasion_is_not_cut_off(text):
    assert [candidate.text for candidate in found(text)] == [text]


def test_a_long_answer_to_advice_keeps_its_facts_and_not_its_reactions():
    advice = "Walk for half an hour each day, and try an audiobook on the way. " * 12
    reply = (
        "Thanks, that gives me plenty to go on. The daily walk and the audiobook are just the thing for me. "
        "I'm excited to get going with this routine. By the way, my daughter is allergic to sesame."
    )
    assert [candidate.text for candidate in found(reply, after=advice)] == ["my daughter is allergic to sesame."]


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        ("Put on Nina Simone", []),
        ("I live in Lima now, so forget my old address", ["I live in Lima now"]),
        ("Forget that I live in Oslo but I am still a vegetarian", ["I am still a vegetarian"]),
    ],
)
def test_an_order_is_no_part_of_a_record(text, statements):
    assert [candidate.text for candidate in found(text)] == statements


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        ("Marek here, backend dev at Allegro", ["My name is Marek.", "I am a backend dev at Allegro"]),
        ("hi, Priya here", ["My name is Priya."]),
        ("Tom here, what's the weather?", ["My name is Tom."]),
        ("Beginner here, how do I start with Rust?", []),
    ],
)
def test_a_name_before_here_is_the_writers(text, statements):
    assert [candidate.text for candidate in found(text)] == statements


@pytest.mark.parametrize(
    "text",
    [
        "Good to catch up at last! It has been a strange old year, hasn't it? I went through a few rough patches.",
        "That is a great recommendation, thank you so much for thinking of me. I also loved that other one. So good!",
        "I'm torn between paying for Notion and going with Obsidian, what do you think?",
        'got this from a recruiter: "I\'m Dana and I work at Stripe". should I reply?',
    ],
)
def test_what_names_nothing_or_only_asks_is_not_saved(text):
    assert found(text) == []


@pytest.mark.parametrize("tag", ["user_text", "utterance", "human-reply"])
def test_the_users_words_may_be_in_a_tag_that_is_named_for_them(tag):
    assert [candidate.text for candidate in found(f"<{tag}>I keep bees.</{tag}>")] == ["I keep bees."]


def test_a_wish_for_help_is_no_part_of_the_statement_before_it():
    message = "My lease on the Dunmore workshop ends on 30 June, so I'd like to know which points to raise."
    assert [candidate.text for candidate in found(message)] == ["My lease on the Dunmore workshop ends on 30 June"]
