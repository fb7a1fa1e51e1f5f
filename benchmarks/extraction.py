"""What the default extractor finds in a set of conversations, with no chat model and no store.

    python -m benchmarks.extraction DATA.json              # how many of the evidence messages become records
    python -m benchmarks.extraction DATA.json --sample 100 # records to read and label

DATA.json is {"users": [{"threads": [{"at": ..., "messages": [{"role", "text", "name"?}]}],
"questions": [{"evidence": [text, ...]}]}]}.
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from langmem_nodes._analysis.extractor import LearnedExtractor
from langmem_nodes._core.candidates import Candidate, Said
from langmem_nodes.records import Kind


def run(users: list[dict]) -> Iterator[tuple[Said, list[Candidate]]]:
    extractor = LearnedExtractor()
    for thread in (thread for user in users for thread in user["threads"]):
        at, previous = datetime.fromisoformat(thread["at"]).replace(tzinfo=UTC), None
        for n, message in enumerate(thread["messages"]):
            said = Said(id=str(n), role=message["role"], text=message["text"], at=at, speaker=message.get("name"))
            found = extractor([previous, said] if previous else [said])
            # What counts only as a change is no record unless it unsettles one.
            yield said, [each for each in found if each.said_id == said.id and not each.only_as_change]
            previous = said


def letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).casefold()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--users", type=int, help="read only this many users")
    parser.add_argument("--sample", type=int, default=0, help="print this many records, chosen at random")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    users = json.loads(options.data.read_text(encoding="utf-8"))["users"][: options.users]

    started = time.process_time()
    results = list(run(users))
    seconds = time.process_time() - started
    kinds = Counter(str(candidate.kind) for _, candidates in results for candidate in candidates)
    print(f"{len(results)} messages, {1e3 * seconds / len(results):.1f} ms of CPU each; {dict(kinds.most_common())}")

    # Thoughts wait for approval, so they do not count as records.
    records = {said.text: [c for c in found if c.kind is not Kind.THOUGHT] for said, found in results}
    evidence = {text for user in users for q in user["questions"] for text in q["evidence"]} & records.keys()
    others = records.keys() - evidence
    whole = sum(any(letters(text) == letters(c.text) for c in records[text]) for text in evidence)
    print(f"evidence messages with a record: {sum(bool(records[t]) for t in evidence)} of {len(evidence)}")
    print(f"evidence messages kept whole in one record: {whole} of {len(evidence)}")
    print(f"other messages with a record: {sum(bool(records[t]) for t in others)} of {len(others)}")

    pool = [(s, c) for s, found in results for c in found if c.kind is not Kind.THOUGHT]
    chosen = random.Random(options.seed).sample(pool, min(options.sample, len(pool)))
    for n, (said, candidate) in enumerate(chosen, 1):
        print(f"{n:3} {said.speaker or said.role} [{candidate.kind}] {candidate.text}")


if __name__ == "__main__":
    main()
