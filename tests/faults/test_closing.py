"""`close` does not wait for a database that takes no writes."""

from concurrent.futures import ThreadPoolExecutor

from tests.faults.rig import RemoteStore
from tests.support.chat import Chat


def recalled_by(memory, users):
    for user in users:
        memory.user(user).remember("I live in Oslo")
        Chat(memory).say("Where do I live?", user=user, memory_mode="read")


def test_it_gives_up_the_counts_when_the_database_hangs(make_memory, caplog):
    memory = make_memory(store := RemoteStore(), settings={"saving": {"queue": {"close_seconds": 0.1}}})
    recalled_by(memory, ["ada", "bo"])
    with ThreadPoolExecutor() as pool, store.writes.paused():
        pool.submit(memory.close).result(timeout=20)
    assert caplog.text.count("saving.queue.close_seconds") == 1


def test_it_writes_every_users_counts_otherwise(make_memory):
    recalled_by(memory := make_memory(store := RemoteStore()), ["ada", "bo"])
    memory.close()
    for user in map(make_memory(store).user, ["ada", "bo"]):
        assert user.records()[0].access_count == 1 and len(user.turns()) == 1
