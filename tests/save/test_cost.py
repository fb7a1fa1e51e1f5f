"""The work that a save does, counted in calls. benchmarks/bad_input.py times it."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore

from langmem_nodes import LocalEmbeddings, QdrantStore, Record, Settings
from langmem_nodes._analysis import claims, comparator
from langmem_nodes._analysis.defaults import default_comparator
from langmem_nodes._repo.embedding_cache import forget_texts
from langmem_nodes._save import marks, writer
from langmem_nodes.records import Status
from tests.support.chat import Chat

START = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture
def plain(make_memory, tmp_path):
    with QdrantStore(tmp_path, index=False) as store, make_memory(store) as memory:
        yield memory


@pytest.fixture
def calls(monkeypatch):
    """Gives the list of the arguments that a function is called with from now on."""

    def watch(owner, name):
        seen, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: seen.append(given) or function(*given))
        return seen

    return watch


def rent(number):
    return f"My rent is now {900 + number} euros"


def raise_rent(scope, times, start=START):
    for number in range(times):
        scope.remember(rent(number), at=start + timedelta(hours=number))


def test_a_turns_nodes_read_and_write_items_together(plain, calls):
    chat = Chat(plain, checkpointer=InMemorySaver())
    chat.say("My van is blue")
    batches = calls(QdrantStore, "batch")
    chat.say("What colour is it?")
    kinds = [{op.namespace[-1] for op in ops} for _, ops in batches if isinstance(ops[0], GetOp)]
    assert [sorted(read) for read in kinds if read != {"pages"}] == [
        ["erasures", "turns"],
        ["forgotten", "pages", "pins", "threads"],
        ["erasures", "private", "turns"],
        ["log", "private", "queue", "threads"],
        ["log", "private", "queue", "threads"],
        ["erasures", "forgotten", "log", "pages", "pins", "threads", "turnlog"],
    ]
    writes = [{op.namespace[-1] for op in ops} for _, ops in batches if isinstance(ops[0], PutOp)]
    assert writes == [{"shown", "turns"}, {"log", "pages", "shown", "threads", "turnlog"}]


def test_a_new_value_does_not_read_the_attributes_history(plain, calls):
    raise_rent(ada := plain.user("ada"), 100)
    parsed = calls(Record, "from_json")
    assert ada.remember(rent(3)).action == "superseded"
    assert len(parsed) < 10
    assert [record.text for record in ada.records()] == [rent(3)]
    assert len(ada.records(status="superseded")) == 100


def test_a_new_value_is_compared_only_with_what_holds(make_memory, calls):
    default = default_comparator(Settings())
    raise_rent(ada := make_memory(InMemoryStore(), comparator=default).user("ada"), 40)
    pairs = calls(default, "compare")
    ada.remember(rent(40))
    assert set(pairs) == {(rent(39), rent(40))}


@pytest.mark.parametrize("hours", [-8, 0, 9])
@pytest.mark.parametrize("after", [5, 48])
def test_a_back_dated_value_finds_its_place_in_a_long_history(plain, hours, after):
    raise_rent(ada := plain.user("ada"), 50, START.astimezone(timezone(timedelta(hours=hours))))
    at = START + timedelta(hours=after, minutes=30)
    ada.remember(rent(500), at=at)
    until = {record.text: record.valid_until for record in ada.records(status="superseded")}
    assert (until[rent(after)], until[rent(500)]) == (at, at + timedelta(minutes=30))


@pytest.mark.parametrize("hours", [-8, 0, 9])
def test_a_long_history_is_cut_by_the_moment_and_not_by_the_clock_on_the_wall(plain, calls, hours):
    reads = calls(writer, "_read_slot")
    raise_rent(ada := plain.user("ada"), 40)
    (last,) = ada.records()
    space, section, slot, *_ = reads[0]
    until = (START + timedelta(hours=50)).astimezone(timezone(timedelta(hours=hours)))
    with space.edit() as draft:
        draft.put(replace(last, status=Status.SUPERSEDED, valid_until=until))
    for minutes, expected in [(-1, [last.id]), (1, [])]:
        _, found = writer._read_slot(space, section, slot, until.astimezone(UTC) + timedelta(minutes=minutes), 32)
        assert [record.id for record in found] == expected


def test_one_write_reads_a_slot_once(plain, calls):
    reads = calls(writer, "_read_slot")
    plain.user("ada").observe([rent(number) for number in range(20)])
    assert len(reads) == 1


def test_a_slot_is_read_again_for_an_earlier_statement_of_the_same_write(plain, calls):
    raise_rent(ada := plain.user("ada"), 50)
    nominated = calls(writer, "nominate")
    late, early = (ada.remember(rent(500), at=START + timedelta(hours=hours)).record for hours in (60, 5.5))
    space, slots = nominated[0][0], {}
    writer.nominate(space, late, 8, slots)
    assert writer.nominate(space, early, 8, slots) == writer.nominate(space, early, 8)


def test_statements_that_dispute_each_other_are_each_marked_once(plain, calls):
    ada, said = plain.user("ada"), [f"My rent is {900 + number} euros." for number in range(20)]
    updates = calls(marks, "update")
    ada.observe(" ".join(said))
    assert len(updates) <= len(said) + 1
    assert [len(record.disputes) for record in ada.records()] == [19] * 20
    items = plain.store.search((), limit=99)
    made = [mark for item in items for mark in item.value.get("details", {}).get("marks", ())]
    assert sorted((mark["quote"], mark["state"]) for mark in made) == [(text, "disputed") for text in said]


def test_a_message_is_split_once_for_the_statements_that_cross_its_passages(plain):
    forget_texts()
    plain.user("ada").observe("\n".join(f"我{'使用A' * 126} {number}." for number in range(10)))
    split = marks._sentences.cache_info()
    assert split.misses == 1 and split.hits > 1


def test_a_statements_words_are_read_once_however_many_it_meets(calls):
    forget_texts()
    texts, read = [f"I use {number} screens" for number in range(2, 22)], calls(comparator, "_without_amount")
    for earlier in texts:
        for later in texts:
            comparator.relate(earlier, later)
    assert 0 < len(read) <= len(texts)


def test_erasing_a_user_empties_the_caches_of_their_words(plain):
    plain.user("ada").observe([rent(1), rent(2)])
    caches = [comparator.relate, comparator._amounts, claims.spelled]
    runs = LocalEmbeddings()._model().runs
    assert len(runs) and all(cache.cache_info().currsize for cache in caches)
    plain.user("ada").erase()
    assert not len(runs) and not any(cache.cache_info().currsize for cache in caches)
