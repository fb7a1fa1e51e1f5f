"""What a folder's files are like on disk: who may read them, and when they are flushed."""

import os
import stat
from contextlib import closing

import pytest

from langmem_checkpointers import CompactSaver
from langmem_nodes import QdrantStore
from langmem_nodes._sql import Database, create_file, create_folder, make_private
from tests.sql.helpers import write


@pytest.fixture(params=[0o000, 0o022, 0o277])
def umask(request):
    before = os.umask(request.param)
    yield request.param
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def open_to_others(folder):
    paths = [folder, *folder.rglob("*")]
    return {str(path): oct(mode(path)) for path in paths if mode(path) != (0o700 if path.is_dir() else 0o600)}


def use(store, saver):
    with store.lock(("ada",)):
        store.put(("ada",), "allergy", {"text": "I am allergic to peanuts"})
    saver.list_threads()


def test_a_new_folder_is_private_whatever_the_umask(tmp_path, umask):
    folder = tmp_path / "app" / "data" / "memory"
    with QdrantStore(folder, index=False) as store, CompactSaver(folder) as saver:
        use(store, saver)
        names = {path.name for path in folder.iterdir()}
        assert {"store.sqlite-wal", "store.sqlite-shm", "checkpoints.sqlite-wal", "store-locks"} <= names
        assert open_to_others(tmp_path / "app") == {}
    assert os.umask(umask) == umask


def test_a_folder_that_exists_keeps_its_mode_and_its_other_files(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "store-hours.txt").touch()
    (tmp_path / "store-hours.txt").chmod(0o644)
    with QdrantStore(tmp_path, index=False) as store, CompactSaver(tmp_path) as saver:
        use(store, saver)
        assert open_to_others(tmp_path) == {str(tmp_path): "0o755", str(tmp_path / "store-hours.txt"): "0o644"}


def test_files_that_everyone_could_read_become_private(tmp_path):
    with QdrantStore(tmp_path, index=False) as old_store, CompactSaver(tmp_path) as old_saver:
        use(old_store, old_saver)
        for path in tmp_path.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)
        with QdrantStore(tmp_path, index=False) as store, CompactSaver(tmp_path) as saver:
            assert store.get(("ada",), "allergy").value == {"text": "I am allergic to peanuts"}
            saver.list_threads()
            assert open_to_others(tmp_path) == {}


@pytest.mark.parametrize(("chosen", "lock_mode"), [(0o640, 0o600), (0o660, 0o660)])
def test_a_mode_that_was_chosen_stays(tmp_path, chosen, lock_mode):
    (tmp_path / "store.sqlite").touch()
    (tmp_path / "store.sqlite").chmod(chosen)
    with QdrantStore(tmp_path, index=False) as store, CompactSaver(tmp_path) as saver:
        use(store, saver)
        assert mode(tmp_path / "store.sqlite") == mode(tmp_path / "store.sqlite-wal") == chosen
        assert {mode(path) for path in (tmp_path / "store-locks").iterdir()} == {lock_mode}


def test_a_file_named_by_a_url_is_private_only_if_it_is_new(tmp_path):
    (tmp_path / "app.db").touch()
    (tmp_path / "app.db").chmod(0o644)
    for name in ("app.db", "new.db"):
        with CompactSaver(f"sqlite:///{tmp_path / name}") as saver:
            saver.list_threads()
    assert (mode(tmp_path / "app.db"), mode(tmp_path / "new.db")) == (0o644, 0o600)


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away")
def test_what_root_adds_goes_to_the_databases_owner(tmp_path):
    create_file(database := tmp_path / "store.sqlite")
    os.chown(database, 65534, 65534)
    with QdrantStore(tmp_path, index=False) as store, store.lock(("ada",)):
        assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {65534}


def test_making_a_folder_private_does_not_follow_a_link(tmp_path):
    create_folder(tmp_path / "index")
    (tmp_path / "elsewhere").touch()
    (tmp_path / "elsewhere").chmod(0o644)
    (tmp_path / "index" / "link").symlink_to(tmp_path / "elsewhere")
    make_private(tmp_path / "index")
    assert mode(tmp_path / "elsewhere") == 0o644


def test_sqlite_flushes_each_commit(tmp_path):
    with closing(Database(tmp_path, component="test", migrations=[])) as database, write(database) as connection:
        settings = [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("synchronous", "fullfsync")]
    assert settings == [2, 1]
