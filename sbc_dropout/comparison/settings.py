"""The schema of a comparison."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from sbc_dropout.core import limits
from sbc_dropout.experiment.document import PlacedError
from sbc_dropout.experiment.fields import (
    Header,
    Label,
    LengthsSection,
    Seconds,
    Section,
    Simulations,
    between,
    one_of,
)

TRANSFORMS = ("none", "log", "log1p", "sqrt")


class FittingSection(LengthsSection):
    timeout: Seconds | None = None  # for each model, its compilation included


class ModelSection(Section):
    model: object
    transform: Annotated[str, one_of("transform", TRANSFORMS)] = "none"
    potentials: Annotated[str, one_of("use of potentials", ("prior",))] | None = None
    evidence: object = None  # the user's own function of the data and a seed


def _as_section(value: object) -> object:
    return value if isinstance(value, Mapping) else {"model": value}


class CompareSection(Section):
    table: object = None
    source: str = ""
    models: Annotated[
        dict[Label, Annotated[ModelSection, BeforeValidator(_as_section)]],
        Field(min_length=1, max_length=limits.APPROACHES),
    ]
    leave_out: str | None = None  # a column of groups
    forward: Annotated[int, between(1, limits.RESPONDENTS)] | None = None
    refits: Annotated[int, between(0, limits.SIMULATIONS)] | None = None
    recovery: Simulations | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.recovery and len(self.models) < 2:
            raise PlacedError(("recovery",), "it needs two or more models.")
        return self


class Comparison(Header, FittingSection):
    compare: CompareSection
