"""A page's charts, kept beside it, since drawing is most of the cost of writing it again."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import matplotlib as mpl
from pydantic import TypeAdapter, ValidationError

from sbc_dropout.engine.code import digest
from sbc_dropout.engine.folder import write_text
from sbc_dropout.engine.software import source_digest
from sbc_dropout.report.panels import Chart

type Charts = dict[str, list[Chart]]  # by their place on the page
_FILE = ".sbc-dropout-charts"
_KEPT = TypeAdapter(dict[str, Charts])


def kept_or_drawn(folder: Path, shown: object, draw: Callable[[], Charts]) -> Charts:
    """`shown` must change with anything that the charts show."""
    key = digest([source_digest(), mpl.__version__, shown])
    with contextlib.suppress(OSError, ValidationError, KeyError):
        return _KEPT.validate_json((folder / _FILE).read_bytes())[key]
    charts = draw()
    write_text(folder / _FILE, _KEPT.dump_json({key: charts}).decode())
    return charts
