"""A user's model's replicas of the data, for its figures and its predictive checks."""

from collections.abc import Callable

import numpy as np
from scipy.stats import skew

from sbc_dropout.core.records import Array, Values

_SHOWN_REPLICAS = 200
_STATISTICS: dict[str, Callable[..., Array]] = {
    "mean": np.mean,
    "SD": np.std,
    "skewness": skew,
    "minimum": np.min,
    "maximum": np.max,
}


def summarise_replicas(
    replicas: Array, back: Callable[[Array], Array], rng: np.random.Generator
) -> Values:
    shown = replicas[rng.permutation(len(replicas))[:_SHOWN_REPLICAS]]
    return {"mean": back(replicas.mean(axis=0)), "replicas": back(shown)}


def check_replicas(outcome: Array, replicas: Array) -> dict[str, float]:
    """Two-sided posterior predictive p-values."""

    def p_value(statistic: Callable[..., Array]) -> float:
        seen, made = statistic(outcome, axis=-1), statistic(replicas, axis=-1)
        # A statistic that is NaN counts toward both tails.
        rarer_tail = min(np.sum(~(made < seen)), np.sum(~(made > seen)))
        return min(1.0, float(2 * (1 + rarer_tail) / (1 + len(made))))

    return {name: p_value(statistic) for name, statistic in _STATISTICS.items()}
