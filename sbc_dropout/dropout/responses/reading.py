"""A response file as the number of items that each person answered."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from sbc_dropout.core import limits
from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array
from sbc_dropout.dropout.settings import DataSection
from sbc_dropout.dropout.survey import Survey
from sbc_dropout.tables.cells import MISSING, check_cell, to_number, usual_spellings
from sbc_dropout.tables.columns import count_matching, find_column, find_columns
from sbc_dropout.tables.header import Record, Table, find_table, naming

_TYPED_TEXT = re.compile(
    r"(.+?)(?:[_ ]\d+)?[_ ]TEXT|(.+?)\[(?:other|comment)\](?:\. .*)?", re.I | re.S
)
_QUALTRICS_OWN = re.compile(
    r"Q_\D.*|.*_DO(_.*)?|.*_(First Click|Last Click|Page Submit|Click Count)"
)


@dataclass(frozen=True)
class Responses:
    rows: pd.DataFrame  # row (its number in the file), answered, people, and perhaps group
    account: list[str]  # what was read, in sentences

    def starters(self, group: str | None = None) -> Array:
        """One count for each person who answered anything."""
        rows = self.rows[self.rows["answered"] > 0]
        rows = rows if group is None else rows[rows["group"] == group]
        return np.repeat(rows["answered"].to_numpy(), rows["people"].to_numpy())

    @property
    def totals(self) -> dict[str, int]:
        answered, people = self.rows["answered"], self.rows["people"]
        return {
            "rows": len(self.rows),
            "respondents": int(people[answered > 0].sum()),
            "non_starters": int(people[answered == 0].sum()),
            "answers": int((answered * people).sum()),
        }


def read_responses(data: DataSection, survey: Survey, folder: Path = Path()) -> Responses:
    source = data.path
    if not isinstance(source, pd.DataFrame):
        source = folder / Path(str(source)).expanduser()
        if not source.is_file():
            raise InputError(f"there is no file {source}. {data.source}".strip())
    wanted = [*data.items, *filter(None, (data.count, data.weight, data.group))]
    with naming(source):
        table = find_table(
            source, lambda row: count_matching(row, wanted), data.sheet, data.encoding
        )
        responses = _read(table, data, survey)
        if not responses.totals["respondents"]:
            raise InputError("nobody in it answered anything, so there is nothing to fit.")
    return responses


def _read(table: Table, data: DataSection, survey: Survey) -> Responses:
    weight, group = (name and find_column(table.header, name) for name in (data.weight, data.group))
    if data.count:
        counter: _Items | _Counts = _Counts(table, find_column(table.header, data.count))
    else:
        counter = _Items(table, data, apart=(weight, group))
    numbers, answered, people, groups = [], [], [], []
    for number, cells in counter.records():
        count = counter.count(number, cells)
        numbers.append(number)
        answered.append(count)
        people.append(_whole(table, number, cells, weight) if isinstance(weight, int) else 1)
        if isinstance(group, int):
            check_cell(cells[group], number, table.header[group])
            groups.append(cells[group].strip() or "(blank)")
    account = counter.account()  # First: an unstated missing code is why counts would be too high.
    for number, count in zip(numbers, answered, strict=True):
        if count > survey.items:
            raise InputError(
                f"row {number} has {count:,} answers, but the layout has only {survey.items:,} "
                "items. Check the pages, the columns and the codes for a missing answer."
            )
    if sum(people) > limits.RESPONDENTS:
        raise InputError(f"it is over the limit of {limits.RESPONDENTS:,} people.")
    rows = pd.DataFrame({"row": numbers, "answered": answered, "people": people}, dtype=int)
    if groups:
        rows["group"] = _merge_spellings(groups)
    return Responses(rows, [f"Read {len(rows):,} rows.", *account, *table.account()])


def _merge_spellings(groups: list[str]) -> list[str]:
    spellings = usual_spellings(groups)
    if (count := len(set(spellings.values()))) > limits.GROUPS:
        raise InputError(f"its {count:,} groups are over the limit of {limits.GROUPS}.")
    return [spellings[name] for name in groups]


def _whole(table: Table, number: int, cells: Sequence[str], column: int) -> int:
    text = re.sub(r"(?<=\d)\s(?=\d{3}\b)", "", cells[column].strip())  # 1 295
    if text.isascii() and text.isdigit() and len(text) < 15:
        return int(text)
    value, place = to_number(text), f"row {number}, column '{table.header[column]}'"
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise InputError(f"{place}: '{text}' may be thousands or a decimal. Write digits only.")
    if value is None or value < 0 or not value.is_integer():
        raise InputError(f"{place}: {text[:40]!r} is not a count. It must be whole, and 0 or more.")
    return int(value)


class _Counts:
    """A column that already holds the counts."""

    def __init__(self, table: Table, column: int) -> None:
        self._table, self._column = table, column

    def records(self) -> Iterator[Record]:
        return self._table.records()

    def count(self, number: int, cells: list[str]) -> int:
        return _whole(self._table, number, cells, self._column)

    def account(self) -> list[str]:
        return [f"Counts came from the column '{self._table.header[self._column]}'."]


class _Items:
    """A wide table: one column an item, and perhaps others for text typed beside an item."""

    def __init__(self, table: Table, data: DataSection, apart: Iterable[object]) -> None:
        header = table.header
        chosen = sorted({i for name in data.items for i in find_columns(header, name)} - set(apart))
        if table.qualtrics:
            chosen = [i for i in chosen if not _QUALTRICS_OWN.fullmatch(header[i])]
        if repeated := [name for name, n in Counter(header[i] for i in chosen).items() if n > 1]:
            raise InputError(f"two item columns are named '{repeated[0]}'.")
        self._table, self._chosen, self._stated = table, chosen, data.missing
        self._typed = _typed_columns(header, chosen)
        self._codes = {*MISSING, *(_code(code) for code in data.missing or ())}
        self._missing: Counter[str] = Counter()
        self._answers: set[str] = set()  # short ones, so that each is classified only once
        self._negative: tuple[str, int] | None = None
        self._positive = False

    def records(self) -> Iterator[Record]:
        records = self._table.records(keep_blank=len(self._chosen) == len(self._table.header))
        head = list(islice(records, 50))
        if head and self._is_wording(head[0][1], [cells for _, cells in head[1:]]):
            self._table.skipped["second header"] += 1
            del head[0]
        return chain(head, records)

    def _is_wording(self, first: list[str], others: list[list[str]]) -> bool:
        """Whether the first record is a second header, such as the questions' wording."""
        top = [first[i].strip() for i in self._chosen]
        if not all(text and to_number(text) is None and not self._absent(text) for text in top):
            return False
        below = {cells[i].strip() for cells in others for i in self._chosen}
        numbers = {text for text in below if to_number(text) is not None}
        numeric = all(text in numbers or self._absent(text) for text in below)
        squeezed = zip(map(_letters, first), map(_letters, self._table.header), strict=False)
        return (numeric and bool(numbers)) or any(a and a == b for a, b in squeezed)

    def _absent(self, text: str) -> bool:
        return _code(text) in self._codes

    def count(self, number: int, cells: list[str]) -> int:
        values = [cells[i] for i in self._chosen]
        count = len(values)
        for text in set(values) - self._answers:
            if text in self._missing or self._absent(text):
                times = values.count(text)
                self._missing[text] += times
                count -= times
            else:
                check_cell(text, number, self._table.header[self._chosen[values.index(text)]])
                self._note_answer(text, number)
        for columns in self._typed:
            count -= max(0, sum(cells[i] not in self._missing for i in columns) - 1)
        return count

    def _note_answer(self, text: str, number: int) -> None:
        value = to_number(text.strip())
        if value is not None and value < 0:
            self._negative = self._negative or (text.strip(), number)
        else:
            self._positive = True
        if len(text) < 40 and len(self._answers) < 10_000:
            self._answers.add(text)

    def account(self) -> list[str]:
        if self._negative and self._positive and self._stated is None:
            code, number = self._negative
            raise InputError(
                f"row {number} has the code {code} among positive answers. If it means no answer, "
                f"set `missing: [{code}]` (--missing={code}); if it is an answer, set "
                "`missing: []` (--missing with no value)."
            )
        names = [self._table.header[i].partition(". ")[0] for i in self._chosen]
        if not names:
            raise InputError("no item column is left besides the group and the weight.")
        extra = sum(len(columns) - 1 for columns in self._typed)
        typed = f" {extra} of them hold typed text and count as part of another." if extra else ""
        kinds: Counter[str] = Counter()
        for text, times in self._missing.items():
            kinds[f"'{text.strip()}'" if text.strip() else "empty cells"] += times
        missing = ", ".join(f"{kind} ({times:,})" for kind, times in sorted(kinds.items()))
        return [
            f"Item columns: {len(names):,}, from '{names[0]}' to '{names[-1]}'.{typed}",
            f"Counted as missing: {missing or 'nothing'}.",
        ]


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text).casefold()


def _code(text: str) -> str | float:
    """So that −9, -9 and -9.0 are one code."""
    value = to_number(text.strip())
    return text.strip().casefold() if value is None else value


def _typed_columns(header: Sequence[str], chosen: Sequence[int]) -> list[list[int]]:
    """Sets of columns that make up one item, such as Q3 and Q3_6_TEXT."""
    by_name = {header[i].partition(". ")[0].casefold(): i for i in chosen}
    sets: dict[int, list[int]] = {}
    for i in chosen:
        if match := _TYPED_TEXT.fullmatch(header[i]):
            owners = header[i][: -len("_TEXT")], match[1] or match[2]
            owner = next((by_name[o.casefold()] for o in owners if o.casefold() in by_name), None)
            if owner is not None:
                sets.setdefault(owner, [owner]).append(i)
    return list(sets.values())
