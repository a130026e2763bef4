"""What a comparison of models finds."""

from __future__ import annotations  # or `inspect.signature` would fail on the lazy imports

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from sbc_dropout.comparison.recovery import Recovery
from sbc_dropout.core.records import Values
from sbc_dropout.engine.fit import ModelFit
from sbc_dropout.report.shown import ShownAsTable

if TYPE_CHECKING:
    import xarray as xr

CHECK_LEVEL = 0.005


@dataclass(frozen=True)
class FittedModel:
    fit: ModelFit
    parameters: pd.DataFrame  # a row a scalar

    @property
    def draws(self) -> Values:
        return self.fit.draws

    @property
    def failed_checks(self) -> list[str]:
        return [name for name, p_value in self.fit.checks.items() if p_value < CHECK_LEVEL]


@dataclass(frozen=True)
class Run:
    name: str
    seed: int
    source: str
    versions: dict[str, str]
    hardware: str
    timed_out: dict[str, str]  # the models that have no fit, and why
    reused: int  # models whose fits came from the store


@dataclass(frozen=True, repr=False)
class ComparisonResults(ShownAsTable):
    """Models fitted to one data set."""

    models: pd.DataFrame  # the ranking, best first
    chosen: str  # the model that a report speaks of first
    fits: Mapping[str, FittedModel]
    run: Run
    folder: Path
    recovery: Recovery | None = field(default=None, kw_only=True)
    # What cross-validation leaves out, if not one observation at a time.
    leave_out: str | None = field(default=None, kw_only=True)
    forward: int | None = field(default=None, kw_only=True)
    findings: Sequence[str] = field(default=(), kw_only=True)  # the report's sentences

    @property
    def unmet(self) -> list[str]:
        return []

    @property
    def parameters(self) -> pd.DataFrame:
        return pd.concat({name: fit.parameters for name, fit in self.fits.items()}, names=["model"])

    def to_datatree(self, model: str | None = None) -> xr.DataTree:
        from arviz_base import from_dict

        return from_dict({"posterior": self.fits[model or self.chosen].draws})

    @property
    def headline(self) -> pd.DataFrame:
        by_loo = ["elpd_loo", "elpd_diff", "diff_se"]
        return self.models[[*by_loo, "log_evidence", "probability", "fits_data", "converged"]]

    @property
    def footnotes(self) -> list[str]:
        return [*self.findings, *(self.recovery.sentences if self.recovery else ())]


@dataclass(frozen=True, repr=False)
class RecoveryResults(ShownAsTable):
    """A recovery study that has no real data beside it."""

    recovery: Recovery
    run: Run
    folder: Path
    settings: dict[str, str]  # as the page lists them

    @property
    def unmet(self) -> list[str]:
        return []

    @property
    def headline(self) -> pd.DataFrame:
        return self.recovery.chosen

    @property
    def footnotes(self) -> list[str]:
        return self.recovery.sentences
