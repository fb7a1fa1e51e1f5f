"""Train the models of `langmem_nodes._analysis.change_model` on `data/changes/`, and print their held-out figures."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from langmem_nodes._analysis import change_model
from langmem_nodes._analysis.clashes import ONE_VALUE
from langmem_nodes._analysis.readings import readings
from langmem_nodes._analysis.statement_model import words_of
from langmem_nodes._analysis.word_network import WEIGHTS, Array
from langmem_nodes._text.embeddings import unit
from training import matters, messages, reading_examples, word_network

DATA = Path(__file__).parent / "data" / "changes"

NETWORKS, PARTS, EPOCHS, FEWEST_WORD_USES = 2, 8, 8, 8
SHORT_MESSAGE = 120
NEAR_MISSES_PASSED = 0.045
"""The share of the held-out near misses that may be taken for a change. Many do end something else."""
STRANGERS_MATCHED = 0.006
"""The share of the other groups' statements that a change may be matched with. Many are on the same matter."""

Vectors = dict[tuple[str, ...], Array]


class Group(NamedTuple):
    stored: list[str]
    changes: list[str]
    near_misses: list[str]


class Line(NamedTuple):
    text: str
    sort: str
    """`change`, `near miss` or `other`."""
    part: int


def main() -> None:
    groups = list(read_groups())
    lines = [Line(text, "other", number % PARTS) for number, text in enumerate(no_changes())]
    for number, group in enumerate(groups):
        for texts, sort in zip(group, ("other", "change", "near miss"), strict=True):
            lines += [Line(text, sort, number % PARTS) for text in texts]
    lines += short_clauses()
    vectors = word_network.vectors_of(words_of(line.text) for line in lines)
    train_words(lines, vectors)
    train_matters(groups, vectors)


def read_groups() -> Iterator[Group]:
    for file in sorted(DATA.glob("*.txt")):
        for lines in map(str.splitlines, file.read_text(encoding="utf-8").split("\n\n")):
            group = Group(*([line[2:] for line in lines if line.startswith(sign)] for sign in ("= ", "+ ", "- ")))
            if group.stored:
                yield group


def short_clauses() -> Iterator[Line]:
    """The comparator's examples. Without them, the networks would take every short statement for no change."""
    sorts = {"new": "change", "end": "change", "none": "near miss"}
    for number, example in enumerate(reading_examples.examples()):
        if number % 2 and example.attribute != "correction":
            yield Line(" ".join(example.words), sorts.get(example.effect, "other"), example.line % PARTS)


def no_changes() -> list[str]:
    """Ordinary chat: short messages that state nothing, and the news of friends, which seldom ends anything."""
    idle, news = [], []
    first_chats = tuple(f"smalltalk_0{number}" for number in "12345")
    for message in messages.messages():
        if len(message.text) <= SHORT_MESSAGE and (not message.marks or message.file.startswith(first_chats)):
            idle.append(message.text)
        if message.file.startswith(("friends", "companions", "projects")):
            news += [message.text[mark.start : mark.end] for mark in message.marks]
    return idle[::2] + [text for text in news if not _is_plain_change(text)]


def _is_plain_change(text: str) -> bool:
    return any(each.effect in ("new", "end") and each.attribute in ONE_VALUE for each in readings(text))


def train_words(lines: Sequence[Line], vectors: Vectors) -> None:
    """Each network is trained without another part of the lines. The scores on those parts set the threshold."""
    words = [words_of(line.text) for line in lines]
    sorts, parts = np.array([line.sort for line in lines]), np.array([line.part for line in lines])
    labelled = zip(words, sorts == "change", strict=True)
    data = [word_network.Example(each, (int(is_change),), [0] * len(each)) for each, is_change in labelled]
    folds = [(np.flatnonzero(parts != part), np.flatnonzero(parts == part)) for part in range(NETWORKS)]
    outputs = word_network.Outputs((2,), roles=1)
    vocabulary, networks, answers = word_network.fit_folds(data, vectors, folds, outputs, EPOCHS, FEWEST_WORD_USES)
    scores = (answers[:, 1] - answers[:, 0]).astype(float)
    scores, sorts = scores[parts < NETWORKS], sorts[parts < NETWORKS]
    threshold = float(np.quantile(scores[sorts == "near miss"], 1 - NEAR_MISSES_PASSED))
    for sort in ("change", "near miss", "other"):
        print(f"changes: {np.mean(scores[sorts == sort] >= threshold):.1%} of {sort!r} lines are taken for a change")
    word_network.save(change_model.CHANGES, vocabulary, networks, [threshold])


def train_matters(groups: Sequence[Group], vectors: Vectors) -> None:
    """The threshold is set on groups that the maps are not taught."""
    words = {text: words_of(text) for group in groups for text in (*group.stored, *group.changes)}
    centre = np.mean([vectors[each][:, : change_model.DIMS].mean(axis=0, dtype="f") for each in words.values()], axis=0)
    meanings = {text: change_model.meaning(each, vectors[each], centre) for text, each in words.items()}
    pairs = [(old, new, number) for number, group in enumerate(groups) for old in group.stored for new in group.changes]
    olds, news = (np.array([meanings[pair[side]] for pair in pairs]) for side in (0, 1))
    numbers = np.array([number for _, _, number in pairs])
    held_out = numbers % PARTS == 0
    stored, change = matters.fit(olds[~held_out], news[~held_out])
    likeness = unit(olds[held_out] @ stored) @ unit(news[held_out] @ change).T
    least = np.quantile(likeness[numbers[held_out] != numbers[held_out, np.newaxis]], 1 - STRANGERS_MATCHED)
    print(f"changes: from {least:.2f}, {np.mean(likeness.diagonal() >= least):.1%} are matched with what they end")
    found = {"stored": stored, "change": change, "centre": centre, "least": least}
    np.savez_compressed(WEIGHTS / f"{change_model.MATTERS}.npz", **{k: np.float16(v) for k, v in found.items()})
