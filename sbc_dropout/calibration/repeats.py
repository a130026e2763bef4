"""Two fits of one simulation: whether they are the same, or at least of the same posterior."""

from dataclasses import replace

import numpy as np

from sbc_dropout.engine.fit import Fit, ScoredFit
from sbc_dropout.engine.format import decode, encode
from sbc_dropout.stats.scores import COLUMNS, ESS_BULK

_QUANTILES = [COLUMNS.index(name) for name in ("low", "median", "high")]


def are_same(one: Fit, other: Fit) -> bool:
    one, other = (decode(encode(fit)) for fit in (one, other))  # as far as the store can tell
    if not (isinstance(one, ScoredFit) and isinstance(other, ScoredFit)):
        return type(one) is type(other) and replace(one, seconds=0) == replace(other, seconds=0)
    return (
        (one.names, one.divergences, one.notes) == (other.names, other.divergences, other.notes)
        and one.draws.shape == other.draws.shape
        and np.allclose(one.draws, other.draws, rtol=1e-9, atol=0)
        and _have_one_truth(one, other)
    )


def _have_one_truth(one: ScoredFit, other: ScoredFit) -> bool:
    same = one.names == other.names
    return same and np.allclose(one.scores[:, 0], other.scores[:, 0], rtol=1e-9, atol=0)


def have_one_simulation(one: ScoredFit, other: ScoredFit) -> bool:
    """They don't if the user's simulator ignores its seed."""
    ours, theirs = (
        dict(zip(fit.parameters, fit.scores[:, 0], strict=False)) | fit.summaries
        for fit in (one, other)
    )
    both = np.array([(ours[name], theirs[name]) for name in ours.keys() & theirs.keys()])
    return np.allclose(both[:, 0], both[:, 1], rtol=1e-6, atol=1e-12, equal_nan=True)


def resembles(stored: Fit, one: Fit, other: Fit) -> bool:
    """Whether the stored fit lies as near two new ones as chance, and their own gap, allow."""
    if not (isinstance(stored, ScoredFit) and isinstance(one, ScoredFit)):
        return False
    if not (isinstance(other, ScoredFit) and _have_one_truth(stored, one)):
        return False
    old, first, second = (
        fit.scores[: len(fit.parameters), _QUANTILES] for fit in (stored, one, other)
    )
    width = np.maximum(np.ptp(first, axis=1), np.ptp(old, axis=1))
    ess = np.fmax(stored.scores[: len(width), ESS_BULK], 1)
    # An outer quantile of a normal posterior is good to about 0.65 widths over the root of its ESS.
    chance = (6 * width / np.sqrt(ess))[:, None] + 2 * np.abs(first - second)
    return bool(np.all(np.abs(old - (first + second) / 2) <= chance))
