"""Whose memory a run asks for. A model never has a say in it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias
from uuid import UUID

from langgraph.config import get_config
from langgraph.runtime import Runtime, get_runtime

from langmem_nodes import inputs
from langmem_nodes.tiers.owner import Owner

Id: TypeAlias = str | int | UUID
IdSource: TypeAlias = Id | Callable[[Any, Runtime[Any]], Id | None] | None

_STUDIO_USER = "langgraph-studio-user"

NO_USER = (
    'Whose memory is this? The run has no user id. Pass one: graph.invoke(..., context={"user_id": "ada"}), '
    'or config={"configurable": {"user_id": "ada"}}, or fix it with Memory(user_id="ada").'
)


@dataclass(frozen=True, slots=True)
class Run:
    """The graph run that the caller is inside."""

    runtime: Runtime[Any]
    configurable: Mapping[str, Any]
    in_tool_call: bool = False
    """Whether a `ToolNode`, of any name, has marked it. A tool has to clear this, since the mark may be its own."""

    @property
    def thread_id(self) -> str | None:
        thread_id = self.configurable.get("thread_id")
        return None if thread_id is None else inputs.storable(str(thread_id))

    @property
    def resumable(self) -> bool:
        """Whether it has a checkpointer. LangGraph has no public way to ask."""
        return self.configurable.get("__pregel_checkpointer") is not None

    @property
    def parents(self) -> tuple[str, ...]:
        """The tasks that this graph runs inside, as "node:id", outermost first."""
        return tuple(self.configurable.get("checkpoint_ns", "").split("|")[:-1])

    @property
    def in_subgraph(self) -> bool:
        return bool(self.parents)

    @property
    def delegated(self) -> bool:
        """Whether a tool started it, as a supervisor starts its workers. Its "user" is then the calling model."""
        return any(self.in_tool_call or parent.partition(":")[0] == "tools" for parent in self.parents)


def current_run() -> Run | None:
    try:
        config, runtime = get_config(), get_runtime()
    except (RuntimeError, KeyError):
        return None
    return Run(runtime, config["configurable"], "lc_tool_call_id" in config.get("metadata", {})) if runtime else None


@dataclass(frozen=True, slots=True)
class Identity:
    """What `Memory` was told about users and tenants."""

    user_id: IdSource = None
    tenant_id: IdSource = None

    def __post_init__(self) -> None:
        for name, source in (("user_id", self.user_id), ("tenant_id", self.tenant_id)):
            if source is not None and not callable(source):
                inputs.identifier(source, name)

    def tenant(self, named: Id | None) -> str | None:
        """The tenant for a scope that is asked for by name."""
        return _id(self.tenant_id if named is None and not callable(self.tenant_id) else named, "tenant", blank=False)

    def asked_for(self, state: Any, run: Run | None) -> Owner | None:
        """In order: `Memory`'s own, the server's authenticated user, the run's context, `configurable`."""
        user = _id(_evaluate(self.user_id, state, run), "user_id")
        tenant = _id(_evaluate(self.tenant_id, state, run), "tenant_id")
        if run and (account := _authenticated(run)):
            # What an authenticated client sends is not believed: its tenant comes from the auth handler or not at all.
            user = user or _id(account.identity, "The authenticated user's identity")
            tenant = tenant or _id(field(account, "tenant_id"), "tenant_id")
        elif run:
            for source in (run.runtime.context, run.configurable):
                user = user or _id(field(source, "user_id"), "user_id")
                tenant = tenant or _id(field(source, "tenant_id"), "tenant_id")
        return Owner(tenant, user) if user else None


def field(holder: Any, name: str) -> Any:
    """A value from a dict, a dataclass or a Pydantic model; `None` when it has none."""
    if isinstance(holder, Mapping):
        return holder.get(name)
    try:
        return getattr(holder, name, None)
    except KeyError:  # The server's user object looks attributes up in a dict.
        return None


def _evaluate(source: IdSource, state: Any, run: Run | None) -> Id | None:
    if not callable(source):
        return source
    return source(state, run.runtime) if run else None


def _authenticated(run: Run) -> Any:
    account = run.runtime.server_info.user if run.runtime.server_info else None
    return account if account is not None and account.identity not in (None, "", _STUDIO_USER) else None


def _id(value: object, name: str, *, blank: bool = True) -> str | None:
    # A server without auth, and Studio's empty form fields, send "".
    return None if value is None or (blank and value == "") else inputs.identifier(value, name)
