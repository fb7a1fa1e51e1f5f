"""Settings for forgetting and for `maintain`."""

from langmem_nodes.settings.group import Duration, Group


class UpkeepSettings(Group):
    restore_days: Duration = 30
    """How long a forgotten record can be restored."""
