"""JSON and CSV files for other programs."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from sbc_dropout.engine.folder import SIGNATURE, replacing, write_text

SUMMARY_FORMAT = 1


def write_summary(path: Path, content: Mapping[str, object]) -> None:
    whole = {"format": SUMMARY_FORMAT, "generator": SIGNATURE, **content}
    write_text(
        path, json.dumps(_plain(whole), indent=1, ensure_ascii=False, allow_nan=False) + "\n"
    )


def _plain(value: object) -> object:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    texts = table.select_dtypes(include=["str", "object"])
    safe = {
        name: column.astype("str").str.replace(r"^(\s*[=+\-@]|[\t\r])", r"'\1", regex=True)
        for name, column in texts.items()
    }
    with replacing(path) as draft:
        table.assign(**safe).to_csv(draft, index=False, lineterminator="\r\n")
