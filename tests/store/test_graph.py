"""The approximate index of a large namespace, which another process builds while searches go on."""

import threading

import pytest
from langgraph.store.base import PutOp

from langmem_nodes._store import edge, edge_graph, edge_process, edge_shard, index_manager
from langmem_nodes._store.extras import Pool
from tests.store.helpers import eventually, keys

NS, OTHER = ("users", "ada"), ("users", "bo")


@pytest.fixture
def store(open_store, monkeypatch):
    """It has 300 items, and 200 are enough for a graph."""
    monkeypatch.setattr(edge, "SMALL", 10)
    monkeypatch.setattr(edge_graph, "GRAPH_FROM", 200)
    monkeypatch.setattr(edge_shard, "_SCANNED_KB", 10)
    store = open_store()
    store._expect_rankings()
    put(store, range(300))
    return store


@pytest.fixture
def paused_build(store, monkeypatch):
    """Begins a build, which waits once it has its copy of the files. Gives the function that lets it finish."""
    copied, go_on, build = threading.Event(), threading.Event(), edge_process.ShardProcess.build_graph
    monkeypatch.setattr(
        edge_process.ShardProcess, "build_graph", lambda *given: (copied.set(), go_on.wait(60), build(*given))
    )
    thread = threading.Thread(target=store.prepare)
    thread.start()
    assert copied.wait(60)

    def finish():
        go_on.set()
        thread.join(60)

    yield finish
    finish()


def put(store, numbers, namespace=NS):
    store.batch([PutOp(namespace, str(n), {"text": f"word{n} group{n % 7}"}) for n in numbers])


def nearest(store, text, limit=1, namespace=NS):
    (found,) = store._rank("", store._encode([text])[0].vector, [Pool([namespace], limit)])
    assert store.outage() is None
    return keys(found)


def in_graph(store):
    return store._process.follower.index._shard.in_graph()


def folders(tmp_path):
    return [path.name for path in (tmp_path / "memory/store-index").iterdir() if path.is_dir()]


def test_it_finds_what_an_exact_search_does_and_is_kept_and_grows(store, tmp_path, caplog):
    put(store, range(5), OTHER)
    store.put(NS, "two", {"text": "first", "more": "second"}, index=["text", "more"])
    store.prepare()
    assert in_graph(store) == 306 and folders(tmp_path) == ["0"]
    for text in ("word5", "group3", "word9 word200", "second"):
        assert nearest(store, text, 10) == keys(store.search(NS, query=text))
    assert sorted(nearest(store, "word250", 10, OTHER)) == list("01234")
    store.close()
    assert nearest(store, "word7") == ["7"] and in_graph(store) == 306
    put(store, range(300, 400))
    store.prepare()
    assert nearest(store, "word350") == ["350"] and in_graph(store) == 406
    assert not caplog.text


def test_a_filter_that_few_pass_loses_no_hits(store):
    store.batch([PutOp(NS, str(n), {"text": f"word{n}", "day": f"day{n % 7}"}) for n in range(1400)])
    store.prepare()
    for text in ("word5", "word9 word200", "otter"):
        (found,) = store._rank("", store._encode([text])[0].vector, [Pool([NS], 10, {"day": "day3"})])
        assert keys(found) == keys(store.search(NS, query=text, filter={"day": "day3"})) and in_graph(store)


def test_changes_made_during_and_after_the_build_are_found(store, paused_build):
    def change(new, gone, edited):
        put(store, [new])
        store.delete(NS, str(gone))
        store.put(NS, str(edited), {"text": f"otter{edited}"})

    def check(new, gone, edited):
        assert nearest(store, f"word{new}") == [str(new)] and nearest(store, f"otter{edited}") == [str(edited)]
        assert str(gone) not in nearest(store, f"word{gone}", 5)

    change(1000, 1, 2)
    check(1000, 1, 2)
    paused_build()
    assert in_graph(store) == 300
    change(1001, 3, 4)
    check(1000, 1, 2)
    check(1001, 3, 4)
    assert store._process.follower.index.count() == 300


def test_a_scrub_takes_the_builders_copy_too(store, paused_build, tmp_path, caplog):
    vector = store._encode(["word3 group3"])[0].vector.tobytes()
    store.delete(NS, "3")
    assert store.scrub()
    paused_build()
    files = (path for path in (tmp_path / "memory/store-index").rglob("*.mmap"))
    assert not any(vector in path.read_bytes() for path in files) and folders(tmp_path) == ["0"]
    assert nearest(store, "word7") == ["7"] and not caplog.text


def test_a_builder_that_dies_costs_only_the_graph(store, paused_build, tmp_path, caplog):
    store._process.follower.index._builder.process.kill()
    paused_build()
    assert nearest(store, "word7") == ["7"] and not in_graph(store) and folders(tmp_path) == ["0"]
    assert caplog.text.count("graph was not built") == 1


def test_closing_ends_the_build(store, paused_build, tmp_path):
    builder = store._process.follower.index._builder.process._process
    store.close()
    assert builder.poll() is not None and folders(tmp_path) == ["0"]


def test_it_is_built_in_the_background_and_only_for_a_large_user_of_a_memory(store, open_store, monkeypatch, tmp_path):
    monkeypatch.setattr(index_manager, "POLL_SECONDS", 0.02)
    plain, many = open_store(tmp_path / "plain"), open_store(tmp_path / "many")
    many._expect_rankings()
    for user in range(3):
        put(plain, range(100 * user, 100 * user + 100))
        put(many, range(100), ("users", str(user)))
    for each in (plain, many):
        each.prepare()
        assert not in_graph(each)
    store.close()
    eventually(lambda: nearest(store, "word7") == ["7"] and in_graph(store))
