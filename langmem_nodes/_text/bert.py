"""A BERT encoder in NumPy, for a sentence model whose publisher's weights are in the safetensors format."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]

MIDDLE_LAYER = 2
"""The third of the default model's six."""


class States(NamedTuple):
    """One vector for each token of a text."""

    last: Matrix
    middle: Matrix | None
    """The last layer is trained to tell the topic. This one still shows tense, person and what refers to what."""


class Bert:
    """Turns token ids into one vector a token.

    The weights are mapped rather than read. Most of a multilingual model is its table of 250,000 tokens, of which
    only the rows that are used take up memory.
    """

    def __init__(self, weights: Path, config: Path) -> None:
        settings = json.loads(config.read_text(encoding="utf-8"))
        self._layers: int = settings["num_hidden_layers"]
        self._heads: int = settings["num_attention_heads"]
        self._epsilon: float = settings["layer_norm_eps"]
        self._weights = _map_safetensors(weights)

    def __call__(self, ids: NDArray[np.int64]) -> States:
        states = (
            self._weights["embeddings.word_embeddings.weight"][ids]
            + self._weights["embeddings.position_embeddings.weight"][: len(ids)]
            + self._weights["embeddings.token_type_embeddings.weight"][0]
        )
        states, middle = self._normalize(states, "embeddings"), None
        for number in range(self._layers):
            layer = f"encoder.layer.{number}"
            attended = self._dense(self._attend(states, layer), f"{layer}.attention.output.dense")
            states = self._normalize(states + attended, f"{layer}.attention.output")
            hidden = _gelu(self._dense(states, f"{layer}.intermediate.dense"))
            states = self._normalize(states + self._dense(hidden, f"{layer}.output.dense"), f"{layer}.output")
            if number == MIDDLE_LAYER:
                middle = states
        return States(states, middle)

    def _attend(self, states: Matrix, layer: str) -> Matrix:
        def by_head(name: str) -> Matrix:
            projected = self._dense(states, f"{layer}.attention.self.{name}")
            return projected.reshape(len(states), self._heads, -1).transpose(1, 0, 2)

        query, key, value = by_head("query"), by_head("key"), by_head("value")
        scores = query @ key.transpose(0, 2, 1) / np.float32(query.shape[-1] ** 0.5)
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        shares /= shares.sum(axis=-1, keepdims=True)
        return np.asarray((shares @ value).transpose(1, 0, 2).reshape(states.shape))

    def _dense(self, states: Matrix, name: str) -> Matrix:
        return states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normalize(self, states: Matrix, name: str) -> Matrix:
        centred = states - states.mean(axis=-1, keepdims=True)
        scaled = centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + self._epsilon)
        return np.asarray(scaled * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"])


def _gelu(x: Matrix) -> Matrix:
    # NumPy has no erf. This form is within 0.001 of the exact function.
    return np.asarray(0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x))), dtype=np.float32)


def _map_safetensors(file: Path) -> dict[str, Matrix]:
    """The file's float32 tensors. The `safetensors` package would copy them all into memory."""
    data = np.asarray(np.memmap(file, mode="r"))
    body = 8 + int.from_bytes(data[:8].tobytes(), "little")
    tensors = {}
    for name, entry in json.loads(data[8:body].tobytes()).items():
        if entry.get("dtype") == "F32":
            start, end = entry["data_offsets"]
            tensor = data[body + start : body + end].view("<f4").reshape(entry["shape"])
            # Matrix products are many times slower on an array that the file does not align.
            tensors[name] = tensor if "word_embeddings" in name else np.require(tensor, requirements="A")
    return tensors
