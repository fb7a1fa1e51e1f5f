"""How long `observe` takes over a history, beside the embedder's own time for the same text.

    python -m benchmarks.intake [FILE] [--threads 200]

FILE has the format of `python -m langmem_nodes.cli eval`. Without it, the history is generated.
"""

import argparse
import itertools
import random
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks.recall_speed import generated
from langmem_nodes import LocalEmbeddings, Memory
from langmem_nodes._api import evaluation
from langmem_nodes._text.passages import split

WARM_UP = 10


def generated_threads():
    """A short question and a long reply in each."""
    texts = (text for _, text in generated(random.Random(0))[0])
    while True:
        reply = "\n\n".join(" ".join(itertools.islice(texts, 3)) for _ in range(10))
        yield [("user", " ".join(itertools.islice(texts, 2))), ("assistant", reply)]


def threads_of(path):
    for user in evaluation.read(path).users:
        for thread in user.threads:
            yield [(message.role, message.text) for message in thread.messages]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--threads", type=int, default=200)
    options = parser.parse_args()
    threads = list(itertools.islice(threads_of(options.file) if options.file else generated_threads(), options.threads))
    model, wall, cpu, letters = LocalEmbeddings(), Counter(), Counter(), 0
    with tempfile.TemporaryDirectory() as folder, Memory(folder) as memory:
        for number, thread in enumerate(threads):
            if number == WARM_UP:
                wall, cpu, letters = Counter(), Counter(), 0
            letters += sum(len(text) for _, text in thread)
            passages = [text[start:end] for _, text in thread for start, end in split(text)]
            calls = {
                "The embedder, a passage at a time": partial(list, map(model.embed_query, passages)),
                "`observe`": partial(memory.user("u").observe, thread, thread_id=str(number)),
            }
            for name, call in calls.items():
                model._model().runs.clear()
                began, used = time.perf_counter(), time.process_time()
                call()
                wall[name] += time.perf_counter() - began
                cpu[name] += time.process_time() - used
    print(f"| {letters:,} characters | Seconds | Times the first | CPU seconds | Times the first |\n|{'---|' * 5}")
    first = next(iter(wall))
    for name in wall:
        print(f"| {name} |", *(f"{each[name]:.1f} | {each[name] / each[first]:.2f} |" for each in (wall, cpu)))


if __name__ == "__main__":
    main()
