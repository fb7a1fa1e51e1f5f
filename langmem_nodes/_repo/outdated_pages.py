"""Outdated statements in any number: the sentences of removed documents, and what the outdated list has no room for.

A page has digests of their words, and no text. It is named for its content, so a process reads it once, and recall
looks a quotation's words up in it. The outdated list names the pages.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from langmem_nodes._core.cache import Cache
from langmem_nodes._repo import repeats
from langmem_nodes._repo.forgotten import SECTION, Entry
from langmem_nodes._repo.scope import Scope
from langmem_nodes._repo.space import Draft
from langmem_nodes._text import echoes
from langmem_nodes._text.sentences import sentences
from langmem_nodes.records import Record, Status, digest

_PAGE = "page-"
_FULL = 2000
"""Sentences in a page."""
_FEWEST_WORDS = 3
_DIGITS = 8

_Words = frozenset[str]


class _Sentence(NamedTuple):
    figures: tuple[str, ...]
    """Its numbers and codes, which a repeat must have."""
    terms: tuple[str, ...]
    """Its other words, longest first."""
    since: float
    at: float
    until: float
    """A reply from between `since` and this may repeat it. It stopped holding `at`."""

    @property
    def spare(self) -> int:
        """How many of the terms a repeat may lack."""
        total = len(self.figures) + len(self.terms)
        return max(0, min(total // 3, total - _FEWEST_WORDS))

    def is_in(self, words: _Words) -> bool:
        return words.issuperset(self.figures) and len(set(self.terms) - words) <= self.spare


class _Page:
    def __init__(self, value: dict[str, Any]) -> None:
        rows = value.get("sentences", ())
        self.sentences = [_Sentence(tuple(a.split()), tuple(b.split()), *times) for a, b, *times in rows]
        self.by_word: defaultdict[str, list[_Sentence]] = defaultdict(list)
        """Each sentence under as few words as will do for any repeat to have one of them."""
        for sentence in self.sentences:
            for word in sentence.figures[:1] or sentence.terms[: sentence.spare + 1]:
                self.by_word[word].append(sentence)


_pages: Cache[str, _Page] = Cache(256, math.inf)


def is_page(entry: Entry) -> bool:
    return entry.id.startswith(_PAGE)


def added(draft: Draft, pages: Sequence[Entry], ended: Sequence[Entry], kept: Iterable[str] = ()) -> list[Entry]:
    """Add the entries' sentences, other than those that the `kept` texts have. Gives the new list of pages."""
    if not ended:
        return list(pages)
    stored = [_pages.get(page.id) or _Page(draft.value(SECTION, page.id) or {}) for page in pages]
    known = {sentence for page in stored for sentence in page.sentences}
    standing = {parts for text in kept for parts in _statements(text)}
    new = []
    for entry in ended:
        for parts in _statements(entry.text):
            if (
                parts not in standing
                and (each := _Sentence(*parts, entry.since, entry.at, entry.wary_until)) not in known
            ):
                known.add(each)
                new.append(each)
    listed = list(pages)
    if new and listed and len(stored[-1].sentences) < _FULL:
        new = [*stored[-1].sentences, *new]
        draft.set_value(SECTION, listed.pop().id, None)
    for first in range(0, len(new), _FULL):
        rows = [[" ".join(figures), " ".join(terms), *times] for figures, terms, *times in new[first : first + _FULL]]
        listed.append(Entry(id=_PAGE + digest(rows), at=0))
        draft.set_value(SECTION, listed[-1].id, {"sentences": rows})
    return listed


def find(scope: Scope, pages: Sequence[Entry], records: Sequence[Record]) -> list[repeats.Repeat]:
    """The sentences of the quotations among the records that repeat one in the pages."""
    found = []
    for entry, page in _loaded(scope, pages):
        for record in filter(repeats.is_quotation, records):
            # What a user says is their own, whatever a tenant's record or document said.
            for span, words in () if entry.shared and record.source.role == "user" else _read(record.text):
                for sentence in {each for word in words for each in page.by_word.get(word, ())}:
                    is_then = sentence.since <= record.created_at.timestamp() <= sentence.until
                    if is_then and sentence.is_in(words) and not _still_holds(sentence, records):
                        found.append(repeats.Repeat(record, span, Entry(id=entry.id, at=sentence.at)))
                        break
    return found


def _still_holds(sentence: _Sentence, records: Sequence[Record]) -> bool:
    """It may have been restored or added again, or another document may say the same."""
    standing = (each for each in records if each.status is Status.ACTIVE and not repeats.is_quotation(each))
    wanted = {*sentence.figures, *sentence.terms}
    return any(wanted <= words for record in standing for _, words in _read(record.text))


def _loaded(scope: Scope, pages: Sequence[Entry]) -> list[tuple[Entry, _Page]]:
    loaded = _pages.get_many([page.id for page in pages])
    missing = [page.id for page in pages if page.id not in loaded]
    addresses = [(space.owner.namespace(SECTION), id) for space in scope.spaces for id in missing]
    for (_, id), value in scope.backend.get(addresses).items() if missing else ():
        loaded[id] = _Page(value)
        _pages.put(id, loaded[id])
    return [(page, loaded[page.id]) for page in pages if page.id in loaded]


def _statements(text: str) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    """The figures and the terms of each sentence that says enough to be recognised."""
    for start, end in sentences(text):
        roots = sorted(echoes.roots(text[start:end]), key=lambda root: (-len(root), root))
        figures = [root for root in roots if any(map(str.isdigit, root))]
        if len(roots) >= _FEWEST_WORDS - bool(figures):
            yield tuple(map(_short, figures)), tuple(_short(root) for root in roots if root not in figures)


@lru_cache(maxsize=2048)
def _read(text: str) -> tuple[tuple[echoes.Span, _Words], ...]:
    return tuple((span, frozenset(map(_short, echoes.roots(text[slice(*span)])))) for span in sentences(text))


def _short(root: str) -> str:
    return digest(root)[:_DIGITS]
