"""What a subject such as "my sister" or "my divorce and Karen" covers, for forgetting all about it."""

import re
from dataclasses import dataclass, replace

from langmem_nodes._core.profile_fields import field_of
from langmem_nodes._lifecycle import matches
from langmem_nodes._lifecycle.matches import Wish
from langmem_nodes._profile.people import people
from langmem_nodes._repo import Scope, summaries
from langmem_nodes._save.acts import is_act
from langmem_nodes._text.echoes import roots
from langmem_nodes._text.language import cues, present
from langmem_nodes.errors import InputError
from langmem_nodes.records import Kind, Record

_AND = re.compile(r",(?! ?\d)|\b(?:and|or)\b", re.IGNORECASE)
_OWN = re.compile(r"\b(?:i|my)\b", re.IGNORECASE)
_FILLERS = roots("conditions problems issues history life situation views")
_KINDS = frozenset(Kind) - {Kind.MESSAGE, Kind.KNOWLEDGE, Kind.NOTE}
_PERSONAL_ATTRIBUTES = ("home", "job", "employer", "age", "health", "allergy", "diet", "school")


@dataclass(frozen=True, slots=True)
class Subject:
    wishes: list[Wish]
    """One for each thing that is named, and for each name of a person who is."""
    records: set[str]
    spared: list[Record]
    """They have the words, but are about someone else, as "Ana lives in Rome" is for "where I live"."""

    def is_in(self, sentence: str, record: Record | None = None) -> bool:
        """Whether a sentence has all the words of one part of the subject, and its record is of the time named."""
        said = roots(sentence)
        for wish in self.wishes:
            wanted = roots(wish.words)
            is_named = wanted <= said if wanted else bool(record and wish.periods and not wish.kinds)
            if is_named and (record is None or matches.is_within(wish, record)):
                return True
        return False


def read(scope: Scope, text: str) -> Subject:
    """It searches by meaning, which calls the embedder, so do it before taking the lock."""
    whole = Wish.read(text, scope.now())
    if whole.bare:
        raise InputError(f'text is {text!r}, which names no subject. Name one, such as "my divorce", or use erase().')
    parts = [replace(whole, words=words) for words in _AND.split(whole.words) if roots(words)] or [whole]
    broad = {wish.words: found for wish in parts if (found := _broad(wish))}
    parts += [replace(whole, words=word) for _, words in broad.values() for word in words]
    wishes, ids, spared = list(parts), set[str](), []
    for space in scope.user_space.with_agents():
        part = replace(scope, owner=space.owner)
        stored = [record for record in space.records(_KINDS, None) if record.text and not summaries.purpose(record)]
        stored = [record for record in stored if not is_act(record)]
        for wish in parts:
            for record in _on_subject(part, wish, stored, broad.get(wish.words, (None,))[0]):
                if _is_anothers(record, wish, text):
                    spared.append(record)
                else:
                    ids.add(record.id)
        for person in people(part):
            former = [re.sub("^(?:late |ex-)", "", alias) for alias in person.aliases]
            names = [roots(name) for name in (person.name, *person.aliases, *former) if roots(name)]
            if any(roots(wish.words) in names for wish in parts):
                wishes.append(replace(whole, words=person.name))
                ids.update(record.id for record in person.records if matches.is_within(whole, record))
    return Subject(wishes, ids, [record for record in spared if record.id not in ids])


def _broad(wish: Wish) -> tuple[str, list[str]] | None:
    """If the words name a whole side of life, its name and the words that tell of it."""
    wanted = roots(wish.words) - _FILLERS
    for code in present(wish.words):
        for names, words in cues(code)["manage"].get("broad", {}).items():
            if wanted and wanted <= roots(names):
                return names.split()[0], words.split()
    return None


def _on_subject(scope: Scope, wish: Wish, records: list[Record], broad: str | None) -> list[Record]:
    """All that have the words, or fill the field of the profile that is named.

    Only a broad subject also goes by meaning: to an embedder, pecans are as close to "peanuts" as jazz is to "music".
    """
    wanted = roots(wish.words)
    if not wanted:
        return matches.matching(wish, [record for record in records if record.kind in wish.kinds or not wish.kinds])
    found = matches.matching(wish, records)
    found += matches.by_meaning(scope, replace(wish, words=broad), records, near_best=1) if broad else []
    fields = [
        record
        for record in records
        if roots(field_of(record, scope.owner.user or "") or "") == roots(broad or wish.words)
    ]
    return [*found, *(record for record in fields if matches.is_within(wish, record))]


def _is_anothers(record: Record, wish: Wish, text: str) -> bool:
    subject, attribute, *_ = f"{record.slot or ''}:".split(":")
    is_personal = record.kind is not Kind.EVENT and attribute in _PERSONAL_ATTRIBUTES
    if not (_OWN.search(text) and is_personal and subject != "user"):
        return False
    # "My sister" names her, and "my Rome trip" her record's own value. "Where I live" names only its attribute.
    return roots(wish.words).isdisjoint(roots(record.text) - roots(matches.attribute_words(record)))
