"""What the options point to: a database, an embedder or the app's own objects."""

import os
import sys
from contextlib import closing
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import sqlalchemy as sa

from langmem_nodes._sql import Database
from langmem_nodes._store import generations
from langmem_nodes._store.embedder import Identity
from langmem_nodes._store.schema import open_database, reading
from langmem_nodes._text.embeddings import LocalEmbeddings
from langmem_nodes.errors import SetupError

if TYPE_CHECKING:
    from langgraph.store.base import IndexConfig

STORE, CHECKPOINTS = "store", "checkpoints"
_TABLES = {STORE: "langmem_items", CHECKPOINTS: "langmem_threads"}


def exists(location: str, component: str) -> bool:
    """Whether the component's tables are there. Looking creates no folder, file or table."""
    with closing(Database(location, component=component, migrations=())) as database:
        if database.path and not database.path.is_file():
            return False
        with database.translated_errors(), database._engine.connect() as connection:
            return sa.inspect(connection).has_table(_TABLES[component])


def shown(location: str) -> str:
    """The location for a message, without a URL's password."""
    if "://" in location:
        return sa.make_url(location).render_as_string(hide_password=True).partition("?")[0]
    return str(Path(location).expanduser().absolute())


def recorded_embedder(location: str) -> Identity | None:
    """What made the stored vectors; `None` when the store has never had an index."""
    with closing(open_database(location)) as database, reading(database) as sql:
        return generations.identities(sql).get(sql.state().generation)


def is_unindexed(location: str) -> bool:
    """Whether items were stored with no embedder, as by an app that has `index=False`."""
    with closing(open_database(location)) as database, reading(database) as sql:
        return not sql.state().generation and bool(sql.state().head)


def qdrant_collections(location: str) -> list[str]:
    """The collections on a Qdrant server that have indexed this memory."""
    with closing(open_database(location)) as database, reading(database) as sql:
        return sorted({bytes(name).decode() for (name,) in sql.rows("SELECT name FROM langmem_collections")})


def index(name: str | None) -> "IndexConfig | Literal[False] | None":
    """The `index` argument for the store."""
    if name is None or name == "local":
        return None
    if name == "none":
        return False
    module, colon, _ = name.partition(":")
    if not colon or Path(name).is_dir():
        return {"embed": LocalEmbeddings(name)}
    # "openai:text-embedding-3-small" names a provider, although a package is called openai too.
    if not _is_local_module(module):
        return {"embed": name}
    found = app_object(name)
    return found if isinstance(found, dict) else {"embed": found}  # type: ignore[return-value]


def _is_local_module(name: str) -> bool:
    return "." in name or Path(f"{name}.py").is_file() or Path(name, "__init__.py").is_file()


def app_object(name: str) -> Any:
    """What "package.module:object" or "folder/file.py:object" names, looked for from the current folder."""
    module, _, attribute = name.rpartition(":")
    if not module or not attribute:
        raise SetupError(f"{name!r} names no object. Write package.module:name.")
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = Path(module).absolute().parent, Path(module).stem
    sys.path[:0] = [path for path in dict.fromkeys((os.fspath(folder), os.getcwd())) if path not in sys.path]
    try:
        return reduce(getattr, attribute.split("."), import_module(module))
    except Exception as error:
        raise SetupError(f"Cannot load {name}: {type(error).__name__}: {error}") from error
