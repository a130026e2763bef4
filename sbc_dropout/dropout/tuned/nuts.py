"""NumPyro's NUTS kernel in loops that compile once, for any potential energy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro import infer  # `from numpyro.infer import …` would trip over ArviZ's lazy NumPyro.

from sbc_dropout.frameworks.jax_setup import random_key

type Potential = Callable[[Any, Any], Any]  # (point, data) → −log posterior
CAPACITY = 320  # iterations a call of `advance`


class Leg(NamedTuple):
    """A stretch of one chain: a Metropolis choice between two points, then NUTS."""

    points: Any  # where the chain is, and where it is invited to go
    allowance: Any  # it goes if the potential rises by less than this
    axes: Any  # the metric: NUTS moves along these rows
    step: Any
    seed: Any


def advance(
    potential: Potential, leg: Leg, data: Any, count: Any, depth: int = 6
) -> tuple[Any, Any, Any]:
    """The first `count` of CAPACITY points, which of them diverged, and the last acceptance."""

    def along(start: Any, u: Any) -> Any:
        return start + (u[..., None] * leg.axes).sum(axis=-2)  # XLA's dot is slow at this size

    def whitened(start: Any) -> Callable[[Any], Any]:
        return lambda u: potential(along(start, u), data)

    origin = jnp.zeros(leg.axes.shape[0])
    energies, gradients = jax.lax.map(lambda x: jax.value_and_grad(whitened(x))(origin), leg.points)
    chosen = (energies[1] - energies[0] < leg.allowance).astype(int)
    begin, transition = infer.hmc.hmc(whitened(leg.points[chosen]))
    state = begin(
        infer.util.ParamInfo(origin, energies[chosen], gradients[chosen]),
        num_warmup=0,
        step_size=leg.step,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=depth,
        rng_key=random_key(leg.seed),
    )

    def iterate(index: Any, carried: Any) -> Any:
        state, path, diverged = carried
        state = transition(state)
        return state, path.at[index].set(state.z), diverged.at[index].set(state.diverging)

    empty = jnp.zeros((CAPACITY, origin.size)), jnp.zeros(CAPACITY, dtype=bool)
    state, path, diverged = jax.lax.fori_loop(0, count, iterate, (state, *empty))
    return along(leg.points[chosen], path), diverged, state.accept_prob


def adaptive_chain(
    potential: Potential, warmup: int, draws: int, acceptance: float
) -> Callable[[Any, Any, Any], tuple[Any, Any]]:
    """NUTS with NumPyro's own warm-up: (start, data, seed) → points and divergences."""

    def run(start: Any, data: Any, seed: Any) -> tuple[Any, Any]:
        begin, transition = infer.hmc.hmc(lambda point: potential(point, data))
        state = begin(start, warmup, target_accept_prob=acceptance, rng_key=random_key(seed))

        def iterate(state: Any, _: None) -> Any:
            state = transition(state)
            return state, (state.z, state.diverging)

        points, diverged = jax.lax.scan(iterate, state, length=warmup + draws)[1]
        return points[warmup:], diverged[warmup:].sum()

    return run


def with_gradient(value_and_gradient: Callable[[Any, Any], tuple[Any, Any]]) -> Potential:
    """A potential whose gradient is the given one, not JAX's own."""
    potential = jax.custom_vjp(lambda point, data: value_and_gradient(point, data)[0])
    potential.defvjp(value_and_gradient, lambda gradient, scale: (scale * gradient, None))
    return potential
