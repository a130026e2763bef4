"""Gross misses: fits whose truth lies far outside all of their draws.

Under a right posterior the truth is exchangeable with its L draws. So if one of those L + 1 points
stands far from the rest, it is the truth with chance 1 / (L + 1), whatever the tails and the modes.
The test asks whether too many of the isolated points are truths.
"""

import numpy as np
from scipy.special import bdtrc

from sbc_dropout.core.records import Array

# Gaps, in ranges of the other points. For a normal posterior they are about 6 and 16 SDs out.
FAR, GROSS = 0.5, 2.0
_RARELY_ISOLATED = 3  # fits


def find_gap(truth: float, draws: Array) -> tuple[float, bool]:
    """The gap at the more isolated end of the truth and its draws, and if the truth is there."""
    points = np.sort(np.clip(np.append(draws, truth), -1e300, 1e300))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        below = (points[1] - points[0]) / (points[-1] - points[1])
        above = (points[-1] - points[-2]) / (points[-2] - points[0])
    if above > below:
        return float(above), bool(truth >= points[-1])
    return (float(below), bool(truth <= points[0])) if below > 0 else (0.0, False)


def _p_value(truths: int, chances: Array) -> float:
    """Of that many truths among isolated points with these chances. Their mean errs safely."""
    return float(bdtrc(truths - 1, chances.size, chances.mean())) if truths else 1.0


def quantity_p_value(gap: Array, gap_is_truth: Array, max_rank: Array) -> float:
    """Of one quantity, from one entry a fit."""
    isolated = gap > FAR
    return _p_value(int(gap_is_truth[isolated].sum()), 1 / (max_rank[isolated] + 1))


def pooled_p_value(gap: Array, gap_is_truth: Array, max_rank: Array) -> tuple[float, Array]:
    """One test of all quantities (quantity, fit), so that even a single miss can count.

    It leaves out the quantities whose tails often isolate a point, a choice that does not depend on
    which points are truths. Also returns the quantities that have a miss.
    """
    isolated = gap > GROSS
    isolated &= isolated.sum(axis=1, keepdims=True) <= _RARELY_ISOLATED
    missed = isolated & (gap_is_truth > 0)
    # A truth is one point, in however many quantities it is isolated.
    truth_counts = np.where(missed, max_rank, 0).max(axis=0, initial=0)
    counts = np.concatenate([truth_counts[truth_counts > 0], max_rank[isolated & ~missed]])
    return _p_value(int((truth_counts > 0).sum()), 1 / (counts + 1)), missed.any(axis=1)


def misses_needed(gap: Array, max_rank: Array, level: float, pooled_level: float) -> int:
    """How many more gross misses of one quantity would get it flagged."""
    chance = 1 / (np.median(max_rank) + 1)
    far, gross = int((gap > FAR).sum()), int((gap > GROSS).sum())
    for count in range(1, gap.size + 1):
        pooled = bdtrc(count - 1, gross + count, chance) < pooled_level
        if pooled and gross + count <= _RARELY_ISOLATED:
            return count
        if bdtrc(count - 1, far + count, chance) < level:
            return count
    return gap.size + 1
