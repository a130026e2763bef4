"""Results in plain words."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from sbc_dropout.calibration.results import Results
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


def symbol(results: Results, name: str) -> str:
    symbols = {"log_likelihood": "log-likelihood"} | results.manifest["subject"]["symbols"]
    return symbols.get(name, name)


def listing(words: Sequence[str], most: int = 6) -> str:
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def number(value: Any, digits: int = 2) -> str:
    if pd.isna(value):
        return "–"
    if not value or math.isinf(value) or not 1e-4 <= abs(value) < 1e7:
        return f"{value + 0:.{digits}g}".replace("-", "−")
    places = max(0, digits - 1 - math.floor(math.log10(abs(float(f"{value:.{digits}g}")))))
    return f"{value:,.{places}f}".replace("-", "−")


def duration(seconds: float) -> str:
    if pd.isna(seconds):
        return "–"
    for unit, size, below in (("ms", 0.001, 0.9995), ("s", 1, 120), ("min", 60, 7200)):
        if seconds < below:
            return f"{number(seconds / size)} {unit}"
    return f"{number(seconds / 3600)} h"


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


def _faults(results: Results, label: str) -> str:
    rows = results.quantities[(results.quantities["approach"] == label)]
    flagged = rows[rows["flagged"]]
    # Derived quantities mostly repeat the parameters' faults.
    own = flagged[flagged["quantity"].isin(results.examples[label].parameters)]
    named = (own if len(own) else flagged).head(_MOST_NAMED)
    clauses = [_fault_clause(symbol(results, r["quantity"]), r) for _, r in named.iterrows()]
    others = [symbol(results, name) for name in flagged["quantity"].drop(named.index)]
    also = f" Also flagged: {listing(others)}." if others else ""
    return f"{listing(clauses)}.{also}" if clauses else ""


def sentence(results: Results, label: str) -> str:
    """What was found about one approach."""
    row, faults = results.verdicts.loc[label], _faults(results, label)
    count, seen = row["simulations"], number(row["detectable_shift"])
    if not count:
        return "No fit has finished yet."
    if row["verdict"] == "unconverged":
        troubles = [f"{row['failed']:,} failed"] if row["failed"] else []
        troubles += [f"{row['unconverged']:,} did not converge"] if row["unconverged"] else []
        text = f"Of {count:,} fits, {listing(troubles)}, so its results can't be relied on."
        return (
            text + (f" As it stands, it {faults}" if faults else "") + _twin_finding(results, label)
        )
    if row["verdict"] == "biased":
        return faults[0].upper() + faults[1:]
    if row["verdict"] == "inconclusive":
        return (
            f"No fault was found, but {count:,} fits would probably miss a shift below {seen} "
            f"posterior SD. More simulations are needed to rule out {SMALL_SHIFT}."
        )
    names = listing([symbol(results, name) for name in results.examples[label].parameters])
    return f"Recovers {names}. A shift of {seen} posterior SD would probably have been seen."


def remarks(results: Results, label: str) -> list[str]:
    """What else a reader should know of one approach."""
    row, entry = results.verdicts.loc[label], results.manifest["approaches"][label]
    notes, count = results.examples[label].notes, row["simulations"]
    said = [f"In {times:,} of {count:,} fits it {note}." for note, times in notes.items()]
    if row["divergences"]:
        said.append(f"{row['divergent']:,} fits had divergences, {row['divergences']:,} in all.")
    if row["pairs"] or row["pairs_left_out"]:
        other = entry["reference"]["label"]
        reference = "the reference posterior" if other == "reference" else other
        left = f", and {row['pairs_left_out']} left out because the reference was in doubt"
        said.append(
            f"{row['pairs']:,} fits were compared with {reference}"
            f"{left if row['pairs_left_out'] else ''}."
        )
    if row["rejected"]:
        said.append(f"The study's rule rejected {row['rejected']:,} data sets along the way.")
    return list(filter(None, [_subsample_cost(results, label), *said, entry["caveat"]]))


def _subsample_cost(results: Results, label: str) -> str:
    size, full = results.manifest["approaches"][label]["size"], results.manifest["subject"]["size"]
    if size == full:
        return ""
    text = (
        f"It saw {size:,} of the {full:,} people, which alone makes intervals up to "
        f"{number(math.sqrt(full / size))} times as wide."
    )
    whole = [
        other
        for other, entry in results.manifest["approaches"].items()
        if entry["size"] == full and results.verdicts.loc[other, "verdict"] == "faithful"
    ]
    if not whole or results.verdicts.loc[label, "verdict"] == "unconverged":
        return text
    ranks = results.ranks.set_index(["approach", "quantity", "simulation"])
    widths = ranks["high"] - ranks["low"]
    ratios = (widths[label] / widths[whole[0]]).dropna().groupby("quantity").median()
    measured = [
        f"{symbol(results, name)} {number(ratios[name])}"
        for name in results.examples[label].parameters
        if name in ratios
    ]
    return f"{text} Measured against {whole[0]}: {listing(measured)} times." if measured else text


def _twin_finding(results: Results, label: str) -> str:
    """Whether an approach that did not converge fails by its sampler or by its model."""
    entries, verdicts = results.manifest["approaches"], results.verdicts
    twins = [
        other for other, entry in entries.items() if entry["adapter"] == entries[label]["twin"]
    ]
    if not twins or verdicts.loc[label, "verdict"] != "unconverged":
        return ""
    verdict = verdicts.loc[twins[0], "verdict"]
    if verdict == "unconverged" or not verdicts.loc[twins[0], "simulations"]:
        return ""
    model = (
        "That model's posterior is itself not the generator's, so a better sampler is no cure."
        if verdict == "biased"
        else "No fault was found in that model itself."
    )
    return f" The sampler is why it does not converge: {twins[0]}, the same model, does. {model}"


def unsettled(model: str, parameters: pd.DataFrame, write: Callable[[str], str]) -> list[str]:
    """Sentences on the parameters that the data do not identify."""
    ridges = {frozenset(pair) for pair in parameters["ridge_with"].items() if pair[1]}
    said = [
        f"In {model}, {listing([write(name) for name in sorted(pair)])} are not separately "
        "identified: the data fix only a combination of them."
        for pair in sorted(ridges, key=sorted)
    ]
    weak = parameters.index[~parameters["identified"] & (parameters["ridge_with"] == "")]
    if len(weak):
        said.append(
            f"In {model}, the data do not identify {listing([write(name) for name in weak])}: "
            "the posterior is over a third as wide as the prior."
        )
    return said


def lead_sentence(ranking: pd.DataFrame) -> str:
    """Which model LOO prefers, of those that converged."""
    models = ranking[ranking["converged"]]
    if len(models) < 2:
        return ""
    tied, second = list(models.index[models["tied"]]), models.iloc[1]
    if len(tied) > 1:
        return f"LOO can't tell {listing(tied)} apart."
    lead = f"{number(second['elpd_diff'])} ± {number(second['diff_se'])}"
    doubt = " High Pareto k makes that uncertain." if models["high_pareto_k"][:2].any() else ""
    return f"{tied[0]} predicts best, ahead of {second.name} by {lead} in elpd.{doubt}"
