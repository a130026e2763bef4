"""The observed life table in a terminal. It is shown before anything heavy is imported."""

import pandas as pd

from sbc_dropout.core.console import show_table
from sbc_dropout.dropout.breakoff.design import Design
from sbc_dropout.dropout.breakoff.observed import EVERYONE

_MOST_ROWS, _LONGEST_NAME = 12, 48


def shorten(name: object) -> str:
    text = str(name)
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 17]}…{text[-16:]}"


def main_rows(design: Design, table: pd.DataFrame, group: str = EVERYONE) -> pd.DataFrame:
    """Step 0, and the pages or else the items."""
    units = ["start", "page" if design.has_pages else "item"]
    return table[(table["group"] == group) & table["unit"].isin(units)]


def greatest_stops(rows: pd.DataFrame) -> pd.DataFrame:
    if len(rows) <= _MOST_ROWS + 1:
        return rows
    return pd.concat(
        [rows[:1], rows[1:].query("left > 0").nlargest(_MOST_ROWS, "left").sort_index()]
    )


def show_observed(design: Design, table: pd.DataFrame) -> None:
    rows = main_rows(design, table)
    shown = greatest_stops(rows)
    print(*design.responses.account, *design.account, sep="\n")
    show_table(
        ("step", "at risk", "stopped", "hazard", "90%", "remain", "skipped", "routed"),
        [
            (
                shorten(x.name),
                f"{x.at_risk:,}",
                f"{x.left:,}",
                f"{x.hazard:.1%}" if x.at_risk else "",
                f"{100 * x.hazard_low:.1f}–{100 * x.hazard_high:.1f}" if x.at_risk else "",
                f"{x.remaining:.1%}",
                *("" if pd.isna(count) else f"{count:,}" for count in (x.skipped, x.routed)),
            )
            for x in shown.itertuples()
        ],
    )
    if len(shown) < len(rows):
        print("Those are the steps at which most stopped; breakoff.csv has all.")
    print(end="", flush=True)
