"""How ids, row bodies and forms are written. This is the stored format: it can be added to, never changed.

Forms are bytes that say exactly what an item holds, so that equal bytes mean an equal value.

A form is a msgpack array that starts with a tag. Rows hold the `SERIALIZED` and `BRANCH` forms. The others exist only
in the cache: they are several times quicker to make and to rebuild from than the serializer's own output. Comparing
forms, never object identities, is what notices a message that a node changed in place.
"""

import hashlib
import io
import pickle
import re
import zlib
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import orjson
import ormsgpack
import zstandard
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel
from xxhash import xxh3_128_digest

from langmem_nodes.errors import InputError

# What most rows have in common. Rows are compressed one at a time, and are too short to teach zstd these themselves.
_DICTIONARY = zstandard.ZstdCompressionDict(
    b"\xb2branch:to:__end__\xb5~__pregel_push, 0000000000\xad__interrupt__\xaa__resume__\xae__pregel_tasks"
    b"\xbdcounters_since_delta_snapshot\x81\xa8messages\xafls_integration\xa6run_id\xa7user_id\xa5tools\xa5model"
    b"\xd9 00000000000000000000000000000000.0.branch:to:advisory_injectbranch:to:context_assemble"
    b"branch:to:extract_candidatesbranch:to:auto_savebranch:to:agent"
    b"\xabtoken_usage\xb1completion_tokens\xadprompt_tokens\xb9completion_tokens_details\xb0reasoning_tokens"
    b"\xbaaccepted_prediction_tokens\xbarejected_prediction_tokens\xacaudio_tokens\xb5prompt_tokens_details"
    b"\xadcached_tokens\xaemodel_provider\xa6openai\xaamodel_name\xb2system_fingerprint\xa9chatcmpl-"
    b"\xacservice_tier\xa7default\xadfinish_reason\xa4stop\xa8logprobs\xc0\xa7refusal\xc0\xabstop_reason"
    b"\xacinput_tokens\xadoutput_tokens\xactotal_tokens\xb3input_token_details\xaacache_read"
    b"\xb4output_token_details\xa9reasoning\xa4args\xa4type\xa9tool_call\xa4role\xa4user\xa9assistant\xa4text"
    b"\x94\xbclangchain_core.messages.tool\xabToolMessage\xactool_call_id\xa8artifact\xc0\xa6status\xa7success"
    b"\x94\xbalangchain_core.messages.ai\xa9AIMessage\x89\xa7content\xa4type\xa2ai\xa4name\xc0\xa2id\xd9+lc_run--"
    b"\xaatool_calls\x90\xb2invalid_tool_calls\x90\xaeusage_metadata\xc0\xb3model_validate_json"
    b"\x94\xbdlangchain_core.messages.human\xacHumanMessage\x86\xa7content"
    b"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa5human\xa4name\xc0\xa2id\xd9'lc_"
    b"\xb9~__pregel_pull, __start__\xa8messages\x93\xff\xa7msgpack\xc4\x09\x93\xff\xa4null\xc4\x00"
    b"+00:00\x83\xa6source\xa5input\xa4step\x83\xa6source\xa4loop\xa4step\xa7parents\x80",
    dict_type=zstandard.DICT_TYPE_RAWCONTENT,
)
_RAW, _ZSTD = b"\x00", b"\x01"
_MAGIC = zstandard.FRAME_HEADER
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LONGEST_CHECKPOINT_ID = 255
_WORTH_COMPRESSING = 40

# A zstd context serves one thread at a time. LangGraph starts new threads for each run, so idle ones are shared.
_compressors: list[zstandard.ZstdCompressor] = []
_decompressors: list[zstandard.ZstdDecompressor] = []


class DamageError(Exception):
    """Stored data is not as it was written. Storage adds the thread's name before a caller sees it."""


def pack(data: object) -> bytes:
    return ormsgpack.packb(data, option=ormsgpack.OPT_REPLACE_SURROGATES)


def encode_body(payload: bytes, row_key: bytes, *, compress: bool = True) -> bytes:
    """A row's body. Its checksum covers the row's key, so a body in the wrong row counts as damage too."""
    compressed = _compress(payload) if compress and len(payload) >= _WORTH_COMPRESSING else payload
    body = _ZSTD + compressed if len(compressed) < len(payload) else _RAW + payload
    return zlib.crc32(body, zlib.crc32(row_key)).to_bytes(4) + body


def _compress(payload: bytes) -> bytes:
    try:
        compressor = _compressors.pop()
    except IndexError:
        compressor = zstandard.ZstdCompressor(level=3, dict_data=_DICTIONARY, write_dict_id=False)
    compressed = compressor.compress(payload)[len(_MAGIC) :]
    _compressors.append(compressor)
    return compressed


def decode_body(stored: Any, row_key: bytes) -> bytes:
    if not isinstance(stored, bytes):
        raise DamageError("a row does not hold bytes")
    body = stored[4:]
    if not body or zlib.crc32(body, zlib.crc32(row_key)) != int.from_bytes(stored[:4]):
        raise DamageError("a row does not match its checksum")
    if body.startswith(_RAW):
        return body[1:]
    try:
        decompressor = _decompressors.pop()
    except IndexError:
        decompressor = zstandard.ZstdDecompressor(dict_data=_DICTIONARY)
    payload = decompressor.decompress(_MAGIC + body[1:])
    _decompressors.append(decompressor)
    return payload


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return bytes(data).decode("utf-8", "surrogatepass")


def digest(text: str, size: int) -> bytes:
    return hashlib.blake2b(to_bytes(text), digest_size=size).digest()


def namespace_key(namespace: str) -> bytes:
    return digest(namespace, 16) if namespace else b""


def checkpoint_key(checkpoint_id: object) -> bytes:
    key = to_bytes(str(checkpoint_id))
    if len(key) > _LONGEST_CHECKPOINT_ID:
        raise InputError(
            f"The checkpoint id {str(checkpoint_id)[:40]!r}... is too long. Use at most {_LONGEST_CHECKPOINT_ID} bytes."
        )
    return key


def pack_id(identifier: str) -> bytes | str:
    """A UUID as its 16 bytes, and any other id as it is."""
    return bytes.fromhex(identifier.replace("-", "")) if _UUID.fullmatch(identifier) else identifier


def unpack_id(short: bytes | str) -> str:
    if isinstance(short, str):
        return short
    digits = short.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def short_key(identifier: str) -> bytes:
    short = pack_id(identifier)
    return short if isinstance(short, bytes) else digest(short, 20)


SERIALIZED = -1
"""[tag, type, data], from the serializer."""
BRANCH = -2
"""[tag, kind, numbers of other items, detail]."""
PLAIN = 0
"""[tag, value]. A tag above this one is a message class: [tag, fields, extra fields]."""

_CLASSES = (HumanMessage, AIMessage, ToolMessage, SystemMessage, ChatMessage)
_TAGS: dict[type, int] = {cls: tag for tag, cls in enumerate(_CLASSES, start=1)}
# With these, packing fails on whatever would not come back as the same type.
EXACT = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_STRICT_JSON = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
_fields, _extra_fields = attrgetter("__dict__"), attrgetter("__pydantic_extra__")
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


def branch_form(kind: int, children: list[int], detail: object = None) -> bytes:
    return pack((BRANCH, kind, children, detail))


def is_branch(form: bytes) -> bool:
    return form[1] == BRANCH & 0xFF


def children_of(payload: bytes) -> list[int]:
    """The items that a stored form refers to."""
    children: list[int] = ormsgpack.unpackb(payload)[2] if is_branch(payload) else []
    return children


def build_message(tag: int, fields: dict[str, Any], extra: dict[str, Any] | None) -> BaseMessage:
    """A fresh message from fields that have already been through validation, as unpickling would make it."""
    message: BaseMessage = object.__new__(_CLASSES[tag - 1])
    _set_fields(message, fields)
    _set_given(message, {*fields, *extra} if extra else set(fields))
    _set_extra(message, extra)
    _set_private(message, None)
    return message


def _parts(messages: Sequence[Any]) -> list[list[Any]]:
    tags = list(map(_TAGS.__getitem__, map(type, messages)))
    return [tags, list(map(_fields, messages)), list(map(_extra_fields, messages))]


class Codec:
    """Everything that depends on the user's serializer."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        self._unencrypted = serde.serde if type(serde) is EncryptedSerializer else serde
        self._is_default = type(self._unencrypted) is JsonPlusSerializer
        self.repeatable = self._is_default and self._unencrypted is serde
        """Whether a value is known to be written as the same bytes each time."""
        # LangGraph's serializer reads a tuple back as a list; another may keep the difference.
        self._options = EXACT if self._is_default else EXACT | ormsgpack.OPT_PASSTHROUGH_TUPLE

    def quick_forms(self, values: Iterable[Any]) -> list[bytes]:
        """The form of each value that is plain data or a plain message, and empty bytes for the rest."""
        forms = []
        for value in values:
            tag = _TAGS.get(type(value))
            try:
                fields = [tag, value.__dict__, value.__pydantic_extra__] if tag else [PLAIN, value]
                forms.append(ormsgpack.packb(fields, option=self._options))
            except TypeError:
                forms.append(b"")
        return forms

    def fingerprint(self, messages: Sequence[Any]) -> bytes | None:
        """Stands for the quick forms of some messages, at a third of their cost. `None` unless each has one."""
        try:
            return xxh3_128_digest(ormsgpack.packb(_parts(messages), option=self._options))
        except (KeyError, TypeError):
            return None

    def json_fingerprint(self, messages: Sequence[Any]) -> bytes | None:
        """Twice as quick as `fingerprint`, but cannot tell an enum or a UUID from its value, nor NaN from `None`."""
        try:
            return xxh3_128_digest(orjson.dumps(_parts(messages), option=_STRICT_JSON)) if self._is_default else None
        except (KeyError, TypeError):
            return None

    def dump(self, value: object) -> bytes:
        return pack((SERIALIZED, *self.serde.dumps_typed(value)))

    def load(self, kind: str, data: bytes) -> Any:
        try:
            return self.serde.loads_typed((kind, data))
        except Exception as error:
            raise DamageError(
                f"the serializer failed on a {kind!r} value with {type(error).__name__}. "
                "Was it written with another serializer or key?"
            ) from error

    def identity(self, value: object) -> bytes:
        """Bytes to recognize a value by when it has no quick form, even if its ciphertext differs each time."""
        if not self._is_default and isinstance(value, BaseMessage):
            buffer = io.BytesIO()
            pickler = pickle.Pickler(buffer)
            pickler.fast = True  # No back references, which depend on object identity. This is never unpickled.
            try:
                pickler.dump((type(value), value.__dict__, value.__pydantic_extra__, value.__pydantic_private__))
            except Exception:
                return self.dump(value)
            return buffer.getvalue()
        return pack((SERIALIZED, *self._unencrypted.dumps_typed(value)))

    def read(self, payload: bytes) -> tuple[Any, bytes, bytes]:
        """A serialized value, the form to rebuild it from, and the bytes to recognize it by."""
        _, kind, data = ormsgpack.unpackb(payload)
        value = self.load(kind, data)
        if form := self.quick_forms([value])[0]:
            return value, form, form
        return value, payload, payload if self.repeatable else self.identity(value)
