"""Changes that are put as requests, asides or stories: "Could you stop suggesting Tesco from now on?".

They are not worth a record by themselves, so they are saved only if they unsettle a stored one.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from langmem_nodes._analysis.clashes import gives_up_taste
from langmem_nodes._analysis.clauses import clauses
from langmem_nodes._analysis.language_id import language_of
from langmem_nodes._analysis.prose import mask_quotes, said_in_earnest
from langmem_nodes._analysis.reader import without_lead_in
from langmem_nodes._analysis.readings import Reading, readings_if_able
from langmem_nodes._core.candidates import PLAINLY_STATED, Candidate, Said
from langmem_nodes._text.terms import terms
from langmem_nodes.errors import SetupError, UnavailableError
from langmem_nodes.records import Kind

_LONGEST_MESSAGE = 400
_LONGEST_STORY = 200
_LONGEST_LINK = len(", because ")
_LONGEST_APOLOGY = 60
_HEDGED = 0.9
# Only a sentence with one of these is worth an embedding. "Remove the milk" and "cancel my order" are one-off.
_LASTING = re.compile(
    r"\b(?:any ?more|no longer|no more|from now on|going forward|(?:in|for) (?:the )?future|permanently|for good|never"
    r"|ever again|done with|enough of|(?:i'?m|am) (?:\w+ ){0,2}(?:over|off)|stop \w+ing|favou?rites?|preferences?"
    r"|quit|left|gave up|moved me|reassigned|(?:change|update|switch|correct) my)\b",
    re.IGNORECASE,
)
_APOLOGY = re.compile(
    r"\b(?:sorry|w?h?oops|typo|wrong|mistake|mis(?:spoke|typed)|meant|correct(?:ion)?|scratch that|wait|my bad)\b",
    re.IGNORECASE,
)
_ASKS = re.compile(
    r"\W*(?:how|what|why|when|where|who|which|did|does|was|were|has|(?:can|could|do|am|have|will|would) i)\b",
    re.IGNORECASE,
)


def retractions(said: Said, found: Sequence[Candidate]) -> list[Candidate]:
    """The clauses of a user's message that end or replace something, and are part of no statement."""
    if said.role != "user" or len(said.text) > _LONGEST_MESSAGE or not _LASTING.search(said.text.replace("’", "'")):
        return []
    quotes = [each.quote for each in found if each.quote and each.kind is not Kind.THOUGHT]
    candidates = []
    for start, end in said_in_earnest(said):
        sentence = said.text[start:end]
        rest = sentence
        for quote in quotes:
            rest = "" if sentence in quote else rest.replace(quote, "")
        if _LASTING.search(mask_quotes(rest).replace("’", "'")):
            unsaved = (reading for reading in readings_if_able(sentence) if rest == sentence or reading.text in rest)
            candidates += [_candidate(reading, sentence, said) for reading in unsaved if _retracts(reading)]
    return candidates


def story(said: Said, found: Sequence[Candidate]) -> list[Candidate]:
    """What a short message asserts, as one statement, if it tells of a change. Its clauses may each say too little."""
    if said.role != "user" or len(said.text) > _LONGEST_STORY or language_of(mask_quotes(said.text)) != "en":
        return []
    text = _asserted(said)
    saved = {term for each in found for term in terms(f"{each.text} {each.quote or ''}")}
    if saved.issuperset(terms(text)) or any(each.explicit for each in found):
        return []
    from langmem_nodes._analysis import change_model

    try:
        # The whole message is judged, since recall has already embedded it.
        if not change_model.tells_of_change(said.text):
            return []
    except (UnavailableError, SetupError):
        return []
    # With less than full confidence it can only dispute.
    return [Candidate(text=text, kind=Kind.FACT, confidence=_HEDGED, said_id=said.id, quote=text, only_as_change=True)]


def with_apology(said: Said, found: Sequence[Candidate]) -> list[Candidate]:
    """The candidates, with "Oops, I misspoke." in the quote of the first. The comparator reads it as a correction."""
    quote = found[0].quote if found and said.role == "user" else None
    start = said.text.find(quote) if quote else -1
    if not quote or not 0 < start <= _LONGEST_APOLOGY or not _APOLOGY.search(said.text, 0, start):
        return list(found)
    return [replace(found[0], quote=said.text[: start + len(quote)].lstrip()), *found[1:]]


def _asserted(said: Said) -> str:
    """The first run of clauses that state something. Empty if the message supposes anything."""
    parts = [(start, clause) for start, end in said_in_earnest(said) for clause in clauses(said.text[start:end])]
    stated = [clause for _, clause in parts if clause.features.isdisjoint({"question", "seeks"})]
    if any(clause.features & {"unreal", "condition", "would"} for clause in stated):
        return ""
    stretch: list[int] = []
    for offset, clause in parts:
        is_next = not stretch or offset + clause.start - stretch[-1] <= _LONGEST_LINK
        if clause.asserted and clause.features.isdisjoint({"hedge", "reports", "seeks"}) and is_next:
            stretch += [offset + clause.start, offset + clause.end]
    return without_lead_in(said.text, stretch[0], stretch[-1]).rstrip(" ,;:") if stretch else ""


def _retracts(reading: Reading) -> bool:
    states_change = (reading.effect in ("end", "new") and reading.is_sure) or gives_up_taste(reading)
    return states_change and bool(reading.values) and not reading.subject and not _ASKS.match(reading.text)


def _candidate(reading: Reading, sentence: str, said: Said) -> Candidate:
    return Candidate(
        text=reading.text.rstrip("?"),
        kind=Kind.PREFERENCE if reading.attribute in ("like", "use") else Kind.FACT,
        # "I think I'm done with it" is less sure than what it would replace, and so only disputes it.
        confidence=_HEDGED if any(word.plain in ("think", "guess") for word in reading.words) else PLAINLY_STATED,
        said_id=said.id,
        quote=reading.text if reading.text in sentence else sentence,
        about="user",
        only_as_change=True,
    )
