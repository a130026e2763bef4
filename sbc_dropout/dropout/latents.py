"""Each person's latents, given the parameters and their count."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, softmax

from sbc_dropout.core.records import Array, Values
from sbc_dropout.dropout.likelihood import Histogram, log_choose_table, make_target, to_values
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.tuned.starts import draw_starts, explore

# How far each rule puts the pages seen from α, before they are held within the survey.
PAGE_SHIFTS = {"book": 0, "blog": 1, "script": -1}


class Latents(NamedTuple):
    instructed: Array  # z
    patience: Array  # α


class Conditional:
    """The exact law of every person's z and α, worked out once for each histogram cell."""

    def __init__(self, model: Model, answered: Array, page_rule: str = "book") -> None:
        self._model = model
        self._counts, self._cell = np.unique(answered, return_inverse=True)
        last = model.survey.pages
        # States: α from 1 to one past the last page, which stands for all beyond; then z = 1.
        pages = np.clip(np.arange(1, last + 2) + PAGE_SHIFTS[page_rule], 1, last)
        self._pages = np.r_[pages, model.stop_page or 1]
        self._items = np.array(model.survey.items_seen)[self._pages - 1]
        self._log_choose = log_choose_table(model.survey)[:, self._counts][self._pages - 1].T

    def draw(self, values: Values, rng: np.random.Generator) -> Latents:
        last = self._model.survey.pages
        omega = values.get("omega", 0.0)
        log_beyond = self._log_beyond(values, np.arange(last + 1))
        logits = values["beta0"] + values["beta1"] * self._pages
        with np.errstate(divide="ignore"):
            log_quit = np.log(-np.expm1(np.diff(log_beyond)))
            log_free = np.log1p(-omega) + log_beyond + np.r_[log_quit, 0.0]
            log_prior = np.r_[log_free, np.log(omega)]
        joint = log_prior + self._items * log_expit(-logits) + self._log_choose
        ends = softmax(joint + self._counts[:, None] * logits, axis=1).cumsum(axis=1)
        marks = rng.random(self._cell.size) * ends[self._cell, -1]
        state = (ends[self._cell] <= marks[:, None]).sum(axis=1)
        instructed = state > last
        # The data say nothing of α when z = 1, nor of how far beyond the end it lies.
        log_chance = np.where(instructed, 0.0, log_beyond[-1]) - rng.exponential(size=state.size)
        free = np.minimum(self._where_survival_is(values, log_chance), 1e15) // 1
        patience = 1 + np.where(state < last, state, free)
        return Latents(instructed.astype(np.int64), patience.astype(np.int64))

    def _log_beyond(self, values: Values, pages: Array) -> Array:
        """log P(α > pages)."""
        if self._model.parts.pages == "weibull":
            return -((pages / values["b"]) ** values["a"])
        return pages * np.log1p(-values["theta"])

    def _where_survival_is(self, values: Values, log_chance: Array) -> Array:
        if self._model.parts.pages == "weibull":
            with np.errstate(over="ignore"):
                return values["b"] * (-log_chance) ** (1 / values["a"])
        return log_chance / np.log1p(-values["theta"])


class Start(NamedTuple):
    point: Array  # the parameters, unconstrained
    values: dict[str, Array]
    latents: Latents


def feasible_starts(
    model: Model, answered: Array, chains: int, rng: np.random.Generator, page_rule: str = "book"
) -> list[Start]:
    """Parameters scattered around the mode, and latents that the data allow."""
    modes = explore(make_target(model, Histogram.of(answered)), rng).modes
    conditional = Conditional(model, answered, page_rule)
    starts = []
    for point in draw_starts(modes, chains, rng):
        values = to_values(model, point)
        starts.append(Start(point, values, conditional.draw(values, rng)))
    return starts
