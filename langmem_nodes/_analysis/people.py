"""Who a text names, how they are related to the speaker, and what else they are called. Pure; English only."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

from langmem_nodes._analysis.given_names import with_capitals
from langmem_nodes._text.language import cues, pattern
from langmem_nodes._text.terms import stop_words

_SAME_RELATION = {
    "mother": "mom mum mommy mummy mama",
    "father": "dad daddy papa",
    "husband": "hubby",
    "brother": "bro",
    "sister": "sis",
    "boyfriend": "bf",
    "girlfriend": "gf",
    "grandmother": "grandma granny nan nana gran",
    "grandfather": "grandpa granddad grandad",
    "child": "kid children",
    "son": "boy",
    "daughter": "girl",
    "colleague": "coworker co-worker",
    "neighbour": "neighbor",
    "friend": "buddy mate",
    "manager": "boss",
    "dog": "puppy puppie pup",
    "cat": "kitten kitty",
    "employer": "company",
}
_WIDER = {
    "partner": "husband wife spouse boyfriend girlfriend fiance fiancee",
    "spouse": "husband wife",
    "child": "son daughter",
    "sibling": "brother sister",
    "parent": "mother father",
    "pet": "dog cat parrot rabbit hamster horse turtle snake bird",
}
_FAMILY = frozenset({*_WIDER, *" ".join(_WIDER.values()).split(), "baby"})
_CANONICAL = {word: relation for relation, words in _SAME_RELATION.items() for word in words.split()}

_RELATION = (
    r"(?!family)(?:ex[- ]?|step-?)?"
    r"(?:(?:mother|father|sister|brother|son|daughter)[- ]in[- ]law|{kin}|landlady|supervisor|physio"
    r"|trainer|tutor|nanny|tortoise"
    r"|guinea pig|bro|sis|gran|gra?nd?dad|boys|girls|kitty|teacher|coach|vet|accountant|lawyer|company)"
)
_CAPITALISED = r"[A-ZÀ-Þ][^\W\d_]+"
_NAME = rf"(?-i:\b(?!(?:My|Our|The)\b)(?:(?:Dr|Mr|Mrs|Ms)\.? )?{_CAPITALISED}(?:[ -]{_CAPITALISED}){{0,2}})"
_PARTS = {
    "name": _NAME,
    "names": rf"{_NAME}(?:(?:, | and ){_NAME}){{0,5}}",
    "word": r"[^\W\d_]{2,20}",
    "called": r"(?:is |are |who's |who is )?(?:called|named)",
    "is": r"(?:['’]s| is| was)",
}
_SORT = (
    r"(?:(?:little|big|baby|younger|older|youngest|oldest|eldest|twin|other|best|new|old|good|close|dear|lovely|late"
    r"|\d+[- ]year[- ]old|one|two|three|four|\d) ){0,2}"
)
_RELATED = (
    r"\b(?:my|our) {relation}(?: is| are|,| \(| -|:) ?(?P<names>{names})",
    # After a verb with two objects, the name is the second: "I showed my son Star Wars".
    r"(?<!gave )(?<!give )(?<!showed )(?<!show )(?<!bought )(?<!buy )(?<!taught )(?<!read )(?<!got )(?<!sent )"
    r"\b(?:my|our) {relation} (?P<names>{names})",
    r"\b(?:my|our|an?|two|three) {relation},? {called} (?P<names>{names}|{word})",
    r"\b(?:my|our) {relation}['’]?s?['’]? names?(?:{is}| are) (?P<names>{names}|{word})",
    r"\b(?:i|we)(?: have|['’]ve got| got| adopted) (?:an? )?{relation}[,:] (?P<names>{names})",
    r"(?P<names>{name})(?:,| \() ?(?:my|our) {relation}(?=[,)])",
    r"(?P<names>{name}){is} (?:my|our) {relation}\b(?!['’]s)",
    # Typed without capitals, a name is known by the verb after it, and by a relation that starts no compound noun.
    r"\b(?:my|our) {relation}(?<![cp]at)(?<!pet)(?<!dog)(?<!baby)(?<!tor)(?<!ist)(?<!company)(?<!student)(?<!client)"
    r"(?<!vet)(?<!child)(?<!kid) (?P<names>(?!\w+(?:s|ed|ing|ly)\b(?<!lily)(?<!holly)|group|list|name\b|request"
    r"|day|card){word})"
    r"(?= (?:is|has|was|got|just|can't|cant|moved|and i|{third_verb})\b)",
    r"(?P<owner>{name})['’]s {relation}(?:,| is| {called})? (?P<names>{name})",
    r"(?P<owner>{name}),? (?:and|with) (?:his|her) {relation},? (?P<names>{name})",
    # A chat message leaves out its first "my". With a capital it may be a title: "Doctor Who", "Cat Stevens".
    r"^(?:(?-i:(?=[a-z]))|(?=\w+ is called)){relation} (?:is |{called} )(?P<names>{name})",
    r"^(?=hubby|wife|husband|[bg]f|boyfriend|girlfriend){relation} (?P<names>{name})",
    r"\bi(?:['’]?m| am| got) (?P<relation>married) to (?P<names>{name})",
    r"\bi(?:['’]?m| am)? (?:now |also )?(?P<relation>work|study)(?:ing)?(?: as an? \w+(?: \w+)?)?"
    r" (?:at|for) (?P<names>{name})",
)
_IMPLIED = {"married": "spouse", "work": "employer", "study": "school"}
_OTHER_NAME = (
    r"(?P<name>{name})(?-i:(?:[^.!?A-Z]|I ){0,40}?)\b(?:goes by|a\.?k\.?a\.?|known as|also called|nicknamed"
    r"|nickname is|calls? (?:him|her|them|it)) [\"“']?(?P<other>{name})",
    r"(?P<name>{name})(?:,| \() ?(?:or |just )*[\"“']?(?P<other>{name})[\"”']? (?:for short|to (?:us|friends))",
    r"(?P<name>{name}) \([\"“'](?P<other>{name})[\"”']\)",
    # With no quotes, only its first letters tell "Kat (Katherine)" from "Kat (Leeds)".
    r"\b(?=(?P<start>\w\w))(?P<name>{name}) \((?=(?P=start))(?P<other>{name})\)",
    r"(?P<other>{name}) is (?:short|a nickname) for (?P<name>{name})",
)
_MAY_RELATE = re.compile(
    r"\b(?:my|our|have|got|adopted|called|named|married|work|study|his|her)|['’]s |^(?:\w+ ){1,3}(?-i:[A-Z])",
    re.IGNORECASE,
)
_MAY_RENAME = re.compile(r"goes by|a\.?k\.?a|known as|call|nickname|short|\(|to us|to friends", re.IGNORECASE)
"""Each pattern above needs one of these, so most texts are passed over at a glance."""
_NOT_NAMES = """
monday tuesday wednesday thursday friday saturday sunday january february march july september october november
december christmas easter today yesterday tomorrow thanks hey hi hello yeah yes wow oh well always never still now
lowkey kinda sorta def prob legit
"""


class Mention(NamedTuple):
    """A name, with what one text says of it."""

    name: str
    relation: str = ""
    """In lower case, such as "sister" or "tom's wife"."""
    other_name: str = ""
    is_another: bool = False
    """It was introduced as "my other friend Sam"."""
    vouched: bool = False
    """The app said so, and means whoever has that name already."""

    @property
    def names(self) -> list[str]:
        return [name for name in (self.name, self.other_name) if name]


@dataclass(eq=False)
class Named:
    """One person, pet or organisation, as far as the mentions show."""

    names: list[str]
    relations: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The first name that was given, in its fullest form."""
        return max((name for name in self.names if _is_same_name(name, self.names[0])), key=len)

    def is_called(self, name: str) -> bool:
        return any(_is_same_name(name, own) for own in self.names)

    def is_a(self, relation: str) -> bool:
        return any(_is_same_relation(relation, own) for own in self.relations)


@lru_cache(maxsize=2048)
def mentions(text: str) -> tuple[Mention, ...]:
    """The names that the text gives a relation or another name for."""
    text = with_capitals(text)
    found = list(_related(text)) if _MAY_RELATE.search(text) else []
    for source in _OTHER_NAME if _MAY_RENAME.search(text) else ():
        for match in _compiled(source).finditer(text):
            if (name := as_name(match["name"])) and (other := as_name(match["other"])):
                relation = next((each.relation for each in found if each.name == name), "")
                found.append(Mention(name, relation, other))
    return tuple(dict.fromkeys(found))


def relations_in(text: str) -> list[str]:
    """The speaker's relations that the text speaks of, named or not: "brother" for "my big bro"."""
    matches = _compiled(r"\b(?:my|our) {relation}\b").finditer(text)
    return list(dict.fromkeys(_relation(match["relation"]) for match in matches))


def opens_with_family(text: str) -> bool:
    """Whether the text begins with a relative or a pet of the speaker's, and not with a friend or a colleague."""
    opening = _compiled(r"my (?:\w+ )??{relation}\b").match(text)
    relation = _relation(opening["relation"]).rpartition(" ")[2] if opening else ""
    return relation in _FAMILY or relation.startswith(("grand", "fianc"))


def alias_of(name: str, other: str) -> Mention:
    """What `scope.alias` was told: the other is a relation, such as "my sister", or else a name."""
    relation = as_relation(other)
    return Mention(name, relation, vouched=True) if relation else Mention(name, other_name=other, vouched=True)


def as_relation(words: str) -> str:
    """The relation, if the words are nothing else: "my big sis" or "sister", but not the name "Mum"."""
    own = re.sub(r"(?i)^(?:my|our) ", "", words)
    whole = _compiled("{relation}").fullmatch(own) if own.islower() or own != words else None
    return _relation(whole["relation"]) if whole else ""


def has_name(text: str, name: str) -> bool:
    """Whether the text has the name or its first part, as typed or all in lower case: "Mark" is not in "I mark it"."""
    for form in dict.fromkeys((name, _first(name))):
        flags = re.IGNORECASE if text.islower() or form.islower() or text[1:].islower() else 0
        if re.search(rf"(?<!\w){re.escape(form)}(?!\w)", text, flags):
            return True
    return False


def group(found: Iterable[Mention]) -> list[Named]:
    """The people behind the mentions. One name in two relations is two people."""
    people: list[Named] = []
    # A mention without a relation can be placed only once all who have that name are known.
    for mention in sorted(found, key=lambda mention: (not mention.relation, mention.vouched)):
        fitting = [person for person in people if _may_be(person, mention)][1 if mention.is_another else 0 :]
        namesakes = [person for person in people if person.is_called(mention.name)]
        if " " in mention.name:
            fitting = [person for person in fitting if mention.name in person.names] or fitting
        fitting = fitting or (namesakes if mention.vouched and len(namesakes) == 1 else [])
        if len(fitting) > 1 and not mention.relation:
            continue
        person = fitting[0] if fitting else Named([])
        if not fitting:
            people.append(person)
        person.names = list(dict.fromkeys((*person.names, *mention.names)))
        person.relations = list(dict.fromkeys(filter(None, (*person.relations, mention.relation))))
    return people


def words_for(relation: str) -> list[str]:
    """The words by which a text may speak of a relation."""
    narrower = _WIDER.get(relation, "").split()
    return [word for each in (relation, *narrower) for word in (each, *_SAME_RELATION.get(each, "").split())]


def _may_be(person: Named, mention: Mention) -> bool:
    if not (person.is_called(mention.name) or (mention.other_name and person.is_called(mention.other_name))):
        return False
    # "Tom" may be Tom Lee, but Tom Ray is not.
    if " " in mention.name and any(" " in own and _first(own) == _first(mention.name) for own in person.names):
        return any(own.casefold() == mention.name.casefold() for own in person.names)
    return not mention.relation or person.is_a(mention.relation)


def _related(text: str) -> Iterator[Mention]:
    for source in _RELATED:
        for match in _compiled(source).finditer(text):
            word = match["relation"].casefold()
            relation = _IMPLIED.get(word) or _relation(word)
            owner = as_name(match.groupdict().get("owner") or "")
            names = re.split(", | and ", match["names"])
            # "My sister Ana and Tom came" names one sister.
            for name in map(as_name, names if word.endswith(("s", "children")) and word != "boss" else names[:1]):
                if name and (owner or "owner" not in match.groupdict()):
                    own = f"{owner.casefold()}'s {relation}" if owner else relation
                    yield Mention(name, own, is_another=" other " in match[0].casefold())


def as_name(words: str) -> str:
    """The words without those that only open a sentence, as in "Yesterday Tom"."""
    kept = [word for word in words.split() if word.casefold() not in _not_names()]
    name = " ".join(kept)
    return name.title() if name.islower() else name


def _relation(word: str) -> str:
    word = word.casefold().replace(" in law", "-in-law")
    if former := re.fullmatch(r"ex[- ]?(\w{2,})", word):
        return f"ex-{_relation(former[1])}"
    single = word if word.endswith("ss") or word in _CANONICAL else word.removesuffix("s")
    return _CANONICAL.get(single, single)


def _is_same_relation(one: str, other: str) -> bool:
    return one == other or one in _WIDER.get(other, "").split() or other in _WIDER.get(one, "").split()


def _is_same_name(one: str, other: str) -> bool:
    one, other = one.casefold(), other.casefold()
    return one in (other, _first(other)) or other == _first(one)


def _first(name: str) -> str:
    return name if re.match(r"(?i)(?:dr|mr|mrs|ms)\b", name) else name.partition(" ")[0]


@cache
def _not_names() -> frozenset[str]:
    words = cues("en")["words"]
    listed = f"{_NOT_NAMES} {words['language']} {words['diet']} {words['trait']} {words['often']} {words['adverb']}"
    return (stop_words() - {"will"}) | {*listed.split(), "im", "cant", "wont", "and"}


@cache
def _compiled(source: str) -> re.Pattern[str]:
    return pattern("en", source, relation=f"{_SORT}(?P<relation>{pattern('en', _RELATION).pattern})", **_PARTS)
