"""One fit against its truth: ranks, summaries and diagnostics for each quantity."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from sbc_dropout.core.naming import PLAIN, Naming
from sbc_dropout.core.records import Array
from sbc_dropout.stats.diagnostics import diagnose
from sbc_dropout.stats.misses import find_gap

# The order of a score matrix's columns. It is part of the store's format.
COLUMNS = (
    *("truth", "mean", "sd", "low", "median", "high", "rank", "max_rank", "pit", "position"),
    *("rhat", "ess_bulk", "ess_folded"),
    *("gap", "gap_is_truth", "tie_share"),
)
_FEWEST_RANKED, _MOST_RANKED = 9, 1023
RHAT, ESS_BULK, ESS_FOLDED = map(COLUMNS.index, ("rhat", "ess_bulk", "ess_folded"))


def flatten(
    values: Mapping[str, Array], lead: int, naming: Naming = PLAIN
) -> tuple[list[str], Array]:
    """Names such as `effect[2]`, and an array (quantity, *first `lead` axes)."""
    names = [x for name, value in values.items() for x in naming.elements(name, value.shape[lead:])]
    rows = [np.moveaxis(x.reshape((*x.shape[:lead], -1)), -1, 0) for x in values.values() if x.size]
    return names, np.concatenate(rows, dtype=float) if rows else np.zeros(0)


def to_pit(less: Array, equal: Array | int, count: Array | int, uniform: Array) -> Array:
    """Exactly uniform if the value and the `count` draws are exchangeable, ties included."""
    return (less + uniform * (equal + 1)) / (count + 1)


def thin(draws: Array, ess: float) -> Array:
    """Near-independent draws, taken evenly from all chains."""
    # With autocorrelation time τ, a step of 2τ − 1 leaves a lag-one correlation below 0.02.
    step = 1 if math.isnan(ess) else math.ceil(2 * draws.size / ess - 1.25)
    step = min(max(step, math.ceil(draws.size / _MOST_RANKED)), draws.size // _FEWEST_RANKED)
    return draws.ravel()[::-1][:: max(step, 1)]


def count_ranks(truths: Array, samples: Sequence[Array]) -> Array:
    """Three rows: how many of each sample lie below its truth, how many equal it, and its size."""
    pairs = zip(samples, truths, strict=True)
    return np.array([((x < truth).sum(), (x == truth).sum(), x.size) for x, truth in pairs]).T


def score(
    truths: Array, draws: Array, rng: np.random.Generator, most_effective: float = np.inf
) -> Array:
    """(quantity, COLUMNS), from truths (quantity) and draws (quantity, chain, draw).

    `low` and `high` bound the central 90%. `position` is the PIT among all draws, which is what
    a user's intervals rest on; `pit` and `rank` use thinned draws. No ESS exceeds `most_effective`.
    """
    flat = draws.reshape(len(draws), -1)
    rhat, ess_bulk, ess_folded = diagnose(draws)
    ess_bulk = np.minimum(ess_bulk, most_effective)
    ess_folded = np.minimum(ess_folded, most_effective)
    thinned = list(map(thin, draws, np.fmin(ess_bulk, ess_folded), strict=True))
    less, equal, count = count_ranks(truths, thinned)
    uniform = rng.random(len(draws))
    column = truths[:, None]
    rank = less + np.floor(uniform * (equal + 1))
    position = to_pit((flat < column).sum(1), (flat == column).sum(1), flat.shape[1], uniform)
    with np.errstate(invalid="ignore", over="ignore"):
        moments = flat.mean(axis=1), flat.std(axis=1, ddof=1)
        quantiles = np.quantile(flat, (0.05, 0.5, 0.95), axis=1)
    pit = to_pit(less, equal, count, uniform)
    ranks = rank, count, pit, position
    checks = rhat, ess_bulk, ess_folded
    return np.column_stack(
        [truths, *moments, *quantiles, *ranks, *checks, _isolation(truths, thinned)]
    )


def _isolation(truths: Array, thinned: Sequence[Array]) -> Array:
    """The last three columns. `tie_share` is the share of draws that have the commonest value."""
    return np.array(
        [
            (*find_gap(truth, draws), np.unique(draws, return_counts=True)[1].max() / draws.size)
            for truth, draws in zip(truths, thinned, strict=True)
        ]
    )


def complete_scores(scores: Array, draws: Array) -> Array:
    """Scores of store format 1, which end at `ess_folded`, with the rest from the stored draws."""
    ess = np.fmin(scores[:, ESS_BULK], scores[:, ESS_FOLDED])
    return np.column_stack(
        [scores, _isolation(scores[:, 0], list(map(thin, draws, ess, strict=True)))]
    )
