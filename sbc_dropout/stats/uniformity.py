"""Tests that PIT values are uniform, each aimed at one way to fail."""

from functools import lru_cache

import numpy as np
from scipy import stats
from scipy.optimize import brentq
from scipy.special import bdtrik, betainc, ndtri

from sbc_dropout.core.records import Array

RANK_TESTS = ("shift", "width", "extremes", "shape")
EXTREME = 0.01  # the share of PIT values, both ends together, that count as extreme
# A few ranks can all be central by luck, and would then make a posterior look many times too wide.
_FEWEST_TO_BE_WIDE = 10
_MIXING_ESS = 20  # about the least of a fit that passes R-hat
POWER = 0.8  # what "would probably have been seen" means


def normal_scores(pit: Array) -> Array:
    return ndtri(np.clip(pit, 1e-12, 1 - 1e-12))


def count_extremes(pit: Array) -> int:
    return int(np.sum(np.abs(pit - 0.5) > 0.5 - EXTREME / 2))


def shape_p_value(pit: Array) -> float:
    """Each order statistic against its Beta law, in a truncated Cauchy combination.

    It is ArviZ's `pot_c` (Tesso and Vehtari 2026), and a test holds it to those values. Importing
    ArviZ would add a second to every report.
    """
    places = np.arange(1, pit.size + 1)
    below = betainc(places, places[::-1], np.sort(pit))
    two_sided = 2 * np.minimum(below, 1 - below)
    return float(0.5 - np.arctan(np.tan(np.pi * (0.5 - two_sided).clip(0)).mean()) / np.pi)


def rank_p_values(pit: Array) -> dict[str, float]:
    if np.isnan(pit).any():
        raise ValueError("a PIT value is NaN")
    z = normal_scores(pit)
    count = pit.size
    squares = np.sum(z**2)
    enough = count >= _FEWEST_TO_BE_WIDE
    shape = shape_p_value(pit) if enough else 1.0
    wide = stats.chi2.cdf(squares, count) if enough else 1.0
    return {
        "shift": 2 * stats.norm.sf(abs(z.sum()) / np.sqrt(count)),
        "width": 2 * min(stats.chi2.sf(squares, count), wide),
        "extremes": stats.binom.sf(count_extremes(pit) - 1, count, EXTREME),
        "shape": shape,
    }


def coverage_p_value(position: Array, ess: Array) -> float:
    """Whether the 90% intervals of all draws, which users read, miss too often.

    Thinning leaves a chain that hardly moved with a handful of draws, whose ranks show little. The
    allowance is for the noise in the quantiles of a chain that mixes.
    """
    allowed = 0.1 + np.mean(1 / np.fmax(ess, _MIXING_ESS))
    missed = int(np.sum(np.abs(position - 0.5) > 0.45))
    return float(stats.binom.sf(missed - 1, position.size, allowed))


def shift_seen_by_ranks(max_ranks: Array, level: float) -> float:
    """The shift, in posterior SDs, that the shift test finds with probability POWER."""
    # A rank among few draws is a noisy reading of the truth's position.
    signal = np.mean(max_ranks / (max_ranks + 2)) * np.sqrt(max_ranks.size)
    return float((stats.norm.isf(level / 2) + stats.norm.ppf(POWER)) / signal)


@lru_cache(maxsize=64)
def ecdf_band(count: int, probability: float = 0.99) -> tuple[Array, Array, Array]:
    """Points, and bounds that hold the whole ECDF of `count` uniform values with `probability`."""
    points = np.linspace(0, 1, 101)
    # On a fixed grid an ECDF is a multinomial draw, so the cost does not grow with the count.
    steps = np.random.default_rng(0).multinomial(count, np.diff(points), size=4000)
    curves = steps.cumsum(axis=1)[:, :-1] / count

    def band(log_miss: float) -> tuple[Array, Array]:
        tail = np.exp(log_miss) / 2
        low, high = np.ceil(bdtrik([[tail], [1 - tail]], count, points[1:-1])) / count
        return low, high

    def excess(log_miss: float) -> float:
        low, high = band(log_miss)
        return float(((curves >= low) & (curves <= high)).all(axis=1).mean() - probability)

    low, high = band(brentq(excess, -20, -0.01, xtol=0.05))
    return points, np.r_[0, low, 1], np.r_[0, high, 1]
