"""Reading the fields that other products write."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from langmem_nodes import inputs
from langmem_nodes.errors import InputError

_NUMBER = re.compile(r"\d{9,19}(\.\d+)?")
_YEAR_FIRST = re.compile(r"^(\d{4})[/.](\d\d)[/.](\d\d)")
_NAMED_MONTHS = ("%d %B %Y", "%d %b %Y", "%d-%b-%Y", "%B %d %Y", "%b %d %Y")
_LAST_SECOND = 10**11
_DEEPEST = 64


def first(data: Mapping[str, Any], *names: str) -> Any:
    """The first of these fields that is filled in."""
    return next((data[name] for name in names if data.get(name) not in (None, "")), None)


def label(data: Mapping[str, Any], *names: str) -> str | None:
    """An id or a name, if there is one."""
    name = next((name for name in names if data.get(name) not in (None, "")), None)
    return name and inputs.storable(inputs.identifier(data[name], name))


def share(data: Mapping[str, Any], name: str) -> float | None:
    """A number from 0 to 1, which a spreadsheet may have written as text."""
    value = first(data, name)
    with suppress(ValueError):
        value = float(value) if isinstance(value, str) else value
    return None if value is None else inputs.share(value, name)


def time(data: Mapping[str, Any], *names: str) -> datetime | None:
    """ISO 8601, RFC 2822, Unix time or a day with its month's name. One with no zone is UTC, which is what stores write."""
    name = next((name for name in names if data.get(name) not in (None, "")), None)
    if name is None:
        return None
    try:
        found = _time(data[name])
    except (ValueError, TypeError, OverflowError, OSError):
        raise InputError(
            f"{name} is {inputs.show(data[name])}. Write it as 2024-03-01T09:30:00Z, or as Unix time."
        ) from None
    return inputs.moment(found if found.tzinfo else found.replace(tzinfo=UTC), name)


def _time(value: Any) -> datetime:
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime(value.year, value.month, value.day, tzinfo=UTC)
    text = str(value).strip()
    if _NUMBER.fullmatch(text):
        seconds = float(text)
        while seconds > _LAST_SECOND:
            seconds /= 1000
        return datetime.fromtimestamp(seconds, UTC)
    try:
        return datetime.fromisoformat(_YEAR_FIRST.sub(r"\1-\2-\3", text).upper().removesuffix(" UTC"))
    except ValueError:
        for form in _NAMED_MONTHS:
            with suppress(ValueError):
                return datetime.strptime(text.replace(",", ""), form).replace(tzinfo=UTC)
        # The mail parser takes "PM" for a time zone, and an unknown zone for none.
        if not re.search(r"(GMT|UTC?|[+-]\d{4})$", text):
            raise
        return parsedate_to_datetime(text)


def scrubbed(value: Any, clean: Callable[[str], str], depth: int = 0) -> Any:
    """JSON with every string cleaned. A value is cleaned beside its key: "hunter2" is a secret under "password"."""
    if depth > _DEEPEST:
        raise InputError(f"It is nested deeper than {_DEEPEST} levels. Flatten it.")
    if isinstance(value, Mapping):
        return {key: _beside(key, item, clean, depth) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrubbed(item, clean, depth + 1) for item in value]
    return clean(value) if isinstance(value, str) else value


def _beside(key: object, value: Any, clean: Callable[[str], str], depth: int) -> Any:
    if isinstance(value, str) and (both := clean(f"{key}: {value}")).startswith(f"{key}: "):
        return both[len(f"{key}: ") :]
    return scrubbed(value, clean, depth + 1)
