"""Mean-field variational inference, by NumPyro's SVI."""

import jax
from numpyro import handlers, infer, optim

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Fitter, Posterior, Settings
from sbc_dropout.samplers.jax_runs import Draws, compile_runs, stack_runs
from sbc_dropout.samplers.registry import NoOptions


def prepare(target: Target, settings: Settings, options: NoOptions) -> Fitter[Posterior]:
    """Each run is a separate optimisation, so R-hat shows whether they found the same answer."""
    runs, steps, draws = settings.lengths(chains=2, warmup=20_000, draws=500)
    steps = max(steps, 1)
    model = target.model.for_numpyro(target)

    def run(data: Data, key: jax.Array) -> Draws:
        fitting, drawing = jax.random.split(key)
        guide = infer.autoguide.AutoNormal(model, init_loc_fn=infer.init_to_uniform)
        # Long early steps reach parameters of any scale; short late ones settle.
        optimiser = optim.Adam(lambda step: 0.5 * 0.001 ** ((step / steps) ** 2), b2=0.99)
        svi = infer.SVI(model, guide, optimiser, infer.Trace_ELBO(num_particles=4))
        fitted = svi.run(fitting, steps, data, progress_bar=False, stable_update=True).params

        def draw(key: jax.Array) -> Draws:
            latents = handlers.seed(handlers.substitute(guide, fitted), key)(data)
            trace = handlers.trace(handlers.substitute(model, latents)).get_trace(data)
            return {name: trace[name]["value"] for name in target.wanted}

        return jax.vmap(draw)(jax.random.split(drawing, draws))

    run_all = compile_runs(target, runs, run)
    return Fitter(lambda data, seed: Posterior(stack_runs(run_all(data, seed)), independent=True))
