"""QdrantStore on a folder, beside InMemoryStore, SqliteStore and langgraph-store-qdrant.

    python -m benchmarks.store [--items 10000] [--sizes 100000 1000000] [--only search|write|scale]

Vectors are synthetic, so no time goes to a model. docs/benchmarks/store.md has the method.
"""

import argparse
import asyncio
import gc
import multiprocessing
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from langchain_core.embeddings import Embeddings
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

from langmem_nodes._store.qdrant_store import QdrantStore

DIMS, PER_USER, BATCH, FILL_BATCH = 384, 1000, 100, 20_000
SINGLE_PUTS = 200
EVERYTHING = ("users", "0")
IN_A_ROW = 10
"""Users take turns to write this many, so that one user's items lie all over the files, as they do in real use."""
WORDS = np.array([f"word{letter}{other}" for letter in "abcdefghijklmnopqrstuvwxyz" for other in range(200)], object)
WORD_ODDS = 1 / np.arange(1, len(WORDS) + 1)
KINDS = ["fact", "event", "task"]


class SyntheticEmbeddings(Embeddings):
    """The number that ends a text picks its vector: a topic, plus something of its own."""

    model = "synthetic"

    def __init__(self, lists):
        self._lists = lists
        self._parts = np.random.default_rng(0).standard_normal((3, 1009, DIMS), dtype=np.float32)

    def embed_documents(self, texts):
        numbers = np.array([int(text.rpartition(" ")[2]) for text in texts])
        topics, first, second = self._parts
        vectors = topics[numbers % 37] + first[numbers % 1009] + second[numbers // 1009 % 1009]
        return vectors.tolist() if self._lists else vectors

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def index(lists=True):
    """Whatever is timed gets lists, as from a real embedder."""
    return {"embed": SyntheticEmbeddings(lists), "dims": DIMS, "fields": ["text"]}


def batches(count, users, size):
    chance = np.random.default_rng(0)
    for start in range(0, count, size):
        numbers = range(start, min(start + size, count))
        texts = chance.choice(WORDS, (len(numbers), 12), p=WORD_ODDS / WORD_ODDS.sum()).tolist()
        yield [
            PutOp(
                ("users", str(n // IN_A_ROW % users)),
                str(n),
                {"text": f"{' '.join(words)} {n}", "kind": KINDS[n % 3], "importance": n * 37 % 100 / 100},
            )
            for n, words in zip(numbers, texts, strict=True)
        ]


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def query(number):
    """Never the same twice, so that no cache answers."""
    return f"query {1_000_003 + 7919 * number}"


def run_with_extensions(module, *arguments):
    """SqliteStore's index is an SQLite extension. When this Python cannot load one, the system's often can.

    Runs the module there, with this Python's packages. False when that is not needed, or would not help.
    """
    system = Path(f"/usr/bin/python{sys.version_info.major}.{sys.version_info.minor}")
    if hasattr(sqlite3.Connection, "enable_load_extension") or not system.exists():
        return False
    if subprocess.run(
        [system, "-c", "import sqlite3; sqlite3.Connection.load_extension"], capture_output=True
    ).returncode:
        return False
    packages = [path for path in sys.path if not path.startswith(os.path.dirname(os.__file__))]
    subprocess.run(
        [system, "-m", module, *arguments], env={**os.environ, "PYTHONPATH": os.pathsep.join(packages)}, check=True
    )
    return True


def open_sqlite_store(file, pragmas=""):
    from langgraph.store.sqlite import SqliteStore

    connection = sqlite3.connect(file, check_same_thread=False, isolation_level=None)
    connection.executescript(pragmas)
    store = SqliteStore(connection, index={**index(), "text_fields": ["text"]})
    store.setup()
    return store


def open_peers(folder):
    stores = {"QdrantStore": QdrantStore(folder / "ours", index=index()), "InMemoryStore": InMemoryStore(index=index())}
    if hasattr(sqlite3.Connection, "enable_load_extension"):
        stores["SqliteStore"] = open_sqlite_store(folder / "theirs")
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


def searching(folder, count, searches):
    stores = open_peers(folder)
    for ops in batches(count, 1, BATCH):
        for store in stores.values():
            store.batch(ops)
    stores["QdrantStore"].prepare()
    times, agreed = {name: [] for name in stores}, 0
    for number in range(searches):
        found = {}
        for name, store in stores.items():
            start = time.perf_counter()
            found[name] = {item.key for item in store.search(EVERYTHING, query=query(number))}
            times[name].append(time.perf_counter() - start)
        agreed += len(found["QdrantStore"] & found["InMemoryStore"])
    stores["QdrantStore"].close()
    print(f"\n{count:,} items in one namespace\n\n| Store | Top-10 search, ms | Against `QdrantStore` |\n|---|---|---|")
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, median in medians.items():
        print(f"| {name} | {median * 1000:.2f} | {median / medians['QdrantStore']:.0f} |")
    print(f"\nIts top ten shares {agreed / searches / 10:.1%} with InMemoryStore's exact one", flush=True)


def open_writers(folder):
    """With its index of fields, a store has done what a first filter makes it do."""
    plain, filtered = (QdrantStore(folder / name, index=index()) for name in ("plain", "filtered"))
    for store in (plain, filtered):
        store.put(("first",), "first", {"text": "first 0"})
    filtered.batch([PutOp(EVERYTHING, f"first {n}", {}) for n in range(200)])
    filtered.search(EVERYTHING, filter={"kind": "none"})
    stores = {"QdrantStore": plain, "QdrantStore, with a field index": filtered}
    if hasattr(sqlite3.Connection, "enable_load_extension"):
        as_durable = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
        stores["SqliteStore in WAL mode"] = open_sqlite_store(folder / "wal", as_durable)
        stores["SqliteStore"] = open_sqlite_store(folder / "default")
    return stores


def take_turns(stores, batches):
    """By store, each batch's seconds."""
    chance, times = random.Random(0), {name: [] for name in stores}
    for ops in batches:
        for name in chance.sample(list(stores), len(stores)):
            times[name].append(seconds(stores[name].batch, ops))
    return times


def writing(folder, count):
    columns = []
    for new_key in (str, lambda _: str(uuid.uuid4())):
        stores = open_writers(Path(tempfile.mkdtemp(dir=folder)))
        keyed = ([op._replace(key=new_key(op.key)) for op in ops] for ops in batches(count, 1, BATCH))
        columns.append({name: f"{count / sum(each):,.0f}" for name, each in take_turns(stores, keyed).items()})
        singly = ([op._replace(key=new_key(f"one {op.key}"))] for (op,) in batches(SINGLE_PUTS, 1, 1))
        times = take_turns(stores, singly)
        first_filter = seconds(stores["QdrantStore"].search, EVERYTHING, filter={"kind": "none"})
        first_search = seconds(stores["QdrantStore"].prepare)
        for store in stores.values():
            store.close() if isinstance(store, QdrantStore) else store.conn.close()
    print("\n| Store | Items a second, numbered keys | UUID keys | One put, ms |\n|---|---|---|---|")
    for name, each in times.items():
        print(f"| {name} | {columns[0][name]} | {columns[1][name]} | {statistics.median(each) * 1000:.2f} |")
    print(f"\nThen the first filter took {first_filter:.2f} s, and indexing {first_search:.2f} s", flush=True)


def fill(folder, count):
    """Not timed, so it takes the quickest way."""
    gc.disable()
    with QdrantStore(folder, index=index(lists=False)) as store:
        for ops in batches(count, count // PER_USER, FILL_BATCH):
            store.batch(ops)


async def worst_lag(work):
    """Await the work, and give the longest that a short sleep on the event loop overran meanwhile, in seconds."""
    task, worst = asyncio.ensure_future(work), 0.0
    while not task.done():
        before = time.perf_counter()
        await asyncio.sleep(0.005)
        worst = max(worst, time.perf_counter() - before - 0.005)
    task.result()
    return worst


async def first_answer(store):
    """How long a new store's first search takes, and the longest that the event loop was held up meanwhile."""
    start = time.perf_counter()
    search = asyncio.ensure_future(store.asearch(("users", "0"), query=query(0)))
    lag = await worst_lag(search)
    assert len(search.result()) == 10
    return time.perf_counter() - start, lag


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
    with QdrantStore(folder, index=index()) as store:
        waited, lag = asyncio.run(first_answer(store))
        search_users({count: store}, searches)
        sizes = f"{megabytes('self', 'VmHWM'):.0f} | {sum(megabytes(each, 'VmHWM') for each in children()):.0f}"
        return f"{waited:.2f} | {lag * 1000:.0f} | {sizes}"


def megabytes(process, measure):
    """A line of the process's status, on Linux."""
    status = Path(f"/proc/{process}/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(measure)), float("nan"))


def children():
    """This process's children, on Linux: the index's helper, if it has one."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == os.getpid():
                found.append(stat.parent.name)
    return found


def new_processes():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)


def at_scale(folder, sizes, searches):
    places = {count: folder / str(count) for count in sizes}
    for count, place in places.items():
        if not place.exists():
            with new_processes() as pool:
                pool.submit(fill, place, count).result()
        shutil.rmtree(place / "store-index", ignore_errors=True)
    print(f"\n{PER_USER:,} items a user; each row in a new process\n")
    print(
        "| Items | Index | First answer, s | Worst loop lag, ms | Worker, MB | Helper, MB |\n|---|---|---|---|---|---|"
    )
    for count, place in places.items():
        # Writing makes no index, so the first process to search has to build it.
        for state in ("Rebuilt", "Reopened"):
            with new_processes() as pool:
                print(f"| {count:,} | {state} | {pool.submit(serve, place, count, searches).result()} |", flush=True)
    with ExitStack() as stack:
        stores = {count: stack.enter_context(QdrantStore(place, index=index())) for count, place in places.items()}
        medians = search_users(stores, searches)
    print("\n| Items | One user's search, ms | Times the first | Disk, MB |\n|---|---|---|---|")
    for count, median in medians.items():
        disk = sum(path.stat().st_blocks * 512 for path in places[count].rglob("*")) / 1e6
        print(f"| {count:,} | {median * 1000:.2f} | {median / medians[sizes[0]]:.2f} | {disk:,.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=10_000, help="items for the comparison with peers")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000], help="items for the scale table")
    parser.add_argument("--searches", type=int, default=25)
    parser.add_argument("--only", choices=["search", "write", "scale"])
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the scale table's stores for the next run")
    options = parser.parse_args()
    arguments = [f"--items={options.items}", f"--searches={options.searches}"]
    for part in [options.only] if options.only else ["search", "write", "scale"]:
        with tempfile.TemporaryDirectory() as folder:
            if part == "scale":
                at_scale(options.keep or Path(folder), options.sizes, 20 * options.searches)
            elif run_with_extensions("benchmarks.store", *arguments, f"--only={part}"):
                continue
            elif part == "search":
                searching(Path(folder), options.items, options.searches)
            else:
                writing(Path(folder), options.items)


if __name__ == "__main__":
    main()
