import shutil

import huggingface_hub
import numpy as np
import pytest

from langmem_nodes import LocalEmbeddings, SetupError, UnavailableError
from langmem_nodes.text.embeddings import DEFAULT_MODEL, PATH_VARIABLE, _download


def test_meaning_decides_similarity():
    dog, puppy, tax = np.array(LocalEmbeddings().embed_documents(["my dog barks", "a noisy puppy", "tax returns"]))
    assert dog @ puppy > dog @ tax + 0.3
    assert len(dog) == LocalEmbeddings().dims


def test_a_vector_does_not_depend_on_its_batch():
    embedder, text = LocalEmbeddings(), "The ferry leaves at nine."
    among = embedder._encode([text, *(f"filler {'word ' * n}" for n in range(20))])[0]
    (alone,) = embedder._encode([text], query=True)
    assert np.array_equal(alone.vector, among.vector)
    assert alone.token_bits == among.token_bits
    assert len(alone.token_bits) == 50 * len(alone.tokens) == 250


@pytest.mark.parametrize("text", ["", "a\0b", "\ud800", "long " * 50_000], ids=["empty", "nul", "surrogate", "long"])
def test_odd_text_gives_a_unit_vector(text):
    assert np.linalg.norm(LocalEmbeddings().embed_query(text)) == pytest.approx(1, abs=1e-5)


def test_a_local_copy_is_the_same_embedder(tmp_path, monkeypatch):
    expected = LocalEmbeddings().embed_query("hello")
    for file in _download(DEFAULT_MODEL):
        shutil.copy(file, tmp_path)
    monkeypatch.setenv(PATH_VARIABLE, str(tmp_path))
    assert LocalEmbeddings().identity == DEFAULT_MODEL
    assert LocalEmbeddings().embed_query("hello") == expected


def test_a_folder_without_the_files_says_what_it_needs(tmp_path):
    with pytest.raises(SetupError, match=r"tokenizer\.json"):
        LocalEmbeddings(tmp_path).load()


def test_a_failed_download_says_how_to_use_a_folder(monkeypatch):
    def refuse(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(UnavailableError, match=PATH_VARIABLE):
        LocalEmbeddings("nobody/nothing").load()
