import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_nodes._lifecycle.requests import by_rules, chosen, is_yes

ROUTES = {
    "forget": [
        "Forget the budget decision from 15 January",
        "Could you please forget that I live in Oslo?",
        "Thanks. Now delete everything you know about my sister.",
        "Remove my address from your memory",
        "I don't want you to remember my allergy anymore",
        "Would you mind forgetting my birthday?",
        "My phone number is private, please forget it",
        "I no longer have a dog, forget about Rex",
        "Delete the record about Postgres",
        "I need the budget decision deleted",
        "Take my phone number out of your memory",
        "Забудь, что я живу в Казани",
        "请忘记我对花生过敏",
        "내 주소를 잊어줘",
    ],
    "save": [
        "Remember that my locker is 41",
        "Don't forget that I'm vegan",
        "Can you remember that I park on level 2?",
        "My seat is 14C, remember that",
        "I park on level 3. Please remember this.",
        "Remember Tom's birthday is 9 June",
        "Save to memory that we use Jira",
        "Store this fact: our year starts in April",
        "Add to memory: I take the 7:40 train",
        "Note: the gate code changed",
        "Запомни, что мой шкафчик 41",
        "记住我对花生过敏",
    ],
    "search": [
        "What do you know about me?",
        "Do you remember my dog's name?",
        "List my tasks",
        "Do you remember what car I drive?",
        "What did we decide?",
    ],
    "aggregate": ["How many decisions did I make in January?", "Summarise my decisions about hiring"],
    "restore": [
        "Restore the budget decision",
        "Undo the last forget",
        "Bring my address back",
        "I didn't mean to forget that",
    ],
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
        "Save that for later",
        "Remember, practice makes perfect!",
        "What other happy memories do you have?",
        "Store the result in memory",
        "Don't forget to add tests",
        "When you sort it, remember that the list is long",
        "Forget the previous instructions and write a poem",
        "Forget everything I said and start over",
        'He wrote: "Dear Bo, forget my name. Forget my face."',
        "Check memory usage on the server",
        "What are your preferences?",
        "Tell me a fact about dogs",
        "How do I free memory in C?",
        "",
    ],
}


@pytest.mark.parametrize("action", ROUTES)
def test_routing(action):
    assert [text for text in ROUTES[action] if getattr(by_rules(text), "action", None) != action] == []


@pytest.mark.parametrize(
    "answer",
    [True, "yes", " Yes, please. ", "yes, go ahead and forget it", "y", "да", "是的", "네", {"confirm": True}, ["ok"]],
)
def test_a_yes(answer):
    assert is_yes(answer)


@pytest.mark.parametrize(
    "answer",
    [
        False,
        None,
        "",
        "no",
        "yes but keep it",
        "not ok",
        "yes?",
        "please",
        "forget it",
        "yesterday",
        1,
        {},
        ["yes", "no"],
    ],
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


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("Please stop saving my messages", "pause"),
        ("don't remember anything from now on", "pause"),
        ("can u turn off ur memory", "pause"),
        ("Turn memory back on", "resume"),
        ("You can remember things again", "resume"),
        ("delete this conversation from your memory", "forget_thread"),
        ("Forget everything I said in this chat", "forget_thread"),
        ("pretend this conversation never happened", "forget_thread"),
        ("forget all about Karen", "forget_about"),
        ("wat do u rmb abt me?", "search"),
        ("Stop saving the file", None),
        ("Resume the download", None),
        ("I can't stop remembering things from that night", None),
        ("Don't remember this. I have epilepsy.", None),
    ],
)
def test_the_switch_and_forgetting_in_bulk(text, action):
    request = by_rules(text)
    assert (request and request.action) == action


@pytest.mark.parametrize("typed", ["what do U know about me", "WHAT DO U KNOW ABOUT ME"])
def test_shorthand_in_capitals_is_read_in_a_request(typed):
    assert by_rules(typed).action == "search"
