"""Predictions of what a fit did not see: by importance sampling, and by refits where that fails."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from sbc_dropout.core.records import Array, LogEvidence, Pointwise
from sbc_dropout.stats.diagnostics import efficiency
from sbc_dropout.stats.loo import predict, predict_held_out, unreliable
from sbc_dropout.stats.psis import HIGH_K

_MANY = 0.2


class Refit(NamedTuple):
    scores: Array  # (chain, draw, unit), of the units left out too
    # The probability of all that was left out, as the ratio of two evidences.
    ratio: Callable[[], LogEvidence]


type Refitter = Callable[[Array], Refit]  # from whether each unit is left out


def by_unit(terms: Array, units: Array | None) -> Array:
    """Sums over the last axis. `units` numbers each term's unit from 0."""
    if units is None:
        return terms
    order = np.argsort(units, kind="stable")
    return np.add.reduceat(terms[..., order], np.unique(units[order], return_index=True)[1], -1)


def mend(loo: Pointwise, refit: Refitter, most: int, rng: np.random.Generator) -> Pointwise:
    """Each unreliable unit gets a fit without it, or shares one if there are over `most`.

    Where many are unreliable, a low Pareto k is luck, and the rest are refitted too.
    """
    is_doubtful = unreliable(loo)
    if is_doubtful.sum() > max(most, _MANY * is_doubtful.size):
        is_doubtful = loo.counts > 0
    doubtful = rng.permutation(np.flatnonzero(is_doubtful))
    elpd, error, refitted = loo.elpd.copy(), loo.error.copy(), loo.refitted.copy()
    for start in range(min(most, doubtful.size)):
        fold = doubtful[start::most]
        fitted = refit(np.isin(np.arange(elpd.size), fold))
        for unit in fold:
            elpd[unit], error[unit] = predict_held_out(fitted.scores[..., unit])
        # Few draws of a fit without a gross outlier come near it, and their mean hides that.
        if fold.size == 1 and not (ratio := fitted.ratio()).withheld:
            elpd[fold], error[fold] = ratio.value, ratio.error
        refitted[fold] = True
    p_loo = loo.p_loo + loo.elpd - elpd
    return loo._replace(elpd=elpd, p_loo=p_loo, error=error, refitted=refitted)


def predict_forward(scores: Array, first: int, refit: Refitter, most: int) -> Pointwise:
    """Each unit from `first` on, given those before it (Bürkner, Gabry and Vehtari 2020).

    A fit serves for later units, weighted by those between, until its Pareto k is too high.
    """
    count = scores.shape[2]
    elpd, pareto_k, error = np.zeros((3, count))
    refitted, known = np.zeros(count, bool), 0
    held = np.empty((0, 0, count))
    for unit in range(first, count):
        if known:
            flat, share = held.reshape(1, -1, count), efficiency(held[..., :known].sum(axis=2))
            found = predict(flat[..., unit], flat[..., known:unit].sum(axis=2), share)
            elpd[unit], pareto_k[unit], error[unit] = np.ravel(found[:3])
        if not known or (not pareto_k[unit] <= HIGH_K and refitted.sum() < most):
            held, known = refit(np.arange(count) >= unit).scores, unit
            elpd[unit], error[unit] = predict_held_out(held[..., unit])
            refitted[unit] = True
    p_loo = logsumexp(scores, axis=(0, 1)) - np.log(scores[..., 0].size) - elpd
    # At worst, the errors of the units that one fit serves add up.
    shared_error = float(np.linalg.norm(np.bincount(refitted.cumsum(), error * ~refitted)))
    columns = (x[first:] for x in (elpd, pareto_k, p_loo, error, refitted, np.ones(count)))
    return Pointwise._make([*columns, shared_error])
