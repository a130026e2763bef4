"""The record of one fit, as workers send it and the store keeps it."""

from typing import Any, NamedTuple

import numpy as np

from sbc_dropout.core.records import Array

_NOTHING = np.empty(0)


class Fit(NamedTuple):
    simulation: int
    status: str  # ok, failed, timeout; or ranked, with the fields of OwnRanks as details
    seconds: float
    # `error`; or `names`, `shapes` (of the parameters, which come first), `chains`, `converged`,
    # `worst_rhat`, `divergences`, `notes`, `rejected`, and for the first simulations `sketch`.
    details: dict[str, Any]
    scores: Array = _NOTHING  # (quantity, calibration.scores.COLUMNS)
    draws: Array = _NOTHING  # (quantity, chain, draw)


def failure(simulation: int, seconds: float, error: str, status: str = "failed") -> Fit:
    return Fit(simulation, status, seconds, {"error": error})
