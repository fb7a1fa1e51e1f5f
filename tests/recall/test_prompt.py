from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI

from langmem_nodes import Settings
from langmem_nodes._recall.history import MessageCounter
from langmem_nodes._recall.prompt import Layout, build
from langmem_nodes._recall.query import Query, from_messages
from langmem_nodes._recall.renderer import KNOWN, Line
from langmem_nodes._text.tokens import counter

LINES = [Line(KNOWN, f"- “Locker {n} holds the spare keys”", (n,), ids=(str(n),)) for n in range(300)]


def prompt(messages, budget=4000, lines=(), system="Be brief.", trim=True, **recall):
    settings = Settings(max_tokens=budget, recall=recall)
    return build(Layout(messages, system, settings, counter(), trim), lines)


def calling(*ids):
    return AIMessage("", tool_calls=[{"name": "look", "args": {"n": id}, "id": id} for id in ids])


@st.composite
def conversations(draw):
    """With lost, repeated, late and stray results, and system messages anywhere."""
    messages = []
    for n, kind in enumerate(draw(st.lists(st.sampled_from("hhaccos"), max_size=14))):
        words = f"m{n} " + "word " * draw(st.integers(0, 60))
        if kind == "c":
            ids = [f"{n}-{i}" for i in range(draw(st.integers(1, 3)))]
            late = [HumanMessage(words)] * draw(st.integers(0, 1))
            results = [ToolMessage(words, tool_call_id=id) for id in draw(st.lists(st.sampled_from(ids), max_size=4))]
            messages += [calling(*ids), *late, *results]
        elif kind == "o":
            messages.append(ToolMessage(words, tool_call_id="stray"))
        else:
            messages.append({"h": HumanMessage, "a": AIMessage, "s": SystemMessage}[kind](words))
    return [*messages, HumanMessage("And now?")]


@given(conversations(), st.integers(1, 1500), st.integers(0, 80))
def test_every_prompt_is_valid_and_within_its_shares(messages, budget, lines):
    built = prompt(messages, budget, LINES[:lines])
    system, *rest = built.messages
    assert system.type == "system" and system.text.startswith("Be brief.")
    assert rest[0].type == "human" and rest[-1] is messages[-1]
    waiting = set()
    for message in rest:
        assert message.type != "system"
        if message.type == "tool":
            waiting.remove(message.tool_call_id)
        else:
            assert not waiting
            waiting = {call["id"] for call in getattr(message, "tool_calls", ())}
    tokens = built.report["tokens"]
    assert tokens["total"] == MessageCounter(counter(), Settings().recall).tokens(built.messages)
    assert tokens["history"] <= 0.6 * budget
    assert tokens["history"] + tokens["memory"] <= 0.8 * budget
    if tokens["total"] > budget:
        assert built.report["over_budget"] and tokens["history"] == 0 and tokens["memory"] <= 0.2 * budget


@given(conversations(), st.integers(1, 1500), st.integers(0, 80), st.sampled_from(["system", "turn"]), st.booleans())
def test_a_tool_loop_only_appends(messages, budget, lines, placement, trim):
    def sent(*steps):
        built = prompt([*messages, *steps], budget, LINES[:lines], trim=trim, placement=placement)
        if trim and built.report["over_budget"] and not steps:
            assert built.report["tokens"]["history"] == 0
        return [(message.type, message.content) for message in built.messages]

    assert sent(calling("x"), ToolMessage("row " * 400, tool_call_id="x"))[:-2] == sent()


@pytest.mark.parametrize("system", ["Be brief.", "Follow this rule. " * 500])
@pytest.mark.parametrize("tools", [False, True])
def test_history_is_cut_in_large_steps_however_the_block_and_the_question_vary(system, tools):
    messages, starts, sizes = [], [], []
    for n in range(80):
        messages.append(HumanMessage(f"Question {n} " + "word " * (n * 7 % 20)))
        built = prompt(messages, lines=LINES[: 70 + n * 13 % 90], system=system)
        starts.append([message.id or id(message) for message in built.messages[1:3]])
        sizes.append(built.report["tokens"]["history"])
        messages += [calling(str(n)), ToolMessage("row " * 20, tool_call_id=str(n))] * tools
        messages.append(AIMessage("word " * (30 + n * 11 % 40)))
    cuts = sum(first != later for first, later in pairwise(starts[1:]))
    turns_that_fit = max(sizes) / MessageCounter(counter(), Settings().recall).tokens(messages) * 80
    assert 2 <= cuts <= 80 / (turns_that_fit * 0.4)
    assert min(sizes[40:]) >= 0.4 * max(sizes)


@pytest.mark.parametrize("trim", [True, False])
@pytest.mark.parametrize(
    "thought",
    [
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
        {"type": "redacted_thinking", "data": "d"},
        {"type": "reasoning", "reasoning": "Hm.", "extras": {"signature": "s"}},
        {"type": "reasoning_content", "reasoning_content": {"text": "Hm.", "signature": "s"}},
        {"type": "non_standard", "value": {"type": "redacted_thinking", "data": "d"}},
    ],
)
def test_thinking_is_kept_only_in_the_current_turn(thought, trim):
    def turn(id):
        call = calling(id).model_copy(update={"content": [thought]})
        return [HumanMessage("Look"), call, ToolMessage("ok", tool_call_id=id)]

    messages = [*turn("1"), AIMessage([thought, "Done"]), HumanMessage("Hm?"), AIMessage([thought]), *turn("2")]
    _, *sent = prompt(messages, trim=trim).messages
    assert [message.content for message in sent[:-3]] == ["Look", "", "ok", ["Done"], "Hm?"]
    assert sent[1].tool_calls and sent[-3:] == messages[-3:] and messages[1].content == [thought]


def test_a_system_message_in_the_middle_of_a_turn_ends_the_thinking_before_it():
    first, second = (calling(id).model_copy(update={"content": [{"type": "thinking", "thinking": id}]}) for id in "12")
    results = [ToolMessage("ok", tool_call_id=id) for id in "12"]
    sent = prompt([HumanMessage("Look"), first, results[0], SystemMessage("Hurry."), second, results[1]]).messages
    assert (sent[2].content, sent[4].content) == ("", second.content)


@pytest.mark.parametrize("searched", [False, True])
def test_openai_is_never_sent_an_item_id_without_its_reasoning(searched):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    call = {"type": "function_call", "id": "fc_1", "call_id": "1", "name": "look", "arguments": "{}"}
    standard = {"type": "tool_call", "id": "2", "name": "look", "args": {}, "extras": {"item_id": "fc_2"}}
    search = [{"type": "web_search_call", "id": "ws_1", "status": "completed"}] * searched
    messages = [HumanMessage("Look")]
    for id, block in (("1", call), ("2", standard)):
        messages += [calling(id).model_copy(update={"content": [reasoning, block]}), ToolMessage("ok", tool_call_id=id)]
    messages += [AIMessage([reasoning, *search, {"type": "text", "text": "Done", "id": "msg_1"}]), HumanMessage("So?")]
    items = ChatOpenAI(api_key="unused", use_responses_api=True)._get_request_payload(prompt(messages).messages)[
        "input"
    ]
    assert [item["id"] for item in items if "id" in item] == ["rs_1", "ws_1", "msg_1"] * searched
    assert [item["call_id"] for item in items if "call_id" in item] == ["1", "1", "2", "2"]


@pytest.mark.parametrize("placement", ["system", "turn"])
def test_a_long_thread_is_read_from_its_end_and_its_cuts_stay_put(placement):
    thread = [SystemMessage("Answer in Welsh.")]
    for n in range(330):
        thread += [HumanMessage(f"question {n}"), calling(str(n)), ToolMessage("found", tool_call_id=str(n))]
        thread.append(AIMessage(f"answer {n}"))
    counted, starts = [], []

    def count(text):
        counted.append(text)
        return counter()(text)

    for end in range(1002, len(thread), 4):
        counted.clear()
        built = build(Layout(thread[:end], None, Settings(recall={"placement": placement}), count, True), ())
        system, *history, _ = built.messages
        assert system.text == "Answer in Welsh." and history == thread[end - 1 - len(history) : end - 1]
        assert history[0].type == "human" and 1200 < built.report["tokens"]["history"] <= 2400
        assert built.report["messages_left_out"] == end - 2 - len(history)
        assert "question 0" not in counted
        starts.append(end - len(history))
    assert starts == sorted(starts) and len(set(starts)) <= 8


def test_a_huge_question_survives_and_memory_keeps_its_floor():
    question = HumanMessage("line " * 9000)
    built = prompt([HumanMessage("Hi"), AIMessage("Hello"), question], lines=LINES)
    assert built.messages[1:] == [question]
    assert 700 < built.report["tokens"]["memory"] <= 800
    assert built.report["over_budget"]


def test_a_huge_result_survives_and_moves_nothing_before_it():
    asked = [HumanMessage("Hi"), AIMessage("Hello"), HumanMessage("Read the log")]
    steps = [calling("1"), ToolMessage("line " * 9000, tool_call_id="1")]
    built = prompt([*asked, *steps], lines=LINES)
    assert [m.content for m in built.messages] == [m.content for m in (*prompt(asked, lines=LINES).messages, *steps)]
    assert built.report["over_budget"]


def test_a_fact_appears_once_its_message_is_trimmed_away():
    said = HumanMessage("I keep bees " + "and so on " * 40, id="1")
    lines = [Line(KNOWN, "- “I keep bees”", said=("user", "1", "I keep bees"))]
    for budget in (4000, 150):
        built = prompt([said, AIMessage("Nice"), HumanMessage("Any tips?")], budget, lines)
        assert sum(message.text.count("I keep bees") for message in built.messages) == 1


def test_an_image_is_passed_on_and_not_counted_as_text():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 50_000}}
    messages = [HumanMessage([{"type": "text", "text": "My shed"}, image]), AIMessage("Nice"), HumanMessage("Colour?")]
    built = prompt(messages)
    assert built.messages[1:] == messages
    assert built.report["tokens"]["total"] < 600


def test_arguments_that_cannot_be_counted_do_not_end_the_turn():
    call = calling("1")
    call.tool_calls[0]["args"]["self"] = call.tool_calls[0]["args"]
    built = prompt([HumanMessage("Look"), call, ToolMessage("ok", tool_call_id="1")])
    assert built.messages[2] is call and built.report["over_budget"]


def test_system_blocks_keep_their_cache_marks():
    block = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
    first, memory = prompt([HumanMessage("Hi")], lines=LINES[:1], system=SystemMessage([block])).messages[0].content
    assert first == block and "Locker 0" in memory["text"]


def test_old_results_are_shortened_only_on_request():
    result = ToolMessage("row " * 500, tool_call_id="1")
    messages = [HumanMessage("Look"), calling("1"), result, AIMessage("Done"), HumanMessage("Thanks")]
    assert prompt(messages).messages[3] == result
    assert counter()(prompt(messages, tool_result_tokens=30).messages[3].text) <= 30


def test_without_trimming_history_is_left_alone():
    messages = [AIMessage("word " * 5000), HumanMessage("Hi")]
    assert prompt(messages, lines=LINES[:3], trim=False).messages[1:] == messages


@pytest.mark.parametrize(
    ("text", "borrows"),
    [("and the cheaper one?", True), ("Why?", True), ("А подешевле?", True), ("What is the capital of Peru?", False)],
)
def test_only_a_follow_up_borrows(text, borrows):
    query = from_messages([HumanMessage("Compare the two espresso machines"), AIMessage("Sure."), HumanMessage(text)])
    assert ("espresso" in query.text) == borrows


@pytest.mark.parametrize(
    ("asked", "subject"),
    [
        ("Where is Mark's bike?", "is my bike"),
        ("Where did Ana Lopez study?", "I study"),
        ("mark the date for Anastasia", "mark the date for Anastasia"),
        ("Who is Mark?", "Who is Mark?"),
        ("小明住在哪里", "住在哪里"),
        ("Can you remind me of the hotel from our last conversation", "the hotel"),
    ],
)
def test_the_subject_leaves_out_speakers_and_the_asking(asked, subject):
    assert Query(asked).subject(["Mark", "Ana Lopez", "小明"]) == subject
