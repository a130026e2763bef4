"""Settings that stand for data: a file, a value, or a function that returns one."""

import re
import sys
from pathlib import Path

from sbc_dropout.core.errors import describe
from sbc_dropout.core.records import Data, as_column
from sbc_dropout.engine.code import user_code


def produce(source: object, folder: Path) -> object:
    """The value itself, or what the function that it names returns."""
    if not callable(source) and not (isinstance(source, str) and ".py:" in source):
        return source
    try:
        function = source if callable(source) else user_code(source, folder).load()
        return function()
    except Exception as error:
        raise ValueError(describe(error)) from None


def load_table(source: object, folder: Path) -> Data:
    """From a file, a DataFrame, a mapping of columns, or a function that returns one."""
    source = produce(source, folder)
    if isinstance(source, str | Path):
        from sbc_dropout.tables.frame import read_columns

        named = re.fullmatch(r"(.+\.(?:xls[xm]?|ods|rdata|rda)):(.+)", str(source), re.I)
        file, sheet = named.groups() if named else (source, None)
        values, account = read_columns(folder / Path(file).expanduser(), sheet)
        if account:
            print(f"{file}:", *account, file=sys.stderr)
        return values
    if source is None:
        return {}
    if not hasattr(source, "items"):
        raise ValueError("it should be a file, a mapping of columns, or file.py:function.")
    return {str(name): as_column(x) for name, x in source.items()}
