"""Where and when each candidate was said, and which other candidates were said around it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_nodes._core.details import passage_details
from langmem_nodes._recall.matching import Traits, Values
from langmem_nodes._repo.message_log import thread_of
from langmem_nodes.records import Kind, Record

STEPS = (-2, -1, 1, 2)
"""In turns. The messages two turns away are mostly the same speaker's."""
FEW_TERMS = 3
"""A reply of fewer, such as "Noted.", follows a question without answering it."""

_THREAD_STEP = 2**32
"""A place is one number: its thread times this, plus its turn."""


class Places(NamedTuple):
    """One row for each candidate. Other candidates are given by their rows."""

    threads: NDArray[np.intp]
    turns: NDArray[np.intp]
    times: Values
    around: NDArray[np.intp]
    """For each of `STEPS`, the passage that ends that turn; or -1."""
    origins: NDArray[np.intp]
    """The message that a record came from; for any other candidate, its own row."""


def places_of(records: Sequence[Record], traits: Sequence[Traits]) -> Places:
    """A record has the place of the message that it came from."""
    rows = {record.id: row for row, record in enumerate(records)}
    origins = [rows.get(record.source.log_id or "", row) for row, record in enumerate(records)]
    thread_numbers: dict[str, int] = {}
    thread_by_page: dict[str, int] = {}
    threads, turns, ends = [], [], []
    for row, origin in enumerate(origins):
        message = records[origin]
        details = passage_details(message) if message.kind is Kind.MESSAGE else {}
        if details:
            page = details.get("page", "")
            if page not in thread_by_page:
                thread_by_page[page] = thread_numbers.setdefault(thread_of(message), len(thread_numbers))
            thread = thread_by_page[page]
        else:
            thread = thread_numbers.setdefault(records[row].id, len(thread_numbers))
        threads.append(thread)
        turns.append(details.get("turn", 0))
        if details and origin == row and ("parts" not in details or details["part"] + 1 == details["parts"]):
            ends.append(row)
    places = np.array(threads, dtype=np.int64) * _THREAD_STEP + turns
    last = np.array([*sorted(ends, key=places.__getitem__), -1], dtype=np.intp)
    wanted = places[:, None] + STEPS
    around = last[np.searchsorted(places[last[:-1]], wanted)]
    around[places[around] != wanted] = -1
    for row, record in enumerate(records):
        if record.source.role == "assistant" and traits[row].length < FEW_TERMS:
            around[row] = -1
    times = np.array([record.said_at.timestamp() for record in records])
    return Places(np.array(threads), np.array(turns), times, around, np.array(origins, dtype=np.intp))
