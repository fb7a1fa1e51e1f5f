import json

import pytest
from langgraph.store.memory import InMemoryStore


@pytest.fixture(scope="session")
def embedder():
    from langmem_nodes import LocalEmbeddings

    return LocalEmbeddings()


@pytest.fixture(params=["folder", "plain"])
def any_memory(request, make_memory, embedder):
    """Builds a `Memory` on our own store, and on one with nothing but `BaseStore`."""
    store = InMemoryStore(index={"dims": embedder.dims, "embed": embedder}) if request.param == "plain" else None
    return lambda **options: make_memory(store, **options)


@pytest.fixture
def stored():
    """Everything in a store as one text, to search for what should be gone."""

    def dump(store):
        items = sorted(([item.namespace, item.key, item.value] for item in store.search((), limit=10**6)), key=str)
        return json.dumps(items, ensure_ascii=False, sort_keys=True)

    return dump


@pytest.fixture
def files_holding(tmp_path):
    def find(text):
        files = (path for path in tmp_path.rglob("*") if path.is_file())
        return [path.name for path in files if text.encode() in path.read_bytes()]

    return find
