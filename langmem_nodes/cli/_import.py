"""The import command: whose each entry is, the dry run, and the report."""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from langgraph.store.base import PutOp

from langmem_nodes._api.memory import Memory
from langmem_nodes._repo.owner import Owner
from langmem_nodes._store.qdrant_store import QdrantStore
from langmem_nodes._transfer import entries, files, importer
from langmem_nodes._transfer.backlog import Backlog
from langmem_nodes._transfer.contents import Entry, Skipped, Statement
from langmem_nodes._transfer.lines import Line
from langmem_nodes.cli._output import counted, one_line
from langmem_nodes.cli._session import Session, describe
from langmem_nodes.cli._spellings import Spellings, has_memory
from langmem_nodes.errors import InputError
from langmem_nodes.records import Action, Kind, Receipt

_SHOWN_REASONS = 20
_SHOWN_RECORDS = 100


def import_files(session: Session) -> None:
    options, out = session.options, session.out
    # One import, so that what the files say is put in the order in which it was said.
    with closing(Backlog()) as backlog, ExitStack() as opened:
        spelled = cache(Spellings(session).of)
        with out.progress("Reading"):
            for entry in entries.read(_items(session), session.settings, options.dates):
                backlog.add(*_with_owner(session, entry, spelled))
        report = _Report(session, backlog)
        scratch = opened.enter_context(_scratch_copy(session, backlog.owners)) if options.dry_run else None
        if backlog.owners and not scratch:
            session.may_create = True
            session.need_embedder()
        with out.progress("Importing") as advance:
            for outcome in importer.save(backlog, lambda one: (scratch or session.memory)._scope(one), options.speaker):
                report.add(outcome)
                advance(report.done, backlog.size)
        report.show()


def _items(session: Session) -> files.Items:
    names, encoding = session.options.files, session.options.encoding
    for name in names:
        try:
            if name == "-":
                items = files.items_in(sys.stdin.buffer, encoding=encoding)
            else:
                items = files.items_at(Path(name).expanduser(), encoding)
            for place, item in items:
                yield files.within(name if names[1:] else "", place), item
        except InputError as error:
            raise InputError(f"Cannot read {name}: {error}") from None


def _with_owner(session: Session, entry: Entry, spelled: Callable[[Owner], Owner]) -> tuple[Owner | None, Entry]:
    """Where an entry goes: to the scope that was named, or else to the one that it names."""
    options, content = session.options, entry.content
    if isinstance(content, Skipped | InputError):
        return None, entry
    label, namespace = options.user_label, content.namespace if isinstance(content, Statement) else ()
    if label and len(namespace) >= label:
        entry = replace(entry, content=replace(content, owner=Owner(None, namespace[label - 1])))
    if session.named:
        return spelled(session.named), entry
    if not entry.owner:
        fix = "--user, or --user-label to take it from the namespace" if namespace else "--user or --shared"
        return None, replace(entry, content=InputError(f"It does not say whose it is. Give {fix}."))
    owner = Owner(options.tenant or entry.owner.tenant, entry.owner.user, options.agent, options.project)
    if isinstance(content, Line):  # An export's ids are exact.
        return owner, entry
    same = replace(entry.owner, user=spelled(owner).user)
    return spelled(owner), replace(entry, content=replace(content, owner=same))


@contextmanager
def _scratch_copy(session: Session, owners: Iterable[Owner]) -> Iterator[Memory]:
    """For a dry run: these users' memory in a temporary folder. It has no vectors, which take most of the time."""
    tiers = session.settings.tiers.model_copy(update={"redis_url": None})
    settings = session.settings.model_copy(update={"save": "inline", "tiers": tiers})
    with tempfile.TemporaryDirectory() as folder, QdrantStore(folder, index=False) as store:
        for root in {owner.root for owner in owners} if has_memory(session) else ():
            store.batch([PutOp(item.namespace, item.key, item.value) for item in session.memory._backend().scan(root)])
        with Memory(store, settings=settings) as memory:
            yield memory


class _Report:
    """It keeps counts and examples, and every receipt only for --json."""

    def __init__(self, session: Session, backlog: Backlog) -> None:
        self._out, self._dry_run, self._backlog = session.out, session.options.dry_run, backlog
        self._named = next(iter(backlog.owners), None) if session.options.agent or session.options.project else None
        self.done = 0
        self._seen = bytearray(backlog.size)
        self._counts: Counter[Action] = Counter()
        self._messages = 0
        self._skipped: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._first_failures: dict[str, str] = {}
        self._records: list[Receipt] = []
        self._all: list[tuple[int, dict[str, object]]] = []

    def add(self, outcome: importer.Outcome) -> None:
        receipt = outcome.receipt
        self.done += not self._seen[outcome.number]
        self._seen[outcome.number] = True
        self._counts[receipt.action] += 1
        if self._out.as_json:
            self._all.append((outcome.number, importer.placed(self._backlog, outcome).to_json()))
        if receipt.action is Action.SKIPPED:
            self._skipped[receipt.reason] += 1
        elif receipt.action is Action.FAILED:
            if receipt.reason not in self._failures and len(self._failures) < _SHOWN_REASONS:
                self._first_failures[receipt.reason] = importer.placed(self._backlog, outcome).reason
            if receipt.reason in self._first_failures:
                self._failures[receipt.reason] += 1
        elif receipt.record and receipt.record.kind is Kind.MESSAGE:
            self._messages += 1
        elif receipt.record and len(self._records) <= _SHOWN_RECORDS:
            self._records.append(receipt)

    def show(self) -> None:
        out, counts = self._out, self._counts
        receipts = [receipt for _, receipt in sorted(self._all, key=lambda numbered: numbered[0])]
        out.json({"counts": dict(sorted(counts.items())), "receipts": receipts, "dry_run": self._dry_run})
        for reason, count in self._failures.items():
            others = f" The same goes for {count - 1:,} more." if count > 1 else ""
            out.problem(one_line(self._first_failures[reason]) + others)
        if unshown := counts[Action.FAILED] - self._failures.total():
            out.note(f"And {unshown:,} more; --json lists them all.")
        if self._dry_run and self._records:
            rows = ((one.action, one.record and one.record.kind, one.text) for one in self._records[:_SHOWN_RECORDS])
            out.table(("Would be", "Kind", "Text"), rows)
            if self._records[_SHOWN_RECORDS:]:
                out.note(f"These are the first {_SHOWN_RECORDS}; --json lists them all.")
        if owners := list(dict.fromkeys(owner.general for owner in self._backlog.owners)):
            users = sum(owner.user is not None for owner in owners)
            whose = counted(users, "user") + (" and what they share" if users < len(owners) else "")
            whose = whose if owners[1:] else describe(self._named or owners[0])
            out.say(f"For {whose}: {', '.join(f'{counts[action]:,} {action}' for action in Action if counts[action])}.")
        elif not counts:
            out.problem("There was nothing in it to import.")
        if self._messages:
            out.say(f"Of those saved, {self._messages:,} {'is a message' if self._messages == 1 else 'are messages'}.")
        for reason, count in self._skipped.most_common(_SHOWN_REASONS):
            out.say(one_line(f"Skipped {count:,}: {reason}"))
        if self._dry_run:
            out.say("This was a dry run: nothing was stored.")
