"""Whether an agent that once found a fix is told of it when it meets the same trap again.

python -m benchmarks.lessons [--set development] [--verbose]

A scripted agent works with a real shell, git and SQLite in a temporary folder.
It needs git, sqlite3, make, jq, gcc and npm.
"""

import argparse
import json
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from datetime import date
from pathlib import Path

from langchain_core.tools import tool

from benchmarks.lesson_tasks import PROJECT, development, held_out, regressions
from langmem_nodes import Memory
from tests.lessons.agents import Plan, text_of, with_middleware, with_nodes

REPORTS = {
    "JSON": lambda done: json.dumps({"exit_code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}),
    "text and exit code": lambda done: f"{done.stdout}{done.stderr}\nExit code: {done.returncode}",
    "text alone": lambda done: done.stdout + done.stderr,
}
"""The ways in which shell tools report a result."""
SETUPS = [("JSON", with_nodes), ("text and exit code", with_middleware), ("text alone", with_nodes)]
_LESSON = re.compile(r"^- “(.*)”", re.MULTILINE)


class Workshop:
    """A project in a folder, and the tools that work on it."""

    def __init__(self, root):
        self.root, self.folder = root, root / "work" / "project"
        # A machine that has `python3` and no `python`, and none of the user's git settings.
        (root / "bin").mkdir()
        for program in (path for folder in ("/usr/bin", "/bin") for path in Path(folder).iterdir()):
            if program.name not in ("python", "cargo", "rg") and not (root / "bin" / program.name).is_symlink():
                (root / "bin" / program.name).symlink_to(program)
        self.env = {"PATH": str(root / "bin"), "HOME": str(root), "LC_ALL": "C", "GIT_CONFIG_NOSYSTEM": "1"}
        self.env |= {"npm_config_update_notifier": "false", "npm_config_offline": "true", "GIT_EDITOR": "true"}
        self.folder.mkdir(parents=True)
        self.shell(f"set -e\n{PROJECT}").check_returncode()
        os.rename(root / "work", root / "clean")

    def shell(self, command):
        run = ["bash", "-c", command]
        return subprocess.run(run, cwd=self.folder, env=self.env, capture_output=True, text=True, input="", timeout=60)

    def reset(self, setup=""):
        shutil.rmtree(self.root / "work", ignore_errors=True)
        shutil.copytree(self.root / "clean", self.root / "work")
        self.shell(setup).check_returncode()

    def tools(self, report):
        @tool
        def bash(command: str) -> str:
            """Run a shell command in the project."""
            return report(self.shell(command))

        @tool
        def sql(query: str) -> str:
            """Run SQL on the shop's database."""
            try:
                with closing(sqlite3.connect(self.folder / "shop.db")) as database, database:
                    return str(database.execute(query).fetchall())
            except sqlite3.Error as error:
                return f"{type(error).__name__}: {error}"

        @tool
        def deploy(service: str, env: str) -> str:
            """Release a service to an environment."""
            if env not in ("staging", "production"):
                return json.dumps({"ok": False, "message": f"unknown environment {env!r}"})
            (self.folder / f"{service}.{env}").touch()
            return json.dumps({"ok": True})

        @tool
        def export(since: str, format: str = "csv") -> str:
            """Write the orders since a day to a file."""
            try:
                (self.folder / f"orders.{ {'csv': 'csv', 'ndjson': 'jsonl'}[format] }").touch()
                return f"Exported from {date.fromisoformat(since)}."
            except (KeyError, ValueError) as error:
                return f"Error: invalid argument ({error})"

        return [bash, sql, deploy, export]


def measure(workshop, memory, half, tasks, report, build, verbose):
    """All the traps of a set are learned by one user, so each later task meets every lesson."""
    tools, user, traps = workshop.tools(REPORTS[report]), f"{half}, {report}", tasks.TRAPS

    def run(request, calls, setup="", reply="Done.", user=user):
        workshop.reset(setup)
        steps = [("bash", {"command": call}) if isinstance(call, str) else call for call in calls]
        model = Plan(steps=steps, reply=reply)
        state = build(memory, model, tools).invoke({"messages": request}, context={"user_id": user})
        receipts = state["memory_learned"]["default"]["receipts"]
        return model.prompts, [receipt["text"] for receipt in receipts if "id" in receipt]

    def shown(prompt):
        lessons = {lesson.text for lesson in memory.user(user).lessons(limit=1000)}
        return [text for text in _LESSON.findall(text_of(prompt)) if text in lessons]

    def note(*words):
        if verbose:
            print(*words)

    for trap in traps:
        note(f"{trap.name}:", run(trap.request, trap.calls, trap.setup)[1])
    before = in_time = padded = taught = 0
    for trap in traps:
        prompts, _ = run(trap.later_request, [trap.later_mistake], trap.setup)
        first, second = (any(map(trap.is_named_by, shown(prompt))) for prompt in prompts)
        before, in_time = before + first, in_time + second
        if not second:
            note("MISSED", trap.name, repr(prompts[1][-1].text[:300]))
    for request, calls in tasks.UNRELATED:
        if lessons := shown(run(request, calls)[0][-1]):
            padded += 1
            note("UNRELATED", request, lessons)
    for number, (request, calls, reply) in enumerate(tasks.UNCORRECTED):
        if lessons := run(request, calls, reply=reply, user=f"{user} {number}")[1]:
            taught += 1
            note("TAUGHT", request, lessons)
    counts = [(in_time, traps), (before, traps), (padded, tasks.UNRELATED), (taught, tasks.UNCORRECTED)]
    return [f"{count} of {len(total)}" for count, total in counts]


def main():
    sets = {"held-out": held_out, "development": development, "regressions": regressions}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--set", choices=sets, action="append", help="held-out by default")
    parser.add_argument("--report", choices=REPORTS, action="append")
    parser.add_argument("--verbose", action="store_true", help="print each lesson, and each task that went wrong")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder, Memory(Path(folder) / "memory") as memory:
        workshop = Workshop(Path(folder))
        for half in options.set or ["held-out"]:
            for report, build in SETUPS:
                if report in (options.report or REPORTS):
                    counts = measure(workshop, memory, half, sets[half], report, build, options.verbose)
                    rows.append([half, report, build.__name__.removeprefix("with_"), *counts])
    print("| Set | Shell's result | Built with | Fix shown in time | Before the call | Unrelated, shown one | ", end="")
    print("Uncorrected, taught one |\n" + "|---" * 7 + "|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
