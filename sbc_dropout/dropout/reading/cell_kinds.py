"""The cells of a wide table's item columns, each reduced to one byte that tells its kind."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array
from sbc_dropout.tables.cells import MISSING, check_cell, to_number

# A kind below ANSWER is a text for a missing answer. The others may be boxes, by their column.
ANSWER, ZERO, ONE, NO, YES, NOT_APPLICABLE = range(250, 256)
_WORDS = (
    dict.fromkeys(("no", "nein", "non", "nee", "não", "not selected", "nicht gewählt"), NO)
    | dict.fromkeys(("yes", "ja", "oui", "sí", "sì", "sim"), YES)
    | {"unchecked": ZERO, 0.0: ZERO, "checked": ONE, 1.0: ONE, "n/a": NOT_APPLICABLE}
)
_REMEMBERED = 10_000  # short answers, so that each is classified only once


def as_code(text: str) -> str | float:
    """So that −9, -9 and -9.0 are one code."""
    value = to_number(text.strip())
    return text.strip().casefold() if value is None else value


class CellKinds(dict[str, int]):
    def __init__(self, names: Sequence[str], stated: Sequence[str] | None) -> None:
        """`stated` are the user's codes for no answer."""
        self._names, self._stated = names, stated
        self._codes = {*MISSING, *map(as_code, stated or ())}
        self._missing: dict[str, int] = {}  # their kinds, by text
        self._negative: dict[str, int] = {}  # the first row of each
        self._positive = False
        self._row: tuple[int, list[str]] = 0, []
        self._kinds = bytearray()

    def is_missing(self, text: str) -> bool:
        return as_code(text) in self._codes

    def add_row(self, number: int, cells: list[str]) -> None:
        self._row = number, cells
        self._kinds += bytes(map(self.__getitem__, cells))

    def __missing__(self, text: str) -> int:
        number, cells = self._row
        code = as_code(text)
        if code in self._codes:
            kind = self._missing.setdefault(text.strip(), min(len(self._missing), ANSWER - 1))
        else:
            check_cell(text, number, self._names[cells.index(text)])
            if isinstance(code, float) and code < 0:
                self._negative.setdefault(text.strip(), number)
            else:
                self._positive = True
            kind = _WORDS.get(code, ANSWER)
        if len(text) < 40 and len(self) < _REMEMBERED:
            self[text] = kind
        return kind

    def finish(self, sample: Sequence[set[str]]) -> Array:
        """(row, column). `sample` has each column's answers in the first rows."""
        if self._stated is None and self._negative and self._positive:
            number = min(self._negative.values())
            raise unexplained(f"row {number} has", list(self._negative)[:5], "positive answers")
        if self._stated is None and (codes := _find_high_codes(sample)):
            raise unexplained("most items have", codes, "far lower answers")
        return np.frombuffer(self._kinds, np.uint8).reshape(-1, len(self._names))

    def describe_missing(self) -> str:
        counts: Counter[str] = Counter()
        for text, kind in self._missing.items():
            counts[f"'{text}'" if text else "empty cells"] += self._kinds.count(kind)
        missing = ", ".join(f"{text} ({times:,})" for text, times in sorted(counts.items()))
        return f"Counted as missing: {missing or 'nothing'}."


def unexplained(where: str, codes: Sequence[str], among: str) -> InputError:
    others = f" The file also has {', '.join(codes[1:])}." if codes[1:] else ""
    return InputError(
        f"{where} the code {codes[0]} among {among}.{others} If such a code means no answer, set "
        f"`missing: [{', '.join(codes)}]` (--missing={','.join(codes)}); if it is an answer, set "
        "`missing: []` (--missing with no value)."
    )


def _find_high_codes(sample: Sequence[set[str]]) -> list[str]:
    """As 99 stands among answers from 1 to 5."""
    found: Counter[str] = Counter()
    for texts in sample:
        high = texts & {"99", "999", "9999"}
        if high and all((to_number(text) or 0) <= 20 for text in texts - high - {"88", "97", "98"}):
            found.update(high)
    return [code for code, columns in found.items() if columns > len(sample) / 2]
