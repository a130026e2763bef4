"""A plan, carried through workers and the store to its results."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sbc_dropout.calibration.plan import Plan
from sbc_dropout.engine.store import open_store

if TYPE_CHECKING:
    from sbc_dropout.calibration.results import Results


class Execution(NamedTuple):
    """How to run. None of it changes a result."""

    workers: int | None = None
    scheduler: Any = None
    fresh: bool = False
    progress: bool = True


def calibrate_plan(plan: Plan, folder: Path, execution: Execution) -> "Results":
    """The caller has claimed the folder."""
    from sbc_dropout.core.console import progress_bar
    from sbc_dropout.engine.executors import open_workers
    from sbc_dropout.engine.schedule import run_plan

    with open_store(folder) as store:
        with (
            open_workers(execution.workers, execution.scheduler) as workers,
            progress_bar(execution.progress) as show,
        ):
            run_plan(plan, store, workers, execution.fresh, show)
        from sbc_dropout.calibration.results import load_results

        return load_results(store, folder, plan)
