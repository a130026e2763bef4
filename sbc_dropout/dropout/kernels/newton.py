"""The climb from a guess to a posterior mode."""

import math

import numpy as np

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.kernels.density import CONSTANT, Target, log_posterior
from sbc_dropout.dropout.kernels.jit import kernel
from sbc_dropout.dropout.kernels.prior import draw_one, pick, unconstrain_one

_DIFFERENCE = 0.02  # in posterior SDs
_LONGEST_STEP = 3.0  # on the unconstrained scale, relative to 1 + |x|


@kernel
def _anchor(target: Target, rng: np.random.Generator) -> tuple[int, float]:
    """A page that could have produced one of the observed counts, and the ψ that it implies."""
    cell = pick(target.answered.size, rng)
    first = 0
    while target.reach[first] <= cell:
        first += 1
    page = first + int(rng.random() ** 2 * (target.reach.size - first))
    return page + 1, (target.answered[cell] + 0.3) / (target.items_seen[page] + 0.6)


@kernel
def _guess(target: Target, rng: np.random.Generator) -> Array:
    """A prior draw, usually with the answering line redrawn through one or two anchors."""
    priors, first = target.priors, target.laws.first_answer_parameter
    x = np.empty(len(priors))
    for i in range(x.size):
        x[i] = draw_one(priors[i], rng)
    kind = rng.random()
    if kind < 0.3:
        return x
    page, psi = _anchor(target, rng)
    if target.laws.answer_law == CONSTANT:
        x[first] = unconstrain_one(psi, priors[first])
        return x
    logit, slope = math.log(psi / (1 - psi)), x[first + 1]
    other_page, other_psi = _anchor(target, rng)
    if kind > 0.6 and other_page != page:
        slope = (math.log(other_psi / (1 - other_psi)) - logit) / (other_page - page)
    x[first] = unconstrain_one(logit - slope * page, priors[first])
    x[first + 1] = unconstrain_one(slope, priors[first + 1])
    return x


@kernel
def _best_guess(target: Target, rng: np.random.Generator, tries: int) -> Array:
    best, best_height = np.zeros(len(target.priors)), -np.inf
    for _ in range(tries):
        x = _guess(target, rng)
        height = log_posterior(x, target)
        if height > best_height:
            best, best_height = x, height
    return best


@kernel
def moved(x: Array, direction: Array, length: float) -> Array:
    result = np.empty(x.size)
    for i in range(x.size):
        result[i] = x[i] + length * direction[i]
    return result


@kernel
def _derivatives(x: Array, height: float, axes: Array, target: Target) -> tuple[Array, Array]:
    """The gradient and the negative Hessian along the rows of `axes`, by differences."""
    size, h = x.size, _DIFFERENCE
    gradient, curvature, ahead = np.empty(size), np.empty((size, size)), np.empty(size)
    for i in range(size):
        forward = moved(x, axes[i], h)
        ahead[i] = log_posterior(forward, target)
        behind = log_posterior(moved(x, axes[i], -h), target)
        gradient[i] = (ahead[i] - behind) / (2 * h)
        curvature[i, i] = (2 * height - ahead[i] - behind) / h**2
        for j in range(i):
            both = log_posterior(moved(forward, axes[j], h), target)
            curvature[i, j] = curvature[j, i] = (ahead[i] + ahead[j] - both - height) / h**2
    return gradient, curvature


@kernel
def climb(x: Array, target: Target, stays: bool) -> tuple[Array, Array, float]:
    """Newton's method. Returns the mode, axes A with covariance AᵀA, and the log posterior.

    If it `stays`, it only measures the curvature at `x`. Each round takes its differences along the
    last round's axes. That keeps them accurate on ridges a million times longer than wide, and
    spares every model a hand-written gradient.
    """
    size = x.size
    axes, height = np.zeros((size, size)), log_posterior(x, target)
    for i in range(size):
        axes[i, i] = 0.02
    for _ in range(4 if stays else 80):
        gradient, curvature = _derivatives(x, height, axes, target)
        if not math.isfinite(curvature.sum()):
            break
        strengths, directions = np.linalg.eigh(curvature)
        turned, step = np.zeros((size, size)), np.zeros(size)
        gain, settled, stretch = 0.0, True, 1.0
        for k in range(size):
            scale, slope = 1 / math.sqrt(max(abs(strengths[k]), 1e-3)), 0.0
            settled = settled and 0.5 < scale < 2
            for i in range(size):
                slope += scale * directions[i, k] * gradient[i]
                for j in range(size):
                    turned[k, j] += scale * directions[i, k] * axes[i, j]
            step, gain = moved(step, turned[k], slope), gain + slope**2
        axes = turned
        for j in range(size):
            stretch = max(stretch, abs(step[j]) / (_LONGEST_STEP * (1 + abs(x[j]))))
        improved = False
        for halvings in range(0 if stays else 12):
            trial = moved(x, step, 0.5**halvings / stretch)
            trial_height = log_posterior(trial, target)
            if trial_height > height:
                x, height, improved = trial, trial_height, True
                break
        if settled and (gain < 0.01 or not improved):
            break
    return x, axes, height


@kernel
def climb_from_guesses(
    target: Target, tries: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """A climb for each entry of `tries`, from the best of that many guesses."""
    count, size = tries.size, len(target.priors)
    centres, axes, heights = np.empty((count, size)), np.empty((count, size, size)), np.empty(count)
    for k in range(count):
        x, own, heights[k] = climb(_best_guess(target, rng, tries[k]), target, False)
        for i in range(size):
            centres[k, i] = x[i]
            for j in range(size):
                axes[k, i, j] = own[i, j]
    return centres, axes, heights
