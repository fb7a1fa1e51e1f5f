"""Deciding, clause by clause, what in a sentence is worth a record.

The grammar parses a clause, and rules out what is not asserted. The model decides on the rest, with the grammar's
reading among its inputs. Only a plain wording in a short message is kept without asking it.
"""

import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import TypeVar

from langmem_nodes._analysis import pronouns, statement_model
from langmem_nodes._analysis.boundaries import find_boundaries
from langmem_nodes._analysis.clauses import Clause, clauses
from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.language_id import OTHER, language_of
from langmem_nodes._analysis.openings import without_handed
from langmem_nodes._analysis.prose import mask_quotes
from langmem_nodes._analysis.readings import readings_if_able, sure_from
from langmem_nodes._analysis.setting import QUESTION, Setting, is_own, is_vital, leans
from langmem_nodes._analysis.statement_model import Judgement, StatementModel
from langmem_nodes._core.candidates import Said
from langmem_nodes.errors import SetupError, UnavailableError
from langmem_nodes.records import Kind

logger = logging.getLogger(__name__)
T = TypeVar("T")

_IMPORTANCE = {Kind.PREFERENCE: 0.6, Kind.DECISION: 0.6}
_USUAL_IMPORTANCE = 0.5
_HEALTH_IMPORTANCE = 0.85
_DOUBTFUL_IMPORTANCE = 0.4
_LEAST_CHANCE = {"hasty": 0.15, "single": 0.25, "brief": 0.25, "long": 0.35, "work": 0.5}
"""By the sort of message. A short one has no other clause in which to say it, and talk of work soon goes stale."""
_LEAST_FOR_VITAL, _LIKELY, _SURE = 0.05, 0.5, 0.8
_RETRY_SECONDS = 300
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
    """In a long message, by how much its chance falls short of sure."""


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
        return self._try(model, partial(model.judge, text, clause))

    def own_words(self, said: Said) -> Said:
        """The message without a text that it hands over in a way that the grammar does not know."""
        find = partial(without_handed, said.text, lambda rest: self.english.judge(rest, clauses(rest)[0]).is_health)
        text = self._try(self.english, find) if said.role == "user" else None
        return said if text in (None, said.text) else replace(said, text=text or "")

    def _try(self, model: StatementModel, work: Callable[[], T]) -> T | None:
        retry_at, _ = self._failures.get(model, (0, ""))
        if time.monotonic() < retry_at:
            return None
        try:
            result = work()
        except (UnavailableError, SetupError) as error:
            logger.warning("Extraction goes by the grammar alone: %s", error)
            self._failures[model] = (time.monotonic() + _RETRY_SECONDS, str(error))
            return None
        self._failures.pop(model, None)
        return result


class Reader:
    """Reads the sentences of one message. With no `models`, it goes by the grammar alone."""

    def __init__(self, models: Models | None, message: str = "", *, answers_advice: bool = False) -> None:
        self._models = models
        self.setting = Setting(message, answers_advice=answers_advice)
        self._is_foreign = self.setting.sentences > 1 and language_of(mask_quotes(message[:_LONGEST_CLAUSE])) == OTHER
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
        setting = self.setting
        if len(parts) < 2 or not setting.is_short or setting.sets_task or setting.requests or not self._models:
            return None
        text = without_lead_in(sentence, 0, parts[-1].end)
        if language_of(mask_quotes(text)) != "en" or not is_own(text):
            return None
        if any(c.features & {"unreal", "hedge", *_NEVER_LASTING} or _is_one_off(text, c) for c in parts):
            return None
        if _is_no_statement(text) or not any(c.features & {"other", "refers_back"} for c in parts[1:]):
            return None
        head = next((c for c in parts if c.kind), parts[0])
        judgement = self._judge(self._models.english, text, head)
        if not judgement or statement_model.chance_in(setting.features(text, head), judgement) < _LIKELY:
            return None
        return _by_model(Clause(parts[-1].end - len(text), parts[-1].end, "", "", parts[-1].features), judgement)

    def is_name(self, word: str) -> bool:
        """Whether a word is a given name. "Beginner here" has a capital too, so the model is asked without it."""
        found = readings_if_able(f"im {word.lower()}") if self._models else ()
        return any(each.chances["name"] >= sure_from() for each in found)

    def is_judged(self, text: str, clause: Clause) -> bool:
        """Whether the models are asked about an English clause. Its form alone may rule it out."""
        return not (_is_one_off(text, clause) or _wants_help(text)) and self._may_last(text, clause)

    def _may_last(self, text: str, clause: Clause) -> bool:
        if clause.kind:
            return True
        if not clause.asserted or clause.features & _NEVER_LASTING or len(text) > _LONGEST_CLAUSE:
            return False
        if _is_no_statement(text) or pronouns.opens_with_pronoun(text) or {"can", "always"} <= clause.features:
            return False
        if (self.setting.sets_task or self.setting.requests) and not clause.features.isdisjoint({"unsure", "seeks"}):
            return False
        return is_own(text) or not self._is_remark(text, clause)

    def _read_english(self, sentence: str, clause: Clause) -> Reading:
        setting, text = self.setting, wording_of(sentence, clause)
        if _is_one_off(text, clause):
            return Reading(clause)
        if _wants_help(text):
            return Reading(replace(clause, features=clause.features | {"request"}))
        if not self._may_last(text, clause):
            return Reading(clause)
        # In a message of one short sentence the grammar is right about what it recognises.
        is_trusted = clause.kind is not None and setting.is_short and setting.sentences == 1
        if not self._models or (is_trusted and is_vital(clause)):
            return _by_grammar(clause)
        model = self._models.english
        if not (judgement := self._judge(model, text, clause)):
            return _by_grammar(clause)
        chance = statement_model.chance_in(setting.features(text, clause), judgement)
        if not is_trusted and chance < self._least_chance(text, clause, judgement):
            return Reading(clause)
        if setting.requests and not (clause.kind or judgement.is_health) and _is_under_way(clause):
            return Reading(clause)
        reading = _by_grammar(clause) if clause.kind else _by_model(clause, judgement)
        if reading.kind is Kind.EVENT and grammar("en").cue("gains_pet").match(text):
            reading = replace(reading, kind=Kind.FACT)  # From then on, they have it.
        if judgement.is_health and chance >= _LIKELY:
            # To the grammar, "I use a wheelchair" is a habit like any other.
            return replace(reading, importance=max(reading.importance, _HEALTH_IMPORTANCE))
        if setting.is_brief or is_vital(clause) or _is_definite(clause):
            return reading
        if chance < _LIKELY:
            reading = replace(reading, importance=_DOUBTFUL_IMPORTANCE)
        return replace(reading, doubt=max(0, _SURE - chance))

    def _least_chance(self, text: str, clause: Clause, judgement: Judgement) -> float:
        """The more a miss would cost, the smaller the chance from which a clause is kept."""
        if is_vital(clause) or clause.kind is Kind.THOUGHT:
            return _LEAST_FOR_VITAL
        setting, least = self.setting, _LEAST_CHANCE[self.setting.sort]
        if clause.kind:
            return _LEAST_CHANCE["hasty"] if _is_definite(clause) and not setting.sets_task else least
        if judgement.is_health and is_own(text):
            return min(least, _LEAST_CHANCE["brief"])
        has_subject = bool(clause.features & {"speaker", "kin"}) and "bare" not in clause.features
        if setting.is_hasty:
            # "huge jazz fan" lasts, but most such scraps are search words or orders.
            return least if has_subject else _LEAST_CHANCE["brief"]
        # A mistake here is general knowledge, or means nothing by itself.
        dangles = "other" in clause.features or grammar("en").cue("dangling").match(text.replace("’", "'"))
        if dangles or _is_impersonal(text, clause, judgement):
            return _SURE
        return least if has_subject and not leans(text) and "subordinate" not in clause.features else _LIKELY

    def _is_remark(self, text: str, clause: Clause) -> bool:
        """For a clause that is not about its writer: whether those of its form are all remarks, headings or steps."""
        if clause.features & {*_SELDOM_LASTING, "unsure"} or ("seeks" in clause.features and self.setting.asks):
            return True
        if self.setting.is_short or text.casefold().startswith("been "):
            return False
        # "Went to Cork on Friday" leaves out its "I".
        return bool(clause.link) or not ("bare" in clause.features and clause.features & {"past", "since"})

    def _read_other(self, sentence: str, *, has_grammar: bool) -> list[Reading]:
        parsed = [_by_grammar(clause) for clause in clauses(sentence)]
        model = self._models and self._models.multilingual
        if not model or any(reading.kind for reading in parsed):
            return parsed
        end = len(sentence)
        if QUESTION.search(sentence):
            # "Je suis végane, que cuisiner ?" states something before it asks.
            end = max((comma.start() for comma in _LAST_COMMA.finditer(sentence)), default=0)
        stated = [reading.clause for reading in parsed if reading.clause.start < end] if has_grammar else []
        if not 0 < end <= _LONGEST_CLAUSE or any(c.features & {"unreal", "condition", "reports"} for c in stated):
            return parsed
        judgement = self._judge(model, sentence[:end])
        # Beside a question, most of what is said is a reply or sets the scene.
        asks = self.setting.asks or end < len(sentence)
        standard = "sure" if asks else "usual" if self.setting.is_short else "strict"
        if not judgement or judgement.score < model.threshold(standard):
            return parsed
        return [_by_model(Clause(0, end, "", "", frozenset()), judgement)]

    def _judge(self, model: StatementModel, text: str, clause: Clause | None = None) -> Judgement | None:
        self._judgements_left -= 1
        return self._models.judge(model, text, clause) if self._models and self._judgements_left >= 0 else None


def wording_of(sentence: str, clause: Clause) -> str:
    """The clause as it is judged: with the subject that it shares, and without "Well," in front."""
    return f"{clause.elided} {without_lead_in(sentence, clause.start, clause.end)}".strip()


def without_lead_in(sentence: str, start: int, end: int) -> str:
    opening = grammar("en").cue("lead_in").match(sentence, start, end)
    return sentence[opening.end() if opening else start : end].lstrip()


def _is_no_statement(text: str) -> bool:
    return any(grammar("en").cue(name).search(mask_quotes(text)) for name in _NO_STATEMENT)


def _is_impersonal(text: str, clause: Clause, judgement: Judgement) -> bool:
    """Whether it tells of a thing or a stranger, as a piece of general knowledge does."""
    is_other = judgement.about == "thing" or "named" in clause.features or text.startswith("The ")
    return is_other and not is_own(text) and judgement.kind not in (Kind.DECISION, Kind.INSIGHT)


def _wants_help(text: str) -> bool:
    return bool(grammar("en").cue("wants_help").search(mask_quotes(text)))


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
