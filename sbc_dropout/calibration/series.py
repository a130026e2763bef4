"""One approach's rows of one quantity, or of a variable's elements pooled, for the charts."""

from typing import NamedTuple

import pandas as pd

from sbc_dropout.calibration.results import ApproachResults
from sbc_dropout.core.naming import variable_of
from sbc_dropout.core.records import Array


class Series(NamedTuple):
    label: str
    colour: str
    ranks: pd.DataFrame
    pairs: pd.DataFrame
    summary: pd.Series
    pits: Array  # (element, fit)


type Grid = dict[str, list[Series]]  # by the quantity's symbol


def series_of(approach: ApproachResults, name: str, colour: str) -> Series | None:
    rows, quantities = approach.judgement.rows, approach.quantities["quantity"]
    if name not in rows.index:
        return None
    chosen = [name in (each, variable_of(each)) for each in quantities]
    fits = len(approach.ranks) // len(chosen)
    ranks = approach.ranks[pd.Series(chosen).to_numpy()[None].repeat(fits, 0).ravel()]
    pairs = approach.pairs[approach.pairs["quantity"].isin(quantities[chosen])]
    pits = ranks["pit"].to_numpy().reshape(fits, -1).T
    return Series(approach.entry.label, colour, ranks, pairs, rows.loc[name], pits)
