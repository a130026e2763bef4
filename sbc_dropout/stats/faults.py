"""The kind, the size and the place of a flagged quantity's fault."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sbc_dropout.core.records import Array
from sbc_dropout.stats import misses, paired
from sbc_dropout.stats.effects import Size, errors_in_sds, median_size, width_by_ranks
from sbc_dropout.stats.regions import Covariate, Finding, Region, locate
from sbc_dropout.stats.uniformity import normal_scores

type Scores = Mapping[str, Array]  # one quantity's columns of the ranks, with an entry a fit
_NAMES_A_REGION = 0.005
_RARELY, _MOSTLY = 0.1, 0.5  # shares of the fits


class Tests(NamedTuple):
    """One quantity's corrected p-values, by test."""

    ranks: dict[str, float]
    pairs: dict[str, float]
    finding: Finding  # the region in which its ranks are worst
    covariates: Sequence[Covariate]


class Fault(NamedTuple):
    kind: str  # high, low, wide, narrow, strays, coverage or shape
    size: Size | None = None  # a shift in posterior SDs, or a ratio of widths
    region: Region | None = None
    simulations: tuple[int, ...] = ()  # in which it is far off


def _errors(own: Scores) -> Array:
    return errors_in_sds(own["truth"], own["low"], own["median"], own["high"], own["sd"])


def measure(own: Scores, pairs: pd.DataFrame | None) -> tuple[Size, Size]:
    """The shift and the ratio of widths: against the reference if there is one."""
    if pairs is not None and len(pairs) > 1:
        return median_size(pairs["offset"].to_numpy()), median_size(pairs["ratio"].to_numpy())
    return median_size(_errors(own)), width_by_ranks(own["position"], _errors(own))


def describe_fault(
    failed: Collection[str], tests: Tests, own: Scores, pairs: pd.DataFrame | None
) -> Fault:
    """One fault upsets several tests, so the effect sizes choose its name."""
    gross = _far_off(own, None)
    # Not located by the estimates, since a gross error puts its own estimate at their end.
    shift, width = measure(own, pairs)
    if "misses" in failed and gross.mean() < _RARELY and not _is_large(shift, width):
        return Fault("strays", simulations=tuple(own["simulation"][gross].tolist()))
    far = _far_off(own, pairs)
    located = locate(far, {each.name: each.values for each in tests.covariates})
    crowded = located.p_value < _NAMES_A_REGION and far.mean() < _MOSTLY
    if crowded and located.region and (confined := _within(located.region, own, pairs)):
        return confined
    region = tests.finding.region
    if "region" in failed and region and _stands_out(tests.finding, own):
        return _within(region, own, pairs) or Fault("shape", region=region)
    shifts, stretches = {"shift", "region", "misses"}, {"width", "tails", "coverage", "misses"}
    overall = name_fault(
        shift if shifts & {*failed} else None, width if stretches & {*failed} else None
    )
    occasional = far.mean() < _RARELY and not _is_large(shift, width)
    if far.any() and {"misses", "strays"} & {*failed} and (occasional or not overall):
        return Fault("strays", simulations=tuple(own["simulation"][far].tolist()))
    if overall:
        return overall
    if "coverage" in failed:
        return Fault("coverage")
    return Fault("strays" if "extremes" in failed else "shape")


def _is_large(shift: Size, width: Size) -> bool:
    """Whether the typical fit is so wrong that some must be far off."""
    return shift.low > 0.5 or shift.high < -0.5 or width.high < 0.75


def _far_off(own: Scores, pairs: pd.DataFrame | None) -> Array:
    far = (own["gap"] > misses.FAR) & (own["gap_is_truth"] > 0)
    if pairs is None:
        return far
    return far | np.isin(own["simulation"], pairs.loc[paired.find_strays(pairs), "simulation"])


def _stands_out(finding: Finding, own: Scores) -> bool:
    """Whether the region differs from the rest, and is not just part of a fault in all fits."""
    assert finding.region is not None
    z, members = normal_scores(own["pit"]), finding.region.members
    values = np.abs(z) if finding.stretched else z
    error = values.std() * np.sqrt(1 / members.sum() + 1 / (~members).sum())
    return bool(abs(values[members].mean() - values[~members].mean()) > 3.3 * error)


def _within(region: Region, own: Scores, pairs: pd.DataFrame | None) -> Fault | None:
    inside = {column: values[region.members] for column, values in own.items()}
    if pairs is not None:
        pairs = pairs[pairs["simulation"].isin(inside["simulation"])]
        pairs = pairs if 2 * len(pairs) > region.members.sum() else None
    fault = name_fault(*measure(inside, pairs))
    return fault and fault._replace(region=region)


def name_fault(shift: Size | None, width: Size | None) -> Fault | None:
    """The larger of the two, if its interval does not rule it out."""
    shifted = stretched = 0.0
    if shift and not shift.low <= 0 <= shift.high:
        shifted = np.nan_to_num(abs(shift.value))
    if width and not width.low <= 1 <= width.high:
        stretched = np.nan_to_num(abs(np.log(max(width.value, 1e-9))))
    if shift and shifted > 0.05 and shifted >= stretched:
        return Fault("high" if shift.value > 0 else "low", shift)
    if width and stretched > 0.05:
        return Fault("wide" if width.value > 1 else "narrow", width)
    return None
