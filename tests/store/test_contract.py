"""What `BaseStore` and `StoreExtras` promise, on every back end."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest
from langgraph.store.base import GetOp, Item, ListNamespacesOp, PutOp, SearchOp

from langmem_nodes._store import locks, values, writer
from langmem_nodes._store.extras import Pool, StoreExtras
from langmem_nodes.errors import InputError, SetupError, UnavailableError
from tests.store.helpers import WordEmbeddings, index, keys, keyword_scores, scored

NS = ("users", "ada")


def test_put_get_overwrite_delete(store):
    assert store.get(NS, "k") is None
    store.put(NS, "k", {"text": "red fox"})
    first = store.get(NS, "k")
    assert type(first) is Item
    assert (first.namespace, first.key, first.value) == (NS, "k", {"text": "red fox"})
    assert abs((datetime.now(UTC) - first.created_at).total_seconds()) < 60
    assert store.search(NS, query="red fox")[0].score == pytest.approx(1)

    store.put(NS, "k", {"text": "blue whale"})
    second = store.get(NS, "k")
    assert second.created_at == first.created_at < second.updated_at
    assert store.search(NS, query="blue whale")[0].score == pytest.approx(1)

    store.put(NS, "k", {"text": "blue whale"}, index=False)
    assert [(item.key, item.score) for item in store.search(NS, query="blue whale")] == [("k", None)]
    store.put(NS, "k", {"text": "blue whale"})
    assert scored(store.search(NS, query="blue whale")) == ["k"]

    store.delete(NS, "k")
    store.delete(NS, "k")
    assert (store.get(NS, "k"), store.search(NS, query="blue whale"), store.list_namespaces()) == (None, [], [])


def test_any_text_stays_itself_and_apart(store):
    names = ["u1", "u10", "U1", "u1 ", "a_b", "a-b", "A_B", "%", "*", "é", "e", "ß", "ss", "😀", "\ud800", "';--", "\\"]
    value = {"nul": "a\0b", "lone": "\udfff", "huge": 10**30, "tiny": 5e-324, "": [None, {"?": "%s"}]}
    store.batch([PutOp((name,), key, {"text": name, **value}) for name in names for key in (name, name + "\0" * 5000)])
    store.batch([PutOp(("all",), name, {"text": name}) for name in names])
    assert store.list_namespaces() == sorted((name,) for name in [*names, "all"])
    for name in names:
        assert store.get((name,), name).value == {"text": name, **value}
        assert {item.namespace for item in store.search((name,), query="u1", limit=99)} == {(name,)}
        assert keys(store.search(("all",), filter={"text": name})) == [name]
        assert keys(store.search(("all",), query="u1", filter={"text": name})) == [name]


def test_filters_with_and_without_a_query(store):
    items = {
        "a": {"n": 1, "kind": "fact", "at": "2024-01-05", "meta": {"by": "ada", "n": 3}, "tags": ["x", "y"]},
        "b": {"n": 2.5, "kind": "Fact", "at": "2024-03-01", "meta": {"by": "bo"}, "tags": ["x"], "a.b": 1},
        "c": {"n": -3, "kind": "task", "at": None, "meta": "none", "tags": "x"},
        "d": {"n": "7", "kind": "fact", "done": True},
    }
    store.batch([PutOp(NS, key, {"text": f"note {key}", **value}) for key, value in items.items()])
    cases = [
        ({"kind": "fact"}, "ad"),
        ({"kind": {"$eq": "fact"}, "n": 1.0}, "a"),
        ({"kind": {"$ne": "fact"}}, "bc"),
        ({"n": {"$gt": 1}}, "b"),
        ({"n": {"$gte": -3, "$lt": 2.5}}, "ac"),
        ({"n": {"$lte": 1, "$ne": -3}}, "a"),
        ({"at": {"$gte": "2024-02"}}, "b"),
        ({"at": None}, "cd"),
        ({"meta": {"by": "ada"}}, "a"),
        ({"meta": {"n": {"$gt": 2}}}, "a"),
        ({"meta": {"$eq": {"by": "bo"}}}, "b"),
        ({"tags": ["x"]}, "b"),
        ({"tags": "x"}, "c"),
        ({"a.b": 1}, "b"),
        ({"meta.by": "ada"}, "a"),
        ({"done": True}, "d"),
        ({}, "abcd"),
    ]
    for filter, expected in cases:
        assert keys(store.search(NS, filter=filter)) == list(expected), filter
        assert sorted(scored(store.search(NS, filter=filter, query="note"))) == list(expected), filter


def test_pages_cover_everything_once(store):
    # Equal texts tie, which is where pages are most likely to overlap.
    ops = [PutOp((*NS, f"t{n % 3}"), f"{n:02}", {"text": f"word{n % 2}", "odd": n % 2}) for n in range(70)]
    store.batch(ops + [PutOp(NS, f"plain{n}", {"odd": 1}) for n in range(9)])
    for options in ({}, {"filter": {"odd": 1}}, {"filter": {"odd": {"$ne": 0}}}, {"query": "word1"}):
        whole = keys(store.search(NS, limit=100, **options))
        assert len(set(whole)) == (44 if "filter" in options else 79)
        for offsets in (range(0, 91, 7), range(84, -1, -7)):
            for offset in offsets:
                assert keys(store.search(NS, limit=7, offset=offset, **options)) == whole[offset : offset + 7]
        assert store.search(NS, limit=0, **options) == store.search(NS, offset=10**20, **options) == []
        assert keys(store.search(NS, limit=10**20, **options)) == whole


def test_a_page_after_a_delete_is_not_taken_from_an_old_bookmark(store):
    store.batch([PutOp(NS, str(n), {}) for n in range(6)])
    assert keys(store.search(NS, limit=2)) == ["0", "1"]
    store.delete(NS, "0")
    assert keys(store.search(NS, limit=2, offset=2)) == ["3", "4"]


def test_list_namespaces(store):
    every = [("a",), ("a", "b", "c"), ("a", "b", "d"), ("a", "x", "c"), ("a b",), ("ab", "c")]
    store.batch([PutOp(namespace, "k", {}) for namespace in reversed(every)])
    assert store.list_namespaces() == every
    assert store.list_namespaces(prefix=("a",)) == every[:4]
    assert store.list_namespaces(prefix=("a", "*", "c")) == [every[1], every[3]]
    assert store.list_namespaces(prefix=("*", "b"), suffix=("d",)) == [every[2]]
    assert store.list_namespaces(suffix=("*", "c"), max_depth=1) == [("a",), ("ab",)]
    assert store.list_namespaces(max_depth=2, offset=1, limit=2) == [("a", "b"), ("a", "x")]


def test_an_item_scores_by_its_best_indexed_text(open_each):
    store = open_each(index=index(fields=["title", "parts[*].body"]))
    store.put(NS, "one", {"title": "owls", "note": "foxes"})
    store.put(NS, "many", {"title": "birds", "parts": [{"body": "wrens"}, {"body": "foxes"}]})
    store.put(NS, "own", {"title": "foxes", "note": "badgers"}, index=["note"])
    for query, key in [("foxes", "many"), ("birds", "many"), ("owls", "one"), ("badgers", "own")]:
        best, second, _ = store.search(NS, query=query)
        assert (best.key, best.score, second.score < 0.6) == (key, pytest.approx(1), True)
    store.put(NS, "many", {"title": "birds"})
    assert store.search(NS, query="foxes")[0].score < 0.6
    assert store.outage() is None


def test_a_batch_is_whole_or_absent_and_reads_what_was_there_before(store):
    with pytest.raises(InputError, match="nan"):
        store.batch([PutOp(NS, "good", {"text": "x"}), PutOp(NS, "bad", {"n": float("nan")})])
    results = store.batch(
        [PutOp(NS, "k", {"n": 1}), PutOp(NS, "k", {"n": 2}), GetOp(NS, "k"), SearchOp(NS), ListNamespacesOp()]
    )
    assert results == [None, None, None, [], []]
    assert [item.value for item in store.search(NS)] == [{"n": 2}]


def test_a_failure_inside_the_transaction_leaves_nothing(store, monkeypatch):
    store.put(NS, "old", {"text": "kept"})
    with monkeypatch.context() as patch:
        patch.setattr(writer, "VECTORS", "BROKEN")
        with pytest.raises(Exception, match=r"(?i)BROKEN"):
            store.batch([PutOp(NS, "old", None), PutOp(NS, "new", {"text": "lost"})])
    assert scored(store.search(NS, query="kept")) == keys(store.search(NS)) == ["old"]


def test_time_to_live(open_each, monkeypatch):
    minutes = [0]
    monkeypatch.setattr(values, "now", lambda: minutes[0] * 60_000_000)
    store, strict = open_each(ttl={"default_ttl": 10}), open_each(ttl={"omit_expired": True, "refresh_on_read": False})
    for key in ("got", "found", "peeked"):
        store.put((key,), key, {"text": key})
    store.put(("forever",), "forever", {"text": "forever"}, ttl=None)
    minutes[0] = 8
    store.get(("got",), "got")
    store.search(("found",), query="found")
    store.get(("peeked",), "peeked", refresh_ttl=False)
    strict.get(("peeked",), "peeked")
    minutes[0] = 12
    assert strict.get(("peeked",), "peeked") is None
    assert strict.list_namespaces() == [("forever",), ("found",), ("got",)]
    assert (
        sorted(keys(strict.search((), query="peeked")))
        == sorted(keys(strict.search(())))
        == ["forever", "found", "got"]
    )
    assert store.sweep_ttl() == 1
    minutes[0] = 19
    assert (store.sweep_ttl(), keys(store.search((), query="got"))) == (2, ["forever"])


async def test_async_calls_at_once(store):
    await asyncio.gather(*(store.aput(NS, str(n), {"text": f"word{n}"}) for n in range(30)))
    found = await asyncio.gather(*(store.asearch(NS, query=f"word{n}", limit=1) for n in range(30)))
    assert [items[0].key for items in found] == [str(n) for n in range(30)]
    await store.adelete(NS, "0")
    assert (await store.aget(NS, "0"), await store.alist_namespaces()) == (None, [NS])


def test_two_stores_read_each_others_writes_at_once(open_each):
    one, other = open_each(), open_each()
    for n in range(4):
        one.put(NS, "k", {"text": f"word{n}", "turn": f"t{n}"})
        assert other.search(NS, query=f"word{n}", filter={"turn": f"t{n}"})[0].score == pytest.approx(1)
        one, other = other, one


def test_rank_joins_meaning_and_keywords(store):
    assert isinstance(store, StoreExtras)
    other = ("users", "bo")
    store.batch([PutOp(NS, f"t{n}", {"text": f"ticket ZX-{4400 + n} is open", "odd": f"v{n % 2}"}) for n in range(99)])
    store.batch([PutOp(NS, "cat", {"text": "a sleeping cat"}), PutOp(NS, "plain", {"n": 1})])
    vector = store._encode(["a sleeping cat"], query=True)[0].vector
    pools = [Pool([NS], 1), Pool([NS], 3, {"odd": "v0"}), Pool([other], 3), Pool([("users",)], 3)]
    both, even, nobody, prefix = store._rank("ZX-4471", vector, pools)
    assert keys(both) == ["cat", "t71"]
    assert both[0].vector @ vector == pytest.approx(1)
    assert ({hit.value["odd"] for hit in even}, nobody, prefix) == ({"v0"}, [], [])

    # What other users wrote does not change how rare a word is.
    (score,) = keyword_scores(store, "ZX-4471", pools[0])
    store.batch([PutOp(other, str(n), {"text": "ZX-4471"}) for n in range(50)])
    assert keyword_scores(store, "ZX-4471", pools[0]) == [pytest.approx(score)]

    fetched = store._fetch([(NS, "plain"), (NS, "absent"), (other, "cat"), (NS, "cat")])
    assert (keys(fetched), fetched[0].vector) == (["plain", "cat"], None)
    np.testing.assert_allclose(fetched[1].vector, vector)


def test_a_lock_excludes_threads_and_other_stores(open_each, monkeypatch):
    stores = [open_each(index=False), open_each(index=False)]
    stores[0].put(NS, "count", {"n": 0})

    def add(turn):
        store = stores[turn % 2]
        with store.lock(NS), store.lock(NS):
            store.put(NS, "count", {"n": store.get(NS, "count").value["n"] + 1})

    with ThreadPoolExecutor(30) as pool:
        list(pool.map(add, range(30)))
    assert stores[0].get(NS, "count").value == {"n": 30}

    monkeypatch.setattr(locks, "WAIT_SECONDS", 0.05)
    with stores[0].lock(NS):
        with stores[1].lock(("users", "bo")):
            assert stores[1].get(NS, "count")
        with pytest.raises(UnavailableError, match="held a lock"), stores[1].lock(NS):
            pytest.fail("both hold it")


def test_many_locks_at_once_leave_connections_for_the_work(store):
    def work(user):
        with store.lock((f"user{user}",)):
            time.sleep(0.05)
            store.put((f"user{user}",), "k", {})

    with ThreadPoolExecutor(40) as pool:
        list(pool.map(work, range(40)))
    assert len(store.list_namespaces()) == 40


@pytest.mark.parametrize("other", [{"dims": 32}, {"seed": 1}])
def test_another_embedder_is_refused_until_reindexing(open_each, other):
    old = open_each(index=index(model="old-model"))
    old.batch([PutOp(NS, str(n), {"text": f"word{n}"}) for n in range(150)] + [PutOp(NS, "no", {"text": "x"}, False)])
    embeddings = WordEmbeddings(model="new-model", **other)
    new = open_each(index=index(embeddings))
    for use in (lambda: new.search(NS, query="x"), lambda: new.put(NS, "k", {"text": "x"}), new.prepare):
        with pytest.raises(SetupError, match=r"old-model.*new-model.*reindex"):
            use()
    assert new.get(NS, "7").value == {"text": "word7"}

    def meanwhile(done, total):
        reports.append((done, total))
        old.put(NS, "0", {"text": f"changed{done}"})
        assert old.search(NS, query=f"changed{done}")[0].key == "0"

    reports = []
    assert new.reindex(progress=meanwhile) == 151
    assert reports == [(128, 151), (151, 151)]
    best = new.search(NS, query="changed151")[0]
    assert (best.key, best.score, new.outage()) == ("0", pytest.approx(1), None)
    assert len(scored(new.search(NS, query="x", limit=200))) == 150
    with pytest.raises(SetupError, match=r"new-model.*old-model"):
        old.put(NS, "k", {"text": "x"})


def test_ranked_and_fetched_items_follow_another_stores_writes(open_each):
    one, other = open_each(), open_each()
    for value in ({"text": "a fox", "n": 1}, {"text": "a fox", "n": 2}, {"text": "a fox den", "n": 2}, None):
        other.batch([PutOp(NS, "k", value)])
        for found in (one._rank("fox", None, [Pool([NS], 5)])[0], one._fetch([(NS, "k")])):
            assert [item.value for item in found] == [value] * bool(value)


def test_ties_at_the_cut_of_a_ranking_go_to_the_oldest(store):
    store.batch([PutOp(NS, f"t{n}", {"text": "an open ticket"}) for n in range(60)])
    assert keys(store._rank("ticket", None, [Pool([NS], 3)])[0]) == ["t0", "t1", "t2"]
