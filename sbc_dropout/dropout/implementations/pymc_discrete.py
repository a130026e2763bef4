"""Model 3 in PyMC, with z and α as latent variables for each person."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods.compound import BlockedStep, CompoundStep

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Array, Data, Fitter, Posterior, Settings
from sbc_dropout.dropout.implementations.pymc_parts import observe_answers, target_of_people
from sbc_dropout.dropout.implementations.pymc_summed_out import Tensor, declare_priors
from sbc_dropout.dropout.latents import PAGE_SHIFTS, Conditional, Latents, feasible_starts
from sbc_dropout.dropout.likelihood import to_values
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.samplers.pymc_steps import Chain, Point, StepSampler, assigned_sampler, run_steps


def build_model(model: Model, answered: Array, page_rule: str = "book") -> pm.Model:
    with pm.Model() as pymc_model:
        values = declare_priors(model)
        alpha = pm.Geometric("alpha", values["theta"], shape=answered.size)
        pages = pt.clip(alpha + PAGE_SHIFTS[page_rule], 1, model.survey.pages)
        if model.stop_page:
            z = pm.Bernoulli("z", values["omega"], shape=answered.size)
            pages = pt.switch(z, model.stop_page, pages)
        observe_answers(model, values, pages, pm.Data("answered", answered))
    return pymc_model


def _latent_point(model: Model, latents: Latents) -> Point:
    return {"alpha": latents.patience} | ({"z": latents.instructed} if model.stop_page else {})


class LatentGibbs(BlockedStep):
    """Draws every person's latents at once from their exact conditional."""

    name = "latent_gibbs"

    def __init__(self, vars: list[Tensor], draw: Callable[..., Point], **_: object) -> None:
        self.vars, self._draw = vars, draw

    def step(self, point: Point) -> tuple[Point, list[dict[str, object]]]:
        return point | self._draw(point, self.rng), [{}]


def _gibbs_sampler(pymc_model: pm.Model, model: Model, page_rule: str) -> StepSampler:
    """`LatentGibbs`, then NUTS on the parameters in the metric of their conditional."""
    parameters = pymc_model.continuous_value_vars
    names = [var.name for var in parameters]
    density = pymc_model.logp_dlogp_function(parameters, ravel_inputs=True)

    def covariance(point: Point) -> Array:
        density.set_extra_values(point)
        x = np.array([point[name] for name in names])
        nudges = 1e-4 * np.eye(len(names))
        hessian = np.array([density(x - h)[1] - density(x + h)[1] for h in nudges]) / 2e-4
        strengths, directions = np.linalg.eigh(np.nan_to_num(hessian + hessian.T) / 2)
        return directions / np.maximum(np.abs(strengths), 0.05) @ directions.T

    def sample(point: Point, warmup: int, draws: int, rng: np.random.Generator) -> Chain:
        conditional = Conditional(model, pymc_model["answered"].get_value(), page_rule)

        def draw(point: Point, rng: np.random.Generator) -> Point:
            values = to_values(model, np.array([point[name] for name in names]))
            return _latent_point(model, conditional.draw(values, rng))

        # The metric is taken twice, since the chain may settle far from its start.
        for lengths in ((warmup // 3, 0), (warmup - warmup // 3, draws)):
            nuts = pm.NUTS(
                parameters,
                scaling=covariance(point),
                is_cov=True,
                step_scale=1.2,
                max_treedepth=6,
                early_max_treedepth=6,
                logp_dlogp_func=density,
                initial_point=point,
                model=pymc_model,
            )
            step = CompoundStep(
                [LatentGibbs(pymc_model.discrete_value_vars, draw, model=pymc_model), nuts]
            )
            chain, point = run_steps(step, point, *lengths, rng, names)
        return chain

    return sample


def state(study: DropoutStudy, settings: Settings) -> Target:
    people, rule = study.people(settings), str(settings.options["page_rule"])
    pymc_model = build_model(study.model, np.ones(people, dtype=int), rule)
    return target_of_people(study.model, pymc_model, people)


def prepare(study: DropoutStudy, settings: Settings) -> Fitter[Posterior]:
    model, rule = study.model, str(settings.options["page_rule"])
    ones = np.ones(study.people(settings), dtype=int)
    pymc_model = build_model(model, ones, rule)
    names = [var.name for var in pymc_model.continuous_value_vars]
    if settings.options["step"] == "gibbs":
        chains, warmup, draws = settings.lengths(chains=2, warmup=150, draws=2500)
        sample = _gibbs_sampler(pymc_model, model, rule)
    else:
        chains, warmup, draws = settings.lengths(chains=2, warmup=500, draws=500)
        sample = assigned_sampler(pymc_model, names)

    def fit(data: Data, seed: int, lengths: tuple[int, int] = (warmup, draws)) -> Posterior:
        rng = np.random.default_rng(seed)
        runs = []
        pymc_model.set_data("answered", data["answered"])
        for start in feasible_starts(model, data["answered"], chains, rng, rule):
            point = dict(zip(names, map(np.asarray, start.point), strict=True))
            runs.append(sample(point | _latent_point(model, start.latents), *lengths, rng))
        points = np.array([[[p[name] for name in names] for p in chain] for chain, _ in runs])
        return Posterior(to_values(model, points), sum(count for _, count in runs))

    fit({"answered": ones}, 0, (3, 1))  # Numba compiles at the first call: that is set-up.
    return Fitter(fit)
