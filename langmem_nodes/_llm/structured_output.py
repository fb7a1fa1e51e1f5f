"""Asking a chat model for data of a given shape, and finding the JSON in what it wrote."""

import json
import random
import re
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar
from weakref import finalize

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables.config import ensure_config, merge_configs
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from langmem_nodes._core.deadlines import TooSlowError, pause, timed_call
from langmem_nodes._core.settings.saving import ModelSettings
from langmem_nodes._core.steps import Steps
from langmem_nodes.errors import ModelError

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.outputs import LLMResult
    from langchain_core.runnables import Runnable, RunnableConfig

M = TypeVar("M", bound=BaseModel)

_LONGEST = 100_000
_LONGEST_REPAIRED = 20_000
_TRIES = 8
_OPENING = re.compile(r"""\{\s*(?:["'}]|\w{1,40}\s*:|$)|\[\s*(?:[{"'\]]|$)""")
_DECODER = json.JSONDecoder(strict=False)


class Reading(NamedTuple):
    value: Any
    cut: bool = False
    """The text stopped before the JSON did. An unfinished string is dropped: "10 mg" must not become "1"."""


def json_readings(text: str) -> Iterator[Reading]:
    """Each object or array in the text, past any reasoning, prose and fences."""
    text = text.rpartition("</think>")[2][:_LONGEST]
    done = 0
    for opening in islice((match for match in _OPENING.finditer(text) if match.start() >= done), _TRIES):
        body = text[opening.start() :].partition("\n```")[0].rstrip("` \n")
        with suppress(ValueError, RecursionError):
            reading, length = _leading_json(body)
            done = opening.start() + length
            yield reading


def _leading_json(body: str) -> tuple[Reading, int]:
    """The value that the text opens with, and how many characters that took."""
    try:
        value, length = _DECODER.raw_decode(body)
        return Reading(value), length
    except json.JSONDecodeError as error:
        # json_repair would close a cut string. A number at the very end may be cut too.
        if error.msg.startswith("Unterminated string") or not re.search(r"[,\]}]", body[error.pos :]):
            finished = body.rstrip("0123456789.-").encode(errors="replace")
            return Reading(from_json(finished, allow_partial=True), cut=True), len(body)
    from json_repair import loads

    # Single quotes, trailing commas, comments. What follows the last closing bracket is prose or unfinished.
    whole = body[: max(body.rfind(sign, 0, _LONGEST_REPAIRED) for sign in "]}") + 1]
    if not whole:
        raise ValueError("nothing is closed")
    cut = whole.count("{") + whole.count("[") > whole.count("}") + whole.count("]")
    return Reading(loads(whole, skip_json_loads=True), cut), len(body)


_REFUSAL_TYPES = ("RefusalError", "ContentFilterFinishReasonError", "ContextOverflowError")
# Providers and gateways report a filter in an error's code or only in its message, under no common type.
_FILTERED = re.compile(
    r"(?i)content[ _]?(?:filter|policy|management policy|exists risk)|invalid_prompt|policy_?violation"
    r"|\b(?:bio|cyber)_policy|data_?inspection_?failed"
)
# Some providers answer 400 for a fault of the account or the set-up. The same request passes once that is mended.
_SETUP_FAULT = re.compile(r"(?i)credit balance|billing|arrearage|quota|usage limit|api.?key|invalid.model|model.not")

_plain_only: set[int] = set()
"""The `id` of each model whose server refused structured output and then answered without it."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What was spent. Tokens are as the model reports them."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: Self) -> "Usage":
        return Usage(*(getattr(self, name) + getattr(other, name) for name in self.__dataclass_fields__))

    def to_json(self) -> dict[str, int]:
        return asdict(self)


@dataclass(frozen=True, slots=True)
class Answer(Generic[M]):
    value: M
    usage: Usage
    cut: bool = False
    """The model stopped in the middle, so the end is missing."""


class BadAnswerError(ModelError):
    """The model is up, but wrote nothing of the shape asked for. Any other `ModelError` means it is down."""

    def __init__(self, message: str, usage: Usage = Usage()) -> None:
        super().__init__(message)
        self.usage = usage


class RefusedError(BadAnswerError):
    """The model or its provider's filter turned this request down, and would do so again."""


def quoted(value: object) -> str:
    """Users' text, or any JSON, as one line of data that cannot close a tag or start a section of the prompt."""
    line = json.dumps(value, ensure_ascii=False, default=str)
    return line.translate({ord(sign): f"\\u{ord(sign):04x}" for sign in "<\x85\u2028\u2029"})


def ask(
    model: "BaseChatModel", schema: type[M], *, system: str, user: str, settings: ModelSettings
) -> Steps[Answer[M]]:
    """One answer within `settings.timeout_seconds`, or a `ModelError`. A bad answer is not asked for again."""
    shape = f"Answer with one JSON object and nothing else. Its JSON Schema:\n{_shape(schema)}"
    messages = [SystemMessage(f"{system}\n\n{shape}"), HumanMessage(user)]
    structured = _structured(model, schema) if settings.structured and id(model) not in _plain_only else None
    request = _Request(model, messages, settings)
    try:
        reply = yield from request.send_with_fallback(structured)
    except TooSlowError:
        raise ModelError(f"The model gave no answer in {settings.timeout_seconds:g} s.") from None
    except Exception as error:
        what = f"{type(error).__name__}: {str(error)[:300]}"
        is_bad_request = _status(error) in (400, 413, 422) and not _SETUP_FAULT.search(str(error))
        if is_bad_request or _is_refusal(error):
            raise RefusedError(f"The model declined ({what}).", Usage(request.calls)) from error
        reply = _reply_at_token_limit(error)
        if reply is None:
            raise ModelError(f"The model failed ({what}).") from error
    return _read(reply, schema, request.calls)


class _Request(BaseCallbackHandler):
    """The calls made for one answer. As a callback, it keeps the model's reply, which a parser's error lacks."""

    run_inline = True

    def __init__(self, model: "BaseChatModel", messages: list[BaseMessage], settings: ModelSettings) -> None:
        self.calls = 0
        self._model = model
        self._messages = messages
        self._settings = settings
        self._deadline = time.monotonic() + settings.timeout_seconds
        self._reply: BaseMessage | None = None

    def on_llm_end(self, response: "LLMResult", **_: Any) -> None:
        self._reply = getattr(response.generations[0][0], "message", None)

    def send_with_fallback(self, structured: "Runnable[Any, Any] | None") -> Steps[Any]:
        """Ask for structured output first, and for plain text if the server or the client does not support that."""
        if structured is None:
            return (yield from self._send_with_retries(self._model))
        try:
            return (yield from self._send_with_retries(structured))
        except Exception as error:
            unsupported = _status(error) in (400, 404, 422, 501) or isinstance(error, NotImplementedError | TypeError)
            if not unsupported or _is_refusal(error):
                raise
        reply = yield from self._send_with_retries(self._model)
        with suppress(TypeError):  # Not every model can be weakly referenced.
            finalize(self._model, _plain_only.discard, id(self._model))
            _plain_only.add(id(self._model))
        return reply

    def _send_with_retries(self, runnable: "Runnable[Any, Any]") -> Steps[Any]:
        """Not tenacity, which keeps its state by thread: in an async run each step may come on another one."""
        # A client that retries by itself is not multiplied by our retries.
        retries = self._settings.retries if getattr(self._model, "max_retries", 0) == 0 else 0
        first_wait = self._settings.retry_seconds
        for retry in range(retries + 1):
            try:
                return (yield from self._send(runnable))
            except Exception as error:
                wait = _retry_after(error) or first_wait * 2**retry + random.uniform(0, first_wait / 2)
                if retry == retries or not _is_transient(error) or wait >= self._seconds_left():
                    raise
            yield pause(wait)

    def _send(self, runnable: "Runnable[Any, Any]") -> Steps[Any]:
        from langchain_core.language_models import BaseChatModel

        self.calls += 1
        methods = ("ainvoke", "_agenerate")
        sync_only = all(getattr(type(self._model), name, None) is getattr(BaseChatModel, name) for name in methods)
        config = merge_configs(_config_without_streams(), {"callbacks": [self]})
        awaited = None if sync_only else lambda: runnable.ainvoke(self._messages, config)
        try:
            return (yield timed_call(lambda: runnable.invoke(self._messages, config), awaited, self._seconds_left()))
        except OutputParserException:
            # Where a tool call cannot be forced, as on Claude with thinking, the JSON often comes as plain text.
            return self._reply

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()


@lru_cache(maxsize=64)
def _shape(schema: type[BaseModel]) -> str:
    def untitled(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: untitled(item) for key, item in part.items() if key != "title" or not isinstance(item, str)}
        return [untitled(item) for item in part] if isinstance(part, list) else part

    described = {"title": schema.__name__.lstrip("_"), **untitled(schema.model_json_schema())}
    return json.dumps(described, ensure_ascii=False, separators=(",", ":"))


def _structured(model: "BaseChatModel", schema: type[BaseModel]) -> "Runnable[Any, Any] | None":
    # Given a dict, the provider validates nothing, so an answer that is nearly right still reaches `_read`.
    try:
        with warnings.catch_warnings():
            # Claude's client warns that it raises for a reply without a tool call. `_send` reads such a reply.
            warnings.filterwarnings("ignore", "You are attempting to use structured output via forced tool calling")
            return model.with_structured_output({"description": "", **json.loads(_shape(schema))}, include_raw=True)
    except (NotImplementedError, AttributeError, TypeError, ValueError):
        return None


def _config_without_streams() -> "RunnableConfig":
    """The "nostream" tag keeps our JSON out of the reply stream. `astream_events` ignores it, so its handler goes."""
    callbacks = ensure_config().get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        callbacks = callbacks.copy()
        for handler in list(callbacks.handlers):
            if hasattr(handler, "tap_output_aiter"):
                callbacks.remove_handler(handler)
    return {"tags": ["nostream", "langmem_nodes"], "callbacks": callbacks}


def _status(error: BaseException) -> object:
    return getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)


def _is_transient(error: BaseException) -> bool:
    status = _status(error)
    if isinstance(status, int):
        return status in (408, 409, 429) or (status >= 500 and status != 501)
    return bool(getattr(error, "is_retryable", False)) or isinstance(error, ConnectionError | TimeoutError)


def _is_refusal(error: Exception) -> bool:
    if type(error).__name__.endswith(_REFUSAL_TYPES):
        return True
    return not _is_transient(error) and bool(_FILTERED.search(f"{getattr(error, 'code', '')} {error}"))


def _retry_after(error: object) -> float:
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    seconds = str(headers.get("retry-after", ""))
    return float(seconds) if seconds.replace(".", "", 1).isdecimal() else 0


def _reply_at_token_limit(error: Exception) -> AIMessage | None:
    """OpenAI's client raises when a structured answer hits the token limit, and keeps the answer on the error."""
    completion = getattr(error, "completion", None)
    if not completion or not getattr(completion, "choices", None):
        return None
    read = getattr(completion.usage, "prompt_tokens", 0)
    written = getattr(completion.usage, "completion_tokens", 0)
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    return AIMessage(completion.choices[0].message.content or "", usage_metadata=usage)


def _read(reply: Any, schema: type[M], calls: int) -> Answer[M]:
    raw, parsed = (reply["raw"], reply.get("parsed")) if isinstance(reply, dict) and "raw" in reply else (reply, reply)
    tokens = getattr(raw, "usage_metadata", None) or {}
    usage = Usage(calls, tokens.get("input_tokens", 0), tokens.get("output_tokens", 0))
    problem = "it holds no JSON"
    for value, cut in _readings(raw, parsed):
        # Models often wrap the object in one more key, or in a list.
        inside = list(value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ())
        for attempt in (value, *(inside if len(inside) == 1 else ())):
            try:
                return Answer(schema.model_validate(attempt), usage, cut)
            except ValidationError:
                problem = "it was cut short" if cut else "its JSON has another shape"
    if _stop_reason(raw) in ("refusal", "content_filter") or getattr(raw, "additional_kwargs", {}).get("refusal"):
        raise RefusedError("The model declined to answer.", usage)
    raise BadAnswerError(f"The model's answer could not be used: {problem}.", usage)


def _stop_reason(raw: Any) -> object:
    metadata = getattr(raw, "response_metadata", {})
    return metadata.get("finish_reason") or metadata.get("stop_reason")


def _readings(raw: Any, parsed: Any) -> Iterator[Reading]:
    # The text comes before the provider's parse, which closes a cut string without saying so.
    if isinstance(raw, AIMessage):
        yield from (Reading(call["args"], _stop_reason(raw) in ("length", "max_tokens")) for call in raw.tool_calls)
        for call in raw.invalid_tool_calls:
            yield from json_readings(call["args"] or "")
    if isinstance(raw, BaseMessage | str):
        yield from json_readings(raw if isinstance(raw, str) else str(raw.text))
    if isinstance(parsed, BaseModel | dict | list) and not isinstance(parsed, BaseMessage):
        yield Reading(parsed.model_dump() if isinstance(parsed, BaseModel) else parsed)
