"""The in-process index and the folder's files."""

import os
import random
import shutil
import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import product

import pytest
from langgraph.store.base import PutOp

from langmem_nodes._store import edge, edge_shard, follower, index_manager, reader, search, slots, values, writer
from langmem_nodes._store.filters import labels
from tests.store.helpers import eventually, index, keys, scored

NS = ("users", "ada")


@pytest.fixture
def added(monkeypatch):
    """The points that indexes take in, with every index large enough to be kept."""
    monkeypatch.setattr(edge, "SMALL", 0)
    points, add = [], edge.EdgeIndex.add
    monkeypatch.setattr(edge.EdgeIndex, "add", lambda self, new: (points.extend(new), add(self, new)))
    return points


def fill(store, count=20):
    store.batch([PutOp(NS, str(n), {"text": f"word{n}"}) for n in range(count)])
    store.prepare()


def count(tmp_path, table):
    with closing(sqlite3.connect(tmp_path / "memory" / "store.sqlite")) as connection:
        return connection.execute(f"SELECT COUNT(*) FROM {table}").fetchone()[0]


def test_reopening_takes_in_only_what_changed(open_store, added):
    with open_store() as store:
        fill(store)
    with open_store() as writer:
        writer.put(NS, "new", {"text": "new"})
        writer.put(NS, "1", {"text": "word1", "uses": 5})
        writer.delete(NS, "2")
    added.clear()
    assert len(scored(open_store().search(NS, query="new", limit=99))) == 20
    assert len(added) == 1


def test_an_idle_index_is_sealed_in_case_of_a_crash(open_store, added, tmp_path, monkeypatch):
    monkeypatch.setattr(index_manager, "POLL_SECONDS", 0.01)
    store = open_store()
    fill(store)
    eventually((tmp_path / "memory/store-index/0/position.json").exists)


def test_a_small_index_is_not_kept(open_store, tmp_path):
    with open_store() as store:
        fill(store)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) < 200_000


@pytest.mark.parametrize("damage", ["delete", "truncate", "overwrite", "bad seal", "file", "format"])
def test_a_damaged_index_rebuilds_itself(open_store, added, tmp_path, damage, monkeypatch):
    with open_store() as store:
        fill(store)
    folder = tmp_path / "memory/store-index/0"
    if damage in ("delete", "file"):
        shutil.rmtree(folder.parent)
    if damage == "file":
        folder.parent.mkdir()
        folder.write_text("in the way")
    for path in folder.rglob("*.mmap") if damage in ("truncate", "overwrite") else ():
        with path.open("wb" if damage == "truncate" else "r+b") as file:
            file.write(b"\x7f" * 4000)
    if damage == "bad seal":
        (folder / "position.json").write_text("{")
    if damage == "format":
        monkeypatch.setattr(edge_shard, "FORMAT", -1)
    added.clear()
    store = open_store()
    assert (store.search(NS, query="word7")[0].key, store.outage(), len(added)) == ("7", None, 20)


def test_an_index_deleted_while_in_use(open_store, tmp_path):
    store = open_store()
    fill(store)
    shutil.rmtree(tmp_path / "memory/store-index")
    store.put(NS, "new", {"text": "new", "more": "other"}, index=["text", "more"])
    assert (len(scored(store.search(NS, query="new", limit=99))), store.outage()) == (21, None)


def test_sql_answers_when_no_index_can_be_made(open_store, tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "RETRY_SECONDS", 0)
    store, blocker = open_store(), tmp_path / "memory/store-index"
    store.put(NS, "k", {"text": "fox"})
    blocker.write_text("in the way")
    assert scored(store.search(NS, query="fox")) == ["k"]
    assert "store-index" in store.outage()
    blocker.unlink()
    assert (scored(store.search(NS, query="fox")), store.outage()) == (["k"], None)


def test_sql_answers_small_searches_while_another_thread_rebuilds(open_store, monkeypatch):
    monkeypatch.setattr(follower, "_READ_AHEAD", 5)
    monkeypatch.setattr(search, "LARGEST_SCAN", 5)
    store, begun, go_on, add = open_store(), threading.Event(), threading.Event(), edge.EdgeIndex.add
    monkeypatch.setattr(edge.EdgeIndex, "add", lambda self, new: (begun.set(), go_on.wait(60), add(self, new)))
    store.batch([PutOp(NS if n < 20 else ("few",), str(n), {"text": f"word{n}"}) for n in range(23)])
    with ThreadPoolExecutor(2) as pool:
        rebuild = pool.submit(store.prepare)
        begun.wait(60)
        large = pool.submit(store.search, NS, query="word7")
        assert store.search(("few",), query="word21")[0].key == "21"
        assert (rebuild.done(), large.done(), store.outage()) == (False, False, None)
        go_on.set()
        assert large.result()[0].key == "7"


def test_the_log_stays_short_and_a_straggler_rebuilds(open_store, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "KEPT_REMOVALS", 10)
    straggler, busy = open_store(), open_store()
    fill(straggler, 50)
    for n in range(49):
        busy.delete(NS, str(n))
    assert count(tmp_path, "langmem_removals") <= 12
    assert scored(straggler.search(NS, query="word1")) == ["49"]
    assert straggler._process.follower.index.count() == 1
    busy.delete(NS, "49")
    assert [count(tmp_path, f"langmem_{table}") for table in ("items", "fields", "vectors", "namespaces")] == [0] * 4


def test_folders_of_finished_processes_are_cleared(open_store, added, tmp_path):
    stores = [open_store() for _ in range(5)]
    for store in stores:
        fill(store)
    for store in stores[:4]:
        store.close()
    open_store().prepare()
    assert sorted(path.name for path in (tmp_path / "memory/store-index").iterdir() if path.is_dir()) == ["0", "1", "4"]


def test_scrub_leaves_no_text_in_any_file(open_store, added, tmp_path):
    store, chance = open_store(), random.Random(0)
    users = ["gone-user", "kept-user"]
    for _ in range(12):
        ops = [(chance.choice(users), chance.randrange(150), chance.randrange(60)) for _ in range(100)]
        store.batch([PutOp((u,), f"{u}{n}", {"text": f"{u} " * size, "by": f"{u}{size}"}) for u, n, size in ops])
        store.prepare()
    kept = store.search(("kept-user",), limit=999)
    store.batch([PutOp(item.namespace, item.key, None) for item in store.search(("gone-user",), limit=999)])
    assert store.scrub()
    for path in tmp_path.rglob("*"):
        assert not path.is_file() or b"gone-user" not in path.read_bytes(), path
    assert store.search(("kept-user",), limit=999) == kept


def on_disk(tmp_path, traces):
    """Those of the byte strings that some file of the index holds."""
    found = set()
    for path in (path for path in tmp_path.rglob("*") if path.is_file() and "-index" in str(path.parent)):
        data = path.read_bytes()
        found.update(trace for trace in traces if trace in data)
    return found


def put_secret(store):
    """Store an item of two texts, and give what an index holds of it: a vector for each, and a hashed label."""
    texts = ["I have diabetes", "insulin at noon"]
    store.put(NS, "secret", {"text": texts[0], "more": texts[1], "status": "diabetic"}, index=["text", "more"])
    store.prepare()
    (label,) = labels({"status": "diabetic"})
    tag = int(store._process.follower.index.layout.label(label), 16).to_bytes(8, "little")
    return {tag, *(encoded.vector.tobytes() for encoded in store._encode(texts))}


@pytest.mark.parametrize("scrubber", ["itself", "another, while it runs", "another, once it has ended"])
def test_scrub_leaves_nothing_of_a_deleted_item_in_any_copy(open_store, added, tmp_path, scrubber):
    store = open_store()
    fill(store)
    traces = put_secret(store)
    store.close()
    store.prepare()
    assert on_disk(tmp_path, traces) == traces
    if scrubber.endswith("ended"):
        store.close()
    other = store if scrubber == "itself" else open_store(index=False)
    other.delete(NS, "secret")
    assert other.scrub()
    assert not on_disk(tmp_path, traces)
    store.put(NS, "new", {"text": "new"})
    assert (len(scored(store.search(NS, query="new", limit=99))), store.outage()) == (21, None)
    store.close()
    assert not on_disk(tmp_path, traces)


@pytest.mark.parametrize("running", [True, False])
def test_a_copy_on_another_machine_goes_after_a_scrub(open_store, added, tmp_path, monkeypatch, running):
    monkeypatch.setattr(index_manager, "POLL_SECONDS", 0.01)
    store, far_away = open_store(), open_store()
    fill(store)
    traces = put_secret(store)
    if not running:
        store.close()
    added.clear()
    monkeypatch.setattr(slots, "delete_all", lambda root: True)
    far_away.delete(NS, "secret")
    far_away.scrub()
    if not running:
        store.prepare()
    eventually(lambda: len(added) == 20)
    store.close()
    assert not on_disk(tmp_path, traces)


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
@pytest.mark.parametrize("dims", [48, 384])
def test_the_index_is_private_whatever_the_umask(open_store, added, tmp_path, dims):
    def modes():
        root = tmp_path / "memory/store-index"
        return {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (root, *root.rglob("*"))}

    umask = os.umask(0)
    try:
        store = open_store(index=index(dims=dims))
        for step in (store.prepare, lambda: fill(store), lambda: put_secret(store), store.close, store.prepare):
            step()
            assert modes() == {(True, 0o700), (False, 0o600)}
    finally:
        os.umask(umask)


@pytest.mark.parametrize("dims", [48, 384])
def test_filters_that_the_index_cannot_answer_still_give_the_true_best(open_store, monkeypatch, dims):
    monkeypatch.setattr(reader, "FEW", 5)
    monkeypatch.setattr(search, "_IDS_AT_ONCE", 7)
    store = open_store(index=index(dims=dims))
    # All that is near the query fails the filters.
    near = [PutOp(NS, f"near{n}", {"text": f"fox word{n % 40}", "n": 0, "meta": {"n": 0}}) for n in range(700)]
    store.batch(near + [PutOp(NS, f"far{n}", {"text": f"word{n}", "n": n, "meta": {"n": n}}) for n in range(1, 21)])
    expected = [key for key in keys(store.search(NS, query="fox", limit=999)) if key.startswith("far")][:3]
    for filter in ({"n": {"$gt": 0}}, {"n": {"$ne": 0}}, {"meta": {"n": {"$gt": 0}}}):
        assert keys(store.search(NS, query="fox", filter=filter, limit=3)) == expected


def test_a_search_under_many_namespaces(open_store):
    store = open_store()
    store.batch([PutOp((root, str(n)), "k", {"text": f"word{n}"}) for root in ("a", "ab") for n in range(250)])
    assert [item.namespace for item in store.search(("a",), query="word7", limit=1)] == [("a", "7")]
    assert [item.namespace for item in store.search((), query="word7", limit=2)] == [("a", "7"), ("ab", "7")]
    assert [item.namespace[1] for item in store.search(("ab",), offset=190, limit=99)] == list(
        map(str, range(190, 250))
    )


def watch_loads(monkeypatch):
    """The values that are read from SQL from now on."""
    loads, load = [], values.load
    monkeypatch.setattr(values, "load", lambda data: (loads.append(data), load(data))[1])
    return loads


@pytest.mark.parametrize("prefix", [(), ("a",), ("a", "7")], ids=["all", "many namespaces", "one"])
def test_the_index_alone_narrows_by_namespace_and_labels(open_store, monkeypatch, prefix):
    store = open_store()
    items = [
        PutOp((root, str(n)), f"{kind} {status}", {"text": f"word{n}", "kind": kind, "status": status})
        for root, n, kind, status in product(("a", "b"), range(40), ("fact", "task"), ("open", "done"))
    ]
    store.batch(items)
    store.search((), query="word7")
    loads = watch_loads(monkeypatch)
    found = store.search(prefix, query="word7", filter={"kind": "fact", "status": "done"}, limit=500)
    wanted = {item.namespace for item in items if item.namespace[: len(prefix)] == prefix}
    assert sorted((item.namespace, item.key) for item in found) == [(name, "fact done") for name in sorted(wanted)]
    assert len(loads) == len(wanted)


def test_lookups_and_pages_read_only_what_they_give(open_store, monkeypatch):
    store = open_store(index=False)
    store.batch([PutOp(NS, str(n), {"status": "active", "slot": f"slot {n}", "n": n}) for n in range(3000)])
    assert store.search(NS, filter={"status": "none"}) == []  # It makes the field index.
    loads = watch_loads(monkeypatch)
    assert keys(store.search(NS, filter={"status": "active", "slot": "slot 2500"})) == ["2500"]
    assert keys(store.search(NS, filter={"status": "active", "n": {"$gte": 2998}})) == ["2998", "2999"]
    assert keys(store.search(NS, filter={"status": "active"}, offset=2000, limit=1)) == ["2000"]
    assert len(loads) == 4
    for offset in range(0, 3000, 100):
        assert len(store.search(NS, filter={"n": {"$ne": -1}}, offset=offset, limit=100)) == 100
    assert len(loads) == 3004
