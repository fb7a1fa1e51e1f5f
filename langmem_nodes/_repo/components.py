"""The parts that a `Memory` is made of. It builds them, and every scope carries them."""

import logging
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol

from langgraph.store.base import BaseStore

from langmem_nodes._core import arguments
from langmem_nodes._core.deadlines import DATABASE, Deadlines, LateError
from langmem_nodes._core.protocols import Comparator, Extractor
from langmem_nodes._core.settings import Settings
from langmem_nodes._llm.models import ModelHealth

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import ToolMessage
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from pydantic import BaseModel

    from langmem_nodes._core.candidates import Candidate, Said
    from langmem_nodes._repo.access_counts import AccessCounts
    from langmem_nodes._repo.backend import Backend
    from langmem_nodes._repo.changes import ChangeListener
    from langmem_nodes._repo.embedding_cache import EmbeddingTier
    from langmem_nodes._repo.notes import NoteStore
    from langmem_nodes._repo.redis_client import RedisClient
    from langmem_nodes._repo.scope import Scope
    from langmem_nodes._repo.turn_log import TurnLog

logger = logging.getLogger(__name__)


class BuiltinExtractor(Protocol):
    """The extractor that needs no chat model."""

    def __call__(self, messages: "Sequence[Said]", /) -> "list[Candidate]": ...

    def can_read(self, text: str, /) -> bool: ...

    @property
    def outage(self) -> str | None: ...


class SaveWorkers(Protocol):
    """The threads that work through queued saves."""

    def watch(self, backend: "Backend") -> None: ...

    def wake(self, backend: "Backend") -> None: ...

    def wake_if_queued(self, scope: "Scope") -> None: ...

    def flush(self) -> None: ...

    def close(self) -> None: ...


@dataclass(eq=False, kw_only=True)
class Components:
    settings: Settings
    clock: Callable[[], datetime]
    comparator: Comparator
    builtin_extractor: BuiltinExtractor
    """It reads when there is no model, and stands in for one."""
    extractor: Extractor | None = None
    """The app's own."""
    model: "BaseChatModel | None" = None
    schemas: "Sequence[type[BaseModel]]" = ()
    profile: "type[BaseModel] | None" = None
    """The app's own fields for a user's profile."""
    checkpointer: "BaseCheckpointSaver[Any] | None" = None
    listener: "ChangeListener | None" = None
    """Calls the app's `on_change`."""
    tool_failed: "Callable[[ToolMessage], bool | None] | None" = None
    """The app's own test of a tool's result."""
    revision: int = 0
    """Raised when something is forgotten or corrected, so that a turn in progress recalls again."""

    # These hold threads, locks or connections. `Memory` builds them again after `close`, and in a forked child.
    deadlines: Deadlines = field(init=False)
    model_health: ModelHealth = field(init=False)
    redis: "RedisClient | None" = field(init=False)
    notes: "NoteStore" = field(init=False)
    embeddings: "EmbeddingTier" = field(init=False)
    access_counts: "AccessCounts" = field(init=False)
    turn_log: "TurnLog" = field(init=False)
    workers: SaveWorkers = field(init=False)
    loading: weakref.WeakKeyDictionary[BaseStore, tuple[Future[None], float]] = field(init=False)
    """Each store's one-time loading, and until when it is waited for."""

    def now(self) -> datetime:
        return arguments.moment(self.clock(), "The clock's time")

    def write_last_counts(self) -> None:
        """For `close`: write the turn log and the access counts, for as long as the database keeps taking them."""
        seconds, setting = self.settings.saving.queue.close_seconds, "saving.queue.close_seconds"
        try:
            for write in (*self.turn_log.writes(), *self.access_counts.writes()):
                self.deadlines.call("closing", write, seconds, who=DATABASE, setting=setting)
        except LateError as error:
            logger.warning("The latest access counts and entries of the turn log were not saved: %s", error)

    @property
    def model_name(self) -> str | None:
        """For choosing a tokenizer."""
        name = getattr(self.model, "model_name", None) or getattr(self.model, "model", None)
        return name if isinstance(name, str) else None
