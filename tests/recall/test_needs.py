"""What the block has for each sort of query: nothing much, the last conversation, or what fits."""

import pytest
from langchain_core.documents import Document
from langgraph.checkpoint.memory import InMemorySaver

from langmem_nodes import Memory, QdrantStore
from langmem_nodes._recall.need import Need, needs_of
from langmem_nodes._recall.query import Query, from_text
from tests.support.chat import Chat

THINGS = ["jazz", "chess", "tulips", "sailing", "pottery", "opera", "cycling", "sudoku", "knitting", "westerns"]
CHATTER = [
    "Hi there, how are you doing?",
    "Thanks so much, that was a great help!",
    "Good morning! Lovely blue sky over the harbour today.",
    "My cousin flew to Australia last week.",
    "The printer on our floor jammed again.",
]


def exchange(question, reply):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]


@pytest.fixture(scope="module")
def regular(tmp_path_factory):
    with Memory(tmp_path_factory.mktemp("regular")) as memory:
        ada = memory.user("ada")
        ada.observe(["I'm allergic to shellfish", "Always answer in short sentences", "I never fly, I take trains"])
        ada.observe("I'm learning to say no when people ask me to take on extra work", thread_id="no")
        for thing in THINGS:
            told = [f"I really love {thing}", f"My neighbour collects books about {thing}"]
            ada.observe(
                [*told, *exchange(CHATTER[len(thing) % 5], f"Glad to hear it. {thing} is fun.")], thread_id=thing
            )
        yield ada


@pytest.mark.parametrize(
    "said",
    [
        "hi!",
        "thanks so much",
        "how are you doing?",
        "cheers, you're a gem",
        "whats the capital of peru",
        "👍",
        "gm",
        "im curious, why is grass green?",
        "hows it going",
    ],
)
def test_small_talk_and_general_knowledge_get_the_profile_and_no_excerpts(regular, said):
    block = regular.context(said)
    assert regular.profile().text in block.text and "Earlier" not in block.text and block.tokens < 150


@pytest.mark.parametrize(
    ("said", "wanted"),
    [
        ("Suggest a restaurant in Lisbon", "shellfish"),
        ("Why is the sky blue?", "short sentences"),
        ("What's the best way to get from Paris to Rome?", "trains"),
        ("I volunteered for the committee again and I'm overwhelmed", "say no"),
        ("What happened with the printer?", "jammed"),
    ],
)
def test_what_should_shape_a_reply_still_does(regular, said, wanted):
    assert wanted in regular.context(said, max_tokens=300).text


@pytest.mark.parametrize(
    "said", ["I told my manager that I would cover another shift", "Feeling swamped by all these extra shifts at work"]
)
def test_news_of_a_talk_or_a_feeling_is_a_remark_about_oneself(regular, said):
    assert needs_of(Query(said)).need is Need.REMARK
    assert "learning to say no" in regular.context(said).text


def test_chat_shorthand_and_a_missing_question_mark_still_find_the_reply(ada):
    ada.observe(exchange("need a film for friday, something french", "Try Amélie, or The Intouchables."), thread_id="1")
    ada.observe(exchange("the tap in the kitchen drips", "Glad to help with that today."), thread_id="2")
    for asked in ("wat film did u suggest", "what was that french film for friday"):
        assert "Intouchables" in ada.context(asked).text
    assert "Glad to help" not in ada.context("which films have I asked about").text


@pytest.mark.parametrize(
    "typed", ["plot it in R", "rm -r build", "solve for u = 3", "r=0.1", "the u.s. visa", "U Bahn"]
)
def test_a_letter_that_is_no_shorthand_stays(typed):
    assert from_text(typed).asked == typed


def test_a_misspelt_thanks_gets_no_excerpts(regular):
    block = regular.context("thnaks")
    assert "Earlier" not in block.text and block.tokens < 300


def test_a_yes_is_about_what_was_proposed(regular):
    from langchain_core.messages import convert_to_messages

    from langmem_nodes._recall.query import from_messages

    messages = convert_to_messages([*exchange("Get me to Rome", "Shall I book a flight?"), "yes please"])
    assert "flight" in from_messages(messages).text


@pytest.mark.parametrize(
    "asked",
    ["what did we talk about last time", "where did we leave off?", "hey, what were we in the middle of?"],
)
def test_the_last_conversation_in_short(any_memory, clock, asked):
    ada = any_memory().user("ada")
    ada.observe(exchange("How do I prune a fig tree?", "Cut it back in winter."), thread_id="fig")
    clock.advance(days=1)
    long_reply = "Try the old town first. " + "It has many sights worth a visit. " * 12 + "I'll send you a hotel list."
    ada.observe(exchange("Help me plan a week in Porto", long_reply), thread_id="trip")
    ada.observe(exchange("Should we rent a car there?", "Only for the Douro valley."), thread_id="trip")
    ada.observe("Remind me to book the flights", thread_id="trip")
    clock.advance(days=40)
    ada.observe(exchange("hello", "Hello!"), thread_id="only a greeting")
    block = ada.context(asked)
    assert all(words in block.text for words in ("Porto", "rent a car", "hotel list", "book the flights"))
    assert "fig" not in block.text and block.tokens < 260


def test_last_time_is_not_this_thread_and_keeps_what_was_forgotten_out(memory, ada, clock):
    chat = Chat(memory, checkpointer=InMemorySaver(), reply="Noted, you have diabetes.")
    chat.say("I have diabetes. Which bread should I bake?", thread="1")
    ada.forget(ada.records()[0].id)
    clock.advance(days=1)
    chat.say("How do I descale a kettle?", thread="2")
    chat.say("what did we talk about last time?", thread="2")
    assert "bread" in chat.block and "diabetes" not in chat.block and "kettle" not in chat.block


def test_a_question_after_another_sentence_finds_its_document(memory, ada):
    pages = ["Items may be returned within 30 days of delivery for a full refund.", "Our boots come in sizes 36 to 47."]
    pages += [f"Waterproof leather boots, model {n}, have a small fit and a warm lining." for n in range(20)]
    memory.shared().add_documents([Document(text) for text in pages])
    assert "30 days" in ada.context("These boots are too small. Can I send them back?", max_tokens=400).text


def test_a_list_covers_its_subject_instead_of_repeating_one_part(ada):
    for n, day in enumerate(["Monday", "Tuesday", "Thursday", "Friday", "Saturday", "Sunday"] * 2):
        ada.observe(f"Played tennis again on {day}, such a fun sport{'!' * n}", thread_id=f"tennis {n}")
    ada.observe("Played some squash with Bo, quite a workout", thread_id="squash")
    ada.observe("Played volleyball on the beach", thread_id="beach")
    block = ada.context("Which sports have I played?", max_tokens=200).text
    assert all(sport in block for sport in ("tennis", "squash", "volleyball"))


def test_an_acronym_is_not_a_stop_word(ada):
    ada.remember("The IT desk is on floor two", kind="event")
    ada.remember("We fixed it and then it broke again", kind="event")
    found = ada.recall("IT")
    assert "floor two" in ada.context("IT").text and [item.why.get("keywords", 0) > 0 for item in found] == [
        True,
        False,
    ]


def test_keywords_are_found_whatever_the_accents_script_or_prefixes(make_memory, tmp_path):
    cases = {
        "malaga": "Mi reunión es en Málaga",
        "Kraków": "Lecimy do Krakow w maju",
        "มะม่วง": "ฉันชอบกินมะม่วงมาก",
        "ירושלים": "אני גר בירושלים",
        "قاهرة": "أسكن في القاهرة",
        "दिल्ली": "मैं दिल्ली में रहता हूँ",
    }
    with QdrantStore(tmp_path / "plain", index=False) as store:
        ada = make_memory(store).user("ada")
        for text in cases.values():
            ada.remember(text, kind="event")
        for query, text in cases.items():
            assert [item.record.text for item in ada.context(query).items] == [text]
