"""Metropolis chains for a few parameters, with all their points scored in one batch.

Our own density shapes the proposals. The density under test decides on each of them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sbc_dropout.core.records import Array, Lengths
from sbc_dropout.dropout.kernels.jumps import follow_proposals, run_jumps
from sbc_dropout.dropout.tuned.covering import cover
from sbc_dropout.dropout.tuned.problem import Problem, Run, has_mixed

JUMPED = "added moves between modes and along ridges, as the posterior is far from normal"
RERAN = "ran again with more such moves after failing its own diagnostics"
_FREEDOM = 40
_LEAST_EFFICIENCY, _MOST_WEIGHT = 0.8, 8.0  # of importance weights whose mean is 1
_FROM_MIXTURE = 0.6  # of the moves
_EFFORTS = (1, 4, 24)


class Proposals(NamedTuple):
    points: Array  # (chain, iteration, parameter)
    log_densities: Array  # of their own distribution


def propose_near_mode(problem: Problem, lengths: Lengths) -> Proposals:
    """From a t distribution with the mode's curvature."""
    modes, rng = problem.landscape.modes, problem.rng
    shape, size = (lengths.chains, lengths.warmup + lengths.draws), modes.centres.shape[1]
    u = rng.standard_normal((*shape, size))
    u /= np.sqrt(rng.chisquare(_FREEDOM, (*shape, 1)) / _FREEDOM)
    log_densities = -(_FREEDOM + size) / 2 * np.log1p(np.sum(u**2, axis=-1) / _FREEDOM)
    return Proposals(modes.centres[0] + u @ modes.axes[0], log_densities)


def run_independent(
    proposals: Proposals, energies: Array, warmup: int, rng: np.random.Generator
) -> Run | None:
    """None unless the proposals are close to the posterior, since a chain might then stick."""
    log_weights = -energies - proposals.log_densities
    if not np.isfinite(log_weights).all():
        return None
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.mean()
    if weights.max() > _MOST_WEIGHT or np.mean(weights**2) > 1 / _LEAST_EFFICIENCY:
        return None
    held = follow_proposals(log_weights, rng.exponential(size=weights.shape))
    return Run(np.take_along_axis(proposals.points, held[:, warmup:, None], axis=1))


def run_covered(
    problem: Problem, lengths: Lengths, energies_at: Callable[[Array], Array]
) -> Run | None:
    """Jumps by our own density, and then the Metropolis choice of each step by the one under test.

    The choices can wait until the end only if all of them accept, as they do where the two
    densities agree. Otherwise there is no run.
    """
    target, rng, warmup = problem.target, problem.rng, lengths.warmup
    mixture, count = problem.landscape.modes.as_mixture(), warmup + lengths.draws
    for effort in _EFFORTS:
        mixture, efficiency = cover(target, mixture, rng)
        moves = effort * min(math.ceil(4 / efficiency), 16)
        chains = [
            run_jumps(x, target, mixture, _FROM_MIXTURE, count, moves, rng) for x in problem.starts
        ]
        points, heights = (np.array(part)[:, 1:] for part in zip(*chains, strict=True))
        if has_mixed(points[:, warmup:], lengths.chains * lengths.draws / 4):
            break
    rises = np.diff(energies_at(points) + heights)
    if not np.all(rises < rng.exponential(size=rises.shape)):
        return None
    return Run(points[:, warmup:], notes=(JUMPED,) if effort == 1 else (JUMPED, RERAN))
