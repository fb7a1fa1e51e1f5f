"""The message log: one item a passage, and for each thread small pages that list its passages in order.

A passage is a `Record` of kind "message", with `PassageDetails`. The first passage has the message's own id. One more
page lists the names that users have spoken under.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from langmem_nodes._core.details import passage_details
from langmem_nodes._repo.owner import Section
from langmem_nodes._repo.space import Draft, Space
from langmem_nodes._store.extras import Address
from langmem_nodes._text.passages import split
from langmem_nodes.records import Kind, Record, Source, digest

PAGE_SIZE = 32

_REACH = 12
"""How many passages away a neighbour is looked for, at least."""
_SPEAKERS = "speakers"
_MOST_SPEAKERS = 256


def passages(id: str, text: str, source: Source) -> list[Record]:
    """A message as passages that are not placed in a thread yet."""
    spans = split(text)
    return [
        Record(
            id=_passage_id(id, part),
            text=text[start:end],
            kind=Kind.MESSAGE,
            created_at=source.at,
            source=source,
            details={"part": part, "parts": len(spans)} if len(spans) > 1 else {},
        )
        for part, (start, end) in enumerate(spans)
    ]


def thread_key(thread_id: str) -> str:
    return digest(thread_id)


def thread_state(space: Space, thread_id: str) -> dict[str, Any]:
    """What `append` last noted about a thread."""
    return space.value(Section.THREADS, thread_key(thread_id)) or {}


def append(draft: Draft, thread_id: str | None, new: Sequence[Record], **noted: Any) -> None:
    """Put passages at the end of a thread. Without a thread they are neighbours only of each other."""
    if thread_id is None and not new:
        return
    key = new[0].id if thread_id is None else thread_key(thread_id)
    state = (draft.value(Section.THREADS, key) if thread_id is not None else None) or {}
    start, messages = state.get("passages", 0), state.get("messages", 0)
    pages: dict[str, list[str]] = {}
    for position, passage in enumerate(new, start):
        page = f"{key}-{position // PAGE_SIZE}"
        if page not in pages:
            pages[page] = list((draft.value(Section.PAGES, page) or {}).get("ids", ())) if position % PAGE_SIZE else []
        pages[page].append(passage.id)
        messages += not passage_details(passage).get("part")
        place = {"page": page, "position": position, "turn": messages - 1}
        draft.put(replace(passage, details={**passage.details, **place}))
    for page, ids in pages.items():
        draft.set_value(Section.PAGES, page, {"ids": ids})
    _add_speakers(draft, new)
    if thread_id is not None:
        counts = {"passages": start + len(new), "messages": messages}
        draft.set_value(Section.THREADS, key, {**state, **noted, **counts, "thread_id": thread_id})


def _add_speakers(draft: Draft, new: Sequence[Record]) -> None:
    names = [passage.source.speaker for passage in new if passage.source.speaker and passage.source.role == "user"]
    before = (draft.value(Section.PAGES, _SPEAKERS) or {}).get("names", []) if names else []
    if not set(names).issubset(before):
        draft.set_value(Section.PAGES, _SPEAKERS, {"names": list(dict.fromkeys((*before, *names)))[-_MOST_SPEAKERS:]})


def thread_passages(space: Space, thread_id: str, last_pages: int | None = None) -> list[Record]:
    """The thread's passages in order: all of them, or those on its last pages."""
    count = math.ceil(thread_state(space, thread_id).get("passages", 0) / PAGE_SIZE)
    first = max(0, count - last_pages) if last_pages else 0
    pages = space.values(Section.PAGES, [f"{thread_key(thread_id)}-{page}" for page in range(first, count)])
    return list(space.get(chain(*(page["ids"] for page in pages.values()))).values())


def latest(space: Space, thread_id: str) -> list[Record]:
    """The thread's last messages in order."""
    found = thread_passages(space, thread_id, last_pages=2)
    return whole(sorted(found, key=lambda passage: passage_details(passage)["position"]))


def page_at(space: Space, thread_id: str, position: int) -> Address:
    """Where the page is that lists the thread's passage of this number."""
    return space.owner.namespace(Section.PAGES), f"{thread_key(thread_id)}-{position // PAGE_SIZE}"


def speakers_at(space: Space) -> Address:
    """Where the names on the space's user messages are listed, under "names"."""
    return space.owner.namespace(Section.PAGES), _SPEAKERS


def neighbours(space: Space, placed: Sequence[Record], *, long: bool, as_ranked: bool = False) -> list[str]:
    """The ids of the messages within two turns of these passages; for a part of a long one, what it replies to.

    Long neighbours are left out, unless `long` asks for their first passages. See `Backend.fetch` for `as_ranked`.
    """

    def read(keys: Iterable[str]) -> dict[str, list[str]]:
        addresses = [(space.owner.namespace(Section.PAGES), key) for key in dict.fromkeys(keys)]
        return {page.key: page.value.get("ids", []) for page in space.backend.fetch(addresses, as_ranked=as_ranked)}

    # Only a full page has one after it, and a store cannot answer for a missing one from its cache.
    stored = read(passage_details(passage).get("page", "") for passage in placed)
    by_pages: dict[tuple[str, ...], list[Record]] = {}
    for passage in placed:
        thread, details = thread_of(passage), passage_details(passage)
        start = details["position"] - details.get("part", 0)
        ahead = _REACH if len(stored.get(details["page"], ())) >= PAGE_SIZE else 0
        pages = range(max(0, start - _REACH) // PAGE_SIZE, (start + ahead) // PAGE_SIZE + 1)
        by_pages.setdefault(tuple([f"{thread}-{page}" for page in pages]), []).append(passage)
    stored |= read(key for key in chain(*by_pages) if key not in stored)
    found: list[str] = []
    for keys, within in by_pages.items():
        ids = list(chain(*(stored.get(key, ()) for key in keys)))
        # A later part's id is its message's and a number, so it has one more hyphen.
        firsts = [id for id in ids if id.count("-") == 1]
        left_out = () if long or len(firsts) == len(ids) else {id.removesuffix("-1") for id in ids if id not in firsts}
        for passage in within:
            if (own := message_id(passage)) in firsts:
                at = firsts.index(own)
                near = firsts[max(0, at - 1) : at] if "parts" in passage.details else firsts[max(0, at - 2) : at + 3]
                found += [id for id in near if id not in left_out]
    return found


def questions(space: Space, records: Sequence[Record]) -> list[Record]:
    """The users' messages near the assistant's passages among the records, other than those already among them."""
    replies = [record for record in records if record.source.role == "assistant" and thread_of(record)]
    missing = set(neighbours(space, replies, long=True)) - {record.id for record in records}
    return [passage for passage in space.get(missing).values() if passage.source.role == "user"]


def thread_of(passage: Record) -> str:
    """The key that the passages of one thread share; empty for a record that is not in the log."""
    return passage_details(passage).get("page", "").rpartition("-")[0]


def message_id(passage: Record) -> str:
    """The id of the message that a passage belongs to."""
    return passage.id.rpartition("-")[0] if passage_details(passage).get("part") else passage.id


def parts_of(reader: Space | Draft, ids: Iterable[str]) -> list[Record]:
    """Every passage of these messages, each message's in order."""
    found = reader.get(ids)
    wanted = []
    for first in found.values():
        wanted += [_passage_id(first.id, part) for part in range(passage_details(first).get("parts", 1))]
    found |= reader.get(id for id in wanted if id not in found)
    return [found[id] for id in wanted if id in found]


def whole(found: Iterable[Record]) -> list[Record]:
    """Passages joined into the messages that they came from, without the log's own details."""
    messages: dict[str, list[Record]] = {}
    for passage in found:
        messages.setdefault(message_id(passage), []).append(passage)
    joined = []
    for id, parts in messages.items():
        parts.sort(key=lambda part: passage_details(part).get("part", 0))
        joined.append(replace(parts[0], id=id, text="".join(part.text for part in parts), details={}))
    return joined


def as_whole(reader: Space | Draft, record: Record) -> Record:
    """For a passage, its whole message. Any other record is given as it is."""
    return whole(parts_of(reader, [message_id(record)]))[0] if record.kind is Kind.MESSAGE else record


def _passage_id(id: str, part: int) -> str:
    return f"{id}-{part}" if part else id
