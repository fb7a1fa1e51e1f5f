"""Cutting an English sentence into the clauses that the comparator's model reads, one attribute to a clause."""

from collections.abc import Iterator, Sequence

from langmem_nodes._analysis.word_lists import Word, listed, words_in

_BREAKS = frozenset(",;:—–-")


def cut(sentence: str) -> Iterator[tuple[str, str]]:
    """Each clause, after the word or sign that links it to the one before."""
    words = words_in(sentence)
    first, link = 0, ""
    for n, word in enumerate(words[:-1]):
        if n <= first:
            continue
        is_link = word.plain in _BREAKS or word.plain in listed("conjunctions")
        following = n + 1 + (word.plain in _BREAKS and words[n + 1].plain in listed("conjunctions"))
        is_new = following < len(words) and _starts_clause(words[first:n], word, words[following])
        if is_link and (is_new or (has_own_subject(words[following:]) and _has_verb(words[first:n]))):
            yield link, sentence[words[first].start : words[n - 1].end]
            first, link = following, words[following - 1].plain
        elif not is_link and _runs_on(words[first:n], word):
            yield link, sentence[words[first].start : words[n - 1].end]
            first, link = n, "and" if word.plain in listed("participles") else ","
    if words:
        yield link, sentence[words[first].start :]


def _starts_clause(before: Sequence[Word], link: Word, word: Word) -> bool:
    if link.plain == "since" and word.plain not in listed("pronouns"):
        return False  # "I have since moved".
    has_speaker = any(each.plain in ("i", "im", "ive", "we") for each in before)
    if link.plain == "and" and not has_speaker and (word.plain == "i" or before[-1].plain == "me"):
        return False  # "My wife and I", "me and my wife".
    if link.plain == "where" and word.plain not in ("i", "we"):
        return False
    if link.plain == "who":
        return is_copular(before) and word.plain.endswith("s")
    if link.plain == "and" and is_copular(before) and word.plain in listed("states"):
        return True
    is_verb = word.text.islower() and (word.plain in listed("verbs") or word.plain.endswith("ed"))
    if link.plain == "," and word.plain in listed("participles"):
        return True
    return is_verb or word.plain in listed("pronouns") or (word.plain == "the" and link.plain != "and")


def has_own_subject(words: Sequence[Word]) -> bool:
    """Whether it opens as "Zoe is 7" does."""
    if len(words) < 3 or words[1].plain not in listed("third_person_verbs"):
        return False
    return words[0].text.isalpha() and words[0].plain not in listed("verbs") | listed("subordinators") | {"which"}


def _has_verb(words: Sequence[Word]) -> bool:
    return any(word.plain in listed("third_person_verbs") or word.plain in ("i", "im", "ive") for word in words[:3])


def is_copular(words: Sequence[Word]) -> bool:
    plains = [word.plain for word in words[:2]]
    return plains[0] == "im" or plains == ["i", "am"]


def _runs_on(before: Sequence[Word], word: Word) -> bool:
    """Whether a second "I" starts a clause with no sign before it: "i live in ohio i work nights"."""
    if word.plain in listed("participles"):
        return is_copular(before) and len(before) > 2 and any(each.plain in ("a", "an") for each in before[:3])
    own = ("i", "im", "ive")
    is_second = word.plain in own and len(before) > 3 and any(each.plain in own for each in before[:-2])
    return is_second and before[-1].plain not in listed("subordinators") | listed("conjunctions")
