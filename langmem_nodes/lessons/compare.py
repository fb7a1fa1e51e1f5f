"""Whether two lessons give the same advice, opposite advice, or neither. Pure."""

from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from langmem_nodes.lessons.form import clauses, statements
from langmem_nodes.lessons.wording import cue, meaning, opposites
from langmem_nodes.text.language import detect

Terms = frozenset[str]


class Stance(StrEnum):
    SAME = "same"
    CONFLICT = "conflict"
    UNRELATED = "unrelated"


@dataclass(frozen=True, slots=True)
class _Advice:
    words: tuple[str, ...]
    when: Terms
    do: Terms
    dont: Terms
    first: Terms
    later: Terms


def compare(one: str, other: str, cosine: float = 0.0) -> Stance:
    """In doubt they are unrelated, and both are kept. `cosine` lets a freer paraphrase count as the same."""
    a, b = _read(one), _read(other)
    if not _same_occasion(a, b):
        return Stance.UNRELATED
    if _forbids(a, b) or _forbids(b, a) or _reversed(a, b) or _opposed(a, b):
        return Stance.CONFLICT
    if _numbers(a.do) != _numbers(b.do):
        rest = _dice(a.do - _numbers(a.do), b.do - _numbers(b.do))
        return Stance.CONFLICT if _numbers(a.do) and _numbers(b.do) and rest == 1 else Stance.UNRELATED
    if _swapped(a, b) or bool(a.do) != bool(b.do):
        return Stance.UNRELATED
    shared = overlap(one, other)
    return Stance.SAME if shared >= 0.75 or (shared >= 0.5 and cosine >= 0.8) else Stance.UNRELATED


def overlap(one: str, other: str) -> float:
    return _dice(frozenset(_read(one).words), frozenset(_read(other).words))


@lru_cache(maxsize=1024)
def _read(text: str) -> _Advice:
    code = detect(text)
    found: dict[str, set[str]] = {name: set() for name in ("when", "do", "dont", "first", "later")}
    for statement in statements(text.replace("’", "'"), code):
        for clause in clauses(statement, code):
            _read_clause(clause, code, found)
    do, dont = found["do"], found["dont"]
    if then := cue(code, "before").search(text):
        head, tail = set(meaning(text[: then.start()])), set(meaning(text[then.end() :]))
        if not found["first"] and not found["later"]:
            found["first"], found["later"] = head - found["when"], tail
    first, later = found["first"] or (do if found["later"] else set()), found["later"] or do
    return _Advice(tuple(meaning(text)), *map(frozenset, (found["when"], do, dont - do, first - later, later - first)))


def _read_clause(clause: str, code: str, found: dict[str, set[str]]) -> None:
    # "Never deploy before testing" asks for the same order as "Test before deploying".
    negated = bool(cue(code, "negation").search(clause))
    if condition := cue(code, "condition").search(clause):
        found["when"].update(meaning(clause[condition.end() :]))
        clause = clause[: condition.start()]
        negated = bool(cue(code, "negation").search(clause))
    for name in ("before", "after"):
        if link := cue(code, name).search(clause):
            head, tail = meaning(clause[: link.start()]), meaning(clause[link.end() :])
            forward = (name == "before") != negated
            found["first"].update(head if forward else tail)
            found["later"].update(tail if forward else head)
            found["when"].update(tail if negated or name == "after" else ())
            found["dont" if negated else "do"].update(head)
            return
    rejected = cue(code, "rejection").search(clause)
    head_text, tail_text = (clause[: rejected.start()], clause[rejected.end() :]) if rejected else (clause, "")
    denial = cue(code, "negation").search(head_text)
    found["do"].update(meaning(head_text[: denial.start()] if denial else head_text))
    found["dont"].update(meaning(head_text[denial.end() :]) if denial else ())
    found["do" if denial else "dont"].update(meaning(tail_text))


def _same_occasion(a: _Advice, b: _Advice) -> bool:
    if not a.when or not b.when:
        return True
    if (_numbers(a.when) and _numbers(b.when) and _numbers(a.when) != _numbers(b.when)) or _contrary(a.when, b.when):
        return False
    return max(_covered(a.when, frozenset(b.words)), _covered(b.when, frozenset(a.words))) > 0.5


def _forbids(a: _Advice, b: _Advice) -> bool:
    """Whether `a` warns against what `b` recommends."""
    if a.first and b.first and a.first & b.first:
        return False
    if a.first and a.dont & a.later and a.dont & b.later:
        return False
    # "Never retry blindly" leaves room for "Retry with backoff", and "Never deploy without tests" for both words.
    wanted = b.do | (b.when if a.dont & b.do else frozenset())
    return _covered(a.dont, wanted) > 0.6 and not (a.do and _covered(a.do, b.do) == 1 and not b.dont)


def _reversed(a: _Advice, b: _Advice) -> bool:
    crossed = min(_covered(a.first, b.later), _covered(a.later, b.first))
    recrossed = min(_covered(b.first, a.later), _covered(b.later, a.first))
    return max(crossed, recrossed) >= 0.5 and not (a.first & b.first and a.later & b.later)


def _opposed(a: _Advice, b: _Advice) -> bool:
    return _contrary(a.do, b.do) and _dice(frozenset(a.words), frozenset(b.words)) >= 0.5


def _contrary(a: Terms, b: Terms) -> bool:
    only_a, only_b = a - b, b - a
    return any((x <= only_a and y <= only_b) or (y <= only_a and x <= only_b) for x, y in opposites())


def _swapped(a: _Advice, b: _Advice) -> bool:
    """One sentence with a word or two exchanged is about something else: "Validate dates", "Validate prices"."""
    only_a, only_b = set(a.words) - set(b.words), set(b.words) - set(a.words)
    if not only_a or not only_b:
        return False
    return _frame(a.words, only_a) == _frame(b.words, only_b)


def _frame(words: tuple[str, ...], own: set[str]) -> list[str]:
    blanked = ["" if word in own else word for word in words]
    return [word for word, previous in zip(blanked, [None, *blanked], strict=False) if word or previous != ""]


def _numbers(terms: Terms) -> Terms:
    return frozenset(term for term in terms if term[0].isdigit())


def _covered(part: Terms, whole: Terms) -> float:
    return len(part & whole) / len(part) if part else 0.0


def _dice(a: Terms, b: Terms) -> float:
    return 2 * len(a & b) / (len(a) + len(b)) if a or b else 0.0
