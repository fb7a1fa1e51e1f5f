import pytest

from langmem_nodes import InputError
from tests.lessons.helpers import CODE_QUESTION, NAMES, call, fixed_date, learn, review, turn


def test_unused_lessons_fade_and_used_ones_do_not(memory, ada, clock):
    used, idle = (
        learn(ada, confidence=0.9).record,
        learn(ada, "Preheat the oven", confidence=0.9, situation="Baking").record,
    )
    for _ in range(6):
        clock.advance(days=20)
        ada.context(CODE_QUESTION)
        memory.maintain()
    assert ada.get(used.id).confidence == 0.9
    assert ada.get(idle.id).confidence == pytest.approx(0.9 * 0.5 ** (90 / 180), abs=0.001)


@pytest.mark.parametrize(("days", "failures", "kept"), [(90, 3, True), (91, 3, False), (91, 0, True), (400, 0, False)])
def test_only_old_and_weak_lessons_are_removed(plain, clock, days, failures, kept):
    memory = plain()
    ada = memory.user("ada")
    id = learn(ada, confidence=0.9).record.id
    for _ in range(failures):
        ada.rate_lesson(id, helped=False)
    clock.advance(days=days)
    before = ada.get(id)
    memory.maintain(dry_run=True)
    assert ada.get(id) == before
    memory.maintain()
    after = ada.get(id)
    assert (after is not None) == kept
    memory.maintain()
    assert ada.get(id) == after


def test_removal_ends_a_conflict_and_clears_old_traces(plain, clock):
    memory = plain()
    ada = memory.user("ada")
    review(memory, turn("Refund", call("find", "ok"), call("refund", "ok")))
    learn(ada, "Never retry a timeout", confidence=0.6)
    learn(ada, "Retry a timeout", confidence=1)
    clock.advance(days=120)
    memory.maintain()
    assert [(lesson.text, lesson.disputes) for lesson in ada.lessons()] == [("Retry a timeout", ())]
    assert [item for item in memory.store.search((), limit=100) if item.namespace[-1] == "episodes"] == []


def test_a_lesson_can_be_forgotten_and_restored(ada):
    id = learn(ada).record.id
    ada.forget(id)
    assert (ada.context(CODE_QUESTION).text, ada.lessons()) == ("", [])
    ada.restore(id)
    assert NAMES in ada.context(CODE_QUESTION).text


def test_a_replay_does_not_bring_a_forgotten_lesson_back(plain):
    memory, messages = plain(), fixed_date()
    memory.user("ada").forget(review(memory, messages)[0]["id"])
    review(memory, messages)
    assert memory.user("ada").lessons() == []
    assert review(memory, fixed_date(), "2")[0]["action"] == "saved"


def test_an_edit_cannot_turn_a_lesson_into_a_fact(plain):
    ada = plain().user("ada")
    id = learn(ada).record.id
    with pytest.raises(InputError, match="'no fact'"):
        ada.edit(id, "The project uses Go")
    assert ada.get(id).text == NAMES


def test_erase_reaches_lessons_and_traces(plain):
    memory = plain()
    review(memory, fixed_date())
    review(memory, turn("Refund", call("find", "ok"), call("refund", "ok")))
    memory.user("ada").erase()
    assert [item for item in memory.store.search((), limit=100) if "user:ada" in item.namespace] == []


def test_an_erase_while_the_model_drafts_is_final(plain, scripted):
    def erase_first(_prompt):
        memory.user("ada").erase()
        return {"lesson": NAMES}

    memory = plain(model=scripted(erase_first))
    assert learn(memory.user("ada"), None).action == "skipped"
    assert memory.user("ada").lessons() == []
