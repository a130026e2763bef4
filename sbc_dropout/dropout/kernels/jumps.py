"""Proposals that cross between modes, follow ridges and reach heavy tails.

`run_jumps` is reversible for this package's own density. The tuned sampler accepts or rejects
its points by the density of the model under test (a surrogate transition), so the chain's target
stays that model's posterior even where the two densities differ.
"""

import math

import numpy as np

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.kernels.density import CONSTANT, Target, log_posterior, log_quit_at
from sbc_dropout.dropout.kernels.jit import kernel
from sbc_dropout.dropout.kernels.mixture import Mixture, pick_component, propose_from
from sbc_dropout.dropout.kernels.newton import moved
from sbc_dropout.dropout.kernels.prior import (
    constrain,
    draw_one,
    log_prior_one,
    log_sigmoid,
    pick,
    unconstrain_one,
)


@kernel
def _any_length(rng: np.random.Generator) -> float:
    return rng.standard_normal() * 10 ** (0.7 - 2 * rng.random() ** 2)


@kernel
def _telling_page(target: Target, rng: np.random.Generator) -> int:
    """Any page, but most often one that the data can pin down alone."""
    pages, kind = target.reach.size, rng.random()
    if kind < 0.3:
        return 1
    if kind < 0.45:
        return pages
    return target.laws.stop_page if kind < 0.65 and target.laws.stop_page else 1 + pick(pages, rng)


@kernel
def _pivot(x: Array, target: Target, rng: np.random.Generator) -> tuple[Array, float]:
    """Turn the answering line about one page, whose ψ stays as it is."""
    proposal, first = x.copy(), target.laws.first_answer_parameter
    log_factor = rng.standard_normal() if rng.random() < 0.4 else 0.0
    change = x[first + 1] * math.expm1(log_factor) if log_factor else _any_length(rng)
    proposal[first] -= change * _telling_page(target, rng)
    proposal[first + 1] += change
    return proposal, log_factor


@kernel
def _trade(x: Array, target: Target, rng: np.random.Generator) -> tuple[Array, float]:
    """Change the law of pages, and ω with it so that one page keeps its share of people."""
    proposal, at = x.copy(), target.laws.first_answer_parameter - 1
    proposal[pick(at, rng)] += _any_length(rng)
    page = _telling_page(target, rng) - 1
    values = constrain(x, target.priors)
    before = log_quit_at(values, target.laws)[page]
    after = log_quit_at(constrain(proposal, target.priors), target.laws)[page]
    if page == target.laws.stop_page - 1:
        before, after = np.log(-math.expm1(before)), np.log(-math.expm1(after))
    omega = 1 - (1 - values[at]) * math.exp(before - after)
    proposal[at] = unconstrain_one(omega, target.priors[at])
    log_slope_before = 2 * log_sigmoid(x[at]) - x[at]
    log_slope_after = 2 * log_sigmoid(proposal[at]) - proposal[at]
    return proposal, before - after + log_slope_before - log_slope_after


@kernel
def _stretch(x: Array, target: Target, rng: np.random.Generator) -> tuple[Array, float]:
    """Multiply β₀, β₁ or both by one factor, which crosses a Cauchy tail in a few moves."""
    proposal, first = x.copy(), target.laws.first_answer_parameter
    which, log_factor = pick(3, rng), 1.5 * rng.standard_normal()
    start, end = first + (which == 2), first + 1 + (which > 0)
    for i in range(start, end):
        proposal[i] *= math.exp(log_factor)
    return proposal, (end - start) * log_factor


@kernel
def _propose(
    x: Array, target: Target, mixture: Mixture, share: float, rng: np.random.Generator
) -> tuple[Array, float]:
    """A point, and the log of the Hastings factor. That `share` come from the mixture."""
    if rng.random() < share:
        return propose_from(x, mixture, 1.0, rng)
    kind = rng.random()
    if kind < 0.1:
        return propose_from(x, mixture, 2.5, rng)
    if kind < 0.45 and target.laws.answer_law != CONSTANT:
        return _pivot(x, target, rng) if kind < 0.3 else _stretch(x, target, rng)
    if kind < 0.6 and target.laws.stop_page and target.laws.first_answer_parameter > 1:
        return _trade(x, target, rng)
    if kind < 0.75:
        axis = mixture.axes[pick_component(mixture, rng), pick(x.size, rng)]
        return moved(x, axis, _any_length(rng)), 0.0
    proposal, log_factor, start = x.copy(), 0.0, pick(x.size, rng)
    if kind < 0.85:
        proposal[start] += _any_length(rng)
        return proposal, 0.0
    for i in range(start, min(start + 1 + pick(2, rng), x.size)):
        proposal[i] = draw_one(target.priors[i], rng)
        log_factor += log_prior_one(x[i], target.priors[i])
        log_factor -= log_prior_one(proposal[i], target.priors[i])
    return proposal, log_factor


@kernel
def run_jumps(
    x: Array,
    target: Target,
    mixture: Mixture,
    share: float,
    count: int,
    moves: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """`x` and `count` more points, each so many Metropolis `moves` on; and their log densities."""
    points, heights = np.empty((count + 1, x.size)), np.empty(count + 1)
    height = log_posterior(x, target)
    for index in range(count + 1):
        for _ in range(moves if index else 0):
            proposal, log_factor = _propose(x, target, mixture, share, rng)
            if math.isfinite(log_factor):
                proposed = log_posterior(proposal, target)
                if math.log(1 - rng.random()) < proposed - height + log_factor:
                    x, height = proposal, proposed
        heights[index] = height
        for i in range(x.size):
            points[index, i] = x[i]
    return points, heights


@kernel
def follow_proposals(log_weights: Array, slack: Array) -> Array:
    """The independence sampler: for each (chain, iteration), the proposal at which it stands.

    `slack` is −log of each Metropolis choice's uniform.
    """
    held = np.zeros(log_weights.shape, np.int64)
    for chain in range(len(held)):
        for i in range(1, held.shape[1]):
            last = held[chain, i - 1]
            fall = log_weights[chain, last] - log_weights[chain, i]
            held[chain, i] = i if fall < slack[chain, i] else last
    return held
