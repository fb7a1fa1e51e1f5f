"""A run reads its thread once. What a node then changes in it, however far back, is still seen."""

import random

import numpy as np
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langmem_nodes._text.messages import BLOCK_END, BLOCK_START, HAS_BLOCK
from langmem_nodes._turn import transcript
from langmem_nodes._turn.run import RunInput

ASKED = "Where is my van?"


def thread(turns):
    return [
        kind(f"{kind.__name__} {n}", id=f"{kind.__name__}{n}")
        for n in range(turns)
        for kind in (HumanMessage, AIMessage)
    ]


def test_a_replaced_message_need_not_be_comparable():
    def result():
        return ToolMessage("Done", tool_call_id="1", artifact=np.zeros(3))

    messages, run = [result(), *thread(1)], RunInput({})
    transcript.messages_in(messages, "messages", run)
    messages[0] = result()
    assert transcript.messages_in(messages, "messages", run)[0] is messages[0]


def test_each_node_gets_what_a_fresh_reading_of_its_state_would_give():
    chance = random.Random(0)
    for _ in range(200):
        messages, run = [*thread(4), HumanMessage(ASKED, id="new")], RunInput({"messages": ASKED})
        run.note_first_state({"messages": messages.copy()})
        known = transcript.RunMessages(run, "messages")
        for step in range(4):
            added = chance.choice(
                [
                    HumanMessage(ASKED, id=f"copy{step}"),
                    HumanMessage(f"{BLOCK_START}old{BLOCK_END}{ASKED}", additional_kwargs={HAS_BLOCK: True}),
                    {"role": "assistant", "content": "As a dict"},
                    AIMessage("In the shed"),
                ]
            )
            at = chance.choice([len(messages), chance.randrange(len(messages))])
            messages[at : at + chance.randrange(3)] = [added]
            read = transcript.messages_in({"messages": messages}, "messages", run)
            assert read == transcript.messages_in({"messages": messages}, "messages")
            assert len(known.brought(read)) == sum(message.text == ASKED for message in read)
