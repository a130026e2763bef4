"""A folder's store and a set of workers, open for as long as a run needs them."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sbc_dropout.engine.executors import Workers, open_workers
from sbc_dropout.engine.orders import Order
from sbc_dropout.engine.schedule import Reused, Run
from sbc_dropout.engine.store import Store, open_store


@dataclass(frozen=True)
class Execution:
    """How to run. None of it changes a result."""

    workers: int | None = None
    scheduler: object = None
    fresh: bool = False
    progress: bool = True


@dataclass(frozen=True)
class Engine:
    store: Store
    workers: Workers
    execution: Execution
    _checked: set[str] = field(default_factory=set)

    def run(self, orders: Sequence[Order], manifest: str | None = None) -> Reused:
        """Make the fits that the store lacks, and say which it had.

        `manifest` is stored once every job is set up.
        """
        from sbc_dropout.core.console import progress_bar

        with progress_bar(self.execution.progress) as show:
            run = Run(self.store, self.workers, show)
            reused = run.complete(orders, manifest, self.execution.fresh, self._checked)
        self._checked.update(reused)
        return reused


@contextlib.contextmanager
def open_engine(folder: Path, execution: Execution) -> Iterator[Engine]:
    """The caller has claimed the folder."""
    with (
        open_store(folder) as store,
        open_workers(execution.workers, execution.scheduler) as workers,
    ):
        yield Engine(store, workers, execution)
