"""The statements that are read apart from the grammar and the model: requests for tasks, and the user's name."""

from collections.abc import Sequence

from langmem_nodes._analysis.follow_ups import SAME_BREATH
from langmem_nodes._analysis.introductions import with_introductions
from langmem_nodes._analysis.task_requests import with_requests
from langmem_nodes._core.candidates import Candidate, Said


def completed(said: Said, previous: Said | None, earlier: Said | None, found: Sequence[Candidate]) -> list[Candidate]:
    """A message's candidates with those added. `earlier` is the user's message that it goes on from, if any."""
    if said.role != "user":
        return list(found)
    # In a graph, `previous` is already the user's message when the reply between them was passed over.
    own = earlier or previous
    if not own or (own.role, own.speaker) != (said.role, said.speaker) or said.at - own.at > SAME_BREATH:
        own = None
    return with_introductions(said, previous, with_requests(said, own, found))
