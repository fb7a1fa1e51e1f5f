"""Settings for ranking and for the prompt's budget."""

from langmem_nodes.settings.group import Group, Share


class RecallSettings(Group):
    history_share: Share = 0.6
    """The most of `max_tokens` that earlier history may take."""
