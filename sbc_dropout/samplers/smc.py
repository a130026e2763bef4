"""Adaptive tempered sequential Monte Carlo from the prior, by BlackJAX."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.smc import adaptive_tempered, resampling, tempered

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Target, Unconstrained
from sbc_dropout.core.records import Array, Data, Fitter, Posterior, Settings
from sbc_dropout.frameworks.jax_setup import compile_for_cpu, random_key
from sbc_dropout.samplers.jax_runs import Draws, stack_runs
from sbc_dropout.samplers.registry import SmcOptions

_SURVIVING_SHARE = 0.5  # of the effective particles, at each rise in inverse temperature
_LEAPFROGS, _ACCEPTANCE = 3, 0.7
_FINAL_STAGES = 3  # at the posterior itself, so that the particles are no longer copies
_MOST_STAGES = 500
_PRIOR_ROUNDS = 200


class _Progress(NamedTuple):
    state: tempered.TemperedSMCState
    step_size: jax.Array
    stages: jax.Array
    final_stages: jax.Array


def prepare(target: Target, settings: Settings, options: SmcOptions) -> Fitter[Posterior]:
    """Each run is separate, so R-hat shows whether they found the same posterior."""
    if improper := target.model.signature.improper:
        raise InputError(f"SMC starts from the prior, and that of '{improper[0]}' is improper.")
    if target.precision != "float64":
        raise InputError("SMC runs only in float64.")
    runs, _, particles = settings.lengths(chains=2, warmup=0, draws=500)
    density = target.model.unconstrained(target)
    draw_prior = target.model.unconstrained_prior(target)
    blank = np.zeros((particles, density.size))
    run = compile_for_cpu(partial(_temper, density, options.moves), blank, target.example, 0)

    def draw_particles(inputs: Data, rng: np.random.Generator) -> Array:
        """A transform such as `ordered` narrows the prior, so draws outside it are rejected."""
        kept = np.empty((0, density.size))
        for _ in range(_PRIOR_ROUNDS):
            points = draw_prior(inputs, particles, rng)
            kept = np.concatenate([kept, points[np.isfinite(points).all(axis=1)]])
            if len(kept) >= particles:
                return kept[:particles]
        raise InputError("too few draws from the prior lie within its transforms' range.")

    def fit(data: Data, seed: int) -> Posterior:
        inputs, rng = target.inputs(data), np.random.default_rng(seed)
        results = [
            run(draw_particles(inputs, rng), inputs, int(rng.integers(2**62))) for _ in range(runs)
        ]
        if not all(finished for _, finished in results):
            raise InputError("the particles did not get from the prior to the posterior.")
        return Posterior(stack_runs([draws for draws, _ in results]), independent=True)

    return Fitter(fit)


def _metric(state: tempered.TemperedSMCState) -> jax.Array:
    """The particles' covariance, less the pull of outliers, shrunk as far as they are few."""
    points = jnp.asarray(state.particles)
    count, size = points.shape
    low, high = jnp.quantile(points, jnp.array([0.05, 0.95]), axis=0)
    covariance = jnp.atleast_2d(jnp.cov(jnp.clip(points, low, high).T, aweights=state.weights))
    shrinkage = min(1.0, (2 * size / count) ** 2)
    variances = jnp.diag(jnp.diag(covariance) + 1e-30)
    return (1 - shrinkage) * covariance + shrinkage * variances


def _temper(
    density: Unconstrained, moves: int, particles: jax.Array, data: Data, seed: jax.Array
) -> tuple[Draws, jax.Array]:
    """The posterior's particles, and whether the tempering got there."""

    def log_likelihood(x: jax.Array) -> jax.Array:
        # Finite, since BlackJAX multiplies it by an inverse temperature that starts at 0.
        return jnp.nan_to_num(density.log_likelihood(x, data), nan=-1e100, neginf=-1e100)

    stage = adaptive_tempered.build_kernel(
        lambda x: density.log_prior(x, data),
        log_likelihood,
        partial(blackjax.hmc.build_kernel(), num_integration_steps=_LEAPFROGS),
        blackjax.hmc.init,
        resampling.systematic,
        _SURVIVING_SHARE,
        root_solver=_solve_on_log_scale,
    )
    key = random_key(seed)

    def advance(now: _Progress) -> _Progress:
        spreading, moving = jax.random.split(jax.random.fold_in(key, now.stages))
        # Unequal steps keep a path of fixed length from returning to its start.
        spread = jax.random.uniform(spreading, (len(particles),), minval=0.5, maxval=1.5)
        tuning = {
            "step_size": now.step_size * spread,
            "inverse_mass_matrix": _metric(now.state)[None],
        }
        state, info = stage(moving, now.state, moves, tuning)
        acceptance = jnp.nan_to_num(info.update_info.acceptance_rate).mean()
        step_size = jnp.minimum(now.step_size * jnp.exp(2 * (acceptance - _ACCEPTANCE)), 0.7)
        arrived = now.state.tempering_param >= 1 - 1e-12
        return _Progress(state, step_size, now.stages + 1, now.final_stages + arrived)

    def is_unfinished(now: _Progress) -> jax.Array:
        return (now.final_stages < _FINAL_STAGES) & (now.stages < _MOST_STAGES)

    start = _Progress(tempered.init(particles), jnp.array(0.3), jnp.array(0), jnp.array(0))
    end = jax.lax.while_loop(is_unfinished, advance, start)
    values = jax.vmap(density.constrain, (0, None))(jnp.asarray(end.state.particles), data)
    return values, end.final_stages == _FINAL_STAGES


def _solve_on_log_scale(
    surplus: Callable[[jax.Array], jax.Array], _: float, most: jax.Array
) -> jax.Array:
    """The next rise in inverse temperature, which may be 1e-100 under a vague prior."""

    def halve(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = (low + high) / 2
        enough = surplus(jnp.exp(middle)) >= 0
        return jnp.where(enough, middle, low), jnp.where(enough, high, middle)

    bounds = jnp.array(-300.0), jnp.log(jnp.maximum(most, 1e-100))
    _, high = jax.lax.fori_loop(0, 20, halve, bounds)
    return jnp.where(surplus(most) >= 0, most, jnp.exp(high))
