"""How namespaces, keys, values and times are written as bytes and numbers. All of it is stored format."""

import json
import math
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import Any

import orjson

from langmem_nodes._store.extras import Namespace
from langmem_nodes.errors import DamagedDataError, InputError, TooLargeError

DEEPEST_VALUE = 200
LARGEST_VALUE = 4 * 2**20
"""Escaped for MariaDB, a value twice this size no longer fits its default packet."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST_TTL = 1e9


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return str(data, "utf-8", "surrogatepass")


def to_path(namespace: Namespace) -> bytes:
    """Labels cannot hold NUL. Ending each with one makes bytes sort as tuples do, and prefixes match whole labels."""
    return "\0".join((*namespace, "")).encode("utf-8", "surrogatepass")


def to_namespace(path: bytes) -> Namespace:
    return tuple(to_text(path).split("\0")[:-1])


def address(path: bytes, key: str) -> bytes:
    """A fixed-size name for an item, so that a key may be of any length."""
    return blake2b(path + b"\0" + key.encode("utf-8", "surrogatepass"), digest_size=16).digest()


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def text_digest(text: str) -> bytes:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).digest()


def dump(value: Mapping[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """The value as JSON, and as it will be read back."""
    if type(value) is not dict and not isinstance(value, Mapping):
        raise InputError(f"A value must be a dict, not {type(value).__name__}. Wrap it: {{'text': value}}.")
    plain = value if type(value) is dict else dict(value)
    try:
        data = orjson.dumps(plain)
    except TypeError:
        _check(plain, 0)
        try:
            # Lone surrogates and huge integers. The space tells `load` that orjson would misread it.
            data = b" " + json.dumps(plain, separators=(",", ":"), default=_simplify).encode()
        except (TypeError, ValueError) as error:
            raise InputError(f"The value cannot be stored as JSON: {error}. Convert that part first.") from error
    if len(data) > LARGEST_VALUE:
        raise TooLargeError(f"The value is {len(data):,} bytes of JSON; the limit is {LARGEST_VALUE:,}. Split it.")
    loaded = load(data)
    may_be_deep = len(data) > 2 * DEEPEST_VALUE and data.count(b"[") + data.count(b"{") > DEEPEST_VALUE
    # NaN is written as null.
    if may_be_deep or (b"null" in data and loaded != plain):
        _check(plain, 0)
    return data, loaded


def load(data: bytes) -> dict[str, Any]:
    try:
        value: dict[str, Any] = json.loads(data) if data[:1] == b" " else orjson.loads(data)
    except ValueError as error:
        raise DamagedDataError(f"A value in langmem_items is not JSON: {error}") from error
    return value


def plain(value: Any) -> Any:
    """What a part of a value is read back as: an enum as its value, a date as a string, a tuple as a list."""
    return value if value is None or type(value) in (str, int, float, bool) else dump({"": value})[1][""]


def _simplify(value: object) -> Any:
    try:
        return orjson.loads(orjson.dumps(value))
    except TypeError:
        raise TypeError(f"it holds a {type(value).__name__}") from None


def _check(value: Any, depth: int) -> None:
    if depth > DEEPEST_VALUE:
        raise TooLargeError(f"The value is nested more than {DEEPEST_VALUE} deep, or holds itself. Flatten it.")
    for part in value.values() if isinstance(value, dict) else value:
        if isinstance(part, (dict, list, tuple)):
            _check(part, depth + 1)
        elif isinstance(part, float) and not math.isfinite(part):
            raise InputError(f"The value holds {part}, which JSON cannot store. Use None or a string.")


def now() -> int:
    """Microseconds since 1970."""
    return time.time_ns() // 1000


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(0, 0, microseconds)


def to_duration(minutes: float | None) -> int | None:
    if minutes is None:
        return None
    if not isinstance(minutes, int | float) or not abs(minutes) <= _LONGEST_TTL:
        raise InputError(f"ttl={minutes!r} is not a number of minutes. Use None for an item that never expires.")
    return round(minutes * 60_000_000)
