"""The ways in which people ask for a task to be kept, also over two messages. Pure; English only."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from langmem_nodes._analysis.prose import mask_quotes, said_in_earnest
from langmem_nodes._analysis.spelling import respelled
from langmem_nodes._core.candidates import PLAINLY_STATED, Candidate, Said
from langmem_nodes._text.dates import date_spans, find_dates
from langmem_nodes._text.shorthand import spelled_out
from langmem_nodes._text.terms import terms
from langmem_nodes.records import Kind

LIST = (
    r"(?:(?:my|the|our) (?:(?:to[- ]?do|task|shopping|grocery|jobs?|reminders?) list|to[- ]?do'?s?|tasks|reminders)"
    r"|(?:my|our) list|the list)\b"
)
CLOCK = r"\b(?:(?:at|by|around) )?(?:\d{1,2}(?:[:.]\d\d)? ?[ap]m|\d{1,2}:\d\d|noon|midday)\b"
SHORT_DATE = re.compile(r"\b(?:the \d\d?(?:st|nd|rd|th)|mon|tues?|weds?|thu(?:rs?)?|fri|sat|sun)\b", re.IGNORECASE)
VERBS = (
    "buy get pick grab order purchase collect fetch call ring phone speak talk send submit email mail post file hand"
    " text message book reserve schedule arrange fix repair mend pay settle transfer take drop bring return renew"
    " cancel clean wash water check print sign finish write feed charge update apply review refill"
)
"""What tasks usually ask to be done."""

_LONGEST = 200
_LEAD_IN = (
    r"(?:(?:please|hey|hi|ok|okay|oh|also|and|so|just|btw|(?:can|could|would|will) you|i (?:need|want) you to)\W+){0,4}"
)
_ASKS = (
    r"(?:remind|ping|nudge) (?:me|us)",
    r"(?:(?:set|create|add|make|put in|give me|(?:can|could) i (?:get|have)|i(?: need| want|'d like)) )"
    r"(?:up |me )?(?:an? |another )?(?:new )?reminder",
    r"(?:create|add|make) an? (?:new )?(?:task|to-?do)(?= to |:| -)",
    r"(?:reminder|new (?:task|reminder|to-?do)|to[- ]?do)(?=(?: for [^:]{1,30})?(?::| - ))",
    r"(?:don't|do not) let (?:me|us) forget",
    r"make sure (?:that )?(?:i|we) (?:(?:don't|do not) forget|remember(?= to ))",
    r"(?:i |we )?(?:(?:mustn'?t|must not|can'?t) forget(?= to )|(?:must|need to|have to|gotta) remember(?= to ))",
    rf"(?:add|put) (?:this )?(?:to|on) {LIST}",
)
_REQUEST = re.compile(rf"{_LEAD_IN}(?:{'|'.join(_ASKS)})(?P<what>\W.*|$)", re.IGNORECASE)
_ADDITION = re.compile(
    rf"{_LEAD_IN}(?:add|put|stick|pop) (?P<what>.+?) (?:to|on|onto) (?P<list>{LIST})(?P<rest>.*)", re.IGNORECASE
)
_MAY_ASK = re.compile(r"\b(?:r\w{3,8} (?:me|us)|ping|nudge|r\w+der|for?ge?t|rem\w+ber|list|task|to[- ]?do|sure)", re.I)
_RECALLING = re.compile(
    r"\W*(?:again\W+)?(?:of |about )?(?:what|who|how|why|where|which|whether|when(?= (?:is|was|my|the) ))",
    re.IGNORECASE,
)
""""Remind me how to boil rice" is a question."""
_SUBJECT_MATTER = re.compile(r"\W*(?:of|about) the (?:\w+ ){1,2}(?:of|between) ", re.IGNORECASE)
"""So is "Remind me about the plot of Dune", unless it says when."""
_POINTS = re.compile(r"\s*(?:(?:on|at|by|for|in|the|this),?\s+)*(?:(?P<deed>to\b|[:-])|about\b|that\b)", re.IGNORECASE)
_NEEDS_POINTER = re.compile(r"\b(?:remind|reminder|(?P<nudge>ping|nudge))\b", re.IGNORECASE)
_PADDING = re.compile(
    rf"\b(?:please|thanks|again|later|instead|morning|afternoon|evening|night|something)\b|{SHORT_DATE.pattern}", re.I
)
_ASKS_WHAT = re.compile(
    r"\b(?:(?:about|of|for|to do) what|what (?:for|about|of)|what\b[^.?]{0,60}\b(?:remind\w*|the task)\b[^.?]{0,30})\?",
    re.IGNORECASE,
)
_SEQUEL = re.compile(
    rf"(?P<link>to |about |abt )?(?:(?<!t )(?:{VERBS.replace(' ', '|')})"
    r"(?: (?!(?:i|im|me|your?|is|are|was|but)\b)[\w'’-]+){1,6}"
    r"|(?<!to )(?P<thing>the|(?<=t )my)(?: \w+){1,2})[.! ]*",
    re.IGNORECASE,
)
"""A whole message that can only be what to be reminded of: "to call the vet", "about the bins"."""


def with_requests(said: Said, earlier: Said | None, found: Sequence[Candidate]) -> list[Candidate]:
    """The candidates of a message, with a task for each request in it, and none for a question that looks like one."""
    if earlier and (sequel := _SEQUEL.fullmatch(said.text)) and _lacks_deed(earlier):
        # It has none of the earlier message's words, which forgetting that message would not reach.
        words = said.text.strip()
        link = "" if sequel["link"] else "about " if sequel["thing"] else "to "
        task = _task(f"Remind me {link}{words}", words, said)
        return [replace(task, valid_from=task.valid_from or _due(earlier.text, earlier))]
    kept = list(found)
    for start, end in said_in_earnest(said) if _MAY_ASK.search(said.text) else ():
        sentence = said.text[start:end].strip()
        if len(sentence) > _LONGEST or (what := asked_for(mask_quotes(sentence))) is None:
            continue
        own = [each for each in kept if each.quote and each.quote.rstrip(".!?") in sentence and not each.explicit]
        if _RECALLING.match(what) or (_SUBJECT_MATTER.match(what) and not _is_dated(what)):
            kept = [each for each in kept if not (each in own and each.kind is Kind.TASK)]
        elif _is_task(sentence, what) and not any(each.kind is Kind.TASK for each in own):
            kept = [each for each in kept if each not in own or each.text.rstrip(".!?") != sentence.rstrip(".!?")]
            kept.append(_task(sentence.rstrip("?"), sentence.rstrip("?"), said))
    return kept


def asked_for(sentence: str) -> str | None:
    """The words that say what a request is for. `None` if the sentence is no request to keep a task."""
    sentence = _spelled(sentence)
    if request := _REQUEST.match(sentence):
        return request["what"]
    if addition := _ADDITION.match(sentence):
        # "Add 5 to the list" and "add salt to my list of ingredients" are about some other list.
        return None if addition["list"].lower() == "the list" or _has_words(addition["rest"]) else addition["what"]
    return None


def completes_request(said: Said, previous: Said | None) -> bool:
    """Whether a message may say what the user's last one asked to be reminded of."""
    is_asked = previous is not None and previous.role == "assistant" and bool(_ASKS_WHAT.search(previous.text))
    sequel = _SEQUEL.fullmatch(said.text)
    return sequel is not None and (is_asked or bool(sequel["link"]))


def without_times(text: str) -> str:
    """The text, at the same length, with spaces for its dates and times of day."""
    for start, end in date_spans(text):
        text = text[:start] + " " * (end - start) + text[end:]
    return re.sub(CLOCK, lambda clock: " " * len(clock[0]), text, flags=re.IGNORECASE)


def _is_task(sentence: str, what: str) -> bool:
    """ "Remind me about the plot" asks for an answer now, and "create a reminder email" for a text."""
    if not (asks := _NEEDS_POINTER.search(_spelled(sentence).removesuffix(what))):
        return _has_words(what)
    points = _POINTS.match(_PADDING.sub(" ", without_times(what)))
    is_dated = _is_dated(what)
    is_set = asks[0].lower() == "reminder" and is_dated and what.startswith(" for ")
    return bool(is_set or (points and (is_dated or (points["deed"] and not asks["nudge"])))) and _has_words(what)


def _is_dated(what: str) -> bool:
    return without_times(what) != what or bool(SHORT_DATE.search(what))


def _has_words(what: str) -> bool:
    return any(term.isalpha() for term in terms(_PADDING.sub(" ", without_times(what))))


def _spelled(sentence: str) -> str:
    sentence = spelled_out(sentence.replace("’", "'")).replace(" me 2 ", " me to ")
    return re.sub(r"(?i)\br\w{3,6}(?= me\b)", lambda word: respelled(word[0].lower(), "remind"), sentence)


def _lacks_deed(said: Said) -> bool:
    """Whether it asks for a reminder without saying of what: "remind me tomorrow"."""
    what = asked_for(said.text) if len(said.text) <= _LONGEST and said_in_earnest(said) else None
    return what is not None and not _has_words(what)


def _due(text: str, said: Said) -> datetime | None:
    return next((date.start for date in find_dates(text, said.at, ahead=True)), None)


def _task(text: str, quote: str, said: Said) -> Candidate:
    due = _due(text, said)
    return Candidate(
        text=text, kind=Kind.TASK, confidence=PLAINLY_STATED, said_id=said.id, quote=quote, valid_from=due, topic="task"
    )
