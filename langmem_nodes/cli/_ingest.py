"""The ingest command: which files it takes, what each is known and cited by, and which document it replaces."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from langchain_core.documents import Document

from langmem_nodes._analysis.redaction import clean
from langmem_nodes._core.details import passage_details
from langmem_nodes._repo.owner import Owner
from langmem_nodes._save.documents import stored_id
from langmem_nodes._text.terms import terms
from langmem_nodes._transfer import readers
from langmem_nodes._transfer.readers import Pages
from langmem_nodes.cli._output import counted, one_line
from langmem_nodes.cli._session import Session, describe
from langmem_nodes.cli._spellings import Spellings
from langmem_nodes.errors import InputError, NotFoundError, UsageError
from langmem_nodes.records import Kind, Record

_SAME_FILE = 0.6
"""The share of their terms that two versions of one file have in common."""
_NAMED_PAGES = 10


def ingest(session: Session) -> None:
    options, out = session.options, session.out
    owner = session.named or Owner(options.tenant, None, options.agent)
    if options.project and owner.user is None:
        raise UsageError("A project belongs to a user. Give --user too.")
    if options.remove:
        _remove(session, owner)
        return
    owner = Spellings(session).of(owner)
    paths: dict[str, Path] = {}
    for given in options.paths:
        paths |= {_id(session, path): path for path in _files_under(session, Path(given).expanduser())}
    stored: dict[str, _Stored] = {}
    added: list[str] = []
    replaced: list[str] = []
    failed = []
    with out.progress("Ingesting") as advance:
        for done, (id, path) in enumerate(paths.items()):
            advance(done, len(paths))
            name = _name(session, path)
            try:
                pages = readers.read(path, options.encoding)
            except InputError as error:
                failed.append({"file": name, "reason": str(error)})
                out.problem(one_line(f"{name}: {error}"))
                continue
            if blank := [str(label) for label, text in pages.items() if not text]:
                which = ", ".join(blank[:_NAMED_PAGES]) + (", …" if blank[_NAMED_PAGES:] else "")
                out.note(one_line(f"{name}: no text on {counted(len(blank), 'page')} ({which}). A scan needs OCR."))
            if not added:
                session.may_create = True
                session.need_embedder()
                stored = _documents(session, owner)
            replaced += _add(session, owner, path, id, pages, stored)
            added.append(name)
    gone = _gone(session, stored.keys() - paths.keys())
    out.json({"added": added, "replaced": replaced, "failed": failed, "gone": gone})
    for id in gone:
        out.note(one_line(f"{id} is gone or empty, and is still recalled. Take it out with `ingest --remove`."))
    for id in replaced:
        out.say(f"Replaced {one_line(id)}")
    if added:
        out.say(f"Added or updated {counted(len(added), 'document')} for {describe(owner)}.")
    elif not failed:
        out.problem(f"Found no file to ingest. In a folder, these are read: {' '.join(sorted(readers.ENDINGS))}")


def _gone(session: Session, ids: Iterable[str]) -> list[str]:
    """Documents from the given folders that have no file any more. Removing is final, so it is left to the user."""
    folders = [_id(session, Path(given).expanduser()) for given in session.options.paths]
    inside = (id for id in ids if any(map(Path(id).is_relative_to, folders)))
    return sorted(id for id in inside if not (os.path.isfile(id) and os.path.getsize(id)))


class _Stored(NamedTuple):
    source: str
    text: str


def _documents(session: Session, owner: Owner) -> dict[str, _Stored]:
    """The owner's documents, by id."""
    passages: dict[str, list[Record]] = defaultdict(list)
    for passage in session.admin.stored(owner, [Kind.KNOWLEDGE]):
        passages[str(passage_details(passage).get("document"))].append(passage)
    documents = {}
    for id, parts in passages.items():
        parts.sort(key=lambda passage: passage_details(passage).get("part", 0))
        documents[id] = _Stored(parts[0].source.document or id, "".join(passage.text for passage in parts))
    return documents


def _add(session: Session, owner: Owner, path: Path, id: str, pages: Pages, stored: dict[str, _Stored]) -> list[str]:
    """Store one file, and note it in `stored`. Returns the ids of the documents whose text it replaced."""
    text = "".join(clean(page, session.settings) for page in pages.values())
    versions = [id] if id in stored else _earlier_versions(session, path, text, stored)
    earlier = {old: stored.pop(old) for old in versions}
    source = earlier[id].source if id in earlier else _free_source(session, path, stored)
    scope = session.admin.scope(owner)
    documents = []
    for number, (label, words) in enumerate(pages.items(), 1):
        page = {"page": number, "page_label": label} if label else {}
        documents.append(Document(words, id=id, metadata={"source": source, **page}))
    scope.add_documents(documents)
    if others := earlier.keys() - {id}:
        scope.remove_documents(others)
    stored[id] = _Stored(source, text)
    return [old for old, document in earlier.items() if document.text.split() != text.split()]


def _earlier_versions(session: Session, path: Path, text: str, stored: dict[str, _Stored]) -> list[str]:
    """Documents under a shorter path of this file. "README.md" may be any folder's, so their words have to agree."""
    whole, versions = Path(os.path.abspath(path)), []
    for name in dict.fromkeys([*_endings(whole), *_endings(_resolved(path))]):
        if name not in stored or stored[name].source != name:
            continue
        old, new = set(terms(stored[name].text)), set(terms(text))
        if Path(name).is_absolute() or 2 * len(old & new) >= _SAME_FILE * (len(old) + len(new)):
            versions.append(name)
        else:
            session.out.note(
                f"Kept the document {name}, which reads like another file than {whole}. "
                f"If it is an old version, run `ingest --remove {name}` from a folder that has no such file."
            )
    return versions


def _free_source(session: Session, path: Path, stored: dict[str, _Stored]) -> str:
    """What prompts cite: the path from here, with as many folders before it as tell it from the other documents."""
    name, taken = _name(session, path), {document.source for document in stored.values()}
    longer = (clean(ending, session.settings) for ending in _endings(Path(os.path.abspath(path))))
    return next((source for source in longer if len(source) >= len(name) and source not in taken), name)


def _remove(session: Session, owner: Owner) -> None:
    """Remove the documents under the given paths. The files themselves may be gone."""
    stored, chosen = _documents(session, owner), set[str]()
    for given in session.options.paths:
        path = Path(given).expanduser()
        whole, name = _id(session, path), _name(session, path)
        files = {id for id in stored if Path(id).is_relative_to(whole) or Path(id).is_relative_to(path.absolute())}
        # Other documents have a shorter path or a name. One is not the file here if that is stored too.
        others = {id for id in stored if not Path(id).is_absolute() and _id(session, Path(id)) not in stored}
        if name == ".":
            chosen |= files | set(filter(os.path.isfile, others))
        else:
            chosen |= files | {id for id in others if id == given or Path(id).is_relative_to(name)}
    ids = sorted(chosen)
    if not ids:
        raise NotFoundError(f"No such document is stored for {describe(owner)}. See `list --kind knowledge`.")
    session.out.confirm(f"This removes {counted(len(ids), 'document')} from {describe(owner)}.")
    session.admin.scope(owner).remove_documents(ids)
    session.out.json({"removed": ids})
    for id in ids:
        session.out.say(f"Removed {one_line(id)}")
    session.out.say(f"Removed {counted(len(ids), 'document')}.")


def _id(session: Session, path: Path) -> str:
    """A file's id, which is the same from every folder and through every link."""
    return stored_id(_spelled(_resolved(path)), session.settings)


def _name(session: Session, path: Path) -> str:
    """A file's name, which is the same for ./a.md, a.md and its full path, and short where it can be."""
    whole = Path(os.path.abspath(path))
    short = whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole
    return clean(_spelled(short), session.settings)


def _resolved(path: Path) -> Path:
    # `Path.resolve` raises for a loop of links, which reading the file reports better.
    return Path(os.path.realpath(path))


def _endings(whole: Path) -> list[str]:
    """The name of the file, then with one more folder each time, up to the whole path."""
    return [*(_spelled(whole.relative_to(folder)) for folder in whole.parents), _spelled(whole)]


def _spelled(path: Path) -> str:
    """Bytes that are not UTF-8 are spelled out, so that two such names stay two."""
    return unicodedata.normalize("NFC", os.fsencode(path.as_posix()).decode(errors="backslashreplace"))


def _files_under(session: Session, path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    others = 0
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        for file in (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))):
            if file.suffix.lower() in readers.ENDINGS and file.is_file() and file.stat().st_size:
                yield file
            else:
                others += 1
    if others:
        session.out.note(
            f"Left out {counted(others, 'file')} in {path}: empty, or not text, Markdown, HTML, PDF or DOCX."
        )
