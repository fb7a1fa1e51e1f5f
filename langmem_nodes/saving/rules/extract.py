"""Finding what is worth remembering in a message, without a model."""

import re

from langmem_nodes.records import Kind
from langmem_nodes.saving.candidates import Candidate, Said
from langmem_nodes.text.sentences import sentences

_CUES = {
    Kind.THOUGHT: r"maybe we ",
    Kind.DECISION: r"(i|we) decided ",
    Kind.PREFERENCE: r"i (\w+ ){0,2}(like|love|prefer|hate|dislike|avoid|enjoy) ",
    Kind.FACT: r"i (live|moved|work) |i'm allergic |my \w+ is |remember that ",
}


def extract(said: Said, *, previous: Said | None = None) -> list[Candidate]:
    """The lasting statements in a message."""
    texts = [said.text[start:end] for start, end in sentences(said.text) if said.role == "user"]
    return [
        Candidate(text=text, kind=kind, said_id=said.id, quote=text, explicit=text.lower().startswith("remember"))
        for text in texts
        for kind, cue in _CUES.items()
        if not text.endswith("?") and re.match(cue, text, re.IGNORECASE)
    ]


def is_small_talk(text: str) -> bool:
    """Whether a model would surely find nothing to remember in the text."""
    return text.strip(" .!").casefold() in {"", "hi", "hello", "thanks", "thank you", "ok", "bye"}


def agrees(text: str) -> bool:
    """Whether the text accepts what was just proposed."""
    return bool(re.match(r"(yes|agreed|sounds good|let's go with that)\b", text, re.IGNORECASE))
