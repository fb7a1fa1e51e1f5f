"""The recall score of mem0's search and of a plain vector search, by the rule of `langmem-nodes eval`.

    python -m benchmarks.recall_peers FILE

Each peer has the default embedder, and is given only the users' messages, since the assistant's long replies would
crowd its hits. Its best 100 hits are packed as dated lines, in order, into the file's budget. mem0 is left out unless
it is installed.
"""

import argparse
import importlib.util
import statistics
import tempfile
from pathlib import Path

from langgraph.store.memory import InMemoryStore

from benchmarks.recall_speed import open_mem0
from langmem_nodes import LocalEmbeddings
from langmem_nodes._api import evaluation
from langmem_nodes._text.tokens import counter

HITS = 100


def dated_messages(user):
    for thread in user.threads:
        for message in thread.messages:
            if message.role == "user":
                text = f"{message.name}: {message.text}" if message.name else message.text
                yield text, f"{thread.at:%d %b %Y}" if thread.at else ""


def vector_search(user, folder):
    store = InMemoryStore(index={"embed": LocalEmbeddings(), "dims": 384, "fields": ["text"]})
    for number, (text, day) in enumerate(dated_messages(user)):
        store.put(("u",), str(number), {"text": text, "day": day})

    def search(query):
        return [(hit.value["text"], hit.value["day"]) for hit in store.search(("u",), query=query, limit=HITS)]

    return search


def mem0_search(user, folder):
    memory = open_mem0(folder)
    for text, day in dated_messages(user):
        memory.add(text, user_id="u", infer=False, metadata={"day": day})

    def search(query):
        hits = memory.search(query, filters={"user_id": "u"}, top_k=HITS, threshold=0)["results"]
        return [(hit["memory"], hit["metadata"]["day"]) for hit in hits]

    return search


def packed(hits, budget):
    """The texts that fit. One that does not is passed over."""
    count, texts = counter(), []
    for text, day in hits:
        if (cost := count(f"{day} {text}\n")) <= budget:
            budget -= cost
            texts.append(text)
    return texts


def score(cases, make_search):
    shares = []
    with tempfile.TemporaryDirectory() as folder:
        for number, user in enumerate(cases.users):
            search = make_search(user, Path(folder) / str(number))
            for question in (each for each in user.questions if each.evidence):
                shown = packed(search(question.text), cases.budget)
                shares.append(statistics.mean(evaluation.holds(shown, words) for words in question.evidence))
    return 100 * statistics.mean(shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    cases = evaluation.read(parser.parse_args().data)
    peers = {"Dense search alone": vector_search} | ({"mem0": mem0_search} if importlib.util.find_spec("mem0") else {})
    for name, make_search in peers.items():
        print(f"{name}: {score(cases, make_search):.1f}", flush=True)


if __name__ == "__main__":
    main()
