"""The top level of the settings."""

from typing import Any, Literal

from pydantic import Field, ValidationError

from langmem_nodes.settings.group import Group, Positive, explain
from langmem_nodes.settings.lessons import LessonSettings
from langmem_nodes.settings.limits import LimitSettings
from langmem_nodes.settings.recall import RecallSettings
from langmem_nodes.settings.saving import SavingSettings
from langmem_nodes.settings.tiers import TierSettings
from langmem_nodes.settings.upkeep import UpkeepSettings


class Settings(Group):
    """How `Memory` behaves. Give a group as a dict: `Settings(max_tokens=8000, saving={"redact": False})`."""

    max_tokens: Positive = 4000
    """The budget for a whole prompt."""
    save: Literal["inline", "background"] = "inline"
    """Whether a turn saves before it ends, or only queues the save."""
    strict: bool = False
    """Raise when a model or a store fails, instead of reporting it and finishing the turn."""
    recall: RecallSettings = Field(default_factory=RecallSettings)
    saving: SavingSettings = Field(default_factory=SavingSettings)
    tiers: TierSettings = Field(default_factory=TierSettings)
    lessons: LessonSettings = Field(default_factory=LessonSettings)
    upkeep: UpkeepSettings = Field(default_factory=UpkeepSettings)
    limits: LimitSettings = Field(default_factory=LimitSettings)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise explain(error) from None
