"""A disk that is full, a folder that is read-only, and a database from a newer version."""

import ctypes
import multiprocessing
import os
import sys
from contextlib import closing, suppress

import pytest
from langgraph.store.base import PutOp

from langmem_nodes._store import edge, follower, schema
from langmem_nodes.errors import SetupError, UnavailableError
from tests.sql.helpers import write
from tests.store.helpers import finish, index, keys, scored

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
NS = ("users", "ada")
_CLONE_NEWNS, _MS_REC, _MS_PRIVATE, _CAPABILITIES_V3 = 0x20000, 0x4000, 0x40000, 0x20080522


def mount_small_disk(folder):
    """A real file system of 48 MB that only this process sees, and that goes when it ends."""
    libc = ctypes.CDLL(None)
    return sys.platform == "linux" and not (
        libc.unshare(_CLONE_NEWNS)
        or libc.mount(None, b"/", None, _MS_REC | _MS_PRIVATE, None)
        or libc.mount(b"tmpfs", bytes(folder), b"tmpfs", 0, b"size=48m")
    )


def obey_file_modes():
    """Root writes anywhere until it gives up its capabilities."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()) == 0


def use_up(folder):
    with (folder / "ballast").open("ab", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(2**16))


def words(numbers):
    return [PutOp(NS, str(n), {"text": f"word{n}"}) for n in numbers]


@pytest.mark.parametrize("kept_from", [0, edge.SMALL], ids=["large index", "small index"])
def test_a_full_disk(open_store, fork, tmp_path, monkeypatch, kept_from):
    monkeypatch.setattr(edge, "SMALL", kept_from)
    monkeypatch.setattr(follower, "RETRY_SECONDS", 0)

    def live_through_it():
        if not mount_small_disk(tmp_path):
            return
        mounted.set()
        store = open_store(index=index(dims=384))
        store.batch(words(range(10)))
        store.prepare()
        store.batch(words(range(10, 100)))

        use_up(tmp_path)
        for use in (lambda: store.batch(words(range(100, 300))), open_store(tmp_path / "new").prepare):
            with pytest.raises(UnavailableError, match="disk is full: free some space"):
                use()
        assert store.get(NS, "7").value == {"text": "word7"}
        # The index has 90 items to take in, and writing to its mapped files now would kill the process.
        assert store.search(NS, query="word77")[0].key == "77"
        assert "is full" in store.outage()

        (tmp_path / "ballast").unlink()
        store.batch(words([100]))
        assert (store.search(NS, query="word100")[0].key, store.outage()) == ("100", None)

        use_up(tmp_path)
        store.close()
        (tmp_path / "ballast").unlink()
        assert sorted(map(int, scored(store.search(NS, query="word1", limit=999)))) == list(range(101))
        open_store(tmp_path / "new").put(NS, "k", {})

    mounted = multiprocessing.get_context("fork").Event()
    finish(fork(live_through_it))
    if not mounted.is_set():
        pytest.skip("needs the right to mount a file system")


@pytest.mark.parametrize("closed", ["folder", "files", "both"])
def test_a_read_only_folder(open_store, fork, tmp_path, closed):
    folder = tmp_path / "memory"

    def let_write(allowed):
        for path in [folder] * (closed != "files") + list(folder.glob("*.sqlite*")) * (closed != "folder"):
            path.chmod(0o755 if allowed else 0o555)

    def try_to_write():
        obey_file_modes()
        used, fresh = open_store(), open_store()
        used.put(NS, "kept", {"text": "fox"})
        used.close()
        let_write(False)
        for store in (used, fresh):
            # A store that was never able to open it is set up wrongly; for any other it is a fault that may pass.
            kind = SetupError if store is fresh and closed != "files" else UnavailableError
            with pytest.raises(kind, match="memory or a file in it is read-only"):
                store.put(NS, "refused", {"text": "owl"})
        let_write(True)
        fresh.put(NS, "later", {"text": "cat"})
        assert scored(used.search(NS, query="fox")) == ["kept", "later"]

    finish(fork(try_to_write))


def test_a_new_store_in_a_read_only_folder(open_store, fork, tmp_path):
    def try_to_create():
        obey_file_modes()
        for place, message in [(folder, "is read-only"), (folder / "below", "Cannot create the folder")]:
            with pytest.raises(SetupError, match=message):
                open_store(place).put(NS, "k", {})

    folder = tmp_path / "closed"
    folder.mkdir(0o555)
    finish(fork(try_to_create))
    assert not list(folder.iterdir())


def test_a_reader_that_may_not_write_beside_a_running_app(open_store, fork, tmp_path):
    def look():
        obey_file_modes()
        reader = open_store()
        assert (scored(reader.search(NS, query="fox")), "store-index" in reader.outage()) == (["k"], True)
        with pytest.raises(UnavailableError, match="Cannot take a lock"), reader.lock(NS):
            pytest.fail("it is held")

    def run_app():
        open_store().put(NS, "k", {"text": "fox"})
        for path in (tmp_path / "memory", *tmp_path.glob("memory/*")):
            path.chmod(0o555)
        started.set()
        multiprocessing.get_context("fork").Event().wait(60)

    started = multiprocessing.get_context("fork").Event()
    fork(run_app)
    assert started.wait(60)
    finish(fork(look))


def test_a_database_from_a_newer_version(database, open_store):
    def change_version(step):
        with write(newer) as connection:
            connection.exec_driver_sql(f"UPDATE langmem_versions SET version = version + {step}")

    with open_store(database) as store:
        store.put(NS, "k", {"text": "fox"})
    with closing(schema.open_database(database)) as newer:
        change_version(1)
        store = open_store(database)
        uses = [store.prepare, store.reindex, store.scrub, store.sweep_ttl, store.list_namespaces]
        for use in (*uses, lambda: store.delete(NS, "k"), lambda: store.search(NS, query="fox")):
            with pytest.raises(SetupError, match=r"newer langmem-nodes \(store schema 4.*Upgrade"):
                use()
        change_version(-1)
    assert keys(store.search(NS)) == scored(store.search(NS, query="fox")) == ["k"]
