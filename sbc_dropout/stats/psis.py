"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for many sets of weights at once.

The tests hold it to ArviZ's values. ArviZ's own loop over the sets would take longer than a fit.
"""

import math

import numpy as np
from scipy.special import logsumexp, softmax

from sbc_dropout.core.records import Array

HIGH_K = 0.7
_FEWEST_TIED = 10


def smooth_weights(log_ratios: Array, efficiency: float) -> tuple[Array, Array]:
    """Normalised log weights (set, draw), and each set's Pareto k.

    `efficiency` is the draws' ESS as a share of their number.
    """
    count = log_ratios.shape[1]
    length = int(3 * math.sqrt(count / efficiency) if count * efficiency > 225 else count / 5)
    with np.errstate(all="ignore"):
        logs = log_ratios - log_ratios.max(axis=1, keepdims=True)
        places = np.argsort(logs, axis=1)[:, -length - 1 :]
        largest = np.exp(np.take_along_axis(logs, places, axis=1))
        cutoff = largest[:, :1]
        shape, scale = _fit_pareto(largest[:, 1:] - cutoff)
        levels = (np.arange(length) + 0.5) / length
        tail = np.log(cutoff + scale * np.expm1(-shape * np.log1p(-levels)) / shape).clip(max=0)
        # A discrete posterior gives few distinct weights. If many draws share the largest, there is
        # no tail to smooth, and plain importance sampling is as good as those draws are many.
        tied = np.sum(logs > -1e-9, axis=1)
        has_tail = (tied < max(_FEWEST_TIED, count / 100)) & np.isfinite(tail).all(axis=1)
        logs[np.flatnonzero(has_tail)[:, None], places[has_tail, 1:]] = tail[has_tail]
        plain_k = np.where(tied * efficiency >= min(_FEWEST_TIED, count * efficiency), 0.0, np.inf)
        return logs - logsumexp(logs, 1, keepdims=True), np.where(has_tail, shape[:, 0], plain_k)


def _fit_pareto(excess: Array) -> tuple[Array, Array]:
    """Zhang and Stephens's shape and scale, as columns, for rows that ascend."""
    count = excess.shape[1]
    grid = np.arange(30 + math.isqrt(count)) + 0.5
    quartile = excess[:, [max(0, int(count / 4 + 0.5) - 1)]]
    rates = (1 - np.sqrt(grid.size / grid)) / (3 * quartile) + 1 / excess[:, -1:]
    shapes = np.log1p(-rates[:, :, None] * excess[:, None]).mean(axis=2)
    chances = softmax(count * (np.log(-rates / shapes) - shapes - 1), axis=1)
    rate = np.sum(rates * chances, axis=1, keepdims=True)
    shape = np.log1p(-rate * excess).mean(axis=1, keepdims=True)
    return (count * shape + 5) / (count + 10), -shape / rate
