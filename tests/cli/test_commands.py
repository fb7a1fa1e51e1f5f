"""Each command, beside a `Memory` that stays open on the same folder."""

import io
import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import sqlalchemy as sa
from langchain_core.embeddings import DeterministicFakeEmbedding

from langmem_checkpointers import CompactSaver
from langmem_nodes import QdrantOptions, QdrantStore
from tests.support.chat import Chat

NEEDS_A_MEMORY = ["list", "search x", "context x", "show x", "stats", "review", "forget x", "restore x", "export"]
NEEDS_A_MEMORY += ["erase -u ada -y", "maintain", "reindex", "threads", "prune --keep-last 1", "ingest x --remove"]


@pytest.fixture
def filled(ada, clock):
    for text in ("I live in Oslo", "I moved to Lima", "Maybe we should drop the free plan"):
        ada.observe(text, thread_id="t")
        clock.advance(days=1)
    ada.remember("My rent is 900", tags=["home"])
    ada.remember("My rent is 950")
    return {
        word: next(r.id for r in ada.records(status=None) if word in r.text) for word in ("Oslo", "Lima", "free", "950")
    }


def texts(records):
    return [record["text"] for record in records]


def test_help_imports_nothing_heavy():
    code = "import sys; from langmem_nodes.cli import main; main(['--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "doctor" in loaded
    assert not {"rich", "pydantic", "langgraph", "langchain_core", "sqlalchemy", "numpy"} & set(loaded)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("serach x", "Did you mean 'search'?"),
        ("list --kind fcat", "Did you mean 'fact'?"),
        ("list --limit 0", "whole number"),
        ("search x --as-of 1/2/24", "2024-03-01"),
        ("prune --max-age 30", "such as 30d"),
        ("prune", "Say what to prune"),
        ("list -u ada --shared", "Give one"),
        ("maintain -u ada", "whole database"),
        ("list --settings gone.toml", "gone.toml"),
        ("list --app nowhere:memory", "Cannot load nowhere:memory"),
        ("import gone.jsonl", "Cannot read gone.jsonl"),
        ("eval gone.yaml", "Cannot read gone.yaml"),
        ("export -o ada.XLSX", "Name a .csv file"),
    ],
)
def test_misuse_is_exit_code_2_with_the_fix(cli, line, message):
    code, out, err = cli(*line.split())
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("place", ["memroy", "sqlite:///memroy/a.db", "."])
def test_a_mistyped_place_creates_nothing(cli, tmp_path, place):
    for line in NEEDS_A_MEMORY:
        code, _, err = cli(*line.split(), "-d", place)
        assert (code, "--database" in err) == (2, True), line
    assert [cli(*line.split(), "-d", place).code for line in ("doctor", "ingest gone.md")] == [1, 1]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("server", ["postgres_url", "mysql_url"])
def test_a_server_gets_no_tables_until_something_is_imported(cli, request, server):
    from langmem_nodes._sql import Database

    url = request.getfixturevalue(server)
    assert [cli(name, "-d", url).code for name in ("list", "threads")] == [2, 2]
    database = Database(url, component="test", migrations=())
    assert sa.inspect(database._engine).get_table_names() == []
    database.close()
    Path("a.jsonl").write_text('{"text": "The van is blue", "user_id": "ada"}')
    assert cli("-d", url, "import", "a.jsonl").code == 0
    assert texts(cli("-d", url, "search", "van", "--json").json) == ["The van is blue"]


def test_looking(cli, filled, ada):
    assert texts(cli("--json", "list").json) == [record.text for record in ada.records()]
    assert texts(cli("list", "--tag", "home", "--json").json) == ["My rent is 900"]
    assert f"{filled['Oslo']}  " in cli("list", "--status", "superseded").out
    assert "The newest 1 of 5" in cli("list", "--status", "any", "--limit", 1).err
    assert cli("search", "where", "I", "live", "--kind", "fact", "--json").json[0]["id"] == filled["Lima"]
    assert "Oslo" in cli("search", "home town", "--kind", "fact", "--as-of", "2024-03-01T20:00Z", "--why").out
    block = cli("context", "rent", "--json").json
    assert "950" in block["text"]
    less = block["tokens"] - 1
    assert 0 < cli("context", "rent", "--max-tokens", less, "--json").json["tokens"] <= less
    shown = cli("show", filled["Lima"]).out
    assert all(part in shown for part in ("the user 'ada'", "thread t: “I moved to Lima”", "superseded", "Oslo"))
    assert cli("stats", "-u", "ada", "--json").json == ada.stats()
    assert cli("stats").out.split("\n")[1].split() == ["ada", "3", "1", "2", "3", "1"]
    assert {record.access_count for record in ada.records()} == {0}


def test_whose_memory(cli, filled, memory, monkeypatch):
    private = memory.user("bo", tenant="acme", agent="coach").remember("Bo skips leg day").record
    memory.user("cy").remember("Cy rows")
    assert cli("list")[::2] == (2, "error: Say whose memory with --user (ada, cy), or give --shared.\n")
    assert "Did you mean 'ada'?" in cli("list", "-u", "adda").err
    assert "Try --tenant acme" in cli("list", "-u", "bo").err
    assert "--agent" in cli("list", "-u", "bo", "--tenant", "acme").err
    assert cli("show", private.id, "--json").json["owner"] == {"tenant": "acme", "user": "bo", "agent": "coach"}
    assert [cli(name, filled["Lima"], "-u", "cy").code for name in ("show", "forget", "restore")] == [3, 3, 3]
    monkeypatch.setenv("LANGMEM_USER", "cy")
    assert texts(cli("list", "--json").json) == ["Cy rows"]
    assert cli("erase", "--yes").code == 2


def test_forget_and_restore_reach_the_running_app(cli, filled, ada):
    assert cli("forget", filled["Lima"], "fact-0").code == 3
    assert "Would forget" in cli("forget", filled["Lima"], "--dry-run").out
    assert "Lima" in ada.context("Where do I live?").text
    assert f"restore {filled['Lima']}" in cli("forget", filled["Lima"]).out
    assert "Lima" not in ada.context("Where do I live?").text
    assert cli("restore", filled["Lima"], "--json").json[0]["status"] == "active"
    assert "Lima" in ada.context("Where do I live?").text
    assert cli("restore", filled["Lima"]).out.startswith("Nothing to restore")
    assert cli("review", "--approve", filled["Lima"]).out.startswith("Nothing to decide")


def test_review_without_a_terminal(cli, filled, ada):
    assert len(cli("review", "--json").json) == 3
    assert f"[against {filled['950']}]" in cli("review").out
    assert cli("review", "--approve", filled["free"], "--keep", filled["950"]).code == 0
    assert {record.id for record in ada.records()} == {filled["Lima"], filled["free"], filled["950"]}
    assert cli("review", "--json").json == []


def test_erase_takes_the_user_and_their_threads_only(cli, memory, tmp_path):
    with CompactSaver(tmp_path / "memory") as saver:
        for user in ("ada", "bo"):
            Chat(memory, checkpointer=saver).say("I like jazz", user=user, thread=user)
        assert "1 record, 2 logged messages" in cli("erase", "-u", "ada").err
        assert memory.users() == ["ada", "bo"]
        report = cli("erase", "-u", "ada", "--yes", "--json").json
        assert (report["records"], report["threads"], report["complete"]) == (1, ["ada"], True)
        assert memory.users() == [thread.thread_id for thread in saver.list_threads()] == ["bo"]
    memory.user("cy", tenant="acme").remember("Cy rows")
    assert cli("erase", "--whole-tenant", "-y").code == 2
    assert cli("erase", "--tenant", "acme", "--whole-tenant", "-y", "--json").json["records"] == 1
    assert (memory.users(), memory.users(tenant="acme")) == (["bo"], [])


def test_a_whole_database_moves_through_a_file(cli, filled, memory):
    memory.user("bo", tenant="acme", agent="coach").remember("Bo skips leg day")
    memory.shared().remember("The office closes at six")
    assert cli("export", "--all", "-o", "all.jsonl").code == 0
    assert cli("export", "--all", "-o", "all.jsonl").code == 2
    assert cli("export", "-u", "adda", "-o", "all.jsonl", "-y").code == 3
    assert "2 users and what they share" in cli("import", "all.jsonl", "-d", "copy").out
    assert cli("export", "--all", "-d", "copy").out == Path("all.jsonl").read_text(encoding="utf-8")
    assert list(cli("import", "all.jsonl", "-d", "copy", "--json").json["counts"]) == ["skipped"]


def test_import_names_bad_lines_and_keeps_the_rest(cli, memory, monkeypatch):
    item = {"namespace": ["memories", "bo"], "key": "k", "value": {"content": "Likes crème"}}
    lines = ['{"memory": "Has a cat", "user_id": "ada"}', "{oops", json.dumps(item, ensure_ascii=False)]
    Path("a.jsonl").write_text("\r\n".join(lines), encoding="cp1252")
    code, out, err = cli("import", "a.jsonl")
    assert (code, "1 saved, 2 failed" in out) == (1, True)
    assert "line 2: It is not JSON" in err
    assert "line 3: The byte 0xE8" in err
    assert "line 3: It does not say whose it is" in cli("import", "a.jsonl", "--encoding", "cp1252").err
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines[2].encode("utf-16"))))
    assert cli("import", "-", "--user-label", 2).code == 0
    assert [[r.text for r in memory.user(name).records()] for name in ("ada", "bo")] == [["Has a cat"], ["Likes crème"]]


def test_ingest(cli, ada):
    Path("docs/.git").mkdir(parents=True)
    Path("docs/.git/a.md").write_text("Hidden")
    Path("docs/logo.png").write_bytes(b"\x89PNG\0")
    Path("docs/refunds.md").write_text("Refunds take 14 days.\r\n", encoding="utf-16")
    page = (
        '<meta charset="iso-8859-1"><script>x()</script><p>Caf\xe9 <b>opens</b>\n at&nbsp;9.<table><tr><td>Pro<td>9 €'
    )
    Path("docs/hours.html").write_text(page, encoding="cp1252")
    assert cli("ingest", "docs", "./docs/refunds.md", "--json").json["added"] == ["docs/hours.html", "docs/refunds.md"]
    assert sorted(r.text for r in ada.records()) == ["Café opens at 9.\n\nPro | 9 €", "Refunds take 14 days."]
    Path("docs/refunds.md").write_text("Refunds take 30 days.")
    Path("a.pdf").write_bytes(b"%PDF-1.7")
    Path("old.txt").write_bytes(b"Fine\nCaf\xe9")
    code, _, err = cli("ingest", "a.pdf", "old.txt", "docs/logo.png", Path("docs/refunds.md").absolute())
    assert code == 1
    assert all(part in err for part in ("a.pdf: It is a PDF", "old.txt: line 2", "logo.png: It is not a text file"))
    block = ada.context("How long do refunds take?")
    assert ("30 days" in block.text, "14 days" in block.text, "docs/refunds.md" in block.sources) == (True, False, True)
    assert len(cli("ingest", "docs", "--remove", "-y", "--json").json["removed"]) == 2
    assert ada.records() == []


def test_maintain_asks_before_it_purges(cli, ada):
    id = ada.remember("The van is blue").record.id
    ada.forget(id)  # by a clock that stands years back
    assert cli("maintain", "--dry-run", "--json").json["counts"] == {"purged": 1}
    assert (cli("maintain").code, ada.get(id).status) == (2, "forgotten")
    assert "1 purged" in cli("maintain", "--yes").out
    assert ada.get(id) is None
    assert "nothing to do" in cli("maintain").out


def test_threads_and_prune(cli, memory, tmp_path):
    with CompactSaver(tmp_path / "memory") as saver:
        chat = Chat(memory, checkpointer=saver)
        chat.say("I like jazz")
        (thread,) = cli("threads", "--json").json
        assert cli("threads", "1").out.split("\n")[1:3] == ["human  I like jazz", "ai     Noted."]
        assert cli("threads", "2").code == 3
        assert [cli("threads", "-u", user, "--json").json for user in ("ada", "bo")] == [[thread], []]
        assert "Would remove" in cli("prune", "--keep-last", 1, "--dry-run").out
        assert cli("prune", "--keep-last", 1).code == 2
        assert cli("prune", "--keep-last", 1, "-y", "--json").json["removed_checkpoints"] == thread["checkpoints"] - 1
        assert len(chat.say("Thanks")["messages"]) == 4


EMBEDDINGS = DeterministicFakeEmbedding(size=8)


def test_a_memory_with_another_embedder(cli, make_memory, tmp_path):
    with QdrantStore(tmp_path / "memory", index={"embed": EMBEDDINGS, "dims": 8}) as store:
        id = make_memory(store).user("ada").remember("The van is blue").record.id
        make_memory(store).user("bo").remember("Bo rows")
    for line in ("list -u ada", f"show {id}", "stats", "export -u ada", "erase -u bo -y"):
        assert cli(*line.split()).code == 0, line
    for line in ("search van", f"forget {id}", "maintain", "chat -u ada"):
        code, _, err = cli(*line.split())
        assert (code, "8 dimensions" in err, "--embedder" in err) == (2, True, True), line
    assert {row["check"]: row["result"] for row in json.loads(cli("doctor", "--json").out)}["index"] == "failed"
    assert "changes the embedder" in cli("reindex").err
    Path("my_embedder.py").write_text(
        "from langchain_core.embeddings import DeterministicFakeEmbedding as Fake\nembeddings = Fake(size=8)"
    )
    assert "van" in cli("search", "van", "--embedder", "my_embedder:embeddings").out
    assert cli("reindex", "--yes", "--json").json == {"embedded": 1}
    assert "van" in cli("search", "van").out


def test_a_memory_with_no_index_is_not_given_one_by_a_search(cli, make_memory, tmp_path):
    with QdrantStore(tmp_path / "memory", index=False) as store:
        make_memory(store).user("ada").remember("The van is blue")
    assert "van" in cli("search", "van").out
    assert cli("reindex", "--json").json == {"embedded": 1}


def test_the_apps_own_memory(cli, tmp_path):
    Path("my_app.py").write_text(
        "from langgraph.store.memory import InMemoryStore\nfrom langmem_nodes import Memory\n"
        "memory = Memory(InMemoryStore())\nmemory.user('ada').remember('The van is blue')"
    )
    assert texts(cli("search", "van", "--app", "my_app:memory", "--json").json) == ["The van is blue"]
    assert cli("doctor", "--app", "my_app.py:memory").code == 0
    assert not (tmp_path / "memory").exists()


def test_a_command_uses_the_apps_comparator_and_tells_its_listener(cli):
    Path("labelled_app.py").write_text("""
from langmem_nodes import Comparison, Memory, Relation

class ByLabel:
    def slot(self, text):
        return text.partition(":")[0]

    def compare(self, earlier, later):
        return Comparison(Relation.CHANGE, "They have one label.")

heard = []
memory = Memory("app", comparator=ByLabel(), on_change=lambda event: heard.append(event.action))
""")
    Path("plans.csv").write_text("text,date\nplan: free,2024-01-01\nplan: pro,2024-02-01\n")
    app = ("--app", "labelled_app:memory", "--user", "ada")
    assert cli("import", "plans.csv", *app).code == 0
    assert texts(cli("list", "--json", *app).json) == ["plan: pro"]
    assert cli("erase", "--yes", *app).code == 0
    assert sys.modules["labelled_app"].heard[-1] == "erased"


def test_documents_do_not_bury_a_users_records(cli, ada):
    ada.remember("I keep bees")
    Path("rules.md").write_text("Hives stand ten metres from the path.")
    cli("ingest", "rules.md")
    listed = cli("list", "--user", "ada")
    assert "bees" in listed.out and "Hives" not in listed.out and "1 passage" in listed.err
    assert "Hives" in cli("list", "--user", "ada", "--kind", "knowledge").out
    assert "Hives" in cli("list", "--shared").out


def test_why_tells_what_is_added_from_what_multiplies(cli, ada):
    ada.remember("I keep bees", priority="high")
    why = cli("search", "bees", "--why").out.rpartition("[")[2]
    assert "keywords 0." in why and why.endswith("× 1.10 for importance]\n") and "relevance" not in why


def test_imported_chats_are_erased_whole_and_a_thread_that_may_be_elsewhere_is_named(cli, ada):
    chat = {"id": "from-a-file", "messages": [{"role": "user", "content": "I keep bees"}]}
    ada.import_records([chat])
    assert cli("erase", "--user", "ada", "--yes", "--json").json["complete"]
    ada.observe("I keep goats", thread_id="elsewhere")
    ada.import_records([chat, chat | {"id": "elsewhere"}])
    code, _, err = cli("erase", "--user", "ada", "--yes")
    assert code == 1 and "Threads left: elsewhere." in err and err.count("was not found") == 1


def test_doctor_before_there_is_a_memory(cli, monkeypatch, tmp_path):
    monkeypatch.delenv("LANGMEM_DATABASE")
    assert {row["check"]: row["result"] for row in cli("doctor", "--json").json}["database"] == "skipped"
    assert list(tmp_path.iterdir()) == []


def test_doctor(cli, filled, monkeypatch, redis_server, redis_url):
    monkeypatch.setenv("LANGMEM_NODES_TIERS__REDIS_URL", redis_url)
    checks = {row["check"]: row["detail"] for row in cli("doctor", "--json").json}
    assert checks["settings"] == "tiers.redis_url from LANGMEM_NODES_TIERS__REDIS_URL"
    assert (checks["database"][:6], checks["index"], checks["redis"]) == ("1 user", "It answers.", "It answers.")
    with redis_server.stopped():
        code, out, _ = cli("doctor")
    assert (code, [line.split()[0] for line in out.splitlines() if line.split()[1] == "failed"]) == (1, ["redis"])


def test_search_marks_what_would_not_reach_a_prompt(cli, ada):
    ada.observe(["The bakery sent the wrong cake", "The train to Bergen was late"])
    rows = cli("search", "cake", "--kind", "message").out.splitlines()[1:]
    assert [("cake" in row, "weak match" in row) for row in rows] == [(True, False), (False, True)]


def test_chat_with_no_model_says_so_and_still_remembers(cli, monkeypatch, ada):
    for said in ("I'm allergic to peanuts\n\n/quit\nNot read", "What should I cook?"):
        monkeypatch.setattr(sys, "stdin", io.StringIO(said))
        code, out, err = cli("chat", "-u", "ada")
    assert (code, "No model is set" in err, "allergic to peanuts" in out) == (0, True, True)
    assert [m.text for m in ada.records(kinds=["message"])] == ["I'm allergic to peanuts", "What should I cook?"]
    assert "peanuts" not in cli("threads", cli("threads", "--json").json[0]["thread_id"]).out


@pytest.mark.parametrize(
    ("mode", "recalls", "saves"), [("on", True, True), ("read", True, False), ("off", False, False)]
)
def test_chat_in_each_mode(cli, monkeypatch, ada, mode, recalls, saves):
    ada.remember("I'm allergic to peanuts")
    monkeypatch.setattr(sys, "stdin", io.StringIO("I live in Oslo. What should I cook?"))
    code, out, _ = cli("chat", "-u", "ada", "--mode", mode)
    assert (code, "peanuts" in out) == (0, recalls)
    assert any("Oslo" in record.text for record in ada.records(kinds=["fact", "message"])) == saves


@pytest.mark.parametrize(("zone", "day"), [("Pacific/Auckland", "2 Mar 2024"), ("America/Lima", "1 Mar 2024")])
def test_chat_dates_the_block_in_the_users_zone(cli, monkeypatch, ada, zone, day):
    ada.remember("I'm allergic to peanuts", at=datetime(2024, 3, 1, 20, tzinfo=UTC))
    monkeypatch.setattr(sys, "stdin", io.StringIO("What should I cook?"))
    assert f"peanuts” ({day})" in cli("chat", "-u", "ada", "--timezone", zone).out


def test_chat_refuses_an_unknown_zone_before_anything_is_typed(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    code, _, err = cli("chat", "-u", "ada", "--timezone", "Lisbon")
    assert (code, "timezone is 'Lisbon'" in err, list(tmp_path.iterdir())) == (2, True, [])


def test_chat_with_a_compatible_server(cli, monkeypatch, ada, model_server):
    ada.remember("Ada is allergic to peanuts", at=datetime.now(UTC))
    monkeypatch.setenv("OPENAI_BASE_URL", (server := model_server("Try \x1b[2Jrisotto.")).url)
    monkeypatch.setattr(sys, "stdin", io.StringIO("I like jazz. What should I cook?\nThanks"))
    first, _ = map(json.loads, cli("chat", "-u", "ada", "--json", "--thread", "t").out.splitlines())
    assert (first["reply"], [r["action"] for r in first["receipts"]]) == ("Try \x1b[2Jrisotto.", ["saved"])
    monkeypatch.setattr(sys, "stdin", io.StringIO("Again?"))
    assert cli("chat", "-u", "ada", "--thread", "t").out.startswith("Try \\x1b[2Jrisotto.\n")
    assert len(server.requests) == 3
    assert all(words in json.dumps(server.requests[-1]) for words in ("peanuts", "What should I cook?"))


def test_a_memory_on_a_qdrant_server(cli, make_memory, tmp_path, qdrant_server, monkeypatch):
    with QdrantStore(tmp_path / "memory", qdrant=QdrantOptions(qdrant_server.url, collection="shop")) as store:
        make_memory(store).user("ada").remember("The van is blue")
    monkeypatch.setenv("LANGMEM_QDRANT_URL", qdrant_server.url)
    assert texts(cli("search", "van", "--collection", "shop", "--json").json) == ["The van is blue"]
    assert "from the Qdrant server" in cli("doctor", "--collection", "shop").out
    assert not (tmp_path / "memory" / "store-index").exists()
    monkeypatch.delenv("LANGMEM_QDRANT_URL")
    assert "--collection shop" in cli("erase", "--user", "ada", "--yes").err
    again = cli("erase", "--user", "ada", "--yes", "--qdrant", qdrant_server.url, "--collection", "shop")
    assert again.code == 0 and "erase again" not in again.err


def test_doctor_names_users_whose_language_cannot_be_read(cli, make_memory, tmp_path, monkeypatch):
    with make_memory(tmp_path / "memory") as memory:
        memory.user("ada").observe("I moved to Lima last spring.")
        memory.user("luc").observe("Je suis allergique aux noisettes.")

    def languages():
        return next(row for row in json.loads(cli("doctor", "--json").out) if row["check"] == "languages")

    found = languages()
    assert (found["result"], "'luc'" in found["detail"], "'ada'" in found["detail"]) == ("warning", True, False)
    monkeypatch.setenv("LANGMEM_NODES_MULTILINGUAL", "true")
    assert cli("reindex", "--yes").code == 0
    assert languages()["result"] == "ok"
    assert "noisettes" in cli("search", "hazelnut allergy", "-u", "luc").out
