"""The time of `context()`, beside mem0's search and InMemoryStore's with the same embedder; and disk per message.

    python benchmarks/recall_speed.py [--locomo locomo10.json] [--messages 600] [--large 60000] [--queries 100]

Messages and questions come from the LoCoMo file when one is given, and are generated otherwise. Every time includes
embedding the query, and no query is asked twice. mem0 is left out unless it is installed; its keyword search needs
fastembed, and its entity search spaCy with en_core_web_sm.
"""

import argparse
import importlib.util
import itertools
import os
import random
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from langchain_core.messages import HumanMessage
from langgraph.store.memory import InMemoryStore
from recall_locomo import read

from langmem_nodes import LocalEmbeddings, Memory, QdrantStore

THREAD = 30
BUDGET = 1000
NAMES = ["Ines", "Tomas"]
DEEDS = ["repaired", "painted", "sold", "borrowed", "photographed", "cleaned", "found", "designed", "ordered", "moved"]
THINGS = ["canoe", "violin", "bookshelf", "greenhouse", "telescope", "quilt", "scooter", "aquarium", "tent", "kiln"]
PLACES = ["harbour", "market", "library", "farm", "studio", "museum", "campsite", "school", "workshop", "station"]
FEELINGS = ["It took longer than planned", "The neighbours came to watch", "Have you ever tried that?", "What a day"]


class RememberingEmbeddings(LocalEmbeddings):
    """Embeds each distinct message once, so that the large store fills in minutes. Queries are never remembered."""

    def __init__(self):
        super().__init__()
        self._seen = {}

    def encode(self, texts, *, query=False):
        if query:
            return super().encode(texts, query=True)
        new = [text for text in dict.fromkeys(texts) if text not in self._seen]
        self._seen.update(zip(new, super().encode(new), strict=True))
        return [self._seen[text] for text in texts]


def material(path):
    """Distinct (speaker, text) pairs, and distinct questions."""
    if path:
        talks = read(path)
        said = [(m.name, m.text) for talk in talks for _, messages in talk.threads for m in messages]
        return said, list(dict.fromkeys(question.text for talk in talks for question in talk.questions))
    chance = random.Random(0)
    stories = list(itertools.product(DEEDS, THINGS, PLACES))
    said = [
        (NAMES[n % 2], f"Guess what, we {deed} the old {thing} near the {place} with my cousin. {feeling}")
        for n, ((deed, thing, place), feeling) in enumerate(
            chance.sample(list(itertools.product(stories, FEELINGS)), 3000)
        )
    ]
    return said, [f"Which {thing} was {deed} at the {place}?" for deed, thing, place in chance.sample(stories, 1000)]


def fill(memory, said, start, end):
    for first in range(start, end, THREAD):
        pairs = [said[n % len(said)] for n in range(first, min(first + THREAD, end))]
        at = datetime(2023, 1, 1, tzinfo=UTC) + timedelta(hours=first // 4)
        memory.user("u").observe([HumanMessage(text, name=name) for name, text in pairs], thread_id=str(first), at=at)


def ours(folder, said, count, extracted, embedder):
    """Records are extracted from the first `extracted` messages; the rest are only logged."""
    with QdrantStore(folder, index={"embed": embedder, "dims": embedder.dims}) as store:
        with Memory(store) as memory:
            fill(memory, said, 0, extracted)
        with Memory(store, extractor=lambda messages: []) as memory:
            fill(memory, said, extracted, count)
    size = sum(getattr(file.stat(), "st_blocks", 0) * 512 or file.stat().st_size for file in folder.rglob("*"))
    print(f"{count:,} messages: {size / count / 1000:.1f} KB of disk each")
    return Memory(folder)


def in_memory_store(said):
    store = InMemoryStore(index={"embed": LocalEmbeddings(), "dims": 384, "fields": ["text"]})
    for n, (name, text) in enumerate(said):
        store.put(("u",), str(n), {"text": f"{name}: {text}"})
    return lambda query: store.search(("u",), query=query, limit=100)


def mem0_searches(folder, said):
    os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(folder))
    import mem0

    memory = mem0.Memory.from_config(
        {
            "embedder": {"provider": "langchain", "config": {"model": LocalEmbeddings()}},
            "vector_store": {"provider": "qdrant", "config": {"path": str(folder / "q"), "embedding_model_dims": 384}},
            "llm": {"provider": "openai", "config": {"api_key": "never-called"}},
            "history_db_path": str(folder / "history.db"),
        }
    )
    if keywords := importlib.util.find_spec("fastembed"):
        from fastembed import SparseTextEmbedding

        # From an empty folder, so that it downloads no stop list.
        memory.vector_store._bm25_encoder = SparseTextEmbedding("Qdrant/bm25", specific_model_path=str(folder))
    print(f"mem0 {mem0.__version__}: BM25 {bool(keywords)}, spaCy {bool(importlib.util.find_spec('en_core_web_sm'))}")
    for name, text in said:
        memory.add(f"{name}: {text}", user_id="u", infer=False)
    return {
        f"mem0 search, top {k}": lambda query, k=k: memory.search(query, filters={"user_id": "u"}, top_k=k, threshold=0)
        for k in (100, 20)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--locomo", type=Path)
    parser.add_argument("--messages", type=int, default=600)
    parser.add_argument("--large", type=int, default=60_000, help="0 leaves the large store out")
    parser.add_argument("--queries", type=int, default=100)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a machine that is busy")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    said, questions = material(options.locomo)
    embedder, few = RememberingEmbeddings(), said[: options.messages]
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        sizes = filter(None, (options.messages, options.large))
        memories = {count: ours(root / str(count), said, count, options.messages, embedder) for count in sizes}
        contenders = {
            f"context(), {count:,} messages": lambda query, m=memory: m.user("u").context(query, max_tokens=BUDGET)
            for count, memory in memories.items()
        }
        contenders["InMemoryStore search, top 100"] = in_memory_store(few)
        if importlib.util.find_spec("mem0"):
            (root / "mem0").mkdir()
            contenders |= mem0_searches(root / "mem0", few)
        times = {name: [] for name in contenders}
        for query in questions[: options.queries + 1]:
            for name, ask in contenders.items():
                start = clock()
                ask(query)
                times[name].append(clock() - start)
        for memory in memories.values():
            memory.close()
    medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    for name, median in medians.items():
        print(f"{name:34} {median * 1000:7.1f} ms  {median / next(iter(medians.values())):5.2f}×")


if __name__ == "__main__":
    main()
