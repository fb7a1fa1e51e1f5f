from examples.flood import simulate
from langmem_nodes import Memory


def test_the_same_seed_gives_the_same_contexts(tmp_path):
    first, again, other = (list(simulate(tmp_path / name, 2, 4, seed)) for name, seed in [("a", 1), ("b", 1), ("c", 2)])
    assert first == again
    assert first != other
    contexts = first[-1][-1]
    assert "a flood did" in contexts["household-0"]
    assert "The premium is 1,000" in contexts["household-0"]
    assert "loss ratio was" in contexts["insurer"]
    assert "loss ratio was" not in contexts["household-0"] + contexts["government"]
    with Memory(tmp_path / "a") as memory:
        events = memory.user("government").records(kinds=["event"])
    assert [event.importance for event in events] == [0.9 if flooded else 0.7 for _, flooded, *_ in first]


def test_each_agents_events_are_capped_and_flood_damage_stays(tmp_path):
    years = list(simulate(tmp_path, 2, 5, 1, max_events=3))
    assert "a flood did" in years[-1][-1]["household-0"]
    with Memory(tmp_path) as memory:
        assert [len(memory.user(agent).records(kinds=["event"])) for agent in memory.users()] == [3] * 4
