"""Surveys drawn forward, person by person. Nothing here uses the likelihood."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.priors import Prior

_TINY = 1e-300  # NumPy's beta refuses a parameter of exactly 0


class Respondents(NamedTuple):
    pages: Array
    answered: Array


def draw_prior(prior: Prior, rng: np.random.Generator, size: int | None = None) -> Array:
    arguments = prior.arguments
    match prior.family:
        case "Uniform":
            return np.asarray(rng.uniform(arguments[0], arguments[1], size))
        case "Beta":
            return np.asarray(rng.beta(arguments[0], arguments[1], size))
        case "Normal":
            return np.asarray(rng.normal(arguments[0], arguments[1], size))
        case "Cauchy":
            return np.asarray(arguments[0] + arguments[1] * rng.standard_cauchy(size))
    return np.asarray(arguments[1] + arguments[2] * rng.standard_t(arguments[0], size))


def draw_parameters(model: Model, rng: np.random.Generator) -> dict[str, float]:
    return {name: float(draw_prior(prior, rng)) for name, prior in model.priors.items()}


def draw_respondents(
    model: Model, truth: Mapping[str, float], count: int, rng: np.random.Generator
) -> Respondents:
    """`count` independent people, so any first n of them are a random subsample."""
    pages = np.minimum(_draw_patience(model, truth, count, rng), model.survey.pages).astype(int)
    if model.stop_page:
        pages[rng.random(count) < truth["omega"]] = model.stop_page
    answered = np.empty(count, dtype=int)
    # One call a page: NumPy sets its binomial sampler up again whenever n or p changes.
    for page, items in enumerate(model.survey.items_seen, start=1):
        people = np.flatnonzero(pages == page)
        chance = _draw_answer_chance(model, truth, page, people.size, rng)
        answered[people] = rng.binomial(items, chance, people.size)
    return Respondents(pages, answered)


def _draw_patience(
    model: Model, truth: Mapping[str, float], count: int, rng: np.random.Generator
) -> Array:
    """α: the page after which each person would quit, were the survey endless."""
    if model.parts.pages == "geometric":
        return rng.geometric(max(truth["theta"], _TINY), count)
    if model.parts.pages == "weibull":
        return 1 + np.floor(truth["b"] * rng.weibull(truth["a"], count))
    patience = np.ones(count, dtype=int)
    for page, (name, hazard) in enumerate(model.page_hazards(truth).items(), start=1):
        patience += (patience == page) & (rng.random(count) >= truth.get(name, hazard))
    return patience


def _draw_answer_chance(
    model: Model, truth: Mapping[str, float], page: int, count: int, rng: np.random.Generator
) -> Array | float:
    if model.parts.answering == "constant":
        return truth["psi"]
    logit = truth["beta0"] + truth["beta1"] * page
    if model.parts.answering == "logistic":
        return expit(logit)
    concentration = (1 - truth["rho"]) / truth["rho"]
    a, b = np.maximum(expit([logit, -logit]) * concentration, _TINY)
    return rng.beta(a, b, count)
