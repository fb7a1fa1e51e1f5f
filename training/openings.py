"""Trains the models that tell an opening which hands over a text from one before the writer's own words."""

from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from langmem_nodes._analysis.openings import BY_MEANING, BY_WORDS, LABEL, features, openings, vector
from training import messages, network

DATA = Path(__file__).parent / "data" / "openings.txt"
HANDED_LOST = 0.03
"""The share of the `handed` openings that their words alone may rule out."""
MARGIN = 2
"""The second model is also taught the openings that the first rules out by less than this."""
OWN_LOST = 0.015
"""The share of the written `own` openings that may be mistaken. Most are hard, and a mistake costs a whole message."""


def main() -> None:
    rows: list[tuple[str, bool, str]] = []
    is_handed = False
    for line in DATA.read_text(encoding="utf-8").splitlines()[1:]:
        if line.startswith("["):
            is_handed = line == "[handed]"
        elif line:
            rows.append((line, is_handed, line))
    written = len(rows)
    # The "i" of "how do i reply to this?" is the writer's, and so is that of each marked statement.
    rows += [(line[start:end], False, line) for line, _, _ in rows for start, end in openings(line)]
    for message in messages.messages():
        last = max((mark.end for mark in message.marks), default=0)
        rows += [(message.text[start:end], False, message.text) for start, end in openings(message.text) if end < last]
    texts, labels, groups = (np.array(column) for column in zip(*rows, strict=True))
    words, is_written = network.hashed(list(map(features, texts))), np.arange(len(rows)) < written

    model = LogisticRegression(C=2, solver="liblinear", random_state=0)
    scores = network.out_of_fold(model, words, labels, groups)
    least = np.quantile(scores[labels], HANDED_LOST)
    network.save_linear(BY_WORDS, LABEL, model.fit(words, labels), {LABEL: least})
    passes = scores >= least
    print(f"openings: {np.mean(passes[~is_written]):.1%} of those in whole messages are embedded")

    taught = np.flatnonzero(is_written | (scores >= least - MARGIN))
    vectors = np.array([vector(text) for text in texts[taught]])
    inputs = sparse.hstack([vectors, words[taught]], format="csr")
    model = LogisticRegression(C=1, solver="liblinear", random_state=0)
    scores = np.full(len(rows), -np.inf)
    scores[taught] = network.out_of_fold(model, inputs, labels[taught], groups[taught])
    least = np.quantile(scores[is_written & ~labels], 1 - OWN_LOST)
    found, lost = (np.mean((passes & (scores >= least))[some]) for some in (labels, ~is_written))
    print(f"openings: {found:.1%} of the handed ones found, {lost:.2%} of those in whole messages mistaken")
    weights = model.fit(inputs, labels[taught]).coef_.T
    by_kind = {"vector_weights": weights[: vectors.shape[1]], "feature_weights": weights[vectors.shape[1] :]}
    network.save(BY_MEANING, [LABEL], {LABEL: least}, **by_kind, biases=model.intercept_)
