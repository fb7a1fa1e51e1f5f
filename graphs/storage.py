"""The store and the checkpointer that the server gives to every graph."""

import os

from langmem_checkpointers import CompactSaver
from langmem_nodes import QdrantStore

DATABASE = os.environ.get("LANGMEM_DATABASE", ".memory")

store = QdrantStore(DATABASE)
checkpointer = CompactSaver(DATABASE)
