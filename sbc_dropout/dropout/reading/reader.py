"""A response file as the items that each person answered, or as their number."""

import contextlib
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from sbc_dropout.core import limits
from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array
from sbc_dropout.dropout.reading import markers
from sbc_dropout.dropout.reading.cell_kinds import CellKinds, as_code, unexplained
from sbc_dropout.dropout.reading.items import Items, choose_columns, gather_items
from sbc_dropout.dropout.reading.order import decide_order, find_pages
from sbc_dropout.dropout.settings import DataSection
from sbc_dropout.dropout.survey import Survey
from sbc_dropout.tables.cells import check_cell, to_number, usual_spellings
from sbc_dropout.tables.columns import count_matching, find_column
from sbc_dropout.tables.frame import read_column
from sbc_dropout.tables.header import Record, Table, find_table, naming

BLANK = "(blank)"
_USUAL_CODES = {-9, -66, -77, -88, -99, -999}
_SAMPLED_ROWS = 2000  # that show what each column holds
type Texts = dict[int, str]  # one column's cells, by row


@dataclass(frozen=True)
class Responses:
    # row (its number in the file), answered, people, and perhaps group, finished and last_page
    rows: pd.DataFrame
    account: list[str]  # what was read, in sentences
    items: Items | None = None  # if their order is fixed
    page_of: Array | None = None  # by item, from 0
    covariates: dict[str, Array] = field(default_factory=dict)  # under the user's names
    marker_hint: str = ""  # a setting that would use one of the file's own columns
    unused_marker: Array | None = None  # by row: finished, by a column that the user did not name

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


def read_responses(data: DataSection, survey: Survey | None, folder: Path = Path()) -> Responses:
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
        return _Reader(table, data).read(survey)


class _Reader:
    def __init__(self, table: Table, data: DataSection) -> None:
        self._table, self._data = table, data
        header = table.header
        named = {x: getattr(data, x) for x in ("count", "weight", "group", "last_page")}
        self._uses = {use: find_column(header, name) for use, name in named.items() if name}
        self._finished_value = None
        if data.finished:
            self._uses["finished"], self._finished_value = markers.split_marker(
                header, data.finished
            )
        self._covariates = {name: find_column(header, name) for name in data.covariates}
        self._dropped = markers.rows_to_drop(table, data.drop)
        apart = {column for use, column in self._uses.items() if use != "group"}
        self._chosen = choose_columns(table, data.items, data.exclude, apart) if data.items else {}
        self._kinds = CellKinds([header[i] for i in self._chosen], data.missing)
        self._sample: list[set[str]] = [set() for _ in self._chosen]
        self._own_marker = None if data.finished else markers.find_own_marker(header)
        kept = *self._uses.values(), *self._covariates.values(), self._own_marker
        self._texts: dict[int, Texts] = {i: {} for i in kept if i is not None}

    def read(self, survey: Survey | None) -> Responses:
        rows = self._describe_people(self._take_records())
        if "count" in self._uses:
            column = self._uses["count"]
            answered = np.array(self._whole_numbers(column), dtype=int)
            account = [f"Counts came from the column '{self._table.header[column]}'."]
            items = None
        else:
            sample = [
                {x.strip() for x in texts if not self._kinds.is_missing(x)}
                for texts in self._sample
            ]
            items = gather_items(self._table, self._chosen, self._kinds.finish(sample), sample)
            items = self._without_assigned_group(items, survey)
            answered, account = items.answers.sum(axis=1), self._describe_items(items)
        rows.insert(1, "answered", answered)
        if not (answered * rows["people"]).any():
            raise InputError("nobody in it answered anything, so there is nothing to fit.")
        account = [f"Read {len(rows):,} rows.", *account, *self._table.account()]
        order = items and decide_order(items, survey, self._data.order, len(self._chosen))
        if not (order and order.is_fixed):
            assert survey is not None
            self._check_counts(rows, survey)
            return Responses(rows, [*account, order.said] if order else account)
        covariates = {name: self._covariate(name, i) for name, i in self._covariates.items()}
        unused = markers.suggest_marker(self._table.header), self._read_own_marker()
        account.append(order.said)
        return Responses(rows, account, order.items, order.page_of, covariates, *unused)

    def _read_own_marker(self) -> Array | None:
        """Nobody asked for it, so one that can't be read is no error."""
        if (i := self._own_marker) is not None:
            with contextlib.suppress(InputError):
                return markers.read_finished(self._table.header[i], self._texts[i], None)
        return None

    def _without_assigned_group(self, items: Items, survey: Survey | None) -> Items:
        """The group's column stays an item if it seems to be a question of the survey."""
        column = self._uses.get("group", -1)
        if column not in items.firsts:
            return items
        is_own = items.firsts == column
        is_question = not items.answers[:, is_own].all()
        if survey:
            is_question = find_pages(items, survey) is not None
        if is_question or is_own.all():
            return items
        del self._chosen[column]
        return items.take(np.flatnonzero(~is_own))

    def _take_records(self) -> list[int]:
        """Returns the rows' numbers."""
        numbers, chosen = [], list(self._chosen)
        for number, cells in self._records():
            if any(as_code(cells[i]) in values for i, values in self._dropped.items()):
                self._table.skipped["preview, spam or dropped"] += 1
                continue
            numbers.append(number)
            answers = [cells[i] for i in chosen]
            self._kinds.add_row(number, answers)
            for column, texts in self._texts.items():
                texts[number] = cells[column].strip()
            if len(numbers) <= _SAMPLED_ROWS:
                for seen, text in zip(self._sample, answers, strict=True):
                    seen.add(text[:80])
        return numbers

    def _records(self) -> Iterator[Record]:
        records = self._table.records(keep_blank=len(self._chosen) == len(self._table.header))
        head = list(islice(records, 50))
        if head and self._chosen and self._is_wording(head[0][1], [cells for _, cells in head[1:]]):
            self._table.skipped["second header"] += 1
            del head[0]
        return chain(head, records)

    def _is_wording(self, first: list[str], others: list[list[str]]) -> bool:
        """Whether the first record is a second header, such as the questions' wording."""
        top = [first[i].strip() for i in self._chosen]
        if not all(
            text and to_number(text) is None and not self._kinds.is_missing(text) for text in top
        ):
            return False
        below = {cells[i].strip() for cells in others for i in self._chosen}
        numbers = {text for text in below if to_number(text) is not None}
        numeric = all(text in numbers or self._kinds.is_missing(text) for text in below)
        squeezed = zip(map(_letters, first), map(_letters, self._table.header), strict=False)
        return (numeric and bool(numbers)) or any(a and a == b for a, b in squeezed)

    def _describe_people(self, numbers: list[int]) -> pd.DataFrame:
        header, uses = self._table.header, self._uses
        people = self._whole_numbers(uses["weight"]) if "weight" in uses else [1] * len(numbers)
        if sum(people) > limits.RESPONDENTS:
            raise InputError(f"it is over the limit of {limits.RESPONDENTS:,} people.")
        rows = pd.DataFrame({"row": numbers, "people": people}, dtype=int)
        if (i := uses.get("group")) is not None:
            rows["group"] = _as_labels(header[i], self._texts[i])
        if (i := uses.get("finished")) is not None:
            rows["finished"] = markers.read_finished(
                header[i], self._texts[i], self._finished_value
            )
        if (i := uses.get("last_page")) is not None:
            rows["last_page"] = markers.read_pages(header[i], self._texts[i])
        return rows

    def _whole_numbers(self, column: int) -> list[int]:
        name = self._table.header[column]
        return [_whole(text, row, name) for row, text in self._texts[column].items()]

    def _covariate(self, name: str, column: int) -> Array:
        """A baseline makes levels of a column of numbers."""
        texts = {k: "" if self._kinds.is_missing(x) else x for k, x in self._texts[column].items()}
        if self._data.covariates[name] is None:
            values = read_column(self._table.header[column], texts)
            if values.dtype.kind in "iuf":
                below = set(values[values < 0].tolist())
                if self._data.missing is None and below and below <= _USUAL_CODES:
                    raise unexplained(f"'{name}' has", [f"{x:g}" for x in below], "positive values")
                return values.astype(float)
        return np.array(_as_labels(self._table.header[column], texts), dtype=object)

    def _describe_items(self, items: Items) -> list[str]:
        first, last = (textwrap.shorten(items.names[k], 120, placeholder="…") for k in (0, -1))
        columns = f"Item columns: {len(self._chosen):,}, from '{first}' to '{last}'."
        if len(items.names) < len(self._chosen):
            columns += f" They hold {len(items.names):,} items: boxes and typed text count once."
        return [columns, self._kinds.describe_missing()]

    def _check_counts(self, rows: pd.DataFrame, survey: Survey) -> None:
        for name in ("finished", "last_page", "covariates"):
            if getattr(self._data, name):
                raise InputError(
                    f"`{name}` needs `items` in a fixed order, and here only the number of answers "
                    "is used. Leave it out; to compare kinds of people, name a `group`."
                )
        for number, count in rows.loc[
            rows["answered"] > survey.items, ["row", "answered"]
        ].to_numpy():
            raise InputError(
                f"row {number} has {count:,} answers, but the layout has only {survey.items:,} "
                "items. Check the pages, the columns and the codes for a missing answer."
            )


def _as_labels(name: str, texts: Texts) -> list[str]:
    for row, text in texts.items():
        check_cell(text, row, name)
    labels = [text or BLANK for text in texts.values()]
    spellings = usual_spellings(labels)
    if (count := len(set(spellings.values()))) > limits.GROUPS:
        raise InputError(f"the {count:,} groups in '{name}' are over the limit of {limits.GROUPS}.")
    return [spellings[label] for label in labels]


def _whole(cell: str, number: int, column: str) -> int:
    text = re.sub(r"(?<=\d)\s(?=\d{3}\b)", "", cell)  # 1 295
    if text.isascii() and text.isdigit() and len(text) < 15:
        return int(text)
    value, place = to_number(text), f"row {number}, column '{column}'"
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise InputError(f"{place}: '{text}' may be thousands or a decimal. Write digits only.")
    if value is None or value < 0 or not value.is_integer():
        raise InputError(f"{place}: {text[:40]!r} is not a count. It must be whole, and 0 or more.")
    return int(value)


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text).casefold()
