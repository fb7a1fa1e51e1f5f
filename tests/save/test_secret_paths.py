"""A secret reaches no file of the folder and no result, by whichever way it comes in."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from langchain_core.documents import Document
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.chat import Chat

KEY = "sk-" + "a1B2c3D4e5F6g7H8i9J0k1L2"
LINK = "https://bob:Tulip77x@wiki.example.com/a?token=t0k3n"
FIELDS = {KEY: "a key", "login": {"password": "swordfish", "links": [LINK]}, "order_id": "4532015112830366"}
SECRETS = [KEY, "Tulip77x", "t0k3n", "swordfish"]
SAID = f"The deploy uses {KEY} on Mondays"


def through_every_method(user):
    saved = user.remember("The van is blue", tags=[KEY, f"link:{LINK}"], metadata=FIELDS)
    told = {"situation": SAID, "action": f"Opened {LINK}", "outcome": SAID}
    learned = user.learn(**told, lesson=f"Retry a deploy once with {KEY} before you give up")
    assert learned.record
    user.set_topics({"deploys": SAID})
    return [
        user.note("The gate is open", importance=0.9, tags=[KEY]),
        saved,
        learned,
        user.edit(saved.record.id, f"The van at {LINK} is red"),
        user.share_lesson(learned.record.id, lesson=f"Check {LINK} before a deploy"),
        user.observe(SAID, thread_id="t"),
        user.add_documents([Document(SAID, metadata={"source": LINK, "title": SAID, **FIELDS})]),
        user.add_documents([Document("Oil the chain.", id=LINK)]),
    ]


FOREIGN = [
    {"memory": SAID, "categories": [KEY], "metadata": FIELDS, "agent_id": KEY},
    {"text": "The van is blue", "tags": [KEY], "link": LINK, **FIELDS},
    {"namespace": ["notes"], "key": KEY, "value": {"kind": "Login", "content": FIELDS, "extra": FIELDS}},
    {"title": SAID, "metadata": FIELDS, "messages": [{"role": "user", "content": SAID, "origin": LINK}]},
    {"text": "Unreadable", "metadata": ["password: swordfish"]},
]


def leaks(memory, folder, results):
    """The secrets in the results, in the export or in the folder's files. What is no secret has to be there."""
    exported = json.dumps(memory.user("ada").export())
    assert "4532015112830366" in exported and "a key" in exported
    memory.close()
    stored = b"".join(path.read_bytes() for path in Path(folder).glob("*") if path.is_file())
    assert b"4532015112830366" in stored
    everything = (f"{results} {exported}".encode() + stored).lower()
    return [secret for secret in SECRETS if secret.lower().encode() in everything]


@pytest.mark.parametrize("redact", [True, False])
def test_the_methods(make_memory, tmp_path, redact):
    memory = make_memory(settings={"saving": {"redact": redact}})
    results = through_every_method(memory.user("ada"))
    assert leaks(memory, tmp_path / "memory", results) == ([] if redact else SECRETS)


def test_other_products_files(memory, ada, tmp_path):
    receipts = ada.import_records(FOREIGN)
    assert [receipt.action for receipt in receipts].count("failed") == 1
    assert leaks(memory, tmp_path / "memory", receipts) == []


def test_an_export_that_was_never_redacted(make_memory, memory, ada, tmp_path):
    careless = make_memory(tmp_path / "careless", settings={"saving": {"redact": False}}).user("ada")
    through_every_method(careless)
    careless.import_records(FOREIGN)
    careless.end_thread("t")
    careless.forget(careless.remember(f"My spare key is {KEY} for now").record.id)
    receipts = ada.import_records(careless.export())
    assert "failed" not in [receipt.action for receipt in receipts]
    assert leaks(memory, tmp_path / "memory", receipts) == []


def test_the_command(cli, memory, tmp_path):
    Path("old.json").write_text(json.dumps(FOREIGN))
    Path(f"{KEY}.md").write_text(f"See {LINK}")
    results = [cli("import", "old.json", "-u", "ada", "--json"), cli("ingest", ".", "-u", "ada")]
    assert results[1].code == 0
    results.append(cli("context", "-u", "ada", "wiki"))
    assert "wiki.example.com" in results[2].out
    assert leaks(memory, tmp_path / "memory", results) == []


@pytest.mark.parametrize(
    ("asked", "reply", "is_kept"),
    [
        ("What's your password?", "Tr0ub4dor", False),
        ("Please enter your PIN:", "it's 4821", False),
        ("Did you forget your password?", "yes", True),
        ("What's your order number?", "4821", True),
        ("Which tool do you use to store your password?", "1Password", True),
    ],
)
def test_a_secret_that_only_its_question_shows_to_be_one(ada, asked, reply, is_kept):
    ada.observe([{"role": "assistant", "content": asked}], thread_id="chat")
    ada.observe(reply, thread_id="chat")
    assert (reply.split()[-1] in repr([record.text for record in ada.records(kinds=["message", "fact"])])) == is_kept


ASKS, PASSWORD = "What's your password?", "Tr0ub4dor"


@pytest.mark.parametrize(
    "turns",
    [
        [("log me in", ASKS), (PASSWORD, f"I entered {PASSWORD}, and you are in.")],
        [("log me in", ASKS), (f'"{PASSWORD}"', f"I entered {PASSWORD}.")],
        [(f"My password is {PASSWORD}", f"I entered {PASSWORD}, and you are in.")],
        [("log me in", ASKS), (PASSWORD, None)],
        [("log me in", ASKS), ("Wr0ng0ne", None), (PASSWORD, "Thanks.")],
        [("log me in", ASKS), ("Wr0ng0ne", "That did not work. Please try again."), (PASSWORD, "Thanks.")],
        [("Off the record, log me in", ASKS), (PASSWORD, "Thanks.")],
    ],
    ids=["repeated", "quoted", "stated and repeated", "model down", "sent again", "second try", "private question"],
)
def test_a_secret_that_only_the_talk_shows_is_stored_nowhere(memory, ada, clock, turns):
    def reply(_):
        if answer is None:
            raise OSError("The model is down.")
        return answer

    chat = Chat(memory, checkpointer=InMemorySaver(), reply=reply)
    for said, answer in turns:  # noqa: B007 (`reply` reads it)
        with suppress(OSError):
            chat.say(said)
        assert PASSWORD not in str(memory.store.search((), limit=1000))
    clock.advance(days=2)
    memory.maintain()
    assert "[redacted]" in str(ada.export()) and PASSWORD not in str(ada.export())


def test_a_second_try_is_redacted_when_observed_by_itself_and_the_next_answer_is_not(ada):
    talk = [ASKS, "Wr0ng0ne", "That is incorrect.", PASSWORD, "Thanks. Where do you live?", "Lisbon"]
    for n, text in enumerate(talk):
        ada.observe([{"role": "user" if n % 2 else "assistant", "content": text}], thread_id="chat")
    said = [record.text for record in ada.records(kinds=["message"]) if record.source.role == "user"]
    assert sorted(said) == ["Lisbon", "[redacted]", "[redacted]"]


def test_a_redacted_answer_is_logged_once_when_a_client_sends_its_history_again(memory, ada):
    chat, history = Chat(memory), [("user", "log me in"), ("assistant", ASKS)]
    for said in (PASSWORD, "great", "bye"):
        chat.say([*history, said])
        history += [said, ("assistant", "Noted.")]
    assert [record.text for record in ada.records(kinds=["message"])].count("[redacted]") == 1


@pytest.mark.parametrize(
    ("talk", "kept"),
    [
        ([ASKS, PASSWORD, "Welcome again. What are you allergic to?", "peanuts"], "I am allergic to peanuts"),
        (["Hi", "The default password is admin", "Ok", "I work as an admin"], "I work as an admin"),
        (["Hi", "my PIN is 2024", "Ok", "I moved to Leeds in 2024"], "I moved to Leeds in 2024"),
    ],
)
def test_the_talk_after_a_secret_keeps_its_ordinary_words(ada, talk, kept):
    ada.observe([{"role": "user" if n % 2 else "assistant", "content": text} for n, text in enumerate(talk)])
    assert [record.text for record in ada.records()] == [kept]


def test_an_answer_is_redacted_though_its_question_was_observed_off_the_record(ada):
    ada.observe(["Off the record, log me in", {"role": "assistant", "content": ASKS}], thread_id="chat")
    ada.observe([{"role": "system", "content": "Be brief."}, PASSWORD], thread_id="chat")
    assert [record.text for record in ada.records(kinds=["message"])] == ["[redacted]"]


def test_a_turn_is_known_again_when_its_question_has_left_the_clients_window(memory, ada):
    chat, history = Chat(memory), [("user", "log me in"), ("assistant", ASKS)]
    for said in (PASSWORD, f"I have lupus, and {PASSWORD} too", "great", "bye"):
        chat.say([*history[-4:], said], memory_mode="off" if "lupus" in said else "on")
        history += [said, ("assistant", "Noted.")]
    assert PASSWORD not in str(ada.export()) and "lupus" not in str(ada.export())
