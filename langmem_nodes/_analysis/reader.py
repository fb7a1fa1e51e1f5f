"""Deciding, clause by clause, what in a sentence is worth a record.

The grammar parses a clause, and rules out what is not asserted. The model decides on the rest, with the grammar's
reading among its inputs. Only a plain wording in a short message is kept without asking it.
"""

import logging
import re
import time
from dataclasses import dataclass, replace
from itertools import takewhile

from langmem_nodes._analysis import pronouns, statement_model
from langmem_nodes._analysis.boundaries import find_boundaries
from langmem_nodes._analysis.clauses import Clause, clauses
from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.language_id import OTHER, language_of
from langmem_nodes._analysis.prose import mask_quotes
from langmem_nodes._analysis.readings import readings_if_able, sure_from
from langmem_nodes._analysis.statement_model import Judgement, StatementModel
from langmem_nodes._text.dates import has_time_words
from langmem_nodes._text.sentences import sentences
from langmem_nodes.errors import SetupError, UnavailableError
from langmem_nodes.records import Kind

logger = logging.getLogger(__name__)

_IMPORTANCE = {Kind.PREFERENCE: 0.6, Kind.DECISION: 0.6}
_USUAL_IMPORTANCE = 0.5
_HEALTH_IMPORTANCE = 0.85
_DOUBTFUL_IMPORTANCE = 0.4
_VITAL_IMPORTANCE = 0.7
_RETRY_SECONDS = 300
_SHORT_MESSAGE = 160
_BRIEF_MESSAGE = 90
_BRIEF_SENTENCES = 2
_LONGEST_CLAUSE = 400
_MOST_JUDGEMENTS = 48
"""For one message. Past it the grammar decides alone, so that a pasted book does not cost an embedding a clause."""
_NEVER_LASTING = frozenset({"condition", "reports"})
_SELDOM_LASTING = frozenset({"other", "momentary"})
"""Its subject is a word such as "this" or "you", or something short-lived such as "my question"."""
_NO_STATEMENT = ("reported", "fiction", "code", "incomplete", "manages")
_IN_TIME = frozenset({"past", "perfect", "future", "progressive", "dated", "bare"})
"""A clause with none of these tells of nothing that happened or was settled."""
_SETTLED = frozenset({"future", "option", "group"})
_QUESTION = re.compile(r"[?？؟][^\w?？؟]*$")
_DETAIL = re.compile(r"\d|(?<=\w )(?!I\b)[\"“]?[A-Z]")
"""A number or a name."""
_LAST_COMMA = re.compile(r"[,，、;]|\s(?=¿)")


@dataclass(frozen=True, slots=True)
class Reading:
    """A clause, and the record that it is worth."""

    clause: Clause
    kind: Kind | None = None
    importance: float = 0
    about: str | None = None
    topic: str | None = None
    doubt: float = 0
    """In a long message, by how much its score falls short of certain."""


class Models:
    """The statement models of one set-up. While an embedder cannot be loaded, they judge nothing."""

    def __init__(self, *, multilingual: bool = False) -> None:
        from langmem_nodes._text.embeddings import MULTILINGUAL_MODEL, LocalEmbeddings

        self.english = StatementModel(statement_model.ENGLISH, LocalEmbeddings())
        self.multilingual = None
        if multilingual:
            self.multilingual = StatementModel(statement_model.MULTILINGUAL, LocalEmbeddings(MULTILINGUAL_MODEL))
        self._failures: dict[StatementModel, tuple[float, str]] = {}

    @property
    def outage(self) -> str | None:
        """Why a model could not be used when it was last needed."""
        return next((error for _, error in list(self._failures.values())), None)

    def judge(self, model: StatementModel, text: str, clause: Clause | None = None) -> Judgement | None:
        retry_at, _ = self._failures.get(model, (0, ""))
        if time.monotonic() < retry_at:
            return None
        try:
            judgement = model.judge(text, clause)
        except (UnavailableError, SetupError) as error:
            logger.warning("Extraction goes by the grammar alone: %s", error)
            self._failures[model] = (time.monotonic() + _RETRY_SECONDS, str(error))
            return None
        self._failures.pop(model, None)
        return judgement


class Reader:
    """Reads the sentences of one message. With no `models`, it goes by the grammar alone."""

    def __init__(self, models: Models | None, message: str = "", *, answers_advice: bool = False) -> None:
        self._models = models
        self._is_short = len(message) <= _SHORT_MESSAGE
        self._sentences = len(sentences(message))
        self.is_brief = len(message) <= _BRIEF_MESSAGE or (self._is_short and self._sentences <= _BRIEF_SENTENCES)
        self._is_hasty = self._is_short and message.islower()
        self._is_foreign = self._sentences > 1 and language_of(mask_quotes(message[:_LONGEST_CLAUSE])) == OTHER
        self.requests = bool(grammar("en").cue("sets_task").search(message))
        # Most of what a long request for work says of its writer is about that work, and ends with it. So is most of a
        # long answer to the assistant's advice.
        is_work = self.requests or answers_advice
        self._sets_task = bool(grammar("en").cue("sets_sum").search(message)) if self._is_short else is_work
        self._answers_advice = answers_advice
        self._asks = bool(_QUESTION.search(message))
        self._known: dict[str, list[Reading]] = {}
        self._judgements_left = _MOST_JUDGEMENTS

    def read(self, sentence: str) -> list[Reading]:
        """One reading for each clause."""
        if sentence not in self._known:
            masked = mask_quotes(sentence)
            language = language_of(masked, among_others=self._is_foreign)
            if language == "en":
                parts = clauses(sentence, tuple(find_boundaries(masked)))
                self._known[sentence] = [self._read_english(sentence, clause) for clause in parts]
            else:
                self._known[sentence] = self._read_other(sentence, has_grammar=language != OTHER)
        return self._known[sentence]

    def read_whole(self, sentence: str) -> Reading | None:
        """The clauses of a sentence as one statement, for when none is worth a record by itself.

        In "Sushi, I can't get enough of it", one clause names the thing and the other says what it is to the writer.
        """
        parts = [reading.clause for reading in self.read(sentence)]
        parts = list(takewhile(lambda clause: "question" not in clause.features, parts))
        if len(parts) < 2 or not self._is_short or self._sets_task or self.requests or not self._models:
            return None
        text = without_lead_in(sentence, 0, parts[-1].end)
        if language_of(mask_quotes(text)) != "en" or not _is_own(text):
            return None
        if any(c.features & {"unreal", "hedge", *_NEVER_LASTING} or _is_one_off(text, c) for c in parts):
            return None
        if _is_no_statement(text) or not any(c.features & {"other", "refers_back"} for c in parts[1:]):
            return None
        judgement = self._judge(self._models.english, text, next((c for c in parts if c.kind), parts[0]))
        if not judgement or judgement.score < self._models.english.threshold("careful"):
            return None
        return _by_model(Clause(parts[-1].end - len(text), parts[-1].end, "", "", parts[-1].features), judgement)

    def is_name(self, word: str) -> bool:
        """Whether a word is a given name. "Beginner here" has a capital too, so the model is asked without it."""
        found = readings_if_able(f"im {word.lower()}") if self._models else ()
        return any(each.chances["name"] >= sure_from() for each in found)

    def _read_english(self, sentence: str, clause: Clause) -> Reading:
        text = f"{clause.elided} {without_lead_in(sentence, clause.start, clause.end)}".strip()
        if _is_one_off(text, clause):
            return Reading(clause)
        if grammar("en").cue("wants_help").search(mask_quotes(text)):
            return Reading(replace(clause, features=clause.features | {"request"}))
        # In a message of one short sentence the grammar is right about what it recognises.
        is_trusted = clause.kind is not None and self._is_short and self._sentences == 1
        needs_model = not (is_trusted and _is_vital(clause)) if clause.kind else self._may_last(text, clause)
        if not (self._models and needs_model):
            return _by_grammar(clause)
        model = self._models.english
        if not (judgement := self._judge(model, text, clause)):
            return _by_grammar(clause)
        if not is_trusted and judgement.score < model.threshold(self._standard(text, clause, judgement)):
            return Reading(clause)
        if self.requests and not (clause.kind or judgement.is_health) and _is_under_way(clause):
            return Reading(clause)
        reading = _by_grammar(clause) if clause.kind else _by_model(clause, judgement)
        if reading.kind is Kind.EVENT and grammar("en").cue("gains_pet").match(text):
            reading = replace(reading, kind=Kind.FACT)  # From then on, they have it.
        if judgement.is_health and judgement.score >= model.threshold("usual"):
            # To the grammar, "I use a wheelchair" is a habit like any other.
            return replace(reading, importance=max(reading.importance, _HEALTH_IMPORTANCE))
        has_number = any(map(str.isdigit, clause.value))
        is_definite = _is_definite(clause) and (has_number or judgement.score >= model.threshold("usual"))
        if self.is_brief or _is_vital(clause) or is_definite:
            return reading
        if judgement.score < model.threshold("careful"):
            reading = replace(reading, importance=_DOUBTFUL_IMPORTANCE)
        return replace(reading, doubt=max(0, model.threshold("strict") - judgement.score))

    def _standard(self, text: str, clause: Clause, judgement: Judgement) -> str:
        """The name of the threshold that a clause must reach."""
        if clause.kind and self._sets_task and "scene" in clause.features:
            return "careful"
        if _is_vital(clause) or clause.kind is Kind.THOUGHT or (clause.kind and self._is_hasty):
            return "recognised"
        if not clause.kind and self._is_unlikely(text, clause):
            return "usual" if self._is_hasty and _is_own(text) else "sure"
        # A reason in the past tense mostly explains a passing matter: "because I missed the bus".
        if {"subordinate", "past"} <= clause.features:
            return "sure"
        if judgement.is_health and _is_own(text):
            return "usual"
        if not clause.kind and (self._sets_task or _is_impersonal(text, clause, judgement)):
            return "strict" if self._sentences == 1 and not self._sets_task else "sure"
        if clause.features & _SELDOM_LASTING:
            return "careful" if self._is_hasty else "strict"
        if self._is_hasty or (self._is_short and self._sentences == 1):
            return self._standard_alone(text, clause)
        return self._standard_among_others(text, clause)

    def _standard_among_others(self, text: str, clause: Clause) -> str:
        """For a clause of a longer message, where most of what is said is a remark on a little news."""
        if self._answers_advice and self._is_short and not clause.kind:
            return "strict"
        leans = bool(grammar("en").cue("points_away").search(mask_quotes(text))) or not (clause.kind or _is_own(text))
        if self.is_brief and not leans:
            return "recognised" if clause.kind and "speaker" not in clause.features else "usual"
        # News tells of something that happened, or has a time, a name or a number.
        happened = {"past", "speaker"} <= clause.features
        has_detail = _is_own(text) and (has_time_words(text) or bool(_DETAIL.search(text)))
        if not (happened or has_detail or _is_definite(clause)) or (leans and self._sets_task):
            return "strict"
        return "lenient" if happened and not (leans or self._sets_task) else "usual"

    def _standard_alone(self, text: str, clause: Clause) -> str:
        """For a clause that is most of what its message says. Typed in haste, it is cut and read less surely."""
        has_subject = bool(clause.features & {"speaker", "kin"}) and "bare" not in clause.features
        if not has_subject and grammar("en").cue("points_away").search(mask_quotes(text)):
            return "strict"
        if not (has_subject or _is_own(text) or "habit" in clause.features):
            # "huge jazz fan" lasts, but most such scraps are search words or orders.
            return "usual" if self._is_hasty else "careful"
        is_for_request = self._asks and not (self._is_hasty and has_subject)
        return "usual" if is_for_request or not clause.features.isdisjoint({"seeks", "vague"}) else "lenient"

    def _may_last(self, text: str, clause: Clause) -> bool:
        """Whether a clause that the grammar does not recognise is worth an embedding."""
        if not clause.asserted or clause.features & _NEVER_LASTING or len(text) > _LONGEST_CLAUSE:
            return False
        if _is_no_statement(text) or pronouns.opens_with_pronoun(text) or {"can", "always"} <= clause.features:
            return False
        if (self._sets_task or self.requests) and not clause.features.isdisjoint({"unsure", "seeks"}):
            return False
        return _is_own(text) or not self._is_unlikely(text, clause)

    def _is_unlikely(self, text: str, clause: Clause) -> bool:
        """Whether clauses of its form are nearly all remarks, headings or steps, so that the model must be sure."""
        if clause.features & _SELDOM_LASTING and not grammar("en").cue("mine").search(text):
            return True
        if "unsure" in clause.features or ("seeks" in clause.features and self._asks):
            return True
        if self._is_short or text.casefold().startswith(("my ", "our ", "been ")):
            return False
        # "Went to Cork on Friday" leaves out its "I".
        is_terse = "bare" in clause.features and bool(clause.features & {"past", "since"})
        return bool("bare" in clause.features and clause.link) or not (_is_own(text) or is_terse)

    def _read_other(self, sentence: str, *, has_grammar: bool) -> list[Reading]:
        parsed = [_by_grammar(clause) for clause in clauses(sentence)]
        model = self._models and self._models.multilingual
        if not model or any(reading.kind for reading in parsed):
            return parsed
        end = len(sentence)
        if _QUESTION.search(sentence):
            # "Je suis végane, que cuisiner ?" states something before it asks.
            end = max((comma.start() for comma in _LAST_COMMA.finditer(sentence)), default=0)
        stated = [reading.clause for reading in parsed if reading.clause.start < end] if has_grammar else []
        if not 0 < end <= _LONGEST_CLAUSE or any(c.features & {"unreal", "condition", "reports"} for c in stated):
            return parsed
        judgement = self._judge(model, sentence[:end])
        # Beside a question, most of what is said is a reply or sets the scene.
        standard = "sure" if self._asks or end < len(sentence) else "usual" if self._is_short else "strict"
        if not judgement or judgement.score < model.threshold(standard):
            return parsed
        return [_by_model(Clause(0, end, "", "", frozenset()), judgement)]

    def _judge(self, model: StatementModel, text: str, clause: Clause | None = None) -> Judgement | None:
        self._judgements_left -= 1
        return self._models.judge(model, text, clause) if self._models and self._judgements_left >= 0 else None


def without_lead_in(sentence: str, start: int, end: int) -> str:
    opening = grammar("en").cue("lead_in").match(sentence, start, end)
    return sentence[opening.end() if opening else start : end].lstrip()


def _is_no_statement(text: str) -> bool:
    return any(grammar("en").cue(name).search(mask_quotes(text)) for name in _NO_STATEMENT)


def _is_own(text: str) -> bool:
    return bool(grammar("en").cue("first_person").search(mask_quotes(text)))


def _is_impersonal(text: str, clause: Clause, judgement: Judgement) -> bool:
    """Whether it is about a thing or a stranger, as a piece of general knowledge is."""
    return not _is_own(text) and (judgement.about == "thing" or bool(clause.features & {"definite", "named"}))


def _is_vital(clause: Clause) -> bool:
    """Whether the grammar found a name, a home, a job, a health matter, a choice, an instruction or a task."""
    if not (clause.kind and clause.frame):
        return False
    is_important = clause.frame.importance >= _VITAL_IMPORTANCE
    return is_important or clause.kind is Kind.TASK or not clause.features.isdisjoint({"one", "choice"})


def _is_definite(clause: Clause) -> bool:
    """Whether the grammar recognises it, and finds a name or a number in its value."""
    return clause.kind is not None and "concrete" in clause.features


def _is_under_way(clause: Clause) -> bool:
    """Before a request, such a clause only sets the scene: "I'm planning a trip. What should I pack?"."""
    return "since" not in clause.features and bool(clause.features & {"seeks", "progressive", "future"})


def _is_one_off(text: str, clause: Clause) -> bool:
    """Whether a wish or a promise is limited to the work in hand: "no emojis in this reply", "I'll add those tests"."""
    # The cues backtrack on an endless clause, which is too long to be saved anyway.
    rules, text = grammar("en"), text[: 5 * _LONGEST_CLAUSE]
    if rules.cue("standing").search(text):
        return False
    if "choice" not in clause.features and "dated" not in clause.features and rules.cue("next_step").match(text):
        return True
    if "bare" in clause.features and rules.cue("one_off_order").search(text):
        return True
    return clause.kind in (Kind.PREFERENCE, None) and bool(rules.cue("one_off").search(text))


def _by_grammar(clause: Clause) -> Reading:
    if not (clause.kind and clause.frame):
        return Reading(clause)
    about = "user" if "speaker" in clause.features else "other" if "person" in clause.features else "thing"
    return Reading(clause, clause.kind, clause.frame.importance, about, clause.frame.attribute or None)


def _by_model(clause: Clause, judgement: Judgement) -> Reading:
    kind = Kind.THOUGHT if "hedge" in clause.features else judgement.kind
    if kind in (Kind.EVENT, Kind.DECISION) and clause.frame and clause.features.isdisjoint(_IN_TIME):
        kind = Kind.FACT
    elif kind is Kind.TASK and "negative" in clause.features:
        kind = Kind.FACT  # "I don't need to renew it" is nothing to be done.
    elif kind in (Kind.FACT, Kind.EVENT) and clause.features & {*_SETTLED, "dated", "negative"} == _SETTLED:
        kind = Kind.DECISION  # With no date, "we will use Stripe" is what was settled, and not something to come.
    elif kind is Kind.FACT and "future" in clause.features and "negative" not in clause.features:
        kind = Kind.EVENT  # "I will move to Lima" is not yet what is known of the speaker.
    if judgement.is_health:
        return Reading(clause, kind, _HEALTH_IMPORTANCE, judgement.about, statement_model.HEALTH)
    return Reading(clause, kind, _IMPORTANCE.get(kind, _USUAL_IMPORTANCE), judgement.about)
