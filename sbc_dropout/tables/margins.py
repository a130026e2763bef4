"""Rows that describe a table and are no records: units above them, and totals below."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

from sbc_dropout.tables.cells import is_missing, to_number

type Cells = Sequence[str]
_SUMMARY = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt|totaa?le?|somme|suma|合計|总计|mean|average|avg"
    r"|median|mittelwert|moyenne|sd|min|max|count|n)\s*:?",
    re.I,
)
_SUBTOTAL = re.compile(r"(.+) (?:(?:sub)?total|ergebnis|summe|average|集計|汇总)", re.I)
_LABEL_COLUMNS = 12
_PLACEHOLDERS = ("n/a", "none", "-", "–", "?")
_CHECKED_SUMS = 3
_FEWEST_DISTINCT = 8  # rows that show a column to hold names, and not answers such as "Average"


def _filled(rows: Iterable[Cells], column: int) -> list[str]:
    return [row[column].strip() for row in rows if not is_missing(row[column])]


def _are_numbers(texts: Sequence[str]) -> bool:
    return bool(texts) and all(to_number(text) is not None for text in texts)


def is_units_row(first: Cells, below: Sequence[Cells]) -> bool:
    """It has words over columns of numbers, and nothing that the rows below could have."""
    has_unit = False
    lacks_id = not first[0].strip() and len(set(_filled(below, 0))) == len(below) > 1
    for column, cell in enumerate(first):
        text = cell.strip()
        if is_missing(text) or text.casefold() in _PLACEHOLDERS:
            has_unit |= lacks_id and text in ("-", "–")
            continue
        others = _filled(below, column)
        if to_number(text) is not None or text in others:
            return False
        has_unit |= _are_numbers(others)
    return has_unit


def may_be_summary(cells: Cells) -> bool:
    """Its label is a word for a total, or is empty."""
    return not cells[0].strip() or _SUMMARY.fullmatch(cells[0].strip()) is not None


def is_subtotal(cells: Cells, above: Cells) -> bool:
    """As a spreadsheet's Subtotal command labels one: "Friday Total", below a record of Friday."""
    return any(
        len(cell) > len(label)
        and (found := _SUBTOTAL.fullmatch(cell.strip()))
        and found[1] == label.strip()
        for cell, label in zip(cells[:_LABEL_COLUMNS], above, strict=False)
    )


def is_summary(cells: Cells, head: Sequence[Cells], records: Callable[[], Iterable[Cells]]) -> bool:
    """Of a row below all `records`, of which `head` has the first."""
    column = next((i for i, cell in enumerate(cells) if cell.strip()), 0)
    label, others = cells[column].strip(), _filled(head, column)
    if _SUMMARY.fullmatch(label):
        names = len(set(others)) == len(others) >= _FEWEST_DISTINCT and len(label) > 3
        if label not in others and (names or not others or _are_numbers(others)):
            return True
        return _adds_up(cells, records)
    # With no such label first, it must lack what every record has, or have a label further on.
    filled = [i for i in range(len(cells)) if len(_filled(head, i)) == len(head) > 1]
    odd = any(not cells[i].strip() or _SUMMARY.fullmatch(cells[i].strip()) for i in filled)
    first_is_empty = 0 in filled and not cells[0].strip()
    numbers = sum(to_number(cell.strip()) is not None for cell in cells)
    is_long = len(head) >= _FEWEST_DISTINCT and numbers > 1
    means = first_is_empty or any(_SUMMARY.fullmatch(cell.strip()) for cell in cells)
    return (first_is_empty or (odd and is_long)) and _adds_up(cells, records, means)


def _adds_up(cells: Cells, records: Callable[[], Iterable[Cells]], means: bool = True) -> bool:
    """Whether its numbers are their columns' sums or means."""
    stated = {i: number for i, cell in enumerate(cells) if (number := to_number(cell.strip()))}
    columns: dict[int, list[float]] = {i: [] for i in list(stated)[:_CHECKED_SUMS]}
    for record in records() if columns else ():
        for i, numbers in columns.items():
            if (number := to_number(record[i].strip())) is not None:
                numbers.append(number)

    has_fraction = means and any(stated[i] % 1 for i in columns)

    def matches(i: int, numbers: list[float]) -> bool:
        total = sum(numbers)
        is_mean = (
            means and stated[i] % 1 and math.isclose(stated[i], total / len(numbers), rel_tol=2e-3)
        )
        # A mean that looks whole is taken for one only beside another that does not.
        is_mean = is_mean or (has_fraction and abs(stated[i] - total / len(numbers)) <= 0.005)
        return bool(math.isclose(stated[i], total, rel_tol=1e-4) or is_mean)

    return bool(columns) and all(len(x) > 1 and matches(i, x) for i, x in columns.items())
