"""Which lessons to show for a question."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from langmem_nodes.lessons.compare import Stance, compare
from langmem_nodes.lessons.nearby import Near, nearby
from langmem_nodes.records import Record
from langmem_nodes.settings.lessons import LessonSettings
from langmem_nodes.tiers.view import Services, View

# Kept apart from the services' parts, which do not survive a fork.
_advised: WeakKeyDictionary[Services, set[str | None]] = WeakKeyDictionary()


class Advised:
    """The agents that have an `advisory_inject` node, whose prompts need lessons again after a resume."""

    def __init__(self, services: Services) -> None:
        self.agents = _advised.setdefault(services, set())


def choose(view: View, question: str) -> list[Record]:
    """The confident lessons that bear on the question, best first. It blocks on the store and counts no use."""
    settings = view.settings.lessons
    if not settings.enabled or not settings.max_shown or not question.strip():
        return []
    return best(nearby(view.spaces, question), settings)


def best(found: Sequence[Near], settings: LessonSettings) -> list[Record]:
    """`found` is in order of relevance. Of two that conflict or say the same, the more confident takes the place."""
    sure = [near for near in found if near.record.confidence >= settings.show_confidence]
    strongest = sorted((near.record for near in sure), key=_strength, reverse=True)
    winners: dict[str, Record] = {}

    def winner(lesson: Record) -> Record:
        if lesson.id not in winners:
            stronger = strongest[: strongest.index(lesson)]
            rivals = (other for other in stronger if _excludes(other, lesson) and winner(other) is other)
            winners[lesson.id] = next(rivals, lesson)
        return winners[lesson.id]

    chosen: dict[str, Record] = {}
    for record, relevance in sure:
        if relevance < settings.relevance or len(chosen) == settings.max_shown:
            break
        chosen.setdefault(winner(record).id, winner(record))
    return list(chosen.values())


def _strength(lesson: Record) -> tuple[object, ...]:
    return lesson.confidence, lesson.said_at, lesson.id


def _excludes(one: Record, other: Record) -> bool:
    # A user's lesson and a shared one are never compared on writing, so the rules run here too.
    return other.id in one.disputes or one.id in other.disputes or compare(one.text, other.text) is not Stance.UNRELATED
