"""The field index is made when a filter needs it, and no answer depends on how far it has come."""

import random

from langgraph.store.base import PutOp

from langmem_nodes import Memory
from langmem_nodes._store import field_index, listing, reader, schema
from langmem_nodes.errors import UnavailableError
from tests.store.helpers import keys

NS = ("users", "ada")


def entries(store):
    with schema.reading(store._database) as sql:
        return sql.rows("SELECT COUNT(*) FROM langmem_fields")[0][0]


def fill(store, count):
    store.batch([PutOp(NS, str(n), {"n": n}) for n in range(count)])


def test_only_a_filter_that_reads_many_items_makes_it(open_store):
    store = open_store()
    fill(store, 50)
    assert (keys(store.search(NS, filter={"n": 49})), entries(store)) == (["49"], 0)
    fill(store, 300)
    assert (len(store.search(NS, limit=999)), entries(store)) == (300, 0)
    assert (keys(store.search(NS, filter={"n": 299})), entries(store)) == (["299"], 300)
    fill(store, 301)
    assert entries(store) == 301


def test_a_memory_has_it_for_records_from_the_start(open_store):
    with Memory(store=open_store()) as memory:
        memory.user("ada").remember("The van is blue")
        assert entries(memory.store) > 0


def test_a_database_that_cannot_be_written_to_is_still_filtered(open_store, monkeypatch):
    def refuse(*_):
        raise UnavailableError("The disk is full")

    store = open_store()
    store.batch([PutOp(NS, str(n), {"text": "fox", "n": n}) for n in range(150)])
    monkeypatch.setattr(field_index, "_extend", refuse)
    for query in (None, "fox"):
        assert keys(store.search(NS, query=query, filter={"n": 149})) == ["149"]
    assert entries(store) == 0


def test_any_writes_between_builds_that_are_cut_short(database, open_store, monkeypatch):
    def cut_short(_):
        if chance.random() < 0.7:
            raise UnavailableError("Cut short")

    monkeypatch.setattr(reader, "SCANNED_WITHOUT_INDEX", 4)
    monkeypatch.setattr(field_index, "_ITEMS_AT_ONCE", 3)
    monkeypatch.setattr(field_index, "sleep", cut_short)
    chance, store, held = random.Random(0), open_store(database), {}
    for step in range(40):
        puts = {}
        for _ in range(6):
            address = (("users", str(chance.randrange(1 + step // 10))), str(chance.randrange(20)))
            puts[address] = chance.choice([None, *({"text": "fox", "n": n} for n in range(4))])
        store.batch([PutOp(*address, value) for address, value in puts.items()])
        held = {address: value for address, value in (held | puts).items() if value}
        wanted, query = chance.randrange(4), chance.choice([None, "fox"])
        found = store.search(
            ("users",), query=query, filter={"n": chance.choice([wanted, {"$gte": wanted, "$lte": wanted}])}, limit=99
        )
        assert sorted((item.namespace, item.key) for item in found) == sorted(
            address for address, value in held.items() if value["n"] == wanted
        )
    monkeypatch.setattr(field_index, "sleep", lambda _: None)
    assert listing.counts(store._database, store.list_namespaces(), "text", ["fox"]) == [len(held)]
    assert entries(store) == 2 * len(held)
