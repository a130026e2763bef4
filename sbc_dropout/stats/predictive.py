"""Whether a model could have produced the observed histogram."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from sbc_dropout.core.records import Array, Values

_SMALLEST_BIN = 8  # people expected


class Check(NamedTuple):
    p_value: float
    freedom: float  # bins left to test with, after fitting
    misplaced: float  # the share of people who would have to move for the histograms to agree
    by_chance: float  # that share, for data from the model itself
    expected: Array  # (3, count): 5%, mean and 95% of the predicted people

    def to_arrays(self) -> Values:
        """As it is stored among a fit's predictions."""
        numbers = [self.p_value, self.freedom, self.misplaced, self.by_chance]
        return {"check": np.array(numbers), "expected": self.expected}

    @classmethod
    def from_arrays(cls, arrays: Values) -> Check:
        p_value, freedom, misplaced, by_chance = arrays["check"].tolist()
        return cls(p_value, freedom, misplaced, by_chance, arrays["expected"])


def check_histogram(observed: Array, chances: Array, rng: np.random.Generator) -> Check:
    """Pearson's test of people (count) against the posterior's chances (draw, count)."""
    total, mean = observed.sum(), chances.mean(axis=0)
    starts = _bin_starts(total * mean)
    binned, expected = (
        np.add.reduceat(observed, starts),
        total * np.add.reduceat(chances, starts, 1),
    )
    centre = expected.mean(axis=0)
    # What fitting used up: the posterior's spread, in units of the sampling noise.
    used = np.sum(expected.var(axis=0) / centre)
    freedom = len(starts) - 1 - used
    p_value = stats.chi2.sf(np.sum((binned - centre) ** 2 / centre), max(freedom, 1.0))
    replicas = rng.multinomial(total, chances)
    low, high = np.quantile(replicas, (0.05, 0.95), axis=0)
    misplaced, by_chance = (
        np.abs(x / total - mean).sum(-1).mean() / 2 for x in (observed, replicas)
    )
    return Check(
        float(p_value), float(freedom), misplaced, by_chance, np.array([low, total * mean, high])
    )


def _bin_starts(expected: Array) -> list[int]:
    """Neighbouring counts, merged until each bin expects enough people for Pearson's test."""
    starts, held = [0], 0.0
    for index, people in enumerate(expected):
        held += people
        if held >= _SMALLEST_BIN:
            starts.append(index + 1)
            held = 0.0
    return starts[:-1] or [0]
