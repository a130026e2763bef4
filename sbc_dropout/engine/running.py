"""A folder's store and a set of workers, open for as long as a run needs them."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from sbc_dropout.engine.executors import Workers, open_workers
from sbc_dropout.engine.orders import Order
from sbc_dropout.engine.sandbox import Task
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
    reused: Reused = field(default_factory=dict)  # the fits that it found in the store
    _asked: dict[str, set[int]] = field(default_factory=dict)

    def run(self, orders: Sequence[Order], manifest: str | None = None, unit: str = "fits") -> None:
        """Make the fits that the store lacks. None is tried twice, though it failed.

        `manifest` is stored once every job is set up.
        """
        from sbc_dropout.core.console import progress_bar

        orders = [order for order in map(self._remainder, orders) if order.indices]
        with progress_bar(self.execution.progress) as show:
            run = Run(self.store, self.workers, lambda now: show(now._replace(unit=unit)))
            reused = run.complete(orders, manifest, self.execution.fresh, self._asked)
        for order in orders:
            self._asked.setdefault(order.key, set()).update(order.indices)
            self.reused[order.key] = self.reused.get(order.key, frozenset()) | reused[order.key]

    def prepare(self, orders: Sequence[Order]) -> None:
        """Set the first new jobs up side by side, while this process goes on with other work."""
        self.store.upgrade()
        new = (x for x in orders if self.execution.fresh or not self.store.history(x.key).software)
        for order in islice(new, self.workers.slots()):
            self.workers.prepare(Task.of(self.workers.run, order))

    def _remainder(self, order: Order) -> Order:
        if (asked := self._asked.get(order.key)) is None:
            return order
        return replace(order, indices=[index for index in order.indices if index not in asked])


@contextlib.contextmanager
def open_engine(folder: Path, execution: Execution) -> Iterator[Engine]:
    """The caller has claimed the folder."""
    with (
        open_store(folder) as store,
        open_workers(execution.workers, execution.scheduler) as workers,
    ):
        yield Engine(store, workers, execution)
