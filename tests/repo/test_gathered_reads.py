"""Reads that are made as one are never older than the block's last lock or write."""

import contextvars

import pytest
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore

from langmem_nodes._repo import Backend

A, B, ABSENT, UNLISTED = ((("notes",), key) for key in ("a", "b", "absent", "unlisted"))


class Counting(InMemoryStore):
    reads, after_read = 0, None

    def batch(self, ops):
        results = super().batch(ops)
        if isinstance(ops[0], GetOp):
            self.reads += 1
            call, self.after_read = self.after_read, None
            if call:
                call()
        return results


@pytest.fixture
def backend():
    backend = Backend(Counting())
    backend.write([PutOp(*A, {"n": 1}), PutOp(*B, {}), PutOp(*UNLISTED, {"n": 3})])
    return backend


def test_the_first_read_brings_all_that_is_expected(backend):
    with backend.gathering([A, B, ABSENT]):
        assert backend.store.reads == 0
        assert backend.get([A]) == {A: {"n": 1}}
        assert backend.get([ABSENT, B]) == {B: {}} and backend.store.reads == 1
        assert backend.get_one(*UNLISTED) == backend.get_one(*UNLISTED) == {"n": 3} and backend.store.reads == 2
        assert Backend(InMemoryStore()).get([A]) == {}


def test_under_a_lock_it_sees_what_the_last_holder_wrote(backend):
    with backend.gathering([A, B]):
        backend.get([B])
        backend.store.put(*A, {"n": 2})
        with backend.lock(("notes",)):
            assert backend.get([A]) == {A: {"n": 2}}


def test_an_answer_that_was_on_its_way_when_the_lock_was_taken_is_not_kept(backend):
    def meanwhile():
        backend.store.put(*A, {"n": 2})
        with backend.lock(("notes",)):
            pass

    with backend.gathering([A]):
        backend.store.after_read = meanwhile
        assert backend.get_one(*A) == {"n": 1}
        assert backend.get_one(*A) == {"n": 2}


@pytest.mark.parametrize("is_nested", [False, True])
def test_it_sees_its_own_writes(backend, is_nested):
    with backend.gathering([A, ABSENT]):
        backend.get([A])
        with backend.gathering([]) if is_nested else backend.lock(("notes",)):
            backend.get([A])
            Backend(backend.store).write([PutOp(*A, None), PutOp(*ABSENT, {"n": 4})])
        assert backend.get([A, ABSENT]) == {ABSENT: {"n": 4}}


def test_a_thread_that_outlives_the_block_reads_afresh(backend):
    with backend.gathering([A]):
        backend.get([A])
        context = contextvars.copy_context()
    backend.store.put(*A, {"n": 2})
    assert context.run(backend.get_one, *A) == {"n": 2}
