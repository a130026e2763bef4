"""Rank-normalised R-hat and effective sample sizes, for many quantities at once.

They are ArviZ's estimates (Vehtari et al. 2021), and the tests hold them to its values. ArviZ's own
loop over the quantities would take longer than a fit.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import ndtri

from sbc_dropout.core.records import Array, Values

RHAT_LIMIT = 1.05


class Diagnostics(NamedTuple):
    """One entry a quantity; NaN where all of its draws are equal."""

    rhat: Array
    ess_bulk: Array
    ess_folded: Array  # of the distance from the median, which NUTS explores more slowly


def diagnose(draws: Array) -> Diagnostics:
    """Of draws (quantity, chain, draw). Every chain is split, so a lone chain has an R-hat."""
    half = draws.shape[-1] // 2
    split = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    finite = np.clip(split, -1e300, 1e300)
    folded = np.abs(finite - np.median(finite, axis=(1, 2), keepdims=True))
    scores = _normal_scores(np.concatenate([split, folded]))
    varies = np.ptp(scores, axis=(1, 2)) > 0
    rhat, ess = np.full((2, len(scores)), np.nan)
    if varies.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            rhat[varies], ess[varies] = _mixing(scores[varies])
    return Diagnostics(np.fmax(*rhat.reshape(2, -1)), *ess.reshape(2, -1))


def _mixing(draws: Array) -> tuple[Array, Array]:
    """R-hat and ESS of (quantity, chain, draw), by Geyer's initial monotone sequence."""
    _, chains, length = draws.shape
    means = draws.mean(axis=2, keepdims=True)
    size = fft.next_fast_len(2 * length, real=True)
    power = np.mean(np.abs(fft.rfft(draws - means, size)) ** 2, axis=1)
    covariances = fft.irfft(power, size)[:, :length] / length
    within = covariances[:, :1] * length / (length - 1)
    total = covariances[:, :1] + means.var(axis=1, ddof=1)
    correlations = 1 - (within - covariances) / total
    correlations[:, 0] = 1
    count = max(1, (length - 1) // 2)
    even = correlations[:, : 2 * count : 2]
    pairs = even + correlations[:, 1 : 2 * count : 2]
    ends = (pairs <= 0) | (np.arange(count) == count - 1)
    rows, end = np.arange(len(draws)), ends.argmax(axis=1)
    kept = np.minimum.accumulate(pairs, axis=1) * (np.arange(count) < end[:, None])
    last = np.where(pairs[rows, end] >= 0, even[rows, end], even[rows, end].clip(0))
    time = np.maximum(2 * kept.sum(axis=1) + last - 1, 1 / np.log10(chains * length))
    return np.sqrt(total / within)[:, 0], chains * length / time


def efficiency(series: Array) -> float:
    """The ESS of the mean of (chain, draw), as a share of the draws and at most 1."""
    half = series.shape[1] // 2
    with np.errstate(all="ignore"):
        ess = _mixing(np.concatenate([series[:, :half], series[:, -half:]])[None])[1][0]
    return float(min(1.0, ess / series.size)) if np.isfinite(ess) and np.ptp(series) else 1.0


def constant_entries(draws: Array) -> Array:
    """Of one variable's draws (chain, draw, ...): the entries that are constant by construction,
    as a Cholesky factor's zeros are. A stuck chain holds all entries still, and these only some."""
    low, high = draws.min(axis=(0, 1)), draws.max(axis=(0, 1))
    is_one = np.maximum(np.abs(low - 1), np.abs(high - 1)) < 1e-6  # to float32's rounding
    still = (low == high) | is_one
    return still & ~still.all()


def worst_mixing(draws: Values) -> tuple[float, float]:
    """The largest R-hat and the smallest bulk ESS of continuous parameters (chain, draw, ...)."""
    rows = [np.moveaxis(x[:, :, ~constant_entries(x)], -1, 0) for x in draws.values()]
    if not rows:
        return 1.0, np.inf
    moving = np.concatenate(rows)
    if not np.isfinite(moving).all() or (np.ptp(moving, axis=2) == 0).any():
        return np.inf, 0.0
    found = diagnose(moving)
    return float(found.rhat.max(initial=1.0)), float(found.ess_bulk.min(initial=np.inf))


def error_of_means(draws: Values) -> float:
    """In SDs: the largest Monte Carlo error of a mean or a spread of draws (chain, draw, ...)."""
    rows = [np.moveaxis(x.reshape(*x.shape[:2], -1), -1, 0) for x in draws.values()]
    found = diagnose(np.concatenate(rows).astype(float))
    return float(np.nanmin([found.ess_bulk, found.ess_folded]) ** -0.5)


def _normal_scores(draws: Array) -> Array:
    """Of the ranks, with ties averaged. SciPy's `rankdata` would take longer than a fit."""
    flat = draws.reshape(len(draws), -1)
    count = flat.shape[1]
    order = (np.argsort(flat) + count * np.arange(len(flat))[:, None]).ravel()
    ordered = flat.ravel()[order]
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    is_new[::count] = True
    starts = np.flatnonzero(is_new)
    ties = np.diff(starts, append=flat.size)
    scores = np.empty(flat.size)
    scores[order] = np.repeat(_scores_of_half_ranks(count)[2 * (starts % count) + ties - 1], ties)
    scores[np.repeat(np.isnan(flat).any(axis=1), count)] = np.nan
    return scores.reshape(draws.shape)


@lru_cache(maxsize=8)
def _scores_of_half_ranks(count: int) -> Array:
    return ndtri((1 + np.arange(2 * count - 1) / 2 - 3 / 8) / (count + 1 / 4))
