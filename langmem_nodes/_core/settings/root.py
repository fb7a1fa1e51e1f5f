"""`Settings`, with its groups for recall, the tiers, lessons and limits on input."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from langmem_nodes._core.settings import sources
from langmem_nodes._core.settings.group import Count, Duration, Group, Positive, Share, explain
from langmem_nodes._core.settings.saving import SavingSettings
from langmem_nodes._core.settings.upkeep import UpkeepSettings
from langmem_nodes.errors import SetupError

Weight = Annotated[float, Field(ge=0)]


class Weights(Group):
    """What each signal adds to relevance. Every signal runs from 0 to 1, and only the ratios matter."""

    meaning: Weight = 12
    """Similarity of the query's vector and the text's."""
    keywords: Weight = 10
    """The query's terms in the text (BM25)."""
    tokens: Weight = 40
    """Each query token's best match in the text or the messages around it. With another embedder, its terms."""
    answer: Weight = 7
    """The message follows a question that matches."""
    nearby: Weight = 2
    """The message two turns before or after it matches."""
    thread: Weight = 8
    """The best match in the same thread."""
    period: Weight = 8
    """Other matches were said within a week or so, in any thread."""
    news: Weight = 1
    """It has terms that the other candidates had not brought up."""
    early: Weight = 2
    """The query is about the past, and it was said before the other candidates."""
    order: Weight = 8
    """The query asks for the first or the last time, and it is early or late among the candidates."""
    theme: Weight = 7
    """It is like the best matches."""
    speaker: Weight = 5
    """The query names who said it."""
    person: Weight = 5
    """The query speaks of a person by a relation or another name, and the text has one of that person's names."""
    date: Weight = 6
    """It was said, or happened, at a time that the query names."""
    when: Weight = 2
    """The query asks when, and the text has a time in it."""
    amount: Weight = 2
    """The query asks how much, and the text has a number in it."""
    personal: Weight = 2
    """The speaker talks about themselves."""
    kept: Weight = 5
    """The query is a remark, and saving found the text worth keeping."""
    opening: Weight = 2
    """It opens a thread, where people bring their news."""
    known: Weight = 1
    """The query is a request, and the text states a fact, a preference or a decision."""
    preference: Weight = 4
    """The same, for a preference or a standing instruction."""
    role: Weight = 1
    """The user said it; or the assistant did, and the query asks what the assistant said."""
    whole: Weight = 10
    """It is a whole statement, not a part of a long reply or of pasted text."""


class RecallSettings(Group):
    placement: Literal["system", "turn"] = "system"
    """Where the memory block goes. `"turn"` puts it in the current user message, so that history can be cached."""
    history_share: Share = 0.6
    """The most of `max_tokens` that earlier history may take."""
    recalled_share: Share = 0.8
    """The most that earlier history, memories and lessons may take together."""
    memory_floor: Share = 0.2
    """The share of `max_tokens` that memory always gets, however large the rest of the prompt is."""
    known_share: Share = 0.25
    """The part of the memory block that facts, preferences and decisions have, whatever the query."""
    known_tokens: Count = 160
    """The smallest size of that part, in tokens."""
    lesson_share: Share = 0.25
    """The most of the memory block that lessons may take."""
    image_tokens: Count = 500
    """What an image, a sound or a file in a message counts as."""
    tool_result_tokens: Positive | None = None
    """When set, tool results from earlier turns are shortened to this many tokens."""
    yearly_decay: Annotated[float, Field(gt=0, le=1)] = 0.95
    """A score is multiplied by this for each year since the thing was last said."""
    importance_weight: Share = 0.4
    """A score is multiplied by 1 + this × (importance − 0.5)."""
    min_similarity: Share = 0.3
    """The similarity that makes an excerpt or a lesson relevant."""
    min_keywords: Share = 0.4
    """The share of the query's terms, weighted by rarity, that does the same."""
    candidates: Positive = 30
    """How many of the user's messages the vector search and the keyword search each return. Records scale with it."""
    scan_limit: Positive = 2000
    """How many items of a section are read when there is no index, or it is down."""
    deadline_seconds: Duration = 5
    """How long a recall waits for the embedder and the stores."""
    load_seconds: Duration = 30
    """How long the first recall also waits for one-time loading, such as the embedder's download."""
    weights: Weights = Field(default_factory=Weights)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if max(self.history_share, self.memory_floor) > self.recalled_share:
            raise ValueError(f"recalled_share is {self.recalled_share}. Raise it to history_share and memory_floor.")
        if not (self.weights.meaning or self.weights.keywords):
            raise ValueError("weights.meaning and weights.keywords are both 0. Give one of them some weight.")
        return self


class TierSettings(Group):
    working: bool = True
    """Whether notes are kept and recalled."""
    session: bool = True
    """Whether the text of messages is logged and recalled."""
    long_term: bool = True
    """Whether typed records are saved and recalled."""
    max_notes: Positive = 10
    """The most notes in a scope. The least important goes first, then the oldest."""
    max_messages: Positive | None = None
    """The most logged messages in a scope. `maintain` archives the oldest."""
    max_events: Positive | None = None
    """The most active events in a scope. The least important is archived first, then the oldest."""
    max_turns: Count = 200
    """The most entries in a scope's turn log; 0 switches it off. A turn takes one, or two if it is saved later."""
    note_seconds: Duration = 300
    """How long a note lasts after it was last written."""
    promote_importance: Share = 0.7
    """The importance at which a note becomes a long-term event."""
    repeat_gain: Share = 0.1
    """The importance that a note gains when it is written again."""
    use_gain: Share = 0.05
    """The importance that a note gains when it is recalled."""
    consolidate_turns: Positive = 5
    """Notes are consolidated after this many turns."""
    embedding_minutes: Annotated[float, Field(ge=5, le=60)] = 15
    """How long an embedding is cached."""
    max_embeddings: Count = 2048
    """The most embeddings cached in the process."""
    redis_url: str | None = Field(default=None, repr=False)
    """A Redis server, or any node of a cluster, for notes and cached embeddings. Workers share notes through it."""
    redis_prefix: str = "langmem_nodes"
    """What every Redis key starts with. Give each app on one Redis database its own."""
    redis_seconds: Duration = 0.5
    """How long to wait for Redis."""
    redis_retry_seconds: Annotated[float, Field(ge=0)] = 2
    """How long Redis is left alone after it has failed."""
    access_flush_seconds: Duration = 30
    """How long access counts, and the log of turns that save nothing, gather in the process before they are written."""

    @field_validator("redis_url")
    @classmethod
    def _is_redis(cls, url: str | None) -> str | None:
        if url and not url.startswith(("redis://", "rediss://", "unix://")):
            raise ValueError('it must start with "redis://", "rediss://" or "unix://".')
        return url or None


class LessonSettings(Group):
    enabled: bool = True
    """Whether lessons are shown in prompts. They can still be learned when this is off."""
    max_shown: Count = 5
    """The most lessons in one prompt."""
    show_confidence: Share = 0.7
    """The confidence that a lesson needs to be shown."""
    relevance: Share = 0.3
    """How close to the question a lesson must be to be shown. Raise it for an embedder whose scores all run high."""
    save_confidence: Share = 0.6
    """The confidence that a lesson needs to be saved."""
    default_confidence: Share = 0.75
    """The confidence of a lesson that comes without one."""
    max_chars: Positive = 500
    """A lesson must be shorter than this."""
    repeat_threads: Positive = 3
    """In how many threads a sequence of tools must have worked to count as a strategy."""
    max_episodes: Positive = 10
    """The most episodes kept on one lesson: the first, and the latest."""
    reward: Share = 0.2
    """The share of the way to 1 that confidence rises when a lesson helps or is learned again."""
    penalty: Share = 0.2
    """The share of its confidence that a lesson loses when it fails."""
    fade_after_days: Duration = 30
    """How long a lesson may go unused before upkeep lowers its confidence."""
    half_life_days: Duration = 180
    """How many more unused days halve it."""
    remove_after_days: Duration = 90
    """Upkeep removes a lesson that is older than this and under `remove_confidence`."""
    remove_confidence: Share = 0.5
    """The confidence under which an old lesson is removed."""


class LimitSettings(Group):
    message_chars: Positive = 200_000
    """The longest message that is logged. A longer one is skipped, with a receipt."""
    message_statements: Positive = 500
    """The most statements saved from one message. The rest are skipped, with a receipt, and stay in the log."""
    record_chars: Positive = 20_000
    """The longest text for `remember`, `note`, `edit` and `learn`."""
    metadata_chars: Positive = 100_000
    """The largest metadata: the characters of its text, and two for each key and value."""
    metadata_depth: Positive = 32
    """The deepest nesting in metadata."""
    held_turns: Count = 1000
    """The most turns that a process holds in RAM while the memory database is down. Those on disk are not counted."""


class Settings(Group):
    """How `Memory` behaves. docs/settings.md lists every setting. The object cannot be changed once it is made.

    Args:
        **values: Settings by name, with each group as a dict. No file or environment variable is read.

    Raises:
        SetupError: A name is unknown or a value is out of range.

    Example:
        >>> from langmem_nodes import Settings
        >>> Settings(max_tokens=8000, saving={"redact": False}).saving.redact
        False
    """

    max_tokens: Positive = 4000
    """The budget for a whole prompt."""
    save: Literal["inline", "background"] = "inline"
    """Whether a turn saves before it ends, or only queues the save."""
    strict: bool = False
    """Raise when a model or a store fails, instead of reporting it and finishing the turn."""
    shared_threads: bool = False
    """Let several users of one tenant speak in one checkpointed thread, where each sees what the others said."""
    share_facts: bool = False
    """What a user tells one agent, every agent knows. Lessons, notes and logs stay with each `agent=`."""
    multilingual: bool = False
    """Understand some fifty languages, with a larger local embedder (470 MB). An existing store needs `reindex`."""
    recall: RecallSettings = Field(default_factory=RecallSettings)
    saving: SavingSettings = Field(default_factory=SavingSettings)
    tiers: TierSettings = Field(default_factory=TierSettings)
    lessons: LessonSettings = Field(default_factory=LessonSettings)
    upkeep: UpkeepSettings = Field(default_factory=UpkeepSettings)
    limits: LimitSettings = Field(default_factory=LimitSettings)

    def __init__(self, /, **values: Any) -> None:
        self._fill(values, {})

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Read a YAML or TOML file, then the environment, which wins.

        A variable's name is `LANGMEM_NODES_` and the setting's, with `__` after each group, as in
        `LANGMEM_NODES_SAVING__REDACT=false`.

        Args:
            path: A `.yaml`, `.yml` or `.toml` file. Left out, it is the one that `LANGMEM_SETTINGS` names, if any.

        Returns:
            The settings, with defaults for those that were not given.

        Raises:
            SetupError: The file cannot be read or a setting is wrong. The message says where it was set.
        """
        if path is not None and not isinstance(path, str | os.PathLike):
            raise SetupError(f"The settings file is {path!r}. Pass the path of a .yaml or .toml file.")
        values: dict[str, Any] = {}
        origins = {}
        for name, value, origin in sources.gather(cls, path).values():
            *groups, last = name.split(".")
            table = values
            for group in groups:
                table = table.setdefault(group, {})
            table[last] = value
            origins[name] = origin
        settings = cls.__new__(cls)
        settings._fill(values, origins)
        return settings

    def _fill(self, values: dict[str, Any], origins: dict[str, str]) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise explain(error, origins) from None
