"""Multi-path Pathfinder (Zhang et al. 2022), by BlackJAX."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from blackjax.vi import multipathfinder, pathfinder

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Fitter, Posterior, Settings
from sbc_dropout.samplers.jax_runs import TIGHT_SEARCH, Draws, compile_runs, draw_start, stack_runs
from sbc_dropout.samplers.registry import PathfinderOptions
from sbc_dropout.stats.loo import HIGH_K

_UNRELIABLE = f"had importance weights with Pareto k above {HIGH_K}, a sign of a poor approximation"


class _Run(NamedTuple):
    draws: Draws
    effective_draws: jax.Array
    pareto_k: jax.Array


def prepare(target: Target, settings: Settings, options: PathfinderOptions) -> Fitter[Posterior]:
    runs, _, draws = settings.lengths(chains=1, warmup=0, draws=1000)
    density = target.model.unconstrained(target)

    def run(data: Data, key: jax.Array) -> _Run:
        def log_density(x: jax.Array) -> jax.Array:
            return density.log_posterior(x, data)

        def follow_path(key: jax.Array) -> multipathfinder.MultipathfinderState:
            starting, climbing, drawing = jax.random.split(key, 3)
            start = draw_start(log_density, density.size, starting)
            best, _ = pathfinder.approximate(
                climbing, log_density, start, maxiter=options.max_iterations, **TIGHT_SEARCH
            )
            points, log_q = pathfinder.sample(drawing, best, draws)
            log_p = jax.lax.map(log_density, points)
            # A path that went astray must not make every other path's weights NaN.
            usable = jnp.isfinite(log_p - log_q)
            log_p, log_q = jnp.where(usable, log_p, -jnp.inf), jnp.where(usable, log_q, 0.0)
            return multipathfinder.MultipathfinderState(best, points, log_p, log_q)

        following, choosing = jax.random.split(key)
        paths = jax.lax.map(follow_path, jax.random.split(following, options.paths))
        log_weights, pareto_k = multipathfinder.psis_weights(paths)
        weights = jax.nn.softmax(log_weights)
        pool = jnp.reshape(paths.samples, (-1, density.size))
        points = jax.random.choice(choosing, pool, (draws,), p=weights)
        values = jax.vmap(density.constrain, (0, None))(points, data)
        return _Run(values, 1 / (jnp.sum(weights**2) + 1 / draws), pareto_k)

    run_all = compile_runs(target, runs, run)

    def fit(data: Data, seed: int) -> Posterior:
        results = run_all(data, seed)
        if not all(result.effective_draws > 0 for result in results):
            raise InputError("no path of Pathfinder reached a region where the data are possible.")
        reliable = all(result.pareto_k <= HIGH_K for result in results)
        return Posterior(
            stack_runs([result.draws for result in results]),
            notes=() if reliable else (_UNRELIABLE,),
            independent=True,
            effective_draws=sum(float(result.effective_draws) for result in results),
        )

    return Fitter(fit)
