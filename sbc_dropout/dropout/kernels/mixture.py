"""A mixture of Student t distributions, from which samplers propose points."""

import math
from typing import NamedTuple

import numpy as np

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.kernels.jit import kernel


class Mixture(NamedTuple):
    """In component k, x = centres[k] + u @ axes[k] makes u a standard t."""

    centres: Array
    axes: Array
    cumulative: Array  # of the weights
    # The rest has the component last, so that the density's loops are vectorised.
    inverses: Array
    offsets: Array  # the centres, times the inverses
    heights: Array  # weight ÷ volume, relative to the highest

    @classmethod
    def of(cls, centres: Array, axes: Array, weights: Array) -> Mixture:
        inverses = np.linalg.inv(axes)
        log_heights = np.log(weights) - np.linalg.slogdet(axes).logabsdet
        return cls(
            centres=centres,
            axes=axes,
            cumulative=np.cumsum(weights) / weights.sum(),
            inverses=inverses.transpose(2, 1, 0).copy(),
            offsets=np.einsum("kj,kji->ik", centres, inverses).copy(),
            heights=np.exp(log_heights - log_heights.max()),
        )


@kernel
def _freedom(size: int) -> int:
    """About 4, and such that the density is a whole power."""
    return 4 + size % 2


@kernel
def pick_component(mixture: Mixture, rng: np.random.Generator) -> int:
    mark, k = rng.random(), 0
    while k < mixture.cumulative.size - 1 and mixture.cumulative[k] < mark:
        k += 1
    return k


@kernel
def draw_from(mixture: Mixture, spread: float, rng: np.random.Generator) -> Array:
    k = pick_component(mixture, rng)
    x = mixture.centres[k].copy()
    half = _freedom(x.size) / 2
    scale = spread * math.sqrt(half / rng.standard_gamma(half))
    for i in range(x.size):
        length = scale * rng.standard_normal()
        for j in range(x.size):
            x[j] += length * mixture.axes[k, i, j]
    return x


@kernel
def component_densities(x: Array, mixture: Mixture, spread: float) -> Array:
    """Weighted, and up to one constant."""
    count, freedom = mixture.heights.size, _freedom(x.size)
    inverses, offsets = mixture.inverses, mixture.offsets
    u, base, scale = np.empty(count), np.ones(count), 1 / (spread**2 * freedom)
    for i in range(x.size):
        for k in range(count):
            u[k] = -offsets[i, k]
        for j in range(x.size):
            for k in range(count):
                u[k] += x[j] * inverses[i, j, k]
        for k in range(count):
            base[k] += u[k] * u[k] * scale
    for k in range(count):
        u[k], base[k] = mixture.heights[k], 1 / base[k]
    for _ in range((freedom + x.size) // 2):
        for k in range(count):
            u[k] *= base[k]
    return u


@kernel
def log_density_of(x: Array, mixture: Mixture, spread: float) -> float:
    """Of `draw_from`, up to a constant."""
    return math.log(1e-300 + component_densities(x, mixture, spread).sum())


@kernel
def propose_from(
    x: Array, mixture: Mixture, spread: float, rng: np.random.Generator
) -> tuple[Array, float]:
    """A point, and the log of the Hastings factor."""
    proposal = draw_from(mixture, spread, rng)
    return proposal, log_density_of(x, mixture, spread) - log_density_of(proposal, mixture, spread)


@kernel
def draw_many(mixture: Mixture, count: int, rng: np.random.Generator) -> Array:
    points = np.empty((count, mixture.centres.shape[1]))
    for index in range(count):
        x = draw_from(mixture, 1.0, rng)
        for i in range(x.size):
            points[index, i] = x[i]
    return points


@kernel
def densities_at(points: Array, mixture: Mixture) -> Array:
    """(point, component)"""
    result = np.empty((len(points), mixture.heights.size))
    for index in range(len(points)):
        found = component_densities(points[index], mixture, 1.0)
        for k in range(found.size):
            result[index, k] = found[k]
    return result
