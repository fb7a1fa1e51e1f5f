"""Work in stages gives what `within` would give, stage by stage, whichever calls hang or fail."""

import threading
import time
from contextvars import ContextVar

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.store.memory import InMemoryStore

from langmem_nodes import Memory, SetupError, UnavailableError
from langmem_nodes.recall import deadline

SHORT, LONG = 0.02, 60


def view_of(memory):
    return memory.user("ada")._view


def quick(**more):
    return Memory(InMemoryStore(), settings={"recall": {"deadline_seconds": 10 * SHORT}, **more})


def caller_leaves(*_):
    raise KeyboardInterrupt


def fail():
    raise UnavailableError("It is down.")


@settings(max_examples=40)
@given(st.lists(st.sampled_from([(), *map(tuple, ["a", "f", "h", "aa", "af", "fa", "fh", "hh"])]), max_size=5))
def test_each_stage_is_answered_once_and_in_order(plan):
    """A call answers, fails or hangs. Those that hang are let go while the work goes on."""
    seen = []

    def work():
        for stage in plan:
            release = threading.Event()
            ways = {"a": lambda: "answer", "f": fail, "h": release.wait}
            calls = {f"{way}{n}": ways[way] for n, way in enumerate(stage)}
            results, down = yield from deadline.stage(calls, SHORT if "h" in stage else LONG)
            release.set()
            seen.append((results, {name: "no answer" in why for name, why in down.items()}))
        return "done"

    with quick() as memory:
        assert deadline.in_stages(view_of(memory), work()) == "done"
    assert seen == [
        (
            {f"a{n}": "answer" for n, way in enumerate(stage) if way == "a"},
            {f"{way}{n}": way == "h" for n, way in enumerate(stage) if way != "a"},
        )
        for stage in plan
    ]


def test_calls_that_end_right_at_their_deadline_never_run_the_work_twice():
    seen = []

    def work():
        for n in range(60):
            results, down = yield from deadline.stage({f"call {n}": lambda: threading.Event().wait(SHORT)}, SHORT)
            seen.append((n, len(results) + len(down)))

    with quick() as memory:
        deadline.in_stages(view_of(memory), work())
    assert seen == [(n, 1) for n in range(60)]


def test_one_thread_does_it_all_until_a_call_hangs_and_each_has_the_callers_context():
    who, never = ContextVar("who"), threading.Event()
    who.set("ada")

    def where():
        results, _ = yield from deadline.stage({"look": lambda: (threading.current_thread(), who.get())}, LONG)
        return results["look"]

    def work():
        before = [(yield from where()), (yield from where())]
        yield from deadline.stage({"hang": never.wait}, SHORT)
        return *before, (yield from where())

    with quick() as memory:
        first, second, third = deadline.in_stages(view_of(memory), work())
    never.set()
    assert first == second != third
    assert first[1] == third[1] == "ada"


@pytest.mark.parametrize("way", ["hangs", "fails", "wrong set-up"])
def test_what_must_be_raised_reaches_the_caller(way):
    never = threading.Event()

    def misconfigured():
        raise SetupError("It is set up wrongly.")

    calls = {"store": {"hangs": never.wait, "fails": fail, "wrong set-up": misconfigured}[way]}
    strict = way != "wrong set-up"
    with quick(strict=strict) as memory, pytest.raises(UnavailableError if strict else SetupError):
        deadline.in_stages(view_of(memory), deadline.stage(calls, SHORT if way == "hangs" else LONG))
    never.set()


def test_a_close_during_a_call_does_not_fail_it():
    with quick() as memory:
        view, calls = view_of(memory), {"store": memory.close}
        assert deadline.in_stages(view, deadline.stage(calls, LONG)) == ({"store": None}, {})
        assert deadline.within(view, calls, LONG) == ({"store": None}, {})


def test_the_work_stops_when_its_caller_is_interrupted(monkeypatch):
    release, ended, seen = threading.Event(), threading.Event(), []

    def work():
        try:
            yield from deadline.stage({"slow": release.wait}, LONG)
            seen.append("went on")
        finally:
            ended.set()

    monkeypatch.setattr(deadline._Relay, "watch", caller_leaves)
    with quick() as memory:
        with pytest.raises(KeyboardInterrupt):
            deadline.in_stages(view_of(memory), work())
        release.set()
        ended.wait(0.5)
    assert not seen


def test_a_deadline_holds_in_a_test_that_has_frozen_the_clock(monkeypatch):
    never = threading.Event()
    monkeypatch.setattr(time, "monotonic", lambda: 1000.0)
    with quick() as memory:
        _, down = deadline.in_stages(view_of(memory), deadline.stage({"store": lambda: never.wait(20)}, SHORT))
    never.set()
    assert "no answer" in down["store"]
