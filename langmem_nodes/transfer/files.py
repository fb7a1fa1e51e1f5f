"""A file to import, as items with their places: JSON Lines, or JSON laid out over many lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from langmem_nodes import textfiles
from langmem_nodes.errors import InputError
from langmem_nodes.transfer.entries import parsed

_START = re.compile(r"[^\s,]")
_TRAILING_COMMA = re.compile(r",(?=[ \t]*\n\s*[\]}])")
_NEXT_VALUE = re.compile(r"\n(?=[{\[])")
_CONTINUES = re.compile(r'\n(?:[ \t]*["\]}]|[ \t]+\{[ \t]*\n)')


def items(text: str) -> list[tuple[str, Any]]:
    """An item that cannot be read is an `InputError` in its place."""
    lines = [(f"line {number}", line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    # Reading a laid-out value line by line would take its parts for records.
    laid_out = len(_CONTINUES.findall(text)) * 2 > len(lines)
    found = [] if laid_out else [(place, parsed(line.removesuffix(","))) for place, line in lines]
    if laid_out or any(isinstance(item, InputError) for _, item in found):
        # A comma before a line break is never inside a string, so this changes no text.
        whole = _laid_out(_TRAILING_COMMA.sub(" ", text))
        if laid_out:
            found = list(whole)
        elif (values := _until_error(whole)) and not isinstance(values[-1][1], InputError):
            found = values
    # A file that is one list needs no line number in front of each of its parts.
    return [("", found[0][1])] if len(found) == 1 and isinstance(found[0][1], list) else found


def _until_error(values: Iterator[tuple[str, Any]]) -> list[tuple[str, Any]]:
    found = []
    for value in values:
        found.append(value)
        if isinstance(value[1], InputError):
            break
    return found


def _laid_out(text: str) -> Iterator[tuple[str, Any]]:
    decoder, position, line, counted = json.JSONDecoder(), 0, 1, 0
    while start := _START.search(text, position):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        try:
            value, position = decoder.raw_decode(text, counted)
        except (ValueError, RecursionError) as error:
            place, problem = (error.lineno, error.msg) if isinstance(error, json.JSONDecodeError) else (line, error)
            yield f"line {place}", InputError(f"It is not JSON: {problem}. The value from line {line} on was not read.")
            following = _NEXT_VALUE.search(text, counted)
            position = following.end() if following else len(text)
            continue
        if bad := textfiles.undecoded(text[counted:position]):
            yield f"line {line + bad[0] - 1}", InputError(f"{bad[1]} Save the file as UTF-8, or name its encoding.")
        else:
            yield f"line {line}", value
