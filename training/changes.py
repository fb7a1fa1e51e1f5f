"""Train the models of `langmem_nodes._analysis.change_model` on `data/changes/`, and print their held-out figures."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from langmem_nodes._analysis import change_model
from langmem_nodes._analysis.attributes import plain
from langmem_nodes._analysis.statement_model import words_of
from langmem_nodes._analysis.word_network import Array
from training import messages, network, word_network

DATA = Path(__file__).parent / "data" / "changes"

NETWORKS, PARTS, WORD_EPOCHS, PAIR_EPOCHS, FEWEST_WORD_USES = 2, 6, 8, 4, 8
STRANGERS = 4
"""With how many stored statements of other groups each change is paired."""
SHORT_MESSAGE = 120
NEAR_MISSES_PASSED = 0.06
"""The share of the near misses that the first model may take for a change."""
STRANGERS_ENDED = 0.01
"""The share of the other groups' statements that the second may take a change to end. Some are on the same matter."""

Vectors = dict[tuple[str, ...], Array]


class Pair(NamedTuple):
    earlier: str
    later: str
    sort: str
    """`change`, `near miss`, `stranger` for a change to another matter, or `chat`."""
    part: int


def main() -> None:
    pairs = list(written_pairs())
    said = [each.text for each in messages.messages() if _is_no_change(each)][::2]
    # To say how things are is not to tell of a change.
    said += dict.fromkeys(pair.earlier for pair in pairs)
    statements = conversations()
    texts = {text for pair in pairs for text in pair[:2]} | set(said)
    vectors = word_network.vectors_of(map(words_of, texts.union(*({*each} for each in statements))))
    pairs += chat_pairs(statements, vectors)
    laters = {pair.later: pair for pair in pairs if pair.sort != "stranger"}
    idle = [Pair("", text, "chat", number % PARTS) for number, text in enumerate(said)]
    told = train_words([*laters.values(), *idle], vectors)
    train_pairs(pairs, vectors, told)


def _is_no_change(message: messages.Message) -> bool:
    """Whether it is short, and has no mark or is from a first chat between strangers."""
    is_first_chat = message.conversation.startswith(tuple(f"smalltalk_0{number}" for number in "12345"))
    return len(message.text) <= SHORT_MESSAGE and (is_first_chat or not message.marks)


def written_pairs() -> Iterator[Pair]:
    groups = []
    for file in sorted(DATA.glob("*.txt")):
        for lines in map(str.splitlines, file.read_text(encoding="utf-8").split("\n\n")):
            groups.append([[line[2:] for line in lines if line.startswith(sign)] for sign in ("= ", "+ ", "- ")])
    chance, everything = random.Random(0), [text for stored, _, _ in groups for text in stored]
    for number, (stored, changes, near_misses) in enumerate(groups):
        part = number % PARTS
        yield from (Pair(old, new, "change", part) for old in stored for new in changes)
        yield from (Pair(old, new, "near miss", part) for old in stored for new in near_misses)
        yield from (Pair(old, new, "stranger", part) for new in changes for old in chance.sample(everything, STRANGERS))


def conversations() -> list[dict[str, bool]]:
    """The marked statements of each conversation in order, and whether each is a state, which something could end."""
    found: dict[str, dict[str, bool]] = defaultdict(dict)
    for message in messages.messages():
        # The other files' lines are unrelated to one another, and many tell of changes.
        if not message.conversation.startswith(("assistant", "smalltalk")):
            for mark in message.marks:
                found[message.conversation][message.text[mark.start : mark.end]] = mark.label != "event"
    return [each for each in found.values() if len(each) > 1]


def chat_pairs(statements: Sequence[dict[str, bool]], vectors: Vectors) -> Iterator[Pair]:
    """Each statement with the two most like it that came before. Within one conversation, hardly any ends another."""
    for number, are_states in enumerate(statements):
        meanings = {text: change_model.meaning(vectors[words_of(text)]) for text in are_states}
        states: list[str] = []
        for later, is_state in are_states.items():
            nearest = sorted((-meanings[old] @ meanings[later], old) for old in states)[:2]
            yield from (Pair(old, later, "chat", number % PARTS) for _, old in nearest)
            states += [later] if is_state else []


def train_words(pairs: Sequence[Pair], vectors: Vectors) -> set[str]:
    """Each network is trained without another part. Returns the held-out statements that are taken for changes."""
    words = [words_of(pair.later) for pair in pairs]
    data = [
        word_network.Example(each, (int(pair.sort == "change"),), [0] * len(each))
        for each, pair in zip(words, pairs, strict=True)
    ]
    counts = Counter(plain(word) for each in words for word in each)
    vocabulary = sorted(word for word, count in counts.items() if count >= FEWEST_WORD_USES)
    ids = {word: id for id, word in enumerate(vocabulary, 1)}
    chance, parts = np.random.default_rng(0), np.array([pair.part for pair in pairs])

    def batches(rows: np.ndarray) -> list[word_network.Batch]:
        return list(word_network.batches_of([data[row] for row in rows], vectors, ids, chance))

    scores, networks = np.full(len(pairs), -np.inf), []
    for part in range(NETWORKS):
        taught, held_out = np.flatnonzero(parts != part), np.flatnonzero(parts == part)
        outputs = word_network.Outputs((2,), roles=1)
        networks.append(word_network.fit(batches(taught), len(ids) + 1, outputs, chance, WORD_EPOCHS))
        for batch in batches(held_out):
            answers = word_network.forward(networks[-1], batch.vectors, batch.ids, batch.mask).labels
            scores[held_out[batch.rows]] = answers[:, 1] - answers[:, 0]
    near_misses = (parts < NETWORKS) & np.array([pair.sort == "near miss" for pair in pairs])
    threshold = float(np.quantile(scores[near_misses], 1 - NEAR_MISSES_PASSED))
    word_network.save(change_model.CHANGES, vocabulary, networks, [threshold])
    return {pair.later for pair, score in zip(pairs, scores, strict=True) if score >= threshold}


def train_pairs(pairs: Sequence[Pair], vectors: Vectors, told: set[str]) -> None:
    texts = {text: vectors[words_of(text)].astype(np.float32) for pair in pairs for text in pair[:2]}
    meanings = {text: change_model.meaning(each) for text, each in texts.items()}
    peaks = {text: change_model.peaks(each) for text, each in texts.items()}
    features = [change_model.pair_features(old, new, meanings[old] @ meanings[new]) for old, new, _, _ in pairs]
    inputs = np.array([change_model.pair_vector(meanings[old], meanings[new], peaks[new]) for old, new, _, _ in pairs])
    sorts, held_out = np.array([pair.sort for pair in pairs]), np.array([pair.part < NETWORKS for pair in pairs])
    targets = (sorts == "change").astype(np.float32)[:, np.newaxis]
    folds = [(np.flatnonzero(~held_out), np.flatnonzero(held_out))]
    scores, weights = network.train(features, inputs, targets, [], folds, PAIR_EPOCHS)
    scores = np.where([pair.later in told for pair in pairs], scores[:, 0], -np.inf)
    threshold = np.quantile(scores[held_out & (sorts == "stranger")], 1 - STRANGERS_ENDED, method="higher")
    for sort in ("change", "near miss", "stranger", "chat"):
        print(f"changes: {np.mean(scores[held_out & (sorts == sort)] >= threshold):.1%} of {sort!r} pairs are disputed")
    network.save(change_model.PAIRS, ["ends"], {"ends": threshold}, **weights)
