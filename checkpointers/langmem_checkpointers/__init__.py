"""A LangGraph checkpointer that stores each message once."""

from langmem_checkpointers.reports import RetentionReport, ThreadInfo
from langmem_checkpointers.saver import CompactSaver

__all__ = ["CompactSaver", "RetentionReport", "ThreadInfo"]
