"""Settings for extracting, gating and reconciling."""

from pydantic import Field

from langmem_nodes.settings.group import Group, Positive, Share
from langmem_nodes.settings.model import ModelSettings


class SavingSettings(Group):
    fact_confidence: Share = 0.9
    """The confidence at which a fact or preference is saved automatically."""
    decision_confidence: Share = 0.85
    """The same for a decision."""
    background_confidence: Share = 0.75
    """The same for an insight, task or event."""
    thought_confidence: Share = 0.5
    """The confidence at which a thought is kept as pending."""
    redact: bool = True
    """Replace keys, passwords and card numbers before anything is stored or shown to the extracting model."""
    not_users: tuple[str, ...] = ("supervisor", "orchestrator", "coordinator", "summarizer", "summariser", "system")
    """A `HumanMessage` with one of these names was written by the program. It is neither logged nor believed."""
    neighbours: Positive = 8
    """How many similar records a new statement is compared with."""
    batch_messages: Positive = 32
    """The most messages saved in one write."""
    max_sources: Positive = 50
    """The most repeats listed on one record; the oldest give way."""
    model: ModelSettings = Field(default_factory=ModelSettings)
