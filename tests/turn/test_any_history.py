"""Whatever happens to a thread, no one's words reach another, and what the model was shown is saved once."""

import os
import random
import re
from collections import Counter
from dataclasses import dataclass

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState

from langmem_nodes import Memory, MemoryState, QdrantStore, ThreadAccessError
from tests.faults.rig import PATIENT
from tests.turn.rig import Bot, on

PEOPLE = [("ada", None), ("bo", None), ("ada", "acme"), ("cy", "acme")]
THREADS = ["t1", "t2", "t3"]
STEPS = 30
WORD = re.compile(r"item\d+")


class Flaky(QdrantStore):
    """Reads and writes fail on request."""

    fault = None

    def batch(self, ops):
        ops = list(ops)
        if self.fault == "down" or (self.fault == "full" and any(hasattr(op, "value") for op in ops)):
            raise ConnectionError("Connection refused")
        return super().batch(ops)


@dataclass
class Said:
    who: tuple
    thread: str
    at: object
    id: str
    is_shown: bool = False
    may_be_gone: bool = False
    """An edit or a fork has left it behind."""
    edited_at: tuple = ()
    """The times of its earlier wordings, of which an edit in the middle of a thread keeps one."""


class World:
    def __init__(self, seed, folder, clock):
        self.random, self.folder, self.clock = random.Random(seed), folder, clock
        self.sharing, self.state = self.random.random() < 0.5, self.random.choice([MemoryState, MessagesState])
        self.saver, self.said, self.owners, self.paused = InMemorySaver(), {}, {}, {}
        self.start(None)

    def start(self, fault):
        self.store = Flaky(self.folder, index=False)
        self.store.fault = fault
        settings = PATIENT | {"shared_threads": self.sharing}
        self.memory = Memory(self.store, settings=settings, clock=self.clock)
        self.bot = Bot(self.memory, self.saver, state=self.state)

    def restart(self):
        fault, self.store.fault = self.store.fault, "down"
        self.stop()
        self.start(fault)

    def stop(self):
        self.memory.close()
        self.store.close()

    def outage(self):
        self.store.fault = None if self.store.fault else self.random.choice(["down", "full"])

    def upkeep(self):
        if not self.store.fault:
            self.memory.maintain()

    def may_speak(self, who, thread):
        owner = self.owners.get(thread, who)
        return who == owner or (self.sharing and who[1] == owner[1])

    def turn(self, *, id=None, config=None, who=None, thread=None):
        thread = thread or self.random.choice(THREADS)
        who = who or self.random.choice([*PEOPLE, *[self.owners.get(thread, PEOPLE[0])] * 3])
        word, then = f"item{len(self.said)}", self.random.choice([None, None, "fail", "pause", "ask"])
        self.said[word] = said = Said(who, thread, self.clock.now, id or word)
        said.edited_at = tuple(each.at for each in self.said.values() if each.id == said.id)
        print(" ", word, who, thread, then, id)
        message, prompts = HumanMessage(f"I own {word}", id=said.id), len(self.bot.prompts)
        self.bot.reply = f"So you own {word}"
        try:
            self.bot.say(message, who[0], thread, tenant=who[1], then=then, config=config)
        except ThreadAccessError:
            assert not self.may_speak(who, thread) and len(self.bot.prompts) == prompts
            return
        self.paused.pop(thread, None)
        # In an outage, a process that knows nothing of a thread serves anyone, with none of its history.
        assert self.may_speak(who, thread) or self.store.fault == "down"
        self.owners.setdefault(thread, who)
        said.is_shown = word in self.bot.prompt
        assert said.is_shown
        self.check_prompt(who, thread)
        if then in ("pause", "ask") and self.may_speak(who, thread):
            self.paused[thread] = (who, then)

    def resume(self):
        if not self.paused or self.store.fault == "down":
            return
        thread = self.random.choice(sorted(self.paused))
        (who, how), word = self.paused.pop(thread), f"item{len(self.said)}"
        self.said[word] = Said(who, thread, self.clock.now, word, is_shown=how == "ask")
        stranger = self.random.choice([each for each in PEOPLE if each[1] != who[1]])
        with pytest.raises(ThreadAccessError):
            self.bot.resume("I own item0", stranger[0], thread, tenant=stranger[1])
        user, tenant = self.random.choice([who, (None, None)])
        self.bot.resume(f"I own {word}" if how == "ask" else "yes", user, thread, tenant=tenant)

    def messages(self, thread):
        return [m for m in self.bot.graph.get_state(on(thread)).values.get("messages", []) if m.type == "human"]

    def edit(self):
        thread = self.random.choice(THREADS)
        if messages := self.messages(thread):
            old = self.random.choice(messages)
            said = self.said[WORD.search(old.text)[0]]
            if self.may_speak(said.who, thread):
                said.may_be_gone, said.id = True, old.id
                # To send a message as the last one gives up the later ones that the thread no longer has.
                for later in self.said.values() if old is messages[-1] else ():
                    later.may_be_gone |= later.thread == thread and later.at >= min((said.at, *said.edited_at))
                self.turn(id=old.id, who=said.who, thread=thread)

    def fork(self):
        thread = self.random.choice(THREADS)
        if starts := [past for past in self.bot.graph.get_state_history(on(thread)) if not past.next]:
            self.turn(config=self.random.choice(starts).config, thread=thread)
            left = WORD.findall(str([message.text for message in self.messages(thread)]))
            for word, said in self.said.items():
                said.may_be_gone |= said.thread == thread and word not in left

    def delete(self):
        thread = self.random.choice(THREADS)
        if (messages := self.messages(thread)) and thread not in self.paused:
            removal = {"messages": [RemoveMessage(self.random.choice(messages).id)]}
            self.bot.graph.update_state(on(thread), removal, as_node="auto_save")

    def check_prompt(self, who, thread):
        *block, _ = [message.text for message in self.bot.prompts[-1] if message.type == "system"] + [""]
        for word in WORD.findall("".join(block)):
            assert self.said[word].who == who, f"{word} is in the memory block of {who}"
        for word in WORD.findall(self.bot.prompt):
            said = self.said[word]
            is_group_talk = self.sharing and said.thread == thread and said.who[1] == who[1]
            assert said.who == who or is_group_talk, f"{word} is in the prompt of {who}"

    def check_memories(self):
        self.store.fault = None
        self.memory.maintain()
        self.memory.flush()
        counts = Counter()
        for who in PEOPLE:
            for record in self.memory.user(who[0], tenant=who[1]).records(kinds=["message"]):
                word = WORD.search(record.text)[0]
                assert self.said[word].who == who, f"{record.text} is in the memory of {who}"
                if record.source.role == "user":
                    counts[word] += 1
                    assert record.created_at in (self.said[word].at, *self.said[word].edited_at), word
        for word, said in self.said.items():
            assert counts[word] == said.is_shown or (said.may_be_gone and not counts[word]), word


@pytest.mark.parametrize("seed", range(int(os.environ.get("LANGMEM_TEST_HISTORIES", "8"))))
def test_any_history(seed, tmp_path, clock):
    world = World(seed, tmp_path, clock)
    print("shared_threads:", world.sharing, world.state.__name__)
    steps = [world.turn] * 6 + [world.resume] * 2 + [world.outage] * 2
    steps += [world.edit, world.fork, world.delete, world.restart, world.upkeep]
    try:
        for _ in range(STEPS):
            clock.advance(minutes=1)
            step = world.random.choice(steps)
            print(step.__name__, "with the store", world.store.fault or "up")
            step()
        world.check_memories()
    finally:
        world.stop()
