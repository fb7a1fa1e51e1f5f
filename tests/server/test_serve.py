"""`langmem-nodes serve`, as a process of its own."""

import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from langmem_checkpointers import CompactSaver
from tests.support.chat import Chat


def test_it_serves_beside_a_graph_that_is_writing(memory, ada, tmp_path):
    folder = tmp_path / "memory"
    id = ada.remember("I drive a purple van").record.id
    command = [sys.executable, "-m", "langmem_nodes.cli", "serve", "--database", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, CompactSaver(folder) as saver:
        try:
            url, token = re.search(r"(http://127\.0\.0\.1:\d+)/#token=(\S{32,})", server.stdout.readline()).groups()
            chat = Chat(memory, checkpointer=saver)
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as api, ThreadPoolExecutor() as pool:
                assert api.get("/v1/users").status_code == 401
                api.headers["Authorization"] = f"Bearer {token}"
                assert api.get("/v1/users", headers={"Host": "other.test"}).status_code == 400
                writing = pool.submit(lambda: [chat.say(f"My rent is now {900 + n} euros") for n in range(12)])
                while not writing.done():
                    for path in ("users", "users/ada/records?status=any", "users/ada/turns"):
                        api.get(f"/v1/{path}").raise_for_status()
                    api.post("/v1/users/ada/records", json={"text": "I keep bees"}).raise_for_status()
                writing.result()
                assert len(api.get("/v1/users/ada/turns").json()["items"]) == 12
                assert "911 euros" in api.post("/v1/users/ada/context", json={"query": "my rent"}).json()["text"]
                api.delete(f"/v1/users/ada/records/{id}").raise_for_status()
            chat.say("What do I drive, and what do I keep?")
            prompt = str(chat.prompts[-1])
            assert "bees" in prompt and "purple" not in prompt
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.mark.parametrize("command", ["serve --port 0", "mcp --user ada"])
def test_a_server_in_the_wrong_folder_makes_no_empty_memory(cli, command, tmp_path, monkeypatch):
    monkeypatch.delenv("LANGMEM_DATABASE")
    code, _, err = cli(*command.split())
    assert (code, f"no memory at {tmp_path / '.memory'}" in err, "--database .memory" in err) == (2, True, True)
    assert list(tmp_path.iterdir()) == []


def test_mistakes_are_explained(cli, ada):
    ada.remember("I keep bees")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Try another --port" in cli("serve", "--port", taken.getsockname()[1]).err
    for arguments, words in [
        (["--port", "70000"], "from 0 to 65535"),
        (["--port", "0", "--token", ""], "not empty"),
        (["--user", "ada"], "whole database"),
    ]:
        result = cli("serve", *arguments)
        assert (result.code, words in result.err) == (2, True)
