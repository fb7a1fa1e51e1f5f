"""Questions about the first or the last time, and how exactly the block gives a date."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from langmem_nodes import Memory
from langmem_nodes._recall.query import Query

START = datetime(2025, 1, 1, tzinfo=UTC)


@pytest.fixture(scope="module")
def swimmer(tmp_path_factory):
    """Swims from 11 January to 20 May, far more often than one search has hits."""
    chance = random.Random(4)
    with Memory(tmp_path_factory.mktemp("swimmer")) as memory:
        ada = memory.user("ada")
        for day in range(150):
            swim = chance.choice(["Went for a swim, {} lengths", "swam {} lengths at the pool"]).format(10 + day)
            said = swim if 10 <= day < 140 else f"What is {day} dollars in euros?"
            ada.observe(said, thread_id=str(day), at=START + timedelta(days=day))
        yield ada


@pytest.mark.parametrize(
    ("asked", "day"),
    [
        ("When did I last go swimming?", "20 May 2025"),
        ("how long was my most recent swim", "20 May 2025"),
        ("When did I first go for a swim?", "11 Jan 2025"),
        ("When did I start swimming?", "11 Jan 2025"),
    ],
)
def test_the_first_and_the_last_of_many_like_messages_are_found(swimmer, asked, day):
    assert day in swimmer.context(asked, max_tokens=250).text


@pytest.mark.parametrize(
    "asked",
    ["What did I do last week?", "What's my last name?", "What do I need in order to vote?", "My first and last swim?"],
)
def test_other_uses_of_those_words_ask_for_neither_end(asked):
    assert Query(asked).end is None


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("I adopted a greyhound three years ago", "2022)"),
        ("I adopted a greyhound last month", "Feb 2025)"),
        ("I adopted a greyhound on 1 February", "1 Feb 2025)"),
        ("We are racing our greyhound at Romford in June", "Jun 2025)"),
    ],
)
def test_a_date_is_no_more_exact_than_it_was_told(ada, said, shown):
    ada.observe(said, at=datetime(2025, 3, 20, tzinfo=UTC))
    text = ada.context("When did I get my greyhound?").text
    assert f"dated {shown}" in text or f"since {shown}" in text
