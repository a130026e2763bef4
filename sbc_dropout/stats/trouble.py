"""Where an approach fails: the parameter, or the summary of the data, that trouble follows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from sbc_dropout.core.records import Array
from sbc_dropout.stats.regions import Region, locate

LEVEL = 0.008
_OF_TRUTHS = 0.7  # the part of that level which goes to the scalar parameters
_FEWEST_EVENTS, _CLEAR_SPLIT = 3, 0.01
_FEW_EVENTS, _SUGGESTIVE, _OCCASIONAL = 8, 0.2, 0.4


class Events(NamedTuple):
    """Fits in one kind of trouble. Each array has an entry for every fit."""

    kind: str  # failed, unconverged, divergent, far off, or unlike the reference
    mask: Array
    severity: Array  # such as R-hat. NaN where it is not known whether there was trouble


class Trouble(NamedTuple):
    events: Events
    covariate: str
    values: Array  # of the covariate, for every fit
    above: bool
    bound: float
    p_value: float  # corrected for the whole search
    is_estimate: bool = False  # the covariate is the fits' own estimate, and not a truth

    @property
    def known(self) -> Array:
        return ~np.isnan(self.events.severity) & ~np.isnan(self.values)

    @property
    def inside(self) -> Array:
        return self.known & (self.values > self.bound if self.above else self.values < self.bound)


def find_trouble(
    kinds: Sequence[Events], truths: Mapping[str, Array], others: Mapping[str, Array]
) -> Trouble | None:
    """The clearest link, however weak. `truths` are the scalar parameters, which users can act on,
    so one of those is named unless something else explains the trouble far better."""
    kinds = [each for each in kinds if 0 < each.mask.sum() < np.sum(~np.isnan(each.severity))]
    tiers = ((truths, _OF_TRUTHS), (others, 1 - _OF_TRUTHS))
    found = []
    for covariates, share in tiers:
        links = [_link(each, name, x) for each in kinds for name, x in covariates.items()]
        if best := min(filter(None, links), key=lambda each: each.p_value, default=None):
            found.append(best._replace(p_value=min(1.0, best.p_value * len(links) / share)))
    best = min(found, key=lambda each: each.p_value, default=None)
    if best and found[0].p_value < min(LEVEL, np.sqrt(best.p_value)):
        return found[0]
    return best


def is_worth_more_fits(kinds: Sequence[Events], best: Trouble | None) -> bool:
    """Whether some occasional trouble has no place yet, and more fits might give it one."""
    if best and best.p_value < LEVEL:
        return False
    counts = [(x.mask.sum(), np.sum(~np.isnan(x.severity))) for x in kinds if x.kind != "divergent"]
    occasional = [count for count, fits in counts if 0 < count <= _OCCASIONAL * fits]
    promising = best is not None and best.p_value < _SUGGESTIVE
    return bool(occasional) and (promising or max(occasional) < _FEW_EVENTS)


def _link(events: Events, name: str, values: Array) -> Trouble | None:
    """By a sharp boundary or, if there is at least a rough one, by a trend in the severity."""
    known = ~np.isnan(events.severity) & ~np.isnan(values)
    mask, x = events.mask[known], values[known]
    p_value, region, _ = locate(mask, {name: x})
    if region is None or region.members.all():
        return None
    if mask.sum() >= _FEWEST_EVENTS and p_value / (2 * mask.sum()) < _CLEAR_SPLIT:
        ranks = stats.rankdata([x if region.above else -x, events.severity[known]], axis=1)
        trend = stats.norm.sf(np.corrcoef(ranks)[0, 1] * np.sqrt(x.size - 1))
        p_value = float(np.fmin(p_value, 2 * trend))
    return Trouble(events, name, values, region.above, round_bound(region, x), 2 * p_value)


def round_bound(region: Region, values: Array) -> float:
    """The number with the fewest digits that parts the region's members from the rest."""
    outside = values[~region.members]
    nearest = outside.max() if region.above else outside.min()
    low, high = sorted((region.bound, float(nearest)))
    rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next((x for x in rounded if low < x < high), region.bound)
