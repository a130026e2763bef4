"""An approach's posterior against the reference's, on the same data.

Each draw is placed on the reference's ECDF. If the two posteriors agree, those positions are
uniform, whatever the tails, the modes or the approach's autocorrelation.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from sbc_dropout.core.records import Array
from sbc_dropout.stats.scores import to_pit
from sbc_dropout.stats.uniformity import POWER, normal_scores

_CONTRASTS = ("shift", "width", "skew", "tails")
PAIRED_TESTS = (*_CONTRASTS, "strays")
# No reference is exact, so a mean difference this small is never held against an approach.
MARGIN = 0.03
_STRAY_RATE = 0.002  # how often a correct pair may be far apart, as when a mode is missed


class Pair(NamedTuple):
    """Under agreement, each of the four contrasts has mean 0 and SD about `error`."""

    shift: float
    width: float
    skew: float
    tails: float
    error: float
    offset: float  # of the medians, in the reference's SDs
    ratio: float  # of the widths


def compare(
    draws: Array, ess: float, reference: Array, reference_ess: float, rng: np.random.Generator
) -> Pair:
    """One quantity of one pair."""
    ordered = np.sort(reference)
    less, up_to = (np.searchsorted(ordered, draws, side) for side in ("left", "right"))
    position = to_pit(less, up_to - less, ordered.size, rng.random(draws.size))
    z = normal_scores(position)
    variance = 1 / np.fmin(ess, draws.size) + 1 / np.fmin(reference_ess, ordered.size)
    with np.errstate(divide="ignore", invalid="ignore"):
        (low, middle, high), (ref_low, ref_middle, ref_high) = (
            np.quantile(x, (0.1587, 0.5, 0.8413)) for x in (draws, ordered)
        )
        offset = (middle - ref_middle) / (ref_high - ref_low) * 2
        ratio = (high - low) / (ref_high - ref_low)
    return Pair(
        shift=z.mean(),
        width=(np.mean(z**2) - 1) / np.sqrt(2),
        skew=np.sqrt(2) * np.cos(3 * np.pi * position).mean(),
        tails=np.sqrt(2) * np.cos(4 * np.pi * position).mean(),
        error=np.sqrt(variance),
        offset=offset,
        ratio=ratio,
    )


def _standard_error(pairs: pd.DataFrame, contrast: str) -> float:
    """The larger of what the pairs show and what the two samplers' ESS implies."""
    variance = max(pairs[contrast].var(), np.mean(pairs["error"] ** 2))
    return float(np.sqrt(variance / len(pairs)))


def count_strays(pairs: pd.DataFrame) -> int:
    return int((pairs["shift"].abs() > 0.3 + 5 * pairs["error"]).sum())


def paired_p_values(pairs: pd.DataFrame) -> dict[str, float]:
    """Of one quantity, over two or more pairs."""
    result = {"strays": stats.binom.sf(count_strays(pairs) - 1, len(pairs), _STRAY_RATE)}
    for contrast in _CONTRASTS:
        t = max(abs(pairs[contrast].mean()) - MARGIN, 0) / _standard_error(pairs, contrast)
        result[contrast] = 2 * stats.t.sf(t, len(pairs) - 1)
    return result


def shift_seen_by_pairs(pairs: pd.DataFrame, level: float) -> float:
    """The shift, in posterior SDs, that the shift test finds with probability POWER."""
    freedom = len(pairs) - 1
    critical = stats.t.isf(level / 2, freedom)
    # The normal approximation to the noncentral t, which stays finite at one degree of freedom.
    needed = critical + stats.norm.ppf(POWER) * np.sqrt(1 + critical**2 / (2 * freedom))
    return float(MARGIN + needed * _standard_error(pairs, "shift"))
