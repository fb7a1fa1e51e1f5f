"""An English statement as the model reads it: for each clause, the person, the attribute, the value and the effect.

This is the costly half of comparing, so it is done once for a text and cached.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby

from langmem_nodes._analysis.attributes import ATTRIBUTES, EFFECTS, MOST_WORDS, ROLES
from langmem_nodes._analysis.clause_cuts import cut, has_own_subject, is_copular
from langmem_nodes._analysis.clauses import clauses
from langmem_nodes._analysis.places import moves_to_place
from langmem_nodes._analysis.word_lists import Terms, Word, listed, listed_terms, terms_of, words_in
from langmem_nodes._text.language import detect
from langmem_nodes._text.sentences import sentences
from langmem_nodes.errors import SetupError, UnavailableError

PRACTICES = frozenset(
    {"like", "habit", "use", "member", "project", "own", "vehicle", "medication", "health", "allergy"}
)
"""The attributes whose values are things in a person's life. An ending names the thing, so it reaches across them."""

LIKELY = 0.5

_WORK = frozenset({"employer", "job"})
_SOUGHT = _WORK | {"home", "school", "vehicle", "partner"}
_LISTED_PLACE_ODDS = 10
"""How much likelier a move is one of home when the name is that of a known place."""
_SHORT_CLAUSE = 9
_MOST_CLAUSES = 12
_LONGEST_TEXT = 2000
_NO_CHANGE = re.compile(
    r"\bany ?more than\b|\bfor (?:an?|the|a few|one|two|three|\d) (?:day|night|week|weekend)s?\b(?! now)"
    r"|\bwhen (?:i|we) (?:was|were|used to|could)\b|\bas a (?:child|kid|teen\w*)\b|\b(?:many|\d\d) years ago\b"
    r"|\ba (?:\w+ )?break from\b|\bfinished (?:another|an?)\b"
    # A stage of life dates a part of a life story.
    r"|\b(?:(?:after|before|(?:right|straight|fresh) out of) (?:high )?(?:school|college|uni(?:versity)?)"
    r"|during (?:the )?(?:pandemic|lockdown|covid)|in my (?:early |late )?(?:teens|\w+ties|\d0s))\b",
    re.IGNORECASE,
)
_LONG_AGO = re.compile(r"(?:back )?when (?:i|we) (?:was|were)\b", re.IGNORECASE)
_PURPOSE = re.compile(r"\bfor(?: (?:my|his|her|the|an?|type))*$")
_JOINERS = frozenset({",", "and", "or", "&"})


@dataclass(frozen=True, slots=True)
class Value:
    """One value that a clause names."""

    terms: Terms
    heads: Terms
    """The terms that say what it is: `cream` in "coffee ice cream"."""
    names: Terms
    """The terms that are written with a capital."""
    start: int
    end: int
    before: str
    """The word in front of it."""
    is_several: bool
    limits: Terms
    """The occasions that follow it: `work` in "Slack at work"."""


@dataclass(frozen=True, slots=True, eq=False)
class Reading:
    """What one clause does to one attribute."""

    text: str
    """The clause, with the subject that it shares with the one before."""
    words: tuple[Word, ...]
    terms: Terms
    subject: Terms
    """Empty for the speaker."""
    attribute: str
    effect: str
    """One of `attributes.EFFECTS`."""
    chances: dict[str, float]
    """The probability of each attribute and each effect."""
    values: tuple[Value, ...]
    dropped: tuple[Value, ...]
    key: Terms
    """Which property it is, as in "my rent"; for an employer, the job; for a tool, what it is used for."""
    stands_alone: bool
    """It is a statement in its own right, and not a reason or a remark."""

    @property
    def holds(self) -> bool:
        return self.effect in ("is", "new")

    @property
    def is_long(self) -> bool:
        """The model is taught on short clauses, and misreads long ones more often."""
        return _is_long(self.words)

    @property
    def is_sure(self) -> bool:
        """Whether the model is sure enough for a record to be retired."""
        return self.confidence >= sure_from()

    @property
    def is_likely(self) -> bool:
        """Whether it is sure enough for a dispute, for which it does not matter if a change is stated."""
        effects = ("is", "new") if self.holds else ("not", "end")
        return self.effect != "none" and min(self._chance_of_attribute, sum(self.chances[e] for e in effects)) >= LIKELY

    @property
    def confidence(self) -> float:
        """The probability of the effect or of the attribute, whichever is lower."""
        # A plain statement is no less one if it may also be a change.
        effect = self.chances[self.effect] + (self.chances["new"] if self.effect == "is" else 0)
        return min(self._chance_of_attribute, effect)

    @property
    def _chance_of_attribute(self) -> float:
        if self.dropped or (self.effect == "end" and self.values):
            # It names what it ends, and the earlier statement tells what sort of thing that is.
            return 1 - self.chances["other"]
        alike = next((group for group in (PRACTICES, _WORK) if self.attribute in group), (self.attribute,))
        return sum(self.chances[name] for name in alike)

    def says(self, list_name: str) -> bool:
        """Whether it has a word of this list in comparator.toml."""
        return any(word.plain in listed(list_name) for word in self.words)


@lru_cache(maxsize=1024)
def readings(text: str) -> tuple[Reading, ...]:
    """A reading of each clause. Text in another script has none."""
    if len(text) > _LONGEST_TEXT or detect(text) != "en":
        return ()
    found: list[Reading] = []
    corrects = False
    for start, end in sentences(text):
        before, is_unreal, is_sought = None, False, False
        for link, clause in cut(text[start:end]):
            if len(found) == _MOST_CLAUSES:
                return tuple(found)
            reading = _read(_with_subject(clause, link, before), link, found[-1] if found else None)
            # A supposition reaches over the clauses that continue it.
            is_unreal = _is_unreal(reading) or (is_unreal and link not in ("but", "so"))
            # So does a wish, up to its outcome: "I applied and got the job".
            is_sought = (_is_sought(reading) or (is_sought and link not in ("but", "so"))) and not _reports(reading)
            if is_unreal or is_sought or _denies_change(reading):
                reading = replace(reading, effect="none")
            elif corrects and reading.effect in ("is", "not"):
                # After "Sorry, typo", a plain statement is a change.
                reading = _with_effect(reading, "new" if reading.effect == "is" else "end")
            elif reading.effect in ("new", "end") and _ends_dislike(reading):
                reading = _with_effect(replace(reading, effect="end"), "new")
            corrects = reading.attribute == "correction" or (corrects and reading.attribute == "other")
            found.append(before := reading)
    return tuple(found)


def readings_if_able(text: str) -> tuple[Reading, ...]:
    """For the extractor, which has already reported it if the embedder is missing."""
    try:
        return readings(text)
    except (UnavailableError, SetupError):
        return ()


def sure_from(*, names_value: bool = True) -> float:
    """The confidence from which a reading may retire a record, or without a value dispute one."""
    from langmem_nodes._analysis import attribute_model

    return attribute_model.thresholds()[0 if names_value else 1]


def _with_subject(clause: str, link: str, before: Reading | None) -> str:
    """After "I live in Oslo and", "work at Acme" is "I work at Acme"."""
    first = words_in(clause)[0].plain
    if before and link == "who":
        return f"I am someone who {clause}"
    if before and link == "and" and first in listed("states") and is_copular(before.words):
        return f"I'm {clause}"
    if not before or link not in ("and", "but", ",") or first in listed("pronouns") or first in ("the", "please"):
        return clause
    if has_own_subject(words_in(clause)):
        return clause
    if link == "," and first in ("can", "could", "would", "do", "is", "are", "what", "whats", "how", "where", "lets"):
        return clause
    named = [word for word in before.words if before.subject.intersection(terms_of(word.text))]
    if named:
        return f"{before.text[: named[-1].end]} {clause}"
    speaker = next((word.plain for word in before.words if word.plain in ("i", "im", "ive", "we", "weve")), None)
    return f"{'We' if speaker[0] == 'w' else 'I'} {clause}" if speaker else clause


def _read(clause: str, link: str, before: Reading | None) -> Reading:
    from langmem_nodes._analysis import attribute_model

    words = words_in(clause)[:MOST_WORDS]
    predicted = attribute_model.predict([word.text for word in words])
    roles = [ROLES[number] for number in predicted.roles.argmax(axis=1)]
    if moves_to_place(clause):
        predicted.attributes[ATTRIBUTES.index("home")] *= _LISTED_PLACE_ODDS
        predicted.attributes[:] /= predicted.attributes.sum()
    chances = dict(zip((*ATTRIBUTES, *EFFECTS), map(float, (*predicted.attributes, *predicted.effects)), strict=True))
    attribute, effect = max(ATTRIBUTES, key=chances.__getitem__), max(EFFECTS, key=chances.__getitem__)
    if chances["none"] >= LIKELY or attribute in ("other", "correction"):
        effect = "none"
    plains = {word.plain for word in words}
    if (effect == "not" or (effect == "end" and _is_long(words))) and plains.isdisjoint(listed("endings")):
        effect = "none" if plains.isdisjoint(listed("negations") | listed("denials")) else "not"
    is_remark = link in listed("reasons") or clause.endswith("?") or not plains.isdisjoint(listed("back_references"))
    subject = _subject(words, roles, attribute, before)
    # "The clutch is slipping" is about the car before it.
    is_remark |= bool(before and link) and not subject and plains.isdisjoint(listed("speaker"))
    return Reading(
        text=clause,
        words=tuple(words),
        terms=_terms(words),
        subject=subject,
        attribute=attribute,
        effect=effect,
        chances=chances,
        values=tuple(_values(words, roles, "value", attribute)),
        dropped=() if plains.isdisjoint(listed("swaps")) else tuple(_values(words, roles, "dropped", attribute)),
        key=_key(words, roles),
        stands_alone=(effect != "none" and link not in listed("reasons") and "value" in roles)
        or (not is_remark and len(words) > 3 and attribute != "correction"),
    )


def _is_long(words: Sequence[Word]) -> bool:
    return sum(word.text[0].isalnum() for word in words) > _SHORT_CLAUSE


def _terms(words: Sequence[Word]) -> Terms:
    return frozenset(term for word in words for term in terms_of(word.text))


def _key(words: Sequence[Word], roles: Sequence[str]) -> Terms:
    key = _terms([word for word, role in zip(words, roles, strict=True) if role == "key"])
    # "Spring is my favourite" leaves it to the value to say of what.
    for sort in ("color", "season") if "favorit" in key and key <= {"favorit", "year", "time"} else ():
        if _terms(words) & listed_terms(f"{sort}s"):
            return frozenset({"favorit", sort})
    return key


def _subject(words: Sequence[Word], roles: Sequence[str], attribute: str, before: Reading | None) -> Terms:
    """Taking another's change for the speaker's is the worst error, so code has a say beside the model."""
    plains = [word.plain for word in words]
    tagged = [word for word, role in zip(words, roles, strict=True) if role == "subject"]
    if attribute == "pregnancy" and plains[0] in ("my", "our") and "born" in plains:
        return frozenset()
    if named := _terms(tagged) - {"user"}:
        return named | ({"other"} & set(plains))
    if plains[1:3] == ["of", "my"] and len(plains) > 3 and plains[3].removesuffix("s") in listed("relatives"):
        return frozenset({"other"})
    if (
        plains[0] == "my"
        and len(plains) > 2
        and words[1].text[-2:] in ("'s", "’s")
        and plains[1][:-1] in listed("relatives")
    ):
        # "My wife's name is Ana" says who the speaker's partner is.
        return frozenset() if attribute == "partner" or plains[2] == "name" else _terms(words[1:2])
    if attribute in _SOUGHT | {"age"} and roles[0] != "value" and _opens_with_name(words):
        return _terms(words[:1])
    opening = plains[0] in listed("third_person")
    # "My dog died" is about what the speaker has, and "my dog is deaf" about the dog.
    others = listed("relatives") if attribute == "own" else listed("relatives") | listed("pets")
    relative = next((n for n in (1, 2) if plains[0] == "my" and others.intersection(plains[n : n + 1])), 0)
    is_identity = relative and not {"is", "name"}.isdisjoint(plains[relative + 1 : relative + 2])
    if (opening or (relative and not is_identity)) and listed("speaker").isdisjoint(plains[1:]):
        if relative:
            return _terms(words[1 : relative + 1])
        return before.subject if before and before.subject else frozenset({"other"})
    return frozenset()


def _opens_with_name(words: Sequence[Word]) -> bool:
    """For "Bex moved to Toronto", where the model has never met the name."""
    from langmem_nodes._analysis import attribute_model

    if attribute_model.knows(words[0].plain) or not listed("speaker").isdisjoint(word.plain for word in words):
        return False
    return "named" in clauses(" ".join(word.text for word in words))[0].features


def _values(words: Sequence[Word], roles: Sequence[str], role: str, attribute: str) -> Iterator[Value]:
    marked = [each == role for each in roles]
    for n, word in enumerate(words):
        if (attribute in PRACTICES and word.plain in _JOINERS) or word.plain in listed("asides"):
            marked[n] = False
        elif word.plain in ("called", "named", ",", "on", "of", "with") and 0 < n < len(words) - 1:
            # "A dog called Rex" is one value, and so are "Paris, Texas" and "pineapple on pizza".
            marked[n] = marked[n - 1] and marked[n + 1]
    for is_value, run in groupby(range(len(words)), key=marked.__getitem__):
        places = list(run)
        # After a comma comes a remark, and not an employer: "got sacked, long story".
        is_remark = (
            attribute in _WORK
            and places[0] > 0
            and words[places[0] - 1].plain == ","
            and words[places[0]].text.islower()
        )
        # In "metformin for my diabetes", the second is no drug.
        is_remark |= attribute == "medication" and bool(_PURPOSE.search(" ".join(w.plain for w in words[: places[0]])))
        if is_value and not is_remark and (value := _value(words, places[0], places[-1] + 1, attribute)):
            yield value


def _value(words: Sequence[Word], first: int, end: int, attribute: str) -> Value | None:
    if attribute in ("own", "like", "use") and first > 2 and end < len(words) and _is_noun(words[end]):
        end += 1  # A car seat is not a car, even where the model stopped short.
    while end < len(words) and attribute not in PRACTICES and _is_name(words[end - 1]) and _is_name(words[end]):
        end += 1  # Nor is Oslo Airport Oslo.
    own = [word for word in words[first:end] if word.plain not in ("called", "named")]
    terms = _terms(own)
    if attribute in PRACTICES:
        terms = terms - listed_terms("light") or terms
    if not terms:
        return None
    names = _terms([word for word in own if word.start and word.text[0].isupper()]) & terms
    heads, head = set(names), None
    for word in words[first:end]:
        if word.plain in ("called", "named") or word.plain in listed("limits"):
            heads.update(head or ())
        elif (found := terms.intersection(terms_of(word.text))) and not (head and found <= names):
            head = found
    before = words[first - 1].plain if first else ""
    counts = [term for word in words[max(0, first - 2) : end] for term in terms_of(word.text) if term.isdigit()]
    is_one = counts == ["1"] or [word.plain for word in words[max(0, first - 3) : first - 1]] == ["one", "of"]
    is_limited = end < len(words) and words[end].plain in listed("limits")
    return Value(
        terms=terms,
        heads=terms if attribute == "vehicle" else frozenset(heads.union(head or ())),
        names=names,
        start=words[first].start,
        end=words[end - 1].end,
        before=before,
        is_several=attribute in ("own", "vehicle") and own[-1].plain.endswith("s") and not (names or is_one),
        limits=_terms(words[end + 1 : end + 4]) | ({"here"} & {words[end].plain}) if is_limited else frozenset(),
    )


def _is_name(word: Word) -> bool:
    return bool(word.start) and word.text.istitle() and bool(terms_of(word.text)) and not word.plain.endswith("day")


def _is_noun(word: Word) -> bool:
    is_content = word.text.islower() and word.text.isalpha() and bool(terms_of(word.text))
    known = listed("trailers") | listed("times") | listed("light") | listed("verbs") | listed("conjunctions")
    return is_content and word.plain not in known and not word.plain.endswith(("ly", "ed", "ing", "day"))


def _lead(reading: Reading) -> list[str]:
    """The words before the clause's first value, or all of them."""
    end = reading.values[0].start if reading.values and reading.values[0].start else len(reading.text)
    return [word.plain for word in reading.words if word.start < end]


def _is_unreal(reading: Reading) -> bool:
    lead = _lead(reading)
    # "Could you skip it if possible" and "I no longer wish to" are meant.
    is_meant = "longer" in lead or (reading.attribute == "property" and "should" in lead)
    if _LONG_AGO.match(reading.text) or not (is_meant or listed("unreal").isdisjoint(lead)):
        return True
    return reading.effect in ("new", "end") and bool(reading.says("brief") or _NO_CHANGE.search(reading.text))


def _is_sought(reading: Reading) -> bool:
    return reading.attribute in _SOUGHT and not listed("wishes").isdisjoint(_lead(reading))


def _reports(reading: Reading) -> bool:
    return not listed("reports").isdisjoint(_lead(reading))


def _denies_change(reading: Reading) -> bool:
    """Negation is checked in code: "I haven't moved to Lima" sets nothing, and "I didn't quit" ends nothing."""
    lead = _lead(reading)
    for n, word in enumerate(lead):
        if word in listed("negations") and not (n == 0 and word == "no"):
            if lead[n + 1 : n + 2] in (["just"], ["only"]) and not reading.holds:
                return True  # "I don't just like it" denies nothing.
            if reading.effect in ("new", "end") and not listed("change_verbs").isdisjoint(lead[n + 1 : n + 4]):
                return True
            if reading.holds and reading.attribute not in ("like", "partner"):
                return True
    return False


def _ends_dislike(reading: Reading) -> bool:
    """Two negatives cancel: "I don't mind motorways any more"."""
    lead = _lead(reading)
    stops = [n for n, word in enumerate(lead) if word in listed("negations") or word in ("stop", "stopped")]
    return any(not listed("dislikes").isdisjoint(lead[n + 1 : n + 5]) for n in stops)


def _with_effect(reading: Reading, effect: str) -> Reading:
    moved = {reading.effect: 0.0, effect: reading.chances[reading.effect] + reading.chances[effect]}
    return replace(reading, effect=effect, chances=reading.chances | moved)
