"""Checks on what callers pass in. Each returns the value to use, or raises an error that names it and the fix."""

import math
import re
import reprlib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from enum import StrEnum
from numbers import Integral, Real
from typing import Any, TypeVar
from uuid import UUID

from langmem_nodes._core.settings.root import LimitSettings
from langmem_nodes.errors import InputError, NotFoundError, TooLargeError

E = TypeVar("E", bound=StrEnum)

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_LONGEST_ID = 256
_LARGEST_COUNT = 2**24
"""A larger count means "all", and could overflow a store's integers."""


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print an integer of thousands of digits.
        return super().repr_int(x, level) if x.bit_length() < 1000 else f"an integer of {x.bit_length():,} bits"


show = _Brief().repr


def storable(text: str) -> str:
    """Text that every database and tokenizer accepts: NUL and lone surrogates become U+FFFD."""
    return _UNSTORABLE.sub("\ufffd", text)


def text(value: object, name: str, limit: int) -> str:
    if not isinstance(value, str) or not value or value.isspace():
        raise InputError(f"{name} is {show(value)}. Pass a string with something in it.")
    if len(value) > limit:
        raise TooLargeError(
            f"{name} has {len(value):,} characters; the limit is {limit:,}. "
            "Split it, add it with add_documents, or raise the limit in Settings.limits."
        )
    return storable(value.strip())


def identifier(value: object, name: str) -> str:
    """A user, tenant, agent or thread id. `7` and `"7"` are the same id."""
    blank = isinstance(value, str) and not value.strip()
    if blank or isinstance(value, bool) or not isinstance(value, str | Integral | UUID):
        raise InputError(f"{name} is {show(value)}. Pass a non-empty string, an integer or a UUID.")
    too_long = abs(int(value)) >= 10**_LONGEST_ID if isinstance(value, Integral) else len(str(value)) > _LONGEST_ID
    if too_long:
        raise InputError(f"{name} {show(value)} is longer than {_LONGEST_ID} characters. Pass a shorter id or a hash.")
    # str() of a str subclass, such as an enum member, need not be its text.
    return str.__str__(value) if isinstance(value, str) else str(value)


def no_record(id: object) -> NotFoundError:
    """The error for an id that names no record which the scope can see."""
    return NotFoundError(f"No record {show(id)} in this scope. Take an id from records() or recall().")


def share(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value < 0 or not value <= 1:
        raise InputError(f"{name} is {show(value)}. Pass a number from 0 to 1.")
    return float(value)


def count(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise InputError(f"{name} is {show(value)}. Pass a whole number, 0 or more.")
    return min(int(value), _LARGEST_COUNT)


def moment(value: object, name: str) -> datetime:
    """An aware time. Its offset is kept, because "yesterday" depends on it."""
    if not isinstance(value, datetime):
        raise InputError(f"{name} is {show(value)}. Pass a datetime with a time zone.")
    if value.utcoffset() is None:
        raise InputError(f"{name} is {value.isoformat()}, with no time zone. Add one: .replace(tzinfo=datetime.UTC).")
    try:
        value.astimezone(UTC)
    except OverflowError:
        raise InputError(f"{name} is {value.isoformat()}, which is out of range in UTC. Pass a real date.") from None
    return value


def choice(value: object, options: type[E], name: str) -> E:
    if not isinstance(value, str) or value not in list(options):
        raise InputError(f"{name} is {show(value)}. Choose from {', '.join(options)}.")
    return options(value)


def several(values: object) -> Iterable[object]:
    """One value stands for a list of one."""
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def thread_ids(values: object) -> list[str]:
    return [storable(identifier(value, "A thread id")) for value in several(values)]


def choices(values: object, options: type[E], name: str) -> frozenset[E]:
    """One option or several."""
    return frozenset(choice(value, options, name) for value in several(values))


def tags(values: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text(value, "A tag", _LONGEST_ID) for value in several(values)))


def metadata(value: object, limits: LimitSettings) -> dict[str, Any]:
    """A copy as plain JSON."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InputError(f"metadata is {show(value)}. Pass a dict.")
    chars_left = limits.metadata_chars

    def copy(part: object, path: str, depth: int) -> Any:
        nonlocal chars_left
        if depth > limits.metadata_depth:
            raise TooLargeError(
                f"metadata is nested deeper than {limits.metadata_depth} levels (limits.metadata_depth). Flatten it."
            )
        chars_left -= len(part) + 2 if isinstance(part, str) else 2
        if chars_left < 0:
            raise TooLargeError(
                f"metadata is over {limits.metadata_chars:,} characters (limits.metadata_chars). Store a reference."
            )
        if isinstance(part, Mapping):
            for key in part:
                if not isinstance(key, str):
                    raise InputError(f"{path} has the key {show(key)}. Keys must be strings.")
            return {copy(key, path, depth): copy(item, f"{path}[{show(key)}]", depth + 1) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return [copy(item, f"{path}[{index}]", depth + 1) for index, item in enumerate(part)]
        return _scalar(part, path)

    copied: dict[str, Any] = copy(value, "metadata", 0)
    return copied


def _scalar(value: object, path: str) -> str | int | float | None:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return storable(str.__str__(value))
    if isinstance(value, Integral) and abs(int(value)) < 2**63:
        return int(value)
    if isinstance(value, Real) and not isinstance(value, Integral) and math.isfinite(value):
        return float(value)
    raise InputError(f"{path} is {show(value)}, which JSON cannot hold. Convert it to a string first.")
