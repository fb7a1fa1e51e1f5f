"""Any put, right or wrong, is accepted or refused as LangGraph's reference saver does."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.base import TranscriptConflictError, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from tests.checkpointers.helpers import config


@st.composite
def writes(draw):
    base, added = draw(st.sampled_from([0, 2, 2, 3])), draw(st.integers(0, 2))
    slip = st.sampled_from([0] * 9 + [1])
    name, shift = draw(st.sampled_from(["m"] * 5 + ["n", ""])), draw(slip)
    entries = [_TranscriptEntry(seq + shift, name and f"{name}{seq}", seq) for seq in range(base + 1, base + added + 1)]
    fork = draw(st.sampled_from([(None, None)] * 3 + [("a", base), ("a", base), ("b", base), ("a", 1), ("a", None)]))
    return _TranscriptWrite(draw(st.sampled_from("aabc")), base, base + added + draw(slip), entries, *fork)


def outcome(call, *arguments, **keywords):
    try:
        return call(*arguments, **keywords)
    except TranscriptConflictError:
        return "conflict"
    except ValueError:
        return "refused"


def test_the_rules_are_those_of_the_reference_saver(tmp_path, open_saver):
    ours, threads = open_saver(tmp_path), itertools.count()
    first = _TranscriptWrite("a", 0, 2, [_TranscriptEntry(1, "m1", 1), _TranscriptEntry(2, "m2", 2)])
    puts = st.tuples(writes(), st.integers(0, 3), st.sampled_from([True] * 4 + [False]))

    @settings(max_examples=300)
    @given(st.lists(puts, min_size=1, max_size=4))
    def check(steps):
        reference, thread, stored = InMemorySaver(), str(next(threads)), []
        for number, (write, parent, versioned) in enumerate([(first, 0, True), *steps]):
            if not versioned and not write.entries and write.parent_transcript_id is None:
                write = _TranscriptRef(write.transcript_id, write.head)
            versions = {"messages": number + 1}
            checkpoint = empty_checkpoint() | {"channel_values": {"messages": write}, "channel_versions": versions}
            address = stored[parent % len(stored)] if stored else config(thread, checkpoint_ns="")
            arguments = address, checkpoint, {}, versions if versioned else {}
            result = outcome(reference.put, *arguments)
            assert outcome(ours.put, *arguments) == result
            if isinstance(result, dict) and versioned:
                assert ours.put(*arguments) == result
                stored.append(result)
        assert len(list(ours.list(config(thread)))) == len(list(reference.list(config(thread))))
        for ref in itertools.starmap(_TranscriptRef, itertools.product("abc", range(1, 6))):
            expected = outcome(reference.get_transcript, config=config(thread), ref=ref)
            assert outcome(ours.get_transcript, config=config(thread), ref=ref) == expected

    check()
