"""What a run shows in a terminal."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Column, Table

from sbc_dropout.core.records import Progress

_LOG_EVERY = 15  # seconds, where there is no terminal to redraw
_FILE_WIDTH = 140  # of a table that goes to a file or a pipe


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


@contextlib.contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[Progress], None]]:
    console = _console(stderr=True)
    logged = time.monotonic()
    live = console.is_terminal or console.is_jupyter
    columns = (
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
    )
    with Bar(*columns, console=console, transient=True, disable=not (shown and live)) as bar:
        task = bar.add_task("")

        def show(progress: Progress) -> None:
            nonlocal logged
            left = progress.seconds_left
            rest = (
                progress.stage if left is None else f"about {timedelta(seconds=round(left))} left"
            )
            count = f"{progress.done:,} of {progress.total:,} {progress.unit}"
            text = f"{count}, {rest}. {progress.remark}".strip()
            bar.update(task, completed=progress.done, total=progress.total, description=text)
            if shown and not live and time.monotonic() > logged + _LOG_EVERY:
                console.print(text, soft_wrap=True)
                logged = time.monotonic()

        yield show


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    console = _console()
    if not (console.is_terminal or console.is_jupyter):
        console.width = _FILE_WIDTH
    console.print(table)
