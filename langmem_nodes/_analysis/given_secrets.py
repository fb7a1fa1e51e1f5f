"""Secrets that only the messages before show to be such: "4821" after a request for a PIN, and its repeats. Pure."""

import re
from collections.abc import Callable, Iterator, Sequence

from langmem_nodes._analysis.replies import agrees, is_small_talk
from langmem_nodes._text.secrets import REDACTED, redact
from langmem_nodes._text.terms import terms

LOOK_BACK = 8
"""In messages. A reply that repeats a secret comes soon after it."""

_ANSWER = re.compile(r"(?:(?:sure|ok|okay|yes|yeah|it['’]?s|it is),? ){0,2}(?P<word>\S{1,100})", re.IGNORECASE)
_FAILED = re.compile(
    r"\b(?:again|incorrect|wrong|invalid|failed|expired|(?:not|\w+n['’]t) (?:\w+ )?(?:work|match|right|correct|valid))",
    re.IGNORECASE,
)
_QUESTION_CHARS = 200
_SHORTEST_REPEAT = 4


def without_given(talk: Sequence[tuple[str, str]], redacted: Callable[[str], str] = redact) -> str:
    """The text of the talk's last message, without the secrets that the user gave in it or just before.

    `talk` has each message's role and words. `redacted` may be a cached `redact`.
    """
    answers, (_, text) = list(_answers(talk)), talk[-1]
    stated = (value for role, words in talk[:-1] if role == "user" for value in _cut_from(words, redacted(words)))
    secrets = {word for _, word in answers} | set(stated)
    own = {word for index, word in answers if index == len(talk) - 1}
    for secret in sorted(secrets - {REDACTED}, key=len, reverse=True):
        if secret in text and (secret in own or len(secret) >= _SHORTEST_REPEAT):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", REDACTED, text)
    return text


def may_be_answer(text: str) -> bool:
    return bool(_ANSWER.fullmatch(text))


def _answers(talk: Sequence[tuple[str, str]]) -> Iterator[tuple[int, str]]:
    """Each one-word answer to a request for a secret. The request stands while the answer is lost or refused."""
    question, is_answered = "", False
    for index, (role, words) in enumerate(talk):
        if role != "user":
            if not (is_answered and _FAILED.search(words[-_QUESTION_CHARS:])):
                question, is_answered = words, False
        elif question and (answer := _ANSWER.fullmatch(words)) and _is_asked_for(answer["word"], question):
            is_answered = True
            yield index, answer["word"].rstrip(".") or answer["word"]


def _is_asked_for(word: str, question: str) -> bool:
    if word.isalpha() and (not terms(word) or is_small_talk(word) or agrees(word)):
        return False
    # An answer from the log is redacted already, so any value has to show what was asked for.
    value = "4821" if word == REDACTED else word
    return not redact(f"{question[-_QUESTION_CHARS:].rstrip('?.: ')} is {value}").endswith(value)


def _cut_from(text: str, redacted: str) -> Iterator[str]:
    """What `redact` took out of the text."""
    first, *rest = redacted.split(REDACTED)
    start = len(first)
    for left, after in zip(range(len(rest), 0, -1), rest, strict=True):
        end = len(text) - len(after) if left == 1 else text.find(after, start + 1)
        yield text[start:end].strip()
        start = end + len(after)
