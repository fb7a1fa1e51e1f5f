"""How long the inspector's calls take, with many users and one very large memory; and the turn log's cost.

python -m benchmarks.inspector [--users 2000] [--records 20000] [--folder KEEP]
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import httpx
from langgraph.store.base import PutOp

from benchmarks.turn import DEEDS, PLACES, THINGS
from langmem_checkpointers import CompactSaver
from langmem_nodes import Kind, Memory, QdrantStore, Record, Source
from langmem_nodes._repo import Owner
from langmem_nodes.records import record_id
from langmem_nodes.server import create_app
from tests.support.chat import Chat
from tests.support.http_server import TOKEN, running

ADA = "/v1/users/ada"
CALLS = {
    "The list of users": "/v1/users",
    "Searching users": "/v1/users?q=r-77",
    "The tenants": "/v1/tenants",
    "A user's counts": ADA,
    "The profile": f"{ADA}/profile",
    "People": f"{ADA}/people",
    "Open tasks": f"{ADA}/due",
    "A page of records": f"{ADA}/records",
    "A page of one kind": f"{ADA}/records?kind=preference",
    "Filtering by common words": f"{ADA}/records?q=piano+Lima",
    "Filtering by a word that no record has": f"{ADA}/records?q=zeppelin",
    "Pending records": f"{ADA}/records?status=pending",
    "The timeline": f"{ADA}/records?kind=fact&kind=preference&kind=decision&status=any&limit=300",
    "Twenty turns": f"{ADA}/turns?limit=20",
    "The queue": "/v1/queue",
}


def fill(space, size):
    """A fifth facts, a tenth preferences, the rest events, over two years. Written in bulk, with nothing compared."""
    chance, now = random.Random(1), datetime.now(UTC)
    for first in range(0, size, 2000):
        with space.edit() as draft:
            for n in range(first, min(first + 2000, size)):
                kind = [Kind.FACT, Kind.FACT, Kind.PREFERENCE, *[Kind.EVENT] * 7][n % 10]
                text = f"I {chance.choice(DEEDS)} the {chance.choice(THINGS)} in {chance.choice(PLACES)}, job {n}"
                at = now - timedelta(days=chance.uniform(0, 700))
                draft.put(Record(id=record_id(kind, n), text=text, kind=kind, created_at=at, source=Source(at=at)))


def build(folder, users, records):
    with QdrantStore(folder, index=False) as store, Memory(store) as memory, CompactSaver(folder) as saver:
        chat = Chat(memory, checkpointer=saver)
        chat.say("I live in Oslo. My sister Maya lives in Lisbon.", user="model", thread="model")
        # Every other user is a copy of this one's items, so each has all the sections that a real turn makes.
        items = memory.store.search(Owner(None, "model").root, limit=1000)
        for first in range(0, users, 200):
            roots = [Owner(f"tenant-{n % 100}", f"user-{n}").root for n in range(first, min(first + 200, users))]
            memory.store.batch(
                PutOp((*root, *item.namespace[len(root) :]), item.key, item.value, index=False)
                for root in roots
                for item in items
            )
        fill(memory.user("ada")._scope.own, records)
        for number in range(20):
            chat.say(f"I need to call the plumber about job {number}. Where is the boiler kept?")
        chat.say("Maybe I should learn Portuguese. My sister Maya lives in Lisbon.")


def timed(call):
    wall, cpu = time.perf_counter(), time.process_time()
    call()
    return 1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu)


def medians(times):
    return " | ".join(f"{statistics.median(column):,.1f}" for column in zip(*times, strict=True))


def turn_log_cost(turns=100):
    """The same turns with the log and without, taken in alternation, with the real embedder."""
    chance, chats, times = random.Random(2), {}, {0: [], 200: []}
    with ExitStack() as opened:
        for most in times:
            folder = opened.enter_context(tempfile.TemporaryDirectory())
            memory = opened.enter_context(Memory(folder, settings={"tiers": {"max_turns": most}}))
            chats[most] = Chat(memory, checkpointer=opened.enter_context(CompactSaver(folder)))
        for number in range(turns):
            text = f"I {chance.choice(DEEDS)} the {chance.choice(THINGS)} in {chance.choice(PLACES)} yesterday."
            for most in chance.sample(list(times), 2):
                times[most].append(timed(partial(chats[most].say, text, thread=str(number // 10))))
        entries = memory.store.search(Owner(None, "ada").namespace("turnlog"), limit=turns + 1)
        size = statistics.mean(len(json.dumps(entry.value, separators=(",", ":"))) for entry in entries)
    print(f"| A turn without the log | {medians(times[0])} |\n| A turn with it | {medians(times[200])} |")
    print(f"\nAn entry has {size:,.0f} bytes of JSON on average.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--users", type=int, default=2000)
    parser.add_argument("--records", type=int, default=20_000)
    parser.add_argument("--folder", help="keep the memory here, and use it again if it exists")
    options = parser.parse_args()
    with ExitStack() as opened:
        folder = Path(options.folder or opened.enter_context(tempfile.TemporaryDirectory()))
        if not (folder / "store.sqlite").exists():
            build(folder, options.users, options.records)
        memory = opened.enter_context(Memory(opened.enter_context(QdrantStore(folder, index=False))))
        url = opened.enter_context(running(create_app(memory, token=TOKEN)))
        headers = {"Authorization": f"Bearer {TOKEN}"}
        api = opened.enter_context(httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120))
        print("| Call | Wall, ms | CPU, ms |\n|---|---|---|")
        for name, path in CALLS.items():
            times = [timed(lambda path=path: api.get(path).raise_for_status()) for _ in range(3)]
            print(f"| {name} | {medians(times)} |", flush=True)
    turn_log_cost()


if __name__ == "__main__":
    main()
