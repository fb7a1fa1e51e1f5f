import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_nodes.upkeep.requests import by_rules, chosen, is_yes

ROUTES = {
    "forget": [
        "Forget the budget decision from 15 January",
        "Could you please forget that I live in Oslo?",
        "Thanks. Now delete everything you know about my sister.",
        "Remove my address from your memory",
        "Забудь, что я живу в Казани",
        "请忘记我对花生过敏",
        "내 주소를 잊어줘",
    ],
    "save": [
        "Remember that my locker is 41",
        "Don't forget that I'm vegan",
        "Can you remember that I park on level 2?",
        "Note: the gate code changed",
        "Запомни, что мой шкафчик 41",
        "记住我对花生过敏",
    ],
    "search": ["What do you know about me?", "Do you remember my dog's name?", "List my tasks", "What did we decide?"],
    "aggregate": ["How many decisions did I make in January?", "Summarise my decisions about hiring"],
    "restore": ["Restore the budget decision", "Undo the last forget", "Bring my address back"],
    None: [
        "Forget it",
        "Forget about it, let's move on",
        "I always forget my keys",
        "Remove the duplicates from this list",
        "Find a restaurant nearby",
        "How many planets are there?",
        "Summarise this article",
        "Remember that trip to Rome?",
        "Translate 'forget my name' into French",
        "Save the whales",
        "How do I free memory in C?",
        "",
    ],
}


@pytest.mark.parametrize(("action", "text"), [(action, text) for action in ROUTES for text in ROUTES[action]])
def test_routing(action, text):
    request = by_rules(text)
    assert (request and request.action) == action


@pytest.mark.parametrize("answer", [True, "yes", " Yes, please. ", "y", "да", "是的", "네", {"confirm": True}, ["ok"]])
def test_a_yes(answer):
    assert is_yes(answer)


@pytest.mark.parametrize(
    "answer", [False, None, "", "no", "yes but keep it", "not ok", "yes?", "please", "yesterday", 1, {}, ["yes", "no"]]
)
def test_anything_else_is_not(answer):
    assert not is_yes(answer)


@pytest.mark.parametrize(
    ("answer", "picked"),
    [(2, "b"), ("2.", "b"), ("the second one", "b"), ("1 and 3", "ac"), ("all", "abc"), ("c", "c"), ([1, "b"], "ab")]
    + [(answer, "") for answer in (0, 4, True, "none", "not 2", "all but 1", "yes", None)],
)
def test_choosing(answer, picked):
    assert chosen(answer, ["a", "b", "c"]) == list(picked)


@given(st.text() | st.lists(st.sampled_from(["forget", "remember", "that", "my", "?", "把", " "])).map(" ".join))
def test_a_request_is_about_the_messages_own_words(text):
    request = by_rules(text)
    assert request is None or request.about in " ".join(text.split())
