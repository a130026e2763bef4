"""Where chains start: a search for the posterior's modes, from the data alone."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.kernels.density import Target, log_likelihood, log_posteriors
from sbc_dropout.dropout.kernels.mixture import Mixture
from sbc_dropout.dropout.kernels.newton import climb_from_guesses
from sbc_dropout.dropout.kernels.prior import constrain

_NEGLIGIBLE = 16.0  # nats of mass below the heaviest mode
_MOST_MODES = 16
_QUICK_CLIMBS, _WIDE_CLIMBS = 3, 120


class Modes(NamedTuple):
    """Heaviest first. Near mode k, x = centres[k] + u @ axes[k] makes u about standard normal."""

    centres: Array
    axes: Array
    log_volumes: Array
    log_masses: Array

    def as_mixture(self) -> Mixture:
        """With equal weights, since a mode's curvature may tell little of its mass."""
        return Mixture.of(self.centres, self.axes, np.ones(len(self.centres)))


class Landscape(NamedTuple):
    modes: Modes
    easy: bool  # one mode, close to a normal distribution


def explore(target: Target, rng: np.random.Generator) -> Landscape:
    """A few climbs if they tell one plain story; otherwise many."""
    summits = climb_from_guesses(target, np.full(_QUICK_CLIMBS, 40), rng)
    modes = _distinct(*summits)
    if not (_is_easy(modes, target, rng) and _is_only_reading(modes, target)):
        # A climb's cost grows with the square of the parameters, and β alone makes the modes.
        climbs = max(6, min(_WIDE_CLIMBS, 16 * _WIDE_CLIMBS // len(target.priors) ** 2))
        tries = np.geomspace(1, 200, climbs).astype(int)
        further = climb_from_guesses(target, tries, rng)
        modes = _distinct(*map(np.concatenate, zip(summits, further, strict=True)))
        return Landscape(modes, _is_easy(modes, target, rng))
    return Landscape(modes, True)


def draw_starts(modes: Modes, chains: int, rng: np.random.Generator) -> Array:
    """(chain, parameter): scattered around the heaviest mode."""
    return modes.centres[0] + rng.standard_normal((chains, modes.axes.shape[1])) @ modes.axes[0]


def _distinct(centres: Array, axes: Array, heights: Array) -> Modes:
    log_volumes = np.linalg.slogdet(axes).logabsdet
    masses = np.where(np.isfinite(log_volumes), heights + log_volumes, -np.inf)
    if not np.isfinite(masses.max()):
        raise ValueError("the data are impossible at every parameter value that was tried")
    kept: list[int] = []
    left = np.argsort(-masses)[: np.sum(masses >= masses.max() - _NEGLIGIBLE)]
    while left.size and len(kept) < _MOST_MODES:
        kept.append(left[0])
        offsets = (centres[left] - centres[left[0]]) @ np.linalg.inv(axes[left[0]])
        left = left[np.sum(offsets**2, axis=1) > 1]
    return Modes(centres[kept], axes[kept], log_volumes[kept], masses[kept])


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
    answering = target.priors[target.laws.first_answer_parameter :]
    informed = np.all((answering[:, 0] == 0) & (answering[:, 3] > 30) & (answering[:, 2] <= 1))
    return bool(informed and deviance < 30 + 4 * people.size)
