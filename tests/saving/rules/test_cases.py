"""What is true and what is junk, through the public API and with no model."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from langmem_nodes import Memory

START = datetime(2024, 3, 1, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def memory(tmp_path_factory):
    with Memory(tmp_path_factory.mktemp("memory"), clock=lambda: START + timedelta(days=400)) as memory:
        yield memory


@pytest.fixture
def scope(memory, request):
    return memory.user(f"user-{abs(hash(request.node.name))}")


def say(scope, *texts, days=None):
    return [
        receipt
        for day, text in zip(days or range(len(texts)), texts, strict=True)
        for receipt in scope.observe([HumanMessage(text)], thread_id=f"day-{day}", at=START + timedelta(days=day))
    ]


def known(scope, status="active"):
    return sorted(record.text for record in scope.records(status=status))


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I like jazz", "I don't like jazz any more"),
        ("I live in Oslo", "I moved to Lima"),
        ("i work at acme", "got a new job at Globex"),
        ("Я живу в Москве", "Я переехала в Казань"),
        ("我住在北京", "我搬到上海了"),
        ("저는 서울에 살아요", "부산으로 이사했어요"),
    ],
)
def test_a_stated_change_wins_whatever_the_order_of_arrival(scope, old, new, newest_first):
    say(scope, *((new, old) if newest_first else (old, new)), days=(9, 0) if newest_first else (0, 9))
    (current,) = scope.records()
    assert (current.text, known(scope, "superseded")) == (new, [old])
    assert old in [change.text for change in scope.history(current.id)]


def test_the_old_home_is_only_found_as_of_then(scope):
    say(scope, "I live in Oslo", "I moved to Lima", days=(0, 9))
    lines = scope.context("Where do I live?").text.splitlines()
    assert any("Lima" in line for line in lines)
    assert all("outdated" in line.lower() for line in lines if "Oslo" in line)
    then = scope.recall("Where do I live?", kinds=["fact"], as_of=START + timedelta(days=5))
    assert [hit.record.text for hit in then] == ["I live in Oslo"]


def test_a_repeat_is_one_record(scope):
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(scope.remember, ["The van is blue"] * 10))
    assert scope.remember("the van is blue.").action == "reinforced"
    assert known(scope) == ["The van is blue"]


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize(
    "texts",
    [
        ("My rent is 900", "My rent is 950"),
        ("I take 10 mg", "I take 40 mg"),
        ("Ana manages Bo", "Bo manages Ana"),
        ("Kim is our designer", "Kim runs the book club"),
        ("I like tea", "I like hiking"),
        ("Run backups nightly", "Do not skip backups"),
        ("I'm a pescatarian", "My cousin is vegan"),
    ],
)
def test_similar_statements_are_both_kept(scope, texts, explicit):
    for text in texts:
        scope.remember(text) if explicit else say(scope, text)
    assert known(scope) == sorted(texts)


def test_events_have_dates_and_do_not_merge_across_them(scope):
    (lease,) = say(scope, "I signed the lease yesterday")
    assert str(lease.record.valid_from.date()) == "2024-02-29"
    for year in (2022, 2023):
        scope.remember("The harvest failed", kind="event", at=START.replace(year=year))
    assert known(scope).count("The harvest failed") == 2


def test_a_decision_is_known_and_a_thought_waits(scope):
    receipts = say(scope, "We decided to raise the ad budget by 20%", "Maybe we should drop the free plan")
    assert [(r.action, r.record.kind) for r in receipts] == [("saved", "decision"), ("pending", "thought")]
    assert known(scope) == ["We decided to raise the ad budget by 20%"]


@pytest.mark.parametrize(
    ("text", "query"),
    [("Решил увеличить бюджет на 20%", "бюджета"), ("我对花生过敏", "花生"), ("저는 서울에 살아요", "서울")],
)
def test_other_languages_are_kept_and_found_in_their_own_words(scope, text, query):
    say(scope, "I like tea", text)
    assert scope.recall(query, kinds=["fact", "decision", "preference"])[0].record.text == text


def test_junk_and_hearsay_make_no_record(scope):
    trace = 'Traceback (most recent call last):\n  File "app.py", line 1\nKeyError: my name is missing'
    say(scope, "Thanks!", "ok", "What if I lived in Paris?", "Translate 'I am a doctor'", trace)
    hearsay = "The user is 45"
    scope.observe([SystemMessage(hearsay), AIMessage(hearsay), ToolMessage(hearsay, tool_call_id="1")])
    assert known(scope) == known(scope, "pending") == []


def test_the_assistant_repeating_a_fact_adds_nothing(scope):
    (first,) = say(scope, "I live in Oslo")
    for turn in range(20):
        scope.observe([HumanMessage("go on"), AIMessage("You live in Oslo. I live in Oslo.")], thread_id=str(turn))
    (record,) = scope.records()
    assert (record.confidence, record.repeats) == (first.record.confidence, ())


def test_a_request_to_remember_is_saved_without_its_secret(scope):
    say(scope, "Remember that my locker is 41", "Remember that my password is hunter2")
    assert "my locker is 41" in known(scope)
    assert not any("hunter2" in str(record) for record in scope.records(kinds=["fact", "message"]))
