"""A variable's elements, tested together.

Within a fit they depend on each other in unknown ways, but fits are independent. So each fit gives
one mean over the elements, and those means' own spread is the yardstick.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr

from sbc_dropout.core.naming import variable_of
from sbc_dropout.core.records import Array
from sbc_dropout.stats.accuracy import LEVELS
from sbc_dropout.stats.effects import Size, errors_in_sds, median_size
from sbc_dropout.stats.paired import MARGIN
from sbc_dropout.stats.uniformity import normal_scores

TESTS = 4  # of shift and width, by ranks and by pairs


def group_elements(names: Sequence[str]) -> dict[str, list[int]]:
    """By variable, the places of its elements."""
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        groups.setdefault(variable_of(name), []).append(index)
    return groups


def _p_value(means: Array, margin: float = 0.0) -> float:
    """A sum over the root of the sum of squares has tails no heavier than a normal's."""
    if not means.any():
        return 1.0
    return float(2 * ndtr(-(abs(means.sum()) - margin * means.size) / np.linalg.norm(means)))


def by_fit(pairs: pd.DataFrame) -> pd.DataFrame:
    """From the pairs of a variable's elements."""
    grouped = pairs.groupby("simulation")
    return grouped[["shift", "width"]].mean().join(grouped[["offset", "ratio"]].median())


def pooled_p_values(pit: Array, pairs: pd.DataFrame | None) -> dict[str, float]:
    """`pit` is (element, fit), and `pairs` is `by_fit`'s. Each statistic of ranks is symmetric."""
    found = {
        "shift": _p_value(normal_scores(pit).mean(axis=0)),
        "width": _p_value((np.abs(pit - 0.5) - 0.25).mean(axis=0)),
    }
    if pairs is None:
        return found
    return {test: min(p, _p_value(pairs[test].to_numpy(), MARGIN)) for test, p in found.items()}


def measure_pooled(own: Mapping[str, Array], pairs: pd.DataFrame | None) -> tuple[Size, Size]:
    """The shift and the ratio of widths. `own` has the ranks' columns as (element, fit)."""
    if pairs is not None and len(pairs) > 1:
        return median_size(pairs["offset"].to_numpy()), median_size(pairs["ratio"].to_numpy())
    errors = errors_in_sds(own["truth"], own["low"], own["median"], own["high"], own["sd"])
    shift = median_size(np.median(np.nan_to_num(errors), axis=0))
    z = normal_scores(own["position"])
    spread = _mean_size(np.abs(z - z.mean()).mean(axis=0) / np.sqrt(2 / np.pi))
    with np.errstate(divide="ignore"):
        return shift, Size(*(1 / np.maximum([spread.value, spread.high, spread.low], 0)).tolist())


def _mean_size(means: Array) -> Size:
    reach = 2 * means.std(ddof=1) / np.sqrt(means.size) if means.size > 1 else np.nan
    return Size(float(means.mean()), float(means.mean() - reach), float(means.mean() + reach))


def pooled_coverage(position: Array) -> dict[str, float]:
    found: dict[str, float] = {}
    for level in LEVELS:
        size = _mean_size((np.abs(position - 0.5) < level / 2).mean(axis=0))
        names = (f"coverage_{level}{end}" for end in ("", "_low", "_high"))
        found |= dict(zip(names, np.clip(size, 0, 1).tolist(), strict=True))
    return found


def design_effect(pit: Array) -> float:
    """By how much dependence between the elements of (element, fit) widens their pooled ECDF's
    variance, at the quartile or median where it does most."""
    if len(pit) == 1 or pit.shape[1] < 2:
        return float(len(pit))
    points = np.array([0.25, 0.5, 0.75])
    shares = (pit[..., None] < points).mean(axis=0)
    ratios = shares.var(axis=0, ddof=1) * len(pit) / (points * (1 - points))
    return float(np.clip(ratios.max(), 1, len(pit)))
