"""How the cost of `maintain()` grows with the size of one scope.

python -m benchmarks.upkeep [--sizes 1000 4000]
"""

import argparse
import math
import random
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta

from langmem_nodes import Memory
from langmem_nodes._core.candidates import Candidate
from langmem_nodes._repo.scope import Scope
from langmem_nodes._save import gate
from langmem_nodes.records import Kind, Record, Source

NOW = datetime(2025, 1, 1, tzinfo=UTC)
RUNS = ("Dry run", "First run", "Second run")
VERBS = ("Repaired", "Ordered", "Sold", "Painted", "Inspected", "Borrowed", "Cleaned", "Delivered", "Lost", "Tested")
THINGS = ("kayak", "ladder", "printer", "piano", "tent", "freezer", "drone", "bicycle", "telescope", "boiler", "sofa")
PLACES = ("harbour", "school", "market", "library", "airport", "farm", "clinic", "stadium", "museum", "warehouse")


def records(scope: Scope, size: int) -> list[Record]:
    """A year of memory in which every rule has work in proportion to the size."""
    draw, made = random.Random(size), []

    def add(text: str, kind: Kind = Kind.FACT, importance: float = 0.5, days: int = 365, **fields: datetime) -> None:
        source = Source(at=NOW - timedelta(days=draw.uniform(2, days)))
        record = gate.to_record(
            Candidate(text=text, kind=kind, importance=importance), source, scope.owner, scope.components.comparator
        )
        made.append(Record.from_json(record.to_json() | {name: at.isoformat() for name, at in fields.items()}))

    for block in range(size // 20):
        name = "".join(draw.choice("bdfgklmnprstvz") + draw.choice("aeiou") for _ in range(4)).title()
        thing, place = draw.choice(THINGS), draw.choice(PLACES)
        add(f"{name} keeps the {thing} at the {place}")
        add(f"{name} keeps the old {thing} at the {place}")
        add(f"{name}'s rent is {draw.randrange(500, 900)}")
        add(f"{name}'s rent is {draw.randrange(900, 1500)}")
        add(f"{name} has a key to the {draw.choice(PLACES)}", importance=0.2)
        add(f"{name} is away", expires_at=NOW - timedelta(days=1))
        for n in range(14):
            text = f"{draw.choice(VERBS)} {draw.choice(THINGS)} {14 * block + n} at the {draw.choice(PLACES)}"
            add(text, Kind.EVENT, days=8 if n < 4 else 365)
    return made


def measure(size: int) -> tuple[list[float], dict[str, int]]:
    """The CPU seconds of each run, and what the first did."""
    with tempfile.TemporaryDirectory() as folder, Memory(folder, clock=lambda: NOW) as memory:
        ada = memory.user("ada")
        ada.set_topics({"equipment": list(THINGS), "people": "rent, keys and absences"})
        # Written past the reconciler, which would otherwise have flagged the conflicts already.
        made = records(ada._scope, size)
        for first in range(0, len(made), 500):
            with ada._scope.own.edit() as draft:
                draft.put(*made[first : first + 500])
        ada.recall("kayak")  # The index catches up before the clock starts.
        seconds, reports = [], []
        for run in RUNS:
            start = time.process_time()
            reports.append(memory.maintain(dry_run=run == RUNS[0]))
            seconds.append(time.process_time() - start)
    planned, done, again = reports
    assert not done.problems, done.problems
    assert planned.counts == done.counts, (planned.counts, done.counts)
    assert not again.actions, again.counts
    return seconds, done.counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 4000])
    sizes = parser.parse_args().sizes
    measure(40)  # Loads the embedder and compiles the rules.
    print(f"| Records | {' | '.join(f'{run}, s' for run in RUNS)} | First run, ms a record | What the first run did |")
    print("|---" * (len(RUNS) + 3) + "|")
    rows = []
    for size in sizes:
        seconds, counts = measure(size)
        rows.append(seconds)
        did = ", ".join(f"{count:,} {action}" for action, count in counts.items())
        times = " | ".join(f"{each:.2f}" for each in seconds)
        print(f"| {size:,} | {times} | {1000 * seconds[1] / size:.2f} | {did} |", flush=True)
    if len(set(sizes)) > 1:
        logs = [math.log(size) for size in sizes]
        slopes = (statistics.linear_regression(logs, list(map(math.log, run))).slope for run in zip(*rows, strict=True))
        print(f"| Exponent | {' | '.join(f'{slope:.2f}' for slope in slopes)} | | 1 is linear, 2 quadratic |")


if __name__ == "__main__":
    main()
