"""A message's clauses, and the task that the talk before it was on: what "that" and "yes" mean. Pure; English only."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from langmem_nodes._analysis.deeds import Deed, content, named, plain
from langmem_nodes._analysis.prose import own_sentences
from langmem_nodes._text.dates import date_spans
from langmem_nodes._text.sentences import sentences

_UNSURE = re.compile(
    r"\b(?:if|unless|when|once|maybe|might|thought|think|dreamt|pretend|imagine|hope\w*|wish|probably|nearly|almost)\b"
    r"|[\"“«]|\w+ \w+: ",
    re.IGNORECASE,
)
"""What is supposed or quoted."""
_POLITE = re.compile(r"\W*(?:\w+ )?(?:can|could|would) (?:you|we)\b", re.IGNORECASE)
_QUESTION = re.compile(
    r"\W*(?:(?:so|and|ok|wait|hmm) )?(?:wh(?:at|o|y|ere|ich)|how|(?:is|are|has|should|shall)\b"
    r"|(?:did|have|do|can|was|were|will) (?:i|we|you|he|she|they)\b)",
    re.IGNORECASE,
)
_CLAUSES = re.compile(
    r"[;,](?! ?\d{4}) ?| - |(?<=\w) (?=(?:but|however|so|because|cos) )| and (?=(?:i|still|now|then|it|they)\b)"
    r"|(?:(?<=anymore)|(?<=any more)|(?<=after all)) (?!than)",
    re.IGNORECASE,
)
_ABOUT = re.compile(r"^\W*(?:re|regarding|as for|about|on)\b", re.IGNORECASE)
_ASKS_IF_DONE = re.compile(
    r"\b(?:did|have|were) you (?!not |never )(?:(?:ever|already) )?(?:(?:manag\w+|remember\w*|able|(?:get"
    r"|had|have) (?:a|the) chance"
    r"|(?:get|got) a?round) to )?(?P<what>[^?]*)\?",
    re.IGNORECASE,
)
_ASKS_IF_WANTED = re.compile(r"\bstill (?:need|want|have to|plan)|\bkeep (?:the|that|your|it)\b", re.IGNORECASE)
_IS_NEUTRAL = re.compile(
    r"(?:for |by )?(?:when|(?:what|which) (?:day|date|time))(?: for| by)?(?:\?| .*\b(?:remind\w*|due)\b)"
    r"|.*\banything else\b",
    re.IGNORECASE,
)
_DID = re.compile(r"\b(?:done|sort(?:ed)?|yet|chance|due)\b", re.IGNORECASE)


class Clause(NamedTuple):
    words: str
    """In their `plain` form."""
    sentence: str
    """As it was typed."""
    is_meant: bool
    """It is not asked, supposed or quoted."""


class Focus(NamedTuple):
    """The task that the messages before were about."""

    task: int
    is_new: bool = False
    """It has only just been asked for."""
    question: str = ""
    """The assistant has asked if it is `"done"`, or still `"wanted"`. With `"else"`, the talk was of more than it."""


def clauses_of(message: str) -> list[Clause]:
    found = []
    for start, end in own_sentences(message):
        sentence = message[start:end].strip()
        is_sure = not _UNSURE.search(plain(sentence))
        for words in filter(str.strip, _CLAUSES.split(plain(sentence))):
            asks = (words.endswith("?") or _QUESTION.match(words)) and not _POLITE.match(words)
            found.append(Clause(words, sentence, is_sure and not asks))
    return found


def focus(deeds: Sequence[Deed], asked_for: Sequence[int], users_last: str, reply: str) -> Focus | None:
    """`asked_for` has the tasks that the user's last message made, and `reply` is the assistant's message since."""
    questions = [reply[start:end] for start, end in sentences(reply) if reply[start:end].rstrip().endswith("?")]
    question = plain(questions[-1]) if questions else ""
    spoken_of = list(_spoken_of(plain(reply), deeds))
    tasks = asked_for or spoken_of or named(plain(users_last), deeds)
    if len(tasks) != 1 or len(spoken_of) > 1:
        return None
    if not (asked_for or spoken_of or _only_names(users_last, deeds[tasks[0]])):
        return Focus(tasks[0], question="else")
    return Focus(tasks[0], bool(asked_for), _asked(question, deeds[tasks[0]]))


def _spoken_of(reply: str, deeds: Sequence[Deed]) -> Iterator[int]:
    said = content(reply)
    for index, deed in enumerate(deeds):
        if deed.object <= said and (deed.has_verb(reply) or _DID.search(reply) or "remind" in reply.lower()):
            yield index


def _only_names(message: str, deed: Deed) -> bool:
    return not deed.foreign(_ABOUT.sub(" ", plain(message)))


def _asked(question: str, deed: Deed) -> str:
    done = _ASKS_IF_DONE.search(question.replace(" today", ""))
    if done and not date_spans(done["what"]) and not deed.foreign(_DID.sub(" ", done["what"])):
        return "done"
    if _ASKS_IF_WANTED.search(question) and (content(question) & deed.things or "remind" in question):
        return "wanted"
    return "else" if question and not _IS_NEUTRAL.match(question) else ""
