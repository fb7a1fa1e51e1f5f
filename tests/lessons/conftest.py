import pytest
from langgraph.store.memory import InMemoryStore


@pytest.fixture
def plain(make_memory):
    """Builds a `Memory` on a store with no index, for tests that embed nothing."""
    return lambda **options: make_memory(InMemoryStore(), **options)
