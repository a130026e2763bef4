"""The last lines of a run in the terminal."""

from typing import Any

import pandas as pd

from sbc_dropout.calibration.results import Results
from sbc_dropout.calibration.wording import duration, number, sentence
from sbc_dropout.comparison.page import cautions
from sbc_dropout.comparison.records import ComparisonResults
from sbc_dropout.core.console import show_table
from sbc_dropout.dropout.responses import wording as survey_wording
from sbc_dropout.dropout.responses.records import AnalysisResults
from sbc_dropout.report.files import PAGE


def show_closing(results: Any) -> None:
    if isinstance(results, AnalysisResults):
        _show_analysis(results)
    elif isinstance(results, ComparisonResults):
        _show_ranking(results.models)
        print(*(line for name in results.fits for line in cautions(results, name)), sep="\n")
    else:
        _show_verdicts(results)
    print(f"Report: {results.folder / PAGE}")


def _show_verdicts(results: Results) -> None:
    rows = [
        (label, row["verdict"], f"{row['simulations']:,}", duration(row["seconds_per_fit"]), said)
        for label, row in results.verdicts.iterrows()
        for said in [sentence(results, label)]
    ]
    show_table(("approach", "verdict", "fits", "a fit", "finding"), rows)
    for label, errors in results.fits.dropna(subset="error").groupby("approach")["error"]:
        print(f"{label}'s first failure: {errors.iloc[0][:300]!r}")
    if results.partial:
        print("This run is partial. Run its experiment again to go on.")
    for label in results.unmet:
        expected = " or ".join(results.manifest["approaches"][label]["expect"])
        print(f"Expected {label} to be {expected}, but it is {results.verdicts['verdict'][label]}.")


def _show_ranking(models: pd.DataFrame) -> None:
    rows = [
        (
            str(name),
            number(row["elpd_loo"], 4),
            f"{number(row['elpd_diff'])} ± {number(row['diff_se'])}"
            if row["elpd_diff"] and row["converged"]
            else "",
            *("yes" if row[flag] else "no" for flag in ("fits_data", "converged")),
        )
        for name, row in models.iterrows()
    ]
    show_table(("model", "elpd", "behind", "fits data", "converged"), rows)


def _show_analysis(results: AnalysisResults) -> None:
    totals = "{respondents:,} people gave {answers:,} answers; non-starters: {non_starters:,}."
    print(*results.responses.account, totals.format(**results.responses.totals), sep="\n")
    _show_ranking(results.models)
    print(*survey_wording.cautions(results, results.chosen), f"Under {results.chosen}:", sep="\n")
    print(*survey_wording.estimates(results.fits[results.chosen]), sep="\n")
    if results.posterior_sbc:
        _show_verdicts(results.posterior_sbc)
