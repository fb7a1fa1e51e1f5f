"""`Memory`: the one object that an app holds."""

import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from langchain_core.messages import BaseMessage, SystemMessage, ToolMessage
from langgraph.store.base import BaseStore

from langmem_nodes import _llm
from langmem_nodes._analysis.defaults import default_comparator, default_extractor
from langmem_nodes._api.scope import MemoryScope
from langmem_nodes._core import arguments
from langmem_nodes._core.deadlines import Deadlines
from langmem_nodes._core.forks import reset_after_fork
from langmem_nodes._core.protocols import Comparator, Extractor
from langmem_nodes._core.settings import Settings
from langmem_nodes._core.steps import Steps, awaited, blocking, threaded
from langmem_nodes._lifecycle import eraser, maintenance
from langmem_nodes._lifecycle.eraser import EraseReport
from langmem_nodes._lifecycle.upkeep_run import UpkeepReport
from langmem_nodes._llm.models import ModelHealth
from langmem_nodes._profile.profile import schema_to_fill
from langmem_nodes._repo import embedding_cache
from langmem_nodes._repo.access_counts import AccessCounts
from langmem_nodes._repo.backend import Backend
from langmem_nodes._repo.changes import ChangeEvent, ChangeListener
from langmem_nodes._repo.components import Components
from langmem_nodes._repo.embedding_cache import EmbeddingTier
from langmem_nodes._repo.extent import Extent
from langmem_nodes._repo.notes import NotesInProcess, NotesInRedis
from langmem_nodes._repo.owner import Owner, users
from langmem_nodes._repo.redis_client import RedisClient, check_installed
from langmem_nodes._repo.scope import Scope
from langmem_nodes._repo.turn_log import TurnLog
from langmem_nodes._save import app_extractor
from langmem_nodes._save.comparator import CheckedComparator
from langmem_nodes._save.workers import Workers
from langmem_nodes._turn import prompts
from langmem_nodes._turn.components import TurnComponents
from langmem_nodes._turn.held_saves import HeldSaves
from langmem_nodes._turn.ownership import Id, Identity, IdSource, field
from langmem_nodes._turn.run import current_run
from langmem_nodes._turn.turn import Turn
from langmem_nodes.errors import InputError, SetupError

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from pydantic import BaseModel


class Memory:
    """Long-term memory for any number of users. Safe to share among threads, tasks and graphs.

    Args:
        store: A folder, a SQL URL or any `BaseStore`. Left out, the store of the running graph is used.
        model: A chat model, or `"provider:name"`, that extracts and reconciles. Left out, small built-in models do.
        settings: A `Settings`, a dict of them, or a YAML or TOML file. Left out, the environment is read.
        clock: Returns the time, with a time zone.
        user_id: A fixed id, or a function of `(state, runtime)`. Left out, each run names its user.
        tenant_id: The same for the tenant.
        checkpointer: For `erase`, a saver that keeps its threads elsewhere than the store's folder or database.
        extractor: Your own function from messages to `Candidate`s, in place of the built-in one or the model.
        comparator: Your own judge of whether a statement repeats, replaces or contradicts another.
        schemas: Pydantic models that the chat model fills in from conversations.
        profile: A Pydantic model whose fields make up a user's profile, in place of the built-in ones.
        tool_failed: For lessons, your own test of whether a `ToolMessage` tells of a failure. Where it returns
            `None`, the built-in test decides.
        on_change: Called with a `ChangeEvent` after each committed change, from a thread of its own. It may be async.

    Raises:
        SetupError: An argument or a setting is wrong.

    Example:
        >>> from langmem_nodes import Memory
        >>> with Memory(".memory") as memory:
        ...     _ = memory.user("ada").observe("I'm allergic to peanuts")
        ...     memory.users()
        ['ada']
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | BaseStore | None = None,
        *,
        model: "BaseChatModel | str | None" = None,
        settings: Settings | Mapping[str, Any] | str | os.PathLike[str] | None = None,
        clock: Callable[[], datetime] | None = None,
        user_id: IdSource = None,
        tenant_id: IdSource = None,
        checkpointer: "BaseCheckpointSaver[Any] | None" = None,
        extractor: Extractor | None = None,
        comparator: Comparator | None = None,
        schemas: "Sequence[type[BaseModel]]" = (),
        profile: "type[BaseModel] | None" = None,
        tool_failed: Callable[[ToolMessage], bool | None] | None = None,
        on_change: Callable[[ChangeEvent], object] | None = None,
    ) -> None:
        if on_change is not None and not callable(on_change):
            raise SetupError(f"on_change is {arguments.show(on_change)}. Pass a function of a ChangeEvent.")
        if clock is not None and not callable(clock):
            raise SetupError(f"clock is {arguments.show(clock)}. Pass a function that returns an aware datetime.")
        if checkpointer is not None and not callable(getattr(checkpointer, "delete_thread", None)):
            raise SetupError(f"checkpointer is {arguments.show(checkpointer)}. Pass the graph's saver.")
        if tool_failed is not None and not callable(tool_failed):
            raise SetupError(f"tool_failed is {arguments.show(tool_failed)}. Pass a function of a ToolMessage.")
        extractor, schemas = app_extractor.checked(extractor, schemas, model)
        self._parts: dict[str, Any] = {"model": model, "extractor": extractor, "comparator": comparator}
        """What the command needs to make a memory like this one."""
        self._parts |= {"schemas": schemas, "profile": profile}
        self._on_change = on_change
        if profile is not None:
            to_fill = schema_to_fill(profile)
            schemas = (*schemas, to_fill) if model is not None and extractor is None else schemas
        if comparator is not None and not all(callable(getattr(comparator, m, None)) for m in ("compare", "slot")):
            raise SetupError(f"comparator is {arguments.show(comparator)}. Pass an object with compare() and slot().")
        self._identity = Identity(user_id, tenant_id)
        chosen = _settings(settings)
        self._components = Components(
            settings=chosen,
            clock=clock or (lambda: datetime.now(UTC)),
            model=_llm.resolve(model),
            checkpointer=checkpointer,
            listener=None if on_change is None else ChangeListener(on_change),
            extractor=extractor,
            schemas=schemas,
            profile=profile,
            tool_failed=tool_failed,
            builtin_extractor=default_extractor(chosen),
            comparator=CheckedComparator(comparator) if comparator else default_comparator(chosen),
        )
        self._components.now()
        check_installed(self.settings.tiers)
        self._turns = TurnComponents(identity=self._identity, held=HeldSaves(self._components))
        self._start()
        reset_after_fork(self, Memory._start)
        self._close_store: Callable[[], None] | None = None
        if store is not None and not isinstance(store, BaseStore):
            from langmem_nodes._store.qdrant_store import QdrantStore
            from langmem_nodes._text.embeddings import MULTILINGUAL_MODEL, LocalEmbeddings

            embedder = LocalEmbeddings(MULTILINGUAL_MODEL if chosen.multilingual else None)
            store = QdrantStore(store, index={"embed": embedder})
            self._close_store = store.close
        self._given = None if store is None else self._serve(store)
        self._recall_nodes: dict[str | None, dict[str, prompts.Query | None]] = {}
        """By agent and messages key, the `query` of each recalling node, so that `prompt` can do what it would."""

    @property
    def store(self) -> BaseStore:
        """The store, to compile the graph with."""
        return self._backend().store

    @property
    def settings(self) -> Settings:
        """The settings in use."""
        return self._components.settings

    def user(
        self, id: Id, *, tenant: Id | None = None, agent: str | None = None, project: Id | None = None
    ) -> MemoryScope:
        """Return one user's memory. Nothing is stored until something is saved.

        Args:
            id: A string, an integer or a UUID. `7` and `"7"` are the same user.
            tenant: The user's tenant. Users without one form their own group.
            agent: What the scope saves is private to this agent.
            project: A repository, case or trip. Its scope also reads the user's general memory, and no other project's.

        Returns:
            The user's scope. It is cheap to make, and needs no closing.

        Raises:
            InputError: An id is empty, too long or of another type.
        """
        agent = None if agent is None else arguments.identifier(agent, "agent")
        project = None if project is None else arguments.identifier(project, "project")
        owner = Owner(self._identity.tenant(tenant), arguments.identifier(id, "The user id"), agent, project)
        return MemoryScope(owner, self._scope)

    def shared(self, *, tenant: Id | None = None) -> MemoryScope:
        """Return the memory that every user of a tenant can recall, such as its documents.

        Args:
            tenant: The tenant. Left out, it is the group of users who have none.

        Returns:
            The tenant's scope.

        Example:
            >>> _ = memory.shared(tenant="acme").remember("Refunds take 30 days")
            >>> [len(memory.user("bo", tenant=tenant).records()) for tenant in ("acme", "rival")]
            [1, 0]
        """
        return MemoryScope(Owner(self._identity.tenant(tenant)), self._scope)

    def users(self, *, tenant: Id | None = None) -> list[str]:
        """List the users who have anything stored.

        Args:
            tenant: Their tenant. Left out, the users who have none.

        Returns:
            Their ids, sorted.
        """
        return users(self._caught_up(), self._identity.tenant(tenant))

    def prompt(
        self, state: Any, *, system: str | SystemMessage | None = None, agent: str | None = None, trim: bool = True
    ) -> list[BaseMessage]:
        """Build the messages to give the model. Call it in the agent node.

        Args:
            state: The graph's state.
            system: Your system prompt.
            agent: The `agent` that the memory nodes were given, if any.
            trim: With `False` the conversation is left whole, and only the memory block has a budget.

        Returns:
            Your system prompt, the memory block and the conversation.

        Raises:
            SetupError: The run names no user.
        """
        nodes = self._recall_nodes.get(agent, {})
        key = next((key for key in nodes if field(state, key)), next(iter(nodes), "messages"))
        turn = self._turn(state, agent=agent, messages_key=key, recalls=True)
        # Outside a run the state is the program's own, so its report may say whose it is.
        report = (field(state, "memory_context") or {}).get(agent or "default", {}) if turn.run is None else {}
        if report.get("user"):
            turn = replace(turn, identity=Identity(report["user"], report.get("tenant")))
        return prompts.fitted(turn, prompts.block_for(turn, nodes.get(key), trim=trim), system, trim).messages

    def erase_tenant(self, id: Id, *, thread_ids: Iterable[str] = ()) -> EraseReport:
        """Erase every user of a tenant, as `MemoryScope.erase` does, and what they share. It cannot be undone.

        Args:
            id: The tenant.
            thread_ids: Threads to delete besides those that memory has seen.

        Returns:
            What was deleted. Check `.complete`, which is false if some place could not be reached.
        """
        tenant = arguments.identifier(id, "The tenant id")
        extent = Extent.of_tenant(self._backend(), tenant)
        return eraser.erase(self._components, extent, arguments.thread_ids(thread_ids))

    def _maintain(
        self, *, dry_run: bool = False, progress: Callable[[int, int], object] | None = None
    ) -> Steps[UpkeepReport]:
        """Save unfinished turns, then purge, file, archive, flag, merge and digest. Run it daily or so.

        Args:
            dry_run: Report the same, without writing or calling the model.
            progress: Called with how many scopes are done, and their total.

        Returns:
            What was done, and any `problems`.
        """
        if progress is not None and not callable(progress):
            raise InputError(f"progress is {arguments.show(progress)}. Pass a function of (done, total).")
        backend = self._caught_up()
        if not dry_run:
            self._turns.held.flush()
        return (yield from maintenance.maintain(self._components, backend, dry_run=dry_run, progress=progress))

    def flush(self) -> None:
        """Wait for queued saves, and write the access counts and the turn log."""
        if self._given:
            self._caught_up()
        self._turns.held.flush()
        self._components.workers.flush()
        self._components.access_counts.flush()
        self._components.turn_log.flush()
        if self._components.listener:
            self._components.listener.flush()

    def close(self) -> None:
        """Stop background work, and close the store if it was opened from a folder or URL."""
        components = self._components
        with ExitStack() as steps:  # Last in, first out.
            steps.callback(self._start)
            if self._close_store:
                steps.callback(self._close_store)
            if components.redis:
                steps.callback(components.redis.close)
            steps.callback(components.embeddings.close)
            if components.listener:
                steps.callback(components.listener.flush)
            steps.callback(components.write_last_counts)
            steps.callback(components.workers.close)
            steps.callback(self._turns.held.close)

    aprompt = threaded(prompt)
    maintain, amaintain = blocking(_maintain), awaited(_maintain)
    aerase_tenant = threaded(erase_tenant)
    aflush = threaded(flush)
    aclose = threaded(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _start(self) -> None:
        """Build the components that hold threads, locks or connections. None of them opens any until it is used."""
        components, tiers = self._components, self.settings.tiers
        components.deadlines, components.loading = Deadlines(), weakref.WeakKeyDictionary()
        components.model_health = ModelHealth(self.settings.saving)
        components.redis = redis = RedisClient(tiers) if tiers.redis_url else None
        components.notes = NotesInRedis(redis, tiers) if redis else NotesInProcess(components)
        components.embeddings = EmbeddingTier(components)
        components.access_counts = AccessCounts(tiers.access_flush_seconds)
        components.turn_log = TurnLog(tiers.access_flush_seconds)
        components.workers = Workers(components)
        self._turns.held = HeldSaves(components)

    def _backend(self) -> Backend:
        if self._given:
            return self._given
        run = current_run()
        if run is None:
            raise SetupError('This Memory has no store, and no graph is running. Give it one: Memory(".memory").')
        if run.runtime.store is None:
            raise SetupError('Neither Memory nor the graph has a store. Use Memory(".memory") or compile(store=...).')
        return self._serve(run.runtime.store)

    def _caught_up(self) -> Backend:
        """The store, once it has been given the saves that an earlier process was holding."""
        backend = self._backend()
        self._turns.held.watch(backend)
        return backend

    def _serve(self, store: BaseStore) -> Backend:
        backend = Backend(store, self._components.listener)
        embedding_cache.install(self._components, store)
        self._components.workers.watch(backend)
        return backend

    def _scope(self, owner: Owner) -> Scope:
        return Scope(self._components, self._caught_up(), owner)

    def _turn(self, state: Any, *, agent: str | None, messages_key: str = "messages", recalls: bool = False) -> Turn:
        return Turn(
            components=self._components,
            shared=self._turns,
            backend=self._backend,
            identity=self._identity,
            run=current_run(),
            state=state,
            agent=agent,
            messages_key=messages_key,
            recalls=recalls,
        )


def _settings(settings: object) -> Settings:
    if isinstance(settings, Settings):
        return settings
    if isinstance(settings, Mapping):
        return Settings(**settings)
    if settings is None or isinstance(settings, str | os.PathLike):
        return Settings.load(settings)
    raise SetupError(f"settings is {arguments.show(settings)}. Pass a Settings, a dict or a file's path.")
