"""Runs the benchmarks that need no data file, each in a process of its own, and prints their tables.

make bench                  # all of them; over an hour on two cores
make bench ARGS="turn store"
"""

import argparse
import subprocess
import sys

RUNS = {
    "recall": "-m benchmarks.recall_speed",
    "saving": "-m benchmarks.saving",
    "turn": "-m benchmarks.turn",
    "intake": "-m benchmarks.intake",
    "load": "-m benchmarks.load",
    "load-postgres": "-m benchmarks.load --postgres",
    "store": "-m benchmarks.store",
    "checkpointer": "-m benchmarks.checkpointer",
    "upkeep": "-m benchmarks.upkeep",
    "lessons": "-m benchmarks.lessons",
    "inspector": "-m benchmarks.inspector",
    "import": "-m benchmarks.large_import",
    "bad-input": "-m benchmarks.bad_input",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(RUNS))
    names = parser.parse_args().names or list(RUNS)
    if unknown := [name for name in names if name not in RUNS]:
        parser.error(f"there is no benchmark {unknown[0]!r}. Choose from {', '.join(RUNS)}.")
    failed = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, *RUNS[name].split()]).returncode:
            failed.append(name)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
