"""NumPyro's `MCMC(NUTS(model))`, compiled once."""

import jax
from numpyro import infer

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Fitter, Posterior, Settings
from sbc_dropout.samplers.jax_runs import Draws, compile_runs, stack_runs
from sbc_dropout.samplers.registry import NutsOptions


def prepare(target: Target, settings: Settings, options: NutsOptions) -> Fitter[Posterior]:
    # NumPyro has no default lengths.
    chains, warmup, draws = settings.lengths(chains=2, warmup=500, draws=500)
    model = target.model.for_numpyro(target)
    discrete = target.model.signature.discrete
    diverging = "hmc_state.diverging" if discrete else "diverging"
    tuning = {"target_accept_prob": options.target_accept} if options.target_accept else {}

    def run_chain(data: Data, key: jax.Array) -> tuple[Draws, jax.Array]:
        kernel = infer.NUTS(model, **tuning)
        if discrete:
            kernel = infer.DiscreteHMCGibbs(kernel)
        mcmc = infer.MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(key, data, extra_fields=(diverging,))
        samples = mcmc.get_samples()
        divergences = mcmc.get_extra_fields()[diverging].sum()
        return {name: samples[name] for name in target.wanted}, divergences

    run_chains = compile_runs(target, chains, run_chain)

    def fit(data: Data, seed: int) -> Posterior:
        samples, divergences = zip(*run_chains(data, seed), strict=True)
        return Posterior(stack_runs(samples), sum(map(int, divergences)))

    return Fitter(fit)
