"""A continuous stand-in for the discrete latents, as its author wrote it.

The floor and the threshold give NUTS no gradient. That weakness is what is under test.
"""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logit

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Array, Data, Fitter, Posterior, Settings
from sbc_dropout.dropout.implementations.pymc_parts import observe_answers, target_of_people
from sbc_dropout.dropout.implementations.pymc_summed_out import declare_priors
from sbc_dropout.dropout.implementations.weibull_marginal import with_theta
from sbc_dropout.dropout.latents import Start, feasible_starts
from sbc_dropout.dropout.likelihood import to_values
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.dropout.tuned.nuts import adaptive_chain
from sbc_dropout.frameworks.jax_setup import compile_for_cpu
from sbc_dropout.frameworks.pytensor_graphs import to_jax


def build_model(model: Model, people: int) -> pm.Model:
    with pm.Model() as pymc_model:
        values = declare_priors(model)
        w = pm.Weibull("w", alpha=values["a"], beta=values["b"], shape=people)
        pages = pt.minimum(1 + pt.floor(w), model.survey.pages).astype("int64")
        if model.stop_page:
            u = pm.Uniform("u", 0, 1, shape=people)
            pages = pt.switch(u > 1 - values["omega"], model.stop_page, pages)
        observe_answers(model, values, pages, pm.Data("answered", np.ones(people, dtype=int)))
    return pymc_model


def _start_point(start: Start, rng: np.random.Generator) -> Array:
    """The parameters, log w and logit u, each latent at random within its cell."""
    instructed, patience = start.latents
    parts = [start.point, np.log(patience - rng.random(patience.size))]
    if "omega" in start.values:
        omega = start.values["omega"]
        within = rng.random(patience.size)
        parts.append(logit(np.where(instructed, 1 - omega * within, (1 - omega) * within)))
    return np.concatenate(parts)


def state(study: DropoutStudy, settings: Settings) -> Target:
    model, people = study.model.as_weibull(), study.people(settings)
    target = target_of_people(model, build_model(model, people), people)
    return replace(target, finish=partial(with_theta, model))


def prepare(study: DropoutStudy, settings: Settings) -> Fitter[Posterior]:
    model, people = study.model.as_weibull(), study.people(settings)
    chains, warmup, draws = settings.lengths(chains=2, warmup=500, draws=500)
    pymc_model = build_model(model, people)
    size = len(model.parameters)
    energy = to_jax(pymc_model.value_vars, [pymc_model["answered"]], [-pymc_model.logp()])

    def potential(point: jax.Array, answered: Array) -> jax.Array:
        return energy(*point[:size], *point[size:].reshape(-1, people), answered)[0]

    rng = np.random.default_rng(0)
    nobody = np.zeros(people, dtype=int)
    example = _start_point(feasible_starts(model, nobody + 1, 1, rng)[0], rng)
    run = compile_for_cpu(adaptive_chain(potential, warmup, draws, 0.95), example, nobody, 0)

    def fit(data: Data, seed: int) -> Posterior:
        rng = np.random.default_rng(seed)
        runs = [
            run(_start_point(start, rng), data["answered"], int(rng.integers(2**62)))
            for start in feasible_starts(model, data["answered"], chains, rng)
        ]
        points = np.array([np.asarray(points)[:, :size] for points, _ in runs])
        divergences = sum(int(count) for _, count in runs)
        return with_theta(model, Posterior(to_values(model, points), divergences))

    return Fitter(fit)
