"""How large a fault is, and how small a one could have been seen."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import ndtri

from sbc_dropout.core.records import Array
from sbc_dropout.stats.uniformity import normal_scores

_SHIFTS = np.geomspace(0.005, 20, 600)
_NORMAL_MAD = 0.6745


class Size(NamedTuple):
    """An estimate with its 95% interval, which is NaN where the fits are too few to give one."""

    value: float
    low: float
    high: float


def median_size(sample: Array) -> Size:
    """The interval is that of the order statistics, so it assumes no distribution."""
    ordered = np.sort(np.clip(sample[~np.isnan(sample)], -1e6, 1e6))
    if not ordered.size:
        return Size(np.nan, np.nan, np.nan)
    outside = int(stats.binom.ppf(0.025, ordered.size, 0.5))
    low, high = (ordered[outside - 1], ordered[-outside]) if outside else (np.nan, np.nan)
    return Size(float(np.median(ordered)), float(low), float(high))


def errors_in_sds(truth: Array, low: Array, median: Array, high: Array, sd: Array) -> Array:
    """By quantiles where they differ, since a heavy-tailed posterior's SD means little."""
    with np.errstate(all="ignore"):
        return (median - truth) / np.where(high > low, (high - low) / 3.29, sd)


def width_by_ranks(position: Array, errors: Array) -> Size:
    """Intervals r times the right width spread the truths' normal scores by 1 / r."""
    z = normal_scores(position)
    if np.median(np.abs(z)) > 2.3:  # The truths lie beyond most fits' draws.
        z = errors[np.isfinite(errors)]
    spread = median_size(np.abs(z - np.median(z))) if z.size else median_size(z)
    with np.errstate(divide="ignore"):
        return Size(*(_NORMAL_MAD / np.array([spread.value, spread.high, spread.low])).tolist())


def shift_in_sds(mean_score: float, tie_share: Array) -> float:
    """The shift, in posterior SDs, that moves the ranks' mean normal score by `mean_score`.

    For a continuous quantity the two are equal. Ties blunt a rank: where one value holds most of a
    posterior, a shift only makes the others somewhat likelier. It is NaN for a quantity that most
    fits are certain of, which has no SD; there any error is a gross miss.
    """
    if np.median(tie_share) == 1:
        return np.nan
    if tie_share.max() < 0.05:
        return mean_score
    tied = np.quantile(tie_share, np.linspace(0.005, 0.995, 100))[:, None]
    rest = 1 - tied
    moved = np.clip(rest + _SHIFTS * np.sqrt(rest * tied), 1e-9, 0.999)
    of_two_values = (moved - rest) * stats.norm.pdf(ndtri(moved)) / (moved * (1 - moved))
    scores = np.where(tied >= 0.5, of_two_values, _SHIFTS * (1 - 0.8 * tied**2)).mean(axis=0)
    return float(np.interp(mean_score, np.maximum.accumulate(scores), _SHIFTS, right=np.inf))
