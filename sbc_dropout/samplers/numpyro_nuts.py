"""NumPyro's `MCMC(NUTS(model))`, compiled once."""

import math
from collections.abc import Callable
from functools import cache

import jax
from numpyro import infer

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Fitter, Posterior, Settings, Tuning
from sbc_dropout.frameworks.numpyro_handlers import counted_from_zero
from sbc_dropout.samplers.jax_runs import Draws, compile_runs, stack_runs
from sbc_dropout.samplers.registry import MOST_CORRELATED, NutsOptions


def prepare(target: Target, settings: Settings, options: NutsOptions) -> Fitter[Posterior]:
    # NumPyro has no default lengths.
    tuning = Tuning(settings.lengths(chains=2, warmup=500, draws=500), options.target_accept)
    run = compile_nuts(target, tuning)
    return Fitter(lambda data, seed: run(data, seed, tuning))


def compile_nuts(target: Target, first: Tuning) -> Callable[[Data, int, Tuning], Posterior]:
    """Any tuning but the first is compiled when a fit first asks for it."""
    compiled = cache(lambda tuning: _compile(target, tuning))
    compiled(first)

    def run(data: Data, seed: int, tuning: Tuning) -> Posterior:
        samples, divergences = zip(*compiled(tuning)(data, seed), strict=True)
        return Posterior(stack_runs(samples), sum(map(int, divergences)))

    return run


def _compile(target: Target, tuning: Tuning) -> Callable[[Data, int], list]:
    chains, warmup, draws = tuning.lengths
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
        settings["init_strategy"] = infer.init_to_median

    def run_chain(data: Data, key: jax.Array) -> tuple[Draws, jax.Array]:
        kernel = infer.NUTS(model, **settings)
        if signature.discrete:
            kernel = infer.DiscreteHMCGibbs(kernel)
        mcmc = infer.MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(key, data, extra_fields=(diverging,))
        samples = mcmc.get_samples()
        divergences = mcmc.get_extra_fields()[diverging].sum()
        return {name: samples[name] for name in target.wanted}, divergences

    return compile_runs(target, chains, run_chain)
