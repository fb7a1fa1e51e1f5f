"""Settings for lessons."""

from langmem_nodes.settings.group import Count, Group, Share


class LessonSettings(Group):
    enabled: bool = True
    """Whether lessons are shown in prompts."""
    max_shown: Count = 5
    """The most lessons in one prompt."""
    show_confidence: Share = 0.7
    """The confidence that a lesson needs to be shown."""
