from langmem_nodes import Memory


def test_deciding_against_an_idea_retires_that_musing_alone(tmp_path):
    with Memory(tmp_path) as memory:
        ada = memory.user("ada")
        for text in ("I'm thinking of getting a tandem", "I'm thinking of getting a kayak"):
            ada.observe(text)
        ada.observe("I decided against the tandem")
        assert {record.text: record.status for record in ada.records(status=None)} == {
            "I'm thinking of getting a tandem": "superseded",
            "I'm thinking of getting a kayak": "pending",
            "I decided against the tandem": "active",
        }
