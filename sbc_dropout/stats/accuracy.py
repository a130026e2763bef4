"""Coverage, bias and contraction: figures that describe an approach and decide nothing."""

import numpy as np
import pandas as pd
from scipy import stats

from sbc_dropout.core.records import Array

LEVELS = (0.5, 0.8, 0.9, 0.95)


def describe_accuracy(ranks: pd.DataFrame) -> pd.DataFrame:
    """A row a quantity, from one approach's ranks."""
    names, labels = pd.factorize(ranks["quantity"])
    with np.errstate(all="ignore"):
        error = ranks["mean"] - ranks["truth"]
        columns: dict[str, pd.Series | Array] = {
            "bias": error.groupby(names).mean(),
            "rmse": np.sqrt((error**2).groupby(names).mean()),
            "z_mean": ranks["z"].groupby(names).mean(),
            "z_sd": ranks["z"].groupby(names).std(),
            "contraction": ranks["contraction"].groupby(names).median(),
        }
    count = np.bincount(names)
    for level in LEVELS:
        share = ((ranks["position"] - 0.5).abs() < level / 2).groupby(names).mean()
        low, high = _wilson_interval(share.to_numpy(), count)
        name = f"coverage_{level}"
        columns |= {name: share, f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame(columns).set_axis(labels)


def _wilson_interval(share: Array, count: Array) -> tuple[Array, Array]:
    """SciPy's takes one count at a time, which is slow for thousands of quantities."""
    weight = stats.norm.isf(0.025) ** 2 / count
    centre = (share + weight / 2) / (1 + weight)
    reach = np.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return (centre - reach).clip(0, 1), (centre + reach).clip(0, 1)


def add_z_and_contraction(ranks: pd.DataFrame) -> pd.DataFrame:
    """Contraction is 1 − (posterior ÷ prior width)², by 90% intervals: priors may have no SD."""
    truths = ranks["truth"].clip(-1e300, 1e300).groupby(ranks["quantity"])
    prior_width = ranks["quantity"].map(truths.quantile(0.95) - truths.quantile(0.05)).astype(float)
    added = pd.DataFrame(
        {
            "z": (ranks["mean"] - ranks["truth"]) / ranks["sd"],
            "contraction": 1 - ((ranks["high"] - ranks["low"]) / prior_width) ** 2,
        }
    )
    return ranks.join(added.where(np.isfinite(added)))
