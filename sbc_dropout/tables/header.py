"""Finding a table in rows of text: its separator, its header and where its records start."""

import contextlib
import csv
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sbc_dropout.core import limits
from sbc_dropout.core.errors import InputError
from sbc_dropout.tables import margins
from sbc_dropout.tables.cells import to_number
from sbc_dropout.tables.rows import Reading, is_text, readings

_HEAD_ROWS = 60
type Record = tuple[int, list[str]]  # a row's number and its cells
_MOST_SUMMARIES = 8


@dataclass
class Table:
    header: list[str]  # up to its last name
    width: int  # with any nameless columns after that
    reading: Reading
    first_row: int  # rows are numbered from 1, as in a spreadsheet
    row_names: bool  # R's write.table gives its first column no heading
    qualtrics: bool
    skipped: Counter[str] = field(default_factory=Counter)

    def account(self) -> list[str]:
        return [f"Skipped {kind} rows: {count:,}." for kind, count in self.skipped.items()]

    def records(self, keep_blank: bool = False) -> Iterator[Record]:
        """With `keep_blank`, a full row of empty cells is a record."""
        rows = self._rows(keep_blank, self.skipped)
        head = list(islice(rows, _HEAD_ROWS))
        width = len(self.header)
        sample = [cells[:width] for _, cells in head]
        body = [cells for cells in sample[1:] if not margins.may_be_summary(cells)] or sample[1:]
        if head and margins.is_units_row(sample[0], body):
            self.skipped["units or second header"] += 1
            del head[0]
        last: list[Record] = []  # held back while they may be totals below the table
        for record in chain(head, rows):
            last.append(record)
            while len(last) > _MOST_SUMMARIES:
                yield last.pop(0)
        yield from self._without_summaries(last, head)

    def _without_summaries(self, last: list[Record], head: list[Record]) -> Iterator[Record]:
        stop = None  # the row at which the summaries start
        for number, cells in last:
            above = range(head[0][0], stop or number)

            def records(above: range = above) -> Iterator[list[str]]:
                return (row for index, row in self._rows(False, Counter()) if index in above)

            sample = [row for index, row in head if index in above]
            if sample and margins.is_summary(cells[: len(self.header)], sample, records):
                self.skipped["total"] += 1
                stop = stop or number
            else:
                yield number, cells

    def _rows(self, keep_blank: bool, skipped: Counter[str]) -> Iterator[Record]:
        width = len(self.header)
        number = 0
        above: list[str] = []
        try:
            for number, row in islice(enumerate(self.reading(), 1), self.first_row - 1, None):
                cells = row[1:] if self.row_names else row
                if number > limits.RESPONDENTS + _HEAD_ROWS:
                    raise InputError(f"it is over the limit of {limits.RESPONDENTS:,} rows.")
                if not any(map(str.strip, cells)) and not (keep_blank and len(cells) >= width):
                    skipped["empty"] += 1
                elif len(cells) < width or any(map(str.strip, cells[self.width :])):
                    raise InputError(
                        f"row {number} has {len(cells)} cells, but the header has {width}. Is the "
                        "file cut short, a quote left open, or a note written below the table?"
                    )
                elif all(a.strip() == b for a, b in zip(cells, self.header, strict=False)):
                    skipped["repeated header"] += 1
                elif margins.is_subtotal(cells, above):
                    skipped["subtotal"] += 1
                else:
                    above = cells
                    yield number, cells
        except csv.Error as error:
            raise InputError(f"row {number + 1} can't be read: {error}.") from None


class _Candidate(NamedTuple):
    wanted: int
    split: bool  # into more than one column
    even_rows: int  # as long as the header
    columns: int
    row: int
    head: list[list[str]]
    reading: Reading


@contextlib.contextmanager
def naming(source: Path | pd.DataFrame) -> Iterator[None]:
    """Start every input error with the file's name."""
    try:
        yield
    except InputError as error:
        name = "the table" if isinstance(source, pd.DataFrame) else source
        raise InputError(f"{name}: {error}") from None


def find_table(
    source: Path | pd.DataFrame,
    count_wanted: Callable[[Sequence[str]], int],
    sheet: str | None = None,
    encoding: str | None = None,
) -> Table:
    """The header is the first row that holds the wanted columns, under the best separator."""
    ways = readings(source, sheet, encoding)
    candidates = [found for way in ways if (found := _find_header(way, count_wanted))]
    if not candidates:
        raise InputError("it is empty.")
    best = max(candidates, key=lambda found: found[:4])
    rivals = [found for found in candidates if found.wanted == best.wanted]
    if best.wanted and len(rivals) > 1 and not is_text(source):
        raise InputError("several of its sheets or tables have those columns. Name one as `sheet`.")
    tables = [found for found in rivals if found.split >= best.split and found.even_rows > 1]
    if len(tables) > 1 and not is_text(source):
        raise InputError("several of its sheets or tables hold data. Name one, as FILE:SHEET.")
    header, below = best.head[best.row], best.head[best.row + 1 :]
    has_second_row = bool(below) and _names_the_parts(header, below[0])
    if has_second_row:
        header = _with_parts(header, below.pop(0))
    header = header[: max(i for i, name in enumerate(header) if name) + 1]
    imports = [i for i, row in enumerate(below[:4]) if any("ImportId" in cell for cell in row)]
    filled = [row for row in below if any(row)]
    return Table(
        header,
        len(best.head[best.row]),
        best.reading,
        first_row=best.row + 2 + has_second_row + (imports[0] + 1 if imports else 0),
        # With one column, a second cell is more likely the far side of a decimal comma.
        row_names=len(header) > 1
        and bool(filled)
        and all(len(row) == len(best.head[best.row]) + 1 and row[-1] for row in filled)
        and len({row[0] for row in filled}) == len(filled),
        qualtrics=bool(imports),
    )


def _names_the_parts(header: list[str], second: list[str]) -> bool:
    """As SurveyMonkey writes it: a question once, and under it a word for each of its columns."""
    if len(second) != len(header) or not header[0]:
        return False
    has_parts = any(part and not name for name, part in zip(header, second, strict=True))
    has_labels = not {"response", "open-ended response"}.isdisjoint(map(str.casefold, second))
    has_words = any(to_number(part) is None for part in second if part)
    return has_words and has_parts + has_labels + (not second[0]) >= 2


def _with_parts(header: list[str], second: list[str]) -> list[str]:
    questions = pd.Series(header).replace("", None).ffill()
    return [
        name or (part and f"{question} [{part}]")
        for name, question, part in zip(header, questions, second, strict=True)
    ]


def _find_header(
    reading: Reading, count_wanted: Callable[[Sequence[str]], int]
) -> _Candidate | None:
    try:
        head = [[cell.strip() for cell in row] for row in islice(reading(), _HEAD_ROWS)]
    except csv.Error:
        return None
    filled = [sum(map(bool, row)) for row in head]
    if not any(filled):
        return None
    # A title may hold a wanted word, but it is much shorter than the header.
    broad = [index for index, count in enumerate(filled) if 2 * count > max(filled)]
    wanted = [count_wanted(row) for row in head]
    enough = [index for index, count in enumerate(wanted) if count and 2 * count > max(wanted)]
    row = next((index for index in enough if index in broad), (enough or broad)[0])
    even = sum(len(other) == len(head[row]) for other in head[row:])
    return _Candidate(wanted[row], filled[row] > 1, even, filled[row], row, head, reading)
