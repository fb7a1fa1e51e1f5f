"""`make demo`: five turns with the chatbot, each in a process of its own, on one temporary folder."""

import subprocess
import sys
import tempfile
import textwrap

TURNS = [
    ("Ada mentions an allergy and a city", "ada", "monday", "Hi! I'm allergic to peanuts, and I live in Oslo."),
    ("A new process and a new thread: both are in the prompt", "ada", "tuesday", "Where should I go for dinner?"),
    ("Ada moves", "ada", "friday", "Big news: I moved to Lima."),
    ("The old city has given way", "ada", "saturday", "What should I do in my city this weekend?"),
    ("Another user sees none of it", "bo", "sunday", "Where should I go for dinner?"),
]


def show(label: str, text: str) -> None:
    print(f"  {label:<10}{textwrap.indent(text, ' ' * 12).lstrip()}")


def turn(folder: str, user: str, thread: str, text: str) -> None:
    from langchain_core.callbacks import BaseCallbackHandler

    from graphs.chatbot import build
    from graphs.model import NO_MODEL, configured_model
    from langmem_checkpointers import CompactSaver
    from langmem_nodes import Memory

    class ShowPrompt(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, *, metadata, **kwargs):
            if metadata["langgraph_node"] == "agent":
                show("prompt", "\n".join(f"[{message.type}] {message.text}" for message in messages[0]))

    model = configured_model()
    with Memory(folder, model=model) as memory, CompactSaver(folder) as saver:
        graph = build(memory, model).compile(store=memory.store, checkpointer=saver)
        show(user, text)
        config = {"configurable": {"thread_id": thread}, "callbacks": [ShowPrompt()]}
        state = graph.invoke({"messages": text}, config, context={"user_id": user})
    show("reply", state["messages"][-1].text if model else f"{NO_MODEL} One would have been given the prompt above.")
    saved = state["memory_saved"]["default"]
    if error := state["memory_context"]["default"].get("error") or saved.get("error"):
        sys.exit(error)
    for receipt in saved["receipts"]:
        what = " ".join(filter(None, [receipt["action"], receipt.get("kind")]))
        text = f"{receipt['text']!r}. " if receipt["text"] else ""
        show("receipt", f"{what}: {text}{receipt['reason']}")


def main() -> None:
    from langmem_nodes import LangmemNodesError, LocalEmbeddings

    try:
        LocalEmbeddings().load()
    except LangmemNodesError as error:
        sys.exit(str(error))
    with tempfile.TemporaryDirectory() as folder:
        for number, (title, *said) in enumerate(TURNS, start=1):
            print(f"\n{number}. {title}", flush=True)
            if code := subprocess.run([sys.executable, "-m", "graphs.demo", folder, *said]).returncode:
                sys.exit(code)


if __name__ == "__main__":
    turn(*sys.argv[1:]) if sys.argv[1:] else main()
