"""QdrantStore on a folder, beside InMemoryStore, SqliteStore and langgraph-store-qdrant.

    python benchmarks/store.py [--items 10000] [--sizes 100000 1000000] [--only peers|scale]

Vectors are synthetic, so no time goes to a model. SqliteStore needs a Python whose sqlite3 can load extensions.
"""

import argparse
import asyncio
import multiprocessing
import random
import sqlite3
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from langchain_core.embeddings import Embeddings
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

from langmem_nodes.store.qdrant_store import QdrantStore

DIMS, PER_USER, BATCH = 384, 1000, 100
WORDS = [f"word{letter}{other}" for letter in "abcdefghijklmnopqrstuvwxyz" for other in range(200)]
WORD_ODDS = np.cumsum(1 / np.arange(1, len(WORDS) + 1)).tolist()


class SyntheticEmbeddings(Embeddings):
    """The number that ends a text picks its vector: a topic, plus something of its own."""

    model = "synthetic"

    def __init__(self):
        self._parts = np.random.default_rng(0).standard_normal((3, 1009, DIMS), dtype=np.float32)

    def embed_documents(self, texts):
        numbers = np.array([int(text.rpartition(" ")[2]) for text in texts])
        topics, first, second = self._parts
        return (topics[numbers % 37] + first[numbers % 1009] + second[numbers // 1009 % 1009]).tolist()

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def index():
    return {"embed": SyntheticEmbeddings(), "dims": DIMS, "fields": ["text"]}


def batches(count, per_user):
    chance = random.Random(0)
    for start in range(0, count, BATCH):
        yield [
            PutOp(
                ("users", str(n // per_user)),
                str(n),
                {
                    "text": f"{' '.join(chance.choices(WORDS, cum_weights=WORD_ODDS, k=12))} {n}",
                    "kind": chance.choice(["fact", "event", "task"]),
                    "importance": round(chance.random(), 2),
                },
            )
            for n in range(start, min(start + BATCH, count))
        ]


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def query(number):
    """Never the same twice, so that no cache answers."""
    return f"query {1_000_003 + 7919 * number}"


def open_peers(folder):
    from langgraph.store.sqlite import SqliteStore

    stores = {"QdrantStore": QdrantStore(folder / "ours", index=index()), "InMemoryStore": InMemoryStore(index=index())}
    connection = sqlite3.connect(folder / "peer.sqlite", check_same_thread=False, isolation_level=None)
    if hasattr(connection, "enable_load_extension"):
        stores["SqliteStore"] = SqliteStore(connection, index={**index(), "text_fields": ["text"]})
        stores["SqliteStore"].setup()
    else:
        print("SqliteStore is left out: this Python's sqlite3 cannot load extensions.")
    try:
        from langgraph.store.qdrant import QdrantStore as OfficialStore
        from qdrant_client import QdrantClient
    except ImportError:
        print("langgraph-store-qdrant is left out: it is not installed.")
    else:
        warnings.filterwarnings("ignore", ".*local Qdrant")
        stores["langgraph-store-qdrant"] = OfficialStore(QdrantClient(":memory:"), index=index())
        stores["langgraph-store-qdrant"].setup()
    return stores


def beside_peers(folder, count, searches):
    stores, everything = open_peers(folder), ("users", "0")
    ours = stores["QdrantStore"]
    ours.prepare()
    writing, searching = dict.fromkeys(stores, 0.0), {name: [] for name in stores}
    indexing = 0.0
    for ops in batches(count, count):
        for name, store in stores.items():
            writing[name] += seconds(store.batch, ops)
            if store is ours:
                indexing += seconds(ours.prepare)
    agreed = 0
    for number in range(searches):
        found = {}
        for name, store in stores.items():
            start = time.perf_counter()
            found[name] = {item.key for item in store.search(everything, query=query(number))}
            searching[name].append(time.perf_counter() - start)
        agreed += len(found["QdrantStore"] & found["InMemoryStore"])
    ours.close()
    print(f"\n{count:,} items in one namespace, {DIMS} dimensions, written {BATCH} at a time\n")
    print("| Store | Top-10 search, ms | Times ours | Items written a second |\n|---|---|---|---|")
    base = statistics.median(searching["QdrantStore"])
    for name in stores:
        median = statistics.median(searching[name])
        print(f"| {name} | {median * 1000:.2f} | {median / base:.0f} | {count / writing[name]:,.0f} |")
    print(
        f"\nQdrantStore, counting the index's catch-up too: {count / (writing['QdrantStore'] + indexing):,.0f} a second"
    )
    print(f"Its top ten shares {agreed / searches / 10:.1%} with InMemoryStore's exact one")


def fill(folder, count):
    with QdrantStore(folder, index=index()) as store:
        for ops in batches(count, PER_USER):
            store.batch(ops)


def rebuild(folder):
    async def watch():
        async with QdrantStore(folder, index=index()) as store:
            start, worst = time.perf_counter(), 0.0
            search = asyncio.ensure_future(store.asearch(("users", "0"), query=query(0)))
            while not search.done():
                before = time.perf_counter()
                await asyncio.sleep(0.001)
                worst = max(worst, time.perf_counter() - before - 0.001)
            assert len(search.result()) == 10
            return time.perf_counter() - start, worst, resident_megabytes()

    return asyncio.run(watch())


def search_users(stores, searches):
    """The median for each size. The sizes take turns, so that a busy machine slows them alike."""
    chance, times = random.Random(1), {count: [] for count in stores}
    for number in range(1, searches + 1):
        for count, store in stores.items():
            user = ("users", str(chance.randrange(count // PER_USER)))
            times[count].append(seconds(store.search, user, query=query(number)))
    assert not any(store.outage() for store in stores.values())
    return {count: statistics.median(each) for count, each in times.items()}


def serve(folder, count, searches):
    config = index()
    start = time.perf_counter()
    with QdrantStore(folder, index=config) as store:
        assert len(store.search(("users", "0"), query=query(0))) == 10
        reopening = time.perf_counter() - start
        search_users({count: store}, searches)
        return reopening, resident_megabytes()


def resident_megabytes():
    """The process's peak, mapped files included. Linux only."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) / 1000 for line in lines if line.startswith("VmHWM")), float("nan"))


def in_new_process(call, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, *arguments).result()


def at_scale(folder, sizes, searches):
    print(f"\n{PER_USER:,} items a user; each step in a new process\n")
    print(
        "| Items | Reopen and answer, s | Rebuild, s | Worst loop lag in it, ms "
        "| Memory serving, MB | Memory rebuilding, MB | Disk, MB |\n|---|---|---|---|---|---|---|"
    )
    for count in sizes:
        place = folder / str(count)
        in_new_process(fill, place, count)
        rebuilding, lag, peak = in_new_process(rebuild, place)
        reopening, memory = in_new_process(serve, place, count, searches)
        disk = sum(path.stat().st_blocks * 512 for path in place.rglob("*")) / 1e6
        print(
            f"| {count:,} | {reopening:.2f} | {rebuilding:.1f} | {lag * 1000:.0f} "
            f"| {memory:.0f} | {peak:.0f} | {disk:.0f} |",
            flush=True,
        )
    with ExitStack() as stack:
        stores = {count: stack.enter_context(QdrantStore(folder / str(count), index=index())) for count in sizes}
        print()
        for count, median in search_users(stores, searches).items():
            print(f"One user's search among {count:,} items: {median * 1000:.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=10_000, help="items for the comparison with peers")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000], help="items for the scale table")
    parser.add_argument("--searches", type=int, default=25)
    parser.add_argument("--only", choices=["peers", "scale"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "scale":
            beside_peers(Path(folder), options.items, options.searches)
        if options.only != "peers":
            at_scale(Path(folder), options.sizes, 20 * options.searches)


if __name__ == "__main__":
    main()
