"""Small changes to texts that several jobs make."""

import math
from collections.abc import Callable
from typing import Any


def shortened(text: str, most: int) -> str:
    """At most `most` characters, of which the last is "…" if some were cut."""
    return text if len(text) <= most else f"{text[: most - 1]}…"


def quoted_last(text: str) -> str:
    """The text in quotation marks at the end of a sentence, which gets no second full stop."""
    return repr(text) if text.endswith(tuple(".!?。！？")) else f"{text!r}."


def map_strings(value: Any, change: Callable[[str], str], depth: float = math.inf) -> Any:
    """JSON with every string value changed. What is nested deeper than `depth` stays as it is."""
    if isinstance(value, dict) and depth:
        return {name: map_strings(part, change, depth - 1) for name, part in value.items()}
    if isinstance(value, list) and depth:
        return [map_strings(part, change, depth - 1) for part in value]
    return change(value) if isinstance(value, str) else value
