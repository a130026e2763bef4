"""Laplace's approximation: a normal distribution at the unconstrained posterior's mode."""

import jax
import jax.numpy as jnp
from blackjax.optimizers.lbfgs import minimize_lbfgs
from jax.scipy.linalg import solve_triangular

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Fitter, Posterior, Settings
from sbc_dropout.samplers.jax_runs import TIGHT_SEARCH, Draws, compile_runs, draw_start, stack_runs
from sbc_dropout.samplers.registry import LaplaceOptions

_NEAR_MODE = 0.1  # in posterior SDs


def prepare(target: Target, settings: Settings, options: LaplaceOptions) -> Fitter[Posterior]:
    runs, _, draws = settings.lengths(chains=1, warmup=0, draws=1000)
    density = target.model.unconstrained(target)

    def run(data: Data, key: jax.Array) -> tuple[Draws, jax.Array]:
        def energy(x: jax.Array) -> jax.Array:
            return -density.log_posterior(x, data)

        def climb(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            start = draw_start(energy, density.size, key)
            found, _ = minimize_lbfgs(energy, start, options.max_iterations, **TIGHT_SEARCH)
            return jnp.asarray(found.params), jnp.nan_to_num(found.state.value, nan=jnp.inf)

        starting, drawing = jax.random.split(key)
        ends, energies = jax.lax.map(climb, jax.random.split(starting, options.starts))
        mode = ends[energies.argmin()]
        root = jnp.linalg.cholesky(jax.hessian(energy)(mode))
        # Newton's step, in posterior SDs. It is NaN where the curvature is not that of a peak.
        distance = jnp.linalg.norm(solve_triangular(root, jax.grad(energy)(mode), lower=True))
        noise = jax.random.normal(drawing, (density.size, draws))
        points = mode + solve_triangular(root.T, noise).T
        return jax.vmap(density.constrain, (0, None))(points, data), distance

    run_all = compile_runs(target, runs, run)

    def fit(data: Data, seed: int) -> Posterior:
        samples, distances = zip(*run_all(data, seed), strict=True)
        if not all(distance < _NEAR_MODE for distance in distances):
            raise InputError(
                "the optimiser did not end at a peak of the posterior, so there is no normal "
                "approximation. A hierarchical scale or a flat direction is the usual cause."
            )
        return Posterior(stack_runs(samples), independent=True)

    return Fitter(fit)
