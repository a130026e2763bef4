"""NumPyro's `MCMC(NUTS(model))`, compiled once."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import infer

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Fitter, Posterior, Settings, Tuning, Values
from sbc_dropout.frameworks.numpyro_handlers import Site, counted_from_zero
from sbc_dropout.samplers.jax_runs import Draws, compile_batches, compile_runs, stack_runs
from sbc_dropout.samplers.nuts import KEPT_COMPILED, Run, RunMany
from sbc_dropout.samplers.registry import MOST_CORRELATED, BatchedNutsOptions


def prepare(target: Target, settings: Settings, options: BatchedNutsOptions) -> Fitter[Posterior]:
    # NumPyro has no default lengths.
    tuning = Tuning(settings.lengths(chains=2, warmup=500, draws=500), options.target_accept)
    if options.batch:
        return Fitter.of_batches(compile_many(target, tuning, options.batch), options.batch)
    run = compile_nuts(target, tuning)
    return Fitter(lambda data, seed: run(data, seed, tuning))


def compile_nuts(target: Target, first: Tuning) -> Run:
    """Any tuning but the first is compiled when a fit first asks for it."""
    _compile(target, first)

    def run(data: Data, seed: int, tuning: Tuning, start: Values | None = None) -> Posterior:
        starts = [{x: np.asarray(start[x], float) for x in _no_start(target)}] if start else []
        return _join(_compile(target, tuning)(data, seed, *starts))

    return run


def compile_many(target: Target, tuning: Tuning, batch: int) -> RunMany:
    run_chain, chains = _make_chain(target, tuning), tuning.lengths.chains
    run = compile_batches(target, chains, batch, run_chain, _no_start(target))
    return lambda datasets, seeds: list(map(_join, run(datasets, seeds)))


def _join(chains: Sequence[tuple[Draws, jax.Array]]) -> Posterior:
    samples, diverging = zip(*chains, strict=True)
    return Posterior.of_nuts(stack_runs(samples), np.array(diverging))


def _no_start(target: Target) -> Values:
    """A discrete parameter needs none, as the first Gibbs step draws it given the others."""
    shapes, discrete = target.model.signature.shapes, target.model.signature.discrete
    return {name: np.full(shapes[name], np.nan) for name in shapes if name not in discrete}


def _start_at(usual: Callable[[Site], jax.Array | None], start: Values, site: Site) -> object:
    """NaN stands for no start, so that one compiled run serves with a start and without."""
    value = usual(site)
    if value is None or site["name"] not in start:
        return value
    return jnp.where(jnp.isnan(start[site["name"]]), value, start[site["name"]])


@lru_cache(KEPT_COMPILED)
def _compile(target: Target, tuning: Tuning) -> Callable[..., list]:
    run_chain = _make_chain(target, tuning)
    return compile_runs(target, tuning.lengths.chains, run_chain, _no_start(target))


def _make_chain(target: Target, tuning: Tuning) -> Callable[..., tuple[Draws, jax.Array]]:
    _, warmup, draws = tuning.lengths
    signature = target.model.signature
    model: Callable[..., object] = target.model.for_numpyro(target)
    diverging = "hmc_state.diverging" if signature.discrete else "diverging"
    if signature.discrete and tuning.careful:
        model = counted_from_zero(model)
    settings: dict[str, object] = {}
    if tuning.target_accept:
        settings["target_accept_prob"] = tuning.target_accept
    if tuning.correlated:
        size = sum(math.prod(x) for k, x in signature.shapes.items() if k not in signature.discrete)
        settings["dense_mass"] = 0 < size <= MOST_CORRELATED
    elif target.variances:
        in_order = [np.ravel(target.variances[name]) for name in sorted(target.variances)]
        settings["inverse_mass_matrix"] = jnp.concatenate(in_order)
    usual = infer.init_to_median if tuning.correlated else infer.init_to_uniform

    def run_chain(data: Data, key: jax.Array, start: Values) -> tuple[Draws, jax.Array]:
        strategy = partial(_start_at, usual, start) if tuning.careful else usual
        kernel = infer.NUTS(model, init_strategy=strategy, **settings)
        if signature.discrete:
            kernel = infer.DiscreteHMCGibbs(kernel)
        mcmc = infer.MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(key, data, extra_fields=(diverging,))
        samples = mcmc.get_samples()
        return {name: samples[name] for name in target.wanted}, mcmc.get_extra_fields()[diverging]

    return run_chain
