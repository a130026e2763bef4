"""One model fitted to real counts, with all that the report needs. This runs in a worker."""

from typing import Any

import numpy as np
from scipy.special import softmax

from sbc_dropout.core.records import Array, Fitter, Settings
from sbc_dropout.dropout.generator import draw_prior
from sbc_dropout.dropout.implementations.numpyro import make_potential
from sbc_dropout.dropout.likelihood import Histogram, make_target, mean_hazard, to_matrix
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.responses.predictive import check_histogram
from sbc_dropout.dropout.responses.records import ModelFit
from sbc_dropout.dropout.tuned.kernels import density
from sbc_dropout.dropout.tuned.sampler import make_fitter
from sbc_dropout.stats.loo import leave_one_out
from sbc_dropout.stats.posterior import summarise_posterior

_CURVE_DRAWS = 500


def fit_model(model: Model, samples: list[Array], settings: Settings, seed: int) -> list[ModelFit]:
    """A fit for each sample of counts, from one compilation."""
    fitter = make_fitter(model, make_potential(model), settings)
    return [_fit(model, fitter, counts, seed + index) for index, counts in enumerate(samples)]


def _fit(model: Model, fitter: Fitter, counts: Array, seed: int) -> ModelFit:
    posterior, rng = fitter.fit({"answered": counts}, seed), np.random.default_rng(seed)
    draws, histogram = dict(posterior.draws), Histogram.of(counts)
    matrix, target = to_matrix(model, draws), make_target(model, histogram)
    scores = np.array([density.log_cell_chances(draw, target) for draw in matrix])
    prior = {name: draw_prior(each, rng, 4000) for name, each in model.priors.items()}
    if model.parts.pages == "weibull":
        for values in (draws, prior):
            values["theta"] = mean_hazard(values["a"], values["b"], model.survey.pages)
    curves = _curves(model, matrix[rng.permutation(len(matrix))[:_CURVE_DRAWS]])
    observed = np.bincount(counts, minlength=model.survey.items + 1)[1:]
    return ModelFit(
        model=model,
        draws=draws,
        prior=prior,
        parameters=summarise_posterior(draws, prior),
        divergences=posterior.divergences or 0,
        notes=posterior.notes,
        loo=leave_one_out(scores.reshape(*draws[model.parameters[0]].shape, -1)),
        check=check_histogram(observed, curves.pop("chances"), rng),
        **curves,
    )


def _curves(model: Model, matrix: Array) -> dict[str, Any]:
    """All from the joint law of pages and count, among people who answered something."""
    every_count = np.arange(1, model.survey.items + 1)
    target = make_target(model, Histogram(every_count, np.ones_like(every_count)))
    possible = np.arange(every_count.size) < target.reach[:, None]
    by_draw: dict[str, list[Array]] = {"chances": [], "last_page": [], "psi": []}
    latents = np.zeros((model.survey.pages + 1, every_count.size))
    for draw in matrix:
        log_weights = density.log_page_weights(draw, target)
        joint = np.where(possible, density.log_joint(draw, target, log_weights), -np.inf)
        chances, given_count = softmax(joint), softmax(np.maximum(joint, -1e300), axis=0)
        by_draw["chances"].append(chances.sum(axis=0))
        by_draw["last_page"].append(chances.sum(axis=1))
        by_draw["psi"].append(np.exp(density.log_answer_and_skip(draw, target)[0]))
        latents[:-1] += given_count
        if stop := model.stop_page:
            omega = draw[model.parameters.index("omega")]
            latents[-1] += given_count[stop - 1] * omega / np.exp(log_weights[stop - 1])
    return {name: np.array(rows) for name, rows in by_draw.items()} | {
        "latents": latents.T / len(matrix)
    }
