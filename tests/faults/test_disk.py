"""Turns on a folder that takes no writes. Each runs in a process of its own, since the limits are a process's."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langmem_nodes import Memory, UnavailableError
from tests.faults.rig import PATIENT, App, changed, report, saved

KNOWN, SAID = "I live in Oslo", "I'm allergic to peanuts"


@contextmanager
def full(_memory, _folder):
    """No file can grow, or be written at all."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def read_only(memory, folder):
    # Permissions bind neither files that are open nor root.
    memory.store.close()
    paths, user = [folder, *folder.rglob("*")], os.geteuid()
    for path in paths:
        path.chmod(0o555)
    os.seteuid(user or 65534)
    yield
    os.seteuid(user)
    for path in paths:
        path.chmod(0o755)


def turns(fault):
    with tempfile.TemporaryDirectory() as folder, Memory(folder, settings=PATIENT) as memory:
        app = App(memory, checkpointer=InMemorySaver())
        app.say(KNOWN)
        app.say("Where do I live?")
        with fault(memory, Path(folder)):
            state, prompt = app.say(SAID, thread="2"), app.prompt
            with changed(memory, strict=True), pytest.raises(UnavailableError):
                app.say("Hello", thread="3")
        memory.flush()
        app.say("What am I allergic to?", thread="4")
        seen = {"reply": state["messages"][-1].text, "prompt": prompt, "error": report(state, "memory_saved")["error"]}
        return seen | {"folder": folder, "saved": saved(memory.user("ada")), "later": app.prompt}


@pytest.mark.parametrize("fault", ["full", "read_only"])
def test_the_turn_finishes_and_is_saved_once_the_folder_takes_writes(fault):
    command = [sys.executable, "-m", "tests.faults.test_disk", fault]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    seen = json.loads(result.stdout)
    assert seen["reply"] == "Noted."
    # SQLite cannot open a write-ahead log in a folder that it may not write to.
    assert KNOWN in seen["prompt"] or (fault == "read_only" and "could not be reached" in seen["prompt"])
    assert seen["folder"] in seen["error"] and seen["folder"] in result.stderr
    assert seen["saved"] == {KNOWN: 1, SAID: 1}
    assert SAID in seen["later"] and "could not be reached" not in seen["later"]


if __name__ == "__main__":
    print(json.dumps(turns(globals()[sys.argv[1]])))
