"""A statement as data that can be compared: who, which attribute, what value."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from langmem_nodes._analysis.clauses import Clause, clauses
from langmem_nodes._analysis.grammar import Features, Grammar, grammar
from langmem_nodes._text.dates import find_dates
from langmem_nodes._text.language import detect
from langmem_nodes._text.sentences import sentences
from langmem_nodes._text.terms import stem

Words = tuple[str, ...]

SPEAKER = "user"
SOME_DAY = datetime(2001, 1, 17, tzinfo=UTC)
"""Relative dates are compared as seen from one day; any day will do."""

_TOKEN = re.compile(
    r"[a-z]+-?\d[a-z\d-]*|(?<![\w-])-\d+(?:\.\d+)?|\d+(?:[.:/-]\d+)*|[㐀-鿿]|[가-힣]+|[^\W\d_㐀-鿿가-힣]+[+#]*|[%$€£¥₽₩<>+]"
)
_THOUSANDS = re.compile(r"(?<=\d)[, ](?=\d{3}(?!\d))")
_MOST_SENTENCES = 12


@dataclass(frozen=True, slots=True, eq=False)
class Claim:
    """What one clause says. It hashes by identity, so that what is worked out from it is cheap to look up."""

    subject: str
    attribute: str
    value: str
    words: Words
    items: frozenset[Words]
    """The value's parts, when it is a list: "tea and coffee"."""
    heads: frozenset[Words]
    """Those parts without their circumstances: "tennis" for "tennis on Sundays"."""
    dropped: Words
    """What it says was given up: "tea" in "coffee instead of tea"."""
    features: Features
    rules: Grammar
    stands_alone: bool
    """It is a statement in its own right, and not a reason or a remark."""

    def has(self, *features: str) -> bool:
        return not self.features.isdisjoint(features)


@lru_cache(maxsize=1024)
def claims(text: str) -> tuple[Claim, ...]:
    """What each clause of a statement says. Questions and suppositions say nothing."""
    return tuple(
        _claim(clause, grammar(detect(text[start:end])))
        for start, end in sentences(text)[:_MOST_SENTENCES]
        for clause in clauses(text[start:end])
        if clause.features.isdisjoint({"question", "unreal", "condition"})
    )


@lru_cache(maxsize=2048)
def words(text: str, code: str | None = None) -> Words:
    """The words in a standard form. Unlike search terms they keep "not", "before" and "off", which change the sense."""
    return tuple(map(stem, spelled(text, code)))


@lru_cache(maxsize=1024)
def spelled(text: str, code: str | None = None) -> Words:
    """The words with their endings, which tell "I live" from "I lived"."""
    rules = grammar(code or detect(text))
    text = _THOUSANDS.sub("", unicodedata.normalize("NFKC", text).replace("’", "'").replace("ё", "е"))
    tokens = _TOKEN.findall(rules.cue("empty").sub(" ", text).casefold())
    return tuple(str(rules.numbers.get(token, token)) for token in tokens)


def is_number(word: str) -> bool:
    """Whether a word is an amount, a time or a date in digits."""
    return word.lstrip("-")[:1].isdigit()


def _claim(clause: Clause, rules: Grammar) -> Claim:
    subject, value, features = clause.subject, clause.value, clause.features
    if "inverse" in features:
        # "Kim is our designer" says what "our designer is Kim" says.
        subject, value, features = value, subject, features - {"speaker", "named"}
    if rules.cue("renewed").search(subject):
        subject, features = rules.cue("renewed").sub("", subject), features | {"change"}
    if "speaker" not in features and rules.cue("one_of_many").search(subject):
        features |= {"many"}
    elif "speaker" not in features and clause.frame and "copular" in features and rules.cue("only_one").search(subject):
        features |= {"one"}
    if "result" in features and "dated" in features and features.isdisjoint({"copular", "choice"}):
        # In "I moved to Lima in 2010" the date says when it changed, and is no part of the value.
        value = _undated(value, rules) or ("" if "habit" in features else value)
    dropped = head(value, rules) if "drops" in features else ""
    if swap := rules.cue("replaces").search(value):
        dropped = next(filter(None, swap.groups()), "")
        value = f"{value[: swap.start()]} {value[swap.end() :]}".strip()
    parts = [part for part in rules.cue("list").split(value) if part.strip()]
    attribute = " ".join(filter(None, (clause.frame.attribute if clause.frame else "", *words(clause.key, rules.code))))
    return Claim(
        subject=SPEAKER if "speaker" in features else " ".join(words(rules.cue("owner").sub("", subject), rules.code)),
        attribute=attribute,
        value=value,
        words=words(value, rules.code),
        items=frozenset(_essence(part, rules) for part in parts),
        heads=frozenset(_essence(head(part, rules), rules) for part in (parts[:1] if "one" in features else parts)),
        dropped=_essence(dropped, rules),
        features=features,
        rules=rules,
        stands_alone=clause.kind is not None and clause.link != "because" and "refers_back" not in features,
    )


def _undated(value: str, rules: Grammar) -> str:
    for start, end in sorted((date.span for date in find_dates(value, SOME_DAY)), reverse=True):
        value = rules.cue("before_date").sub("", value[:start]) + value[end:]
    return value.strip()


def head(value: str, rules: Grammar) -> str:
    """A value without its circumstances: "tennis" for "playing tennis on Sundays"."""
    return rules.cue("circumstance").sub("", rules.cue("light").sub("", value.strip())) or value


def _essence(value: str, rules: Grammar) -> Words:
    """Liking "listening to jazz music" is liking "jazz"."""
    return words(rules.cue("light").sub("", value.strip()), rules.code) or words(value, rules.code)
