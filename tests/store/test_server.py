"""The server adapter: the real client against the strict stand-in, with faults."""

import json
import socket

import pytest
from langgraph.store.base import PutOp
from qdrant_client import QdrantClient, models

from langmem_nodes import Memory
from langmem_nodes._store import connection, follower, search, server, writer
from langmem_nodes._store.extras import Pool
from langmem_nodes._store.options import QdrantOptions
from langmem_nodes.errors import SetupError, UnavailableError
from tests.store.helpers import eventually, index, keys, keyword_scores, scored
from tests.support.qdrant_server import QdrantServer

NS = ("users", "ada-lovelace")


@pytest.fixture
def store(qdrant_server, open_store):
    store = open_store(qdrant=QdrantOptions(qdrant_server.url, timeout=1))
    store.put(NS, "first", {"text": "first"})
    store.prepare()
    return store


def live(qdrant_server, name="langmem"):
    with qdrant_server._lock:
        collection = qdrant_server.collections.get(name)
        return [point for point in collection.points() if point.vector] if collection else []


def test_the_collection_is_laid_out_as_asked(qdrant_server, open_store):
    store = open_store(qdrant=QdrantOptions(qdrant_server.url, collection="mine", shards=6, replicas=3))
    store.put(NS, "secret-key", {"text": "peanut allergy", "status": "confidential"})
    assert scored(store.search(NS, query="peanut", filter={"status": "confidential"})) == ["secret-key"]
    collection = qdrant_server.collections["mine"]
    settings = collection.settings
    assert (settings.shard_number, settings.replication_factor, settings.write_consistency_factor) == (6, 3, 2)
    assert collection.indexes["namespace"]["is_tenant"]
    assert [options for action, options, _ in qdrant_server.requests if action == "query"] == [
        {"consistency": ["quorum"]}
    ] * 2
    sent = b"".join(data for _, _, data in qdrant_server.requests)
    assert not [word for word in (b"lovelace", b"secret", b"peanut", b"confidential") if word in sent]


@pytest.mark.parametrize(
    ("replicas", "write_consistency", "down"), [(2, None, 1), (3, None, 1), (4, None, 1), (5, None, 2), (3, 1, 2)]
)
def test_a_cluster_serves_with_nodes_down(qdrant_server, open_store, replicas, write_consistency, down):
    store = open_store(qdrant=QdrantOptions(qdrant_server.url, replicas=replicas, write_consistency=write_consistency))
    store.put(NS, "fox", {"text": "fox"})
    store.prepare()
    qdrant_server.nodes_down = down
    store.batch([PutOp(NS, "fox", None), PutOp(NS, "owl", {"text": "owl"})])
    assert (scored(store.search(NS, query="owl")), store.outage(), len(live(qdrant_server))) == (["owl"], None, 1)
    qdrant_server.nodes_down = down + 1 + (replicas == 4)
    assert scored(store.search(NS, query="owl")) == ["owl"]
    assert "enough active replicas" in store.outage()


def test_a_full_node_still_deletes_and_says_that_it_is_full(qdrant_server, store, monkeypatch, caplog):
    monkeypatch.setattr(server.ServerIndex, "step", 4)
    store.batch([PutOp(("gone",), str(n), {"text": f"word{n}"}) for n in range(10)])
    store.prepare()
    qdrant_server.full = True
    store.put(NS, "waiting", {"text": "waiting"})
    assert scored(store.search(NS, query="waiting")) == ["waiting", "first"]
    store.batch([PutOp(("gone",), str(n), None) for n in range(10)])
    assert not store.scrub()
    assert len(live(qdrant_server)) == 1
    for told in (store.outage(), caplog.text):
        assert f"A node of Qdrant at {qdrant_server.url} is full" in told
        assert "Disk usage is at 95%" in told
    qdrant_server.full = False
    assert store.scrub()
    assert (store.outage(), len(live(qdrant_server)), qdrant_server.calls["create"]) == (None, 2, 1)


def test_a_full_node_answers_searches_until_it_misses_a_change(qdrant_server, store, open_store):
    qdrant_server.full = True
    store.put(NS, "plain", {"text": "plain"}, index=False)
    for searcher in (store, open_store(qdrant=qdrant_server.url)):
        assert (scored(searcher.search(NS, query="first")), searcher.outage()) == (["first"], None)


@pytest.mark.parametrize(
    ("url", "named", "advised"),
    [
        ("https://127.0.0.1", "https://127.0.0.1:{port}", "https://127.0.0.1:443"),
        ("https://bob:hunter2@127.0.0.1/qdrant", "https://127.0.0.1:{port}/qdrant", "https://127.0.0.1:443/qdrant"),
        ("http://127.0.0.1", "http://127.0.0.1:{port}", "http://127.0.0.1:80"),
        ("https://127.0.0.1:{port}", "https://127.0.0.1:{port}", None),
    ],
)
def test_an_outage_names_the_port_that_was_tried(open_store, monkeypatch, url, named, advised):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        monkeypatch.setattr(connection, "DEFAULT_PORT", port)
        store = open_store(qdrant=QdrantOptions(url.format(port=port), retries=0, timeout=1))
        store.prepare()
        outage = store.outage()
        store.close()
    assert outage.startswith(f"Qdrant at {named.format(port=port)} did not answer")
    assert outage.endswith(f"write {advised}") if advised else "proxy" not in outage


def test_the_advised_url_keeps_its_port():
    client = connection.Connection(QdrantOptions("https://127.0.0.1:443/qdrant"))._client()
    assert client.http.client.host.rstrip("/") == "https://127.0.0.1:443/qdrant"
    client.close()


def test_api_keys(open_store, monkeypatch):
    with QdrantServer(api_key="right") as guarded:
        with pytest.raises(SetupError, match=r"403.*QDRANT_API_KEY") as caught:
            open_store(qdrant=QdrantOptions(guarded.url, api_key="hunter2")).prepare()
        assert "hunter2" not in str(caught.value) + repr(QdrantOptions(guarded.url, api_key="hunter2"))
        monkeypatch.setenv("QDRANT_API_KEY", "right")
        open_store(qdrant=guarded.url).prepare()
        assert list(guarded.collections) == ["langmem"]


def test_a_given_client_is_used_and_left_open(qdrant_server, open_store):
    client = QdrantClient(qdrant_server.url, check_compatibility=False)
    with open_store(qdrant=client) as store:
        store.put(NS, "k", {"text": "fox"})
    assert len(live(qdrant_server)) == client.count("langmem").count - 1 == 1
    client.close()


def test_the_clients_local_mode_works_too(open_store):
    store = open_store(qdrant=QdrantClient(":memory:"))
    store.batch([PutOp(NS, word, {"text": word}) for word in ("fox", "owl", "cat")])
    assert store.search(NS, query="owl")[0].key == "owl"
    store.delete(NS, "owl")
    assert keys(store._rank("fox owl", None, [Pool([NS], 5)])[0]) == ["fox"]
    assert (len(store.search(NS, query="owl")), store.outage()) == (2, None)


@pytest.mark.parametrize("owner", ["database", "program"])
def test_anothers_collection_is_never_touched(qdrant_server, open_store, tmp_path, owner):
    if owner == "database":
        with open_store(tmp_path / "other", qdrant=qdrant_server.url) as other:
            other.put(NS, "theirs", {"text": "theirs"})
    else:
        client = QdrantClient(qdrant_server.url, check_compatibility=False)
        client.create_collection("langmem", {"v": models.VectorParams(size=1, distance="Dot")})
        client.upsert("langmem", [models.PointStruct(id=1, vector={"v": [1.0]})])
        client.close()
    qdrant_server.calls.clear()
    store = open_store(qdrant=qdrant_server.url)
    store.put(NS, "ours", {"text": "ours"})
    for use in (store.prepare, store.reindex, store.scrub, lambda: store.search(NS, query="ours")):
        with pytest.raises(SetupError, match=f"belongs to another {owner}.*collection="):
            use()
    store.close()
    assert (set(qdrant_server.calls), len(live(qdrant_server))) == ({"exists", "info"}, 1)


def test_strict_limits_and_request_size_are_kept(open_store):
    limits = {"max_query_limit": 7, "upsert_max_batchsize": 9, "search_max_batchsize": 3, "condition_max_size": 11}
    with QdrantServer(request_bytes=8000, **limits) as strict:
        store = open_store(qdrant=QdrantOptions(strict.url, request_bytes=8000))
        store.batch([PutOp(NS, str(n), {"text": f"word{n}", "n": n}) for n in range(60)])
        assert len(scored(store.search(NS, query="word1", limit=50))) == 50
        assert store.search(NS, query="word41", filter={"n": {"$gte": 20}})[0].key == "41"
        store.batch([PutOp(NS, str(n), None) for n in range(30)])
        assert len(scored(store.search(NS, query="word1", limit=50))) == len(live(strict)) == 30
        assert (strict.refusals, store.outage()) == ([], None)


@pytest.mark.parametrize(
    "rule",
    [
        {"search_allow_exact": False},
        {"require_tenant_filter": True},
        {"condition_max_size": 4},
        {"filter_max_conditions": 2},
        {"max_query_limit": 9},
    ],
    ids=lambda rule: next(iter(rule)),
)
def test_no_rule_of_strict_mode_is_broken(open_store, rule):
    wanted = {"a": "on", "b": "on", "c": "on"}
    with QdrantServer(**rule) as strict:
        store = open_store(qdrant=strict.url)
        for group, size in (("few", 10), ("many", 40)):
            values = [{"text": f"word{n}", **wanted, "c": "on" if n % 2 else "off"} for n in range(size)]
            store.batch([PutOp((group, str(n)), str(n), value) for n, value in enumerate(values)])
            store.prepare()
            found = scored(store.search((group,), query="word7", filter=wanted, limit=10**9))
            assert (found[0], sorted(map(int, found))) == ("7", list(range(1, size, 2)))
        assert scored(store.search((), query="word39", limit=1)) == ["39"]
        assert (strict.refusals, store.outage()) == ([], None)


@pytest.mark.parametrize("fault", [500, 503, 429, "wait_timeout", "lost"])
def test_a_passing_fault_is_retried(qdrant_server, open_store, fault):
    store = open_store(qdrant=qdrant_server.url)
    qdrant_server.fail("upsert", fault)
    if fault == "lost":
        qdrant_server.fail("create", fault)
    store.put(NS, "k", {"text": "fox"})
    assert (scored(store.search(NS, query="fox")), store.outage(), len(live(qdrant_server))) == (["k"], None, 1)


@pytest.mark.parametrize("trouble", ["stopped", "paused"])
def test_while_qdrant_is_away_sql_answers_and_then_it_catches_up(qdrant_server, store, trouble, monkeypatch, caplog):
    monkeypatch.setattr(follower, "RETRY_SECONDS", 600)
    with getattr(qdrant_server, trouble)():
        store.batch([PutOp(NS, "first", None), *(PutOp(NS, word, {"text": f"{word} den"}) for word in ("fox", "owl"))])
        stood_in = store.search(NS, query="owl"), store._rank("owl den", None, [Pool([NS], 5)])[0]
        assert keys(stood_in[0]) == keys(stood_in[1]) == ["owl", "fox"]
        scores = keyword_scores(store, "owl den", Pool([NS], 5))
        assert qdrant_server.url in store.outage()
        assert qdrant_server.url in caplog.text
        assert not store.scrub()
        monkeypatch.setattr(search, "LARGEST_SCAN", 1)
        with pytest.raises(UnavailableError, match="Qdrant at"):
            store.search(NS, query="owl")
    store.prepare()
    assert (store.outage(), len(live(qdrant_server))) == (None, 2)
    assert [item.score for item in store.search(NS, query="owl")] == [item.score for item in stood_in[0]]
    assert keyword_scores(store, "owl den", Pool([NS], 5)) == pytest.approx(scores)


def test_writes_reach_the_server_without_a_search(qdrant_server, open_store, monkeypatch):
    monkeypatch.setattr(follower, "RETRY_SECONDS", 0.01)
    monkeypatch.setattr("langmem_nodes._store.index_manager.POLL_SECONDS", 0.02)
    store = open_store(qdrant=qdrant_server.url)
    with qdrant_server.stopped():
        store.put(NS, "k", {"text": "fox"})
        eventually(store.outage)
    eventually(lambda: live(qdrant_server))
    store.close()
    with open_store(qdrant=qdrant_server.url) as only_deletes:
        only_deletes.delete(NS, "k")
    assert not live(qdrant_server)


@pytest.mark.parametrize("later", [None, {"text": "newer"}])
def test_a_request_that_lands_late_undoes_nothing(qdrant_server, store, later):
    qdrant_server.fail("upsert", "late")
    store.put(NS, "first", {"text": "older"})
    store.prepare()
    store.batch([PutOp(NS, "first", later)])
    store.prepare()
    before = [point.vector["first"] for point in live(qdrant_server)]
    qdrant_server.deliver_late()
    assert [point.vector["first"] for point in live(qdrant_server)] == before
    assert len(before) == bool(later)


def test_markers_of_removed_points_are_purged(qdrant_server, open_store, monkeypatch):
    monkeypatch.setattr("langmem_nodes._store.index_manager.POLL_SECONDS", 0.02)
    monkeypatch.setattr(server, "MARKER_SECONDS", 0)
    store = open_store(qdrant=qdrant_server.url)
    store.batch([PutOp(NS, word, {"text": word}) for word in ("fox", "owl")])
    store.prepare()
    store.delete(NS, "fox")
    store.prepare()
    # The owl, and the point that holds the collection's mark.
    eventually(lambda: len(qdrant_server.collections["langmem"].points()) == 2)


def test_a_lost_or_emptied_collection_is_rebuilt(qdrant_server, store, open_store):
    qdrant_server.lose_everything()
    assert (scored(store.search(NS, query="first")), store.outage()) == (["first"], None)
    qdrant_server.collections["langmem"].delete({"points": [point.id for point in live(qdrant_server)]})
    assert scored(open_store(qdrant=qdrant_server.url).search(NS, query="first")) == ["first"]
    assert (scored(store.search(NS, query="first")), store.outage()) == (["first"], None)


def test_a_collection_that_missed_trimmed_removals_is_rebuilt(qdrant_server, store, open_store, monkeypatch):
    monkeypatch.setattr(writer, "KEPT_REMOVALS", 2)
    store.close()
    offline = open_store()
    for key in ["first", *map(str, range(9))]:
        offline.put(NS, key, {"text": key})
        offline.delete(NS, key)
    store.prepare()
    assert not live(qdrant_server)


def test_reindexing_moves_to_a_new_collection_and_resumes_after_an_outage(qdrant_server, store):
    with qdrant_server.stopped(), pytest.raises(UnavailableError, match="again"):
        store.reindex(index(dims=16))
    assert store.reindex(index(dims=16)) == 0
    assert list(qdrant_server.collections) == ["langmem-2"]
    assert (scored(store.search(NS, query="first")), store.outage()) == (["first"], None)


def test_a_new_index_format_rebuilds_without_embedding(qdrant_server, store, open_store, monkeypatch):
    monkeypatch.setattr(server, "FORMAT", server.FORMAT + 1)
    config = index(model="named")
    assert scored(open_store(qdrant=qdrant_server.url, index=config).search(NS, query="first")) == ["first"]
    created = [json.loads(data) for action, _, data in qdrant_server.requests if action == "create"]
    assert [body["metadata"]["langmem_nodes"]["format"] for body in created] == [server.FORMAT - 1, server.FORMAT]
    assert len(config["embed"].documents) <= 1


@pytest.mark.parametrize(
    ("server", "options", "message"),
    [
        ("localhost:6333", {}, "http://host:6333"),
        (6333, {}, "QdrantClient"),
        ("http://127.0.0.1", {"collection": "a/b"}, "collection='a/b'"),
        ("http://127.0.0.1", {"shards": 0}, "shards=0"),
        ("http://127.0.0.1", {"write_consistency": 2}, "replicas"),
    ],
)
def test_wrong_options_are_named(server, options, message):
    with pytest.raises(SetupError, match=message):
        QdrantOptions(server, **options)


def test_an_erase_on_a_full_node_deletes_the_vectors_and_says_why_it_is_not_done(qdrant_server, open_store):
    with Memory(store=open_store(qdrant=qdrant_server.url)) as memory:
        memory.user("ada").remember("The van is blue")
        memory.store.prepare()
        qdrant_server.full = True
        (problem,) = memory.user("ada").erase().not_reached
    assert ("is full" in problem, live(qdrant_server)) == (True, [])
