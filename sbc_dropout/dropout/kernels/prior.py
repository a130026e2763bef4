"""Priors on the unconstrained scale, where a bounded parameter is the logit of its interval.

A prior is a row of numbers. Bounded: (1, low, high, a, b), a Beta stretched over the interval.
Unbounded: (0, location, scale, df, 0), a Student t, or a normal if df is infinite.
"""

import math

import numpy as np

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.kernels.jit import kernel


@kernel
def log_sigmoid(x: float) -> float:
    return min(x, 0.0) - math.log1p(math.exp(-abs(x)))


@kernel
def constrain_one(x: float, prior: Array) -> float:
    return prior[1] + (prior[2] - prior[1]) / (1 + math.exp(-x)) if prior[0] else x


@kernel
def unconstrain_one(value: float, prior: Array) -> float:
    """NaN outside the prior's bounds."""
    return np.log((value - prior[1]) / (prior[2] - value)) if prior[0] else value


@kernel
def constrain(x: Array, priors: Array) -> Array:
    values = np.empty(x.size)
    for i in range(x.size):
        values[i] = constrain_one(x[i], priors[i])
    return values


@kernel
def log_prior_one(x: float, prior: Array) -> float:
    """Up to a constant, Jacobian included."""
    if prior[0]:
        return (prior[3] + prior[4]) * log_sigmoid(x) - prior[4] * x
    squared, df = ((x - prior[1]) / prior[2]) ** 2, prior[3]
    return -squared / 2 if math.isinf(df) else -(df + 1) / 2 * math.log1p(squared / df)


@kernel
def log_prior(x: Array, priors: Array) -> float:
    total = 0.0
    for i in range(x.size):
        total += log_prior_one(x[i], priors[i])
    return total


@kernel
def _log_gamma_draw(shape: float, rng: np.random.Generator) -> float:
    # A plain gamma draw underflows to 0 when the shape is small.
    return math.log(rng.standard_gamma(shape + 1)) + math.log(1 - rng.random()) / shape


@kernel
def draw_one(prior: Array, rng: np.random.Generator) -> float:
    if prior[0]:
        return _log_gamma_draw(prior[3], rng) - _log_gamma_draw(prior[4], rng)
    spread, df = prior[2], prior[3]
    if not math.isinf(df):
        spread *= math.sqrt(df / 2 / math.exp(_log_gamma_draw(df / 2, rng)))
    return prior[1] + spread * rng.standard_normal()


@kernel
def pick(count: int, rng: np.random.Generator) -> int:
    """A uniform index. `rng.integers` allocates an array at each call."""
    return int(rng.random() * count)
