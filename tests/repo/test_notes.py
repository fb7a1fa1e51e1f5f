from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from langmem_nodes import InputError, SetupError, UnavailableError
from langmem_nodes._core.settings.root import TierSettings
from langmem_nodes._repo import notes
from langmem_nodes._repo.notes import NoteList
from langmem_nodes._repo.owner import Owner
from langmem_nodes.records import Kind, Record, Source
from tests.support.chat import Chat


@pytest.fixture(params=["process", "redis"])
def build(request, make_memory):
    url = request.getfixturevalue("redis_url") if request.param == "redis" else None
    store = InMemoryStore()
    return lambda **tiers: make_memory(store, settings={"tiers": {"redis_url": url, **tiers}})


def texts(scope):
    return [note.text for note in notes.fresh(scope._scope)]


def events(scope):
    return [record.text for record in scope.records(kinds=["event"])]


def test_a_note_lasts_300_seconds_by_the_apps_clock(build, clock):
    ada = build().user("ada")
    assert ada.note("The kettle is on").action == "saved"
    clock.advance(seconds=299)
    assert "The kettle is on" in ada.context("anything").text
    clock.advance(seconds=1)
    assert texts(ada) == ada.records() == []


def test_the_least_important_goes_first_then_the_oldest(build):
    ada = build(max_notes=3).user("ada")
    for text, importance in [("a", 0.5), ("b", 0.2), ("c", 0.5), ("d", 0.5), ("e", 0.5)]:
        ada.note(text, importance=importance)
    assert texts(ada) == ["e", "d", "c"]
    assert ada.note("f", importance=0.1).action == "skipped"


def test_an_important_note_is_an_event_at_once_and_is_shown_once(build):
    ada = build().user("ada")
    receipt = ada.note("The cellar is flooding", importance=0.7, tags=["house"])
    assert (receipt.record.kind, receipt.record.tags) == ("event", ("house",))
    assert ada.context("cellar").text.count("The cellar is flooding") == 1
    assert ada.consolidate() == []
    assert events(ada) == ["The cellar is flooding"]


def test_repeats_earn_promotion_once(build):
    ada = build().user("ada")
    ada.note("Left the gate open")
    assert [ada.note("left the gate open.").action for _ in range(2)] == ["reinforced"] * 2
    ada.note("Said only once")
    assert events(ada) == []
    assert [receipt.action for receipt in ada.consolidate()] == ["saved"]
    assert ada.consolidate() == []
    assert events(ada) == ["Left the gate open"]


@pytest.mark.parametrize("use", ["context", "recall"])
def test_use_earns_promotion(build, use):
    ada = build().user("ada")
    ada.note("The gate is open", importance=0.6)
    for _ in range(2):
        getattr(ada, use)("Is the gate open?")
    ada.consolidate()
    assert events(ada) == ["The gate is open"]


def test_a_ripe_note_is_promoted_before_it_is_dropped(build, clock):
    memory = build(max_notes=1)
    expired, crowded, left = (memory.user(name) for name in "abc")
    for scope in (expired, crowded, left):
        scope.note("Ripe", importance=0.6)
        scope.note("Ripe")
    crowded.note("Urgent", importance=0.9)
    assert sorted(events(crowded)) == ["Ripe", "Urgent"]
    clock.advance(hours=1)
    expired.note("Later")
    assert events(expired) == ["Ripe"]
    assert memory.maintain(dry_run=True).counts == {"promoted": 1}
    assert events(left) == []
    assert memory.maintain().counts == {"promoted": 1}
    assert events(left) == ["Ripe"]


def test_every_fifth_turn_consolidates(build):
    memory = build()
    ada, chat = memory.user("ada"), Chat(memory, checkpointer=InMemorySaver())
    ada.note("Ripe", importance=0.6)
    ada.note("Ripe")
    for _ in range(4):
        chat.say("ok")
    assert events(ada) == []
    chat.say("ok")
    assert events(ada) == ["Ripe"]


def test_notes_keep_to_their_scope(build):
    memory = build()
    memory.user("ada", agent="planner").note("private")
    memory.user("ada").note("hers")
    memory.shared().note("everyone's")
    assert texts(memory.user("ada", agent="planner")) == ["private", "hers", "everyone's"]
    assert texts(memory.user("bo")) == ["everyone's"]
    assert texts(memory.user("ada", tenant="acme")) == []


def test_notes_written_at_once_are_all_kept(build):
    ada = build(max_notes=50).user("ada")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ada.note, [f"note {n}" for n in range(40)]))
    assert len(texts(ada)) == 40


def test_an_erase_in_another_worker_ends_notes(build):
    here, there = build(), build()
    here.user("ada").note("Ripe", importance=0.6)
    here.user("ada").note("Ripe")
    there.user("ada").erase()
    assert texts(here.user("ada")) == here.user("ada").consolidate() == here.users() == []
    here.user("ada").note("New")
    assert texts(here.user("ada")) == ["New"]


def test_switched_off(build):
    ada = build(working=False).user("ada")
    assert ada.note("Minor").action == "skipped"
    assert ada.note("Major", importance=0.8).action == "saved"
    assert (texts(ada), events(ada)) == ([], ["Major"])


def test_fresh_notes_come_first_in_the_background(ada):
    ada.remember("The boiler broke down", kind="event", importance=0.9)
    ada.note("Bought stamps", importance=0.1)
    text = ada.context("What happened to the boiler?").text
    assert text.index("Bought stamps") < text.index("The boiler broke down")


async def test_async_and_redaction(build):
    ada = build().user("ada")
    receipt = await ada.anote("My password is hunter2hunter2")
    assert "hunter2" not in receipt.record.text
    assert await ada.aconsolidate() == []


@pytest.mark.parametrize("arguments", [{"text": " "}, {"text": "a", "importance": float("nan")}, {"text": 3}])
def test_bad_input(make_memory, arguments):
    with pytest.raises(InputError):
        make_memory(InMemoryStore()).user("ada").note(**arguments)


@pytest.mark.parametrize(
    "tiers", [{"redis_url": "localhost:6379"}, {"embedding_minutes": 4}, {"embedding_minutes": 61}]
)
def test_bad_settings(make_memory, tiers):
    with pytest.raises(SetupError, match=next(iter(tiers))):
        make_memory(InMemoryStore(), settings={"tiers": tiers})


def test_workers_share_notes_only_through_redis(make_memory, redis_url):
    store = InMemoryStore()
    first, second = (make_memory(store, settings={"tiers": {"redis_url": redis_url}}) for _ in range(2))
    other_app = make_memory(store, settings={"tiers": {"redis_url": redis_url, "redis_prefix": "*"}})
    first.user("ada").note("Shared")
    assert texts(second.user("ada")) == ["Shared"]
    assert texts(make_memory(store).user("ada")) == texts(other_app.user("ada")) == []


@pytest.mark.parametrize("fault", ["paused", "stopped"])
def test_redis_down_is_reported_while_the_rest_answers(make_memory, redis_server, redis_url, fault):
    tiers = {"redis_url": redis_url, "redis_seconds": 0.1, "redis_retry_seconds": 0}
    memory = make_memory(settings={"tiers": tiers})
    ada, chat = memory.user("ada"), Chat(memory)
    ada.remember("I am allergic to peanuts")
    with getattr(redis_server, fault)():
        context = ada.context("What can I eat?")
        assert "peanuts" in context.text
        assert "Redis" in context.report["tiers"]["working"]
        assert ada.note("Minor").action == "failed"
        assert ada.note("Major", importance=0.9).action == "saved"
        assert chat.say("I live in Oslo")["memory_saved"]["default"]["receipts"][0]["action"] == "saved"
        assert "Redis" in memory.maintain().problems[0]
        assert "Redis" in memory.user("bo").erase().not_reached[0]
        with pytest.raises(UnavailableError):
            make_memory(settings={"tiers": tiers, "strict": True}).user("ada").note("Minor")
    assert ada.note("Back").action == "saved"


def test_embeddings_are_cached_by_the_clock_and_shared_through_redis(make_memory, tmp_path, redis_url, clock):
    settings = {"tiers": {"redis_url": redis_url, "embedding_minutes": 5}}
    first, second = (make_memory(tmp_path / name, settings=settings).store for name in "ab")
    (encoded,) = first._encode(["a question"], query=True)
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        (stored,) = client.keys("*:embeddings:*")
    key = bytes.fromhex(stored.rpartition(":")[2])
    shared = second._embedding_cache.get_many([key])[key]
    assert (shared.vector == encoded.vector).all() and (shared.tokens == encoded.tokens).all()
    assert shared.token_bits == encoded.token_bits
    clock.advance(minutes=5)
    assert first._embedding_cache.get_many([key]) == second._embedding_cache.get_many([key]) == {}


def test_only_the_latest_queries_keep_their_token_vectors(memory):
    (first,) = memory.store._encode(["a question"], query=True)
    tier = memory.store._embedding_cache
    tier.put_many({bytes([number]): first for number in range(200)})
    held = tier.get_many([bytes([number]) for number in range(200)]).values()
    assert [each.tokens is not None for each in held] == [False] * 72 + [True] * 128
    assert (memory.store._encode(["a question"], query=True)[0].tokens == first.tokens).all()


@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.floats(0, 0.69), st.integers(0, 200)), max_size=30))
def test_a_note_list_keeps_its_cap_and_never_loses_a_ripe_note(writes):
    settings, note_list, now, ripe = (
        TierSettings(max_notes=3),
        NoteList(Owner()),
        datetime(2024, 1, 1, tzinfo=UTC),
        set(),
    )
    for id, importance, wait in writes:
        now += timedelta(seconds=wait)
        times = {"created_at": now, "source": Source(at=now), "expires_at": now + timedelta(seconds=300)}
        note_list = notes.added(
            note_list, Record(id=id, text=id, kind=Kind.NOTE, importance=importance, **times), 0, settings
        )
        ripe |= {note.id for note in note_list.notes if note.importance >= 0.7}
        ids = [note.id for note in note_list.notes]
        assert len(ids) == len(set(ids)) and ripe <= set(ids) and len(set(ids) - ripe) <= 3
