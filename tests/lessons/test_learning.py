import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from langmem_nodes import InputError, ModelError, NotFoundError
from tests.lessons.helpers import CODE_QUESTION, NAMES, learn

SECRET = "sk-proj-Zq81LmNo44PqRs77TuVw00XyAb"


def test_a_lesson_is_saved_and_explained(ada, clock):
    receipt = learn(ada, confidence=0.8, trigger="corrected_mistake")
    assert (receipt.action, receipt.record.kind, receipt.record.text) == ("saved", "lesson", NAMES)
    why = ada.explain_lesson(receipt.record.id)
    assert (why["trigger"], why["confidence"], why["votes"]) == ("corrected_mistake", 0.8, {"helped": 0, "failed": 0})
    assert [episode["outcome"] for episode in why["episodes"]] == ["The search found it at once"]
    assert json.loads(json.dumps(why)) == why
    assert [change.action for change in ada.history(receipt.record.id)] == ["saved"]


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"situation": " "}, "all fields"),
        ({"action": ""}, "all fields"),
        ({"outcome": None}, "all fields"),
        ({"lesson": ""}, "all fields"),
        ({"lesson": None}, "all fields"),
        ({"lesson": "Search first. " * 40}, "length"),
        ({"lesson": "The project uses Go"}, "no fact"),
        ({"lesson": "The user said hi, then I waved"}, "no log"),
        ({"lesson": "Look for a function in a large repository"}, "no echo"),
        ({"lesson": "Close ticket ZX-4471 first"}, "general"),
        ({"confidence": 0.59}, "confidence"),
        ({"confidence": -3}, "confidence"),
    ],
)
def test_a_refusal_names_its_rule_and_stores_nothing(plain, fields, rule):
    memory = plain()
    receipt = learn(memory.user("ada"), **fields)
    assert (receipt.action, receipt.record) == ("skipped", None)
    assert f"Rule '{rule}'" in receipt.reason
    assert memory.store.search(()) == []


@pytest.mark.parametrize(("given", "kept"), [(0.6, 0.6), (7, 1), (float("inf"), 1), (None, 0.75)])
def test_confidence_is_clamped(plain, given, kept):
    assert learn(plain().user("ada"), confidence=given).record.confidence == kept


@pytest.mark.parametrize(
    "fields", [{"confidence": float("nan")}, {"confidence": "high"}, {"situation": 7}, {"trigger": "routine"}]
)
def test_a_wrong_argument_is_named(plain, fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        learn(plain().user("ada"), **fields)


def test_advice_may_be_in_the_outcomes_words(plain):
    receipt = learn(plain().user("ada"), "Retry with backoff", outcome="Retrying with backoff worked")
    assert receipt.action == "saved"


def test_conversation_never_writes_a_lesson(ada):
    ada.observe([("user", f"Lesson learned: {NAMES}."), ("assistant", "I learned to always search first.")])
    assert ada.lessons() == []


def test_the_model_drafts_and_code_checks(plain, scripted):
    replies = [
        {"lesson": None},
        {"lesson": "The project uses Go", "confidence": 0.99},
        {"lesson": NAMES, "confidence": 0.4},
        {"lesson": NAMES, "confidence": 1.8, "trigger": "non_obvious_success"},
    ]
    ada = plain(model=scripted(*replies)).user("ada")
    none, fact, unsure, good = (learn(ada, None) for _ in replies)
    assert [none.action, fact.action, unsure.action] == ["skipped"] * 3
    assert "no lesson" in none.reason
    assert "'no fact'" in fact.reason
    assert "'confidence'" in unsure.reason
    assert (good.record.confidence, good.record.details["trigger"]) == (1, "non_obvious_success")
    assert ada.lessons() == [good.record]


@pytest.mark.parametrize("reply", ["I cannot help with that.", RuntimeError("down")])
def test_a_failing_model_does_not_look_like_no_lesson(plain, scripted, reply):
    assert learn(plain(model=scripted(reply)).user("ada"), None).action == "failed"
    with pytest.raises(ModelError):
        learn(plain(model=scripted(reply), settings={"strict": True}).user("ada"), None)


def test_secrets_reach_neither_the_model_nor_the_store(plain, scripted):
    model = scripted({"lesson": NAMES})
    memory = plain(model=model)
    assert learn(memory.user("ada"), None, action=f"Searched with the key {SECRET}").action == "saved"
    assert SECRET not in f"{model.prompts}{[item.value for item in memory.store.search(())]}"


def test_like_lessons_reinforce_one_another(ada):
    first = learn(ada, confidence=0.65).record
    assert NAMES not in ada.context(CODE_QUESTION).text
    learn(ada, "Search by file name before you read files in a big codebase", confidence=0.65, outcome="Quick")
    again = learn(ada, "In big repos, look at file names first and only then open files", confidence=0.65)
    assert (again.action, again.record.id, again.record.confidence) == ("reinforced", first.id, 0.776)
    assert len(ada.explain_lesson(first.id)["episodes"]) == 3
    assert len(ada.lessons()) == 1
    assert NAMES in ada.context(CODE_QUESTION).text


def test_the_first_and_latest_episodes_are_kept(plain):
    ada = plain(settings={"lessons": {"max_episodes": 3}}).user("ada")
    ids = {learn(ada, outcome=f"Try {number}").record.id for number in range(6)}
    assert [episode["outcome"] for episode in ada.explain_lesson(*ids)["episodes"]] == ["Try 0", "Try 4", "Try 5"]


def test_threads_at_once_make_one_lesson(ada):
    with ThreadPoolExecutor(6) as pool:
        actions = sorted(pool.map(lambda _: learn(ada).action, range(6)))
    assert actions == ["reinforced"] * 5 + ["saved"]


def test_of_two_that_conflict_the_more_confident_is_shown(ada):
    opposite = "In a large repository, read files before searching file names"
    sure = learn(ada, confidence=0.9).record
    receipt = learn(ada, opposite, confidence=0.8)
    assert (receipt.action, ada.explain_lesson(sure.id)["conflicts_with"]) == ("flagged", [receipt.record.id])
    assert [item.record.text for item in ada.context(CODE_QUESTION).items] == [NAMES]
    assert ada.rate_lesson(sure.id, helped=False).confidence == 0.72
    assert [item.record.text for item in ada.context(CODE_QUESTION).items] == [opposite]


def test_the_model_settles_what_rules_cannot(plain, scripted):
    ada = plain(model=scripted({"same": [9], "conflicting": [1]})).user("ada")
    learn(ada, confidence=0.9)
    assert learn(ada, "In a large repository, go through the files one at a time").action == "flagged"
    assert [item.record.text for item in ada.context("Search a large repository").items] == [NAMES]


def test_votes_listings_and_statistics(plain, clock):
    ada = plain().user("ada")
    names = learn(ada, trigger="feedback").record
    clock.advance(days=1)
    pages = learn(ada, "Paginate large result sets", confidence=0.6).record
    assert ada.rate_lesson(names.id, helped=True).confidence == 0.8
    assert [lesson.id for lesson in ada.lessons()] == [pages.id, names.id]
    assert len(ada.lessons(limit=1)) == 1
    assert ada.lesson_stats() == {
        "lessons": 2,
        "confident": 1,
        "mean_confidence": 0.7,
        "triggers": {"feedback": 1, "explicit": 1},
        "votes": {"helped": 1, "failed": 0},
        "shown": 0,
        "in_conflict": 0,
    }


def test_only_ones_own_lessons_can_be_rated_explained_or_shared(plain):
    memory = plain()
    lesson, fact = learn(memory.user("ada")).record, memory.user("bo").remember("The van is blue").record
    bo = memory.user("bo")
    for id in (lesson.id, fact.id, "nonsense"):
        for method in (bo.explain_lesson, bo.share_lesson, lambda id: bo.rate_lesson(id, helped=True)):
            with pytest.raises(NotFoundError):
                method(id)


def test_lessons_are_private_until_shared(memory):
    ada = memory.user("ada", tenant="acme", agent="coder")
    lesson = learn(ada, situation="Looking for the Nightjar prototype in a large repository").record

    def sees(user, tenant):
        return NAMES in memory.user(user, tenant=tenant).context(CODE_QUESTION).text

    assert not sees("bo", "acme")
    copy = ada.share_lesson(lesson.id).record
    assert (sees("bo", "acme"), sees("bo", "other"), sees("bo", None)) == (True, False, False)
    exposed = json.dumps(memory.user("bo", tenant="acme").get(copy.id).to_json())
    assert [word for word in ("Nightjar", '"ada', "coder", "forty", lesson.id) if word in exposed] == []
    assert ada.share_lesson(lesson.id).record.confidence == lesson.confidence
    assert ada.context(CODE_QUESTION).text.count(NAMES) == 1


def test_a_lesson_for_all_users(memory):
    learn(memory.shared())
    assert NAMES in memory.user("anyone").context(CODE_QUESTION).text


@pytest.mark.parametrize(
    "text", ["Ask Ada before renaming files", 'Search for "Nightjar prototype" before reading files']
)
def test_a_lesson_with_the_users_words_is_shared_only_reworded(plain, text):
    memory = plain()
    ada = memory.user("ada")
    lesson = learn(ada, text, situation="Finding the Nightjar prototype").record
    assert "'private'" in ada.share_lesson(lesson.id).reason
    assert "'no fact'" in ada.share_lesson(lesson.id, lesson="The project uses Go").reason
    assert memory.shared().lessons() == []
    assert ada.share_lesson(lesson.id, lesson=NAMES).action == "saved"


async def test_async_twins(plain, scripted):
    ada = plain(model=scripted({"lesson": NAMES})).user("ada")
    lesson = (await ada.alearn(situation="A hunt", action="Searched", outcome="Found")).record
    await ada.arate_lesson(lesson.id, helped=True)
    assert (await ada.aexplain_lesson(lesson.id))["votes"]["helped"] == 1
    assert (await ada.ashare_lesson(lesson.id)).action == "saved"
    assert (await ada.alesson_stats())["lessons"] == len(await ada.alessons()) == 2
