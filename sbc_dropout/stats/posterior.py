"""Summaries of one posterior, and signs that the data leave a parameter unsettled."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from sbc_dropout.core.records import Array, ShownAsTable, Values
from sbc_dropout.stats.diagnostics import RHAT_LIMIT, diagnose
from sbc_dropout.stats.scores import flatten

_WIDE = 1 / 3  # of the prior's width
_RIDGE = 0.25


@dataclass(frozen=True, repr=False)
class RankedModels(ShownAsTable):
    """Models fitted to one data set."""

    models: pd.DataFrame  # the ranking, best first
    chosen: str  # the model that a report speaks of first
    fits: dict[str, Any]  # each has `draws` and `parameters`

    @property
    def parameters(self) -> pd.DataFrame:
        return pd.concat({name: fit.parameters for name, fit in self.fits.items()}, names=["model"])

    def to_datatree(self, model: str | None = None) -> Any:
        from arviz_base import from_dict

        return from_dict({"posterior": self.fits[model or self.chosen].draws})

    @property
    def headline(self) -> pd.DataFrame:
        return self.models[["elpd_loo", "elpd_diff", "diff_se", "fits_data", "converged"]]


def summarise_posterior(
    draws: Values, prior: Values, discrete: Collection[str] = ()
) -> pd.DataFrame:
    """A row a scalar of draws (chain, draw, ...). `prior` has draws (draw, ...) of some of them."""
    names, sample = flatten(draws, lead=2)
    flat, checks = sample.reshape(len(sample), -1), diagnose(sample)
    low, median, high = np.quantile(flat, (0.05, 0.5, 0.95), axis=1)
    table = pd.DataFrame(
        {
            **{"mean": flat.mean(axis=1), "sd": flat.std(axis=1, ddof=1)},
            **{"low": low, "median": median, "high": high},
            **{"rhat": checks.rhat, "ess_bulk": checks.ess_bulk},
        },
        index=pd.Index(names, name="parameter"),
    )
    # A discrete parameter may rightly be constant, which leaves R-hat undefined.
    settled = table.index.str.replace(r"\[.*", "", regex=True).isin(discrete) & (table["sd"] == 0)
    table.loc[settled, "rhat"] = 1.0
    widths = {name: _width(x) for name, x in zip(*flatten(prior, lead=1), strict=True)}
    table["prior_share"] = (table["high"] - table["low"]) / pd.Series(widths, dtype=float)
    table["identified"] = ~(table["prior_share"] > _WIDE)
    table["ridge_with"] = ""
    scalars = {name: x.ravel() for name, x in draws.items() if x.ndim == 2}
    for one, other in find_ridges(scalars):
        table.loc[[one, other], "identified"] = False
        table.loc[[one, other], "ridge_with"] = [other, one]
    return table


def has_converged(summary: pd.DataFrame) -> bool:
    return bool((summary["rhat"] <= RHAT_LIMIT).all())


def _width(sample: Array) -> float:
    return float(np.diff(np.quantile(sample, (0.05, 0.95)))[0])


def find_ridges(scalars: Values) -> list[tuple[str, str]]:
    """Pairs of positive parameters that trade off: loose alone, tight in sum, norm or product."""

    def looseness(sample: Array) -> float:
        return _width(sample) / np.median(sample)

    loose = {name: x for name, x in scalars.items() if x.min() > 0 and looseness(x) > 0.5}
    return [
        (one, other)
        for (one, a), (other, b) in combinations(loose.items(), 2)
        if min(map(looseness, (a + b, np.hypot(a, b), np.sqrt(a * b))))
        < _RIDGE * min(looseness(a), looseness(b))
    ]
