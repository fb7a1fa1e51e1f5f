"""What a call costs in statements, and that what spares them never gives a stale answer."""

import random

import pytest
import sqlalchemy as sa
from langgraph.store.base import GetOp, PutOp, SearchOp

from langmem_nodes._store import hits, qdrant_store, reader
from langmem_nodes._store.extras import Pool
from tests.store.helpers import WordEmbeddings, keys

NS = ("users", "ada")


@pytest.fixture
def traced(open_store):
    """A store with ten items, and a function that counts the statements of a call."""
    store, log = open_store(), []
    store.batch([PutOp(NS, str(n), {"text": f"fox word{n}"}) for n in range(10)])
    store.prepare()
    store._process.poller.stop()
    store._database.close()
    sa.event.listen(store._database.engine, "connect", lambda raw, _: raw.set_trace_callback(log.append))

    def count(call, *arguments):
        log.clear()
        call(*arguments)
        return len(log)

    return store, count


def test_reads_and_writes_take_few_statements(traced):
    store, count = traced
    assert count(store.batch, [GetOp(NS, "1"), GetOp(("other",), "1"), SearchOp(("lessons",), {"on": 1})]) == 1
    assert count(store.batch, [PutOp(NS, key, {"n": 1}, index=False) for key in "ab"]) == 5
    assert count(store.put, NS, "c", {"text": "owl"}) == 7
    store.prepare()
    ranking = ("word3", store._encode(["fox"], query=True)[0].vector, [Pool([NS], 3), Pool([NS], 5)])
    assert [count(store._rank, *ranking) for _ in range(2)] == [2, 1]
    store.put(NS, "a", {"n": 2}, index=False)
    assert count(store._rank, *ranking) == 1
    store.put(NS, "new", {"text": "fox"})
    assert count(store._rank, *ranking) == 3
    assert count(store._fetch, [(NS, str(n)) for n in range(10)]) == 1


def test_a_fetch_right_after_a_ranking_takes_no_statement_for_what_it_has_seen(traced, monkeypatch):
    def fetch():
        assert keys(store._fetch([(NS, "1"), (NS, "plain"), (NS, "absent")], as_ranked=True)) == ["1", "plain"]

    store, count = traced
    store.put(NS, "plain", {}, index=False)
    for seconds, statements in [(60, 1), (60, 0), (0, 1)]:
        monkeypatch.setattr(qdrant_store, "_RANKED_SECONDS", seconds)
        store.put(NS, "other", {"seconds": seconds}, index=False)
        store._rank("fox", None, [Pool([NS], 3)])
        assert count(fetch) == statements


def test_a_cached_item_is_the_same_object_until_anyone_changes_it(database, open_store, monkeypatch):
    def read():
        ranked = store._rank("fox", None, [Pool([NS], 9)])[0]
        fetched = store._fetch([(NS, key) for key in "abc"])
        assert [item.value for item in ranked] == [item.value for item in fetched]
        return {item.key: item for item in ranked}

    monkeypatch.setattr(hits, "HALF_LIST", 2)
    store, other = open_store(database), open_store(database)
    store.batch([PutOp(NS, key, {"text": "fox", "n": 0}) for key in "abc"])
    first = read()
    for number, writer in enumerate([other, store, other], 1):
        writer.put(NS, "b", {"text": "fox", "n": number})
        now = read()
        assert (now["a"] is first["a"], now["b"].value["n"]) == (True, number)
    other.delete(NS, "c")
    assert list(read()) == ["a", "b"]


def test_a_ranking_sees_any_mix_of_own_and_others_writes(open_store, monkeypatch):
    # As when a reader caches what it read just before a writer's commit.
    monkeypatch.setattr(hits.HitCache, "forget", lambda *_: None)
    monkeypatch.setattr(qdrant_store, "_RANKED_SECONDS", 60)
    chance, store, other, held, stored = random.Random(0), open_store(), open_store(), {}, {}
    for step in range(300):
        key, indexed = chance.choice("abcd"), chance.random() < 0.8
        value = chance.choice([None, *({"text": text, "n": step} for text in ("fox", "fox", "fox", "owl"))])
        chance.choice([store, store, store, other]).batch([PutOp(NS, key, value, None if indexed else False)])
        held[key], stored[key] = value if indexed else None, value
        if chance.random() < 0.6:
            found = {item.key: item.value for item in store._rank("fox", None, [Pool([NS], 9)])[0]}
            assert found == {key: value for key, value in held.items() if value and value["text"] == "fox"}
            fetched = store._fetch([(NS, key) for key in "abcd"], as_ranked=True)
            assert {item.key: item.value for item in fetched} == {key: value for key, value in stored.items() if value}


@pytest.mark.parametrize("meanwhile", ["put", "delete", "filter"])
def test_a_put_takes_account_of_what_happened_while_it_embedded(database, open_store, monkeypatch, meanwhile):
    def embed(texts):
        if texts == ["owl"] and meanwhile in actions:
            actions.pop(meanwhile)()
        return WordEmbeddings().embed_documents(texts)

    monkeypatch.setattr(reader, "SCANNED_WITHOUT_INDEX", 0)
    store, other = (open_store(database, index={"embed": embed, "fields": ["text"]}) for _ in range(2))
    actions = {
        "put": lambda: other.put(NS, "b", {"text": "cat", "kind": "mammal"}),
        "delete": lambda: other.delete(NS, "a"),
        "filter": lambda: other.search(NS, filter={"kind": "none"}, limit=1),
    }
    store.batch([PutOp(NS, key, {"text": "fox"}) for key in "axy"])
    store.batch([PutOp(NS, key, {"text": "owl", "kind": "bird"}) for key in "ab"])
    assert sorted(keys(other.search(NS, filter={"kind": "bird"}))) == ["a", "b"]
    assert sorted(keys(other.search(NS, query="owl", limit=2))) == ["a", "b"]


def test_the_cache_of_hits_keeps_what_is_used_and_stays_small(open_store, monkeypatch):
    monkeypatch.setattr(hits, "CACHED_HITS", 8)
    store = open_store()
    store.batch([PutOp(NS, str(n), {"text": "fox"}) for n in range(30)])
    first = store._fetch([(NS, "0"), (NS, "1")])
    for n in range(2, 30):
        assert store._fetch([(NS, "0"), (NS, str(n))])[0] is first[0]
    assert store._fetch([(NS, "1")])[0] is not first[1]


def test_paging_goes_on_beside_writes_elsewhere_and_notices_its_own(traced, open_store):
    store, count = traced
    other = open_store()
    store.search(NS, limit=4)
    other.put(("elsewhere",), "k", {})
    assert count(store.batch, [SearchOp(NS, limit=4, offset=4)]) == 3
    other.delete(NS, "0")
    assert keys(store.search(NS, offset=8)) == ["9"]
