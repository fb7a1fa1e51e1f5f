"""What the API does for an operator."""

import inspect
import json
import random
from datetime import timedelta
from urllib.parse import quote

import httpx
import pytest
from langgraph.store.memory import InMemoryStore

from langmem_checkpointers import CompactSaver
from langmem_nodes import Kind, MemoryScope, QdrantStore, Record, Source, Status
from langmem_nodes.records import record_id
from langmem_nodes.server import _memory_routes, _profile_routes, _recall_routes, _record_routes
from tests.support.chat import Chat

ADA = "/v1/users/ada"
WORDS = ["Straße", "ЁЛКА", 'a "quoted" word', "100%_"]
QUERIES = ["STRASSE", "ёлка", '"quoted"', "%_", "created_at"]


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def texts(response):
    return [item["text"] for item in ok(response)["items"]]


def all_pages(api, path, **params):
    items, cursor = [], {}
    while True:
        page = ok(api.get(path, params=params | cursor))
        items += page["items"]
        if not page["next"]:
            return items
        cursor = {"cursor": page["next"]}


def test_every_method_of_a_scope_has_a_route():
    source = "".join(map(inspect.getsource, (_memory_routes, _profile_routes, _recall_routes, _record_routes)))
    public = {name for name in vars(MemoryScope) if not name.startswith("_")}
    methods = {name for name in public if f"a{name}" in public} - {"records"}  # It has no pages; the route does.
    assert len(methods) > 30
    assert sorted(name for name in methods if f".{name}(" not in source and f".{name}," not in source) == []


def test_pausing_and_forgetting_many_with_undo(api, ada):
    ada.observe("I keep bees", thread_id="a/b")
    ada.observe("I drive a purple van", thread_id="2")
    for route, body, left in [("threads/a%2Fb/forget", {}, "van"), ("forget-about", {"text": "my van"}, "bees")]:
        planned = texts(api.post(f"{ADA}/{route}", json=body | {"dry_run": True}))
        gone = ok(api.post(f"{ADA}/{route}", json=body))["items"]
        assert [item["text"] for item in gone] == planned and [left in each.text for each in ada.records()] == [True]
        ok(api.post(f"{ADA}/restore", json={"ids": [item["id"] for item in gone]}))
    ok(api.post(f"{ADA}/pause"))
    assert ok(api.get(ADA))["paused"] and len(ada.records()) == 2
    assert ok(api.post(f"{ADA}/records", json={"text": "I row"}))["action"] == "skipped"
    assert ok(api.post(f"{ADA}/records", json={"text": "Ada has the gold plan", "verified": True}))["record"][
        "verified"
    ]
    assert ok(api.post(f"{ADA}/resume")) == {"paused": ada.is_paused()}


def test_profile_people_tasks_and_explanations(api, ada):
    ada.observe(["I live in Oslo", "My sister Ana is a pilot", "Remind me to renew my passport by Friday"])
    (home,) = ok(api.get(f"{ADA}/profile"))["fields"]["home"]
    assert (home["value"], home["record"]["text"]) == ("Oslo", "I live in Oslo")
    ok(api.post(f"{ADA}/aliases", json={"name": "Ana", "others": ["Annie"]}))
    (person,) = all_pages(api, f"{ADA}/people")
    assert (person["name"], person["aliases"], person["count"]) == ("Ana", ["sister", "Annie"], 2)
    (task,) = all_pages(api, f"{ADA}/due")
    ok(api.post(f"{ADA}/records/{task['id']}/complete"))
    assert all_pages(api, f"{ADA}/due") == []
    asked = {"query": "Where do I live?", "id": home["record"]["id"]}
    steps = [ok(api.post(f"{ADA}/explain", json=asked | {"max_tokens": n}))["step"] for n in (5, None)]
    assert steps == ["budget", "shown"]


def test_a_records_life(api, ada):
    ok(api.post(f"{ADA}/messages", json={"messages": "Hello! I live in Oslo", "thread_id": "1"}))
    receipt = ok(api.post(f"{ADA}/records", json={"text": "I moved to Lima", "tags": ["home"]}))
    assert receipt["action"] == "superseded"
    path = f"{ADA}/records/{receipt['id']}"
    (old,) = ok(api.get(path))["related"].values()
    assert (old["text"], old["status"]) == ("I live in Oslo", "superseded")
    assert "Hello! I live in Oslo" in api.get(f"{ADA}/records/{old['id']}").text
    assert ok(api.patch(path, json={"text": "I moved to Cusco"}))["text"] == ada.get(receipt["id"]).text
    assert ok(api.get(f"{path}/history"))["items"][-1]["action"] == "edited"
    assert ok(api.get(f"{path}/forget-preview"))["text"] == "I moved to Cusco"
    assert ok(api.delete(path))["status"] == "forgotten"
    assert texts(api.get(f"{ADA}/records")) == []
    assert ok(api.post(f"{path}/restore"))["status"] == "active"
    assert texts(api.post(f"{ADA}/recall", json={"query": "Cusco", "kinds": ["fact"]})) == ["I moved to Cusco"]


def test_pending_and_disputed_records_are_settled(api, ada):
    ada.observe(["My rent is 900 euros", "My rent is 950 euros", "Maybe I should learn Portuguese"])
    disputed = ok(api.get(f"{ADA}/records", params={"disputed": True}))
    kept, rival = disputed["items"]
    assert disputed["related"][kept["disputes"][0]]["text"] == rival["text"]
    (pending,) = ok(api.get(f"{ADA}/records", params={"status": "pending"}))["items"]
    assert ok(api.get(ADA))["counts"].items() >= {"active": 2, "pending": 1, "disputed": 2}.items()
    ok(api.post(f"{ADA}/resolve", json={"keep": [kept["id"]]}))
    ok(api.post(f"{ADA}/records/{pending['id']}/approve"))
    assert {record.id for record in ada.records()} == {kept["id"], pending["id"]}


@pytest.mark.parametrize("kind", ["in memory", "folder", "postgres", "mysql"])
def test_pages_give_each_match_once_and_in_order(kind, request, tmp_path, connect, make_memory, clock):
    place = tmp_path if kind in ("in memory", "folder") else request.getfixturevalue(f"{kind}_url")
    with QdrantStore(place, index=False) as store:
        memory, chance, made = make_memory(InMemoryStore() if kind == "in memory" else store), random.Random(7), []
        for agent in (None, "coach"):
            with memory.user("ada", agent=agent)._scope.own.edit() as draft:
                for number in range(200):
                    # Many share their time, as after an import.
                    at = clock() - timedelta(days=chance.choice([0, 0, 0, 1, number]))
                    of = chance.choice([Kind.FACT, Kind.FACT, Kind.FACT, Kind.PREFERENCE, Kind.EVENT])
                    text = f"{chance.choice(WORDS)} {number}"
                    status = chance.choice([Status.ACTIVE] * 4 + [Status.SUPERSEDED])
                    fields = {"kind": of, "status": status, "created_at": at, "source": Source(at=at)}
                    made.append(Record(id=record_id(of, agent, number), text=text, **fields))
                    draft.put(made[-1])
        memory.user("bob").remember("Straße 1")
        api = connect(memory)
        for params, matches in [
            ({"status": "any"}, lambda record: True),
            ({"kind": ["preference", "event"]}, lambda r: r.kind is not Kind.FACT and r.status is Status.ACTIVE),
            ({"status": "superseded"}, lambda record: record.status is Status.SUPERSEDED),
            *(({"status": "any", "q": q}, lambda r, q=q: q.casefold() in r.text.casefold()) for q in QUERIES),
        ]:
            listed = all_pages(api, f"{ADA}/records", limit=chance.choice([23, 150]), **params)
            assert sorted(item["id"] for item in listed) == sorted(record.id for record in made if matches(record))
            times = [item["created_at"] for item in listed]
            assert times == sorted(times, reverse=True)
        ada, bob = all_pages(api, "/v1/users", limit=1)
        assert ada["counts"]["active"] == sum(record.status is Status.ACTIVE for record in made)
        assert (bob["user"], bob["last_active"]) == ("bob", clock().isoformat())


def test_an_expired_record_is_listed_as_archived(api, ada, clock):
    ada.remember("The door code is blue", expires_at=clock() + timedelta(days=1))
    clock.advance(days=2)
    assert texts(api.get(f"{ADA}/records")) == []
    assert texts(api.get(f"{ADA}/records", params={"status": "archived"})) == ["The door code is blue"]


def test_any_id_fits_in_a_path(connect, make_memory, serve):
    memory = make_memory(InMemoryStore())
    api = connect(memory)
    with httpx.Client(base_url=serve(api.app), headers=api.headers, trust_env=False) as real:
        for user in ("a/b", "a%2Fb", "a/records", "ada@example.com", "Zoë #1?", "shared", "7", "../ada", "...", "李\n"):
            memory.user(user, tenant="a/b").remember("I keep bees")
            assert texts(real.get(f"/v1/users/{quote(user, safe='')}/records?tenant=a/b")) == ["I keep bees"], user
            assert ok(real.delete("/v1/tenants/a%2Fb"))["records"] == 1


def test_an_id_of_dots_follows_a_comma(connect, make_memory, serve):
    memory = make_memory(InMemoryStore())
    api = connect(memory)
    with httpx.Client(base_url=serve(api.app), headers=api.headers, trust_env=False) as real:
        for id in (".", ".."):
            memory.user(id, tenant=id).observe("I keep bees", thread_id=id)
            memory.user(f",{id}", tenant=id).remember("I drive a van")
            assert texts(real.get(f"/v1/users/,{id}/records?tenant={id}")) == ["I keep bees"]
            assert texts(real.get(f"/v1/users/%2C{id}/records?tenant={id}")) == ["I drive a van"]
            assert "I keep bees" in texts(real.post(f"/v1/users/,{id}/threads/,{id}/forget?tenant={id}", json={}))
            assert ok(real.delete(f"/v1/tenants/,{id}"))["records"] == 2


def test_an_erase_that_may_mean_something_else_erases_nothing(api, ada):
    ada.remember("I keep bees")
    for path, body, status, words in [
        (f"{ADA}/everything?dry_run=true", None, 422, "'dry_run' is not a parameter"),
        (f"{ADA}/everything?tenant_id=acme", None, 422, "agent, project, tenant"),
        (f"{ADA}/everything?project=", None, 422, "project is ''"),
        (f"{ADA}/everything?agent=", None, 422, "agent is ''"),
        (f"{ADA}/everything", {"tenant": "acme"}, 422, "takes no body"),
        (f"{ADA}/records/..", None, 405, ""),
        (f"{ADA}/", None, 404, "no route"),
        ("/v1/shared/everything?user=ada", None, 422, "'user' is not a parameter"),
        ("/v1/tenants/acme?dry_run=true", None, 422, "Leave it out"),
    ]:
        response = api.request("DELETE", path, json=body)
        assert (response.status_code, words in response.text) == (status, True), (path, response.text)
    assert len(ada.records()) == 1


def test_users_and_tenants_are_searched(api, memory):
    for tenant, user in [(None, "ada"), ("acme", "ada"), ("acme", "Adam"), ("zed", "bo")]:
        memory.user(user, tenant=tenant).remember("I keep bees")
    memory.shared(tenant="empty").remember("We ship by rail")

    def found(**params):
        return [(item["tenant"], item["user"]) for item in all_pages(api, "/v1/users", limit=2, **params)]

    assert found(q="ADA") == [(None, "ada"), ("acme", "ada"), ("acme", "Adam")]
    assert found(tenant="") == [(None, "ada")] and found(q="ze") == [("zed", "bo")]
    tenants = [tuple(item.values()) for item in all_pages(api, "/v1/tenants", limit=3)]
    assert tenants == [(None, 1), ("acme", 2), ("empty", 0), ("zed", 1)]
    assert texts(api.get("/v1/shared/records?tenant=empty")) == ["We ship by rail"]


def test_an_agents_record_is_listed_and_changed_with_the_users(api, memory):
    id = memory.user("ada", agent="coach").remember("I run on Sundays").record.id
    assert [item["agent"] for item in ok(api.get(f"{ADA}/records"))["items"]] == ["coach"]
    assert api.delete(f"{ADA}/records/{id}?agent=chef").status_code == 404
    assert ok(api.delete(f"{ADA}/records/{id}"))["status"] == "forgotten"


def test_looking_is_no_use_of_a_record(api, ada):
    id, note = ada.remember("I keep bees").record.id, ada.note("The bees swarmed").record
    for route in ("context", "recall"):
        assert "I keep bees" in api.post(f"{ADA}/{route}", json={"query": "bees", "count_use": False}).text
    assert (ada.get(id).access_count, ada.get(note.id).importance) == (0, note.importance)
    assert ok(api.post(f"{ADA}/context", json={"query": "bees"}))["text"] == ada.context("bees").text
    assert ada.get(id).access_count == 2


def test_forgotten_words_leave_the_turns_and_the_messages(api, memory, ada):
    chat = Chat(memory)
    for text in ("I drive a purple van. I keep bees.", "What do I drive?", "Thanks"):
        chat.say(text)
    assert len(all_pages(api, f"{ADA}/turns", limit=2)) == 3
    assert "purple" in api.get(f"{ADA}/turns").text
    ada.forget(next(record.id for record in ada.records() if "van" in record.text))
    for path in ("turns", "records?kind=message&status=any", f"records/{ada.records()[0].id}"):
        answer = api.get(f"{ADA}/{path}").text
        assert "bees" in answer and "purple" not in answer


def test_a_skipped_statement_is_shown_from_its_message(connect, make_memory):
    api = connect(make_memory(settings={"saving": {"fact_confidence": 1.0}}))
    ok(api.post(f"{ADA}/messages", json={"messages": [{"role": "user", "content": "Hello there. I work as a nurse."}]}))
    (outcome,) = ok(api.get(f"{ADA}/turns"))["items"][0]["saved"]
    assert (outcome["action"], outcome["text"]) == ("skipped", "I work as a nurse.")


def test_documents_are_listed_by_file_and_removed(api):
    pages = [{"text": f"Page {n} of the terms.", "metadata": {"source": "terms.pdf", "page": n}} for n in (1, 2)]
    ok(api.post("/v1/shared/documents", json={"documents": [*pages, {"text": "Open daily.", "id": "faq#hours"}]}))
    listed = all_pages(api, "/v1/shared/documents", limit=1)
    assert [(item["id"], item["passages"]) for item in listed] == [("faq#hours", 1), ("terms.pdf", 2)]
    assert ok(api.delete("/v1/shared/documents", params={"id": [item["id"] for item in listed]})) == {"removed": 2}
    assert all_pages(api, "/v1/shared/documents") == []


def test_an_export_is_imported_as_json_or_as_lines(api, memory, ada):
    ada.observe("I keep bees")
    exported = ok(api.get(f"{ADA}/export"))
    ok(api.post("/v1/users/bo/import", json=exported))
    ok(api.post("/v1/users/cy/import", content="\n".join(map(json.dumps, exported))))
    assert [memory.user(user).records()[0].text for user in ("bo", "cy")] == ["I keep bees"] * 2


def test_upkeep_threads_and_erasing(api, memory, tmp_path):
    assert "checkpointer" in api.get("/v1/threads").json()["detail"]
    with CompactSaver(tmp_path / "memory") as saver:
        Chat(memory, checkpointer=saver).say("I keep bees", thread="a/b")
    assert [item["thread_id"] for item in all_pages(api, "/v1/threads")] == ["a/b"]
    assert texts(api.get("/v1/threads/a%2Fb")) == ["I keep bees", "Noted."]
    assert ok(api.post("/v1/prune", json={"keep_last": 1}))["removed_checkpoints"] > 0
    assert ok(api.post("/v1/maintain", json={"dry_run": True}))["scopes"] == 1
    assert ok(api.post("/v1/reindex")) == {"embedded": 0}
    assert ok(api.get("/v1/health"))["ok"]
    assert ok(api.delete(f"{ADA}/everything")).items() >= {"records": 1, "threads": ["a/b"], "complete": True}.items()
    assert all_pages(api, "/v1/users") == all_pages(api, f"{ADA}/turns") == []


def test_a_save_that_was_given_up_shows_in_the_queue(connect, make_memory):
    def extractor(messages):
        raise RuntimeError("It is down")

    memory = make_memory(extractor=extractor, settings={"save": "background", "saving": {"queue": {"attempts": 1}}})
    memory.user("ada").observe("I keep bees")
    memory.flush()
    (entry,) = all_pages(connect(memory), "/v1/queue")
    assert (entry["user"], entry["failed"]) == ("ada", 1) and "It is down" in entry["last_error"]


def test_errors_name_the_fix(api):
    for method, path, body, status, words in [
        ("POST", "/records", '{"text": " "}', 422, "Pass a string with something in it"),
        ("POST", "/records", '{"txet": "Hi"}', 422, "txet is not a field"),
        ("POST", "/records", '{"text": "Hi", "kind": "rumour"}', 422, "Choose from fact"),
        ("POST", "/records", '{"text": "Hi", "at": "2024-03-01T09:00"}', 422, "timezone"),
        ("POST", "/records", '{"text": "Hi", "importance": NaN}', 422, "importance is nan"),
        ("POST", "/records", '{"text": "Hi", "kind": "\\ud800"}', 422, "kind"),
        ("POST", "/records", json.dumps({"text": "x" * 30_000}), 413, "the limit is 20,000"),
        ("POST", "/records", "{text", 422, "not JSON"),
        ("POST", "/records", "[" * 200_000, 400, "not JSON"),
        ("POST", "/messages", '{"messages": [{"role": "wizard", "content": "Hi"}]}', 422, "wizard"),
        ("POST", "/messages", json.dumps({"messages": ["Hi"] * 201}), 422, "at most 200 items"),
        ("POST", "/messages", '{"messages": 5}', 422, "5 is not a message"),
        ("POST", "/records", json.dumps({"text": "Hi", "tags": ["a"] * 101}), 422, "at most 100 items"),
        ("POST", "/restore", json.dumps({"ids": ["a"] * 10_001}), 422, "at most 10000 items"),
        ("GET", "/records?limit=9999", None, 422, "limit is '9999'"),
        ("GET", "/records?status=gone", None, 422, "'forgotten'"),
        ("GET", "/records?cursor=nan_1", None, 422, "Pass the `next`"),
        ("GET", "/records?cursor=1_x", None, 422, "Pass the `next`"),
        ("GET", "/records/fact-1", None, 404, "Take an id from"),
        ("GET", "/records/fact-1/history", None, 404, "Take an id from"),
        ("DELETE", "/records/nonsense", None, 404, "Take an id from"),
        ("GET", "/nothing", None, 404, "/docs lists them"),
    ]:
        response = api.request(method, ADA + path, content=body, headers={"Content-Type": "application/json"})
        assert (response.status_code, words in response.json()["detail"]) == (status, True), (path, response.text)
