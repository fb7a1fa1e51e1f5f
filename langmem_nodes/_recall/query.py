"""The query: what to recall for, and the wordings that ranking looks for in English, Russian, Chinese and Korean."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache

from langchain_core.messages import BaseMessage

from langmem_nodes._core import arguments
from langmem_nodes._text.content import words_of
from langmem_nodes._text.dates import date_spans, find_dates
from langmem_nodes._text.keywords import keywords
from langmem_nodes._text.language import detect
from langmem_nodes._text.messages import role_of, turn_start
from langmem_nodes._text.sentences import sentences
from langmem_nodes._text.shorthand import spelled_out
from langmem_nodes._text.terms import terms

FIRST_PERSON = re.compile(
    r"\b(?:i|my|we|our|я|мы|меня|мне|нас|мо[йяёеию]|наш\w{0,3})\b"
    r"|\b(?:저는|제가|제|나는|내가|내|우리\w?|저희\w?)\b|我",
    re.I,
)

ABOUT_ASSISTANT = re.compile(
    r"\byou(?:'ve|'d| have| had)? (?:\w{2,12}ly |just |once )?(?:said|told|gave|wrote|made|sent|(?!need)\w{3,14}ed)\b"
    r"|\b(?:did|didn't|had) you\b|\bremind me (?:what|which|how|of|who|where)\b"
    r"|\byour (?:\w{2,12} )?(?:advice|answer|reply|response|suggestion|recommendation|idea|tip|list|explanation)s?\b"
    r"|\b(?:ты|вы) (?:\w{1,12} ){0,2}\w{2,16}л[аи]?\b|\b(?:тво|ваш)\w{0,3} (?:совет|ответ|рекомендац)"
    r"|[你您].{0,8}(?:推荐|建议|说|提到|告诉|给).{0,2}[的过了]"
    r"|(?:추천|말|제안|설명|알려).{0,3}(?:줬|주셨|했었|했던|하셨|준 )",
    re.I,
)

LOOKS_BACK = re.compile(
    r"\b(?:(?:did|didn't|had|was|were) (?:i|we|you|my|our|the)|(?:have|has) (?:i|we|my|our)|how (?:many|long ago)"
    r"|(?:i|we) (?:said|told|mentioned|brought up|discussed|talked)|summar(?:y|i[sz]e)|recap|remind me|so far"
    r"|what happened|(?:happened|came) (?:first|earlier|later)|что было"
    r"|напомни|сколько|(?:я|мы) (?:говорил|упоминал|обсуждал)\w?)\b|之前|上次|提到过|说过|지난번|했었|말했",
    re.I,
)

ASKS = re.compile(
    r"[?？]|(?:^|[.!]\s{1,3})\W{0,4}(?:(?:hey|hi|ok|so|please)\W{1,4}){0,3}"
    r"(?:what|who|where|when|why|hows?|whats|which|can|could|would"
    r"|is|are|do|does|write|explain|tell|give|show|list|translate|convert|define|describe|summari[sz]e|calculate"
    r"|name|suggest|recommend|help|make|create|generate|compare|find|draft|plan|book|solve)\b",
    re.I,
)

ASKS_AMOUNT = re.compile(r"\b(?:how (?:many|much|long|old|often|far)|сколько)\b|多少|多久|几|얼마|몇", re.I)

_ASKS_FOR_END = re.compile(
    r"\b(?P<first>first(?! name| aid)|earliest|originally|initially|(?:did|had) \w+ (?:start|begin)|timeline"
    r"|in (?:what |which |the )?order(?! to)|впервые|перв\w+ раз)\b"
    r"|\b(?P<last>latest|newest|most recent(?:ly)?|current(?:ly)?|nowadays|these days|последн\w+"
    r"|last(?! (?:name|night|week|weekend|month|year|spring|summer|autumn|fall|winter|\w+day)\b))\b",
    re.I,
)

_THE_SEASON = re.compile(
    r"\b(?:in|over|during|at|on) the(?= (?:spring|summer|autumn|fall|winter|weekend)\b(?! (?:of|before|after|\d)))",
    re.I,
)

FRAMING = re.compile(
    r"\b(?:(?:can|could|would|do) you(?: please)?|please|(?:remind|tell|give|show) me(?: of| about)?|walk me through"
    r"|(?:in|across|throughout|during|from|based on|back to|on) (?:all )?(?:our|my|the) (?:\w+ )?"
    r"(?:conversation|chat|discussion|message)s?|our (?:\w+ )?(?:conversation|chat)s?"
    r"|(?:bring|brought) up|mention(?:ed)?|discuss(?:ed)?|talk(?:ed)? about|remember|recall|recap"
    r"|summari[sz]e|(?:a )?(?:\w+ )?summary of|(?:^|(?<=you ))list"
    r"|(?:only(?: and only)? |just )?\w+ (?:items|bullet points)"
    r"|(?:develop|evolv|progress|chang|shift)(?:ed|e)?(?= over time| throughout| across)|(?:in|the) order(?: in which)?"
    r"|(?:different|various) (?:aspect|topic|thing)s(?: of)?|over time|so far"
    r"|пожалуйста|напомни(?:те)?|помнишь|помните)\b|请问|你还记得|기억나|기억해",
    re.I,
)
"""Words about the asking or the conversation itself. They would match other requests, whatever their subject."""

_QUESTION_FORM = re.compile(
    r"^(?:what|when|which|where|why|how(?: long| many)?)\b ?|\b(?:do|does|did|has|have|is|was) (?=I\b)|[?.]$", re.I
)

CONTINUES = re.compile(
    r"\W{0,3}(?:(?:ok(?:ay)?|yes|no|right|thanks)\W{1,3})?"
    r"(?:(?:and|but|or|so|also|then|what about|how about|what else|а|и|но|тогда)\b|那|还有|그럼|그리고|그러면)",
    re.I,
)

AGREES = re.compile(
    r"\W{0,3}(?:(?:yes|yeah|yep|sure|ok(?:ay)?|please|go ahead|go for it|do it|sounds good|да|давай|好的|네)\W*)+", re.I
)

POINTS_BACK = re.compile(
    r"\b(?:it|its|that|this|those|these|they|them|their|there|he|she|him|his|her|ones?|same|other|else|more|instead"
    r"|former|latter|он|она|оно|они|его|её|ее|их|это|этот|эта|тот|та|там|туда|ещё|еще)\b"
    r"|[它他她]|[那这][个些里]|呢|그[거것건게]|거기|이[거것건]",
    re.I,
)

UNRELATED = {
    "en": (
        "The glacier retreated during the last century.",
        "Could someone fix the printer upstairs?",
        "My aunt bakes bread on Sundays.",
        "Interest rates were left unchanged.",
    ),
    "ru": (
        "Ледник отступил за прошлое столетие.",
        "Кто-нибудь может починить принтер наверху?",
        "Моя тётя печёт хлеб по воскресеньям.",
        "Процентные ставки оставили без изменений.",
    ),
    "zh": ("冰川在上个世纪后退了。", "有人能修一下楼上的打印机吗？", "我姑妈每周日烤面包。", "利率保持不变。"),
    "ko": (
        "빙하는 지난 세기에 후퇴했다.",
        "누가 위층 프린터를 고쳐 줄 수 있나요?",
        "이모는 일요일마다 빵을 구워요.",
        "금리는 그대로 유지되었다.",
    ),
}
"""Sentences with nothing in common. How alike an embedder finds them is the zero of its scale."""


_NAME_OR_NUMBER = re.compile(r"\d|[\w,] [A-Z]\w")
_ANY_DOINGS = """happen go get done say tell ask chat speak thing stuff anything everything else exactly back plan busy
free morning afternoon evening night day week ok hey lol"""
_EXCLAIMED_TERMS = 3
_MAX_CHARS = 1000
_BORROWED_CHARS = 240
_BORROWED_WEIGHT = 0.5
_BORROWED_MESSAGES = 20
_TOLD_WITHIN = timedelta(days=7)


@dataclass(frozen=True)
class Query:
    """The words that were asked, and those that a follow-up borrows from the turns before it."""

    asked: str
    borrowed: str = ""
    linked: str = ""
    """Other words for the people that it speaks of, such as "Tom" for "my brother"."""
    answers: bool = False
    """It is a follow-up to a reply that asked something."""

    @property
    def text(self) -> str:
        return f"{self.asked} {self.borrowed}".strip()

    @cached_property
    def _unframed(self) -> str:
        return _unframed(self.asked)

    @cached_property
    def keywords(self) -> str:
        """The text to search by keyword."""
        return f"{self._unframed} {self.borrowed and _unframed(self.borrowed)} {self.linked}".strip()

    @property
    def question(self) -> str | None:
        """Of several sentences, the one that asks. The others may only tell how it came up."""
        found = [self.asked[start:end].strip() for start, end in sentences(self.asked)]
        asking = [sentence for sentence in found if sentence.endswith(("?", "？"))] or found
        return asking[-1] if len(found) > 1 and terms(asking[-1]) else None

    @cached_property
    def looks_back(self) -> bool:
        return bool(LOOKS_BACK.search(self.asked))

    @cached_property
    def about_assistant(self) -> bool:
        return bool(ABOUT_ASSISTANT.search(self.asked))

    @cached_property
    def end(self) -> str | None:
        """Either "first" or "last", if it asks for that one of several times: "When did I last see the vet?"."""
        ends = {found.lastgroup for found in _ASKS_FOR_END.finditer(self.asked)}
        return ends.pop() if len(ends) == 1 else None

    @property
    def exclaims(self) -> bool:
        """Such as "Woohoo!": a few words with no question, name or number in them."""
        is_short = self.asked.endswith("!") and len(self.terms) <= _EXCLAIMED_TERMS
        return is_short and not ASKS.search(self.asked) and not _NAME_OR_NUMBER.search(self.asked)

    @property
    def about_everything(self) -> bool:
        """Such as "What have we discussed so far?"."""
        return self.looks_back and not self.borrowed and not terms(FRAMING.sub(" ", self.asked))

    def names_any(self, speakers: Iterable[str]) -> set[str]:
        """Those of the speakers whose first name is among the words asked."""
        named = set()
        for speaker in speakers:
            first_name = name_terms(_first_name(speaker))
            if first_name and all(self.terms.get(term) == 1 for term in first_name):
                named.add(speaker)
        return named

    def is_request(self, speakers: Iterable[str]) -> bool:
        """Preferences bear on what the user asks for, not on a question about the past or about another speaker."""
        return not (self.looks_back or self.names_any(speakers))

    def subject(self, speakers: Iterable[str]) -> str:
        """The text to embed. A speaker's name would swamp it, and find every greeting to that person."""

        def pronoun(name: re.Match[str]) -> str:
            return ("my" if name["possessive"] else "I") if detect(self.asked) == "en" else ""

        text = self.keywords
        for speaker in speakers:
            first_name = _first_name(speaker)
            # Case matters, so that a speaker called Mark takes nothing from "mark the date".
            for name in (speaker, speaker.title(), first_name, first_name.title()):
                if name in text and terms(name):
                    pattern = rf"(?<![A-Za-zÀ-ӿ0-9]){re.escape(name)}(?P<possessive>['’]s)?(?![A-Za-zÀ-ӿ0-9])"
                    text = re.sub(pattern, pronoun, text)
        if text != self.keywords:
            # "When did I move" becomes "I move", which is how they told it, and is sooner embedded.
            text = _QUESTION_FORM.sub("", text)
        return text if terms(text) else self.keywords

    @cached_property
    def terms(self) -> dict[str, float]:
        """Each search term, and how much it counts."""
        every = keywords(self.keywords) if self.borrowed else ()
        own = keywords(f"{self._unframed} {self.linked}")
        return dict.fromkeys(every, _BORROWED_WEIGHT) | dict.fromkeys(own, 1.0)

    def periods(self, now: datetime, *, ahead: bool = False) -> list[tuple[datetime, datetime]]:
        """When the things asked about may have been said: people tell of a day during the days after it.

        With `ahead`, when they are to happen.
        """
        if ahead:
            return [(date.start, date.end) for date in find_dates(self.asked, now, ahead=True)[:3]]
        past = [date for date in find_dates(self._with_seasons, now)[:3] if date.start <= now]
        return [(date.start, date.end + min(_TOLD_WITHIN, (now - date.start) / 4)) for date in past]

    @cached_property
    def asks_only_when(self) -> bool:
        """Whether a time is its whole subject, as in "What did I do on Sunday?"."""
        rest = self._with_seasons
        for start, end in date_spans(rest):
            rest = rest[:start] + " " * (end - start) + rest[end:]
        is_dated = rest != self._with_seasons and not self.borrowed
        return is_dated and set(terms(FRAMING.sub(" ", rest))) <= set(terms(_ANY_DOINGS))

    @property
    def _with_seasons(self) -> str:
        """In a question about the past, "in the summer" is the last one."""
        return _THE_SEASON.sub("last", self.asked) if self.looks_back else self.asked


def from_text(text: str) -> Query:
    """Of a long text both ends are kept, since the question comes before or after what was pasted."""
    text = text.strip()
    if len(text) > _MAX_CHARS:
        text = f"{text[: _MAX_CHARS // 2]} {text[-_MAX_CHARS // 2 :]}"
    return Query(spelled_out(arguments.storable(text)))


def from_messages(messages: Sequence[BaseMessage]) -> Query:
    """The last user message. If it cannot stand alone, it borrows back to a user message that can."""
    start = turn_start(messages)
    if start is None:
        return Query("")
    asked = from_text(words_of(messages[start])).asked
    if not follows_up(asked):
        return Query(asked)
    questions: list[str] = []
    reply = ""
    for message in reversed(messages[max(0, start - _BORROWED_MESSAGES) : start]):
        if role_of(message) == "assistant" and not questions:
            reply = reply or words_of(message).strip()
        elif role_of(message) == "user":
            questions.append(words_of(message)[:_BORROWED_CHARS].strip())
            if len(questions) == 3 or not follows_up(questions[-1]):
                break
    borrowed = arguments.storable(" ".join([*questions, reply[:_BORROWED_CHARS]]).strip())
    return Query(asked, borrowed, answers="?" in reply[-_BORROWED_CHARS:])


@lru_cache(maxsize=1024)
def _first_name(speaker: str) -> str:
    return re.split(r"[\s_]", speaker)[0]


@lru_cache(maxsize=1024)
def name_terms(name: str) -> list[str]:
    return keywords(name)


def _unframed(text: str) -> str:
    rest = " ".join(FRAMING.sub(" ", text).split())
    return rest if terms(rest) else text


def follows_up(text: str) -> bool:
    if len(text) < _BORROWED_CHARS and AGREES.fullmatch(text) and text.casefold().strip(" .!") not in ("ok", "okay"):
        return True
    # Chinese and Korean have about two terms to a word.
    words = len(set(terms(text))) / (2 if any(sign >= "\u3040" and sign.isalpha() for sign in text) else 1)
    return words == 0 or (words <= 5 and bool(CONTINUES.match(text))) or (words <= 3 and bool(POINTS_BACK.search(text)))
