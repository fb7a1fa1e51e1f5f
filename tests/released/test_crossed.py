"""A thread in which release 0.1.0 let several users speak goes on with its first."""

import shutil
from pathlib import Path

import pytest

from langmem_checkpointers import CompactSaver
from langmem_nodes import ThreadAccessError
from tests.released.write_crossed import THREADS
from tests.turn.rig import Bot, log


@pytest.mark.parametrize("sharing", [False, True])
def test_the_first_user_sees_only_what_is_open_to_her(make_memory, tmp_path, sharing):
    folder = shutil.copytree(Path(__file__).with_name("crossed"), tmp_path / "old")
    memory = make_memory(folder, settings={"shared_threads": sharing})
    with CompactSaver(folder) as saver:
        bot = Bot(memory, saver)
        for thread in THREADS:
            with pytest.raises(ThreadAccessError):
                bot.say("Hello", "cy" if sharing else "bo", thread, tenant="b" if sharing else "a")
            is_open, bot.reply = sharing and thread != "rival", "Noted."
            for text in ("Go on", "And then?"):
                bot.say(text, thread=thread, tenant="a")
                history = str([message.text for message in bot.prompts[-1][1:]])
                assert "You said: I like tea" in history and "You said: I like jazz" in history
                assert ("Lima" in bot.prompt, "fado" in bot.prompt) == (is_open, is_open and thread == "back")
    memory.maintain()
    assert not any(word in str(log(memory, tenant="a")) for word in ("Lima", "fado"))
