"""The chat model for these graphs: OpenAI or a compatible server if one is set, else a stand-in that says so."""

import os
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

NO_MODEL = "No model is set (set OPENAI_API_KEY or OPENAI_BASE_URL)."


def configured_model() -> BaseChatModel | None:
    if not (os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")):
        return None
    from langchain_openai import ChatOpenAI

    # Local servers take any key, but the client insists on one.
    return ChatOpenAI(
        model=os.environ.get("OPENAI_MODEL") or "gpt-5-mini",
        api_key=os.environ.get("OPENAI_API_KEY") or "unused",
        base_url=os.environ.get("OPENAI_BASE_URL") or None,
    )


class NoModel(BaseChatModel):
    """Answers with the system prompt that a model would have been given."""

    @property
    def _llm_type(self) -> str:
        return "none"

    def bind_tools(self, tools: Any, **kwargs: Any) -> "NoModel":
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        system = "\n\n".join(message.text for message in messages if message.type == "system")
        text = f"{NO_MODEL} One would have been given the conversation and this:\n\n{system}"
        # `lc_source` marks a message as written by the program, so that it is not remembered as the assistant's.
        reply = AIMessage(text, additional_kwargs={"lc_source": "no_model"})
        return ChatResult(generations=[ChatGeneration(message=reply)])
