"""Train recall's two models: what sort of message a query is, and which of the assistant's sentences are promises."""

import hashlib
import json
import random
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, StratifiedKFold, cross_val_predict

from langmem_nodes._analysis.word_network import WEIGHTS
from langmem_nodes._recall import need_model, promises
from langmem_nodes._recall.need import Overview
from langmem_nodes._recall.query import from_text
from langmem_nodes._text.embeddings import LocalEmbeddings
from training import messages, network

DATA = Path(__file__).parent / "data"
CACHE = Path(tempfile.gettempdir()) / "langmem-training" / "queries"
EPOCHS, FOLDS = 8, 4
VECTOR_SCALE = 5
"""A vector has unit length, and would otherwise count for little beside a hundred features."""
TOLD = 1200
"""How many of the extractor's messages that tell something lasting are added as "own"."""
PLEASANT = ("small_talk", "reaction")
WITH_SUBJECT = ("factual", "request", "own")
OPENERS = ("ok", "so", "hey", "right", "um", "oh", "btw", "anyway", "also", "hmm", "well", "yo", "alright", "sorry")
OPENERS += ("lol", "ok so", "and", "wait", "hi")
CLOSERS = ("pls", "please", "lol", "mate", "then", "again", "haha", "btw", "tho", "thanks", "dude", "now", "x", "buddy")
LEAD_INS = ("i forget,", "i forgot", "im curious,", "i was wondering", "i wonder", "i need to know", "i cant remember,")
LEAD_INS += ("i have a question:",)
OFFER = re.compile("^(?:I can|I could|Let me)")
CLIPPED = {"to": "2", "for": "4", "you": "u", "are": "r", "should": "shud", "what": "wot", "have": "hav", "the": "teh"}
CLIPPED |= {"anything": "anythin", "something": "smth", "with": "w", "was": "woz", "going": "goin", "today": "2day"}


class Example(NamedTuple):
    text: str
    label: str
    source: str
    """The line that it was made from. All that share one are held out together."""


def lines(folder: str) -> dict[str, list[str]]:
    return {file.stem: file.read_text(encoding="utf-8").splitlines() for file in sorted((DATA / folder).glob("*.txt"))}


def examples() -> Iterator[Example]:
    """Each line as written, as typed in haste, and joined with others."""
    written = lines("needs")
    pleasantries = [text for label in PLEASANT for text in written[label] if len(text.split()) <= 4]
    for label, texts in written.items():
        for text in texts:
            chance = random.Random(text)  # So that a new line leaves the others' variants, and their vectors, alone.
            variants = [text, mistyped(text, chance), mistyped(padded(text, chance), chance), padded(text, chance)]
            # A pleasantry beside anything else changes nothing.
            pair = [chance.choice(pleasantries), text][:: chance.choice((1, 1, -1))]
            joined = chance.choice((" ", ", ", "! ", ". ")).join(pair)
            yield from (Example(variant, label, text) for variant in dict.fromkeys(variants))
            yield Example(
                joined, "small_talk" if label == "reaction" and pair[0] in written["small_talk"] else label, text
            )
            if label in WITH_SUBJECT and text.casefold().startswith(("wh", "how")):
                yield Example(f"{chance.choice(LEAD_INS)} {text}", label, text)
            if label in list(Overview):
                yield from (Example(mistyped(text, chance), label, text) for _ in range(3))
    told = [each.text for each in messages.messages() if each.marks and len(each.text.split()) <= 20]
    for text in random.Random(0).sample(told, TOLD):
        yield Example(text, "own", text)


def padded(text: str, chance: random.Random) -> str:
    bare = text.rstrip("?.!")
    bare = f"{chance.choice(OPENERS)}{chance.choice(('', ','))} {bare}" if chance.random() < 0.6 else bare
    bare = f"{bare} {chance.choice(CLOSERS)}" if chance.random() < 0.4 else bare
    asks = text.endswith("?") or text.casefold().startswith(("wh", "how", "any", "can", "is ", "do ", "did "))
    return bare + chance.choice(("?", "?", "") if asks else ("", "", "!", "."))


def mistyped(text: str, chance: random.Random) -> str:
    words = [CLIPPED.get(word, word) if chance.random() < 0.4 else word for word in text.casefold().split()]
    if long := [number for number, word in enumerate(words) if len(word) > 3 and word.isalpha()]:
        number = chance.choice(long)
        word = words[number]
        at = chance.randrange(1, len(word) - 1)
        swapped = word[:at] + word[at + 1] + word[at] + word[at + 2 :]
        slips = (swapped, word[:at] + word[at + 1 :], word[:at] + word[at] + word[at:], word[:-1])
        words[number] = chance.choice(slips)
    return " ".join(words)


def vectors_of(texts: Sequence[str]) -> np.ndarray:
    CACHE.mkdir(parents=True, exist_ok=True)
    embedder, found = LocalEmbeddings(), []
    for text in texts:
        file = CACHE / f"{hashlib.sha256(text.encode()).hexdigest()}.npy"
        if not file.exists():
            np.save(file, np.array(embedder.embed_query(text), np.float32))
        found.append(np.load(file))
    return np.array(found)


def train_needs() -> None:
    data = list(examples())
    labels = sorted({each.label for each in data})
    queries = [from_text(each.text) for each in data]
    vectors = vectors_of([query.keywords for query in queries])
    # Each example is taught twice, so that one network serves with the default embedder and without it.
    vectors = VECTOR_SCALE * np.vstack([vectors, np.zeros_like(vectors)])
    features = 2 * [need_model.features(query.asked) for query in queries]
    targets = np.array(2 * [[1, *(label == each.label for label in labels)] for each in data], np.float32)
    folds = list(GroupKFold(FOLDS).split(targets, groups=2 * [each.source for each in data]))[:1]
    scores, weights = network.train(features, vectors, targets, [slice(1, None)], folds, EPOCHS)
    weights |= {name: weights[name][..., 1:] for name in ("output_weights", "output_biases")}
    weights["vector_weights"] *= VECTOR_SCALE
    network.save(need_model.NAME, labels, {}, **weights)
    held_out = folds[0][1]
    right = (scores[held_out, 1:].argmax(axis=1) == targets[held_out, 1:].argmax(axis=1)).reshape(2, -1).mean(axis=1)
    print(f"needs: {len(data)} examples; held out, {right[0]:.1%} right with the vector and {right[1]:.1%} without")


def list_words() -> None:
    """Write the words that each sort of query without a subject is made of."""
    written = lines("needs")
    pleasant = [text for label in (*PLEASANT, "assent") for text in written[label]]
    written["small_talk"] = [*pleasant, *OPENERS, *CLOSERS, *CLIPPED.values()]
    words = {}
    for label in ("small_talk", *Overview):
        found = {word for text in written[label] for word in need_model.word_pairs(from_text(text).asked)[0]}
        words[label] = " ".join(sorted(found))
    (WEIGHTS / need_model.WORDS_FILE).write_text(json.dumps(words, indent=0) + "\n", encoding="utf-8")


def train_promises() -> None:
    written = lines("promises")
    # The same words are advice when the user is the one to act.
    written["no"] += [OFFER.sub("You can", text) for text in written["yes"] if OFFER.match(text) and "you" not in text]
    inputs = network.hashed([promises.features(text) for text in written["yes"] + written["no"]])
    targets = np.arange(inputs.shape[0]) < len(written["yes"])
    model = LogisticRegression(C=3, class_weight="balanced", max_iter=500)
    found = cross_val_predict(model, inputs, targets, cv=StratifiedKFold(10, shuffle=True, random_state=0))
    print(f"promises: held out, {found[targets].mean():.1%} are found, and {found[~targets].mean():.1%} of the others")
    model.fit(inputs, targets)
    network.save(promises.NAME, ["promise"], {"promise": 0}, feature_weights=model.coef_.T, biases=model.intercept_)


def main() -> None:
    train_needs()
    list_words()
    train_promises()
