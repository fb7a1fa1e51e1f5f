"""The time of `context()`, beside mem0's search and InMemoryStore's with the same embedder; and disk per message.

    python -m benchmarks.recall_speed [--locomo locomo.json] [--messages 600] [--large 60000] [--queries 100]

Messages and questions come from the LoCoMo file when one is given, and are generated otherwise. Every time includes
embedding the query, and no message or query occurs twice. mem0 is left out unless it is installed; its keyword search
needs fastembed, and its entity search spaCy with en_core_web_sm.
"""

import argparse
import importlib.util
import itertools
import os
import random
import re
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from langchain_core.messages import HumanMessage
from langgraph.store.memory import InMemoryStore

from langmem_nodes import LocalEmbeddings, Memory
from langmem_nodes._api import evaluation
from langmem_nodes._text.terms import stop_words

THREAD = 30
BUDGET = 1000
NAMES = ["Ines", "Tomas"]
WORDS = {
    "deed": "repaired painted sold borrowed photographed cleaned found designed ordered moved measured insured",
    "thing": "canoe violin bookshelf greenhouse telescope quilt scooter aquarium tent kiln camera piano oven drone",
    "place": "harbour market library farm studio museum campsite school workshop station clinic bakery",
    "person": "cousin neighbour landlord dentist coach sister colleague uncle teacher plumber",
    "time": "yesterday today recently earlier twice again",
    "mood": "tiring wonderful odd expensive noisy calm funny stressful",
    "hobby": "chess pottery climbing baking birdwatching rowing knitting salsa archery gardening",
}
SENTENCES = [
    "We {deed} the old {thing} near the {place} {time}.",
    "My {person} {deed} a {thing}, and the whole thing was {mood}.",
    "Have you ever tried {hobby} at the {place}?",
    "That sounds {mood}, how did your {person} take it?",
    "The {hobby} class at the {place} was {mood} {time}.",
    "Someone at the {place} asked whether the {thing} had been {deed}.",
    "It was {mood} to talk about {hobby} with the {person}.",
]
LIKES = ["I love {hobby}.", "I can't stand {mood} places.", "I own a {thing}."]
QUESTIONS = [
    "Which {thing} was {deed} at the {place}?",
    "When did Ines talk to her {person} about {hobby}?",
    "What should I bring to the {place} for {hobby} with my {person}?",
]


def generated(chance):
    """An endless chat in which one message in twenty states something lasting, and its questions."""

    def worded(template):
        return template.format(**{slot: chance.choice(words.split()) for slot, words in WORDS.items()})

    def message():
        return " ".join(map(worded, [*chance.sample(SENTENCES, 2), *chance.sample(LIKES, chance.random() < 0.05)]))

    return ((name, message()) for name in itertools.cycle(NAMES)), [worded(form) for form in QUESTIONS * 1000]


def from_locomo(path, chance):
    """Its messages in order, then new ones made of its sentences; and its questions."""
    talks = evaluation.read(path).users
    said = [(m.name, m.text) for talk in talks for thread in talk.threads for m in thread.messages]
    sentences = [sentence for _, text in said for sentence in re.split(r"(?<=[.!?]) ", text)]
    more = ((name, " ".join(chance.sample(sentences, 3))) for name, _ in itertools.cycle(said))
    return itertools.chain(said, more), [question.text for talk in talks for question in talk.questions]


def distinct(endless, count):
    found = {}
    while len(found) < count:
        found[next(endless)] = None
    return list(found)


def fill(memory, said, start, end):
    for first in range(start, end, THREAD):
        messages = [HumanMessage(text, name=name) for name, text in said[first : min(first + THREAD, end)]]
        at = datetime(2023, 1, 1, tzinfo=UTC) + timedelta(hours=first // 4)
        memory.user("u").observe(messages, thread_id=str(first), at=at)


def stored(folder, said, extracted):
    """Bytes of disk a message. Records are extracted from the first `extracted` messages; the rest are only logged."""
    with Memory(folder) as memory:
        fill(memory, said, 0, extracted)
    with Memory(folder, extractor=lambda messages: []) as memory:
        fill(memory, said, extracted, len(said))
    stats = [file.stat() for file in folder.rglob("*")]
    return sum(stat.st_blocks * 512 if hasattr(stat, "st_blocks") else stat.st_size for stat in stats) / len(said)


def in_memory_store(said):
    store = InMemoryStore(index={"embed": LocalEmbeddings(), "dims": 384, "fields": ["text"]})
    for n, (name, text) in enumerate(said):
        store.put(("u",), str(n), {"text": f"{name}: {text}"})
    return lambda query: store.search(("u",), query=query, limit=100)


def open_mem0(folder):
    folder.mkdir()
    os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(folder))
    if not (entities := importlib.util.find_spec("en_core_web_sm")):
        sys.modules["spacy"] = None  # Else mem0 tries to download the model.
    import mem0
    from mem0.embeddings.base import EmbeddingBase

    class SameEmbedder(EmbeddingBase):
        def embed(self, text, memory_action=None):
            return local.embed_query(text)

    local = LocalEmbeddings()
    memory = mem0.Memory.from_config(
        {
            "embedder": {"provider": "openai", "config": {"api_key": "never-called"}},
            "vector_store": {"provider": "qdrant", "config": {"path": str(folder / "q"), "embedding_model_dims": 384}},
            "llm": {"provider": "openai", "config": {"api_key": "never-called"}},
            "history_db_path": str(folder / "history.db"),
        }
    )
    memory.embedding_model = SameEmbedder()
    if keywords := importlib.util.find_spec("fastembed"):
        from fastembed import SparseTextEmbedding

        # Its model is only a stop list, so it is given ours and downloads nothing.
        (folder / "english.txt").write_text("\n".join(sorted(stop_words())), encoding="utf-8")
        memory.vector_store._bm25_encoder = SparseTextEmbedding("Qdrant/bm25", specific_model_path=str(folder))
    print(f"mem0 {mem0.__version__}, BM25 {'on' if keywords else 'off'}, spaCy {'on' if entities else 'off'}.")
    return memory


def mem0_searches(folder, said):
    memory = open_mem0(folder)
    for name, text in said:
        memory.add(f"{name}: {text}", user_id="u", infer=False)
    return {
        f"mem0 search, top {k}": lambda query, k=k: memory.search(query, filters={"user_id": "u"}, top_k=k, threshold=0)
        for k in (100, 20)
    }


def medians(contenders, questions, clock):
    """They take turns, so that each meets the same load. The first question only warms them up."""
    times = {name: [] for name in contenders}
    for question in questions:
        for name, ask in contenders.items():
            start = clock()
            ask(question)
            times[name].append(clock() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--locomo", type=Path)
    parser.add_argument("--messages", type=int, default=600)
    parser.add_argument("--large", type=int, default=60_000, help="0 leaves the large store out")
    parser.add_argument("--queries", type=int, default=100)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a machine that is busy")
    options, chance = parser.parse_args(), random.Random(0)
    endless, questions = from_locomo(options.locomo, chance) if options.locomo else generated(chance)
    said, questions = distinct(endless, max(options.messages, options.large)), list(dict.fromkeys(questions))
    few = said[: options.messages]
    length = statistics.mean(len(text) for _, text in few)
    print(f"{'LoCoMo' if options.locomo else 'Generated'} messages, of {length:.0f} characters on average.")
    with tempfile.TemporaryDirectory() as temporary:
        root, sizes = Path(temporary), dict.fromkeys(filter(None, (options.messages, options.large)))
        disk = {size: stored(root / str(size), said[:size], options.messages) for size in sizes}
        memories = {size: Memory(root / str(size)) for size in sizes}
        contenders = {
            f"`context()`, {size:,} messages": lambda query, m=memory: m.user("u").context(query, max_tokens=BUDGET)
            for size, memory in memories.items()
        }
        contenders["`InMemoryStore` search, top 100"] = in_memory_store(few)
        if importlib.util.find_spec("mem0"):
            contenders |= mem0_searches(root / "mem0", few)
        times = medians(
            contenders, questions[: options.queries + 1], time.process_time if options.cpu else time.perf_counter
        )
        for memory in memories.values():
            memory.close()
    print(f"\n| Call | Median {'CPU ' * options.cpu}ms | Against the first row |\n|---|---|---|")
    for name, median in times.items():
        print(f"| {name} | {median * 1000:.1f} | {median / next(iter(times.values())):.2f}× |")
    print("\n| Messages | KB of disk each |\n|---|---|")
    for size, each in disk.items():
        print(f"| {size:,} | {each / 1000:.1f} |")


if __name__ == "__main__":
    main()
