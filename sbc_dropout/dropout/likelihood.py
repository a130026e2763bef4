"""The summed-out likelihood, from NumPy arrays and named parameters."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, expit, gammaln, logit

from sbc_dropout.core.records import Array, Values
from sbc_dropout.dropout.kernels import density
from sbc_dropout.dropout.kernels.density import Target
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.priors import SUPPORT, Prior
from sbc_dropout.dropout.survey import Survey

_PAGE_LAWS = {"geometric": density.GEOMETRIC, "weibull": density.WEIBULL, "free": density.FREE}
_ANSWER_LAWS = {
    "constant": density.CONSTANT,
    "logistic": density.LOGISTIC,
    "beta_binomial": density.BETA_BINOMIAL,
}


class Histogram(NamedTuple):
    answered: Array  # ascending
    people: Array

    @classmethod
    def of(cls, answered: Array) -> Histogram:
        people = np.bincount(answered)
        return cls(np.flatnonzero(people), people[people > 0])


@lru_cache(maxsize=8)
def log_choose_table(survey: Survey) -> Array:
    """log C(items seen, y) by page and y; −∞ where y is more than the items seen."""
    items, y = np.array(survey.items_seen)[:, None], np.arange(survey.items + 1)
    return gammaln(items + 1) - gammaln(y + 1) - gammaln(np.maximum(items - y + 1, 0))


def _prior_row(prior: Prior) -> tuple[float, ...]:
    match prior.family:
        case "Uniform":
            return (1, *prior.arguments, 1, 1)
        case "Beta":
            return (1, 0, 1, *prior.arguments)
        case "StudentT":
            return (0, *prior.arguments[1:], prior.arguments[0], 0)
    return (0, *prior.arguments, 1 if prior.family == "Cauchy" else np.inf, 0)


def make_target(model: Model, histogram: Histogram) -> Target:
    items_seen = np.array(model.survey.items_seen, dtype=float)
    laws = density.Laws(
        pages=model.survey.pages,
        page_law=_PAGE_LAWS[model.parts.pages],
        answer_law=_ANSWER_LAWS[model.parts.answering],
        stop_page=model.stop_page or 0,
        first_answer_parameter=len(model.page_parameters) + bool(model.stop_page),
        starters_only=model.starters_only,
    )
    return Target(
        laws=laws,
        priors=np.array([_prior_row(prior) for prior in model.priors.values()], dtype=float),
        items_seen=items_seen,
        answered=histogram.answered.astype(float),
        people=histogram.people.astype(float),
        log_choose=np.ascontiguousarray(log_choose_table(model.survey)[:, histogram.answered]),
        reach=np.searchsorted(histogram.answered, items_seen, side="right"),
    )


def to_values(model: Model, points: Array) -> Values:
    """Named parameters from points on the unconstrained scale (last axis: the parameter)."""
    values = {}
    for x, (name, prior) in zip(np.moveaxis(points, -1, 0), model.priors.items(), strict=True):
        low, high = prior.bounds
        values[name] = x if np.isinf(low) else low + (high - low) * expit(x)
    return values


def to_points(model: Model, values: Mapping[str, Array]) -> Array:
    """The inverse of `to_values`."""
    columns = []
    for name, prior in model.priors.items():
        low, high = prior.bounds
        x = values[name]
        columns.append(x if np.isinf(low) else logit((x - low) / (high - low)))
    return np.stack(columns, axis=-1)


def log_prior_constant(target: Target) -> float:
    """What the kernels' log prior lacks."""
    total = 0.0
    for is_bounded, _, scale, first, second in target.priors:
        if is_bounded:
            total -= betaln(first, second)
        elif np.isinf(first):
            total -= np.log(scale * np.sqrt(2 * np.pi))
        else:
            total -= np.log(scale * np.sqrt(first)) + betaln(0.5, first / 2)
    return total


def to_matrix(model: Model, values: Mapping[str, ArrayLike]) -> Array:
    """(draw, parameter), in the model's order."""
    return np.column_stack([np.ravel(values[name]) for name in model.parameters]).astype(float)


def log_likelihood(model: Model, values: Mapping[str, ArrayLike], histogram: Histogram) -> Array:
    """One value a draw; −∞ for a draw in which a probability lies outside [0, 1]."""
    draws = to_matrix(model, values)
    result = density.log_likelihoods(draws, make_target(model, histogram))
    chances = draws[:, [SUPPORT[name.split("_")[0]] == (0, 1) for name in model.parameters]]
    return np.where(((chances < 0) | (chances > 1)).any(axis=1), -np.inf, result)


def mean_hazard(a: Array, b: Array, pages: int) -> Array:
    """The Weibull models' θ: Σ P(α = k) / Σ P(α ≥ k) over every page but the last."""
    with np.errstate(over="ignore"):
        beyond = np.exp(-((np.arange(max(pages, 2)) / b[..., None]) ** a[..., None]))
    return (1 - beyond[..., -1]) / beyond[..., :-1].sum(axis=-1)
