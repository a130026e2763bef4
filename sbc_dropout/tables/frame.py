"""A table of covariates and outcomes, as named arrays."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array
from sbc_dropout.tables.cells import MISSING, check_cell, usual_spellings
from sbc_dropout.tables.header import find_table, naming


class Columns(NamedTuple):
    values: dict[str, Array]
    account: list[str]  # what was skipped or merged, in sentences


def read_columns(path: Path, sheet: str | None = None) -> Columns:
    """Numbers or booleans where a whole column is, and text elsewhere."""
    with naming(path):
        table = find_table(path, lambda row: 0, sheet)
        if twice := [name for name, n in Counter(filter(None, table.header)).items() if n > 1]:
            raise InputError(f"two columns are named '{twice[0]}'.")
        rows = dict(table.records())
        if not rows:
            raise InputError("it has a header and no rows.")
        frame = pd.DataFrame.from_dict(rows, orient="index", dtype="str")
        texts = {name: _present(name, frame[i]) for i, name in enumerate(table.header) if name}
        commas = any(_needs_decimal_comma(column) for column in texts.values())
        account = [line for line in table.account() if "empty" not in line]
        values = {}
        for name, column in texts.items():
            values[name], merged = _typed(name, column, commas)
            account += [f"Read '{one}' as '{other}' in '{name}'." for one, other in merged[:5]]
        return Columns(values, account)


def read_column(name: str, texts: Mapping[int, str]) -> Array:
    """From its cells by row: numbers, booleans or text."""
    column = _present(name, pd.Series(texts, dtype="str"))
    return _typed(name, column, _needs_decimal_comma(column))[0]


def _present(name: str, column: pd.Series) -> pd.Series:
    texts = column.str.strip()
    for row, text in texts[texts.str.contains("#|inf|err:", case=False)].drop_duplicates().items():
        check_cell(text, row, name)
    return texts.mask(texts.str.lower().isin(MISSING))


def _read_numbers(texts: pd.Series, decimal: str, thousands: str) -> pd.Series:
    """NaN where a cell does not follow that convention."""
    groups = f"[{thousands} \u00a0\u202f'’]"
    whole = rf"(?:[1-9]\d{{0,2}}(?:{groups}\d{{3}})+|\d*)"
    fitting = texts.str.fullmatch(rf"[+\-−]?{whole}(?:[{decimal}]\d*)?(?:[eE][+\-]?\d+)?", na=False)
    plain = texts.str.replace(groups, "", regex=True).str.replace(",", ".").str.replace("−", "-")
    return pd.to_numeric(plain.where(fitting), errors="coerce")


def _needs_decimal_comma(texts: pd.Series) -> bool:
    present = texts.dropna()
    if not present.str.contains(",").any():
        return False
    by_comma, by_point = _read_numbers(present, ",", "."), _read_numbers(present, ".", ",")
    return bool(by_comma.notna().all() and by_point.isna().any())


def _typed(
    name: str, texts: pd.Series, decimal_commas: bool
) -> tuple[Array, list[tuple[str, str]]]:
    """The column, and the spellings in it that were taken for others."""
    truth = texts.str.lower().map({"true": True, "false": False})
    if texts.count() and truth.count() == texts.count():
        return truth.to_numpy(dtype=float if texts.hasnans else bool), []
    by_point = _read_numbers(texts, ".", ",")
    by_comma = _read_numbers(texts, ",", ".") if texts.str.contains("[,.]").any() else by_point
    odd = texts[texts.notna() & by_point.isna() & by_comma.isna()]
    if len(odd) > texts.count() / 5:
        spellings = usual_spellings(texts.dropna())
        merged = [(one, other) for one, other in spellings.items() if one != other]
        return texts.map(spellings).to_numpy(dtype=object, na_value=np.nan), merged
    if len(odd):
        raise InputError(
            f"row {odd.index[0]}, column '{name}': {odd.iloc[0][:40]!r} stands among numbers."
        )
    return _choose_reading(name, texts, by_point, by_comma, decimal_commas).to_numpy(), []


def _choose_reading(
    name: str, texts: pd.Series, by_point: pd.Series, by_comma: pd.Series, decimal_commas: bool
) -> pd.Series:
    """1,210 and 1.210 can be read in two ways, unless another cell of the column tells which."""
    complete = [each for each in (by_point, by_comma) if each.count() == texts.count()]
    if len(complete) == 1:
        return complete[0]
    unsure = texts[by_point.notna() & by_comma.notna() & (by_point != by_comma)]
    if complete and not decimal_commas:  # Then a lone point is a decimal one, as it is in Python.
        unsure = unsure[unsure.str.contains(",")]
    if len(unsure):
        raise InputError(
            f"row {unsure.index[0]}, column '{name}': '{unsure.iloc[0]}' may be thousands or a "
            "decimal. Write thousands without a separator, or a decimal with one more digit."
        )
    return by_point if complete else by_point.fillna(by_comma)
