"""Reference knowledge."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.documents import Document

from langmem_nodes import inputs
from langmem_nodes.errors import InputError
from langmem_nodes.records import Kind, Record, Source, digest, record_id
from langmem_nodes.saving.secrets import clean
from langmem_nodes.scope.base import ScopeBase
from langmem_nodes.steps import threaded
from langmem_nodes.text.passages import split
from langmem_nodes.tiers.owner import Section
from langmem_nodes.tiers.space import Space
from langmem_nodes.tiers.view import View

_LONGEST_ID = 4096


class Documents(ScopeBase):
    def add_documents(self, documents: Iterable[Document]) -> list[str]:
        """Store reference text, which prompts quote by the passage and cite by `metadata["source"]`.

        A document is known by its `id`, else by its source, else by its text; adding it again replaces it.
        Those in one call that are known alike, such as the pages of a file, are one document. Returns the ids.
        """
        view = self._view
        pages: dict[str, list[Document]] = {}
        single = isinstance(documents, Document | str) or not isinstance(documents, Iterable)
        for document in [documents] if single else documents:
            if not isinstance(document, Document):
                raise InputError(f"{inputs.show(document)} is not a Document. Pass Document(text, id=...).")
            source = inputs.metadata(document.metadata, view.settings.limits).get("source")
            known_by = document.id or source or digest(document.page_content)
            if document not in (same := pages.setdefault(_id(str(known_by)), [])):
                same.append(document)
        # All are checked before any is written.
        for id, passages in [(id, _passages(view, id, same)) for id, same in pages.items()]:
            view.backend.encode([passage.text for passage in passages])
            with view.own.edit() as draft:
                old = _stored(view.own, id)
                for passage in passages:
                    before = old.pop(passage.id, None)
                    if not before or replace(passage, **_dates(before, passage)) != before:
                        draft.put(passage)
                for stale in old:
                    draft.delete(stale)
        view.services.revision += 1
        return list(pages)

    def remove_documents(self, ids: Iterable[str]) -> int:
        """Delete documents for good, by the ids that `add_documents` gave. Returns how many there were."""
        view, removed = self._view, 0
        checked = dict.fromkeys(map(_id, inputs.several(ids)))
        with view.own.edit() as draft:
            for id in checked:
                passages = _stored(view.own, id)
                removed += bool(passages)
                for key in passages:
                    draft.delete(key)
        view.services.revision += 1
        return removed

    aadd_documents = threaded(add_documents)
    aremove_documents = threaded(remove_documents)


def _id(value: object) -> str:
    return inputs.text(value, "A document's id", _LONGEST_ID)


def _passages(view: View, id: str, pages: Sequence[Document]) -> list[Record]:
    pieces = []
    for page in pages:
        text, metadata = clean(page.page_content, view.settings), inputs.metadata(page.metadata, view.settings.limits)
        pieces += [(piece, metadata) for start, end in split(text) if (piece := text[start:end]).strip()]
    now = view.now()
    return [
        Record(
            id=record_id(Kind.KNOWLEDGE, view.owner.key, id, part),
            text=text,
            kind=Kind.KNOWLEDGE,
            created_at=now,
            source=Source(at=now, agent=view.owner.agent, document=str(metadata.get("source") or id)),
            slot=_slot(id),
            metadata=metadata,
            details={"document": id, "part": part},
        )
        for part, (text, metadata) in enumerate(pieces)
    ]


def _slot(id: str) -> str:
    return f"document:{digest(id)}"


def _stored(space: Space, id: str) -> dict[str, Record]:
    return {passage.id: passage for passage in space.scan(Section.KNOWLEDGE, {"slot": _slot(id)})}


def _dates(before: Record, passage: Record) -> dict[str, Any]:
    """For telling whether anything but the time of adding has changed."""
    return {"created_at": before.created_at, "source": replace(passage.source, at=before.source.at)}
