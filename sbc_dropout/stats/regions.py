"""Errors and failures that are confined to one end of a covariate, which averages hide.

A right posterior's ranks are uniform given the data, but not given the truth. So errors are
ordered by the fits' own estimates, and failures, which have none, by the truth and the data.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import stats

from sbc_dropout.core.records import Array

_FEWEST_FITS, _SMALLEST_REGION = 40, 5
_SHARES = (0.05, 0.15, 0.5)


class Region(NamedTuple):
    covariate: str
    above: bool
    bound: float
    members: Array  # a mask of the fits
    values: Array  # of the covariate


class Finding(NamedTuple):
    p_value: float  # corrected for the search
    region: Region | None = None
    stretched: bool = False  # the fault there is in the width, not the location


class Covariate(NamedTuple):
    """A fit's estimate of a quantity, as a summary of its data."""

    name: str
    values: Array
    # The share of its spread that is the samplers' own noise, which the ranks share.
    noise: float


def estimate_as_covariate(name: str, median: Array, mean: Array, error: Array) -> Covariate:
    """`error` is the medians' Monte Carlo error. A discrete quantity's mean says more."""
    values = np.clip(np.nan_to_num(mean if np.unique(median).size < 10 else median), -1e300, 1e300)
    spread = np.ptp(np.quantile(values, (0.25, 0.75))) / 1.349
    known = error[np.isfinite(error)]
    noise = np.median(known) / spread if spread > 0 and known.size else 1.0
    return Covariate(name, values, min(1.0, float(noise)))


def _end(name: str, values: Array, above: bool, count: int) -> Region:
    order = np.argsort(-values if above else values, kind="stable")
    members = np.zeros(values.size, dtype=bool)
    members[order[:count]] = True
    return Region(name, above, float(values[order[count - 1]]), members, values)


def _margin(covariate: Covariate, ess: float | Array) -> Array:
    """Choosing fits by a noisy estimate shifts their ranks by up to about this much."""
    return 2.5 * covariate.noise / np.sqrt(ess)


def scan_shift(z: Array, covariate: Covariate, ess: float) -> Finding:
    """The end, of any size up to half, in which the normal scores `z` are most off centre."""
    if z.size < _FEWEST_FITS:
        return Finding(1.0)
    counts = np.arange(_SMALLEST_REGION, z.size // 2 + 1)
    ordered = z[np.argsort(covariate.values, kind="stable")]
    means = np.array([ordered.cumsum(), ordered[::-1].cumsum()])[:, counts - 1] / counts
    scores = (np.abs(means) - _margin(covariate, ess)) * np.sqrt(counts)
    above, index = np.unravel_index(scores.argmax(), scores.shape)
    best = max(float(scores.max()), 1.0)
    # Siegmund's approximation to the largest of a random walk's standardised sums.
    crossings = best * stats.norm.pdf(best) * np.sum(np.exp(-0.583 * best / counts**0.5) / counts)
    p_value = 2 * (crossings + 2 * stats.norm.sf(best))
    return Finding(
        min(1.0, p_value), _end(covariate.name, covariate.values, bool(above), int(counts[index]))
    )


def scan_others(z: Array, covariates: list[Covariate], ess: Array) -> list[Finding]:
    """For each quantity of `z` (quantity, fit): shifts and widths at each covariate's ends."""
    if z.shape[1] < _FEWEST_FITS:
        return [Finding(1.0)] * len(z)
    regions, p_values = [], []
    for covariate in covariates:
        margin = _margin(covariate, ess)
        for above in (False, True):
            for share in _SHARES:
                count = max(_SMALLEST_REGION, round(share * z.shape[1]))
                regions.append(_end(covariate.name, covariate.values, above, count))
                inside = z[:, regions[-1].members]
                shifted = stats.norm.sf((np.abs(inside.mean(axis=1)) - margin) * np.sqrt(count))
                squares = np.sum(inside**2, axis=1)
                narrow = stats.chi2.sf(squares / (1 + 2 * margin), count)
                wide = stats.chi2.cdf(squares * (1 + 2 * margin), count)
                p_values += [2 * shifted, 2 * np.minimum(narrow, wide)]
    table = np.array(p_values)
    return [
        Finding(min(1.0, len(table) * table[best, quantity]), regions[best // 2], bool(best % 2))
        for quantity, best in enumerate(table.argmin(axis=0))
    ]


def locate(events: Array, covariates: Mapping[str, Array]) -> Finding:
    """The end of a covariate in which the `events`, a mask of the fits, crowd most."""
    best, searched = Finding(1.0), 0
    for name, values in covariates.items():
        known = ~np.isnan(values)
        for above in (False, True) if events[known].any() else ():
            signed = -values if above else values
            bounds = np.sort(signed[known & events])
            fits = np.searchsorted(np.sort(signed[known]), bounds, side="right")
            hits = np.searchsorted(bounds, bounds, side="right")
            chances = stats.hypergeom.sf(hits - 1, known.sum(), bounds.size, fits)
            searched += bounds.size
            if chances.min() < best.p_value:
                bound = bounds[chances.argmin()]
                region = Region(
                    name, above, float(-bound if above else bound), signed <= bound, values
                )
                best = Finding(float(chances.min()), region)
    return best._replace(p_value=min(1.0, best.p_value * max(searched, 1)))
