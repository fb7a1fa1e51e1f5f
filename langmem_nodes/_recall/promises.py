"""Which sentences of the assistant's leave it something to do. `python -m training needs` makes the weights."""

import re

from langmem_nodes._analysis import hashed_model
from langmem_nodes._recall.need_model import word_pairs
from langmem_nodes._text.sentences import sentences

NAME = "promises"

_MAY_PROMISE = re.compile(
    r"\b(?:i|ill|im|we|me|my|will|you['’]ll|let['’]s|next|later|tomorrow|soon|shortly|expect|still open"
    r"|(?:happy|glad|left) to|to (?:follow|come)|on its way)\b",
    re.I,
)
"""Most of a long reply has none of these, and is not worth the model's time."""
_IN_OTHER_LANGUAGES = re.compile("я (?:пришлю|отправлю|проверю|сделаю)|我会|드릴게요", re.I)
_LATER = re.compile(
    r"\b(?:tomorrow|tonight|later|soon|shortly|afterwards|next|once|by (?:then|the|noon)|morning|afternoon|evening"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day|week(?:end)?)\b",
    re.I,
)
_SPEAKER = re.compile(r"\b(?:i|ill|im|we|me)\b", re.I)


def has_promise(text: str) -> bool:
    return any(is_promise(text[start:end]) for start, end in sentences(text))


def is_promise(sentence: str) -> bool:
    if not _MAY_PROMISE.search(sentence):
        return bool(_IN_OTHER_LANGUAGES.search(sentence))
    model = hashed_model.load(NAME)
    return model.scores(features(sentence))["promise"] >= model.thresholds["promise"]


def features(sentence: str) -> list[str]:
    words, pairs = word_pairs(re.sub(r"['’]ll\b", " will", sentence))
    # "Tomorrow" makes a promise of "I can send it", but not of "You can send it".
    setting = f"speaker:{bool(_SPEAKER.search(sentence))} later:{bool(_LATER.search(sentence))}"
    return [*words, *pairs, setting]
