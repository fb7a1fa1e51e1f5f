"""Scoring recall on an app's own conversations: how much of what must reach the prompt does. See docs/evaluation.md."""

import json
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from langchain_core.documents import Document
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from langmem_nodes._api.memory import Memory
from langmem_nodes._api.scope import MemoryScope
from langmem_nodes._core import arguments, text_files
from langmem_nodes._core.times import parse_time
from langmem_nodes._recall.renderer import letters
from langmem_nodes.errors import InputError
from langmem_nodes.records import Action, Kind, Record

_QUOTED = re.compile("“(.*?)”")
_OUTDATED = re.compile(r" \[outdated: “(.*?)”\]")
_WORD = re.compile(r"[^\W_\u0e00-\u0eff\u3040-\u9fff]+|[^\W_]")
"""In a script without spaces, any sign may end a word."""
_LARGEST_FILE = 100 * 2**20
_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant"}
_FAULTS = {
    "extra_forbidden": "there is no such key. If it is part of a text with a colon or a comma, put the text in quotes",
    "missing": "this key is missing",
    "model_type": "write keys and their values here",
}
_STEPS = ("status", "tier", "not_needed", "search", "relevance", "budget", "shown")


def _has_words(text: str) -> str:
    if not letters(text):
        raise ValueError(f"{text!r} has no letters or digits to look for")
    return text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text


def _time(given: object) -> datetime | None:
    if given is None or str(given).strip() in ("", "null", "~"):
        return None
    try:
        time = parse_time(str(given))
    except ValueError as error:
        raise ValueError(f"{arguments.show(given)} {error}") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _role(given: object) -> str:
    return _ROLES.get(str(given).strip().lower(), str(given))


def _message(given: object) -> object:
    """A message may be a string, `{assistant: text}`, or in OpenAI's form with `content`."""
    if not isinstance(given, dict):
        return {"text": given}
    if len(given) == 1 and (role := _role(*given)) in _ROLES:
        return {"role": role, "text": next(iter(given.values()))}
    return {"text" if key == "content" and "text" not in given else key: value for key, value in given.items()}


_Words = Annotated[
    list[Annotated[str, AfterValidator(_has_words)]],
    BeforeValidator(lambda given: given if isinstance(given, list) else [given]),
]
_Time = Annotated[datetime | None, BeforeValidator(_time)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Message(_Part):
    text: str
    role: Annotated[Literal["user", "assistant"], BeforeValidator(_role)] = "user"
    name: str | None = None


class Thread(_Part):
    messages: list[Annotated[Message, BeforeValidator(_message)]]
    at: _Time = None


class Question(_Part):
    text: Annotated[str, AfterValidator(_not_blank)]
    evidence: _Words = []
    forbidden: _Words = []
    outdated: _Words = []
    kind: str = "all"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.evidence or self.forbidden or self.outdated):
            raise ValueError("give it `evidence`, `forbidden` or `outdated`")
        return self


class User(_Part):
    threads: list[Thread] = []
    questions: list[Question] = Field(min_length=1)
    user: str | None = None


class Cases(_Part):
    """A file of conversations and questions."""

    users: list[User] = Field(min_length=1)
    budget: int = Field(default=1000, gt=0)
    now: _Time = None
    documents: dict[str, str] = {}


@dataclass(frozen=True, slots=True)
class Miss:
    text: str
    reason: str


@dataclass(frozen=True, slots=True)
class Answer:
    """How one question fared."""

    user: str
    question: Question
    score: float
    tokens: int
    seconds: float
    misses: list[Miss]


def read(path: Path) -> Cases:
    import yaml

    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _LARGEST_FILE:
        raise InputError(f"{path} is larger than {_LARGEST_FILE // 2**20} MB. Split it by user.")
    text = text_files.decode(data)
    if problem := text_files.undecoded(text):
        raise InputError(f"{path}, line {problem[0]}: {problem[1]} Save the file as UTF-8.")
    is_json = path.suffix.lower() == ".json"
    try:
        # Every value is read as text, so that "no" and 007 stay what was typed.
        if not is_json and any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)):
            raise ValueError("aliases (*name) are not allowed, so write the value out")
        cases = json.loads(text) if is_json else yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fix = "Use plain spaces, and put a text that has a colon or a question mark in quotes."
        raise InputError(f"{path} cannot be read at line {line}: {error.problem}. {fix}") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as {'JSON' if is_json else 'YAML'}: {error}") from None
    try:
        return Cases.model_validate(cases)
    except ValidationError as error:
        # A misspelled key also leaves the right one missing, and is the more useful of the two to name.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        place = " ".join(str(part + 1) if isinstance(part, int) else part for part in first["loc"]) or "the top"
        fault = _FAULTS.get(first["type"]) or first["msg"].removeprefix("Value error, ")
        raise InputError(f"{path}, at {place}: {fault}. docs/evaluation.md has the format.") from None


def evaluate(
    cases: Cases, memory: Memory, progress: Callable[[int, int], object] = lambda done, total: None
) -> Iterator[Answer]:
    """Give the conversations to an empty memory, and ask each question."""
    memory.shared().add_documents(Document(text, metadata={"source": name}) for name, text in cases.documents.items())
    for number, user in enumerate(cases.users, 1):
        # Two entries with one name stay two users.
        scope = memory.user(user.user if user.user and _is_unique(user, cases) else f"user {number}")
        for index, thread in enumerate(user.threads):
            messages = [_as_dict(message) for message in thread.messages]
            for receipt in scope.observe(messages, thread_id=f"thread-{index}", at=thread.at):
                if receipt.action is Action.FAILED:
                    raise InputError(f"Thread {index + 1} of user {number} was not saved: {receipt.reason}")
        stored = [(letters(record.text), record) for record in scope.records(kinds=Kind, status=None)]
        if number == 1:
            # A process's first recall loads the tokenizer, which would be timed against the first set-up alone.
            memory.shared().context("What did we decide?")
        for question in user.questions:
            yield _answer(scope, user.user or str(number), question, cases.budget, stored)
        progress(number, len(cases.users))


def summary(answers: Sequence[Answer]) -> dict[str, Any]:
    """The score from 0 to 100, in all and by kind, the mean tokens and the median time."""

    def score(some: Sequence[Answer]) -> float:
        return round(100 * statistics.mean(answer.score for answer in some), 1)

    kinds = sorted({answer.question.kind for answer in answers})
    return {
        "score": score(answers),
        "questions": len(answers),
        "kinds": {kind: score([answer for answer in answers if answer.question.kind == kind]) for kind in kinds},
        "tokens": round(statistics.mean(answer.tokens for answer in answers)),
        "milliseconds": round(1000 * statistics.median(answer.seconds for answer in answers), 1),
    }


def _is_unique(user: User, cases: Cases) -> bool:
    return sum(other.user == user.user for other in cases.users) == 1


def _as_dict(message: Message) -> dict[str, str]:
    return {"role": message.role, "content": message.text} | ({"name": message.name} if message.name else {})


def _answer(
    scope: MemoryScope, user: str, question: Question, budget: int, stored: Sequence[tuple[str, Record]]
) -> Answer:
    started = time.perf_counter()
    block = scope.context(question.text, max_tokens=budget)
    seconds, shown = time.perf_counter() - started, _QUOTED.findall(block.text)
    missing = [words for words in question.evidence if not holds(shown, words)]
    leaked = [words for words in question.forbidden if holds(shown, words)]
    stale = [words for words in question.outdated if _is_shown_as_current(block.text, words)]
    score = 0.0 if leaked or stale else 1 - len(missing) / max(1, len(question.evidence))
    misses = [Miss(words, "It is forbidden, and is in the block.") for words in leaked]
    misses += [Miss(words, "It is in the block, and is not marked as outdated.") for words in stale]
    for words in missing:
        holders = [record for text, record in stored if letters(words) in text and holds([record.text], words)]
        misses.append(Miss(words, _reason(scope, question.text, budget, holders)))
    return Answer(user, question, score, block.tokens, seconds, misses)


def _is_shown_as_current(block: str, words: str) -> bool:
    for line in block.splitlines():
        is_marked = "” [outdated]" in line or holds(_OUTDATED.findall(line), words)
        if not is_marked and holds(_QUOTED.findall(line), words):
            return True
    return False


def holds(texts: Sequence[str], words: str) -> bool:
    """Whether a text has these words whole, whatever stands between them: "15" is not in "150"."""
    wanted = letters(words)
    for text in texts:
        if wanted in (joined := letters(text)):
            ends = {0, *accumulate(len(letters(word)) for word in _WORD.findall(text))}
            if any(joined.startswith(wanted, start) and start + len(wanted) in ends for start in ends):
                return True
    return False


def _reason(scope: MemoryScope, query: str, budget: int, holders: Sequence[Record]) -> str:
    """What became of the record with the words that got furthest."""
    explained = [scope.explain(query, record.id, max_tokens=budget) for record in holders[-3:]]
    if not explained:
        return "No record, message or document has these words."
    furthest = max(explained, key=lambda each: _STEPS.index(each.step))
    return "Its message is in the block, but not these words unbroken." if furthest.included else furthest.reason
