"""People drawn forward through a survey, one step at a time. Nothing here uses the likelihood."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from sbc_dropout.core.records import Array, Values
from sbc_dropout.dropout.breakoff.cells import Layout

_GRID = np.linspace(-3, 3, 11)


class People(NamedTuple):
    answers: Array  # (person, item)
    last_step: Array  # that they reached
    finished: Array


def draw_parameters(layout: Layout, columns: int, rng: np.random.Generator) -> Values:
    usual = rng.normal(np.log(0.2 / layout.steps), 1.5, ())
    values = {
        "usual_log_hazard": usual,
        "log_hazard": rng.logistic(usual, 0.7, layout.hazards),
        "effect": rng.normal(0, 1.5, columns),
        "routed": rng.beta(1, 9, layout.routable.size),
        "answering": rng.normal(np.where(layout.is_sure, 9, 2), np.where(layout.is_sure, 1, 2.5)),
        "spread": np.asarray(4 * rng.beta(3, 9)),
    }
    return {name: x for name, x in values.items() if x.size}


def draw_starters(
    truth: Values, layout: Layout, covariates: Array, rng: np.random.Generator
) -> People:
    """One for each row of the covariates. Whoever answers nothing is replaced."""
    people = _draw_arrivals(truth, layout, covariates, rng)
    while (silent := ~people.answers.any(axis=1)).any():
        others = _draw_arrivals(truth, layout, covariates[silent], rng)
        for column, new in zip(people, others, strict=True):
            column[silent] = new
    return people


def _draw_arrivals(
    truth: Values, layout: Layout, covariates: Array, rng: np.random.Generator
) -> People:
    count, nothing = len(covariates), np.zeros(0)
    log_rates = (
        truth.get("log_hazard", nothing) + (covariates @ truth.get("effect", nothing))[:, None]
    )
    survived = np.cumprod(rng.exponential(size=log_rates.shape) > np.exp(log_rates), 1).sum(1)
    shown = np.arange(layout.steps) <= survived[:, None]
    shown[:, layout.routable] &= rng.random((count, layout.routable.size)) > truth.get("routed", 0)
    weights = np.exp(-(_GRID**2) / 2)
    thoroughness = rng.choice(_GRID, (count, 1), p=weights / weights.sum())
    chances = expit(truth["answering"] + truth["spread"] * thoroughness)
    answers = shown[:, layout.step_of] & (rng.random(chances.shape) < chances)
    return People(answers, survived.clip(max=layout.steps - 1), survived == layout.hazards)
