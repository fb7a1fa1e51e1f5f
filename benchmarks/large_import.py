"""Peak memory of `import` on a large chat export, and how soon an oversized archive is refused.

Run: python -m benchmarks.large_import [--megabytes 200]
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

SENTENCE = "The ferry timetable changes in spring, and boat {} then leaves from the north quay. "
READ_ONLY = """
import sys
from pathlib import Path
from langmem_nodes import Settings
from langmem_nodes._repo import Owner
from langmem_nodes._transfer import entries
from langmem_nodes._transfer.backlog import Backlog

backlog, ada = Backlog(), Owner(None, "ada")
for entry in entries.read(entries.numbered(Path(sys.argv[1])), Settings()):
    backlog.add(ada, entry)
print(sum(len(list(thread)) for thread in backlog.groups(ada)), "messages")
"""


def write_export(path, megabytes, reply_chars, tool_chars):
    """ChatGPT's `conversations.json`. Each conversation has a question, a tool's output and a reply."""
    with path.open("w") as file:
        number = 0
        while file.tell() < megabytes * 10**6:
            sentence = SENTENCE.format(number)
            texts = {
                "user": f"When does boat {number} leave?",
                "tool": sentence * (tool_chars // len(sentence)),
                "assistant": sentence * (reply_chars // len(sentence)),
            }
            mapping, parent = {}, None
            for role, text in texts.items():
                message = {"id": f"{number}-{role}", "author": {"role": role}, "content": {"parts": [text]}}
                mapping[role], parent = {"message": message, "parent": parent}, role
            conversation = {"id": str(number), "create_time": 1.8e9 - number, "mapping": mapping}
            file.write(("," if number else "[") + json.dumps(conversation))
            number += 1
        file.write("]")


def measure(name, *arguments):
    start = time.monotonic()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    lines = [line for line in child.stdout.read().decode().splitlines() if not line.startswith(("Importing", "Start"))]
    usage = os.wait4(child.pid, 0)[2]
    cpu, wall = usage.ru_utime + usage.ru_stime, time.monotonic() - start
    print(f"{name}: {usage.ru_maxrss / 1024:.0f} MiB, {cpu:.0f} s of CPU, {wall:.0f} s. {lines[0][-110:]}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    megabytes = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "conversations.json")

        def run_import(name, path):
            measure(name, "-m", "langmem_nodes.cli", "import", path, "-u", "ada", "-d", Path(folder, name))

        write_export(export, 1, reply_chars=200, tool_chars=10**6)
        run_import("One conversation", export)
        write_export(export, megabytes, reply_chars=200, tool_chars=10**6)
        run_import("Mostly tool output", export)
        write_export(export, megabytes, reply_chars=5000, tool_chars=0)
        measure("All replies, read and sorted but not saved", "-c", READ_ONLY, export)
        export.unlink()

        spaces = b" " * 10**7
        Path(folder, "a.json.gz").write_bytes(gzip.compress(spaces) * 500)
        run_import("5 GB in gzip", Path(folder, "a.json.gz"))
        archive = zipfile.ZipFile(Path(folder, "a.zip"), "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        with archive, archive.open("conversations.json", "w") as member:
            for _ in range(110):
                member.write(spaces)
        run_import("1.1 GB in zip", Path(folder, "a.zip"))


if __name__ == "__main__":
    main()
