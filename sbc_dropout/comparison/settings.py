"""The schema of a comparison."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field

from sbc_dropout.core import limits
from sbc_dropout.experiment.fields import Header, Label, LengthsSection, Seconds, Section, one_of

TRANSFORMS = ("none", "log", "log1p", "sqrt")


class FittingSection(LengthsSection):
    timeout: Seconds | None = None  # for each model, its compilation included


class ModelSection(Section):
    model: object
    transform: Annotated[str, one_of("transform", TRANSFORMS)] = "none"


def _as_section(value: object) -> object:
    return value if isinstance(value, Mapping) else {"model": value}


class CompareSection(Section):
    table: object = None
    source: str = ""
    models: Annotated[
        dict[Label, Annotated[ModelSection, BeforeValidator(_as_section)]],
        Field(min_length=1, max_length=limits.APPROACHES),
    ]


class Comparison(Header, FittingSection):
    compare: CompareSection
