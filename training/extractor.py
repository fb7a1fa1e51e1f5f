"""Trains the extractor's models on `data/statements/`, and prints their cross-validated figures.

Every threshold is a quantile of out-of-fold scores, so no other data has a say in it.
"""

import hashlib
import random
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from langmem_nodes._analysis import boundaries, language_id, statement_model
from langmem_nodes._analysis.clauses import Clause, clauses
from langmem_nodes._analysis.reader import Reader
from langmem_nodes._text.embeddings import MULTILINGUAL_MODEL, LocalEmbeddings
from training import contrasts, messages, network, word_network

DATA = Path(__file__).parent / "data" / "statements"
PADDING = DATA.parent / "padding.txt"
CACHE = Path(tempfile.gettempdir()) / "langmem-training"

FEWEST_WORD_USES = 12
JUNK_KEPT = {"usual": 0.06, "strict": 0.02, "sure": 0.006}
"""The share of the junk that may pass each threshold of the multilingual model. It is much harder than most junk."""
WRONG_CUTS = 0.004
"""The share of the gaps inside a statement that may be taken for a boundary."""
ENGLISH_LOST = 0.001
RUN_ONS = 15000
EPOCHS = {statement_model.ENGLISH: 10, statement_model.MULTILINGUAL: 25}
WORD_EPOCHS = 5
NETWORKS, PARTS = 3, 8


@dataclass(frozen=True)
class Example:
    text: str
    label: str
    """A kind, `health`, or `none`."""
    about: str
    is_english: bool
    group: str
    """The line as it was written. Its spellings share a fold."""
    is_filled: bool = False
    """Made from a frame. Its values recur in every fold, so it says nothing of how well the networks do."""
    clause: Clause | None = None
    """The grammar's reading of it, if it was cut from a message."""
    setting: Sequence[str] = ()

    @property
    def lasts(self) -> bool:
        return self.label != "none"


class Labels(NamedTuple):
    names: list[str]
    groups: list[slice]
    """Where the kinds stand among the names, and where the people."""
    targets: np.ndarray
    """For each example, a one under each name that holds."""

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Labels":
        kinds = sorted({f"kind:{example.label}" for example in examples if example.lasts})
        abouts = sorted({f"about:{example.about}" for example in examples if example.lasts})
        names = ["lasting", *kinds, *abouts]
        targets = np.zeros((len(examples), len(names)), np.float32)
        for row, example in zip(targets, examples, strict=True):
            if example.lasts:
                row[[0, names.index(f"kind:{example.label}"), names.index(f"about:{example.about}")]] = 1
        return cls(names, [slice(1, 1 + len(kinds)), slice(1 + len(kinds), None)], targets)


def main() -> None:
    examples = read_examples()
    english = [example for example in examples if example.is_english]
    train_language(examples)
    train_boundaries(english)
    train_english(english_examples())
    train_multilingual(examples)


def read_examples(files: str = "*.txt") -> list[Example]:
    """By default without `clauses/`, whose pieces of sentences and joined clauses would mislead the other models."""
    examples: list[Example] = []
    for file in sorted(DATA.glob(files), key=lambda file: file.name):
        label = about = ""
        for line in file.read_text(encoding="utf-8").splitlines():
            if heading := re.fullmatch(r"\[(\w+) ?(\w*)\]", line):
                label, about = heading.groups()
            elif line and not line.startswith("#"):
                examples.append(Example(line, label, about, not file.stem.startswith("languages"), line))
    return examples


def english_examples() -> list[Example]:
    written = [as_message(example) for example in read_examples() if example.is_english]
    written += read_examples("clauses/*.txt")
    filled = [Example(text, label, about, True, frame, True) for text, label, about, frame in contrasts.lines()]
    return written + filled


def clause_examples() -> Iterator[Example]:
    for message in messages.messages():
        for text, clause, setting, mark in messages.judged(message):
            label, about = (mark.label, mark.about) if mark else ("none", "")
            yield Example(text, label, about, True, message.text, clause=clause, setting=setting)


def as_message(example: Example) -> Example:
    """With the setting that it has as a message of its own, if it is one clause that would be judged."""
    reader = Reader(None, example.text)
    clause, *others = (reading.clause for reading in reader.read(example.text))
    if others or reader.setting.sentences > 1 or not reader.is_judged(example.text, clause):
        return example
    return replace(example, setting=reader.setting.features(example.text, clause))


def respelled(text: str) -> str:
    """A careful line as it is typed in haste, and the reverse, so that style says nothing of the label."""
    if text[0].isupper() and text[-1].isalnum() and len(text) % 2:
        return text + ".!"[len(text) % 4 // 2]  # Nor may a full stop say anything.
    if text[0].isupper():
        return re.sub(r"'(?=m\b|t\b|ve\b)", "", text.lower()).rstrip(".!。")
    text = re.sub(r"\bi\b", "I", re.sub(r"\bim\b", "I'm", re.sub(r"\b(do|ca|did|does)nt\b", r"\1n't", text)))
    return text[0].upper() + text[1:] + ("" if text.endswith((".", "!", "。")) else ".")


def padded(examples: Sequence[Example]) -> Iterator[Example]:
    """Lines with words around them that say nothing, so that a warm tone is not taken for a sign of either label."""
    before, after = (part.strip().splitlines() for part in re.split(r"\[\w+]", PADDING.read_text("utf-8"))[1:])
    for example in examples:
        if not re.match(r"(?:I|We|My|Our|Last|Been)\b.{12,90}[\w.!]$", example.text):
            continue
        # Seeded by the line, so that adding one leaves the others' cached vectors as they are.
        chance, text = random.Random(example.text), example.text.rstrip(".!")
        if chance.random() < 0.3:
            text = f"{chance.choice(before)} {text if re.match(r'I[^a-z]', text) else text[0].lower() + text[1:]}"
        text = f"{text} {chance.choice(after)}".replace(" ,", ",")
        yield replace(example, text=text + chance.choice((".", "!", "")), setting=())


def train_english(examples: Sequence[Example]) -> None:
    """Each word network is trained without another part of the lines. The scores on those parts teach the settings."""
    twins = (replace(e, text=respelled(e.text), setting=()) for e in examples if not e.is_filled)
    examples = [*examples, *twins, *padded(examples), *clause_examples()]
    heads = [example.clause or _head_clause(example.text) for example in examples]
    features = [statement_model.wording_features(e.text, head) for e, head in zip(examples, heads, strict=True)]
    labels, words = Labels.of(examples), [statement_model.words_of(example.text) for example in examples]
    by_words = word_network.vectors_of(words)
    vectors = np.array([statement_model.clause_features(by_words[each].astype(np.float32)) for each in words])
    parts = np.array([zlib.crc32(example.group.encode()) % PARTS for example in examples])
    folds = [(np.flatnonzero(parts != part), np.flatnonzero(parts == part)) for part in range(NETWORKS)]
    scores, weights = network.train(
        features, vectors, labels.targets, labels.groups, folds, EPOCHS[statement_model.ENGLISH]
    )
    scores += _train_words(words, by_words, labels, folds)
    network.save(statement_model.ENGLISH, labels.names, {}, **weights)
    held_out = np.flatnonzero((parts < NETWORKS) & np.array([bool(example.setting) for example in examples]))
    _report_choices(statement_model.ENGLISH, scores[held_out], labels.targets[held_out], labels.groups)
    train_settings([examples[row] for row in held_out], scores[held_out, 0])


def train_settings(examples: Sequence[Example], scores: np.ndarray) -> None:
    """Turn a score into a chance, given the clause's setting. The networks must not have been taught these clauses."""
    inputs = sparse.hstack(
        [scores[:, np.newaxis], network.hashed([example.setting for example in examples])], format="csr"
    )
    lasts = np.array([example.lasts for example in examples])
    model = LogisticRegression(C=0.1, solver="liblinear", random_state=0)
    chances = expit(network.out_of_fold(model, inputs, lasts, [example.group for example in examples]))
    for least in (0.05, 0.15, 0.25, 0.35, 0.5, 0.6, 0.8):
        kept, junk = (np.mean(chances[side] >= least) for side in (lasts, ~lasts))
        print(f"from a chance of {least}: {kept:.1%} of lasting clauses kept, {junk:.1%} of the others")
    weights = model.fit(inputs, lasts).coef_.T
    found = {"vector_weights": weights[:1], "feature_weights": weights[1:], "biases": model.intercept_}
    network.save(statement_model.SETTINGS, ["lasting"], {}, **found)


def train_multilingual(examples: Sequence[Example]) -> None:
    """The embedder puts a sentence and its translation close together, so the English lines teach it too."""
    examples = [*examples, *(replace(e, text=respelled(e.text)) for e in examples if not e.is_english)]
    name, labels = statement_model.MULTILINGUAL, Labels.of(examples)
    vectors = _embed(LocalEmbeddings(MULTILINGUAL_MODEL), examples)
    folds = list(network.FOLDS.split(vectors, groups=[example.group for example in examples]))
    scores, weights = network.train([[]] * len(examples), vectors, labels.targets, labels.groups, folds, EPOCHS[name])
    lasts, lasting = labels.targets[:, 0] == 1, scores[:, 0]
    thresholds = {key: np.quantile(lasting[~lasts], 1 - share) for key, share in JUNK_KEPT.items()}
    for key, threshold in thresholds.items():
        print(f"{name}, {key} threshold: {np.mean(lasting[lasts] >= threshold):.1%} of lasting statements kept")
    _report_choices(name, scores, labels.targets, labels.groups)
    network.save(name, labels.names, thresholds, **weights)


def train_boundaries(examples: Sequence[Example]) -> None:
    """Lines are joined as people join them in haste. The joints are the boundaries, and no other gap is."""
    chance = random.Random(0)
    folds = [[example.text for example in examples[fold::5]] for fold in range(5)]
    features, begins, groups = [], [], []
    for number in range(RUN_ONS):
        sentence, joints = "", set()
        for line in chance.sample(folds[number % 5], chance.choice((1, 2, 2, 3))):
            if sentence:
                sentence = sentence.rstrip(".!") + chance.choice((" ", " ", " ", ", ", ", ", ": ", " - "))
                joints.add(len(sentence))
            sentence += line
        for position, _, gap in boundaries.gaps(sentence):
            features.append(gap)
            begins.append(position in joints)
            groups.append(number % 5)
    inputs, wanted = network.hashed(features), np.array(begins)
    model = LogisticRegression(C=0.5, solver="liblinear", random_state=0)
    scores = network.out_of_fold(model, inputs, wanted, groups)
    threshold = np.quantile(scores[~wanted], 1 - WRONG_CUTS)
    before_speaker = np.array([boundaries.is_before_speaker(gap) for gap in features])
    print(f"boundaries: {np.mean(scores[wanted] >= threshold):.1%} found, {WRONG_CUTS:.2%} of other gaps cut")
    # Before "I" or "we" a boundary is so likely that even odds are enough.
    found, wrong = (np.mean(scores[before_speaker & side] >= 0) for side in (wanted, ~wanted))
    print(f"boundaries before 'I' or 'we': {found:.1%} found, {wrong:.1%} of other gaps cut")
    thresholds = {"begins": threshold, "speaker": 0}
    network.save_linear(boundaries.MODEL, "begins", model.fit(inputs, wanted), thresholds)


def train_language(examples: Sequence[Example]) -> None:
    latin = [example for example in examples if re.match("[A-Za-zÀ-ž]", example.text)]
    inputs = network.hashed([language_id.spelling_features(example.text) for example in latin])
    other = np.array([not example.is_english for example in latin])
    model = LogisticRegression(C=1, solver="liblinear", class_weight="balanced", random_state=0)
    scores = network.out_of_fold(model, inputs, other, [example.group for example in latin])
    threshold = np.quantile(scores[~other], 1 - ENGLISH_LOST)
    print(f"language: {np.mean(scores[other] >= threshold):.1%} of other languages told from English")
    network.save_linear(language_id.MODEL, language_id.OTHER, model.fit(inputs, other), {language_id.OTHER: threshold})


def _train_words(
    words: Sequence[tuple[str, ...]], vectors: dict[tuple[str, ...], np.ndarray], labels: Labels, folds: network.Folds
) -> np.ndarray:
    """Train and save a network that reads the words in order for each fold. Returns the held-out scores."""
    data = []
    for each, row in zip(words, labels.targets, strict=True):
        choices = [row[group].argmax() if row[0] else word_network.NO_ANSWER for group in labels.groups]
        data.append(word_network.Example(each, (int(row[0]), *choices), [0] * len(each)))
    outputs = word_network.Outputs((2, *(labels.targets[:, group].shape[1] for group in labels.groups)), roles=1)
    vocabulary, networks, answers = word_network.fit_folds(data, vectors, folds, outputs, WORD_EPOCHS, FEWEST_WORD_USES)
    word_network.save(statement_model.ENGLISH_WORDS, vocabulary, networks)
    return statement_model.word_scores(answers)


def _report_choices(name: str, scores: np.ndarray, targets: np.ndarray, groups: Sequence[slice]) -> None:
    lasts = targets[:, 0] == 1
    kind, about = (np.mean(scores[lasts, group].argmax(1) == targets[lasts, group].argmax(1)) for group in groups)
    print(f"{name}: the kind is right for {kind:.1%}, and whom it is about for {about:.1%}")


def _head_clause(text: str) -> Clause:
    parts = clauses(text)
    return next((clause for clause in parts if clause.kind), parts[0])


def _embed(embeddings: LocalEmbeddings, examples: Sequence[Example]) -> np.ndarray:
    CACHE.mkdir(exist_ok=True)
    rows = []
    for example in examples:
        file = CACHE / f"{hashlib.sha256(f'{embeddings.identity} {example.text}'.encode()).hexdigest()}.npy"
        if not file.exists():
            (encoded,) = embeddings._encode([example.text], query=True)
            np.save(file, statement_model.text_features(encoded))
        rows.append(np.load(file))
    return np.array(rows)
