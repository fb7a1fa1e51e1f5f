import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_nodes._analysis.corrections import corrected


@pytest.mark.parametrize(
    ("statement", "message", "meant"),
    [
        ("my name is Jon", "oops *John", "my name is John"),
        ("I live in Leeds", "Sorry, I meant York.", "I live in York"),
        ("I live in Nwe York", "New York*", "I live in New York"),
        ("I take 10mg of Zestril", "make that 20", "I take 20mg of Zestril"),
        ("I have two dogs", "sorry, cats not dogs", "I have two cats"),
        ("my flat is 12 and my floor is 3", "21, not 12", "my flat is 21 and my floor is 3"),
        ("my flat is 12 and my floor is 3", "I meant 21", None),
        ("Ana and I met Bo in Rome", "sorry, I meant Kit", None),
        ("I like coffee", "tea, not coffee", None),
        ("I work at Norvale", "I meant it", None),
        ("I live in Leeds", "*sigh*", None),
        ("I live in Leeds", "sorry not sorry", None),
        ("I live in Leeds", "*Leeds", None),
    ],
)
def test_a_word_is_mended_only_if_it_is_plain_which(statement, message, meant):
    assert corrected(statement, message) == meant


@given(st.text(), st.text(), st.sampled_from(["", "*", "sorry, I meant "]))
def test_a_correction_changes_the_statement_or_gives_nothing(statement, words, opening):
    assert corrected(statement, opening + words) not in (statement, "")


def say(memory, *messages):
    user = memory.user("ada")
    for message in messages:
        user.observe(message, thread_id="chat")
    return user


def test_what_was_mistyped_is_history_even_where_both_could_hold(memory):
    user = say(memory, "I'm allergic to peanuts", "*pecans")
    assert [record.text for record in user.records()] == ["I'm allergic to pecans"]
    assert [record.text for record in user.records(status="superseded")] == ["I'm allergic to peanuts"]


def test_the_loss_of_one_of_several_puts_their_number_in_doubt(memory):
    user = say(memory, "I have two cats", "one of my cats died last week")
    assert sorted((record.kind, len(record.disputes)) for record in user.records()) == [("event", 1), ("fact", 1)]
