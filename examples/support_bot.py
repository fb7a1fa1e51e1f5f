"""One support bot for two shops. Each shop has its own documents and customers, and nothing crosses."""

import tempfile

from langchain_core.documents import Document
from langgraph.graph import START, StateGraph

from langmem_nodes import Memory, MemoryContext, MemoryState, auto_save, context_assemble

POLICIES = {
    "bikes": "You can return a bike within 30 days for a full refund, if it has not been ridden.",
    "books": "You can return a book within 14 days for store credit. E-books are not refunded.",
}

with tempfile.TemporaryDirectory() as folder, Memory(folder) as memory:
    for shop, policy in POLICIES.items():
        memory.shared(tenant=shop).add_documents([Document(policy, id="returns", metadata={"source": "returns.md"})])

    def agent(state: MemoryState):
        prompt = memory.prompt(state, system="Answer from the shop's documents, and name the source.")
        print(*(f"[{message.type}] {message.text}" for message in prompt), sep="\n", end="\n\n")
        return {"messages": [("ai", "Noted.")]}

    builder = StateGraph(MemoryState, context_schema=MemoryContext)
    builder.add_sequence([context_assemble(memory), agent, auto_save(memory)])
    graph = builder.add_edge(START, "context_assemble").compile()

    # Customer 7 of one shop is not customer 7 of the other.
    for shop, text in [
        ("bikes", "My order number is B-2210"),
        ("bikes", "Can I return my order for a refund?"),
        ("books", "Can I return my order for a refund?"),
    ]:
        print(f"--- {shop}")
        graph.invoke({"messages": text}, context={"tenant_id": shop, "user_id": "7"})
