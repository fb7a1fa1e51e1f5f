"""Data stored by a release opens whole in every later one. Never rewrite a folder under data/."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from langgraph.types import Command

from langmem_checkpointers import CompactSaver
from langmem_nodes import Memory
from tests.released.write_folder import END, TENANT, chat_with, contents


@pytest.fixture(params=sorted(Path(__file__).with_name("data").iterdir()), ids=lambda path: path.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "memory")


@pytest.fixture
def opened(folder):
    with CompactSaver(folder) as saver, Memory(folder, clock=lambda: END + timedelta(days=1)) as memory:
        yield memory, saver


def within(old, new):
    """A later release may add fields, and nothing else."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def test_everything_reads_as_it_was_written(folder, opened):
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    found = json.loads(json.dumps(contents(*opened)))
    for part, value in expected.items():
        assert within(value, found[part]), part


def test_it_is_all_found_again(opened):
    memory, _ = opened
    ada, bo = memory.user("ada"), memory.user("bo@example.com", tenant=TENANT)
    assert ada.recall("Where do I live?", kinds=["fact"])[0].record.text == "I moved to Lima."
    assert "Turin" in ada.recall("conference", status="archived")[0].record.text
    assert "file names" in ada.recall("Find a function in this large repository", kinds=["lesson"])[0].record.text
    assert "van is blue" in memory.user("ada", agent="planner").context("van").text
    assert "van is blue" not in ada.context("van").text
    assert bo.recall("花生")[0].record.text == "我对花生过敏"
    assert bo.context("How long do refunds take?").sources == ["faq.md"]
    assert memory.store.search(("app",), query="items")[0].key == "first"


def test_unfinished_work_can_be_finished(opened):
    memory, saver = opened
    ada, chat = memory.user("ada"), chat_with(memory, saver)
    chat.graph.invoke(Command(resume="approve"), {"configurable": {"thread_id": "paused"}})
    assert "free plan" in ada.records(kinds=["thought"])[0].text

    state = chat.say("I moved to Quito.", thread="chat")
    assert len(state["messages"]) == 8
    assert [receipt["action"] for receipt in state["memory_saved"]["default"]["receipts"]] == ["superseded"]

    (forgotten,) = ada.records(status="forgotten")
    assert ada.restore(forgotten.id).text == "My locker is 41"


def test_a_queued_save_is_made(folder):
    with Memory(folder, extractor=lambda messages: [said.text for said in messages]) as memory:
        assert memory.user("cy").stats()["queue"]["depth"] == 1
        memory.flush()
        assert [record.text for record in memory.user("cy").records()] == ["I'm vegetarian"]
