"""Every command and option. It imports nothing heavy."""

import argparse
import difflib
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, NoReturn

from langmem_nodes._core.times import parse_span, parse_time
from langmem_nodes.cli import _file_options
from langmem_nodes.records import Kind, Status

_COMMON: dict[tuple[str, ...], dict[str, Any]] = {
    ("-d", "--database"): {
        "metavar": "PLACE",
        "help": "the folder or SQL URL (default: $LANGMEM_DATABASE, or .memory)",
    },
    ("-u", "--user"): {"metavar": "ID", "help": "whose memory (default: $LANGMEM_USER, or the only user there is)"},
    ("--shared",): {"action": "store_true", "help": "what the tenant shares, in place of a user"},
    ("--tenant",): {"metavar": "ID", "help": "the user's tenant (default: $LANGMEM_TENANT)"},
    ("--agent",): {"metavar": "NAME", "help": "act as this agent, with what is private to it"},
    ("--project",): {"metavar": "ID", "help": "a project of the user's, beside their general memory"},
    ("--json",): {"action": "store_true", "help": "print JSON, for scripts"},
    ("-y", "--yes"): {"action": "store_true", "help": "do not ask before something final"},
    ("--settings",): {"metavar": "FILE", "help": "a YAML or TOML file (default: $LANGMEM_SETTINGS)"},
    ("--embedder",): {
        "metavar": "NAME",
        "help": "a provider:model, module:object, local model or none (default: $LANGMEM_EMBEDDER, or local)",
    },
    ("--qdrant",): {"metavar": "URL", "help": "the app's Qdrant server (default: $LANGMEM_QDRANT_URL, or none)"},
    ("--collection",): {"metavar": "NAME", "help": "its collection (default: $LANGMEM_QDRANT_COLLECTION, or langmem)"},
    ("--app",): {"metavar": "MODULE:NAME", "help": "use your app's own Memory, and its store (default: $LANGMEM_APP)"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The whole usage would bury the one line that matters."""
        if wrong := re.search(r"invalid choice: '(.*?)' \(choose from (.*)\)", message):
            close = difflib.get_close_matches(wrong[1], wrong[2].replace("'", "").split(", "), n=1)
            message = f"{message.partition(' (choose')[0]}. Did you mean {close[0]!r}?" if close else message
        self.exit(2, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("langmem-nodes", version("langmem-nodes"))
        parser.exit()


def build() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="langmem-nodes", description="Look into and look after a langmem-nodes memory.", allow_abbrev=False
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    _add_common(parser)
    made = []

    def command(name: str, handler: str, summary: str) -> Callable[..., Any]:
        made.append(commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."))
        made[-1].allow_abbrev = False
        made[-1].set_defaults(handler=handler)
        return made[-1].add_argument

    _add_records(command)
    _file_options.add_commands(command, _count)
    _add_upkeep(command)
    _add_servers(command)
    for one in made:
        # These may stand before the command too, and a default here would overwrite them.
        _add_common(one, default=argparse.SUPPRESS)
    return parser


def _add_common(parser: argparse.ArgumentParser, **default: Any) -> None:
    group = parser.add_argument_group("options of every command")
    for flags, how in _COMMON.items():
        group.add_argument(*flags, **how, **default)


def _add_records(command: Callable[..., Callable[..., Any]]) -> None:
    kind = {"action": "append", "type": str.lower, "choices": list(map(str, Kind)), "metavar": "KIND"}

    add = command("chat", "_chat:chat", "talk to a model that has this memory")
    add("--thread", metavar="ID", help="go on with this thread (default: a new one)")
    add("--model", metavar="NAME", help="provider:name (default: OpenAI's $OPENAI_MODEL, if a key or server is set)")
    add("--extract", action="store_true", help="have the model extract memories too, in place of the rules")
    add("--system", metavar="TEXT", default="You are a helpful assistant.", help="the system prompt")
    add("--mode", choices=["on", "read", "off"], default="on", help="read saves nothing; off recalls nothing either")
    add("--timezone", metavar="ZONE", help="the user's, such as Europe/Lisbon (default: UTC)")

    add = command("list", "_records:list_records", "list records, oldest first")
    add("--kind", **kind, help=f"only this kind; may be repeated: {', '.join(Kind)}")
    statuses = [*map(str, Status), "any"]
    status = {"type": str.lower, "choices": statuses, "default": "active", "metavar": "STATUS"}
    add("--status", **status, help=f"one of {', '.join(statuses)}")
    add("--tag", action="append", default=[], help="only records with this tag; may be repeated")
    add("--limit", type=_count, metavar="N", help="only the newest N (default: 100 in a table, all in JSON)")

    add = command("search", "_records:search", "rank records and messages for a query")
    add("query", nargs="+", help="the words to look for")
    add("--kind", **kind, help="only this kind; may be repeated")
    add("--tag", action="append", default=[], help="only records with this tag; may be repeated")
    add("--as-of", type=_time, metavar="TIME", help="what held then, such as 2024-03-01")
    add("--limit", type=_count, default=10, metavar="N", help="the most results (default: 10)")
    add("--why", action="store_true", help="show what each signal added to the score")

    add = command("context", "_records:context", "print the memory block that a prompt would get")
    add("query", nargs="+", help="the user's message")
    add("--max-tokens", type=_count, metavar="N", help="the block's budget")
    add("--timezone", metavar="ZONE", help="the user's, such as Europe/Lisbon")

    add = command("eval", "_eval:evaluate", "score what reaches the prompt for your own conversations and questions")
    add("file", help="JSON or YAML; docs/evaluation.md has the format")
    add("--floor", type=_score, metavar="SCORE", help="exit with 1 if the score, from 0 to 100, is lower")
    add("--max-tokens", type=_count, metavar="N", help="the block's budget (default: the file's, or 1,000)")
    add("--model", metavar="NAME", help="provider:name of a chat model that extracts (default: that of --app, or none)")
    add("--against", metavar="SET-UP", help="compare with this settings file, or with the Memory at MODULE:NAME")
    add("--against-embedder", metavar="NAME", help="compare with this embedder")

    add = command("show", "_records:show", "show a record with its sources and history")
    add("id", help="the record's id")

    command("stats", "_records:stats", "count what each user has, or what one has by kind")

    add = command("review", "_records:review", "go through pending thoughts and disputed records")
    add("--approve", action="append", default=[], metavar="ID", help="approve this pending record, without asking")
    add("--reject", action="append", default=[], metavar="ID", help="reject this pending record, without asking")
    add("--keep", action="append", default=[], metavar="ID", help="settle a dispute in this record's favour")

    add = command("forget", "_records:forget", "forget records, with the sentences that they came from")
    add("ids", nargs="*", metavar="id", help="the records' ids")
    add("--thread", metavar="ID", help="in place of ids, all that was said in this thread")
    add("--about", metavar="TEXT", help="in place of ids, all about this subject")
    add("--dry-run", action="store_true", help="only say what would go")

    add = command("restore", "_records:restore", "bring back forgotten or archived records")
    add("ids", nargs="*", metavar="id", help="the records' ids")
    add("--last", action="store_true", help="in place of ids, all that the user's last forget took")

    command("pause", "_records:pause", "save nothing more of a user's, until resume")
    command("resume", "_records:pause", "save again, after pause")

    add = command("erase", "_records:erase", "delete all of a user's memory and threads, for good")
    add("--thread", action="append", default=[], metavar="ID", help="also delete this thread; may be repeated")
    add("--whole-tenant", action="store_true", help="every user of --tenant, and what they share")


def _add_upkeep(command: Callable[..., Callable[..., Any]]) -> None:
    add = command("maintain", "_upkeep:maintain", "merge, archive and purge, for every user")
    add("--dry-run", action="store_true", help="only say what would be done")

    command("reindex", "_upkeep:reindex", "rebuild the index, or change to the embedder in --embedder")

    add = command("threads", "_upkeep:threads", "list the checkpointer's threads, or show one's messages")
    add("id", nargs="?", help="a thread to show")
    add("--limit", type=_count, metavar="N", help="only the newest N (default: 100 in a table, all in JSON)")
    add("--messages-key", default="messages", metavar="KEY", help="the state key that holds the messages")

    add = command("prune", "_upkeep:prune", "remove old checkpoints and idle threads")
    add("--keep-last", type=_count, metavar="N", help="keep this many checkpoints of each thread")
    add("--max-age", type=_span, metavar="SPAN", help="remove checkpoints older than this, such as 12h, 30d or 6mo")
    add("--max-idle", type=_span, metavar="SPAN", help="delete threads that have been idle for this long")
    add("--thread", action="append", metavar="ID", help="only this thread; may be repeated")
    add("--dry-run", action="store_true", help="only say what would go")

    command("doctor", "_doctor:doctor", "check the settings, the database, the embedder, the index and languages")


def _add_servers(command: Callable[..., Callable[..., Any]]) -> None:
    add = command("serve", "_servers:serve", "serve the inspector page and the HTTP API")
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="where to listen (default: this machine only)")
    add("--port", type=int, default=8765, metavar="N", help="the port; 0 takes any free one (default: 8765)")
    add("--token", metavar="TEXT", help="what callers must send (default: $LANGMEM_TOKEN, or a new random one)")
    add("--open", action="store_true", help="open the page in a browser")

    command("mcp", "_servers:mcp", "serve one user's memory to an MCP client, over standard input and output")


def _score(text: str) -> float:
    if not re.fullmatch(r"(?:100|\d\d?(?:\.\d+)?)%?", text) or 0 < float(text.rstrip("%")) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a score from 1 to 100. Write 85 for 85%")
    return float(text.rstrip("%"))


def _count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def _span(text: str) -> timedelta:
    try:
        return parse_span(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} {error}") from None


def _time(text: str) -> datetime:
    """With no zone, it is the terminal's own time."""
    try:
        return parse_time(text).astimezone()
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} {error}") from None
    except OverflowError:
        raise argparse.ArgumentTypeError(f"{text!r} is out of range. Write a day such as 2024-03-01") from None
