"""A chat model that says what it is told to."""

import asyncio
import json
import time
from contextlib import contextmanager
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field


class ScriptedModel(BaseChatModel):
    """Gives its replies in turn, then repeats the last.

    A reply is a string, a dict or list (sent as JSON), an `AIMessage`, an exception (raised), or a function from
    the prompt's text to one of those.
    """

    replies: list[Any] = Field(default_factory=lambda: ["Noted."])
    delay: float = 0
    prompts: list[str] = Field(default_factory=list)
    """The text of each call so far."""
    waiting: list[None] = Field(default_factory=list)
    most_at_once: int = 0

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        prompt, reply = self._next(messages)
        with self._counted():
            time.sleep(self.delay)
        return _result(prompt, reply)

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        prompt, reply = self._next(messages)
        with self._counted():
            await asyncio.sleep(self.delay)
        return _result(prompt, reply)

    @contextmanager
    def _counted(self):
        self.waiting.append(None)
        self.most_at_once = max(self.most_at_once, len(self.waiting))
        try:
            yield
        finally:
            self.waiting.pop()

    def _next(self, messages):
        prompt = "\n\n".join(message.text for message in messages)
        self.prompts.append(prompt)
        return prompt, self.replies[min(len(self.prompts), len(self.replies)) - 1]


def _result(prompt, reply):
    reply = reply(prompt) if callable(reply) else reply
    if isinstance(reply, BaseException):
        raise reply
    if not isinstance(reply, AIMessage):
        text = reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)
        read, written = len(prompt) // 4, len(text) // 4
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        reply = AIMessage(text, usage_metadata=usage)
    return ChatResult(generations=[ChatGeneration(message=reply.model_copy())])


def memories(*items):
    """An extraction answer. An item is `(text, quote)`, optionally followed by a dict of other fields."""
    return {"memories": [{"text": text, "quote": quote, **(more[0] if more else {})} for text, quote, *more in items]}


def pairs(prompt):
    """The pairs in a judging prompt; none in any other."""
    return [json.loads(line) for line in prompt.splitlines() if line.startswith('{"pair"')]
