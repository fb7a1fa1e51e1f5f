"""The graphs that langgraph.json serves to Studio. They are not installed with the package."""
