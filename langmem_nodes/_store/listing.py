"""What `BaseStore` has no words for, read from SQL: items in the order of a field, counts, and namespaces' prefixes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langmem_nodes._sql import Database
from langmem_nodes._sql.statements import placeholders
from langmem_nodes._store import field_index, filters, values
from langmem_nodes._store.extras import Namespace
from langmem_nodes._store.schema import ALL_ITEMS, StoreSql, reading

OneOf = Mapping[str, Sequence[str | bool]]
"""For some top-level fields, the values of which a match has one."""

_FIRST_CHUNK, _LARGEST_CHUNK = 128, 4096
_FAR = 1e300


def descending(
    database: Database, namespace: Namespace, field: str, one_of: OneOf, before: tuple[float, int] | None
) -> Iterator[list[tuple[int, bytes]]]:
    """The row id and the JSON of each match, by a numeric field and then by row id, highest first.

    `before` is such a pair, after which to go on. The rows come in chunks, with no connection held between them.
    """
    numbers, conditions = _indexed(database, [namespace]), _conditions(one_of)
    if not numbers:
        return
    (number,) = numbers
    with reading(database) as sql:
        if not all(_has_any(sql, number, entries) for entries in conditions):
            return
    exists, parameters = _exists(conditions)
    # SQLite takes CROSS JOIN as the order to join in.
    query = (
        "SELECT f.entry, f.item, i.value FROM langmem_fields f CROSS JOIN langmem_items i "
        f"WHERE f.namespace = ? AND {{}} AND i.id = f.item{exists} ORDER BY f.entry DESC, f.item DESC LIMIT ?"
    )
    tied, lower = query.format("f.entry = ? AND f.item < ?"), query.format("f.entry > ? AND f.entry < ?")
    value, item = before or (_FAR, 0)
    entry, size = _entry(field, value), _FIRST_CHUNK
    while True:
        with reading(database) as sql:
            rows = list(sql.rows(tied, number, entry, item, *parameters, size))
            if len(rows) < size:
                rows += sql.rows(lower, number, _entry(field, -_FAR), entry, *parameters, size - len(rows))
        yield [(row[1], row[2]) for row in rows]
        if len(rows) < size:
            return
        entry, item, size = rows[-1][0], rows[-1][1], min(4 * size, _LARGEST_CHUNK)


def counts(database: Database, namespaces: Sequence[Namespace], field: str, wanted: Sequence[str | bool]) -> list[int]:
    """For each wanted value of the field, how many items of the namespaces have it."""
    entries = [_entry(field, value) for value in wanted]
    numbers = _indexed(database, namespaces)
    with reading(database) as sql:
        query = (
            f"SELECT entry, COUNT(*) FROM langmem_fields WHERE entry IN ({placeholders(entries)}) "
            "AND namespace IN ({}) GROUP BY namespace, entry"
        )
        rows = sql.rows_in(query, numbers, *entries)
    return [sum(count for found, count in rows if found == entry) for entry in entries]


def prefixes(database: Database, prefix: Namespace, depth: int) -> list[Namespace]:
    """The first `depth` labels of the longer namespaces under a prefix, each once."""
    found, last = [], b"\xff"
    for path in _paths(database, prefix):
        if not path.startswith(last) and path.count(b"\0") > depth:
            last = path.removesuffix(path.split(b"\0", depth)[-1])
            found.append(values.to_namespace(last))
    return found


def ending_with(database: Database, prefix: Namespace, label: str) -> list[Namespace]:
    """The namespaces under a prefix that have this last label."""
    ending = values.to_path(("", label))
    return [values.to_namespace(path) for path in _paths(database, prefix) if path.endswith(ending)]


def _paths(database: Database, prefix: Namespace) -> list[bytes]:
    path = values.to_path(prefix)
    query = "SELECT path FROM langmem_namespaces WHERE path >= ? AND path < ? ORDER BY path"
    with reading(database) as sql:
        return [row[0] for row in sql.rows(query, path, path[:-1] + b"\1")]


def _entry(field: str, value: Any) -> bytes:
    (entry,) = filters.entries({field: value})
    return entry


def _indexed(database: Database, namespaces: Sequence[Namespace]) -> list[int]:
    """The ids of those of the namespaces that exist, once each has its field index."""
    with reading(database) as sql:
        _, rows = sql.state_with_namespaces([values.to_path(namespace) for namespace in namespaces])
    field_index.build(database, [number for number, _, until in rows if until != ALL_ITEMS])
    return [row[0] for row in rows]


def _conditions(one_of: OneOf) -> list[list[bytes]]:
    return [[_entry(field, value) for value in wanted] for field, wanted in one_of.items()]


def _has_any(sql: StoreSql, namespace: int, entries: Sequence[bytes]) -> bool:
    query = f"SELECT 1 FROM langmem_fields WHERE namespace = ? AND entry IN ({placeholders(entries)}) LIMIT 1"
    return bool(entries and sql.rows(query, namespace, *entries))


def _exists(conditions: Sequence[Sequence[bytes]]) -> tuple[str, list[bytes]]:
    clause = ""
    for entries in conditions:
        clause += (
            " AND EXISTS (SELECT 1 FROM langmem_fields g"
            f" WHERE g.namespace = f.namespace AND g.entry IN ({placeholders(entries)}) AND g.item = f.item)"
        )
    return clause, [entry for entries in conditions for entry in entries]
