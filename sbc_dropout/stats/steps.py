"""The steps of the density check, learnt from a pilot of simulations.

Any step gives a valid test, so long as it does not depend on the parameters that it starts from.
A good one is about two posterior SDs long, and runs along the posterior's ridges.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sbc_dropout.core.protocols import Slice
from sbc_dropout.core.records import Array

_GOOD_CHANGE = 4.0  # of the log density, both ways together
_SIZED, _SEARCHES = 24, 4  # simulations whose steps are sized, and tries at each
_RUNG, _MOST_RUNGS = 4.0, 4
_NUDGE = 1e-4  # of a step, for gradients
_NEARLY, _TURNED = 0.92, 0.75
MOST_TURNING = 24  # parameters, since each simulation then costs their square


class Ladders(NamedTuple):
    """Steps of a few lengths in each direction, since posteriors differ in width."""

    steps: Array  # (step, coordinate)
    direction: Array  # (step): which it belongs to

    @staticmethod
    def of(directions: Array, lengths: Array, whole: Array) -> Ladders:
        """`lengths` (simulation, direction) suit the pilot. `whole` marks integer directions."""
        low, high = np.log(np.quantile(lengths, (0.1, 0.9), axis=0))
        counts = np.clip(np.ceil((high - low) / np.log(_RUNG)), 1, _MOST_RUNGS).astype(int)
        steps, owners = [], []
        for index, (direction, count) in enumerate(zip(directions, counts, strict=True)):
            places = (np.arange(count) + 0.5) / count
            rungs = np.exp(low[index] + places * (high[index] - low[index]))
            rungs = np.unique(np.append(1, np.floor(rungs).clip(1))) if whole[index] else rungs
            steps += [rung * direction for rung in rungs]
            owners += [index] * len(rungs)
        return Ladders(np.array(steps), np.array(owners))


def pilot_size(coordinates: int) -> int:
    return 60 + 3 * coordinates


def both_ways(steps: Array) -> Array:
    """No step, each step forward, and each back."""
    return np.concatenate([np.zeros_like(steps[:1]), steps, -steps])


def changes(values: Array, terms: Array) -> Array:
    """(2, step): how the sum of the masked `terms` changes, from its `values` at `both_ways`."""
    with np.errstate(invalid="ignore", over="ignore"):
        totals = values[:, terms].sum(axis=1)
        found = totals[1:] - totals[0]
    return np.where(np.isnan(found), -np.inf, found).reshape(2, -1)


def find_lengths(
    pilot: Sequence[Slice], directions: Array | Callable[[Slice], Array], whole: Array, terms: Array
) -> Array:
    """(simulation, direction): steps that change the log density by about _GOOD_CHANGE."""
    found: list[Array] = []
    for at in pilot[:_SIZED]:
        units = directions(at) if callable(directions) else directions
        lengths = np.median(found, axis=0) if found else np.ones(len(units))
        for _ in range(_SEARCHES if found else 3 * _SEARCHES):
            lengths = np.where(whole, np.round(lengths).clip(1), lengths)
            values = at.evaluate(at.origin + both_ways(lengths[:, None] * units))
            change = np.abs(changes(values, terms)).sum(axis=0)
            lengths = lengths * np.clip(_GOOD_CHANGE / (change + 1e-300), 0.01, 100) ** 0.6
        found.append(np.clip(lengths, 1e-12, 1e9))
    return np.array(found)


class Ridges(NamedTuple):
    """A step along a column of the posterior's covariance shows a shift of that parameter at its
    full size. A step along its axis shows only a part, unless the two are nearly one."""

    coordinates: Array  # whose columns are not nearly their axes
    directions: Array  # those columns
    alignment: Array  # (coordinate): the part that its better direction shows


def find_ridges(pilot: Sequence[Slice], lengths: Array, whole: Array, terms: Array) -> Ridges:
    """The scores' covariance is the posterior's typical curvature. `lengths` are of each axis."""
    axes = np.diag(lengths)[~whole]
    scores = np.array([_gradient(at, _NUDGE * axes, terms) for at in pilot])
    scores = scores[np.isfinite(scores).all(axis=1) & scores.any(axis=1)]
    count, size = len(scores), len(axes)
    alignment = np.ones(len(lengths))
    if size < 2 or count <= 2 * size:
        alignment[~whole] = size < 2
        return Ridges(np.zeros(0, dtype=int), axes[:0], alignment)
    curvature = _scatter(scores)
    covariance = np.linalg.inv(curvature)
    of_column = np.sqrt(1 - (size - 1) / count)  # what the pilot's own noise leaves
    of_axis = (np.diag(curvature) * np.diag(covariance)) ** -0.5 / of_column
    apart = of_axis < _NEARLY * of_column
    alignment[~whole] = np.where(apart, of_column, np.minimum(of_axis, 1))
    columns = covariance[apart] / np.sqrt(np.diag(covariance))[apart, None]
    return Ridges(np.flatnonzero(~whole)[apart], columns @ axes, alignment)


class Turning(NamedTuple):
    """Ridges that turn from one data set to the next, as when the covariates are simulated too.

    A step of the unbounded parameters may depend on the data and on all other parameters. So their
    curvature is taken at the true scales, but with themselves held at the pilot's centre.
    """

    block: Array  # their coordinates
    centre: Array
    nudges: Array

    def covariance(self, at: Slice) -> Array:
        """All zero where the density is not finite there."""
        size, axes = self.block.size, np.diag(self.nudges)
        rows, columns = np.triu_indices(size)
        points = np.tile(at.origin, (1 + size + rows.size, 1))
        points[:, self.block] = self.centre + np.vstack(
            [0 * axes[0], axes, axes[rows] + axes[columns]]
        )
        with np.errstate(all="ignore"):
            totals = at.evaluate(points).sum(axis=1)
            rises = totals[1:] - totals[0]
            curvature = np.zeros((size, size))
            curvature[columns, rows] = rises[rows] + rises[columns] - rises[size:]
        if not (np.isfinite(curvature).all() and curvature.any()):
            return np.zeros((size, size))
        values, vectors = np.linalg.eigh(curvature)
        values = np.abs(values).clip(1e-13 * np.abs(values).max())
        return np.outer(self.nudges, self.nudges) * ((vectors / values) @ vectors.T)

    def directions(self, at: Slice, coordinates: Array) -> Array:
        """One SD along those coordinates' columns of the covariance."""
        covariance, found = self.covariance(at), np.zeros((coordinates.size, at.origin.size))
        columns = covariance / np.sqrt(np.diag(covariance) + 1e-300)[:, None]
        found[:, self.block] = columns[np.searchsorted(self.block, coordinates)]
        return found

    def find_missed(self, pilot: Sequence[Slice], directions: Array) -> Array:
        """The coordinates whose fixed `directions`, a row each, often miss the ridge."""
        own, cosines = directions[np.ix_(self.block, self.block)], []
        for covariance in filter(np.any, map(self.covariance, pilot[:_SIZED])):
            lengths = np.sum(own * np.linalg.solve(covariance, own.T).T, axis=1)
            cosines.append(np.diag(own) / np.sqrt(np.abs(lengths * np.diag(covariance))))
        return self.block[np.mean(cosines, axis=0) < _TURNED] if cosines else self.block[:0]


def _gradient(at: Slice, nudges: Array, terms: Array) -> Array:
    points = at.origin + np.concatenate([np.zeros((1, at.origin.size)), nudges])
    with np.errstate(invalid="ignore", over="ignore"):
        totals = at.evaluate(points)[:, terms].sum(axis=1)
        return (totals[1:] - totals[0]) / _NUDGE


def _scatter(rows: Array) -> Array:
    """Tyler's estimate: it weighs each row's direction alone, so no sharp posterior dominates."""
    size = rows.shape[1]
    rows = rows / np.abs(rows).max(axis=1, keepdims=True)
    scatter = np.eye(size)
    for _ in range(20):
        lengths = np.sum(rows * np.linalg.solve(scatter, rows.T).T, axis=1)
        scatter = (rows.T / lengths) @ rows
        scatter = size * scatter / np.trace(scatter) + 1e-10 * np.eye(size)
    return scatter
