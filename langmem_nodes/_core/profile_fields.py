"""Which field of the user's profile a record belongs in, going by its slot."""

import re

from langmem_nodes.records import Record

FIELDS = {
    "allergies": 12,
    "others_allergies": 8,
    "name": 2,
    "diet": 2,
    "health": 4,
    "instructions": 4,
    "home": 1,
    "work": 2,
    "important": 5,
    "age": 1,
    "family": 2,
    "languages": 3,
    "school": 1,
    "origin": 1,
}
"""The fields in the order that they get room, each with the most records that it shows."""

ALLERGIES = ("allergies", "others_allergies")
"""These are shown however long the profile is, and whatever fields the app has chosen."""

UNNAMED = ""
"""The field that holds those allergies beside an app's own fields. Only such a profile has it."""

FILLED_SCHEMA = "MemoryProfile"
"""The key in a record's details of the values that a chat model gave for the app's own profile fields."""

_BY_ATTRIBUTE = {
    **dict.fromkeys(("name", "nickname"), "name"),
    **dict.fromkeys(("diet", "regimen"), "diet"),
    **dict.fromkeys(("health", "medication", "pregnancy"), "health"),
    **dict.fromkeys(("job", "employer"), "work"),
    **{name: name for name in ("home", "age", "school", "origin")},
    "allergy": "allergies",
    "instruction": "instructions",
    "language": "languages",
    "marriage": "family",
}
_FAMILY = re.compile(r"own:(?:\w+ )?(?:kid|child|son|daughter|twin|dog|cat)\b")
_CHILD = r"(?:kids?|child(?:ren)?|sons?|daughters?|boys|girls|twins|toddler|newborn|eldest|youngest|\d+[ -]year[ -]old)"
_PARENT = re.compile(
    rf"(?:(?:i|we)(?:['’]?ve| have)(?: got)?|got) (?:an?|\d|two|three|four|five|twin) (?:\w+ )?{_CHILD}\b"
    r"(?=\W*$|,| (?:and|at|who|called|named|aged)\b)"
    r"|(?:i(?:['’]?m| am) )?(?:an? )?(?:[\w-]+ )?(?:mum|mom|mother|dad|father) (?:of|to) "
    r"(?:an?|\d|one|two|three|four|five|twins?)\b"
    rf"|(?:my|our) (?:\w+ )?{_CHILD}(?: \w+)? (?:is|are) (?:\d|called|named)",
    re.IGNORECASE,
)
"""That the user has children is said in too many ways for one slot: "mum of two", "my kids are 5 and 8"."""
_SOMEONE_ELSE = re.compile(
    r"(?:the )?(?!(?:i|we|the|user|just|now|also|name|\w+ly)\b)\w+ (?:got|has|is|was|lives|works|moved|joined)\b", re.I
)
"""A slot names the user when the comparator has found no subject, also when it has only missed one."""
_OTHER_SENSE = {
    "allergies": r"\b(?:not|never|no longer|isn['’]?t) allergic|\bno (?:\w+ )?allerg",
    "name": r"^we\b|\b(?:named|called) (?:the|it|him|her|our|my)\b",
    "work": r"^we\b",
    "origin": r"\bfrom (?:the|an?|our) (?-i:[a-z])",
    # An instruction for one occasion is recalled on that occasion.
    "instructions": r"\b(?:when(?:ever)?|if|while|unless|for now|когда|если)\b",
}
"""Statements that have a field's slot, and are no value for it."""
_LEAVING = re.compile(
    r"(?:i )?(?:just |finally )?(?:quit|left) (?!.*\b(?:job|work|company|firm|role))(?-i:[a-z])", re.I
)
""""Quit spin" reads like "quit tesco". Either way, it does not say where they work."""
_AILMENT = (
    r"(?:(?:an?|the) )?(?:(?:bad|slight|terrible|stinking) )?(?:cold|cough|fever|temperature|flu|covid"
    r"|(?:stomach|tummy) bug|food poisoning|hangover|(?:head|stomach|tummy|tooth|ear) ?ache|sore \w+|runny nose"
    r"|blister|sunburn|jet ?lag)"
)
_PASSING = re.compile(
    rf"(?:(?:i(?:['’]?ve| have)?(?: got| caught)?|got|have|caught) )?{_AILMENT}"
    r"|(?:(?:i['’]?m|i am|i) )?(?:(?:feel|feeling) )?(?:(?:so|really) )?(?:sick|ill|poorly|hungover|rough)"
    r"|(?:my )?\w+ (?:hurts?|(?:is|are) (?:sore|killing me))"
    r"|(?:i )?(?:sprained|twisted|pulled|bruised) (?:my|a) \w+"
    # With no subject, it may be about anyone, or about the last hour.
    r"|can['’]?t (?:walk|move|sleep)|\w+ (?:stuff|thing)",
    re.IGNORECASE,
)
"""It has to be the whole statement: "I have lupus and my joints ache" lasts."""
_ASIDE = re.compile(r"\b(?:today|tonight|this morning|right now|again|a bit|lol|ugh|tho|btw)\b|[,.!]", re.IGNORECASE)
_VITAL = 0.85
"""The importance that saving gives to a matter of health, whoever it is about and however it is spelled."""
_SURE = 0.5
"""Saving gives less importance than this to a statement that it has doubts about."""
_LONGEST = 200


def field_of(record: Record, user: str) -> str | None:
    """`user` is the user's id, which an app may use as their name: "Ada lives in Oslo"."""
    if not record.known:
        return None
    subject, _, rest = (record.slot or "").partition(":")
    own = subject == user.casefold() or (subject == "user" and not _SOMEONE_ELSE.match(record.text))
    field = _BY_ATTRIBUTE.get(rest.partition(":")[0])
    if field in _OTHER_SENSE and re.search(_OTHER_SENSE[field], record.text, re.IGNORECASE):
        return None
    if field == "allergies":
        return field if own else "others_allergies"
    if len(record.text) > _LONGEST or (record.importance < _SURE and record.source.role == "user"):
        return None
    if record.source.role == "user" and _is_passing(record, field):
        return None
    if own and (field or _FAMILY.match(rest)):
        return field or "family"
    if record.importance < _VITAL and _PARENT.match(record.text):
        return "family"
    return "important" if record.importance >= _VITAL and not record.critical else None


def _is_passing(record: Record, field: str | None) -> bool:
    """Whether something said in a chat is too slight for every prompt. A search still finds it."""
    if field == "work":
        return bool(_LEAVING.match(record.text))
    is_health = field in (None, "health") and record.importance == _VITAL
    return is_health and bool(_PASSING.fullmatch(" ".join(_ASIDE.sub(" ", record.text).split())))
