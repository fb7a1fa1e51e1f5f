"""Finding records by meaning and keyword, on any store."""

from collections.abc import Mapping
from typing import Any

from langmem_nodes.records import Record
from langmem_nodes.store.extras import Pool
from langmem_nodes.tiers.owner import Section
from langmem_nodes.tiers.space import Space, from_item


def similar(
    space: Space, section: Section, text: str, limit: int, filter: Mapping[str, Any] | None = None
) -> list[Record]:
    """Records that may be about the same thing as the text, in no promised order."""
    namespace, extras = space.owner.namespace(section), space.backend.extras
    if extras:
        encoded = extras.encode([text])
        (hits,) = extras.rank(text, encoded[0].vector if encoded else None, [Pool([namespace], limit, filter)])
        found = [(hit.key, hit.value) for hit in hits]
    else:
        found = [
            (item.key, item.value) for item in space.backend.search(namespace, query=text, filter=filter, limit=limit)
        ]
    return [record for key, value in found if (record := from_item(namespace, key, value))]
