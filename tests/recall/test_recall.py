import json
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import OpenAIEmbeddings
from langgraph.store.base import SearchOp
from langgraph.store.memory import InMemoryStore

from langmem_nodes import Comparison, InputError, LocalEmbeddings, QdrantStore, Relation, UnavailableError

CHATTER = ["The soup needs more salt", "Trains were late again", "That film ran too long", "Rain is due at noon"]


class Crowded(Embeddings):
    """Finds everything alike, as some hosted embedders do, and gives no token vectors."""

    def embed_documents(self, texts):
        return [[2.0, *vector] for vector in LocalEmbeddings().embed_documents(texts)]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


@pytest.fixture(params=["folder", "other embedder", "folder, no index", "in memory", "in memory, no index"])
def anyone(request, make_memory, tmp_path):
    if request.param.startswith("in memory"):
        index = None if "no index" in request.param else {"embed": LocalEmbeddings(), "dims": 384}
        yield make_memory(InMemoryStore(index=index)).user("ada")
        return
    index = {"folder": None, "other embedder": {"embed": Crowded(), "dims": 385}}.get(request.param, False)
    with QdrantStore(tmp_path / "store", index=index) as store, make_memory(store) as memory:
        yield memory.user("ada")


def test_a_code_comes_first_among_its_like(anyone):
    anyone.observe([f"Ticket ZX-{n}: the scanner jams on feed" for n in range(4400, 4600)], thread_id="t")
    assert "ZX-4471" in anyone.recall("What happened with ZX-4471?")[0].record.text


def test_an_unrelated_question_gets_what_is_known_and_no_padding(anyone):
    anyone.observe([*CHATTER, "I'm allergic to sesame"], thread_id="t")
    text = anyone.context("Who composed the Goldberg Variations?").text
    assert text.count("sesame") == 1
    assert not [said for said in CHATTER if said in text]


def test_an_answer_is_found_by_its_question(anyone):
    talk = [HumanMessage("What did you name the new kayak?", name="Bo"), HumanMessage("Marmalade!", name="Kim")]
    anyone.observe([*CHATTER, *talk], thread_id="t")
    assert "Kim: “Marmalade!”" in anyone.context("What is the kayak's name?").text


def test_the_right_passage_of_a_long_reply_is_quoted(ada):
    parts = {"Tyres": "Pump them weekly.", "Chain": "Use a wax lubricant on the chain.", "Brakes": "Swap worn pads."}
    reply = "".join(f"## {name}\n{tip} {'Take your time over this job. ' * 14}\n\n" for name, tip in parts.items())
    ada.observe([HumanMessage("How do I look after my bike?"), AIMessage(reply), *CHATTER], thread_id="t")
    text = ada.context("What did you recommend for the bike chain?", max_tokens=190).text
    assert "wax lubricant" in text and "Swap worn pads" not in text


@pytest.mark.parametrize(
    ("texts", "query"),
    [
        (["Обсуждали бюджет отдела", "Поезд снова опоздал", "Суп вышел пресным"], "Что насчёт бюджета?"),
        (["花生的价格涨了", "火车又晚点了", "电影太长了"], "花生"),
        (["서울에 비가 왔어요", "기차가 또 늦었어요", "영화가 너무 길었어요"], "서울"),
    ],
)
def test_keywords_work_in_other_languages(ada, texts, query):
    for text in texts:
        ada.observe(text, thread_id=text)
    assert [text for text in texts if text in ada.context(query).text] == texts[:1]


def test_a_short_answer_is_found_when_the_assistant_is_asked_about(ada):
    ada.observe(
        [HumanMessage("Name three hikes near Bergen"), AIMessage("Ulriken, Fløyen, Løvstakken.")], thread_id="a"
    )
    ada.observe(CHATTER, thread_id="b")
    assert "Ulriken" in ada.context("Which hikes did you suggest?").text


def test_a_speakers_name_does_not_swamp_the_subject(make_memory):
    ada = make_memory(settings={"recall": {"candidates": 4}}).user("ada")
    greetings = ["Hi Marguerite!", "Thanks, Marguerite", "Bye Marguerite", "Oh, Marguerite", "Sure, Marguerite"]
    for text in greetings:
        ada.observe(HumanMessage(text, name="Bo"), thread_id=text)
    ada.observe(HumanMessage("Cello practice ran late, the bow needs new hair", name="Marguerite"), thread_id="t")
    assert "Cello" in ada.recall("Which instrument does Marguerite play?")[0].record.text


def test_a_question_about_the_whole_past_needs_no_subject(ada):
    ada.observe(CHATTER, thread_id="t")
    assert all(said in ada.context("What have we discussed so far?").text for said in CHATTER)


def test_a_date_alone_earns_a_place_only_in_a_question_about_the_past(ada, clock):
    ada.observe("The soup needs more salt", thread_id="t")
    assert "soup" in ada.context("What did we talk about today?").text
    assert ada.context("Is the stock market open today?").text == ""


def test_the_same_words_are_shown_once_unless_their_day_is_the_news(ada, clock):
    for days in (3, 9):
        said = ["Pool was packed this morning", "The pool has eight lanes"]
        ada.observe(said, thread_id=str(days), at=clock.now - timedelta(days=days))
    text = ada.context("the pool").text
    assert (text.count("packed"), text.count("lanes")) == (2, 1)


@pytest.mark.parametrize(
    ("query", "word"),
    [("movie", "film"), ("railway delays", "Trains"), ("weather forecast", "Rain"), ("broth", "soup")],
)
def test_in_a_search_an_unrelated_preference_does_not_outrank_a_loose_match(ada, query, word):
    ada.remember("I prefer aisle seats", kind="preference")
    ada.observe(CHATTER, thread_id="t")
    assert word in ada.recall(query)[0].record.text


def test_openais_client_embeds_a_query_once_for_a_context(make_memory, tmp_path):
    sent = []

    def answer(request):
        sent.append(texts := json.loads(request.content)["input"])
        vectors = LocalEmbeddings().embed_documents(texts)
        return httpx2.Response(200, json={"data": [{"index": n, "embedding": v} for n, v in enumerate(vectors)]})

    client = httpx2.Client(transport=httpx2.MockTransport(answer))
    embed = OpenAIEmbeddings(api_key="unused", http_client=client, check_embedding_ctx_length=False)
    with QdrantStore(tmp_path / "store", index={"embed": embed, "dims": 384}) as store, make_memory(store) as memory:
        memory.user("ada").observe(CHATTER, thread_id="t")
        sent.clear()
        text = memory.user("ada").context("a lengthy movie").text
    assert "film" in text and "soup" not in text
    assert sent == [["a lengthy movie"]]


def test_a_date_in_the_query_picks_the_day(ada, clock):
    for days, dish in enumerate(["Lunch was ramen", "Lunch was tacos", "Lunch was curry"], 1):
        ada.observe(dish, thread_id=dish, at=clock.now - timedelta(days=20 * days))
    best = ada.recall("What was lunch on 21 January 2024?")[0]
    assert "tacos" in best.record.text and best.why["date"] > 0


def test_the_score_is_relevance_by_decay_by_importance(ada, clock):
    ada.remember("The boiler was serviced", importance=0.75, at=clock.now - timedelta(days=730.5))
    (found,) = ada.recall("boiler")
    assert found.score == pytest.approx(found.why["relevance"] * 0.95**2 * 1.1)
    assert found.record.access_count == 1


def test_a_replaced_fact_is_marked_and_as_of_finds_it(anyone, clock):
    anyone.observe("I live in Porto", thread_id="1", at=clock.now - timedelta(days=90))
    anyone.observe("I moved to Ghent", thread_id="2")
    rows = anyone.context("Where do I live?").text.splitlines()
    assert any("Ghent" in row for row in rows)
    assert all("[outdated]" in row for row in rows if "Porto" in row)
    before = anyone.recall("Where do I live?", as_of=clock.now - timedelta(days=30))
    assert [found.record.text for found in before] == ["I live in Porto"]


def test_one_line_serves_a_fact_and_its_message(ada):
    ada.observe("I'm allergic to sesame. Which bakeries are near the old harbour?", thread_id="t")
    text = ada.context("bakeries near the harbour").text
    assert text.count("sesame") == text.count("bakeries") == 1


def test_filters_reach_past_better_matches(anyone, clock):
    for n in range(30):
        anyone.remember(f"Invoice {n} was paid", kind="event")
    old = clock.now - timedelta(days=9)
    odd = anyone.remember("Buy stamps", kind="task", tags=["post"], metadata={"a": {"b": 1}}, at=old).record
    for only in ({"tags": ["post"]}, {"metadata": {"a": {"b": 1}}}, {"kinds": ["task"]}, {"until": old}):
        assert [found.record.id for found in anyone.recall("invoice paid", limit=2, **only)] == [odd.id]
    assert anyone.recall("invoice", tiers=["session"]) == []
    assert len(anyone.recall(limit=100, since=clock.now)) == 30


@pytest.mark.parametrize("wrong", [{"limit": -1}, {"tiers": ["cold"]}, {"query": 7}, {"as_of": "2024"}])
def test_a_wrong_argument_is_named(ada, wrong):
    with pytest.raises(InputError, match=next(iter(wrong)).rstrip("s")):
        ada.recall(**wrong)


def test_five_hundred_critical_records_keep_the_budget_and_are_reported(make_memory):
    ada = make_memory(InMemoryStore()).user("ada")
    first = ada.remember("Valve 0 was sealed", kind="event", priority="critical").record
    with ada._scope.own.edit() as draft:
        draft.put(*(replace(first, id=f"event-{n}", text=f"Valve {n} was sealed") for n in range(1, 500)))
    context = ada.context("weather", max_tokens=200)
    assert 150 < context.tokens <= 200
    assert len(context.items) + context.report["dropped"]["critical"] == 500


def test_a_document_is_cited_replaced_and_removed(memory, ada):
    def policy(days, padding=""):
        return Document(f"{padding}Refunds are paid within {days} days.", metadata={"source": "policy.md"})

    memory.shared().add_documents([policy(30, "Opening hours vary by branch. " * 60)])
    ids = memory.shared().add_documents([policy(14)])
    context = ada.context("How fast are refunds paid?")
    assert "14 days" in context.text and "policy.md" in context.text and context.sources == ids
    assert len(memory.shared().records(kinds=["knowledge"])) == 1
    assert memory.shared().remove_documents(ids) == 1
    assert ada.context("How fast are refunds paid?").text == ""


class Troubled(InMemoryStore):
    """Searches of the message log fail or hang."""

    trouble = None

    def batch(self, ops):
        if self.trouble and any(isinstance(op, SearchOp) and op.namespace_prefix[-1] == "log" for op in ops):
            self.trouble()
        return super().batch(ops)


@pytest.mark.parametrize("hangs", [False, True])
def test_a_tier_that_is_down_is_named_while_the_others_answer(make_memory, hangs):
    store, release, settings = Troubled(), threading.Event(), {"recall": {"deadline_seconds": 2}}
    ada = make_memory(store, settings=settings).user("ada")
    ada.remember("I keep bees")
    store.trouble = (lambda: release.wait(60)) if hangs else (lambda: 1 / 0)
    context = ada.context("bees")
    assert "I keep bees" in context.text and "could not be reached" in context.text
    assert context.report["tiers"]["long_term"] == "ok" != context.report["tiers"]["session"]
    with pytest.raises(UnavailableError):
        make_memory(store, settings=settings | {"strict": True}).user("ada").context("bees")
    release.set()


def test_a_thought_is_absent_until_approved_unless_the_user_asks_what_they_said(memory):
    ada = memory.user("ada")
    (receipt,) = ada.observe("Maybe we should drop the free plan")
    assert ada.context("Draft the pricing page for the free plan").text == ""
    assert [item.record.kind for item in ada.context("What did I say about the free plan?").items] == ["message"]
    ada.approve(receipt.record.id)
    assert "“Maybe we should drop the free plan” (thought" in ada.context("Draft the page for the free plan").text


def test_an_event_that_is_a_whole_message_is_shown_once_with_its_own_date(memory):
    ada = memory.user("ada")
    ada.observe("I signed the lease yesterday", at=datetime(2024, 3, 1, 12, tzinfo=UTC))
    text = ada.context("When did I sign the lease?").text
    assert (text.count("signed the lease"), "dated 29 Feb 2024" in text) == (1, True)


def test_a_dispute_is_shown_with_a_side_that_no_search_finds(make_memory):
    sides = ("Our flat is in Lagos", "Three days into the new job at Calgary's zoo")

    class OneDispute:
        def slot(self, text):
            return "home" if text in sides else None

        def compare(self, earlier, later):
            return Comparison(Relation.CONFLICT if {earlier, later} == set(sides) else Relation.COMPATIBLE, "Home")

    ada = make_memory(comparator=OneDispute()).user("ada")
    for text in (*sides, *(f"Our flat has {n} windows on its north side" for n in range(20))):
        ada.remember(text)
    lines = ada.context("Is our flat in Lagos?", max_tokens=300).text.splitlines()
    assert sorted(line.split("”")[0][3:] for line in lines if "disputed" in line) == sorted(sides)
