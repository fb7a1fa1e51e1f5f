"""Any put, right or wrong, is accepted or refused as LangGraph's reference saver does."""

import itertools
import random

from langgraph.checkpoint.base import TranscriptConflictError, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from tests.checkpointers.helpers import config


def any_write(pick):
    base, added, slip = pick([0, 2, 2, 3]), pick([0, 1, 2]), [0] * 9 + [1]
    name, shift = pick(["m"] * 5 + ["n", ""]), pick(slip)
    entries = [_TranscriptEntry(seq + shift, name and f"{name}{seq}", seq) for seq in range(base + 1, base + added + 1)]
    fork = pick([(None, None)] * 3 + [("a", base), ("a", base), ("b", base), ("a", 1), ("a", None)])
    return _TranscriptWrite(pick("aabc"), base, base + added + pick(slip), entries, *fork)


def outcome(call, *arguments, **keywords):
    try:
        return call(*arguments, **keywords)
    except TranscriptConflictError:
        return "conflict"
    except ValueError:
        return "refused"


def test_the_rules_are_those_of_the_reference_saver(tmp_path, open_saver):
    ours, pick, seen = open_saver(tmp_path), random.Random(0).choice, set()
    first = _TranscriptWrite("a", 0, 2, [_TranscriptEntry(1, "m1", 1), _TranscriptEntry(2, "m2", 2)])
    append = _TranscriptWrite("a", 2, 3, [_TranscriptEntry(3, "m3", 3)])
    for thread in map(str, range(150)):
        # A sound append is among them, as two of those from one parent are what makes a conflict.
        writes = [pick([any_write(pick)] * 4 + [append]) for _ in range(5)]
        steps = [(write, pick(range(4)), pick([True] * 4 + [False])) for write in writes]
        reference, stored = InMemorySaver(), []
        for number, (write, parent, versioned) in enumerate([(first, 0, True), *steps]):
            if not versioned and not write.entries and write.parent_transcript_id is None:
                write = _TranscriptRef(write.transcript_id, write.head)
            versions = {"messages": number + 1}
            checkpoint = empty_checkpoint() | {"channel_values": {"messages": write}, "channel_versions": versions}
            address = stored[parent % len(stored)] if stored else config(thread, checkpoint_ns="")
            arguments = address, checkpoint, {}, versions if versioned else {}
            result = outcome(reference.put, *arguments)
            assert outcome(ours.put, *arguments) == result
            seen.add(result if isinstance(result, str) else "stored")
            if isinstance(result, dict) and versioned:
                assert ours.put(*arguments) == result
                stored.append(result)
        assert len(list(ours.list(config(thread)))) == len(list(reference.list(config(thread))))
        for ref in itertools.starmap(_TranscriptRef, itertools.product("abc", range(1, 6))):
            expected = outcome(reference.get_transcript, config=config(thread), ref=ref)
            assert outcome(ours.get_transcript, config=config(thread), ref=ref) == expected
    assert seen == {"stored", "conflict", "refused"}
