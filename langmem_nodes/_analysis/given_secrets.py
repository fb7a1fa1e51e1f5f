"""Secrets that only the messages before show to be such: "4821" after a request for a PIN, and its repeats. Pure."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from langmem_nodes._analysis.replies import agrees, is_small_talk
from langmem_nodes._text.secrets import REDACTED, redact
from langmem_nodes._text.terms import terms

TALK_LENGTH = 8
"""How many messages are looked back at. A reply that repeats a secret comes soon after it."""

_ANSWER = re.compile(r"(?:(?:sure|ok|okay|yes|yeah|it['’]?s|it is),? ){0,2}(?P<word>\S{1,100})", re.IGNORECASE)
_REFUSED = re.compile(
    r"\b(?:incorrect|wrong|invalid|failed|expired|(?:not|\w+n['’]t) (?:\w+ )?(?:work|match|right|correct|valid))"
    r"[^?]*$|\b(?:try|enter|type|send)(?: it| that)? again\W*$",
    re.IGNORECASE,
)
"""The reply turns the answer down, and asks nothing else."""
_ASKS_ABOUT = re.compile(r"\b(?:which|where|how|why|when|(?:do|did|have) you(?! have\b| know\b))\b[^.?!]*\?\W*$", re.I)
"""As "Where do you keep your password?" does, which is no request for it."""
_ORDINARY = re.compile(r"[^\W\d_]+|(?:19|20)\d\d|.{,3}")
"""A password such as "admin" or "2024" is also a word that people go on using."""
_AROUND = "\"'“”‘’`.!,"
_QUESTION_CHARS = 200


def secrets_in(talk: Sequence[tuple[str, str]], redacted: Callable[[str], str] = redact) -> list[str]:
    """The secrets in the talk's last message that the user gave in it or just before.

    `talk` has each message's role and words. `redacted` may be a cached `redact`.
    """
    answers, (role, text) = dict(_answers(talk)), talk[-1]
    stated = (value for who, words in talk[:-1] if who == "user" for value in _cut_from(words, redacted(words)))
    found = {value for value in (*answers.values(), *stated) if not _ORDINARY.fullmatch(value)}
    # Whatever it looks like, the last answer is a secret in its own message and in the replies to that.
    last = max((index for index, (who, _) in enumerate(talk) if who == "user"), default=-1)
    found |= {answers[last]} if last in answers else set()
    found |= {value.strip(_AROUND) for value in found if role != "user" or last not in answers}
    return sorted((value for value in found - {REDACTED, ""} if value in text), key=len, reverse=True)


def without(secrets: Iterable[str], text: str) -> str:
    for secret in secrets:
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", REDACTED, text)
    return text


def may_be_answer(text: str) -> bool:
    return bool(_ANSWER.fullmatch(text))


def asks_for(question: str, word: str = REDACTED) -> bool:
    """Whether the word would be a secret as the answer. One from the log is redacted already, and stands for any."""
    if word.isalpha() and (not terms(word) or is_small_talk(word) or agrees(word)):
        return False
    end, value = question[-_QUESTION_CHARS:], "4821" if word == REDACTED else word
    return not (_ASKS_ABOUT.search(end) or redact(f"{end.rstrip('?.: ')} is {value}").endswith(value))


def _answers(talk: Sequence[tuple[str, str]]) -> Iterator[tuple[int, str]]:
    """Each one-word answer to a request for a secret. The request stands while the answer is lost or refused."""
    question, is_answered = "", False
    for index, (role, words) in enumerate(talk):
        if role != "user":
            if not (is_answered and _REFUSED.search(words[-_QUESTION_CHARS:])):
                question, is_answered = words, False
        elif question and (answer := _ANSWER.fullmatch(words)):
            word = answer["word"]
            if asks_for(question, word if word == REDACTED else word.strip(_AROUND) or word):
                is_answered = True
                yield index, word


def _cut_from(text: str, redacted: str) -> Iterator[str]:
    """What `redact` took out of the text."""
    first, *rest = redacted.split(REDACTED)
    start = len(first)
    for left, after in zip(range(len(rest), 0, -1), rest, strict=True):
        end = len(text) - len(after) if left == 1 else text.find(after, start + 1)
        yield text[start:end].strip()
        start = end + len(after)
