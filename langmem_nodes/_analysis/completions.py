"""The statements that are read apart from the grammar and the model: requests for tasks, names, and new employers."""

from collections.abc import Sequence
from datetime import timedelta

from langmem_nodes._analysis.introductions import gives_start, with_introductions
from langmem_nodes._analysis.namings import names_someone, speaks_of_someone, with_namings
from langmem_nodes._analysis.task_requests import completes_request, with_requests
from langmem_nodes._core.candidates import Candidate, Said

SAME_BREATH = timedelta(hours=1)
"""After a longer pause, a message does not go on from the one before."""


def completes_own(said: Said, previous: Said | None) -> bool:
    """Whether a message may finish what the user's last one began: "to call the vet", "we call her Bex"."""
    return completes_request(said, previous) or names_someone(said, previous) or gives_start(said.text)


def passes_over(said: Said, earlier: Said) -> bool:
    """Whether it is a name for someone further back: "we call him Bisky" is not about "beagle, two years old"."""
    return names_someone(said, None) and not speaks_of_someone(earlier.text)


def completed(said: Said, previous: Said | None, earlier: Said | None, found: Sequence[Candidate]) -> list[Candidate]:
    """A message's candidates with those added. `earlier` is the user's message that it goes on from, if any."""
    if said.role != "user":
        return list(found)
    # In a graph, `previous` is already the user's message when the reply between them was passed over.
    own = earlier or previous
    if not own or (own.role, own.speaker) != (said.role, said.speaker) or said.at - own.at > SAME_BREATH:
        own = None
    found = with_namings(said, previous, own, with_requests(said, own, found))
    return with_introductions(said, own or previous, found)
