"""Runs the benchmarks that need no data file, each in a process of its own, and prints their tables.

make bench                  # all of them; about an hour on two cores
make bench ARGS="turn store"
"""

import argparse
import subprocess
import sys

RUNS = {
    "recall": ["recall_speed"],
    "saving": ["saving"],
    "turn": ["turn"],
    "store": ["store"],
    "checkpointer": ["checkpointer"],
    "upkeep": ["upkeep"],
    "bad-input": ["bad_input"],
    "load": ["load"],
    "load-postgres": ["load", "--postgres"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(RUNS))
    names = parser.parse_args().names or list(RUNS)
    if unknown := [name for name in names if name not in RUNS]:
        parser.error(f"there is no benchmark {unknown[0]!r}. Choose from {', '.join(RUNS)}.")
    failed = []
    for name in names:
        module, *arguments = RUNS[name]
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments]).returncode:
            failed.append(name)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
