"""The ways in which people ask for a task to be kept, also over two messages. Pure; English only."""

import re
from collections.abc import Sequence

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
_IF_DATED = re.compile(rf"{_LEAD_IN}make sure (?:that )?(?:i|we)(?P<what> .+)", re.IGNORECASE)
_MAY_ASK = re.compile(r"\b(?:r\w{3,8} (?:me|us)|ping|nudge|r\w+der|for?ge?t|rem\w+ber|list|task|to[- ]?do|sure)", re.I)
_RECALLING = re.compile(
    r"\W*(?:again\W+)?(?:of |about )?(?:what|who|how|why|where|which|whether|when(?= (?:is|was|my|the) ))",
    re.IGNORECASE,
)
""""Remind me how to boil rice" is a question."""
_POINTS = re.compile(r"\W*(?:to|2|that|about)\b|\s*[:-]", re.IGNORECASE)
_PADDING = re.compile(
    r"\b(?:please|thanks|again|later|instead|morning|afternoon|evening|night|something|mon|tues?|weds?|thu(?:rs?)?|fri)\b",
    re.IGNORECASE,
)
_ASKS_WHAT = re.compile(
    r"\b(?:(?:about|of|for|to do) what|what (?:for|about|of)|what\b[^.?]{0,60}\b(?:remind\w*|the task)\b[^.?]{0,30})\?",
    re.IGNORECASE,
)
_GOES_ON = re.compile(r"(?:to|about|abt|that i) \w", re.IGNORECASE)
_OWN_NEWS = re.compile(
    r"\W*(?:i|im|ive|we|you|can|could|also|btw|oh|tell|write)\b(?! (?:need|have) to)|.* (?:is|are|was) ", re.I
)
_BACKS_OUT = re.compile(
    r"\W*(?:no|nah|nothing|never ?mind|nvm|forget it|actually|idk|dunno|wait|hm+|ok|thanks)\b", re.I
)


def with_requests(said: Said, earlier: Said | None, found: Sequence[Candidate]) -> list[Candidate]:
    """The candidates of a message, with a task for each request in it, and none for a question that looks like one."""
    kept = list(found)
    if earlier and (whole := _completed(earlier, said)):
        return [_task(whole, said.text.strip(), said)]
    for start, end in said_in_earnest(said) if _MAY_ASK.search(said.text) else ():
        sentence = said.text[start:end].strip()
        if len(sentence) > _LONGEST or (what := asked_for(mask_quotes(sentence))) is None:
            continue
        own = [each for each in kept if each.quote and each.quote.rstrip(".!?") in sentence and not each.explicit]
        if _RECALLING.match(what):
            kept = [each for each in kept if not (each in own and each.kind is Kind.TASK)]
        elif _is_task(sentence, what) and not any(each.kind is Kind.TASK for each in own):
            kept = [each for each in kept if each not in own or each.text.rstrip(".!?") != sentence.rstrip(".!?")]
            kept.append(_task(sentence.rstrip("?"), sentence.rstrip("?"), said))
    return kept


def asked_for(sentence: str) -> str | None:
    """The words that say what a request is for. `None` if the sentence is no request to keep a task."""
    sentence = spelled_out(sentence.replace("’", "'"))
    sentence = re.sub(r"(?i)\br\w{3,6}(?= me\b)", lambda word: respelled(word[0].lower(), "remind"), sentence)
    if request := _REQUEST.match(sentence):
        return re.sub(r"^ 2 ", " to ", request["what"])
    if addition := _ADDITION.match(sentence):
        # "Add 5 to the list" and "add salt to my list of ingredients" are about some other list.
        return None if addition["list"].lower() == "the list" or _has_words(addition["rest"]) else addition["what"]
    dated = _IF_DATED.match(sentence)
    return f" to{dated['what']}" if dated and date_spans(sentence) else None


def completes_request(said: Said, previous: Said | None) -> bool:
    """Whether a message may say what the user's last one asked to be reminded of."""
    is_asked = previous is not None and previous.role == "assistant" and bool(_ASKS_WHAT.search(previous.text))
    return len(said.text) <= _LONGEST and (is_asked or bool(_GOES_ON.match(said.text)))


def without_times(text: str) -> str:
    """The text, at the same length, with spaces for its dates and times of day."""
    for start, end in date_spans(text):
        text = text[:start] + " " * (end - start) + text[end:]
    return re.sub(CLOCK, lambda clock: " " * len(clock[0]), text, flags=re.IGNORECASE)


def _is_task(sentence: str, what: str) -> bool:
    """ "Remind me of my hotel's name" asks for an answer now. With a time, it asks for a reminder."""
    is_for_later = without_times(sentence) != sentence or _POINTS.match(what) or "remind" not in sentence.lower()
    return bool(is_for_later) and _has_words(what)


def _has_words(what: str) -> bool:
    return any(term.isalpha() for term in terms(_PADDING.sub(" ", without_times(what))))


def _completed(earlier: Said, said: Said) -> str | None:
    """ "remind me tomorrow" and then "to call the vet", as one request."""
    if max(len(earlier.text), len(said.text)) > _LONGEST:
        return None
    what = asked_for(earlier.text) if said_in_earnest(earlier) else None
    if what is None or _has_words(what) or not _has_words(said.text) or asked_for(said.text) is not None:
        return None
    if (
        _OWN_NEWS.match(said.text)
        or _BACKS_OUT.match(said.text)
        or _RECALLING.match(said.text)
        or said.text.rstrip().endswith("?")
    ):
        return None
    return f"{earlier.text.rstrip(' .!?')}{'' if _GOES_ON.match(said.text) else ':'} {said.text.strip()}"


def _task(text: str, quote: str, said: Said) -> Candidate:
    dates = find_dates(text, said.at, ahead=True)
    due = dates[0].start if dates else None
    return Candidate(
        text=text, kind=Kind.TASK, confidence=PLAINLY_STATED, said_id=said.id, quote=quote, valid_from=due, topic="task"
    )
