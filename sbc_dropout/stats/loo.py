"""Model comparison by PSIS-LOO, for observations that may each stand for many."""

import contextlib
from collections.abc import Mapping

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import logsumexp

from sbc_dropout.core.records import Array, Pointwise

HIGH_K = 0.7
# A lead is real when it exceeds two standard errors and this many nats, below which the
# standard error itself is unreliable.
_SMALL_LEAD = 4.0
_FEWEST_TIED = 10


def leave_one_out(log_likelihood: Array) -> Pointwise:
    """From one observation's log-probability for each (chain, draw, observation)."""
    by_point = np.moveaxis(log_likelihood, -1, 0)
    # An observation that every draw scores alike has no weights to smooth.
    varies = np.ptp(by_point, axis=(1, 2)) > 1e-9
    result = np.array([by_point[:, 0, 0], np.zeros(len(by_point)), np.zeros(len(by_point))])
    for point in np.flatnonzero(varies):
        result[:, point] = _leave_out(by_point[point])
    return Pointwise(*result)


def _leave_out(scores: Array) -> tuple[float, float, float]:
    """One observation's elpd, Pareto k and p_loo."""
    ess = array_stats.ess(np.exp(scores - scores.max()), method="mean")
    tied = np.sum(scores == scores.min())
    # A discrete posterior gives few distinct weights. If many draws share the largest, there is no
    # tail to smooth, and plain importance sampling is as good as those draws are many.
    if tied < max(_FEWEST_TIED, scores.size / 100):
        with contextlib.suppress(ValueError), np.errstate(all="ignore"):
            found = array_stats.loo(scores, r_eff=min(1.0, ess / scores.size))
            if np.isfinite(found[0]):
                return found
    elpd = np.log(scores.size) - logsumexp(-scores)
    pareto_k = 0.0 if tied * min(1.0, ess / scores.size) >= _FEWEST_TIED else np.inf
    return elpd, pareto_k, logsumexp(scores) - np.log(scores.size) - elpd


def _total(values: Array, counts: Array) -> tuple[float, float]:
    """The sum over observations, and its standard error."""
    total = float(counts @ values)
    count = counts.sum()
    return total, np.sqrt(counts @ (values - total / count) ** 2 * count / max(count - 1, 1))


def rank_models(
    pointwise: Mapping[str, Pointwise], converged: Mapping[str, bool], counts: Array
) -> pd.DataFrame:
    """Best first. `tied` marks the models that LOO can't tell from the best.

    A model that did not converge comes last, since its elpd means nothing.
    """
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
            "tied": bool(abs(lag) < max(2 * lag_se, _SMALL_LEAD)),
            "max_pareto_k": loo.pareto_k.max(),
            "high_pareto_k": int(counts[~(loo.pareto_k <= HIGH_K)].sum()),
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    return table.sort_values(["converged", "elpd_loo"], ascending=False, kind="stable")
