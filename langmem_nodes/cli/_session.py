"""What a command works with: its options, the memory, and whose part of it. Each is opened on first use."""

import difflib
import os
from argparse import Namespace
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

from langmem_nodes._api.admin import Admin
from langmem_nodes._api.memory import Memory
from langmem_nodes._core import arguments
from langmem_nodes._core.settings import Settings
from langmem_nodes._repo.owner import Owner
from langmem_nodes._store.generations import OtherEmbedderError
from langmem_nodes._store.options import QdrantOptions
from langmem_nodes._store.qdrant_store import QdrantStore
from langmem_nodes._text.embeddings import MULTILINGUAL_MODEL
from langmem_nodes.cli import _targets
from langmem_nodes.cli._output import Output
from langmem_nodes.errors import NotFoundError, SetupError, UsageError
from langmem_nodes.records import Record

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.store.base import BaseStore, IndexConfig

_VARIABLES = {
    "database": "LANGMEM_DATABASE",
    "user": "LANGMEM_USER",
    "tenant": "LANGMEM_TENANT",
    "embedder": "LANGMEM_EMBEDDER",
    "qdrant": "LANGMEM_QDRANT_URL",
    "collection": "LANGMEM_QDRANT_COLLECTION",
    "app": "LANGMEM_APP",
}
_NAMED_USERS = 8


class Session:
    def __init__(self, options: Namespace, out: Output) -> None:
        if options.shared and options.user is not None:
            raise UsageError("--shared and --user name two scopes. Give one.")
        self.typed = Namespace(**vars(options))
        """The options as they were typed, without what the environment adds."""
        for name, variable in _VARIABLES.items():
            if getattr(options, name) is None and not (name == "user" and options.shared):
                setattr(options, name, os.environ.get(variable) or None)
        for name in ("user", "tenant", "agent", "project"):
            if getattr(options, name) is not None:
                arguments.identifier(getattr(options, name), f"--{name}")
        self.options, self.out = options, out
        self.location: str = ".memory" if options.database is None else options.database
        self.may_create = False
        """Set by the commands that add things. No other may make a folder or a table."""
        self.model: Any = None
        self._opened = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    @cached_property
    def app(self) -> Memory | None:
        if not self.options.app:
            return None
        found = _targets.app_object(self.options.app)
        if not isinstance(found, Memory):
            raise SetupError(f"{self.options.app} is a {type(found).__name__}. Name the app's Memory.")
        return self._opened.enter_context(found)

    @cached_property
    def settings(self) -> Settings:
        return self.app.settings if self.app and not self.options.settings else Settings.load(self.options.settings)

    @property
    def index(self) -> "IndexConfig | Literal[False] | None":
        """The embedder that the options name, or else the one that the settings choose."""
        name = self.options.embedder or "local"
        return _targets.index(MULTILINGUAL_MODEL if name == "local" and self.settings.multilingual else name)

    @cached_property
    def store(self) -> "BaseStore":
        if self.app and self.app._given:
            return self.app.store
        existing = _targets.exists(self.location, _targets.STORE)
        if not existing:
            place = _targets.shown(self.location)
            if not self.may_create:
                fix = "Name yours with --database or LANGMEM_DATABASE."
                if self.options.command in ("serve", "mcp"):
                    fix += " To start an empty one here, give --database .memory."
                raise SetupError(f"There is no memory at {place}. {fix}")
            self.out.note(f"Starting a new memory at {place}.")
        options = self.options
        collection = {"collection": options.collection} if options.collection else {}
        qdrant = QdrantOptions(options.qdrant, **collection) if options.qdrant else None
        index = self.index
        if existing and not options.embedder and options.command != "reindex" and _targets.is_unindexed(self.location):
            index = False
        return self._opened.enter_context(QdrantStore(self.location, qdrant=qdrant, index=index))

    @cached_property
    def saver(self) -> "BaseCheckpointSaver[Any] | None":
        """The app's checkpointer, or the one beside the store, if there is one."""
        if self.app and self.app._components.checkpointer:
            return self.app._components.checkpointer
        if self.app and self.app._given and self.options.database is None:
            return None
        if not _targets.exists(self.location, _targets.CHECKPOINTS) and self.options.command != "chat":
            return None
        from langmem_checkpointers import CompactSaver

        return self._opened.enter_context(CompactSaver(self.location))

    @cached_property
    def memory(self) -> Memory:
        """The command's own `Memory`. With --app it has the app's parts, but not its model or its extractor.

        So a command never calls a model unasked, and the app's queue is left to the app.
        """
        settings = self.settings.model_copy(update={"save": "inline"})
        store = self.store
        saver = self.saver if self.options.command == "erase" else None
        parts: dict[str, Any] = {"model": self.model, "checkpointer": saver}
        if self.app:
            parts |= {name: self.app._parts[name] for name in ("comparator", "profile")}
            parts["on_change"] = self.app._on_change
        return self._opened.enter_context(Memory(store, settings=settings, **parts))

    @cached_property
    def admin(self) -> Admin:
        return Admin(self.memory)

    def need_embedder(self) -> None:
        """For commands that search or write. Without this check another embedder would fail them halfway."""
        store = self.store
        if not isinstance(store, QdrantStore):
            return
        try:
            store.prepare()
        except OtherEmbedderError as error:
            recorded = None if self.app or self.options.embedder else _targets.recorded_embedder(self.location)
            if recorded is None:
                raise
            raise SetupError(
                f"This memory was indexed with the embedder {recorded}, and {self.options.command} needs the same. "
                "Name it with --embedder provider:model or --embedder package.module:object, or use --app."
            ) from error

    def owners(self, *, all_tenants: bool = False) -> list[Owner]:
        return self.admin.owners(self.options.tenant, all_tenants=all_tenants)

    @property
    def named(self) -> Owner | None:
        """The owner that the options name."""
        options = self.options
        is_named = options.shared or options.user
        return Owner(options.tenant, options.user, options.agent, options.project) if is_named else None

    def owner(self) -> Owner:
        """The owner that the options name, or else the only user there is."""
        users = self.memory.users(tenant=self.options.tenant)
        if owner := self.named:
            if owner.user is not None and owner.user not in users:
                self.out.note(f"Nothing is stored for the user {owner.user!r}.{self.hint(owner.user)}")
            return owner
        if len(users) > 1:
            names = ", ".join(users[:_NAMED_USERS]) + (", …" if users[_NAMED_USERS:] else "")
            raise UsageError(f"Say whose memory with --user ({names}), or give --shared.")
        if users:
            self.out.note(f"For the only user, {users[0]!r}.")
        elif hint := self.hint(""):
            self.out.note(f"No user has anything stored here.{hint}")
        return Owner(self.options.tenant, users[0] if users else None, self.options.agent, self.options.project)

    def hint(self, user: str) -> str:
        """Where a user who was not found may be."""
        everyone = self.admin.owners(all_tenants=True)
        tenants = {owner.tenant for owner in everyone if user in ("", owner.user)} - {self.options.tenant}
        if tenants:
            tenant = min(tenants, key=str)
            return " Leave out --tenant?" if tenant is None else f" Try --tenant {tenant}."
        close = difflib.get_close_matches(user, {owner.user for owner in everyone if owner.user} - {user}, n=1)
        return f" Did you mean {close[0]!r}?" if close else ""

    def find(self, id: str) -> tuple[Owner, Record]:
        """A record and whose it is. With no user named, the id is enough: no two owners share one."""
        named = self.named
        if found := self.admin.find(id, self.admin.with_agents(named) if named else self.owners(all_tenants=True)):
            return found
        whose = "" if named is None else f" for {describe(named)}"
        raise NotFoundError(f"There is no record {id!r}{whose}. Take an id from `list` or `search`.")


def describe(owner: Owner) -> str:
    whose = "the shared memory" if owner.user is None else f"the user {owner.user!r}"
    tenant = "" if owner.tenant is None else f" of the tenant {owner.tenant!r}"
    tenant += "" if owner.project is None else f", in the project {owner.project!r}"
    return whose + tenant + ("" if owner.agent is None else f" (private to the agent {owner.agent!r})")
