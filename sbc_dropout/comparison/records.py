"""What a comparison of models finds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sbc_dropout.core.records import Array, Values
from sbc_dropout.stats.loo import Pointwise
from sbc_dropout.stats.posterior import RankedModels

CHECK_LEVEL = 0.005


@dataclass(frozen=True)
class CandidateFit:
    """Outcomes, predictions and LOO are on the outcome's original scale."""

    draws: Values
    prior: Values
    parameters: pd.DataFrame
    labels: dict[str, str]
    divergences: int
    loo: Pointwise
    outcome: Array
    counts: bool  # whether the outcome is discrete
    prediction: Array  # the predictive mean on the model's scale, transformed back
    replicas: Array  # (draw, observation)
    checks: dict[str, float]  # predictive p-values, by statistic

    @property
    def failed_checks(self) -> list[str]:
        return [name for name, p_value in self.checks.items() if p_value < CHECK_LEVEL]


@dataclass(frozen=True, repr=False)
class ComparisonResults(RankedModels):
    fits: dict[str, CandidateFit]
    run: dict[str, Any]
    folder: Path
    unmet: tuple[str, ...] = ()
