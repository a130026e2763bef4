"""From the density check's tallies to its finding."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, ndtr, ndtri

from sbc_dropout.core.records import STATISTICS, Array, Probe, Tally

LEVEL = 0.0015  # of the whole check
_EARLY_LEVEL = 1e-6  # the part of it that is spent on stopping early
# Rounding in extreme draws must not count, however many simulations there are.
_MARGIN = 0.01
_TOLERATED_IMPOSSIBLE = 0.02
_POWER = 0.8
# The shifts, in posterior SDs, that a check aims to see, and that it settles for if it is dear.
_AIM, _ENOUGH = 0.11, 0.22
# Evaluations of the density, times the numbers that each reads: for a check that is run for its
# own sake, and for one that fits are waiting on.
BUDGET_ALONE, BUDGET_IN_RUN = 3e8, 6e7
MOST_SIMULATIONS = 8000
_CLEAR_GAIN = 1.0  # nats


class Symptom(NamedTuple):
    """A test that failed."""

    probe: Probe
    statistic: str
    effect: float  # its mean, in its own SDs; positive for too high, too narrow, or stretched
    p_value: float  # corrected for all tests


@dataclass(frozen=True)
class DensityFinding:
    simulations: int = 0
    symptoms: Sequence[Symptom] = ()  # the first suspect's come first
    # The parameters and terms that give simulations no probability, with the shares of those.
    impossible: Mapping[str, float] = field(default_factory=dict)
    mismatched: Sequence[str] = ()  # deterministics that differ from the simulator's
    suspects: Sequence[str] = ()
    terms: Sequence[str] = ()  # that hold the first suspect's fault
    detectable_shift: float = np.inf
    tests_prior: bool = False
    # Only the prior fails, as it would if the user's generator threw some data sets away.
    may_be_filtered: bool = False
    unavailable: str = ""  # why there was no check

    @property
    def flagged(self) -> bool:
        return bool(self.symptoms or self.impossible or self.mismatched)

    @property
    def is_gross(self) -> bool:
        """So plain that more simulations would add nothing."""
        plain = any(symptom.p_value < _EARLY_LEVEL for symptom in self.symptoms)
        return bool(self.impossible or self.mismatched) or (plain and not self.may_be_filtered)


def judge_density(tallies: Sequence[Tally]) -> DensityFinding:
    """Of blocks of simulations that share one design."""
    first = tallies[0]
    if first.unavailable:
        return DensityFinding(unavailable=first.unavailable)
    simulations = sum(tally.simulations for tally in tallies)
    impossible = _find_impossible(tallies, simulations)
    outside = [name for name in impossible if name in first.terms]
    if not first.probes:
        return DensityFinding(simulations, impossible=impossible, suspects=outside)
    scale = _Scale.of(tallies)
    symptoms = _find_symptoms(first.probes, scale)
    suspects = _rank_suspects(symptoms, first.gains)
    symptoms.sort(key=lambda each: (suspects.index(each.probe.variable), -abs(each.effect)))
    only_prior = {x.probe.kind for x in symptoms} == {"prior"} and not first.mismatched
    return DensityFinding(
        simulations=simulations,
        symptoms=symptoms,
        impossible=impossible,
        mismatched=[*first.mismatched],
        suspects=list(dict.fromkeys([*first.mismatched, *outside, *suspects])),
        terms=_find_terms(symptoms, first),
        detectable_shift=scale.detectable_shift(first.probes, 1.0),
        tests_prior=any(probe.kind == "prior" for probe in first.probes),
        may_be_filtered=first.may_be_filtered and not impossible and only_prior,
    )


def simulations_needed(tallies: Sequence[Tally], budget: float) -> int:
    """By the statistics' spread so far, and the cost. Their means play no part."""
    first, done = tallies[0], sum(tally.simulations for tally in tallies)
    if not first.probes:
        return done
    scale = _Scale.of(tallies)

    def enough_for(shift: float) -> int:
        counts = range(done, MOST_SIMULATIONS, 250)
        enough = (n for n in counts if scale.detectable_shift(first.probes, n / done) <= shift)
        return next(enough, MOST_SIMULATIONS)

    return max(enough_for(_ENOUGH), min(enough_for(_AIM), int(budget / first.cost)))


class _Scale(NamedTuple):
    """Each array is (probe, statistic), and in units of the statistic's root mean square."""

    mean: Array
    size: Array  # the mean absolute value
    counts: Array
    margin: Array
    inexactness: float

    @staticmethod
    def of(tallies: Sequence[Tally]) -> _Scale:
        count, total, squares, sizes = np.moveaxis(np.sum([x.sums for x in tallies], 0), -1, 0)
        count = np.maximum(count, 1)
        # A rare large value may not have been met yet, so one is added.
        unit = np.sqrt((squares + 1) / count)
        # A simulation that was left out might have had any value.
        asked = sum(tally.simulations for tally in tallies)
        lost = sum(tally.left_out for tally in tallies) / asked
        margin = _MARGIN + lost * np.minimum(1 / unit, 3)
        return _Scale(total / count / unit, sizes / count / unit, count, margin, tallies[0].error)

    def error(self, times: float = 1.0) -> Array:
        return np.sqrt(1 / (times * self.counts) + self.inexactness**2)

    def detectable_shift(self, probes: Sequence[Probe], times: float) -> float:
        """Of the worst parameter, with so many `times` the simulations."""
        needed = ndtri(_POWER) - ndtri(LEVEL / self.mean.size / 2)
        # A statistic that is 0 in most simulations, whose steps did not suit them, sees less.
        efficiency = np.minimum(self.size[:, 0] / 0.85, 0.9)
        alignment = np.array([x.alignment if x.is_main else np.nan for x in probes], dtype=float)
        with np.errstate(divide="ignore"):
            seen = (needed * self.error(times) + self.margin)[:, 0] / (efficiency * alignment)
        return float(np.nanmax(seen))


def _find_symptoms(probes: Sequence[Probe], scale: _Scale) -> list[Symptom]:
    z = (np.abs(scale.mean) - scale.margin) / scale.error()
    p_values = 2 * ndtr(-z) * z.size
    return [
        Symptom(probes[i], STATISTICS[j], float(scale.mean[i, j]), float(p_values[i, j]))
        for i, j in np.argwhere(p_values < LEVEL - _EARLY_LEVEL)
    ]


def _find_impossible(tallies: Sequence[Tally], simulations: int) -> dict[str, float]:
    """A few are rounding's work, as when a gamma draw underflows."""
    counts = sum((Counter(tally.impossible) for tally in tallies), Counter[str]())
    return {
        name: count / simulations
        for name, count in counts.most_common()
        if bdtrc(count - 1, simulations, _TOLERATED_IMPOSSIBLE) < _EARLY_LEVEL
    }


def _rank_suspects(symptoms: Sequence[Symptom], gains: Mapping[str, float]) -> list[str]:
    """A gross fault upsets every test. Then the variable that can best make up for it is first."""
    effects: dict[str, float] = {}
    for symptom in symptoms:
        name = symptom.probe.variable
        effects[name] = max(effects.get(name, 0.0), abs(symptom.effect))
    clear = {name: gain for name, gain in gains.items() if gain > _CLEAR_GAIN}
    return sorted(effects, key=lambda name: (-clear.get(name, 0.0), -effects[name]))


def _find_terms(symptoms: Sequence[Symptom], tally: Tally) -> list[str]:
    """Those that the first suspect enters: the prior's if they fail alone, and else the others."""
    if not symptoms:
        return []
    suspect = symptoms[0].probe.variable
    in_prior = any(x.probe.kind == "prior" for x in symptoms if x.probe.variable == suspect)
    entered = tally.terms[suspect]
    return [term for term in entered if (term in tally.prior) == in_prior] or list(entered)
