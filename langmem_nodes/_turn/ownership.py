"""Whose turn a run is. The ids come from the app or the server, never from a model's output.

- A checkpointed thread belongs to its first user. With `shared_threads`, others of that tenant may speak in it too.
- A resume goes on with the turn of the user who began it.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from dataclasses import field as attribute
from typing import Any, NoReturn, TypeAlias
from uuid import UUID

from langgraph.runtime import Runtime
from langgraph_sdk.auth.types import StudioUser

from langmem_nodes._core import arguments
from langmem_nodes._repo import Owner, erasure, thread_records
from langmem_nodes._text.dates import time_zone
from langmem_nodes._turn.run import Run
from langmem_nodes.errors import InputError, SetupError, ThreadAccessError

Id: TypeAlias = str | int | UUID
IdSource: TypeAlias = Id | Callable[[Any, Runtime[Any]], Id | None] | None

LOCAL_STUDIO = "langgraph-studio-user"
MODES = ("on", "read", "off")

NO_USER = (
    'Whose memory is this? The run has no user id. Pass one: graph.invoke(..., context={"user_id": "ada"}), '
    'or config={"configurable": {"user_id": "ada"}}, or fix it with Memory(user_id="ada").'
)


@dataclass(frozen=True, slots=True)
class Caller:
    """Who started or resumed a run."""

    user: str | None = None
    tenant: str | None = None
    is_signed_in: bool = False
    """The server vouches for this end user, so they are no operator."""
    is_implied: bool = attribute(default=False, compare=False)
    """The run names nobody. The user is fixed or is the state's, and their tenant may have been left out."""
    has_context: bool = attribute(default=False, compare=False)
    """The run names a user, though only the state can say whether that is the one."""

    @property
    def owner(self) -> Owner | None:
        return Owner(self.tenant, self.user) if self.user else None


@dataclass(frozen=True, slots=True)
class Identity:
    """What `Memory` was told about users and tenants."""

    user_id: IdSource = None
    tenant_id: IdSource = None

    def __post_init__(self) -> None:
        for name, source in (("user_id", self.user_id), ("tenant_id", self.tenant_id)):
            if source is not None and not callable(source):
                arguments.identifier(source, name)

    def tenant(self, named: Id | None) -> str | None:
        """The tenant for a scope that is asked for by name."""
        tenant = self.tenant_id if named is None and not callable(self.tenant_id) else named
        return None if tenant is None else arguments.identifier(tenant, "tenant")

    def caller(self, state: Any, run: Run | None, *, forgiving: bool = False) -> Caller:
        """In order: `Memory`'s own ids, the server's signed-in user, the run's context, `configurable`."""
        account = _end_user(run) if run else None
        ids: dict[str, str | None] = {}
        for name, source in (("user_id", self.user_id), ("tenant_id", self.tenant_id)):
            if callable(source):
                ids[name] = _checked(_call(source, state, run, forgiving), name) or _named(run, account, name)
                continue
            fixed, named = _checked(source, name), _named(run, account, name)
            if fixed and named and named not in (fixed, LOCAL_STUDIO):
                raise SetupError(
                    f"The run names {name}={named!r}, but this Memory is fixed to {fixed!r}. "
                    f"Leave {name} out of the run, or out of Memory(...) to serve several."
                )
            ids[name] = fixed or named
        is_implied = bool(forgiving and run and ids["user_id"] and not ids["tenant_id"] and self._implies_user(run))
        return Caller(ids["user_id"], ids["tenant_id"], is_signed_in=account is not None, is_implied=is_implied)

    def _implies_user(self, run: Run) -> bool:
        if _end_user(run) is not None or _named(run, None, "user_id"):
            return False
        if not callable(self.user_id):
            return True
        with suppress(_NeedsState):
            _call(self.user_id, _NoState(), run, forgiving=True)
            return False
        return True

    def caller_at_start(self, run: Run) -> tuple[Caller, bool]:
        """As much of the caller as can be known before there is a state, and whether that is all of it."""
        with suppress(_NeedsState):
            return self.caller(_NoState(), run, forgiving=True), True
        with suppress(_NeedsState):
            named = replace(self, user_id=lambda *_: None).caller(_NoState(), run, forgiving=True)
            return Caller(None, named.tenant, has_context=bool(named.user)), False
        return Caller(), False


class _NeedsState(BaseException):
    """Not an `Exception`, which an app's function might catch and answer with a default id."""


class _NoState:
    """Stands in for the state, to find out whether an app's function reads it."""

    def _needed(self, *_: object) -> NoReturn:
        raise _NeedsState

    __getattribute__ = __getitem__ = __contains__ = __iter__ = __len__ = __bool__ = __repr__ = _needed


def options_of(run: Run) -> thread_records.Options:
    """From the run's context, or else from `configurable`. A form sends "" for a field that was left empty."""

    def given(name: str) -> Any:
        values = (field(run.runtime.context, name), run.configurable.get(name))
        return next((value for value in values if value is not None and value != ""), None)

    mode, project, timezone = map(given, ("memory_mode", "project_id", "timezone"))
    if mode is not None and mode not in MODES:
        raise InputError(f'memory_mode is {arguments.show(mode)}. Pass "on", "read" or "off".')
    project = None if project is None else arguments.identifier(project, "project_id")
    return thread_records.Options(mode and MODES[MODES.index(mode)], project, timezone and str(time_zone(timezone)))


def field(holder: Any, name: str) -> Any:
    """A value from a dict, a dataclass or a Pydantic model; `None` when it has none."""
    if isinstance(holder, Mapping):
        return holder.get(name)
    try:
        return getattr(holder, name, None)
    except KeyError:  # The server's user object looks attributes up in a dict.
        return None


def reported_owner(state: Any) -> Owner | None:
    """The user whom the state's last recall was for, by its report."""
    reports = field(state, "memory_context")
    for report in reports.values() if isinstance(reports, dict) else ():
        user, tenant = field(report, "user"), field(report, "tenant")
        if user and isinstance(user, str) and isinstance(tenant, str | None):
            return Owner(tenant, user)
    return None


def _call(source: Callable[[Any, Runtime[Any]], Id | None], state: Any, run: Run | None, forgiving: bool) -> Id | None:
    try:
        return source(state, run.runtime) if run else None
    except (AttributeError, LookupError, TypeError):
        if forgiving:  # A resume need not pass the context again, and a later node may not see the key.
            return None
        raise


def _account(run: Run) -> Any:
    return run.runtime.server_info.user if run.runtime.server_info else None


def is_operator(account: Any) -> bool:
    """Studio and a LangSmith API key sign in an operator, who acts for any user."""
    # The user of a queued run or a cron has been through JSON, and has only its `kind` left to show what it was.
    return isinstance(account, StudioUser) or field(account, "kind") == "StudioUser"


def _end_user(run: Run) -> Any:
    """The signed-in user, unless that is an operator."""
    account = _account(run)
    return None if is_operator(account) or field(account, "identity") in (None, "", LOCAL_STUDIO) else account


def _named(run: Run | None, account: Any, name: str) -> str | None:
    if run is None:
        return None
    if account is not None:
        # What a signed-in client sends is not believed: its tenant comes from the auth handler or not at all.
        return _checked(field(account, "identity" if name == "user_id" else name), name)
    operator = field(_account(run), "identity")
    in_context, in_config = field(run.runtime.context, name), run.configurable.get(name)
    if name == "user_id" and in_config == operator != LOCAL_STUDIO:
        in_config = None  # The server fills it in with the owner of the API key.
    if operator == LOCAL_STUDIO:  # Its form sends "" for an empty field.
        in_context, in_config = (None if value == "" else value for value in (in_context, in_config))
    return _checked(in_context, name) or _checked(in_config, name)


def _checked(value: object, name: str) -> str | None:
    if value == "" and name == "tenant_id":
        raise InputError('tenant_id is "". Pass the id of the user\'s tenant, or leave it out for a user who has none.')
    # A server without auth sends user_id="".
    return None if value is None or value == "" else arguments.identifier(value, name)


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """A run that asks to use a thread."""

    caller: Caller
    thread_id: str | None
    is_resume: bool
    is_branch: bool = False
    """The run has been admitted for one user, and a subgraph names another."""
    in_subgraph: bool = False
    sharing: bool
    """The setting `shared_threads`."""
    user_keys: Sequence[str] = ()
    """The keys of the thread's user messages, newest first."""
    reported_user: str | None = None
    """The user whom the checkpoint says that the last recall was for."""


def check_start(request: Request, thread: thread_records.Thread, *, is_whole: bool) -> bool:
    """Whether the run may use a thread that has a user; `False` if that cannot be told yet. Raises for a stranger."""
    caller = request.caller
    if not thread.is_claimed or thread.is_named_at_start is False:
        return False
    if request.is_resume or not is_whole:
        _check_resumer(request, thread)
    elif caller.owner and not thread.admits(caller.owner, sharing=request.sharing):
        raise access_error(caller, request.thread_id, thread)
    elif not caller.owner and thread.is_named_at_start:
        raise SetupError(NO_USER)
    return bool(caller.owner)


def resolve_owner(request: Request, thread: thread_records.Thread) -> Owner:
    """The user whose memory the run reads and writes. Raises `ThreadAccessError` for a stranger."""
    if request.is_resume and thread.is_erased:
        return erasure.NOBODY
    if request.is_resume and thread.is_claimed:
        return _resumed_for(request, thread)
    if request.caller.owner is None:
        raise SetupError(NO_USER)
    if not thread.admits(request.caller.owner, sharing=request.sharing or request.is_branch):
        raise access_error(request.caller, request.thread_id, thread)
    return request.caller.owner


def resumed_turn(thread: thread_records.Thread, user_keys: Sequence[str]) -> str | None:
    """The key of the message that began the latest turn on this branch of the thread."""
    present = set(user_keys)
    for key, arrival in reversed(list(thread.arrivals.items())):
        if key in present and not arrival.is_answer:
            return key
    return None


def access_error(caller: Caller, thread_id: str | None, thread: thread_records.Thread) -> ThreadAccessError:
    """It does not name the thread's user, since an app may show it to the caller."""
    if caller.tenant != thread.tenant:
        return ThreadAccessError(
            f"The thread {thread_id!r} belongs to another tenant. Give this run a thread id of its own: "
            "tenants never share a thread, even with shared_threads."
        )
    return ThreadAccessError(
        f"The thread {thread_id!r} belongs to another user than {caller.user!r}. Give each user their own "
        'thread ids, or for a group chat use Memory(settings={"shared_threads": True}).'
    )


def _check_resumer(request: Request, thread: thread_records.Thread) -> None:
    """Anyone of the thread's tenant may answer an interrupt, but an end user only where they may speak."""
    caller = request.caller
    is_own = caller.is_implied and caller.user in thread.users
    is_other_tenant = (
        bool(caller.user or caller.tenant or caller.has_context) and not is_own and caller.tenant != thread.tenant
    )
    may_speak = thread.admits(Owner(caller.tenant, caller.user), sharing=request.sharing)
    if is_other_tenant or (caller.is_signed_in and not may_speak):
        raise access_error(caller, request.thread_id, thread)


def _resumed_for(request: Request, thread: thread_records.Thread) -> Owner:
    caller, keys = request.caller, request.user_keys
    _check_resumer(request, thread)
    if thread.is_cut_off and keys and keys[0] in thread.hidden:
        raise ThreadAccessError(
            f"The last message of the thread {request.thread_id!r} was refused or erased, so its turn cannot be "
            "resumed. Send a new message. For several users in one thread, see shared_threads."
        )
    if not thread.is_shared:
        return Owner(thread.tenant, thread.users[0])
    if request.in_subgraph and len(thread.users) > 1 and caller.user in thread.users:
        return Owner(thread.tenant, caller.user)  # One of several parallel branches.
    user = _speaker_in_group(request, thread) or caller.user
    if not user:
        raise SetupError(NO_USER)
    return Owner(thread.tenant, user)


def _speaker_in_group(request: Request, thread: thread_records.Thread) -> str | None:
    keys = request.user_keys
    if turn := resumed_turn(thread, keys):
        user = thread.arrivals[turn].user
    else:
        # A graph with no chat, or a worker, has no message of the user's to go by.
        user = thread.latest if not keys or request.in_subgraph else None
    # After an outage, the latest arrival may still be on another machine.
    is_in_doubt = keys and keys[0] not in thread.arrivals and request.reported_user not in (None, user)
    return None if is_in_doubt else user
