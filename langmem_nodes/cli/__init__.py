"""The `langmem-nodes` command."""
