import json
import re
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.store.memory import InMemoryStore

from langmem_nodes import Comparison, Memory, Relation
from tests.support.core_fixtures import Clock

ID = re.compile(r"[a-z]+-[0-9a-f]{16}")
LONG = " ".join(f"Step {n} is to oil link {n} of the chain and wipe it dry." for n in range(60))
THREAD = [
    HumanMessage("I live in Oslo. I'm allergic to peanuts.", id="1"),
    AIMessage(LONG, id="2"),
    HumanMessage("Maybe we should drop the free plan", id="3"),
]


def by_text(scope, word, status=None):
    return next(record for record in scope.records(status=status) if word in record.text)


def actions(receipts):
    return {str(receipt.action) for receipt in receipts}


def shape(lines):
    """An export with its ids numbered by first use, so that two owners' can be compared, links included."""
    numbers = {}
    lines = sorted(({**line, "owner": line["owner"].get("agent")} for line in lines), key=lambda x: ID.sub("", str(x)))
    for line in lines:
        numbers.setdefault(line.get("id"), len(numbers))
        line["details"] = {**line.get("details", {}), "marked": len(line.get("details", {}).get("marked", ()))}
    return ID.sub(lambda found: f"#{numbers.get(found[0])}", json.dumps(lines, indent=1))


@pytest.fixture
def full(memory, ada, clock):
    """One of everything."""
    ada.observe(THREAD, thread_id="t")
    clock.advance(days=1)
    ada.observe("I moved to Lima", thread_id="u")
    ada.observe(["I like jazz", AIMessage("Good to know.")])
    ada.remember("My rent is 900", tags=["home"], metadata={"unit": "€", "n": [1, None]})
    ada.remember("My rent is 950")
    ada.remember("The harvest failed", kind="event", expires_at=clock.now + timedelta(days=9))
    ada.learn(situation="A deploy timed out", action="Retried", outcome="It worked", lesson="Retry a deploy once")
    ada.add_documents([Document(LONG, id="manual", metadata={"source": "manual.md"})])
    ada.set_topics({"home": ["rent"]})
    ada.end_thread("t")
    memory.user("ada", agent="coach").remember("Ada skips leg day")
    memory.shared().remember("The office closes at six")
    ada.recall("rent")
    clock.advance(days=1)
    ada.forget(by_text(ada, "peanuts").id)
    return ada


@pytest.fixture
def other(make_memory, tmp_path):
    return make_memory(tmp_path / "other")


def test_a_round_trip_loses_nothing_and_a_second_import_changes_nothing(database, full, other, make_memory, scripted):
    lines = json.loads(json.dumps(full.export()))
    assert {line.get("status") for line in lines} >= {"active", "pending", "superseded", "forgotten"}
    assert {line.get("kind") for line in lines} >= {"message", "lesson", "knowledge", "summary", "event"}
    assert all(any(field in line for line in lines) for field in ("disputes", "access_count", "thread", "topics"))
    assert "office" not in json.dumps(lines)
    model = scripted("{}")
    copy = make_memory(database if "://" in database else other.store, model=model).user("ada")
    receipts = copy.import_records(lines)
    assert len(receipts) == len(lines)
    assert actions(receipts) == {"saved", "pending"}
    assert copy.export() == lines
    assert actions(copy.import_records(lines)) == actions(full.import_records(lines)) == {"skipped"}
    assert copy.export() == full.export() == lines
    assert copy.history(by_text(full, "Lima").id) == full.history(by_text(full, "Lima").id)
    assert model.prompts == []


async def test_another_user_gets_new_ids_with_the_same_links(full, memory):
    lines, bo = await full.aexport(), memory.user("bo", tenant="acme")
    await bo.aimport_records(lines[::-1])
    moved = bo.export()
    assert shape(moved) == shape(lines)
    assert not set(ID.findall(json.dumps(moved))) & set(ID.findall(json.dumps(lines)))
    assert [line for line in lines if bo.get(line.get("id"))] == []
    assert actions(bo.import_records(lines)) == actions(full.import_records(moved)) == {"skipped"}
    assert "leg day" not in bo.context("leg day").text
    assert "leg day" in memory.user("bo", tenant="acme", agent="coach").context("leg day").text


def test_the_new_owner_can_carry_on(full, memory):
    bo = memory.user("bo")
    bo.import_records(full.export())
    before = bo.stats()
    assert actions(bo.observe(THREAD, thread_id="t") + bo.observe("I moved to Lima", thread_id="u")) <= {"skipped"}
    bo.add_documents([Document(LONG, id="manual", metadata={"source": "manual.md"})])
    bo.end_thread("t")
    assert bo.stats() == before
    assert "peanuts" not in bo.context("peanuts allergy").text
    bo.restore(by_text(bo, "allergic", "forgotten").id)
    assert "peanuts" in bo.records(kinds=["message"])[0].text
    assert "peanuts" not in full.context("peanuts allergy").text
    assert bo.remove_documents(["manual"]) == 1


def test_an_agents_scope_exports_only_what_is_private_to_it(full, memory):
    assert [line["text"] for line in memory.user("ada", agent="coach").export()] == ["Ada skips leg day"]


@pytest.mark.parametrize("purged", [False, True])
def test_an_old_export_does_not_bring_back_what_was_forgotten(memory, ada, clock, purged):
    ada.observe("I live in Oslo", thread_id="t")
    clock.advance(days=1)
    ada.observe("I moved to Lima", thread_id="t")
    old = ada.export()
    clock.advance(days=1)
    ada.forget(by_text(ada, "Oslo").id)
    if purged:
        clock.advance(days=31)
        memory.maintain()
    before = ada.export()
    receipts = ada.import_records(old)
    assert ada.export() == before
    assert "Oslo" not in repr(receipts)


@pytest.mark.parametrize("purged", [False, True])
def test_a_newer_export_carries_the_forgetting_to_an_older_copy(memory, ada, other, clock, purged):
    ada.observe("I'm allergic to peanuts", thread_id="t")
    copy = other.user("ada")
    copy.import_records(old := ada.export())
    clock.advance(days=1)
    ada.forget(by_text(ada, "peanuts").id)
    if purged:
        clock.advance(days=31)
        memory.maintain()
        assert "peanuts" not in json.dumps(ada.export())
    for lines in (ada.export(), old):
        copy.import_records(lines)
        assert "peanuts" not in copy.context("peanuts allergy").text


def test_a_forgotten_message_stays_forgotten_and_restorable(ada, other, clock):
    ada.observe("The code word is heliotrope", thread_id="t")
    other.user("old").import_records(ada.export())
    clock.advance(days=1)
    ada.forget(id := ada.records(kinds=["message"])[0].id)
    for name in ("old", "ada"):
        other.user(name).import_records(ada.export())
        assert other.user(name).records(kinds=["message"]) == []
    assert other.user("ada").restore(id).text == "The code word is heliotrope"


def test_the_same_words_from_another_memory_do_not_undo_a_forget(ada, other, clock):
    other.user("bo").observe("I'm allergic to peanuts. Nice weather.", thread_id="elsewhere")
    clock.advance(days=1)
    ada.observe("I'm allergic to peanuts", thread_id="t")
    ada.forget(by_text(ada, "peanuts").id)
    ada.import_records(other.user("bo").export())
    assert "peanuts" not in ada.context("peanuts allergy").text
    assert [message.text.strip() for message in ada.records(kinds=["message"])] == ["Nice weather."]


def test_a_newer_export_updates_an_older_copy_and_not_the_reverse(ada, other, clock):
    ada.observe("I live in Oslo", thread_id="t")
    van = ada.remember("The van is blue").record
    copy = other.user("ada")
    copy.import_records(old := ada.export())
    clock.advance(days=1)
    ada.observe("I moved to Lima", thread_id="t")
    ada.edit(van.id, "The van is green")
    for lines in (ada.export(), old):
        copy.import_records(lines)
        assert copy.export() == ada.export()


@pytest.mark.parametrize("first", ["Oslo", "Lima"])
def test_two_memories_are_merged_by_when_things_were_said(memory, ada, clock, first):
    for name, text in {"Oslo": "I live in Oslo", "Lima": "I moved to Lima"}.items():
        memory.user(name).observe([text, "I like jazz"], thread_id=name)
        clock.advance(days=30)
    for _ in range(2):
        for name in sorted(["Oslo", "Lima"], key=lambda name: name != first):
            ada.import_records(memory.user(name).export())
    lima, jazz = by_text(ada, "Lima"), by_text(ada, "jazz")
    assert {record.id for record in ada.records()} == {lima.id, jazz.id}
    assert by_text(ada, "Oslo").replaced_by == lima.id
    assert len(jazz.sources) == 2


def test_the_same_words_said_again_later_in_another_memory_are_not_taken_for_the_old_record(ada, other, clock):
    for scope, text in [(ada, "I moved to Oslo"), (ada, "I moved to Lima"), (other.user("ada"), "I moved to Oslo")]:
        scope.observe(text)
        clock.advance(days=30)
    for _ in range(2):
        ada.import_records(other.user("ada").export())
        assert ["Oslo" in record.text for record in ada.records()] == [True]
        assert len(ada.records(status=None)) == 3


def test_records_can_be_imported_as_they_are(full, memory, other):
    assert actions(full.import_records(full.records(status=None))) == {"skipped"}
    bo = memory.user("bo")
    given = [*full.records(status=None), *full.records(kinds=["message"])]
    bo.import_records(given)
    assert sorted(r.text for r in bo.records()) == sorted(r.text for r in full.records())
    assert sorted(r.text for r in bo.records(kinds=["message"])) == sorted(r.text for r in given if r.kind == "message")
    assert by_text(bo, "Oslo", "superseded").replaced_by == by_text(bo, "Lima").id != by_text(full, "Lima").id
    assert actions(bo.import_records(given)) == {"skipped"}
    other.user("ada").import_records([lima := by_text(full, "Lima")])
    assert other.user("ada").get(lima.id) == lima


def test_two_versions_of_a_document_are_not_mixed(ada):
    ada.add_documents([Document(LONG, id="manual")])
    old = ada.export()
    ada.add_documents([Document("Use wax.", id="manual")])
    assert actions(ada.import_records(old)) == {"skipped"}
    assert [record.text for record in ada.records()] == ["Use wax."]


def test_a_scope_takes_only_its_own_out_of_several_peoples(memory, other):
    for name in ("ada", "bo"):
        memory.user(name).remember(f"The locker of {name} is red")
    lines = memory.user("ada").export() + memory.user("bo").export()
    assert [str(receipt.action) for receipt in other.user("bo").import_records(lines)] == ["skipped", "saved"]
    assert actions(other.user("cy").import_records(lines)) == {"failed"}


def test_secrets_in_an_unredacted_export_are_redacted(make_memory, other):
    careless = make_memory(settings={"saving": {"redact": False}}).user("ada")
    careless.observe("Remember that my password is hunter2secret")
    assert "hunter2secret" in json.dumps(careless.export())
    other.user("ada").import_records(careless.export())
    assert "hunter2secret" not in json.dumps(other.user("ada").export())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"format": 2}, "Upgrade"),
        ({"stauts": "forgotten"}, "no field 'stauts'"),
        ({"kind": "rumour"}, "kind is 'rumour'"),
        ({"id": "lesson-1"}, "not a fact's id"),
        ({"text": " "}, "text is"),
        ({"confidence": 7}, "confidence is 7"),
        ({"created_at": "2024-03-01T09:00:00"}, "no time zone"),
        ({"source": {"role": "user"}}, "source.at is missing"),
        ({"details": {"marks": "x"}}, "marks is 'x'"),
        ({"details": {"n": float("nan")}}, "JSON cannot hold"),
        ({"owner": {"user": ""}}, "user is ''"),
        ({"topics": {"x": 1}}, "topics"),
    ],
)
def test_an_edited_line_fails_alone_and_by_number(change, reason):
    with Memory(InMemoryStore()) as memory:
        memory.user("ada").remember("The van is blue")
        (line,) = memory.user("ada").export()
        bad, good = memory.user("bo").import_records([json.dumps(line | change), "", json.dumps(line)])
        assert (bad.action, good.action) == ("failed", "saved")
        assert bad.reason.startswith("line 1: ")
        assert reason in bad.reason


SAYINGS = ["I live in Oslo", "I moved to Lima", "My rent is 900", "My rent is 950", "I like jazz", "ok"]
SAYINGS += ["I don't like jazz any more", "My password is hunter2secret", "Maybe we should sell the van"]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from(["t", "u", None, "forget", "restore"]), st.sampled_from(SAYINGS)), max_size=9)
)
def test_any_history_survives_a_round_trip(steps):
    clock = Clock()
    with Memory(InMemoryStore(), clock=clock) as one, Memory(InMemoryStore(), clock=clock) as two:
        ada = one.user("ada")
        for step, text in steps:
            clock.advance(hours=1)
            if step not in ("forget", "restore"):
                ada.observe(text, thread_id=step)
            elif found := ada.records(status="active" if step == "forget" else "forgotten"):
                getattr(ada, step)(found[len(text) % len(found)].id)
        lines = ada.export()
        two.user("bo").import_records(lines)
        for _ in range(2):
            two.user("ada").import_records(two.user("bo").export())
            assert two.user("ada").export() == lines


@pytest.mark.parametrize("counts", [(7, 3), (3, 7)])
def test_of_two_access_counts_in_one_import_the_larger_stands(memory, counts):
    ada, bo = memory.user("ada"), memory.user("bo")
    ada.remember("The van is blue")
    (line,) = [line for line in ada.export() if line.get("kind") == "fact"]
    bo.import_records([{**line, "access_count": count, "accessed_at": line["created_at"]} for count in counts])
    assert [record.access_count for record in bo.records()] == [7]


def test_a_transcript_may_go_on_in_a_later_import(ada):
    ada.import_records([{"role": "assistant", "content": "Where do you live?", "thread_id": "t", "id": "1"}])
    receipts = ada.import_records([{"role": "user", "content": "In Oslo", "thread_id": "t", "id": "2"}])
    assert actions(receipts) == {"saved"}
    assert "Oslo" in ada.records(kinds=["fact"])[0].text


@pytest.mark.parametrize(
    ("kind", "edit", "named"),
    [
        ("summary", {"details": {"summary": "thread", "sources": 3, "limit": 9}}, "sources"),
        ("summary", {"details": {"summary": "thread", "sources": []}}, "limit"),
        ("lesson", {"details": {"voted_at": "2024-03-01"}}, "voted_at"),
        ("message", {"details": {"parts": 2}}, "part"),
        ("message", {"thread": {"calls": "two"}}, "calls"),
        ("event", {"changes": [{"at": "2024-03-01T09:00:00Z", "action": "", "text": "x"}]}, "action"),
    ],
)
def test_a_line_that_would_break_later_calls_is_refused(full, other, kind, edit, named):
    line = next(line for line in full.export() if line.get("kind") == kind)
    (receipt,) = other.user("ada").import_records([line | edit])
    assert receipt.action == "failed" and named in receipt.reason


def test_a_summary_that_lost_its_details_is_written_again(full, other):
    copy = other.user("ada")
    copy.import_records([line | {"details": {}} if line.get("kind") == "summary" else line for line in full.export()])
    copy.forget(by_text(copy, "free plan", "pending").id)
    assert copy.end_thread("t")[-1].record.details["sources"]


def test_a_record_with_a_later_versions_fields_is_exported_in_this_format(make_memory):
    ada = make_memory(store := InMemoryStore()).user("ada")
    id = ada.remember("I live in Oslo").record.id
    before = ada.export()
    (item,) = (item for item in store.search(("langmem_nodes",), limit=100) if item.key == id)
    store.put(item.namespace, id, item.value | {"mood": "calm", "source": item.value["source"] | {"device": "phone"}})
    assert ada.export() == before
    for lines in (ada.export(), ada.records()):
        assert actions(make_memory(InMemoryStore()).user("ada").import_records(lines)) == {"saved"}


@pytest.mark.parametrize("extra", [{"_unknown": {"note": "password: Tulip-77"}}, {"note": "password: Tulip-77"}])
@pytest.mark.parametrize("part", ["record", "source", "repeats", "changes"])
def test_an_edited_line_adds_no_field(make_memory, clock, part, extra):
    ada = make_memory(InMemoryStore()).user("ada")
    for _ in range(2):
        ada.remember("I live in Oslo")
        clock.advance(days=1)
    (line,) = ada.export()
    parts = {"record": line, "source": line["source"], "repeats": line["repeats"][0], "changes": line["changes"][0]}
    parts[part].update(extra)
    bo = make_memory(store := InMemoryStore()).user("bo")
    assert actions(bo.import_records([line])) == {"failed" if part == "record" else "saved"}
    assert "Tulip-77" not in repr([item.value for item in store.search(("langmem_nodes",), limit=100)])


def test_an_import_asks_the_apps_comparator(make_memory):
    class ByLabel:
        def slot(self, text):
            return text.partition(":")[0]

        def compare(self, earlier, later):
            same = self.slot(earlier) == self.slot(later)
            return Comparison(Relation.CHANGE if same else Relation.COMPATIBLE, "By label.")

    ada, bo = (make_memory(InMemoryStore(), comparator=ByLabel()).user(name) for name in ("ada", "bo"))
    ada.import_records([{"text": "zork: a kite", "date": "2020-01-01"}, {"text": "zork: mud", "date": "2021-01-01"}])
    bo.import_records([{"text": "zork: glass", "date": "2019-01-01"}])
    bo.import_records(ada.export())
    assert [[record.text for record in user.records()] for user in (ada, bo)] == [["zork: mud"]] * 2


def test_a_projects_records_stay_in_their_project(memory):
    memory.user("ada").remember("The hull is blue")
    (line,) = memory.user("ada").export()
    memory.user("bo").import_records([line | {"owner": {"user": "ada", "project": "boat"}}])
    assert [(line["owner"], line["text"]) for line in memory.user("bo").export()] == [
        ({"user": "bo", "project": "boat"}, "The hull is blue")
    ]


def test_an_export_says_when_it_lacks_queued_saves(make_memory, caplog):
    def extractor(messages):
        raise ConnectionError("down")

    ada = make_memory(InMemoryStore(), extractor=extractor).user("ada")
    ada.remember("I keep bees")
    ada.export()
    assert "still queued" not in caplog.text
    ada.observe("I live in Oslo")
    ada.export()
    assert "still queued (1)" in caplog.text
