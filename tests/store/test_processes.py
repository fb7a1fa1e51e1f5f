"""Several real processes on one database, some forked and some killed."""

import multiprocessing
import os
import random
import signal
import time

import pytest
from langgraph.store.base import PutOp

from langmem_nodes._store import edge, index_manager, locks
from tests.store.helpers import eventually, finish, keys, scored

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
NS = ("shared",)


def test_forked_workers_share_a_store_that_was_in_use(database, open_store, fork):
    store = open_store(database)
    store.put(NS, "parent", {"text": "parent", "n": 0})
    with store.lock(NS):
        assert scored(store.search(NS, query="parent")) == ["parent"]

    def work(name):
        for _ in range(10):
            with store.lock(NS):
                n = store.get(NS, "parent").value["n"]
                assert not n or store.search(NS, query=f"word{n}")[0].key == str(n)
                put = PutOp(NS, str(n + 1), {"text": f"word{n + 1}"})
                store.batch([put, PutOp(NS, "parent", {"text": "parent", "n": n + 1})])
        assert store.outage() is None

    finish(*[fork(work, name) for name in "abc"])
    assert (store.search(NS, query="word30")[0].key, store.outage()) == ("30", None)


def test_four_processes_create_one_database_at_once(open_each, fork):
    def create(name):
        with open_each() as store:
            start.wait(60)
            store.put(NS, name, {"text": name})
            assert (store.search(NS, query=name)[0].key, store.outage()) == (name, None)

    start = multiprocessing.get_context("fork").Barrier(4)
    finish(*[fork(create, name) for name in "abcd"])
    assert sorted(scored(open_each().search(NS, query="a"))) == list("abcd")


def test_scrub_succeeds_while_another_process_writes(open_store, fork):
    def write():
        for n in range(10**6):
            store.put(NS, str(n % 50), {"text": f"{n:9000}"})

    store = open_store(index=False)
    store.batch([PutOp(("large",), str(n), {"text": "x" * 2**20}) for n in range(5)])
    fork(write)
    eventually(lambda: store.get(NS, "0"))
    assert all(store.scrub() for _ in range(3))


def test_a_killed_holder_lets_go_of_its_lock(database, open_store, fork):
    store = open_store(database)

    def die_holding():
        with store.lock(NS):
            store.put(NS, "held", {})
            os.kill(os.getpid(), signal.SIGKILL)

    fork(die_holding).join(60)
    with store.lock(NS):
        assert keys(store.search(NS)) == ["held"]


def test_a_child_forked_under_a_lock_does_not_keep_it_after_the_holder_dies(open_store, fork, monkeypatch):
    monkeypatch.setattr(locks, "WAIT_SECONDS", 2)
    store, (reading, writing) = open_store(), os.pipe()

    def fork_and_die():
        with store.lock(NS):
            if not os.fork():
                os.close(writing)
                os.read(reading, 1)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)

    holder = fork(fork_and_die)
    eventually(lambda: holder.exitcode is not None)
    try:
        with store.lock(NS):
            assert holder.exitcode == -signal.SIGKILL
    finally:
        os.close(reading)
        os.close(writing)


def test_no_acknowledged_write_is_lost_to_kill_9(database, open_store, fork, tmp_path, monkeypatch):
    # Index folders are kept and sealed all the time, so that kills land in every phase of that too.
    monkeypatch.setattr(edge, "SMALL", 0)
    monkeypatch.setattr(index_manager, "POLL_SECONDS", 0.005)
    acknowledged, chance = tmp_path / "acknowledged", random.Random(0)
    acknowledged.touch()

    def write(name):
        store = open_store(database)
        with acknowledged.open("ab", buffering=0) as log:
            for n in range(10**6):
                key = f"{name}x{n}"
                store.batch([PutOp((half,), key, {"text": key}) for half in ("left", "right")])
                log.write(f"{key}\n".encode())
                assert store.search(("left",), query=key, limit=1)[0].key == key
                time.sleep(0.02 * (n % 2))

    writers = [fork(write, f"w{number}") for number in range(3)]
    for number in range(3, 12):
        size = acknowledged.stat().st_size
        while acknowledged.stat().st_size < size + 30:
            assert all(writer.is_alive() for writer in writers)
            time.sleep(0.005)
        time.sleep(chance.uniform(0, 0.03))
        writers.pop(chance.randrange(3)).kill()
        writers.append(fork(write, f"w{number}"))
    for writer in writers:
        writer.kill()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL

    store = open_store(database)
    left, right = (set(scored(store.search((half,), query="x", limit=10**6))) for half in ("left", "right"))
    assert left == right >= set(acknowledged.read_text().split())
    assert all(store.search(("right",), query=key, limit=1)[0].key == key for key in left)
    assert store.outage() is None
    (root,) = tmp_path.rglob("*-index*")
    assert len([path for path in root.iterdir() if path.is_dir()]) <= 2
