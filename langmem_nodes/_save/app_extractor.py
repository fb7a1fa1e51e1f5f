"""An app's own extractor and schemas."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel, PydanticUserError

from langmem_nodes._analysis.redaction import clean, clean_json
from langmem_nodes._analysis.support import find_support
from langmem_nodes._core import arguments
from langmem_nodes._core.candidates import Candidate
from langmem_nodes._core.deadlines import timed_call
from langmem_nodes._core.settings import Settings
from langmem_nodes._core.steps import Steps
from langmem_nodes._save.batch import Batch
from langmem_nodes.errors import InputError, ModelError, SetupError
from langmem_nodes.records import Kind

IGNORES_INSTRUCTIONS = (
    "saving.instructions is set, but the extractor cannot follow it. Give the extractor a parameter named "
    "`instructions`, or unset the setting."
)

_LONGEST_QUOTE = 1000


def checked(
    extractor: Callable[..., Any] | None, schemas: Any, model: object
) -> tuple[Callable[..., Any] | None, tuple[type[BaseModel], ...]]:
    """The extractor and the schemas that `Memory` was given, or a `SetupError`."""
    if extractor is not None and not callable(extractor):
        raise SetupError(f"extractor is {arguments.show(extractor)}. Pass a function from messages to Candidates.")
    listed = tuple(schemas) if isinstance(schemas, list | tuple) else (schemas,)
    for schema in listed:
        if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
            raise SetupError(f"schemas holds {arguments.show(schema)}. Pass Pydantic model classes.")
        try:
            schema.model_json_schema()
        except PydanticUserError as error:
            raise SetupError(f"The schema {schema.__name__} has no JSON form: {error}") from error
    if len({schema.__name__ for schema in listed}) < len(listed):
        raise SetupError("Two of the schemas have the same name, which is their key in a record. Rename one.")
    if listed and (model is None or extractor is not None):
        raise SetupError("schemas are filled in by the chat model. Pass model=, and no extractor=.")
    return extractor, listed


def takes(extractor: Callable[..., Any], name: str) -> bool:
    """Whether the extractor has a parameter of this name beside its messages. `**kwargs` would only swallow it."""
    try:
        _, *others = inspect.signature(extractor).parameters.values()
    except (TypeError, ValueError):
        return False
    return any(each.name == name and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in others)


def extract(
    extractor: Callable[..., Any], batch: Batch, settings: Settings, instructions: str
) -> Steps[list[Candidate]]:
    """Call the app's extractor, sync or async, within the model's time limit. Its failure is a `ModelError`."""
    if instructions and not takes(extractor, "instructions"):
        raise ModelError(IGNORES_INSTRUCTIONS)  # Another `Memory` queued the messages under its instructions.
    offered = {"previous": batch.previous, "instructions": instructions}
    call = partial(extractor, list(batch.said), **{key: offered[key] for key in offered if takes(extractor, key)})

    async def finish(result: Awaitable[Any]) -> Any:
        return _listed(await result)

    def blocking() -> Any:
        result = call()
        return asyncio.run(finish(result)) if inspect.isawaitable(result) else _listed(result)

    awaited = (lambda: finish(call())) if inspect.iscoroutinefunction(extractor) else None
    try:
        found = yield timed_call(blocking, awaited, settings.saving.model.timeout_seconds)
    except Exception as error:
        raise ModelError(f"The extractor failed ({type(error).__name__}: {error}).") from error
    return [_with_quote(valid(item, settings), batch) for item in found]


def valid(item: object, settings: Settings) -> Candidate:
    """A candidate from outside the library, checked and redacted."""
    candidate = Candidate(text=item) if isinstance(item, str) else item
    if not isinstance(candidate, Candidate):
        raise InputError(f"The extractor gave {arguments.show(item)}. Return a list of Candidates or strings.")
    topic = candidate.topic
    limits = settings.limits
    return replace(
        candidate,
        text=clean(arguments.text(candidate.text, "A candidate's text", limits.record_chars), settings),
        kind=arguments.choice(candidate.kind, Kind, "A candidate's kind"),
        confidence=arguments.share(candidate.confidence, "A candidate's confidence"),
        importance=arguments.share(candidate.importance, "A candidate's importance"),
        quote=None if candidate.quote is None else arguments.text(candidate.quote, "A quote", limits.message_chars),
        valid_from=candidate.valid_from and arguments.moment(candidate.valid_from, "A candidate's valid_from"),
        topic=clean(arguments.text(topic, "A candidate's topic", limits.record_chars), settings) if topic else None,
        details=clean_json(arguments.metadata(candidate.details, limits), settings),
    )


def _listed(result: object) -> Sequence[object]:
    if result is None:
        return []
    return list(result) if isinstance(result, Iterable) and not isinstance(result, str | dict) else [result]


def _with_quote(candidate: Candidate, batch: Batch) -> Candidate:
    """The app's code is trusted, so it need not quote. A quote that it does give is still checked."""
    messages = [said for said in reversed(batch.said) if candidate.said_id in (None, said.id)]
    latest_first = sorted(messages, key=lambda said: said.role != "user")
    if candidate.quote:
        return replace(candidate, said_id=next((s.id for s in latest_first if candidate.quote in s.text), None))
    if support := find_support(candidate.text, None, messages, None):
        return replace(candidate, said_id=support.said.id, quote=support.quote)
    if not messages:
        return candidate
    return replace(candidate, said_id=latest_first[0].id, quote=latest_first[0].text[:_LONGEST_QUOTE])
