"""Checks on the words of two texts, which hold whatever a model or an embedding says of them."""

import re
import unicodedata
from datetime import datetime
from functools import lru_cache

from langmem_nodes._analysis.claims import SOME_DAY, SPEAKER, Claim, claims, head, is_number, spelled, words
from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._text.dates import find_dates
from langmem_nodes._text.language import detect
from langmem_nodes._text.sentences import sentences
from langmem_nodes._text.terms import stop_words, terms

_CAPITALISED = re.compile(r"(?<![A-Za-zА-Яа-яЁё])[A-ZА-ЯЁ][^\W\d_가-힣㐀-鿿]+")
_OPERATOR = re.compile(
    r"[=!<>]=+|[<>=≤≥≠]|&&|\|\||(?<=\s)[+*/%^|](?=\s)|(?<=\b\w )-(?= \w\b)|(?<!\S)(?:--?|!)[A-Za-z][\w-]*"
)
_WORD = re.compile(r"[A-Za-z]+")
_OWNED = re.compile(r"\b(?:my|our|the|his|her|their|user's) (?=([a-z]+)(?: ([a-z]+))?)")
_ONE = re.compile(r"\b(?:an?|one) (?:[a-z]+ )?([a-z]+)(?= (?:and|in|at|with|for|on)\b|\W*$)")
_IRREGULAR_PLURALS = {"child": "children", "man": "men", "woman": "women", "foot": "feet", "tooth": "teeth"}
_NO_SYNONYMS = frozenset({"name", "nickname", "origin", "diet", "marriage"})
_SHORT_VALUE = 3
_SHARE_OF_LONG_VALUE = 0.6


def differences(a: str, b: str) -> list[str]:
    """What sets two texts apart: `numbers`, `dates`, `names`, `subject`, `order`, `negation`, `symbols`, `plural`."""
    (dates_a, rest_a), (dates_b, rest_b) = _dates(a), _dates(b)
    checks = {
        "numbers": _numbers(rest_a) != _numbers(rest_b),
        "dates": dates_a != dates_b,
        "names": bool(_names(rest_a) - {*words(b), *words(rest_b)} or _names(rest_b) - {*words(a), *words(rest_a)}),
        "subject": _other_subject(a, b),
        "order": _swapped(a, b) or _reversed(a, b),
        "negation": _opposed(a, b),
        "symbols": other_symbols(a, b),
        "plural": _other_count(a, b),
    }
    return [name for name, differs in checks.items() if differs]


def other_symbols(a: str, b: str) -> bool:
    """Whether operators, flags, emoji or the capitals inside a word differ: `==` and `!=`, `-r` and `-R`, Mb and MB."""
    (operators_a, emoji_a, cased_a), (operators_b, emoji_b, cased_b) = _symbols(a), _symbols(b)
    # An emoji is an ornament, unless another stands in its place.
    if operators_a != operators_b or (emoji_a and emoji_b and emoji_a != emoji_b):
        return True
    return any(cased_a[word].isdisjoint(cased_b[word]) for word in cased_a.keys() & cased_b.keys())


def are_alternatives(a: str, b: str) -> bool:
    """Whether the values are names, or picks from a set such as the colours, so that other words are another value."""
    if any(claim.has("proper") or claim.attribute in _NO_SYNONYMS for claim in (*claims(a), *claims(b))):
        return True
    return any(sort.search(a) and sort.search(b) for sort in grammar(detect(a)).sorts())


def is_compound(text: str) -> bool:
    """Whether the text has several statements that could each stand alone."""
    return sum(claim.stands_alone for claim in claims(text)) > 1


def mentions(sentence: str, statement: str) -> bool:
    """Whether a sentence repeats a statement's value, as "Oslo is lovely" does for "I live in Oslo"."""
    heard = set(terms(sentence))
    found = [claim for claim in claims(statement) if not claim.has("former")] or claims(statement)
    main = [claim for claim in found if claim.stands_alone] or found[:1]
    return any(_heard(claim, heard) for claim in main) or _covers(set(terms(statement)), heard)


def _heard(claim: Claim, heard: set[str]) -> bool:
    rules = claim.rules
    for part in rules.cue("list").split(claim.value or claim.attribute)[: 1 if claim.has("one") else None]:
        value = set(terms(head(part, rules)))
        # "Blue" or "41" could be anything's: it counts only beside what it is the value of.
        is_common = all(is_number(term) and len(term) < 3 for term in value) or (
            claim.has("copular") and part.islower() and part.isalpha() and not claim.has("one")
        )
        named = claim.subject == SPEAKER or not heard.isdisjoint(terms(claim.subject) + claim.subject.split())
        if _covers(value, heard) and (named or not is_common):
            return True
    return False


def _covers(value: set[str], heard: set[str]) -> bool:
    if len(value) <= _SHORT_VALUE:
        return bool(value) and value <= heard
    numbers = {term for term in value if is_number(term)}
    return numbers <= heard and len(value & heard) > _SHARE_OF_LONG_VALUE * len(value)


@lru_cache(maxsize=2048)
def _symbols(text: str) -> tuple[list[str], list[str], dict[str, set[str]]]:
    cased: dict[str, set[str]] = {}
    for word in [] if text.isupper() else _WORD.findall(text):
        if not word.islower():
            cased.setdefault(word.lower(), set()).add(word)
    return _OPERATOR.findall(text), [sign for sign in text if unicodedata.category(sign) == "So"], cased


def _other_count(a: str, b: str) -> bool:
    """One has "my son" or "a cat" where the other has "my sons" or "cats". Stems do not tell them apart."""
    for one, other in ((a, b), (b, a)):
        (owned, single, said), (owned_too, _, said_too) = _nouns(one), _nouns(other)
        for noun in (owned | single) - said_too:
            plurals = {f"{noun}s", f"{noun}es", f"{noun[:-1]}ies", _IRREGULAR_PLURALS.get(noun, "")} - said
            if plurals & (said_too if noun in single else owned_too):
                return True
    return False


@lru_cache(maxsize=2048)
def _nouns(text: str) -> tuple[set[str], set[str], set[str]]:
    """The words that follow "my" or "the", those that follow "a", and all."""
    text = text.lower()
    owned = {word for pair in _OWNED.findall(text) if pair[0] != "user" for word in pair if word}
    return owned, set(_ONE.findall(text)), set(_WORD.findall(text))


@lru_cache(maxsize=2048)
def _dates(text: str) -> tuple[frozenset[tuple[datetime, datetime]], str]:
    """The periods that the text names, and the text without them."""
    found = find_dates(text, SOME_DAY)
    edges = [0, *(edge for date in found for edge in date.span), len(text)]
    rest = " ".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return frozenset((date.start, date.end) for date in found), rest


def _numbers(text: str) -> list[tuple[str, str]]:
    """Each number with its unit, if it is a dose or a size: 10 mg is not 10 g."""
    tokens, unit = words(text), grammar(detect(text)).cue("unit")
    return sorted(
        (word, after if unit.fullmatch(after) else "")
        for word, after in zip(tokens, (*tokens[1:], ""), strict=False)
        if any(sign.isdigit() for sign in word)
    )


def _names(text: str) -> set[str]:
    """A capital at the start of a sentence only marks a name when the word is the subject."""
    starts = {start for start, _ in sentences(text)}
    subjects = {
        word
        for claim in claims(text)
        if claim.has("named", "inverse")
        for word in (*claim.subject.split(), *claim.words)
    }
    found = (
        word
        for match in _CAPITALISED.finditer(text)
        for word in words(match[0])
        if match[0].casefold() not in stop_words() and (match.start() not in starts or word in subjects)
    )
    return (set(found) & set(words(text))) - {SPEAKER}


def _other_subject(a: str, b: str) -> bool:
    """One is about the speaker and the other about a relative, or they are about different relatives."""
    people = [{c.subject for c in claims(text)[:1] if c.has("kin", "speaker") and not c.has("bare")} for text in (a, b)]
    if not all(people) or people[0] == people[1]:
        return False
    return not all(
        s == SPEAKER or set(s.split()) <= set(words(t)) for p, t in zip(people, (b, a), strict=True) for s in p
    )


def _swapped(a: str, b: str) -> bool:
    """Whether two words have traded places around a third: "Ana manages Bo", "from Oslo to Lima", "tea over coffee"."""
    first, second = words(a), words(b)
    if any(x.has("inverse") != y.has("inverse") for x, y in zip(claims(a)[:1], claims(b)[:1], strict=False)):
        return False
    shared = [word for word in first if first.count(word) == 1 == second.count(word)] if len(first) < 200 else []
    other = sorted(shared, key=second.index)
    moved = [n for n, (x, y) in enumerate(zip(shared, other, strict=True)) if x != y]
    if not moved:
        return False
    stretch, was = shared[moved[0] : moved[-1] + 1], other[moved[0] : moved[-1] + 1]
    for n, pivot in enumerate(stretch[1:-1], 1):
        for width in range(1, len(stretch) - n):
            before, middle, after = stretch[:n], stretch[n : n + width], stretch[n + width :]
            if was == after + middle + before:
                return not grammar(detect(a)).cue("list").fullmatch(f" {pivot} ")
    return len(stretch) == 2 and set(stretch) <= _names(a) | _names(b) and not _listed(a)


def _reversed(a: str, b: str) -> bool:
    """One has "before" where the other has "after"."""
    first, second = set(spelled(a)), set(spelled(b))
    return any(pair & (first - second) and pair & (second - first) for pair in grammar(detect(a)).opposites)


def _listed(text: str) -> bool:
    return bool(grammar(detect(text)).cue("list").search(text))


def _opposed(a: str, b: str) -> bool:
    pairs = [(x, y) for x in claims(a) for y in claims(b) if x.attribute == y.attribute and x.heads & y.heads]
    if any(x.has("negative") != y.has("negative") or x.has("former") != y.has("former") for x, y in pairs):
        return True
    return is_negative(a) != is_negative(b)


def is_negative(text: str) -> bool:
    """Whether the text denies something."""
    return any(claim.has("negative") or claim.rules.cue("negation").search(claim.value) for claim in claims(text))
