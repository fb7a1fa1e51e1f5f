"""Cutting a sentence into clauses, and reading each as subject, features and predicate.

The steps are the same in every language. Openers ("by the way") come off the front; then the subject; then markers
("not", "will", "any more"), each leaving a feature behind. What remains is matched against the language's frames.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from langmem_nodes._analysis.grammar import Features, Frame, Grammar, Rule, grammar
from langmem_nodes._analysis.prose import mask_quotes
from langmem_nodes._text.dates import date_spans
from langmem_nodes._text.language import detect
from langmem_nodes._text.shorthand import spelled_out
from langmem_nodes.records import Kind

NOT_ASSERTED = frozenset({"question", "request", "unreal"})
# A clause with one of these is not known to hold for long, or not known to be about anyone, unless its frame allows it.
_DOUBTS = frozenset(
    {"past", "perfect", "future", "progressive", "would", "can", "must", "passing", "vague"}
    | {"bare", "named", "definite", "other", "condition", "proposal"}
)
_OF_SUBJECT = frozenset(
    {"person", "speaker", "group", "kin", "named", "thing", "owned", "definite", "other", "bare", "implied"}
)
_EDGES = re.compile(r"^[\s,，:：;；*_—–(-]+|(?<![^\w%\"'”»」\]+#°$€£₽])[^\w%\"'”»」\]+#°$€£₽]+$")
_QUESTION_MARK = re.compile(r"[?？][^\w?？]{0,8}$")
_LONGEST_CLAUSE = 400
_MOST_CLAUSES = 40
_MOST_MARKERS = 12


@dataclass(frozen=True, slots=True)
class Clause:
    """One clause of a sentence."""

    start: int
    end: int
    link: str
    """How it follows the clause before: `and`, `but`, `because`, `comma`, or empty for the first."""
    subject: str
    features: Features
    predicate: str = ""
    frame: Frame | None = None
    key: str = ""
    """The words that name the attribute, when the frame does not: the verb of "I keep bees"."""
    value: str = ""
    elided: str = ""
    """Words that it shares with the clause before, and needs in order to stand alone."""

    @property
    def asserted(self) -> bool:
        return NOT_ASSERTED.isdisjoint(self.features)

    @property
    def kind(self) -> Kind | None:
        """What sort of record it would make; `None` if it is not worth one."""
        if not (self.frame and self.frame.kind and self.asserted) or (self.features & _DOUBTS) - self.frame.allows:
            return None
        return Kind.THOUGHT if "hedge" in self.features else self.frame.kind


class _Piece(NamedTuple):
    start: int
    end: int
    link: str
    may_share: bool
    """It may lean on the subject of the clause before."""


def clauses(sentence: str, boundaries: tuple[int, ...] = ()) -> tuple[Clause, ...]:
    """The clauses of one sentence. `boundaries` are more places where one begins, besides those in the grammar."""
    return _clauses(sentence, boundaries)  # A cache tells an argument that is left out from its default.


@lru_cache(maxsize=1024)
def _clauses(sentence: str, boundaries: tuple[int, ...]) -> tuple[Clause, ...]:
    rules = grammar(detect(mask_quotes(sentence)))
    found: list[Clause] = []
    for piece in _pieces(sentence, rules):
        for part in _cut(sentence, piece, boundaries, rules):
            found.append(_read(sentence, part, rules, found[-1] if found else None))
    return tuple(found)


def _cut(sentence: str, piece: _Piece, boundaries: tuple[int, ...], rules: Grammar) -> Iterator[_Piece]:
    for boundary in boundaries:
        if not piece.start < boundary < piece.end:
            continue
        before = sentence[piece.start : boundary].rstrip(" ,;:—–-")
        words = _open(_tidy(before, rules), rules, set())
        # An opener such as "Todo:", or a phrase such as "On Sundays", is part of what follows it.
        is_opener = _open(_tidy(sentence[piece.start : boundary] + "x", rules), rules, set()) == "x"
        if words and not is_opener and not rules.cue("fronted").fullmatch(words):
            yield piece._replace(end=piece.start + len(before))
            piece = _Piece(boundary, piece.end, "comma", may_share=False)
    yield piece


def _pieces(sentence: str, rules: Grammar) -> Iterator[_Piece]:
    masked = mask_quotes(sentence[: _MOST_CLAUSES * _LONGEST_CLAUSE]).replace("’", "'").replace("ё", "е")
    start, link, may_share = 0, "", False
    for _, gap in zip(range(_MOST_CLAUSES), rules.cue("break").finditer(masked), strict=False):
        before = _open(_tidy(masked[start : gap.start()][:_LONGEST_CLAUSE], rules), rules, set())
        shares_verb = gap.groupdict().get("shared") is not None and rules.cue("governs").search(before)
        if before and not shares_verb and not rules.cue("fronted").fullmatch(before) and gap.end() < len(masked):
            yield _Piece(start, gap.start(), link, may_share)
            links = (name for name in ("because", "but", "and") if gap.groupdict().get(name) is not None)
            start, link = gap.end(), next(links, "comma")
            # A language that needs its subjects marks the breaks after which one may be left out.
            may_share = gap.groupdict().get("shared", "") is not None
    yield _Piece(start, len(sentence), link, may_share)


def _read(sentence: str, piece: _Piece, rules: Grammar, before: Clause | None) -> Clause:
    start, end, link, may_share = piece
    asked = end == len(sentence) and link != "because" and _QUESTION_MARK.search(sentence[-20:])
    features = {"subordinate", "follows"} if link == "because" else {"follows"} if link else set()
    text = _open(_tidy(sentence[start:end][:_LONGEST_CLAUSE], rules), rules, features)
    if before and link == "comma" and "question" in before.features and rules.cue("own_subject").match(text):
        asked = False  # In "what can I cook, I'm vegan?" the mark belongs to the first half.
    if "order" not in features and (asked or rules.cue("question").search(mask_quotes(text))):
        features.add("question")
    if sentence.islower():
        features.add("uncased")
    if date_spans(text):
        features.add("dated")
    subject, predicate = _subject(text, rules, features)
    elided = ""
    if (
        before
        and may_share
        and not subject
        and "order" not in features
        and _shares_subject(before, link, predicate, rules)
    ):
        subject, elided = before.subject, before.subject
        features = (features - _OF_SUBJECT) | (before.features & (_OF_SUBJECT | NOT_ASSERTED | {"hedge"}))
        if (verb := rules.cue("copula").match(before.predicate)) and rules.cue("complement").match(predicate):
            elided, predicate = f"{subject} {verb[0]}", f"{verb[0]} {predicate}"
    core = _strip(predicate, rules.markers, features, rules.space)
    for signs, words in ((rules.about, subject), (rules.signs, core)):
        for sign in signs:
            if sign.applies(features) and sign.regex.search(words):
                features |= sign.adds
    frame, key, value = _frame(core, rules, features)
    if before:
        features |= _scope(before, link, features, frame)
    is_order = frame is not None and "order" in frame.adds
    if "bare" in features and "must" not in features and not is_order and rules.cue("request").search(core):
        features.add("request")
    if not subject and "be" in features and (role := rules.cue("in_role").match(sentence, start, end)):
        start, elided = role.end(), "I am"
    return Clause(start, end, link, subject, frozenset(features), predicate, frame, key, value, elided)


@lru_cache(maxsize=256)  # A clause is tidied to find its end, and again to be read.
def _tidy(text: str, rules: Grammar) -> str:
    text = spelled_out(_EDGES.sub("", " ".join(text.replace("’", "'").replace("ё", "е").split())))
    for regex, words in rules.rewrites:
        text = regex.sub(words, text)
    return text


def _open(text: str, rules: Grammar, features: set[str]) -> str:
    return _strip(text, rules.openers, features, rules.space)


def _strip(text: str, markers: list[Rule], features: set[str], space: str) -> str:
    """Take markers out of the text, earlier rules first, until none is left."""
    for _ in range(_MOST_MARKERS):
        for marker in markers:
            if marker.applies(features) and (match := marker.regex.search(text)):
                _add(features, marker.adds)
                kept = (text[: match.start()].strip(), match.groupdict().get("keep"), text[match.end() :].strip())
                text = space.join(filter(None, kept)).strip(" ,，:：!—–")
                break
        else:
            break
    return text


def _add(features: set[str], more: Features) -> None:
    """Two negatives cancel: "I don't dislike it"."""
    features ^= more & {"negative"}
    features |= more - {"negative"}


def _subject(text: str, rules: Grammar, features: set[str]) -> tuple[str, str]:
    """The subject and the rest. What stood before the subject ("on Sundays I swim") moves to the end."""
    for rule in rules.subjects:
        if match := rule.regex.match(text):
            features |= rule.adds
            parts = match.groupdict("")
            rest = (text[match.end() :].strip(), parts.get("front", "").strip(" ,，"))
            return parts.get("subject", ""), rules.space.join(filter(None, rest))
    features |= {"person", "speaker", "bare"}
    return "", text


def _shares_subject(before: Clause, link: str, predicate: str, rules: Grammar) -> bool:
    """After "I live in Oslo", "and use Vim" is about the speaker, but ", recommend a gym" is a request."""
    if rules.cue("describes_object").match(predicate) and rules.cue("introduces_object").search(before.predicate):
        return False  # In "我养了一只猫，叫咪咪" it is the cat that has the name.
    if link == "comma" and "speaker" not in before.features and rules.cue("own_need").match(predicate):
        return False
    return bool(before.subject) and (link in {"and", "but"} or not rules.cue("request").search(predicate))


def _frame(core: str, rules: Grammar, features: set[str]) -> tuple[Frame | None, str, str]:
    for frame in rules.frames:
        if frame.applies(features) and (match := frame.regex.match(core)):
            parts = match.groupdict("")
            value = rules.space.join(filter(None, (parts.get("value", ""), parts.get("more", "")))).strip(" ,")
            _add(features, frame.adds)
            if "value" in parts and rules.cue("vague").search(value):
                features.add("vague")
            return frame, parts.get("key", ""), value
    return None, "", core


def _scope(before: Clause, link: str, features: set[str], frame: Frame | None) -> Features:
    """What reaches over from the clause before: "if ...", "she said ..." and "is it true that ... and ..."."""
    if ("unreal" in before.features and link != "but") or ("reports" in before.features and link in {"and", "comma"}):
        return frozenset({"unreal"})
    if "condition" in before.features and link != "but":
        real_habit = frame and frame.kind is Kind.PREFERENCE and "would" not in features
        return frozenset({"conditional"} if real_habit else {"condition"})
    return before.features & NOT_ASSERTED if link == "and" and "question" in before.features else frozenset()
