"""A message that only names someone from the one before it: "we call her Bex", "named Ladoo". Pure; English only."""

import re
from collections.abc import Sequence

from langmem_nodes._analysis import people
from langmem_nodes._analysis.given_names import is_given_name, is_short_for, may_be, with_capitals
from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.prose import mask_quotes, said_in_earnest
from langmem_nodes._core.candidates import PLAINLY_STATED, Candidate, Said

_LONGEST = 120
_NAME = r"[\"“']?(?P<name>(?:(?:Mrs?|Ms|Dr)\.? )?[^\W\d_]{2,20}(?: (?-i:[A-Z][a-z]+))?)[\"”']?"
_END = r"(?: for short| to us| (?:tho|though|btw|lol|at home|mostly))?(?:\W*$|,| or | and )"
_OPENING = r"^(?:[\w ]{1,25}, )?(?:(?:but|and|oh|btw) )?"
_NAMES = [
    re.compile(_OPENING + source + _END, re.IGNORECASE)
    for source in (
        rf"(?:(?:we|i)(?:'ve)? )?(?:named|called) (?P<who>him|her|it) {_NAME}",
        rf"(?:(?P<who>he|she|it)(?:'?s| is) (?:called|named)|named) {_NAME}",
        rf"(?P<who>his|her|its) name(?:'?s| is) {_NAME}",
    )
]
_NICKNAMES = [
    re.compile(_OPENING + source + _END, re.IGNORECASE)
    for source in (
        rf"(?:(?:we|i|they|every\w+|people|(?:my |the |his |her )?(?:kids|friends|family)) )(?:(?:all|just|always) )?"
        rf"(?:calls?|knows?) (?P<who>him|her|it) (?:as )?{_NAME}",
        rf"(?:(?P<who>he|she) )?(?:goes by|prefers to be called|a\.?k\.?a\.?) {_NAME}",
        rf"(?:(?P<who>his|her) )?nickname(?:'?s| is) {_NAME}",
        rf"(?:(?P<who>he|she)(?:'?s| is) )?(?:or |just )?{_NAME}(?= for short| to us)",
    )
]
_ASKS_NAME = re.compile(
    r"\b(?:(?:his|her|its|their) names?|(?:he|she|it|they) called|(?:call|name) (?:him|her))\?", re.I
)
_ANSWER = re.compile(rf"(?:it'?s |(?:s?he)'?s )?{_NAME}\W*", re.IGNORECASE)
_AGE = re.compile(r" (?:is |\()?\d\d?\)?")
_AND = re.compile(r",? (?:and|&) |, ")
_ONE = re.compile(r"(?:^|[.!?] |\b(?:with|to|and|met|saw|called|named|is) )(?P<name>[A-Z][a-z]+)\b")
_IS_A = re.compile(r"\b(?:is|was|as|s?he'?s) an? [\w -]+", re.IGNORECASE)
_SOMETHING_ELSE = re.compile(
    r"(?<!\bis )(?<!\bwas )(?<!\bas )(?<!'s )\b(?:an?|his|her|their|some\w+)\b(?! (?:bit|lot|few|week|day|month|year))",
    re.IGNORECASE,
)
_SEXES = {"he": "m", "him": "m", "his": "m", "she": "f", "her": "f"}


def names_someone(said: Said, previous: Said | None) -> bool:
    """Whether a message may give the name of someone whom the user has just spoken of."""
    if len(said.text) > _LONGEST:
        return False
    is_asked = previous is not None and previous.role == "assistant" and _ASKS_NAME.search(previous.text)
    return bool((is_asked and _ANSWER.fullmatch(said.text)) or _naming(said.text) or _several(said.text))


def speaks_of_someone(text: str) -> bool:
    return bool(people.new_relations(text)[0] or _names_in(text))


def with_namings(
    said: Said, previous: Said | None, earlier: Said | None, found: Sequence[Candidate]
) -> list[Candidate]:
    """The candidates of a message, with a fact that says in full who has the name that it gives."""
    if not earlier or not (names_someone(said, previous) or is_given_name(said.text.strip(".! "))):
        return list(found)
    before = mask_quotes(" ".join(earlier.text[start:end] for start, end in said_in_earnest(earlier)))
    is_short = len(before) <= 2 * _LONGEST and said_in_earnest(said)
    answer = None if _naming(said.text[:_LONGEST]) else _ANSWER.fullmatch(said.text)
    text = _in_full(f"named {answer['name']}" if answer else said.text.strip(), before) if is_short else None
    given = {name for each in found for mention in people.mentions(each.text) for name in mention.names}
    if not text or all(set(mention.names) <= given for mention in people.mentions(text)):
        return list(found)
    fact = Candidate(text=text, confidence=PLAINLY_STATED, said_id=said.id, quote=said.text.strip(), about="other")
    return [*found, fact]


def _in_full(message: str, before: str) -> str | None:
    (relations, rest), names = people.new_relations(before), _names_in(before)
    if several := _several(message):
        plural = [each for each in relations if each.endswith(("s", "children")) and each != "boss"]
        is_introduced = len(plural) == 1 and (_AGE.search(message) or before.rstrip(".! ").endswith(plural[0]))
        return f"My {plural[0]} are called {', '.join(several[:-1])} and {several[-1]}." if is_introduced else None
    # In "my sister got a puppy", the name is not the sister's.
    if (
        not (naming := _naming(message, names))
        or _SOMETHING_ELSE.search(rest)
        or people.has_relation(_IS_A.sub("", rest))
    ):
        return None
    name, pronoun, is_nickname = naming
    sex = _SEXES.get(pronoun, "")
    relations = [each for each in relations if not (sex and grammar("en").cue(_other_sex(sex)).search(each))]
    if pronoun in ("it", "its") and not any(
        people.Named([], [people.as_relation(each)]).is_a("pet") for each in relations
    ):
        return None
    if not names:
        is_one = len(relations) == 1 and (relations[0] == "boss" or not relations[0].endswith("s"))
        return f"My {relations[0]} is called {name}." if is_one else None
    known = {mention.name: mention.relation for mention in people.mentions(before) if mention.relation}
    fitting = [each for each in names if each != name and (not sex or _fits(each, known.get(each, ""), sex))]
    fitting = [each for each in fitting if is_short_for(name, each)] or (fitting if len(relations) <= 1 else [])
    # In "Sam met my boss", "him" is either of them.
    if not is_nickname or len(fitting) != 1 or (relations and fitting[0] not in known):
        return None
    relation = known.get(fitting[0], "")
    who = f"My {relation} {fitting[0]}" if relation and "'" not in relation else fitting[0]
    return f"{who} is also called {name}."


def _fits(name: str, relation: str, sex: str) -> bool:
    rules = grammar("en")
    if rules.cue("male").search(relation) or rules.cue("female").search(relation):
        return not rules.cue(_other_sex(sex)).search(relation)
    return relation not in ("employer", "school") and may_be(name, sex)


def _other_sex(sex: str) -> str:
    return "male" if sex == "f" else "female"


def _naming(message: str, known: Sequence[str] | None = None) -> tuple[str, str, bool] | None:
    """The name that a message gives, its pronoun for the one who has it, and whether it is a nickname.

    A word in lower case has to be a given name, or begin like one of the `known` ones. Without those, any may be.
    """
    message = message.replace("’", "'")
    for regex in (*_NAMES, *_NICKNAMES):
        if (found := regex.search(message)) and (name := people.as_name(found["name"])):
            # Without its capital, "we call her lazy" gives no name. Nobody is "named" a word by mistake.
            is_name = found["name"][0].isupper() or is_given_name(found["name"])
            is_name = is_name or known is None or any(name[:2] == each[:2] and len(name) < len(each) for each in known)
            if is_name or re.search(r"(?i)\bname|for short|goes by|(?:s|is) called", found[0]):
                return name, (found.groupdict().get("who") or "").lower(), regex in _NICKNAMES
    return None


def _several(message: str) -> list[str]:
    """The names in "Sam and Olly", or in "Ava is 9 and Ben is 6"."""
    names = _AND.split(_AGE.sub("", with_capitals(message)).rstrip(".! "))
    are_names = all(name.isalpha() and name.istitle() and people.as_name(name) for name in names)
    return names if len(names) > 1 and are_names and any(map(is_given_name, names)) else []


def _names_in(text: str) -> list[str]:
    related = [mention.name for mention in people.mentions(text) if mention.relation not in ("employer", "school")]
    others = [found["name"] for found in _ONE.finditer(with_capitals(text)) if is_given_name(found["name"])]
    if naming := _naming(text, ()):
        others.append(naming[0])
    return list(dict.fromkeys([*related, *(name for name in others if not any(name in each for each in related))]))
