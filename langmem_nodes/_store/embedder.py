"""Any of LangGraph's kinds of embedder behind one call, with a name that tells it from the others."""

import asyncio
import math
import struct
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import lru_cache
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import orjson
from langchain_core.embeddings import Embeddings
from langgraph.store.base import IndexConfig
from langgraph.store.base.embed import EmbeddingsLambda, ensure_embeddings, get_text_at_path, tokenize_path
from numpy.typing import NDArray

from langmem_nodes._core.cache import EmbeddingCache
from langmem_nodes._store.values import digest, to_bytes
from langmem_nodes._text.embeddings import Encoded, LocalEmbeddings
from langmem_nodes.errors import LangmemNodesError, SetupError, UnavailableError

callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("callers_loop", default=None)
"""Set during an async call: an async-only embedder's client belongs to the loop that the caller runs on."""

Packed = tuple[bytes, bytes | None]
"""A text's vector and token bits, as SQL holds them."""

_FLOAT = np.dtype("<f4")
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
        self._local = self.embeddings if isinstance(self.embeddings, LocalEmbeddings) else None
        self._is_async_only = isinstance(self.embeddings, EmbeddingsLambda) and not hasattr(self.embeddings, "func")
        self._caches_documents = False

    @property
    def identity(self) -> Identity:
        if self._dims is None:
            self._dims = self._local.dims if self._local else len(self.encode(["size"])[0].vector)
        return Identity(self._name, self._dims, self._declared)

    def load(self) -> None:
        if self._local:
            self._local.load()

    def encode(
        self, texts: Sequence[str], *, query: bool = False, cache: EmbeddingCache | None = None
    ) -> list[Encoded]:
        """Embed the texts, each distinct one once."""
        known = self._cached(texts, cache, query) if cache and texts else {}
        if missing := [text for text in dict.fromkeys(texts) if text not in known]:
            made = self._encode(missing, query)
            if cache:
                cache.put_many(dict(zip(self._keys(missing, query), made, strict=True)))
            known.update(zip(missing, made, strict=True))
        return [known[text] for text in texts]

    def packed(self, texts: list[str]) -> dict[str, Packed]:
        """Embed distinct texts for storing."""
        if self._local or not texts:
            return dict(zip(texts, map(_pack, self.encode(texts)), strict=True))
        data = self._vectors(texts, query=False).astype(_FLOAT, copy=False).tobytes()
        size = len(data) // len(texts)
        return {text: (data[at : at + size], None) for text, at in zip(texts, range(0, len(data), size), strict=True)}

    def packed_in(self, cache: EmbeddingCache, texts: Sequence[str]) -> dict[str, Packed]:
        """Those of the texts that `encode` has left in the cache."""
        if not self._caches_documents:
            return {}
        return {text: _pack(each) for text, each in self._cached(texts, cache, query=False).items()}

    def _cached(self, texts: Sequence[str], cache: EmbeddingCache, query: bool) -> dict[str, Encoded]:
        self._caches_documents |= bool(self._local) or not query
        by_key = dict(zip(self._keys(texts, query), texts, strict=True))
        needs_tokens = query and self._local
        held = cache.get_many(list(by_key))
        return {by_key[key]: each for key, each in held.items() if not needs_tokens or each.tokens is not None}

    def _keys(self, texts: Sequence[str], query: bool) -> list[bytes]:
        # To the local embedder a query is a document with token vectors, so what was asked is stored at no cost.
        salt = self._salt + (b"query" if query and not self._local else b"document")
        return [digest(salt + to_bytes(text)) for text in texts]

    def _encode(self, texts: list[str], query: bool) -> list[Encoded]:
        if not self._local:
            return [Encoded(vector) for vector in self._vectors(texts, query)]
        encoded = self._local._encode(texts, query=query)
        self._check_size(len(encoded[0].vector))
        return encoded

    def _check_size(self, size: int) -> None:
        if self._dims not in (None, size):
            raise SetupError(f"index['dims'] is {self._dims}, but {self._name} gives {size}. Set dims={size}.")

    def _vectors(self, texts: list[str], query: bool) -> NDArray[np.float32]:
        """Of length one, or zero."""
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
            squares = np.vecdot(vectors, vectors).tolist() if vectors.ndim == 2 and vectors.size else []
        except (TypeError, ValueError, LookupError, OverflowError, struct.error):
            squares = []
        if len(squares) != len(texts) or not math.isfinite(sum(squares)):
            raise SetupError(f"{self._name} must give one vector of finite numbers for each text, all of one length.")
        self._check_size(vectors.shape[1])
        # Few calls of numpy, since each costs a single put more than its arithmetic does.
        return vectors / np.array([math.sqrt(square) or 1 for square in squares], np.float32)[:, None]

    def _call(self, texts: list[str], query: bool) -> list[list[float]]:
        embeddings = self.embeddings
        if not self._is_async_only:
            try:
                return [embeddings.embed_query(text) for text in texts] if query else embeddings.embed_documents(texts)
            except NotImplementedError:
                pass

        async def call() -> list[list[float]]:
            if query:
                return [await embeddings.aembed_query(text) for text in texts]
            return await embeddings.aembed_documents(texts)

        return _wait(call)


def _pack(encoded: Encoded) -> Packed:
    return encoded.vector.astype(_FLOAT, copy=False).tobytes(), encoded.token_bits


def _matrix(rows: Any) -> NDArray[np.float32]:
    if not isinstance(rows[0], list):
        return np.asarray(rows, dtype=np.float32)
    # Three times as quick as numpy is with lists.
    size = len(rows[0])
    return np.ndarray((len(rows), size), np.float32, b"".join(starmap(struct.Struct(f"{size}f").pack, rows)))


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
