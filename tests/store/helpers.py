"""A quick embedder with known answers, and short ways to look at results."""

import re
import time
import zlib
from unittest import mock

import numpy as np
from langchain_core.embeddings import Embeddings

from langmem_nodes._store.search import Ranker


class WordEmbeddings(Embeddings):
    """The sum of a fixed random vector for each word, so texts that share words are close."""

    def __init__(self, dims=48, seed=0, model=None):
        self.dims, self.seed, self.model = dims, seed, model
        self.documents, self.down = [], False

    def embed_documents(self, texts):
        self.documents += texts
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        if self.down:
            raise ConnectionError("no route")
        words = re.findall(r"\w+", text.lower()) or [""]
        seeds = ([self.seed, zlib.crc32(word.encode())] for word in words)
        return sum(np.random.default_rng(seed).standard_normal(self.dims) for seed in seeds).tolist()


def index(embeddings=None, fields=("text",), **options):
    embeddings = embeddings or WordEmbeddings(**options)
    return {"embed": embeddings, "dims": embeddings.dims, "fields": list(fields)}


def keys(items):
    return [item.key for item in items]


def scored(items):
    return [item.key for item in items if item.score is not None]


def keyword_scores(store, text, pool):
    """The BM25 score of each item that a ranking by words alone finds, best first."""
    with mock.patch.object(Ranker, "_verify", autospec=True, side_effect=Ranker._verify) as verify:
        store._rank(text, None, [pool])
    return [score for _, score in verify.call_args.args[1].found]


def eventually(check, seconds=20):
    deadline = time.monotonic() + seconds
    while not check():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)


def finish(*children):
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * len(children)
