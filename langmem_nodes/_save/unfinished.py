"""Messages that are saved after their turn: one that did not finish, or one that the store could not take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from langmem_nodes._core.candidates import Said, dump_said, load_said
from langmem_nodes._core.steps import Steps
from langmem_nodes._repo import erasure, privacy, thread_records, usual_reads
from langmem_nodes._repo.owner import Section
from langmem_nodes._repo.scope import Scope
from langmem_nodes._save import jobs, withheld
from langmem_nodes._save.batch import Batch, shown_key
from langmem_nodes._save.extractors import has_reader
from langmem_nodes._save.message_batches import unsaved_of
from langmem_nodes._save.pipeline import drain, save_all
from langmem_nodes._save.receipts import Saved


@dataclass(frozen=True, slots=True, kw_only=True)
class Unfinished:
    thread_id: str | None
    said: Sequence[Said]
    """Redacted, and each with the time at which it was said."""
    stateless: bool
    for_reader: bool
    """The turn's `Memory` had a model or an extractor, so the rules alone do not finish the save."""
    instructions: str
    """Its `saving.instructions`, which hold in whatever process saves it."""
    checkpoint: str = ""
    withheld: Sequence[str] = ()
    """The `privacy` keys of the turn's messages that must never be saved."""
    for_any_agent: bool = False
    """It is an answer that no agent of several has been shown yet. It waits for the one that goes on with its turn."""

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return fields | {"said": [dump_said(said) for said in self.said], "withheld": list(self.withheld)}

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        fields = {name: value[name] for name in cls.__dataclass_fields__ if name in value}
        fields["said"] = [load_said(each) for each in value["said"]]
        return cls(**fields)


def keep(scope: Scope, turn: Unfinished, entry: thread_records.Entry | None = None) -> thread_records.Thread | None:
    """Store the user's messages as the model is shown them. Saving them, or `drop`, takes them out again.

    Gives the thread's record, if the same write could add the `entry` to it.
    """
    expected = usual_reads.to_keep_shown(scope, entry)
    with scope.backend.gathering(expected), erasure.edit(scope, erasure.epoch(scope)) as draft:
        private = withheld.reasons(scope, privacy.load(scope), turn.thread_id, turn.said, (), is_late=False)
        keys = privacy.keys_of(turn.thread_id, (said for said in turn.said if said.id in private))
        privacy.withhold(draft, turn.thread_id, [*turn.withheld, *keys])
        for said in (said for said in turn.said if said.id not in private):
            key = shown_key(turn.thread_id, said, stateless=turn.stateless)
            draft.set_value(Section.SHOWN, key, replace(turn, said=[said], withheld=()).to_json())
        return thread_records.add_to(draft, entry) if entry else None


def drop(scope: Scope, turn: Unfinished) -> None:
    with scope.own.edit() as draft:
        for said in turn.said:
            draft.set_value(Section.SHOWN, shown_key(turn.thread_id, said, stateless=turn.stateless), None)


def kept(scope: Scope, *, for_any_agent: bool = False) -> list[Unfinished]:
    """What the owner's unfinished turns have left, oldest first."""
    turns = [Unfinished.from_json(value) for value in scope.own.values(Section.SHOWN).values() if "said" in value]
    return sorted((turn for turn in turns if turn.for_any_agent == for_any_agent), key=lambda turn: turn.said[0].at)


def adopt(scope: Scope, thread_id: str | None, since: datetime) -> None:
    """Make the scope's agent the one for whom the thread's answers were given, from that time on."""
    common = replace(scope, owner=scope.owner.without_agent())
    for turn in kept(common, for_any_agent=True):
        if turn.thread_id == thread_id and turn.said[0].at >= since:
            keep(scope, replace(turn, for_any_agent=False))
            if common.owner != scope.owner:
                drop(common, turn)


def save(scope: Scope, turn: Unfinished) -> Steps[Saved]:
    """Save those of the messages that are not saved yet."""
    lacks_reader = turn.for_reader and not has_reader(scope.components)
    if lacks_reader or turn.instructions not in ("", scope.settings.saving.instructions):
        enqueue(scope, turn)
        saved = (yield from drain(scope)) or Saved()
    else:
        saved = yield from save_all(scope, _batches(scope, turn))
    drop(scope, replace(turn, said=[said for said in turn.said if said.role == "user"]))
    return saved


def enqueue(scope: Scope, turn: Unfinished) -> None:
    """Leave the save to the queue, which needs only the database."""
    for batch in _batches(scope, turn):
        with erasure.edit(scope, batch.epoch) as draft:
            job = jobs.job_for(scope, batch)
            job = replace(job, for_reader=job.for_reader or turn.for_reader)
            if batch.said:
                jobs.put(draft, replace(job, instructions=turn.instructions or job.instructions))
            batch.append_to_log(draft, [])


def _batches(scope: Scope, turn: Unfinished) -> list[Batch]:
    batches = unsaved_of(scope, turn.said, turn.thread_id, stateless=turn.stateless)
    if turn.withheld:
        batches.append(Batch(thread_id=turn.thread_id, said=[], epoch=erasure.epoch(scope), withheld=turn.withheld))
    return [replace(batch, checkpoint=turn.checkpoint) for batch in batches]
