"""An approach's posterior against the reference's, on the same data.

Each draw is placed on the reference's ECDF. If the two posteriors agree, those positions are
uniform, whatever the tails, the modes or the approach's autocorrelation.
"""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from sbc_dropout.core.records import Array
from sbc_dropout.stats.misses import FAR
from sbc_dropout.stats.scores import to_pit
from sbc_dropout.stats.uniformity import POWER, normal_scores

_SIDES: tuple[Literal["left"], Literal["right"]] = ("left", "right")
_CONTRASTS = ("shift", "width", "skew", "tails")
PAIRED_TESTS = (*_CONTRASTS, "strays")
# No reference is exact, so a mean difference this small is never held against an approach.
MARGIN = 0.03
_STRAY_RATE = 0.002  # how often a correct pair may be far apart, as when a mode is missed


class Pair(NamedTuple):
    """An entry a quantity. Under agreement, each contrast has mean 0 and SD about `error`."""

    shift: Array
    width: Array
    skew: Array
    tails: Array
    error: Array
    offset: Array  # of the medians, in the reference's SDs
    ratio: Array  # of the widths
    beyond: Array  # the share of the approach's draws in a mode that the reference lacks


def compare(
    draws: Array, ess: Array, reference: Array, reference_ess: Array, rng: np.random.Generator
) -> Pair:
    """One pair of fits, each with draws (quantity, draw)."""
    draws, ordered = np.sort(draws), np.sort(reference)
    less, up_to = (
        np.array([row.searchsorted(own, side) for row, own in zip(ordered, draws, strict=True)])
        for side in _SIDES
    )
    position = to_pit(less, up_to - less, ordered.shape[1], rng.random(draws.shape))
    variance = 1 / np.fmin(ess, draws.shape[1]) + 1 / np.fmin(reference_ess, ordered.shape[1])
    low, middle, high = _quantiles(draws)
    reference_low, reference_middle, reference_high = _quantiles(ordered)
    with np.errstate(all="ignore"):
        offset = (middle - reference_middle) / (reference_high - reference_low) * 2
        ratio = (high - low) / (reference_high - reference_low)
    contrasts = {name: values.mean(axis=1) for name, values in _contrasts(position).items()}
    error, beyond = np.sqrt(variance), _share_in_other_modes(draws, ordered)
    return Pair(**contrasts, error=error, offset=offset, ratio=ratio, beyond=beyond)


def _share_in_other_modes(draws: Array, ordered: Array) -> Array:
    """The draws far outside the reference's, if a gap parts them from some that are inside. A
    posterior that is merely shifted or too wide has no such gap."""
    least, most = ordered[:, :1], ordered[:, -1:]
    with np.errstate(all="ignore"):
        distance = np.maximum(least - draws, draws - most) / (most - least)
    inside, outside = (distance <= 0).mean(axis=1), (distance > FAR).mean(axis=1)
    between = ((distance > FAR / 2) & (distance <= FAR)).mean(axis=1)
    return outside * (between < 0.05 * np.minimum(inside, outside))


def _quantiles(ordered: Array) -> Array:
    """The medians, and the points that are one SD from them in a normal distribution."""
    return ordered[:, (np.array([0.1587, 0.5, 0.8413]) * ordered.shape[1]).astype(int)].T


def _contrasts(position: Array) -> dict[str, Array]:
    """For uniform positions, each has mean 0 and variance 1."""
    z = normal_scores(position)
    return {
        "shift": z,
        "width": (z**2 - 1) / np.sqrt(2),
        "skew": np.sqrt(2) * np.cos(3 * np.pi * position),
        "tails": np.sqrt(2) * np.cos(4 * np.pi * position),
    }


def _standard_error(pairs: pd.DataFrame, contrast: str) -> float:
    """The larger of what the pairs show and what the two samplers' ESS implies."""
    variance = max(pairs[contrast].var(), np.mean(pairs["error"] ** 2))
    return float(np.sqrt(variance / len(pairs)))


def find_strays(pairs: pd.DataFrame) -> pd.Series:
    """A mask of the pairs that are far apart."""
    return pairs["shift"].abs() > 0.3 + 5 * pairs["error"]


def stray_p_value(strays: int, pairs: int) -> float:
    return float(stats.binom.sf(strays - 1, pairs, _STRAY_RATE))


def paired_p_values(pairs: pd.DataFrame) -> dict[str, float]:
    """Of one quantity. Means are over the two or more pairs that were chosen `at_random`."""
    result = {"strays": stray_p_value(find_strays(pairs).sum(), len(pairs))}
    pairs = pairs[pairs["at_random"]]
    for contrast in _CONTRASTS:
        t = max(abs(pairs[contrast].mean()) - MARGIN, 0) / _standard_error(pairs, contrast)
        result[contrast] = 2 * stats.t.sf(t, len(pairs) - 1)
    return result


def shift_seen_by_pairs(pairs: pd.DataFrame, level: float) -> float:
    """The shift, in posterior SDs, that the shift test finds with probability POWER."""
    pairs = pairs[pairs["at_random"]]
    freedom = len(pairs) - 1
    critical = stats.t.isf(level / 2, freedom)
    # The normal approximation to the noncentral t, which stays finite at one degree of freedom.
    needed = critical + stats.norm.ppf(POWER) * np.sqrt(1 + critical**2 / (2 * freedom))
    return float(MARGIN + needed * _standard_error(pairs, "shift"))


class Trial(NamedTuple):
    power: float  # the statistic's expected z if the reference is right
    p_value: float  # if the approach is


def weigh_blame(pairs: pd.DataFrame, test: str, positions: pd.Series) -> Trial:
    """Which side of a failed paired test is wrong, from the truths' `positions` in the reference.

    If the approach is right, a truth is like one of its draws, so the truths' positions have the
    very contrast that the pairs show. If the reference is right, they have none.
    """
    if test == "strays":
        far = pairs[find_strays(pairs)]
        shifts = far["shift"].to_numpy()
        z = normal_scores(positions[far["simulation"]].to_numpy())
        variances = np.maximum(1 + np.sqrt(2) * far["width"].to_numpy() - shifts**2, 1)
        error = np.sqrt(shifts**2 @ variances)
        return Trial(shifts @ shifts / error, stats.norm.sf(shifts @ (shifts - z) / error))
    expected = pairs[test].mean()
    found = _contrasts(positions.to_numpy())[test].mean()
    squares = 1 + np.sqrt(2) * pairs["width"]
    variances = {
        "shift": max(squares.mean() - expected**2, 1),
        "width": (2 * np.mean(squares**2) + squares.var()) / 2,
    }
    # A cosine contrast's variance is at most 2.
    error = np.sqrt(variances.get(test, 2) / positions.size + _standard_error(pairs, test) ** 2)
    if test == "width":  # A mean of squares is too skewed for the normal approximation.
        shape = squares.mean() ** 2 / (2 * error**2)
        law = stats.gamma(shape, scale=squares.mean() / shape)
        mean_square = 1 + np.sqrt(2) * found
        p_value = law.cdf(mean_square) if expected > 0 else law.sf(mean_square)
        return Trial(abs(expected) / max(error, positions.size**-0.5), p_value)
    return Trial(
        abs(expected) / error, stats.norm.sf(np.sign(expected) * (expected - found) / error)
    )
