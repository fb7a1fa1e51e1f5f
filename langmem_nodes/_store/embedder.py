"""Any of LangGraph's kinds of embedder behind one call, with a name that tells it from the others."""

import asyncio
import struct
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson
from langchain_core.embeddings import Embeddings
from langgraph.store.base import IndexConfig
from langgraph.store.base.embed import EmbeddingsLambda, ensure_embeddings, get_text_at_path, tokenize_path

from langmem_nodes._core.cache import EmbeddingCache
from langmem_nodes._store.values import digest, to_bytes
from langmem_nodes._text.embeddings import Encoded, LocalEmbeddings, unit
from langmem_nodes.errors import LangmemNodesError, SetupError, UnavailableError

callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("callers_loop", default=None)
"""Set during an async call: an async-only embedder's client belongs to the loop that the caller runs on."""

_NAME_ATTRIBUTES = ("identity", "model", "model_name", "model_id")


class Identity(NamedTuple):
    """What is recorded about an embedder."""

    name: str
    dims: int
    declared: bool
    """False when the name says nothing certain about the vectors, as that of a function or class does."""

    def __str__(self) -> str:
        return f"{self.name} ({self.dims} dimensions)"


class Embedder:
    """The embedder and the fields of an `IndexConfig`, checked."""

    def __init__(self, config: IndexConfig) -> None:
        if not isinstance(config, Mapping):
            raise SetupError(f"index={config!r} is not an IndexConfig. Pass {{'embed': ..., 'dims': ...}} or False.")
        given: dict[str, Any] = dict(config)
        if unknown := [key for key in given if key not in {"embed", "dims", "fields", "text_fields"}]:
            raise SetupError(f"index has no option {unknown[0]!r}. It takes embed, dims and fields.")
        # SqliteStore calls it text_fields.
        fields = given.get("fields") or given.get("text_fields") or ["$"]
        if not is_paths(fields):
            raise SetupError(f"index['fields'] is {fields!r}. Use a list of paths, such as ['text'].")
        self.paths = orjson.dumps(fields)
        self.embeddings = _resolve(given.get("embed"))
        self._dims: int | None = given.get("dims")
        if self._dims is not None and (type(self._dims) is not int or self._dims < 1):
            raise SetupError(f"index['dims'] is {self._dims!r}. Use the length of the embedder's vectors.")
        self._name, self._declared = _name(self.embeddings)
        self._salt = to_bytes(f"{self._name}\0{self._dims}\0")

    @property
    def identity(self) -> Identity:
        if self._dims is None:
            local = self.embeddings if isinstance(self.embeddings, LocalEmbeddings) else None
            self._dims = local.dims if local else len(self.encode(["size"])[0].vector)
        return Identity(self._name, self._dims, self._declared)

    def load(self) -> None:
        if isinstance(self.embeddings, LocalEmbeddings):
            self.embeddings.load()

    def encode(
        self, texts: Sequence[str], *, query: bool = False, cache: EmbeddingCache | None = None
    ) -> list[Encoded]:
        """Embed the texts, each distinct one once."""
        known = self.cached(texts, cache, query=query) if cache and texts else {}
        known |= self.embed([text for text in dict.fromkeys(texts) if text not in known], cache, query=query)
        return [known[text] for text in texts]

    def embed(self, texts: list[str], cache: EmbeddingCache | None, *, query: bool = False) -> dict[str, Encoded]:
        """Embed distinct texts that the cache lacks, and add them to it."""
        made = self._encode(texts, query) if texts else []
        if cache and made:
            cache.put_many(dict(zip(self._keys(texts, query), made, strict=True)))
        return dict(zip(texts, made, strict=True))

    def cached(self, texts: Sequence[str], cache: EmbeddingCache, *, query: bool = False) -> dict[str, Encoded]:
        """Those of the texts that the cache has."""
        by_key = dict(zip(self._keys(texts, query), texts, strict=True))
        needs_tokens = query and isinstance(self.embeddings, LocalEmbeddings)
        held = cache.get_many(list(by_key))
        return {by_key[key]: each for key, each in held.items() if not needs_tokens or each.tokens is not None}

    def _keys(self, texts: Sequence[str], query: bool) -> list[bytes]:
        # To the local embedder a query is a document with token vectors, so what was asked is stored at no cost.
        salt = self._salt + (b"query" if query and not isinstance(self.embeddings, LocalEmbeddings) else b"document")
        return [digest(salt + to_bytes(text)) for text in texts]

    def _encode(self, texts: list[str], query: bool) -> list[Encoded]:
        if isinstance(self.embeddings, LocalEmbeddings):
            encoded = self.embeddings._encode(texts, query=query)
        else:
            encoded = [Encoded(vector) for vector in self._vectors(texts, query)]
        if self._dims not in (None, len(encoded[0].vector)):
            size = len(encoded[0].vector)
            raise SetupError(f"index['dims'] is {self._dims}, but {self._name} gives {size}. Set dims={size}.")
        return encoded

    def _vectors(self, texts: list[str], query: bool) -> Any:
        # No service accepts a lone surrogate.
        texts = [text if text.isascii() else text.encode(errors="replace").decode() for text in texts]
        try:
            answer = self._call(texts, query)
        except LangmemNodesError:
            raise
        except Exception as error:
            raise UnavailableError(f"The embedder {self._name} failed: {type(error).__name__}: {error}") from error
        try:
            vectors = _matrix(answer)
        except (TypeError, ValueError, LookupError, OverflowError, struct.error):
            vectors = np.empty(0, dtype=np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size or not np.isfinite(vectors).all():
            raise SetupError(f"{self._name} must give one vector of finite numbers for each text, all of one length.")
        return unit(vectors)

    def _call(self, texts: list[str], query: bool) -> list[list[float]]:
        embeddings = self.embeddings
        is_async_only = isinstance(embeddings, EmbeddingsLambda) and not hasattr(embeddings, "func")
        if not is_async_only:
            with suppress(NotImplementedError):
                return [embeddings.embed_query(text) for text in texts] if query else embeddings.embed_documents(texts)

        async def call() -> list[list[float]]:
            if query:
                return [await embeddings.aembed_query(text) for text in texts]
            return await embeddings.aembed_documents(texts)

        return _wait(call)


def _matrix(rows: Any) -> Any:
    if not isinstance(rows[0], list):
        return np.asarray(rows, dtype=np.float32)
    # Three times as quick as numpy is with lists.
    pack = struct.Struct(f"{len(rows[0])}f").pack
    return np.frombuffer(b"".join([pack(*row) for row in rows]), np.float32).reshape(len(rows), -1)


def _wait(call: Callable[[], Coroutine[Any, Any, list[list[float]]]]) -> list[list[float]]:
    if loop := callers_loop.get():
        future = asyncio.run_coroutine_threadsafe(call(), loop)
        while not loop.is_closed():
            try:
                return future.result(1)
            except TimeoutError:
                if future.done():
                    return future.result()
        raise UnavailableError("The event loop closed while the embedder was running on it.")
    # A thread of its own, because this one may be inside a running loop.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: asyncio.run(call())).result()


def _resolve(embed: Any) -> Embeddings:
    if embed is None:
        return LocalEmbeddings()
    if not (isinstance(embed, str | Embeddings) or callable(embed)):
        raise SetupError(f"index['embed'] is {embed!r}. Use an Embeddings, a function or a 'provider:name' string.")
    try:
        if isinstance(embed, str) and embed.startswith("openai:"):
            # LangGraph's own way needs the whole of langchain.
            from langmem_nodes._store import openai_embeddings

            return openai_embeddings.from_environment(embed.removeprefix("openai:"))
        return ensure_embeddings(embed)
    except Exception as error:
        raise SetupError(f"Cannot set up the embedder {embed!r}: {error}") from error


def _name(embeddings: Embeddings) -> tuple[str, bool]:
    source: Any = embeddings
    if isinstance(embeddings, EmbeddingsLambda):
        source = getattr(embeddings, "func", None) or embeddings.afunc
    for attribute in _NAME_ATTRIBUTES:
        name = getattr(source, attribute, None)
        if isinstance(name, str) and name:
            return name, getattr(source, "name_proves_model", True)
    return getattr(source, "__qualname__", type(source).__qualname__), False


def is_paths(paths: object) -> bool:
    return isinstance(paths, list | tuple) and all(isinstance(path, str) for path in paths)


def texts_at(value: dict[str, Any], paths: bytes) -> list[str]:
    """The distinct texts to index, for a JSON list of paths. Blank ones mean nothing, and some services refuse them."""
    found: dict[str, None] = {}
    for name, path in _tokenized(paths):
        # The usual case, a top-level string, need not pay for LangGraph's general walk.
        plain = value.get(name) if name else None
        for text in (plain,) if type(plain) is str else get_text_at_path(value, path):
            if text and not text.isspace():
                found[text] = None
    return list(found)


@lru_cache(maxsize=256)
def _tokenized(paths: bytes) -> list[tuple[str | None, str | list[str]]]:
    """Each path as a field's name, if it is no more than that, and as LangGraph takes it."""
    listed = orjson.loads(paths)
    return [(path if path.isidentifier() else None, path if path == "$" else tokenize_path(path)) for path in listed]
