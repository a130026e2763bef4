"""The schema of a calibration, whatever its study."""

from typing import Annotated

from pydantic import Field

from sbc_dropout.calibration import rounds
from sbc_dropout.core import limits
from sbc_dropout.experiment.fields import (
    Label,
    LengthsSection,
    NamesOrMapping,
    OneOrMany,
    People,
    Seconds,
    Section,
    Simulations,
    Verdict,
    between,
)


class TimingSection(LengthsSection):
    """A few more fits of an approach, at another size or length, only to time it."""

    subsample: People
    simulations: Simulations = 4


class ApproachSection(LengthsSection):
    adapter: object = None  # a name, `file.py:function` or a function
    sampler: str | None = None
    simulations: Simulations | None = None
    subsample: People | None = None
    timeout: Seconds | None = None
    expect: Annotated[tuple[Verdict, ...], OneOrMany] = ()
    options: dict[str, object] = Field(default_factory=dict)
    timings: Annotated[tuple[TimingSection, ...], Field(max_length=10), OneOrMany] = ()


Approaches = Annotated[
    dict[Label, ApproachSection],
    Field(min_length=1, max_length=limits.APPROACHES),
    NamesOrMapping,
]


class CalibrationSection(Section):
    simulations: Simulations | None = None
    min_simulations: Annotated[int, between(rounds.FEWEST, limits.SIMULATIONS)] = rounds.FEWEST
    max_simulations: Simulations | None = None
    density_check: Annotated[int, between(0, limits.SIMULATIONS)] | None = None
    reference: Annotated[int, between(0, limits.SIMULATIONS)] | None = None
    reference_approach: str | None = None
    approaches: Approaches
