"""Any supported file as a stream of rows of text."""

import codecs
import csv
import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pandas as pd

from sbc_dropout.core import limits
from sbc_dropout.core.errors import InputError, describe
from sbc_dropout.tables.cells import composed

type Rows = Iterator[list[str]]
type Reading = Callable[[], Rows]
_CELLS_A_CHUNK = 2_000_000


def readings(source: Path | pd.DataFrame, sheet: str | None, encoding: str | None) -> list[Reading]:
    """The ways in which the source might be read: one for each separator, sheet or R object."""
    if isinstance(source, pd.DataFrame):
        return [lambda: _frame_rows([source])]
    try:
        if source.stat().st_size > limits.DATA_BYTES:
            raise InputError(f"it is over the limit of {limits.DATA_BYTES:,} bytes.")
        return _READERS.get(source.suffix.lower(), _text)(source, sheet, encoding)
    except ImportError as error:
        extra = {"pyreadstat": "spss", "pyreadr": "rdata"}.get(str(error.name), error.name)
        raise InputError(f"reading it needs an extra: pip install 'sbc-dropout[{extra}]'") from None
    except Exception as error:  # Each library has its own errors for a bad file.
        raise InputError(f"it can't be read. {describe(error)}") from None


def is_text(source: Path | pd.DataFrame) -> bool:
    return isinstance(source, Path) and source.suffix.lower() not in _READERS


def _cell(value: object) -> str:
    return (
        str(int(value)) if isinstance(value, float) and value.is_integer() else composed(str(value))
    )


def _frame_rows(frames: Iterable[pd.DataFrame]) -> Rows:
    for index, frame in enumerate(frames):
        if index == 0:
            yield list(map(_cell, frame.columns))
        step = max(1, _CELLS_A_CHUNK // max(1, frame.shape[1]))
        for start in range(0, len(frame), step):
            columns = [_texts(column) for _, column in frame.iloc[start : start + step].items()]
            yield from map(list, zip(*columns, strict=True))


def _texts(column: pd.Series) -> list[str]:
    codes, values = pd.factorize(column)
    return pd.array([*map(_cell, values), ""], dtype=object).to_numpy()[codes].tolist()


def _text(path: Path, _: str | None, encoding: str | None) -> list[Reading]:
    from bs4.dammit import UnicodeDammit

    stated = [codecs.lookup(encoding).name] if encoding else []
    text = UnicodeDammit(path.read_bytes(), stated, user_encodings=["utf-8", "windows-1252"])
    content = composed(text.unicode_markup or "").encode()  # As bytes, a quarter of the memory.

    def reading(separator: str) -> Reading:
        return lambda: csv.reader(
            io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline=""),
            delimiter=separator,
            skipinitialspace=True,
        )

    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_CHARACTERS))
    return list(map(reading, ",\t;|"))


def _choose(names: list[str], wanted: str | None) -> list[str]:
    if wanted is not None and wanted not in names:
        raise InputError(f"It has no sheet or table '{wanted}', only {', '.join(map(str, names))}.")
    return names if wanted is None else [wanted]


def _workbook(path: Path, sheet: str | None, _: str | None) -> list[Reading]:
    from python_calamine import CalamineWorkbook, CellError, SheetVisibleEnum

    book = CalamineWorkbook.from_path(path)

    def text(cell: object) -> str:
        return cell.value if isinstance(cell, CellError) else _cell(cell) if cell != "" else ""

    def reading(name: str) -> Reading:
        cells = book.get_sheet_by_name(name, load_merged_cells=False)
        return lambda: (list(map(text, row)) for row in cells.iter_rows(preserve_errors=True))

    shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    return list(map(reading, _choose(shown if sheet is None else book.sheet_names, sheet)))


def _parquet(path: Path, *_: str | None) -> list[Reading]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(path)
    return [lambda: _frame_rows(batch.to_pandas() for batch in file.iter_batches(8192))]


def _spss(path: Path, *_: str | None) -> list[Reading]:
    import pyreadstat

    pyreadstat.read_sav(str(path), metadataonly=True)  # A bad file fails here, not part-way.

    def frames() -> Iterator[pd.DataFrame]:
        for frame, _ in pyreadstat.read_file_in_chunks(pyreadstat.read_sav, str(path), 20_000):
            yield frame

    return [lambda: _frame_rows(frames())]


def _r_data(path: Path, table: str | None, _: str | None) -> list[Reading]:
    import pyreadr

    frames = pyreadr.read_r(str(path))

    def reading(name: str) -> Reading:
        return lambda: _frame_rows([frames[name]])

    return list(map(reading, _choose(list(frames), table)))


_READERS: dict[str, Callable[..., list[Reading]]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _workbook),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    **dict.fromkeys((".sav", ".zsav"), _spss),
    **dict.fromkeys((".rdata", ".rda", ".rds"), _r_data),
}
