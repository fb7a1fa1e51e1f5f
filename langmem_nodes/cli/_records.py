"""The commands for records: list, search, context, show, stats, review, forget, restore and erase."""

from typing import Any

from langmem_nodes._core.details import passage_details
from langmem_nodes._lifecycle import forget_many
from langmem_nodes._recall.results import ANSWERED, Recalled
from langmem_nodes._repo.owner import Owner
from langmem_nodes._text.headings import place_of
from langmem_nodes.cli import _targets
from langmem_nodes.cli._output import counted, dumps, one_line, when
from langmem_nodes.cli._session import Session, describe
from langmem_nodes.errors import NotFoundError, UsageError
from langmem_nodes.records import Kind, Record, Source, Status

TABLE_ROWS = 100
_FACTORS = ("decay", "importance")


def list_records(session: Session) -> None:
    options, out, owner = session.options, session.out, session.owner()
    status = None if options.status == "any" else options.status
    records = session.admin.scope(owner).records(kinds=options.kind, status=status)
    records = [record for record in records if set(options.tag) <= set(record.tags)]
    passages = sum(record.kind is Kind.KNOWLEDGE for record in records)
    if passages and owner.user is not None and not (options.kind or options.tag or out.as_json):
        # One handbook would push all that is known of the user off the screen.
        records = [record for record in records if record.kind is not Kind.KNOWLEDGE]
        out.note(f"Left out: {counted(passages, 'passage')} of documents. See them with --kind knowledge.")
    shown = records[-(options.limit or (len(records) if out.as_json else TABLE_ROWS)) :]
    out.json([record.to_json() for record in shown])
    if shown:
        out.table(("ID", "Said", "Text"), ((record.id, when(record.created_at), _label(record)) for record in shown))
    if len(shown) < len(records):
        out.note(f"The newest {len(shown):,} of {len(records):,}. Raise --limit for more.")
    elif not shown and not out.as_json:
        out.note("No records match.")
    parts = session.admin.with_agents(owner)[1:]
    if agents := dict.fromkeys(one.agent for one in parts if one.agent):
        out.note(f"Agents have private records too: {', '.join(agents)}. See them with --agent.")
    if projects := dict.fromkeys(one.project for one in parts if one.project and not owner.project):
        out.note(f"Projects have records too: {', '.join(projects)}. See them with --project.")


def _label(record: Record, *more: str) -> str:
    """The text, after whatever a reader must know to take it rightly."""
    marks = [] if record.status is Status.ACTIVE else [str(record.status)]
    marks += ["verified"] if record.verified else []
    marks += ["disputed"] if record.disputes else []
    marks += [record.source.speaker or record.source.role] if record.kind is Kind.MESSAGE else []
    marks += filter(None, (record.source.document, place_of(record)))
    marks += dict.fromkeys(f"partly {mark['state']}" for mark in passage_details(record).get("marks", ()))
    marks += more
    return f"({', '.join(marks)}) {record.text}" if marks else record.text


def search(session: Session) -> None:
    options, out, scope = session.options, session.out, session.admin.scope(session.owner())
    session.need_embedder()
    query = " ".join(options.query)
    found = scope.recall(query, kinds=options.kind, tags=options.tag, limit=options.limit, as_of=options.as_of)
    session.admin.discard_uses()
    out.json([_recalled(item) for item in found])
    if found:
        rows = []
        for item in found:
            text = _label(item.record, *([] if item.relevant else ["weak match"]))
            text = f"{text}  [{_why(item)}]" if options.why else text
            rows.append((item.record.id, f"{item.score:.2f}", when(item.record.created_at)[:10], text))
        out.table(("ID", "Score", "Said", "Text"), rows)
    elif not out.as_json:
        out.note("Nothing was found.")


def _why(item: Recalled) -> str:
    """The signals that add up to the relevance, largest first, and then what it is multiplied by."""
    signals = {name: value for name, value in item.why.items() if name not in ("relevance", *_FACTORS)}
    added = [f"{name} {signals[name]:.3f}" for name in sorted(signals, key=lambda name: -abs(signals[name]))]
    factors = [f"× {item.why[name]:.2f} for {name}" for name in _FACTORS if round(item.why.get(name, 1), 2) != 1]
    return ", ".join([*(signal for signal in added if not signal.endswith("0.000")), *factors])


def context(session: Session) -> None:
    options, out, scope = session.options, session.out, session.admin.scope(session.owner())
    session.need_embedder()
    block = scope.context(" ".join(options.query), max_tokens=options.max_tokens, timezone=options.timezone)
    session.admin.discard_uses()
    items = [_recalled(item) for item in block.items]
    out.json(
        {"text": block.text, "tokens": block.tokens, "items": items, "sources": block.sources, "report": block.report}
    )
    if block.text:
        out.say(block.text)
    if not out.as_json:
        out.note(f"{counted(block.tokens, 'token')}." if block.text else "Nothing would be recalled.")
    for tier, state in block.report.get("tiers", {}).items():
        if state not in (ANSWERED, "off"):
            out.problem(f"The {tier} tier did not answer in full: {state}")


def _recalled(item: Recalled) -> dict[str, Any]:
    return {**item.record.to_json(), "score": item.score, "why": item.why}


def show(session: Session) -> None:
    out = session.out
    owner, record = session.find(session.options.id)
    history = session.admin.scope(owner).history(record.id)
    out.json({**record.to_json(), "owner": owner.to_json(), "history": [change.to_json() for change in history]})
    details = {name: value for name, value in record.details.items() if name not in ("marked", "hidden")}
    fields = {
        "ID": record.id,
        "Text": record.text,
        "Belongs to": describe(owner),
        "Status": record.status,
        "Verified": record.verified and "yes",
        "Key": record.key,
        "Confidence": f"{record.confidence:.2f}",
        "Importance": f"{record.importance:.2f}",
        "Holds from": when(record.valid_from),
        "Held until": when(record.valid_until),
        "Expires": when(record.expires_at),
        "Topic": record.topic,
        "Tags": ", ".join(record.tags),
        "Replaces": ", ".join(record.supersedes),
        "Replaced by": record.replaced_by,
        "Disputed by": ", ".join(record.disputes),
        "Recalled": record.access_count and f"{counted(record.access_count, 'time')}, last {when(record.accessed_at)}",
        "Metadata": record.metadata and dumps(record.metadata),
        "Details": details and dumps(details),
    }
    out.table(("", ""), ((name, value) for name, value in fields.items() if value), header=False)
    out.say("\nSources", style="bold")
    out.table(("", ""), ((when(source.at), _source(source)) for source in record.sources), header=False)
    if history:
        out.say("\nHistory", style="bold")
        rows = ((when(change.at), change.action, f"“{change.text}” {change.reason}") for change in history)
        out.table(("", "", ""), rows, header=False)


def _source(source: Source) -> str:
    places = {"thread": source.thread_id, "agent": source.agent, "document": source.document}
    where = ", ".join([source.speaker or source.role, *(f"{name} {id}" for name, id in places.items() if id)])
    return f"{where}: “{source.quote}”" if source.quote else where


def stats(session: Session) -> None:
    out = session.out
    if session.named:
        counts = session.admin.scope(session.owner()).stats()
        out.json(counts)
        rows = [("Active records", counts["records"])]
        rows += [(f"· {kind}", n) for kind, n in sorted(counts["kinds"].items())]
        rows += [(status.capitalize(), n) for status, n in sorted(counts["statuses"].items()) if status != "active"]
        rows += [(name.capitalize(), counts[name]) for name in ("disputed", "messages", "threads")]
        out.table(("", ""), ((name, f"{number:,}") for name, number in rows), header=False)
        return
    owners = session.owners(all_tenants=True)
    scopes: list[dict[str, Any]] = []
    with out.progress("Counting") as advance:
        for owner in owners:
            scopes.append(owner.to_json() | session.admin.counts(owner))
            advance(len(scopes), len(owners))
    out.json(scopes)
    blank = {"tenant": "-", "user": "(shared)", "project": "-", "agent": "-"}
    names = [name for name in blank if name == "user" or any(scope.get(name) for scope in scopes)]
    numbers = ("records", "pending", "disputed", "messages", "threads")
    table = []
    for scope in scopes:
        table.append([scope.get(name) or blank[name] for name in names] + [f"{scope[name]:,}" for name in numbers])
    out.table([name.capitalize() for name in (*names, *numbers)], table)


def review(session: Session) -> None:
    options, out = session.options, session.out
    if options.approve or options.reject or options.keep:
        _decide(session)
        return
    waiting = session.admin.waiting(session.owner())
    out.json([record.to_json() for _, record in waiting])
    if out.as_json:
        return
    if not waiting:
        out.note("Nothing waits for review.")
    elif out.can_ask:
        session.need_embedder()
        _ask_about(session, waiting)
    else:
        rows = []
        for _, record in waiting:
            against = f" [against {', '.join(record.disputes)}]" if record.disputes else ""
            rows.append((record.id, _label(record) + against))
        out.table(("ID", "Text"), rows)
        out.note("Decide with --approve, --reject or --keep, or run review in a terminal.")


def _decide(session: Session) -> None:
    found = []
    for verb in ("approve", "reject", "keep"):
        found += [(verb, *session.find(id)) for id in getattr(session.options, verb)]
    session.need_embedder()
    session.out.json([_apply(session, *decision).to_json() for decision in found])


def _apply(session: Session, verb: str, owner: Owner, record: Record) -> Record:
    scope = session.admin.scope(owner)
    {"approve": scope.approve, "reject": scope.reject, "keep": scope.resolve}[verb](record.id)
    done = {"approve": "Approved", "reject": "Rejected", "keep": "Kept"}[verb]
    after = scope.get(record.id) or record
    session.out.say(f"{done if _changed(record, after) else 'Nothing to decide'}: {one_line(record.text)}")
    return after


def _changed(before: Record, after: Record) -> bool:
    return (before.status, before.disputes) != (after.status, after.disputes)


def _ask_about(session: Session, waiting: list[tuple[Owner, Record]]) -> None:
    out = session.out
    seen: set[str] = set()
    for owner, listed in waiting:
        # An earlier answer, or the running app, may have settled it.
        scope = session.admin.scope(owner)
        record = scope.get(listed.id)
        if not record or record.id in seen:
            continue
        if record.status is Status.PENDING:
            out.say(f"\nPending, said {when(record.created_at)}:\n  {one_line(record.text)}")
            question, answers = "[a]pprove, [r]eject", {"a": ("approve", record), "r": ("reject", record)}
        elif record.disputes:
            rivals = [record, *filter(None, map(scope.get, record.disputes))]
            seen.update(rival.id for rival in rivals)
            out.say("\nThese conflict:")
            for number, rival in enumerate(rivals, 1):
                out.say(f"  {number}. {one_line(rival.text)}  (said {when(rival.said_at)})")
            question = f"Keep [1] to [{len(rivals)}]"
            answers = {str(number): ("keep", rival) for number, rival in enumerate(rivals, 1)}
        else:
            continue
        answer: str | None = "?"
        while answer not in (*answers, "", "s", "q", None):
            answer = out.ask(f"{question}, [s]kip or [q]uit?")
            answer = answer[0] if answer in ("approve", "reject", "skip", "quit") else answer
        if answer in ("q", None):
            return
        if answer in answers:
            _apply(session, answers[answer][0], owner, answers[answer][1])


def _owned(session: Session) -> list[tuple[Owner, Record]]:
    """All the ids are looked up before any record is changed."""
    found = [session.find(id) for id in dict.fromkeys(session.options.ids)]
    for owner, record in found:
        if session.named and owner.user != session.named.user:
            raise NotFoundError(f"{record.id} is shared, not this user's. Give --shared in place of --user.")
    session.need_embedder()
    return found


def forget(session: Session) -> None:
    options = session.options
    if [bool(options.ids), options.thread is not None, options.about is not None].count(True) != 1:
        raise UsageError("Say what to forget, in one way: record ids, --thread ID or --about TEXT.")
    if not options.ids:
        _forget_many(session)
        return
    out, dry_run = session.out, options.dry_run
    results = []
    for owner, record in _owned(session):
        scope = session.admin.scope(owner)
        preview = scope.preview_forget(record.id)
        results.append(preview.to_json() if dry_run else scope.forget(record.id).to_json())
        done = "Already forgotten" if record.status is Status.FORGOTTEN else "Would forget" if dry_run else "Forgot"
        out.say(f"{done}: {one_line(record.text)}")
        if preview.related_ids:
            out.say(f"  On the same subject, and kept: {', '.join(preview.related_ids)}")
        if not dry_run:
            out.say(f"  `langmem-nodes restore {record.id}` undoes it until {when(preview.restorable_until)[:10]}.")
    out.json(results)


def _forget_many(session: Session) -> None:
    options, out, owner = session.options, session.out, session.owner()
    scope = session.admin.scope(owner)
    session.need_embedder()
    if options.about is None:
        gone = scope.forget_thread(options.thread, dry_run=options.dry_run)
    else:
        gone = scope.forget_about(options.about, dry_run=options.dry_run)
    _say_all(session, "Would forget" if options.dry_run else "Forgot", gone)
    if gone and not options.dry_run:
        out.say("`langmem-nodes restore --last`, for the same user, undoes it.")


def _say_all(session: Session, done: str, records: list[Record]) -> None:
    out = session.out
    out.json([record.to_json() for record in records])
    if records:
        out.table(("ID", "Text"), ((record.id, record.text) for record in records))
    messages = sum(record.kind is Kind.MESSAGE for record in records)
    out.say(f"{done} {counted(len(records) - messages, 'record')} and {counted(messages, 'message')}.")


def pause(session: Session) -> None:
    """Also serves `resume`."""
    owner, paused = session.owner(), session.options.command == "pause"
    scope = session.admin.scope(owner)
    (scope.pause if paused else scope.resume)()
    session.out.json({"owner": owner.general.to_json(), "paused": paused})
    session.out.say(f"Saving is {'paused' if paused else 'on'} for {describe(owner.general)}.")


def restore(session: Session) -> None:
    if bool(session.options.ids) == session.options.last:
        raise UsageError("Say what to restore, in one way: record ids, or --last.")
    if session.options.last:
        scope = session.admin.scope(session.owner())
        session.need_embedder()
        _say_all(session, "Restored", scope.restore_all(forget_many.latest(scope._scope)))
        return
    results = []
    for owner, record in _owned(session):
        after = session.admin.scope(owner).restore(record.id)
        results.append(after.to_json())
        session.out.say(f"{'Restored' if _changed(record, after) else 'Nothing to restore'}: {one_line(_label(after))}")
    session.out.json(results)


def erase(session: Session) -> None:
    options, out, named = session.options, session.out, session.named
    # Whom to erase is never taken from the environment, nor guessed.
    if options.whole_tenant:
        if (
            session.typed.tenant is None
            or session.typed.user
            or options.shared
            or options.agent
            or options.project
            or options.thread
        ):
            raise UsageError("--whole-tenant takes --tenant, and no --user, --shared, --agent, --project or --thread.")
        whose, owners = f"the whole tenant {options.tenant!r}", session.owners()
    elif named and (session.typed.user or options.shared):
        whose = describe(named)
        owners = [owner for owner in session.owners() if named.includes(owner)]
    else:
        raise UsageError("Say whom to erase: --user ID, --shared, or --tenant ID --whole-tenant.")
    records, messages = session.admin.preview_erase(owners)
    if not owners:
        out.note(f"Nothing is stored for {whose}.{session.hint(options.user or '')}")
    amount = f"{counted(records, 'record')}, {counted(messages, 'logged message')}"
    out.confirm(f"This erases {whose} for good: {amount} and their threads.")
    with out.progress("Erasing"):
        if options.whole_tenant or not named:
            report = session.memory.erase_tenant(options.tenant)
        else:
            report = session.admin.scope(named).erase(thread_ids=options.thread)
    out.json({**report.to_json(), "owner": (named or Owner(options.tenant)).to_json()})
    amount = f"{counted(report.records, 'record')}, {counted(report.messages, 'message')}"
    out.say(f"Erased {amount} and {counted(len(report.threads), 'thread')}.")
    if not (options.qdrant or session.app) and (collections := _targets.qdrant_collections(session.location)):
        out.note(
            "A Qdrant server indexes this memory, and keeps the erased vectors until your app next uses it. "
            f"To remove them now, erase again with --qdrant URL --collection {one_line(collections[0])}."
        )
    if report.threads_left:
        left = one_line(", ".join(report.threads_left))
        out.note(f"Threads left: {left}. To delete one, erase again with --app and --thread ID.")
    if not report.complete:
        out.problem("Some data may remain, as the warnings above say.")
