"""A table of covariates and outcomes, as named arrays."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array
from sbc_dropout.tables.header import MISSING, find_table, naming


def read_columns(path: Path) -> dict[str, Array]:
    """Numbers where a whole column is numbers, and text elsewhere."""
    with naming(path):
        table = find_table(path, lambda row: 0)
        if twice := [name for name, n in Counter(filter(None, table.header)).items() if n > 1]:
            raise InputError(f"two columns are named '{twice[0]}'.")
        rows = dict(table.records())
        if not rows:
            raise InputError("it has a header and no rows.")
        frame = pd.DataFrame.from_dict(rows, orient="index", dtype="str")
        return {
            name: _typed(name, frame[index].str.strip())
            for index, name in enumerate(table.header)
            if name
        }


def _typed(name: str, texts: pd.Series) -> Array:
    texts = texts.mask(texts.str.lower().isin(MISSING))
    numbers = pd.to_numeric(texts.str.replace(",", ".").str.replace("−", "-"), errors="coerce")
    odd = texts[texts.notna() & numbers.isna()]
    if len(odd) > texts.count() / 5:
        return texts.to_numpy(dtype=object, na_value=np.nan)
    if len(odd):
        raise InputError(
            f"row {odd.index[0]}, column '{name}': {odd.iloc[0][:40]!r} stands among numbers."
        )
    commas = texts[texts.str.contains(",", na=False)]
    if len(commas) and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) for text in commas):
        raise InputError(
            f"row {commas.index[0]}, column '{name}': '{commas.iloc[0]}' may be thousands or a "
            "decimal. Write it without the comma."
        )
    return numbers.to_numpy()
