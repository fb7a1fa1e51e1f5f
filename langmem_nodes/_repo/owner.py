"""Whose memory something is, and where that puts it in the store.

    langmem_nodes / <tenant> / <user or "shared"> / [project:<name> /] [agent:<name> /] <section>

Labels carry a prefix ("user:ada"), so no id can pass for another level or for a fixed label.
"""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from typing import Self
from urllib.parse import quote, unquote

from langgraph.store.memory import InMemoryStore

from langmem_nodes._repo.backend import Backend
from langmem_nodes._store.extras import Namespace
from langmem_nodes.records import KNOWN_KINDS, Kind, digest

ROOT = "langmem_nodes"
_NO_TENANT = "default"
_SHARED = "shared"


class Section(StrEnum):
    """The last label of a namespace. The first five hold records. A module may also name a section of its own."""

    KNOWN = "known"
    BACKGROUND = "background"
    KNOWLEDGE = "knowledge"
    LESSONS = "lessons"
    LOG = "log"
    THREADS = "threads"
    PAGES = "pages"
    ACCESS = "access"
    QUEUE = "queue"
    ASKED = "asked"
    SHOWN = "shown"


RECORD_SECTIONS = (Section.KNOWN, Section.BACKGROUND, Section.KNOWLEDGE, Section.LESSONS)
"""Those that hold records other than logged messages."""


def section_of(kind: Kind) -> Section:
    if kind in KNOWN_KINDS:
        return Section.KNOWN
    return _SECTIONS.get(kind, Section.BACKGROUND)


_SECTIONS = {Kind.MESSAGE: Section.LOG, Kind.KNOWLEDGE: Section.KNOWLEDGE, Kind.LESSON: Section.LESSONS}


@dataclass(frozen=True, slots=True)
class Owner:
    """A user, or with `user=None` what a tenant shares. With `agent` or `project`, that part of it."""

    tenant: str | None = None
    user: str | None = None
    agent: str | None = None
    project: str | None = None

    @property
    def key(self) -> str:
        """Stands for the owner where its ids must not be readable."""
        ids = (self.tenant, self.user, self.agent)
        return digest(*ids) if self.project is None else digest(*ids, self.project)

    @property
    def is_part(self) -> bool:
        return self.agent is not None or self.project is not None

    @property
    def general(self) -> Self:
        """The memory that all of the user's agents and projects read."""
        return replace(self, agent=None, project=None) if self.is_part else self

    @property
    def readable(self) -> list[Self]:
        """This owner and the wider parts of the same user's memory, which it reads too. Most private first."""
        if not self.is_part:
            return [self]
        return list(dict.fromkeys((self, self.without_agent(), replace(self, project=None), self.general)))

    @property
    def root(self) -> Namespace:
        """The prefix of everything that the user has, with every agent and project."""
        return (*tenant_root(self.tenant), _SHARED if self.user is None else _label("user", self.user))

    @property
    def path(self) -> str:
        """For a person to read: "default/user:ada"."""
        return "/".join(self.namespace("")[1:-1])

    def to_json(self) -> dict[str, str | None]:
        ids = {"tenant": self.tenant, "user": self.user, "agent": self.agent}
        return ids if self.project is None else ids | {"project": self.project}

    def namespace(self, section: str) -> Namespace:
        return _namespace(self.tenant, self.user, self.agent, self.project, section)

    def narrowed(self, asked: Namespace) -> Namespace | None:
        """The part of a namespace or a prefix that is this user's; `None` if none of it is."""
        root = self.root
        return max(asked, root, key=len) if asked[: len(root)] == root[: len(asked)] else None

    def without_agent(self) -> Self:
        return self if self.agent is None else replace(self, agent=None)

    def includes(self, other: "Owner") -> bool:
        """Whether the other is this owner, or one of its parts."""
        return other == self or (self.agent is None and self in (other.without_agent(), other.general))


def tenant_root(tenant: str | None) -> Namespace:
    return (ROOT, _NO_TENANT if tenant is None else _label("tenant", tenant))


def system_namespace(name: str) -> Namespace:
    """For what belongs to no owner, such as the queue."""
    return (ROOT, "system", name)


TURNS = system_namespace("turns")
"""Where the threads' records are."""


def owners(backend: Backend, prefix: Namespace = (ROOT,)) -> list[Owner]:
    """Every owner with something stored under the prefix, agents' and projects' parts included."""
    found: list[Owner] = []
    for namespace in backend.namespaces(prefix, depth=4):
        _, tenant, user, _ = namespace
        if tenant.partition(":")[0] in {_NO_TENANT, "tenant"} and user.partition(":")[0] in {_SHARED, "user"}:
            is_project = namespace[-1].startswith("project:")
            found += map(owner_of, backend.namespaces(namespace, depth=5) if is_project else [namespace])
    return list(dict.fromkeys(found))


def owner_of(namespace: Namespace) -> Owner:
    parts = {label.partition(":")[0]: _read(label) for label in namespace[3:5] if ":" in label}
    return Owner(_read(namespace[1]), _read(namespace[2]), parts.get("agent"), parts.get("project"))


def tenant_owners(backend: Backend, tenant: str | None) -> list[Owner]:
    return owners(backend, tenant_root(tenant))


def users(backend: Backend, tenant: str | None) -> list[str]:
    """The ids of the tenant's users who have anything stored, in order."""
    found, root = tenant_owners(backend, tenant), tenant_root(tenant)
    if isinstance(backend.store, InMemoryStore):
        # It goes on listing a namespace that has been emptied, or only read.
        held = {item.namespace[: len(root) + 1] for item in backend.scan(root)}
        found = [owner for owner in found if owner.root in held]
    return sorted({owner.user for owner in found if owner.user is not None})


@lru_cache(maxsize=4096)
def _namespace(tenant: str | None, user: str | None, agent: str | None, project: str | None, section: str) -> Namespace:
    parts = [_label(level, name) for level, name in (("project", project), ("agent", agent)) if name is not None]
    return (*Owner(tenant, user).root, *parts, str(section))


@lru_cache(maxsize=4096)
def _label(level: str, name: str) -> str:
    # As in a URL, but with "~" to escape: a label may not hold ".", and some stores read "%" as a wildcard.
    escaped = quote(name, safe="@", errors="surrogatepass").replace("~", "%7E").replace(".", "%2E")
    return f"{level}:{escaped.replace('%', '~')}"


def _read(label: str) -> str | None:
    _, colon, escaped = label.partition(":")
    return unquote(escaped.replace("~", "%"), errors="surrogatepass") if colon else None
