"""The share of each LoCoMo question's evidence that reaches the context, with default settings and no chat model.

    python -m benchmarks.recall_locomo locomo10.json [--budget 1000] [--store folder|memory] [--conversations 10]

The file is data/locomo10.json of snap-research/locomo (Maharana et al., CC BY-NC 4.0). Categories 1 to 4 are asked.
A message counts when all of its letters and digits are in the context, in order and unbroken.

Other sets can be given in this form, where "name" is optional and "evidence" lists the texts that should be shown:

    {"users": [{"threads": [{"at": "2024-03-01T09:00:00", "messages": [{"role": "user", "name": "Bo", "text": "..."}]}],
                "questions": [{"text": "...", "kind": "...", "evidence": ["..."]}]}]}
"""

import argparse
import json
import re
import statistics
import tempfile
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.store.memory import InMemoryStore

from langmem_nodes import LocalEmbeddings, Memory


class Question(NamedTuple):
    text: str
    category: int | str
    evidence: list[str]


class Talk(NamedTuple):
    threads: list[tuple[datetime, list[BaseMessage]]]
    questions: list[Question]


def read(path):
    data = json.loads(path.read_text(encoding="utf-8"))
    return [plain_talk(user) for user in data["users"]] if isinstance(data, dict) else locomo_talks(data)


def plain_talk(user):
    roles = {"user": HumanMessage, "assistant": AIMessage}
    threads = [
        (
            datetime.fromisoformat(thread["at"]).replace(tzinfo=UTC),
            [roles[message["role"]](message["text"], name=message.get("name")) for message in thread["messages"]],
        )
        for thread in user["threads"]
    ]
    return Talk(threads, [Question(asked["text"], asked["kind"], asked["evidence"]) for asked in user["questions"]])


def locomo_talks(samples):
    talks = []
    for sample in samples:
        conversation, threads, texts = sample["conversation"], [], {}
        for number in sorted(int(key[8:]) for key in conversation if re.fullmatch(r"session_\d+", key)):
            at = datetime.strptime(conversation[f"session_{number}_date_time"], "%I:%M %p on %d %B, %Y").replace(
                tzinfo=UTC
            )
            threads.append((at, []))
            for turn in conversation[f"session_{number}"]:
                caption = f" [image: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
                texts[turn["dia_id"]] = turn["text"] + caption
                threads[-1][1].append(HumanMessage(turn["text"] + caption, name=turn["speaker"]))
        questions = []
        for asked in sample["qa"]:
            # A few entries hold several ids, or ids that name no message.
            evidence = [texts[id] for id in re.findall(r"D\d+:\d+", " ".join(asked["evidence"])) if id in texts]
            if evidence and asked["category"] != 5:
                questions.append(Question(asked["question"], asked["category"], evidence))
        talks.append(Talk(threads, questions))
    return talks


def letters(text):
    return "".join(filter(str.isalnum, text)).casefold()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--budget", type=int, default=1000)
    parser.add_argument("--store", choices=["folder", "memory"], default="folder")
    parser.add_argument("--conversations", type=int)
    options = parser.parse_args()
    shares = defaultdict(list)
    in_memory = InMemoryStore(index={"embed": LocalEmbeddings(), "dims": 384})
    with tempfile.TemporaryDirectory() as folder, Memory(folder if options.store == "folder" else in_memory) as memory:
        for user, talk in enumerate(read(options.path)[: options.conversations]):
            scope = memory.user(user)
            for thread, (at, messages) in enumerate(talk.threads):
                scope.observe(messages, thread_id=str(thread), at=at)
            for question in talk.questions:
                shown = letters(scope.context(question.text, max_tokens=options.budget).text)
                share = statistics.mean(letters(text) in shown for text in question.evidence)
                for group in (f"category {question.category}", f"conversation {user + 1}", "overall"):
                    shares[group].append(share)
    print("| Questions | Evidence shown, % | Count |\n|---|---|---|")
    for group, values in sorted(shares.items()):
        print(f"| {group} | {100 * statistics.mean(values):.1f} | {len(values)} |")


if __name__ == "__main__":
    main()
