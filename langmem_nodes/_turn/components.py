"""What all the turns of one `Memory` share."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from langmem_nodes._core.cache import Cache
from langmem_nodes._turn.held_saves import HeldSaves
from langmem_nodes._turn.ownership import Identity

if TYPE_CHECKING:
    from langmem_nodes._turn.prompts import Fingerprint

_WEEK = 7 * 24 * 3600


@dataclass(eq=False, kw_only=True)
class TurnComponents:
    identity: Identity
    held: HeldSaves
    advised_agents: set[str | None] = field(default_factory=set)
    """The agents that have an `advisory_inject` node, whose prompts need lessons again after a resume."""
    saving_agents: set[str | None] = field(default_factory=set)
    """The agents that have an `auto_save` node."""
    fingerprints: "Cache[tuple[str, tuple[str, ...]], Fingerprint]" = field(default_factory=lambda: Cache(4096, _WEEK))
    """`Memory.prompt` cannot write to the state, and its node may not be able to read `memory_context` either."""
    has_reached_store: bool = False
    """The store's first answer takes longer, since it sets itself up."""
