"""What a verdict is drawn from, and the record of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from sbc_dropout.core.naming import variable_of
from sbc_dropout.core.records import Array
from sbc_dropout.stats import guesses
from sbc_dropout.stats.density_check import DensityFinding
from sbc_dropout.stats.faults import Fault
from sbc_dropout.stats.regions import Region

_BESIDE_CHECK = 0.85  # of each test's level, which leaves the density check its own


@dataclass(frozen=True)
class Evidence:
    """One approach's own fits."""

    ranks: pd.DataFrame  # a row a scored fit and quantity, fit by fit
    parameters: Sequence[str]
    unconverged: int = 0
    failed: Array = field(default_factory=lambda: np.zeros(0, dtype=bool))  # of all its fits
    # The truths and summaries of the data, for all its fits. Needed only if some failed.
    circumstances: Mapping[str, Array] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        return list(self.ranks["quantity"].unique())

    @property
    def has_own_test_of_data(self) -> bool:
        """A likelihood, or a user's quantity. Our guess may have learnt nothing."""
        return bool(set(self.names) - {*self.parameters, guesses.QUANTITY})

    @cached_property
    def columns(self) -> dict[str, Array]:
        """The ranks' numbers, each as (quantity, fit)."""
        numbers = self.ranks.drop(columns="quantity").items()
        return {str(name): x.to_numpy().reshape(-1, len(self.names)).T for name, x in numbers}


@dataclass(frozen=True)
class Judgement:
    verdict: str
    quantities: pd.DataFrame  # a row a quantity
    faults: dict[str, Fault]  # of the flagged quantities
    detectable_shift: float = np.nan
    detectable_share: float = np.nan  # of data sets with a gross error
    failure_region: Region | None = None
    # What the pairs were taken for: "counted", "disputed" (they differ, and neither side can be
    # blamed), "unsound" (the reference failed its own tests), "doubted" (too many left out), or
    # "too few" (under FEWEST_PAIRS, or with outliers).
    pairs: str = "counted"
    disputed: tuple[str, ...] = ()  # quantities
    tests_data: bool = True  # by a likelihood, or a quantity of the user's
    unlearnt: tuple[str, ...] = ()  # parameters whose draws might be the prior's
    cause: str | None = None  # of a bias: "model" (against the simulator) or "sampler"
    is_sure: bool = False  # more simulations would not be worth their cost
    pairs_are_futile: bool = False  # so many were left out that no more of them would count
    has_outliers: bool = False  # a few fits are far off, which may be the sign of a rare fault
    is_troubled: bool = False  # too many fits failed or did not converge
    # A row for each variable with several elements, pooled.
    variables: pd.DataFrame = field(default_factory=lambda: pd.DataFrame({"variable": []}))

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The pooled variables' and the quantities', by name."""
        tables = self.variables.set_index("variable"), self.quantities.set_index("quantity")
        return pd.concat([table for table in tables if len(table)] or tables[1:])

    @property
    def flagged_elements(self) -> list[str]:
        names = self.quantities["quantity"]
        return [name for name in names if name in self.faults or variable_of(name) in self.faults]


class Reference(NamedTuple):
    pairs: pd.DataFrame
    left_out: int = 0
    # What its own ranks prove of it. None for a reference that is known to be exact.
    own: tuple[Evidence, Judgement] | None = None
    follow_ups: pd.DataFrame | None = None  # further pairs, of `choose_follow_ups`
    # Of an automatic reference: the shift that the check of its density could have missed.
    vouched: float | None = None

    @property
    def asked(self) -> int:
        return self.pairs["simulation"].nunique() + self.left_out


class Stages(NamedTuple):
    """What else an approach's run did, or might have done, that could raise a false alarm."""

    looks: int = 1
    checked: bool = False  # whether its own model was put to the density check
    density: DensityFinding = DensityFinding()  # of its own model
    study_density: DensityFinding = DensityFinding()  # which it is held to, if it has none

    @property
    def share(self) -> float:
        """Of each level, for one look."""
        return (_BESIDE_CHECK if self.checked else 1.0) / self.looks
