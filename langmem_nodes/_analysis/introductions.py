"""The user's own name or new employer, in wordings that the grammar misses: "its kev btw". Pure; English only."""

import re
from collections.abc import Iterator, Sequence

from langmem_nodes._analysis.given_names import is_given_name, is_short_for
from langmem_nodes._analysis.people import as_name
from langmem_nodes._analysis.prose import mask_quotes, said_in_earnest
from langmem_nodes._analysis.readings import readings_if_able, sure_from
from langmem_nodes._core.candidates import PLAINLY_STATED, Candidate, Said
from langmem_nodes.records import Kind

_LONGEST = 200
_NAME_IMPORTANCE, _IMPORTANCE = 0.8, 0.7
_NAME = r"(?P<name>[^\W\d_]{2,20}(?: (?-i:[A-Z][a-z]+))?)"
_ENDS = r"(?=\W*$|,| (?:btw|by the way|here|but|and|nice to|pleased to|from|tho|lol)\b)"
_GREETING = r"(?P<greeting>(?:hi+|hiya|he+y+|hello|yo|(?:good )?(?:morning|afternoon|evening))(?: there| again)?\W+)?"
_OPENING = rf"(?:(?:oh|and|so|btw|sorry|ok)\W+){{0,3}}{_GREETING}"
_OWN_NAME = re.compile(
    rf"{_OPENING}(?:i'?m|i am|(?P<label>(?:my |the )?name(?:'?s| is|:))|(?P<vague>it'?s|this is)) {_NAME}{_ENDS}", re.I
)
_NICKNAME = re.compile(
    r"(?:^|, |\b(?:but|and) )(?:(?:every\w+|(?:most )?people|(?:my )?(?:friends|mates)|they|you can|u can"
    r"|just|please) )"
    rf"(?:just |all )?calls? me {_NAME}{_ENDS}",
    re.IGNORECASE,
)
_FOR_SHORT = re.compile(rf",? (?:or |but )?(?:just )?{_NAME} for short", re.IGNORECASE)
_BARE_NAME = re.compile(r"(?:i['’]?m|i am) \w+\W*", re.IGNORECASE)
_IN_PASSING = re.compile(r"\b(?:btw|by the way)\b", re.IGNORECASE)

_FIRM = (
    r"(?P<firm>(?!(?:an?|my|the|our|this|that|it|them|work|home|last|all|once|\d+)\b)[\w&'-]+(?: [\w&'-]+){0,2}?)"
    r"(?=\W*$|[,!]| (?:today|yesterday|tomorrow|this|last|next|on|in|as|and|but|so|is|was|went|starts?|starting)\b)"
)
_I = r"(?:(?:so|well|finally|just|officially|i|i'?ve|today (?:is|was)|it'?s|had) ){0,4}"
_AGREED = r"(?:signed(?: (?:the|my) contract)?|accepted (?:the|an) offer) (?:with|w|from|at)"
"""It may be with a college or a broadband firm, so something else has to show that it is a job."""
_EMPLOYERS = [
    re.compile(_I + source, re.IGNORECASE)
    for source in (
        rf"(?:accepted|signed|took) (?:the|an?|my) (?:job offer|job|role|position) (?:at|from|with|w) {_FIRM}",
        rf"{_AGREED} {_FIRM}(?=.*\b(?:i start|, start|new job|salary|as an?)\b)",
        rf"(?:my )?first (?:shift|(?:day|week) (?:working|of work|on the job|(?:at|in|of) (?:my"
        rf"|the) new job)) at {_FIRM}",
        rf"(?:my )?first (?:day|week) at {_FIRM}(?=.*\b(?:new (?:job|boss|manager|role)|as an? (?!student|pupil)))",
    )
]
_TRADE = re.compile(r"(?:(?:i'?m|i am) )?(?:an? )?(?P<job>(?!not |my )(?:\w+ )?\w+) by (?:trade|profession)\b", re.I)
_SIGNED = re.compile(rf"{_I}{_AGREED} {_FIRM}\W*", re.IGNORECASE)
_STARTS = re.compile(r"(?:i )?start(?:ing)? (?:on |in |next )?(?:\w+ ?){1,2}\W*", re.IGNORECASE)


def gives_start(text: str) -> bool:
    """Whether a message is one like "start monday", which shows that "signed with Acme" before it was about a job."""
    return bool(_STARTS.fullmatch(text[:_LONGEST]))


def with_introductions(said: Said, previous: Said | None, found: Sequence[Candidate]) -> list[Candidate]:
    """The candidates of a message, with a plain statement of each name or employer that they lack."""
    kept = list(found)
    if len(said.text) > _LONGEST:
        return kept
    stated = [
        each
        for start, end in said_in_earnest(said)
        for each in _stated(mask_quotes(said.text[start:end]).replace("’", "'"), said.text[start:end], previous)
    ]
    if previous and previous.role == "user" and gives_start(said.text) and (signed := _SIGNED.fullmatch(previous.text)):
        stated.append(("employer", f"I got a job at {signed['firm']}.", said.text))
    for topic, text, quote in stated:
        is_plain = topic == "name" and any(
            _BARE_NAME.fullmatch(each.text) and _reads_as_name(each.text) for each in found
        )
        if not (is_plain or any(each.topic == topic for each in found)):
            # A record of the same words would only say it less plainly.
            kept = [each for each in kept if each.topic or each.explicit or not _is_only(each.text, stated)]
            kept.append(_candidate(topic, text, quote.strip(), said))
    return kept


def _stated(sentence: str, typed: str, previous: Said | None) -> Iterator[tuple[str, str, str]]:
    """Each topic, its statement and the words that give it."""
    name = ""
    if (own := _OWN_NAME.match(sentence)) and _is_own_name(own, previous):
        name = as_name(own["name"])
        yield "name", f"My name is {name}.", typed[: own.end()]
    if called := _NICKNAME.search(sentence) or (own and _FOR_SHORT.match(sentence, own.end())):
        word = called["name"]
        is_short = name and (is_short_for(word, name) or name.casefold().startswith(word.casefold()))
        if as_name(word) and (word.istitle() or is_given_name(word) or is_short or len(word) == 2):
            yield "nickname", f"Call me {as_name(word)}.", typed[called.start() : called.end()].lstrip(", ")
    for regex in () if sentence.rstrip().endswith("?") else _EMPLOYERS:
        if job := regex.match(sentence):
            yield "employer", f"I got a job at {job['firm']}.", typed
    if trade := _TRADE.match(sentence):
        yield "job", f"I work as {'an' if trade['job'][0].lower() in 'aeiou' else 'a'} {trade['job']}.", typed


def _is_own_name(own: re.Match[str], previous: Said | None) -> bool:
    word = own["name"].partition(" ")[0]
    if as_name(own["name"]).casefold() != own["name"].casefold():
        return False
    if own["label"]:
        is_answer = previous is not None and not own["label"].lower().startswith("my") and not own["greeting"]
        # After talk of a dog, "name's Rex" may be the dog's.
        return (word.istitle() or _is_name(word)) and not (is_answer and _may_name_another(previous))
    introduces = bool(own["greeting"] or _IN_PASSING.search(own.string))
    if own["vague"]:
        return introduces and is_given_name(word) and not _asks(previous)
    return is_given_name(word) or (introduces and _is_name(word))


def _is_name(word: str) -> bool:
    """No list has every name, so the comparator's model is asked too."""
    return is_given_name(word) or _reads_as_name(f"im {word.lower()}")


def _reads_as_name(text: str) -> bool:
    return any(reading.chances["name"] >= sure_from() for reading in readings_if_able(text))


def _asks(previous: Said | None) -> bool:
    return previous is not None and previous.role == "assistant" and bool(re.search(r"(?i)\bwho\b.*\?", previous.text))


def _may_name_another(previous: Said | None) -> bool:
    return previous is not None and bool(re.search(r"(?i)\b(?:my|our|an?|the|his|her|its|their)\b", previous.text))


def _is_only(text: str, stated: Sequence[tuple[str, str, str]]) -> bool:
    """Whether the text has nothing but the words that gave a name."""
    words = set(re.findall(r"\w+", " ".join(quote for topic, _, quote in stated if topic != "employer").lower()))
    return set(re.findall(r"\w+", _IN_PASSING.sub("", text).lower())) <= words


def _candidate(topic: str, text: str, quote: str, said: Said) -> Candidate:
    return Candidate(
        text=text,
        kind=Kind.PREFERENCE if topic == "nickname" else Kind.FACT,
        confidence=PLAINLY_STATED,
        importance=_NAME_IMPORTANCE if topic == "name" else _IMPORTANCE,
        said_id=said.id,
        quote=quote,
        topic=topic,
        about="user",
    )
