"""These tests run on another vendor's store, which they can switch off."""

import pytest

from tests.faults.rig import PATIENT, RemoteStore


@pytest.fixture
def store():
    return RemoteStore()


@pytest.fixture
def memory(make_memory, store):
    return make_memory(store, settings=PATIENT)
