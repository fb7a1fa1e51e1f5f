"""The user's own name, in wordings that the grammar misses: "hi im kev btw". Pure; English only.

The whole message has to be the introduction.
"""

import re
from collections.abc import Sequence

from langmem_nodes._analysis.given_names import is_given_name, is_short_for
from langmem_nodes._analysis.people import as_name
from langmem_nodes._analysis.prose import said_in_earnest
from langmem_nodes._analysis.readings import readings_if_able, sure_from
from langmem_nodes._core.candidates import PLAINLY_STATED, Candidate, Said
from langmem_nodes.records import Kind

_LONGEST = 120
_NAME_IMPORTANCE, _NICKNAME_IMPORTANCE = 0.8, 0.7
_HELLO = r"(?:hi+|hiya|he+y+|hello|yo|(?:good )?(?:morning|afternoon|evening))(?: there| again)?\W*"
_CALLS_ME = r"(?:every(?:one|body)|(?:most )?people|(?:my )?(?:friends|mates)|(?:you|u) can|just|please) calls? me"
_INTRODUCTION = re.compile(
    rf"(?:(?:oh|and|so|btw|sorry|ok)\W+){{0,3}}(?P<hello>{_HELLO})?"
    r"(?P<own>(?:i['’]?m|i am|(?P<label>(?P<my>my )?name(?:['’]?s| is))) "
    r"(?P<name>[^\W\d_]{2,20}(?: (?-i:[A-Z][a-z]+))?))(?P<aside>,? (?:btw|by the way))?"
    rf"(?:,? (?:but |and |or )?(?P<called>(?:{_CALLS_ME} |(?=\w+ for short))(?P<short>[^\W\d_]{{2,20}})"
    r"(?: for short)?))?(?:,? (?:nice|pleased) to meet (?:you|u))?[.! ]*",
    re.IGNORECASE,
)
_GREETING = re.compile(rf"{_HELLO}(?:how can i help(?: you)?(?: today)?\W*)?", re.IGNORECASE)


def with_introductions(said: Said, previous: Said | None, found: Sequence[Candidate]) -> list[Candidate]:
    """The candidates of a message, with a plain statement of each name that they lack."""
    own = _INTRODUCTION.fullmatch(said.text) if len(said.text) <= _LONGEST else None
    if not (own and said_in_earnest(said) and _is_own_name(own, previous)):
        return list(found)
    name, short = as_name(own["name"]), own["short"] or ""
    stated = [("name", f"My name is {name}.", own["own"])]
    if as_name(short) and (is_given_name(short) or is_short_for(short, name) or name.lower().startswith(short.lower())):
        stated.append(("nickname", f"Call me {as_name(short)}.", own["called"]))
    elif not short and any(each.text == own["own"] and _reads_as_name(each.text) for each in found):
        return list(found)
    kept = [each for each in found if each.topic or each.explicit]
    return kept + [_candidate(*each, said) for each in stated if all(other.topic != each[0] for other in kept)]


def _is_own_name(own: re.Match[str], previous: Said | None) -> bool:
    word = own["name"].partition(" ")[0]
    if as_name(own["name"]).casefold() != own["name"].casefold():
        return False
    # Once the talk has begun, "name's Rex" may be the dog's.
    if own["label"] and not own["my"] and previous and not _GREETING.fullmatch(previous.text):
        return False
    if is_given_name(word) or (own["label"] and word.istitle()):
        return True
    return bool(own["label"] or own["hello"] or own["aside"]) and _reads_as_name(f"im {word.lower()}")


def _reads_as_name(text: str) -> bool:
    """No list has every name, so the comparator's model is asked too."""
    return any(reading.chances["name"] >= sure_from() for reading in readings_if_able(text))


def _candidate(topic: str, text: str, quote: str, said: Said) -> Candidate:
    return Candidate(
        text=text,
        kind=Kind.FACT if topic == "name" else Kind.PREFERENCE,
        confidence=PLAINLY_STATED,
        importance=_NAME_IMPORTANCE if topic == "name" else _NICKNAME_IMPORTANCE,
        said_id=said.id,
        quote=quote,
        topic=topic,
        about="user",
    )
