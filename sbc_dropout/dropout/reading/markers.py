"""An export's own columns: whether a response is a test, was finished, and where it ended."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array
from sbc_dropout.dropout.reading.cell_kinds import as_code
from sbc_dropout.tables.cells import is_missing
from sbc_dropout.tables.columns import find_column, matching
from sbc_dropout.tables.header import Table

_FINISHED = {
    1.0,
    "true",
    "t",
    "yes",
    "y",
    "complete",
    "completed",
    "finished",
    "wahr",
    "vrai",
    "ja",
}
_UNFINISHED = {0.0, "false", "f", "no", "n", "partial", "incomplete", "falsch", "faux", "nein"}
# In digits, with a month's name, or as a spreadsheet's count of days.
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}.*|.*[a-z].* 20\d\d\b.*|[3-6]\d{4}[.,]\d+")
_MARKER = re.compile(r"finished|submitdate(\. .*)?|date submitted|\w+_complete", re.I)
_LAST_PAGE = re.compile(r"last ?page(\. .*)?", re.I)
_QUALTRICS_TESTS: set[str | float] = {
    "survey preview",
    "survey test",
    "spam",
    "preview spam",
    1.0,
    2.0,
    8.0,
    9.0,
}


def rows_to_drop(table: Table, drop: Mapping[str, Sequence[str]]) -> dict[int, set[str | float]]:
    """By column, the values that mark a row. Qualtrics' previews and spam need no asking."""
    own = matching(table.header, "Status")[:1] if table.qualtrics else []
    stated = {find_column(table.header, name): set(map(as_code, x)) for name, x in drop.items()}
    return dict.fromkeys(own, _QUALTRICS_TESTS) | stated


def find_own_marker(header: Sequence[str]) -> int | None:
    """The column that, by its name, says who finished."""
    return max((i for i, name in enumerate(header) if _MARKER.fullmatch(name)), default=None)


def suggest_marker(header: Sequence[str]) -> str:
    if (column := find_own_marker(header)) is not None:
        return f"`finished: {header[column].partition('. ')[0]}`"
    pages = [name.partition(". ")[0] for name in header if _LAST_PAGE.fullmatch(name)]
    return f"`last_page: {pages[0]}`" if pages else ""


def split_marker(header: Sequence[str], setting: str) -> tuple[int, str | None]:
    """From `column`, or `column=value`."""
    name, equals, value = setting.rpartition("=")
    if equals and not matching(header, setting):
        return find_column(header, name), value
    return find_column(header, setting), None


def read_finished(name: str, texts: Mapping[int, str], value: str | None) -> Array:
    codes = {text: as_code(text) for text in set(texts.values())}
    if value is not None:
        meanings = {text: code == as_code(value) for text, code in codes.items()}
    else:
        # REDCap has 1 for a complete form that is not verified, and 2 for the rest.
        yes = _FINISHED | ({2.0, "unverified"} if "complete" in name.casefold() else set())
        meanings = {x: code in yes or bool(_DATE.fullmatch(x)) for x, code in codes.items()}
        for row, text in texts.items():
            if not (meanings[text] or codes[text] in _UNFINISHED or is_missing(text)):
                raise InputError(
                    f"row {row}, column '{name}': we can't tell whether {text[:40]!r} means "
                    f"finished. Name the value that does, as in `finished: {name}=VALUE`."
                )
    if value is None and all(map(_DATE.fullmatch, codes)):
        raise InputError(f"'{name}' has a date in every row, so it does not mark who finished.")
    if not any(meanings.values()):
        raise InputError(f"the column '{name}' marks nobody as finished.")
    return np.array([meanings[text] for text in texts.values()])


def read_pages(name: str, texts: Mapping[int, str]) -> Array:
    """0 where it is not given."""
    pages = {text: 0.0 if is_missing(text) else as_code(text) for text in set(texts.values())}
    for row, text in texts.items():
        if isinstance(page := pages[text], str) or page % 1 or abs(page) > 1e9:
            raise InputError(f"row {row}, column '{name}': {text[:40]!r} is not a page's number.")
    return np.array([pages[text] for text in texts.values()], dtype=int).clip(0)
