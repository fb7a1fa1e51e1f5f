"""A message that asks several things. Its vector is a blend that is close to none of them, so each is searched too."""

import re
from collections.abc import Iterator

from langmem_nodes._recall.need import Need, needs_of
from langmem_nodes._recall.query import ASKS, FRAMING, LOOKS_BACK, Query, follows_up
from langmem_nodes._text.sentences import sentences
from langmem_nodes._text.terms import terms

_MOST_PARTS = 3
_FEWEST_TERMS = 2
_LONGEST_RUN_ON = 120
_SEEKS_ADVICE = re.compile(r"\b(?:you|should|could|would|can|any)\b", re.I)
_REFERS_BACK = re.compile(r"\b(?:it|them|there)\b", re.I)
_ASKING_WORD = r"(?:whats?|when|wheres?|which|who|why|hows?)\b"
# After a bare comma only the word order tells a question from a clause such as ", where I grew up".
_INVERTED = r"(?:what|when|where|why|how)(?:['’]?s\b|(?: \w+){0,2} (?:is|are|was|were|do|does|did|have|has|should)\b)"
_NEXT_QUESTION = re.compile(
    rf"[,;]? (?:and|or|also|plus|btw)(?: also)?,? (?={_ASKING_WORD})|[,;] (?={_INVERTED})", re.I
)
_RELATES = re.compile(r"\w[ ,:]+when\b.*\b(?:and|or) when\b", re.I)
_LEAD_IN = re.compile(r"^(?:(?:oh|ok|and|also|plus|btw|by the way|anyway|so|и|а|кстати|그리고)\W+|还有|另外)+", re.I)


def parts_of(query: Query) -> list[Query]:
    """The last few questions in it that can stand alone. A question that is all of the query is no part."""
    asked = [] if query.borrowed else list(dict.fromkeys(_questions(query.asked)))
    free = [text for n, text in enumerate(asked) if text != query.asked and not (n and _REFERS_BACK.search(text))]
    if len(free) == 1 and not (len(asked) == 1 and _changes_subject(Query(free[0]), query)):
        return []
    parts = list(filter(_stands_alone, map(Query, free)))
    return parts[-_MOST_PARTS:] if len(parts) != 1 or _changes_subject(parts[0], query) else []


def _questions(text: str) -> Iterator[str]:
    for start, end in sentences(text):
        sentence = _LEAD_IN.sub("", text[start:end])
        # A long sentence, or one that relates two times, is one question about one subject.
        is_one = len(sentence) > _LONGEST_RUN_ON or _RELATES.search(sentence)
        first, *others = [sentence] if is_one else _NEXT_QUESTION.split(sentence)
        if ASKS.search(first) or LOOKS_BACK.search(first):
            yield from (first, *others)
        else:
            yield from (other for other in others if other.endswith("?") or re.match(_INVERTED, other, re.I))


def _stands_alone(part: Query) -> bool:
    need, overview = needs_of(part)
    has_subject = need not in (Need.NOTHING, Need.CHATTER) and bool(terms(FRAMING.sub(" ", part.asked)))
    return bool(overview) or (has_subject and not follows_up(part.asked))


def _changes_subject(question: Query, whole: Query) -> bool:
    """Whether the rest of the message is an aside. Before a request, it is mostly what the request is about."""
    own, rest = set(terms(question.asked)), set(terms(whole.asked.replace(question.asked, "")))
    if len(rest) < _FEWEST_TERMS or own & rest:
        return False
    if needs_of(question).overview:
        return True
    return len(own) >= _FEWEST_TERMS and (question.looks_back or not _SEEKS_ADVICE.search(question.asked))
