import json
import subprocess
import sys

import pytest
import redis
from langchain_core.documents import Document
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore

from langmem_checkpointers import CompactSaver
from langmem_nodes import InputError, SetupError
from langmem_nodes._repo import erasure
from langmem_nodes._repo.owner import Section
from tests.support.chat import Chat
from tests.turn.rig import Bot, on, who


def thread(saver, id):
    return saver.get_tuple({"configurable": {"thread_id": id}})


def test_nothing_is_left_in_any_tier_or_file(make_memory, tmp_path, redis_url, files_holding, stored):
    with CompactSaver(tmp_path / "memory") as saver:
        memory = make_memory(checkpointer=saver, settings={"tiers": {"redis_url": redis_url}})
        user, bo, chat = memory.user("zelda-q"), memory.user("bo"), Chat(memory, checkpointer=saver)
        for n in range(250):
            user.remember(
                f"Quuxolite sample {n} arrived", kind="event", at=memory._components.now().replace(year=1700 + n)
            )
            if n % 10 == 0:
                bo.remember(f"Parcel {n} came", kind="event")
        chat.say("I work at Quuxolite", user="zelda-q", thread="hers")
        chat.say("I like tea", user="bo", thread="his")
        memory.user("zelda-q", agent="planner").remember("Quuxolite plans are private")
        user.learn(situation="Quuxolite call", action="Waited", outcome="failure", lesson="Call Quuxolite early")
        user.add_documents([Document("The Quuxolite manual", id="manual")])
        user.note("Quuxolite note")
        user.set_topics(["Quuxolite"])
        user.forget(user.records(kinds="event")[0].id)
        user.context("Quuxolite")
        before = bo.records()
        assert files_holding("Quuxolite")

        report = user.erase()
        memory.flush()

        assert (report.records, report.messages, report.notes, report.threads) == (254, 2, 1, ["hers"])
        assert json.loads(json.dumps(report.to_json()))["complete"]
        assert redis.Redis.from_url(redis_url).keys() == []
        assert files_holding("Quuxolite") == files_holding("quuxolit") == files_holding("zelda-q") == []
        assert "zelda" not in stored(memory.store)
        assert user.recall("Quuxolite") == user.records(status=None) == []
        assert (memory.users(), bo.records()) == (["bo"], before)
        assert thread(saver, "his") and not thread(saver, "hers")


def test_a_thread_that_goes_on_is_not_saved_again(any_memory, stored):
    memory = any_memory()

    class Keeps(InMemorySaver):
        def delete_thread(self, thread_id):
            raise NotImplementedError

    chat, ada = Chat(memory, checkpointer=Keeps()), memory.user("ada")
    chat.say("I live in Oslo")
    report = ada.erase()
    assert (report.complete, report.threads_left) == (False, ["1"])
    assert "checkpointer" in report.not_reached[0]
    chat.say("I like tea")
    chat.say("I like hiking")
    assert "Oslo" not in stored(memory.store) + str(chat.prompts[1:])
    assert sorted(record.text for record in ada.records()) == ["I like hiking", "I like tea"]


@pytest.mark.parametrize("save", ["inline", "background"])
@pytest.mark.parametrize("saver", [None, InMemorySaver])
def test_an_erase_between_recall_and_saving(any_memory, saver, save, stored):
    memory, elsewhere = any_memory(settings={"save": save}), any_memory()
    memory.user("ada").remember("I like tea")

    def reply(_):
        elsewhere.user("ada").erase()
        return "You like tea."

    Chat(memory, checkpointer=saver and saver(), reply=reply).say("I live in Oslo")
    memory.flush()
    assert memory.users() == []
    assert all(word not in stored(memory.store) for word in ("Oslo", "tea", '"ada"'))


@pytest.mark.parametrize("whole", ["user", "tenant"])
@pytest.mark.parametrize("save", ["inline", "background"])
def test_an_erase_during_the_model_call(make_memory, scripted, save, whole, stored):
    def reply(_):
        memory.user("ada", tenant="acme").erase() if whole == "user" else memory.erase_tenant("acme")
        raise RuntimeError("and then the model failed")

    memory = make_memory(model=scripted(reply), settings={"save": save})
    Chat(memory).say("I live in Oslo", tenant_id="acme")
    memory.flush()
    assert all(word not in stored(memory.store) for word in ("Oslo", "acme"))


def test_an_erase_by_another_process(make_memory, tmp_path, stored):
    def extractor(messages):
        code = "import sys; from langmem_nodes import Memory; Memory(sys.argv[1]).user('ada').erase()"
        subprocess.run([sys.executable, "-c", code, str(tmp_path / "memory")], check=True)
        return [messages[0].text]

    memory = make_memory(extractor=extractor)
    (receipt,) = memory.user("ada").observe("I live in Oslo")
    assert receipt.action == "skipped" and "erased" in receipt.reason
    assert "Oslo" not in stored(memory.store)


def test_queued_saves_go(make_memory, scripted, stored):
    memory = make_memory(model=scripted(RuntimeError("down")))
    Chat(memory).say("I live in Oslo")
    assert memory.user("ada").erase().jobs == 1
    memory.flush()
    assert all(word not in stored(memory.store) for word in ("Oslo", '"ada"'))


def test_buffered_access_counts_go(memory, ada):
    ada.remember("I like tea")
    ada.context("tea")
    ada.erase()
    id = ada.remember("I like tea").record.id
    memory.flush()
    assert ada.get(id).access_count == 0


def test_a_first_write_that_a_tenants_erase_cannot_see_is_undone(make_memory):
    memory = make_memory(InMemoryStore())
    scope = memory.user("new", tenant="acme")._scope
    with pytest.raises(erasure.ErasedError), erasure.edit(scope, erasure.epoch(scope)) as draft:
        draft.set_value(Section.THREADS, "key", {"thread_id": "t"})
        memory.erase_tenant("acme")
    assert memory.users(tenant="acme") == []


async def test_erasing_a_tenant(any_memory, stored):
    saver = InMemorySaver()
    memory = any_memory(checkpointer=saver)
    for tenant in ("acme", "acme2"):
        memory.shared(tenant=tenant).add_documents([Document(f"Rules of {tenant}.")])
        memory.user("bo", tenant=tenant).note("A note")
        await Chat(memory, checkpointer=saver).asay("I like tea", tenant_id=tenant, thread=f"t{len(tenant)}")
    report = await memory.aerase_tenant("acme")
    assert (report.complete, report.records, report.notes, report.threads) == (True, 2, 1, ["t4"])
    assert "acme" not in stored(memory.store).replace("acme2", "")
    assert len(memory.user("ada", tenant="acme2").records()) == 2 and thread(saver, "t5")
    with pytest.raises(InputError, match="tenant"):
        memory.erase_tenant(None)


def test_an_agents_scope_and_the_shared_one_erase_only_their_own(any_memory):
    memory = any_memory()
    scopes = [memory.user("ada", agent="planner"), memory.user("ada"), memory.shared()]
    for scope, text in zip(scopes, ("I like tea", "I live in Oslo", "The office opens at 9"), strict=True):
        scope.remember(text)
    assert scopes[0].erase().records == scopes[2].erase().records == 1
    assert [record.text for record in scopes[0].records()] == ["I live in Oslo"]


def test_a_thread_shared_with_another_user_is_deleted_only_by_name(any_memory):
    saver = InMemorySaver()
    memory = any_memory(checkpointer=saver, settings={"shared_threads": True})
    chat = Chat(memory, checkpointer=saver)
    chat.say("I live in Oslo", user="ada")
    chat.say("I like tea", user="bo")
    assert memory.user("ada").erase().threads_left == ["1"]
    assert thread(saver, "1")
    chat.say("Any news?", user="bo")
    assert "Oslo" not in str(chat.prompts[-1]) and "I like tea" in str(chat.prompts[-1])
    assert memory.user("ada").erase(thread_ids="1").threads == ["1"]
    assert len(memory.user("bo").records()) == 1


@pytest.mark.parametrize("restarted", [False, True])
def test_the_threads_in_the_folder_go_with_no_checkpointer_given(make_memory, tmp_path, restarted):
    folder = tmp_path / "memory"
    with CompactSaver(folder) as saver:
        chat = Chat(memory := make_memory(folder), checkpointer=saver)
        chat.say("I'm allergic to peanuts")
        chat.say("I like tea", user="bo", thread="2")
        if restarted:
            memory.close()
        report = (make_memory(folder) if restarted else memory).user("ada").erase()
        assert (report.complete, report.threads) == (True, ["1"])
        assert not [path for path in folder.rglob("*") if path.is_file() and b"peanuts" in path.read_bytes()]
        assert [each.thread_id for each in saver.list_threads()] == ["2"]
        chat.say("Suggest a snack")
        assert "peanuts" not in str(chat.prompts[-1])


def test_a_saver_that_a_graph_has_run_with_is_reached_and_an_unknown_one_is_named(make_memory, tmp_path):
    here, elsewhere = InMemorySaver(), InMemorySaver()
    with make_memory(tmp_path) as other_process:
        Chat(other_process, checkpointer=elsewhere).say("I live in Oslo", thread="far")
    Chat(memory := make_memory(tmp_path), checkpointer=here).say("I like tea", thread="near")
    report = memory.user("ada").erase()
    assert (report.threads, report.threads_left, report.complete) == (["near"], ["far"], False)
    assert thread(elsewhere, "far") and not thread(here, "near")
    chat = Chat(memory, checkpointer=elsewhere)
    chat.say("Where do I live?", thread="far")
    assert "Oslo" not in str(chat.prompts)


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("how", ["graph", "observed", "restarted"])
def test_another_graphs_thread_of_the_same_id_stays(make_memory, tmp_path, how, durability):
    memory, hers, others = make_memory(tmp_path), InMemorySaver(), InMemorySaver()
    unrelated = StateGraph(MessagesState).add_node("echo", lambda state: None).add_edge(START, "echo")
    with CompactSaver(tmp_path) as beside:
        for saver in (others, beside):
            unrelated.compile(checkpointer=saver).invoke({"messages": "Build 7 has passed"}, on("1"))
        if how == "observed":
            memory.user("ada").observe("I'm allergic to peanuts", thread_id="1")
        else:
            graph = Bot(memory, hers, state=MessagesState).graph
            graph.invoke({"messages": "I'm allergic to peanuts"}, on("1"), context=who("ada"), durability=durability)
        memory = make_memory(tmp_path) if how == "restarted" else memory
        for number, saver in enumerate((others, hers)):
            Bot(memory, saver).say("Hello", "bo", f"bo-{number}")
        assert memory.user("ada").erase().complete == (how != "observed")
        assert thread(others, "1") and thread(beside, "1") and not thread(hers, "1")


@pytest.mark.parametrize("erased", ["ada", "bo"])
def test_a_run_that_outlasts_the_erase_leaves_no_thread(make_memory, tmp_path, files_holding, erased):
    with CompactSaver(tmp_path) as saver:
        bot = Bot(memory := make_memory(tmp_path), saver)
        bot.say("I'm allergic to peanuts")
        bot.say("Delete my account", then=memory.user(erased).erase)
        assert bool(thread(saver, "1")) == bool(files_holding("peanuts")) == (erased != "ada")


def test_a_pause_outlasts_an_erase_and_names_nobody(any_memory, stored):
    memory = any_memory()
    ada, bo = memory.user("ada"), memory.user("bo")
    ada.pause()
    assert all(user.erase().complete for user in (ada, ada, bo))
    assert ada.is_paused() and not bo.is_paused() and memory.users() == [] and ":ada" not in stored(memory.store)
    Chat(memory).say("I'm allergic to peanuts")
    assert ada.records() == []
    ada.resume()
    ada.erase()
    assert ada.observe("I live in Oslo")[0].action == "saved"


def test_a_failing_checkpointer_is_reported_and_the_rest_is_erased(make_memory):
    class Down(InMemorySaver):
        def delete_thread(self, thread_id):
            raise ConnectionError("refused")

    memory = make_memory(InMemoryStore(), checkpointer=Down())
    memory.user("ada").observe("I like tea", thread_id="t")
    report = memory.user("ada").erase()
    assert (report.threads_left, memory.users()) == (["t"], [])
    assert "refused" in report.not_reached[0]
    with pytest.raises(SetupError, match="checkpointer"):
        make_memory(InMemoryStore(), checkpointer="a folder")


@pytest.mark.parametrize("whole", ["user", "tenant"])
def test_many_threads_go_while_another_worker_has_the_folder_open(make_memory, tmp_path, files_holding, whole):
    with CompactSaver(tmp_path / "memory") as saver:
        memory, other = make_memory(checkpointer=saver), make_memory()
        chat = Chat(memory, checkpointer=saver)
        for id in "abc":
            chat.say(f"I work at Quuxolite {id}", thread=id, tenant_id="acme")
        assert other.user("ada", tenant="acme").recall("Quuxolite")
        report = memory.erase_tenant("acme") if whole == "tenant" else memory.user("ada", tenant="acme").erase()
        assert (report.complete, report.threads) == (True, ["a", "b", "c"])
        assert files_holding("Quuxolite") == files_holding("quuxolit") == list(saver.list(None)) == []
        assert other.user("ada", tenant="acme").recall("Quuxolite") == []


def test_a_saver_that_cannot_prune_deletes_thread_by_thread(make_memory):
    class Plain(InMemorySaver):
        def prune(self, thread_ids, *, strategy="keep_latest"):
            raise NotImplementedError

    saver = Plain()
    memory = make_memory(InMemoryStore(), checkpointer=saver)
    for id in "ab":
        Chat(memory, checkpointer=saver).say("I like tea", thread=id)
    assert memory.user("ada").erase().threads == ["a", "b"] and list(saver.list(None)) == []
