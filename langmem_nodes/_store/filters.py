"""LangGraph's filters: what they mean, and the parts of them that SQL and Qdrant can answer from an index.

An index only ever narrows the search. Whatever it gives is checked by `Filter.matches`.
"""

import operator
import re
import struct
from collections.abc import Callable, Mapping
from functools import lru_cache
from hashlib import blake2b
from itertools import starmap
from typing import Any

from langmem_nodes._store.values import DEEPEST_VALUE, plain, to_bytes
from langmem_nodes.errors import InputError, TooLargeError

Test = Callable[[Any], bool]

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_LABEL = re.compile(r"(?!.{0,8}[0-9a-f]{16})[^\W\d][\w:-]{0,23}").fullmatch
_KEPT_TEXT = 32
_WHOLE_FLOATS = 2**53
_MOST_CONDITIONS = 8
_SCALARS = {str, int, float, bool}
_double = struct.Struct(">d").pack


class Filter:
    """A checked filter, with the conditions in it that an index can answer."""

    def __init__(self, spec: Mapping[str, Any] | None) -> None:
        if spec is not None and not isinstance(spec, Mapping):
            raise InputError(f"filter={spec!r} is not a dict. Write it as {{'field': value}}.")
        spec = _as_stored(spec or {}, 0)
        top = {field: wanted for field, wanted in spec.items() if "." not in field}
        equal = {field: wanted for field, wanted in top.items() if type(wanted) in _SCALARS}
        self._equal = equal.items()
        self._tests = [(field, _compile(wanted)) for field, wanted in top.items() if field not in equal]
        self._paths = [(field, _compile(wanted)) for field, wanted in spec.items() if "." in field]
        self.key = repr(spec)
        self.spans: list[tuple[bytes, bytes]] = []
        """For each, a match has an entry in `langmem_fields` between these two, inclusive."""
        self.labels: list[str] = []
        """A match has all of these among its `labels`."""
        exact = 0
        for field, wanted in spec.items():
            if len(self.spans) == _MOST_CONDITIONS:
                break
            if "." in field:  # Only top-level fields are indexed.
                continue
            if _has_operators(wanted) and "$eq" not in wanted:
                self.spans += _range(field, wanted)
                continue
            value = wanted["$eq"] if _has_operators(wanted) else wanted
            if entry := _entry(field, value):
                self.spans.append((entry, entry))
                if value is wanted or len(wanted) == 1:
                    exact += isinstance(value, str) or abs(value) < _WHOLE_FLOATS
                    self.labels += labels({field: value})
        self.exact_in_sql = exact == len(spec)
        self.exact_in_index = len(self.labels) == len(spec)

    def matches(self, value: Mapping[str, Any]) -> bool:
        if not self._equal <= value.items():
            return False
        for field, test in self._tests:  # A generator would cost more than the tests, for every row.
            if not test(value.get(field)):
                return False
        return not self._paths or all(test(_at(value, path)) for path, test in self._paths)


def filter_of(spec: Mapping[str, Any] | None) -> Filter:
    """Every turn asks for the same few plain values, such as a status, so their filters are made once."""
    if spec is None:
        return recent_filter()
    if type(spec) is dict and _SCALARS.issuperset(map(type, spec.values())):
        return recent_filter(*spec.items())
    return Filter(spec)


@lru_cache(maxsize=32)
def recent_filter(*conditions: tuple[str, Any]) -> Filter:
    return Filter(dict(conditions))


def _at(value: Mapping[str, Any], path: str) -> Any:
    """What "a.b" names: the field of that name, as in `InMemoryStore`, or else b inside a, as in `SqliteStore`."""
    if path in value:
        return value[path]
    found: Any = value
    for name in path.split("."):
        found = found.get(name) if isinstance(found, dict) else None
    return found


def entries(value: Mapping[str, Any]) -> set[bytes]:
    """The item's rows in `langmem_fields`: one for each top-level string, number or boolean."""
    return set(filter(None, starmap(_entry, value.items())))


def labels(value: Mapping[str, Any]) -> list[str]:
    """The top-level fields that Qdrant filters by: short words, such as a status.

    Dates, counts, digests and sentences stay out. They would fill its memory, and each change would rewrite the point.
    """
    return [f"{field}={part}" for field, part in value.items() if isinstance(part, str) and _LABEL(part)]


def _entry(field: str, value: Any) -> bytes | None:
    """Bytes that sort as the field's values do, as far as their first 32 bytes tell."""
    if isinstance(value, str):
        text = to_bytes(value)
        if len(text) > _KEPT_TEXT:
            text = text[:_KEPT_TEXT] + blake2b(text, digest_size=8).digest()
        return _field(field) + b"s" + text
    if isinstance(value, (int, float)):
        clamped = value + 0.0 if abs(value) < 1e308 else 1e308 if value > 0 else -1e308
        bits = int.from_bytes(_double(clamped))
        # Flipping the sign bit, and all bits of a negative number, makes a double's bytes sort as its value does.
        return _field(field) + b"n" + (bits ^ (2**64 - 1 if bits >> 63 else 2**63)).to_bytes(8)
    return None


@lru_cache(maxsize=4096)
def _field(name: str) -> bytes:
    return blake2b(to_bytes(name), digest_size=5).digest()


def _range(field: str, wanted: Mapping[str, Any]) -> list[tuple[bytes, bytes]]:
    bounds = {name: _entry(field, bound) for name, bound in wanted.items() if name in _ORDERS}
    first = next(filter(None, bounds.values()), None)
    if first is None:
        return []
    kind = first[: len(_field(field)) + 1]
    low = bounds.get("$gt") or bounds.get("$gte") or kind
    high = bounds.get("$lt") or bounds.get("$lte") or kind
    kept = len(kind) + _KEPT_TEXT
    return [(low[:kept], high[:kept] + b"\xff" * 9)]


def _has_operators(wanted: Any) -> bool:
    return isinstance(wanted, dict) and any(name.startswith("$") for name in wanted)


def _as_stored(wanted: Any, depth: int) -> Any:
    """A filter's value in the form that values are read back in, so that the objects that were put find it."""
    if depth > DEEPEST_VALUE:
        raise TooLargeError(f"The filter is nested more than {DEEPEST_VALUE} deep. Flatten it.")
    if isinstance(wanted, list | tuple):
        return [_as_stored(part, depth + 1) for part in wanted]
    if not isinstance(wanted, Mapping):
        return plain(wanted)
    stored = {}
    for name, part in wanted.items():
        # As strings, times in different zones would sort wrongly with no sign of it.
        if name in _ORDERS and not isinstance(part, str | int | float):
            raise InputError(f"{name} cannot compare with {part!r}. Use a number or a string, such as an ISO date.")
        stored[name if type(name) is str else next(iter(plain({name: 0})))] = _as_stored(part, depth + 1)
    return stored


def _compile(wanted: Any) -> Test:
    if _has_operators(wanted):
        tests = [_operator(name, operand) for name, operand in wanted.items()]
        return tests[0] if len(tests) == 1 else lambda value: all(test(value) for test in tests)
    if isinstance(wanted, dict):
        fields = [(name, _compile(part)) for name, part in wanted.items()]
        return lambda value: isinstance(value, dict) and all(test(value.get(name)) for name, test in fields)
    if isinstance(wanted, list):
        parts = [_compile(part) for part in wanted]
        return lambda value: (
            isinstance(value, list) and len(value) == len(parts) and all(map(operator.call, parts, value))
        )
    return lambda value: bool(value == wanted)


def _operator(name: str, operand: Any) -> Test:
    if name == "$eq":
        return lambda value: bool(value == operand)
    if name == "$ne":
        return lambda value: bool(value != operand)
    if name not in _ORDERS:
        raise InputError(f"Unsupported operator: {name}. Use $eq, $ne, $gt, $gte, $lt or $lte.")
    kind = str if isinstance(operand, str) else (int, float)
    return lambda value: isinstance(value, kind) and _ORDERS[name](value, operand)
