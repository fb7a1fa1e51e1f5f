"""Joining clauses into statements: which belong in one record, and which are better apart."""

from dataclasses import dataclass, replace

from langmem_nodes._analysis.clauses import Clause
from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.prose import mask_quotes
from langmem_nodes._analysis.reader import Reader, Reading
from langmem_nodes._text.language import detect
from langmem_nodes._text.sentences import sentences
from langmem_nodes._text.terms import terms
from langmem_nodes.records import Kind

MOST_SENTENCES = 3
"""In one record."""

_LONGEST_STATEMENT = 700
_LONGEST_LEAD_IN = 40
# Likes, habits and their medical reasons explain each other, so they stay in one record.
_TASTES = frozenset({"allergy", "health", "diet", "regimen"})


@dataclass(frozen=True, slots=True)
class Statement:
    """A stretch of the message that makes one record."""

    start: int
    end: int
    head: Reading
    """The clause that decides what it is."""
    kind: Kind
    importance: float
    elided: str = ""
    explicit: bool = False
    wording: str = ""
    """The record's text, when the stretch would not stand by itself."""
    lead_in: int = 0
    """How many characters before `start` belong in the quote: "Sorry, typo: " tells the comparator of a correction."""


def in_sentence(sentence: str, offset: int, reader: Reader, *, asks: bool = False) -> list[Statement]:
    """The sentence stays in one piece, unless it holds several statements or its message asks for something."""
    readings = reader.read(sentence)
    parts = [reading.clause for reading in readings]
    only_states = not asks and all(c.asserted and ("seeks" not in c.features or c.link == "because") for c in parts)
    found: list[Statement] = []
    is_open = False
    for index, reading in enumerate(readings):
        clause, end = reading.clause, offset + reading.clause.end
        if reading.kind and not (is_open and _belongs(found[-1], reading)):
            first = index - 1 if "conditional" in clause.features else index
            # "I was a smoker but I quit" needs its first half. "Big news: I quit" does not.
            while only_states and not found and first and parts[first].link != "comma":
                first -= 1
            start = parts[first].start
            if opening := grammar(detect(sentence)).cue("lead_in").match(sentence, start, clause.end):
                start = opening.end()
            elided = clause.elided if first == index else ""
            lead_in = start if start <= _LONGEST_LEAD_IN and not found else start - parts[first].start
            found.append(
                Statement(offset + start, end, reading, reading.kind, reading.importance, elided, lead_in=lead_in)
            )
            is_open = True
        elif is_open and (reading.kind or _adds_to(clause, only_states=only_states)):
            found[-1] = replace(found[-1], end=end, importance=max(found[-1].importance, reading.importance))
            if reading.kind and "former" in found[-1].head.clause.features:
                found[-1] = replace(found[-1], head=reading, kind=reading.kind)
        else:
            is_open = False
    return [statement for statement in found if statement.end - statement.start <= _LONGEST_STATEMENT]


def _is_taste(reading: Reading) -> bool:
    frame = reading.clause.frame
    return reading.kind is Kind.PREFERENCE or bool({reading.topic, frame and frame.attribute} & _TASTES)


def _belongs(statement: Statement, reading: Reading) -> bool:
    """Whether a clause that could make a record of its own is better kept with the one before."""
    head, clause = statement.head.clause, reading.clause
    if statement.kind is Kind.THOUGHT and reading.kind is not Kind.THOUGHT and clause.link == "comma":
        return False  # It would wait for approval along with the musing.
    if _wonders(clause):
        return False
    if clause.link == "because" and (_is_taste(statement.head) or "one" not in head.features | clause.features):
        return True
    if "refers_back" in clause.features or (clause.link == "because" and statement.kind is Kind.DECISION):
        return True
    if not clause.kind and "bare" in clause.features:
        return True  # With no subject and no wording that the grammar knows, it may not stand alone.
    is_unparsed = (
        not (head.kind and clause.kind) and clause.link != "comma" and "speaker" in head.features & clause.features
    )
    if (
        is_unparsed
        and (_is_taste(statement.head) or _is_taste(reading))
        and "one" not in head.features | clause.features
    ):
        return True  # "I'm scared of flying and I only take trains" is a taste and its reason.
    if _is_taste(statement.head) and ("speaker" in head.features) == ("speaker" in clause.features):
        starts_afresh = clause.link == "and" and not clause.elided and "choice" not in clause.features
        if _is_taste(reading) or "habit" in clause.features:
            return not starts_afresh or bool(set(terms(head.value)) & set(terms(clause.value)))
    same_attribute = head.frame and clause.frame and head.frame.attribute == clause.frame.attribute != ""
    return bool(same_attribute) and head.subject.casefold() == clause.subject.casefold() and clause.link != "and"


def _wonders(clause: Clause) -> bool:
    """Whether it is a question in the form of a statement: "I'm wondering if I should"."""
    return {"hedge", "scene"} <= clause.features


def _adds_to(clause: Clause, *, only_states: bool) -> bool:
    """Whether a clause that is worth no record of its own is still part of the statement before it."""
    if only_states:
        return not _wonders(clause)
    is_new_topic = "speaker" in clause.features and clause.link != "because"
    return clause.asserted and not is_new_topic and clause.features.isdisjoint({"seeks", "unsure", "condition"})


def continues(statement: Statement, so_far: str, sentence: str, reader: Reader) -> bool:
    """Whether a sentence only carries on the statement before it: "I avoid dairy. It upsets my stomach."."""
    readings, head = reader.read(sentence), statement.head.clause
    rules = grammar(detect(mask_quotes(sentence)))
    if len(so_far) + len(sentence) >= _LONGEST_STATEMENT or len(sentences(so_far)) >= MOST_SENTENCES:
        return False
    if statement.wording or not all(r.clause.asserted and "seeks" not in r.clause.features for r in readings):
        return False
    kept = [reading for reading in readings if reading.kind]
    if "kin" in head.features or "introduces" in head.features:
        return not any(reading.clause.kind for reading in kept) and bool(rules.cue("same_person").match(sentence))
    if not (_is_taste(statement.head) or statement.kind is Kind.DECISION):
        return False
    if not all(_is_taste(reading) or "habit" in reading.clause.features for reading in kept):
        return False
    first = kept[0].clause if kept else None
    if first and first.kind and ("speaker" not in first.features or "change" in first.features):
        return False
    if len(readings) == 1 and first and first.features == head.features and first.frame is head.frame:
        return False  # "I like green tea. I like green apples." is a list, and either may change alone.
    shares_words = _is_taste(statement.head) and bool(set(terms(head.value)) & set(terms(sentence)))
    offers_instead = first is not None and "choice" in first.features and "negative" in head.features
    return shares_words or offers_instead or bool(rules.cue("continues").search(sentence.replace("’", "'")))
