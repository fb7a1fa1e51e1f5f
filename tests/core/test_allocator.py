import platform
import re
from pathlib import Path

import pytest

from langmem_nodes._core import allocator


def megabytes():
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps the room")
def test_room_between_live_objects_is_given_back_and_not_again_at_once(monkeypatch):
    calls = []
    monkeypatch.setattr(allocator, "in_thread", lambda call: calls.append(call()))
    monkeypatch.setattr(allocator, "_due", 0)
    blocks = [b"x" * 60_000 for _ in range(1000)]
    blocks = blocks[::20]
    before = megabytes()
    allocator.trim_when_due()
    allocator.trim_when_due()
    assert before - megabytes() > 30 and len(calls) == 1
