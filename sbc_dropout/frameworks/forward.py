"""What the frameworks' simulators share."""

from collections.abc import Callable, Sequence

import numpy as np

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Data, Values

OWN_DATA = "give a `generator` of parameters and data, or ready-made `datasets`"
_MOST_TRIES = 100_000


def bare_potential(name: str) -> InputError:
    return InputError(
        f"'{name}' is a bare potential, which forward simulation would ignore. If it is the "
        f"likelihood, give a `simulator` of the data; if it shapes the prior, {OWN_DATA}."
    )


def draw_within_constraints(draw: Callable[[], Values], constraints: Sequence[str]) -> Values:
    """The first draw at which every constraint's entry, a log weight, is 0 and not −∞."""
    for _ in range(_MOST_TRIES):
        drawn = draw()
        weights = {name: float(drawn[name]) for name in constraints}
        for name, weight in weights.items():
            if weight not in (0, -np.inf):
                raise bare_potential(name)
        if not any(weights.values()):
            return drawn
    raise InputError(
        f"{min(weights, key=weights.__getitem__)} ruled out {_MOST_TRIES:,} draws from the prior "
        f"in a row. State the prior so that it meets that constraint by itself, or {OWN_DATA}."
    )


def draw_each(
    draw_outcomes: Callable[[Values, np.random.Generator], Data],
    draws: Values,
    rng: np.random.Generator,
) -> Data:
    """Outcomes (draw, ...) for parameters (draw, ...)."""
    points = (dict(zip(draws, point, strict=True)) for point in zip(*draws.values(), strict=True))
    replicas = [draw_outcomes(point, rng) for point in points]
    return {name: np.array([replica[name] for replica in replicas]) for name in replicas[0]}
