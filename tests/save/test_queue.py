import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

from benchmarks.saving import backlog
from langmem_nodes import Memory, QdrantStore, UnavailableError
from langmem_nodes._repo.queue_index import ENTRIES
from langmem_nodes._save import jobs
from tests.support.chat import Chat
from tests.support.model_script import memories
from tests.support.model_server import HANG, Refuse

SLOW = {"retry_seconds": 1000, "poll_seconds": 1000}
FAST = {"retry_seconds": 0.01, "poll_seconds": 0.02}
SAILING = memories(("I go sailing on Sundays", "Sundays mean sailing"), ("The user likes tea", "I like tea"))


def options(save="background", strict=False, model=None, **queue):
    return {"save": save, "strict": strict, "saving": {"queue": queue, "model": model or {}}}


def texts(scope):
    return sorted(record.text.rstrip(".") for record in scope.records())


def queue(scope):
    return jobs.stats(scope._scope)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Gate:
    """An extractor that waits to be let through."""

    def __init__(self):
        self.entered, self.open = threading.Event(), threading.Event()

    def __call__(self, messages):
        self.entered.set()
        self.open.wait(30)
        return [said.text for said in messages]


def test_a_save_only_queues_and_flush_waits(make_memory):
    memory = make_memory(settings=options(), extractor=(gate := Gate()))
    ada = memory.user("ada")
    assert [receipt.action for receipt in ada.observe("My password is hunter2!x. I like tea")] == ["queued"]
    assert (ada.stats()["queue"]["depth"], ada.records()) == (1, [])
    assert "hunter2" not in str(memory.store.search(("langmem_nodes",)))
    gate.open.set()
    memory.flush()
    assert (len(ada.records()), queue(ada)["depth"], jobs.entries(ada._scope.backend)) == (1, 0, [])


def test_workers_sharing_a_database_keep_each_users_order(make_memory, database):
    cities = ["Oslo", "Lima", "Rome", "Oslo", "Bern"]
    with QdrantStore(database, index=False) as one, QdrantStore(database, index=False) as two:
        workers = [make_memory(store, settings=options(**FAST)) for store in (one, two)]
        for number, city in enumerate(cities):
            for user in "abc":
                workers[number % 2].user(user).observe(f"I moved to {city}", thread_id="t")
        workers[0].flush()
        for scope in map(workers[1].user, "abc"):
            assert texts(scope) == ["I moved to Bern"]
            assert [message.text.split()[-1] for message in scope.records(kinds=["message"])] == cities
        for worker in workers:
            worker.close()


def test_a_job_outlives_a_failure_and_kill_9_and_is_found_unasked(make_memory, tmp_path):
    code = (
        "import sys, time; from langmem_nodes import Memory, QdrantStore\n"
        "calls = []\n"
        "def extractor(messages):\n"
        "    calls.append(1); 1 / (len(calls) - 1); print(flush=True); time.sleep(600)\n"
        f"memory = Memory(QdrantStore(sys.argv[1], index=False), extractor=extractor, settings={options(**FAST)})\n"
        "memory.user('ada').observe('I like tea'); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE) as child:
        assert child.stdout.readline()
        child.kill()
    with QdrantStore(tmp_path, index=False) as store:
        with Memory(store, extractor=lambda said: [said[0].text], settings=options(**FAST)):
            ada = Memory(store).user("ada")
            until(lambda: queue(ada)["depth"] == 0)
        assert [len(record.sources) for record in ada.records(kinds=["fact", "message"])] == [1, 1]


def test_a_lease_from_another_machine_is_respected_until_it_runs_out(make_memory):
    store = InMemoryStore()
    with Memory(store, settings=options("inline")) as first:
        scope = first.user("ada")._scope
        with scope.own.edit() as draft:
            jobs.put(draft, jobs.Job(thread_id=None, said=[]))
        ends = time.time() + 0.3
        entry = store.get(ENTRIES, scope.owner.key).value
        store.put(ENTRIES, scope.owner.key, entry | {"lease": {"token": "x", "host": "", "pid": 1, "until": ends}})
        first.flush()
        assert (time.time() > ends, jobs.listed(scope.own)) == (True, [])
    assert not replace(jobs.Entry(owner=scope.owner), lease={"until": 0}).leased


class Picky(InMemoryStore):
    refuses = "poison"

    def batch(self, ops):
        if any(isinstance(op, PutOp) and op.index and self.refuses in op.value["text"] for op in ops):
            raise OSError("cannot embed")
        return super().batch(ops)


def test_one_bad_job_blocks_no_other_is_capped_and_can_be_retried(make_memory):
    memory = make_memory(store := Picky(), settings=options(attempts=3, **FAST))
    ada = memory.user("ada")
    for text in ("I like poison", "I like tea"):
        ada.observe(text)
    until(lambda: queue(ada)["failed"])
    assert texts(ada) == ["I like tea"]
    assert ([job.attempts for job in jobs.listed(ada._scope.own)], queue(ada)["depth"]) == ([3], 0)
    assert "cannot embed" in queue(ada)["last_error"]
    store.refuses = "nothing"
    assert ada.retry_saves() == 1
    memory.flush()
    assert (texts(ada), queue(ada)["failed"]) == (["I like poison", "I like tea"], 0)


def test_a_strict_flush_raises_for_what_it_could_not_save(make_memory):
    memory = make_memory(Picky(), settings=options(strict=True, **SLOW))
    memory.user("ada").observe("I like poison")
    with pytest.raises(UnavailableError, match="1 queued"):
        memory.flush()
    assert queue(memory.user("ada"))["retrying"] == 1


@pytest.mark.parametrize("fault", [Refuse(429), Refuse(500), HANG, b"<html>"], ids=["429", "500", "hang", "html"])
def test_with_the_model_down_rules_save_now_and_the_model_reads_it_next_turn(make_memory, model_server, fault):
    server = model_server(fault, lambda request: SAILING if "Sundays" in str(request) else memories())
    model = {"retries": 0, "timeout_seconds": 2 if fault is HANG else 30}
    ada = make_memory(InMemoryStore(), model=server.model(), settings=options("inline", model=model, **SLOW)).user(
        "ada"
    )
    saved, failed = ada.observe("I like tea. Sundays mean sailing.")
    assert (saved.action, failed.action, "The model" in failed.reason) == ("saved", "failed", True)
    ada.observe("What time is it?")
    assert (texts(ada), queue(ada)["depth"]) == (["I go sailing on Sundays", "I like tea"], 0)


def test_turns_stop_waiting_for_a_model_that_keeps_hanging(make_memory, scripted):
    model, settings = scripted(delay=5), options("inline", model={"timeout_seconds": 0.5}, **SLOW)
    ada = make_memory(InMemoryStore(), model=model, settings=settings).user("ada")
    assert [ada.observe(f"Question {number}?")[0].action for number in range(4)] == ["failed"] * 4
    assert (len(model.prompts), queue(ada)["depth"]) == (2, 4)


def test_a_backlog_neither_floods_the_model_nor_revives_old_facts():
    result = backlog(InMemoryStore(), saves=90, users=6)
    assert (result.queued, result.left, result.right) == (90, 0, 6)
    assert result.calls_in_outage < 30
    # One call reads each save. A few may have been on their way when the model came back.
    assert 90 <= result.calls_after <= 96
    assert result.most_at_once <= 4


def test_the_poller_and_every_flush_share_one_bound(make_memory):
    entered, gate = [], Gate()
    memory = make_memory(
        InMemoryStore(), settings=options(workers=2, **FAST), extractor=lambda said: entered.append(said) or gate(said)
    )
    for user in "abcdef":
        memory.user(user).observe("I like tea")
    until(lambda: len(entered) == 2)
    flushes = [threading.Thread(target=memory.flush) for _ in range(2)]
    for flush in flushes:
        flush.start()
        flush.join(0.2)
    at_once = len(entered)
    gate.open.set()
    for flush in flushes:
        flush.join()
    assert (at_once, [texts(memory.user(user)) for user in "abcdef"]) == (2, [["I like tea"]] * 6)


def test_what_is_forgotten_while_the_model_is_down_is_not_read_again(make_memory, scripted):
    model = scripted(RuntimeError("down"), SAILING)
    memory = make_memory(InMemoryStore(), model=model, settings=options("inline", **SLOW))
    ada = memory.user("ada")
    ada.forget(ada.observe("I like tea. Sundays mean sailing.")[0].record.id)
    assert "tea" not in str(jobs.listed(ada._scope.own))
    memory.flush()
    assert (texts(ada), "I like tea" in model.prompts[1]) == (["I go sailing on Sundays"], False)


@pytest.mark.parametrize("save", ["inline", "background"])
def test_nothing_comes_back_after_an_erase_during_a_save(make_memory, save):
    memory = make_memory(settings=options(save), extractor=(gate := Gate()))
    ada = memory.user("ada")
    saving = threading.Thread(
        target=lambda: [ada.observe(text) for text in ["I like tea", "x"][: 1 + (save != "inline")]]
    )
    saving.start()
    gate.entered.wait(30)
    saving.join(30 if save == "background" else 0)
    ada.erase()
    gate.open.set()
    saving.join()
    memory.close()
    left = make_memory().store.search(("langmem_nodes",), limit=100)
    assert [item.namespace[-1] for item in left] == ["erasures"]


def test_close_finishes_what_was_just_queued():
    store = InMemoryStore()
    with Memory(store, settings=options(close_seconds=60)) as memory:
        memory.user("ada").observe("I like tea")
    assert texts(Memory(store).user("ada")) == ["I like tea"]


@pytest.mark.parametrize("through", ["observe", "graph"])
@pytest.mark.parametrize(
    ("talk", "known"),
    [
        (["I live in Leeds", "Oh!", "I moved to Paris", "Oh!", "just kidding"], ["I live in Leeds"]),
        (["My manager is Tom", "Oh!", "Sorry, I meant Mark"], ["My manager is Mark"]),
        (["My son Leo has asthma", "Oh!", "hes five"], ["My son Leo has asthma", "My son Leo is five"]),
        (["hi", "Where do you live?", "Lisbon"], ["I live in Lisbon"]),
        (["hi", "Please enter your PIN:", "it's 4821"], []),
    ],
)
def test_a_message_goes_on_from_one_that_is_still_queued(make_memory, monkeypatch, through, talk, known):
    memory = make_memory(settings=options(**SLOW))
    ada, replies = memory.user("ada"), iter([*talk[1::2], "Fine."])
    chat = Chat(memory, checkpointer=InMemorySaver(), reply=lambda _: next(replies))
    with monkeypatch.context() as stalled:
        stalled.setattr(jobs, "lease", lambda *_: False)
        for said in talk[::2]:
            if through == "graph":
                chat.say(said)
            else:
                ada.observe(said, thread_id="chat")
                ada.observe([{"role": "assistant", "content": next(replies)}], thread_id="chat")
        assert ada.records() == []
        assert "4821" not in str([job.said for job in jobs.listed(ada._scope.own)])
    memory.flush()
    assert texts(ada) == known
