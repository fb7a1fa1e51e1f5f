"""A real `langgraph dev`, serving langgraph.json with an auth handler added, driven through the SDK."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from langgraph_sdk import get_sync_client

from langmem_checkpointers import CompactSaver
from langmem_nodes import Memory
from tests.support.model_server import ModelServer

ROOT = Path(__file__).parent.parent
CONFIG = json.loads((ROOT / "langgraph.json").read_text())

AUTH = """
from langgraph_sdk import Auth

auth = Auth()

@auth.authenticate
async def authenticate(authorization):
    return {"identity": authorization or "langgraph-studio-user"}
"""

# One server shows both cases: this graph is built as it would be with a model set.
WITH_MODEL = """
import os
from unittest.mock import patch

from graphs.chatbot import build
from graphs.model import configured_model
from langmem_nodes import Memory

with patch.dict(os.environ, OPENAI_BASE_URL={url!r}, OPENAI_API_KEY="test"):
    model = configured_model()
graph = build(Memory(model=model), model).compile()
"""

pytestmark = pytest.mark.xdist_group("studio")


@pytest.fixture(scope="module")
def model():
    def answer(request):
        return "Try the risotto." if "local_time" in json.dumps(request.get("tools")) else "I cannot help with that."

    with ModelServer(answer) as server:
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("studio")
    (folder / "auth.py").write_text(AUTH)
    (folder / "with_model.py").write_text(WITH_MODEL.format(url=model.url))
    graphs = {**CONFIG["graphs"], "with_model": "./with_model.py:graph"}
    (folder / "langgraph.json").write_text(json.dumps({**CONFIG, "graphs": graphs, "auth": {"path": "./auth.py:auth"}}))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = {name: value for name, value in os.environ.items() if not name.startswith(("OPENAI_", "LANGMEM_DATABASE"))}
    env |= {"PYTHONPATH": str(ROOT), "LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true"}
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)]
    log, url = folder / "server.log", f"http://127.0.0.1:{port}"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + 180
        while not _answers(url):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.3)
        yield SimpleNamespace(url=url, folder=folder, log=log)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(url):
    try:
        return httpx.get(f"{url}/ok").is_success
    except httpx.TransportError:
        return False


@pytest.fixture
def connect(server):
    clients = []

    def connect(user=None):
        clients.append(get_sync_client(url=server.url, api_key=None, headers=user and {"Authorization": user}))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()
    # The server raises this for a blocking call on its event loop; a node might catch it and only log it.
    assert not re.findall(".*(?:BlockingError|Blocking call).*", server.log.read_text())


def say(client, text, *, graph="chatbot", thread=None, **options):
    thread = thread or client.threads.create()["thread_id"]
    return client.runs.wait(thread, graph, input={"messages": [{"role": "user", "content": text}]}, **options)


def reply(state):
    return state["messages"][-1]["content"]


def test_every_graph_is_served_and_describes_its_context(connect):
    client = connect()
    served = {assistant["graph_id"]: assistant["assistant_id"] for assistant in client.assistants.search()}
    defined = {path.stem for path in (ROOT / "graphs").glob("*.py") if "\ngraph = " in path.read_text()}
    assert set(served) == {*defined, "with_model"}
    for graph, assistant in served.items():
        schemas = client.assistants.get_schemas(assistant)
        assert list(schemas["input_schema"]["properties"]) == ["messages"]
        fields = schemas["context_schema"]["properties"]
        assert fields["user_id"]["description"] and fields["tenant_id"]["description"]
        assert say(client, "Hello", graph=graph, context={"user_id": "visitor"})["messages"][-1]["type"] == "ai"


def test_runs_streaming_history_and_store_search(connect, server):
    client, ada = connect(), {"user_id": "ada"}
    first = say(client, "I'm allergic to peanuts", context=ada)
    (receipt,) = first["memory_saved"]["default"]["receipts"]
    assert (receipt["action"], receipt["text"], bool(receipt["reason"])) == ("saved", "I'm allergic to peanuts", True)

    thread = client.threads.create()["thread_id"]
    question = {"messages": [{"role": "user", "content": "Suggest a snack"}]}
    parts = list(client.runs.stream(thread, "chatbot", input=question, context=ada, stream_mode=["updates"]))
    updates = {name: update for part in parts if part.event == "updates" for name, update in part.data.items()}
    assert list(updates) == ["advisory_inject", "context_assemble", "agent", "extract_candidates", "auto_save"]
    (item,) = updates["context_assemble"]["memory_recalled"]["default"]["items"][:1]
    assert (item["text"], bool(item["why"])) == ("I'm allergic to peanuts", True)
    tokens = updates["context_assemble"]["memory_context"]["default"]["tokens"]
    assert tokens["memory"] > 0 and tokens["turn"] > 0
    assert "peanuts" in reply(updates["agent"])

    history = client.threads.get_history(thread)
    assert [step["next"] for step in history][:2] == [[], ["auto_save"]]
    assert [message["type"] for message in history[0]["values"]["messages"]] == ["human", "ai"]

    found = client.store.search_items(["langmem_nodes", "default", "user:ada", "known"], query="nut allergy")["items"]
    assert [item["value"]["text"] for item in found] == ["I'm allergic to peanuts"]

    # The store and the saver are ours, so another process can read them.
    with Memory(server.folder / ".memory") as memory, CompactSaver(server.folder / ".memory") as saver:
        assert [record.id for record in memory.user("ada").records()] == [receipt["id"]]
        assert thread in [one.thread_id for one in saver.list_threads()]


def test_with_a_model_only_its_reply_is_streamed(connect, model):
    client, fay = connect(), {"user_id": "fay"}
    (receipt,) = say(client, "I'm vegetarian", graph="with_model", context=fay)["memory_saved"]["default"]["receipts"]
    assert receipt["action"] == "saved"
    question = {"messages": [{"role": "user", "content": "I like jazz. What should I cook?"}]}
    thread, asked = client.threads.create()["thread_id"], len(model.requests)
    parts = client.runs.stream(thread, "with_model", input=question, context=fay, stream_mode=["messages-tuple"])
    assert "".join(part.data[0]["content"] for part in parts if part.event == "messages") == "Try the risotto."
    chat, *extraction = model.requests[asked:]
    assert "I'm vegetarian" in chat["messages"][0]["content"]
    assert "jazz" in json.dumps(extraction)


def test_an_interrupt_is_resumed_by_an_operator_for_the_user_who_began(connect):
    cy, operator = connect("cy"), connect("operator")
    say(cy, "I'm allergic to shellfish")
    thread = cy.threads.create()["thread_id"]
    asked = say(cy, "Forget that I'm allergic to shellfish", graph="memory_agent", thread=thread)
    assert "shellfish" in json.dumps(asked["__interrupt__"])
    assert "shellfish" in reply(say(cy, "Suggest a dinner"))
    operator.runs.wait(thread, "memory_agent", command={"resume": "yes"})
    assert "shellfish" not in reply(say(cy, "Suggest a lunch"))


def test_an_authenticated_user_cannot_claim_anothers_id(connect):
    say(connect("di"), "I live in Oslo")
    claims = [{"context": {"user_id": "di"}}, {"config": {"configurable": {"user_id": "di"}}}]
    for claim in claims:
        state = say(connect("eve"), "Where do I live?", **claim)
        assert "Oslo" not in reply(state)
        assert state["memory_context"]["default"]["user"] == "eve"
    assert "Oslo" in reply(say(connect("di"), "Where do I live?"))
