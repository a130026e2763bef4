"""Where chains start: a search for the posterior's modes, from the data alone."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.kernels.density import Target, log_likelihood, log_posteriors
from sbc_dropout.dropout.kernels.modes import Modes
from sbc_dropout.dropout.kernels.newton import best_guess, climb
from sbc_dropout.dropout.kernels.prior import constrain

_NEGLIGIBLE = 16.0  # nats of mass below the heaviest mode
_MOST_MODES = 16
_QUICK_CLIMBS, _WIDE_CLIMBS = 3, 120

type Summit = tuple[Array, Array, float]


class Landscape(NamedTuple):
    modes: Modes
    easy: bool  # one mode, close to a normal distribution


def explore(target: Target, rng: np.random.Generator) -> Landscape:
    """A few climbs if they tell one plain story; otherwise many."""
    summits = [climb(best_guess(target, rng, 40), target) for _ in range(_QUICK_CLIMBS)]
    modes = _distinct(summits)
    if not (_is_easy(modes, target, rng) and _is_only_reading(modes, target)):
        # A climb's cost grows with the square of the parameters, and β alone makes the modes.
        climbs = max(6, min(_WIDE_CLIMBS, 16 * _WIDE_CLIMBS // len(target.priors) ** 2))
        tries = np.geomspace(1, 200, climbs).astype(int)
        summits += [climb(best_guess(target, rng, count), target) for count in tries]
        modes = _distinct(summits)
        return Landscape(modes, _is_easy(modes, target, rng))
    return Landscape(modes, True)


def draw_starts(modes: Modes, chains: int, rng: np.random.Generator) -> Array:
    """(chain, parameter): scattered around the heaviest mode."""
    return modes.centres[0] + rng.standard_normal((chains, modes.axes.shape[1])) @ modes.axes[0]


def _distinct(summits: list[Summit]) -> Modes:
    centres, axes, heights = (np.array(column) for column in zip(*summits, strict=True))
    log_volumes = np.linalg.slogdet(axes).logabsdet
    masses = np.where(np.isfinite(log_volumes), heights + log_volumes, -np.inf)
    if not np.isfinite(masses.max()):
        raise ValueError("the data are impossible at every parameter value that was tried")
    kept: list[int] = []
    inverses: list[Array] = []
    for index in np.argsort(-masses):
        if masses[index] < masses.max() - _NEGLIGIBLE or len(kept) == _MOST_MODES:
            break
        offsets = centres[index] - centres[kept]
        if all(
            np.sum((d @ inverse) ** 2) > 1 for d, inverse in zip(offsets, inverses, strict=True)
        ):
            kept.append(index)
            inverses.append(np.linalg.inv(axes[index]))
    return Modes(centres[kept], axes[kept], np.array(inverses), log_volumes[kept], masses[kept])


def _is_easy(modes: Modes, target: Target, rng: np.random.Generator) -> bool:
    """Whether the density follows the normal approximation, in the bulk and far along each axis."""
    if len(modes.centres) > 1:
        return False
    size = modes.axes.shape[1]
    u = np.vstack([rng.standard_normal((48, size)), 5 * np.eye(size), -5 * np.eye(size)])
    peak = modes.log_masses[0] - modes.log_volumes[0]
    drops = peak - log_posteriors(modes.centres[0] + u @ modes.axes[0], target)
    errors = np.clip(drops[:48] - np.sum(u[:48] ** 2, axis=1) / 2, -50, 50)
    return bool(errors.std() < 0.3 * np.sqrt(size) and drops[48:].min() > 4.5)


def _is_only_reading(modes: Modes, target: Target) -> bool:
    """Whether the mode fits, and leaves other ways to match counts with pages little room.

    They arise when the priors let ψ be almost anything, or when people skip so many items that
    their count no longer tells their page.
    """
    people = target.people
    values = constrain(modes.centres[0], target.priors)
    deviance = 2 * (xlogy(people, people / people.sum()).sum() - log_likelihood(values, target))
    answering = target.priors[target.first_answer_parameter :]
    informed = np.all((answering[:, 0] == 0) & (answering[:, 3] > 30) & (answering[:, 2] <= 1))
    return bool(informed and deviance < 30 + 4 * people.size)
