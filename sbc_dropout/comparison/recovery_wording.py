"""A recovery study in plain words."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from sbc_dropout.report.wording import number
from sbc_dropout.stats.model_probabilities import FEWEST, Calibration

METHODS = {"bayes_factor": "the Bayes factor", "loo": "LOO"}
NO_PICK = "(none)"


def describe_picks(trials: pd.DataFrame, models: int) -> str:
    by_evidence, by_loo = (trials[method] == trials["true"] for method in METHODS)
    said = [
        f"the Bayes factor picks the true model {by_evidence.mean():.0%} of the time and LOO "
        f"{by_loo.mean():.0%}, in {len(trials):,} data sets; a guess would get {1 / models:.0%}."
    ]
    confused = trials[~by_evidence & (trials["bayes_factor"] != NO_PICK)]
    if len(confused):
        true, taken = confused.value_counts(["true", "bayes_factor"]).index[0]
        own = trials["true"] == true
        said.append(
            f"The commonest mistake is to take {true} for {taken}: when {true} is true, the Bayes "
            f"factor picks it {by_evidence[own].mean():.0%} of the time and LOO "
            f"{by_loo[own].mean():.0%}, in {own.sum():,} data sets."
        )
    clear = trials["loo_is_clear"]
    if not clear.any():
        return " ".join([*said, "LOO's lead is never clear of its error."])
    said.append(
        f"LOO's lead is clear of its error in {clear.sum():,} data sets, and goes to a wrong model "
        f"in {(clear & ~by_loo).sum() or 'none'} of those."
    )
    return " ".join(said)


def describe_calibration(found: Calibration, labels: Sequence[str], count: int) -> str:
    name, size = labels[found.model], number(abs(found.size))
    level = "p < 0.001" if found.p_value < 0.001 else f"p = {number(found.p_value)}"
    match found.reason:
        case "missing":
            return f"Only {found.usable:,} of the {count:,} data sets have them."
        case "mean":
            amount, side = ("much", "high") if found.size > 0 else ("little", "low")
            return (
                f"{name} gets too {amount} on average ({level}), as if its log evidence were about "
                f"{size} too {side} against the rest. Look for a lost normalising constant."
            )
        case "too_sure":
            return f"They are surer than their picks bear out ({level})."
        case "too_unsure":
            return f"They are less sure than their picks bear out ({level})."
        case "differs":
            return (
                f"Your `evidence` disagrees with our estimate on the same data, most for {name}. "
                f"A tenth of the log Bayes factors differ by {size} or more."
            )
        case "agrees":
            return (
                f"No test is flagged, and your `evidence` gives log Bayes factors within {size} of "
                "our estimates in 95% or more of the data sets."
            )
    if found.verdict == "faithful":
        return f"No test is flagged, and a constant of {size} in a log evidence would have shown."
    if found.usable < FEWEST:
        return f"It takes {FEWEST} data sets to test them."
    return (
        f"No test is flagged, but the data leave {name} in doubt too rarely to show a lost "
        "constant of log 2 in its evidence. More data sets would, or smaller ones."
    )


def describe_troubles(troubles: Counter[str]) -> str:
    said = [f"{text.rstrip('.')} (in {count:,})" for text, count in troubles.most_common(3)]
    return f"Some data sets lack a figure. {'; '.join(said)}." if said else ""
