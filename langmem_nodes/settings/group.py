"""What every group of settings has in common."""

import difflib
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidatorFunctionWrapHandler, model_validator

from langmem_nodes.errors import SetupError

Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(gt=0)]
Duration = Annotated[float, Field(gt=0)]


class Group(BaseModel):
    """Frozen, and strict about names. Give each field a docstring: the settings reference is made from them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="wrap")
    @classmethod
    def _suggest_names(cls, data: Any, handler: ValidatorFunctionWrapHandler) -> Self:
        for name in data if isinstance(data, dict) else ():
            if name not in cls.model_fields:
                close = difflib.get_close_matches(str(name), cls.names(), n=1, cutoff=0.5)
                hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(cls.model_fields)}."
                raise ValueError(f"there is no setting {name!r}. {hint}")
        group: Self = handler(data)
        return group

    @classmethod
    def names(cls) -> list[str]:
        """Every setting's dotted name."""
        names = []
        for name, field in cls.model_fields.items():
            names.append(name)
            if isinstance(field.annotation, type) and issubclass(field.annotation, Group):
                names += [f"{name}.{inner}" for inner in field.annotation.names()]
        return names


def explain(error: ValidationError) -> SetupError:
    """Pydantic's report as one line a problem."""
    lines = []
    for problem in error.errors():
        place = ".".join(map(str, ("settings", *problem["loc"])))
        if problem["type"] == "value_error":
            lines.append(f"{place}: {problem['ctx']['error']}")
        else:
            lines.append(f"{place} is {problem['input']!r}. {problem['msg']}.")
    return SetupError("\n".join(lines))
