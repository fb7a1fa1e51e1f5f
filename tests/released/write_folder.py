"""Writes a data folder with every kind and status, and what reading it gives. Run it once for each new stored format:

python -m tests.released.write_folder tests/released/data/VERSION
"""

import json
import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from langchain_core.documents import Document

from langmem_checkpointers import CompactSaver
from langmem_nodes import Memory, confirm_memories
from tests.support.chat import Chat

START = datetime(2026, 1, 5, 9, tzinfo=UTC)
END = START + timedelta(days=200)
TENANT = "acme"


def chat_with(memory, saver):
    return Chat(memory, checkpointer=saver, after=[confirm_memories(memory)])


def contents(memory, saver):
    """Everything that can be read without changing it."""
    scopes = {
        "ada": memory.user("ada"),
        "bo": memory.user("bo@example.com", tenant=TENANT),
        "shared": memory.shared(tenant=TENANT),
    }
    threads = {
        thread: [
            [saved.checkpoint["id"], [m.text for m in saved.checkpoint["channel_values"].get("messages", [])]]
            for saved in saver.list({"configurable": {"thread_id": thread}})
        ]
        for thread in ("chat", "paused")
    }
    item = memory.store.get(("app", "notes"), "first")
    return {
        "exports": {name: list(scope.export()) for name, scope in scopes.items()},
        "threads": threads,
        "item": [item.value, item.created_at.isoformat()],
    }


def write(folder):
    now = START
    with CompactSaver(folder) as saver, Memory(folder, clock=lambda: now) as memory:
        ada, chat = memory.user("ada"), chat_with(memory, saver)
        ada.remember("The conference was in Turin", kind="event", importance=0.2)
        ada.set_topics({"work": ["budget"], "health": "diet and allergies"})
        for text in ("I'm allergic to peanuts, and I live in Oslo.", "I like jazz.", "I moved to Lima."):
            now += timedelta(days=1)
            chat.say(text, thread="chat")
        ada.end_thread("chat")
        now = END
        memory.maintain()
        ada.observe("We decided to raise the ad budget by 20%")
        ada.remember("Renew the passport", kind="task", priority="critical", tags=["papers"], metadata={"n": [1, 2.5]})
        ada.remember("Short emails get more replies", kind="insight", expires_at=END + timedelta(days=30))
        ada.forget(ada.remember("My locker is 41").record.id)
        ada.learn(
            situation="Looking for a function in a large repository",
            action="Searched file names first",
            outcome="Found it in two steps instead of twenty",
            lesson="In a large repository, search file names before reading files",
            confidence=0.9,
        )
        memory.user("ada", agent="planner").remember("The van is blue")
        chat.say("Maybe we should drop the free plan", thread="paused")
        bo = memory.user("bo@example.com", tenant=TENANT)
        for text in ("My rent is 900", "My rent is 950", "我对花生过敏"):
            bo.remember(text)
        memory.shared(tenant=TENANT).add_documents([Document("Refunds take 30 days.", metadata={"source": "faq.md"})])
        memory.store.put(("app", "notes"), "first", {"text": "Not one of Memory's items"})
    with Memory(folder, clock=lambda: now, settings={"save": "background"}, extractor=down) as queueing:
        queueing.user("cy").observe("I'm vegetarian")
    with CompactSaver(folder) as saver, Memory(folder, clock=lambda: now) as memory:
        expected = json.dumps(contents(memory, saver), ensure_ascii=False, indent=1)
    (folder / "expected.json").write_text(f"{expected}\n", encoding="utf-8")
    for derived in filter(Path.is_dir, list(folder.iterdir())):
        shutil.rmtree(derived)


def down(messages):
    raise ConnectionError("The extractor is down, so this save stays in the queue.")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    write(Path(sys.argv[1]))
