"""Long-term memory for LangGraph apps."""
