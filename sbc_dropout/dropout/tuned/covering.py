"""A mixture that covers a posterior's ridges and tails, as well as its modes.

It grows as in incremental mixture importance sampling (Raftery and Bao 2010): a component, with the
local curvature, is added wherever the posterior most exceeds the mixture.
"""

import numpy as np
from scipy.special import softmax

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.kernels.density import Target, log_posteriors
from sbc_dropout.dropout.kernels.jumps import run_jumps
from sbc_dropout.dropout.kernels.mixture import Mixture, densities_at, draw_many
from sbc_dropout.dropout.kernels.newton import climb

_ROUNDS, _IDLE_ROUNDS = 12, 3  # at most; and in a row that add nothing
_DRAWS, _SCOUTS, _SCOUTING_MOVES = 500, 50, 10  # in a round
_ADDED = 8  # components a round, at most
_UNCOVERED = 4.0  # the ratio of posterior to mixture that earns a component
_EVEN = 0.15  # of the weight is spread evenly


def cover(target: Target, mixture: Mixture, rng: np.random.Generator) -> tuple[Mixture, float]:
    """And about what share of its draws would be effective in importance sampling."""
    sizes = [len(mixture.centres)]
    while len(sizes) <= _ROUNDS and sizes.count(sizes[-1]) <= _IDLE_ROUNDS:
        drawn = draw_many(mixture, _DRAWS, rng)
        heights, parts = log_posteriors(drawn, target), densities_at(drawn, mixture) + 1e-300
        log_ratios = heights - np.log(parts.sum(axis=1))
        shares = softmax(log_ratios)
        # Jumps reach the tails and the ridges' ends, where the mixture draws nothing yet.
        start = drawn[rng.choice(_DRAWS, p=shares)]
        scouts, theirs = run_jumps(start, target, mixture, 0.0, _SCOUTS, _SCOUTING_MOVES, rng)
        best = np.argsort(-shares)[:_SCOUTS]
        points = np.vstack([drawn[best], scouts])
        log_mean = log_ratios.max() - np.log(shares.max() * _DRAWS)
        wanted = np.append(heights[best], theirs) - log_mean
        weights = shares @ (parts / parts.sum(axis=1, keepdims=True))
        mixture = _extend(target, mixture, weights, points, wanted)
        sizes.append(len(mixture.centres))
    return mixture, 1 / (_DRAWS * shares @ shares)


def _extend(
    target: Target, mixture: Mixture, weights: Array, points: Array, log_wanted: Array
) -> Mixture:
    """`log_wanted` is the posterior at the `points`, on the scale of the mixture's density."""
    centres, axes, masses = [*mixture.centres], [*mixture.axes], [*weights]
    first = np.log(mixture.heights[0] / mixture.cumulative[0])
    log_unit = first + np.linalg.slogdet(mixture.axes[0]).logabsdet
    covered = densities_at(points, mixture).sum(axis=1) + 1e-300
    for _ in range(_ADDED):
        gaps = log_wanted - np.log(covered)
        if gaps[worst := gaps.argmax()] < np.log(_UNCOVERED):
            break
        own = climb(points[worst], target, True)[1]
        log_volume = np.linalg.slogdet(own).logabsdet
        if not np.isfinite(log_volume):
            break
        centres.append(points[worst])
        axes.append(own)
        masses.append(np.exp(min(log_wanted[worst] + log_volume - log_unit, np.log(0.2))))
        added = Mixture.of(points[[worst]], own[None], np.ones(1))
        covered += np.exp(log_wanted[worst]) * densities_at(points, added)[:, 0]
    weights = (1 - _EVEN) * np.array(masses) / sum(masses) + _EVEN / len(masses)
    return Mixture.of(np.array(centres), np.array(axes), weights)
