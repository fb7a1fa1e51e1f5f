"""The export command."""

import codecs
import csv
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from langmem_nodes._repo.owner import Owner
from langmem_nodes._transfer.formats import own_csv
from langmem_nodes.cli._output import counted, dumps, safe
from langmem_nodes.cli._session import Session, describe
from langmem_nodes.errors import InputError, NotFoundError, UsageError

_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


def export(session: Session) -> None:
    options, out = session.options, session.out
    if options.all and (session.typed.user or options.shared or options.agent or options.project):
        raise UsageError("--all takes no --user, --shared, --agent or --project.")
    if not options.format and str(options.output).lower().endswith(_WORKBOOKS):
        raise UsageError(f"Cannot write a workbook to {options.output}. Name a .csv file, which spreadsheets open.")
    if options.all:
        owners = list(dict.fromkeys(owner.general for owner in session.owners(all_tenants=True)))
    else:
        owners = [session.owner()]
        # An empty file in place of last night's backup would go unnoticed.
        if session.named and not any(owner.user == owners[0].user for owner in session.owners()):
            raise NotFoundError(f"Nothing was exported for {describe(owners[0])}.")
    as_csv = options.format == "csv" or (not options.format and str(options.output).lower().endswith(".csv"))
    lines = _lines(session, owners)
    if options.output in (None, "-"):
        sys.stdout.flush()
        _write(sys.stdout.buffer, lines, as_csv)
        return
    path = Path(options.output).expanduser()
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
    if path.is_file():
        out.confirm(f"This overwrites {path}.")
    with _replacing(path) as file:
        count = _write(file, lines, as_csv)
    out.json({"file": str(path), "lines": count})
    out.say(f"Wrote {counted(count, 'row' if as_csv else 'line')} to {path}.")
    if not as_csv and path.suffix.lower() == ".json" and not out.as_json:
        out.note("It is JSON Lines: read each line as JSON, and not the whole file.")


def _lines(session: Session, owners: Sequence[Owner]) -> Iterator[dict[str, Any]]:
    # A bar would run into the lines on a terminal.
    to_file = session.options.output not in (None, "-")
    with session.out.progress("Exporting") if to_file else nullcontext(lambda *_: None) as advance:
        for done, owner in enumerate(owners, 1):
            yield from session.admin.scope(owner).export()
            advance(done, len(owners))


def _write(file: BinaryIO, lines: Iterable[dict[str, Any]], as_csv: bool) -> int:
    """Always in UTF-8. Returns the number of lines, or of rows below the header."""
    count = 0
    if not as_csv:
        for line in lines:
            file.write(dumps(line).encode() + b"\n")
            count += 1
        return count
    # Excel takes a file for UTF-8 only if it has a byte-order mark.
    table = csv.writer(codecs.getwriter("utf-8-sig")(file, "backslashreplace"), quoting=csv.QUOTE_NONNUMERIC)
    table.writerow(own_csv.COLUMNS)
    for row in filter(None, map(own_csv.row, lines)):
        table.writerow([safe(cell) if isinstance(cell, str) and file.isatty() else cell for cell in row])
        count += 1
    return count


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that ends up whole or untouched, and that only its owner can read."""
    if path.exists() and not path.is_file():
        with path.open("wb") as pipe:
            yield pipe
        return
    path = path.resolve()
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(handle)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
