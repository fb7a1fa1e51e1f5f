"""The three extractors (the app's, the chat model and the built-in one), and which stands in when another fails."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from langmem_nodes import _llm
from langmem_nodes._analysis import clearance
from langmem_nodes._analysis.redaction import clean_error
from langmem_nodes._analysis.replies import is_small_talk
from langmem_nodes._analysis.support import adds_nothing, overlap, shared
from langmem_nodes._core.candidates import Candidate, Said
from langmem_nodes._core.protocols import Extractor
from langmem_nodes._core.settings import Settings
from langmem_nodes._core.steps import Steps
from langmem_nodes._repo.components import Components
from langmem_nodes._repo.scope import Scope
from langmem_nodes._save import app_extractor, model_extractor
from langmem_nodes._save.batch import Batch
from langmem_nodes.errors import ModelError, SetupError
from langmem_nodes.records import KNOWN_KINDS, Action, Kind, Receipt

logger = logging.getLogger(__name__)

RESTING = "The model has been failing, and is left alone for a moment."
OTHER_LANGUAGES = "Turn on the setting `multilingual`, or pass Memory(model=...)."


@dataclass(frozen=True, slots=True, kw_only=True)
class Extraction:
    candidates: Sequence[Candidate] = ()
    by: str = "rules"
    """`"rules"`, `"model"` or `"extractor"`."""
    skipped: Sequence[Receipt] = ()
    """What the model offered that is not a candidate."""
    note: str = ""
    """Why the built-in extractor stood in, wholly or in part."""
    down: bool = False
    """The model or the extractor still has to read these messages."""
    usage: _llm.Usage = field(default_factory=_llm.Usage)
    cleared: frozenset[str] = frozenset()
    """With instructions, the ids of the messages that the model allows to be logged whole."""
    dropped: Mapping[str, str] = field(default_factory=dict)
    """By a candidate's text, which of its schema values were dropped, and why."""


def has_reader(components: Components) -> bool:
    """Whether something other than the built-in extractor is meant to read the messages."""
    return components.model is not None or components.extractor is not None


def can_read(components: Components) -> bool:
    return has_reader(components) and not components.model_health.resting


def extract(scope: Scope, batch: Batch, *, queued: bool = False, instructions: str = "") -> Steps[Extraction]:
    """Choose the extractor, and have it read the messages. An outage raises only in a strict turn.

    `instructions` are those that a job was queued under. They hold if this `Memory` has none of its own.
    """
    components = scope.components
    settings = scope.settings
    instructions = settings.saving.instructions or instructions
    if not batch.said or not (settings.tiers.long_term or (instructions and settings.tiers.session)):
        return Extraction()
    # The built-in extractor does not know the app's instructions or its extractor's policy, so it cannot stand in.
    builtin = [] if components.extractor or instructions else _by_builtin(components, batch)
    if components.extractor:
        if settings.saving.instructions and not app_extractor.takes(components.extractor, "instructions"):
            raise SetupError(app_extractor.IGNORES_INSTRUCTIONS)
        reading = _by_app(components.extractor, batch, settings, instructions)
    elif components.model is not None:
        # With instructions, a reply that is saved by itself still has to be cleared for the log.
        spoken = [said for said in batch.said if said.role == "user"] or (batch.said if instructions else [])
        if not builtin and all(is_small_talk(said.text) for said in spoken):
            return Extraction()
        reading = _by_model(components, batch, builtin, instructions)
    elif settings.saving.instructions:
        raise SetupError("saving.instructions is set, but rules cannot follow it. Pass Memory(model=...).")
    else:
        return Extraction(candidates=builtin, skipped=_unread(components, batch))

    health = components.model_health
    spent = _llm.Usage()
    try:
        if health.resting if queued else health.hanging:
            raise ModelError(RESTING)
        spent = _llm.Usage(calls=0 if components.extractor else 1)
        with health.watching():
            return (yield from reading)
    except ModelError as error:
        # With instructions nothing stands in for the model, so it is asked again, unless it has refused.
        down = not isinstance(error, _llm.RefusedError if instructions else _llm.BadAnswerError)
        if down and settings.strict and not queued:
            raise
        note = clean_error(error, settings)
        logger.log(logging.DEBUG if note == RESTING else logging.WARNING, "Extraction: %s", note)
        return Extraction(candidates=builtin, note=note, down=down, usage=getattr(error, "usage", spent))


def forbidden(scope: Scope, text: str) -> Steps[Receipt | None]:
    """Why `saving.instructions` keep out a text that a chat wants stored, if they do. It costs a model call."""
    if not scope.settings.saving.instructions:
        return None
    said = Said(id="text", role="user", text=text, at=scope.now())
    found = yield from extract(scope, Batch(thread_id=None, said=[said], epoch=0))
    if found.down:
        return Receipt(Action.FAILED, None, f"It could not be checked against saving.instructions. {found.note}")
    if found.cleared or adds_nothing(text, " ".join(candidate.text for candidate in found.candidates)):
        return None
    return Receipt(Action.SKIPPED, None, "The model did not clear it under saving.instructions.")


def _by_builtin(components: Components, batch: Batch) -> list[Candidate]:
    new = {said.id for said in batch.said}
    context = [batch.previous] if batch.previous else []
    return [found for found in components.builtin_extractor([*context, *batch.said]) if found.said_id in new]


def _unread(components: Components, batch: Batch) -> list[Receipt]:
    """What the built-in extractor could not read must not look like "nothing to remember"."""
    extractor, reasons = components.builtin_extractor, []
    spoken = [said.text for said in batch.said if said.role == "user"]
    if spoken and extractor.outage:
        reasons.append(f"Only the plainest statements were looked for. {extractor.outage}")
    if not all(map(extractor.can_read, spoken)):
        reasons.append(f"A message is in a language that this set-up cannot read. It is only logged. {OTHER_LANGUAGES}")
    return [Receipt(Action.SKIPPED, None, reason) for reason in reasons]


def _by_app(extractor: Extractor, batch: Batch, settings: Settings, instructions: str) -> Steps[Extraction]:
    candidates = yield from app_extractor.extract(extractor, batch, settings, instructions)
    return Extraction(candidates=candidates, by="extractor")


def _by_model(
    components: Components, batch: Batch, builtin: Sequence[Candidate], instructions: str
) -> Steps[Extraction]:
    settings = components.settings
    assert components.model is not None
    prompt, shown = model_extractor.user_prompt(batch, settings.saving.prompt_chars, numbered=bool(instructions))
    schema = model_extractor.answer_schema(tuple(components.schemas), clearing=bool(instructions))
    system = model_extractor.system_prompt(instructions)
    answer = yield from _llm.ask(components.model, schema, system=system, user=prompt, settings=settings.saving.model)
    listed = answer.value.memories
    if answer.cut and listed and isinstance(listed[-1], dict) and "confidence" not in listed[-1]:
        listed = listed[:-1]  # What is missing of it might have said that it is only a guess.
    read_whole = [said.id for said in batch.said if shown[said.id] == said.text]
    # A list that was cut may end in the "1" of "12".
    cleared = clearance.cleared_ids(None if answer.cut else answer.value.cleared, batch.said, read_whole)
    quotable = [said for said in batch.said if not instructions or said.id in cleared]
    items = list(model_extractor.read(listed, batch, components.schemas, settings, quotable))
    read = [item for item in items if isinstance(item, model_extractor.Found)]
    found = [_corrected(item.candidate, builtin) for item in read]
    note = ""
    if answer.cut:
        note = "The model's answer was cut short."
    elif len(found) < len(items):
        note = "Part of the model's answer could not be used." if found else "The model's answer could not be used."
    distinct: dict[tuple[str | None, str], Candidate] = {}
    for candidate in found:  # Of repeats the first is kept, in the place of the last.
        distinct[candidate.said_id, candidate.text] = distinct.pop((candidate.said_id, candidate.text), candidate)
    # A damaged answer is not trusted to demote what the built-in extractor is sure of.
    found = [candidate for candidate in distinct.values() if not (note and _demotes(candidate, builtin))]
    missed = []
    for candidate in builtin:
        unseen = (candidate.quote or "") not in shown.get(candidate.said_id or "", "")
        if (note or candidate.explicit or unseen) and not any(_alike(candidate, other) for other in found):
            missed.append(candidate)
    return Extraction(
        candidates=_in_order([*found, *missed], batch),
        by="model" if found or not note else "rules",
        skipped=[item for item in items if isinstance(item, Receipt)],
        note=note,
        down=bool(answer.cut and instructions and not found),
        usage=answer.usage,
        cleared=cleared,
        dropped={item.candidate.text: item.dropped for item in read},
    )


def _alike(builtin: Candidate, found: Candidate) -> bool:
    """Whether two readings are of the same statement."""
    same_words = builtin.said_id == found.said_id and overlap(builtin.quote, found.quote)
    return same_words and max(shared(builtin.text, found.text), shared(found.text, builtin.text)) >= 0.5


def _demotes(found: Candidate, builtin: Sequence[Candidate]) -> bool:
    for candidate in builtin:
        same_standing = found.kind is candidate.kind or {found.kind, candidate.kind} <= KNOWN_KINDS
        if _alike(candidate, found) and (not same_standing or found.confidence < candidate.confidence):
            return True
    return False


def _corrected(found: Candidate, builtin: Sequence[Candidate]) -> Candidate:
    """The built-in extractor knows better if a statement was asked for, if it lasts, and from when."""
    for candidate in builtin:
        if _alike(candidate, found):
            # As an event, "I moved to Lima" would leave the old home standing.
            lasting = candidate.kind in KNOWN_KINDS and found.kind is Kind.EVENT
            # A "maybe" waits for approval, however sure the model is.
            hedged = candidate.kind is Kind.THOUGHT and found.kind in KNOWN_KINDS
            kind = candidate.kind if lasting or hedged or candidate.explicit else found.kind
            return replace(
                found, kind=kind, explicit=candidate.explicit, valid_from=candidate.valid_from or found.valid_from
            )
    return found


def _in_order(candidates: Sequence[Candidate], batch: Batch) -> list[Candidate]:
    """Messages saved together share one time, so their order is what tells a statement from its correction."""
    places = {said.id: (index, said.text) for index, said in enumerate(batch.said)}

    def place(candidate: Candidate) -> tuple[int, int]:
        index, text = places[candidate.said_id or ""]
        return index, text.find(candidate.quote or "")

    return sorted(candidates, key=place)
