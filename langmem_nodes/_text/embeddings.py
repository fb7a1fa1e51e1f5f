"""The local embedder: a small ONNX model that gives a vector for a text and one for each of its tokens."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from langmem_nodes._core.deadlines import in_threads
from langmem_nodes._core.forks import ForkSafeLock
from langmem_nodes._text.bert import Bert
from langmem_nodes._text.encoder_runs import EncoderRun, EncoderRuns, Ids
from langmem_nodes._text.onnx_encoder import OnnxEncoder
from langmem_nodes.errors import SetupError, UnavailableError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
"""Stored vectors are recorded under the model's name alone, so other weights would need another `identity`."""
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MULTILINGUAL_REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
PATH_VARIABLE = "LANGMEM_EMBEDDER_PATH"

_DEFAULT_DIMS = 384
_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_SAFETENSORS = "model.safetensors"
_REVISIONS = {DEFAULT_MODEL: DEFAULT_REVISION, MULTILINGUAL_MODEL: MULTILINGUAL_REVISION}
_LONGEST_INPUT = 256
"""In tokens: the length that the default model was trained on."""
_LONGEST_TEXT = 16 * _LONGEST_INPUT
_LONGEST_WORD = 8
_MOST_TOKEN_VECTORS = 96
_MOST_THREADS = 4
_LETTERS_A_THREAD = 200
"""Less text than this is embedded in about the time that handing it to another thread takes."""
_HUB_SECONDS = 5
_models: dict[str, "_Model"] = {}
_loading = ForkSafeLock()


@dataclass(frozen=True, slots=True)
class Encoded:
    """What an embedder makes of one text."""

    vector: NDArray[np.float32]
    """Unit length."""
    token_bits: bytes | None = None
    """For each distinct token, its id and the signs of its vector: see `token_rows`."""
    tokens: NDArray[np.float32] | None = None
    """For a query, the unit vectors of those tokens, in the same order."""


def token_rows(dims: int) -> np.dtype[np.void]:
    """The layout of `Encoded.token_bits`: 50 bytes a token for the default model, against 1,536 as floats."""
    return np.dtype([("id", "<u2"), ("signs", "u1", ((dims + 7) // 8,))])


class LocalEmbeddings(Embeddings):
    """A mean-pooled sentence model, run on the CPU. It is downloaded and loaded on first use.

    Args:
        model: A name on the Hugging Face hub, or a folder with `tokenizer.json` and `onnx/model_quantized.onnx` (or
            `model.onnx`). The default is all-MiniLM-L6-v2, from the folder in `LANGMEM_EMBEDDER_PATH` if that is set.

    Raises:
        SetupError: On first use, if the folder does not hold a model that can be loaded.
        UnavailableError: On first use, if the model cannot be downloaded.

    Example:
        >>> from langmem_nodes import LocalEmbeddings
        >>> len(LocalEmbeddings().embed_query("I live in Oslo"))
        384
    """

    def __init__(self, model: str | os.PathLike[str] | None = None) -> None:
        self._source = os.fspath(model or os.environ.get(PATH_VARIABLE) or DEFAULT_MODEL)
        named = isinstance(model, str) and model.count("/") == 1 and not model.startswith(("/", ".", "~"))
        self._on_hub = (named or self._source == DEFAULT_MODEL) and not Path(self._source).is_dir()
        self._default = not model or model == DEFAULT_MODEL

    @property
    def identity(self) -> str:
        """Names the vector space. A copy of the default model is the same space wherever it is kept."""
        if self._default:
            return DEFAULT_MODEL
        if self._on_hub:
            return self._source
        name = Path(self._source).resolve().name
        return next((known for known in _REVISIONS if name == known.partition("/")[2]), name)

    @property
    def dims(self) -> int:
        """The length of a vector. For the default and the multilingual model this loads nothing."""
        return (
            _DEFAULT_DIMS
            if self.identity in _REVISIONS and (self._default or self._on_hub)
            else len(self._encode([""])[0].vector)
        )

    def load(self) -> None:
        """Download and load the model now, rather than on first use."""
        self._model()

    def _encode(self, texts: Sequence[str], *, query: bool = False) -> list[Encoded]:
        if not texts:
            return []
        model = self._model()
        # One text a run: quantising takes its scale from the whole batch, so a batch would shift each vector.
        threads = min(_MOST_THREADS, _cores(), len(texts), 1 + sum(map(len, texts)) // _LETTERS_A_THREAD)
        # The longest first, so that the threads end together.
        order = sorted(range(len(texts)), key=lambda number: -len(texts[number]))
        made = in_threads(lambda number: model.encode(texts[number], query), order, threads)
        return [made[number] for number in range(len(texts))]

    def _start(self, texts: Sequence[str]) -> dict[str, EncoderRun]:
        """Begin on texts that will soon be asked for, if the model is loaded and there is another core for it."""
        if not (texts and (model := _models.get(self._source)) and _cores() > 1):
            return {}
        return dict(zip(texts, model.runs.start([model.ids(text) for text in texts]), strict=True))

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        """One vector of unit length for each of the `texts`. Only a text's first 256 tokens count."""
        return [encoded.vector.tolist() for encoded in self._encode(texts)]

    def embed_query(self, text: str) -> list[float]:
        """The vector of one `text`, the same as from `embed_documents`."""
        return self.embed_documents([text])[0]

    def _model(self) -> "_Model":
        if self._source not in _models:
            with _loading:
                if self._source not in _models:
                    files = _download(self._source) if self._on_hub else _find(Path(self._source).expanduser())
                    is_default = self._source in (DEFAULT_MODEL, os.environ.get(PATH_VARIABLE))
                    _models[self._source] = _Model(*files, with_middle=is_default)
        return _models[self._source]


class _Model:
    def __init__(self, weights: Path, vocabulary: Path, *, with_middle: bool) -> None:
        try:
            self.runs = EncoderRuns(
                Bert(weights, weights.with_name("config.json"))
                if weights.name == _SAFETENSORS
                else OnnxEncoder(weights, with_middle=with_middle)
            )
            self._token_ids, numbers = _tokenizer(vocabulary)
        except Exception as error:
            raise SetupError(
                f"The embedder in {vocabulary.parent} cannot be loaded ({error}). Delete it and download it again."
            ) from error
        # Punctuation and markers such as [CLS] and [UNK] match everything, so they get no token vector.
        self._is_word = np.zeros(max(numbers.values()) + 1, dtype=bool)
        for token, number in numbers.items():
            self._is_word[number] = token.lstrip("#▁Ġ")[:1].isalnum()

    def ids(self, text: str) -> Ids:
        return tuple(self._token_ids(text[:_LONGEST_TEXT].encode(errors="replace").decode().replace("\0", " ")))

    def encode(self, text: str, query: bool) -> Encoded:
        token_ids = self.ids(text)
        ids, states = np.array(token_ids, dtype=np.int64), self.runs.states(token_ids).last
        first_uses = np.sort(np.unique(ids, return_index=True)[1])
        kept = first_uses[self._is_word[ids[first_uses]]]
        if len(kept) > _MOST_TOKEN_VECTORS:
            # Vocabularies list common words first, so the highest ids say the most.
            kept = np.sort(kept[np.argsort(ids[kept])[-_MOST_TOKEN_VECTORS:]])
        rows = np.empty(len(kept), dtype=token_rows(states.shape[1]))
        rows["id"] = ids[kept].astype(np.uint16)
        rows["signs"] = np.packbits(states[kept] > 0, axis=1)
        return Encoded(unit(states.mean(axis=0)), rows.tobytes(), unit(states[kept]) if query else None)

    def word_vectors(self, words: Sequence[str]) -> NDArray[np.float32]:
        """One row for each word of a short text: the mean of its tokens' vectors in the last and the middle layer."""
        opening, closing = self._token_ids("")
        pieces = [self._token_ids(word.encode(errors="replace").decode())[1:-1][:_LONGEST_WORD] for word in words]
        last, middle = self.runs.states((opening, *(id for piece in pieces for id in piece), closing))
        if middle is None or last.shape[1] != _DEFAULT_DIMS:
            raise SetupError(
                f"The folder in {PATH_VARIABLE} does not hold {DEFAULT_MODEL}. "
                f"Fill it with `{_download_command(DEFAULT_MODEL)}`."
            )
        states = np.hstack([last, middle])
        rows, at = np.zeros((len(words), states.shape[1]), dtype=np.float32), 1
        for row, piece in zip(rows, pieces, strict=True):
            row += states[at : at + len(piece)].sum(axis=0) / max(1, len(piece))
            at += len(piece)
        return rows


def word_vectors(words: Sequence[str]) -> NDArray[np.float32]:
    """The default model's vector for each of at most 60 words, in the context of the others."""
    return LocalEmbeddings()._model().word_vectors(words)


def forget_runs() -> None:
    """Drop the models' latest results, whose token ids spell out users' words."""
    for model in list(_models.values()):
        model.runs.clear()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _tokenizer(file: Path) -> tuple[Callable[[str], list[int]], dict[str, int]]:
    """A function from text to token ids, in which "[CLS]" in the text is only text; and the vocabulary."""
    import tokenizers

    tokenizer: Any = tokenizers.Tokenizer.from_file(str(file))
    # transformers and fastembed hold an app to the API before 1.0.
    if tokenizers.__version__.startswith("0."):
        tokenizer.no_padding()
        tokenizer.enable_truncation(_LONGEST_INPUT)
        tokenizer.encode_special_tokens = True
        return lambda text: tokenizer.encode(text).ids, tokenizer.get_vocab()
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(_LONGEST_INPUT)
    compiled = tokenizer.compile()
    return lambda text: compiled.encode(text, encode_special_tokens=True).ids, compiled.get_vocab()


def unit(vectors: Any) -> NDArray[np.float32]:
    """The vector, or each row, at length one. Zeros stay zeros."""
    array = np.asarray(vectors, dtype=np.float32)
    return np.asarray(array / np.maximum(np.linalg.norm(array, axis=-1, keepdims=True), 1e-12), dtype=np.float32)


def _find(folder: Path) -> tuple[Path, Path]:
    weights = next((folder / name for name in (*_WEIGHTS, _SAFETENSORS) if (folder / name).is_file()), None)
    if weights is None or not (folder / "tokenizer.json").is_file():
        raise SetupError(
            f"The embedder folder {str(folder)!r} must hold tokenizer.json and {_WEIGHTS[0]}. "
            f"Fill it with `{_download_command(DEFAULT_MODEL)}`."
        )
    return weights, folder / "tokenizer.json"


def _download(name: str) -> tuple[Path, Path]:
    import huggingface_hub

    revision = _REVISIONS.get(name)

    def fetch(file: str) -> Path:
        cached = huggingface_hub.try_to_load_from_cache(name, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        # A download goes on trying for half a minute, which a machine that is offline would spend inside a turn.
        with suppress(huggingface_hub.errors.HfHubHTTPError):
            url = huggingface_hub.hf_hub_url(name, file, revision=revision)
            huggingface_hub.get_hf_file_metadata(url, timeout=_HUB_SECONDS)
        return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))

    try:
        vocabulary, weights, *_ = map(fetch, _files(name))
        return weights, vocabulary
    except Exception as error:
        raise UnavailableError(
            f"The embedder {name} could not be downloaded ({type(error).__name__}: {error}). On a machine that reaches "
            f"the hub, run `{_download_command(name)}`, copy that folder "
            f"here, and set {PATH_VARIABLE}=FOLDER or pass LocalEmbeddings(FOLDER) as the index's embedder."
        ) from error


def _files(name: str) -> tuple[str, ...]:
    """The vocabulary, the weights, and what else the model needs."""
    if name == MULTILINGUAL_MODEL:
        return "tokenizer.json", _SAFETENSORS, "config.json"
    return "tokenizer.json", _WEIGHTS[0]


def _download_command(name: str) -> str:
    revision = f" --revision {_REVISIONS[name]}" if name in _REVISIONS else ""
    return f"hf download {name} {' '.join(_files(name))}{revision} --local-dir FOLDER"
