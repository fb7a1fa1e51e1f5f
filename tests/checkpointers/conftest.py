import pytest

from langmem_checkpointers import CompactSaver


@pytest.fixture(scope="session")
def kept_urls():
    return {}


@pytest.fixture(params=["folder", "postgres", "mysql"])
def database(request, tmp_path, kept_urls):
    """A database with no threads. Those on servers are emptied and used again, which is much cheaper."""
    if request.param == "folder":
        return str(tmp_path / "memory")
    if request.param not in kept_urls:
        kept_urls[request.param] = request.getfixturevalue(f"{request.param}_server").fresh_url()
    url = kept_urls[request.param]
    with CompactSaver(url) as saver, saver._storage.connect("write") as sql:
        for table in ("threads", "thread_marks", "checkpoints", "checkpoint_writes", "checkpoint_items", "transcripts"):
            sql.run(f"DELETE FROM langmem_{table}")
    return url
