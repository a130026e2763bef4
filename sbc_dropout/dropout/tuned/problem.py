"""One survey, as the tuned sampler's methods take it, and what they give back."""

from typing import NamedTuple

import numpy as np

from sbc_dropout.core.records import Array, Data
from sbc_dropout.dropout.cells import Cells, to_cells
from sbc_dropout.dropout.kernels.density import Target
from sbc_dropout.dropout.likelihood import Histogram, make_target
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.tuned.starts import Landscape, draw_starts, explore
from sbc_dropout.stats.diagnostics import diagnose

GOOD_RHAT = 1.025


class Problem(NamedTuple):
    target: Target  # our own density, which only proposes
    cells: Cells  # for the density under test
    landscape: Landscape
    starts: Array
    rng: np.random.Generator

    @classmethod
    def of(cls, model: Model, data: Data, seed: int, chains: int) -> Problem:
        rng = np.random.default_rng(seed)
        histogram = Histogram.of(data["answered"])
        target = make_target(model, histogram)
        landscape = explore(target, rng)
        starts = draw_starts(landscape.modes, chains, rng)
        return cls(target, to_cells(model, histogram), landscape, starts, rng)


class Run(NamedTuple):
    points: Array  # (chain, draw, parameter)
    divergences: int | None = None
    notes: tuple[str, ...] = ()


def has_mixed(points: Array, least_ess: float) -> bool:
    checks = diagnose(np.moveaxis(points, -1, 0))
    return bool(checks.rhat.max() < GOOD_RHAT and checks.ess_bulk.min() > least_ess)
