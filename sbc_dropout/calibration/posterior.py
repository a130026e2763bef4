"""Summaries of one posterior, and signs that the data leave a parameter unsettled."""

from itertools import combinations

import numpy as np
import pandas as pd

from sbc_dropout.base import Array, Values
from sbc_dropout.calibration.diagnostics import RHAT_LIMIT, diagnose
from sbc_dropout.calibration.scores import flatten

_WIDE = 1 / 3  # of the prior's width
_RIDGE = 0.25


def summarise_posterior(draws: Values, prior: Values) -> pd.DataFrame:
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
