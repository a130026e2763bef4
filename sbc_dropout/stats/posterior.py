"""Summaries of one posterior, and signs that the data leave a parameter unsettled."""

from collections.abc import Collection
from itertools import combinations

import numpy as np
import pandas as pd

from sbc_dropout.core.records import Array, Values
from sbc_dropout.stats.diagnostics import RHAT_LIMIT, constant_entries, diagnose
from sbc_dropout.stats.scores import flatten

_COLLINEAR, _MOST_COMPARED = 0.98, 500
_RIDGE = 0.25


def summarise_posterior(
    draws: Values, prior: Values, discrete: Collection[str] = (), unsettled_share: float = 1 / 3
) -> pd.DataFrame:
    """A row a scalar of draws (chain, draw, ...). `prior` has draws (draw, ...) of some of them."""
    names, sample = flatten(draws, lead=2)
    flat = sample.reshape(len(sample), -1)
    checks = diagnose(sample)
    low, median, high = np.quantile(flat, (0.05, 0.5, 0.95), axis=1)
    table = pd.DataFrame(
        {
            "mean": flat.mean(axis=1),
            "sd": flat.std(axis=1, ddof=1),
            "low": low,
            "median": median,
            "high": high,
            "rhat": checks.rhat,
            "ess_bulk": checks.ess_bulk,
        },
        index=pd.Index(names, name="parameter"),
    )
    # A discrete parameter may rightly be constant, which leaves R-hat undefined.
    settled = table.index.str.replace(r"\[.*", "", regex=True).isin(discrete) & (table["sd"] == 0)
    constant = np.concatenate([constant_entries(x).ravel() for x in draws.values()])
    table.loc[settled | constant, "rhat"] = 1.0
    priors = dict(zip(*flatten(prior, lead=1), strict=True))
    widths = {name: _width(x) for name, x in priors.items()}
    medians = table["median"].to_dict()
    below = {name: np.mean(x < medians.get(name, np.nan)) for name, x in priors.items()}
    table["prior_below"] = pd.Series(below, dtype=float)
    table["prior_share"] = (table["high"] - table["low"]) / pd.Series(widths, dtype=float)
    wide = (table["prior_share"] > unsettled_share) & ~constant
    # A group's effect is meant to lean on its prior. An element of a vector is unidentified only if
    # it trades off against another.
    elements = np.flatnonzero(wide & ~table.index.isin(list(draws)))
    wide.iloc[elements] = False
    wide.iloc[elements[:_MOST_COMPARED]] = _find_collinear(flat[elements[:_MOST_COMPARED]])
    table["identified"] = ~wide
    table["ridge_with"] = ""
    scalars = {name: x.ravel() for name, x in draws.items() if x.ndim == 2}
    for one, other in find_ridges(scalars):
        table.loc[[one, other], "identified"] = False
        table.loc[[one, other], "ridge_with"] = [other, one]
    return table


def percent_effects(draws: Values) -> pd.DataFrame:
    """100 (e^β − 1), with its 90% interval, from draws (chain, draw, ...)."""
    names, sample = flatten(draws, lead=2)
    with np.errstate(over="ignore"):
        rows = [100 * np.expm1(np.quantile(x, (0.5, 0.05, 0.95))) for x in sample]
    return pd.DataFrame(rows, index=names, columns=["percent", "percent_low", "percent_high"])


def _find_collinear(draws: Array) -> Array:
    """Which rows of (element, draw) all but determine another."""
    if len(draws) < 2:
        return np.zeros(len(draws), dtype=bool)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.abs(np.corrcoef(draws) - np.eye(len(draws)))
    return (correlations > _COLLINEAR).any(axis=1)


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
