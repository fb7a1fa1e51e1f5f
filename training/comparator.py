"""Train the comparator's networks, and write them to the package.

Each network is trained without a different part of the lines. Its answers on that part give the figures that are
printed, and the confidence from which a reading may retire a record.
"""

from collections import Counter

import numpy as np

from langmem_nodes._analysis import attribute_model
from langmem_nodes._analysis.attributes import ATTRIBUTES, EFFECTS, ROLES, plain
from langmem_nodes._analysis.word_network import softmax
from training.reading_examples import examples
from training.word_network import Batch, Example, Network, Outputs, batches_of, fit, forward, save, vectors_of

NETWORKS, PARTS, EPOCHS = 3, 8, 14
OUTPUTS = Outputs((len(ATTRIBUTES), len(EFFECTS)), len(ROLES))
MOST_FALSE_CHANGES = (0.065, 0.05)
"""Of the held-out clauses that are read as a change with enough confidence, the share that may state none. The second
is for endings that name no value, which code cannot check against the earlier statement."""


def main() -> None:
    lines = examples()
    data = [Example(e.words, (ATTRIBUTES.index(e.attribute), EFFECTS.index(e.effect)), e.roles) for e in lines]
    vectors = vectors_of(example.words for example in data)
    # Names and other values are left to the embedder, or the networks would learn the fillers by heart.
    counts = Counter(plain(w) for e in data for w, role in zip(e.words, e.roles, strict=True) if role not in (1, 2))
    vocabulary = sorted(word for word, count in counts.items() if count >= 4)
    ids = {word: id for id, word in enumerate(vocabulary, 1)}
    networks, held_out = [], []
    for part in range(NETWORKS):
        chance = np.random.default_rng(part)
        taught, kept_back = [], []
        for example, line in zip(data, lines, strict=True):
            (kept_back if line.line % PARTS == part else taught).append(example)
        networks.append(fit(list(batches_of(taught, vectors, ids, chance)), len(ids) + 1, OUTPUTS, chance, EPOCHS))
        held_out += [_answers(networks[-1], batch) for batch in batches_of(kept_back, vectors, ids, chance)]
    save(attribute_model.MODEL, vocabulary, networks, _report(np.concatenate(held_out), len(data)))


def _answers(network: Network, batch: Batch) -> np.ndarray:
    """For each clause: whether its attribute, effect and roles are right, whether it is a change, and how surely."""
    layers = forward(network, batch.vectors, batch.ids, batch.mask)
    attributes, effects = softmax(layers.labels[:, : len(ATTRIBUTES)]), softmax(layers.labels[:, len(ATTRIBUTES) :])
    right_attributes, right_effects = batch.choices.T
    changes = [EFFECTS.index("new"), EFFECTS.index("end")]
    roles = ((layers.roles.argmax(axis=2) == batch.roles) | (batch.mask[:, :, 0] == 0)).all(axis=1)
    right = attributes.argmax(axis=1) == right_attributes, effects.argmax(axis=1) == right_effects, roles
    return np.stack([*right, np.isin(right_effects, changes), effects[:, changes].max(axis=1)], axis=1)


def _report(answers: np.ndarray, count: int) -> list[float]:
    attribute, effect, roles, is_change, confidence = answers.T
    print(f"comparator: {count:,} examples, of which {len(answers):,} were held out in turn")
    print(f"  right: attribute {attribute.mean():.1%}, effect {effect.mean():.1%}, all words' roles {roles.mean():.1%}")
    shares = {}
    for threshold in np.arange(50, 95, 5) / 100:
        false = 1 - is_change[confidence >= threshold].mean()
        found = (confidence >= threshold)[is_change == 1].mean()
        print(f"  from {threshold:.2f}: {found:.1%} of changes found, {false:.1%} of those found are none")
        shares[float(threshold)] = false
    return [min(threshold for threshold, false in shares.items() if false <= most) for most in MOST_FALSE_CHANGES]
