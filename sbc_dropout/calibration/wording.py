"""A calibration in plain words."""

import pandas as pd

from sbc_dropout.calibration.cost_wording import find_twin, full_cost, subsample_cost
from sbc_dropout.calibration.results import ApproachResults, Results
from sbc_dropout.core.console import show_table
from sbc_dropout.report.wording import duration, listing, number
from sbc_dropout.stats.verdicts import SMALL_SHIFT

FAULTS = {
    "high": "too high",
    "low": "too low",
    "wide": "too wide",
    "narrow": "too narrow",
    "strays": "far off at times",
    "shape": "wrong shape",
}
_MOST_NAMED = 3


def _fault_clause(name: str, row: pd.Series) -> str:
    if row["fault"] in ("high", "low"):
        verb = "overestimates" if row["fault"] == "high" else "underestimates"
        size = "over 100" if abs(row["shift"]) > 100 else f"about {number(abs(row['shift']))}"
        return f"{verb} {name} by {size} posterior SD"
    if row["fault"] in ("wide", "narrow"):
        return f"makes {name}'s intervals {number(row['width_ratio'])} times the right width"
    if row["fault"] == "strays":
        return f"is far from the right posterior of {name} in some fits"
    return f"gets the distribution of {name} wrong"


def _faults(results: Results, approach: ApproachResults) -> str:
    flagged = approach.quantities[approach.quantities["flagged"]]
    # Derived quantities mostly repeat the parameters' faults.
    own = flagged[flagged["quantity"].isin(approach.parameters)]
    named = (own if len(own) else flagged).head(_MOST_NAMED)
    clauses = [_fault_clause(results.symbol(row["quantity"]), row) for _, row in named.iterrows()]
    others = [results.symbol(name) for name in flagged["quantity"].drop(named.index)]
    also = f" Also flagged: {listing(others)}." if others else ""
    return f"{listing(clauses)}.{also}" if clauses else ""


def sentence(results: Results, approach: ApproachResults) -> str:
    """What was found about one approach."""
    cost = full_cost(results, approach)
    return f"{_finding(results, approach)} {cost.sentence if cost else ''}".strip()


def _finding(results: Results, approach: ApproachResults) -> str:
    summary, faults = approach.summary, _faults(results, approach)
    count, seen = summary.simulations, number(summary.detectable_shift)
    if not count:
        return "No fit has finished yet."
    if summary.verdict == "unconverged":
        troubles = [f"{summary.failed:,} failed"] if summary.failed else []
        troubles += [f"{summary.unconverged:,} did not converge"] if summary.unconverged else []
        text = f"Of {count:,} fits, {listing(troubles)}, so its results can't be relied on."
        return text + (f" As it stands, it {faults}" if faults else "") + _cause(results, approach)
    if summary.verdict == "biased":
        return faults[0].upper() + faults[1:]
    if summary.verdict == "inconclusive":
        return (
            f"No fault was found, but {count:,} fits would probably miss a shift below {seen} "
            f"posterior SD. More simulations are needed to rule out {SMALL_SHIFT}."
        )
    names = listing([results.symbol(name) for name in approach.parameters])
    return f"Recovers {names}. A shift of {seen} posterior SD would probably have been seen."


def _cause(results: Results, approach: ApproachResults) -> str:
    """Whether an approach that did not converge fails by its sampler or by its model."""
    if not (twin := find_twin(results, approach)):
        return ""
    model = {
        "biased": " That model is itself biased, so a better sampler is no cure.",
        "faithful": " The model is right.",
    }.get(twin.summary.verdict, "")
    return f" The sampler is the cause: {twin.entry.label}, the same model, converges.{model}"


def remarks(results: Results, approach: ApproachResults) -> list[str]:
    """What else a reader should know of one approach."""
    summary, entry = approach.summary, approach.entry
    said = [subsample_cost(results, approach)]
    if cost := full_cost(results, approach):
        said.append(cost.basis)
    for note, times in approach.notes.items():
        said.append(f"In {times:,} of {summary.simulations:,} fits it {note}.")
    if summary.divergences:
        said.append(f"{summary.divergent:,} fits had divergences, {summary.divergences:,} in all.")
    if entry.reference and (summary.pairs or summary.pairs_left_out):
        other = entry.reference.label
        reference = "the reference posterior" if other == "reference" else other
        left = f", and {summary.pairs_left_out} left out because the reference was in doubt"
        said.append(
            f"{summary.pairs:,} fits were compared with {reference}"
            f"{left if summary.pairs_left_out else ''}."
        )
    if summary.rejected:
        said.append(f"The study's rule rejected {summary.rejected:,} data sets along the way.")
    return list(filter(None, [*said, entry.caveat]))


def objections(results: Results) -> list[str]:
    """Why a test suite should fail."""
    return [
        f"{label} is {approach.summary.verdict}. {sentence(results, approach)}"
        for label, approach in results.approaches.items()
        if approach.summary.verdict not in (approach.entry.expect or ("faithful", "inconclusive"))
    ]


def show_verdicts(results: Results) -> None:
    """The last lines of a run in the terminal."""
    rows = []
    for label, approach in results.approaches.items():
        summary = approach.summary
        what = f"{summary.model}; {summary.sampler}. " if summary.model else ""
        cost = f"{summary.simulations:,}", duration(summary.seconds_per_fit)
        rows.append((label, summary.verdict, *cost, what + sentence(results, approach)))
    show_table(("approach", "verdict", "fits", "a fit", "finding"), rows)
    for label, errors in results.fits.dropna(subset="error").groupby("approach")["error"]:
        print(f"{label}'s first failure: {errors.iloc[0][:300]!r}")
    if results.partial:
        print("This run is partial. Run its experiment again to go on.")
    for label in results.unmet:
        approach = results.approaches[label]
        expected = " or ".join(approach.entry.expect)
        print(f"Expected {label} to be {expected}, but it is {approach.summary.verdict}.")
