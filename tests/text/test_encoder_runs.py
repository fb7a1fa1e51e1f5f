"""A run that is started early is made once, and never leaves its reader waiting or without an error."""

import multiprocessing
import subprocess
import sys
import threading

import pytest

from langmem_nodes._text.bert import States
from langmem_nodes._text.encoder_runs import EncoderRuns


class Encoder:
    """It stops in the run of the id 0 until it is told to go on."""

    def __init__(self):
        self.seen, self.has_begun, self.go_on = [], threading.Event(), threading.Event()

    def __call__(self, ids):
        self.seen.append(int(ids[0]))
        if not ids[0]:
            self.has_begun.set()
            assert self.go_on.wait(20)
        return States(2 * ids, None)


@pytest.fixture
def busy():
    encoder = Encoder()
    runs = EncoderRuns(encoder)
    runs.start([(0, 1)])
    assert encoder.has_begun.wait(20)
    yield encoder, runs
    encoder.go_on.set()


def test_a_reader_waits_for_the_run_that_has_begun(busy):
    encoder, runs = busy
    threading.Timer(0.02, encoder.go_on.set).start()
    assert runs.states((0, 1)).last.tolist() == [0, 2]
    assert encoder.seen == [0]


def test_a_reader_does_not_wait_for_another_texts_run(busy):
    encoder, runs = busy
    runs.start([(5,)])
    assert runs.states((5,)).last.tolist() == [10]
    assert encoder.seen == [0, 5]


def test_a_run_outlasts_the_latest_only_while_it_is_kept():
    runs = EncoderRuns(encoder := Encoder())
    kept = runs.start([(1,)])
    for number in (*range(1, 100), 1, 2):
        runs.states((number,))
    assert [encoder.seen.count(number) for number in (1, 2)] == [1, 2]
    runs.clear()
    assert kept and not len(runs)


def test_a_failure_on_the_other_thread_is_the_readers_too():
    runs = EncoderRuns(lambda ids: 1 / 0)
    runs.start([(1,)])
    with pytest.raises(ZeroDivisionError):
        runs.states((1,))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_run_makes_it_itself(busy):
    encoder, runs = busy

    def use():
        encoder.go_on = threading.Event()
        encoder.go_on.set()
        runs.states((0, 1))

    child = multiprocessing.get_context("fork").Process(target=use, daemon=True)
    child.start()
    child.join(20)
    assert child.exitcode == 0


def test_python_waits_for_a_run_before_it_ends():
    code = (
        "import time; from langmem_nodes._text.encoder_runs import EncoderRuns; "
        "EncoderRuns(lambda ids: (time.sleep(0.3), print('made'))).start([(1,)])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "made\n"
