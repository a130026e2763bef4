"""From an approach's fits to its flags and its verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from sbc_dropout.core.naming import variable_of
from sbc_dropout.core.records import Array
from sbc_dropout.stats import guesses, misses, paired, pooling, regions, stopping, uniformity
from sbc_dropout.stats.accuracy import describe_accuracy
from sbc_dropout.stats.density_check import DensityFinding
from sbc_dropout.stats.effects import Size, shift_in_sds
from sbc_dropout.stats.faults import Fault, Tests, describe_fault, measure, name_fault
from sbc_dropout.stats.regions import Finding, Region

# The chances of a false alarm that each family of an approach's tests may spend. They add up to
# the 1% that we promise, and most of the tests are conservative.
FALSE_ALARMS = 0.005  # each quantity's ranks and pairs; all p-values are scaled to flag below it
_POOLED_MISSES = 0.0022
_OWN_REGIONS = 0.002
_OTHER_REGIONS = 0.0004
_POOLED_ELEMENTS = 0.0004
# Spent only where the reference is wrong, or where fits fail.
_BLAME = 0.003
_SELECTIVE_FAILURE = 0.01

SMALL_SHIFT = 0.25
FEWEST_PAIRS = 30  # with an automatic reference; they meet a fault in a tenth of the prior
_BESIDE_CHECK = 0.85  # of each level above, which leaves the density check its own
_UNEXPLAINED_MISS, _MOST_BEYOND = 0.01, 0.002
_TOLERATED_DOUBT = 0.1  # the share of pairs that may be left out, which are the hard ones
_MOST_COVARIATES = 12
_SUSPICIOUS, _FOLLOW_UPS = 0.1, 8


@dataclass(frozen=True)
class Evidence:
    """One approach's own fits."""

    ranks: pd.DataFrame  # a row a scored fit and quantity, fit by fit
    parameters: Sequence[str]
    unconverged: int = 0
    failed: Array = field(default_factory=lambda: np.zeros(0, dtype=bool))  # of all its fits
    # The truths and summaries of the data, for all its fits. Needed only if some failed.
    circumstances: Mapping[str, Array] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        return list(self.ranks["quantity"].unique())

    @property
    def has_own_test_of_data(self) -> bool:
        """A likelihood, or a user's quantity. Our guess may have learnt nothing."""
        return bool(set(self.names) - {*self.parameters, guesses.QUANTITY})

    @cached_property
    def columns(self) -> dict[str, Array]:
        """The ranks' numbers, each as (quantity, fit)."""
        numbers = self.ranks.drop(columns="quantity").items()
        return {str(name): x.to_numpy().reshape(-1, len(self.names)).T for name, x in numbers}


@dataclass(frozen=True)
class Judgement:
    verdict: str
    quantities: pd.DataFrame  # a row a quantity
    faults: dict[str, Fault]  # of the flagged quantities
    detectable_shift: float = np.nan
    detectable_share: float = np.nan  # of data sets with a gross error
    failure_region: Region | None = None
    # What the pairs were taken for: "counted", "disputed" (they differ, and neither side can be
    # blamed), "unsound" (the reference failed its own tests), "doubted" (too many left out), or
    # "too few" (under FEWEST_PAIRS, or a truth lies far outside its draws, and may be one of many).
    pairs: str = "counted"
    disputed: tuple[str, ...] = ()  # quantities
    tests_data: bool = True  # by a likelihood, or a quantity of the user's
    unlearnt: tuple[str, ...] = ()  # parameters whose draws might be the prior's
    cause: str | None = None  # of a bias: "model" (against the simulator) or "sampler"
    is_sure: bool = False  # more simulations would not be worth their cost
    pairs_are_futile: bool = False  # so many were left out that no more of them would count
    is_troubled: bool = False  # too many fits failed or did not converge
    # A row for each variable with several elements, pooled.
    variables: pd.DataFrame = field(default_factory=lambda: pd.DataFrame({"variable": []}))

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The pooled variables' and the quantities', by name."""
        tables = self.variables.set_index("variable"), self.quantities.set_index("quantity")
        return pd.concat([table for table in tables if len(table)] or tables[1:])

    @property
    def flagged_elements(self) -> list[str]:
        names = self.quantities["quantity"]
        return [name for name in names if name in self.faults or variable_of(name) in self.faults]


class Reference(NamedTuple):
    pairs: pd.DataFrame
    left_out: int = 0
    # What its own ranks prove of it. None for a reference that is known to be exact.
    own: tuple[Evidence, Judgement] | None = None
    follow_ups: pd.DataFrame | None = None  # further pairs, of `choose_follow_ups`
    # Of an automatic reference: the shift that the check of its density could have missed.
    vouched: float | None = None

    @property
    def asked(self) -> int:
        return self.pairs["simulation"].nunique() + self.left_out


class Stages(NamedTuple):
    """What else an approach's run did, or might have done, that could raise a false alarm."""

    looks: int = 1
    checked: bool = False  # whether any density was
    density: DensityFinding = DensityFinding()  # of its own model

    @property
    def share(self) -> float:
        """Of each level, for one look."""
        return (_BESIDE_CHECK if self.checked else 1.0) / self.looks


_ONE_STAGE = Stages()


def judge(
    evidence: Evidence, reference: Reference | None = None, stages: Stages = _ONE_STAGE
) -> Judgement:
    judgement = _judge_fits(evidence, reference, stages.share)
    density = stages.density
    if density.flagged and (judgement.faults or not density.may_be_filtered):
        return replace(judgement, verdict="biased", cause="model", is_sure=True)
    if density.flagged and judgement.verdict != "unconverged":
        return replace(judgement, verdict="inconclusive", is_sure=True)
    # An approach with no model of its own was held to the reference's.
    vouched = reference.vouched if reference and reference.vouched else np.inf
    if judgement.verdict == "biased" and min(density.detectable_shift, vouched) <= SMALL_SHIFT:
        unchecked = bool(density.unavailable) or SMALL_SHIFT < density.detectable_shift < np.inf
        return judgement if unchecked else replace(judgement, cause="sampler")
    return judgement


def _judge_fits(evidence: Evidence, reference: Reference | None, share: float) -> Judgement:
    failure_region = _find_selective_failure(evidence, share)
    fits = max(evidence.failed.size, evidence.ranks["simulation"].nunique())
    troubled = int(evidence.failed.sum()) + evidence.unconverged
    broken = troubled > stopping.TOLERATED_TROUBLE * fits or failure_region is not None
    hopeless = failure_region is not None or stopping.has_surely_too_much_trouble(troubled, fits)
    if evidence.ranks.empty:
        nothing = pd.DataFrame({"quantity": [], "flagged": np.zeros(0, dtype=bool)})
        verdict = "unconverged" if broken else "inconclusive"
        return Judgement(verdict, nothing, {}, is_sure=hopeless, is_troubled=broken)
    status, pairs_of = _usable_pairs(evidence, reference)
    count = len(uniformity.RANK_TESTS) * len(evidence.names)
    count += len(paired.PAIRED_TESTS) * len(pairs_of)
    tests = _run_tests(evidence, pairs_of, count, share)
    disputed = _find_dispute(tests, pairs_of, reference, share)
    if disputed:
        status = "disputed"
    table, faults = _tabulate(evidence, tests, pairs_of, blames=not disputed)
    table = table.join(describe_accuracy(evidence.ranks), on="quantity")
    variables, pooled_faults = _pool(evidence, table, {} if disputed else pairs_of, share)
    faults = pooled_faults | faults
    level = FALSE_ALARMS * share / count
    proving = reference if status == "counted" else None
    table["detectable_shift"] = _detectable_shifts(evidence, pairs_of, proving, level)
    shift = table.loc[table["quantity"].isin(evidence.parameters), "detectable_shift"].max()
    unlearnt = _find_unlearnt(evidence)
    # Nobody chose an automatic reference, so a dispute with it only leaves the verdict to ranks.
    is_automatic = reference is not None and reference.vouched is not None
    verdict = decide(broken, bool(faults), bool(unlearnt or (disputed and not is_automatic)), shift)
    clean = verdict == "faithful" and stopping.has_surely_little_trouble(troubled, fits)
    return Judgement(
        verdict=verdict,
        quantities=table,
        variables=variables,
        is_troubled=broken,
        faults=faults,
        detectable_shift=shift,
        detectable_share=_detectable_share(evidence, level, share),
        failure_region=failure_region,
        pairs=status,
        disputed=disputed,
        unlearnt=unlearnt,
        tests_data=evidence.has_own_test_of_data,
        is_sure=hopeless or clean or (bool(faults) and not broken),
        pairs_are_futile=_share_left_out(reference) > 2 * _TOLERATED_DOUBT,
    )


def choose_follow_ups(evidence: Evidence, paired_count: int) -> list[int]:
    """Simulations beyond the first ones, in the region where the ranks look worst, if one does.

    Ranks seldom prove a fault in a small region, and the first pairs may all lie outside it.
    """
    if evidence.ranks.empty:
        return []
    z, ess = uniformity.normal_scores(evidence.columns["pit"]), _typical_ess(evidence)
    covariates = _covariates(evidence, ess)
    findings = list(map(regions.scan_shift, z, covariates, ess))
    worst = int(np.argmin([finding.p_value for finding in findings]))
    p_value, region, _ = findings[worst]
    if region is None or p_value > _SUSPICIOUS:
        return []
    values = covariates[worst].values
    outermost_first = np.argsort(-values if region.above else values, kind="stable")
    simulations = evidence.columns["simulation"][0][outermost_first[: region.members.sum()]]
    return sorted(simulations[simulations >= paired_count][:_FOLLOW_UPS].tolist())


def decide(broken: bool, flagged: bool, doubted: bool, detectable_shift: float) -> str:
    if broken:
        return "unconverged"
    if flagged:
        return "biased"
    return "faithful" if detectable_shift <= SMALL_SHIFT and not doubted else "inconclusive"


def _find_unlearnt(evidence: Evidence) -> tuple[str, ...]:
    """With no likelihood to test, the prior may pass as a posterior. Its medians say nothing
    of the truths, so some element of each variable must be shown to follow them."""
    if evidence.has_own_test_of_data:
        return ()
    c = evidence.columns
    with np.errstate(all="ignore"):
        truths, medians = (
            stats.zscore(stats.rankdata(c[x], axis=1), 1) for x in ("truth", "median")
        )
    z = np.nan_to_num(truths * medians).sum(axis=1) / np.sqrt(truths.shape[1])
    follows = pd.Series(z > stats.norm.isf(FALSE_ALARMS / len(z)))
    by_variable = follows.groupby(np.array([x.partition("[")[0] for x in evidence.names])).any()
    return tuple(name for name in by_variable.index[~by_variable] if name != guesses.QUANTITY)


def _find_selective_failure(evidence: Evidence, share: float) -> Region | None:
    if not evidence.failed.any():
        return None
    found = regions.locate(evidence.failed, evidence.circumstances)
    return found.region if found.p_value < share * _SELECTIVE_FAILURE else None


def _usable_pairs(
    evidence: Evidence, reference: Reference | None
) -> tuple[str, dict[str, pd.DataFrame]]:
    if reference is None:
        return "counted", {}
    # An automatic reference's unconverged fits are the ones that it leaves out.
    unsound = ("biased",) if reference.vouched else ("biased", "unconverged")
    if reference.own and reference.own[1].verdict in unsound:
        return "unsound", {}
    pairs = reference.pairs.assign(at_random=True)
    if reference.follow_ups is not None and len(reference.follow_ups):
        pairs = pd.concat([pairs, reference.follow_ups.assign(at_random=False)])
    by_quantity = pairs.groupby("quantity")
    pairs_of = {str(name): rows for name, rows in by_quantity if rows["at_random"].sum() > 1}
    if _share_left_out(reference) > _TOLERATED_DOUBT:
        return "doubted", {} if reference.vouched else pairs_of
    few = reference.asked < FEWEST_PAIRS or _has_unexplained_miss(evidence)
    return "too few" if reference.vouched and few else "counted", pairs_of


def _share_left_out(reference: Reference | None) -> float:
    return reference.left_out / max(reference.asked, 1) if reference else 0.0


def _has_unexplained_miss(evidence: Evidence) -> bool:
    """One miss is too little to flag, but too much to vouch for an approach."""
    c = evidence.columns
    p_values = map(misses.quantity_p_value, c["gap"], c["gap_is_truth"], c["max_rank"])
    return min(p_values) < _UNEXPLAINED_MISS


def _typical_ess(evidence: Evidence) -> Array:
    ess = np.fmin(evidence.columns["ess_bulk"], evidence.columns["ess_folded"])
    return np.median(np.nan_to_num(ess, nan=1e9), axis=1)


def _covariates(evidence: Evidence, ess: Array) -> list[regions.Covariate]:
    c = evidence.columns
    errors = 1.25 * c["sd"] / np.sqrt(ess[:, None])
    return list(map(regions.estimate_as_covariate, evidence.names, c["median"], c["mean"], errors))


def _run_tests(
    evidence: Evidence, pairs_of: Mapping[str, pd.DataFrame], count: int, share: float
) -> dict[str, Tests]:
    """By quantity. Each p-value is corrected for all tests, and flags below FALSE_ALARMS."""
    c, quantities = evidence.columns, len(evidence.names)
    z = uniformity.normal_scores(c["pit"])
    ess = _typical_ess(evidence)
    covariates = _covariates(evidence, ess)
    leading = sorted(covariates, key=lambda each: "[" in each.name)[:_MOST_COVARIATES]
    elsewhere = regions.scan_others(z, leading, ess)
    pooled, missed = misses.pooled_p_value(c["gap"], c["gap_is_truth"], c["max_rank"])

    def corrected(finding: Finding, level: float) -> Finding:
        return finding._replace(p_value=finding.p_value * quantities * FALSE_ALARMS / level / share)

    tests = {}
    for i, name in enumerate(evidence.names):
        of_ranks = uniformity.rank_p_values(c["pit"][i])
        # These three look at the same few outer ranks, and share one test's level.
        outer = {
            "extremes": of_ranks.pop("extremes"),
            "coverage": uniformity.coverage_p_value(c["position"][i], c["ess_bulk"][i]),
            "misses": misses.quantity_p_value(c["gap"][i], c["gap_is_truth"][i], c["max_rank"][i]),
        }
        of_ranks |= {test: len(outer) * p for test, p in outer.items()}
        of_ranks = {test: count / share * p for test, p in of_ranks.items()}
        if missed[i]:
            of_ranks["misses"] = min(
                of_ranks["misses"], pooled * FALSE_ALARMS / _POOLED_MISSES / share
            )
        own = corrected(regions.scan_shift(z[i], covariates[i], ess[i]), _OWN_REGIONS)
        finding = min(own, corrected(elsewhere[i], _OTHER_REGIONS), key=lambda f: f.p_value)
        of_pairs = paired.paired_p_values(pairs_of[name]) if name in pairs_of else {}
        of_pairs = {test: count / share * p for test, p in of_pairs.items()}
        tests[name] = Tests(of_ranks | {"region": finding.p_value}, of_pairs, finding, leading)
    return tests


def _failing(p_values: Mapping[str, float]) -> list[str]:
    return [test for test, p in p_values.items() if p < FALSE_ALARMS]


def _find_dispute(
    tests: Mapping[str, Tests],
    pairs_of: Mapping[str, pd.DataFrame],
    reference: Reference | None,
    share: float,
) -> tuple[str, ...]:
    """The quantities in which the pairs differ, unless the truths show the approach to be wrong."""
    differing = {name: failed for name, each in tests.items() if (failed := _failing(each.pairs))}
    if not differing or reference is None or reference.own is None:
        return ()
    if any(_failing(each.ranks) for each in tests.values()):
        return ()
    # Draws where the reference never went may be in a mode that it missed.
    # The truths can't settle that, since they always lie in a mode that it did not miss.
    if reference.vouched:
        beyond = max(pairs["beyond"].mean() for pairs in pairs_of.values())
        return tuple(differing) if beyond > _MOST_BEYOND else ()
    ranks = reference.own[0].ranks.set_index(["quantity", "simulation"])["position"]
    trials = [
        paired.weigh_blame(pairs_of[name], test, ranks[name])
        for name, failed in differing.items()
        for test in failed
    ]
    # One trial decides, chosen by its power, which does not depend on the truths.
    decisive = max(trials, key=lambda trial: trial.power)
    return () if decisive.p_value < share * _BLAME else tuple(differing)


def _tabulate(
    evidence: Evidence,
    tests: Mapping[str, Tests],
    pairs_of: Mapping[str, pd.DataFrame],
    blames: bool,
) -> tuple[pd.DataFrame, dict[str, Fault]]:
    rows, faults = [], {}
    for i, (name, each) in enumerate(tests.items()):
        own = {column: values[i] for column, values in evidence.columns.items()}
        failed = {*_failing(each.ranks), *(_failing(each.pairs) if blames else ())}
        shift, width = measure(own, pairs_of.get(name))
        if failed:
            faults[name] = describe_fault(failed, each, own, pairs_of.get(name))
        p_ranks = min(1.0, *each.ranks.values())
        p_pairs = min(1.0, *each.pairs.values()) if each.pairs else np.nan
        rows.append(
            {
                "quantity": name,
                "flagged": bool(failed),
                "fault": faults[name].kind if failed else "",
                "p_value": np.fmin(p_ranks, p_pairs) if blames else p_ranks,
                "p_ranks": p_ranks,
                "p_pairs": p_pairs,
                **_sizes(shift, width),
                "extreme_ranks": uniformity.count_extremes(own["pit"]),
            }
        )
    return pd.DataFrame(rows), faults


def _pool(
    evidence: Evidence, table: pd.DataFrame, pairs_of: Mapping[str, pd.DataFrame], share: float
) -> tuple[pd.DataFrame, dict[str, Fault]]:
    groups = {x: at for x, at in pooling.group_elements(evidence.names).items() if len(at) > 1}
    scale = pooling.TESTS * len(groups) * FALSE_ALARMS / (share * _POOLED_ELEMENTS)
    rows, faults = [], {}
    for name, places in groups.items():
        own = {column: values[places] for column, values in evidence.columns.items()}
        elements, paired_ones = (
            table.iloc[places],
            [pairs_of.get(evidence.names[i]) for i in places],
        )
        pairs = None
        if any(each is not None for each in paired_ones):
            pairs = pooling.by_fit(pd.concat(paired_ones).query("at_random"))
        p_values = {k: scale * p for k, p in pooling.pooled_p_values(own["pit"], pairs).items()}
        shift, width = pooling.measure_pooled(own, pairs)
        if failed := _failing(p_values):
            sizes = (x if k in failed else None for k, x in (("shift", shift), ("width", width)))
            faults[name] = name_fault(*sizes) or Fault("shape")
        rows.append(
            {"variable": name, "elements": len(places), "flagged": bool(failed)}
            | {"fault": faults[name].kind if failed else "", "p_value": min(1, *p_values.values())}
            | _sizes(shift, width)
            | pooling.pooled_coverage(own["position"])
            | elements[["bias", "rmse", "z_mean", "z_sd", "contraction"]].mean().to_dict()
            | {"extreme_ranks": elements["extreme_ranks"].sum()}
        )
    return pd.DataFrame(rows) if rows else pd.DataFrame({"variable": []}), faults


def _sizes(shift: Size, width: Size) -> dict[str, object]:
    return {
        "shift": shift.value,
        "shift_range": [shift.low, shift.high],
        "width_ratio": width.value,
        "width_ratio_range": [width.low, width.high],
    }


def _detectable_shifts(
    evidence: Evidence,
    pairs_of: Mapping[str, pd.DataFrame],
    reference: Reference | None,
    level: float,
) -> list[float]:
    """By ranks or by pairs. Pairs can't see a fault that the reference shares: what its own ranks
    would have missed or, if it is automatic, what the check of its density would have."""
    c, shifts = evidence.columns, []
    unproved = (
        reference.own[1].quantities.set_index("quantity") if reference and reference.own else None
    )
    for i, name in enumerate(evidence.names):
        ties = c["tie_share"][i]
        seen = shift_in_sds(uniformity.shift_seen_by_ranks(c["max_rank"][i], level), ties)
        if reference and name in pairs_of:
            by_pairs = shift_in_sds(paired.shift_seen_by_pairs(pairs_of[name], level), ties)
            if reference.vouched:
                by_pairs = float(np.maximum(by_pairs, reference.vouched))
            elif unproved is not None:
                by_pairs += unproved["detectable_shift"][name]
            seen = float(np.fmin(seen, by_pairs))
        shifts.append(seen)
    return shifts


def _detectable_share(evidence: Evidence, level: float, share: float) -> float:
    """The share of data sets with a gross error that would probably have been seen."""
    c = evidence.columns
    needed = max(
        misses.misses_needed(c["gap"][i], c["max_rank"][i], level / 3, share * _POOLED_MISSES)
        for i in range(len(evidence.parameters))
    )
    fits = c["gap"].shape[1]
    return (
        float(stats.beta.ppf(uniformity.POWER, needed, fits - needed + 1))
        if needed <= fits
        else 1.0
    )
