"""From an approach's ranks and pairs to its flags and its verdict."""

import numpy as np
import pandas as pd
from scipy import stats

from sbc_dropout.stats import paired, uniformity

LEVELS = (0.5, 0.8, 0.9, 0.95)
# Shared among all of an approach's tests. It is half of the 1% that we promise, since some of
# the tests are approximate.
FALSE_ALARMS = 0.005
SMALL_SHIFT = 0.25
TOLERATED_TROUBLE = 0.05


def judge_quantities(ranks: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """One row a quantity, from one approach's rows of the ranks and pairs tables."""
    pairs_of = {name: rows for name, rows in pairs.groupby("quantity") if len(rows) > 1}
    tests = len(uniformity.RANK_TESTS) * ranks["quantity"].nunique()
    tests += len(paired.PAIRED_TESTS) * len(pairs_of)
    if ranks.empty:
        return pd.DataFrame({"quantity": [], "flagged": [], "detectable_shift": []}).astype(
            {"flagged": bool}
        )
    return pd.DataFrame(
        {"quantity": name} | _test(rows, pairs_of.get(name), tests) | _accuracy(rows)
        for name, rows in ranks.groupby("quantity", sort=False)
    )


def decide(simulations: int, troubled: int, flagged: bool, detectable_shift: float) -> str:
    if troubled > TOLERATED_TROUBLE * simulations:
        return "unconverged"
    if flagged:
        return "biased"
    return "faithful" if detectable_shift <= SMALL_SHIFT else "inconclusive"


def _test(ranks: pd.DataFrame, pairs: pd.DataFrame | None, tests: int) -> dict[str, object]:
    """P-values are Bonferroni-corrected for all `tests` of the approach."""
    level, pit = FALSE_ALARMS / tests, ranks["pit"].to_numpy()
    by_ranks = uniformity.rank_p_values(pit)
    by_pairs = {} if pairs is None else paired.paired_p_values(pairs)
    seen = uniformity.shift_seen_by_ranks(ranks["max_rank"].to_numpy(), level)
    if pairs is None:
        z = uniformity.normal_scores(pit)
        errors = ((ranks["mean"] - ranks["truth"]) / ranks["sd"]).dropna()
        quartiles = errors.clip(-1e6, 1e6).quantile([0.25, 0.75])
        spread = (quartiles[0.75] - quartiles[0.25]) / 1.349
        shift = errors.median() if abs(z.mean()) > 1 else -z.mean()
        ratio = 1 / spread if spread > 0 else np.nan
    else:
        seen = min(seen, paired.shift_seen_by_pairs(pairs, level))
        shift, ratio = (
            pairs[name].dropna().clip(-1e6, 1e6).median() for name in ("offset", "ratio")
        )
    failed = {name for name, p in (*by_ranks.items(), *by_pairs.items()) if p < level}
    p_ranks = min(1.0, tests * min(by_ranks.values()))
    p_pairs = min(1.0, tests * min(by_pairs.values())) if by_pairs else np.nan
    return {
        "flagged": bool(failed),
        "fault": _name_fault(failed, shift, ratio),
        "p_value": np.fmin(p_ranks, p_pairs),
        "p_ranks": p_ranks,
        "p_pairs": p_pairs,
        "shift": shift,
        "width_ratio": ratio,
        "detectable_shift": seen,
        "extreme_ranks": uniformity.count_extremes(pit),
    }


def _name_fault(failed: set[str], shift: float, ratio: float) -> str:
    """One fault upsets several tests, so the effect sizes choose its name."""
    if not failed:
        return ""
    shifted = abs(shift) if "shift" in failed else 0.0
    stretched = abs(np.log(max(ratio, 1e-9))) if failed & {"width", "tails"} else 0.0
    if shifted > 0.05 and not stretched > shifted:
        return "high" if shift > 0 else "low"
    if stretched > 0.05:
        return "wide" if ratio > 1 else "narrow"
    return "strays" if failed & {"strays", "extremes"} else "shape"


def _accuracy(ranks: pd.DataFrame) -> dict[str, float]:
    with np.errstate(all="ignore"):
        error = ranks["mean"] - ranks["truth"]
        result = {
            "bias": error.mean(),
            "rmse": np.sqrt((error**2).mean()),
            "z_mean": ranks["z"].mean(),
            "z_sd": ranks["z"].std(),
            "contraction": ranks["contraction"].dropna().median(),
        }
    for level in LEVELS:
        hits = int(((ranks["position"] - 0.5).abs() < level / 2).sum())
        interval = stats.binomtest(hits, len(ranks)).proportion_ci(method="wilson")
        result[f"coverage_{level}"] = hits / len(ranks)
        result[f"coverage_{level}_low"], result[f"coverage_{level}_high"] = interval
    return result


def add_z_and_contraction(ranks: pd.DataFrame) -> pd.DataFrame:
    """Contraction is 1 − (posterior ÷ prior width)², by 90% intervals: priors may have no SD."""
    truths = ranks["truth"].clip(-1e300, 1e300).groupby(ranks["quantity"])
    prior_width = ranks["quantity"].map(truths.quantile(0.95) - truths.quantile(0.05)).astype(float)
    added = pd.DataFrame(
        {
            "z": (ranks["mean"] - ranks["truth"]) / ranks["sd"],
            "contraction": 1 - ((ranks["high"] - ranks["low"]) / prior_width) ** 2,
        }
    )
    return ranks.join(added.where(np.isfinite(added)))
