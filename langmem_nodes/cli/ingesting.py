"""The ingest command: files as reference documents."""

import os
import re
import unicodedata
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path

from langchain_core.documents import Document

from langmem_nodes import textfiles
from langmem_nodes.cli.output import counted
from langmem_nodes.cli.session import Session, describe
from langmem_nodes.errors import InputError, NotFoundError
from langmem_nodes.records import Kind
from langmem_nodes.tiers.owner import Owner

_PAGES = frozenset({".html", ".htm", ".xhtml"})
_IN_FOLDERS = frozenset({".txt", ".text", ".md", ".markdown", ".mdx", ".rst", ".adoc", *_PAGES})
_LARGEST = 20 * 10**6
_CHARSET = re.compile(rb"""<(?:meta[^<>]{0,200}charset|\?xml[^<>]{0,200}encoding)\s*=\s*["']?([\w-]+)""", re.I)
_LOADERS = "Convert it to text, or pass a LangChain loader's documents to add_documents."


def ingest(session: Session) -> None:
    options, out = session.options, session.out
    owner = session.named or Owner(options.tenant, None, options.agent)
    if options.remove:
        _remove(session, owner)
        return
    paths = list(dict.fromkeys(path for name in options.paths for path in _files(session, Path(name).expanduser())))
    added: list[str] = []
    failed = []
    with out.progress("Ingesting") as advance:
        for done, path in enumerate(paths):
            advance(done, len(paths))
            id = _id(path)
            try:
                text = read(path, options.encoding)
            except InputError as error:
                failed.append({"file": id, "reason": str(error)})
                out.problem(f"{id}: {error}")
                continue
            if not added:
                session.may_create = True
                session.need_embedder()
            added += session.scope(owner).add_documents([Document(text, id=id, metadata={"source": id})])
    out.json({"added": added, "failed": failed})
    if added:
        out.say(f"Added or updated {counted(len(added), 'document')} for {describe(owner)}.")
    elif not failed:
        out.problem(f"Found no file to ingest. In a folder, these are read: {' '.join(sorted(_IN_FOLDERS))}")


def _remove(session: Session, owner: Owner) -> None:
    """The files themselves may be gone."""
    names = [_id(Path(name).expanduser()) for name in session.options.paths]
    stored = {str(record.details.get("document")) for record in session.view(owner).own.records([Kind.KNOWLEDGE], None)}
    ids = sorted(id for id in stored if any(name in (id, ".") or id.startswith(f"{name}/") for name in names))
    if not ids:
        raise NotFoundError(f"No such document is stored for {describe(owner)}. See `list --kind knowledge`.")
    session.out.confirm(f"This removes {counted(len(ids), 'document')} from {describe(owner)}.")
    session.scope(owner).remove_documents(ids)
    session.out.json({"removed": ids})
    session.out.say(f"Removed {counted(len(ids), 'document')}.")


def _id(path: Path) -> str:
    """The same for ./a.md, a.md and its full path. Prompts cite it, so it is short where it can be."""
    whole = Path(os.path.abspath(path))
    name = (whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole).as_posix()
    return unicodedata.normalize("NFC", name)


def _files(session: Session, path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    others = 0
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        for file in (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))):
            if file.suffix.lower() in _IN_FOLDERS and file.is_file() and file.stat().st_size:
                yield file
            else:
                others += 1
    if others:
        session.out.note(f"Left out {counted(others, 'file')} in {path}: empty, or not text, Markdown or HTML.")


def read(path: Path, encoding: str | None) -> str:
    """A file's words."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise InputError(f"{error.strerror}.") from None
    if len(data) > _LARGEST:
        raise InputError(f"It is over {_LARGEST // 10**6} MB. Split it.")
    if data.startswith((b"%PDF", b"PK\x03\x04", b"{\\rtf", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"It is a PDF, office or archive file. {_LOADERS}")
    page = path.suffix.lower() in _PAGES
    text = textfiles.decode(data, encoding)
    if page and textfiles.undecoded(text) and not encoding and (declared := _CHARSET.search(data[:4096])):
        # As in a browser, a page that says Latin-1 means Windows-1252.
        name = declared[1].decode().lower()
        text = textfiles.decode(data, "cp1252" if name in ("iso-8859-1", "latin1", "us-ascii") else name)
    if "\0" in text:
        raise InputError(f"It is not a text file. {_LOADERS}")
    if bad := textfiles.undecoded(text):
        raise InputError(f"line {bad[0]}: {bad[1]} Name its encoding, such as --encoding cp1252.")
    text = textfiles.composed(_Page.words(text) if page else text)
    if not (text := "\n".join(line.rstrip() for line in text.split("\n")).strip("\n")):
        raise InputError("It has no text.")
    return text


class _Page(HTMLParser):
    _HIDDEN = frozenset({"script", "style", "template", "noscript", "svg"})
    _LINES = frozenset({"br", "li", "tr", "dt", "dd", "option"})
    _PARAGRAPH = re.compile(
        "p|div|h[1-6]|title|[oud]l|table|caption|pre|blockquote|section|article|header|footer|nav|aside|main|hr|fig.*"
    )

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[str] = []
        self._open = dict.fromkeys((*self._HIDDEN, "pre"), 0)

    @classmethod
    def words(cls, html: str) -> str:
        page = cls()
        page.feed(html)
        page.close()
        # Lists and rows stay together, and paragraphs stand apart.
        paragraphs = (
            "\n".join(filter(None, map(_tidy, part.split("\n")))) for part in "".join(page._parts).split("\0")
        )
        return "\n\n".join(filter(None, paragraphs))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._edge(tag, 1)
        self._parts.append(" | " if tag in ("td", "th") else "")

    def handle_endtag(self, tag: str) -> None:
        self._edge(tag, -1)

    def handle_data(self, data: str) -> None:
        if not any(self._open[tag] for tag in self._HIDDEN):
            self._parts.append(data if self._open["pre"] else data.replace("\n", " "))

    def _edge(self, tag: str, step: int) -> None:
        if tag in self._open:
            self._open[tag] = max(0, self._open[tag] + step)
        self._parts.append("\n" if tag in self._LINES else "\0" if self._PARAGRAPH.fullmatch(tag) else "")


def _tidy(line: str) -> str:
    return " ".join(line.split()).removeprefix("| ")
