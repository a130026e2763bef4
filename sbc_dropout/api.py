"""Running experiments. Heavy imports wait until the settings have been checked."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sbc_dropout.engine.folder import claim
from sbc_dropout.engine.plan import Plan
from sbc_dropout.engine.store import FILE_NAME, open_store
from sbc_dropout.errors import StoreError
from sbc_dropout.experiment.document import Document, Source, read_document
from sbc_dropout.experiment.fields import Header
from sbc_dropout.experiment.planning import plan_surveys
from sbc_dropout.experiment.surveys import SurveyCalibration
from sbc_dropout.report.files import CALIBRATION_FILES
from sbc_dropout.running import Execution, calibrate_plan

if TYPE_CHECKING:
    from sbc_dropout.results import Results

type Folder = str | os.PathLike[str]


def run_experiment(
    experiment: Source,
    out: Folder | None = None,
    *,
    workers: int | None = None,
    scheduler: Any = None,
    fresh: bool = False,
    progress: bool = True,
) -> Any:
    """Run an experiment, given as a YAML file or a mapping, and write its report.

    Returns the results, as DataFrames. `scheduler` is a Dask scheduler's address or a client.
    Fits that `out` already holds are reused unless `fresh` is set. Bad input raises InputError.
    """
    document, execution = read_document(experiment), Execution(workers, scheduler, fresh, progress)
    with document.explaining():
        settings = SurveyCalibration.model_validate(document.settings)
        name, folder = _destination(settings, document, out)
        plan = plan_surveys(settings, name, document.folder)
    return _calibrate(plan, folder, execution)


def rebuild_report(folder: Folder) -> "Results":
    """Write the report again from the fits that a calibration stored, finished or not."""
    folder = Path(folder)
    if not (folder / FILE_NAME).is_file():
        raise StoreError(
            f"{folder} holds no {FILE_NAME}. Name the folder that a calibration wrote."
        )
    with claim(folder, CALIBRATION_FILES), open_store(folder) as store:
        from sbc_dropout.report.calibration import write_calibration
        from sbc_dropout.results import load_results

        results = load_results(store, folder)
        write_calibration(results)
    return results


def _destination(settings: Header, document: Document, out: Folder | None) -> tuple[str, Path]:
    name = settings.name or Header(name=document.stem[:80]).name or ""
    return name, Path("reports", name) if out is None else Path(out)


def _calibrate(plan: Plan, folder: Path, execution: Execution) -> "Results":
    with claim(folder, CALIBRATION_FILES):
        results = calibrate_plan(plan, folder, execution)
        from sbc_dropout.report.calibration import write_calibration

        write_calibration(results)
    return results
