"""Checks of what callers pass to the store."""

from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.store.base import GetOp, ListNamespacesOp, Op, PutOp, SearchOp, TTLConfig, validate_op_namespace

from langmem_nodes.errors import InputError, SetupError, TooLargeError

_MOST = 2**40
_MOST_NUMBERS = 1_000_000
"""In one item's vectors. More would not fit one request to Qdrant, and would hold up every change behind it."""


def checked_ops(ops: Iterable[Op]) -> tuple[list[PutOp], dict[int, GetOp | SearchOp | ListNamespacesOp]]:
    """The puts, and the other operations by their places."""
    puts, reads = [], {}
    passed: tuple[str, ...] = ()
    for number, op in enumerate(ops):
        # Most operations of a batch are in the namespace of the one before.
        if not (isinstance(op, (GetOp, PutOp)) and op.namespace == passed and type(op.key) is str):
            op = _checked(op)
            passed = op.namespace if isinstance(op, (GetOp, PutOp)) else passed
        if isinstance(op, PutOp):
            puts.append(op)
        else:
            reads[number] = op
    return puts, reads


def _checked(given: Op) -> Op:
    """The operation, with tuples for namespaces and strings for keys."""
    if not isinstance(given, (GetOp, PutOp, SearchOp, ListNamespacesOp)):
        raise InputError(f"Unknown operation type: {type(given)}. Use GetOp, PutOp, SearchOp or ListNamespacesOp.")
    if isinstance(given, (GetOp, PutOp)):
        if type(given.namespace) is not tuple or type(given.key) is not str:
            given = given._replace(namespace=checked_namespace(given.namespace), key=str(given.key))
    else:
        limit, offset = _checked_count("limit", given.limit), _checked_count("offset", given.offset)
        if limit is not given.limit or offset is not given.offset:
            given = given._replace(limit=limit, offset=offset)
        if isinstance(given, SearchOp):
            if type(given.namespace_prefix) is not tuple:
                given = given._replace(namespace_prefix=checked_namespace(given.namespace_prefix))
            if not isinstance(given.query, str | None):
                raise InputError(f"query={given.query!r} is not text. Pass a string or None.")
        else:
            if given.max_depth is not None:
                _checked_count("max_depth", given.max_depth)
            for condition in given.match_conditions or ():
                checked_namespace(condition.path)
                if condition.match_type not in ("prefix", "suffix"):
                    raise InputError(f"Unsupported match type: {condition.match_type}. Use 'prefix' or 'suffix'.")
    validate_op_namespace(given)
    return given


def check_vector_count(count: int, dims: int) -> None:
    if count * dims > _MOST_NUMBERS:
        raise TooLargeError(f"An item has {count:,} texts to index; the limit is {_MOST_NUMBERS // dims:,}. Split it.")


def checked_ttl(config: TTLConfig | None) -> TTLConfig | None:
    if config is None:
        return None
    if not isinstance(config, Mapping):
        raise SetupError(f"ttl={config!r} is not a TTLConfig. Write it as {{'default_ttl': minutes}}.")
    for name, value in config.items():
        if name not in TTLConfig.__annotations__:
            raise SetupError(f"ttl has no option {name!r}. It takes {', '.join(TTLConfig.__annotations__)}.")
        if name in ("default_ttl", "sweep_interval_minutes"):
            check_minutes(f"ttl[{name!r}]", value)
    return config.copy()


def check_minutes(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < 1e9):
        raise SetupError(f"{name} is {value!r}. Use a number of minutes above zero, or None.")


def checked_namespace(given: Any) -> tuple[str, ...]:
    if not isinstance(given, tuple | list):
        raise InputError(f"The namespace {given!r} is not a tuple. Write it as ({given!r},).")
    return tuple(given)


def _checked_count(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or value < 0:
        raise InputError(f"{name}={value!r} is not a count. Use a whole number, 0 or more.")
    return min(int(value), _MOST)
