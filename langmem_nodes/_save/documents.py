"""Reference documents: what each is known by, and which stored passages a new version replaces."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from langchain_core.documents import Document

from langmem_nodes._analysis.redaction import clean, clean_json
from langmem_nodes._core import arguments
from langmem_nodes._core.details import passage_details, with_details
from langmem_nodes._core.settings import Settings
from langmem_nodes._repo import outdated
from langmem_nodes._repo.owner import Section
from langmem_nodes._repo.scope import Scope
from langmem_nodes._repo.space import indexed_text
from langmem_nodes._text import headings
from langmem_nodes._text.secrets import URL_PASSWORD
from langmem_nodes.errors import InputError
from langmem_nodes.records import Kind, Record, Source, digest, record_id

Metadata = Mapping[str, Any]

_LONGEST_ID = 4096
_LONGEST_LABEL = 120
_HEADER = re.compile(r"h(?:eader|eading)?[ _]?([1-6])", re.IGNORECASE)
_UNITS = ("sheet", "page", "slide", "row", "seq")
_ENDINGS = ("", "number", "num", "no", "nr", "index", "idx", "label", "name", "id")
"""A unit and an ending name a page's number, such as `page_no` or `slideIndex`. The surest ending comes first."""
_TOKEN = r"(?i:((access|auth|api|private)[_-]?)?token|api[_-]?key|jwt|x-(amz|goog)-[\w-]+|expires)"
_SIGNATURE = r"(?i:sig|signature|hmac)"
_SIGNED_WITH = r"Policy|Key-Pair-Id|\w+Access(Key)?Id|s[eprtv]|spr|sk([estv]|[ot]id)"
"""What CloudFront, S3, Google Cloud and Azure add to a link with its signature."""


@dataclass(slots=True)
class _File:
    """The documents of one call that have the same id or source."""

    by_source: bool
    names: list[str] = field(default_factory=list)
    """What an earlier version may be stored under: one that was stored without redaction has its name as given."""
    documents: list[Document] = field(default_factory=list)
    metadata: list[dict[str, Any]] = field(default_factory=list)
    """Each document's, checked and redacted."""


def add(scope: Scope, documents: Iterable[object], *, whole: bool) -> list[str]:
    ids: list[str] = []
    # All are checked before any is written.
    for id, file in _files(documents, scope.settings).items():
        ids += _write(scope, id, file, whole)
    scope.components.revision += 1
    return list(dict.fromkeys(ids))


def remove(scope: Scope, ids: Iterable[object]) -> int:
    names = dict.fromkeys(arguments.text(id, "A document's id", _LONGEST_ID) for id in ids)
    removed = 0
    with scope.own.edit() as draft:
        for name in names:
            passages = _stored(scope, name, stored_id(name, scope.settings))
            passages = passages or _stored(scope, _unsigned(name), stored_id(_unsigned(name), scope.settings))
            if not passages:
                pages = _stored(scope, name.rpartition("#")[0])
                passages = [passage for passage in pages if passage_details(passage).get("document") == name]
            removed += bool(passages)
            outdated.follow_documents(draft, passages, [], scope.now())
            for passage in passages:
                draft.delete(passage.id)
    scope.components.revision += 1
    return removed


def stored_id(name: str, settings: Settings) -> str:
    """The id of a document that was given this name.

    Names that differ only by a secret stay apart through a digest. A link's password is left out of the digest, since
    it does not say which document this is, and could be guessed from it.
    """
    cleaned = clean(name, settings)
    return name if cleaned == name else f"{cleaned} ({digest(URL_PASSWORD.sub('://', name))})"


def with_stored_id(passage: Record, settings: Settings) -> Record:
    """A passage from a memory that did not redact its document's id, as this memory would have stored it."""
    page_id = passage_details(passage).get("document", "")
    id = str(page_id).rpartition("#")[0]
    if _slot(id) != passage.slot:
        id = str(page_id)
    if stored_id(id, settings) == id:
        return passage
    stored = stored_id(_unsigned(id) if passage.metadata.get("source") == id else id, settings)
    return with_details(replace(passage, slot=_slot(stored)), document=stored + str(page_id).removeprefix(id))


def _unsigned(source: str) -> str:
    """A link without the parameters that grant access. One that is signed anew leads to the same document."""
    link = re.fullmatch(r"(\w+://[^?#]*)\?([^#]+)(.*)", source)
    if not link:
        return source
    signed = re.search(f"(^|&){_SIGNATURE}=", link[2])
    access = f"({_TOKEN}|{_SIGNATURE}|{_SIGNED_WITH})=" if signed else f"{_TOKEN}="
    kept = [parameter for parameter in link[2].split("&") if not re.match(access, parameter)]
    return f"{link[1]}?{'&'.join(kept)}".removesuffix("?") + link[3]


def _files(documents: Iterable[object], settings: Settings) -> dict[str, _File]:
    files: dict[str, _File] = {}
    for document in [documents] if isinstance(documents, Document) else arguments.several(documents):
        if not isinstance(document, Document):
            raise InputError(f"{arguments.show(document)} is not a Document. Pass Document(text, id=...).")
        metadata = arguments.metadata(document.metadata, settings.limits)
        given = document.id or metadata.get("source")
        name = arguments.text(str(given or digest(document.page_content)), "A document's id", _LONGEST_ID)
        by_source = bool(given) and not document.id
        unsigned = _unsigned(name) if by_source else name
        # The digest of a text holds no secret, though it may look like a card number.
        file = files.setdefault(stored_id(unsigned, settings) if given else name, _File(by_source))
        if document not in file.documents:
            file.names += [name, unsigned, stored_id(name, settings)]
            file.documents.append(document)
            file.metadata.append(clean_json(metadata, settings))
    return files


def _write(scope: Scope, id: str, file: _File, whole: bool) -> list[str]:
    starts: dict[str, list[int]] = defaultdict(list)
    for metadata in file.metadata:
        starts[_page(metadata)].append(_count(metadata, "start_index"))
    whole = whole or not file.by_source or _is_whole(starts, _count(file.metadata[0], "total_pages"))
    ids = [id if whole else _page_id(id, _page(metadata), starts) for metadata in file.metadata]
    passages = _passages(scope, id, file, ids)
    scope.backend.encode([indexed_text(passage) for passage in passages])
    with scope.own.edit() as draft:
        stored = _stored(scope, id, *file.names)
        replaced = {old.id: old for old in (stored if whole else _replaced(stored, file.metadata, starts))}
        texts = {passage.text for passage in passages}
        outdated.follow_documents(
            draft, [old for old in replaced.values() if old.text not in texts], passages, scope.now()
        )
        for passage in passages:
            old = replaced.pop(passage.id, None)
            # A passage keeps its date if nothing else has changed.
            if not old or replace(old, created_at=passage.created_at, source=passage.source) != passage:
                draft.put(passage)
        for stale in replaced:
            draft.delete(stale)
    return ids


def _passages(scope: Scope, id: str, file: _File, page_ids: Sequence[str]) -> list[Record]:
    now = scope.now()
    passages = []
    parts: Counter[str] = Counter()
    outline: headings.Outline = ()
    for page_id, document, metadata in zip(page_ids, file.documents, file.metadata, strict=True):
        source = Source(at=now, agent=scope.owner.agent, document=str(metadata.get("source") or id))
        text = clean(document.page_content, scope.settings)
        found, outline = headings.cut(text, source.document or "", _given_outline(metadata) or outline)
        for words, above in found:
            place = {"headings": [title for _, title in above], "page_label": _page_label(metadata)}
            if words.strip():
                passage = Record(
                    id=record_id(Kind.KNOWLEDGE, scope.owner.key, page_id, parts[page_id]),
                    text=words,
                    kind=Kind.KNOWLEDGE,
                    created_at=now,
                    source=source,
                    slot=_slot(id),
                    metadata=metadata,
                    details={"document": page_id, "part": parts[page_id]} | {k: v for k, v in place.items() if v},
                )
                passages.append(passage)
                parts[page_id] += 1
    return passages


def _given_outline(metadata: Metadata) -> headings.Outline:
    """The headings that one of LangChain's header splitters moved into the metadata, as "Header 2" or "h2"."""
    found = ((_HEADER.fullmatch(key), title) for key, title in metadata.items() if isinstance(title, str))
    return tuple(sorted((int(key[1]), title[:_LONGEST_LABEL]) for key, title in found if key and title))


def _page_label(metadata: Metadata) -> str:
    """Such as "page 4" or "sheet May, row 7". A PDF loader's `page` counts from 0, and its label is what is printed."""
    places = _places(metadata, ("label", "name", *_ENDINGS))
    return ", ".join(f"{unit} {metadata[key]}" for unit, key in places.items() if unit != "seq")[:_LONGEST_LABEL]


def _is_whole(starts: Mapping[str, list[int]], total_pages: int) -> bool:
    """Whether a call holds all of a file. `starts` has, by page, where each of a text splitter's chunks begins."""
    if "" in starts:
        return min(starts[""]) == 0
    return len(starts) == total_pages and all(min(chunks) == 0 for chunks in starts.values())


def _replaced(stored: Sequence[Record], given: Sequence[Metadata], starts: Mapping[str, list[int]]) -> list[Record]:
    """The stored passages that some pages of a file replace."""
    total = _count(given[0], "total_pages")
    # Loaders count pages from 0 or from 1, and an offprint's may start anywhere.
    from_zero = 0 in map(_number, [*given, *(passage.metadata for passage in stored)])
    last = total - 1 if from_zero else total
    counted = total > 0 and all((_number(metadata) or 0) <= last for metadata in given)
    replaced = []
    for passage in stored:
        page = _page(passage.metadata)
        if page in starts:
            # Later chunks of a page go on from the earlier ones, which another call has added.
            first = min(starts[page])
            gone = first == 0 or first <= _count(passage.metadata, "start_index") <= max(starts[page])
        else:
            other_edition = counted and _count(passage.metadata, "total_pages") != total
            gone = not page or (other_edition and (_number(passage.metadata) or 0) > last)
        if gone:
            replaced.append(passage)
    return replaced


def _page(metadata: Metadata) -> str:
    """Such as "page=3" or "sheet=May&row=7", and empty for a document that is not a page."""
    return "&".join(f"{key}={metadata[key]}".replace("#", "%23") for key in _places(metadata, _ENDINGS).values())


def _places(metadata: Metadata, endings: Sequence[str]) -> dict[str, str]:
    """By unit, the key of the metadata that numbers it."""
    keys = {re.sub(r"[\s_-]", "", key.lower()): key for key in metadata if isinstance(metadata[key], int | float | str)}
    places: dict[str, str] = {}
    for unit, ending in product(_UNITS, endings):
        if key := keys.get(unit + ending):
            places.setdefault(unit, key)
    return places


def _page_id(id: str, page: str, starts: Mapping[str, list[int]]) -> str:
    start = min(starts[page])
    return f"{id}#{page}" if start == 0 else f"{id}#{page}{'&' if page else ''}start_index={start}"


def _number(metadata: Metadata) -> int | None:
    """The page's number; `None` for a page such as "iv"."""
    label = _page(metadata).partition("=")[2]
    return int(label) if label.isdecimal() and len(label) < 10 else None


def _count(metadata: Metadata, key: str) -> int:
    value = metadata.get(key)
    return max(value, 0) if isinstance(value, int) else 0


def _slot(id: str) -> str:
    """What all the passages of a document share, on every page."""
    return f"document:{digest(id)}"


def _stored(scope: Scope, *ids: str) -> list[Record]:
    passages: list[Record] = []
    for id in dict.fromkeys(ids):
        passages += scope.own.scan(Section.KNOWLEDGE, {"slot": _slot(id)})
    return passages
