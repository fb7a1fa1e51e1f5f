import numpy as np
import pytest

from langmem_nodes import SetupError
from langmem_nodes._text.embeddings import DEFAULT_MODEL, PATH_VARIABLE, _download, word_vectors
from langmem_nodes._text.onnx_encoder import OnnxEncoder

IDS = np.array([101, 1045, 2444, 1999, 9977, 102])


def test_asking_for_the_middle_layer_changes_no_stored_vector():
    weights, _ = _download(DEFAULT_MODEL)
    plain, tapped = (OnnxEncoder(weights, with_middle=wanted)(IDS) for wanted in (False, True))
    assert np.array_equal(plain.last, tapped.last)
    assert plain.middle is None
    assert tapped.middle.shape == tapped.last.shape
    assert not np.allclose(tapped.middle, tapped.last)


def test_a_model_without_that_layer_is_refused_with_the_fix(tmp_path, monkeypatch):
    weights, vocabulary = _download(DEFAULT_MODEL)
    (tmp_path / weights.name).write_bytes(weights.read_bytes().replace(b"/encoder/layer.2/", b"/encoder/block.2/"))
    (tmp_path / vocabulary.name).write_bytes(vocabulary.read_bytes())
    monkeypatch.setenv(PATH_VARIABLE, str(tmp_path))
    with pytest.raises(SetupError, match="hf download"):
        word_vectors(["hello"])
