"""One turn of a running graph: whose it is, and what was recalled for it."""

from langmem_nodes._turn import loops

loops.install()
