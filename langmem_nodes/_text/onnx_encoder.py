"""A sentence model in the ONNX format."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from langmem_nodes._text.bert import MIDDLE_LAYER, States

_MIDDLE = f"/encoder/layer.{MIDDLE_LAYER}/output/LayerNorm/Add_1_output_0".encode()
# Field numbers in onnx.proto: a model's graph, a graph's outputs, and an output's name.
_GRAPH, _OUTPUT, _NAME = 7, 12, 1


class OnnxEncoder:
    """Turns token ids into one vector a token. `with_middle` asks for those of the middle layer too."""

    def __init__(self, weights: Path, *, with_middle: bool) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # With no threads of its own, the session never spins and survives a fork.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        model = weights.read_bytes() if with_middle else b""
        self._has_middle = _MIDDLE in model
        # Protocol buffers that are joined are merged, so this adds an output and changes nothing that is computed.
        source = model + _field(_GRAPH, _field(_OUTPUT, _field(_NAME, _MIDDLE))) if self._has_middle else str(weights)
        self._session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        # The session would hold the 23 MB for good, in case it is moved to another provider.
        self._session.disable_fallback()
        self._session._model_bytes = None
        self._inputs = [given.name for given in self._session.get_inputs()]

    def __call__(self, ids: NDArray[np.int64]) -> States:
        row = ids[np.newaxis]
        feed = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        outputs = self._session.run(None, {name: feed[name] for name in self._inputs})
        return States(outputs[0][0], outputs[-1][0] if self._has_middle else None)


def _field(number: int, content: bytes) -> bytes:
    """A field of a protocol buffer, with fewer than 128 bytes."""
    return bytes([number << 3 | 2, len(content)]) + content
