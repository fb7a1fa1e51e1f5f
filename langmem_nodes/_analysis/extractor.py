"""The default extractor: from a message to the statements in it that are worth remembering.

own sentences (`prose`) → clauses, each judged (`reader`) → statements (`joining`, `standalone`) → candidates
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from langmem_nodes._analysis import pronouns, standalone
from langmem_nodes._analysis.answers import is_about_another
from langmem_nodes._analysis.clauses import clauses
from langmem_nodes._analysis.completions import completed
from langmem_nodes._analysis.corrections import corrected, is_correction
from langmem_nodes._analysis.follow_ups import SAME_BREATH, continued, continues_own, lacks_subject
from langmem_nodes._analysis.grammar import Grammar, grammar
from langmem_nodes._analysis.joining import MOST_SENTENCES, Statement, continues, in_sentence
from langmem_nodes._analysis.language_id import OTHER, language_of
from langmem_nodes._analysis.prose import mask_quotes, own_sentences, said_in_earnest
from langmem_nodes._analysis.reader import Models, Reader, Reading
from langmem_nodes._analysis.replies import agrees, echoes, is_small_talk, points_back, spell_out
from langmem_nodes._analysis.retractions import retractions, story, with_apology
from langmem_nodes._analysis.setting import is_own
from langmem_nodes._core.candidates import PLAINLY_STATED, Candidate, Said
from langmem_nodes._text.dates import date_spans, find_dates
from langmem_nodes._text.language import detect
from langmem_nodes._text.sentences import sentences
from langmem_nodes.records import Kind

_TENTATIVE = 0.6
_EXPLICIT_IMPORTANCE = 0.7
_SHORTEST_ADVICE = 600
_SHORTEST_UNREADABLE = 12
_CONDITIONS = {"taken": "I take {}.", "had": "I have {}.", "device": "I have an {}.", "being": "I am {}."}
_TRAILING = " \t,;:，；：、—–-"


class LearnedExtractor:
    """The default `Extractor`. It needs no chat model, and embeds with a local model whichever the store has."""

    def __init__(self, *, multilingual: bool = False) -> None:
        self._models = Models(multilingual=multilingual)

    def __call__(self, messages: Sequence[Said]) -> list[Candidate]:
        candidates: list[Candidate] = []
        messages = [self._models.own_words(said) for said in messages]
        for index, said in enumerate(messages):
            previous = messages[index - 1] if index else None
            # The assistant's "Got it" may stand between a statement and "Save that".
            before = continued(said, messages[:index]) if continues_own(said, previous) else None
            found = with_apology(said, extract(said, previous=before or previous, models=self._models))
            found = completed(said, previous, before, found)
            if not self.outage:
                found += retractions(said, found)
                found += story(said, found)
            candidates += found
        return candidates

    @property
    def outage(self) -> str | None:
        """Why it is going by the grammar alone, if it is."""
        return self._models.outage

    def can_read(self, text: str) -> bool:
        """False if most of the writer's own words are in a language for which there is no model and no grammar."""
        if self._models.multilingual:
            return True
        spans = own_sentences(text)[:20]
        foreign = sum(end - start for start, end in spans if language_of(mask_quotes(text[start:end])) == OTHER)
        return foreign < _SHORTEST_UNREADABLE or 2 * foreign <= sum(end - start for start, end in spans)


def extract(said: Said, *, previous: Said | None = None, models: Models | None = None) -> list[Candidate]:
    """The lasting statements in a message. With no `models`, only those that the grammar recognises."""
    if said.role != "user":
        return [] if said.in_character else _from_assistant(said, previous)
    spans = said_in_earnest(said)
    is_advised = previous is not None and previous.role == "assistant" and len(previous.text) >= _SHORTEST_ADVICE
    reader, before = Reader(models, " ".join(said.text[a:b] for a, b in spans), answers_advice=is_advised), ""
    if previous and (previous.role, previous.speaker) == ("user", said.speaker) and continues_own(said, previous):
        before = " ".join(previous.text[a:b] for a, b in said_in_earnest(previous))
    statements = _statements(said.text, spans, reader, pronouns.carried_over(before))
    if before and previous and said.at - previous.at < SAME_BREATH and lacks_subject(said.text):
        statements = _with_subject(statements, said.text, before, reader)
    found = [_candidate(statement, said) for statement in statements]
    if spans and previous and not any(each.explicit or each.head.clause.kind for each in statements):
        meant = _meant_by(said, previous, models)
        if previous.role == "assistant" and is_about_another(previous.text):
            found = [each for each, statement in zip(found, statements, strict=True) if statement.head.clause.subject]
        found = [replace(each, said_id=said.id, quote=said.text.strip()) for each in meant] or found
    return list({candidate.text: candidate for candidate in found}.values())


def _with_subject(found: list[Statement], text: str, before: str, reader: Reader) -> list[Statement]:
    """The statements of a message that opens with its verb, if that goes on about someone in the last one."""
    person = pronouns.only_person(pronouns.with_names(mask_quotes(before), reader.is_name))
    if verb := grammar("en").cue("lacks_third_person").match(text):
        end = sentences(text)[0][1]
        first = _reworded(f"{person} {text[0].lower()}{text[1:end]}", 0, end, reader) if person else []
        # Anything "has" and "takes", as in "takes three hours". It is a person's only if it is a matter of health.
        first = [each for each in first if not verb["of_anything"] or each.importance >= _EXPLICIT_IMPORTANCE]
        return first + [each for each in found if each.start >= end]
    last = before[slice(*sentences(before)[-1])].rstrip(".!")
    if not (person and found and last.casefold().startswith(person.casefold()) and not is_own(last[len(person) :])):
        return found
    return found[1:]  # After "my aunt has news", "moved to Paris" may be either's.


def _meant_by(reply: Said, previous: Said, models: Models | None) -> list[Candidate]:
    """What a short reply states: its answer in full, or the assistant's decisions, which agreeing makes the user's."""
    if previous.role == "user":
        if previous.speaker != reply.speaker:
            return []
        return _pointed_at(previous, models) if points_back(reply) else _mended(previous, reply.text, models)
    full = spell_out(reply.text, previous.text) or ""
    if statements := _statements(full, own_sentences(full), Reader(models, full)):
        return [_candidate(statement, replace(reply, text=full)) for statement in statements]
    settled = _from_assistant(previous, None) if agrees(reply.text) else []
    return [candidate for candidate in settled if candidate.kind is Kind.DECISION]


def _mended(earlier: Said, reply: str, models: Models | None) -> list[Candidate]:
    """What "I meant Mark" states: the one statement of the user's last message that it corrects, as it was meant."""
    found = extract(earlier, models=models) if is_correction(reply) else []
    mended = [replace(each, text=text) for each in found if (text := corrected(each.text, reply))]
    # An event is never replaced, so its correction would be a second event.
    if len(mended) != 1 or mended[0].kind is Kind.EVENT:
        return []
    ahead = mended[0].kind is Kind.TASK
    dates = find_dates(mended[0].text, earlier.at, ahead=ahead) if mended[0].valid_from else []
    return [replace(mended[0], valid_from=dates[0].start if dates else None)]


def _pointed_at(earlier: Said, models: Models | None) -> list[Candidate]:
    """What "Save that" asks for: the statements of the user's last message, understood or not."""
    reader, statements = Reader(models, earlier.text), []
    for start, end in said_in_earnest(earlier)[-MOST_SENTENCES:]:
        sentence = earlier.text[start:end]
        if reader.read(sentence)[0].clause.asserted and not is_small_talk(sentence):
            statements += _requested(sentence, start, reader)
    return [_candidate(statement, earlier) for statement in statements]


def _from_assistant(said: Said, previous: Said | None) -> list[Candidate]:
    """Only what the assistant itself settles or finds out; what it says of the user is hearsay."""
    rules = grammar(detect(said.text))
    if not rules.cue("concludes").search(said.text):
        return []
    if previous and grammar(detect(previous.text)).cue("asks_to_recall").search(previous.text):
        return []
    found = []
    for start, end in own_sentences(said.text):
        sentence = said.text[start:end]
        if not rules.cue("concludes").search(sentence) or rules.cue("hearsay").search(sentence):
            continue
        if not (previous and echoes(sentence, previous.text)):
            found += in_sentence(sentence, start, Reader(None))
    return [_candidate(statement, said) for statement in found if statement.kind in {Kind.DECISION, Kind.INSIGHT}]


def _statements(text: str, spans: Sequence[tuple[int, int]], reader: Reader, before: str = "") -> list[Statement]:
    """The statements in these sentences of the text. `before` is what a pronoun in the first may stand for."""
    found: list[Statement] = []
    parts = [reading.clause for start, end in spans for reading in reader.read(text[start:end])]
    asks = any(clause.features & {"question", "request", "unsure"} for clause in parts)
    last = (0, 0)
    for start, end in spans:
        sentence, earlier = text[start:end], text[last[0] : last[1]]
        rules = grammar(detect(mask_quotes(sentence)))
        follows = bool(found) and found[-1].end == last[1] and not text[last[1] : start].strip(" ")
        if earlier and rules.cue("remember_that").fullmatch(sentence.rstrip(".!?。！")):
            # "My locker is 41. Remember that."
            found = [each for each in found if each.end <= last[0]] + _requested(earlier, last[0], reader)
        elif earlier and rules.cue("remember").fullmatch(earlier + " "):
            found += _requested(sentence, start, reader)
        elif wanted := _to_remember(sentence, rules):
            request, first, final = wanted
            found += in_sentence(sentence[:request].rstrip(_TRAILING), start, reader) if request else []
            found += _requested(sentence[first:final], start + first, reader)
        elif change := rules.cue("asks_to_change").fullmatch(sentence):
            # "Please change my address to 3 Oak Road" says what the address now is.
            found += _reworded(f"My {change['what']} is now {change['value']}.", start, end, reader)
        elif (greeting := rules.cue("introduces_self").match(sentence)) and reader.is_name(greeting["name"]):
            found += _introduction(greeting, start, reader)
        elif follows and continues(found[-1], text[found[-1].start : found[-1].end], sentence, reader):
            found[-1] = replace(found[-1], end=end)
        else:
            found += in_sentence(sentence, start, reader, asks=asks)
            found = _with_pronouns(found, sentence, start, before, reader)
        before = before if pronouns.keeps_person(sentence) else sentence
        last = (start, end)
    found = _standing_alone(found or _said_in_passing(text, spans, reader), text, spans, reader)
    # "I'm thinking of getting a bike" is a musing by itself, but before a question it only sets the scene.
    # A question about the listener, as in "Any plans yourself?", needs no scene.
    is_sociable = not reader.setting.requests and grammar("en").cue("asks_after_listener").search(text)
    found = [each for each in found if each.explicit or is_sociable or not (asks and _sets_scene(each))]
    # Beside a clear statement, a doubtful one is nearly always a remark on it.
    least_doubt = min((each.head.doubt for each in found if each.kind is not Kind.THOUGHT), default=0)
    return [each for each in found if each.explicit or each.head.doubt <= least_doubt]


def _standing_alone(
    found: Sequence[Statement], text: str, spans: Sequence[tuple[int, int]], reader: Reader
) -> list[Statement]:
    """The statements that mean something without their conversation, reworded if they need it."""
    kept: list[Statement] = []
    for each in found:
        if each.explicit:
            kept.append(each)
            continue
        start, before = standalone.context(text, spans, each.start, reader)
        words = _words(each, text)
        must_keep = reader.setting.is_brief or each.importance >= _EXPLICIT_IMPORTANCE
        if not (wording := standalone.repaired(words, before, must_keep=must_keep)):
            rest = standalone.repaired(standalone.later_clause(words), "", must_keep=False)
            kept += _reworded(rest, each.start, each.end, reader) if rest else []
        elif wording == words:
            kept.append(each)
        elif before and wording.startswith(before):
            kept.append(replace(each, wording=wording, lead_in=each.start - start))
        else:
            kept.append(replace(each, wording=wording))
    return kept


def _said_in_passing(text: str, spans: Sequence[tuple[int, int]], reader: Reader) -> list[Statement]:
    """The first statement that takes more than one clause to make, or that a request takes for granted."""
    for start, end in spans:
        sentence = text[start:end]
        if (whole := reader.read_whole(sentence)) and whole.kind:
            return [
                Statement(start + whole.clause.start, start + whole.clause.end, whole, whole.kind, whole.importance)
            ]
        is_real = not any(each.clause.features & {"unreal", "condition", "reports"} for each in reader.read(sentence))
        if is_real and (named := grammar("en").cue("names_favourite").search(sentence)):
            return _reworded(f"My {named['what']} is {named['value']}.", start, end, reader)
        if is_real and (named := grammar("en").cue("names_condition").search(mask_quotes(sentence))):
            sort = named.lastgroup or ""
            return _reworded(_CONDITIONS[sort].format(named[sort]), start, end, reader)
    return []


def _introduction(greeting: re.Match[str], offset: int, reader: Reader) -> list[Statement]:
    """The statements of "Marek here, backend dev at Allegro"."""
    rest, middle = greeting.string[greeting.end() :], offset + greeting.end()
    name = _reworded(f"My name is {greeting['name']}.", offset, middle, reader)
    if greeting["role"] is None or rest.endswith("?"):
        return name + (in_sentence(rest, middle, reader) if rest else [])
    article = "" if rest.startswith(("a ", "an ")) else "an " if rest[0] in "aeiou" else "a "
    return name + _reworded(f"I am {article}{rest}", middle, middle + len(rest), reader)


def _sets_scene(statement: Statement) -> bool:
    clause = statement.head.clause
    if clause.kind:
        return "scene" in clause.features
    is_plan = statement.kind is Kind.EVENT and not clause.features.isdisjoint({"future", "progressive"})
    return statement.kind in (Kind.THOUGHT, Kind.TASK) or (is_plan and "since" not in clause.features)


def _with_pronouns(found: list[Statement], sentence: str, offset: int, earlier: str, reader: Reader) -> list[Statement]:
    """The statements so far, and those that the sentence makes of a "he" or "she" whose person is plain."""
    for reading in reader.read(sentence):
        clause = reading.clause
        start, end = offset + clause.start, offset + clause.end
        if not clause.asserted or "condition" in clause.features or any(s.start < end and start < s.end for s in found):
            continue
        if not pronouns.opens_with_pronoun(words := sentence[clause.start : clause.end]):
            continue
        before = pronouns.with_names(mask_quotes(f"{earlier} {sentence[: clause.start]}"), reader.is_name)
        if wording := pronouns.resolved(words, before):
            found = sorted([*found, *_reworded(wording, start, end, reader)], key=lambda each: each.start)
    return found


def _reworded(wording: str, start: int, end: int, reader: Reader) -> list[Statement]:
    """The statement for a stretch of the message that means this wording, if the wording is worth a record."""
    first = in_sentence(wording, 0, reader)[:1]
    return [replace(statement, start=start, end=end, wording=wording, lead_in=0) for statement in first]


def _to_remember(sentence: str, rules: Grammar) -> tuple[int, int, int] | None:
    """Where a request to remember begins in the sentence, and where the thing to remember begins and ends."""
    masked = mask_quotes(sentence).replace("’", "'")
    if (request := rules.cue("remember").search(masked)) and sentence[request.end() :].strip(_TRAILING + ".!"):
        return request.start(), request.end(), len(sentence.rstrip("?？"))
    if (request := rules.cue("remember_after").search(masked)) and request.start():
        return 0, 0, request.start()
    return None


def _requested(sentence: str, offset: int, reader: Reader) -> list[Statement]:
    """What the user asked to have remembered is kept, whether or not it is understood."""
    parts = clauses(sentence)
    found = in_sentence(sentence, offset, reader)
    if len(found) < 2:
        end = next((a.end for a, b in pairwise(parts) if "question" in b.features), len(sentence))
        head = found[0] if found else Statement(0, 0, Reading(parts[0]), Kind.FACT, 0)
        kind = Kind.FACT if head.kind is Kind.THOUGHT else head.kind
        found = [replace(head, start=offset, end=offset + end, kind=kind, elided="", lead_in=0)]
    return [replace(each, explicit=True, importance=max(each.importance, _EXPLICIT_IMPORTANCE)) for each in found]


def _words(statement: Statement, message: str) -> str:
    text = statement.wording or message[statement.start : statement.end]
    text = re.sub(r"\s+", " ", text.strip(_TRAILING + "?？"))
    if statement.elided and not statement.wording:
        return statement.elided + grammar(detect(text)).space + text
    return text


def _candidate(statement: Statement, said: Said) -> Candidate:
    quote = said.text[statement.start - statement.lead_in : statement.end].strip(_TRAILING + "?？")
    text = _words(statement, said.text)
    features = statement.head.clause.features
    ahead = statement.kind is Kind.TASK or ("past" not in features and statement.kind is Kind.EVENT)
    if ahead and statement.kind is Kind.EVENT and not statement.head.clause.kind:
        is_present = grammar("en").cue("third_person_verb").match(statement.head.clause.predicate)
        ahead = bool(is_present or features & {"future", "progressive", "be"}) and "perfect" not in features
    spans = date_spans(text)
    if spans and not grammar("en").cue("came_to_nothing").search(text):
        ahead |= bool(grammar("en").cue("arranged_for").search(text, 0, spans[0][0]))
    dates = find_dates(text, said.at, ahead=ahead)
    # The date in "my birthday is 5 May" is the value, and not when it began to hold.
    is_dated = statement.kind in {Kind.EVENT, Kind.TASK} or not features.isdisjoint({"past", "perfect", "since"})
    if dates and statement.kind not in {Kind.EVENT, Kind.TASK} and (dates[0].start > said.at or "former" in features):
        is_dated = False
    start = dates[0].start if dates and is_dated else None
    if start and statement.kind is not Kind.EVENT and not ahead and dates[0].end > said.at:
        start = None  # "I moved today" holds from when it was said, not from before what was said this morning.
    return Candidate(
        text=text,
        kind=statement.kind,
        confidence=_TENTATIVE if statement.kind is Kind.THOUGHT else PLAINLY_STATED,
        importance=statement.importance,
        said_id=said.id,
        quote=quote,
        valid_from=start,
        explicit=statement.explicit,
        topic=statement.head.topic,
        about=statement.head.about,
    )
