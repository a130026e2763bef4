"""The last lines of a run in the terminal."""

from typing import Any

from sbc_dropout.console import show_table
from sbc_dropout.report.files import PAGE
from sbc_dropout.report.wording import duration, sentence
from sbc_dropout.results import Results


def show_closing(results: Any) -> None:
    _show_verdicts(results)
    print(f"Report: {results.folder / PAGE}")


def _show_verdicts(results: Results) -> None:
    rows = [
        (label, row["verdict"], f"{row['simulations']:,}", duration(row["seconds_per_fit"]), said)
        for label, row in results.verdicts.iterrows()
        for said in [sentence(results, label)]
    ]
    show_table(("approach", "verdict", "fits", "a fit", "finding"), rows)
    if results.partial:
        print("This run is partial. Run its experiment again to go on.")
    for label in results.unmet:
        expected = " or ".join(results.manifest["approaches"][label]["expect"])
        print(f"Expected {label} to be {expected}, but it is {results.verdicts['verdict'][label]}.")
