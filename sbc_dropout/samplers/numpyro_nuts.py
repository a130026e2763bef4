"""NumPyro's NUTS and mean-field VI, each as one compiled function of the data and a seed."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, DiscreteHMCGibbs, Trace_ELBO, init_to_uniform
from numpyro.infer.autoguide import AutoNormal
from numpyro.optim import Adam

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Data, Posterior
from sbc_dropout.frameworks.jax_setup import compile_for_cpu, random_key
from sbc_dropout.samplers.registry import Fit, Request, chain_seeds


def _compile(request: Request, run_chain: Callable[[Data, Any], tuple[Data, Any]]) -> Fit:
    """`run_chain(data, seed)` gives draws, and a count of divergences or None."""
    run = compile_for_cpu(run_chain, request.example, 0)

    def fit(data: Data, seed: int) -> Posterior:
        data = {name: np.asarray(data[name], x.dtype) for name, x in request.example.items()}
        runs = [run(data, each) for each in chain_seeds(seed, request.lengths[0])]
        draws = {name: np.array([chain[name] for chain, _ in runs]) for name in request.wanted}
        return Posterior(draws, None if runs[0][1] is None else sum(int(n) for _, n in runs))

    return fit


def _model(request: Request, takes_discrete: bool) -> Callable[[Data], None]:
    if request.stated.discrete and not takes_discrete:
        raise InputError(
            f"it can't move the discrete '{min(request.stated.discrete)}'. Use `nuts`."
        )
    return request.stated.for_numpyro(request.example, request.wanted, request.near)


def compile_nuts(request: Request) -> Fit:
    _, warmup, draws = request.lengths
    model = _model(request, takes_discrete=request.stated.framework == "NumPyro")
    diverging = "hmc_state.diverging" if request.stated.discrete else "diverging"

    def run_chain(data: Data, seed: Any) -> tuple[Data, Any]:
        kernel = NUTS(model, target_accept_prob=request.acceptance)
        if request.stated.discrete:
            kernel = DiscreteHMCGibbs(kernel)
        mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(random_key(seed), data, extra_fields=(diverging,))
        samples = mcmc.get_samples()
        return {n: samples[n] for n in request.wanted}, mcmc.get_extra_fields()[diverging].sum()

    return _compile(request, run_chain)


def compile_vi(request: Request) -> Fit:
    """Each chain is a separate optimisation, so R-hat shows whether they found the same answer."""
    _, steps, draws = request.lengths
    model = _model(request, takes_discrete=False)

    def run_chain(data: Data, seed: Any) -> tuple[Data, Any]:
        fitting, drawing = jax.random.split(random_key(seed))
        guide = AutoNormal(model, init_loc_fn=init_to_uniform)
        # Long early steps reach parameters of any scale; short late ones settle.
        optimiser = Adam(lambda step: 0.5 * 0.001 ** ((step / steps) ** 2), b2=0.99)
        svi = SVI(model, guide, optimiser, Trace_ELBO(num_particles=4))
        fitted = svi.run(fitting, steps, data, progress_bar=False, stable_update=True).params

        def draw(key: Any) -> Data:
            latents = handlers.seed(handlers.substitute(guide, fitted), key)(data)
            trace = handlers.trace(handlers.substitute(model, latents)).get_trace(data)
            return {name: trace[name]["value"] for name in request.wanted}

        return jax.vmap(draw)(jax.random.split(drawing, draws)), None

    return _compile(request, run_chain)
