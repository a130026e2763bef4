"""Models ranked by cross-validation, for observations that may each stand for many."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from sbc_dropout.core.records import Array, Pointwise
from sbc_dropout.stats.diagnostics import efficiency
from sbc_dropout.stats.psis import HIGH_K, smooth_weights

# A lead is real when it exceeds two standard errors and this many nats, below which the
# standard error itself is unreliable.
_SMALL_LEAD = 4.0
_SETS_AT_ONCE = 250
_ROUGH_REFIT = 0.7  # nats of Monte Carlo error: one or two draws carry the estimate


class Prediction(NamedTuple):
    """By importance sampling, with an entry for each unit."""

    elpd: Array
    pareto_k: Array
    error: Array
    influence: Array  # (unit, draw): each draw's part in the Monte Carlo error


def leave_one_out(log_likelihood: Array, counts: Array | None = None) -> Pointwise:
    """From the log-probability of what is left out, for each (chain, draw, unit)."""
    share = efficiency(log_likelihood.sum(axis=2))
    scores = log_likelihood.reshape(-1, log_likelihood.shape[2]).T
    counts = np.ones(len(scores)) if counts is None else counts
    elpd, pareto_k, error, fitted = np.empty((4, len(scores)))
    influence = np.zeros(scores.shape[1])
    for start in range(0, len(scores), _SETS_AT_ONCE):
        some = slice(start, start + _SETS_AT_ONCE)
        elpd[some], pareto_k[some], error[some], each = predict(scores[some], -scores[some], share)
        influence += (counts[some] * (pareto_k[some] <= HIGH_K)) @ np.nan_to_num(each)
        fitted[some] = logsumexp(scores[some], axis=1) - np.log(scores.shape[1])
    spread = np.sum(influence**2) / efficiency(influence.reshape(log_likelihood.shape[:2]))
    refitted = np.zeros(len(scores), bool)
    return Pointwise(elpd, pareto_k, fitted - elpd, error, refitted, counts, float(spread**0.5))


def predict(scores: Array, log_ratios: Array, share: float) -> Prediction:
    """From rows (unit, draw). `share` is the draws' efficiency."""
    log_weights, pareto_k = smooth_weights(log_ratios, share)
    with np.errstate(all="ignore"):
        elpd = logsumexp(log_weights + scores, axis=1)
        influence = np.exp(log_weights + scores - elpd[:, None]) - np.exp(log_weights)
    return Prediction(elpd, pareto_k, np.sqrt(np.sum(influence**2, axis=1) / share), influence)


def monte_carlo_error(loo: Pointwise) -> float:
    """Of the whole elpd."""
    apart = loo.refitted | ~(loo.pareto_k <= HIGH_K)
    return float(np.hypot(loo.shared_error, np.linalg.norm((loo.counts * loo.error)[apart])))


def predict_held_out(scores: Array) -> tuple[float, float]:
    """The elpd and its Monte Carlo error, from (chain, draw) of a fit that lacked the unit."""
    if not np.isfinite(scores.max()):
        return -np.inf, 0.0
    chances = np.exp(scores - scores.max())
    error = chances.std() / chances.mean() / np.sqrt(efficiency(chances) * chances.size)
    return float(scores.max() + np.log(chances.mean())), float(error)


def unreliable(loo: Pointwise) -> Array:
    """The units whose elpd can't be trusted."""
    doubtful = np.where(loo.refitted, loo.error > _ROUGH_REFIT, ~(loo.pareto_k <= HIGH_K))
    return doubtful & (loo.counts > 0)


def stacking_weights(pointwise: Mapping[str, Pointwise]) -> dict[str, float]:
    """The mixture of the models' predictions that has the highest elpd (Yao et al. 2018)."""
    if not pointwise:
        return {}
    counts = next(iter(pointwise.values())).counts
    elpds = np.array([loo.elpd[counts > 0] for loo in pointwise.values()])
    chances, counts = softmax(elpds.clip(-1e300), axis=0), counts[counts > 0]

    def loss(weights: Array) -> tuple[float, Array]:
        """Its minimum over positive weights sums to 1 by itself."""
        mixed = weights @ chances + 1e-300
        shares = counts / counts.sum()
        return weights.sum() - shares @ np.log(mixed), 1 - chances @ (shares / mixed)

    start, limits = np.full(len(elpds), 1 / len(elpds)), [(1e-12, 1)] * len(elpds)
    found = minimize(loss, start, jac=True, bounds=limits, tol=1e-13).x
    return dict(zip(pointwise, (found / found.sum()).round(6).tolist(), strict=True))


def _total(values: Array, counts: Array) -> tuple[float, float]:
    """The sum over observations, and its standard error."""
    total = float(counts @ values)
    count = counts.sum()
    return total, np.sqrt(counts @ (values - total / count) ** 2 * count / max(count - 1, 1))


def is_tied(best: Pointwise, other: Pointwise) -> bool:
    lag, error = _total(best.elpd - other.elpd, best.counts)
    return bool(abs(lag) < max(2 * error, _SMALL_LEAD))


def rank_models(pointwise: Mapping[str, Pointwise], converged: Mapping[str, bool]) -> pd.DataFrame:
    """Best first. `tied` marks the models that LOO can't tell from the best.

    A model that did not converge comes last, since its elpd means nothing.
    """
    counts = next(iter(pointwise.values())).counts
    stacked = stacking_weights({name: loo for name, loo in pointwise.items() if converged[name]})
    best = pointwise[
        max(pointwise, key=lambda name: (converged[name], counts @ pointwise[name].elpd))
    ]
    rows = {}
    for name, loo in pointwise.items():
        (elpd, se), (lag, lag_se) = _total(loo.elpd, counts), _total(best.elpd - loo.elpd, counts)
        rows[name] = {
            "elpd_loo": elpd,
            "se": se,
            "p_loo": counts @ loo.p_loo,
            "elpd_diff": lag,
            "diff_se": lag_se,
            "converged": converged[name],
            "tied": is_tied(best, loo),
            "max_pareto_k": loo.pareto_k.max(),
            "high_pareto_k": int(counts[unreliable(loo)].sum()),
            "refitted": int(counts[loo.refitted].sum()),
            "elpd_mcse": monte_carlo_error(loo),
            "stacking_weight": stacked.get(name, np.nan),
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    return table.sort_values(["converged", "elpd_loo"], ascending=False, kind="stable")
