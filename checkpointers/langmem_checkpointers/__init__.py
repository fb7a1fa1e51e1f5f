"""A LangGraph checkpointer that stores each message once."""
