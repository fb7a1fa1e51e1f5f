"""Lessons: strategy, which is shown as advice and never as fact."""

from typing import Any

from langmem_nodes import inputs
from langmem_nodes.errors import InputError, NotFoundError
from langmem_nodes.lessons import learning, ledger
from langmem_nodes.lessons.episode import given
from langmem_nodes.records import Kind, Receipt, Record, Status
from langmem_nodes.saving.secrets import clean
from langmem_nodes.scope.base import ScopeBase
from langmem_nodes.steps import Steps, awaited, blocking, threaded
from langmem_nodes.tiers.access import AccessCounts
from langmem_nodes.tiers.view import View


class Learning(ScopeBase):
    def _learn(
        self,
        *,
        situation: str,
        action: str,
        outcome: str,
        lesson: str | None = None,
        confidence: float | None = None,
        trigger: str | None = None,
    ) -> Steps[Receipt]:
        """Save the strategy that an episode teaches. The model drafts `lesson` when it is left out.

        A fact, a log, an echo of the situation or an unsure lesson is skipped, and the receipt names the rule.
        `trigger` is "non_obvious_success", "corrected_mistake", "repeated_strategy" or "feedback".
        """
        view = self._view
        told = {"situation": situation, "action": action, "outcome": outcome}
        episode = given({**told, "lesson": lesson, "confidence": confidence, "trigger": trigger}, view.settings)
        return (yield from learning.learn(view, episode))

    def _share_lesson(self, id: str, *, lesson: str | None = None) -> Steps[Receipt]:
        """Copy a lesson, without its episodes, to every user of the tenant. `lesson` rewords the copy.

        The copy has no link to this user, so it stays when the user is erased.
        """
        view = self._view
        found = _active(view.owned(id)[1], id)
        text = found.text if lesson is None else inputs.text(lesson, "lesson", view.settings.limits.record_chars)
        return (yield from learning.share(view, found, clean(text, view.settings)))

    def rate_lesson(self, id: str, *, helped: bool) -> Record:
        """Say whether following a lesson helped or failed, which moves its confidence."""
        if not isinstance(helped, bool):
            raise InputError(f"helped is {inputs.show(helped)}. Pass True or False.")
        view = self._view
        with view.owned(id)[0].edit() as draft:
            rated = ledger.voted(_active(draft.get([id]).get(id), id), helped, view.now(), view.settings.lessons)
            draft.put(rated)
        view.services.revision += 1
        return rated

    def explain_lesson(self, id: str) -> dict[str, Any]:
        """A lesson's trigger, episodes and votes, as plain JSON."""
        view = self._view
        found = view.find(id)
        if not found or found[1].kind is not Kind.LESSON:
            raise NotFoundError(f"No lesson {inputs.show(id)} in this scope. Take an id from lessons().")
        return ledger.explanation(view.services.part(AccessCounts).fill(found[0], [found[1]])[0])

    def lessons(self, *, limit: int = 10) -> list[Record]:
        """The lessons that were learned or reinforced most recently, newest first."""
        limit = inputs.count(limit, "limit")
        return sorted(_all(self._view), key=lambda lesson: (lesson.said_at, lesson.id), reverse=True)[:limit]

    def lesson_stats(self) -> dict[str, Any]:
        """How many lessons there are, how confident, from which triggers, and how they have fared."""
        view = self._view
        return ledger.statistics(_all(view), view.settings.lessons)

    learn, alearn = blocking(_learn), awaited(_learn)
    share_lesson, ashare_lesson = blocking(_share_lesson), awaited(_share_lesson)
    arate_lesson = threaded(rate_lesson)
    aexplain_lesson = threaded(explain_lesson)
    alessons = threaded(lessons)
    alesson_stats = threaded(lesson_stats)


def _all(view: View) -> list[Record]:
    counts = view.services.part(AccessCounts)
    return [lesson for space in view.spaces for lesson in counts.fill(space, space.records([Kind.LESSON]))]


def _active(record: Record | None, id: str) -> Record:
    if not record or record.kind is not Kind.LESSON or record.status is not Status.ACTIVE:
        raise NotFoundError(f"No active lesson {inputs.show(id)} in this scope. Take an id from lessons().")
    return record
