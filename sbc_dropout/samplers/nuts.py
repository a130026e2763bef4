"""The default for users' models: NUTS in the model's own framework."""

from dataclasses import replace

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Fitter, Posterior, Settings
from sbc_dropout.samplers.registry import NutsOptions


def prepare(target: Target, settings: Settings, options: NutsOptions) -> Fitter[Posterior]:
    chains, warmup, draws = settings.lengths(chains=2, warmup=500, draws=500)
    settings = replace(settings, chains=chains, warmup=warmup, draws=draws)
    options = NutsOptions(target_accept=options.target_accept or 0.9)
    # Each import loads its framework.
    if target.model.signature.framework == "PyMC":
        from sbc_dropout.samplers import pymc_nuts

        return pymc_nuts.prepare(target, settings, options, jitter_steps=True)
    from sbc_dropout.samplers import numpyro_nuts

    return numpyro_nuts.prepare(target, settings, options)
