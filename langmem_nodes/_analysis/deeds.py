"""What a task asks to be done, and which of the open tasks a clause names. Pure; English only."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from langmem_nodes._analysis.given_names import is_given_name
from langmem_nodes._analysis.task_requests import LIST, VERBS, asked_for, without_times
from langmem_nodes._text.language import pattern
from langmem_nodes._text.shorthand import spelled_out
from langmem_nodes._text.terms import terms

_ASKING = re.compile(
    r"^.*?\b(?:remind(?:er)?(?: me| us)?|(?:don'?t )?(?:let me )?forget|remember|(?:need|have|has|got|ought)s? to|gotta"
    r"|must|should|i'll|to-?do|task)\b:?(?: that i need)?",
    re.IGNORECASE,
)
_SORTS = {
    "buy": "buy get pick grab order purchase collect fetch",
    "collect": "pick collect fetch get grab",
    "call": "call ring rang phone speak talk",
    "send": "send submit email mail post hand text message",
    "file": "file submit send",
    "book": "book reserve schedule arrange",
    "fix": "fix repair mend",
    "pay": "pay settle transfer",
}
_SAME_DEED = {sort: frozenset(terms(words)) for sort, words in _SORTS.items()}
_VERBS = frozenset(terms(f"{VERBS} deliver"))
_RECURS = re.compile(
    r"\b(?:every(?:day)?|each|daily|nightly|weekly|monthly|(?:mon|tues|wednes|thurs|fri|satur|sun|week)days"
    r"|(?:once|twice|times) a)\b",
    re.IGNORECASE,
)
_NO_VERB = re.compile(r"\W*(?:(?:on|at|by|for) +)*(?:about|of|for|the|my|our|an?|\w+'s)\b", re.IGNORECASE)
_AFTER_VERB = re.compile(r"^\W*(?:(?:on|at|by|for) +)*to |^\W*\w+ (?:the|my|our|an?|up|out|off)\b", re.IGNORECASE)
_COMPLEMENT = re.compile(r"\b(?:for|about|to|from|with|in|at|on|before|re)\b", re.IGNORECASE)
_FILLER = frozenset(
    terms("please pls new next end week month morning afternoon evening tonight back ok okay btw finally already now")
    + terms("today yesterday thing stuff task reminder remind list mark got going thanks good news actually sorry")
    + terms("anymore yep yes oh ive im instead one yeah yup lol haha thx tho though well hmm wait nah last night")
    + terms("phew yay ugh anyway right let lets idea plan reminding")
)
_IDIOMS = (
    (r"\bw/? ", "with "),
    (r"\b(is|was|have|has|are|do|does|did|could|would|wo|ca)nt\b", r"\1n't"),
    (r"(^|[,.] |\b(?:and|but|so) )ill\b", r"\1i'll"),
    (r"\bdw\b", "don't worry"),
    (r"\bon second thoughts?\b", "actually"),
    (r"^(\W*)no ((?:\w+ ){1,2})(?:needed|required)\b", r"\1\2not needed"),
    (r"\bpayed\b", "paid"),
    (r"\bdrop(?:p(ed))?((?: \w+){0,3}) off\b(?! (?:my|the) (?:\w+ )?list)", r"deliver\1\2"),
    (
        r"\b(?:(?:got|came|was|been) (?:off|on) the phone|off the phone|had an? (?:\w+ )?(?:chat|call|talk|natter)"
        r"|caught up|chatted|got through) (?:with|to)\b|\bgot hold of\b|\bfacetimed\b",
        "called",
    ),
)
_SAID_AS = [(re.compile(source, re.IGNORECASE), plain) for source, plain in _IDIOMS]


class Deed(NamedTuple):
    """For "order the cake for mum": the verb "order", the object "cake", and the things "cake" and "mum"."""

    verb: str
    """Its term. Empty for a task that only names a thing, as "add milk to my list" does."""
    object: frozenset[str]
    things: frozenset[str]
    words: str
    is_list: bool
    recurs: bool
    """Then doing it once does not finish it."""

    @property
    def sort(self) -> str:
        """The plainest verb for such a deed: "call" for "ring"."""
        if self.verb in ("pick", "collect", "fetch"):  # What has only been ordered has not been picked up.
            return "collect"
        return next((sort for sort, verbs in _SAME_DEED.items() if self.verb in verbs), self.verb)

    @property
    def is_to_person(self) -> bool:
        """Then the object may be the one who acts: "mum called", "the plumber cancelled"."""
        words = [word for word in self.words.split() if self.object.intersection(terms(word))]
        return self.sort == "call" or bool(words and (is_given_name(words[-1]) or _person().fullmatch(words[-1])))

    def has_verb(self, words: str) -> bool:
        """Whether the words have its verb, or another for the same deed."""
        sorts = [self.sort] if self.verb else ["buy", "pay"]
        return not {self.verb}.union(*(_SAME_DEED.get(sort, ()) for sort in sorts)).isdisjoint(terms(words))

    def past_forms(self, words: str) -> Iterator[re.Match[str]]:
        """Where the words have such a verb in the past: "paid", "managed to pay"."""
        for past in _past().finditer(words):
            if self.has_verb(past[0].rpartition(" ")[2]):
                yield past

    def foreign(self, words: str) -> set[str]:
        """The terms that are not the task's. Any of them makes it another thing: the water bill, or mum's doctor."""
        return {term for term in content(words) - self.things if not self.has_verb(term) and term != self.verb}


@lru_cache(maxsize=1024)
def deed_of(task: str) -> Deed:
    asked = asked_for(task)
    words = without_times(
        _ASKING.sub(" to ", plain(task)).replace(" to  to ", " to ") if asked is None else plain(asked)
    )
    words = re.sub(r"^ to +(?=about|of)", "", re.sub(rf"\b(?:to|on) {LIST}", " ", words, flags=re.IGNORECASE))
    found = [term for term in terms(words) if term not in _FILLER or term in _VERBS] or [""]
    if re.match(r"(?i)\W*to +(?:do|back up)\b", words):
        found.insert(0, "back" if "back up" in words.lower() else "do")
    is_verb = _AFTER_VERB.match(words) or found[0] in _VERBS
    verb = found.pop(0) if len(found) > 1 and is_verb and not _NO_VERB.match(words) else ""
    things = frozenset(found)
    parts = (things.intersection(terms(part)) for part in _COMPLEMENT.split(words))
    first = next(filter(None, parts), things)
    return Deed(verb, first, things, " ".join(words.split()), " and " in words, bool(_RECURS.search(task)))


def plain(message: str) -> str:
    """The message without shorthand and idioms."""
    message = spelled_out(message.replace("’", "'"))
    for idiom, words in _SAID_AS:
        message = idiom.sub(words, message)
    return message


def content(words: str) -> set[str]:
    return set(terms(words)) - _FILLER


def named(clause: str, deeds: Sequence[Deed]) -> list[int]:
    """The tasks that a clause names. A part, such as "the report", has to fit one task better than any other."""
    said = set(terms(clause))
    fits = {
        index: (len(said & deed.things), deed.has_verb(clause), bool(said & deed.object))
        for index, deed in enumerate(deeds)
        if said & deed.things
    }
    whole = [index for index, (_, has_verb, _) in fits.items() if has_verb and deeds[index].things <= said]
    best = [index for index, fit in fits.items() if fit == max(fits.values())]
    return whole or (best if len(best) == 1 and not deeds[best[0]].is_list else [])


def opens_with_deed(clause: str) -> bool:
    """Whether it begins with something that its writer did."""
    return bool(_past().match(re.sub(r"(?i)^\W*(?:(?:i|i've|just|ok|so|finally) )*", "", clause)))


@cache
def _past() -> re.Pattern[str]:
    return pattern("en", r"\b(?:(?:managed|remembered|got a?round) to \w+|{participle}|rang)\b")


@cache
def _person() -> re.Pattern[str]:
    return pattern("en", "{role}")
