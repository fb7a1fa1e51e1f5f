import pytest

CASES = """
budget: 300
documents: {returns.md: Items may be returned within 30 days.}
users:
  - user: ada
    threads:
      - at: 2024-03-01
        messages: [I live in Oslo, {role: Assistant, text: The spare key is under the fern.}]
      - messages: [I moved to Lima]
    questions:
      - {text: "Where do I live?", evidence: Lima, kind: facts}
      - {text: "Where did you say the key is?", evidence: [under the fern], kind: chat}
      - {text: "Can items be returned?", evidence: [30 days, a full refund], kind: documents}
      - {text: hi, forbidden: Lima, kind: chat}
"""


@pytest.fixture
def cases(tmp_path):
    (tmp_path / "cases.yaml").write_text(CASES, encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "cases.yaml"


def test_it_gives_a_score_and_each_miss_with_its_reason_and_fails_under_the_floor(cli, cases, tmp_path):
    result = cli("eval", cases, "--floor", "90")
    assert result.code == 1 and "62.5, under the floor of 90" in result.err
    assert "a full refund" in result.out and "No record, message or document has these words." in result.out
    assert "It is forbidden" in result.out
    assert not (tmp_path / ".memory").exists()


def test_two_set_ups_side_by_side(cli, cases, tmp_path):
    (tmp_path / "other.toml").write_text("[tiers]\nsession = false\n")
    result = cli("eval", cases, "--against", tmp_path / "other.toml", "--floor", "60", "--json")
    assert result.code == 0 and result.json["kinds"] == {"chat": 50, "documents": 50, "facts": 100}
    assert result.json["against"]["kinds"]["chat"] == 0 and 0 < result.json["tokens"] <= 300


def test_only_whole_words_of_what_is_remembered_count(cli, cases):
    question = "{text: Where is my party, evidence: ['15', art, data, 150 main], forbidden: [ain]}"
    cases.write_text(f"users: [{{threads: [{{messages: [My party is at 150 Main Street]}}], questions: [{question}]}}]")
    assert [miss["text"] for miss in cli("eval", cases, "--json").json["misses"]] == ["15", "art", "data"]


def test_an_old_value_may_be_shown_only_with_its_mark(cli, cases):
    cases.write_text("""
users:
  - threads:
      - {at: 5 June 2025, messages: [human: I live in Oslo. Tell me about fjord saunas., ai: Try the Tern.]}
      - {at: , messages: [{role: user, content: I moved to Lima}]}
    questions:
      - {text: What did I ask you about fjord saunas, evidence: Oslo, outdated: Oslo, kind: marked}
      - {text: Where do I live, outdated: Lima, kind: current}
""")
    result = cli("eval", cases, "--json").json
    assert result["kinds"] == {"marked": 100, "current": 0}
    assert [(miss["text"], "not marked" in miss["reason"]) for miss in result["misses"]] == [("Lima", True)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("users: [{questions: [{text: hi}]}]", "at users 1 questions 1: give it `evidence`"),
        ("users: [{questions: [{text: hi, evidense: x}]}]", "evidense"),
        ("users: [{questions: [{question: hi, evidence: x}]}]", "questions 1 question: there is no such key"),
        ("users: [{questions: [{text: hi, evidence: '?'}]}]", "no letters or digits"),
        ("now: 01/02/2024\nusers: [{questions: [{text: hi, evidence: x}]}]", "at now"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("users: [", "cannot be read"),
        ("users:\n- questions: [{text: Why?, evidence: x}]", "at line 2"),
        ("users: [{questions: [{text: ' ', forbidden: x}]}]", "text: it is empty"),
        ("", "at the top"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(cli, cases, text, message):
    cases.write_text(text)
    result = cli("eval", cases)
    assert result.code == 2 and message in " ".join(result.err.split())
