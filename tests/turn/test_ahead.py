"""A turn's texts are embedded before they are asked for: the right ones, once each, and none that is kept out."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langmem_nodes import LocalEmbeddings, Memory, QdrantStore
from langmem_nodes._repo.embedding_cache import forget_texts
from langmem_nodes._text import embeddings
from tests.support.chat import Chat

QUESTION = "Could you please tell me which ferry sails to Hydra?"
REPLY = "\n\n".join(f"Ferry {number} leaves from Piraeus. " + "The crossing is calm. " * 20 for number in range(3))


@pytest.fixture
def watched(monkeypatch, tmp_path):
    """A chat; the texts that were started early; and those that were then asked for."""
    started, asked, start, encode = [], [], LocalEmbeddings._start, LocalEmbeddings._encode
    with Memory(tmp_path) as memory:
        chat = Chat(memory, checkpointer=InMemorySaver(), reply=lambda prompt: REPLY if prompt[2:] else "Hello.")
        chat.say("Which bus goes to the harbour?")
        forget_texts()
        monkeypatch.setattr(embeddings, "_cores", lambda: 2)
        monkeypatch.setattr(LocalEmbeddings, "_start", lambda self, texts: started.extend(texts) or start(self, texts))
        monkeypatch.setattr(
            LocalEmbeddings, "_encode", lambda self, texts, **how: asked.extend(texts) or encode(self, texts, **how)
        )
        yield chat, started, asked


def test_what_is_started_is_what_recall_and_saving_ask_for(watched):
    chat, started, asked = watched
    chat.say(QUESTION)
    assert started[:2] == ["which ferry sails to Hydra?", QUESTION] and "".join(started[2:]) == REPLY.strip()
    assert set(started) <= set(asked)


@pytest.mark.parametrize(("mode", "expected"), [("off", []), ("read", ["which ferry sails to Hydra?"])])
def test_a_turn_that_saves_nothing_starts_at_most_its_query(watched, mode, expected):
    chat, started, _ = watched
    chat.say(QUESTION, memory_mode=mode)
    assert started == expected


def test_another_embedder_is_sent_no_guess(tmp_path):
    sent = []
    index = {"embed": lambda texts: sent.extend(texts) or [[1.0, len(text)] for text in texts], "dims": 2}
    with QdrantStore(tmp_path, index=index) as store, Memory(store) as memory:
        memory.user("ada").pause()
        Chat(memory, reply="The ferry leaves at nine.").say(QUESTION)
    assert sent and not {QUESTION, "The ferry leaves at nine."} & set(sent)
