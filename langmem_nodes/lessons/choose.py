"""Which lessons to show for a question."""

from collections.abc import Sequence

from langmem_nodes.lessons.nearby import Near, nearby
from langmem_nodes.records import Record
from langmem_nodes.settings.lessons import LessonSettings
from langmem_nodes.tiers.view import View


def choose(view: View, question: str) -> list[Record]:
    """The confident lessons that bear on the question, best first. It blocks on the store and counts no use."""
    settings = view.settings.lessons
    if not settings.enabled or not settings.max_shown or not question.strip():
        return []
    return best(nearby(view.spaces, question), settings)


def best(found: Sequence[Near], settings: LessonSettings) -> list[Record]:
    sure = [near for near in found if near.record.confidence >= settings.show_confidence]
    return [near.record for near in sure if near.relevance >= settings.relevance][: settings.max_shown]
