import threading

import pytest

from langmem_nodes._core.deadlines import Deadlines, LateError
from langmem_nodes._core.relay import Step, relay
from langmem_nodes.errors import UnavailableError


@pytest.fixture
def released():
    event = threading.Event()
    yield event
    event.set()


def each_of(*steps):
    outcomes = []
    for step in steps:
        outcomes.append((yield step))
    return outcomes


def test_calls_that_end_in_time_share_one_thread_that_is_not_the_callers():
    steps = each_of(*(Step({name: threading.get_ident}, 60) for name in "abc"))
    threads = {thread for results, _ in relay(steps, Deadlines(), 60) for thread in results.values()}
    assert len(threads) == 1
    assert threading.get_ident() not in threads


def test_the_steps_after_a_late_call_go_on_without_it_and_are_not_taken_twice(released):
    calls, ended = [], threading.Event()

    def hang():
        released.wait()
        ended.set()

    steps = each_of(
        Step({"first": lambda: 1}, 60), Step({"slow": hang}, 0.05), Step({"last": lambda: calls.append(1)}, 60)
    )
    deadlines = Deadlines()
    first, slow, last = relay(steps, deadlines, 0.05)
    assert (first, last) == (({"first": 1}, {}), ({"last": None}, {}))
    assert isinstance(slow[1]["slow"], LateError)
    assert deadlines.has_overdue("slow")
    released.set()
    assert ended.wait(10)
    assert calls == [1]


def test_a_service_that_keeps_hanging_is_no_longer_called(released):
    calls, deadlines = [], Deadlines()
    step = Step({"slow": lambda: (calls.append(1), released.wait())}, 0.01)
    outcomes = relay(each_of(*[step] * 30), deadlines, 0.01)
    assert all(isinstance(failures["slow"], LateError) for _, failures in outcomes)
    assert len(calls) < 20


def test_an_outage_is_an_outcome_and_a_bug_is_raised():
    def fail(error):
        raise error

    outage = UnavailableError("Down.")
    assert relay(each_of(Step({"a": lambda: fail(outage)}, 60)), Deadlines(), 60) == [({}, {"a": outage})]
    with pytest.raises(KeyError):
        relay(each_of(Step({"a": lambda: fail(KeyError())}, 60)), Deadlines(), 60)


def test_the_calls_of_one_step_run_side_by_side():
    both = threading.Barrier(2, timeout=10)
    ((results, failures),) = relay(each_of(Step({"a": both.wait, "b": both.wait}, 60)), Deadlines(), 60)
    assert (sorted(results.values()), failures) == ([0, 1], {})
