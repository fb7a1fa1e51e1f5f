"""Where a compiled graph uses memory: in its own nodes, its subgraphs, and the app's functions that call them."""

import dis
import sysconfig
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from inspect import getattr_static
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from langchain_core.runnables import Runnable
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.pregel import Pregel

_DEEPEST = 8
_INSTALLED = ("<frozen", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_PROMPT_METHODS = frozenset(("prompt", "aprompt"))
_NO_NAMES = (frozenset[str](), frozenset[str]())
_PARTS = ("bound", "func", "afunc", "first", "middle", "last", "steps", "runnable")
"""Where LangChain's runnables keep what they wrap."""


class Use(NamedTuple):
    """One memory node, middleware, or call of `Memory.prompt`."""

    memory: "weakref.ref[Any]"
    agent: str | None = None
    messages_key: str | None = None
    """`None` for a call of `Memory.prompt`, which goes by the nodes."""
    recalls: bool = False
    saves: bool = False
    is_middleware: bool = False

    @property
    def prompts(self) -> bool:
        return self.messages_key is None


class GraphNode:
    """The base of the memory nodes and the middleware, by which they are found in a graph."""

    use: Use


_found: weakref.WeakKeyDictionary[Any, tuple[Use, ...]] = weakref.WeakKeyDictionary()
_searching: ContextVar[tuple[Any, ...]] = ContextVar("langmem_nodes_searching", default=())
"""A node may call its own graph."""


def uses_in(nodes: Iterable[Any]) -> tuple[Use, ...]:
    """The uses in these nodes of a compiled graph. Each node is searched once."""
    uses: list[Use] = []
    for node in nodes:
        if (found := _found.get(node)) is None and node not in (outer := _searching.get()):
            token = _searching.set((*outer, node))
            try:
                found = _found[node] = (*_search(node.bound, _DEEPEST, "", {}), *_in_subgraphs(node.subgraphs))
            finally:
                _searching.reset(token)
        uses += found or ()
    return tuple(dict.fromkeys(uses))


def saves(node: Any, agent: str | None) -> bool:
    """Whether the node is, holds or calls this agent's `auto_save`."""
    return any(use.saves and use.agent == agent and not use.is_middleware for use in uses_in([node]))


def only_saves(node: Any) -> bool:
    uses = uses_in([node])
    return any(use.saves for use in uses) and not any(use.recalls for use in uses)


def made_from(node: Any) -> object:
    return node.bound.bound if isinstance(node.bound, RunnableBindingBase) else node.bound


def _in_subgraphs(graphs: Iterable[Any]) -> tuple[Use, ...]:
    return uses_in(node for graph in graphs for node in getattr(graph, "nodes", {}).values())


def _search(value: Any, depth: int, package: str, seen: dict[object, Any]) -> Iterator[Use]:
    """It runs none of the app's code, and does not follow a call from one `package` into another that is installed."""
    kind: Any = type(value)
    key = (id(value.__self__), id(value.__func__)) if kind is MethodType else id(value)
    if not depth or key in seen:
        return
    seen[key] = value  # Kept, so that its id is not used again.
    if issubclass(kind, GraphNode):
        yield value.use
    elif issubclass(kind, Pregel):
        yield from _in_subgraphs([value])
    elif kind is MethodType and issubclass(type(value.__self__), GraphNode):
        yield value.__self__.use
    elif kind is list or issubclass(kind, Runnable):
        for part in value[:_DEEPEST] if kind is list else (getattr_static(value, name, None) for name in _PARTS):
            yield from _search(part, depth - 1, package, seen)
    else:
        yield from _in_function(value, depth, package, seen)


def _in_function(function: Any, depth: int, package: str, seen: dict[object, Any]) -> Iterator[Use]:
    given: list[Any] = []
    for _ in range(_DEEPEST):
        if type(function) is partial:
            given += [*function.args, *function.keywords.values()]
            function = function.func
        elif type(function) is MethodType:
            given.append(function.__self__)
            function = function.__func__
        elif type(function) is FunctionType and hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif type(call := getattr_static(type(function), "__call__", None)) is FunctionType:
            function = MethodType(call, function)
        else:
            break
    if type(function) is not FunctionType:
        return
    home = str(function.__globals__.get("__name__")).partition(".")[0]
    if package and _is_installed(function) and home != package:
        return
    # LangChain's own functions can hold the app's only in their closures.
    names, global_names = _NO_NAMES if home.startswith(("langchain", "langgraph")) else _names(function.__code__)
    given += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    given += [function.__globals__[name] for name in global_names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # Not assigned yet.
            given.append(cell.cell_contents)
    for value in (*given, *(part for holder in given for part in _attributes(holder, names))):
        if not _is_memory(value):
            yield from _search(value, depth - 1, home, seen)
        elif names & _PROMPT_METHODS:
            yield Use(weakref.ref(value), recalls=True)


def _attributes(holder: Any, names: Iterable[str]) -> Iterator[Any]:
    """Such as `self.memory`, `self.step` and `module.node`."""
    if not (_is_memory(holder) or issubclass(type(holder), Runnable | GraphNode | FunctionType | str | int)):
        for name in names:
            found = getattr_static(holder, name, None)
            is_method = type(found) is FunctionType and found is getattr_static(type(holder), name, None)
            yield MethodType(found, holder) if is_method else found


def _is_installed(function: FunctionType) -> bool:
    path = function.__code__.co_filename
    return path.startswith(_INSTALLED) or str(function.__module__).startswith("langmem_nodes.")


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """All that the code names, and the globals among those: `job.agent` has nothing to do with the global `agent`."""
    names = set(code.co_names)
    global_names = {each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    for inner in (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)):
        names |= inner[0]
        global_names |= inner[1]
    return frozenset(names), frozenset(global_names)


def _is_memory(value: Any) -> bool:
    """`Memory` is in a layer above this one."""
    return any(kind.__module__ == "langmem_nodes._api.memory" for kind in type(value).__mro__)
