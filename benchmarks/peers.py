"""The best loops that we could build from stock libraries, on the product's own surveys.

`python -m benchmarks.peers LOOP SIMULATIONS FILE` is one whole run, with one process a core. The
environment variable PRIORS names the priors.
"""

import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

from sbc_dropout.core.records import Settings
from sbc_dropout.core.threads import WORKER_ENVIRONMENT
from sbc_dropout.dropout.likelihood import Histogram, log_choose_table
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.priors import PRESETS
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.dropout.survey import SAPA
from sbc_dropout.engine.seeds import stream

MODEL = Model("model3", SAPA, PRESETS[os.environ.get("PRIORS", "sapa")])
STUDY = DropoutStudy(MODEL, 23_680)
TABLE = np.maximum(log_choose_table(SAPA), -1e10)
ITEMS, PAGES = np.array(SAPA.items_seen)[:, None], np.arange(1.0, 15)


def survey(index, size=None):
    return STUDY.simulate(index, stream(1, "simulate", index), size)


def _cells(answered, occupied_only):
    y, people = Histogram.of(answered)
    if not occupied_only:
        y, people = np.arange(323), np.bincount(answered, minlength=323)
    return {"y": y.astype(float), "people": people.astype(float), "log_choose": TABLE[:, y]}


def nutpie_loop(tuned):
    """Compiled once, with `with_data`. Tuned: occupied cells only, no jitter, no DataTree."""
    import nutpie
    import pyarrow as pa
    import pymc as pm
    import pytensor.tensor as pt

    from sbc_dropout.dropout.implementations.pymc_summed_out import declare_priors, log_chances

    with pm.Model() as model:
        data = {k: pm.Data(k, x) for k, x in _cells(survey(0).data["answered"], tuned).items()}
        chances = log_chances(MODEL, declare_priors(MODEL), data["y"], data["log_choose"])
        pm.Potential("answers", pt.sum(data["people"] * chances))
    compiled = nutpie.compile_pymc_model(model, **({"jitter_rvs": set()} if tuned else {}))

    def fit(answered, seed):
        cells = {k: np.ascontiguousarray(x) for k, x in _cells(answered, tuned).items()}
        trace = nutpie.sample(
            compiled.with_data(**cells),
            **{"chains": 2, "tune": 120, "draws": 200, "cores": 1, "seed": seed},
            adaptation="low_rank",
            progress_bar=False,
            return_raw_trace=tuned,
        )
        if not tuned:
            return np.array([trace["posterior"][name] for name in MODEL.parameters])
        chains = list(map(pa.record_batch, trace.get_arrow_trace()[0]))
        return np.array([[np.asarray(c[name])[120:] for c in chains] for name in MODEL.parameters])

    return fit


def numpyro_loop():
    """All of `MCMC.run` under one jit, with a dense mass matrix, from the prior's median."""
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro.infer import MCMC, NUTS, init_to_median

    numpyro.enable_x64()
    from numpyro import distributions as dist

    def model(y, people, log_choose):
        theta, omega, beta0, beta1 = (
            numpyro.sample(name, getattr(dist, prior.family)(*prior.arguments))
            for name, prior in MODEL.priors.items()
        )
        quits = (1 - theta) ** (PAGES - 1) * jnp.where(PAGES < 14, theta, 1)
        logit = (beta0 + beta1 * PAGES)[:, None]
        joint = jnp.log((1 - omega) * quits + omega * (PAGES == 4))[:, None] + log_choose
        joint += y * logit - ITEMS * jax.nn.softplus(logit)
        numpyro.factor("answers", people @ jax.nn.logsumexp(joint, axis=0))

    @jax.jit
    def chain(seed, cells):
        kernel = NUTS(
            model, dense_mass=True, init_strategy=init_to_median, regularize_mass_matrix=False
        )
        mcmc = MCMC(kernel, num_warmup=150, num_samples=250, progress_bar=False)
        mcmc.run(jax.random.key(seed), **cells)
        return jnp.array([mcmc.get_samples()[name] for name in MODEL.parameters])

    return lambda answered, seed: np.stack(
        [chain(2 * seed + c, _cells(answered, False)) for c in range(2)], axis=1
    )


def pm_sample_loop():
    """`pm.sample` on the discrete model of 200 people, from feasible starts."""
    import pymc as pm

    from sbc_dropout.dropout.implementations.pymc_discrete import build_model
    from sbc_dropout.dropout.latents import feasible_starts

    def fit(answered, seed):
        starts = feasible_starts(MODEL, answered[:200], 2, np.random.default_rng(seed))
        trace = pm.sample(
            **{"draws": 500, "tune": 500, "chains": 2, "cores": 1, "random_seed": seed},
            model=build_model(MODEL, answered[:200]),
            initvals=[s.values | {"z": s.latents[0], "alpha": s.latents[1]} for s in starts],
            progressbar=False,
            compute_convergence_checks=False,
        )
        return np.array([trace["posterior"][name] for name in MODEL.parameters])

    return fit


def simuk_loop():
    """One simulation of simuk's own loop, on 2,000 people summed out one by one."""
    from sbc_dropout.dropout.implementations.simuk_opinion import make_sbc

    def fit(_, seed):
        sbc = make_sbc(MODEL, "pymc", Settings(size=2000), 1, seed)
        sbc.run_simulations()
        return np.array(
            [sbc.posteriors[0][name].values.reshape(2, -1) for name in MODEL.parameters]
        )

    return fit


LOOPS = {
    "nutpie": partial(nutpie_loop, False),
    "nutpie_tuned": partial(nutpie_loop, True),
    "numpyro_jit": numpyro_loop,
    "pm_sample": pm_sample_loop,
    "simuk": simuk_loop,
}


@cache
def _compiled(loop):
    return LOOPS[loop]()


def one_fit(loop, index):
    fit, (truth, data, *_) = _compiled(loop), survey(index)
    start = time.perf_counter()
    try:
        draws = fit(data["answered"], index + 1)
    except RuntimeError:  # nutpie found no start
        return time.perf_counter() - start, [], []
    seconds = time.perf_counter() - start
    ranks = [int((x < true).sum()) for x, true in zip(draws, truth.values(), strict=True)]
    return seconds, ranks, draws.tolist()


if __name__ == "__main__":
    os.environ.update(WORKER_ENVIRONMENT)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        fits = list(pool.map(partial(one_fit, sys.argv[1]), range(int(sys.argv[2]))))
    Path(sys.argv[3]).write_text(json.dumps(fits))
