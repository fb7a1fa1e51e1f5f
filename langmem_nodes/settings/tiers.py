"""Settings for working notes, the message log and long-term records."""

from langmem_nodes.settings.group import Duration, Group


class TierSettings(Group):
    access_flush_seconds: Duration = 5
    """How long access counts gather in the process before they are written."""
