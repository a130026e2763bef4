"""The density check's statistics, which need no fit.

A simulated θ is an exact draw from the posterior of its own data. So if the log density is right,
Barker's chance of accepting a fixed step from θ is in detailed balance, and each statistic here has
mean 0. They are bounded, so heavy tails and funnels do them no harm.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from sbc_dropout.core.protocols import Slice, Termwise
from sbc_dropout.core.records import STATISTICS, Array, Probe
from sbc_dropout.stats import steps
from sbc_dropout.stats.steps import Ladders, Turning

_SIDE_EVERY = 3  # The probes that only help to name a fault take every third simulation.


def statistics(changes: Array, ends: Array) -> Array:
    """(STATISTICS, step), from `steps.changes`. `ends` (2, step) are weights from −1 to 1 that
    belong to the two steps, and are the same whichever end a step is taken from."""
    forward, back = accepted = expit(changes)
    return np.array(
        [
            forward - back,
            np.sum(accepted * (2 * accepted - 1), axis=0),
            ends[0] * forward - ends[1] * back,
        ]
    )


class _Family(NamedTuple):
    """Directions that are probed together."""

    probes: list[Probe]  # one a direction, then one for each variable that has several
    ladders: Ladders
    pools: Array  # (pooled probe, direction)
    coordinate: Array  # (step): the one that it tests
    terms: Array  # a mask
    every: int
    # Gives each simulation its own directions, which the ladders' steps then weigh.
    turn: Callable[[Slice], Array] | None = None


class Design:
    """What to probe, and by which steps. It depends on the pilot alone."""

    def __init__(
        self, density: Termwise, pilot: Sequence[Slice], prior: Array, unbounded: Array
    ) -> None:
        """`prior` masks the terms that make up the prior, if those can be tested apart, and
        `unbounded` the coordinates that need no transform."""
        self._coordinates = density.coordinates
        self._whole = whole = np.array([each.discrete for each in density.coordinates])
        low, self._centre, high = np.quantile([at.origin for at in pilot], (0.15, 0.5, 0.85), 0)
        self._spread = np.where(high > low, (high - low) / 2, 1.0)
        axes, everything = np.eye(whole.size), np.ones(len(density.terms), dtype=bool)
        lengths = steps.find_lengths(pilot, axes, whole, everything)
        self.lengths = np.median(lengths, axis=0)
        ridges = steps.find_ridges(pilot, self.lengths, whole, everything)
        self.alignment = ridges.alignment
        ridged, every = ridges.coordinates, np.arange(whole.size)
        plain = np.setdiff1d(every, ridged)
        self._families: list[_Family] = []
        self._offsets: dict[bool, Array] = {}  # with the side families, and without
        self._add("marginal", plain, axes[plain], lengths[:, plain], everything)
        if ridged.size:
            along = steps.find_lengths(pilot, ridges.directions, whole[ridged], everything)
            self._add("ridge", ridged, ridges.directions, along, everything)
        if 1 < (block := np.flatnonzero(unbounded)).size <= steps.MOST_TURNING:
            turning = steps.Turning(block, self._centre[block], self._spread[block] / 20)
            fixed = axes.copy()
            fixed[ridged] = ridges.directions
            self._add_turning(turning, turning.find_missed(pilot, fixed), pilot, everything)
        self._add("conditional", ridged, axes[ridged], lengths[:, ridged], everything)
        if prior.any():
            self._add("prior", every, axes, steps.find_lengths(pilot, axes, whole, prior), prior)

    def _add_turning(
        self, turning: Turning, of: Array, pilot: Sequence[Slice], terms: Array
    ) -> None:
        if of.size:
            turn = partial(turning.directions, coordinates=of)
            lengths = steps.find_lengths(pilot, turn, self._whole[of], terms)
            self._add("turning", of, np.eye(of.size), lengths, terms)
            self._families[-1] = self._families[-1]._replace(turn=turn)

    def _add(self, kind: str, of: Array, directions: Array, lengths: Array, terms: Array) -> None:
        if not of.size:
            return
        ladders = Ladders.of(directions, lengths, self._whole[of])
        own = [self._coordinates[index] for index in of]
        variables = np.array([each.variable for each in own])
        pooled = [x for x in dict.fromkeys(variables.tolist()) if np.sum(variables == x) > 1]
        probes = [
            Probe(each.variable, each.name, kind, float(alignment))
            for each, alignment in zip(own, self.alignment[of], strict=True)
        ]
        probes += [Probe(variable, variable, kind, None) for variable in pooled]
        pools = np.array([variables == x for x in pooled], dtype=float).reshape(-1, of.size)
        pools /= pools.sum(axis=1, keepdims=True)
        every = _SIDE_EVERY if kind in ("conditional", "prior") else 1
        self._families.append(_Family(probes, ladders, pools, of[ladders.direction], terms, every))

    @property
    def probes(self) -> tuple[Probe, ...]:
        return tuple(probe for family in self._families for probe in family.probes)

    @property
    def evaluations(self) -> float:
        """Of the density, for each simulation."""
        return sum(2 * len(family.ladders.steps) / family.every for family in self._families)

    def offsets(self, index: int, at: Slice) -> Array:
        """Where simulation `index` needs the density, relative to its truth, which comes first."""
        is_full = index % _SIDE_EVERY == 0
        if is_full not in self._offsets or any(family.turn for family in self._families):
            moves = [
                x.ladders.steps @ x.turn(at) if x.turn else x.ladders.steps
                for x in self._active(index)
            ]
            self._offsets[is_full] = np.vstack(
                [0 * at.origin, *(k * x for x in moves for k in (1, -1))]
            )
        return self._offsets[is_full]

    def _active(self, index: int) -> list[_Family]:
        return [family for family in self._families if index % family.every == 0]

    def blank(self) -> Array:
        return np.zeros((len(self.probes), len(STATISTICS), 4))

    def tally(self, index: int, origin: Array, offsets: Array, values: Array) -> Array:
        """From the terms at its `offsets`, one simulation's (probe, statistic, 4): a count, the
        value, its square and its size. The side families come last, and may be absent."""
        found, start = [], 1
        for family in self._active(index):
            end = start + 2 * len(family.ladders.steps)
            changes = steps.changes(np.vstack([values[0], values[start:end]]), family.terms)
            found.append(self._probe(origin, offsets[start:], changes, family))
            start = end
        x = np.hstack(found).T
        return np.stack([np.ones_like(x), x, x**2, np.abs(x)], axis=-1)

    def _probe(self, origin: Array, moves: Array, changes: Array, family: _Family) -> Array:
        direction, tested = family.ladders.direction, family.coordinate
        half = moves[np.arange(tested.size), tested] / 2
        middles = origin[tested] + np.array([half, -half])
        ends = np.tanh((middles - self._centre[tested]) / self._spread[tested])
        by_step = statistics(changes, ends)
        means = np.array([np.bincount(direction, x) for x in by_step]) / np.bincount(direction)
        return np.hstack([means, means @ family.pools.T])
