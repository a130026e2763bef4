"""What an approach on a subsample gives up, and what all the data would cost it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sbc_dropout.calibration.results import ApproachResults, Results
from sbc_dropout.report.wording import duration, listing, number
from sbc_dropout.stats.cost import EFFECTIVE_DRAWS, Timing, extrapolate, find_stall


class FullCost(NamedTuple):
    seconds: float | None  # None where no length would do
    lower_bound: bool
    sentence: str
    basis: str  # the measurements behind it


def find_twin(results: Results, approach: ApproachResults) -> ApproachResults | None:
    """An approach that settles whether this one's model is right, by a sounder sampler."""
    entry = approach.entry
    for other in results.approaches.values():
        verdict = other.summary.verdict
        same_statement = entry.statement and other.entry.statement == entry.statement
        if other is not approach and same_statement and verdict == "faithful":
            return other
        if (
            other.entry.adapter == entry.twin
            and other.summary.simulations
            and verdict != "unconverged"
        ):
            return other
    return None


def _measured(timings: Sequence[Timing]) -> str:
    return listing(
        [f"ESS {number(t.ess)} in {duration(t.seconds)} on {t.size:,}" for t in sorted(timings)],
        most=12,
    )


def full_cost(results: Results, approach: ApproachResults) -> FullCost | None:
    """Of an approach that was timed at several sizes."""
    size, timings = results.manifest.subject.size, approach.timings
    if not timings or size is None:
        return None
    basis = f"Its median fit had {_measured(timings)} people."
    twin = find_twin(results, approach)
    hopeless = f"No length would give it the right posterior of all {size:,} people"
    if approach.summary.verdict == "biased":
        return FullCost(None, False, f"{hopeless}, since it is biased.", basis)
    if twin and twin.summary.verdict == "biased":
        return FullCost(None, False, f"{hopeless}, since its model is biased.", basis)
    if stall := find_stall(timings):
        short, long = stall
        longer = f"a run {number(long.seconds / short.seconds)} times as long mixed no better"
        return FullCost(None, False, f"As far as we can tell, no length would do: {longer}.", basis)
    if not (found := extrapolate(timings, size)):
        return None
    small, large = found.through
    bound = "at least" if found.lower_bound else "about"
    sentence = (
        f"By extrapolation from {small.size:,} and {large.size:,} people, {EFFECTIVE_DRAWS} "
        f"effective draws on all {size:,} would take {bound} {duration(found.seconds)}."
    )
    basis += (
        f" From {small.size:,} to {large.size:,}, the cost grew as people to the power "
        f"{found.exponent:.1f}."
    )
    if found.lower_bound:
        basis += " Its chains mixed too little to measure, so an ESS flatters it."
    return FullCost(found.seconds, found.lower_bound, sentence, basis)


def subsample_cost(results: Results, approach: ApproachResults) -> str:
    size, full = approach.entry.size, results.manifest.subject.size
    if size is None or full is None or size == full:
        return ""
    text = (
        f"It saw {size:,} of the {full:,} people, which alone makes intervals up to "
        f"{number(math.sqrt(full / size))} times as wide."
    )
    whole = [
        other
        for other in results.approaches.values()
        if other.entry.size == full and other.summary.verdict == "faithful"
    ]
    if not whole or approach.summary.verdict == "unconverged":
        return text
    own, theirs = (
        each.ranks.set_index(["quantity", "simulation"]) for each in (approach, whole[0])
    )
    ratios = (own["high"] - own["low"]) / (theirs["high"] - theirs["low"])
    medians = ratios.dropna().groupby("quantity").median()
    measured = [
        f"{results.symbol(name)} {number(medians[name])}"
        for name in approach.parameters
        if name in medians
    ]
    against = f" Measured against {whole[0].entry.label}: {listing(measured)} times."
    return text + against if measured else text
