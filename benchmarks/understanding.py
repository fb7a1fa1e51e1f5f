"""How much of what is memorable is saved, and how many changes are noticed, with no chat model.

    python -m benchmarks.understanding FOLDER
    python -m benchmarks.understanding FOLDER --part 1 --multilingual
    python -m benchmarks.understanding FOLDER --part 0 --errors

FOLDER holds one or both of these lists. Each item is said to a new user, through `observe`.

    memorable.json  [{"text": ..., "memorable": true or false, "language": "en", "source": ...}]
    updates.json    [{"old": ..., "new": ..., "relation": "replaces" or "both", "source": ...}]
"""

import argparse
import hashlib
import json
import tempfile
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

from langmem_nodes import Memory, MemoryScope, Status

FATES = ("replaced", "disputed", "kept", "never saved")


def load(file: Path, keys: tuple[str, ...], part: int | None) -> list[dict]:
    """The file's items, or those of one of two parts, so that errors can be read in one and counted in the other."""
    items = json.loads(file.read_text(encoding="utf-8")) if file.exists() else []
    texts = ("".join(item[key] for key in keys).encode() for item in items)
    return [
        item for item, text in zip(items, texts, strict=True) if part in (None, hashlib.sha256(text).digest()[0] % 2)
    ]


def is_saved(user: MemoryScope, text: str) -> bool:
    user.observe(text)
    return any(record.status is not Status.PENDING for record in user.records(status=None))


def fate(user: MemoryScope, old: str, new: str) -> str:
    """What becomes of the first message's records when the second is said a week later."""
    user.observe(old, thread_id="earlier", at=datetime.now(UTC) - timedelta(days=7))
    ids = {record.id for record in user.records()}
    user.observe(new, thread_id="later")
    records = [record for record in user.records(status=None) if record.id in ids]
    if any(record.status is Status.SUPERSEDED for record in records):
        return "replaced"
    if any(record.disputes for record in records):
        return "disputed"
    return "kept" if records else "never saved"


def score_messages(memory: Memory, items: list[dict], *, errors: bool) -> None:
    outcomes: dict[tuple[str, str, str], list[bool]] = defaultdict(list)
    for number, item in enumerate(items):
        saved = is_saved(memory.user(f"message-{number}"), item["text"])
        label = "memorable" if item["memorable"] else "junk"
        for source in ("(all)", item["source"]):
            outcomes[item["language"], label, source].append(saved)
        if errors and saved != item["memorable"]:
            print(f"{'saved' if saved else 'missed'}: {item['text']}")
    for (language, label, source), row in sorted(outcomes.items()):
        print(f"{language:3} {label:10} {source:14} {sum(row):4} of {len(row):4} saved {sum(row) / len(row):7.1%}")


def score_pairs(memory: Memory, items: list[dict], *, errors: bool) -> None:
    outcomes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for number, item in enumerate(items):
        found = fate(memory.user(f"pair-{number}"), item["old"], item["new"])
        for source in ("(all)", item["source"]):
            outcomes[item["relation"], source][found] += 1
        if errors and (found in ("replaced", "disputed")) != (item["relation"] == "replaces"):
            print(f"{found}: {item['old']} | {item['new']}")
    for (relation, source), counts in sorted(outcomes.items()):
        cells = ", ".join(f"{counts[name]} {name} ({counts[name] / counts.total():.1%})" for name in FATES)
        print(f"{relation:8} {source:14} of {counts.total():3}: {cells}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", type=int, choices=(0, 1), help="only this half of the items, split by a hash")
    parser.add_argument("--only", choices=("messages", "pairs"), help="only one of the two files")
    parser.add_argument("--multilingual", action="store_true", help="use that setting, and leave English out")
    parser.add_argument("--errors", action="store_true", help="print each item that goes wrong")
    options = parser.parse_args()
    messages = load(options.folder / "memorable.json", ("text",), options.part)
    pairs = load(options.folder / "updates.json", ("old", "new"), options.part)
    if not messages and not pairs:
        parser.error(f"{options.folder} has no items in memorable.json or updates.json.")
    if options.multilingual:
        messages, pairs = [item for item in messages if item["language"] != "en"], []
    with tempfile.TemporaryDirectory() as folder, Memory(folder, settings={"multilingual": options.multilingual}) as m:
        score_messages(m, [] if options.only == "pairs" else messages, errors=options.errors)
        score_pairs(m, [] if options.only == "messages" else pairs, errors=options.errors)


if __name__ == "__main__":
    main()
