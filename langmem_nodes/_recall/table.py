"""The candidates of one recall as columns, so that ranking is arithmetic and reads no record.

What ranking needs of a record is packed once, and kept for as long as the store caches that version of the record.
"""

import struct
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_nodes._core.details import passage_details
from langmem_nodes._recall.block import is_wholly
from langmem_nodes._recall.query import ASKS, FIRST_PERSON
from langmem_nodes._repo.message_log import thread_of
from langmem_nodes._repo.search import Hit
from langmem_nodes._text.embeddings import token_rows
from langmem_nodes._text.keywords import keywords
from langmem_nodes._text.language import detect
from langmem_nodes.records import Kind

Values = NDArray[np.float64]
Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]

TURNS = 2**24
"""A place is one number: that of its thread times this, plus its turn."""

_FUNCTION_WORDS = 2070
"""Tokens below this id, such as "the", are much of an English text, and not worth the time of matching."""
_THREADS = 2**38
_FIELDS = struct.Struct("=6q2d13?3x")
_LAYOUT = np.dtype([("whole", "i8", 6), ("real", "f8", 2), ("flags", "?", 16)])


class _Row(NamedTuple):
    fields: bytes
    terms: bytes
    """The hash of each of its keywords, repeats included."""
    token_ids: bytes
    signs: bytes
    """Those of each token's vector, in whole 64-bit words."""
    vector: bytes | memoryview
    speaker: str


class Table:
    """One row for each hit. Ids, names and terms are held as their hashes."""

    def __init__(self, hits: Sequence[Hit]) -> None:
        self.hits = hits
        self.records = [hit.record for hit in hits]
        fields, terms, self._token_ids, self._signs, self._vectors, names = zip(*map(_row, hits), strict=True)
        self.names: set[str] = set(names)
        packed = np.frombuffer(b"".join(fields), _LAYOUT)
        self.ids, self.log_ids, self.speakers, self.places, self.lengths, self.token_counts = packed["whole"].T.copy()
        self.times, self.importance = packed["real"].T.copy()
        (
            self.message,
            self.by_assistant,
            self.piece,
            self.ends_turn,
            self.known,
            self.preference,
            self.document,
            self.critical,
            self.outdated,
            self.embedded,
            self.asks,
            self.personal,
            self.number,
        ) = packed["flags"].T[:13].copy()
        self.terms = np.frombuffer(b"".join(terms), np.int64)
        """Those of every row, one row after another."""
        self.term_rows = np.repeat(np.arange(len(hits)), self.lengths)

    def __len__(self) -> int:
        return len(self.hits)

    @cached_property
    def origins(self) -> Rows:
        """For a record, the row of the message that it came from. Without one, and for a message, its own."""
        found = rows_with(self.ids, self.log_ids)
        return np.where(found < 0, np.arange(len(self)), found)

    @cached_property
    def vectors(self) -> NDArray[np.float32]:
        """Of the rows that are `embedded`."""
        return np.frombuffer(b"".join(self._vectors), np.float32).reshape(max(1, self.embedded.sum()), -1)

    def tokens(self) -> tuple[NDArray[np.uint16], NDArray[np.uint64]]:
        """The ids of every row's tokens, one row after another, and a column of signs for each that is matched."""
        ids = np.frombuffer(b"".join(self._token_ids), np.uint16)
        return ids, np.frombuffer(b"".join(self._signs), np.uint64).reshape(self.token_counts.sum(), -1).T.copy()

    def said_by(self, speakers: set[str]) -> Flags:
        return np.asarray((self.speakers[:, None] == [hash(name) for name in speakers]).any(axis=1))


def rows_with(keys: NDArray[np.int64], wanted: NDArray[np.int64]) -> Rows:
    """For each wanted value, the first row that has it as its key, or -1."""
    order = keys.argsort(kind="stable")
    found = order.take(keys.searchsorted(wanted, sorter=order), mode="clip")
    return np.where(keys[found] == wanted, found, -1)


def sign_words(signs: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Rows of bytes as rows of 64-bit words."""
    padding = -signs.shape[1] % 8
    return np.ascontiguousarray(np.pad(signs, ((0, 0), (0, padding))) if padding else signs).view(np.uint64)


def _row(hit: Hit) -> _Row:
    parsed = hit.parsed
    if parsed is None or parsed.record is not hit.record:  # Recall has changed it, as by cutting what is forgotten.
        return _packed(hit)
    if not isinstance(parsed.derived, _Row):
        parsed.derived = _packed(hit)
    return parsed.derived


def _packed(hit: Hit) -> _Row:
    record, source, details = hit.record, hit.record.source, passage_details(hit.record)
    is_message = record.kind is Kind.MESSAGE
    in_log = is_message and bool(details)
    thread, turn = (thread_of(record), details.get("turn", 0)) if in_log else (record.id, 0)
    terms, *wording = _wording(record.text)
    token_ids, signs, token_count = b"", b"", 0
    if hit.token_bits and hit.vector is not None:
        tokens = np.frombuffer(hit.token_bits, token_rows(len(hit.vector)))
        telling = tokens["signs"][tokens["id"] >= _FUNCTION_WORDS] if detect(record.text) == "en" else tokens["signs"]
        token_ids, signs, token_count = tokens["id"].tobytes(), sign_words(telling).tobytes(), len(telling)
    fields = _FIELDS.pack(
        hash(record.id),
        hash(source.log_id or record.id),
        hash(source.speaker or source.role),
        hash(thread) % _THREADS * TURNS + turn,
        len(terms) // 8,
        token_count,
        record.said_at.timestamp(),
        record.importance,
        is_message,
        source.role == "assistant",
        is_message and "parts" in details,
        in_log and details.get("part", 0) + 1 == details.get("parts", 1),
        record.known,
        record.kind is Kind.PREFERENCE,
        record.kind is Kind.KNOWLEDGE,
        record.critical,
        is_wholly(record, "outdated"),
        hit.vector is not None,
        *wording,
    )
    return _Row(fields, terms, token_ids, signs, b"" if hit.vector is None else hit.vector.data, source.speaker or "")


@lru_cache(maxsize=8192)
def _wording(text: str) -> tuple[bytes, bool, bool, bool]:
    """The text's terms; and whether it asks, is in the first person, and has a number."""
    found = keywords(text)
    terms = struct.pack(f"={len(found)}q", *map(hash, found))
    return terms, bool(ASKS.search(text)), bool(FIRST_PERSON.search(text)), any(term[0].isdigit() for term in found)
