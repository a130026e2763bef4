"""From an approach's fits to its flags and its verdict."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from sbc_dropout.stats import guesses, misses, paired, regions, stopping, uniformity
from sbc_dropout.stats.accuracy import describe_accuracy
from sbc_dropout.stats.effects import shift_in_sds
from sbc_dropout.stats.evidence import Evidence, Judgement, Reference, Stages
from sbc_dropout.stats.faults import Tests
from sbc_dropout.stats.flags import (
    FALSE_ALARMS,
    POOLED_MISSES,
    estimates_as_covariates,
    failing,
    pool_variables,
    run_tests,
    tabulate,
    typical_ess,
)
from sbc_dropout.stats.regions import Region

# Spent only where the reference is wrong, or where fits fail.
_BLAME = 0.003
_SELECTIVE_FAILURE = 0.01

SMALL_SHIFT = 0.25
FEWEST_PAIRS = 30  # with an automatic reference; they meet a fault in a tenth of the prior
_UNEXPLAINED_MISS, _UNEXPLAINED_STRAYS, _MOST_BEYOND = 0.01, 0.1, 0.002
_TOLERATED_DOUBT = 0.1  # the share of pairs that may be left out, which are the hard ones
_SUSPICIOUS, _FOLLOW_UPS = 0.1, 8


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
    held_to = density if stages.checked else stages.study_density
    is_sound = not held_to.flagged and held_to.detectable_shift <= SMALL_SHIFT
    return (
        replace(judgement, cause="sampler")
        if judgement.verdict == "biased" and is_sound
        else judgement
    )


def _judge_fits(evidence: Evidence, reference: Reference | None, share: float) -> Judgement:
    failure_region = _find_selective_failure(evidence, share)
    fits = max(evidence.failed.size, evidence.ranks["simulation"].nunique())
    troubled = int(evidence.failed.sum()) + evidence.unconverged
    broken = stopping.has_too_much_trouble(troubled, fits) or failure_region is not None
    hopeless = failure_region is not None or stopping.has_surely_too_much_trouble(troubled, fits)
    if evidence.ranks.empty:
        nothing = pd.DataFrame({"quantity": [], "flagged": np.zeros(0, dtype=bool)})
        verdict = "unconverged" if broken else "inconclusive"
        return Judgement(verdict, nothing, {}, is_sure=hopeless, is_troubled=broken)
    status, pairs_of = _usable_pairs(evidence, reference)
    count = len(uniformity.RANK_TESTS) * len(evidence.names)
    count += len(paired.PAIRED_TESTS) * len(pairs_of)
    tests = run_tests(evidence, pairs_of, count, share)
    disputed = _find_dispute(tests, pairs_of, reference, share)
    if disputed:
        status = "disputed"
    table, faults = tabulate(evidence, tests, pairs_of, blames=not disputed)
    table = table.join(describe_accuracy(evidence.ranks), on="quantity")
    variables, pooled_faults = pool_variables(evidence, table, {} if disputed else pairs_of, share)
    faults = pooled_faults | faults
    level = FALSE_ALARMS * share / count
    proving = reference if status == "counted" else None
    table["detectable_shift"] = _detectable_shifts(evidence, pairs_of, proving, level)
    shift = table.loc[table["quantity"].isin(evidence.parameters), "detectable_shift"].max()
    unlearnt = _find_unlearnt(evidence)
    # Nobody chose an automatic reference, so a dispute with it only leaves the verdict to ranks.
    is_automatic = reference is not None and reference.vouched is not None
    verdict = decide(broken, bool(faults), bool(unlearnt or (disputed and not is_automatic)), shift)
    outliers = status in ("counted", "too few") and _has_outliers(evidence, reference)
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
        has_outliers=outliers,
        is_sure=hopeless or (clean and not outliers) or (bool(faults) and not broken),
        pairs_are_futile=_share_left_out(reference) > 2 * _TOLERATED_DOUBT,
    )


def choose_follow_ups(evidence: Evidence, paired_count: int) -> list[int]:
    """Simulations beyond the first ones, in the region where the ranks look worst, if one does.

    Ranks seldom prove a fault in a small region, and the first pairs may all lie outside it.
    """
    if evidence.ranks.empty:
        return []
    z, ess = uniformity.normal_scores(evidence.columns["pit"]), typical_ess(evidence)
    covariates = estimates_as_covariates(evidence, ess)
    findings = list(map(regions.scan_shift, z, covariates, ess, strict=True))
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
    few = reference.asked < FEWEST_PAIRS or _has_outliers(evidence, reference)
    return "too few" if reference.vouched and few else "counted", pairs_of


def _share_left_out(reference: Reference | None) -> float:
    return reference.left_out / max(reference.asked, 1) if reference else 0.0


def _has_outliers(evidence: Evidence, reference: Reference | None) -> bool:
    """A gross miss, or a pair that is far apart: too little to flag, but too much to vouch for."""
    c = evidence.columns
    p_values = map(misses.quantity_p_value, c["gap"], c["gap_is_truth"], c["max_rank"], strict=True)
    if min(p_values) < _UNEXPLAINED_MISS:
        return True
    if reference is None or reference.pairs.empty:
        return False
    strays = reference.pairs.loc[paired.find_strays(reference.pairs), "simulation"].nunique()
    return (
        paired.stray_p_value(strays, reference.pairs["simulation"].nunique()) < _UNEXPLAINED_STRAYS
    )


def _find_dispute(
    tests: Mapping[str, Tests],
    pairs_of: Mapping[str, pd.DataFrame],
    reference: Reference | None,
    share: float,
) -> tuple[str, ...]:
    """The quantities in which the pairs differ, unless the truths show the approach to be wrong."""
    differing = {name: failed for name, each in tests.items() if (failed := failing(each.pairs))}
    if not differing or reference is None or reference.own is None:
        return ()
    if any(failing(each.ranks) for each in tests.values()):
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
        misses.misses_needed(c["gap"][i], c["max_rank"][i], level / 3, share * POOLED_MISSES)
        for i in range(len(evidence.parameters))
    )
    fits = c["gap"].shape[1]
    return (
        float(stats.beta.ppf(uniformity.POWER, needed, fits - needed + 1))
        if needed <= fits
        else 1.0
    )
