"""Each quantity's and each variable's tests, and the table of what they flag."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sbc_dropout.core.records import Array
from sbc_dropout.stats import misses, paired, pooling, regions, uniformity
from sbc_dropout.stats.effects import Size
from sbc_dropout.stats.evidence import Evidence
from sbc_dropout.stats.faults import Fault, Tests, describe_fault, measure, name_fault
from sbc_dropout.stats.regions import Finding

# The chances of a false alarm that each family of an approach's tests may spend. They add up to
# the 1% that we promise, and most of the tests are conservative.
FALSE_ALARMS = 0.005  # each quantity's ranks and pairs; all p-values are scaled to flag below it
POOLED_MISSES = 0.0022
_OWN_REGIONS = 0.002
_OTHER_REGIONS = 0.0004
_POOLED_ELEMENTS = 0.0004
_MOST_COVARIATES = 12


def typical_ess(evidence: Evidence) -> Array:
    ess = np.fmin(evidence.columns["ess_bulk"], evidence.columns["ess_folded"])
    return np.median(np.nan_to_num(ess, nan=1e9), axis=1)


def estimates_as_covariates(evidence: Evidence, ess: Array) -> list[regions.Covariate]:
    c = evidence.columns
    errors = 1.25 * c["sd"] / np.sqrt(ess[:, None])
    return list(
        map(
            regions.estimate_as_covariate,
            evidence.names,
            c["median"],
            c["mean"],
            errors,
            strict=True,
        )
    )


def run_tests(
    evidence: Evidence, pairs_of: Mapping[str, pd.DataFrame], count: int, share: float
) -> dict[str, Tests]:
    """By quantity. Each p-value is corrected for all tests, and flags below FALSE_ALARMS."""
    c, quantities = evidence.columns, len(evidence.names)
    z = uniformity.normal_scores(c["pit"])
    ess = typical_ess(evidence)
    covariates = estimates_as_covariates(evidence, ess)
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
                of_ranks["misses"], pooled * FALSE_ALARMS / POOLED_MISSES / share
            )
        own = corrected(regions.scan_shift(z[i], covariates[i], ess[i]), _OWN_REGIONS)
        finding = min(own, corrected(elsewhere[i], _OTHER_REGIONS), key=lambda f: f.p_value)
        of_pairs = paired.paired_p_values(pairs_of[name]) if name in pairs_of else {}
        of_pairs = {test: count / share * p for test, p in of_pairs.items()}
        tests[name] = Tests(of_ranks | {"region": finding.p_value}, of_pairs, finding, leading)
    return tests


def failing(p_values: Mapping[str, float]) -> list[str]:
    return [test for test, p in p_values.items() if p < FALSE_ALARMS]


def tabulate(
    evidence: Evidence,
    tests: Mapping[str, Tests],
    pairs_of: Mapping[str, pd.DataFrame],
    blames: bool,
) -> tuple[pd.DataFrame, dict[str, Fault]]:
    rows, faults = [], {}
    for i, (name, each) in enumerate(tests.items()):
        own = {column: values[i] for column, values in evidence.columns.items()}
        failed = {*failing(each.ranks), *(failing(each.pairs) if blames else ())}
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


def pool_variables(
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
        if failed := failing(p_values):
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
