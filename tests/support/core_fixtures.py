from datetime import UTC, datetime, timedelta

import pytest


class Clock:
    """A clock that moves only when told to."""

    def __init__(self, now=datetime(2024, 3, 1, 9, tzinfo=UTC)):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, **span):
        self.now += timedelta(**span)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def make_memory(tmp_path, clock):
    """Builds a `Memory` (on one folder, unless given a store) and closes it after the test."""
    from langmem_nodes import Memory

    made = []

    def make(store=None, **options):
        made.append(Memory(tmp_path / "memory" if store is None else store, **{"clock": clock, **options}))
        return made[-1]

    yield make
    for memory in made:
        memory.close()


@pytest.fixture
def memory(make_memory):
    return make_memory()


@pytest.fixture
def ada(memory):
    return memory.user("ada")
