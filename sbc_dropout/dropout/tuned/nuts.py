"""NumPyro's NUTS kernel in loops that compile once, for any potential energy."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpyro import infer  # `from numpyro.infer import …` would trip over ArviZ's lazy NumPyro.

from sbc_dropout.core.records import Array
from sbc_dropout.frameworks.jax_setup import random_key

type Potential[Data] = Callable[[jax.Array, Data], jax.Array]  # (point, data) → −log posterior
CAPACITY = 320  # iterations a call of `advance`
type _Carried = tuple[infer.hmc.HMCState, jax.Array, jax.Array]


class NutsSegment(NamedTuple):
    """A stretch of one chain: a Metropolis choice between two points, then NUTS."""

    points: Array  # where the chain is, and a proposal
    allowance: float  # the proposal is accepted if the potential rises by less than this
    axes: Array  # the metric: NUTS moves along these rows
    step_size: float
    seed: int


def advance[Data](
    potential: Potential[Data], segment: NutsSegment, data: Data, count: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The first `count` of CAPACITY points, which of them diverged, and the last acceptance."""

    def along(start: jax.Array, u: jax.Array) -> jax.Array:
        return start + (u[..., None] * segment.axes).sum(axis=-2)  # XLA's dot is slow at this size

    def whitened(start: jax.Array) -> Callable[[jax.Array], jax.Array]:
        return lambda u: potential(along(start, u), data)

    origin = jnp.zeros(segment.axes.shape[0])
    energies, gradients = jax.lax.map(
        lambda x: jax.value_and_grad(whitened(x))(origin), segment.points
    )
    chosen = (energies[1] - energies[0] < segment.allowance).astype(int)
    begin, transition = infer.hmc.hmc(whitened(segment.points[chosen]))
    state = begin(
        infer.util.ParamInfo(origin, energies[chosen], gradients[chosen]),
        num_warmup=0,
        step_size=segment.step_size,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=6,
        rng_key=random_key(segment.seed),
    )

    def iterate(index: jax.Array, carried: _Carried) -> _Carried:
        state, path, diverged = carried
        state = transition(state)
        return state, path.at[index].set(state.z), diverged.at[index].set(state.diverging)

    empty = jnp.zeros((CAPACITY, origin.size)), jnp.zeros(CAPACITY, dtype=bool)
    state, path, diverged = jax.lax.fori_loop(0, count, iterate, (state, *empty))
    return along(segment.points[chosen], path), diverged, state.accept_prob


def adaptive_chain[Data](
    potential: Potential[Data], warmup: int, draws: int, acceptance: float
) -> Callable[[Array, Data, int], tuple[jax.Array, jax.Array]]:
    """NUTS with NumPyro's own warm-up: (start, data, seed) → points and divergences."""

    def run(start: Array, data: Data, seed: int) -> tuple[jax.Array, jax.Array]:
        begin, transition = infer.hmc.hmc(lambda point: potential(point, data))
        state = begin(start, warmup, target_accept_prob=acceptance, rng_key=random_key(seed))

        def iterate(
            state: infer.hmc.HMCState, _: None
        ) -> tuple[infer.hmc.HMCState, tuple[jax.Array, jax.Array]]:
            state = transition(state)
            return state, (state.z, state.diverging)

        points, diverged = jax.lax.scan(iterate, state, length=warmup + draws)[1]
        return points[warmup:], diverged[warmup:].sum()

    return run


def with_gradient[Data](
    value_and_gradient: Callable[[jax.Array, Data], tuple[jax.Array, jax.Array]],
) -> Potential[Data]:
    """A potential whose gradient is the given one, not JAX's own."""
    potential = jax.custom_vjp(lambda point, data: value_and_gradient(point, data)[0])
    potential.defvjp(value_and_gradient, lambda gradient, scale: (scale * gradient, None))
    return potential
