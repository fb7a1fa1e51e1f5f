"""Memory for `create_agent`, as middleware. Needs the `langchain` extra, and no key: the model is scripted."""

import tempfile
from itertools import repeat

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel

from langmem_nodes import Memory, MemoryContext
from langmem_nodes.middleware import MemoryMiddleware

model = GenericFakeChatModel(messages=repeat("Noted."))  # Use your own, such as "openai:gpt-5-mini".

with tempfile.TemporaryDirectory() as folder, Memory(folder) as memory:
    agent = create_agent(model, middleware=[MemoryMiddleware(memory)], context_schema=MemoryContext)

    first = agent.invoke({"messages": "I'm vegetarian"}, context={"user_id": "ada"})
    print("Saved:", *first["memory_saved"]["default"]["receipts"])

    second = agent.invoke({"messages": "What should I cook tonight?"}, context={"user_id": "ada"})
    print("Recalled:", second["memory_recalled"]["default"])
