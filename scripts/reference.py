"""Rewrite the tables in docs/settings.md and docs/cli.md from the code: `python scripts/reference.py`."""

import argparse
import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from langmem_nodes._core.settings import Settings
from langmem_nodes._core.settings.group import Group, groups_in
from langmem_nodes.cli._parser import build

DOCS = Path(__file__).parent.parent / "docs"
MARK = "<!-- Everything below is written by scripts/reference.py. -->"

COMMON = """
    max_tokens save strict multilingual shared_threads recall.placement recall.history_share recall.deadline_seconds
    recall.tool_result_tokens saving.instructions saving.redact saving.fact_confidence saving.not_users
    saving.trusted_tools share_facts
    saving.model.timeout_seconds tiers.session tiers.max_messages tiers.redis_url lessons.enabled
    upkeep.restore_days upkeep.archive_days limits.message_chars
""".split()  # noqa: SIM905
"""The settings that people change. They are listed first."""

PAGES = {
    "eval": "evaluation.md",
    "forget": "forgetting.md",
    "pause": "control.md#the-users-own-switch",
    "erase": "deleting-data.md",
    "ingest": "documents.md",
    "import": "migrating.md",
    "export": "migrating.md#export",
    "maintain": "lifecycle.md",
    "reindex": "store.md#changing-the-embedder",
    "prune": "checkpointer.md#retention",
    "serve": "inspector.md",
    "mcp": "mcp.md",
}
"""The page that says more about a command."""

_TYPES = {"integer": "whole number", "boolean": "true or false", "string": "text", "array": "list", "null": "null"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def pages() -> dict[Path, str]:
    """Each page as it should be."""
    tables = {DOCS / "settings.md": _settings(), DOCS / "cli.md": _commands()}
    return {
        page: "\n".join([page.read_text(encoding="utf-8").partition(MARK)[0] + MARK, *lines, ""])
        for page, lines in tables.items()
    }


def docstrings(group: type[Group]) -> dict[str, str]:
    """The docstring under each field."""
    body = ast.parse(inspect.getsource(group)).body[0].body  # type: ignore[attr-defined]
    found = {}
    for field, below in pairwise(body):
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
            found[ast.unparse(field.target)] = " ".join(ast.literal_eval(below.value).split())
    return found


def _settings() -> Iterator[str]:
    groups = {"": Settings} | {f"{name}.": group for name, group in groups_in(Settings).items()}
    # A group stands right after the group that holds it.
    order = sorted(groups, key=lambda prefix: list(groups).index(prefix and f"{prefix.partition('.')[0]}."))
    tables = {prefix: _describe(groups[prefix]) for prefix in order}
    heading = ("| Name | Default | Takes | Meaning |", "|---|---|---|---|")
    yield from ("", "### Common settings", "", *heading)
    for dotted in COMMON:
        name = dotted.rpartition(".")[2]
        yield _row(f"`{dotted}`", *tables[dotted.removesuffix(name)].pop(name))
    yield from ("", "The tables below hold the other settings, by group. Most apps leave them alone.")
    for prefix, table in tables.items():
        if table:
            yield from ("", f"### `{prefix[:-1]}`" if prefix else "### Top level", "")
            yield from ("| Name | Default | Meaning |", "|---|---|---|")
            yield from (_row(f"`{name}`", default, meaning) for name, (default, _, meaning) in table.items())


def _describe(group: type[Group]) -> dict[str, tuple[str, str, str]]:
    """Each setting's default, the values that it takes, and its meaning."""
    meanings = docstrings(group)
    schemas = group.model_json_schema()["properties"]
    described = {}
    for name, value in group().model_dump(mode="json").items():
        if name in groups_in(group):
            continue
        if name not in meanings:
            raise SystemExit(f"The setting {group.__name__}.{name} has no docstring.")
        default = json.dumps(value, ensure_ascii=False).removesuffix(".0")
        described[name] = (f"`{default}`", _takes(schemas[name]), meanings[name])
    return described


def _takes(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", or ".join(map(_takes, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f"`{choice}`" for choice in schema["enum"])
    kind = schema.get("type", "text")
    if (schema.get("minimum"), schema.get("maximum")) == (0, 1):
        return "0 to 1"
    bounds = ", ".join(f"{sign} {schema[name]:g}" for name, sign in _BOUNDS.items() if name in schema)
    return f"{_TYPES.get(kind, kind)} {bounds}".strip()


def _commands() -> Iterator[str]:
    parser = build()
    (commands,) = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    common = {action.dest: action for action in parser._actions if action is not commands}
    yield from ("", "### Commands", "", "| Command | Does | Options |", "|---|---|---|")
    for name, command in commands.choices.items():
        own = [action for action in command._actions if action.dest not in common]
        arguments = [_usage(action) for action in own if not action.option_strings]
        options = [f"`{_usage(action)}`" for action in own if action.option_strings]
        does = command.description.removesuffix(".")
        does = f"[{does}]({PAGES[name]})" if name in PAGES else does
        yield _row(f"`{' '.join([name, *arguments])}`", does, ", ".join(options))
    yield from ("", "### Options of every command", "", "| Option | Meaning |", "|---|---|")
    for dest, action in common.items():
        if dest not in ("help", "version"):
            meaning = (action.help or "").replace("$", "")
            yield _row(f"`{_usage(action)}`", meaning[0].upper() + meaning[1:])


def _usage(action: argparse.Action) -> str:
    value = str(action.metavar or action.dest).upper()
    value = {0: "", "+": f"{value}...", "*": f"[{value}...]", "?": f"[{value}]"}.get(action.nargs, value)  # type: ignore[arg-type]
    return " ".join([", ".join(action.option_strings), value]).strip()


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
