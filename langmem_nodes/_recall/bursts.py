"""Some people send one thought as several short messages. "68 min" says nothing without the "did the 10k" before it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from langmem_nodes._core.details import passage_details
from langmem_nodes._recall.results import Recalled
from langmem_nodes._repo.message_log import thread_of
from langmem_nodes.records import Kind, Record

_SHORT = 40
"""In characters."""
_REACH, _BEST, _SENTENCE_WORDS = 2, 2, 4


def with_their_bursts(chosen: Sequence[Recalled], items: Mapping[str, Recalled]) -> Iterator[Recalled]:
    """The chosen in order, each short message with the one that opened its burst, and the best with what followed."""
    short: dict[tuple[str, str | None, int], Recalled] = {}

    def run(message: Record, step: int) -> list[Recalled]:
        thread, speaker, turn = _place(message)
        found: list[Recalled] = []
        while len(found) < _REACH and (item := short.get((thread, speaker, turn + step * (len(found) + 1)))):
            found.append(item)
        return found if _is_fragment(message) else list(takewhile(lambda item: _is_fragment(item.record), found))

    for rank, item in enumerate(chosen):
        yield item
        message = items.get(item.record.source.log_id or "", item).record
        if _is_short(message):
            short = short or {_place(each.record): each for each in items.values() if _is_short(each.record)}
            yield from run(message, -1)[-1:]
            yield from run(message, 1) if rank < _BEST else ()


def _is_short(record: Record) -> bool:
    return len(record.text) <= _SHORT and record.kind is Kind.MESSAGE and record.source.role == "user"


def _is_fragment(record: Record) -> bool:
    """Sentences that are written out stand by themselves, however short they are."""
    return not record.text[:1].isupper() or len(record.text.split()) < _SENTENCE_WORDS


def _place(message: Record) -> tuple[str, str | None, int]:
    return thread_of(message), message.source.speaker, passage_details(message).get("turn", 0)
